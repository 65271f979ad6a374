"""Refer, in a Trainer's source, to the parameters that hold TensorFlow's variables."""

from __future__ import annotations

import itertools
import keyword
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tf2torch.ir.weights import VIEWS, Weight
from tf2torch.modules.members import StoredTensor
from tf2torch.modules.names import Namespace
from tf2torch.ops.axes import inverse

_MOVES = (*VIEWS, "narrow", "blocks", "flip", "concat", "variable")
_SHIFTS = (*_MOVES, "+", "pad", "full", "literal")
_OPERATORS = {"+": "__add__", "-": "__sub__", "*": "__mul__", "**": "__pow__"}
_MEMBERS = "model net kept global_step loss step accumulate state_dict load_state_dict"
LARGEST_COMPUTED = 1 << 16
MOST_BLOCKS = 8


def only_moves(weight: Weight, steps: Collection[str] = _MOVES) -> bool:
    """Whether it holds elements of variables, and nothing else."""
    return weight.step in steps and all(
        only_moves(part, steps) for part in weight.operands
    )


def evaluate(weight: Weight, arrays: Mapping[str, Any]) -> Any:
    """What a weight is, given its sources by key."""
    from tf2torch.templates.weights import recipes

    if weight in weight.sources:
        return arrays[weight.arguments[0]]
    if (array := weight.array()) is not None:
        return array
    parts = [recipes.Recipe(partial(evaluate, w, arrays)) for w in weight.operands]
    step, arguments = weight.step, weight.arguments
    if step == "concat":
        return recipes.concat(arguments[0], *parts).evaluate({})
    if step == "tensorflow_op":
        return recipes.tensorflow_op(
            arguments[0], *parts, **dict(arguments[1])
        ).evaluate({})
    method = getattr(parts[0], _OPERATORS.get(step, step))
    return method(*parts[1:], *arguments).evaluate({})


def constant_blocks(
    weight: Weight, quarters: Sequence[Sequence[float]]
) -> list[float] | None:
    """The number in each of a weight's few equal blocks, given that in each source's quarters."""
    if not all(0 < each.size <= LARGEST_COMPUTED for each in (weight, *weight.sources)):
        return None
    arrays = {
        source.arguments[0]: np.take(
            own, np.arange(source.size) * 4 // source.size
        ).reshape(source.shape)
        for source, own in zip(weight.sources, quarters)
    }
    values = np.ravel(evaluate(weight, arrays))
    size = math.gcd(*(len(list(run)) for _, run in itertools.groupby(values)))
    blocks = values[::size]
    return (
        [float(f"{value:.7g}") for value in blocks]
        if len(blocks) <= MOST_BLOCKS
        else None
    )


def folded_blocks(weight: Weight) -> list[float] | None:
    """The constants that a weight adds to the equal blocks of its one variable."""
    is_whole = [source.size for source in weight.sources] == [weight.size]
    is_shifted = is_whole and only_moves(weight, _SHIFTS)
    return constant_blocks(weight, [[0] * 4]) if is_shifted else None


