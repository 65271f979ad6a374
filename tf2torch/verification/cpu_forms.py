"""Respell the nodes whose kernels only a GPU or oneDNN has, so that any CPU runs them."""

from __future__ import annotations

import math
from typing import Any

from tf2torch.tfgraph.nodes import op_definition
from tf2torch.verification.foreign_ops import replace_foreign_ops

CHANNELS_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
# For each op with one result: its operands that are images, and those that hold one
# number for each axis of an image. Bias and batch norm run in either layout already.
OPERANDS: dict[str, tuple[tuple[int, ...], tuple[int, ...]]] = {
    **dict.fromkeys(
        [
            "Conv2D",
            "Conv3D",
            "DepthwiseConv2dNative",
            "MaxPool",
            "MaxPool3D",
            "AvgPool",
            "AvgPool3D",
            "DepthToSpace",
            "SpaceToDepth",
        ],
        ((0,), ()),
    ),
    **dict.fromkeys(
        [
            "Conv2DBackpropInput",
            "Conv3DBackpropInputV2",
            "DepthwiseConv2dNativeBackpropInput",
        ],
        ((2,), (0,)),
    ),
    **dict.fromkeys(
        [
            "Conv2DBackpropFilter",
            "Conv3DBackpropFilterV2",
            "DepthwiseConv2dNativeBackpropFilter",
        ],
        ((0, 2), ()),
    ),
    **dict.fromkeys(("MaxPoolGrad", "MaxPool3DGrad"), ((0, 1, 2), ())),
    **dict.fromkeys(("AvgPoolGrad", "AvgPool3DGrad"), ((1,), (0,))),
    "MaxPoolV2": ((0,), (1, 2)),
    "MaxPoolGradV2": ((0, 1, 2), (3, 4)),
}
# The ops that a CPU runs only without dilation. Each has its kernel second.
UNDILATED = {
    *("Conv2DBackpropInput", "Conv3D", "Conv3DBackpropInputV2"),
    *("DepthwiseConv2dNative", "DepthwiseConv2dNativeBackpropInput"),
}


def use_cpu_forms(graph_def: Any) -> None:
    """Rewrite a GraphDef and its functions in place. Every tensor keeps its name and value."""
    replace_foreign_ops(graph_def)
    _rewrite(graph_def.node, in_function=False)
    for function in graph_def.library.function:
        renamed = _rewrite(function.node_def, in_function=True)
        for node in function.node_def if renamed else ():
            node.input[:] = [renamed.get(name, name) for name in node.input]
        for key, name in list(function.ret.items()):
            function.ret[key] = renamed.get(name, name)


def _rewrite(nodes: Any, in_function: bool) -> dict[str, str]:
    """Gives the new spelling of each result, since a function names results by op."""
    renamed = {}
    for node in list(nodes):
        layout = node.attr["data_format"].s if "data_format" in node.attr else b""
        if node.op in OPERANDS and layout in CHANNELS_LAST:
            before = _result(node, in_function)
            _to_channels_last(node, _Helpers(nodes, node, in_function))
            renamed[before] = _result(node, in_function)
    for node in list(nodes):
        if node.op in UNDILATED and "dilations" in node.attr:
            _spread_kernel(node, _Helpers(nodes, node, in_function))
    return renamed


def _result(node: Any, in_function: bool) -> str:
    if not in_function:
        return str(node.name)
    return f"{node.name}:{op_definition(node.op).output_arg[0].name}:0"


class _Helpers:
    """Adds the nodes that go around one node."""

    def __init__(self, nodes: Any, node: Any, in_function: bool) -> None:
        self._nodes, self._in_function = nodes, in_function
        self._stem = f"{node.name}/tf2torch_cpu_"
        self._count = 0
        self._anchor: list[str] = []

    def add(self, op: str, inputs: list[str], **dtypes: int) -> Any:
        self._count += 1
        node = self._nodes.add(name=f"{self._stem}{self._count}", op=op, input=inputs)
        for key, dtype in dtypes.items():
            node.attr[key].type = dtype
        return node

    def result(self, node: Any) -> str:
        return _result(node, self._in_function)

    def anchor_at(self, tensor: str, dtype: int) -> None:
        """Constants wait for this tensor, so that they lie in the same loop as it does."""
        if not self._in_function:
            self._anchor = [f"^{self.add('Identity', [tensor], T=dtype).name}"]

    def integers(self, values: list[Any]) -> str:
        import tensorflow as tf

        node = self.add("Const", self._anchor, dtype=tf.int32.as_datatype_enum)
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(values, tf.int32))
        return self.result(node)


