"""Element types, under the names that TensorFlow, NumPy and PyTorch share."""

from typing import Any

import numpy as np

FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
COMPLEX = frozenset({"complex64", "complex128"})
INTEGERS = frozenset({"int8", "int16", "int32", "int64", "uint8"})
DISCRETE = INTEGERS | {"bool"}
SUPPORTED = FLOATS | COMPLEX | DISCRETE


def python_number(element: Any) -> Any:
    """An array element as a Python number: 0.001, and not 0.0010000000474974513."""
    name = np.asarray(element).dtype.name
    if name in FLOATS and name != "float64":
        return short_float(float(element))
    return np.asarray(element).item()


def short_float(number: float) -> float:
    """The shortest decimal for a float32 attribute."""
    # The short form of the largest float lies beyond it, which PyTorch refuses.
    return number if abs(number) > 3e38 else float(str(np.float32(number)))


def short_fraction(number: float) -> float:
    """A rate or a momentum, without the round-off of having been taken from 1."""
    for digits in range(1, 8):
        if abs(round(number, digits) - number) < 6e-8:
            return round(number, digits)
    return number


def extremes(dtype: str) -> tuple[float, float]:
    """The lowest and the highest finite value."""
    if dtype in INTEGERS:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    # NumPy does not describe bfloat16, which has 8 bits of precision.
    highest = (
        (2 - 2**-7) * 2.0**127 if dtype == "bfloat16" else float(np.finfo(dtype).max)
    )
    return -highest, highest
