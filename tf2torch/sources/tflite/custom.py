"""Flex ops, the detection op of TensorFlow Lite, and MediaPipe's own ops."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.tflite.calls import Call, translates
from tf2torch.sources.tflite.detections import Detector, plain_detections
from tf2torch.sources.tflite.layers import biased
from tf2torch.sources.tflite.nodes import Operand
from tf2torch.tfgraph.nodes import attr_kinds

_PADDINGS = {1: "SAME", 2: "VALID"}  # as the C structs number them


def _raw_options(call: Call) -> bytes:
    options = call.operator.customOptions
    return b"" if options is None else bytes(options.tobytes())


def _options(call: Call, *keys: str) -> dict[str, Any]:
    """Numbers of a FlexBuffer map. Reading it whole could take exponential time."""
    from flatbuffers import flexbuffers

    found, entries = {}, flexbuffers.GetRoot(_raw_options(call)).AsMap
    for key in keys:
        try:
            entry = entries[key]
        except KeyError:
            continue
        found[key] = entry.AsFloat if entry.IsFloat else entry.AsInt
    return found


@translates("Flex")
def flex(call: Call) -> Sequence[Operand]:
    """It holds the name of a TensorFlow op, and its node."""
    import tensorflow as tf
    from flatbuffers import flexbuffers

    written = flexbuffers.GetRoot(_raw_options(call)).AsVector[1]
    held = tf.compat.v1.NodeDef.FromString(bytes(written.AsStringBytes))
    if any(attr.HasField("func") or attr.list.func for attr in held.attr.values()):
        raise Unsupported("that calls a function")
    if held.op in ("Const", "Placeholder") or any(
        x.dtype == "resource" for x in call.operands
    ):
        raise Unsupported("outside the model")
    node = call.tf.node(call.tf.inner("flex"), held.op, call.operands)
    for key, attr in held.attr.items():
        if key in attr_kinds(held.op):
            node.attr[key].CopyFrom(attr)
    return call.tf.results(node, [y.dtype for y in call.outputs])[: len(call.outputs)]


@translates("AudioSpectrogram", "Mfcc")
def audio(call: Call) -> Operand:
    kinds = attr_kinds(call.kind)
    casts: dict[str, Any] = {"int": int, "float": float, "bool": bool}
    attrs = {k: casts[kinds[k]](v) for k, v in _options(call, *kinds).items()}
    if call.kind == "AudioSpectrogram":
        return call.tf(call.kind, call[0], **attrs)
    # The interpreter reads the limits of frequency as whole numbers.
    attrs = {k: type(v)(int(v)) for k, v in attrs.items()}
    return call.tf(call.kind, call[0], call.scalar(1), **attrs)


@translates("TFLite_Detection_PostProcess")
def detections(call: Call) -> Sequence[Operand]:
    sizes = ("num_classes", "max_detections", "max_classes_per_detection")
    scales = [f"{axis}_scale" for axis in "yxhw"]
    thresholds = ("nms_score_threshold", "nms_iou_threshold")
    found = _options(
        call, *sizes, *scales, *thresholds, "use_regular_nms", "detections_per_class"
    )
    classes, limit, labels = (int(found[key]) for key in sizes)
    per_class = int(found.get("detections_per_class", 100))
    if (
        min(classes, limit, labels, per_class) < 1
        or max(classes, limit * labels) > 2**20
    ):
        raise ValueError("a detection op has no usable limits")
    is_regular = bool(found.get("use_regular_nms"))
    if is_regular and labels > 1:
        raise Unsupported("with regular suppression and several classes to a box")
    if labels > classes:  # the interpreter leaves gaps of unset memory
        raise Unsupported("that gives a box more classes than there are")
    detector = Detector(
        classes,
        limit,
        [float(found[key]) for key in scales],
        float(found[thresholds[0]]),
        float(found[thresholds[1]]),
        labels,
        per_class * is_regular,
    )
    *tables, count = call.outputs
    call.subgraph.shared.counted.update(dict.fromkeys(tables, (count.index, labels)))
    operands = [call[0], call[1], call.weight("anchors", 2)]
    if call.subgraph.shared.is_plain:
        return plain_detections(call.tf, detector, *operands)
    node = call.tf.node(call.tf.inner("detections"), call.kind, operands)
    for key, value in detector._asdict().items():
        if isinstance(value, list):
            node.attr[key].list.f[:] = value
        else:
            setattr(node.attr[key], "f" if isinstance(value, float) else "i", value)
    return call.tf.results(node, ["float32"] * 4)


@translates("Convolution2DTransposeBias")
def transposed_convolution(call: Call) -> Operand:
    padding, across, down = struct.unpack_from("<3i", _raw_options(call))
    call.name_layer(1, "conv2d_transpose")
    tf, x = call.tf, call[0]
    channels, height, width, _ = call.fixed_shape(1, 4)
    sizes = []
    for axis, reach, stride in ((1, height, down), (2, width, across)):
        size = tf("Mul", tf.size(x, axis), stride)
        if _PADDINGS[padding] == "VALID":
            size = tf("AddV2", size, reach - stride)
        sizes.append(size)
    kernel = tf("Transpose", call.weight("kernel", 1), [1, 2, 0, 3])
    shape = tf("Pack", [tf.size(x, 0), *sizes, channels])
    window = {"strides": [1, down, across, 1], "padding": _PADDINGS[padding]}
    return biased(call, tf("Conv2DBackpropInput", shape, kernel, x, **window), 2)


def _pool_window(call: Call) -> list[int]:
    """The height and the width of windows that tile the image."""
    padding, *sizes, activation = struct.unpack_from("<6i", _raw_options(call))
    stride, window = sizes[1::-1], sizes[:1:-1]
    if min(sizes) < 1 or max(sizes) > 64 or padding not in _PADDINGS:
        raise ValueError("a pool has no usable window")
    if stride != window or activation:
        raise Unsupported("with overlapping windows or an activation")
    if call.kind == "MaxPoolingWithArgmax2D" and any(
        size is None or size % reach
        for size, reach in zip(call.tensor(0).shape[1:], window)
    ):
        raise Unsupported("with windows that overhang the image")
    return window


@translates("MaxPoolingWithArgmax2D")
def pool_with_places(call: Call) -> Sequence[Operand]:
    """Its second result counts, row by row, where in its window each maximum lies."""
    tf, x, (height, width) = call.tf, call[0], _pool_window(call)
    # XNNPACK and MediaPipe number the places differently.
    if any(
        user.kind != "MaxUnpooling2D" for user in call.subgraph.users[call.outputs[1]]
    ):
        raise Unsupported("whose places go elsewhere than to MaxUnpooling2D")
    if not call.subgraph.shared.is_plain:
        node = tf.node(tf.inner("pool"), call.kind, [x])
        node.attr["window"].list.i[:] = [height, width]
        return tf.results(node, ["float32"] * 2)
    whole = slice(None)
    shifted = [
        tf.part(x, whole, slice(row, None, height), slice(column, None, width))
        for row in range(height)
        for column in range(width)
    ]
    window = [1, height, width, 1]
    places = tf("Cast", tf("ArgMax", tf("Pack", shifted), 0), DstT="float32")
    maxima = tf("MaxPool", x, ksize=window, strides=window, padding="VALID")
    return [maxima, tf("AddV2", places, 0.1)]


@translates("MaxUnpooling2D")
def unpool(call: Call) -> Operand:
    tf, (x, places), (height, width) = call.tf, call.operands, _pool_window(call)
    if not call.subgraph.shared.is_plain:
        node = tf.node(tf.inner("unpool"), call.kind, [x, places])
        node.attr["window"].list.i[:] = [height, width]
        return tf.results(node, ["float32"])[0]
    batch, rows, columns, channels = tf.add("Unpack", tf("Shape", x), num=4)
    chosen = tf("OneHot", tf("Cast", places, DstT="int32"), height * width, 1.0, 0.0)
    spread = tf("Mul", chosen, tf("ExpandDims", x, 4))
    blocks = tf(
        "Reshape", spread, tf("Pack", [batch, rows, columns, channels, height, width])
    )
    sizes = [batch, tf("Mul", rows, height), tf("Mul", columns, width), channels]
    return tf("Reshape", tf("Transpose", blocks, [0, 1, 4, 2, 5, 3]), tf("Pack", sizes))
