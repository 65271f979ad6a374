"""Find the axis that a loop runs along, and cancel the transposes and flips around it."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.graph import Value
from tf2torch.ops.axes import permuted
from tf2torch.ops.control import Element
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.joining import Concat, Stack, Unstack
from tf2torch.ops.lists import StackItems
from tf2torch.ops.loops import Loop
from tf2torch.ops.reshaping import Transpose, reshape, transpose
from tf2torch.ops.slicing import WHOLE, Flip, ReverseSequence, Slice, Span, sliced
from tf2torch.patterns.canonical import repeated_transpose
from tf2torch.patterns.matcher import Match, call, rule, var

x = var("x")


def move_axis(value: Value, source: int, target: int) -> Value:
    order = [axis for axis in range(value.rank) if axis != source]
    order.insert(target, source)
    return transpose(value, order)


def flip(value: Value, axis: int) -> Value:
    return value.node.graph.add(Flip((axis,)), value)


def uncast(lengths: Value) -> Value:
    while lengths.made_by(Cast) and lengths.node.inputs[0].dtype in ("int32", "int64"):
        lengths = lengths.node.inputs[0]
    return lengths


def find_elements(loop: Loop) -> None:
    """Have the loop run over each tensor that it indexes from end to end."""
    graph, trips, step, inside = loop.graph, loop.trips, loop.step, loop.inside()
    if trips is None or step.symbol is None:
        return
    for node in list(step.users):
        if not isinstance(node.op, Slice) or node.inputs[0].node in inside:
            continue
        cut = [(axis, e) for axis, e in enumerate(node.op.entries) if e != WHOLE]
        (axis, index), whole = cut[0], node.inputs[0]
        if len(cut) > 1 or isinstance(index, Span):
            continue
        graph.naming, skipped = node.name, whole.dims[axis] - trips
        if index + step.symbol == trips - 1 and skipped == 0:
            whole = flip(whole, axis)
        elif (
            index - step.symbol == skipped and isinstance(skipped, int) and skipped >= 0
        ):
            whole = sliced(whole, [*[WHOLE] * axis, Span(skipped, None, 1, trips)])
        else:
            continue
        graph.replace(node.output, graph.add(Element(axis), whole, step))


def _moved_axis(order: tuple[int, ...], axis: int) -> int | None:
    """Where `axis` of a transpose's result was, if the other axes keep their order."""
    others = order[:axis] + order[axis + 1 :]
    return order[axis] if list(others) == sorted(others) else None


transposed = call("Transpose", x).named("transposed")


def _order(m: Match) -> tuple[int, ...]:
    return m.op("transposed", Transpose).order


@rule(call("Element", transposed, var("step")).named("element"), shared=True)
def element_of_transposed(m: Match) -> Value | None:
    axis = _moved_axis(_order(m), m.op("element", Element).axis)
    return None if axis is None else m.graph.add(Element(axis), m["x"], m["step"])


@rule(call("Flip", transposed).named("flip"), shared=True)
def flip_of_transposed(m: Match) -> Value:
    axes = tuple(_order(m)[axis] for axis in m.op("flip", Flip).axis)
    return transpose(m.graph.add(Flip(axes), m["x"]), _order(m))


@rule(call("Slice", transposed).named("slice"), shared=True)
def one_step_of_transposed(m: Match) -> Value | None:
    entries = m.op("slice", Slice).entries
    picked = [axis for axis, entry in enumerate(entries) if not isinstance(entry, Span)]
    if len(picked) != 1 or _moved_axis(_order(m), picked[0]) is None:
        return None
    back = [_order(m).index(axis) for axis in range(len(entries))]
    return sliced(m["x"], permuted(entries, tuple(back)))


@rule(call("Transpose", call("StackItems", x).named("stack")).named("transposed"))
def stacked_in_place(m: Match) -> Value | None:
    op = m.op("stack", StackItems)
    axis = _order(m).index(op.axis)
    if _moved_axis(_order(m), axis) is None:
        return None
    return m.graph.add(replace(op, type=m.root.type, axis=axis), m["x"])


@rule(call("Flip", call("Flip", x).named("inner")), shared=True)
def flipped_twice(m: Match) -> Value | None:
    return m["x"] if m.root.node.op == m["inner"].node.op else None


@rule(
    call(
        "ReverseSequence", call("ReverseSequence", x, var("a")).named("inner"), var("b")
    ),
    shared=True,
)
def reversed_twice(m: Match) -> Value | None:
    alike = m.root.node.op == m.op("inner", ReverseSequence)
    return m["x"] if alike and uncast(m["a"]) is uncast(m["b"]) else None


@rule(call("Concat", call("Slice", x).named("a"), call("Slice", x).named("b")), True)
def halves_joined(m: Match) -> Value | None:
    op, size = m.root.made_by(Concat), m["a"].dims[-1]
    leading = (WHOLE,) * (m["x"].rank - 1)
    halves = [Slice((*leading, span)) for span in (Span(None, size), Span(size))]
    is_whole = [m["a"].node.op, m["b"].node.op] == halves
    return m["x"] if op and op.axis == len(leading) and is_whole else None


def unstacked(parts: list[Value]) -> tuple[Value, int] | None:
    """The tensor that these are the slices of, in order, and its axis."""
    node = parts[0].node
    if not isinstance(node.op, Unstack) or node.inputs[0].shape is None:
        return None
    whole, axis = node.inputs[0], node.op.axis
    if parts == node.outputs:
        return whole, axis
    return (flip(whole, axis), axis) if parts == node.outputs[::-1] else None


@rule(call("Stack") | call("Concat"), shared=True)
def slices_joined(m: Match) -> Value | None:
    op = m.root.node.op
    assert isinstance(op, Stack | Concat)
    if (found := unstacked(m.root.node.inputs)) is None:
        return None
    stacked = move_axis(*found, op.axis)
    return stacked if isinstance(op, Stack) else reshape(stacked, m.root.dims)


RULES = [
    element_of_transposed,
    repeated_transpose,
    flip_of_transposed,
    one_step_of_transposed,
    stacked_in_place,
    flipped_twice,
    reversed_twice,
    halves_joined,
    slices_joined,
]
