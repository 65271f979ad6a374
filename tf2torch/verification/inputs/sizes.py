"""Further sizes, for graphs whose faults show only at some."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tf2torch.contracts.record import Record
from tf2torch.tfgraph.nodes import Nodes, TfNode, consumers
from tf2torch.verification.samples import Sizes

SWEPT_SIZES = 48
LARGEST_SWEPT = 128
MOST_SWEPT_VALUES = 1 << 18
LONG_SEQUENCE = 70
SIZE_OPS = ("Shape", "ShapeN", "Size")
# Ops that do arithmetic on sizes, or move them about.
ARITHMETIC = frozenset(
    [
        "Add",
        "AddV2",
        "Sub",
        "Mul",
        "Div",
        "RealDiv",
        "FloorDiv",
        "FloorMod",
        "Maximum",
        "Minimum",
        "Neg",
        "Sqrt",
        "Pow",
        "Floor",
        "Ceil",
        "Round",
        "Rint",
        "Cast",
        "Identity",
        "IdentityN",
        "StridedSlice",
        "Slice",
        "Pack",
        "Unpack",
        "ConcatV2",
        "Gather",
        "GatherV2",
        "Reshape",
        "Squeeze",
        "ExpandDims",
        "Max",
        "Min",
        "Prod",
        "Range",
        "Select",
        "SelectV2",
        "Switch",
        "Merge",
        "Enter",
        "Reciprocal",
        "LinSpace",
    ]
)


def rounds_a_size(nodes: Nodes) -> bool:
    """Whether TensorFlow turns a size into a float, and that into a whole number."""
    users = consumers(nodes)

    def reached(starts: Iterable[TfNode]) -> set[TfNode]:
        seen = set(starts)
        pending = list(seen)
        while pending:
            for user in users[pending.pop().name]:
                if user.op in ARITHMETIC and user not in seen:
                    seen.add(user)
                    pending.append(user)
        return seen

    sizes = reached(node for node in nodes.values() if node.op in SIZE_OPS)
    floats = reached(node for node in sizes if _casts(node, "int", "float"))
    return any(
        node.op in ("Floor", "Ceil", "Round", "Rint") or _casts(node, "float", "int")
        for node in floats
    )


def _casts(node: TfNode, source: str, target: str) -> bool:
    return (
        node.op == "Cast"
        and source in node.attrs.get("SrcT", "")
        and target in node.attrs.get("DstT", "")
    )


def further_sizes(record: Record, nodes: Nodes, base: Sizes) -> Iterator[Sizes]:
    """Sizes that this graph calls for. TensorFlow may refuse some."""
    batches = {port.shape[0] for port in record.inputs if port.shape}
    names = [name for name in base if name not in batches]
    if not names:
        return

    def each(size: Callable[[int], int]) -> Sizes:
        return base | {name: size(base[name]) for name in names}

    if rounds_a_size(nodes):
        # Round-off decides where an exact result is whole. That is so for the side that
        # sets a scale at any size, for aspect ratios such as 3:4, and for round sizes.
        rng = np.random.default_rng(0)
        largest = min(LARGEST_SWEPT, math.floor(MOST_SWEPT_VALUES ** (1 / len(names))))
        for count in range(SWEPT_SIZES):
            if count % 4 == 0:
                unit = int(rng.integers(2, max(largest // 4, 3)))
                drawn = unit * rng.integers(1, 5, len(names))
            elif count % 4 == 1:
                drawn = 10 * rng.integers(1, max(largest // 10, 1) + 1, len(names))
            else:
                drawn = rng.integers(1, largest + 1, len(names))
            yield base | {
                name: int(size if size >= base[name] else size + base[name])
                for name, size in zip(names, drawn)
            }
    if any(map(_pads_by_parity, nodes.values())):
        yield each(lambda size: size + 1)
    if len(names) == 1 and any(node.op == "LoopCond" for node in nodes.values()):
        yield each(lambda size: size + LONG_SEQUENCE)


def _pads_by_parity(node: TfNode) -> bool:
    if "Conv" not in node.op and "Pool" not in node.op:
        return False
    strides = node.attrs.get("strides") or (1,)
    return node.attrs.get("padding") == "SAME" and max(strides) > 1
