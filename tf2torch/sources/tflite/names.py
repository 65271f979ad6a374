"""Recover the author's names from those that a converter leaves on tensors.

A tensor is named after every node that was fused into it, apart by semicolons.
"""

from __future__ import annotations

import re

_MADE_UP = re.compile(r"(arith|std|tfl|tf)\.\w+|Const\w*|unknown\w*|\d*")
_CALLS = re.compile(r"(Stateful)?PartitionedCall(_\d+)?/")
_NUMBERED_TWICE = re.compile(
    r"(?:(?<=_\d)|(?<=_\d\d))_[12](?=/)"
)  # as Keras 3's dense_3_1
_ARITHMETIC = re.compile(
    r"(/(ReadVariableOp|BiasAdd|batchnorm|Cast|Reshape|[Mm]ul|[Aa]dd)(_\d+)?)+$"
)
# What follows the layer's scope in the name of its weight, or of its main node.
_WITHIN_LAYER = re.compile(
    r"/(Conv[123]D(?!_\d+[a-z_/])|conv[123]d_transpose|convolution|depthwise(?!_\w)|MatMul"
    r"|Tensordot|[Ee]insum(?!_dense)|separable_conv[12]d|embedding_lookup|conv1d(?=\d*$)|[Kk]ernel|weights"
    r"|(depth|point)wise_(weights|kernel)|embeddings(?=$|/Read)|[Aa]lpha)[^/]*(/[^/]*)?$"
)


def tensor_name(name: str) -> str:
    return name.partition(";")[0] or "tensor"


def layer_scope(weight: str, result: str, stock: str) -> str:
    """The scope of the layer that has this weight and this result, or else `stock`."""
    # A shared bias lends its other users' names to a result, ahead of the layer's own.
    names = [*weight.split(";"), *reversed(result.split(";"))]
    names = [_CALLS.sub("", name) for name in names if not _MADE_UP.fullmatch(name)]
    names = [_NUMBERED_TWICE.sub("", name) for name in names]
    for name in names:
        if ends := list(re.finditer(f"(?={_WITHIN_LAYER.pattern})", name)):
            return (
                name[: ends[-1].start()]
                .removesuffix("/Tensordot")
                .removesuffix("/einsum")
                or stock
            )
    scopes = (_ARITHMETIC.sub("", name.rpartition("/")[0]) for name in names)
    return next(filter(None, scopes), stock)
