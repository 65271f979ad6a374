"""Run a file in the TFLite interpreter. This happens in the reference process."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tf2torch.sources.originals import Arrays, Results, Runnable, Setup
from tf2torch.sources.tflite.rounding import Rounding
from tf2torch.sources.tflite.tensors import numbers


@dataclass(frozen=True)
class Interpreted:
    """Takes and gives the floats that quantised tensors stand for."""

    file: Path
    member: str
    signature: str | None
    subgraph: int
    inputs: Mapping[str, int]  # the index of each key's tensor
    outputs: Mapping[str, int]
    has_state: bool
    roundings: Mapping[str, Rounding]  # by node
    # For each table of detections: the tensor that counts them, and the rows of each.
    counted: Mapping[str, tuple[int, int]]
    ranges: Mapping[str, tuple[float, float]]  # of the grids that inputs are rounded to
    output_steps: Mapping[str, float]  # of the grids that outputs lie on

    def load(self, setup: Setup) -> Runnable:
        content = self._content()

        def run(calls: Sequence[Arrays], training: bool) -> Results:
            try:
                return Results([y for y, _ in self._run(content, calls, {})])
            except RuntimeError:  # XNNPACK takes on some nodes that it then cannot run
                plain = {"experimental_op_resolver_type": _without_delegates()}
                with contextlib.suppress(RuntimeError):
                    return Results([y for y, _ in self._run(content, calls, plain)])
                raise

        return run

    def __call__(self, calls: Sequence[Arrays]) -> list[tuple[Arrays, Arrays]]:
        """For each call: its outputs, and its rounded tensors by node."""
        settings = {
            "experimental_preserve_all_tensors": True,
            "experimental_op_resolver_type": _without_delegates(),
        }
        return list(self._run(self._content(), calls, settings))

    def _content(self) -> bytes:
        from tf2torch.templates.weights.tflite_reading import tflite_bytes

        return _runnable(tflite_bytes(self.file, self.member))

    def _run(
        self, content: bytes, calls: Sequence[Arrays], settings: Mapping[str, Any]
    ) -> Iterator[tuple[Arrays, Arrays]]:
        import tensorflow as tf

        interpreter = None
        for given in calls:
            if interpreter is None or not self.has_state:
                interpreter = tf.lite.Interpreter(model_content=content, **settings)
                details = {
                    d["index"]: d for d in interpreter.get_tensor_details(self.subgraph)
                }
            fed = {k: _stored(given[k], details[i]) for k, i in self.inputs.items()}
            outputs = {
                key: _real(value, details[self.outputs[key]])
                for key, value in self._invoke(interpreter, fed).items()
                if key in self.outputs
            }
            rounded = {
                node: _real(
                    interpreter.get_tensor(each.tensor, self.subgraph),
                    details[each.tensor],
                )
                for node, each in self.roundings.items()
                if ":" not in node
            }
            yield outputs, rounded

    def _invoke(self, interpreter: Any, fed: Arrays) -> Arrays:
        if self.subgraph:
            results: Arrays = interpreter.get_signature_runner(self.signature)(**fed)
            return results
        shapes = {
            d["index"]: tuple(d["shape"]) for d in interpreter.get_input_details()
        }
        for key, index in self.inputs.items():
            if fed[key].shape != shapes[index]:
                interpreter.resize_tensor_input(index, fed[key].shape)
        interpreter.allocate_tensors()
        for key, index in self.inputs.items():
            interpreter.set_tensor(index, fed[key])
        interpreter.invoke()
        results = {key: interpreter.get_tensor(i) for key, i in self.outputs.items()}
        # The detection op leaves whatever was in memory in the rows past its count.
        for key, (count, labels) in self.counted.items():
            results[key][:, int(interpreter.get_tensor(count)[0]) * labels :] = 0
        return results


def _without_delegates() -> Any:
    import tensorflow as tf

    return tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES


def _is_scaled(details: Mapping[str, Any]) -> bool:
    return bool(details["quantization"][0]) and details["dtype"] in (
        np.int8,
        np.uint8,
        np.int16,
    )


def _stored(value: Any, details: Mapping[str, Any]) -> Any:
    if _is_scaled(details):
        (scale, zero_point), levels = details["quantization"], np.iinfo(
            details["dtype"]
        )
        value = np.clip(
            np.round(value / np.float32(scale)) + zero_point, levels.min, levels.max
        )
    return np.asarray(value, details["dtype"])


def _real(value: Any, details: Mapping[str, Any]) -> Any:
    if not _is_scaled(details):
        return value
    scale, zero_point = details["quantization"]
    return (np.asarray(value, np.float32) - zero_point) * np.float32(scale)


def hybrid_operands(model: Any) -> Iterator[tuple[Any, Any, int]]:
    """Each subgraph, op and position at which an op in floats takes quantised weights."""
    from tf2torch.templates.weights.tflite_reading import TFLITE_TYPES, TfliteSubgraph

    for index, subgraph in enumerate(model.subgraphs):
        indexed = TfliteSubgraph(model, index)
        for kind, operators in indexed.ops.items():
            for operator in operators if kind != "EMBEDDING_LOOKUP" else ():
                for position, tensor in enumerate(
                    operator.inputs if indexed.is_hybrid(kind, operator) else ()
                ):
                    dtype = TFLITE_TYPES[subgraph.tensors[tensor].type]
                    if tensor >= 0 and dtype in ("int8", "uint8", "int4"):
                        yield subgraph, operator, position


def _runnable(content: bytes) -> bytes:
    """The file, changed so that ops in floats are given their 8-bit weights unpacked.

    The interpreter would otherwise round their activations, which the module does not.
    """
    import flatbuffers
    from tensorflow.lite.python import schema_py_generated as schema

    from tf2torch.templates.weights.tflite_reading import tflite_model

    model = tflite_model(content)
    if any(
        (code.customCode or b"").startswith(b"Flex")
        for code in model.operatorCodes or ()
    ):
        raise RuntimeError("it is not given Flex ops, which can read and write files")
    # Early converters gave a depthwise bias the axis of its filter, which is now refused.
    misfits = [
        tensor.quantization
        for subgraph in model.subgraphs
        for tensor in subgraph.tensors
        if tensor.quantization
        and tensor.quantization.quantizedDimension
        and len(numbers(tensor.shape)) == 1
    ]
    for grid in misfits:
        grid.quantizedDimension = 0
    if not (operands := list(hybrid_operands(model))) and not misfits:
        return content
    for kind in (schema.BuiltinOperator.DENSIFY, schema.BuiltinOperator.DEQUANTIZE):
        model.operatorCodes.append(code := schema.OperatorCodeT())
        code.builtinCode = code.deprecatedBuiltinCode = kind
    densify, dequantize = len(model.operatorCodes) - 2, len(model.operatorCodes) - 1
    for subgraph, operator, position in operands:
        operator.inputs = list(operator.inputs)
        weight = subgraph.tensors[operator.inputs[position]]
        if weight.quantization and weight.quantization.zeroPoint is not None:
            weight.quantization.zeroPoint = weight.quantization.zeroPoint * 0  # unread
        if weight.type == schema.TensorType.UINT8:  # as the first converter stored int8
            weight.type = schema.TensorType.INT8
        for code in [densify] * bool(weight.sparsity) + [dequantize]:
            subgraph.tensors.append(result := copy.copy(weight))
            result.buffer, result.sparsity = 0, None
            if code == dequantize:
                result.type, result.quantization = schema.TensorType.FLOAT32, None
            unpack = schema.OperatorT()
            unpack.opcodeIndex, unpack.inputs = code, [operator.inputs[position]]
            unpack.outputs = [len(subgraph.tensors) - 1]
            operator.inputs[position] = unpack.outputs[0]
            subgraph.operators.insert(subgraph.operators.index(operator), unpack)
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())
