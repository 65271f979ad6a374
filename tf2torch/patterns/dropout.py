"""Fold a random mask and its rescaling into dropout, and settle when it drops."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tf2torch.ir.dtypes import short_fraction
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.symbols import TRAINING, TRAINING_SYMBOL, Expr, Setting
from tf2torch.ops.control import LoopStart, Select
from tf2torch.ops.dropout import Dropout
from tf2torch.ops.elementwise import filled_with
from tf2torch.ops.reach import reached_in
from tf2torch.patterns.matcher import (
    Formula,
    Match,
    apply_rules,
    call,
    maybe,
    rule,
    var,
)
from tf2torch.patterns.probes import Probe, extreme_probes, is_single, probes

x, noise = var("x"), call("random_uniform").named("noise")
rate, keep, factor, divisor = (
    var(name).where(is_single) for name in ("rate", "keep", "factor", "divisor")
)
zero = Formula().where(lambda value: filled_with(value) == 0)
one = Formula().where(lambda value: filled_with(value) == 1)


def _above(high: Formula, low: Formula) -> Formula:
    greater = call("greater_equal", high, low) | call("greater", high, low)
    return greater | call("less_equal", low, high) | call("less", low, high)


def _rescaled(operand: Formula) -> Formula:
    return operand * factor | operand / divisor


kept = maybe("Expand", _above(noise, rate) | _above(keep, noise))
mask = maybe(
    "Cast", call("floor", keep + noise) | kept | call("where", kept, one, zero)
)


# A mask that is used twice cannot be drawn by a layer; the scalars may be shared.
@rule(
    _rescaled(x) * mask
    | _rescaled(x * mask)
    | x * _rescaled(mask)
    | call("where", kept, _rescaled(x), zero)
)
def scaled_mask(m: Match) -> Value | None:
    data, drawn = m["x"], m["noise"]
    if data.shape is None or data.shape != m.root.shape or drawn.rank > data.rank:
        return None
    if (trained := _rate(m, training=True)) is None:
        return None
    if (evaluated := _rate(m, training=False)) not in (0, trained):
        return None
    shape = (1,) * (data.rank - drawn.rank) + drawn.dims
    op = Dropout(trained, evaluated != 0, None if shape == data.shape else shape)
    m.graph.naming = drawn.node.name.rpartition("/")[0] or drawn.node.name
    return m.graph.add_node(op, data, after=_loop_steps(drawn.node)).output


def _rate(m: Match, training: bool) -> float | Expr | None:
    """The share that is dropped in one mode, if the rest is scaled up to make up for it."""
    trials = probes(training) + extreme_probes(training)
    rates = [p(m["rate"]) if m.get("rate") else 1 - p(m["keep"]) for p in trials]
    if not all(0 <= r < 1 and _makes_up(m, p, r) for p, r in zip(trials, rates)):
        return None
    if len(set(rates)) == 1:
        is_half = m["noise"].dtype == "float16"
        return float(str(np.float16(rates[0]))) if is_half else short_fraction(rates[0])
    for symbol in trials[0].symbols:
        is_rate = isinstance(symbol, Setting) and symbol is not TRAINING_SYMBOL
        if is_rate and all(
            math.isclose(p(symbol.expr), r) for p, r in zip(trials, rates)
        ):
            return symbol.expr
    return None


def _makes_up(m: Match, probe: Probe, dropped: float) -> bool:
    tolerance = 2e-3 if m.root.dtype == "float16" else 1e-5
    if m.get("factor"):
        return math.isclose(probe(m["factor"]) * (1 - dropped), 1, rel_tol=tolerance)
    return math.isclose(probe(m["divisor"]), 1 - dropped, rel_tol=tolerance)


def _loop_steps(node: Node) -> list[Value]:
    """What makes a random node draw again on each step of its loop."""
    return [anchor for anchor in node.anchors if anchor.made_by(LoopStart)]


def fold_dropout(graph: Graph, has_switch: bool) -> bool:
    """Say whether the graph drops out in a way that nothing in it can turn off."""
    apply_rules(graph, [scaled_mask])
    in_eval, is_fixed = reached_in(graph, training=False), False
    for node in graph.nodes():
        if not isinstance(node.op, Dropout) or not node.op.always:
            continue
        is_fixed |= node in in_eval
        if node not in in_eval or not has_switch:
            node.op = replace(node.op, always=False)
        elif _loop_steps(node):
            node.op = replace(node.op, always=False)
            graph.differences[
                "Dropout inside a loop stops in eval mode, though the graph's switch "
                "does not reach it."
            ] = None
        else:
            graph.notes[
                "Some dropout ignores the graph's training switch, so it drops in eval "
                "mode too. Put nn.Dropout in place of AlwaysDropout to stop that."
            ] = None
    apply_rules(graph, [switched_dropout])
    return is_fixed


@rule(call("Select", call("Dropout", x).named("dropped"), x), shared=True)
def switched_dropout(m: Match) -> Value | None:
    on_mode = m.root.node.op == Select(TRAINING)
    return m["dropped"] if on_mode and not m.op("dropped", Dropout).always else None
