"""The expressions that construct layers and tensors."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from tf2torch.emit.definitions import definitions
from tf2torch.emit.members import is_literal
from tf2torch.emit.printer import literal
from tf2torch.emit.steps import Member
from tf2torch.ir.dtypes import FLOATS, python_number
from tf2torch.ir.op import Code, Layer
from tf2torch.ir.symbols import Expr, Setting

REQUIRED = inspect.Parameter.empty
# These take *args, and document the parameters of their base class.
_RECURRENT = {"nn.LSTM", "nn.GRU", "nn.RNN"}


@functools.cache
def signature(kind: str) -> dict[str, Any]:
    """The parameters of a layer's class, each with its default or REQUIRED."""
    from torch import nn

    if kind.startswith("nn."):
        layer = nn.RNNBase if kind in _RECURRENT else getattr(nn, kind[3:])
    else:
        layer = getattr(importlib.import_module(definitions()[kind].module), kind)
    defaults = {
        name: p.default for name, p in inspect.signature(layer).parameters.items()
    }
    if kind in _RECURRENT:
        return {k: v for k, v in defaults.items() if k != "mode"} | {
            "nonlinearity": "tanh"
        }
    return defaults


def layer_arguments(layer: Layer) -> dict[str, Any]:
    arguments = dict(layer.arguments)
    dtypes = {w.dtype for w in layer.parameters.values() if w.dtype in FLOATS} - {
        "float32"
    }
    if dtypes:
        arguments["dtype"] = Code(f"torch.{min(dtypes)}")
    return arguments


def argument_text(value: Any) -> str:
    if isinstance(value, Expr):
        assert isinstance(value.atom, Setting)
        return value.atom.name
    return literal(value)


def call_text(
    kind: str, defaults: Mapping[str, Any], arguments: Mapping[str, Any]
) -> str:
    """Required arguments by position, others by name, and none that is a default."""
    texts = [
        argument_text(arguments[name])
        for name, d in defaults.items()
        if d is REQUIRED and name in arguments
    ]
    optional = {k: v for k, v in arguments.items() if defaults.get(k) is not REQUIRED}
    if (
        len(arguments) == 1
        and list(optional) == list(defaults)[:1]
        and kind.startswith("nn.")
    ):
        return f"{kind}({argument_text(*optional.values())})"
    texts += [
        f"{k}={argument_text(v)}"
        for k, v in optional.items()
        if k not in defaults or v != defaults[k]
    ]
    return f"{kind}({', '.join(texts)})"


def tensor_arguments(member: Member) -> tuple[str, dict[str, Any]]:
    """The source of a tensor attribute, with a field for each argument."""
    weight = member.tensor
    assert weight is not None
    dtype = "" if weight.dtype == "float32" else f", dtype=torch.{weight.dtype}"
    sizes = {f"size{axis}": size for axis, size in enumerate(weight.shape)}
    shape = ", ".join(f"{{{name}}}" for name in sizes) or "()"
    if not is_literal(member):
        holder = "Parameter" if weight.trainable and not member.is_state else "Buffer"
        return f"nn.{holder}(torch.zeros({shape}{dtype}))", sizes
    if weight.step == "full":
        tensor = (
            f"torch.full(({shape}{',' * (len(sizes) == 1)}), {{fill}}{dtype})"
            if sizes
            else f"torch.tensor({{fill}}{dtype})"
        )
        return f"nn.Buffer({tensor}, persistent=False)", {
            **sizes,
            "fill": weight.arguments[0],
        }
    array = weight.array()
    assert array is not None
    is_vector = sum(size != 1 for size in weight.shape) == 1 < len(weight.shape)
    numbers = np.array([python_number(element) for element in array.flat], object)
    values = numbers.tolist() if is_vector else numbers.reshape(weight.shape).tolist()
    view = (
        f".view{weight.shape}"
        if is_vector or (array.size == 0 and array.ndim > 1)
        else ""
    )
    return f"nn.Buffer(torch.tensor({{values}}{dtype}){view}, persistent=False)", {
        "values": values
    }
