"""Damage that the fuzzer once turned into a crash, a hang or a wrong module."""

import json
from random import Random

import h5py
import pytest
import seeds
import tensorflow as tf
from fuzz import outcome
from mutations import main_file, mutate
from tensorflow.core.framework.attr_value_pb2 import AttrValue


def operands(count):
    def edit(node):
        node.input[:] = ([*node.input] * 2)[:count]

    return edit


def attribute(name, **value):
    return lambda node: node.attr[name].CopyFrom(AttrValue(**value))


def constant(value):
    return attribute("value", tensor=tf.make_tensor_proto(value))


def numbered_dtype(number):
    return lambda node: setattr(node.attr["value"].tensor, "dtype", number)


FINDINGS = {
    "an operand short": ("tensor_ops", "Greater", operands(1)),
    "a dropout test with one operand": ("trained", "dropout/GreaterEqual", operands(1)),
    "a rate with one operand": ("trained", "sub_2", operands(1)),
    "an operand too many": ("trained", "mul", operands(3)),
    "a dtype that is a number": ("convolutional", "x", attribute("dtype", i=3)),
    "a dtype that is a function": (
        "convolutional",
        "out",
        attribute("T", func={"name": "f"}),
    ),
    "a dtype that is nothing": ("convolutional", "Shape", attribute("out_type")),
    "an invalid dtype": ("convolutional", "x", attribute("dtype", type=0)),
    "a negative epsilon": (
        "convolutional",
        "FusedBatchNormV3",
        attribute("epsilon", f=-1),
    ),
    "a size with one element": ("convolutional", "ResizeBilinear/size", constant([3])),
    "too many output channels": ("convolutional", "stack/3", constant(2**31 - 1)),
    "an untyped initialiser": (
        "trained",
        "Variable_5/Adam/Initializer/zeros",
        numbered_dtype(0),
    ),
    "a variant initialiser": (
        "trained",
        "Variable_5/Adam/Initializer/zeros",
        numbered_dtype(21),
    ),
    "a constant that is a reference": (
        "convolutional",
        "ResizeBilinear/size",
        numbered_dtype(103),
    ),
    "a loop variable of no dtype": (
        "recurrent",
        "scan/while/Switch_5",
        attribute("T", type=0),
    ),
    "a complex initialiser": (
        "trained",
        "Variable_2/Adam/Initializer/zeros",
        constant(1j),
    ),
    "a placeholder with operands": (
        "trained",
        "cond/FusedBatchNormV3",
        lambda node: setattr(node, "op", "Placeholder"),
    ),
    "an argument of another dtype": (
        "recurrent_functional",
        "cond",
        lambda node: node.input.__setitem__(1, "scan/TensorArrayV2_1/num_elements"),
    ),
    "a weight that every run assigns": (
        "trained",
        "sub_2",
        lambda n: n.input.append("^Variable_2/Assign"),
    ),
    "two billion inputs": (
        "recurrent",
        "scan/while/Merge_1",
        attribute("N", i=2**31 - 1),
    ),
    "a tensor array as the output": (
        "recurrent",
        "scan/while/TensorArrayReadV3/Enter_1",
        lambda node: node.input.__setitem__(0, "scan/TensorArray"),
    ),
}


def write_seed(folder, name):
    build = getattr(seeds, name.removesuffix("_functional"))
    seeds.write_graph(folder, build, functional=name.endswith("_functional"))
    return main_file(folder)


@pytest.mark.parametrize("stubs", [False, True])
@pytest.mark.parametrize("finding", FINDINGS)
def test_a_damaged_node_ends_in_a_refusal_or_a_module(tmp_path, finding, stubs):
    seed, name, edit = FINDINGS[finding]
    source = write_seed(tmp_path, seed)
    kind = (
        tf.compat.v1.MetaGraphDef if source.suffix == ".meta" else tf.compat.v1.GraphDef
    )
    message = kind.FromString(source.read_bytes())
    edit(next(n for n in getattr(message, "graph_def", message).node if n.name == name))
    source.write_bytes(message.SerializeToString())
    assert outcome(source, tmp_path / "net.py", stubs) in (
        "refused",
        "verified",
        "not verified",
    )


def test_keras_layers_that_never_connect_are_refused(tmp_path):
    import tf_keras as keras

    x = keras.Input((3,))
    keras.Model(x, keras.layers.ReLU()(keras.layers.Dense(2)(x))).save(
        source := tmp_path / "model.h5"
    )
    with h5py.File(source, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        config["config"]["layers"][-1]["inbound_nodes"][0][0][1] = 99
        file.attrs["model_config"] = json.dumps(config)
    assert outcome(source, tmp_path / "net.py", stubs=False) == "refused"


def test_a_case_is_the_same_for_the_same_seed(tmp_path):
    sound = (source := write_seed(tmp_path, "convolutional")).read_bytes()
    damaged = []
    for seed in (1, 1, 2):
        source.write_bytes(sound)
        mutate(tmp_path, Random(seed))
        damaged.append(source.read_bytes())
    assert sound != damaged[0] == damaged[1] != damaged[2]
