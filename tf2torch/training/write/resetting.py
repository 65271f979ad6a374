"""Write the body of `reset_parameters`, which initialises a module as its graph did.

It is one loop over the parameters, with a branch for each initialiser that several of them
share, and then the exceptions: a line for each, or a loop over the keys of many alike.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tf2torch.ir.dtypes import FLOATS
from tf2torch.modules.members import StoredTensor
from tf2torch.training.read.keras_initialisers import Initialiser
from tf2torch.training.write.init_calls import ONES, ZEROS, Call, Calls, Statement
from tf2torch.training.write.joined_kernels import joined_kernels, joined_lines

LARGE_MODULE = 2_000_000  # values, past which drawing them takes noticeable time
# These two keep the search linear in the number of parameters.
MOST_BRANCHES, MOST_WORDS = 16, 24
FEWEST_LISTED = 4  # exceptions with one initialiser that are worth a loop
LONG_KEY = 48  # with which a call no longer fits on a line
_TYPED_LAYERS = ("nn.Linear", "nn.LSTMCell", "nn.GRUCell", "nn.RNNCell")


@dataclass
class _Tensor:
    entry: StoredTensor
    calls: Sequence[Call] | None  # each of them right; None where any will do
    given: Call | None  # by the constructor or the loop; None for PyTorch's own draw
    is_looped: bool = False
    is_set_later: bool = False  # by the lines for recurrent layers

    @property
    def is_right(self) -> bool:
        return self.calls is None or self.given in self.calls


@dataclass(frozen=True)
class _Test:
    source: str  # on `name` and `p`
    holds: Callable[[StoredTensor], bool]


_IS_KERNEL = _Test("p.ndim > 1", lambda entry: len(entry.weight.shape) > 1)


def _named(word: str) -> _Test:
    return _Test(f"{word!r} in name", lambda entry: word in entry.key)


def initialisation(
    stored: Sequence[StoredTensor], known: Mapping[str, Initialiser]
) -> tuple[list[str], list[str]]:
    """The method's lines, and notes on what was assumed."""
    calls = Calls(known, sum(entry.weight.size for entry in stored) > LARGE_MODULE)
    # `named_parameters` gives a tied parameter once, under its first name.
    distinct: dict[object, _Tensor] = {}
    joined = joined_kernels(stored, known)
    for entry in (entry for entry in stored if entry.weight.dtype in FLOATS):
        tensor = _Tensor(entry, calls.for_weight(entry.weight), _constructed(entry))
        if entry.key in joined:
            tensor.calls, tensor.is_set_later = None, True
        distinct.setdefault(entry.weight if entry.trainable else entry.key, tensor)
    tensors = list(distinct.values())
    parameters, explained = [t for t in tensors if t.entry.is_parameter], set[str]()
    lines = _loop(_branches(parameters), parameters, explained)
    exceptions: dict[Call, list[StoredTensor]] = {}
    for tensor in tensors:
        if tensor.calls and not tensor.is_right:
            # A formula that measures its tensor would spell a long key again.
            call = min(tensor.calls, key=lambda c: c[0].source.count("{0}") > 1)
            rest = call[1:] if call[:1] == tensor.given else call
            exceptions.setdefault(rest, []).append(tensor.entry)
    # The few go in the order of the keys, so that a layer's bias follows its weight.
    listed = {c: own for c, own in exceptions.items() if _are_many(own)}
    single = {
        e.key: (c, e) for c, own in exceptions.items() if c not in listed for e in own
    }
    for call, entries in listed.items():
        lines.append(f"for name in {[entry.key for entry in entries]}:")
        lines += _statements(call, "self.get_parameter(name)", explained, 4)
    for call, entry in filter(None, (single.get(t.entry.key) for t in tensors)):
        lines += _statements(call, _reference(entry), explained)
    return lines + joined_lines(joined), _notes(tensors)


