"""How far apart two tensors are, and whether their agreeing would prove anything."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MOST_INNER_VALUES = 1 << 16
SCATTER = 2_147_483_647  # a prime, so that thinning favours no row or channel
FLAT = 1e-3  # values this close together, for their size, count as the same
MASKED_LOGIT = 900  # authors subtract 1e3, 1e4, 1e9 and the like
LEAST_CHANCE = 1e-30
MOST_ITEMS = 1000  # that are paired one by one
CONSTANT = 1e-5  # round-off moves a value by less than this share


class Precision(NamedTuple):
    epsilon: float
    tolerance: float


# Coarsest first. Attributes such as epsilon are float32 even in a float64 graph.
PRECISIONS = {
    "bfloat16": Precision(2**-7, 4e-2),
    "float16": Precision(2**-10, 5e-3),
    "float32": Precision(2**-23, 1e-4),
    "complex64": Precision(2**-23, 1e-4),
    "float64": Precision(2**-40, 1e-6),
    "complex128": Precision(2**-40, 1e-6),
}


def coarsest_precision(dtypes: Iterable[str]) -> Precision:
    present = set(dtypes)
    return next(
        (p for name, p in PRECISIONS.items() if name in present), Precision(0, 0)
    )


class Observed(NamedTuple):
    """A tensor in TensorFlow's axis order: all of its values, or a fixed sample of them."""

    shape: tuple[int, ...]
    values: NDArray[Any]

    @property
    def discrete(self) -> bool:
        return self.values.dtype.kind not in "fc"


def observe(value: Any, thin: bool = False) -> Observed:
    array = np.asarray(value)
    shape = array.shape
    if thin and array.size > MOST_INNER_VALUES:
        array = array.flat[np.arange(MOST_INNER_VALUES) * SCATTER % array.size]
    half = array.dtype.name in ("bfloat16", "float16")
    return Observed(shape, array.astype(np.float32 if half else array.dtype))


def distance(
    got: Observed, want: Observed, *, least_scale: float = 0, skip_nan: bool = False
) -> float | None:
    """The error as `Comparison.error` defines it, and None for two kinds of tensor."""
    if got.shape != want.shape or got.discrete != want.discrete:
        return None
    if want.values.size == 0:
        return 0.0
    if want.discrete:
        return float(np.mean(got.values != want.values))
    finite = np.isfinite(want.values)
    if skip_nan:
        finite &= np.isfinite(got.values)
    elif np.any(~(finite & np.isfinite(got.values)) & (got.values != want.values)):
        return None
    wide = np.result_type(want.values, np.float64)
    ours, theirs = got.values[finite].astype(wide), want.values[finite].astype(wide)
    masked = _masked(theirs)
    parts = (masked, ~masked) if masked is not None else (...,)
    return max(_relative(ours[part], theirs[part], least_scale) for part in parts)


def _masked(values: NDArray[Any]) -> NDArray[np.bool_] | None:
    """Logits that a mask has set far below the others, whose errors they would hide."""
    if values.dtype.kind == "c" or (lowest := values.min(initial=0)) > -MASKED_LOGIT:
        return None
    masked: NDArray[np.bool_] = values < 0.9 * lowest
    return masked if np.abs(values[~masked]).max(initial=0) < -lowest / 100 else None


def _relative(ours: NDArray[Any], theirs: NDArray[Any], least_scale: float) -> float:
    with np.errstate(over="ignore"):
        difference = np.abs(ours - theirs).max(initial=0)
        scale = max(np.abs(theirs).max(initial=0), least_scale) or 1.0
        return min(float(difference / scale), 1e30)


def distance_in_any_order(got: Observed, want: Observed) -> float | None:
    """`distance` for lists of shape [batch, items, ...], with each item paired anew."""
    shape = want.shape
    if got.shape != shape or len(shape) < 2 or not 0 < shape[1] <= MOST_ITEMS:
        return None
    ours, theirs = (each.values.reshape(*shape[:2], -1) for each in (got, want))
    paired = np.empty_like(ours)
    for sample, items in enumerate(theirs):
        left = ours[sample]
        for place, item in enumerate(items):
            nearest = np.abs(left * 1.0 - item).sum(axis=1).argmin()
            paired[sample, place], left = left[nearest], np.delete(left, nearest, 0)
    return distance(Observed(shape, paired.reshape(shape)), want)


def mismatch(got: Observed, want: Observed) -> str:
    """Why `distance` gave None."""
    if got.shape != want.shape:
        return (
            f"shape {list(got.shape)}, not {list(want.shape)} (in TensorFlow's order)"
        )
    if got.discrete != want.discrete:
        return f"dtype {got.values.dtype}, not {want.values.dtype}"
    return "NaN or infinite where TensorFlow is not, or the reverse"


def has_nan(observed: Observed) -> bool:
    return not observed.discrete and bool(np.isnan(observed.values).any())


def tails(observed: Observed) -> Observed | None:
    """The logarithms of saturated probabilities, which still depend on the input."""
    values = observed.values
    if observed.discrete or values.dtype.kind == "c" or not values.size:
        return None
    is_chance = values.min() >= 0 and values.max() <= 1
    return observe(np.log(values + LEAST_CHANCE)) if is_chance else None


def varies(values: Sequence[Observed], alone: bool = False) -> bool:
    """Whether the values of one output differ between samples, or between trials.

    With `alone` there is no other input to try, so it is enough that they are not flat.
    """
    rows: dict[tuple[int, ...], NDArray[Any]] = {}
    for value in values:
        array = np.nan_to_num(value.values * 1.0, posinf=0, neginf=0)
        if (masked := _masked(array)) is not None:
            array = np.where(masked, 0, array)
        batch = array if array.ndim > 1 else array[None]
        if batch.size:
            first = rows.setdefault(batch.shape[1:], batch[0])
            if np.abs(batch - first).max() > CONSTANT * np.abs(batch).max():
                return True
    return (alone or len(rows) > 1) and any(map(is_informative, values))


def is_informative(observed: Observed) -> bool:
    """False for values that a wrong network would give too: empty, flat, saturated, NaN."""
    values = observed.values
    if observed.discrete:
        return values.size == 1 or (
            values.size > 1 and bool((values != values.flat[0]).any())
        )
    values = values[np.isfinite(values)]
    if (masked := _masked(values)) is not None:
        values = values[~masked]
    magnitudes = np.abs(values)
    if not magnitudes.any():
        return False
    scale = magnitudes.max()
    if values.size > 1 and np.abs(values / scale - values[0] / scale).max() < FLAT:
        return False
    between = (magnitudes > FLAT) & (np.abs(magnitudes - 1) > FLAT)
    return bool(abs(scale - 1) > FLAT or between.any())
