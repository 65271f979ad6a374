"""With no flags, a graph gives what its author would, and takes only what that needs."""

from itertools import pairwise

import numpy as np
import pytest
import tensorflow as tf
from harness import (
    assert_close,
    convert,
    convert_session,
    normal,
    session_of,
    tf1,
    variable,
)

import tf2torch
from tf2torch.reporting.inspection import inspection_summary

X = normal(3, 4)


def fed(name, width=4, dtype=tf.float32):
    return tf1.placeholder(dtype, [None, width] if width else [None], name)


def network(name, *widths):
    """A function that builds the same layers, on the same weights, at each call."""
    pairs = enumerate(pairwise(widths))
    kernels = [variable(f"{name}{index}", *shape) for index, shape in pairs]

    def build(x):
        for kernel in kernels[:-1]:
            x = tf.nn.relu(x @ kernel)
        return x @ kernels[-1]

    build.weights = kernels
    return build


def minimise(loss, weights=None):
    tf1.train.GradientDescentOptimizer(0.1).minimize(
        tf.reduce_mean(loss), var_list=weights
    )


def cross_entropy(logits, labels):
    return tf.nn.softmax_cross_entropy_with_logits(labels, logits)


def accuracy():
    logits, labels = network("w", 4, 5, 3)(fed("x")), fed("labels", 3)
    minimise(cross_entropy(logits, labels))
    tf.reduce_mean(
        tf.cast(tf.equal(tf.argmax(logits, 1), tf.argmax(labels, 1)), tf.float32)
    )
    return [logits]


def ratings_blanked_for_the_loss():
    ratings = fed("x")
    predicted = network("w", 4, 2, 4)(ratings)
    rated = tf1.where(tf.equal(ratings, 0), tf.zeros_like(ratings), predicted)
    minimise(tf.square(rated - ratings))
    return [predicted]


def decoded_for_an_error_rate():
    frames = fed("x")
    logits = tf.reshape(network("w", 4, 5, 6)(frames), [-1, 2, 3])
    logits = tf.transpose(logits, [1, 0, 2])
    lengths, labels = tf.fill(tf.shape(frames)[:1], 2), tf1.sparse_placeholder(tf.int32)
    minimise(tf1.nn.ctc_loss(labels, logits, lengths))
    (decoded,), _ = tf.nn.ctc_greedy_decoder(logits, lengths)
    tf.reduce_mean(tf.edit_distance(tf.cast(decoded, tf.int32), labels))
    return [logits]


def argmax_of_one_value():
    value = network("w", 4, 5, 1)(fed("x"))
    minimise((value - fed("target", 1)) ** 2)
    tf.argmax(value, 1)
    return [value]


def confusion_matrix():
    logits = network("w", 4, 5, 3)(fed("x"))
    predicted = tf.argmax(logits, 1)
    tf.math.confusion_matrix(fed("labels", 0, tf.int64), predicted, 3)
    return [logits]


def regression_with_an_activation():
    value = tf.tanh(network("w", 4, 5, 2)(fed("x"))) * 2
    minimise(tf.square(value - fed("target", 2)))
    return [value]


def autoencoder():
    x = fed("x")
    image = tf.sigmoid(network("w", 4, 2, 4)(x))
    minimise(-x * tf.math.log(image + 1e-9) - (1 - x) * tf.math.log(1 - image + 1e-9))
    return [image]


def gan():
    generator, critic = network("g", 4, 5, 6), network("d", 6, 5, 1)
    image = tf.tanh(generator(fed("x")))
    real, fake = critic(fed("real", 6)), critic(image)
    of_critic, of_generator = tf.nn.softplus(fake) - real, -fake
    tf.identity(tf.reduce_mean(of_critic), name="d_cost")
    minimise(of_critic, critic.weights), minimise(of_generator, generator.weights)
    return [image]


def two_rates_for_one_loss():
    body, head = network("body", 4, 5), network("head", 5, 2)
    value = head(body(fed("x")))
    loss = tf.reduce_mean(tf.square(value - fed("target", 2)))
    for part in (body, head):
        tf1.train.GradientDescentOptimizer(0.1).minimize(loss, var_list=part.weights)
    return [value]


def loss_with_fixed_filters():
    value = network("w", 4, 5, 6)(fed("x"))
    target = fed("target", 6)
    edges = [normal(6, 6, seed=seed) for seed in range(4)]
    minimise(sum(tf.square(value @ edge - target @ edge) for edge in edges))
    return [value]