def _are_many(entries: Sequence[StoredTensor]) -> bool:
    fewest = 2 if all(len(each.key) > LONG_KEY for each in entries) else FEWEST_LISTED
    return len(entries) >= fewest and all(each.is_parameter for each in entries)


def _loop(
    branches: Sequence[tuple[_Test, Call]],
    parameters: Sequence[_Tensor],
    explained: set[str],
) -> list[str]:
    runs = [
        (_any_of([test.source for test, _ in run]), call)
        for call, run in itertools.groupby(branches, lambda branch: branch[1])
    ]
    if len(runs) == 1 and all(tensor.is_looped for tensor in parameters):
        return [
            "for p in self.parameters():",
            *_statements(runs[0][1], "p", explained, 4),
        ]
    lines = ["for name, p in self.named_parameters():"] * bool(runs)
    if [test for test, _ in branches] == [_IS_KERNEL]:
        lines = ["for p in self.parameters():"]
    for index, (tests, call) in enumerate(runs):
        lines.append(f"    {'elif' if index else 'if'} {tests}:")
        lines += _statements(call, "p", explained, indent=8)
    return lines


def _any_of(tests: Sequence[str]) -> str:
    endings = [test.removeprefix("name.endswith(")[:-1] for test in tests]
    if tests[1:] and all(test.startswith("name.endswith(") for test in tests):
        return f"name.endswith(({', '.join(sorted(endings))}))"
    return " or ".join(tests)


def _constructed(entry: StoredTensor) -> Call | None:
    """What its constructor does, where a graph could ask for the same."""
    if (layer := entry.member.layer) is None:
        return None if entry.is_parameter else ZEROS  # so that it is set again
    if "Norm" in layer.kind:
        return ONES if entry.key.endswith(("weight", "running_var")) else ZEROS
    return (
        (Statement("nn.init.normal_({0})"),) if layer.kind == "nn.Embedding" else None
    )


def _branches(parameters: Sequence[_Tensor]) -> list[tuple[_Test, Call]]:
    """Each new branch goes before the others, and is the one that puts most tensors right.

    Biases come last, so that a layer's name can pick out its kernel.
    """
    branches: list[tuple[_Test, Call]] = []
    kernels = [tensor for tensor in parameters if "bias" not in tensor.entry.key]
    # A recurrent layer's tensors could otherwise be reached only by strings.
    is_wanted = any(t.entry.key.endswith("_l0") and t.calls for t in parameters)
    for counted in kernels, parameters:
        while len(branches) < MOST_BRANCHES:
            options = (_best_call(test, counted) for test in _tests(counted))
            gain, test, call = max(options, key=lambda option: option[0])
            # A branch takes two lines, and the loop a third.
            if gain < 2 + (not branches) and not (gain > 0 and is_wanted):
                break
            branches.insert(0, (test, call))
            for tensor in (each for each in parameters if test.holds(each.entry)):
                tensor.given, tensor.is_looped = call, True
    return branches


def _tests(tensors: Sequence[_Tensor]) -> Iterator[_Test]:
    """What may pick out the tensors that are still wrong, the most general first."""
    yield _IS_KERNEL
    yield from map(_named, ("bias", "weight_hh", "weight_ih", "bias_ih", "bias_hh"))
    wrong = (tensor.entry.key for tensor in tensors if not tensor.is_right)
    words = Counter(word for key in wrong for word in _words(key))
    yield from (_named(word) for word, _ in words.most_common(MOST_WORDS))
    # An Inception block's branches each have their own, in every block.
    endings = Counter(
        filter(None, (_ending(t.entry.key) for t in tensors if not t.is_right))
    )
    common = endings.most_common(MOST_WORDS)
    yield from (
        _ends_with(ending) for ending, count in common if count >= FEWEST_LISTED
    )
    # The first of stacked recurrent layers has inputs of another width.
    stacks = (t.entry.key.partition(".weight_ih_l1") for t in tensors if t.calls)
    firsts = dict.fromkeys(path for path, found, _ in stacks if found)
    yield from map(_in_first_layer, itertools.islice(firsts, MOST_WORDS))


