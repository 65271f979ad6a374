"""Recognise how TensorFlow 1 stops each sequence of a batch at its own length."""

from __future__ import annotations

from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import Dim, Expr, Number, Symbol, applied
from tf2torch.ops.control import Select
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.lists import Lengthen
from tf2torch.ops.loops import Loop
from tf2torch.ops.values import Item, constant, scalar_in
from tf2torch.patterns.matcher import Formula, Match, call, rule, var
from tf2torch.patterns.recurrent.axes import uncast
from tf2torch.patterns.recurrent.results import is_same_start, is_zero

time, lengths = var("time"), var("lengths").where(lambda v: len(v.shape or ()) == 1)


def _reached(length: Formula) -> Formula:
    return call("greater_equal", time, length) | call("less_equal", length, time)


ended = call("Reshape", _reached(lengths)).where(
    lambda value: set(value.shape[1:] if value.shape else ()) == {1}
)
held = call("where", ended.named("ended"), var("old"), var("new"))
longest = call("amax", lengths)


def _match(formula: Formula, value: Value) -> Match | None:
    return next(formula.matches(value, Match(value)), None)


def holding(value: Value, loop: Loop) -> Match | None:
    """Match `value` as `where(step >= lengths, old, new)`."""
    m = _match(held, value)
    if m is None or scalar_in(m["time"]) != loop.step.symbol:
        return None
    return m if m["ended"].rank == value.rank else None


def _read_from(number: Number, graph: Graph) -> Value | None:
    """The tensor that a number is read from."""
    atom = number.atom if isinstance(number, Expr) else None
    origin = graph.origins.get(atom) if isinstance(atom, Symbol) else None
    return origin.node.inputs[0] if origin and origin.made_by(Item) else None


def run_to_the_end(loop: Loop) -> None:
    """Go on past the longest sequence, where the steps change nothing, to the last slice."""
    if (bound := _early_stop(loop)) is None:
        return
    steps, stopped = bound
    ends = [(v.following, v.current) for v in loop.carried]
    for value, old in [*ends, *((value, None) for value, _ in loop.collected)]:
        m = holding(value, loop)
        if m is None or uncast(m["lengths"]) is not uncast(stopped):
            return
        if not (m["old"] is old if old else is_zero(m["old"])):
            return
    padded = [user for _, items in loop.collected for user in items.users]
    fits = all(isinstance(u.op, Lengthen) and u.op.length == steps for u in padded)
    if fits and not loop.end.output.users:
        loop.set_trips(steps)
        for node in padded:
            loop.graph.replace(node.output, node.inputs[0])


def _early_stop(loop: Loop) -> tuple[Dim, Value] | None:
    """The steps and the lengths, in a trip count of `min(steps, max(1, max(lengths)))`."""
    formula = call("minimum", var("steps"), call("maximum", 1, longest))
    bounds = () if loop.trips is None else applied(loop.trips, "min") or [loop.trips]
    for bound in bounds:
        source = _read_from(bound, loop.graph)
        m = _match(formula, source) if source else None
        steps = scalar_in(m["steps"]) if m else None
        if m and isinstance(steps, int | Expr) and set(bounds) <= {bound, steps}:
            return steps, m["lengths"]
    return None


def _is_test(m: Match, formula: Formula) -> bool:
    """Whether the select at the root tests the time and the lengths of its `where`."""
    op = m.root.node.op
    assert isinstance(op, Select)
    source = _read_from(op.condition, m.graph)
    test = _match(formula, source) if source else None
    if test is None or test["lengths"] is not m["lengths"]:
        return False
    now = scalar_in(m["time"])
    return now is not None and now == scalar_in(test["time"])


# static_rnn skips the `where` while no sequence has ended, and the cell once all have.
@rule(call("Select", var("new"), held.named("held")), shared=True)
def none_ended(m: Match) -> Value | None:
    shortest = call("amin", lengths)
    test = call("less", time, shortest) | call("greater", shortest, time)
    return m["held"] if _is_test(m, test) else None


@rule(call("Select", var("kept"), held.named("held")), shared=True)
def all_ended(m: Match) -> Value | None:
    keeps = is_same_start(m["kept"], m["old"])
    return m["held"] if keeps and _is_test(m, _reached(longest)) else None


@rule(held, shared=True)
def zeros_past_the_end(m: Match) -> Value | None:
    old, new = m["old"], m["new"]
    if not (
        old.shape and new.shape and is_zero(old) and old.shape[1:] == new.shape[1:]
    ):
        return None
    return pointwise("where", m["ended"], constant(m.graph, 0, new.dtype), new)


RULES = [none_ended, all_ended, zeros_past_the_end]
