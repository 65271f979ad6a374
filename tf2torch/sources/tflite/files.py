"""Read a .tflite file, or a model of a .task bundle, into a TfModel."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal, Unsupported
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES
from tf2torch.contracts.options import Options
from tf2torch.sources.calls import unique
from tf2torch.sources.model import Signature, TfModel, WeightFormat
from tf2torch.sources.originals import Original
from tf2torch.sources.tflite.calls import TRANSLATORS, Translate
from tf2torch.sources.tflite.contents import Contents, read_contents
from tf2torch.sources.tflite.names import tensor_name
from tf2torch.sources.tflite.nodes import Body
from tf2torch.sources.tflite.rounding import rounded
from tf2torch.sources.tflite.running import Interpreted, hybrid_operands
from tf2torch.sources.tflite.subgraphs import Subgraph, Translation
from tf2torch.sources.tflite.tensors import Grid, LiteTensor

_INFERENCE = (
    "TFLite records inference only: batch norm is folded in, and dropout is gone."
)
_HYBRID = "TFLite rounds the inputs of layers with 8-bit weights as it runs; this module does not."
_INTEGERS = (
    "Activations are rounded to TFLite's grids, in floats, with straight-through "
    "gradients. Each can be a step or two from the integer kernels' result, and later "
    "layers can widen that. quantize=False stops the rounding, and keeps each grid's range."
)
_DETECTIONS = ("boxes", "classes", "scores", "num_detections")
# The sizes that a file records for what follows these are only guesses.
_SIZED_BY_DATA = ("WHERE", "UNIQUE", "RANGE", "NON_MAX_SUPPRESSION", "Flex", "SEGMENT")


@dataclass(frozen=True)
class _Translated:
    body: Body
    subgraph: Subgraph
    signature: Signature
    inputs: dict[str, LiteTensor]
    outputs: dict[str, LiteTensor]


def from_tflite(file: Path, options: Options) -> TfModel:
    from tf2torch.templates.weights.tflite_reading import read_tflite

    if options.checkpoint:
        raise Refusal(
            "A TensorFlow Lite file holds its own weights, so --checkpoint does not apply. For those of another such file, run the weight script on it."
        )
    with _refusing_damage(file):
        contents = read_contents(file, options.signature)
    with _refusing_damage(file, explain=True):
        done = _translate(contents, options, is_plain=False)
        is_hybrid = any(hybrid_operands(contents.model))
    shared, places = done.subgraph.shared, done.body.places
    model = TfModel(
        graph=done.body.graph,
        format="TensorFlow Lite" + " bundle" * bool(contents.member),
        written_by=_written_by(contents.model),
        kind="tflite",
        weight_format=WeightFormat(read_tflite, None, places, has_constants=True),
        path=file,
        files=(file,),
        signature=done.signature,
        signature_keys=contents.keys,
        variables=shared.variables,
        weights=read_tflite(file, places) if shared.variables else None,
        constants_in_file=True,
        plain_graph=lambda: _translate(contents, options, is_plain=True).body.graph,
        remarks=list(_scales(done)),
        differences=[_INFERENCE, *shared.differences, *[_HYBRID] * is_hybrid],
    )
    interpreted = Interpreted(
        file.absolute(),  # the child process may have another working folder
        contents.member,
        contents.signature
        and (contents.signature.signatureKey or b"").decode(errors="replace"),
        done.subgraph.index,
        {key: tensor.index for key, tensor in done.inputs.items()},
        {key: tensor.index for key, tensor in done.outputs.items()},
        bool(shared.variables),
        shared.roundings,
        {k: shared.counted[t] for k, t in done.outputs.items() if t in shared.counted},
        {k: g.ends for k, t in done.inputs.items() if (g := _grid(done.subgraph, t))},
        {k: g.scale for k, t in done.outputs.items() if (g := _grid(done.subgraph, t))},
    )
    if shared.roundings:
        model.in_integers = interpreted
        model.differences.append(_INTEGERS)
    else:
        title = "the TFLite interpreter" + " in floats" * is_hybrid
        model.original = Original(title, interpreted.load, is_traced=True)
    return model


@contextlib.contextmanager
def _refusing_damage(file: Path, explain: bool = False) -> Iterator[None]:
    from google.protobuf.message import DecodeError

    from tf2torch.templates.weights.tflite_reading import tflite_damage

    try:
        with tflite_damage() if explain else contextlib.nullcontext():
            try:
                yield
            except (DecodeError, Unsupported) as error:
                raise ValueError(error) from None
    except ValueError as error:
        raise Refusal(
            f"Cannot read {file} as TensorFlow Lite. {error} Download or copy it again."
        ) from None


def translators() -> Mapping[str, Translate]:
    """By the kind of op. Each of these modules registers its own as it is imported."""
    for module in (
        "control",
        "custom",
        "layers",
        "recurrent",
        "reshaping",
        "tensor_ops",
    ):
        importlib.import_module(f"tf2torch.sources.tflite.{module}")
    return TRANSLATORS


def _translate(contents: Contents, options: Options, is_plain: bool) -> _Translated:
    import tensorflow as tf

    graph = tf.compat.v1.GraphDef()
    graph.versions.producer = tf.version.GRAPH_DEF_VERSION
    most_values = MOST_CONSTANT_BYTES // 4 + 8 * contents.size
    shared = Translation(
        translators(),
        contents.model,
        contents.member,
        is_plain,
        most_values,
        not options.inputs,
    )
    declared = contents.signature
    subgraph = Subgraph(shared, declared.subgraphIndex if declared else 0)
    border, body = subgraph.border, Body(graph, {})
    subgraph.body = body
    results = [border.tensor(position) for position in range(len(border.inputs))]
    if not results:
        raise ValueError("it has no outputs")
    inputs = _keyed(subgraph, border.outputs, declared and declared.inputs)
    outputs = _keyed(subgraph, results, declared and declared.outputs)

    fed = {}
    for position, tensor in enumerate(border.outputs):
        name = tensor_name(tensor.name)
        fed[tensor] = body(
            "Placeholder", name=name, dtype=tensor.dtype, shape=tensor.shape
        )
        subgraph.values[tensor] = rounded(border, position, fed[tensor])
    is_fixed = not any(call.kind.startswith(_SIZED_BY_DATA) for call in subgraph.calls)
    batches = {t.shape[0] for t in fed if len(t.shape) > 1}
    if (
        shared.keeps_sizes
        and is_fixed
        and batches == {1}
        and not any(None in t.shape for t in fed)
    ):
        shared.batched = next(value for t, value in fed.items() if len(t.shape) > 1)
    subgraph.translate(body)

    returned: dict[str, str] = {}
    for key, tensor in outputs.items():
        value = border[results.index(tensor)]
        if subgraph.effects or str(value) in returned.values() or tensor in fed:
            value = body("Identity", value, name="output", after=subgraph.effects)
        returned[key] = str(value)
    given = {key: str(fed[tensor]) for key, tensor in inputs.items()}
    signature = Signature(contents.key or "main", given, returned)
    return _Translated(body, subgraph, signature, inputs, outputs)


def _keyed(
    subgraph: Subgraph, tensors: Sequence[LiteTensor], declared: Any
) -> dict[str, LiteTensor]:
    """In the interpreter's order, by the signature's keys or else their own names."""
    keys = {
        each.tensorIndex: (each.name or b"").decode(errors="replace")
        for each in declared or ()
    }
    keyed, taken = {}, set[str]()
    for tensor in tensors:
        name, maker = tensor.name, subgraph.producers.get(tensor)
        if name.startswith("serving_default_"):  # as the lost signature had it
            name = name.removeprefix("serving_default_").removesuffix(":0")
        if maker and maker.kind == "TFLite_Detection_PostProcess":
            name = _DETECTIONS[maker.outputs.index(tensor)]
        keyed[unique(keys.get(tensor.index) or name or "tensor", taken)] = tensor
    return keyed


def _grid(subgraph: Subgraph, tensor: LiteTensor) -> Grid | None:
    """That of an input or an output, which may be a float beside a quantised twin."""
    maker, user = subgraph.producers.get(tensor), subgraph.sole_user(tensor)
    if maker and maker.kind == "DEQUANTIZE":
        return maker.tensor(0).grid
    return tensor.grid or (
        user.outputs[0].grid if user and user.kind == "QUANTIZE" else None
    )


def _scales(done: _Translated) -> Iterator[str]:
    for key, tensor in (*done.inputs.items(), *done.outputs.items()):
        if grid := _grid(done.subgraph, tensor):
            shift = f"(q {'+' if grid.zero_point < 0 else '-'} {abs(grid.zero_point)})"
            yield (
                f"{key} is in floats: the file's {grid.dtype} q stands for "
                f"{shift if grid.zero_point else 'q'} * {grid.scale:.9g}."
            )


def _written_by(model: Any) -> str:
    converter = (model.description or b"").partition(b" Converted")
    is_known = converter[1] and converter[0] in (b"MLIR", b"TOCO")
    return (
        f"TensorFlow Lite{f', {converter[0].decode()} converter' if is_known else ''}"
    )
