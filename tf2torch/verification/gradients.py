"""TensorFlow's gradient for each parameter: exact where it has one, and else estimated."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.verification.differentiation import Differentiation
from tf2torch.verification.generated import Script
from tf2torch.verification.measure import Observed, observe
from tf2torch.verification.observations import Cotangents, Key, Observations, Trial
from tf2torch.verification.process import TensorFlowError

if TYPE_CHECKING:
    from tf2torch.templates.weights.recipes import Recipe

EXACT_TOLERANCE = 2e-3
ESTIMATED_TOLERANCE = 5e-2
DIRECTIONS = 3
STEPS = (1e-2, 3e-3)  # shares of a weight's typical size


@dataclass(frozen=True)
class Gradients:
    """Of sum(output * cotangent) on a trial's first call."""

    cotangents: Cotangents
    values: dict[Key, Observed]
    # Why TensorFlow has no exact ones. The values are then slopes along fixed directions.
    obstacle: str | None = None

    @property
    def tolerance(self) -> float:
        return ESTIMATED_TOLERANCE if self.obstacle else EXACT_TOLERANCE

    def in_like_form(self, got: Observations) -> Observations:
        """Turn the module's gradients into slopes, where TensorFlow's are."""
        for key in self.values.keys() & got.values.keys() if self.obstacle else ():
            gradient = got.values[key].values
            got.values[key] = observe(
                [np.vdot(gradient, d) for d in _directions(gradient.shape)]
            )
        return got


def reference_gradients(
    reference: Differentiation, script: Script, trial: Trial, outputs: list[Observed]
) -> Gradients:
    rng = np.random.default_rng(0)
    cotangents: Cotangents = [
        (
            np.asarray(rng.standard_normal(each.shape), each.values.dtype)
            if each.values.dtype.kind == "f"
            else None
        )
        for each in outputs
    ]
    recipes = {
        Key("gradient", name): recipe for name, recipe in script.recipes().items()
    }
    values = {}
    try:
        exact = reference.gradients(trial, cotangents)
    except TensorFlowError as obstacle:
        smooth = reference.smooth_weights()
        for key, recipe in recipes.items():
            if len(recipe.names) == 1 and recipe.names[0] in smooth:
                with contextlib.suppress(ValueError, TensorFlowError):
                    values[key] = _slopes(reference, recipe, trial, cotangents)
        return Gradients(cotangents, values, str(obstacle))
    for key, recipe in recipes.items():
        if recipe.names and exact.keys() >= set(recipe.names):
            with contextlib.suppress(ValueError):  # weights folded into one another
                values[key] = observe(recipe.rearranged(exact))
    return Gradients(cotangents, values)


def _slopes(
    reference: Differentiation, recipe: Recipe, trial: Trial, cotangents: Cotangents
) -> Observed:
    """Central differences. Raises ValueError unless two step sizes tell the same story."""
    (source,) = recipe.names
    weight = reference.weights[source]
    # Moving element numbers shows where each of the parameter's came from; 0 is for none.
    places = recipe.rearranged(
        {source: np.arange(1, weight.size + 1).reshape(weight.shape)}
    )
    size = max(float(np.sqrt(np.mean(np.square(weight)))), 0.1)

    def slope(direction: NDArray[Any], step: float) -> float:
        change = np.zeros_like(weight, order="C")
        change.flat[places[places > 0] - 1] = direction[places > 0] * step
        ahead, behind = (
            reference.weighted_output(trial, cotangents, source, weight + sign * change)
            for sign in (1, -1)
        )
        return (ahead - behind) / (2 * step)

    coarse, fine = (
        np.array([slope(d, step * size) for d in _directions(np.shape(places))])
        for step in STEPS
    )
    if not np.abs(coarse - fine).max() <= np.abs(fine).max() * ESTIMATED_TOLERANCE / 4:
        raise ValueError("the output is too rough, or the slope too small, to measure")
    return observe(fine)


def _directions(shape: tuple[int, ...]) -> list[NDArray[Any]]:
    rng = np.random.default_rng(0)
    return [np.asarray(rng.standard_normal(shape)) for _ in range(DIRECTIONS)]
