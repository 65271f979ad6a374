"""The training and inference traces become one graph."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import assert_close, convert, normal, variable
from mode_helpers import Switched, kinds

from tf2torch.ir.graph import Graph
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import TRAINING
from tf2torch.ops.control import select
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.values import Input
from tf2torch.patterns.modes import merge_modes

both_kerases = pytest.mark.parametrize(
    "library", [tf_keras, keras], ids=["keras2", "keras3"]
)


def seeded(model):
    model.set_weights(
        [normal(*w.shape, seed=i) ** 2 / 4 + 0.1 for i, w in enumerate(model.weights)]
    )
    return model


@both_kerases
def test_residuals_outputs_and_frozen_layers(library):
    layers, image = library.layers, library.Input((None, None, 3))
    x = layers.BatchNormalization(trainable=False)(layers.Conv2D(4, 3)(image))
    y = layers.BatchNormalization(momentum=0.8)(layers.Conv2D(4, 1)(x))
    x = layers.ReLU()(x + y)
    model = seeded(library.Model(image, [x, layers.GlobalAveragePooling2D()(x)]))
    converted = convert(model)
    assert kinds(converted) == ["BatchNorm2d", "Conv2d", "Conv2d", "FrozenBatchNorm2d"]
    assert "self.training" not in converted.source
    x = normal(8, 20, 21, 3)
    for training, tolerance in ((False, 1e-5), (True, 1e-4), (False, 2e-4)):
        converted.model.train(training)
        for got, want in zip(converted(x), model(x, training=training), strict=True):
            assert_close(got, want, tolerance)


@both_kerases
def test_noise_leaves_one_select_each(library):
    layers, features = library.layers, library.Input((7, 5))
    x = layers.Dense(6)(features)
    x = layers.GaussianNoise(0.5)(x + layers.Dense(6)(x))
    x = layers.Activation("tanh")(x) + layers.Dense(6)(layers.Activation("sigmoid")(x))
    x = layers.SpatialDropout1D(0.2)(layers.GaussianDropout(0.1)(x))
    model = seeded(library.Model(features, layers.Dense(2)(x)))
    converted = convert(model, flat=True)
    forward = converted.source.partition("def forward")[2]
    assert forward.count("self.training") == 2
    calls = ("self.fc1(", "self.fc2(", "self.fc3(", "self.fc4(", "tanh", "sigmoid")
    assert [forward.count(call) for call in calls] == [1] * 6
    x = normal(3, 7, 5)
    assert_close(converted(x)[0], model(x))
    converted.model.train()
    assert not np.allclose(converted(x)[0], model(x))


def test_sizes_that_depend_on_the_data():
    def side(x, kernel, factor):
        kept = tf.boolean_mask(x, x[:, 0] > 1)
        return tf.reshape(tf.tanh(kept @ kernel * factor), [tf.shape(kept)[0], 2, 2])

    def build(x, training):
        kernel = variable("kernel", 3, 4)
        return tf.cond(
            training,
            lambda: side(x, kernel, tf.reduce_max(x)),
            lambda: side(x, kernel, 1.0),
        )

    net = Switched(build, 9, 3)
    assert (net.source.count("self.fc("), net.source.count("tanh")) == (1, 1)
    net.compare(True)
    net.compare(False)


def test_layers_in_opposite_orders():
    def build(x, training):
        a, b = variable("a", 3, 3), variable("b", 3, 3)
        return tf.cond(training, lambda: tf.tanh(x @ a) @ b, lambda: tf.tanh(x @ b) @ a)

    net = Switched(build, 4, 3)
    assert net.kinds == ["Linear", "Linear"]
    net.compare(True)
    net.compare(False)


def test_thousands_of_selects_merge_quickly():
    graph = Graph()
    trained = evaluated = graph.add(Input(Type("float32", (3,))))
    outputs = []
    for _ in range(3000):
        trained, evaluated = pointwise("tanh", trained), pointwise("tanh", evaluated)
        outputs.append(select(graph, TRAINING, trained, evaluated))
    graph.set_inputs(graph.result, outputs)
    start = time.process_time()
    merge_modes(graph)
    assert time.process_time() - start < 5
    assert (
        [node.op.kind for node in graph.nodes()].count("tanh")
        == len(graph.nodes()) - 2
        == 3000
    )
