"""Convolutions, pools, dense layers and activations."""

from __future__ import annotations

import math
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.tflite.calls import Call, translates
from tf2torch.sources.tflite.nodes import Operand


def _window(call: Call, axes: str = "HW") -> dict[str, Any]:
    return {
        "strides": [1, *(call.option(f"stride{axis}") for axis in axes), 1],
        "padding": ("SAME", "VALID")[call.option("padding")],
    }


def _dilations(call: Call, axes: str = "HW") -> list[int]:
    return [1, *(call.option(f"dilation{axis}Factor", 1) for axis in axes), 1]


def biased(call: Call, y: Operand, position: int) -> Operand:
    if not call.has(position) or _is_stand_in(call, position):
        return y
    bias = call.weight("bias", position)
    if len(call.tensor(position).shape) != 1:
        bias = call.tf("Reshape", bias, [-1])
    return call.tf("BiasAdd", y, bias)


def _is_stand_in(call: Call, position: int) -> bool:
    """The converter gives a layer a bias of zeros where it fails to fuse the real one."""
    subgraph, result = call.subgraph, call.outputs[0]
    user = subgraph.sole_user(result)
    if user and user.kind in ("RESHAPE", "SQUEEZE", "BATCH_TO_SPACE_ND"):
        is_dilated, user = user.kind[0] == "B", subgraph.sole_user(user.outputs[0])
    else:
        is_dilated = False
    is_added = user and user.kind == "ADD" and subgraph.stored(user.tensor(1))
    if not (is_added or is_dilated) or result.is_scaled:
        return False
    bias = call.array(position)
    return bias is not None and not bias.any()


@translates("CONV_2D")
def convolution(call: Call) -> Operand:
    call.name_layer(1, "conv")
    kernel = call.tf("Transpose", call.weight("kernel", 1), [1, 2, 3, 0])
    y = call.tf("Conv2D", call[0], kernel, **_window(call), dilations=_dilations(call))
    return biased(call, y, 2)


