"""Further sizes, for graphs whose faults show only at some."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from tf2torch.contracts.record import Record
from tf2torch.tfgraph.nodes import Nodes, TfNode, consumers
from tf2torch.tfgraph.walks import original
from tf2torch.verification.samples import Sizes

SWEPT_SIZES = 48
LARGEST_SWEPT = 128
MOST_SWEPT_VALUES = 1 << 18
MOST_THRESHOLDS = 3
LONG_SEQUENCE = 70
SIZE_OPS = ("Shape", "ShapeN", "Size")
ROUNDINGS = ("Floor", "Ceil", "Round", "Rint")
CHOICES = ("Less", "LessEqual", "Greater", "GreaterEqual", "Maximum", "Minimum")
# Ops that do arithmetic on sizes, or move them about.
ARITHMETIC = {
    *ROUNDINGS,
    *CHOICES,
    *("Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "FloorDiv", "FloorMod", "Neg"),
    *("Sqrt", "Pow", "Reciprocal", "Cast", "Max", "Min", "Prod", "Range", "LinSpace"),
    *("Identity", "IdentityN", "StridedSlice", "Slice", "Pack", "Unpack", "ConcatV2"),
    *("Gather", "GatherV2", "Reshape", "Squeeze", "ExpandDims", "Select", "SelectV2"),
    *("Switch", "Merge", "Enter"),
}


class _SizeArithmetic:
    """What TensorFlow's own nodes compute from the sizes of tensors."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes, self._users = nodes, consumers(nodes)
        self._sizes = self._reached(n for n in nodes.values() if n.op in SIZE_OPS)
        self._choices = [
            n for n in nodes.values() if n.op in CHOICES and n in self._sizes
        ]

    def _reached(self, starts: Iterable[TfNode]) -> set[TfNode]:
        seen = set(starts)
        pending = list(seen)
        while pending:
            for user in self._users[pending.pop().name]:
                if user.op in ARITHMETIC and user not in seen:
                    seen.add(user)
                    pending.append(user)
        return seen

    def rounds_a_float(self) -> bool:
        floats = self._reached(n for n in self._sizes if _casts(n, "int", "float"))
        return any(n.op in ROUNDINGS or _casts(n, "float", "int") for n in floats)

    def compares_two_sizes(self) -> bool:
        return any(
            all(self._nodes[tensor.node] in self._sizes for tensor in node.inputs)
            for node in self._choices
        )

    def thresholds(self) -> list[int]:
        """The numbers that a size is compared with, as in `if length > 100`."""
        from tensorflow import make_ndarray

        operands = (original(self._nodes, t) for n in self._choices for t in n.inputs)
        constants = (self._nodes[tensor.node] for tensor in operands)
        scalars = (
            make_ndarray(node.attrs["value"])
            for node in constants
            if node.op == "Const"
            and node.attrs["dtype"] in ("int32", "int64")
            and not node.attrs["value"].tensor_shape.dim
        )
        return sorted({int(number) for number in scalars if number > 2})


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
    has_loop = any(node.op == "LoopCond" for node in nodes.values())
    is_flat = all(len(p.shape or ()) <= 2 and p.limit is None for p in record.inputs)
    if not names and has_loop and is_flat and record.freed_batch is None:
        names = list(base)  # the loop may run over the first axis
    if not names:
        return
    arithmetic = _SizeArithmetic(nodes)
    largest = math.floor(MOST_SWEPT_VALUES ** (1 / max(len(names), 2)))
    if arithmetic.rounds_a_float():
        yield from _swept(base, names, min(largest, LARGEST_SWEPT))
    for threshold in [n for n in arithmetic.thresholds() if n <= largest][
        :MOST_THRESHOLDS
    ]:
        for size in (threshold - 1, threshold, threshold + 1):
            yield base | dict.fromkeys(names, size)
    if arithmetic.compares_two_sizes() and len(names) > 1:
        yield from (base | {name: 3 * base[name]} for name in names[:3])
    if any(map(_pads_by_parity, nodes.values())):
        yield base | {name: base[name] + 1 for name in names}
    if has_loop and len(names) <= 2:
        yield base | {name: base[name] + LONG_SEQUENCE for name in names}


def _swept(base: Sizes, names: list[str], largest: int) -> Iterator[Sizes]:
    """Round-off decides where an exact result is whole.

    That is so for the side that sets a scale, for aspect ratios such as 3:4, and for round sizes.
    """
    rng = np.random.default_rng(0)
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


def _pads_by_parity(node: TfNode) -> bool:
    if "Conv" not in node.op and "Pool" not in node.op:
        return False
    strides = node.attrs.get("strides") or (1,)
    return node.attrs.get("padding") == "SAME" and max(strides) > 1
