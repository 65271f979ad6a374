"""Write the body of `reset_parameters`, which initialises a module as its graph did."""

from __future__ import annotations

import functools
import importlib
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tf2torch.emit.definitions import definitions
from tf2torch.ir.dtypes import FLOATS
from tf2torch.modules.members import StoredTensor
from tf2torch.training.read.keras_initialisers import Initialiser
from tf2torch.training.write.init_calls import ONES, ZEROS, Call, calls_for

UNSET: Call = ()
LARGE_MODULE = 2_000_000  # values, past which drawing them takes noticeable time


@dataclass(frozen=True)
class _Tensor:
    entry: StoredTensor
    layer: str | None  # the class that a loop over the modules finds it by
    name: str  # within that class
    calls: Sequence[Call] | None  # each of them right; None where any will do

    @property
    def default(self) -> Call | None:
        """What its constructor does, where a graph could ask for the same."""
        if self.entry.member.layer is None:
            return ZEROS
        if "Norm" in (self.layer or ""):
            return ONES if self.name in ("weight", "running_var") else ZEROS
        return ("nn.init.normal_({0})",) if self.layer == "nn.Embedding" else None

    def accepts(self, call: Call) -> bool:
        return self.calls is None or (call or self.default) in self.calls


def initialisation(
    stored: Sequence[StoredTensor], known: Mapping[str, Initialiser]
) -> tuple[list[str], list[str]]:
    """The method's lines, and notes on what was assumed."""
    tensors = [
        _Tensor(
            entry,
            _stock_class(entry),
            entry.key.rpartition(".")[2],
            calls_for(entry.weight, known),
        )
        for entry in stored
        if entry.weight.dtype in FLOATS
    ]
    columns: dict[tuple[str, str], list[_Tensor]] = defaultdict(list)
    for tensor in tensors:
        if tensor.layer and tensor.name in ("weight", "bias"):
            columns[tensor.layer, tensor.name].append(tensor)
    usual = _usual_calls(columns)
    exceptions: dict[Call, list[StoredTensor]] = defaultdict(list)
    for tensor in tensors:
        if tensor.calls and not tensor.accepts(
            usual.get((tensor.layer or "", tensor.name), UNSET)
        ):
            shared = (call for call in tensor.calls if call in exceptions)
            exceptions[next(shared, tensor.calls[0])].append(tensor.entry)
    lines = _loop(usual, columns)
    lines += _exception_lines(exceptions, stored)
    if sum(entry.weight.size for entry in stored) > LARGE_MODULE:
        lines = [
            line.replace("nn.init.trunc_normal_", "quick_trunc_normal_")
            for line in lines
        ]
    return lines, _notes(tensors, usual)


def _stock_class(entry: StoredTensor) -> str | None:
    """The torch.nn class that the entry's layer is, or is a subclass of."""
    layer = entry.member.layer
    if layer is None or any("." in key for key in layer.parameters):
        return None
    if layer.kind.startswith("nn."):
        return layer.kind
    own = getattr(importlib.import_module(definitions()[layer.kind].module), layer.kind)
    stock = next(base for base in own.__mro__ if base.__module__.startswith("torch."))
    return None if stock.__name__ == "Module" else f"nn.{stock.__name__}"


def _usual_calls(
    columns: Mapping[tuple[str, str], list[_Tensor]],
) -> dict[tuple[str, str], Call]:
    """For each kind of tensor, the call that suits most, and of those what suits other kinds."""
    overall = Counter(
        c for column in columns.values() for t in column for c in t.calls or ()
    )
    usual = {}
    for key, column in columns.items():
        # A call of several lines sets a gate's share, which other layers do not have.
        own = Counter[Call](c for t in column for c in t.calls or () if len(c) == 1)
        best = max(own, key=lambda call: (own[call], overall[call]), default=UNSET)
        at_default = sum(tensor.accepts(UNSET) for tensor in column if tensor.calls)
        # One tensor alone is shorter on a line of its own, unless its layer is looped over.
        is_common = overall[best] > 1 or (key[0], "weight") in usual
        if own[best] > at_default and is_common:
            usual[key] = best
    return usual


