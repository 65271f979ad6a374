"""What a file says of each tensor, checked once so that the ops need not."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

MOST_AXES = 16
_ROUNDED = ("int8", "uint8", "int16")


class Grid(NamedTuple):
    """An integer `q` of this dtype stands for `(q - zero_point) * scale`."""

    dtype: str
    scale: float
    zero_point: int

    @property
    def ends(self) -> tuple[float, float]:
        levels = np.iinfo(self.dtype)
        low, high = levels.min - self.zero_point, levels.max - self.zero_point
        return low * self.scale, high * self.scale


@dataclass(frozen=True, eq=False)
class LiteTensor:
    index: int
    name: str
    stored_dtype: str
    shape: tuple[int | None, ...]
    grid: Grid | None  # None where each channel has its own, too
    is_scaled: bool
    is_constant: bool
    is_state: bool  # which a recurrent op overwrites

    @property
    def dtype(self) -> str:
        """What the module holds it in."""
        is_float = self.is_scaled or self.stored_dtype.endswith("float16")
        return "float32" if is_float else self.stored_dtype

    @property
    def size(self) -> int:
        return math.prod(1 if size is None else size for size in self.shape)


def numbers(vector: Any) -> list[int]:
    """A vector of the schema, which is None where it is empty."""
    return [] if vector is None else [int(number) for number in vector]


def describe_tensor(model: Any, index: int, tensor: Any) -> LiteTensor:
    from tf2torch.templates.weights.tflite_reading import TFLITE_TYPES

    name = (tensor.name or b"")[:1000].decode(errors="replace")
    if any(
        v is not None and len(v) > MOST_AXES
        for v in (tensor.shape, tensor.shapeSignature)
    ):
        raise ValueError(f"tensor {name!r} has over {MOST_AXES} axes")
    dtype, sizes = TFLITE_TYPES[tensor.type], numbers(tensor.shape)
    data = model.buffers[tensor.buffer].data if model.buffers else None
    data = np.zeros(0) if data is None else data
    has_data = len(data) > 0 and not tensor.isVariable
    declared = numbers(tensor.shapeSignature)
    if has_data or len(declared) != len(sizes):
        declared = sizes
    scales = tensor.quantization.scale if tensor.quantization else None
    is_zeros = (
        has_data and dtype in _ROUNDED and not data.any()
    )  # which may have a scale of 0
    is_scaled = scales is not None and bool(scales.any() or is_zeros)
    is_scaled &= dtype in _ROUNDED or (has_data and "int" in dtype)
    grid = _grid(dtype, tensor.quantization) if is_scaled else None
    if (
        grid
        and not has_data
        and not (2e-38 < grid.scale < 1e30 and abs(grid.zero_point) < 2**16)
    ):
        raise ValueError(f"tensor {name!r} has no usable scale and zero point")
    shape = tuple(None if size < 0 else size for size in declared)
    return LiteTensor(
        index, name, dtype, shape, grid, is_scaled, has_data, bool(tensor.isVariable)
    )


def _grid(dtype: str, quantization: Any) -> Grid | None:
    if dtype not in _ROUNDED or len(quantization.scale) != 1:
        return None
    zero_point = 0 if quantization.zeroPoint is None else int(quantization.zeroPoint[0])
    return Grid(dtype, float(quantization.scale[0]), zero_point)
