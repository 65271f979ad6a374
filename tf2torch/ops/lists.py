"""Python lists of tensors. No op changes a list in place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, Expr, Shape, maximum, unknown
from tf2torch.ops.control import LoopEnd
from tf2torch.ops.creation import fill
from tf2torch.ops.joining import Stack
from tf2torch.ops.loops import Loop, is_positive
from tf2torch.ops.reshaping import unsqueeze
from tf2torch.ops.slicing import sliced
from tf2torch.ops.values import constant


@dataclass(frozen=True)
class NewList(Op):
    length: Dim
    type: Type
    grows: bool = False  # whether a TensorArray may be written past its end

    def infer(self, node: Node) -> Type:
        return self.type

    def code(self, node: Node, p: Printer) -> str:
        return "[]" if self.length == 0 else f"[UNWRITTEN] * {p(self.length)}"


@dataclass(frozen=True)
class Unbind(Op):
    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        return Type(x.dtype, x.shape and x.shape[1:], "list")

    def code(self, node: Node, p: Printer) -> str:
        return f"list({p(node.inputs[0])}.unbind())"


@dataclass(frozen=True)
class SetItem(Op):
    """Takes a list and a tensor."""

    index: Dim | None  # None appends
    grows: bool

    def infer(self, node: Node) -> Type:
        items, x = node.inputs
        return _holding(
            Type(x.dtype, None if items.made_by(NewList) else items.shape, "list"), [x]
        )

    def code(self, node: Node, p: Printer) -> str:
        items, x = map(p, node.inputs)
        if self.index is None:
            return f"[*{items}, {x}]"
        return f"with_item({items}, {p(self.index)}, {x})"


@dataclass(frozen=True)
class Lengthen(Op):
    """Adds unwritten items to a list that is shorter than `length`."""

    length: Dim
    grows: bool  # whether the list can be longer

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        items = p(node.inputs[0])
        return f"{items} + [UNWRITTEN] * ({p(self.length)} - len({items}))"


@dataclass(frozen=True)
class Prepend(Op):
    """Takes a list, and the tensors to put before its items."""

    def infer(self, node: Node) -> Type:
        items, *first = node.inputs
        return _holding(items.type, first)

    def code(self, node: Node, p: Printer) -> str:
        items, *first = map(p, node.inputs)
        return f"[{', '.join(first)}, *{items}]"


def _holding(items: Type, more: Sequence[Value]) -> Type:
    """The type of a list once it holds these tensors too."""
    shape = items.shape
    for x in more:
        if shape is None or x.shape is None:
            shape = x.shape
        else:
            pairs = zip(shape, x.shape, strict=True)
            shape = tuple(a if a == b else unknown() for a, b in pairs)
    return replace(items, shape=shape)


@dataclass(frozen=True)
class Length(Op):
    interned = True
    data_dependent = True

    def infer(self, node: Node) -> Type:
        return Type("int32", (), "number")

    def code(self, node: Node, p: Printer) -> str:
        return f"len({p(node.inputs[0])})"


@dataclass(frozen=True)
class Reading(Op):
    """Takes a list and, unless all its items are written, zeros to stand for the rest."""

    type: Type  # of the result

    def infer(self, node: Node) -> Type:
        return self.type


@dataclass(frozen=True)
class GetItem(Reading):
    index: Dim

    def code(self, node: Node, p: Printer) -> str:
        items, *blank = map(p, node.inputs)
        item = f"{items}[{p(self.index)}]"
        return f"or_blank({item}, {blank[0]})" if blank else item


@dataclass(frozen=True)
class StackItems(Reading):
    axis: int = 0  # not 0 only where all are written

    def code(self, node: Node, p: Printer) -> str:
        items, *blank = map(p, node.inputs)
        if blank and collecting_loop(node.inputs[0]):
            return f"stack_or_empty({items}, {blank[0]})"
        if blank:
            return f"stack_items({items}, {blank[0]})"
        return f"torch.stack({items}{f', dim={self.axis}' * bool(self.axis)})"


@dataclass(frozen=True)
class ConcatItems(Reading):
    def code(self, node: Node, p: Printer) -> str:
        items, *blank = map(p, node.inputs)
        return f"torch.cat({items}{''.join(f' or [{zeros}]' for zeros in blank)})"


def collecting_loop(items: Value) -> Loop | None:
    """The loop that appends to this list on each of its steps."""
    if not items.made_by(LoopEnd):
        return None
    loop = Loop(items.node)
    return loop if items.index >= len(loop.start.outputs) else None


def _known_length(items: Value) -> Dim | None:
    while True:
        op, loop = items.node.op, collecting_loop(items)
        if isinstance(op, NewList) or (isinstance(op, Lengthen) and not op.grows):
            return op.length
        if isinstance(op, Unbind):
            return items.node.inputs[0].dims[0]
        if loop and (trips := loop.trips) is not None:
            return trips if is_positive(trips) else maximum(trips, 0)
        if isinstance(op, Prepend):
            rest = _known_length(items.node.inputs[0])
            return None if rest is None else rest + len(items.node.inputs) - 1
        if not isinstance(op, SetItem) or op.grows:
            return None
        items = items.node.inputs[0]


def length_of(items: Value) -> Dim:
    if (known := _known_length(items)) is not None:
        return known
    symbol = items.node.graph.add(Length(), items).symbol
    assert symbol is not None
    return symbol


def _item_shape(items: Value, declared: Sequence[int | None] | None) -> Shape | None:
    """The shape of one item, with sizes of its own where the items may differ."""
    if items.shape is None:
        return with_unknowns(declared)
    graph, stated = items.node.graph, declared or [None] * items.rank
    return tuple(
        size if size is not None else dim if _is_readable(dim, graph) else unknown()
        for dim, size in zip(items.shape, stated, strict=True)
    )


def _is_readable(dim: Dim, graph: Graph) -> bool:
    return not isinstance(dim, Expr) or all(
        symbol in graph.origins and graph.origins[symbol].node in graph.members
        for symbol in dim.symbols
    )


def with_unknowns(shape: Sequence[int | None] | None) -> Shape | None:
    if shape is None:
        return None
    return tuple(unknown() if size is None else size for size in shape)


def _blank(items: Value, shape: Shape | None) -> Value:
    graph = items.node.graph
    sizes = [dim if _is_readable(dim, graph) else 0 for dim in shape or ()]
    blank = fill(constant(graph, 0, items.dtype), sizes)
    blank.hint = "blank"
    return blank


def is_full(items: Value) -> bool:
    """Whether a list is not empty, and all its items are written."""
    if items.made_by(Prepend):
        return True
    loop = collecting_loop(items)
    return loop is not None and loop.trips is not None and is_positive(loop.trips)


def written_so_far(items: Value) -> tuple[NewList, list[Value]] | None:
    """A new list and its first items, where each was written by a statement of its own."""
    found: dict[Dim | None, Value] = {}
    while op := items.made_by(SetItem):
        items, x = items.node.inputs
        found.setdefault(op.index, x)
    new = items.made_by(NewList)
    ordered = [found[index] for index in range(len(found)) if index in found]
    return (new, ordered) if new and len(ordered) == len(found) else None


def stack_items(items: Value, declared: Sequence[int | None] | None = None) -> Value:
    graph = items.node.graph
    if items.made_by(Unbind):
        return items.node.inputs[0]
    new, parts = written_so_far(items) or (None, [])
    if new and parts and new.length in range(len(parts) + 1):
        return graph.add(Stack(0), *parts) if parts[1:] else unsqueeze(parts[0], 0)
    item = _item_shape(items, declared)
    shape = None if item is None else (length_of(items), *item)
    blank = [] if is_full(items) else [_blank(items, item)]
    return graph.add(StackItems(Type(items.dtype, shape)), items, *blank)


def get_item(
    items: Value, index: Dim, declared: Sequence[int | None] | None = None
) -> Value:
    if items.made_by(Unbind) and items.shape is not None:
        return sliced(items.node.inputs[0], [index])
    shape = _item_shape(items, declared)
    blank = [] if collecting_loop(items) else [_blank(items, shape)]
    op = GetItem(Type(items.dtype, shape), index)
    return items.node.graph.add(op, items, *blank)


def concat_items(items: Value) -> Value:
    item = _item_shape(items, None)
    shape = item and (unknown(), *item[1:])
    blank = [] if is_full(items) else [_blank(items, shape)]
    return items.node.graph.add(ConcatItems(Type(items.dtype, shape)), items, *blank)
