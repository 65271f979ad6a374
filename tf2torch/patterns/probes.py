"""Compare formulas of scalars, however they are spelled, by trying numbers in them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import (
    TRAINING_SYMBOL,
    Expr,
    Number,
    Setting,
    Symbol,
    substitute,
)
from tf2torch.ops.control import in_mode
from tf2torch.ops.values import numbers_in

_DEEPEST_FORMULA = 12
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    **dict.fromkeys(("Reshape", "detach", "Cast"), float),
}


def is_single(value: Value) -> bool:
    return value.shape is not None and all(dim == 1 for dim in value.shape)


class Probe:
    """One made-up choice of every size, every rate and every scalar that is computed."""

    def __init__(
        self, trial: int, training: bool = True, size: int | None = None
    ) -> None:
        """With `size`, every size is that, though the axes of an input are never empty."""
        self.trial, self.training, self.size = trial, training, size
        self.symbols: dict[Symbol, Number] = {TRAINING_SYMBOL: training}
        self.values: dict[Value, float] = {}

    def __call__(self, item: Value | Number) -> float:
        """The number that a scalar comes to; NaN if it is undefined."""
        try:
            if isinstance(item, Value):
                return self._value(item, _DEEPEST_FORMULA)
            return self._number(item)
        except (ArithmeticError, ValueError):
            return math.nan

    def _fraction(self) -> float:
        return 0.5 + 0.4 * math.sin(
            len(self.symbols) + len(self.values) + self.trial / 3
        )

    def _number(self, number: Number) -> float:
        for symbol in sorted(number.symbols) if isinstance(number, Expr) else ():
            size = 64 + len(self.symbols) * (7 + 24 * self.trial)
            if self.size is not None:
                size = max(self.size, int(symbol.name != "?"))
            choice = self._fraction() if isinstance(symbol, Setting) else size
            self.symbols.setdefault(symbol, choice)
        return float(substitute(number, self.symbols))

    def _value(self, value: Value, depth: int) -> float:
        value = in_mode(value, self.training)
        if value not in self.values:
            inputs = value.node.inputs
            if numbers := numbers_in(value):
                result = self._number(numbers[0])
            elif value.is_a("prod") and (factors := numbers_in(inputs[0])):
                result = math.prod(map(self._number, factors))
            elif depth and value.is_a(*_FUNCTIONS) and value.dtype in FLOATS:
                function = _FUNCTIONS[value.node.op.kind]
                result = function(*(self._value(x, depth - 1) for x in inputs))
            else:
                result = self._fraction()
            self.values[value] = result
        return self.values[value]


def probes(training: bool = True) -> list[Probe]:
    return [Probe(trial, training) for trial in range(2)]


def extreme_probes(training: bool = True) -> list[Probe]:
    """The least sizes and huge ones, which show a `max` or a `min` in a formula."""
    return [Probe(2, training, 0), Probe(3, training, 2**20)]
