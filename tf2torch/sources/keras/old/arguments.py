"""Spell a layer of Keras 1, or one that Keras 2 has since dropped, as Keras 2 does now."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

from tf2torch.contracts.errors import Refusal

Config: TypeAlias = dict[str, Any]

DATA_FORMATS = {"th": "channels_first", "tf": "channels_last"}
_CLASSES = {
    "TimeDistributedDense": "Dense",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
}
# Keras 2 dropped these. A later file's class of such a name is its author's own.
_DROPPED = ("Highway", "MaxoutDense", "ParametricSoftplus", "SReLU")
_CLASSES |= {name: f"Old{name}" for name in _DROPPED}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}
_RENAMED = {
    "atrous_rate": "dilation_rate",
    "b_constraint": "bias_constraint",
    "b_regularizer": "bias_regularizer",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "init": "kernel_initializer",
    "inner_activation": "recurrent_activation",
    "inner_init": "recurrent_initializer",
    "length": "size",
    "nb_filter": "filters",
    "output_dim": "units",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
    "U_regularizer": "recurrent_regularizer",
    "W_constraint": "kernel_constraint",
    "W_regularizer": "kernel_regularizer",
}
_RENAMED_IN = {
    "Embedding": {
        "init": "embeddings_initializer",
        "output_dim": "output_dim",
        "W_constraint": "embeddings_constraint",
        "W_regularizer": "embeddings_regularizer",
    },
    "PReLU": {"init": "alpha_initializer"},
    "SeparableConv2D": {"init": "depthwise_initializer"},
}
_KERNEL_SIZES = ("nb_row", "nb_col", "kernel_dim1", "kernel_dim2", "kernel_dim3")
_INITIALIZERS = {
    "uniform": "random_uniform",
    "normal": "random_normal",
    "zero": "zeros",
    "one": "ones",
}
_ABOUT_INPUT = ("input_dtype", "input_dim", "input_length")


def from_keras_1(kind: str, old: Config, data_format: str) -> tuple[str, Config]:
    """`data_format` is for the layers that took it from the author's keras.json."""
    kind = _CLASSES.get(kind, kind)
    if kind in ("Lambda", "Merge"):
        return kind, old
    if kind == "ConvLSTM2D" or (
        kind == "LocallyConnected2D" and old.get("dim_ordering") == "th"
    ):
        raise Refusal(
            f"Keras 1's {kind} ({old.get('name')!r:.200}) is not read. Load and save the model with Keras 2.2, and convert that file."
        )
    names = _RENAMED | _RENAMED_IN.get(kind, {})
    new = {
        names.get(key, key): _value(key, value)
        for key, value in old.items()
        if key not in (*_KERNEL_SIZES, *_ABOUT_INPUT, "dim_ordering")
    }
    if sizes := [old[key] for key in _KERNEL_SIZES if key in old]:
        new["kernel_size"] = sizes
    if re.search("[23]D", kind):
        new["data_format"] = DATA_FORMATS.get(old.get("dim_ordering", ""), data_format)
    if kind == "InputLayer":
        new["dtype"] = old.get("input_dtype") or "float32"
    if kind == "Embedding":
        new["input_dim"] = old["input_dim"]
    return _with_own_arguments(kind, new)


def _value(key: str, value: Any) -> Any:
    if key == "atrous_rate" and isinstance(value, int):
        return [value]
    if key in ("init", "inner_init"):
        return _INITIALIZERS.get(value, value)
    if not key.endswith(("_regularizer", "_constraint")) or not value:
        return value
    settings = {"max_value" if k == "m" else k: v for k, v in value.items()}
    name = str(settings.pop("name"))
    is_stock = re.fullmatch("(Weight|Activity|L1L2)Regularizer", name)
    return {"class_name": "L1L2" if is_stock else name, "config": settings}


def _with_own_arguments(kind: str, new: Config) -> tuple[str, Config]:
    if kind in ("LSTM", "GRU", "SimpleRNN"):
        return kind, _recurrent(kind, new)
    if kind.startswith("ZeroPadding"):
        new["padding"] = _zero_padding(kind, new["padding"])
    if kind == "Embedding" and (rate := new.pop("dropout", 0)):
        return "OldEmbeddingWithDropout", new | {"rate": rate}
    if kind in ("BatchNormalization", "OldDeviationNormalization"):
        modes = {1: "OldSampleNormalization", 2: "OldBatchOnlyNormalization"}
        # The fused op would correct the moving variance for bias, which Keras 1 did not.
        return modes.get(new.pop("mode", 0), kind), new | {"fused": False}
    return kind, new


def _recurrent(kind: str, new: Config) -> Config:
    is_joined = new.pop("consume_less", "cpu") == "gpu"
    if kind != "SimpleRNN":
        # Only the first implementation draws a dropout mask for each gate.
        has_dropout = new.get("dropout") or new.get("recurrent_dropout")
        new["implementation"] = 1 if has_dropout and not is_joined else 2
    if kind == "LSTM":
        new["unit_forget_bias"] = new.pop("forget_bias_init", "one") == "one"
    return new


def _zero_padding(kind: str, given: Any) -> Any:
    is_2d = kind.endswith("2D")
    if isinstance(given, dict):
        sides = ("top", "bottom") * is_2d + ("left", "right")
        given = [given.get(f"{side}_pad", 0) for side in sides]
    return [given[:2], given[2:]] if is_2d and len(given) == 4 else given


def without_dropped_classes(kind: str, old: Config) -> tuple[str, Config]:
    """The layers that early Keras 2 still wrote, and those that need a GPU."""
    if kind == "Merge" and "mode" in old:
        return _merge(old)
    if kind in ("CuDNNLSTM", "CuDNNGRU"):
        own = {"reset_after": True} if kind == "CuDNNGRU" else {}
        settings = old | own | {"recurrent_activation": "sigmoid", "implementation": 2}
        return kind.removeprefix("CuDNN"), settings
    return kind, old


def _merge(old: Config) -> tuple[str, Config]:
    named, mode = {"name": old.get("name")}, old["mode"]
    if old.get("mode_type", "raw") != "raw":
        function = {"function": mode, "function_type": old["mode_type"]}
        return "Lambda", named | function | {"arguments": old.get("arguments") or {}}
    if mode == "concat":
        return "Concatenate", named | {"axis": old["concat_axis"]}
    if mode in ("dot", "cos"):
        kind = "Dot" if mode == "dot" else "OldCosineMerge"
        return kind, named | {"axes": old["dot_axes"]}
    return _MERGES[mode], named