def perceptual_loss():
    def features(x):
        first = tf.nn.relu((x - 0.5) @ normal(6, 5))
        tf.nn.relu(first @ normal(5, 3))
        return first

    image = tf.tanh(network("w", 4, 5, 6)(fed("x"))) * 150
    minimise(tf.square(features(image) - features(fed("target", 6))))
    return [image]


def target_network():
    values, later = network("q", 4, 5, 2)(fed("x")), network("t", 4, 5, 2)(fed("next"))
    best = tf.stop_gradient(tf.reduce_max(later, 1, name="best"))
    minimise(tf.square(tf.reduce_sum(values * fed("taken", 2), 1) - best))
    return [values]


def policy():
    hidden = network("w", 4, 5)(fed("x"))
    logits, value = network("p", 5, 3)(hidden), network("v", 5, 1)(hidden)
    draw = tf.random.categorical(logits, 1)
    minimise(
        cross_entropy(logits, fed("taken", 3)) + (value - fed("gain", 1))[:, 0] ** 2
    )
    return [logits, value, draw]


def workers():
    shared = network("global", 4, 5, 2)
    values = shared(fed("x"))
    for index in range(2):
        own = network(f"worker{index}_", 4, 5, 2)
        loss = tf.square(own(fed(f"state{index}")) - fed(f"gain{index}", 2))
        steps = zip(tf.gradients(tf.reduce_mean(loss), own.weights), shared.weights)
        tf1.train.GradientDescentOptimizer(0.1).apply_gradients(steps)
    return [values]


def sampled_loss():
    hidden, labels = tf.tanh(network("w", 4, 5)(fed("x"))), fed("labels", 1, tf.int64)
    minimise(
        tf.nn.nce_loss(variable("a", 9, 5), variable("b", 9), labels, hidden, 2, 9)
    )
    return [hidden]


def many_copies():
    build = network("w", 4, 5, 2)
    first = tf.tanh(build(fed("x")))
    for index in range(5):
        tf.tanh(build(fed(f"again{index}")))
    return [first]


def layer_by_layer():
    x, taps = fed("x"), []
    for index in range(4):
        x = network(f"w{index}_", 4, 4)(x)
        taps.append(tf.reshape(x, [-1, 2, 2]))
    return [taps[-1], tf.tanh(network("pool", 2, 2)(taps[-1][:, 0]))]


def detections():
    raw = network("w", 4, 6)(fed("x"))
    tf.exp(raw), tf.sigmoid(raw)
    parts = {"boxes": raw[:, :4], "scores": raw[:, 4], "classes": raw[:, 5]}
    named = [tf.identity(part, f"detection_{name}") for name, part in parts.items()]
    return [*named, tf.cast(tf.shape(raw)[:1], tf.float32, name="num_detections")]


def a_prediction_that_serves():
    logits, labels = network("w", 4, 5, 3)(fed("x")), fed("labels", 3)
    minimise(cross_entropy(logits, labels))
    return [tf.argmax(logits, 1)]


def tensors(ports):
    return [port.tensor for port in ports]


@pytest.mark.parametrize(
    "build",
    [
        *(accuracy, argmax_of_one_value, confusion_matrix, autoencoder, gan),
        *(regression_with_an_activation, two_rates_for_one_loss, target_network),
        *(loss_with_fixed_filters, policy, many_copies, layer_by_layer, detections),
        *(perceptual_loss, workers, sampled_loss, a_prediction_that_serves),
        *(ratings_blanked_for_the_loss, decoded_for_an_error_rate),
    ],
)
def test_the_outputs_are_the_authors(build):
    wanted = []
    net = convert_session(session_of(lambda: wanted.extend(build())))
    assert tensors(net.conversion.inputs) == ["x:0"]
    assert tensors(net.conversion.outputs) == [tensor.name for tensor in wanted]
    assert_close(net(X)[0], net.session.run(wanted[0], {"x:0": X}))


def test_outputs_without_a_gradient_come_with_those_to_train():
    notes = convert_session(session_of(a_prediction_that_serves)).conversion.notes
    assert any(note.endswith("convert with --outputs matmul_1:0.") for note in notes)
    notes = convert_session(session_of(accuracy)).conversion.notes
    assert not any("No gradient" in note for note in notes)


def test_a_checkpoint_of_part_of_a_graph_gives_that_part(tmp_path):
    def build():
        encoder = network("encoder", 4, 5, 2)
        code = tf.tanh(encoder(x := fed("x")))
        minimise(tf.square(network("decoder", 2, 4)(code) - x))

    with (session := session_of(build)).graph.as_default():
        saver = tf1.train.Saver(tf1.trainable_variables("encoder"))
        net = convert(saver.save(session, f"{tmp_path}/encoder"))
    assert_close(*net(X), session.run("Tanh:0", {"x:0": X}))
    assert any("checkpoint lacks 1 of" in note for note in net.conversion.notes)