def _loop(
    usual: Mapping[tuple[str, str], Call],
    columns: Mapping[tuple[str, str], list[_Tensor]],
) -> list[str]:
    by_layer: dict[str, dict[str, Call]] = defaultdict(dict)
    for (layer, name), call in usual.items():
        by_layer[layer][name] = call
    branches: list[tuple[dict[str, Call], list[str]]] = []
    # A class that never has a bias can share the branch of one that has.
    for layer, calls in sorted(by_layer.items(), key=lambda item: -len(item[1])):
        for others, layers in branches:
            may_lack = "Conv" in layer or layer == "nn.Linear"
            absent = may_lack and (layer, "bias") not in columns
            if others == calls or (absent and others.get("weight") == calls["weight"]):
                layers.append(layer)
                break
        else:
            branches.append((calls, [layer]))
    lines = ["for m in self.modules():"] * bool(branches)
    for position, (calls, layers) in enumerate(branches):
        lines.append(
            f"    {'elif' if position else 'if'} isinstance(m, {' | '.join(sorted(layers))}):"
        )
        lines += [
            f"        {line.format('m.weight')}" for line in calls.get("weight", ())
        ]
        lines += ["        if m.bias is not None:"] * ("bias" in calls)
        lines += [
            f"            {line.format('m.bias')}" for line in calls.get("bias", ())
        ]
    return lines


def _exception_lines(
    exceptions: Mapping[Call, Sequence[StoredTensor]], stored: Sequence[StoredTensor]
) -> list[str]:
    """One loop for the parameters that part of their name picks out, then the rest."""
    keys = [entry.key for entry in stored if entry.is_parameter]
    holding = functools.cache(lambda part: {key for key in keys if part in key})
    is_alone = sum(map(len, exceptions.values())) == 1
    branches: list[str] = []
    rest: list[str] = []
    for call, entries in exceptions.items():
        own = {entry.key for entry in entries}
        parts, left = list[str](), list[StoredTensor]()
        for entry in entries:
            if any(part in entry.key for part in parts):
                continue
            picks = (p for p in _name_parts(entry) if holding(p) <= own)
            if (part := next(picks, None)) and not is_alone:
                parts.append(part)
            else:
                left.append(entry)
        if parts:
            test = " or ".join(f"{part!r} in name" for part in parts)
            branches.append(f"    {'elif' if branches else 'if'} {test}:")
            branches += [f"        {line.format('p')}" for line in call]
        rest += _explicit(call, left)
    loop = ["for name, p in self.named_parameters():"] * bool(branches)
    return loop + branches + rest


def _name_parts(entry: StoredTensor) -> list[str]:
    """What may pick out a parameter and its like, the most general first."""
    path, _, name = entry.key.rpartition(".")
    if not entry.is_parameter:
        return []
    if kind := re.match(r"(weight|bias)_[ih]h", name):
        return [kind[1], kind[0], f"{path}.{kind[1]}", f"{path}.{kind[0]}"]
    # In a list of blocks, the same attribute of each.
    inner = re.search(r"\.\d+(\.\D.*)", entry.key)
    return [inner[1]] if inner else []


def _explicit(call: Call, entries: Sequence[StoredTensor]) -> list[str]:
    if len(entries) < 4 or not all(entry.is_parameter for entry in entries):
        return [line.format(_reference(entry)) for entry in entries for line in call]
    keys = [entry.key for entry in entries]
    lines = [f"for p in map(self.get_parameter, {keys!r}):"]
    return lines + [f"    {line.format('p')}" for line in call]


def _reference(entry: StoredTensor) -> str:
    # Type checkers cannot see through a container's items, and take most biases to be optional.
    *path, name = entry.key.split(".")
    layer = entry.member.layer
    is_typed = name == "weight" or not layer or layer.kind == "nn.Linear"
    if is_typed and not any(part.isdecimal() for part in path):
        return f"self.{entry.key}"
    return f"self.get_{'parameter' if entry.is_parameter else 'buffer'}({entry.key!r})"


def _notes(
    tensors: Sequence[_Tensor], usual: Mapping[tuple[str, str], Call]
) -> list[str]:
    parameters = [t for t in tensors if t.entry.is_parameter and t.entry.weight.sources]
    unknown = [tensor for tensor in parameters if tensor.calls is None]
    if not unknown:
        return []
    which = "its parameters" if unknown == parameters else unknown[0].entry.key
    which += f" and {len(unknown) - 1} more" * (1 < len(unknown) < len(parameters))
    source = "like the other layers, or else " * any(
        (t.layer, t.name) in usual for t in unknown
    )
    bare = ", or zero outside a layer" * any(
        t.entry.member.layer is None for t in unknown
    )
    note = (
        f"The file gives no initialiser that PyTorch has for {which}: "
        f"until weights are loaded they are {source}at PyTorch's defaults{bare}."
    )
    return [note]
