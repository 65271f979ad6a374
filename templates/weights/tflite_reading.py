"""Read the tensors of a TensorFlow Lite file."""

import contextlib
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from tensorflow.lite.python import schema_py_generated as tflite_schema
from tf2torch.templates.weights.lazy import LazyArrays

TFLITE_OPS = {n: op for op, n in vars(tflite_schema.BuiltinOperator).items()}
TFLITE_TYPES = {n: name.lower() for name, n in vars(tflite_schema.TensorType).items()}


@contextlib.contextmanager
def tflite_damage() -> Iterator[None]:
    """The schema's classes check nothing, so damage can raise almost anything."""
    try:
        yield
    except (
        *(struct.error, zlib.error, zipfile.BadZipFile, EOFError, RuntimeError),
        *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError),
    ) as error:
        raise ValueError(f"It is cut short or damaged ({error!s:.200}).") from None


def tflite_bytes(path: str | Path, member: str) -> bytes:
    """The file, or one `member` of a bundle. "a.task/b.tflite" lies in an inner bundle."""
    data = Path(path).read_bytes()
    for name in member.replace(".task/", ".task\0").split("\0"):
        if name and data[4:8] != b"TFL3":
            with tflite_damage(), zipfile.ZipFile(BytesIO(data)) as bundle:
                data = bundle.read(name)
    if data[4:8] != b"TFL3":
        raise ValueError("It is not a TensorFlow Lite model.")
    return data


def tflite_model(data: bytes) -> Any:
    with tflite_damage():
        model = tflite_schema.ModelT.InitFromPackedBuf(data, 0)
        for buffer in model.buffers or ():
            if buffer.offset > 1:  # a large model keeps its data after the tables
                buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
    return model


def tflite_op_name(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    # Old files have only the deprecated field, and new ones cap it at 127.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    if number == tflite_schema.BuiltinOperator.CUSTOM:
        return str(code.customCode.decode(errors="replace"))
    return TFLITE_OPS.get(number, f"BUILTIN_{number}")


def tflite_densified(values: Any, shape: list[int], sparsity: Any) -> Any:
    """Each level of a sparse tensor runs along one axis, or one axis of its blocks."""
    levels: list[Any] = []
    count = 1
    for level in sparsity.dimMetadata:
        if level.format == tflite_schema.DimensionType.DENSE:
            if count * level.denseSize > math.prod(shape):
                raise ValueError("a sparse tensor outgrows its shape")
            repeats = level.denseSize
            indices = np.tile(np.arange(repeats), count)
        else:
            repeats = np.diff(level.arraySegments.values.astype(int))
            indices = level.arrayIndices.values.astype(int)
            if repeats.sum() != len(indices):
                raise ValueError("a sparse tensor's segments miss its indices")
        levels, count = [*(each.repeat(repeats) for each in levels), indices], len(
            indices
        )
    places: dict[int, Any] = {}
    for axis, level, indices in zip(
        sparsity.traversalOrder, sparsity.dimMetadata, levels
    ):
        if axis >= len(shape):
            axis = sparsity.blockMap[axis - len(shape)]
            indices = places[axis] * level.denseSize + indices
        places[axis] = indices
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places[axis] for axis in range(len(shape)))] = values
    return dense


