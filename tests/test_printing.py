"""Printing comes last: it cannot change a key, a result or the precision of a count."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, compare, convert, normal, variable

from tf2torch.emit.expressions import tidy
from tf2torch.ops.elementwise import Pointwise
from tf2torch.ops.reshaping import Reshape
from tf2torch.passes.in_place import InPlace

IMAGE = normal(2, 6, 10, 3)


def dense(x, name, width):
    return x @ variable(f"{name}/kernel", x.shape[-1], width, scale=0.2)


def conv(x, index):
    return tf.nn.conv2d(x, variable(f"conv2d_{index}/kernel", 1, 1, 3, 3), 1, "SAME")


def resnet(x):
    for index in range(0, 8, 2):
        x = tf.nn.relu(x + conv(tf.nn.relu(conv(x, index)), index + 1))
    return x


def classifier(x):
    for index in range(3):
        x = tf.nn.relu(conv(x, index))
    x = tf.reshape(x, [2, -1])
    for index in range(3):
        x = tf.tanh(dense(x, f"dense_{index}", 4))
    return x


def flattening_blocks(x):
    """Alike but for sizes, which `.flatten(1)` does not mention."""
    x = tf.reshape(x, [2, 60, 3])
    for index, width in enumerate([3, 4, 5, 6]):
        y = tf.tanh(
            dense(
                tf.tanh(dense(x, f"dense_{4 * index}", width)),
                f"dense_{4 * index + 1}",
                width,
            )
        )
        gate = tf.sigmoid(dense(tf.reshape(y, [2, -1]), f"dense_{4 * index + 2}", 1))
        x = y * gate[:, None] + dense(x, f"dense_{4 * index + 3}", width)
    return x


def with_every_size(self, node, p):
    return f"torch.reshape({p(node.inputs[0])}, {p(self.shape)})"


def respelled(code):
    return lambda self, node, p: f"({code(self, node, p)}).clone()"


@pytest.mark.parametrize("network", [resnet, classifier, flattening_blocks])
def test_respelling_an_op_changes_no_key(network):
    keys = list(compare(network, IMAGE, gradients=False).model.state_dict())
    with (
        mock.patch.object(Reshape, "code", with_every_size),
        mock.patch.object(Pointwise, "code", respelled(Pointwise.code)),
        mock.patch.object(InPlace, "code", respelled(InPlace.code)),
    ):
        net = compare(network, IMAGE, gradients=False)
    assert list(net.model.state_dict()) == keys
    assert any(key.count(".") > 1 for key in keys)
    assert network is classifier or ".clone()" in net.source


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("y + (-3) * x", "y - 3 * x"),
        ("y + (-3) * x / 2", "y - 3 * x / 2"),
        ("y + ((-3) * x) % 5", "y + -3 * x % 5"),
        ("y + ((-3) * x) // 5", "y + -3 * x // 5"),
        ("y + (-3) ** x", "y + (-3) ** x"),
        ("f('a + -1, 1000000.0') * 1000000.0", "f('a + -1, 1000000.0') * 1e6"),
    ],
)
def test_tidying_keeps_the_value(expression, expected):
    assert tidy(expression) == expected


def test_a_sign_stays_inside_a_remainder():
    x, y = normal(3, 4) * 4, normal(3, 4, seed=1)
    compare(lambda x, y: [y + (-3.0 * x) % 5.0, y + -3.0 * x], x, y)


RATES = np.float32([1, 0.1, 0.01, 0.001])
POSITIONS = {
    "range": lambda h: tf.cast(tf.range(tf.shape(h)[1]), tf.float32),
    "ones": lambda h: tf.cumsum(tf.ones(tf.shape(h)[1:2])),
    "ones_like": lambda h: tf.cumsum(tf.ones_like(h[0, :, 0])),
    "mask": lambda h: tf.cumsum(tf.cast(h[0, :, 0] < 99, tf.float32)),
}
ANGLES = {
    "product": lambda at: at[:, None] * RATES,
    "matmul": lambda at: at[:, None] @ RATES[None],
    "einsum": lambda at: tf.einsum("i,j->ij", at, tf.constant(RATES)),
}


@pytest.mark.parametrize(
    ("positions", "angles", "has_weights"),
    [
        *((name, "product", True) for name in POSITIONS),
        ("range", "matmul", True),
        ("range", "einsum", True),
        ("range", "product", False),
    ],
)
def test_counts_stay_exact_under_autocast(positions, angles, has_weights):
    def build(x):
        h = dense(x, "dense", 4) if has_weights else tf.matmul(x, x[:, :4])
        h = tf.tanh(h) * h
        return h + tf.sin(ANGLES[angles](POSITIONS[positions](h)))

    x = normal(1, 600, 4) * 0.1
    net = compare(
        build, x, shapes=[(1, None, 4)], gradients=False, tolerance=1e-3
    ).model
    x = torch.from_numpy(x)
    want = net(x).detach().numpy()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(net(x).float().detach().numpy(), want, 0.02)
    for dtype in (torch.float64, torch.float16):
        assert net.to(dtype)(x.to(dtype)).dtype == dtype


def test_a_loop_that_starts_from_another_loops_cell():
    layers = tf_keras.layers
    inputs = [tf_keras.Input((5,), dtype="int32") for _ in range(2)]
    source, target = (layers.Embedding(9, 4, mask_zero=True)(x) for x in inputs)
    code = layers.LSTM(4, recurrent_activation="hard_sigmoid")(source)
    decoder = layers.LSTM(4, recurrent_activation="hard_sigmoid", return_sequences=True)
    model = tf_keras.Model(inputs, decoder(target, initial_state=[code, code]))
    ids = np.int32([[3, 1, 4, 0, 0], [2, 7, 1, 8, 2]])
    assert_close(convert(model)(ids, ids)[0], model([ids, ids]).numpy())


def test_a_later_helper_renames_no_argument():
    """`divide_exactly` came after the first release, and this module calls it."""
    spec = tf.TensorSpec([None], name="divide_exactly")
    function = tf.function(lambda x: tf.floor(x / 3.0)).get_concrete_function(spec)
    with mock.patch.object(
        Pointwise, "code", lambda _, node, p: f"divide_exactly({p(node.inputs[0])}, 2)"
    ):
        net = convert(
            tf.function(tf.sin).get_concrete_function(spec), class_name="Quantizer"
        )
    assert net.model(divide_exactly=torch.ones(1)).item() == 0.5
    assert [port.name for port in convert(function).conversion.inputs] == [
        "divide_exactly"
    ]


def test_many_frozen_parameters_of_one_name_are_frozen_in_a_loop():
    def build(x):
        for index in range(12):
            bias = variable(f"conv2d_{index}/bias", 3, trainable=index > 5)
            x = (
                tf.nn.relu(conv(x, index) + bias)
                if index != 6
                else tf.nn.max_pool2d(x, 1, 1, "VALID")[:, 1:]
            )
        return x

    net = compare(build, IMAGE, gradients=False, tolerance=1e-4)
    frozen = [name for name, p in net.model.named_parameters() if not p.requires_grad]
    assert [name.rpartition(".")[2] for name in frozen] == ["bias"] * 6
    assert net.source.count("requires_grad_") == 1
