"""Keep counts exact under autocast, where bfloat16 cannot tell 256 from 257."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.ir.graph import Node, Value
from tf2torch.modules.blocks import is_pointwise
from tf2torch.modules.steps import Step
from tf2torch.ops.attention import Attention
from tf2torch.ops.convolution import Convolution
from tf2torch.ops.creation import Range
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.linear import Einsum, Linear, MatMul
from tf2torch.ops.reductions import Accumulate, Reduce
from tf2torch.ops.values import FromNumbers

# The ops whose results autocast narrows.
NARROWED = MatMul | Einsum | Linear | Convolution | Attention
FARTHEST_COUNT = 8  # ops between a tensor of ones and the sum that counts them


def products_of_counts(steps: Sequence[Step]) -> set[Step]:
    """The matrix products, such as positions times frequencies, that read no activation."""
    counts: set[Value] = set()
    found = set()
    for step in steps:
        inputs = step.node.inputs if step.node else []
        floats = {x for x in inputs if x.dtype == "float32" and not x.weight}
        follows = bool(floats) and floats <= counts
        if follows and _is_fixed_product(step):
            found.add(step)
        if (
            _counts(step)
            or step in found
            or (follows and not isinstance(step.op, NARROWED))
        ):
            counts.update(step.results)
    return found


def _counts(step: Step) -> bool:
    if isinstance(step.op, Cast):
        return step.operands[0].dtype in ("int32", "int64", "bool")
    return isinstance(step.op, Range | FromNumbers) or is_pointwise(
        step.op, "ones_like"
    )


def _is_fixed_product(step: Step) -> bool:
    assert step.node is not None
    weights = [x.weight for x in step.node.inputs if x.weight]
    is_outer = isinstance(step.op, Linear) and step.node.inputs[1].dims[-1] == 1
    is_product = is_outer or isinstance(step.op, MatMul | Einsum)
    return is_product and not any(weight.trainable for weight in weights)


def is_counted(node: Node) -> bool:
    """Whether a sum adds up its result, with only constants joining on the way."""
    nodes = {node}
    for _ in range(FARTHEST_COUNT):
        users = {user for each in nodes for y in each.outputs for user in y.users}
        nodes = {u for u in users if sum(not x.weight for x in u.inputs) == 1}
        if any(isinstance(user.op, Accumulate | Reduce) for user in nodes):
            return True
    return False
