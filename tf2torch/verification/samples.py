"""Inputs to compare on: made up to suit the graph, or read from the user's file."""

from __future__ import annotations

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port, Record
from tf2torch.contracts.verification import Unverifiable
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.residuals import residual_kernels
from tf2torch.verification.inputs.drawn import DrawnPort, as_bytes
from tf2torch.verification.inputs.sparse import fit_sparse_inputs
from tf2torch.verification.observations import Inputs

MOST_INPUT_VALUES = 1 << 27
TRAINING_BATCHES = 3
# Large offsets would drown the input within a few layers.
OFFSET = re.compile(r"(bias(es)?|beta|mean|\bb)(_?\d+)?(:0)?$", re.IGNORECASE)
Sizes = dict[str, int]
Generator = np.random.Generator


class Spread(NamedTuple):
    """How made-up values are distributed."""

    label: str
    floats: Callable[[Generator, tuple[int, ...]], NDArray[Any]]
    integers: tuple[int, int]  # for an input with no known bound; the end is exclusive
    has_low_ids: bool = False  # whether ids stay as low, since an offset may be added
    tells_sizes: bool = False  # whether small integer inputs give the others' sizes


def _one_hot_rows(rng: Generator, shape: tuple[int, ...]) -> NDArray[Any]:
    chosen = rng.integers(max(shape[-1], 1), size=(*shape[:-1], 1))
    return np.asarray(chosen == np.arange(shape[-1]))


ONE_HOT = Spread("one-hot", _one_hot_rows, (0, 2))
# The first suits most networks. The others are for those that it saturates or breaks.
SPREADS = (
    Spread("normal", lambda rng, shape: rng.standard_normal(shape), (0, 2)),
    Spread("positive", lambda rng, shape: rng.uniform(0.05, 1, shape), (1, 4)),
    Spread("pixel", lambda rng, shape: rng.uniform(0, 255, shape), (0, 256)),
    Spread("small", lambda rng, shape: 0.01 * rng.standard_normal(shape), (1, 2)),
    Spread(
        "low", lambda rng, shape: rng.uniform(0, 1, shape), (0, 3), has_low_ids=True
    ),
    Spread("size", lambda rng, shape: rng.standard_normal(shape), (1, 2), True, True),
    ONE_HOT,
)


def batch_name(record: Record) -> str | None:
    """The name of the size that the file fixes and the module leaves free."""
    sizes = [port.shape[0] for port in record.inputs if port.shape]
    names = [size for size in sizes if isinstance(size, str)]
    return names[0] if names and record.freed_batch is not None else None


def size_choices(record: Record, training: bool = False) -> list[Sizes]:
    """Values for the free sizes, best first, at a batch size that TensorFlow can run."""
    shapes = [port.shape or [] for port in record.inputs]
    names = [size for shape in shapes for size in shape if isinstance(size, str)]
    batches = {shape[0] for shape in shapes if shape}
    guesses = [
        {name: batch if name in batches else size for name in names}
        for batch, size in ((2, 32), (3, 64), (1, 224))
    ]
    choices: list[Sizes] = []
    # The guesses make all sizes equal, which suits inputs that must fit one another.
    is_related = sum(any(isinstance(n, str) for n in each[1:]) for each in shapes) > 1
    for sizes in [
        *record.sample_sizes,
        *guesses * (is_related or not record.sample_sizes),
    ]:
        sizes = guesses[0] | sizes
        if training:  # the statistics of two or three values are mostly round-off
            sizes |= {
                name: sizes[name] * TRAINING_BATCHES
                for name in names
                if name in batches
            }
        if (name := batch_name(record)) and record.freed_batch:
            sizes[name] = record.freed_batch
        if sizes not in choices:
            choices.append(sizes)
    choices += _with_fixed_batch(choices, batches)
    return choices + _with_columns(record, guesses[0])


def _with_columns(record: Record, sizes: Sizes) -> list[Sizes]:
    """A padded batch gives a length or a label the shape [?, ?], though it is a column."""
    widths = [
        port.shape[1]
        for port in record.inputs
        if port.shape
        and len(port.shape) == 2
        and "int" in port.dtype
        and not port.limit
    ]
    ones = {width: 1 for width in widths if isinstance(width, str)}
    return [sizes | ones] if ones and len(record.inputs) > 1 else []


