"""Write the weight script."""

from __future__ import annotations

import base64
import dataclasses
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2torch.contracts.record import FORMAT_VERSION, Record
from tf2torch.contracts.results import LayerEntry
from tf2torch.emit.printer import literal
from tf2torch.emit.render import render_python
from tf2torch.ir.dtypes import COMPLEX, python_number
from tf2torch.ir.weights import Weight
from tf2torch.modules.members import StoredTensor
from tf2torch.sources.model import TfModel

LONGEST_LIST = 64


def recipe_text(weight: Weight) -> str:
    """A weight as a call of the functions in templates/weights/recipes.py."""
    step, arguments = weight.step, [ascii(argument) for argument in weight.arguments]
    operands = [recipe_text(operand) for operand in weight.operands]
    dtype = [] if weight.dtype == "float32" else [ascii(weight.dtype)]
    if step in ("variable", "constant"):
        return _call(step, [*arguments, *map(str, weight.shape)])
    if step == "full":
        return _call(step, [str(weight.shape), literal(weight.arguments[0]), *dtype])
    if step == "literal":
        array = weight.array()
        if (
            array is not None
            and 0 < array.size <= LONGEST_LIST
            and weight.dtype not in COMPLEX
        ):
            numbers = np.array(
                [python_number(element) for element in array.flat], object
            )
            return _call(
                step, [literal(numbers.reshape(weight.shape).tolist()), *dtype]
            )
        text = base64.b64encode(zlib.compress(weight.arguments[0])).decode()
        return _call("packed", [str(weight.shape), ascii(weight.dtype), ascii(text)])
    if step == "concat":
        return _call(step, [*arguments, *operands])
    if step == "tensorflow_op":
        attrs = [f"{name}={literal(value)}" for name, value in weight.arguments[1]]
        return _call(step, [arguments[0], *operands, *attrs])
    if not step.isidentifier():
        return f"({operands[0]} {step} {operands[1]})"
    return f"{operands[0]}.{_call(step, arguments)}"


def _call(function: str, arguments: Sequence[str]) -> str:
    return f"{function}({', '.join(arguments)})"


def weight_script(
    name: str,
    model: TfModel,
    stored: Sequence[StoredTensor],
    record: Record,
    layers: Sequence[LayerEntry],
) -> str:
    reader, writer = model.reader, model.writer or "None"
    table, table_name = model.reader_table, (
        "KERAS_WEIGHTS" if reader == "read_keras" else "PLACES"
    )
    sources = [source for entry in stored for source in entry.weight.sources]
    steps = {source.step for source in sources}
    if table is not None:
        reader = f"partial({reader}, table={table_name})"
        writer = f"partial({writer}, table={table_name})" if model.writer else writer
    if model.weight_format.has_constants:
        names = {source.arguments[0] for source in sources}
        table = table and {
            name: place for name, place in table.items() if name in names
        }
    elif steps == {"constant"}:
        reader, writer = "read_constants", "None"
    elif "constant" in steps:
        reader = f"lambda path: ChainMap({reader}(path), read_constants(path))"
    return render_python(
        "net_weights.py.jinja",
        script=name,
        class_name=record.class_name,
        weights=[(entry.key, recipe_text(entry.weight)) for entry in stored],
        format_version=FORMAT_VERSION,
        conversion=_plain(record),
        layers=[(layer.name, layer.tensor, layer.permutation) for layer in layers],
        table=table,
        table_name=table_name,
        reader=reader,
        writer=writer,
    )


def _plain(item: Any) -> Any:
    """Dataclasses as dicts, less the fields that are at their defaults."""
    if isinstance(item, list):
        return [_plain(each) for each in item]
    if not dataclasses.is_dataclass(item):
        return item
    return {
        field.name: _plain(value)
        for field in dataclasses.fields(item)
        if (value := getattr(item, field.name)) != default_of(field)
    }


def default_of(field: dataclasses.Field[Any]) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default
