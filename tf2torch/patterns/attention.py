"""Fold `softmax(query @ key.T * scale + mask) @ value` into attention."""

from __future__ import annotations

import math

from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Value
from tf2torch.ops.attention import Attention
from tf2torch.ops.axes import permuted
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import cast, pointwise
from tf2torch.ops.linear import Einsum
from tf2torch.ops.reductions import Softmax
from tf2torch.ops.reshaping import Transpose, reshape, transpose
from tf2torch.ops.values import scalar_in
from tf2torch.patterns.matcher import Formula, Match, call, maybe, rule, scalar, var
from tf2torch.patterns.moments import is_constant_along

# Added to a score, a number this large rounds it away. If that befalls all of a query's
# scores, PyTorch's fused kernels get the output right and the gradient wrong.
_SWAMPING = 1e5
_MOST_MASK_NODES = 64


def _product(a: Formula, b: Formula) -> Formula:
    return Formula(
        choices=tuple(
            call(kind, *pair)
            for kind in ("MatMul", "Einsum")
            for pair in ((a, b), (b, a))
        )
    )


def _scaled(operand: Formula, name: str) -> Formula:
    return (
        operand * scalar(f"{name} factor")
        | operand / scalar(f"{name} divisor")
        | operand
    )


def _operand(name: str) -> Formula:
    scaled = _scaled(var(name), name)
    return (call("Transpose", scaled).named(f"{name} transposed") | scaled).named(
        f"{name} operand"
    )


product = _product(_operand("query"), _operand("key")).named("product")
scores = _scaled(maybe("Transpose", product).named("scores"), "scores")
bias, allowed = var("bias"), var("allowed")
masked = (
    scores
    | scores + bias
    | scores - var("penalty")
    | call("where", allowed, scores, scalar("excluded"))
)
softmax = call("Softmax", masked).named("softmax")
# Keras 3 zeroes the weights of a query that may see no key, as PyTorch does.
weights = softmax | (
    softmax * call("Cast", allowed) | call("where", allowed, softmax, 0)
).named("zeroed")
dropped = call("Dropout", weights).named("dropout") | weights


attended = _product(dropped.named("weights"), var("value"))


@rule(attended)
def attention(m: Match) -> Value | None:
    return _fused(m, sees_positions=False)


@rule(attended)
def attention_with_position_bias(m: Match) -> Value | None:
    """As T5 has. Only data, not a column of positions, can hide all keys from a query."""
    return _fused(m, sees_positions=True)


def _fused(m: Match, sees_positions: bool) -> Value | None:
    rank = m["scores"].rank
    if rank < 3 or m["weights"].shape != m["scores"].shape:
        return None
    if m.op("softmax", Softmax).axis != rank - 1 or (operands := _operands(m)) is None:
        return None
    query, key, value, order = operands
    if m.get("zeroed") and not m.get("excluded"):
        return None
    if not query.dims[:-2] == key.dims[:-2] == value.dims[:-2]:
        return None
    if query.dims[-1] != key.dims[-1] or key.dims[-2] != value.dims[-2]:
        return None
    dropout = m.op("dropout", Dropout) if m.get("dropout") else None
    if dropout and (dropout.always or dropout.mask):
        return None
    if (masks := _masks(m, sees_positions)) is None:
        return None
    replaces = _replaces_scores(m) and not _leaves_each_query_a_key(m["allowed"])
    op = Attention(_scale(m, query), dropout.rate if dropout else None, replaces)
    after = m["dropout"].node.anchors if dropout else []
    m.graph.naming = m["softmax"].node.name
    y = m.graph.add_node(op, query, key, value, *masks, after=after).output
    return transpose(y, order)


def _letters(product: Value, first: Value) -> tuple[str, str, str]:
    """A product's equation, with the letters of its operand `first` first."""
    a, b = product.node.inputs
    batch = "abcdefgh"[: product.rank - 2]
    op = product.made_by(Einsum) or Einsum((f"{batch}ij", f"{batch}jk"), f"{batch}ik")
    if (a.rank, b.rank) != tuple(map(len, op.operands)):
        return "", "", op.result
    left, right = op.operands if a is first else op.operands[::-1]
    return left, right, op.result


def _unscaled(m: Match, name: str) -> Value:
    moved = f"{name} transposed"
    return transpose(m[name], m.op(moved, Transpose).order) if m.get(moved) else m[name]


