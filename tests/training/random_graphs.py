"""A random TensorFlow 1 training graph: its network, loss, penalty, rate and optimiser."""

import tensorflow as tf
from harness import AS_WRITTEN, tf1, variable

CLASSES = 3
train = tf1.train


def dense(x, name, units, pick):
    options = {"use_resource": pick.resource}
    kernel = variable(f"{name}/kernel", x.shape[-1], units, **options)
    return tf.matmul(x, kernel) + variable(f"{name}/bias", units, **options)


def batch_norm(x, pick):
    options, width = {"use_resource": pick.resource}, x.shape[-1]
    gamma = variable("bn/gamma", width, scale=0.1, shift=1, **options)
    beta = variable("bn/beta", width, **options)
    averages = [
        variable(f"bn/{name}", width, scale=0.1, shift=1, trainable=False, **options)
        for name in ("moving_mean", "moving_variance")
    ]
    y, *moments = tf1.nn.fused_batch_norm(x, gamma, beta)
    for average, moment in zip(averages, moments):
        update = tf1.assign_sub(average, (average - moment) * 0.1)
        tf1.add_to_collection("update_ops", update)
    return y


def features(pick):
    kind = pick("network", "dense", "conv", "norm", "embedding")
    options = {"use_resource": pick.resource}
    activation = getattr(tf.nn, pick("activation", "relu", "tanh", "elu"))
    if kind == "dense":
        x = tf1.placeholder(tf.float32, [None, 5], name="x")
        return activation(dense(x, "hidden", 4, pick))
    if kind == "embedding":
        x = tf1.placeholder(tf.int32, [None, 3], name="x")
        rows = tf.nn.embedding_lookup(variable("table", 7, 4, **options), x)
        return tf.reduce_mean(rows, 1)
    x = tf1.placeholder(tf.float32, [None, 4, 5, 2], name="x")
    x = tf.nn.conv2d(x, variable("conv/kernel", 3, 3, 2, 4, **options), 1, "VALID")
    x = tf.nn.bias_add(x, variable("conv/bias", 4, **options))
    x = batch_norm(x, pick) if kind == "norm" else x
    return tf.reshape(activation(x), [-1, 24])


LOSSES = {
    "softmax": lambda t, y: tf.nn.softmax_cross_entropy_with_logits(t, y),
    "sigmoid": lambda t, y: tf.nn.sigmoid_cross_entropy_with_logits(t, y),
    "spelled": lambda t, y: -t * tf.math.log(tf.nn.softmax(y) + 1e-8),
    "square": lambda t, y: tf.square(t - y),
    "absolute": lambda t, y: tf.abs(t - y),
    "huber": lambda t, y: tf1.losses.huber_loss(t, y, delta=0.5),
    "hinge": lambda t, y: tf1.losses.hinge_loss(t, y),
    "smoothed": lambda t, y: tf1.losses.softmax_cross_entropy(t, y, 1, 0.1),
}


def loss_of(logits, pick):
    kind = pick("loss", "sparse", *LOSSES)
    if kind == "sparse":
        label = tf1.placeholder(tf.int32, [None], name="label")
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(label, logits)
    else:
        label = tf1.placeholder(tf.float32, [None, CLASSES], name="label")
        losses = LOSSES[kind](label, logits)
    loss = getattr(tf, f"reduce_{pick('total', 'mean', 'mean', 'sum')}")(losses)
    penalty = pick("penalty", None, "l2", "l2 of kernels", "l1")
    weights = tf1.trainable_variables()
    if penalty == "l2 of kernels":
        weights = [each for each in weights if "kernel" in each.name]
    if penalty:
        size = (
            (lambda w: tf.reduce_sum(tf.abs(w))) if penalty == "l1" else tf.nn.l2_loss
        )
        loss += 0.01 * tf.add_n([size(each) for each in weights])
    return tf.identity(loss, name="loss")


