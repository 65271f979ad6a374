"""Ops that this TensorFlow cannot run, against other code of its own that does the same."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import (
    assert_close,
    convert,
    normal,
    session_of,
    tf1,
    variable,
)
from op_cases import integers, raw
from tf_keras.src.layers.rnn import gru, lstm

from tf2torch import Refusal
from tf2torch.verification.foreign_ops import replace_foreign_ops

X = normal(3, 5, 4)


def run_on_cpu(graph_def, feed, fetches):
    """What the verifier's stand-ins compute."""
    copy = tf1.GraphDef.FromString(graph_def.SerializeToString())
    replace_foreign_ops(copy)
    with tf.Graph().as_default(), tf1.Session() as session:
        tf.import_graph_def(copy, name="")
        return session.run(fetches, feed)


@pytest.mark.covers("CudnnRNNV3")
@pytest.mark.parametrize("kind", ["LSTM", pytest.param("GRU", marks=pytest.mark.slow)])
def test_keras_weights_for_cudnn_give_what_its_plain_loop_gives(kind):
    module, gates = (lstm, 4) if kind == "LSTM" else (gru, 3)
    shapes = (4, gates * 2), (2, gates * 2), (8,) if kind == "LSTM" else (2, 6)
    states = [normal(3, 2, seed=n) for n in range(gates - 2)]

    def network(name, x, weights):
        function = getattr(module, f"{name}_{kind.lower()}")
        options = {"mask": None, "time_major": False, "go_backwards": False}
        options |= {"sequence_lengths": None, "return_sequences": True}
        if name == "standard":
            options["zero_output_for_mask"] = False
        return function(x, *map(tf.constant, states), *weights, **options)[1:-1]

    weights = [tf.Variable(normal(*shape)) for shape in shapes]
    traced = tf.function(lambda x: network("gpu", x, weights))
    converted = convert(
        traced.get_concrete_function(tf.TensorSpec(X.shape)), verify=True
    )
    assert len(converted.layers(getattr(torch.nn, kind))) == 1
    assert converted.trainable == sum(np.prod(shape) for shape in shapes)
    wanted = network("standard", tf.constant(X), weights)
    for got, want in zip(converted(X), wanted, strict=True):
        assert_close(got, want)
    assert converted.conversion.verification.status == "verified"


def packed(layer):
    """torch's own layers are laid out for cuDNN."""
    named = dict(layer.named_parameters())
    groups = ([p for k, p in named.items() if word in k] for word in ("weight", "bias"))
    return [[p.detach().numpy() for p in group] for group in groups]


@pytest.mark.covers("CudnnRNNV2", "CudnnRNNV3", "CudnnRNNCanonicalToParams")
@pytest.mark.covers("CudnnRNNCanonicalToParamsV2")
def test_stacked_and_bidirectional_networks():
    torch.manual_seed(0)
    options = {"num_layers": 2, "bidirectional": True}
    layers = {
        "lstm": torch.nn.LSTM(4, 3, **options),
        "rnn_relu": torch.nn.RNN(4, 3, nonlinearity="relu", **options),
    }
    h, lengths = normal(4, 5, 3), np.int32([3, 1, 2, 3, 2])
    with tf.Graph().as_default() as graph:
        x, results = tf1.placeholder("float32", [None, 5, 4], "x"), []
        for mode, layer in layers.items():
            attrs = {"rnn_mode": mode, "direction": "bidirectional"}
            weights, biases = packed(layer)
            pack = (
                raw.CudnnRNNCanonicalToParamsV2
                if mode == "lstm"
                else raw.CudnnRNNCanonicalToParams
            )
            sizes = {"num_layers": 2, "num_units": 3, "input_size": 4}
            params = pack(**sizes, weights=weights, biases=biases, **attrs)
            given = {"input": x, "input_h": h, "input_c": -h, "params": params, **attrs}
            if mode == "lstm":
                results += raw.CudnnRNNV3(**given, sequence_lengths=lengths)[:3]
            else:
                results += raw.CudnnRNNV2(**given)[:2]
    names = [y.name for y in results]
    state, rnn = torch.tensor(h), torch.nn.utils.rnn
    sequences = rnn.pack_padded_sequence(torch.tensor(X), lengths, enforce_sorted=False)
    y, last = layers["lstm"](sequences, (state, -state))
    wanted = [
        rnn.pad_packed_sequence(y)[0],
        *last,
        *layers["rnn_relu"](torch.tensor(X), state),
    ]
    converted = convert(graph.as_graph_def(), outputs=names)
    stand_in = run_on_cpu(graph.as_graph_def(), {"x:0": X}, names)
    for got, reference, want in zip(converted(X), stand_in, wanted, strict=True):
        assert_close(got, want.detach())
        assert_close(reference, want.detach())


@pytest.mark.slow
@pytest.mark.parametrize("op", ["CudnnRNN", "CudnnRNNV3"])
def test_the_stand_in_has_the_gradient_of_the_module(op):
    lengths = {"sequence_lengths": [3, 1, 2, 3, 2]} if op.endswith("V3") else {}
    with tf.Graph().as_default() as graph:
        x, h = tf1.placeholder("float32", X.shape, "x"), normal(1, 5, 2)
        y = getattr(raw, op)(
            input=x, input_h=h, input_c=-h, params=normal(64), **lengths
        )[0]
        (gradient,) = tf.gradients(tf.sin(y), x)
    data = torch.tensor(X, requires_grad=True)
    convert(graph.as_graph_def(), outputs=[y.name]).model(data).sin().sum().backward()
    assert_close(
        data.grad.numpy(), run_on_cpu(graph.as_graph_def(), {"x:0": X}, gradient.name)
    )


