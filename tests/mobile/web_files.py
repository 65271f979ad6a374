"""Write TensorFlow.js models as its converter does."""

import json

import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from lite_files import values


def write_model(folder, document, weights, storage="float32", shard_bytes=300):
    entries, data = [], b""
    for name, array in weights.items():
        entry = {"name": name, "shape": list(array.shape), "dtype": array.dtype.name}
        if array.dtype == "float32" and storage != "float32":
            entry["quantization"] = {"dtype": storage}
            if storage != "float16":
                low, scale = (
                    float(array.min()),
                    float(np.ptp(array)) / np.iinfo(storage).max or 1.0,
                )
                entry["quantization"] |= {"min": low, "scale": scale}
                array = np.round((array - low) / scale)
            array = array.astype(storage)
        entries.append(entry)
        data += array.tobytes()
    shards = {
        f"shard{at // shard_bytes}.bin": data[at : at + shard_bytes]
        for at in range(0, len(data), shard_bytes)
    }
    folder.mkdir(exist_ok=True)
    for name, content in shards.items():
        (folder / name).write_bytes(content)
    manifest = [{"paths": list(shards), "weights": entries}]
    (folder / "model.json").write_text(
        json.dumps(document | {"weightsManifest": manifest})
    )
    return folder / "model.json"


def write_graph_model(folder, storage="float32"):
    """Each fused op of TensorFlow.js, on an input of shape [N, 6, 6, 2]."""
    from tensorflow.python.framework.op_def_library import value_to_attr_value

    graph, weights = tf.compat.v1.GraphDef(), {}

    def node(name, op, *inputs, **attrs):
        added = graph.node.add(name=name, op=op, input=inputs)
        for key, (kind, value) in attrs.items():
            added.attr[key].CopyFrom(value_to_attr_value(value, kind, key))
        return name

    def constant(array):
        name = f"unknown_{len(weights)}"
        weights[name] = array
        node(name, "Const", dtype=("type", array.dtype.name))
        declared = graph.node[-1].attr["value"].tensor
        declared.CopyFrom(tf.make_tensor_proto(array))
        declared.ClearField("tensor_content")
        return name

    def fused(name, op, x, kernel, steps, *extras, **attrs):
        arrays = [values(*shape, seed=len(weights)) / 2 for shape in (kernel, *extras)]
        attrs |= {
            "fused_ops": ("list(string)", steps),
            "num_args": ("int", len(extras)),
        }
        return node(name, op, x, *map(constant, arrays), T=floats, **attrs)

    floats = ("type", "float32")
    window = {
        "strides": ("list(int)", [1, 2, 2, 1]),
        "padding": ("string", "SAME"),
        "data_format": ("string", "NHWC"),
        "dilations": ("list(int)", [1] * 4),
    }
    x = node("image", "Placeholder", dtype=floats, shape=("shape", [None, 6, 6, 2]))
    x = fused(
        "stem/add",
        "_FusedConv2D",
        x,
        (3, 3, 2, 4),
        ["BiasAdd", "Prelu"],
        (4,),
        (1, 1, 4),
        **window,
    )
    x = fused(
        "spatial/Relu6",
        "FusedDepthwiseConv2dNative",
        x,
        (3, 3, 4, 1),
        ["BiasAdd", "Relu6"],
        (4,),
        **window,
    )
    x = node("flat", "Reshape", x, constant(np.int32([-1, 16])), T=floats)
    flags = {"transpose_a": ("bool", False), "transpose_b": ("bool", False)}
    x = fused(
        "hidden/LeakyRelu",
        "_FusedMatMul",
        x,
        (16, 5),
        ["BiasAdd", "LeakyRelu"],
        (5,),
        leakyrelu_alpha=("float", 0.25),
        **flags,
    )
    node("slope/add", "Prelu", x, constant(values(5)))
    document = {
        "format": "graph-model",
        "generatedBy": "2.15.0",
        "signature": {
            "inputs": {"image": {"name": "image:0"}},
            "outputs": {"logits": {"name": "slope/add:0"}},
        },
        "modelTopology": json_format.MessageToDict(graph)
        | {"versions": {"producer": 1645}},
    }
    return write_model(folder, document, weights, storage)


def write_layers_model(folder, network, version):
    topology = {"keras_version": version, "model_config": json.loads(network.to_json())}
    names = [getattr(w, "path", w.name).removesuffix(":0") for w in network.weights]
    weights = dict(sorted(zip(names, network.get_weights())))
    return write_model(
        folder, {"format": "layers-model", "modelTopology": topology}, weights
    )


def ramp(*shape):
    """The input for which TensorFlow.js' results were recorded."""
    return np.sin(np.arange(np.prod(shape))).reshape(shape).astype("float32")