def _operands(m: Match) -> tuple[Value, Value, Value, list[int]] | None:
    """Query, key and value as [..., length, depth], and the order of the result."""
    query, key, value = _unscaled(m, "query"), _unscaled(m, "key"), m["value"]
    of_query, of_key, of_scores = _letters(m["product"], m["query operand"])
    if swap := m["scores"].made_by(Transpose):
        of_scores = "".join(permuted(of_scores, swap.order))
    of_weights, of_value, of_result = _letters(m.root, m["weights"])
    depths = [set(of_query) - set(of_scores), set(of_value) - set(of_weights)]
    if any(len(letters) != 1 for letters in depths) or len(of_weights) != len(
        of_scores
    ):
        return None
    (depth,), (value_depth,) = depths
    arrangements = [
        (of_query, of_scores[:-1] + depth),
        (of_key, of_scores[:-2] + of_scores[-1] + depth),
        (of_value, of_weights[:-2] + of_weights[-1] + value_depth),
        (of_weights[:-1] + value_depth, of_result),
    ]
    if any(
        sorted(own) != sorted(set(wanted)) or len(own) != len(wanted)
        for own, wanted in arrangements
    ):
        return None
    orders = [[own.index(letter) for letter in wanted] for own, wanted in arrangements]
    query, key, value = map(transpose, (query, key, value), orders)
    return query, key, value, orders[-1]


def _scale(m: Match, query: Value) -> float | None:
    scale = 1.0
    for name in ("query", "key", "scores"):
        if m.get(f"{name} factor"):
            scale *= m.number(f"{name} factor")
        if m.get(f"{name} divisor"):
            scale /= m.number(f"{name} divisor") or math.nan
    depth = query.dims[-1]
    is_usual = isinstance(depth, int) and math.isclose(
        scale * depth**0.5, 1, rel_tol=1e-6
    )
    return None if is_usual else short_float(scale)


def _masks(m: Match, sees_positions: bool) -> list[Value] | None:
    """The mask argument, if any. None where the fused op would not be exact."""
    like, mask = m["scores"], m.get("bias") or m.get("penalty") or m.get("allowed")
    if mask is None:
        return []
    if not is_constant_along(mask, like, ()):
        return None
    if m.get("excluded") and m.number("excluded") > -_SWAMPING:
        return None
    if m.get("penalty"):
        mask = pointwise("neg", mask)
    elif _replaces_scores(m):
        mask = pointwise("mul", cast(pointwise("not", mask), like.dtype), m["excluded"])
    if mask.dtype != "bool" and _swamps(mask):
        if _masks_queries(mask, sees_positions):
            return None
        if not _replaces_scores(m):
            m.graph.differences[
                "Attention's gradient differs for a query whose keys are all masked."
            ] = None
    return [reshape(mask, (1,) * (2 - mask.rank) + mask.dims)]


def _replaces_scores(m: Match) -> bool:
    """Whether masked scores all become one finite number, and their weights are kept."""
    is_chosen = m.get("excluded") is not None and m.get("zeroed") is None
    return is_chosen and m.number("excluded") > -math.inf


def _leaves_each_query_a_key(allowed: Value) -> bool:
    array = allowed.array
    return array is not None and array.ndim > 0 and bool(array.any(axis=-1).all())


def _feeders(mask: Value) -> list[Value]:
    """The nearest values that a mask is made of."""
    found = [mask]
    for value in found:
        if len(found) < _MOST_MASK_NODES:
            found += [x for x in value.node.inputs if x not in found]
    return found


def _swamps(mask: Value) -> bool:
    numbers = map(scalar_in, _feeders(mask))
    return any(isinstance(n, float) and _SWAMPING <= abs(n) < math.inf for n in numbers)


def _masks_queries(mask: Value, sees_positions: bool) -> bool:
    """Whether part of it runs along the queries alone, and so hides all keys from some."""
    return any(
        value.rank >= 2 and value.dims[-2] != 1 and value.dims[-1] == 1
        for value in _feeders(mask)
        if value.shape is not None and value.is_a("Reshape")
        if not (sees_positions and value.node.inputs[0].is_a("Range"))
    )


RULES = [attention]
NEW_KEY_RULES = [attention_with_position_bias]
