"""Add what Keras does around its optimiser's update to a Trainer's step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import short_float
from tf2torch.sources.keras.compiled import SavedOptimizer
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.keras_constraints import check_layouts, constraint_lines
from tf2torch.training.read.steps import Kept, Update
from tf2torch.training.write.parameters import Parameters


@dataclass(frozen=True)
class Decay:
    """Before each update, these variables lose a share of their value."""

    keys: list[str]
    share: float
    times_rate: bool  # as in Keras, and not in TensorFlow Addons


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


class KerasStep:
    """In Keras' order: unscale, accumulate, clip, decay, update, average and constrain."""

    def __init__(
        self, subject: Subject, decays: Sequence[Decay], stepping: Sequence[str]
    ) -> None:
        """`stepping` takes the place of the plain call of the optimiser, if given."""
        self.subject, self.stepping, model = subject, stepping, subject.model
        assert model.compiled is not None
        self.model, self.decays, self.optimizer = (
            model,
            decays,
            model.compiled.optimizer,
        )
        self.settings = self.optimizer.spec.settings
        self.saved = model.keras_optimizer or SavedOptimizer(0, {})
        self.is_keras3 = model.keras_version >= (3,)
        self.batches = self.settings.get("gradient_accumulation_steps") or 1

    def __call__(self, update: Update, parameters: Parameters) -> Update:
        check_layouts(self.model, parameters)
        *rate, step = update.apply
        decays = [self._decay(decay, parameters) for decay in self.decays]
        lines = [*update.clipping, *rate, *decays, *(self.stepping or [step])]
        update = self._averaged(
            self._accumulated(replace(update, clipping=[], apply=lines))
        )
        functions, constraints = constraint_lines(self.model, parameters)
        setup, apply = [*update.setup, *functions], [*update.apply, *constraints]
        update = self._scaled(replace(update, setup=setup, apply=apply))
        filling = [f"fill_gradients({update.listed})"] * _has_branches(self.subject)
        return replace(update, backward=[*update.backward, *filling])

    def _decay(self, decay: Decay, parameters: Parameters) -> str:
        keys = [
            entry.key for key in decay.keys for entry in parameters.of_variable(key)
        ]
        rate = " * self.optimizer.param_groups[0]['lr']" * decay.times_rate
        return f"decay_({parameters.listed(keys, 'decayed')}, {float(decay.share)!r}{rate})"

    def _accumulated(self, update: Update) -> Update:
        if self.batches == 1:
            return update
        made = f"Accumulator({update.listed}, batches={int(self.batches)})"
        update = _with(
            update, "accumulator", made, self._kept("total", self.saved.accumulated)
        )
        test = "if self.accumulator.is_full_at(self.global_step):"
        return replace(update, apply=[test, *_indented(update.apply)])

    def _averaged(self, update: Update) -> Update:
        if not self.settings.get("use_ema"):
            return update
        momentum = short_float(self.settings.get("ema_momentum", 0.99))
        made = f"WeightAverages({update.listed}, momentum={momentum!r})"
        update = _with(
            update, "averages", made, self._kept("average", self.saved.averages)
        )
        restart = f"restart=self.global_step < {int(self.batches)}" * self.is_keras3
        lines = [f"self.averages.update({restart})"]
        if period := self.settings.get("ema_overwrite_frequency"):
            made = "self.global_step" + f" // {int(self.batches)}" * (self.batches > 1)
            lines += [f"if ({made} + 1) % {int(period)} == 0:"]
            lines += _indented(["self.averages.copy_to_model()"])
        return replace(update, apply=[*update.apply, *lines])

    def _scaled(self, update: Update) -> Update:
        scaling, forward = self.optimizer.scaling, update.backward[:-1]
        if not (scaling and scaling.growth_steps):
            fixed = scaling.scale if scaling else self.settings.get("loss_scale_factor")
            if not fixed:
                return update
            scaled = [
                f"(loss * {float(fixed)!r}).backward()",
                f"for p in {update.listed}:",
            ]
            scaled += [
                "    if p.grad is not None:",
                f"        p.grad /= {float(fixed)!r}",
            ]
            return replace(update, backward=[*forward, *scaled])
        scale, good_steps = self.saved.loss_scale or (float(scaling.scale), 0)
        least = "" if self.is_keras3 else ", least=1.0"
        made = f"LossScaler({float(scaling.scale)!r}, growth_steps={int(scaling.growth_steps)}{least})"
        state = Kept(plain={"scale": scale, "good_steps": good_steps})
        # Keras 3 does not count a step that it skips.
        counted, after = (update.after, []) if self.is_keras3 else ([], update.after)
        test = f"if self.scaler.unscale({update.listed}):"
        skipped = (
            []
            if self.is_keras3
            else ["else:", "    count_skipped_step(self.optimizer)"]
        )
        return replace(
            _with(update, "scaler", made, state),
            backward=[*forward, "(loss * self.scaler.scale).backward()"],
            apply=[test, *_indented([*update.apply, *counted]), *skipped],
            after=after,
        )

    def _kept(self, slot: str, by_node: Mapping[str, Any]) -> Kept:
        variables = self.model.variables
        return Kept(
            {slot: {variables[n].key: array for n, array in by_node.items()}},
            are_weights=slot == "average",
        )


def _with(update: Update, attribute: str, made: str, kept: Kept) -> Update:
    """The update, with one more attribute of the Trainer."""
    setup = [*update.setup, f"self.{attribute} = {made}"]
    return replace(update, setup=setup, kept={**update.kept, attribute: kept})


def _has_branches(subject: Subject) -> bool:
    """TensorFlow gives a zero gradient to the weights of a branch that is not taken."""
    nodes, variables = subject.nodes, subject.model.variables
    guarded = (nodes[name] for name, guard in subject.conds.guards.items() if guard)
    read = (
        original(nodes, t, ("ReadVariableOp",)) for node in guarded for t in node.inputs
    )
    return any(t.node in variables and variables[t.node].trainable for t in read)
