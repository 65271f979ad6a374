"""Inputs that random values never give: padded rows, and those that tip a cond."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.record import Port, Record
from tf2torch.tfgraph.nodes import Nodes, Tensor, consumers
from tf2torch.tfgraph.traits import MEASURES, SWITCHES
from tf2torch.tfgraph.walks import original
from tf2torch.verification.observations import Inputs

EQUALITIES = ("Equal", "NotEqual")
# Ops between an input and the test that makes a mask of it.
KEEP_PADDING = {
    *("Identity", "IdentityN", "Cast", "Reshape", "ExpandDims", "Squeeze"),
    *("Abs", "Max", "Sum", "StridedSlice"),
}
# By op, the position of the operand that authors fill with one-hot rows.
TAKE_ONE_HOT = {"SoftmaxCrossEntropyWithLogits": 1, "ArgMax": 0}


def padded_inputs(
    record: Record, nodes: Nodes, fed: list[str], inputs: Inputs
) -> Iterator[tuple[str, Inputs]]:
    """The inputs with their last steps padded, their first, then a whole row.

    `fed` names their nodes.
    """
    fills = [
        _padding_value(port, nodes, name) if value.ndim > 1 and value.size else None
        for port, name, value in zip(record.inputs, fed, inputs)
    ]
    if all(fill is None for fill in fills):
        return
    for label, at_end in (("padded at the end", True), ("padded at the start", False)):
        yield label, [
            value if fill is None else _padded(value, fill, at_end)
            for value, fill in zip(inputs, fills)
        ]
    emptied = [value.copy() for value in inputs]
    for value, fill in zip(emptied, fills):
        if fill is not None and len(value) > 1:
            value[-1] = fill
    if not all(map(np.array_equal, emptied, inputs)):
        yield "one row all padding", emptied


def takes_one_hot_rows(nodes: Nodes, fed: list[str]) -> bool:
    through = ("Cast", "Reshape", "StopGradient")
    return any(
        original(nodes, node.inputs[TAKE_ONE_HOT[node.op]], through).node in fed
        for node in nodes.values()
        if len(node.inputs) > TAKE_ONE_HOT.get(node.op, len(node.inputs))
    )


def _padding_value(port: Port, nodes: Nodes, name: str) -> Any:
    """What the graph takes for padding in one input, or None."""
    from tensorflow import make_ndarray

    users = consumers(nodes)
    names = {name} & users.keys()
    pending = list(names)
    while pending:
        for user in users[pending.pop()]:
            if user.op in EQUALITIES:
                for other in (nodes[tensor.node] for tensor in user.inputs):
                    if (
                        other.op == "Const"
                        and not other.attrs["value"].tensor_shape.dim
                    ):
                        return _if_valid(make_ndarray(other.attrs["value"]), port)
            elif user.op == "Sign":
                return 0
            elif user.op in KEEP_PADDING and user.name not in names:
                names.add(user.name)
                pending.append(user.name)
    is_mask = port.dtype == "bool" or "mask" in port.name
    return 0 if is_mask or ("int" in port.dtype and port.dtype != "uint8") else None


def _if_valid(fill: NDArray[Any], port: Port) -> Any:
    return fill if fill.dtype.kind in "biuf" else None


def _padded(value: NDArray[Any], fill: Any, at_end: bool) -> NDArray[Any]:
    """Rows lose different numbers of steps, and each keeps at least one."""
    value, steps = value.copy(), value.shape[1]
    if is_mask := set(np.unique(value)) <= {0, 1}:
        value[...] = not fill
    for row in range(len(value)):
        lost = min(max(steps // (row + 2), 1), steps - 1)
        gone = slice(steps - lost, None) if at_end else slice(lost)
        value[row, gone] = fill
        if is_mask and value.shape[-1] == steps:  # an attention mask hides keys too
            value[row, ..., gone] = fill
    return value


def data_predicates(nodes: Nodes, fed: list[str]) -> list[Tensor]:
    """The predicates of conds that depend on the values of the inputs."""
    users = consumers(nodes)
    seen = set(fed) & users.keys()
    pending = list(seen)
    while pending:
        for user in users[pending.pop()]:
            if user.op not in MEASURES and user.name not in seen:
                seen.add(user.name)
                pending.append(user.name)
    found = (
        node.inputs[1]
        for node in nodes.values()
        if node.op in SWITCHES and len(node.inputs) == 2
    )
    return [
        predicate
        for predicate in dict.fromkeys(found)
        if predicate.node in seen and nodes[predicate.node].op != "LoopCond"
    ]


def tipping_inputs(inputs: Inputs) -> Iterator[tuple[str, Inputs]]:
    """Changes of sign and size that usual predicates tell apart."""
    changes: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
        "negated": lambda x: -x,
        "all positive": lambda x: 10 * np.abs(x),
        "all negative": lambda x: -10 * np.abs(x),
        "near zero": lambda x: x / 100,
        "large": lambda x: 300 * np.abs(x),
        "zero": np.zeros_like,
    }
    for label, change in changes.items():
        if any(x.dtype.kind == "f" for x in inputs):
            yield label, [
                np.asarray(change(x), x.dtype) if x.dtype.kind == "f" else x
                for x in inputs
            ]
    if any(x.dtype.kind in "iu" and x.size == 1 for x in inputs):
        for number in (0, 1, 2, 10):
            yield f"counts of {number}", [
                np.full_like(x, number) if x.dtype.kind in "iu" and x.size == 1 else x
                for x in inputs
            ]
    if any(x.dtype == bool for x in inputs):
        yield "flags flipped", [
            np.asarray(~x) if x.dtype == bool else x for x in inputs
        ]
