"""Replaced by tfgraph.gradients.gradient_nodes."""

import re

from tf2torch.tfgraph.nodes import TfNode
from tf2torch.tfgraph.traits import is_backward


def is_gradient(node: TfNode) -> bool:
    scope = re.search(r"(?:^|/)(?:gradients(?:_\d+)?|gradient_tape)/", node.name)
    return bool(scope) or is_backward(node.op)
