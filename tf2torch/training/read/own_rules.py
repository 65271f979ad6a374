"""Print an update that has no class as an optimiser of its own."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from tf2torch.contracts.errors import Refusal
from tf2torch.emit.names import global_names
from tf2torch.emit.printer import literal
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Type
from tf2torch.modules.names import Namespace
from tf2torch.ops.axes import Elementwise
from tf2torch.ops.reductions import Reduce
from tf2torch.patterns.matcher import Match, scalar, var
from tf2torch.training.read.optimizers import NO_RATE, Algorithm, Rate, Slot
from tf2torch.training.read.saved import Saved
from tf2torch.training.read.schedules import Numbers, is_given, last_name
from tf2torch.training.read.update_ops import Named, Start, behind, variable_of
from tf2torch.training.write.arithmetic import Excerpt

DECAY = "weight_decay"
_DECAYED = var("rest") + (scalar("rate") * var("p")).named("term")
_CAUSES = {
    "Summed": "it works on a sparse gradient's rows before repeats are added up",
    "Input": "it uses the gradient of another variable",
}


@dataclass(frozen=True)
class Form:
    """One variable's update. One that differs only by lacking a decay shares its class."""

    key: Hashable
    decay_place: Hashable
    parameter: Value
    gradient: Value
    slots: list[Value]  # as the step begins
    news: list[Value]  # the parameter, then each slot
    settings: list[Value]
    decay: Match | None  # where it adds a multiple of the parameter, if just once
    reads_values: bool  # whether it does more to the parameter than add to it
    takes_norms: bool
    needs_rows: bool  # whether a part of it moves only the rows that were looked up
    needs_squares: bool  # whether it squares each lookup's gradient, as Keras 3 does
    needs_axes: bool  # whether it must see tensors as TensorFlow arranged them


def read_form(
    variable: str, gradient: Value, results: Mapping[str, Value], own: Collection[Value]
) -> Form:
    """`own` are the values that differ from one variable to the next."""
    _name_rate(results[variable], own)

    def is_leaf(x: Value) -> bool:
        return x is gradient or is_given(x) or x.is_a("Named")

    starts: dict[Value, None] = {}
    news = [results[variable]]
    for new in news:
        read = [new, *(x for node in behind([new], is_leaf) for x in node.inputs)]
        for x in read:
            if variable_of(x) and x in own and x is not gradient and x not in starts:
                starts[x] = None
                if variable_of(x) != variable:
                    news.append(results.get(variable_of(x), x))
    nodes = behind(news, is_leaf)
    sums = {n: n.inputs[0] for n in nodes if n.op.is_a("Summed")}
    squares = [
        n for n, x in sums.items() if x.is_a("square") and x.node.inputs[0] is gradient
    ]
    known = {*squares, *(n for n, x in sums.items() if x is gradient and squares)}
    if odd := next((n for n in nodes if n.op.kind in _CAUSES and n not in known), None):
        raise Refusal(
            f"The update of {variable!r} cannot be ported at {odd.name!r}: "
            f"{_CAUSES[odd.op.kind]}. Convert without --training."
        )
    held = (x for x in starts if variable_of(x) == variable)
    parameter = next(held, None) or gradient.node.graph.add(
        Start(variable, gradient.type)
    )
    slots = [x for x in starts if x is not parameter]
    leaves = {x: None for node in nodes for x in node.inputs if is_leaf(x)}
    settings = [x for x in leaves if x not in starts and x is not gradient]
    decays = (
        _DECAYED.matches(n.output, Match(n.output, {"p": parameter})) for n in nodes
    )
    found = [m for each in decays for m in each if len(m["term"].users) == 1]
    decay = found[0] if len(found) == 1 else None
    key, place = _key(nodes, [parameter, gradient, *slots], settings, news, decay)
    is_shaped = not all(_ignores_axes(node, own) for node in nodes)
    return Form(
        key=(key, *(node.op for node in nodes), gradient.shape) if is_shaped else key,
        decay_place=place,
        parameter=parameter,
        gradient=gradient,
        slots=slots,
        news=news,
        settings=settings,
        decay=decay,
        reads_values=_reads_values(parameter, nodes),
        takes_norms=any(isinstance(n.op, Reduce) and n.output in own for n in nodes),
        needs_rows=any(node.op.is_a("OnRows") for node in nodes),
        needs_squares=bool(squares),
        needs_axes=is_shaped,
    )


def _name_rate(new: Value, own: Collection[Value]) -> None:
    """In `p - rate * direction / scale`, mark the rate as a setting."""
    is_named = any(node.op.is_a("Named") for node in behind([new], is_given))
    pending = new.node.inputs[1:] if new.is_a("sub") and not is_named else []
    for value in pending:
        factors = value.node.inputs[
            : 2 if value.is_a("mul") else int(value.is_a("div"))
        ]
        if rate := next((x for x in factors if x not in own and x.shape == ()), None):
            return _name(value.node, rate, "lr")
        pending += factors


