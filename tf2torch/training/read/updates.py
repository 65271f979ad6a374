"""Take a lifted train op apart, into each variable's clipping and update."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from tf2torch.contracts.errors import Refusal
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ops.elementwise import filled_with, pointwise
from tf2torch.ops.reductions import Reduce
from tf2torch.patterns.matcher import Match, apply_rules, call, var
from tf2torch.patterns.repeats import share_repeats
from tf2torch.training.read.clipping import MEASURES, SCALINGS, Stage, stages
from tf2torch.training.read.fused import Fused, as_fused
from tf2torch.training.read.kernels import spell_out
from tf2torch.training.read.loss_patterns import uniform_operand
from tf2torch.training.read.own_rules import Form, read_form
from tf2torch.training.read.program import Program
from tf2torch.training.read.update_ops import (
    Apply,
    Measure,
    OnRows,
    behind,
    variable_of,
)

_ACCUMULATED = call("Start").named("total") + var("g")


@dataclass(frozen=True)
class VariableUpdate:
    written: Sequence[str]  # the variable, then its slots
    chain: Sequence[Stage]
    gradient: Value  # after the chain
    rule: Fused | Form
    title: str  # of the fused op that a Form was
    is_lazy: bool  # whether only the rows that the batch looked up move
    clips_rows: bool  # whether a sparse gradient is clipped before repeats are added up

    @property
    def slots(self) -> list[str]:
        rule = self.rule
        return (
            rule.slots if isinstance(rule, Fused) else [*map(variable_of, rule.slots)]
        )


class Updates:
    def __init__(self, program: Program, trained: Collection[str]) -> None:
        self.program, self.graph, self.trained = program, program.graph, trained
        _simplify(self.graph)
        self.own = self._own_values()

    @property
    def results(self) -> dict[str, Value]:
        return self.program.results

    def _own_values(self) -> set[Value]:
        """Those that belong to one trained variable. The others are shared numbers."""
        variables, nodes = set(self.trained), self.graph.nodes()
        while True:
            own = set(self.graph.inputs)
            for node in nodes:
                start = variable_of(node.output) if node.outputs else ""
                is_own = start and (node.output.shape or start in variables)
                follows = not isinstance(node.op, Measure) and not own.isdisjoint(
                    node.operands
                )
                own.update(node.outputs if is_own or follows else ())
            moved = {name for name, new in self.results.items() if new in own}
            if moved <= variables:
                return own
            variables |= moved

    def _stages(self, news: Sequence[Value], gradient: Value) -> list[Stage]:
        update = behind(news, lambda x: x is gradient or x not in self.own)
        return list(stages(gradient, update, self.own))

    def accumulator(self, variable: str, gradient: Value) -> tuple[str, list[Stage]]:
        """The variable that a gradient is added to, and how it is scaled before that."""
        for name, new in self.results.items():
            if gradient.users.keys() & behind([new], lambda x: x not in self.own):
                chain = self._stages([new], gradient)
                added = {"g": chain[-1].result if chain else gradient}
                found = _ACCUMULATED.matches(new, Match(new, added))
                is_linear = all(stage.kind in ("sum", *SCALINGS) for stage in chain)
                if is_linear and any(variable_of(m["total"]) == name for m in found):
                    return name, chain
        raise Refusal(
            f"The gradient of {variable!r} is gathered over several batches, but not as a "
            "plain sum. Convert without --training."
        )

    def read(
        self,
        variable: str,
        gradient: Value,
        may_fuse: Callable[[Fused, dict[str, Value]], bool],
    ) -> VariableUpdate:
        names = self._written_with(variable, gradient)
        is_lazy = all(_moves_rows(name, self.results[name]) for name in names)
        if is_lazy:
            for new in [self.results[name] for name in names]:
                self.graph.replace(new, new.node.inputs[0])
        results = self.results
        news = [results[name] for name in names]
        update = behind(news, lambda x: x is gradient or x not in self.own)
        chain = self._stages(news, gradient)
        for count in range(len(chain) + 1):
            final = chain[count - 1].result if count else gradient
            fused = as_fused(results[variable], final, results)
            if (
                fused
                and fused.inputs["lr"] not in self.own
                and may_fuse(fused, results)
            ):
                # Adagrad leaves a row alone whose gradient is 0.
                is_lazy &= not fused.rule.startswith("Adagrad")
                rows = _clips_rows(gradient, chain[:count], update)
                return VariableUpdate(
                    names, chain[:count], final, fused, "", is_lazy, rows
                )
        # A last scaling is the update's own, as in `velocity - rate * gradient`.
        while (
            chain and chain[-1].kind in SCALINGS and not _is_measured(chain[-1].result)
        ):
            chain.pop()
        final = chain[-1].result if chain else gradient
        rows = _clips_rows(gradient, chain, update)
        applied = [(n, n.op.rule) for n in update if isinstance(n.op, Apply)]
        for node, _ in applied:
            spell_out(node, self.own)
        self._extend_own(names)
        self._shape_fills(names, final)
        self._extend_own(names)
        form = read_form(variable, final, self.results, self.own)
        title = applied[0][1] if applied else ""
        return VariableUpdate(names, chain, final, form, title, is_lazy, rows)

    def _shape_fills(self, names: Sequence[str], like: Value) -> None:
        """Zeros of the variable's shape become zeros of any parameter's."""

        def shaped(x: Value) -> Value:
            is_zero = x.shape and x.shape == like.shape and filled_with(x) == 0
            return pointwise("zeros_like", like) if is_zero else x

        results = self.results
        for node in behind(
            (results[name] for name in names), lambda x: x is like or x not in self.own
        ):
            self.graph.set_inputs(node, [*map(shaped, node.inputs)])
        outputs = [
            shaped(x) if name in names else x for name, x in self.results.items()
        ]
        self.graph.set_inputs(self.graph.result, outputs)

    def _extend_own(self, names: Sequence[str]) -> None:
        for node in behind(
            map(self.results.__getitem__, names), lambda x: x.is_a("Measure")
        ):
            if not self.own.isdisjoint(node.operands):
                self.own.update(node.outputs)

    def _written_with(self, variable: str, gradient: Value) -> list[str]:
        """The variable, and the slots that its update reads and writes."""
        names, results = [variable], self.results
        for name in names:
            nodes = behind(
                [results[name]], lambda x: x is gradient or x not in self.own
            )
            read = dict.fromkeys(variable_of(node.output) for node in nodes)
            if other := next(
                (n for n in read if n in self.trained and n != variable), ""
            ):
                raise Refusal(
                    f"The update of {variable!r} reads {other!r}, which is trained too. "
                    "Convert without --training."
                )
            names += [n for n in read if n in results and n not in names]
        return names


def _simplify(graph: Graph) -> None:
    """Leave nothing that depends on a variable's shape, where only totals are taken."""
    for node in graph.nodes():
        if node not in graph.members or not node.inputs or not node.outputs:
            continue
        op, x = node.op, node.inputs[0]
        if isinstance(op, Reduce) and op.keepdim and len(op.axes) == x.rank:
            graph.replace(node.output, graph.add(replace(op, keepdim=False), x))
        elif op.is_a("detach") or (
            op.is_a("Reshape") and math.prod(x.static_shape or [0]) == 1 and x.shape
        ):
            graph.replace(node.output, x)
    apply_rules(graph, [*MEASURES, uniform_operand])
    share_repeats(graph)


def _moves_rows(variable: str, new: Value) -> bool:
    return bool(new.made_by(OnRows)) and variable_of(new.node.inputs[1]) == variable


def _is_measured(gradient: Value) -> bool:
    return any(isinstance(user.op, Measure) for user in gradient.users)


def _clips_rows(
    gradient: Value, chain: Sequence[Stage], update: Sequence[Node]
) -> bool:
    kinds = [stage.kind for stage in chain if stage.kind not in SCALINGS]
    is_sparse = any(node.op.is_a("Summed") for node in update)
    return is_sparse and (kinds[:1] not in ([], ["sum"]) or _is_measured(gradient))
