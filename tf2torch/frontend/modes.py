"""Find the placeholders that switch training on, and those that hold dropout rates."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from tf2torch.frontend.constants import small_array
from tf2torch.ir.dtypes import FLOATS
from tf2torch.tfgraph.conds import Conds, Guard
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    FEEDABLE,
    MERGES,
    SWITCHES,
    UNIFORM_DRAWS,
    VARIABLES,
    is_random,
)
from tf2torch.tfgraph.walks import original

_SAME_TRUTH = ("ReadVariableOp", "Squeeze", "Cast", "Reshape")
_SELECTS = frozenset({"Select", "SelectV2"})
_SAME_RATE = (
    SWITCHES | MERGES | _SELECTS | {"Identity", "IdentityN", "Cast", "Enter", "Mul"}
)
_LONGEST_RATE = 16  # ops between a placeholder and the noise that it meets
_MISLEADING_WORDS = frozenset({"no", "not", "mask", "idx", "indices"})
_TRAINING_WORD = re.compile(r"(is|if)?train(ing|mode|flag)?|(train|learning)?phase")
_INFERENCE_WORD = re.compile(r"(is|if)?(test(ing)?|infer(ence)?|eval(uation|uating)?)")


def _is_scalar(node: TfNode) -> bool:
    return not node.attrs.get("shape")


def training_flags(nodes: Nodes, conds: Conds) -> dict[Tensor, bool]:
    """Each scalar that selects training behaviour, with its value while training."""
    votes = polarity_votes(nodes, conds)
    # A branch that merely holds a frozen network says nothing of training.
    decisive = polarity_votes(nodes, conds, counts_frozen_norms=False)
    flags = {}
    for node in nodes.values():
        if node.op not in FEEDABLE | VARIABLES or not _is_scalar(node):
            continue
        tensor, is_bool = Tensor(node.name), node.attrs.get("dtype") == "bool"
        named = _named_polarity(node.name)
        is_evident = votes[tensor] and (decisive[tensor] or named is not None)
        if is_bool and named is not None:
            flags[tensor] = named
        elif is_evident and (is_bool or node.op in FEEDABLE):
            flags[tensor] = votes[tensor] > 0
    return flags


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


def polarity_votes(
    nodes: Nodes, conds: Conds, counts_frozen_norms: bool = True
) -> Counter[Tensor]:
    """For each predicate's source, the evidence that true, rather than false, trains."""
    votes: Counter[Tensor] = Counter()
    sources: dict[Tensor, tuple[Tensor, bool]] = {}
    for node in nodes.values():
        if _trains(node) < 0 and not counts_frozen_norms:
            continue
        for guard, weight in _evidence(nodes, conds, node):
            for predicate, holds in guard:
                if predicate not in sources:
                    sources[predicate] = _source(nodes, predicate)
                source, negated = sources[predicate]
                votes[source] += weight if holds != negated else -weight
    return votes


def _evidence(nodes: Nodes, conds: Conds, node: TfNode) -> Iterator[tuple[Guard, int]]:
    """Conditions, each with how strongly this node says that they mean training."""
    if node.op in MERGES:
        sides = [(conds.guard_of(t) - conds.guards[node.name], t) for t in node.inputs]
    elif node.op in _SELECTS and len(node.inputs) == 3:
        condition, *choices = node.inputs
        sides = [
            (frozenset({(condition, holds)}), t)
            for holds, t in zip((True, False), choices)
        ]
    else:
        if weight := _trains(node):
            yield conds.guards[node.name], weight
        return
    # The side that takes a stored statistic in place of a computed one is for eval.
    stored = [guard for guard, tensor in sides if _is_statistic(nodes, tensor)]
    if len(stored) < len(sides):
        yield from ((guard, -1) for guard in stored)


def _trains(node: TfNode) -> int:
    if node.op.startswith("FusedBatchNorm"):
        return 4 if node.attrs["is_training"] else -4
    return 4 if is_random(node.op) or node.op in ASSIGNMENTS else 0


def _is_statistic(nodes: Nodes, tensor: Tensor) -> bool:
    node = nodes[original(nodes, tensor, ("ReadVariableOp", "ExpandDims")).node]
    if node.op == "Const" and (value := node.attrs.get("value")) is not None:
        return node.attrs.get("dtype") in FLOATS and bool(value.tensor_content)
    return node.op in VARIABLES


def _source(nodes: Nodes, predicate: Tensor) -> tuple[Tensor, bool]:
    """The tensor that decides a predicate, and whether it is true when that is false."""
    negated = False
    while True:
        predicate = original(nodes, predicate, _SAME_TRUTH)
        node = nodes[predicate.node]
        if (negates := _negates(nodes, node)) is None:
            return predicate, negated
        predicate, negated = node.inputs[0], negated != negates


def _negates(nodes: Nodes, node: TfNode) -> bool | None:
    """Whether a node turns its first input's truth around. None if it does more."""
    if node.op == "LogicalNot" and node.inputs:
        return True
    if node.op not in ("Equal", "NotEqual", "LogicalAnd") or len(node.inputs) != 2:
        return None
    other = small_array(nodes, node.inputs[1])
    if other is None or other.size != 1 or other.item() not in (0, 1):
        return None
    if node.op == "LogicalAnd":
        return False if other.item() else None
    # An integer that is compared with 0 is as often a counter as a flag.
    if (
        node.attrs.get("T") != "bool"
        and _named_polarity(original(nodes, node.inputs[0]).node) is None
    ):
        return None
    return bool(other.item()) != (node.op == "Equal")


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
                elif any(_is_noise(nodes, tensor) for tensor in user.inputs):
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


def _is_noise(nodes: Nodes, tensor: Tensor) -> bool:
    # tf.random.uniform scales and shifts the op's result.
    node = nodes[original(nodes, tensor).node]
    for ops in (("Add", "AddV2"), ("Mul",)):
        if node.op in ops and node.inputs:
            node = nodes[original(nodes, node.inputs[0]).node]
    return node.op in UNIFORM_DRAWS