def _ending(key: str) -> str:
    """For "mixed.branch_1.0.conv.weight", all from "branch_1" on."""
    found = re.search(r"\w+\.\d+\.\D[\w.]*$", key)
    return found[0] if found else ""


def _ends_with(ending: str) -> _Test:
    return _Test(f"name.endswith({ending!r})", lambda entry: entry.key.endswith(ending))


def _in_first_layer(path: str) -> _Test:
    start = f"{path}.weight"
    source = f"name.startswith({start!r}) and '_l0' in name"
    return _Test(
        source, lambda entry: entry.key.startswith(start) and "_l0" in entry.key
    )


def _words(key: str) -> list[str]:
    """For "blocks.0.fc1.weight": "blocks", "fc", "fc1" and "fc1.weight"."""
    *path, name = key.split(".")
    parts = (word for part in path for word in (re.sub(r"[\d_]+$", "", part), part))
    last = f"{path[-1]}.{name.partition('_')[0]}" if path else name
    return [word for word in dict.fromkeys([*parts, last]) if len(word) > 1]


def _best_call(test: _Test, tensors: Sequence[_Tensor]) -> tuple[int, _Test, Call]:
    """The call that suits most of what a test picks, and how many more it puts right."""
    picked = [tensor for tensor in tensors if test.holds(tensor.entry)]
    if test is not _IS_KERNEL and any(
        t.calls is None and len(t.entry.weight.shape) < 2 and "bias" not in t.entry.key
        for t in picked
    ):
        return 0, test, ZEROS  # it could zero a norm's scale
    suited = Counter(call for tensor in picked for call in tensor.calls or ())
    # Calls that count fans, or cut out a gate, raise on tensors of other shapes.
    safe = (c for c in suited if all(s.fits(t.entry.weight) for s in c for t in picked))
    call = max(
        itertools.islice(safe, MOST_WORDS), key=suited.__getitem__, default=ZEROS
    )
    right = sum(tensor.is_right for tensor in picked if tensor.calls)
    return suited[call] - right, test, call


def _statements(
    call: Call, tensor: str, explained: set[str], indent: int = 0
) -> list[str]:
    """A comment explains each number once."""
    lines = []
    for statement in call:
        if statement.comment and statement.comment not in explained:
            explained.add(statement.comment)
            lines.append(f"# {statement.comment}")
        lines.append(statement.source.format(tensor))
    return [" " * indent + line for line in lines]


def _reference(entry: StoredTensor) -> str:
    # Type checkers cannot see through a container's items, and take most biases to be optional.
    *path, name = entry.key.split(".")
    layer = entry.member.layer
    is_typed = name == "weight" or not layer or layer.kind in _TYPED_LAYERS
    if is_typed and not any(part.isdecimal() for part in path):
        return f"self.{entry.key}"
    return f"self.get_{'parameter' if entry.is_parameter else 'buffer'}({entry.key!r})"


def _notes(tensors: Sequence[_Tensor]) -> list[str]:
    parameters = [t for t in tensors if t.entry.is_parameter and t.entry.weight.sources]
    unknown = [
        tensor
        for tensor in parameters
        if tensor.calls is None and not tensor.is_set_later
    ]
    if not unknown:
        return []
    is_all = len(unknown) == len(parameters)
    which = "its parameters" if is_all else unknown[0].entry.key
    which += f" and {len(unknown) - 1} more" * (len(unknown) > 1 and not is_all)
    source = "like the other layers, or else " * any(t.is_looped for t in unknown)
    bare = ", or zero outside a layer" * any(
        t.entry.member.layer is None for t in unknown
    )
    note = (
        f"The file gives no initialiser that PyTorch has for {which}: "
        f"until weights are loaded they are {source}at PyTorch's defaults{bare}."
    )
    return [note]
