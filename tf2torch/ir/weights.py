"""Weights as expressions over TensorFlow's variables and constants.

Passes build these and never touch the data. Each step is the method or function of the
same name in templates/weights/recipes.py, which the weight script runs.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.ir.dtypes import SUPPORTED

VIEWS = ("permute", "reshape")


@dataclass(frozen=True)
class Weight:
    step: str
    operands: tuple[Weight, ...]
    arguments: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: str
    # None for a constant of a frozen graph, which trains if a layer takes it as a weight.
    trainable: bool | None = False
    label: str = field(default="", compare=False)  # the author's name for its source

    @staticmethod
    def full(shape: Sequence[int], value: float, dtype: str) -> Weight:
        return Weight("full", (), (value,), tuple(shape), dtype)

    @staticmethod
    def literal(array: NDArray[Any], label: str = "") -> Weight:
        data = (array.tobytes(),)
        return Weight("literal", (), data, array.shape, array.dtype.name, label=label)

    @staticmethod
    def concat(parts: Sequence[Weight], axis: int) -> Weight:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return _derive("concat", parts, (axis,), shape, parts[0].dtype)

    @staticmethod
    def computed(
        op: str,
        operands: Sequence[Weight],
        attrs: Mapping[str, Any],
        shape: Sequence[int],
        dtype: str,
    ) -> Weight:
        """What one of TensorFlow's kernels makes of the operands."""
        return _derive(
            "tensorflow_op", operands, (op, tuple(attrs.items())), shape, dtype
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def step_count(self) -> int:
        return 1 + sum(operand.step_count for operand in self.operands)

    @cached_property
    def sources(self) -> tuple[Weight, ...]:
        """The variables and named constants that it is made of."""
        if self.step in ("variable", "constant"):
            return (self,)
        return tuple(dict.fromkeys(s for part in self.operands for s in part.sources))

    @property
    def is_constant(self) -> bool:
        """Whether it is made of nothing that is, or was before freezing, a variable."""
        return not any(s.step == "variable" or s.trainable for s in self.sources)

    @property
    def base(self) -> Weight:
        """The weight under any permutes and reshapes."""
        return self.operands[0].base if self.step in VIEWS else self

    def array(self) -> NDArray[Any] | None:
        """The data, where the expression itself holds it."""
        if self.step == "literal" and self.dtype in SUPPORTED:
            return np.frombuffer(self.arguments[0], self.dtype).reshape(self.shape)
        if self.step == "full":
            return np.broadcast_to(np.array(self.arguments[0], self.dtype), self.shape)
        return None

    def permute(self, *order: int) -> Weight:
        shape = tuple(self.shape[axis] for axis in order)
        if list(order) == sorted(order):
            return self
        if self.step == "permute":
            return self.operands[0].permute(*(self.arguments[axis] for axis in order))
        if self.step == "full":
            return replace(self, shape=shape)
        if (array := self.array()) is not None:
            return replace(
                self, arguments=(array.transpose(order).tobytes(),), shape=shape
            )
        return self._then("permute", order, shape)

    def reshape(self, *shape: int) -> Weight:
        if math.prod(shape) != self.size:
            raise ValueError(f"a weight of shape {self.shape} cannot become {shape}")
        if shape == self.shape:
            return self
        if self.step == "reshape":
            return self.operands[0].reshape(*shape)
        if self.step in ("full", "literal"):
            return replace(self, shape=shape)
        return self._then("reshape", shape, shape)

    def narrow(self, axis: int, start: int, length: int) -> Weight:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return (
            self
            if shape == self.shape
            else self._then("narrow", (axis, start, length), shape)
        )

    def blocks(self, axis: int, order: Sequence[int]) -> Weight:
        """Cut `axis` into equal blocks and take them in `order`, as gates need."""
        if list(order) == sorted(order):
            return self
        return self._then("blocks", (axis, tuple(order)), self.shape)

    def flip(self, *axes: int) -> Weight:
        return self._then("flip", axes, self.shape)

    def pad(self, *pairs: tuple[int, int]) -> Weight:
        return self._then(
            "pad", pairs, [n + sum(pair) for n, pair in zip(self.shape, pairs)]
        )

    def __add__(self, other: Weight | float) -> Weight:
        return self._arithmetic("+", other)

    def __sub__(self, other: Weight | float) -> Weight:
        return self._arithmetic("-", other)

    def __mul__(self, other: Weight | float) -> Weight:
        return self._arithmetic("*", other)

    def __pow__(self, other: float) -> Weight:
        return self._arithmetic("**", other)

    def _arithmetic(self, sign: str, other: Weight | float) -> Weight:
        if not isinstance(other, Weight):
            other = Weight.full((), other, self.dtype)
        shape = np.broadcast_shapes(self.shape, other.shape)
        return _derive(sign, (self, other), (), shape, self.dtype)

    def _then(
        self, step: str, arguments: Sequence[Any], shape: Sequence[int]
    ) -> Weight:
        return _derive(step, (self,), tuple(arguments), shape, self.dtype)


def _derive(
    step: str,
    operands: Sequence[Weight],
    arguments: tuple[Any, ...],
    shape: Sequence[int],
    dtype: str,
) -> Weight:
    flags = {operand.trainable for operand in operands}
    trainable = True if True in flags else None if None in flags else False
    label = (
        max(operands, key=lambda w: (bool(w.sources), w.size)).label if operands else ""
    )
    return Weight(
        step, tuple(operands), arguments, tuple(shape), dtype, trainable, label
    )
