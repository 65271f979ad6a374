"""Read an optimiser from the nodes that update the variables."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.op import Type
from tf2torch.tfgraph.nodes import Tensor, TfNode, ancestors
from tf2torch.training.read.clipping import Stage, fold_norms, stages
from tf2torch.training.read.fused import (
    MANY_STEPS,
    Fused,
    adam_steps,
    algorithm_of,
    as_fused,
    counts_steps,
)
from tf2torch.training.read.gradients import (
    descendants,
    gradients_behind,
    written_variable,
)
from tf2torch.training.read.optimizers import Clip, Optimizer
from tf2torch.training.read.program import lift_program
from tf2torch.training.read.saved import Saved
from tf2torch.training.read.schedules import read_rate
from tf2torch.training.read.update_ops import GlobalNorm, behind


class GraphOptimizer:
    def __init__(
        self, subject: Subject, updates: Sequence[TfNode], backward: Collection[str]
    ) -> None:
        nodes, self.variables = subject.nodes, subject.model.variables
        self.saved = Saved(subject)
        run = ancestors(nodes, descendants(nodes, [node.name for node in updates]))
        written = ((n, written_variable(nodes, nodes[n])) for n in nodes if n in run)
        # Every node of the train op that writes to a variable, with that variable.
        self.writes = {name: v for name, v in written if v in self.variables and v}
        trained = (self.writes[node.name] for node in updates)
        self.raw = {
            v: gradients_behind(nodes, v, self.writes, backward)[0] for v in trained
        }
        types: dict[Tensor, Type] = {
            tensor: Type(self.variables[name].dtype, self.variables[name].shape)
            for name, tensor in self.raw.items()
        }
        read = ancestors(nodes, [u.name for u in updates], False)
        counting = {
            v for n, v in self.writes.items() if "int" in self.variables[v].dtype
        }
        own = [
            n
            for n, v in self.writes.items()
            if n not in subject.updates and (v in read or v in counting)
        ]
        self.program = lift_program(subject, own, types, self._still)
        fold_norms(self.program.graph)
        self.results = self.program.results
        self.counters = [v for v in self.results if counts_steps(v, self.results)]

    def _still(self, name: str) -> float | None:
        moves = self.variables[name].shape or name in self.writes.values()
        return None if moves else self.saved.number(name)

    def other_writes(self) -> dict[str, str]:
        """The train op's writes that are not the optimiser's own."""
        return {name: v for name, v in self.writes.items() if v not in self.results}

    def read(self) -> Optimizer:
        read = {name: self._update(name) for name in self.raw}
        first, *others = (fused for fused, _ in read.values())
        rate = read_rate(first.inputs["lr"], self.counters)
        algorithm = algorithm_of(first, rate, self.saved)
        for other in others:
            is_same = other.inputs["lr"] is first.inputs["lr"]
            own = rate if is_same else read_rate(other.inputs["lr"], self.counters)
            if algorithm_of(other, own, self.saved) != algorithm:
                raise Refusal(
                    "The loss has two optimisers, or two settings of one. Convert "
                    "without --training."
                )
        slots = {}
        for name, (fused, _) in read.items():
            arrays = [self.saved.array(s) for s in fused.slots[: len(algorithm.slots)]]
            if arrays and not any(array is None for array in arrays):
                slots[self.variables[name].key] = [a for a in arrays if a is not None]
        counter = rate.counter or next(iter(self.counters), None)
        made = step = int(self.saved.number(counter)) if counter else 0
        if first.rule == "Adam" and slots:
            made = adam_steps(first, self.results, self.saved) or 0
        keys = [self.variables[name].key for name in read]
        clips = self._common([chain for _, chain in read.values()])
        step = step if counter or made == MANY_STEPS else made
        return Optimizer(algorithm, clips, keys, slots, step, made)

    def _update(self, name: str) -> tuple[Fused, list[Stage]]:
        new, gradient = self.results[name], self.program.gradients[self.raw[name]]
        update = behind([new], lambda x: x.made_by(GlobalNorm))
        chain = list(stages(gradient, update))
        fused = as_fused(new, chain[-1].result if chain else gradient, self.results)
        clips = [stage for stage in chain if stage.clip.kind != "sum"]
        on_rows = clips == chain[: len(clips)] and any(
            n.op.is_a("Summed") for n in update
        )
        if fused is None or fused.lazy or (clips and on_rows):
            raise Refusal(
                f"The update of {name!r} at {new.node.name!r} is none that is ported. "
                "Convert without --training."
            )
        return fused, clips

    def _common(self, chains: Sequence[Sequence[Stage]]) -> list[Clip]:
        """The clipping that every gradient has, with any global norm over just those."""
        kinds = {tuple((stage.clip, stage.norm) for stage in chain) for chain in chains}
        norms = (stage.norm for stage in chains[0] if stage.norm)
        if len(kinds) > 1 or any(len(norm.inputs) != len(chains) for norm in norms):
            raise Refusal(
                "The optimiser's gradients are not all clipped alike, or are clipped by "
                "the norm of other gradients. Convert without --training."
            )
        return [stage.clip for stage in chains[0]]