def _with_fixed_batch(choices: list[Sizes], batches: set[Any]) -> list[Sizes]:
    """Where one input fixes the batch size, the graph may need it of the others too."""
    fixed = [size for size in batches if isinstance(size, int) and 0 < size <= 1024]
    if not fixed:
        return []
    equal = [
        {name: max(fixed) if name in batches else size for name, size in each.items()}
        for each in choices[:2]
    ]
    return [sizes for sizes in equal if sizes not in choices]


def made_up_inputs(
    record: Record, sizes: Sizes, spread: Spread, rng: Generator
) -> Inputs:
    inputs = [_made_up(port, sizes, spread, rng) for port in record.inputs]
    if spread.tells_sizes:
        inputs = _with_sizes(record, inputs)
    fit_sparse_inputs(record.inputs, inputs, next(iter(sizes.values()), 2), rng)
    return inputs


def _with_sizes(record: Record, inputs: Inputs) -> Inputs:
    """Make a scalar the batch size, one number a sample its length, and a few its shape."""
    largest = max(inputs, key=np.size, default=np.zeros(())).shape
    fitted = list(inputs)
    for position, (port, value) in enumerate(zip(record.inputs, inputs)):
        if value.dtype.kind not in "iu" or value.ndim > 2 or value.shape == largest:
            continue
        count = value.shape[-1] if value.ndim else 1
        is_per_sample = value.ndim == 1 and (port.shape or [None])[0] != count
        if (
            not value.ndim
            or is_per_sample
            or (value.ndim == 1 and largest[:1] == (count,))
        ):
            sizes = largest[value.ndim : value.ndim + 1]
        else:
            sizes = largest if count == len(largest) else largest[1 : count + 1]
        if len(sizes) in (1, count):
            fitted[position] = np.resize(np.array(sizes, value.dtype), value.shape)
    return fitted


def _made_up(port: Port, sizes: Sizes, spread: Spread, rng: Generator) -> NDArray[Any]:
    unknown = [] if spread.has_low_ids else [None, None]  # a scalar, or else a matrix
    shape = tuple(
        size if isinstance(size, int) else sizes[size] if size else 16 if axis else 2
        for axis, size in enumerate(unknown if port.shape is None else port.shape)
    )
    if math.prod(shape) > MOST_INPUT_VALUES:
        raise Unverifiable(
            f"input {port.name}, of shape {list(shape)}, is too large to make up"
        )
    if isinstance(port, DrawnPort) and port.draw:
        return port.draw(shape, spread is SPREADS[0], rng)
    dtype = _numpy_dtype(port)
    if (
        dtype.kind == "f" and not shape and port.limit is None
    ):  # a rate, a threshold or a scale
        return np.asarray(rng.uniform(0.5, 0.8), dtype)
    if dtype.kind in "fc" and port.limit is None:
        values = spread.floats(rng, shape)
        return np.asarray(
            values + 1j * spread.floats(rng, shape) if dtype.kind == "c" else values,
            dtype,
        )
    limit = sizes.get(port.limit) if isinstance(port.limit, str) else port.limit
    low, high = (0, 2) if dtype.kind == "b" else spread.integers
    if limit is not None:
        end = min(limit, 3) if spread.has_low_ids else limit
        low, high = min(low, max(end - 1, 0)), max(end, 1)
    elif dtype == np.uint8 and spread is SPREADS[0]:
        high = 256
    elif dtype.kind != "b" and not shape:  # a count or a size
        low, high = low + 2, min(high + 2, 8)
    values = np.asarray(rng.integers(low, high, shape)).astype(dtype)
    if limit is None and high == 2 and len(shape) > 1:
        values[..., :1] = 1  # it may be a mask, and no row should be masked whole
    return values


def _numpy_dtype(port: Port) -> np.dtype[Any]:
    return np.dtype({"bfloat16": "float32", "string": "O"}.get(port.dtype, port.dtype))


