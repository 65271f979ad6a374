"""Batches to train on: the module's inputs, with labels and rates that suit them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tf2torch.contracts.record import Port
from tf2torch.verification import samples
from tf2torch.verification.inputs.sparse import fit_sparse_inputs
from tf2torch.verification.trainer.steps import Step
from tf2torch.verification.trainer.tensorflow_run import Batch, Call
from tf2torch.verification.trainer.torch_run import TorchRun, as_argument

TRANSCRIPT_LENGTH = 2
OTHER_SIZE = 16  # for an axis of a label that nothing sizes
Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Mould:
    """One way to make batches."""

    sizes: samples.Sizes
    spread: samples.Spread
    # Short labels for long inputs, which a loss that aligns the two needs, as CTC does.
    is_transcript: bool = False


class Batches:
    def __init__(self, run: TorchRun, steps: list[Step], data: Path | None) -> None:
        self._run, self._steps, self._record = run, steps, run.script.record
        self._rng = np.random.default_rng(0)
        ports = {port.name: port for step in steps for port in step.ports}
        own = {port.name for port in self._record.inputs}
        self._labels = [port for name, port in ports.items() if name not in own]
        self._rates = {
            port.name
            for step in steps
            for port in step.ports
            if run.takes_float(step.method, port.name)
        }
        self._data = self._read(data) if data else {}
        self._outputs: dict[tuple[Shape, ...], dict[str, Shape]] = {}

    def moulds(self) -> Iterator[Mould]:
        """The likeliest first."""
        for spread in samples.SPREADS[: 1 if self._data else None]:
            choices = samples.size_choices(self._record, training=True)
            # A first axis that is no batch may not grow as a batch does.
            choices += [
                c for c in samples.size_choices(self._record) if c not in choices
            ]
            for sizes in choices[: 1 if self._data else None]:
                yield Mould(sizes, spread)
                if any("int" in port.dtype for port in self._labels):
                    yield Mould(sizes, spread, is_transcript=True)

    def calls(self, mould: Mould, rounds: int) -> list[Call]:
        """The methods take turns, each on a batch of its own."""
        return [
            (step, self._batch(mould, is_soft=number == 1))
            for number in range(rounds)
            for step in self._steps
        ]

    def describe(self, mould: Mould, calls: list[Call]) -> str:
        _, batch = calls[0]
        ports = {port.name: port for step in self._steps for port in step.ports}
        shapes = ", ".join(
            f"{name} {list(np.transpose(batch[name], port.permutation or range(batch[name].ndim)).shape)}"
            for name, port in ports.items()
        )
        origin = "your data" if self._data else f"made-up {mould.spread.label} values"
        return f"{shapes or 'no input'} ({origin}, {len(calls)} training steps)"

    def _read(self, path: Path) -> Batch:
        """The file must hold the module's inputs, and may hold labels and rates."""
        ports = self._record.inputs
        found = dict(
            zip((p.name for p in ports), samples.read_inputs(path, self._record))
        )
        with np.load(path) as file:
            names = set(file.files)
        for port in self._labels:
            if len(names) > 1 and not names.isdisjoint((port.name, port.tensor)):
                own = dataclasses.replace(self._record, inputs=[port])
                (found[port.name],) = samples.read_inputs(path, own)
        return found

    def _batch(self, mould: Mould, is_soft: bool) -> Batch:
        ports = self._record.inputs
        made = samples.made_up_inputs(
            self._record, mould.sizes, mould.spread, self._rng
        )
        batch = {port.name: value for port, value in zip(ports, made)} | self._data
        sizes = dict(mould.sizes)
        for port in ports:
            named = zip(port.shape or (), batch[port.name].shape)
            sizes |= {name: size for name, size in named if isinstance(name, str)}
        for port in ports if mould.is_transcript else ():
            if port.name not in self._data and batch[port.name].ndim == 1:
                limit = _limit(port, sizes)  # a row's length, if it has one
                batch[port.name][:] = limit - 1 if limit else batch[port.name]
        missing = [port for port in self._labels if port.name not in batch]
        labels = [self._label(port, sizes, batch, is_soft) for port in missing]
        for index, port in enumerate(missing if mould.is_transcript else ()):
            if labels[index].ndim == 2 and "int" in port.dtype:
                labels[index] = _transcript(port, labels[index])
        # A recogniser's frames may come first, where its lengths are one for each row.
        arrays = sorted((x for x in batch.values() if x.ndim), key=lambda x: x.ndim > 1)
        spare = _unfed_shapes(missing)
        labels += [np.zeros(2, "int64") for _ in spare]
        fit_sparse_inputs(
            [*missing, *spare], labels, len(arrays[0]) if arrays else 2, self._rng
        )
        return batch | {port.name: label for port, label in zip(missing, labels)}

    def _label(
        self, port: Port, sizes: samples.Sizes, batch: Batch, is_soft: bool
    ) -> NDArray[Any]:
        rng = self._rng
        if port.name in self._rates:
            return np.asarray(rng.uniform(0.002, 0.01), port.dtype)
        shape = self._label_shape(port, sizes, batch)
        if any(port in step.sample_weights for step in self._record.training_steps):
            return np.asarray(rng.uniform(0.2, 2, shape), port.dtype)
        if (limit := _limit(port, sizes)) or "float" not in port.dtype:
            return np.asarray(rng.integers(0, limit or 2, shape), port.dtype)
        # Rows that sum to 1 suit every loss, and a cross-entropy's gradient assumes them.
        values: NDArray[Any] = rng.uniform(0.05, 0.95, shape)
        if len(shape) > 1 and shape[-1] > 1:
            values = values if is_soft else values == values.max(-1, keepdims=True)
            values = values / values.sum(-1, keepdims=True)
        elif shape and not is_soft:
            values = values > 0.5
        return np.asarray(values, "float32" if port.dtype == "bfloat16" else port.dtype)

    def _label_shape(self, port: Port, sizes: samples.Sizes, batch: Batch) -> Shape:
        """A size that the record leaves open is that of the output that looks most alike."""
        known = [sizes.get(n) if isinstance(n, str) else n for n in port.shape or ()]
        if port.shape is not None and None not in known:
            return tuple(size or 0 for size in known)
        outputs = self._output_shapes(batch)
        inputs = [batch[each.name].shape for each in self._record.inputs]
        shapes = [outputs.get(port.tensor, ()), *outputs.values(), *inputs]
        if port.shape is None:
            return next(filter(None, shapes), ())

        def likeness(shape: Shape) -> tuple[bool, bool, bool]:
            fits = all(size in (None, own) for size, own in zip(known, shape))
            return len(shape) >= len(known), fits, len(shape) == len(known)

        like = (*max(shapes, key=likeness), *[OTHER_SIZE] * len(known))
        return tuple(own if size is None else size for size, own in zip(known, like))

    def _output_shapes(self, batch: Batch) -> dict[str, Shape]:
        """By tensor, in TensorFlow's order."""
        record = self._record
        given = tuple(batch[port.name].shape for port in record.inputs)
        if given not in self._outputs:
            arguments = [*self._run.made_by_features(batch).values()] or [
                as_argument(port, batch[port.name]) for port in record.inputs
            ]
            try:
                with torch.no_grad():
                    results = copy.deepcopy(self._run.module).eval()(*arguments)
            except (RuntimeError, IndexError):
                return {}  # a fault only if TensorFlow goes on to accept the batch
            results = results if isinstance(results, tuple) else (results,)
            self._outputs[given] = {
                port.tensor: tuple(
                    result.shape[axis]
                    for axis in np.argsort(port.permutation or range(result.ndim))
                )
                for port, result in zip(record.outputs, results)
            }
        return self._outputs[given]


def _unfed_shapes(labels: list[Port]) -> list[Port]:
    """CTC takes a sparse label's indices and values, and not its shape."""
    wide = [port for port in labels if port.dtype == "int64" and port.shape]
    if any(port.shape == [2] for port in wide):
        return []
    return [
        dataclasses.replace(
            port, tensor=f"{port.tensor.rpartition('/')[0]}/shape", shape=[2]
        )
        for port in wide
        if port.shape == [None, 2]
    ]


def _limit(port: Port, sizes: samples.Sizes) -> int | None:
    return sizes.get(port.limit) if isinstance(port.limit, str) else port.limit


def _transcript(port: Port, label: NDArray[Any]) -> NDArray[Any]:
    """Its first symbols, padded with -1 where its width is fixed."""
    if not (port.shape and isinstance(port.shape[1], int)):
        return label[:, :TRANSCRIPT_LENGTH]
    label[:, TRANSCRIPT_LENGTH:] = -1
    return label
