"""A random compiled model of tf-keras or Keras 3."""

import keras
import tensorflow as tf
import tf_keras

CLASSES = 3
# Each loss, with the activation that it is meant for.
LOSSES = {
    "categorical_crossentropy": "softmax",
    "sparse_categorical_crossentropy": "softmax",
    "binary_crossentropy": "sigmoid",
    "from logits": None,
    "mse": None,
    "mae": None,
    "huber": None,
    "log_cosh": None,
    "hinge": "tanh",
    "squared_hinge": None,
    "poisson": "softplus",
    "kl_divergence": "softmax",
    "cosine_similarity": None,
}
OPTIMISERS = {
    "sgd": ("SGD", {}),
    "momentum": ("SGD", {"momentum": 0.9}),
    "nesterov": ("SGD", {"momentum": 0.8, "nesterov": True}),
    "adam": ("Adam", {}),
    "other adam": ("Adam", {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3}),
    "amsgrad": ("Adam", {"amsgrad": True}),
    "adamw": ("AdamW", {"weight_decay": 0.1}),
    "rmsprop": ("RMSprop", {}),
    "centred": ("RMSprop", {"momentum": 0.5, "centered": True, "epsilon": 1e-3}),
    "adagrad": ("Adagrad", {}),
    "adadelta": ("Adadelta", {"epsilon": 1e-3}),
    "adamax": ("Adamax", {}),
    "nadam": ("Nadam", {}),
}
CLIPS = {"clipnorm": 0.3, "global_clipnorm": 0.5, "clipvalue": 0.1}


def network(package, activation, pick):
    layers, options = package.layers, {}
    if penalty := pick("penalty", None, None, "L1", "L2", "L1L2"):
        scales = (0.01, 0.02)[: len(penalty) // 2]
        options["kernel_regularizer"] = getattr(package.regularizers, penalty)(*scales)
    kind = pick("network", *["dense", "conv", "norm", "embedding"] * 3, "rnn")
    shape = {"dense": (5,), "embedding": (3,), "rnn": (2, 3)}.get(kind, (4, 5, 2))
    dtype = "int32" if kind == "embedding" else "float32"
    x = first = package.Input(shape, dtype=dtype, name="x")
    if kind == "embedding":
        x = layers.Embedding(7, 4)(x)
    elif kind == "rnn":
        x = getattr(layers, pick("cell", "LSTM", "GRU"))(3, **options)(x)
    elif kind == "dense":
        x = layers.Dense(4, **options)(x)
    else:
        x = layers.Conv2D(4, 3, **options)(x)
    if kind == "norm":
        x = layers.BatchNormalization(momentum=0.9)(x)
    x = layers.Flatten()(layers.Activation(pick("activation", "relu", "tanh"))(x))
    if rate := pick("dropout", 0, 0, 0, 0.25):
        x = layers.Dropout(rate)(x)
    model = package.Model(first, layers.Dense(CLASSES, activation, name="out")(x))
    model.layers[1].trainable = not pick("frozen", 0, 0, 0, 1)
    return model


def optimizer(package, is_legacy, pick):
    family = package.optimizers.legacy if is_legacy else package.optimizers
    offered = [name for name, (kind, _) in OPTIMISERS.items() if hasattr(family, kind)]
    kind, options = OPTIMISERS[pick("optimiser", *offered)]
    if clip := pick("clip", None, None, None, *CLIPS):
        options = options | {clip: CLIPS[clip]}
    rate, schedules = 0.02, package.optimizers.schedules
    # The older Nadam takes no schedule.
    schedule = pick("rate", None, *[None, "staircase", "cosine"] * (kind != "Nadam"))
    if schedule == "staircase":
        rate = schedules.ExponentialDecay(rate, 2, 0.5, staircase=True)
    elif schedule == "cosine":
        rate = schedules.CosineDecay(rate, 10)
    return getattr(family, kind)(rate, **options)


def random_keras(pick, folder):
    """The saved source, its options, and a function that takes one more step."""
    generation = pick("keras", "3", "3", "2", "2 legacy")
    package = keras if generation == "3" else tf_keras
    package.utils.set_random_seed(pick.seed)
    loss = pick("loss", *LOSSES)
    model = network(package, LOSSES[loss], pick)
    is_sparse = loss.startswith("sparse")
    if loss == "from logits":
        loss = package.losses.CategoricalCrossentropy(True, label_smoothing=0.1)
    # For so few steps, a trace would cost more than it saves.
    model.compile(
        optimizer(package, "legacy" in generation, pick), loss, run_eagerly=True
    )

    def step():
        x = pick.values("x", model.input.shape, tf.as_dtype(model.input.dtype))
        form = ([None], tf.int64) if is_sparse else ([None, CLASSES], tf.float32)
        y = pick.values("label", *form)
        model.reset_metrics()
        return {"x": x, "out": y}, float(model.train_on_batch(x, y))

    for _ in range(pick("steps", 0, 2)):
        step()
    formats = ["memory", ".h5"] + [".keras"] * 2 * ("legacy" not in generation)
    kind = pick("format", *formats, *["saved model"] * (package is tf_keras))
    if kind == "memory":
        return model, {}, step
    path = folder / ("saved" if kind == "saved model" else f"model{kind}")
    model.save(str(path))
    return path, {}, step
