"""Read what goes into a gate as a sum of matrix products and biases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.weights import Weight
from tf2torch.ops.joining import Concat, Split
from tf2torch.ops.linear import Linear
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.values import scalar_in

MOST_NODES = 32  # in one gate's sum


class Rows(NamedTuple):
    """A run of the rows of a weight of shape [out, in, ...], or of a bias."""

    weight: Weight
    start: int
    length: int

    @staticmethod
    def of(weight: Weight, start: int, length: int) -> Rows:
        """Rows of the whole variable, where `weight` was cut out of one."""
        cut, order = weight, tuple(range(len(weight.shape)))
        if weight.step == "permute":
            cut, order = weight.operands[0], weight.arguments
        if cut.step != "narrow" or cut.arguments[0] != order[0]:
            return Rows(weight, start, length)
        return Rows(cut.operands[0].permute(*order), start + cut.arguments[1], length)


def stacked_rows(runs: Sequence[Rows]) -> Weight:
    weight, size = runs[0].weight, runs[0].length
    blocks = [Rows(weight, start, size) for start in range(0, weight.shape[0], size)]
    if len(runs) * size == weight.shape[0] and set(runs) == set(blocks):
        return weight.blocks(0, [run.start // size for run in runs])
    return Weight.concat([run.weight.narrow(0, *run[1:]) for run in runs], 0)


@dataclass
class Affine:
    products: dict[Value, Rows] = field(default_factory=dict)
    biases: list[Rows] = field(default_factory=list)
    offset: float = 0.0
    nodes: set[Node] = field(default_factory=set)


def affine(value: Value) -> Affine | None:
    """A matrix with one row for each example, as such a sum."""
    width = value.shape[1] if value.shape and value.rank == 2 else None
    if not isinstance(width, int):
        return None
    found, pending = Affine(), [(value, 0, width)]
    for _ in range(MOST_NODES):
        if not pending:
            return found if found.products else None
        term, start, full = pending.pop()
        node = term.node
        if isinstance(number := scalar_in(term), int | float):
            found.offset += number
            continue
        if not term.shape or term.shape[-1] != full:
            return None
        if isinstance(node.op, Linear):
            if not _add_product(found, node, start, width):
                return None
        elif node.op.is_a("add"):
            pending += [(operand, start, full) for operand in node.inputs[::-1]]
        elif term.weight and term.weight.size == full:
            found.biases.append(Rows.of(term.weight.reshape(full), start, width))
            continue
        elif (first := first_column(term)) is not None:
            size = node.inputs[0].dims[1]
            assert isinstance(size, int)
            pending.append((node.inputs[0], start + first, size))
        else:
            return None
        found.nodes.add(node)
    return None


def first_column(part: Value) -> int | None:
    """Where a run of a matrix's columns starts."""
    op, whole = part.node.op, part.node.inputs[:1]
    if not isinstance(op, Split | Slice) or len(whole[0].shape or ()) != 2:
        return None
    if not isinstance(width := whole[0].dims[1], int):
        return None
    start: object = None
    if isinstance(op, Split) and op.axis == 1:
        start = sum(piece.dims[1] for piece in part.node.outputs[: part.index])
    elif isinstance(op, Slice) and op.entries[0] == WHOLE:
        span = op.entries[1]
        start = span.start or 0 if isinstance(span, Span) and span.step == 1 else None
    return slice(start, None).indices(width)[0] if isinstance(start, int) else None


def _add_product(found: Affine, node: Node, start: int, width: int) -> bool:
    x, *stored = node.inputs
    weights = [value.weight for value in stored if value.weight]
    if len(weights) < len(stored) or len(x.shape or ()) != 2:
        return False
    rows, *biases = (Rows.of(weight, start, width) for weight in weights)
    found.biases += biases
    joined = x.made_by(Concat)
    parts = x.node.inputs if joined and joined.axis == 1 else [x]
    if any(part.shape is None for part in parts):
        return False
    column = 0
    for part in parts:
        size = part.dims[1] if parts[1:] else rows.weight.shape[1]
        if not isinstance(size, int) or part in found.products:
            return False
        found.products[part] = rows._replace(weight=rows.weight.narrow(1, column, size))
        column += size
    return True
