"""The names that generated code already has a use for."""

from __future__ import annotations

import builtins
import functools
import keyword

from tf2torch.emit.definitions import STOCK_IMPORTS, definitions

# Listed, not read from the templates, so that a new helper renames no one's argument.
_FIRST_RELEASE = """
    self super range len int float bool max min abs zip list tuple enumerate reversed
    sum layer l I O math torch F nn Tensor NamedTuple ChainMap OrderedDict partial
    AlwaysDropout AvgPool1dSame AvgPool2dSame AvgPool3dSame ConcatConv2d Conv1dSame
    Conv2dSame Conv3dSame ConvTranspose1dSame ConvTranspose2dSame ConvTranspose3dSame
    FrozenBatchNorm1d FrozenBatchNorm2d FrozenBatchNorm3d InstanceNorm1d
    InstanceNorm2d InstanceNorm3d MaxPool1dSame MaxPool2dSame MaxPool3dSame UNWRITTEN
    batch_to_space box_kernel box_overlaps box_samples combined_non_max_suppression
    crop_and_resize crop_center cubic_kernel depth_to_space divide_no_nan
    extract_patches fake_quantize fractional_max_pool gather_batched gaussian_kernel
    in_top_k lanczos_kernel max_pool_with_argmax mirror_pad mitchell_kernel
    multiply_no_nan non_max_suppression or_blank pad_same reduce_segments resize_area
    resize_bicubic resize_bilinear_legacy resize_nearest resize_step reverse_sequences
    round_to_levels run_padded scale_and_translate shift_in soft_non_max_suppression
    softmax_cross_entropy space_to_batch space_to_depth stack_items straight_through
    top_k triangle_kernel unique_in_order unsupported_op with_batch_statistics
    with_item with_moving_statistics
"""


@functools.cache
def global_names() -> frozenset[str]:
    """What an argument, an output field or the module's class must not be called."""
    classes = (name for name in dir(builtins) if name[0].isupper())
    return frozenset({*keyword.kwlist, *classes, *_FIRST_RELEASE.split()})


@functools.cache
def all_global_names() -> frozenset[str]:
    """What a local variable or a block's class must not hide."""
    layers = (name for name, d in definitions().items() if ".layers." in d.module)
    return global_names() | {*STOCK_IMPORTS, *layers}