class Parameters:
    def __init__(self, stored: Sequence[StoredTensor]) -> None:
        tied: dict[object, StoredTensor] = {}
        for entry in stored:
            tied.setdefault(entry.weight if entry.trainable else entry.key, entry)
        self.entries = list(tied.values())
        self._by_variable: dict[str, list[StoredTensor]] = defaultdict(list)
        for entry in self.entries:
            for source in entry.weight.sources:
                self._by_variable[source.arguments[0]].append(entry)
        self._lists: dict[frozenset[str], str] = {}
        self._names = Namespace({*_MEMBERS.split(), *keyword.kwlist})
        self.setup: list[str] = []  # the constructor's lines for the lists in use
        self.numbers: dict[str, str] = {}  # the attributes that hold scalar variables

    def of_variable(self, key: str) -> list[StoredTensor]:
        return self._by_variable.get(key, [])

    def covering(self, key: str) -> list[str] | None:
        """The parameters that hold between them each element of a variable, once."""
        parts = self.of_variable(key)
        if not parts or not all(e.is_parameter and only_moves(e.weight) for e in parts):
            return None
        if any(len(entry.weight.sources) > 1 for entry in parts):
            return None
        whole = sum(e.weight.size for e in parts) == parts[0].weight.sources[0].size
        return [entry.key for entry in parts] if whole else None

    def unshifted(self, key: str) -> str | None:
        """A variable's elements, where its one parameter also holds a forget bias."""
        parts = self.of_variable(key)
        if len(parts) != 1 or not (blocks := folded_blocks(parts[0].weight)):
            return None
        held, column = self.one(parts[0].key, parts[0].is_parameter), [
            [x] for x in blocks
        ]
        return f"({held}.view({len(column)}, -1) - {held}.new_tensor({column}))"

    def one(self, key: str, is_parameter: bool = True) -> str:
        return f"self.net.get_{'parameter' if is_parameter else 'buffer'}({key!r})"

    def attribute(self, name: str) -> str:
        """A free name for an attribute of the Trainer."""
        return self._names.claim(name)

    def listed(self, keys: Collection[str], name: str) -> str:
        """An attribute of the Trainer that lists these parameters."""
        if (wanted := frozenset(keys)) not in self._lists:
            self._lists[wanted] = f"self.{self._names.claim(name)}"
            self.setup.append(f"{self._lists[wanted]} = {self._comprehension(wanted)}")
        return self._lists[wanted]

    def _comprehension(self, keys: frozenset[str]) -> str:
        every = [entry for entry in self.entries if entry.is_parameter]
        if not keys <= {entry.key for entry in every}:
            names = [entry.key for entry in self.entries if entry.key in keys]
            return f"[t for k, t in self.net.state_dict(keep_vars=True).items() if k in {names!r}]"
        tests = {
            "p.requires_grad": [e for e in every if e.trainable],
            "p.ndim > 1": [e for e in every if len(e.weight.shape) > 1],
        }
        for test, chosen in tests.items():
            if keys == {entry.key for entry in chosen}:
                return f"[p for p in self.net.parameters() if {test}]"
        names = [entry.key for entry in every if entry.key in keys]
        for depth in (1, 2):
            layers = dict.fromkeys(".".join(n.split(".")[:depth]) + "." for n in names)
            chosen = [e for e in every if e.key.startswith(tuple(layers))]
            if keys == {entry.key for entry in chosen} and len(layers) < len(names) > 3:
                test = f"name.startswith({tuple(layers) if len(layers) > 1 else min(layers)!r})"
                return f"[p for name, p in self.net.named_parameters() if {test}]"
        return f"[self.net.get_parameter(name) for name in {names!r}]"

    def view(self, weight: Weight) -> str | None:
        """A weight as a view of the tensor that holds its variable."""
        held = (
            e
            for source in weight.sources
            for e in self.of_variable(source.arguments[0])
        )
        entry = next((e for e in held if e.weight.base == weight.base), None)
        if entry is None:
            return None
        return self.one(entry.key, entry.is_parameter) + view_calls(entry, weight)


def view_calls(entry: StoredTensor, weight: Weight) -> str:
    """The methods that make `weight` of an entry with the same base."""
    viewed, stored = (
        Weight("held", (), (), entry.weight.shape, weight.dtype),
        entry.weight,
    )
    while stored.step in VIEWS:
        (operand,) = stored.operands
        is_permute = stored.step == "permute"
        undoing = inverse(stored.arguments) if is_permute else operand.shape
        viewed, stored = getattr(viewed, stored.step)(*undoing), operand
    for step in _views(weight):
        viewed = getattr(viewed, step.step)(*step.arguments)
    calls = (f".{step.step}({step.arguments})" for step in _views(viewed))
    return "".join(calls)


def _views(weight: Weight) -> list[Weight]:
    return [*_views(weight.operands[0]), weight] if weight.step in VIEWS else []
