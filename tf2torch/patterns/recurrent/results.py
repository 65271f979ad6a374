"""Simplify what a loop starts from and what it leaves."""

from __future__ import annotations

from tf2torch.ir.graph import Value
from tf2torch.ops.creation import fill
from tf2torch.ops.elementwise import Pointwise, filled_with
from tf2torch.ops.lists import (
    GetItem,
    StackItems,
    collecting_loop,
    is_full,
)
from tf2torch.ops.loops import Carried, Loop, is_positive
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.slicing import WHOLE, Slice, sliced
from tf2torch.ops.values import constant
from tf2torch.patterns.matcher import Match, call, rule, var
from tf2torch.patterns.recurrent.axes import move_axis

x, items, blank = var("x"), var("items"), var("blank")
unbound = call("Unbind", x)


def is_zero(value: Value) -> bool:
    trains = value.weight is not None and value.weight.trainable
    return filled_with(value) == 0 and not trains


def is_same_start(a: Value, b: Value) -> bool:
    return a is b or (is_zero(a) and is_zero(b))


def share_variables(loop: Loop) -> None:
    """Keep one of the variables that are always equal, as Keras' state and output are."""
    graph, kept = loop.graph, list[Carried]()
    for position in range(len(loop.carried)):
        variable = loop.carried[position]
        twin = next((other for other in kept if _are_twins(variable, other)), None)
        if twin is None:
            kept.append(variable)
            continue
        for name in ("following", "current", "final"):
            graph.replace(getattr(variable, name), getattr(twin, name))


def start_from_new_zeros(loop: Loop) -> None:
    """Zeros are made on the spot, and not kept in a buffer."""
    zeros = {
        x: fill(constant(loop.graph, 0, x.dtype), x.dims)
        for x in loop.start.inputs
        if x.weight and x.rank and is_zero(x)
    }
    loop.graph.set_inputs(loop.start, [zeros.get(x, x) for x in loop.start.inputs])


def _are_twins(a: Carried, b: Carried) -> bool:
    if a.current.type != b.current.type or a.current.kind != "tensor":
        return False
    first, second = a.following.node, b.following.node
    operands = [b.current if value is a.current else value for value in first.inputs]
    keeps = first.op == second.op == Pointwise("where") and operands == second.inputs
    return is_same_start(a.initial, b.initial) and (keeps or a.following is b.following)


@rule(call("zeros_like", x) | call("ones_like", x), shared=True)
def filled_like_a_probe(m: Match) -> Value | None:
    """Keras runs the cell once before its loop, just to learn the shape of the result."""
    model, number = m["x"], filled_with(m.root)
    is_probe = all(user.op.is_a("zeros_like", "ones_like") for user in model.users)
    if model.shape is None or not is_probe or not all(map(is_positive, model.shape)):
        return None
    return fill(constant(m.graph, number, model.dtype), model.shape)


@rule(call("StackItems", items, blank).named("stack"), shared=True)
def stack_of_full_list(m: Match) -> Value | None:
    full = is_full(m["items"])
    return m.graph.add(m.op("stack", StackItems), m["items"]) if full else None


@rule(
    (call("StackItems", unbound) | call("StackItems", unbound, blank)).named("stack"),
    shared=True,
)
def stack_of_unbound(m: Match) -> Value:
    return move_axis(m["x"], 0, m.op("stack", StackItems).axis)


@rule(call("GetItem", unbound).named("item"), shared=True)
def item_of_unbound(m: Match) -> Value:
    return sliced(m["x"], [m.op("item", GetItem).index])


@rule(call("Slice", call("StackItems", items).named("stack")).named("slice"), True)
def last_of_stack(m: Match) -> Value | None:
    axis, entries = m.op("stack", StackItems).axis, m.op("slice", Slice).entries
    last = _last_value(m["items"])
    others = [entry for position, entry in enumerate(entries) if position != axis]
    is_last = entries[axis] in (-1, m["stack"].dims[axis] - 1)
    return sliced(last, others) if last and is_last else None


@rule(call("GetItem", items).named("item"), shared=True)
def last_of_list(m: Match) -> Value | None:
    return _last_value(m["items"]) if m.op("item", GetItem).index == -1 else None


def _last_value(collected: Value) -> Value | None:
    """The variable that ends as the last item of a list."""
    if (loop := collecting_loop(collected)) is None or not is_full(collected):
        return None
    (value,) = (value for value, each in loop.collected if each is collected)
    return next((v.final for v in loop.carried if v.following is value), None)


@rule(call("Slice", call("Reshape", x).named("wide")).named("slice"), shared=True)
def only_slice(m: Match) -> Value | None:
    first, *others = m.op("slice", Slice).entries
    is_all = m["wide"].dims[0] == 1 and first in (0, -1) and set(others) <= {WHOLE}
    return reshape(m["x"], m.root.dims) if is_all else None


@rule(call("Reshape", call("Slice", x).named("slice")), shared=True)
def state_passed_on(m: Match) -> Value | None:
    """One layer's last state is the next one's first, in the shape that both use."""
    first, *others = m.op("slice", Slice).entries
    is_all = m["x"].shape == m.root.shape and first == 0 and set(others) <= {WHOLE}
    return m["x"] if is_all else None


RULES = [
    state_passed_on,
    filled_like_a_probe,
    stack_of_unbound,
    stack_of_full_list,
    item_of_unbound,
    last_of_stack,
    last_of_list,
    only_slice,
]
