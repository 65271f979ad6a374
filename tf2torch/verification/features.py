"""Compare from raw input: TensorFlow is fed it, and the module gets what `Features` makes of it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
import types
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port, Record
from tf2torch.contracts.verification import Comparison, WrongInterface
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.examples import PARSERS, example_keys
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Nodes, Tensor, ancestors
from tf2torch.tfgraph.walks import original
from tf2torch.verification.generated import Script, as_tensor, execute
from tf2torch.verification.inputs.drawn import DrawnPort
from tf2torch.verification.inputs.examples import (
    ExampleFeature,
    examples_of_arrays,
    features_in,
    made_up_examples,
)
from tf2torch.verification.inputs.raw import ClueFinder, drawer
from tf2torch.verification.observations import Inputs

if TYPE_CHECKING:
    from tf2torch.verification.reference import Reference

# Enough rows to meet known words, unknown ones and empty values in every feature.
BATCHES = (24, 37)
WIDTHS = (3, 5)
LARGE_EXAMPLE, FEW = 10_000, (2, 3)  # its numbers, and the batches of such examples


def features_path(module_path: Path) -> Path:
    return module_path.with_name(f"{module_path.stem}_features.py")


def take_raw_inputs(script: Script, model: TfModel, module_path: Path) -> None:
    """Have the script's record list what TensorFlow is fed, with values that suit it."""
    record = script.record
    if not (record.raw_inputs or record.vocabularies):
        return
    nodes = flatten(model.graph, [], keep_rest=True)
    finder = ClueFinder(nodes, model.tables)
    for port in record.raw_inputs:
        if Tensor.parse(port.graph_tensor).node not in nodes:
            raise Refusal(
                f"The module was converted from another graph: this one has no {port.graph_tensor!r}. Give the source that it came from."
            )
    if not record.raw_inputs:
        ports = [_drawn(port, finder) for port in record.inputs]
        batches = {port.shape[0] for port in ports if port.shape}
        sizes = [
            {
                name: size * (BATCHES[0] // 2 if name in batches else 1)
                for name, size in own.items()
            }
            for own in record.sample_sizes
        ]
        script.record = dataclasses.replace(record, inputs=ports, sample_sizes=sizes)
        return
    script.features = features = RawFeatures(
        record, nodes, finder, features_path(module_path)
    )
    own = {port.name for port in record.inputs}

    def with_raw(ports: list[Port]) -> list[Port]:
        return [*features.fed, *(port for port in ports if port.name not in own)]

    script.record = dataclasses.replace(
        record,
        inputs=features.fed,
        training_inputs=record.training_inputs and with_raw(record.training_inputs),
        training_steps=[
            dataclasses.replace(step, inputs=with_raw(step.inputs))
            for step in record.training_steps
        ],
        sample_sizes=_raw_sizes(record, features.fed),
        freed_batch=None,
    )


def _raw_sizes(record: Record, fed: Sequence[Port]) -> list[dict[str, int]]:
    """Free sizes are no smaller than the module is known to take, and images come in few."""
    batches = {port.shape[0] for port in record.inputs if port.shape}
    names = sorted({n for port in fed for n in port.shape or () if isinstance(n, str)})
    found = []
    for number, known in enumerate(
        itertools.islice(itertools.cycle(record.sample_sizes or [{}]), 2)
    ):
        width = max(
            [WIDTHS[number], *(n for k, n in known.items() if k not in batches)]
        )
        rows = (
            [n if isinstance(n, int) else width for n in p.shape or ()][1:] for p in fed
        )
        is_large = sum(map(math.prod, rows)) > LARGE_EXAMPLE
        batch = (FEW if is_large else BATCHES)[number]
        found.append({name: batch if name == "N" else width for name in names})
    return found


def _drawn(port: Port, finder: ClueFinder) -> Port:
    limit = port.limit if isinstance(port.limit, int) else None
    draw = drawer(finder.of(Tensor.parse(port.graph_tensor)), port.dtype, limit)
    return DrawnPort(**vars(port), draw=draw)


def _with_named_sizes(port: Port) -> Port:
    shape = port.shape and [
        size if isinstance(size, int) else f"{port.name}_{axis}" if axis else "N"
        for axis, size in enumerate(port.shape)
    ]
    return dataclasses.replace(port, shape=shape)


class RawFeatures:
    """The generated `Features`, called on what TensorFlow is fed."""

    def __init__(
        self, record: Record, nodes: Nodes, finder: ClueFinder, path: Path
    ) -> None:
        if not path.is_file():
            raise Refusal(
                f"There is no {path}. It makes the module's inputs, so keep the two in one folder."
            )
        self.arguments, self._path = record.inputs, path
        results = [
            Tensor.parse(p.graph_tensor).node
            for p in (*record.outputs, *record.decoded)
        ]
        needed = ancestors(nodes, [name for name in results if name in nodes])
        self._examples: dict[str, list[ExampleFeature]] = {}
        for parser in (
            n for n in nodes.values() if n.op in PARSERS and n.name in needed
        ):
            fed = str(original(nodes, parser.inputs[0], ("Reshape", "Squeeze")))
            ports = {p.tensor: p for p in record.raw_inputs if p.graph_tensor == fed}
            for key in (example_keys(nodes, parser) or ()) if ports else ():
                clues = finder.of(Tensor(parser.name, key.ports[key.kind == "sparse"]))
                port, listed = ports.get(key.name), self._examples.setdefault(fed, [])
                limit = port.limit if port and isinstance(port.limit, int) else None
                if all(each.key.name != key.name for each in listed):
                    listed.append(
                        ExampleFeature(key, port, drawer(clues, key.dtype, limit))
                    )
        self.fed: list[Port] = [
            _drawn(_with_named_sizes(port), finder)
            for port in record.raw_inputs
            if port.graph_tensor not in self._examples
        ]
        for fed, listed in self._examples.items():
            draw = functools.partial(made_up_examples, listed)
            assemble = functools.partial(examples_of_arrays, listed)
            stated = nodes[Tensor.parse(fed).node].attrs.get("shape")
            shape: list[Any] = ["N"] if stated is None else [n or "N" for n in stated]
            self.fed.append(
                DrawnPort(
                    f"examples{len(self.fed) or ''}",
                    fed,
                    fed,
                    None,
                    "string",
                    shape,
                    None,
                    draw,
                    assemble,
                )
            )

    @functools.cached_property
    def _features(self) -> Any:
        if (found := getattr(execute(self._path), "Features", None)) is None:
            raise WrongInterface(f"{self._path.name} has no class Features")
        try:
            return found()
        except (OSError, ValueError) as error:
            raise Refusal(
                f"{self._path.name} cannot read its vocabularies. {error}"
            ) from None

    def _raw(self, inputs: Inputs) -> dict[str, Any]:
        raw: dict[str, Any] = {}
        for port, value in zip(self.fed, inputs):
            if listed := self._examples.get(port.graph_tensor):
                raw |= features_in(listed, value)
            else:
                raw[port.name] = value if port.dtype == "string" else as_tensor(value)
        return raw

    def _called(self, method: Any, inputs: Inputs, *first: Any) -> Any:
        import inspect

        taken = inspect.signature(method).parameters
        return method(
            *first, **{k: v for k, v in self._raw(inputs).items() if k in taken}
        )

    def __call__(self, inputs: Inputs) -> dict[str, Any]:
        """The arguments of `forward`, in its order."""
        made = self._called(self._features, inputs)
        if sorted(made) != sorted(names := [port.name for port in self.arguments]):
            raise WrongInterface(f"Features returns {sorted(made)}, and not {names}")
        return {name: made[name] for name in names}

    def compare_decoded(
        self, reference: Reference, record: Record, inputs: Inputs
    ) -> list[Comparison]:
        """`decode` is given TensorFlow's own numbers, so its strings must be equal."""
        graph, ports = reference.graph, [*record.outputs, *record.decoded]
        training = False not in graph.outputs
        names = [*graph.output_names(training, own=False), *map(str, graph.decoded)]
        reference.reset()
        values = reference.process.call(
            "fetch", reference.feeds(inputs, training), names
        )
        numbers = {
            port.name: as_tensor(value).permute(
                port.permutation or tuple(range(value.ndim))
            )
            for port, value in zip(record.outputs, values)
        }
        outputs = (
            types.SimpleNamespace(**numbers)
            if len(numbers) > 1
            else next(iter(numbers.values()))
        )
        decoded = self._called(self._features.decode, inputs, outputs)
        return [
            _compared(port, np.array(decoded.get(port.name), object), value)
            for port, value in list(zip(ports, values))[len(numbers) :]
        ]


def _compared(port: Port, got: Any, want: Any) -> Comparison:
    texts = [item.decode(errors="surrogateescape") for item in want.flat]
    if got.shape != want.shape and want.size:
        detail = f"its shape is {list(got.shape)}, and not {list(want.shape)}"
        return Comparison(
            "output", port.name, port.tensor, None, 0, False, detail=detail
        )
    error = sum(a != b for a, b in zip(got.flat, texts)) / max(len(texts), 1)
    return Comparison(
        "output", port.name, port.tensor, error, 0, not error, discrete=True
    )


def compare_vocabularies(
    model: TfModel, listed: Sequence[dict[str, Any]], module_path: Path
) -> list[Comparison]:
    """Every entry, since made-up input meets only some of a large vocabulary."""
    named = {each["name"]: each["node"] for each in listed if "name" in each}
    path = module_path.with_name(f"{module_path.stem}_vocabularies.json")
    held, faults = (
        json.loads(path.read_bytes()) if named and path.is_file() else None
    ), []
    for name, node in named.items():
        if held is None or node not in model.tables:
            continue
        keys, values = (
            [
                x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
                for x in a.tolist()
            ]
            for a in model.tables[node].read()
        )
        want, got = dict(zip(map(str, keys), values)), held.get(name, {})
        if got != want:
            key = next(k for k in (*want, *got) if got.get(k) != want.get(k))
            detail = f"{path.name} gives {key!r:.100} {got.get(key)!r}, and TensorFlow {want.get(key)!r}"
            faults.append(
                Comparison("vocabulary", name, node, None, 0, False, detail=detail)
            )
    return faults
