"""Fold the spellings of a dense layer, and keep sequences as [N, L, H] through them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Shape, product
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import ROWS
from tf2torch.ops.linear import Einsum, Linear
from tf2torch.ops.reshaping import Reshape, reshape, transpose
from tf2torch.patterns.matcher import Match, call, rule, var, weight

x = var("x")


@rule(call("Einsum", x, weight("kernel")) | call("Einsum", weight("kernel"), x))
def projection(m: Match) -> Value | None:
    """An Einsum that contracts its input with a weight, and shares no other axis with it."""
    op, data, kernel = m.root.made_by(Einsum), m["x"], m["kernel"]
    assert op is not None and kernel.static_shape is not None
    own, other = op.operands if m.root.node.inputs[0] is data else op.operands[::-1]
    kept = [letter for letter in op.result if letter in own]
    made = [letter for letter in op.result if letter in other]
    summed = [letter for letter in own if letter not in op.result]
    if data.weight or data.dtype not in FLOATS or not summed or not kept:
        return None
    if sorted(own) != sorted(kept + summed) or sorted(other) != sorted(made + summed):
        return None
    sizes = dict(zip(other, kernel.static_shape))
    if len(set(own)) < len(own) or set(kept) & set(made):
        return None
    if any(data.dims[own.index(letter)] != sizes[letter] for letter in summed):
        return None
    leading = [data.dims[own.index(letter)] for letter in kept]
    inputs, outputs = (
        math.prod(sizes[c] for c in letters) for letters in (summed, made)
    )
    rows = reshape(_arranged(data, own, kept + summed), [*leading, inputs])
    matrix = reshape(_arranged(kernel, other, summed + made), [inputs, outputs])
    y = m.graph.add(Linear(), rows, transpose(matrix, [1, 0]))
    return _arranged(
        reshape(y, [*leading, *map(sizes.__getitem__, made)]), kept + made, op.result
    )


def _arranged(value: Value, letters: Sequence[str], wanted: Sequence[str]) -> Value:
    return transpose(value, [letters.index(letter) for letter in wanted])


linear = call("Linear").named("layer")


@rule(call("Reshape", linear))
def tensordot(m: Match) -> Value | None:
    """A dense layer between a reshape to rows and the reshape back."""
    y, shape = m["layer"], m.root.dims
    rows, *weights = y.node.inputs
    if not rows.made_by(Reshape) or len(shape) <= y.rank or shape[-1] != y.dims[-1]:
        return None
    m.graph.naming = y.node.name
    return m.graph.add(Linear(), reshape(rows, [*shape[:-1], rows.dims[-1]]), *weights)


@rule(
    call("Reshape", call("Linear", x, var("w")).named("layer")).named("y")
    + weight("bias")
)
def bias_of_heads(m: Match) -> Value | None:
    """A bias that is added once the features are split into heads."""
    y, bias, features = m["y"], m["bias"], m["layer"].dims[-1]
    sizes = tuple(itertools.dropwhile(lambda size: size == 1, bias.dims))
    if y.shape != m.root.shape or y.dims[-len(sizes) :] != sizes:
        return None
    if not sizes or product(sizes) != features:
        return None
    m.graph.naming = m["layer"].node.name
    return reshape(
        m.graph.add(Linear(), m["x"], m["w"], reshape(bias, [features])), y.dims
    )


def _leading_sizes(rows: Value) -> Shape | None:
    """The sizes that a reshape merged into the rows of a matrix."""
    if not rows.made_by(Reshape) or rows.rank != 2:
        return None
    dims = rows.node.inputs[0].shape or ()
    for count in range(2, len(dims)):
        if product(dims[:count]) == rows.dims[0] and dims[count - 1] != 1:
            return dims[:count]
    return None


_ROW_BY_ROW = (*ROWS, "Cast", "Dropout", "Linear", "LayerNorm", "RmsNorm")


def _on_flattened_rows(m: Match) -> Value | None:
    """Move a reshape to rows past an op that treats each row alike, until it cancels."""
    node, op = m.root.node, m.root.node.op
    data, *others = node.inputs
    is_layer = op.is_a("Linear", "LayerNorm", "RmsNorm")
    operands = (
        [data]
        if is_layer
        else [v for v in node.inputs if v.shape is None or v.rank > 1]
    )
    leading = {_leading_sizes(value) for value in operands}
    if len(leading) != 1 or (sizes := leading.pop()) is None or m.root.rank != 2:
        return None
    if (isinstance(op, Dropout) and op.mask) or (
        op.is_a("LayerNorm") and others[0].rank > 1
    ):
        return None
    inputs = [
        reshape(v, [*sizes, v.dims[1]]) if v in operands else v for v in node.inputs
    ]
    return reshape(
        m.graph.add_node(op, *inputs, after=node.anchors).output, m.root.dims
    )


RULES = [
    projection,
    tensordot,
    bias_of_heads,
    *(rule(call(kind), shared=True)(_on_flattened_rows) for kind in _ROW_BY_ROW),
]
