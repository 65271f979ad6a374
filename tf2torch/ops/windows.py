"""The geometry that convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, TypeAlias, TypeVar

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.symbols import Dim, ceil_divide, maximum
from tf2torch.ops.registry import TfOp

T = TypeVar("T")
SAME_IN_3D = (
    "In 3-D, SAME pads as documented. Without oneDNN, TensorFlow shifts a window that "
    "is two or more shorter than its stride."
)
MOST_STEP = 2**20
Pads: TypeAlias = tuple[tuple[int, int], ...]  # before and after each spatial axis
Padding: TypeAlias = Pads | Literal["same"]


def is_channels_last(tf: TfOp) -> bool:
    data_format = tf.attrs.get("data_format", "NHWC")
    if "VECT" in data_format:
        raise Unsupported(f"its data format is {data_format}")
    return not data_format.startswith(("NC", "CHANNELS_FIRST"))


def spatial_part(tf: TfOp, per_axis: Sequence[T], neutral: T) -> tuple[T, ...]:
    """The spatial entries of an attribute that also lists the batch and the channels."""
    batch, *spatial = per_axis
    channel = spatial.pop(-1 if is_channels_last(tf) else 0)
    if batch != neutral or channel != neutral:
        raise Unsupported("it strides, dilates or pads the batch or the channels")
    return tuple(spatial)


def steps(tf: TfOp, per_axis: Sequence[int]) -> tuple[int, ...]:
    """The spatial entries of a window, of strides or of dilations."""
    if not all(0 < step <= MOST_STEP for step in per_axis):
        raise Unsupported(f"a window, stride or dilation is not in 1..{MOST_STEP:,}")
    return spatial_part(tf, per_axis, 1)


def padding_of(tf: TfOp, rank: int) -> Padding:
    if tf.attrs["padding"] == "EXPLICIT":
        flat = tf.attrs["explicit_paddings"]
        return spatial_part(tf, list(zip(flat[::2], flat[1::2])), (0, 0))
    return "same" if tf.attrs["padding"] == "SAME" else unpadded(rank)


def unpadded(rank: int) -> Pads:
    return ((0, 0),) * rank


def extents(kernel: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    return tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation))


def output_sizes(
    sizes: Sequence[Dim], extent: Sequence[int], stride: Sequence[int], padding: Padding
) -> list[Dim]:
    if padding == "same":
        return [ceil_divide(size, step) for size, step in zip(sizes, stride)]
    axes = zip(sizes, extent, stride, padding)
    return [(size + sum(pads) - reach) // step + 1 for size, reach, step, pads in axes]


def same_total(size: Dim, extent: int, stride: int) -> Dim:
    """How much SAME pads one axis in all. The smaller half goes first."""
    if extent == 1:
        return 0
    total = (ceil_divide(size, stride) - 1) * stride + extent - size
    return total if extent >= stride else maximum(total, 0)


def telling_sizes(size: Dim, stride: int) -> Sequence[int]:
    """One size for each way in which SAME can pad an axis of `size`."""
    if isinstance(size, int):
        return [size]
    remainder = size % stride
    if isinstance(remainder, int):
        return [remainder or stride]
    return range(1, stride + 1)


def fixed_pads(
    sizes: Sequence[Dim], extent: Sequence[int], stride: Sequence[int], padding: Padding
) -> Pads | None:
    """The padding in numbers, unless it depends on sizes that are free."""
    if padding != "same":
        return padding
    totals = [same_total(*axis) for axis in zip(sizes, extent, stride)]
    known = [total for total in totals if isinstance(total, int)]
    return (
        tuple((t // 2, t - t // 2) for t in known)
        if len(known) == len(totals)
        else None
    )


def collapsed(per_axis: Sequence[T]) -> T | tuple[T, ...]:
    """One number for all axes where they agree, as torch's layers take it."""
    return per_axis[0] if len(set(per_axis)) == 1 else tuple(per_axis)


def last_axis_first(pads: Sequence[Sequence[T]]) -> tuple[T, ...]:
    """Pairs in the order that F.pad takes them."""
    return tuple(amount for pair in reversed(pads) for amount in pair)
