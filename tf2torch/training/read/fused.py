"""Recognise a variable's update as one of the optimisers that have a class."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tf2torch.ir.graph import Value
from tf2torch.patterns.matcher import Match, call, maybe, scalar, var
from tf2torch.training.read import optimizers
from tf2torch.training.read.optimizers import Algorithm, Rate
from tf2torch.training.read.saved import Saved
from tf2torch.training.read.schedules import constant_in
from tf2torch.training.read.update_ops import Apply, variable_of

# After this many steps Adam's powers have underflowed, and correct nothing.
MANY_STEPS = 1_000_000
# For each rule, the inputs that are its slots, in the order of the Algorithm's.
_SLOTS = {
    "GradientDescent": (),
    "Momentum": ("accum",),
    "KerasMomentum": ("accum",),
    "Adam": ("m", "v"),
    "RMSProp": ("ms", "mom"),
    "CenteredRMSProp": ("ms", "mom", "mg"),
    "Adagrad": ("accum",),
    "AdagradV2": ("accum",),
    "Adadelta": ("accum", "accum_update"),
}
_SETTINGS = ("momentum", "beta1", "beta2", "rho", "epsilon")

p, m, v = (call("Start").named(name) for name in ("var", "m", "v"))
grad, lr = var("grad"), var("lr")
new_m = (m * scalar("beta1") + grad * scalar("gain1")).named("new m")
new_v = (v * scalar("beta2") + grad * grad * scalar("gain2")).named("new v")
root, rest = call("sqrt", 1 - var("beta2_power")), 1 - var("beta1_power")
adam_rate = lr * root / rest | lr * (root / rest)
# TensorFlow spells these out where the gradient is sparse.
_SPELLED = {
    "GradientDescent": p - maybe("Summed", grad * lr) | p + maybe("Summed", -grad * lr),
    "Adam": p - adam_rate * new_m / (call("sqrt", new_v) + scalar("epsilon")),
}
_COUNTED = call("pow", scalar("beta"), maybe("Cast", call("Start").named("count") + 1))


@dataclass(frozen=True)
class Fused:
    """An update as the dense op that it equals."""

    rule: str
    inputs: Mapping[str, Value]  # by the op's names for them
    flags: frozenset[str] = frozenset()

    def number(self, name: str) -> float:
        return constant_in(self.inputs[name]) or 0.0

    @property
    def slots(self) -> list[str]:
        names = [n for n in _SLOTS[self.rule] if n != "mom" or self.number("momentum")]
        return [variable_of(self.inputs[name]) for name in names]


def as_fused(new: Value, gradient: Value, results: Mapping[str, Value]) -> Fused | None:
    """`new` is a variable's value after the step, and `results` that of each variable."""
    if (op := new.made_by(Apply)) is None:
        return _spelled(new, gradient, results)
    inputs = dict(zip(op.names, new.node.inputs))
    starts = (variable_of(new.node.inputs[position]) for position in op.written)
    is_all = [results.get(name) for name in starts] == new.node.outputs
    is_fixed = all(constant_in(inputs[n]) is not None for n in _SETTINGS if n in inputs)
    usual = {"update_slots"} if op.rule.startswith("Adagrad") else set()
    has_class = op.rule in _SLOTS and ("Momentum" in op.rule or op.flags == usual)
    if not (has_class and is_all and is_fixed and inputs["grad"] is gradient):
        return None
    return Fused(op.rule, inputs, op.flags)


def _spelled(new: Value, gradient: Value, results: Mapping[str, Value]) -> Fused | None:
    for name, formula in _SPELLED.items():
        for found in formula.matches(new, Match(new, {"grad": gradient})):
            moments = (("m", 1), ("v", 2)) if name == "Adam" else ()
            if found["lr"].shape == () and all(
                results.get(variable_of(found[slot])) is found[f"new {slot}"]
                and abs(found.number(f"beta{n}") + found.number(f"gain{n}") - 1) < 1e-7
                for slot, n in moments
            ):
                return Fused(name, found.bound)
    return None


def algorithm_of(fused: Fused, rate: Rate, saved: Saved) -> Algorithm:
    rule, nesterov = fused.rule, "use_nesterov" in fused.flags
    momentum, beta1, beta2, rho, epsilon = (
        fused.number(name) if name in fused.inputs else 0.0 for name in _SETTINGS
    )
    if rule == "GradientDescent":
        return optimizers.gradient_descent(rate)
    if rule.endswith("Momentum"):
        port = optimizers.momentum_sgd if rule == "Momentum" else optimizers.keras_sgd
        return port(rate, momentum, nesterov)
    if rule == "Adam":
        return optimizers.adam(rate, beta1, beta2, epsilon)
    if rule == "Adadelta":
        return optimizers.adadelta(rate, rho, epsilon)
    initial = saved.initial(fused.slots[0])
    if rule.endswith("RMSProp"):
        start, centered = 1.0 if initial is None else initial, rule != "RMSProp"
        return optimizers.rmsprop(rate, rho, momentum, epsilon, centered, start)
    return optimizers.adagrad(rate, 0.1 if initial is None else initial, epsilon)


def adam_steps(fused: Fused, results: Mapping[str, Value], saved: Saved) -> int | None:
    """The steps made so far. None unless each power is that of its beta."""
    counts = {}
    for name in ("beta1", "beta2"):
        beta, power = fused.number(name), fused.inputs[f"{name}_power"]
        if found := next(_COUNTED.matches(power, Match(power)), None):
            counter = variable_of(found["count"])
            is_right = found.number("beta") == beta and counts_steps(counter, results)
            counts[beta] = int(saved.number(counter))
        else:
            new = results.get(variable_of(power), power)
            decays = Match(new, {"x": power})
            is_right = any((var("x") * beta).matches(new, decays))
            counts[beta] = is_right and _logarithm(
                saved.number(variable_of(power)), beta
            )
        if not is_right:
            return None
    return counts[max(counts)]  # the power of the larger beta underflows last


def _logarithm(power: float, beta: float) -> int:
    if not (0 < beta < 1 and 1e-30 < power <= 1):
        return MANY_STEPS
    return max(round(math.log(power) / math.log(np.float32(beta))) - 1, 0)


def counts_steps(variable: str, results: Mapping[str, Value]) -> bool:
    """Whether each step raises it by 1."""
    new, raised = results.get(variable), call("Start").named("x") + 1
    found = raised.matches(new, Match(new)) if new and new.shape == () else ()
    return any(variable_of(each["x"]) == variable for each in found)
