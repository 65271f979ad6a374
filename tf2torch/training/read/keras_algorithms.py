"""The PyTorch class and settings that take the steps of each Keras optimiser."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tf2torch.ir.dtypes import short_float
from tf2torch.sources.keras.compiled import KerasOptimizer
from tf2torch.training.read import optimizers
from tf2torch.training.read.optimizers import Algorithm, Rate, Slot

_MOMENTS = "exp_avg", "exp_avg_sq"


@dataclass(frozen=True)
class Settings:
    """An optimiser's config, with Keras' default for what it leaves out."""

    optimizer: KerasOptimizer
    rate: Rate
    steps: int  # the updates that it has made

    def get(self, key: str, default: Any = None) -> Any:
        value = self.optimizer.spec.settings.get(key)
        value = default if value is None else value
        return short_float(value) if isinstance(value, float) else value

    @property
    def is_new(self) -> bool:
        return self.optimizer.generation == "new"

    @property
    def epsilon(self) -> float:
        return float(self.get("epsilon", 1e-7))

    def betas(self, second: float = 0.999, prefix: str = "") -> tuple[float, float]:
        return self.get(f"{prefix}beta_1", 0.9), self.get(f"{prefix}beta_2", second)

    def ported(self, kind: str, slots: tuple[str, ...], **arguments: Any) -> Algorithm:
        title, own = self.optimizer.spec.name, tuple(map(Slot, slots))
        return Algorithm(title, kind, self.rate, arguments, own, counts_steps=True)


def _sgd(s: Settings) -> Algorithm:
    return optimizers.keras_sgd(s.rate, s.get("momentum", 0), bool(s.get("nesterov")))


def _adam(s: Settings) -> Algorithm:
    adam = optimizers.adam(s.rate, *s.betas(), s.epsilon)
    if s.get("adaptive_epsilon"):  # which is PyTorch's
        arguments = {"betas": s.betas(), "eps": s.epsilon, "weight_decay": 0.0}
        adam = replace(adam, kind="torch.optim.AdamW", arguments=arguments)
    if not s.get("amsgrad"):
        return adam
    slots = (*adam.slots, Slot("max_exp_avg_sq"))
    arguments = {**adam.arguments, "amsgrad": True}
    return replace(adam, title="AMSGrad", arguments=arguments, slots=slots)


def _rmsprop(s: Settings) -> Algorithm:
    rho, momentum, centered = s.get("rho", 0.9), s.get("momentum", 0), s.get("centered")
    if not (s.is_new or momentum):
        return optimizers.legacy_rmsprop(s.rate, rho, s.epsilon, bool(centered))
    return optimizers.rmsprop(s.rate, rho, momentum, s.epsilon, bool(centered), 0)


def _adagrad(s: Settings) -> Algorithm:
    is_standalone = s.optimizer.generation == "standalone"
    initial = s.get("initial_accumulator_value", 0 if is_standalone else 0.1)
    place = "inside" if s.is_new else "outside"
    return optimizers.adagrad(s.rate, initial, **{place: s.epsilon})


def _adadelta(s: Settings) -> Algorithm:
    return optimizers.adadelta(s.rate, s.get("rho", 0.95), s.epsilon)


def _adamax(s: Settings) -> Algorithm:
    slots = "exp_avg", "exp_inf"
    return s.ported("KerasAdamax", slots, betas=s.betas(), epsilon=s.epsilon)


def _nadam(s: Settings) -> Algorithm:
    """Few files hold the product of the momenta so far, which follows from their count."""
    decay = 1.0 if s.is_new else s.get("schedule_decay", s.get("decay", 0.004))
    product = 1.0
    for step in range(1, min(s.steps, 100_000) + 1):  # by when it has underflowed
        product *= s.betas()[0] * (1 - 0.5 * 0.96 ** (step * decay))
    nadam = s.ported(
        "torch.optim.NAdam",
        _MOMENTS,
        betas=s.betas(),
        eps=s.epsilon,
        momentum_decay=decay,
    )
    return replace(nadam, scalars={"mu_product": product})


def _lion(s: Settings) -> Algorithm:
    return s.ported("Lion", ("exp_avg",), betas=s.betas(0.99))


def _lamb(s: Settings) -> Algorithm:
    return s.ported("Lamb", _MOMENTS, betas=s.betas(), epsilon=s.epsilon)


def _ftrl(s: Settings) -> Algorithm:
    return s.ported(
        "Ftrl",
        ("sum", "linear"),
        lr_power=s.get("learning_rate_power", -0.5),
        initial_sum=s.get("initial_accumulator_value", 0.1),
        l1=s.get("l1_regularization_strength", 0.0),
        l2=s.get("l2_regularization_strength", 0.0),
        l2_shrinkage=s.get("l2_shrinkage_regularization_strength", 0.0),
        beta=s.get("beta", 0.0),
    )


def _adafactor(s: Settings) -> Algorithm:
    return s.ported(
        "KerasAdafactor",
        ("variance",),
        beta2_decay=s.get("beta_2_decay", -0.8),
        epsilons=(s.get("epsilon_1", 1e-30), s.get("epsilon_2", 1e-3)),
        clip_threshold=s.get("clip_threshold", 1.0),
    )


def _muon(s: Settings) -> Algorithm:
    defaults = {"muon_a": 3.4445, "muon_b": -4.775, "muon_c": 2.0315}
    return s.ported(
        "KerasMuon",
        _MOMENTS,
        momentum=s.get("momentum", 0.95),
        nesterov=s.get("nesterov", True),
        coefficients=tuple(s.get(key, value) for key, value in defaults.items()),
        iterations=s.get("ns_steps", 5),
        rms_rate=s.get("rms_rate", 0 if s.optimizer.spec.settings else 0.2),
        betas=s.betas(prefix="adam_"),
        epsilon=s.epsilon,
        adam_lr_ratio=s.get("adam_lr_ratio", 1.0),
    )


def _schedule_free(s: Settings) -> Algorithm:
    return s.ported(
        "ScheduleFreeAdam",
        ("z", "exp_avg_sq"),
        betas=s.betas(),
        epsilon=s.get("epsilon", 1e-8),
        warmup_steps=s.get("warmup_steps", 0),
    )


# By the name of the class, in lower case. Weight decay is added apart.
ALGORITHMS: dict[str, Callable[[Settings], Algorithm]] = {
    **dict.fromkeys(("sgd", "sgdw"), _sgd),
    **dict.fromkeys(("adam", "adamw"), _adam),
    "rmsprop": _rmsprop,
    "adagrad": _adagrad,
    "adadelta": _adadelta,
    "adamax": _adamax,
    "nadam": _nadam,
    "lion": _lion,
    "lamb": _lamb,
    "ftrl": _ftrl,
    "adafactor": _adafactor,
    "muon": _muon,
    "schedulefreeadamw": _schedule_free,
}