@translates("DEPTHWISE_CONV_2D")
def depthwise_convolution(call: Call) -> Operand:
    call.name_layer(1, "depthwise_conv2d")
    _, height, width, outputs = call.fixed_shape(1, 4)
    attrs = {**_window(call), "dilations": _dilations(call)}
    sizes = call.tensor(0).shape
    # Some converters write a multiplier of 0, and the interpreter goes by the shapes.
    channels = (len(sizes) == 4 and sizes[3]) or outputs // call.option(
        "depthMultiplier"
    )
    op, shape = "DepthwiseConv2dNative", [height, width, channels, outputs // channels]
    # TensorFlow's depthwise kernel takes neither, and its grouped one both.
    if max(attrs["dilations"]) > 1 or len(set(attrs["strides"][1:3])) > 1:
        op, shape = "Conv2D", [height, width, 1, outputs]
    kernel = call.tf("Reshape", call.weight("kernel", 1), shape)
    return biased(call, call.tf(op, call[0], kernel, **attrs), 2)


@translates("CONV_3D")
def convolution_3d(call: Call) -> Operand:
    call.name_layer(1, "conv")
    attrs = {**_window(call, "DHW"), "dilations": _dilations(call, "DHW")}
    return biased(
        call, call.tf("Conv3D", call[0], call.weight("kernel", 1), **attrs), 2
    )


@translates("TRANSPOSE_CONV")
def transposed_convolution(call: Call) -> Operand:
    call.name_layer(1, "conv2d_transpose")
    kernel = call.tf("Transpose", call.weight("kernel", 1), [1, 2, 0, 3])
    y = call.tf("Conv2DBackpropInput", call[0], kernel, call[2], **_window(call))
    return biased(call, y, 3)


@translates("CONV_3D_TRANSPOSE")
def transposed_convolution_3d(call: Call) -> Operand:
    call.name_layer(1, "conv3d_transpose")
    attrs = {**_window(call, "DHW"), "dilations": _dilations(call, "DHW")}
    kernel = call.weight("kernel", 1)
    y = call.tf("Conv3DBackpropInputV2", call[0], kernel, call[2], **attrs)
    return biased(call, y, 3)


@translates("FULLY_CONNECTED")
def dense(call: Call) -> Operand:
    if call.option("weightsFormat"):
        raise Unsupported("with shuffled weights")
    call.name_layer(1, "dense")
    tf, x, kernel = call.tf, call[0], call.weight("kernel", 1)
    if call.option("keepNumDims") and len(call.tensor(0).shape) > 2:
        return biased(call, tf("BatchMatMulV2", x, kernel, adj_y=True), 2)
    rows = tf("Reshape", x, tf("Pack", [-1, tf.size(kernel, 1)]))
    y = biased(call, tf("MatMul", rows, kernel, transpose_b=True), 2)
    is_vector = call.option("keepNumDims") and len(call.tensor(0).shape) == 1
    return tf("Reshape", y, [-1]) if is_vector else y


@translates("BATCH_MATMUL")
def matrix_product(call: Call) -> Operand:
    flags = {"adj_x": bool(call.option("adjX")), "adj_y": bool(call.option("adjY"))}
    if call.subgraph.stored(call.tensor(1)):
        call.name_layer(1, "dense")
    return call.tf("BatchMatMulV2", call[0], call.weight("kernel", 1), **flags)


@translates("EMBEDDING_LOOKUP")
def embedding(call: Call) -> Operand:
    call.name_layer(1, "embedding")
    return call.tf("GatherV2", call.weight("embeddings", 1), call[0], 0)


@translates("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(call: Call) -> Operand:
    tf, x = call.tf, call[0]
    window = [1, call.option("filterHeight"), call.option("filterWidth"), 1]
    attrs = {"ksize": window, **_window(call)}
    if call.kind == "L2_POOL_2D":
        return tf("Sqrt", tf("AvgPool", tf("Square", x), **attrs))
    return tf("MaxPool" if call.kind == "MAX_POOL_2D" else "AvgPool", x, **attrs)


@translates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(call: Call) -> Operand:
    return call.tf(
        call.kind.title().replace("_", ""),
        *call.operands,
        align_corners=bool(call.option("alignCorners")),
        half_pixel_centers=bool(call.option("halfPixelCenters")),
    )


@translates("PRELU")
def prelu(call: Call) -> Operand:
    call.name_layer(1, "prelu")
    tf, x = call.tf, call[0]
    sloped = tf("Mul", call.weight("alpha", 1), x)
    return tf("SelectV2", tf("Greater", x, 0.0), x, sloped)


@translates("HARD_SWISH")
def hard_swish(call: Call) -> Operand:
    tf, x = call.tf, call[0]
    return tf("Mul", tf("Mul", x, tf("Relu6", tf("AddV2", x, 3.0))), 1 / 6)


@translates("RELU_N1_TO_1", "RELU_0_TO_1")
def clamp(call: Call) -> Operand:
    return call.tf.clamp(call[0], 0.0 if call.kind == "RELU_0_TO_1" else -1.0, 1.0)


@translates("GELU")
def gelu(call: Call) -> Operand:
    tf, x = call.tf, call[0]
    if call.option("approximate"):
        cubic = tf("AddV2", x, tf("Mul", tf("Pow", x, 3.0), 0.044715))
        odd = tf("Tanh", tf("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        odd = tf("Erf", tf("Mul", x, math.sqrt(0.5)))
    return tf("Mul", tf("Mul", x, 0.5), tf("AddV2", odd, 1.0))


@translates("SOFTMAX")
def softmax(call: Call) -> Operand:
    x, beta = call[0], call.option("beta", 0.0)
    return call.tf("Softmax", x if beta == 1 else call.tf("Mul", x, beta))


@translates("L2_NORMALIZATION")
def l2_normalization(call: Call) -> Operand:
    tf, x = call.tf, call[0]
    total = tf("Sum", tf("Square", x), -1, keep_dims=True)
    return tf("Mul", x, tf("Rsqrt", tf("Maximum", total, 1e-12)))
