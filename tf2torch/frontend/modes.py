"""Find the placeholders that switch training on, and those that hold dropout rates."""

from __future__ import annotations

import re

from tf2torch.frontend.dropout_sites import noise_behind
from tf2torch.frontend.mode_evidence import Evidence, Strength
from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.tfgraph.traits import (
    FEEDABLE,
    MERGES,
    SELECTS,
    SWITCHES,
    VARIABLES,
)

_SAME_RATE = (
    SWITCHES | MERGES | SELECTS | {"Identity", "IdentityN", "Cast", "Enter", "Mul"}
)
_LONGEST_RATE = 16  # ops between a placeholder and the noise that it meets
_MISLEADING_WORDS = frozenset({"no", "not", "mask", "idx", "indices"})
_TRAINING_WORD = re.compile(r"(is|if)?train(ing|mode|flag)?|(train|learning)?phase")
_INFERENCE_WORD = re.compile(r"(is|if)?(test(ing)?|infer(ence)?|eval(uation|uating)?)")


def _is_scalar(node: TfNode) -> bool:
    return not node.attrs.get("shape")


class Flags:
    """The scalars that select training behaviour, each with its value while training."""

    def __init__(self, conds: Conds) -> None:
        scalars = [
            node
            for node in conds.nodes.values()
            if node.op in FEEDABLE | VARIABLES and _is_scalar(node)
        ]
        named = {n.name for n in scalars if _named_polarity(n.name) is not None}
        self._votes = Evidence(conds, named).votes
        self.found = {
            Tensor(node.name): self.trains_when(Tensor(node.name))
            for node in scalars
            if self._is_flag(node, node.name in named)
        }

    def trains_when(self, flag: Tensor) -> bool:
        """Its name counts only where the structure leaves a doubt."""
        if sure := self._votes[Strength.SURE][flag]:
            return sure > 0
        named = _named_polarity(flag.node)
        return self._total(flag) >= 0 if named is None else named

    def belies_its_name(self, flag: Tensor) -> bool:
        return _named_polarity(flag.node) not in (None, self.trains_when(flag))

    def _total(self, flag: Tensor) -> int:
        return sum(votes[flag] for votes in self._votes.values())

    def _is_flag(self, node: TfNode, is_named: bool) -> bool:
        flag, is_bool = Tensor(node.name), node.attrs.get("dtype") == "bool"
        if is_bool and is_named:
            return True
        # A branch that merely holds a frozen network says nothing of training.
        total = self._total(flag)
        is_evident = total and (is_named or total != self._votes[Strength.FAINT][flag])
        return bool(is_evident) and (is_bool or node.op in FEEDABLE)


def _named_polarity(name: str) -> bool | None:
    """True for `isTraining`, False for `is_test`, None for `use_pretrained`."""
    words = [
        word.lower()
        for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name.rpartition("/")[2])
    ]
    trains = any(map(_TRAINING_WORD.fullmatch, words))
    infers = any(map(_INFERENCE_WORD.fullmatch, words))
    is_unclear = trains == infers or not _MISLEADING_WORDS.isdisjoint(words)
    return None if is_unclear else trains


def dropout_feeds(nodes: Nodes) -> dict[Tensor, bool]:
    """Each placeholder that sets a dropout, and whether it is a keep probability."""
    users = consumers(nodes)
    feeds = {}
    for node in nodes.values():
        if (
            node.op in FEEDABLE
            and node.attrs.get("dtype") in FLOATS
            and _is_scalar(node)
        ):
            keeps = _keeps(nodes, users, node)
            if keeps is not None:
                feeds[Tensor(node.name)] = keeps
    return feeds


def _keeps(nodes: Nodes, users: dict[str, list[TfNode]], feed: TfNode) -> bool | None:
    """Dropout compares its share with noise and divides by it. Exploration only compares."""
    compared: set[bool] = set()
    divided: set[bool] = set()
    level, seen = [(feed.name, False)], {feed.name}
    for _ in range(_LONGEST_RATE):
        following = []
        for name, complemented in level:
            for user in users[name]:
                is_last = bool(user.inputs) and user.inputs[-1].node == name
                if user.op in ("RealDiv", "Div", "Reciprocal") and is_last:
                    divided.add(not complemented)
                elif any(noise_behind(nodes, tensor) for tensor in user.inputs):
                    if user.op.startswith(("Add", "Less", "Greater")):
                        is_floor = user.op.startswith("Greater" if is_last else "Less")
                        compared.add(is_floor == complemented)
                elif user.name not in seen and (
                    user.op in _SAME_RATE or user.op == "Sub"
                ):
                    seen.add(user.name)
                    following.append((user.name, complemented != (user.op == "Sub")))
        level = following
    return min(compared & divided, default=None)