def read_inputs(path: Path, record: Record) -> Inputs:
    """The arrays of an .npz file, named as the module's or TensorFlow's inputs."""
    try:
        with np.lib.npyio.NpzFile(path) as file:  # type: ignore[arg-type]
            arrays = {name: np.asarray(array) for name, array in file.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Refusal(
            f"Cannot read {path} as an .npz file ({error}). Write it with numpy.savez, with one array of numbers, or of dtype str, for each input."
        ) from None
    inputs = []
    for port in record.inputs:
        if isinstance(port, DrawnPort) and port.assemble:
            inputs.append(port.assemble(arrays, str(path)))
            continue
        names = [port.name, port.tensor, Tensor.parse(port.tensor).node]
        if len(arrays) == len(record.inputs) == 1:
            names += arrays
        if (name := next((name for name in names if name in arrays), None)) is None:
            wanted = ", ".join(each.name for each in record.inputs)
            raise Refusal(
                f"{path} has no array for input {port.name!r}. It holds {sorted(arrays)}; name them {wanted}."
            )
        inputs.append(_fitted(arrays[name], port, record, f"Array {name!r} of {path}"))
    return inputs


def _fitted(
    array: NDArray[Any], port: Port, record: Record, title: str
) -> NDArray[Any]:
    """The array in TensorFlow's layout, which it is taken to have wherever it fits."""
    dtype = _numpy_dtype(port)
    whole = array.dtype.kind in "biuf" and np.array_equal(array.astype(dtype), array)
    is_text = array.dtype.kind in "SU"
    fits = whole or np.can_cast(array.dtype, dtype, "same_kind")
    if not fits or is_text != (port.dtype == "string"):
        raise Refusal(
            f"{title} holds {array.dtype} values, and the input takes {port.dtype}."
        )
    if isinstance(port, DrawnPort) and _fits((*array.shape, 1), port) and port.shape:
        array = array[..., None]  # a column of a table
    if (
        not _fits(array.shape, port)
        and port.permutation
        and array.ndim == len(port.permutation)
    ):
        restored = array.transpose(np.argsort(port.permutation))
        array = restored if _fits(restored.shape, port) else array
    if not _fits(array.shape, port):
        raise Refusal(
            f"{title} has shape {list(array.shape)}, and the input takes {port.shape} in TensorFlow's order. Include the batch axis."
        )
    if (
        record.freed_batch
        and port.shape
        and port.shape[0] == batch_name(record)
        and len(array)
    ):
        array = array.take(range(record.freed_batch), axis=0, mode="wrap")
    return as_bytes(array) if is_text else array.astype(dtype)


def _fits(shape: tuple[int, ...], port: Port) -> bool:
    return port.shape is None or (
        len(shape) == len(port.shape)
        and all(
            size == want
            for size, want in zip(shape, port.shape)
            if isinstance(want, int)
        )
    )


def made_up_weights(
    model: TfModel, expected: Mapping[str, tuple[int, ...]]
) -> dict[str, NDArray[Any]]:
    """Weights that keep activations near 1, and whose vectors can serve as variances.

    `expected` has the shapes that a graph leaves open, as it does for cuDNN's weights.
    """
    rng = np.random.default_rng(0)
    weights = {}
    branches = residual_kernels(flatten(model.graph, (), keep_rest=True))
    for name, variable in model.variables.items():
        shape = variable.whole_shape or variable.shape
        if "float" not in variable.dtype:
            values = np.zeros(shape)
        elif not shape and (opaque := expected.get(variable.key)):
            values = rng.normal(0, 0.03, opaque)
        elif len(shape) > 1:
            values = (
                rng.standard_normal(shape, np.float32)
                / max(math.prod(shape[:-1]), 1) ** 0.5
            )
            if len(shape) > 2:  # a ReLU halves the variance
                values *= math.sqrt(2)
            if name in branches:  # or each residual block would double the variance
                values /= 4
        elif OFFSET.search(variable.label):
            values = rng.uniform(0.01, 0.1, shape)
        else:
            values = rng.uniform(0.8, 1.2, shape)
        weights[variable.key] = np.asarray(values, variable.dtype)
    return weights
