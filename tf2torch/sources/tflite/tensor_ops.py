"""The ops that have a counterpart in TensorFlow, or nearly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.tflite.calls import Call, translates
from tf2torch.sources.tflite.nodes import Operand
from tf2torch.sources.tflite.norms import layer_norm, learnt_role
from tf2torch.tfgraph.nodes import attr_kinds

# Each row: the op, TensorFlow's op on the same operands, and its attributes. An
# attribute is an option of the op, or `#n`, the dtype of its result n.
_ROWS = """
ABS Abs | ATAN2 Atan2 | BITWISE_XOR BitwiseXor | CEIL Ceil | COS Cos
ELU Elu | EQUAL Equal | EXP Exp | FLOOR Floor | FLOOR_DIV FloorDiv | FLOOR_MOD FloorMod
GREATER Greater | GREATER_EQUAL GreaterEqual | LESS Less | LESS_EQUAL LessEqual | LOG Log
LOGICAL_AND LogicalAnd | LOGICAL_NOT LogicalNot | LOGICAL_OR LogicalOr | LOGISTIC Sigmoid
LOG_SOFTMAX LogSoftmax | MAXIMUM Maximum | MINIMUM Minimum | NEG Neg
NOT_EQUAL NotEqual | POW Pow | RELU Relu | RELU6 Relu6 | RIGHT_SHIFT RightShift
ROUND Round | RSQRT Rsqrt | SIGN Sign | SIN Sin | SQRT Sqrt | SQUARE Square | SUB Sub
SQUARED_DIFFERENCE SquaredDifference | TANH Tanh | SELECT Select | SELECT_V2 SelectV2
LEAKY_RELU LeakyRelu alpha=alpha
COMPLEX_ABS ComplexAbs Tout=#0 | IMAG Imag Tout=#0 | REAL Real Tout=#0
RFFT2D RFFT2D Tcomplex=#0 | BITCAST Bitcast type=#0
MEAN Mean keep_dims=keepDims | SUM Sum keep_dims=keepDims
REDUCE_ALL All keep_dims=keepDims | REDUCE_ANY Any keep_dims=keepDims
REDUCE_MAX Max keep_dims=keepDims | REDUCE_MIN Min keep_dims=keepDims
REDUCE_PROD Prod keep_dims=keepDims | CUMSUM Cumsum exclusive=exclusive reverse=reverse
ARG_MAX ArgMax output_type=#0 | ARG_MIN ArgMin output_type=#0
TOPK_V2 TopKV2 index_type=#1 | UNIQUE Unique out_idx=#1 | WHERE Where
BUCKETIZE Bucketize boundaries=boundaries | ONE_HOT OneHot axis=axis
SHAPE Shape out_type=#0 | RANK Rank | FILL Fill | RANGE Range | ZEROS_LIKE ZerosLike
BROADCAST_ARGS BroadcastArgs | BROADCAST_TO BroadcastTo | TILE Tile
EXPAND_DIMS ExpandDims | SQUEEZE Squeeze squeeze_dims=squeezeDims
SPLIT Split num_split=numSplits | SPLIT_V SplitV num_split=numSplits
UNPACK Unpack num=num axis=axis | PADV2 PadV2 | REVERSE_V2 ReverseV2
REVERSE_SEQUENCE ReverseSequence seq_dim=seqDim batch_dim=batchDim
BATCH_TO_SPACE_ND BatchToSpaceND | SPACE_TO_BATCH_ND SpaceToBatchND
DEPTH_TO_SPACE DepthToSpace block_size=blockSize
SPACE_TO_DEPTH SpaceToDepth block_size=blockSize
GATHER_ND GatherNd | SCATTER_ND ScatterNd | SEGMENT_SUM SegmentSum
SPARSE_TO_DENSE SparseToDense validate_indices=validateIndices
UNSORTED_SEGMENT_MAX UnsortedSegmentMax | UNSORTED_SEGMENT_MIN UnsortedSegmentMin
UNSORTED_SEGMENT_PROD UnsortedSegmentProd | UNSORTED_SEGMENT_SUM UnsortedSegmentSum
MATRIX_DIAG MatrixDiag | MATRIX_SET_DIAG MatrixSetDiag
LOCAL_RESPONSE_NORMALIZATION LRN depth_radius=radius bias=bias alpha=alpha beta=beta
FAKE_QUANT FakeQuantWithMinMaxArgs min=min max=max num_bits=numBits narrow_range=narrowRange
RANDOM_UNIFORM RandomUniform dtype=#0 | RANDOM_STANDARD_NORMAL RandomStandardNormal dtype=#0
MULTINOMIAL Multinomial output_dtype=#0
"""
COUNTERPARTS = {
    kind: (op, dict(attr.split("=") for attr in attrs))
    for line in _ROWS.strip().splitlines()
    for kind, op, *attrs in map(str.split, line.split("|"))
}
# The operands that TensorFlow takes only with no axes.
_SCALARS = {
    **dict.fromkeys(["ARG_MAX", "ARG_MIN", "CUMSUM", "TOPK_V2", "FILL"], (1,)),
    **dict.fromkeys(["PADV2", "SPLIT_V"], (2,)),
    **{kind: (2,) for kind in COUNTERPARTS if kind.startswith("UNSORTED")},
    "SPLIT": (0,),
    "RANGE": (0, 1, 2),
    "ONE_HOT": (1, 2, 3),
    "SPARSE_TO_DENSE": (3,),
}


@translates(*COUNTERPARTS)
def counterpart(call: Call) -> Sequence[Operand]:
    op, options = COUNTERPARTS[call.kind]
    scalars = _SCALARS.get(call.kind, ())
    operands = [
        call.scalar(position) if position in scalars else call[position]
        for position in range(len(call.inputs))
    ]
    attrs = {
        name: _attribute(call, option, attr_kinds(op)[name])
        for name, option in options.items()
    }
    return call.tf.add(op, *operands, **attrs)


def _attribute(call: Call, option: str, kind: str) -> Any:
    if option.startswith("#"):
        return call.outputs[int(option[1:])].dtype
    if kind.startswith("list"):
        vector = call.option(option, None)
        return [] if vector is None else vector.tolist()
    return {"bool": bool, "int": int, "float": float}[kind](call.option(option))


@translates("ADD", "MUL")
def add_or_multiply(call: Call) -> Operand:
    tf, op = call.tf, "AddV2" if call.kind == "ADD" else "Mul"
    if (role := learnt_role(call)) is None:
        return tf(op, *call.operands)
    call.name_layer(1, "layer")
    weight = call.weight(role, 1)
    if not call.subgraph.shared.is_plain:
        node = tf.node(tf.inner("parameter"), "TFLiteParameter", [weight])
        (weight,) = tf.results(node, [weight.dtype])
    return tf(op, call[0], weight)


@translates("TRANSPOSE")
def transpose(call: Call) -> Operand:
    return layer_norm(call) or call.tf("Transpose", *call.operands)


@translates("DIV")
def divide(call: Call) -> Operand:
    return call.tf(
        "RealDiv" if "float" in call.tensor(0).dtype else "Div", *call.operands
    )


@translates("ADD_N")
def add_all(call: Call) -> Operand:
    return call.tf("AddN", call.operands)


@translates("QUANTIZE", "DEQUANTIZE")
def change_grid(call: Call) -> Operand:
    return call[0]  # every result is rounded to its own grid


@translates("CAST")
def cast(call: Call) -> Operand:
    tf, x, result = call.tf, call[0], call.outputs[0]
    if grid := call.tensor(0).grid:  # a cast sees the integers
        levels = tf("Round", tf("RealDiv", x, grid.scale))
        x = tf("AddV2", levels, float(grid.zero_point))
    y = tf("Cast", x, DstT=result.stored_dtype)
    return tf("Cast", y, DstT="float32") if y.dtype.endswith("float16") else y


@translates("CONCATENATION")
def concatenate(call: Call) -> Operand:
    if len(call.inputs) == 1:
        return call[0]
    return call.tf("ConcatV2", call.operands, call.option("axis"))


@translates("PACK")
def stack(call: Call) -> Operand:
    return call.tf("Pack", call.operands, axis=call.option("axis"))


@translates("GATHER")
def gather(call: Call) -> Operand:
    table = call.subgraph.stored(call.tensor(0))
    is_embedding = table and table.dtype == "float32" and len(table.shape) == 2
    if is_embedding:
        call.name_layer(0, "embedding")
    x = call.weight("embeddings", 0) if is_embedding else call[0]
    axis, batch_dims = call.option("axis"), call.option("batchDims")
    return call.tf("GatherV2", x, call[1], axis, batch_dims=batch_dims)


@translates("PAD")
def pad(call: Call) -> Operand:
    tf, x, pairs = call.tf, call[0], call.array(1)
    if call.has(2):
        return tf("PadV2", x, call[1], call.scalar(2))
    widens = pairs is not None and pairs.shape == (4, 2) and not pairs.flat[:7].any()
    user = call.subgraph.sole_user(call.outputs[0])
    is_shortcut = widens and pairs[3, 1] > 0 and user and user.kind == "ADD"
    if call.subgraph.shared.is_plain or not is_shortcut:
        return tf("Pad", x, call[1])
    # As one layer, it lets residual blocks that widen share a class with the others.
    node = tf.node(tf.inner("Pad"), "TFLitePadChannels", [x])
    node.attr["added"].i = int(pairs[3, 1])
    return tf.results(node, [x.dtype])[0]


@translates("MIRROR_PAD")
def mirror_pad(call: Call) -> Operand:
    mode = ("REFLECT", "SYMMETRIC")[call.option("mode")]
    return call.tf("MirrorPad", *call.operands, mode=mode)


def _is_either_soft_or_hard(call: Call) -> bool:
    """TensorFlow's soft suppression ignores the limit on overlap, and this one does not."""
    overlap, sigma = call.array(3), call.array(5)
    return (
        sigma is None or not sigma.any() or (overlap is not None and overlap.min() >= 1)
    )


@translates("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(call: Call) -> Sequence[Operand]:
    if call.has(5) and not _is_either_soft_or_hard(call):
        raise Unsupported("that both lowers scores and drops boxes by their overlap")
    limits = map(call.scalar, range(2, len(call.inputs)))
    op = f"NonMaxSuppression{call.kind[-2:]}"
    return call.tf.add(op, call[0], call[1], *limits, pad_to_max_output_size=True)