def _name(node: Node, operand: Value, name: str) -> None:
    named = node.graph.add(Named(name), operand)
    node.graph.set_inputs(node, [named if x is operand else x for x in node.inputs])


def _ignores_axes(node: Node, own: Collection[Value]) -> bool:
    """Whether it gives the same however a variable's elements are arranged."""
    op, y = node.op, node.output
    is_pointwise = isinstance(op, Elementwise) or op.is_a(
        "Select", "Item", "OnRows", "Summed"
    )
    is_single = set(y.shape or ()) <= {1} and (isinstance(op, Reduce) or y not in own)
    return is_pointwise or is_single


def _reads_values(parameter: Value, nodes: Sequence[Node]) -> bool:
    carrying = {parameter}
    for node in nodes:
        if not carrying.isdisjoint(node.inputs):
            if not node.op.is_a("add", "sub", "Select"):
                return True
            carrying.add(node.output)
    return False


def _key(
    nodes: Sequence[Node],
    tensors: Sequence[Value],
    settings: Sequence[Value],
    news: Sequence[Value],
    decay: Match | None,
) -> tuple[Hashable, Hashable]:
    """Its structure without its decay, and where the decay is added."""
    names: dict[Value, Hashable] = {x: -1 - index for index, x in enumerate(tensors)}
    names |= {x: x.node.op if x.is_a("Named") else x for x in settings}
    rows: dict[Hashable, int] = {}

    def name(x: Value) -> Hashable:
        return names.get(x, x.node.op)  # a constant stands for itself

    for node in nodes:
        if decay and node.output is decay.root:
            names[node.output] = name(decay["rest"])
        elif node.operands and not (decay and node.output is decay["term"]):
            op = node.op.kind if isinstance(node.op, Reduce) else node.op
            row = op, *map(name, node.operands)
            names[node.output] = rows.setdefault(row, len(rows))
    return (tuple(rows), tuple(map(name, news))), decay and name(decay.root)


class OwnRule:
    """The class that some forms share."""

    def __init__(
        self, forms: Sequence[Form], title: str, saved: Saved, numbers: Numbers
    ) -> None:
        self.title, self.numbers = title, numbers
        self.model = model = next((form for form in forms if form.decay), forms[0])
        names = Namespace(
            global_names()
            | {"p", "grad", "round", "params", "used", "squares", "lookups"}
        )
        self.slots = [names.claim(_slot_name(x)) for x in model.slots]
        self.names = [names.claim(self._setting_name(x)) for x in model.settings]
        settings = dict(zip(model.settings, self.names))
        if decay := model.decay:
            _name(decay["term"].node, decay["rate"], DECAY)
            settings |= {x: DECAY for x in decay["term"].node.inputs if x.is_a("Named")}
        tensors = dict(
            zip(
                [model.parameter, model.gradient, *model.slots],
                ["p", "grad", *self.slots],
            )
        )
        types = {x: x.type for x in tensors}
        excerpt = Excerpt(
            model.news, types | {x: Type(x.dtype, (), "number") for x in settings}
        )
        used = list(excerpt.of_lookups)
        results = [f"new_{name}" for name in ("p", *self.slots)]
        body = excerpt.lines([*tensors.values(), *settings.values(), *used], results)
        declared = [f"{name}: Tensor" for name in tensors.values()]
        declared += [f"{name}: float" for name in settings.values()]
        declared += [f"{name}: Tensor" for name in used]
        initial = {
            n: saved.initial_slot(variable_of(x))
            for n, x in zip(self.slots, model.slots)
        }
        starts = ", ".join(f"{name!r}: {literal(x)}" for name, x in initial.items())
        returned = "tuple[Tensor, ...]" if self.slots else "Tensor"
        self.definition = (
            *([f"initial_slots = {{{starts}}}", ""] if starts else []),
            "@staticmethod",
            f"def updated({', '.join(declared)}) -> {returned}:",
            *(f"    {line}" for line in body),
        )

    def _setting_name(self, value: Value) -> str:
        named = value.made_by(Named)
        return named.name if named else self.numbers.argument(value).name

    def algorithm(self, form: Form) -> Algorithm:
        values = (x.node.inputs[0] if x.is_a("Named") else x for x in form.settings)
        rates = dict(zip(self.names, map(self.numbers.rate, values)))
        if self.model.decay:
            rates[DECAY] = Rate(form.decay.number("rate") if form.decay else 0.0)
        rate = rates.pop("lr", NO_RATE)
        return Algorithm(
            self.title or "the graph's own update",
            f"Graph{self.title or 'Optimizer'}",
            rate,
            {name: r.constant for name, r in rates.items() if r.constant is not None},
            tuple(map(Slot, self.slots)),
            scheduled={name: r for name, r in rates.items() if r.constant is None},
            definition=self.definition,
            takes_lookups=form.needs_rows or form.needs_squares,
        )


def _slot_name(start: Value) -> str:
    name = re.sub(r"_?\d+$", "", last_name(variable_of(start)))
    return start.hint or ("slot" if name in ("variable", "x") else name)