def tflite_values(model: Any, tensor: Any, is_symmetric: bool) -> Any:
    """The data of a constant. Numbers stored in few bits come as float32."""
    data, dtype = model.buffers[tensor.buffer].data, TFLITE_TYPES[tensor.type]
    data = np.zeros(0, np.uint8) if data is None else data
    shape = [] if tensor.shape is None else tensor.shape.tolist()
    grid = tensor.quantization
    is_zeros = dtype in ("int8", "uint8", "int16") and not data.any()
    is_scaled = grid and grid.scale is not None and (grid.scale.any() or is_zeros)
    if dtype == "int4":
        pairs = np.stack([data << 4, data], 1).view(np.int8) >> 4
        values = pairs.ravel()[: math.prod(shape)]
    elif dtype == "uint8" and is_symmetric and is_scaled:
        values = data.view(np.int8)  # as the first converter stored signed weights
    else:
        values = data.view(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    if tensor.sparsity is not None:
        values = tflite_densified(values, shape, tensor.sparsity)
    values = values.reshape(shape)
    if not is_scaled or "int" not in dtype:
        return values.astype(np.float32) if dtype.endswith("float16") else values
    along = [1] * len(shape)
    if grid.scale.size > 1:
        along[grid.quantizedDimension if len(shape) > 1 else 0] = -1
    if grid.zeroPoint is not None and grid.zeroPoint.any() and not is_symmetric:
        values = values.astype(np.int32) - grid.zeroPoint.reshape(along)
    return np.asarray(values.astype(np.float32) * grid.scale.reshape(along))


class TfliteSubgraph:
    """Finds an op by its kind and its number, which hold however a model is quantised."""

    def __init__(self, model: Any, index: int) -> None:
        self.model, self.subgraph = model, model.subgraphs[index]
        # To the subgraph's ops, its arguments are results and its results are operands.
        border = tflite_schema.OperatorT()
        border.inputs, border.outputs = self.subgraph.outputs, self.subgraph.inputs
        self.ops = {"SUBGRAPH": [border]}
        self.unpacked: dict[int, int] = {}  # for each unpacked tensor, the stored one
        for operator in self.subgraph.operators or ():
            kind = tflite_op_name(model, operator)
            self.ops.setdefault(kind, []).append(operator)
            if kind in ("DEQUANTIZE", "DENSIFY"):
                source = operator.inputs[0]
                self.unpacked[operator.outputs[0]] = self.unpacked.get(source, source)

    def is_hybrid(self, kind: str, operator: Any) -> bool:
        """Whether the op takes weights in few bits, and computes floats with them."""
        endings = ("CONV_2D", "CONNECTED", "MATMUL", "LSTM", "RNN", "SVDF", "_CONV")
        return bool(
            (kind.endswith(endings) or kind == "EMBEDDING_LOOKUP")
            and self.subgraph.tensors[operator.outputs[0]].type
            == tflite_schema.TensorType.FLOAT32
        )

    def is_symmetric(self, kind: str, operator: Any, index: int) -> bool:
        """Whether the op's kernel takes this weight's zero point to be 0."""
        if index in self.unpacked:
            return False
        tensor = self.subgraph.tensors[index]
        if tensor.type == tflite_schema.TensorType.INT8 and kind.endswith(
            ("CONV_2D", "_CONV")
        ):
            return bool(index == operator.inputs[1])
        return self.is_hybrid(kind, operator)

    def read(self, kind: str, number: int, field: str, *positions: int) -> Any:
        """The grid of an op's result, or the values of operands, joined end to end."""
        operator, tensors = self.ops[kind][number], self.subgraph.tensors
        if field != "values":
            grid = tensors[operator.outputs[positions[0]]].quantization
            numbers = grid.scale if field == "scale" else grid.zeroPoint
            return np.array(0 if numbers is None else numbers[0], np.float32)
        if positions == (2,) and kind.endswith(("CONV_2D", "CONNECTED")):
            x, kernel, bias = (tensors[index] for index in operator.inputs)
            # The kernels add an integer bias to their products, whatever scale it states.
            if TFLITE_TYPES[bias.type] in ("int32", "int64"):
                bias.quantization = tflite_schema.QuantizationParametersT()
                bias.quantization.scale = (
                    x.quantization.scale * kernel.quantization.scale
                )
        parts = []
        for index in (operator.inputs[position] for position in positions):
            is_symmetric = self.is_symmetric(kind, operator, index)
            tensor = tensors[self.unpacked.get(index, index)]
            parts.append(tflite_values(self.model, tensor, is_symmetric))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


def read_tflite(path: str | Path, table: Mapping[str, Any]) -> Mapping[str, Any]:
    """The tensors of a .tflite file or a .task bundle.

    `table` gives for each its values, or its place: the bundle's member, the subgraph,
    and the arguments of `TfliteSubgraph.read`.
    """
    places = [place for place in table.values() if isinstance(place, tuple)]
    member = places[0][0] if places else ""
    model = tflite_model(tflite_bytes(path, member)) if places else None
    subgraphs: dict[int, TfliteSubgraph] = {}

    def read(key: str) -> Any:
        if not isinstance(table[key], tuple):
            return np.array(table[key], np.float32)
        _, index, *place = table[key]
        try:
            with tflite_damage():
                if index not in subgraphs:
                    subgraphs[index] = TfliteSubgraph(model, index)
                return subgraphs[index].read(*place)
        except ValueError:
            raise ValueError(
                f"It has no {key!r} at {place[0]} number {place[1]}. Is it of another network?"
            ) from None

    return LazyArrays(table, read)
