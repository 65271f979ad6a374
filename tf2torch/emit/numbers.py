"""Spell a rounded constant as the formula that its author wrote."""

from __future__ import annotations

import functools
import math

import numpy as np

FEWEST_DIGITS = 6  # A shorter number is the author's own.
_DIVISORS = (*range(2, 13), 127.5, 255, 256, 32767, 32768, 65535)


@functools.cache
def _formulas() -> dict[float, str]:
    """By their values in float32. Where two are equal, the later one is plainer."""
    found = {f"1 / math.sqrt({n})": n**-0.5 for n in range(2, 8193)}
    found |= {f"math.sqrt({n})": math.sqrt(n) for n in range(2, 8193)}
    found |= {f"math.log({n})": math.log(n) for n in (2, 4, 8, 10, 16, 32, 64, 10000)}
    found |= {f"{a} / {b}": a / b for b in _DIVISORS[::-1] for a in (5, 4, 2, 1)}
    found |= {"2 / 255": 2 / 255, "math.pi": math.pi, "2 * math.pi": 2 * math.pi}
    found |= {"math.pi / 180": math.pi / 180, "180 / math.pi": 180 / math.pi}
    return {float(np.float32(value)): text for text, value in found.items()}


def formula_for(number: float) -> str | None:
    """Source that rounds to the same float32, and is safe inside any expression."""
    digits = repr(abs(number)).partition("e")[0].replace(".", "").strip("0")
    if len(digits) < FEWEST_DIGITS or not 0 < abs(number) < 1e6:
        return None
    text = _formulas().get(float(np.float32(abs(number))))
    return text and f"({'-' * (number < 0)}({text}))"
