"""Small, sound models of each format, for the fuzzer to damage."""

import zipfile

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def values(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def convolutional():
    x = v1.placeholder(tf.float32, [None, 9, 8, 3], name="x")
    x = tf.nn.bias_add(tf.nn.conv2d(x, values(3, 3, 3, 4), 2, "SAME"), values(4))
    statistics = values(4), values(4), values(4), values(4) ** 2
    x = tf.nn.relu6(v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0])
    skip = tf.nn.depthwise_conv2d(x, values(2, 3, 4, 1), [1] * 4, "SAME")
    x = tf.concat([x + skip, v1.nn.atrous_conv2d(x, values(3, 3, 4, 2), 2, "SAME")], 3)
    size = tf.stack([tf.shape(x)[0], 10, 8, 4])
    x = tf.nn.conv2d_transpose(x, values(3, 3, 4, 6), size, 2)
    x = tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), 3, 1, "SAME")
    x = v1.image.resize_bilinear(tf.nn.depth_to_space(x, 2), [3, 5])
    tf.nn.softmax(tf.reshape(x, [-1, 15]) @ values(15, 7) + values(7), name="out")


def tensor_ops():
    x = v1.placeholder(tf.float32, [None, 6, 4], name="x")
    words = v1.placeholder(tf.int32, [None, 6], name="words")
    x += tf.gather(values(11, 4), words)
    mean, variance = tf.nn.moments(x, [2], keepdims=True)
    x = tf.nn.batch_normalization(x, mean, variance, values(4), values(4), 1e-3)
    x = tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 2) @ x
    left, right = tf.split(tf.pad(x, [[0, 0], [1, 2], [0, 0]], "REFLECT"), 2, axis=2)
    x = tf.where(left > 0, left, tf.tile(right[:, ::-1, :1], [1, 1, 2]))
    x = tf.cumsum(tf.stack(tf.unstack(tf.transpose(x, [0, 2, 1]), axis=1), 2), 1)
    x = tf.einsum("btc,cd->bdt", tf.slice(x, [0, 1, 0], [-1, 5, 2]), values(2, 3))
    best = tf.one_hot(tf.argmax(x, 2), 5) + tf.math.top_k(x, 2).values[..., :1]
    tf.squeeze(tf.reduce_max(tf.expand_dims(x * best, 1), 2), [1], name="out")


def trained():
    x = v1.placeholder(tf.float32, [None, None, None, 2], name="x")
    training = v1.placeholder_with_default(False, [], name="training")
    x = tf.nn.conv2d(x, v1.Variable(values(3, 3, 2, 3), use_resource=False), 1, "SAME")
    gamma, beta = v1.Variable(values(3)), v1.Variable(values(3))
    moving = [v1.Variable(values(3) ** 2, trainable=False) for _ in range(2)]
    x, *batch = tf.cond(
        training,
        lambda: v1.nn.fused_batch_norm(x, gamma, beta),
        lambda: v1.nn.fused_batch_norm(x, gamma, beta, *moving, is_training=False),
    )
    for average, value in zip(moving, batch):
        update = v1.assign_sub(average, (average - value) * 0.1)
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, update.op)
    x = tf.reduce_mean(tf.nn.relu(x), [1, 2])
    x = v1.nn.dropout(x, rate=1 - v1.placeholder(tf.float32, [], name="keep"))
    out = tf.matmul(x, v1.Variable(values(3, 4)), name="out")
    labels = v1.placeholder(tf.int32, [None], name="labels")
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, out))
    v1.train.AdamOptimizer().minimize(loss)


def recurrent():
    x = v1.placeholder(tf.float32, [5, None, 3], name="x")
    kernel, bias = tf.constant(values(7, 16)), tf.constant(values(16))

    def step(state, row):
        i, g, f, o = tf.split(tf.concat([row, state[0]], 1) @ kernel + bias, 4, 1)
        cell = state[1] * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(g)
        return tf.tanh(cell) * tf.sigmoid(o), cell

    zeros = tf.zeros([tf.shape(x)[1], 4])
    states = tf.scan(step, x, (zeros, zeros))[0]
    positive = tf.reduce_sum(states) > 0
    tf.identity(tf.cond(positive, lambda: states * 2, lambda: -states), name="out")


def lite_tensor_ops(x):
    left, right = tf.split(tf.pad(x, [[0, 0], [1, 2], [0, 0]], "REFLECT"), 2, axis=2)
    x = tf.where(left > 0, left, tf.tile(right[:, ::-1, :1], [1, 1, 2]))
    x = tf.math.erf(tf.transpose(x, [0, 2, 1]))
    x = tf.cond(tf.reduce_sum(x) > 0, lambda: x * 2, lambda: tf.nn.softmax(x))
    return tf.gather(tf.reduce_mean(x, 1), [0, 3], axis=1), tf.argmax(x, 2)


def write_graph(folder, build, functional):
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    with tf.Graph().as_default() as graph, v1.Session() as session:
        build()
        if v1.global_variables():
            session.run(v1.global_variables_initializer())
            v1.train.Saver().save(session, str(folder / "model"), write_state=False)
        else:
            (folder / "model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    v1.enable_control_flow_v2()


def keras_model(keras):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    x = layers.Conv1D(4, 3, padding="same")(series := keras.Input((6, 3)))
    x = layers.Dropout(0.2)(layers.BatchNormalization()(x))
    return keras.Model(series, layers.Dense(2)(layers.GRU(3)(x)))


def write_mobile_seeds(folder):
    import lite_files as made
    import tf_keras as keras
    from web_files import write_graph_model, write_layers_model

    layers = keras.layers
    image = (1, 8, 8, 3)
    pruned = values(32, 16) * (values(32, 16) > 1)
    models = {
        **{
            mode: made.lite(made.small_network, image, mode=mode)
            for mode in ("float16", "hybrid", "int8")
        },
        "sparse": made.lite(lambda x: x @ pruned, (1, 32), mode="sparse"),
        "tensor_ops": made.lite(lite_tensor_ops, (None, 6, 4), flex=True),
        "loop": made.keras_recurrent(layers.GRU(4, return_sequences=True)),
        "lstm": made.fused_lstm("peepholes"),
        "detector": made.detector(),
        "mediapipe": made.mediapipe_ops(),
    }
    for name, content in models.items():
        (folder(f"tflite_{name}") / "model.tflite").write_bytes(content)
    with zipfile.ZipFile(folder("tflite_bundle") / "model.task", "w") as bundle:
        bundle.writestr("head.tflite", models["sparse"])
    write_graph_model(folder("tfjs_graph"), "uint8")
    write_layers_model(folder("tfjs_layers"), keras_model(keras), "2.15.0")


def write_seeds(root):
    """One folder for each model."""
    import keras
    import tf_keras

    def folder(name):
        (root / name).mkdir(parents=True)
        return root / name

    for build in (convolutional, tensor_ops, trained, recurrent):
        write_graph(folder(build.__name__), build, functional=False)
    for build in (trained, recurrent):
        write_graph(folder(f"{build.__name__}_functional"), build, functional=True)
    write_mobile_seeds(folder)
    keras_model(tf_keras).save(folder("saved_model"))
    keras_model(tf_keras).save(folder("keras2") / "model.h5")
    keras_model(keras).save(folder("keras3") / "model.keras")
