"""Small rewrites that leave fewer spellings for the other rules."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.graph import Value
from tf2torch.ops.reductions import Softmax
from tf2torch.ops.reshaping import reshape
from tf2torch.patterns.matcher import Match, call, rule, var

x = var("x")


@rule(call("Reshape", call("Softmax", call("Reshape", x)).named("softmax")))
def softmax_of_any_rank(m: Match) -> Value | None:
    """TensorFlow 1 flattens to a matrix around its softmax."""
    softmax = m["softmax"]
    if not m["x"].shape or m["x"].shape[-1] != softmax.dims[-1]:
        return None
    if m.op("softmax", Softmax).axis != softmax.rank - 1:
        return None
    y = m.graph.add(replace(m.op("softmax", Softmax), axis=m["x"].rank - 1), m["x"])
    return reshape(y, m.root.dims)


@rule(x * 1 | x + 0 | x - 0 | x / 1)
def neutral_operand(m: Match) -> Value | None:
    is_fixed = all(
        v is m["x"] or not (v.weight and v.weight.trainable is not False and v.shape)
        for v in m.root.node.inputs
    )
    return m["x"] if m["x"].shape == m.root.shape and is_fixed else None


RULES = [softmax_of_any_rank, neutral_operand]