def test_statistics_that_a_checkpoint_lacks_have_their_initial_values(tmp_path):
    def build():
        hidden = fed("x") @ variable("norm/w", 4, 3)
        mean = tf1.Variable(tf.zeros(3), False, name="norm/mean")
        variance = tf1.Variable(tf.fill([3], 4.0), False, name="norm/variance")
        tf.nn.batch_normalization(hidden, mean, variance, None, None, 1e-3, "y")

    with (session := session_of(build)).graph.as_default():
        path = tf1.train.Saver(tf1.trainable_variables()).save(session, f"{tmp_path}/m")
    net = convert(path, tmp_path, verify=True)
    (port,) = net.conversion.outputs
    assert_close(*net(X), session.run(port.tensor, {"x:0": X}))
    assert net.conversion.verification.status == "verified"
    assert any("lacks 2 variables" in note for note in net.conversion.notes)
    assert tf2torch.verify(path, tmp_path / "net.py").status == "verified"


def test_a_generator_that_draws_its_noise_takes_it():
    def build():
        tf.tanh(network("w", 4, 5, 6)(tf.random.normal([3, 4], name="z")))

    net = convert_session(session_of(build))
    assert tensors(net.conversion.inputs) == ["z:0"]
    assert_close(*net(X), net.session.run("Tanh:0", {"z:0": X}))


@pytest.mark.parametrize(
    "read",
    [
        lambda: tf.io.decode_png(tf.io.read_file("cat.png"), 3)[None],
        lambda: tf.io.decode_jpeg(tf1.placeholder(tf.string, []), 3)[None],
        lambda: tf.map_fn(
            lambda text: tf.io.decode_png(text, 3),
            tf1.placeholder(tf.string, [None]),
            fn_output_signature=tf.uint8,
        ),
    ],
)
def test_a_decoded_file_becomes_an_input(read):
    def build():
        image = tf.cast(read(), tf.float32) / 255
        tf.nn.conv2d(image, variable("w", 3, 3, 3, 2), 1, "SAME", name="y")

    net = convert_session(session_of(build))
    (port,) = net.conversion.inputs
    image = np.uint8(normal(*[1, 5, 6, 3][-len(port.shape) :]) * 50)
    assert_close(*net(image), net.session.run("y:0", {port.tensor: image}))
    assert any("decodes a file" in note for note in net.conversion.notes)


def test_a_named_placeholder_outranks_the_pipeline_behind_it():
    def build():
        data = tf1.data.make_one_shot_iterator(tf1.data.Dataset.from_tensors(X))
        rows = tf1.placeholder_with_default(data.get_next() * 2, [None, 4], "rows")
        tf.identity(network("w", 4, 2)(rows), name="y")

    net = convert_session(session_of(build))
    assert tensors(net.conversion.inputs) == ["rows:0"]
    assert_close(*net(X), net.session.run("y:0", {"rows:0": X}))


def test_a_placeholder_for_cached_features_keeps_the_layers_before_it():
    def build():
        data = tf1.data.make_one_shot_iterator(tf1.data.Dataset.from_tensors(X))
        trunk = network("trunk", 4, 5)(data.get_next())
        network("head", 5, 2)(tf1.placeholder_with_default(trunk, [None, 5], "cached"))

    assert convert_session(session_of(build)).trainable == 30


def test_inspect_ranks_the_candidates_with_reasons(tmp_path):
    with (session := session_of(accuracy)).graph.as_default():
        inspection = tf2torch.inspect(tf1.train.Saver().save(session, f"{tmp_path}/m"))
    assert [(each.chosen, each.reason) for each in inspection.candidates] == [
        (True, "what the loss reads"),
        (False, "part of an accuracy"),
    ]
    assert "part of an accuracy" in inspection_summary(inspection)


def test_a_graph_imported_twice_keeps_its_loops_apart():
    def build():
        tf.identity(tf.scan(tf.add, fed("x")), name="y")

    tf1.disable_control_flow_v2()
    try:
        once = session_of(build).graph.as_graph_def()
    finally:
        tf1.enable_control_flow_v2()
    twice = type(once)()
    for suffix in ("", "_again"):
        for node in once.node:
            copy = twice.node.add()
            copy.CopyFrom(node)
            copy.name += suffix
            parts = (name.partition(":") for name in node.input)
            copy.input[:] = [
                name + suffix + colon + port for name, colon, port in parts
            ]
    assert_close(*convert(twice, outputs=["y_again"])(X), np.cumsum(X, 0))
