"""Find the placeholders that switch training on, and those that hold dropout rates."""

from __future__ import annotations

import re
from collections import Counter

from tf2torch.frontend.conds import Conds
from tf2torch.frontend.nodes import Nodes, Tensor, TfNode, consumers
from tf2torch.frontend.walks import (
    ASSIGNMENTS,
    MERGES,
    PLACEHOLDERS,
    SWITCHES,
    VARIABLES,
    original,
)
from tf2torch.ir.dtypes import FLOATS

_FEEDS = PLACEHOLDERS | {"PlaceholderWithDefault"}
_SAME_TRUTH = ("ReadVariableOp", "Squeeze", "Cast", "Reshape")
_TRAINING_NAME = re.compile(r"train|phase", re.IGNORECASE)
_INFERENCE_NAME = re.compile(r"test|infer|eval", re.IGNORECASE)


def _is_scalar(node: TfNode) -> bool:
    return not node.attrs.get("shape")


def training_flags(nodes: Nodes, conds: Conds) -> dict[Tensor, bool]:
    """Each scalar that selects training behaviour, with its value while training."""
    votes = polarity_votes(nodes, conds)
    flags = {}
    for node in nodes.values():
        if node.op not in _FEEDS | VARIABLES or not _is_scalar(node):
            continue
        tensor, name = Tensor(node.name), node.name.rpartition("/")[2]
        is_bool = node.attrs.get("dtype") == "bool"
        if votes[tensor] and (is_bool or node.op in _FEEDS):
            flags[tensor] = votes[tensor] > 0
        elif is_bool and (_TRAINING_NAME.search(name) or _INFERENCE_NAME.search(name)):
            flags[tensor] = not _INFERENCE_NAME.search(name)
    return flags


def polarity_votes(nodes: Nodes, conds: Conds) -> Counter[Tensor]:
    """For each predicate's source, the evidence that true, rather than false, trains."""
    votes: Counter[Tensor] = Counter()
    for node in nodes.values():
        if node.op in MERGES:
            # The side that takes a stored statistic in place of a computed one is for eval.
            stored = [t for t in node.inputs if _is_statistic(nodes, t)]
            sides = [(conds.guard_of(t) - conds.guards[node.name], -1) for t in stored]
            sides = sides if len(stored) < len(node.inputs) else []
        else:
            sides = [(conds.guards[node.name], _trains(node))]
        for guard, weight in sides:
            for predicate, holds in guard:
                source, negated = _source(nodes, predicate)
                votes[source] += weight if holds != negated else -weight
    return votes


def _trains(node: TfNode) -> int:
    if node.op.startswith("FusedBatchNorm"):
        return 4 if node.attrs["is_training"] else -4
    return 4 if "Random" in node.op or node.op in ASSIGNMENTS else 0


def _is_statistic(nodes: Nodes, tensor: Tensor) -> bool:
    node = nodes[original(nodes, tensor, ("ReadVariableOp",)).node]
    if node.op == "Const" and (value := node.attrs.get("value")) is not None:
        return node.attrs.get("dtype") in FLOATS and bool(value.tensor_content)
    return node.op in VARIABLES


def _source(nodes: Nodes, predicate: Tensor) -> tuple[Tensor, bool]:
    negated = False
    while True:
        predicate = original(nodes, predicate, _SAME_TRUTH)
        node = nodes[predicate.node]
        if node.op != "LogicalNot" or not node.inputs:
            return predicate, negated
        predicate, negated = node.inputs[0], not negated


def dropout_feeds(nodes: Nodes) -> dict[Tensor, bool]:
    """Each placeholder that meets uniform noise, and whether it is a keep probability."""
    users = consumers(nodes)
    feeds = {}
    for node in nodes.values():
        if node.op in _FEEDS and node.attrs.get("dtype") in FLOATS and _is_scalar(node):
            keeps = _keeps(nodes, users, node)
            if keeps is not None:
                feeds[Tensor(node.name)] = keeps
    return feeds


def _keeps(nodes: Nodes, users: dict[str, list[TfNode]], feed: TfNode) -> bool | None:
    pending, seen = [(feed.name, False)], {feed.name}
    while pending:
        name, complemented = pending.pop()
        for user in users[name]:
            if any(_is_noise(nodes, tensor) for tensor in user.inputs):
                if user.op in ("Add", "AddV2", "Less", "GreaterEqual", "Greater"):
                    return user.op.startswith("Greater") == complemented
            elif user.name not in seen and (
                user.op in SWITCHES | MERGES | {"Identity", "Cast", "Enter", "Sub"}
            ):
                seen.add(user.name)
                pending.append((user.name, complemented != (user.op == "Sub")))
    return None


def _is_noise(nodes: Nodes, tensor: Tensor) -> bool:
    # tf.random.uniform scales and shifts the op's result.
    return (
        "RandomUniform"
        in nodes[original(nodes, tensor, ("Add", "AddV2", "Mul")).node].op
    )
