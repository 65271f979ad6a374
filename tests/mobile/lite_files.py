"""Make TensorFlow Lite files, with the converter or op by op, and run them."""

import flatbuffers
import numpy as np
import tensorflow as tf
from tensorflow.lite.python import schema_py_generated as schema


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def lite(function, *shapes, mode="float", flex=False):
    """`mode` is float, float16, hybrid, sparse, int8, uint8 or int16."""
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s) for s in shapes]
    holder = tf.Module()
    holder.traced = tf.function(function, autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [holder.traced.get_concrete_function(*specs)], holder
    )
    if mode != "float":
        kind = "EXPERIMENTAL_SPARSITY" if mode == "sparse" else "DEFAULT"
        converter.optimizations = [getattr(tf.lite.Optimize, kind)]
    if mode == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if "int" in mode:
        sizes = [[size or 1 for size in spec.shape] for spec in specs]
        converter.representative_dataset = lambda: (
            [values(*size, seed=seed) for size in sizes] for seed in range(8)
        )
        converter.inference_input_type = converter.inference_output_type = tf.as_dtype(
            mode
        )
    if mode == "int16":
        converter.target_spec.supported_ops = [
            tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        ]
    if flex:
        converter.target_spec.supported_ops.add(tf.lite.OpsSet.SELECT_TF_OPS)
        converter._experimental_lower_tensor_list_ops = False
    return converter.convert()


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def unpacked(content):
    return schema.ModelT.InitFromPackedBuf(content, 0)


class Handmade:
    """For the ops and the spellings that today's converter does not write."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], None, [schema.BufferT()])
        self.graph = schema.SubGraphT([], [], [], [])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype="float32", grid=None, state=False):
        tensor = schema.TensorT(list(shape), getattr(schema.TensorType, dtype.upper()))
        tensor.name, tensor.isVariable = f"t{len(self.graph.tensors)}", state
        if grid:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = zip(grid)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape, **options):
        self.graph.inputs.append(self.tensor(shape, **options))
        return self.graph.inputs[-1]

    def constant(self, array, grid=None):
        index = self.tensor(array.shape, array.dtype.name, grid)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(
            schema.BufferT(np.frombuffer(array.tobytes(), "uint8"))
        )
        return index

    def weight(self, *shape):
        return self.constant(values(*shape, seed=len(self.graph.tensors)) / 2)

    def op(self, kind, inputs, outputs, options=None, custom=None):
        """Its code is written only in the field that the first converters had."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        number = getattr(
            schema.BuiltinOperator, "CUSTOM" if custom is not None else kind
        )
        code.deprecatedBuiltinCode, code.builtinCode = min(number, 127), number * (
            number > 126
        )
        if custom is not None:
            code.customCode, operator.customOptions = kind, list(custom)
        if options:
            name = type(options).__name__.removesuffix("T")
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
            operator.builtinOptions = options
        outputs = [
            each if isinstance(each, int) else self.tensor(each) for each in outputs
        ]
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs, operator.outputs = list(inputs), outputs
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs[0] if len(outputs) == 1 else outputs

    def content(self, *outputs):
        self.graph.outputs = list(outputs)
        return packed(self.model)


def interpreted(content, *inputs):
    """The outputs of the interpreter, which takes and gives the file's own dtypes."""
    interpreter = tf.lite.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    for details, x in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [
        interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()
    ]


def small_network(x):
    """Two residual blocks that widen, as MediaPipe's do, and a classifier."""
    x = tf.nn.relu6(tf.nn.conv2d(x, values(3, 3, 3, 16) / 4, 1, "SAME") + values(16))
    for stride, before, after in ((1, 16, 16), (1, 16, 24), (2, 24, 48)):
        steps = [1, stride, stride, 1]
        y = tf.nn.depthwise_conv2d(
            x, values(3, 3, before, 1, seed=after) / 3, steps, "SAME"
        )
        y = tf.nn.conv2d(
            y + values(before, seed=after), values(1, 1, before, after) / 4, 1, "SAME"
        )
        x = tf.nn.max_pool2d(x, 2, 2, "SAME") if stride > 1 else x
        x = tf.pad(x, [[0, 0]] * 3 + [[0, after - before]]) if after > before else x
        x = tf.nn.relu(x + (y + values(after, seed=before + 1)))
    return tf.reshape(x, [1, -1]) @ (values(4 * 4 * 48, 5) / 30) + values(5)


def detector(regular=False, labels=1):
    from flatbuffers import flexbuffers

    file = Handmade()
    offsets, scores = file.input(1, 20, 4), file.input(1, 20, 4)
    anchors = file.constant(np.abs(values(20, 4)) / 4 + np.float32(0.2))
    options = {
        "num_classes": 3,
        "max_detections": 12,
        "max_classes_per_detection": labels,
        "detections_per_class": 3,
        "use_regular_nms": regular,
        "nms_score_threshold": 0.25,
        "nms_iou_threshold": 0.3,
        **{
            f"{axis}_scale": scale for axis, scale in zip("yxhw", (10.0, 8.0, 5.0, 4.0))
        },
    }
    results = file.op(
        "TFLite_Detection_PostProcess",
        [offsets, scores, anchors],
        [()] * 4,
        custom=flexbuffers.Dumps(options),
    )
    return file.content(*results)


def lstm_operands(file, inputs, units, extras="", batch=1):
    """Its 17 weights, 2 states and 4 scales of layer norms."""
    size = 3 if "projection" in extras else units

    def gates(*shape, present=True):
        first = file.weight(*shape) if present and "coupled" not in extras else -1
        return [first, *(file.weight(*shape) if present else -1 for _ in range(3))]

    i, f, _, o = gates(units, present="peepholes" in extras)
    weights = [*gates(units, inputs), *gates(units, size), i, f, o, *gates(units)]
    weights += (
        [file.weight(size, units), file.weight(size)] if size != units else [-1, -1]
    )
    states = [file.tensor((batch, n), state=True) for n in (size, units)]
    return weights, states, gates(units, present="norms" in extras)


def fused_lstm(extras="", steps=5, clip=10.0, activation=4, time_major=False):
    file = Handmade()
    leading = (steps, 1) if time_major else (1, steps)
    x = file.input(*leading, 2)
    weights, states, norms = lstm_operands(file, 2, 4, extras)
    options = schema.UnidirectionalSequenceLSTMOptionsT(
        activation, clip, 0.5, time_major
    )
    shape = (*leading, 3 if "projection" in extras else 4)
    operands = [x, *weights, *states, *norms]
    return file.content(
        file.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [shape], options)
    )


def mediapipe_ops():
    """An encoder and a decoder in MediaPipe's three ops."""
    file = Handmade()
    pool = np.array([2, 2, 2, 2, 2, 0, 0, 0, 0, 0], "int32").tobytes()
    x = file.input(1, 4, 6, 3)
    x, places = file.op("MaxPoolingWithArgmax2D", [x], [(1, 2, 3, 3)] * 2, custom=pool)
    x = file.op("LOGISTIC", [x], [(1, 2, 3, 3)])
    x = file.op("MaxUnpooling2D", [x, places], [(1, 4, 6, 3)], custom=pool)
    operands = [x, file.weight(2, 2, 2, 3), file.weight(2)]
    window = np.array([1, 2, 2], "int32").tobytes()
    return file.content(
        file.op("Convolution2DTransposeBias", operands, [(1, 8, 12, 2)], custom=window)
    )


def keras_recurrent(*layers, shape=(1, 6, 3), flex=False):
    import tf_keras as keras

    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input(shape[1:], shape[0]), *layers])
    return lite(network, shape, flex=flex)
