"""Read what a graph's train ops do once they have their gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ops.values import scalar_in
from tf2torch.patterns.matcher import Match, scalar, var
from tf2torch.tfgraph.nodes import Tensor, ancestors
from tf2torch.tfgraph.traits import FEEDERS
from tf2torch.training.read.averages import read_averages
from tf2torch.training.read.backward import spread
from tf2torch.training.read.clipping import Stage, in_turn
from tf2torch.training.read.fused import Fused, adam_steps, counts_steps
from tf2torch.training.read.grouping import read_optimizers, share_optimizers
from tf2torch.training.read.optimizers import Clip, Optimizer
from tf2torch.training.read.program import lift_program, slots_of
from tf2torch.training.read.saved import Saved
from tf2torch.training.read.schedules import Numbers, last_name
from tf2torch.training.read.steps import Average, Change, KeptNumber
from tf2torch.training.read.train_ops import TrainOp, TrainOps, variables_read
from tf2torch.training.read.update_ops import Start, variable_of
from tf2torch.training.read.updates import Updates, VariableUpdate

_IN_PLACE = {"+=": var("x") + scalar("by"), "*=": var("x") * scalar("by")}


@dataclass
class Reading:
    """What one train op does."""

    writes: list[str]
    updates: Updates
    adding: Updates | None  # of the op that accumulates its gradients
    optimizers: list[Optimizer] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    averages: list[Average] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    accumulation: list[Change] | None = None
    accumulators: list[str] = field(default_factory=list)


class GraphSteps:
    """`read` are the variables that the module and the losses read."""

    def __init__(
        self,
        subject: Subject,
        finder: TrainOps,
        ops: Sequence[TrainOp],
        read: Collection[str],
        with_extras: bool,
    ) -> None:
        self.subject, self.finder, self.saved = subject, finder, Saved(subject)
        self.nodes, self.variables = subject.nodes, subject.model.variables
        self.users, self.read = finder.backward.users, read
        ported, self.dropped = self._ported(ops, read, with_extras)
        self.moving = Counter(
            variable
            for op in ops
            for variable in {finder.writes[n] for n in ported if op.runs(n)}
        )
        self.readings = [self._lift(op, ported) for op in ops]
        self.numbers = Numbers(self.variables, self._counter())
        scalars = (v for v in read if v in self.moving and not self.variables[v].shape)
        self.numbers.kept |= {
            v: None for v in sorted(scalars) if v not in finder.parameters
        }
        for op, reading in zip(ops, self.readings):
            self._read(op, reading)
        share_optimizers([reading.optimizers for reading in self.readings])
        self._read_changes()

    def kept(self) -> dict[str, KeptNumber]:
        """By key. The global step is among them under that name."""
        found = {}
        for name in dict.fromkeys(
            [*filter(None, [self.numbers.counter]), *self.numbers.kept]
        ):
            saved, initial = self.saved.number(name), self.saved.initial(name)
            if any(name in reading.accumulators for reading in self.readings):
                saved = initial or 0
            label = "global_step" if name == self.numbers.counter else last_name(name)
            number = KeptNumber(label, saved if initial is None else initial, saved)
            found[self.variables[name].key] = number
        return found

    def _ported(
        self, ops: Sequence[TrainOp], read: Collection[str], with_extras: bool
    ) -> tuple[list[str], list[str]]:
        """The writes that training depends on, and the variables of those left out."""
        finder, subject = self.finder, self.subject
        feeders = [
            *filter(self._gives_batches, self.nodes),
            *(e.tensor.node for e in subject.endpoints.inputs),
        ]
        fed = spread(
            [*feeders, *finder.moved], lambda n: (u.name for u in self.users[n])
        )
        own = ancestors(self.nodes, (t.node for t in subject.endpoints.results))
        own.update(subject.updates)
        run = set[str]().union(*(op.run | op.accumulating for op in ops))
        idle = run.intersection(finder.unfed)  # given zeros in place of no gradient
        sources = {
            name: variables_read(self.nodes, [name], finder.backward.scopes)
            for name in finder.writes
            if name in run
            and name not in own
            and name not in idle
            and not self._is_seed(name)
        }
        needed = {*read, *(variable for op in ops for variable in op.gradients)}
        for name in (name for name in sources if name not in fed):
            variable = self.variables[finder.writes[name]]
            is_average = with_extras and not sources[name].isdisjoint(read)
            if is_average or (not variable.shape and "int" in variable.dtype):
                needed.add(finder.writes[name])
        needed = spread(
            needed,
            lambda v: (
                s for n in finder.writers.get(v, ()) for s in sources.get(n, ())
            ),
        )
        helping = variables_read(self.nodes, subject.updates)
        dropped = {finder.writes[name] for name in sources} - needed - helping
        dropped |= {finder.writes[name] for name in idle}
        return [n for n in sources if finder.writes[n] in needed], sorted(dropped)

    def _is_seed(self, write: str) -> bool:
        """Keras 3 keeps a seed in a variable. PyTorch draws its own numbers."""
        variable = self.variables[self.finder.writes[write]]
        return bool(variable.shape) and not variable.stored and "int" in variable.dtype

    def _gives_batches(self, name: str) -> bool:
        node = self.nodes[name]
        return node.op in FEEDERS and node.attrs.get("shape") != ()

    def _lift(self, op: TrainOp, ported: Sequence[str]) -> Reading:
        slots = {name for update in op.updates for name in slots_of(self.nodes, update)}

        def still(name: str) -> float | None:
            moves = self.variables[name].shape or name in self.moving or name in slots
            if not moves and any(map(op.runs, self.finder.writers.get(name, ()))):
                raise Refusal(
                    f"The optimiser reads {name!r}, which the network itself changes. "
                    "Convert without --training."
                )
            return None if moves else self.saved.number(name)

        def lifted(run: Collection[str], gradients: dict[Tensor, Type]) -> Updates:
            writes = [name for name in ported if name in run]
            return Updates(
                lift_program(self.subject, writes, gradients, still), op.gradients
            )

        types = {tensor: self._type(name) for name, tensor in op.gradients.items()}
        writes = [name for name in ported if op.runs(name)]
        if op.accumulating:
            return Reading(writes, lifted(op.run, {}), lifted(op.accumulating, types))
        return Reading(writes, lifted(op.run, types), None)

    def _type(self, name: str) -> Type:
        return Type(self.variables[name].dtype, self.variables[name].shape)

    def _counter(self) -> str | None:
        """The variable that becomes `global_step`: the one that the updates read."""
        counters = [
            name
            for reading in self.readings
            for name in reading.updates.results
            if counts_steps(name, reading.updates.results)
        ]
        updates = (
            n
            for r in self.readings
            for n in r.writes
            if self.finder.writes[n] in self.finder.parameters
        )
        read = variables_read(self.nodes, updates, self.finder.backward.scopes)
        named = [
            Tensor.parse(n).node
            for n in self.subject.model.collections.get("global_step", ())
        ]
        counters += [name for name in named if name in self.moving]
        return max(
            counters, key=lambda name: (name in read, name in named), default=None
        )

    def _read(self, op: TrainOp, reading: Reading) -> None:
        updates, results = reading.updates, reading.updates.results
        read: dict[str, VariableUpdate] = {}
        chains: dict[str, list[Stage]] = {}
        for variable, tensor in op.gradients.items():
            if adding := reading.adding:
                total, chains[variable] = adding.accumulator(
                    variable, adding.program.gradients[tensor]
                )
                gradient = updates.graph.add(Start(total, self._type(total)))
                reading.accumulators.append(total)
            else:
                gradient, chains[variable] = updates.program.gradients[tensor], []
            read[variable] = update = updates.read(variable, gradient, self._may_fuse)
            chains[variable] += update.chain
            self.numbers.gradients[update.gradient] = variable
            self.numbers.raw |= {} if adding else {gradient: variable}
            if shared := [
                n for n in update.slots if n in self.read and n in self.moving
            ]:
                raise Refusal(
                    f"The optimiser's state {shared[0]!r} is also read by the network or its "
                    "loss. Convert without --training."
                )
        reading.clips = in_turn(chains, self.numbers)
        results = updates.results
        reading.optimizers = read_optimizers(read, results, self.numbers, self.saved)
        held = {*reading.accumulators, *(n for u in read.values() for n in u.written)}
        rest = [n for n, new in results.items() if new in updates.own and n not in held]
        reading.averages = read_averages(updates, rest, self.numbers, self.saved)
        for name in rest:
            self.numbers.kept.pop(name, None)

    def _may_fuse(self, fused: Fused, results: dict[str, Value]) -> bool:
        """A class counts its own steps, so no other train op may raise Adam's powers."""
        if fused.rule != "Adam":
            return True
        is_shared = self.moving[variable_of(fused.inputs["beta1_power"])] > 1
        return not is_shared and adam_steps(fused, results, self.saved) is not None

    def _read_changes(self) -> None:
        """Reading one number's change can show that another is needed."""
        counter, done = self.numbers.counter, set[str]()
        while fresh := [
            n for n in (*self.numbers.kept, counter) if n and n not in done
        ]:
            done.add(name := fresh[0])
            for reading in self.readings:
                if reading.adding and name in reading.adding.results:
                    reading.accumulators.append(name)
                    added = self._change(name, reading.adding.results[name])
                    reading.accumulation = [*(reading.accumulation or ()), added]
                    reading.changes.append(
                        Change(added.key, "=", self.saved.initial(name) or 0)
                    )
                elif name in reading.updates.results:
                    reading.changes.append(
                        self._change(name, reading.updates.results[name])
                    )

    def _change(self, name: str, new: Value) -> Change:
        key = self.variables[name].key
        for sign, formula in _IN_PLACE.items():
            for m in formula.matches(new, Match(new)):
                if variable_of(m["x"]) == name:
                    return Change(key, sign, m.number("by"))
        number = scalar_in(new)
        return Change(
            key,
            "=",
            number if isinstance(number, int | float) else self.numbers.rate(new),
        )
