"""How each PyTorch tensor is made from TensorFlow's."""

import base64
import inspect
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

Arrays = Mapping[str, Any]


class Recipe:
    """Computes one tensor from TensorFlow's weights, which are read only then."""

    def __init__(
        self,
        function: Callable[..., Any],
        *operands: "Recipe",
        name: str | None = None,
        moves: bool = True,  # whether it only moves elements, and computes nothing
    ) -> None:
        self.function, self.operands = function, operands
        self.name, self.moves = name, moves
        read = [each for operand in operands for each in operand.names]
        self.names: list[str] = list(dict.fromkeys(read if name is None else [name]))

    def evaluate(self, source: Arrays) -> Any:
        if self.name is not None:
            return self.function(source)
        return self.function(*(operand.evaluate(source) for operand in self.operands))

    def rearranged(self, source: Arrays) -> Any:
        """Move the elements but add nothing, as gradients and optimiser slots need."""
        if not self.names:
            return np.zeros(np.shape(self.evaluate(source)), np.int8)
        if self.name is not None:
            return self.function(source)
        if self.function in (np.add, np.subtract):
            return max(self.operands, key=lambda o: bool(o.names)).rearranged(source)
        if not self.moves:
            raise ValueError(f"{self.names} were folded into one another.")
        return self.function(*(operand.rearranged(source) for operand in self.operands))

    def permute(self, *order: int) -> "Recipe":
        return Recipe(lambda x: x.transpose(order), self)

    def reshape(self, *shape: int) -> "Recipe":
        return Recipe(lambda x: x.reshape(shape), self)

    def narrow(self, axis: int, start: int, length: int) -> "Recipe":
        return Recipe(lambda x: np.split(x, [start, start + length], axis)[1], self)

    def blocks(self, axis: int, order: tuple[int, ...]) -> "Recipe":
        """Cut an axis into equal blocks, and take them in this order."""

        def reorder(x: Any) -> Any:
            parts = np.split(x, len(order), axis)
            return np.concatenate([parts[index] for index in order], axis)

        return Recipe(reorder, self)

    def flip(self, *axes: int) -> "Recipe":
        return Recipe(lambda x: np.flip(x, axes), self)

    def pad(self, *pairs: tuple[int, int]) -> "Recipe":
        return Recipe(lambda x: np.pad(x, pairs), self)

    def __add__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.add, self, other, moves=False)

    def __sub__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.subtract, self, other, moves=False)

    def __mul__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.multiply, self, other, moves=False)

    def __pow__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.power, self, other, moves=False)


def variable(name: str, *shape: int) -> Recipe:
    """The TensorFlow weight of this name, which must have this shape."""

    def read(source: Arrays) -> Any:
        if name not in source:
            raise ValueError(f"It has no {name!r}. Is it of another network?")
        if (array := np.asarray(source[name])).shape != shape:
            raise ValueError(f"Its {name!r} has shape {array.shape}, and not {shape}.")
        return array

    return Recipe(read, name=name)


def constant(name: str, *shape: int) -> Recipe:
    """The graph's Const node of this name."""
    return variable(name, *shape)


def full(shape: tuple[int, ...], value: float, dtype: str = "float32") -> Recipe:
    return Recipe(lambda: np.full(shape, value, tf.as_dtype(dtype).as_numpy_dtype))


def literal(values: Any, dtype: str = "float32") -> Recipe:
    return Recipe(lambda: np.array(values, tf.as_dtype(dtype).as_numpy_dtype))


def packed(shape: tuple[int, ...], dtype: str, text: str) -> Recipe:
    """A constant that belongs to the network's design, too long to spell out."""

    def unpack() -> Any:
        data = zlib.decompress(base64.b64decode(text))
        return np.frombuffer(data, tf.as_dtype(dtype).as_numpy_dtype).reshape(shape)

    return Recipe(unpack)


def concat(axis: int, *parts: Recipe) -> Recipe:
    return Recipe(lambda *arrays: np.concatenate(arrays, axis), *parts)


def tensorflow_op(op: str, *operands: Recipe, listed: int = 0, **attrs: Any) -> Recipe:
    """One of TensorFlow's kernels. Its first `listed` operands are one argument."""

    def run(*arrays: Any) -> Any:
        kernel = getattr(tf.raw_ops, op)
        names = inspect.signature(kernel).parameters
        with tf.__internal__.eager_context.eager_mode():
            inputs = [tf.constant(array) for array in arrays]
            arguments = [inputs[:listed], *inputs[listed:]] if listed else inputs
            return kernel(**dict(zip(names, arguments)), **attrs).numpy()

    return Recipe(run, *operands, moves=False)
