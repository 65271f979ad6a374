"""What a graph says, or implies, of an input's dtype and shape."""

from __future__ import annotations

import math

from tf2torch.frontend.constants import small_array
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    TfShape,
    consumers,
    output_dtypes,
)
from tf2torch.tfgraph.traits import DECODERS, SWITCHES
from tf2torch.tfgraph.walks import original

FIRST_PRODUCER_WITH_SCALAR_SHAPES = 22
_RANK_OF_FIRST_INPUT = {
    **dict.fromkeys(("MatMul", "_FusedMatMul", "SoftmaxCrossEntropyWithLogits"), 2),
    **dict.fromkeys(
        ("Conv2D", "_FusedConv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"), 4
    ),
    **dict.fromkeys(
        ("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "LRN"), 4
    ),
    **dict.fromkeys(
        ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"), 4
    ),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth", "ExtractImagePatches"), 4),
    **dict.fromkeys(("Conv3D", "MaxPool3D", "AvgPool3D"), 5),
}
_UNARY = SWITCHES | {
    "Identity",
    "Cast",
    "Relu",
    "Tanh",
    "Sigmoid",
    "ConcatV2",
    "ReverseV2",
    "Split",
}
_BINARY = frozenset(
    {"Add", "AddV2", "Sub", "Mul", "RealDiv", "Div", "BiasAdd", "Maximum", "Minimum"}
)


def input_dtype(nodes: Nodes, tensor: Tensor) -> str:
    dtypes = output_dtypes(nodes[tensor.node])
    if dtypes and tensor.port < len(dtypes):
        return dtypes[tensor.port]
    readers = (node for node in nodes.values() if tensor in node.inputs)
    named = (node.attrs.get("SrcT") or node.attrs.get("T") for node in readers)
    return next((dtype for dtype in named if isinstance(dtype, str)), "float32")


def input_shape(nodes: Nodes, tensor: Tensor, producer: int) -> TfShape:
    node = nodes[tensor.node]
    declared = _declared_shape(nodes, node, tensor.port)
    recorded = node.recorded_shape(tensor.port)
    if declared or (declared == () and producer >= FIRST_PRODUCER_WITH_SCALAR_SHAPES):
        return declared
    if node.op == "DecodeWav" and tensor.port:
        return ()
    if recorded is not None:
        return recorded
    implied = _implied_shape(nodes, tensor)
    return declared if implied is None else implied


def _declared_shape(nodes: Nodes, node: TfNode, port: int) -> TfShape:
    shape: TfShape
    if "shape" in node.attrs:
        shape = node.attrs["shape"]
    elif port < len(node.attrs.get("output_shapes") or ()):
        shape = node.attrs["output_shapes"][port]
    elif node.op in DECODERS:
        shape = _decoded_shape(node, port)
    elif node.op.startswith("QueueDequeue") and node.inputs:
        shapes = nodes[original(nodes, node.inputs[0]).node].attrs.get("shapes") or ()
        shape = shapes[port] if port < len(shapes) else None
        if shape is not None and len(node.inputs) > 1:
            count = small_array(nodes, node.inputs[1]) if "Many" in node.op else None
            shape = (None if count is None else int(count.flat[0]), *shape)
    elif (
        node.op == "Reshape"
        and (target := small_array(nodes, node.inputs[-1])) is not None
    ):
        shape = tuple(None if size < 0 else int(size) for size in target.flat)
    else:
        shape = None
    return shape


def _decoded_shape(node: TfNode, port: int) -> TfShape:
    if node.op == "DecodeWav":
        sizes = (node.attrs["desired_samples"], node.attrs["desired_channels"])
        return None if port else tuple(size if size > 0 else None for size in sizes)
    if "channels" in node.attrs and node.op != "DecodeImage":
        return None, None, node.attrs["channels"] or None
    return None


def _implied_shape(nodes: Nodes, start: Tensor) -> TfShape:
    """The rank that the first consumer to need one needs."""
    users = consumers(nodes)
    pending, seen = [start], {start.node}
    for tensor in pending:
        for user in users[tensor.node]:
            if tensor not in user.inputs or user.name in seen:
                continue
            seen.add(user.name)
            second = (
                small_array(nodes, user.inputs[1]) if len(user.inputs) > 1 else None
            )
            if user.op in SWITCHES and user.inputs[-1] == tensor:
                return ()
            if user.inputs[0] == tensor and user.op in _RANK_OF_FIRST_INPUT:
                return (None,) * _RANK_OF_FIRST_INPUT[user.op]
            if second is not None and second.ndim:
                if user.op in (
                    "Transpose",
                    "Pad",
                    "PadV2",
                    "MirrorPad",
                    "Tile",
                    "Slice",
                ):
                    return (None,) * len(second)
                if user.op == "SpaceToBatchND":
                    return (None,) * (len(second) + 2)
                if user.op == "Reshape" and len(second) > 1 and min(second[1:]) > 0:
                    return (None, math.prod(second[1:].tolist()))
            # A scalar broadcasts too, so only arithmetic with a constant keeps the rank.
            others = [small_array(nodes, t) for t in user.inputs if t != tensor]
            if user.op in _UNARY or (
                user.op in _BINARY and all(a is not None for a in others)
            ):
                pending += [Tensor(user.name, port) for port in (0, 1)]
    return None
