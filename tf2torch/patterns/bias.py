"""Fold an added weight into the layer before it."""

from __future__ import annotations

from tf2torch.ir.graph import Value
from tf2torch.ops.convolution import channel_axis
from tf2torch.ops.reshaping import reshape
from tf2torch.patterns.matcher import Match, call, rule, var, weight

x, w = var("x"), var("w")
layer = call("Conv", x, w) | call("ConvTranspose", x, w) | call("Linear", x, w)


def per_channel(value: Value, like: Value, axis: int) -> Value | None:
    """`value` as a vector, if it broadcasts along just that axis of `like`."""
    if value.shape is None or not 0 < value.rank <= like.rank:
        return None
    dims = (1,) * (like.rank - value.rank) + value.shape
    expected = tuple(
        size if index == axis else 1 for index, size in enumerate(like.dims)
    )
    return reshape(value, [dims[axis]]) if dims == expected else None


@rule(layer.named("layer") + weight("bias"))
def added_bias(m: Match) -> Value | None:
    y, op = m["layer"], m["layer"].node.op
    if (bias := per_channel(m["bias"], y, channel_axis(y.node))) is None:
        return None
    m.graph.naming = y.node.name
    return m.graph.add(op, m["x"], m["w"], bias)


RULES = [added_bias]
