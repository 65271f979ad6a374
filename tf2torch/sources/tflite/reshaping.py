"""Reshapes and slices.

With a batch of 1, the converter loses sight of the batch axis. These ops are given
spellings that mean the same there, and that let the frontend prove that any batch will do.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf2torch.sources.tflite.calls import Call, translates
from tf2torch.sources.tflite.nodes import Body, Operand
from tf2torch.sources.tflite.tensors import numbers


@translates("RESHAPE")
def reshape(call: Call) -> Operand:
    tf, x = call.tf, call[0]
    if call.has(1) and len(call.tensor(1).shape) == 1:
        if (array := call.array(1)) is None:
            return tf("Reshape", x, call[1])
        sizes = array.tolist()
    else:
        sizes = numbers(call.option("newShape", None))
        sizes = [] if sizes == [0] else sizes  # as old files spell a scalar
    if not call.subgraph.follows_batch(call.tensor(0)) or min(sizes, default=0) < 1:
        return tf("Reshape", x, sizes)
    before = list(call.tensor(0).shape)
    maker = call.subgraph.producers.get(call.tensor(0))
    users = call.subgraph.users[call.outputs[0]]
    is_swap = 1 in before[:2] and before != sizes == [*before[1::-1], *before[2:]]
    if (
        _is_time_major(sizes)
        and before[0] == 1
        and (is_swap or any(map(_loops, users)))
    ):
        return _swapped(tf, tf("Reshape", x, [1, sizes[0], *sizes[2:]]), len(sizes))
    if _is_time_major(before) and sizes[0] == 1 and (is_swap or _loops(maker)):
        return tf("Reshape", _swapped(tf, x, len(before)), sizes)
    is_merged = before[0] != 1 or sizes[0] != 1
    return tf("Reshape", x, [-1, *sizes[1:]] if is_merged else sizes)


def _is_time_major(sizes: Sequence[int | None]) -> bool:
    return len(sizes) > 2 and sizes[0] != sizes[1] == 1


def _loops(call: Call | None) -> bool:
    return call is not None and call.kind.endswith(
        ("WHILE", "LSTM", "RNN", "REVERSE_V2")
    )


def _swapped(tf: Body, x: Operand, rank: int) -> Operand:
    return tf("Transpose", x, [1, 0, *range(2, rank)])


def _is_whole_batch(call: Call, start: Any, stop: Any) -> bool:
    """Whether a slice takes 0:1 of a first axis of size 1."""
    x = call.tensor(0)
    is_known = start is not None and stop is not None and start.size * stop.size > 0
    return bool(
        is_known
        and call.subgraph.follows_batch(x)
        and (x.shape[0], start.flat[0], stop.flat[0]) == (1, 0, 1)
    )


@translates("SLICE")
def slice_by_size(call: Call) -> Operand:
    start, sizes = call.array(1), call.array(2)
    if not _is_whole_batch(call, start, sizes):
        return call.tf("Slice", *call.operands)
    return call.tf("Slice", call[0], start, np.r_[-1, sizes[1:]])


@translates("STRIDED_SLICE")
def strided_slice(call: Call) -> Operand:
    x, start, stop, steps = call.operands
    masks = {
        f"{word}_mask": call.option(f"{option}Mask")
        for word, option in (
            *((word, word) for word in ("begin", "end", "ellipsis")),
            ("new_axis", "newAxis"),
            ("shrink_axis", "shrinkAxis"),
        )
    }
    if call.option("offset"):
        stop = call.tf("AddV2", start, stop)
    is_plain = not any(
        masks[f"{m}_mask"] & 1 for m in ("ellipsis", "new_axis", "shrink_axis")
    )
    if is_plain and _is_whole_batch(call, call.array(1), call.array(2)):
        masks["end_mask"] |= int(call.array(3) is not None and call.array(3)[0] == 1)
    return call.tf("StridedSlice", x, start, stop, steps, **masks)


@translates("DYNAMIC_UPDATE_SLICE")
def update_slice(call: Call) -> Operand:
    tf, (x, part, start) = call.tf, call.operands
    sizes = tf("Shape", part)
    last = tf("Sub", tf("Shape", x), sizes)
    start = tf.clamp(tf("Cast", start, DstT="int32"), 0, last)
    steps = [1] * len(call.tensor(0).shape)
    return tf(
        "TensorStridedSliceUpdate", x, start, tf("AddV2", start, sizes), steps, part
    )
