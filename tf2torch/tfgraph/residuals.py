"""Find the kernels that end the branches of residual blocks."""

from __future__ import annotations

import re

from tf2torch.tfgraph.nodes import Nodes
from tf2torch.tfgraph.traits import FEEDERS, MEASURES, SWITCHES, VARIABLES
from tf2torch.tfgraph.walks import forward_order, original

_CONVOLUTION = re.compile(r"Conv[23]D$|DepthwiseConv2dNative$")


def residual_kernels(nodes: Nodes) -> set[str]:
    """The variables of the last convolutions before a sum with a shallower tensor."""
    depth: dict[str, int] = {}  # convolutions on the way from an input, for data only
    last: dict[str, frozenset[str]] = {}  # the kernels of the latest of those
    found: set[str] = set()
    for node in forward_order(nodes):
        operands = node.inputs[:1] if node.op in SWITCHES else node.inputs
        data = [tensor.node for tensor in operands if tensor.node in depth]
        if node.op in FEEDERS:
            depth[node.name], last[node.name] = 0, frozenset()
        if not data or node.op in MEASURES | FEEDERS:
            continue
        deepest = max(data, key=depth.__getitem__)
        depth[node.name], last[node.name] = depth[deepest], last[deepest]
        if _CONVOLUTION.match(node.op):
            kernel = original(nodes, node.inputs[-1], ("ReadVariableOp",)).node
            depth[node.name] += 1
            last[node.name] = frozenset([kernel] * (nodes[kernel].op in VARIABLES))
        elif node.op in ("Add", "AddV2") and len({depth[name] for name in data}) > 1:
            found |= last[deepest]
    return found
