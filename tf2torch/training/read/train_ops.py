"""Find a graph's train ops: what each minimises, what it trains and what else it runs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.tfgraph.nodes import Nodes, Tensor, ancestors
from tf2torch.tfgraph.traits import VARIABLES, is_optimiser_step, writes_variable
from tf2torch.training.read.backward import Backward, Pass, Term, spread
from tf2torch.training.read.program import variable_behind, without_indices
from tf2torch.training.read.sums import weighted_sums

_TOTALS = ("L2Loss", "Sum", "Max", "All", "Any")


@dataclass(eq=False)
class TrainOp:
    updates: list[str]  # the nodes that write the variables that it trains
    gradients: dict[str, Tensor]  # by those variables
    terms: list[Term]  # empty where the graph does not tell its loss
    passes: list[Pass]
    run: set[str] = field(default_factory=set)  # all its nodes, less those of `earlier`
    earlier: list[TrainOp] = field(default_factory=list)  # those that it waits for
    # The nodes of a separate op that adds each batch's gradients to variables.
    accumulating: set[str] = field(default_factory=set)
    loss: Tensor | None = None  # the graph's own tensor for the sum of its terms
    parts: list[Term] = field(default_factory=list)  # its terms, one for each pass
    towers: int = 1  # that its one term stands for
    splits_batch: bool = False  # whether they share out one batch

    def runs(self, name: str) -> bool:
        return name in self.run or name in self.accumulating


class TrainOps:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.nodes, self.variables = subject.nodes, subject.model.variables
        self.backward = backward = Backward(self.nodes)
        self.writes = written_variables(self.nodes, self.variables)
        self.writers: dict[str, list[str]] = defaultdict(list)
        for name, variable in self.writes.items():
            self.writers[variable].append(name)
        self.waiting: dict[str, list[str]] = defaultdict(list)
        for node in self.nodes.values():
            for need in node.dependencies():
                self.waiting[need].append(node.name)

        steps = [name for name in self.writes if is_optimiser_step(self.nodes[name].op)]
        passed = {
            *backward.scopes,
            *filter(None, map(backward.mirrored, backward.scopes)),
        }
        forward = ancestors(self.nodes, passed, controls=False)
        self.parameters = {self.writes[name] for name in steps}
        self.parameters |= {
            n for n, v in self.variables.items() if v.trainable
        } & forward
        self.moved = spread(backward.scopes, self._reached)  # by a gradient's values
        moved = (
            n
            for n, v in self.writes.items()
            if v in self.parameters and n in self.moved
        )
        self.raw = {n: own for n in moved if (own := self._gradients_behind(n))}
        # The optimiser steps whose gradients the graph does not compute.
        self.unfed = [name for name in steps if name not in self.raw]

    def find(self) -> list[TrainOp]:
        ops: list[TrainOp] = []
        for names in self._by_passes(self.raw):
            op = self._train_op({name: self.raw[name] for name in names})
            if twin := next((other for other in ops if self._joins(other, op)), None):
                twin.updates += op.updates
                twin.gradients |= op.gradients
                twin.passes += op.passes
            else:
                ops.append(op)
        for op in ops:
            before = ancestors(self.nodes, op.updates)
            op.earlier = [
                o for o in ops if o is not op and before.issuperset(o.updates)
            ]
        ops.sort(key=lambda op: len(op.earlier))
        for op in ops:
            self._complete(op, ops)
        return ops

    def _reached(self, name: str) -> Iterable[str]:
        """A gradient also flows through a variable that is no parameter."""
        if (variable := self.writes.get(name)) in self.parameters:
            return []
        return [*(u.name for u in self.backward.users[name]), *filter(None, [variable])]

    def _gradients_behind(self, update: str) -> list[Tensor]:
        """Those that move its variable, less those that only add to a shared norm."""
        level, seen = [update], {update}
        while level:
            found, beyond = list[Tensor](), list[str]()
            for name in level:
                node = without_indices(self.nodes, self.nodes[name])
                for tensor in (*node.inputs, *map(Tensor, self.writers.get(name, ()))):
                    if tensor.node in self.backward.scopes:
                        found += [tensor] * (tensor.node in self.backward.passes)
                    elif tensor.node in self.moved and tensor.node not in seen:
                        seen.add(tensor.node)
                        is_total = self.nodes[tensor.node].op in _TOTALS
                        (beyond if is_total else level).append(tensor.node)
            if found := list(dict.fromkeys(found)):
                # Behind a total, only towers give a variable gradients of its own.
                passes = {self.backward.passes[tensor.node] for tensor in found}
                return found if update in level or len(passes) == len(found) > 1 else []
            level = beyond
        return []

    def _by_passes(self, found: Mapping[str, list[Tensor]]) -> list[list[str]]:
        """The updates in groups, so that no pass serves two groups."""
        groups: list[tuple[set[Pass], list[str]]] = []
        for name, tensors in found.items():
            passes, names = {self.backward.passes[t.node] for t in tensors}, [name]
            for other in [group for group in groups if group[0] & passes]:
                groups.remove(other)
                passes, names = passes | other[0], other[1] + names
            groups.append((passes, names))
        position = self.backward.position.__getitem__
        return sorted((names for _, names in groups), key=lambda n: position(n[0]))

    def _train_op(self, found: Mapping[str, list[Tensor]]) -> TrainOp:
        gradients: dict[str, Tensor] = {}
        factors: dict[Pass, float] = {}
        raw: dict[Pass, dict[str, list[Tensor]]] = defaultdict(dict)
        for name, tensors in found.items():
            variable = self.writes[name]
            gradients[variable], shares = self._joined(name, tensors)
            for tensor, share in shares.items():
                own = self.backward.passes[tensor.node]
                raw[own].setdefault(variable, []).append(tensor)
                if not math.isclose(
                    factors.setdefault(own, share), share, rel_tol=1e-6
                ):
                    raise Refusal(
                        f"{name!r} weighs the gradients of its losses differently from the "
                        "other updates, so no one loss is minimised. Convert without --training."
                    )
        parts = {own: self.backward.terms(own, raw[own]) for own in factors}
        terms = [replace(t, factor=factors[own]) for own in parts for t in parts[own]]
        known = terms if all(parts.values()) else []
        return TrainOp(list(found), gradients, known, list(factors))

    def _joined(
        self, update: str, tensors: list[Tensor]
    ) -> tuple[Tensor, dict[Tensor, float]]:
        """The weighted sum in which the gradients of several losses reach an update."""
        if len(tensors) == 1:
            return tensors[0], {tensors[0]: 1.0}
        sums = list(weighted_sums(self.nodes, self.backward.users, tensors))
        # Take in the division that makes a sum of towers their mean.
        means = [each for each in sums if math.isclose(sum(each[1].values()), 1)]
        if sums:
            return (means or sums)[0]
        raise Refusal(
            f"{update!r} joins the gradients {tensors[0]} and {tensors[1]} other than by "
            "a weighted sum, as where each is clipped first. Convert without --training."
        )

    def _joins(self, first: TrainOp, second: TrainOp) -> bool:
        """Optimisers that share out the variables of one loss make one step."""
        is_same = bool(first.terms) and first.terms == second.terms
        if not is_same or first.gradients.keys() & second.gradients.keys():
            return False
        return ancestors(self.nodes, second.updates).isdisjoint(first.updates)

    def _complete(self, op: TrainOp, ops: list[TrainOp]) -> None:
        before = ancestors(self.nodes, op.updates)
        others = [other for other in ops if other is not op]
        foreign = [
            n for other in others if other not in op.earlier for n in other.updates
        ]
        op.run = self._around(op.updates, foreign)
        op.run -= ancestors(
            self.nodes, [n for each in op.earlier for n in each.updates]
        )
        op.run -= {n for each in op.earlier for n in each.run}
        read = ancestors(self.nodes, op.updates, controls=False)
        users = self.backward.users
        direct = spread(
            (t.node for t in op.gradients.values()),
            lambda n: (u.name for u in users[n]),
        )
        stores = [
            name
            for name, variable in self.writes.items()
            if variable in read
            and name in direct
            and name not in op.run
            and variable not in self.parameters
        ]
        if stores and not before.intersection(t.node for t in op.gradients.values()):
            op.accumulating = self._around(stores, [*op.updates, *foreign])

    def _around(self, updates: Iterable[str], foreign: Iterable[str]) -> set[str]:
        """What runs with these updates, in any op that waits for no foreign one."""
        barred = spread(foreign, self.waiting.__getitem__)

        def following(name: str) -> list[str]:
            after = (n for n in self.waiting[name] if n not in barred)
            return [n for n in after if n not in self.backward.scopes]

        return ancestors(self.nodes, spread(updates, following))


def written_variables(nodes: Nodes, variables: Mapping[str, object]) -> dict[str, str]:
    """Each node that writes a variable, with that variable."""
    writes = (
        node for node in nodes.values() if node.inputs and writes_variable(node.op)
    )
    found = ((node.name, variable_behind(nodes, node.inputs[0])) for node in writes)
    return {name: v for name, v in found if v is not None and v in variables}


def variables_read(
    nodes: Nodes, roots: Iterable[str], stop: Iterable[str] = ()
) -> set[str]:
    ends = set(stop)
    found = spread(
        roots, lambda n: (t.node for t in nodes[n].inputs if t.node not in ends)
    )
    return {name for name in found if nodes[name].op in VARIABLES}