def opaque(size, **attrs):
    def build():
        x = tf1.placeholder("float32", [None, None, 4], "x")
        h = tf.zeros([2, tf.shape(x)[1], 3])
        params = variable("opaque_kernel", size, validate_shape=False)
        y = raw.CudnnRNN(
            input=x, input_h=h, input_c=0.0, params=params, rnn_mode="gru", **attrs
        )
        tf.identity(y[0], "y")

    # No CPU has the kernel, so the session holds only the variable.
    session = session_of(lambda: variable("opaque_kernel", size, validate_shape=False))
    with tf.Graph().as_default():
        build()
        return session, tf1.train.export_meta_graph()


def convert_opaque(folder, size, **attrs):
    session, meta_graph = opaque(size, **attrs)
    with session.graph.as_default():
        path = tf1.train.Saver().save(session, str(folder / "model.ckpt"))
    (folder / "model.ckpt.meta").write_bytes(meta_graph.SerializeToString())
    return convert(path, outputs=["y"], verify="dropout" not in attrs)


@pytest.mark.covers("CudnnRNN")
def test_an_opaque_variable(tmp_path):
    converted = convert_opaque(tmp_path, 153)
    assert len(converted.layers(torch.nn.GRU)) == 2 and converted.trainable == 153
    assert converted.conversion.verification.status == "verified"
    dropping = convert_opaque(tmp_path, 153, dropout=0.25)
    assert [layer.p for layer in dropping.layers(torch.nn.Dropout)] == [0.25]
    with pytest.raises(Refusal, match="150 weights, and its sizes need 153"):
        convert_opaque(tmp_path, 150)


def test_an_opaque_variable_with_no_checkpoint():
    _, meta_graph = opaque(153)
    converted = convert(meta_graph, outputs=["y"], no_weights=True, verify=True)
    assert converted.conversion.verification.status == "verified"


def contrib_graph(op, arrays, **attrs):
    with tf.Graph().as_default() as graph:
        names = [
            tf1.placeholder(a.dtype, a.shape, f"in{i}").op.name
            for i, a in enumerate(arrays)
        ]
    graph_def, dtype = (
        graph.as_graph_def(),
        tf.as_dtype(arrays[0].dtype).as_datatype_enum,
    )
    node = graph_def.node.add(name="y", op=op, input=names)
    node.attr["dtype" if attrs else "T"].type = dtype
    for key, text in attrs.items():
        node.attr[key].s = text
    return graph_def


def assert_contrib(op, arrays, want, **attrs):
    graph_def = contrib_graph(op, arrays, **attrs)
    inputs = [f"in{index}:0" for index in range(len(arrays))]
    assert_close(convert(graph_def, inputs=inputs, outputs=["y"])(*arrays)[0], want)
    assert_close(run_on_cpu(graph_def, dict(zip(inputs, arrays)), "y:0"), want)


def both_names(op):
    return [
        pytest.param(name, marks=pytest.mark.covers(name))
        for name in (op, f"Addons>{op}")
    ]


@pytest.mark.parametrize("op", both_names("GatherTree"))
def test_gather_tree(op):
    tokens, parents = integers(5, 3, 4, low=0, high=9), integers(5, 3, 4, low=0, high=4)
    lengths, want = np.int32([9, 3, 0]), np.full_like(tokens, 7)
    for row, beam in np.ndindex(3, 4):
        path, at = [], beam
        for step in reversed(range(min(lengths[row], 5))):
            path.insert(0, tokens[step, row, at])
            at = parents[step, row, at]
        path = path[: [*path, 7].index(7)]
        want[: len(path), row, beam] = path
    assert_contrib(op, [tokens, parents, lengths, np.int32(7)], want)


IMAGES, TRANSFORM = normal(2, 4, 5, 3), np.float32([[0.9, 0.3, -1, -0.2, 1, 0.4, 0, 0]])
WARPED = raw.ImageProjectiveTransformV2(
    images=IMAGES, transforms=TRANSFORM, output_shape=[4, 5], interpolation="BILINEAR"
)


@pytest.mark.covers("ImageProjectiveTransform", "Addons>ImageProjectiveTransformV2")
def test_older_projective_transforms():
    for op, size in (
        ("ImageProjectiveTransform", []),
        ("Addons>ImageProjectiveTransformV2", [np.int32([4, 5])]),
    ):
        assert_contrib(
            op, [IMAGES, TRANSFORM, *size], WARPED, interpolation=b"BILINEAR"
        )


@pytest.mark.parametrize("op", both_names("Resampler"))
def test_resampler(op):
    y, x = np.indices((4, 5))
    points = np.stack([x, y, x * 0 + 1], -1) @ TRANSFORM[0, :6].reshape(2, 3).T
    assert_contrib(op, [IMAGES, np.float32([points, points])], WARPED)
