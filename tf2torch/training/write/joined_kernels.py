"""Initialise TensorFlow 1's recurrent layers, which draw two of PyTorch's weights as one."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from tf2torch.modules.members import StoredTensor
from tf2torch.training.read.keras_initialisers import Initialiser
from tf2torch.training.write.parameters import only_moves

MOST_LINES = 3


def joined_lines(keys: Iterable[str]) -> list[str]:
    paths = sorted({key.rpartition(".")[0] for key in keys})
    if len(paths) <= MOST_LINES and not any(re.search(r"\.\d", path) for path in paths):
        return [f"glorot_over_input_and_state_(self.{path})" for path in paths]
    return [
        "for layer in self.modules():",
        "    if isinstance(layer, (nn.RNNBase, nn.RNNCellBase)):",
        "        glorot_over_input_and_state_(layer)",
    ]


def joined_kernels(
    stored: Sequence[StoredTensor], known: Mapping[str, Initialiser]
) -> set[str]:
    """The keys that `joined_lines` sets. None, unless they suit every recurrent layer."""
    by_key = {entry.key: entry for entry in stored}
    keys = set()
    for entry in stored:
        path, _, name = entry.key.rpartition(".")
        if entry.member.layer and name.startswith("weight_ih"):
            other = by_key[f"{path}.{name.replace('_ih', '_hh')}"]
            if not _are_one_glorot_draw(entry, other, known):
                return set()
            keys |= {entry.key, other.key}
    return keys


def _are_one_glorot_draw(
    first: StoredTensor, second: StoredTensor, known: Mapping[str, Initialiser]
) -> bool:
    weights = first.weight, second.weight
    sources = {source for weight in weights for source in weight.sources}
    if len(sources) != 1 or not all(map(only_moves, weights)):
        return False
    drawn = known.get(sources.pop().arguments[0])
    bound = math.sqrt(6 / (sum(first.weight.shape) + second.weight.shape[1]))
    if drawn is None or drawn.kind != "uniform":
        return False
    ends = -drawn.shift, drawn.shift + drawn.scale
    return all(math.isclose(end, bound, rel_tol=1e-4) for end in ends)
