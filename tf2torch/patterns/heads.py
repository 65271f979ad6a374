"""Plainer forms of what transformers do with their heads. They change keys."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.graph import Value
from tf2torch.ops.calls import calling
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.joining import Concat
from tf2torch.ops.linear import Einsum, MatMul, swap_last
from tf2torch.ops.reductions import Softmax
from tf2torch.ops.reshaping import Reshape, Transpose, reshape
from tf2torch.ops.slicing import Slice, Span
from tf2torch.patterns.matcher import Match, call, rule, var

x = var("x")


def _with_heads(merged: Value) -> Value | None:
    """As [batch, heads, ...], where those two axes were made one, as BART does."""
    if merged.node.op == Transpose((0, 2, 1)):
        whole = _with_heads(merged.node.inputs[0])
        return whole and swap_last(whole)
    whole = merged.node.inputs[0] if merged.made_by(Reshape) else None
    if whole is None or whole.shape is None or whole.rank != 4:
        return None
    batch, heads, *rest = whole.dims
    return whole if merged.shape == (batch * heads, *rest) else None


@rule(call("MatMul", x, var("y")), shared=True)
def product_by_heads(m: Match) -> Value | None:
    a, b = _with_heads(m["x"]), _with_heads(m["y"])
    if a is None or b is None or a.dims[:2] != b.dims[:2]:
        return None
    return reshape(m.graph.add(MatMul(), a, b), m.root.dims)


@rule(call("Softmax", x) | call("Dropout", x), shared=True)
def weights_by_heads(m: Match) -> Value | None:
    node, whole = m.root.node, _with_heads(m["x"])
    op = node.op
    if whole is None or not whole.is_a("MatMul", "add", "Softmax"):
        return None
    if isinstance(op, Softmax) and op.axis == 2:
        op = replace(op, axis=3)
    elif not isinstance(op, Dropout) or op.mask is not None:
        return None
    return reshape(m.graph.add_node(op, whole, after=node.anchors).output, m.root.dims)


@rule(call("Einsum", x, var("y")))
def outer_product(m: Match) -> Value | None:
    """Autocast would round positions times frequencies, but leaves a broadcast alone."""
    op = m.root.node.op
    assert isinstance(op, Einsum)
    if m["x"].rank != 1 or m.root.rank != 2 or "".join(op.operands) != op.result:
        return None
    return pointwise("mul", reshape(m["x"], (*m["x"].dims, 1)), m["y"])


_first, _second = call("Slice", x).named("first"), call("Slice", x).named("second")
_turned = call("Concat", -_second, _first).named("turned")


@rule(x * var("cos") + _turned * var("sin"))
def rotary(m: Match) -> Value | None:
    depth = m["x"].dims[-1]
    if not isinstance(depth, int) or depth % 2 or m.root.shape != m["x"].shape:
        return None
    for name, span in ("first", (0, depth // 2)), ("second", (depth // 2, depth)):
        *others, last = m.op(name, Slice).entries
        if not all(isinstance(e, Span) and e[:3] == Span()[:3] for e in others):
            return None
        if not isinstance(last, Span) or last.step != 1:
            return None
        if (last.start or 0, depth if last.stop is None else last.stop) != span:
            return None
    if m.op("turned", Concat).axis != m["x"].rank - 1:
        return None
    return calling("apply_rotary", [m["x"], m["cos"], m["sin"]], m.root.type)[0]


RULES = [product_by_heads, weights_by_heads, outer_product, rotary]