def _to_channels_last(node: Any, helpers: _Helpers) -> None:
    import tensorflow as tf

    int32 = tf.int32.as_datatype_enum
    layout = node.attr["data_format"].s
    order = [0, *range(2, len(layout)), 1]
    dtype = node.attr["T"].type or tf.float32.as_datatype_enum
    images, vectors = OPERANDS[node.op]
    inputs = list(node.input)
    helpers.anchor_at(inputs[images[0]], dtype)
    permutation = helpers.integers(order)
    for index in images:
        moved = helpers.add(
            "Transpose", [inputs[index], permutation], T=dtype, Tperm=int32
        )
        inputs[index] = helpers.result(moved)
    for index in vectors:
        moved = helpers.add(
            "Gather", [inputs[index], permutation], Tparams=int32, Tindices=int32
        )
        inputs[index] = helpers.result(moved)
    node.attr.pop("_output_shapes", None)
    inner = helpers.add(node.op, inputs)
    for key, value in node.attr.items():
        inner.attr[key].CopyFrom(value)
    inner.attr["data_format"].s = CHANNELS_LAST[layout]
    _reorder_attributes(inner, order)
    node.ClearField("attr")
    node.attr["T"].type = dtype
    if "BackpropFilter" in node.op:  # a kernel has one layout
        node.op, node.input[:] = "Identity", [helpers.result(inner)]
    else:
        back = helpers.integers([order.index(axis) for axis in range(len(order))])
        node.op, node.input[:] = "Transpose", [helpers.result(inner), back]
        node.attr["Tperm"].type = int32


def _reorder_attributes(node: Any, order: list[int]) -> None:
    widths = {"strides": 1, "ksize": 1, "dilations": 1, "explicit_paddings": 2}
    for key, width in widths.items():
        values = node.attr[key].list.i if key in node.attr else []
        if len(values) == width * len(order):
            values[:] = [values[a * width + i] for a in order for i in range(width)]


def _spread_kernel(node: Any, helpers: _Helpers) -> None:
    """A dilated kernel is a plain one with zeros between its taps."""
    import tensorflow as tf

    dilations = node.attr["dilations"].list.i
    if len(dilations) < 4 or max(dilations) == 1:
        return
    int32, dtype = tf.int32.as_datatype_enum, node.attr["T"].type
    gaps = dilations[1:-1]
    helpers.anchor_at(node.input[1], dtype)
    first = helpers.integers([0])
    batch = helpers.add("ExpandDims", [node.input[1], first], T=dtype, Tdim=int32)
    zeros = helpers.integers([[0, math.prod(gaps) - 1], *[[0, 0]] * len(dilations)])
    batch = helpers.add("Pad", [helpers.result(batch), zeros], T=dtype, Tpaddings=int32)
    blocks = helpers.integers(gaps)
    crops = helpers.integers([[0, gap - 1] for gap in gaps])
    operands = [helpers.result(batch), blocks, crops]
    spread = helpers.add(
        "BatchToSpaceND", operands, T=dtype, Tblock_shape=int32, Tcrops=int32
    )
    kernel = helpers.add("Squeeze", [helpers.result(spread)], T=dtype)
    kernel.attr["squeeze_dims"].list.i.append(0)
    node.input[1], dilations[:] = helpers.result(kernel), [1] * len(dilations)


def use_cpu_gradients(graph: Any) -> None:
    """Let `tf.gradients` pass the dilated and the grouped convolutions of a tf.Graph."""
    for node in graph.get_operations():
        if node.type == "Conv2D" and (groups := _groups(node)):
            is_dilated = max(node.get_attr("dilations")) > 1
            if groups > 1 or is_dilated:
                node._gradient_function = _convolution_gradient


def _groups(node: Any) -> int | None:
    x, kernel = (operand.shape for operand in node.inputs)
    is_known = x.rank == kernel.rank == 4 and x[3] and kernel.is_fully_defined()
    return x[3] // kernel[2] if is_known else None


def _convolution_gradient(node: Any, gradient: Any) -> Any:
    """That of the same sums, taken over patches."""
    import tensorflow as tf

    x, kernel = operands = [tf.identity(operand) for operand in node.inputs]
    padding, groups = node.get_attr("padding"), _groups(node)
    if padding == b"EXPLICIT":
        pads = tf.reshape(node.get_attr("explicit_paddings"), [4, 2])
        x, padding = tf.pad(x, pads), b"VALID"
    height, width, inputs, _ = kernel.shape
    steps = node.get_attr("strides"), node.get_attr("dilations")
    patches = tf.image.extract_patches(x, [1, height, width, 1], *steps, padding)
    patches = tf.reshape(patches, [-1, height * width, groups, inputs])
    weights = tf.reshape(kernel, [height * width, inputs, groups, -1])
    y = tf.einsum("ptgi,tigo->pgo", patches, weights)
    return tf.gradients(y, operands, tf.reshape(gradient, tf.shape(y)))