RATES = {
    "constant": lambda step: 0.02,
    "fed": lambda step: tf1.placeholder(tf.float32, [], name="rate"),
    "variable": lambda step: tf1.Variable(0.03, trainable=False, name="rate"),
    "staircase": lambda step: train.exponential_decay(0.03, step, 2, 0.5, True),
    "polynomial": lambda step: train.polynomial_decay(0.03, step, 4, 0.005, 2.0),
    "piecewise": lambda step: train.piecewise_constant(step, [2], [0.03, 0.01]),
    "cosine": lambda step: train.cosine_decay(0.03, step, 10),
}
OPTIMISERS = {
    "descent": train.GradientDescentOptimizer,
    "momentum": lambda rate: train.MomentumOptimizer(rate, 0.9),
    "nesterov": lambda rate: train.MomentumOptimizer(rate, 0.8, use_nesterov=True),
    "adam": train.AdamOptimizer,
    "other adam": lambda rate: train.AdamOptimizer(rate, 0.5, 0.9, 1e-3),
    "rmsprop": train.RMSPropOptimizer,
    "centred": lambda rate: train.RMSPropOptimizer(rate, 0.8, 0.5, 1e-3, centered=True),
    "adagrad": train.AdagradOptimizer,
    "adadelta": lambda rate: train.AdadeltaOptimizer(rate, epsilon=1e-3),
    "ftrl": lambda rate: train.FtrlOptimizer(rate, l1_regularization_strength=0.001),
}
CLIPS = {
    None: lambda gradients: gradients,
    "global": lambda gradients: tf.clip_by_global_norm(gradients, 0.5)[0],
    "norm": lambda gradients: [tf.clip_by_norm(g, 0.3) for g in gradients],
    "value": lambda gradients: [tf.clip_by_value(g, -0.1, 0.1) for g in gradients],
}


def train_op_of(loss, pick):
    step = train.get_or_create_global_step()
    rate = RATES[pick("rate", *RATES)](step)
    optimizer = OPTIMISERS[pick("optimiser", *OPTIMISERS)](rate)
    weights = tf1.trainable_variables()[pick("frozen", 0, 0, 0, 1) :]
    # Ungated, an update may change a weight while another gradient still reads it.
    gradients = tf.gradients(loss, weights, gate_gradients=True)
    gradients = CLIPS[pick("clip", None, None, *CLIPS)](gradients)
    with tf.control_dependencies(tf1.get_collection("update_ops")):
        return optimizer.apply_gradients(zip(gradients, weights), step)


def save(session, folder, pick):
    """The source to convert, with the options that it needs."""
    kind = pick("format", "checkpoint", "checkpoint", "graph", "saved model")
    if kind == "saved model":
        builder = tf1.saved_model.Builder(str(folder / "saved"))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.save()
        return folder / "saved", {}
    checkpoint = train.Saver().save(session, str(folder / "model.ckpt"))
    if kind == "graph":
        path = train.write_graph(session.graph_def, str(folder), "graph.pb", False)
        return path, {"checkpoint": checkpoint}
    return checkpoint, {}


def random_graph(pick, folder):
    """The saved source, its options, and a function that takes one more step."""
    pick.resource = pick("resource", False, True)
    with tf.Graph().as_default() as graph:
        x = features(pick)
        if rate := pick("dropout", 0, 0, 0, 0.25):
            x = tf.nn.dropout(x, rate)
        logits = tf.identity(dense(x, "out", CLASSES, pick), name="logits")
        loss = loss_of(logits, pick)
        train_op = train_op_of(loss, pick)
        session = tf1.Session(config=AS_WRITTEN)
        session.run(tf1.global_variables_initializer())
        fed = [
            op.outputs[0] for op in graph.get_operations() if op.type == "Placeholder"
        ]

        def step():
            batch = {t.name: pick.values(t.op.name, t.shape, t.dtype) for t in fed}
            # The loss runs apart, since a train op may move a weight before a penalty reads it.
            before = session.run(loss, batch)
            session.run(train_op, batch)
            return batch, float(before)

        for _ in range(pick("steps", 0, 2)):
            step()
        source, options = save(session, folder, pick)
    return source, {"outputs": ["logits"], **options}, step
