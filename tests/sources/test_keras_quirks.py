"""Keras files as other releases and platforms wrote them, and weights kept apart."""

import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from harness import assert_close, convert, normal
from source_helpers import X, load, run_script, run_signature
from torch import nn

from tf2torch.contracts.errors import Refusal

SEQUENCES = normal(2, 5, 3)
both_generations = pytest.mark.parametrize("package", [tf_keras, keras], ids=["2", "3"])
pytestmark = pytest.mark.filterwarnings("ignore")


def dense(package, **settings):
    layers = [package.layers.Dense(4, "tanh", **settings) for _ in range(3)]
    return package.Sequential([package.Input((4,)), *layers])


def assert_same(model, network, x=X):
    (got,) = run_signature(model, x).values()
    assert_close(got, network(x))


def edit_archive(file, config=lambda text: text, path=lambda name: name):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["config.json"] = config(members["config.json"].decode())

    def move(name, item):
        if isinstance(item, h5py.Dataset):
            new[path(name)] = item[()]

    with h5py.File(buffer := io.BytesIO(), "w") as new:
        new.create_group("vars")
        h5py.File(io.BytesIO(members["model.weights.h5"])).visititems(move)
    members["model.weights.h5"] = buffer.getvalue()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def edit_hdf5(file, edit):
    with h5py.File(file, "r+") as saved:
        saved.attrs["model_config"] = edit(saved.attrs["model_config"])


def as_on_windows(name):
    return name.replace("layers/", "layers\\")


def as_keras_2_13(name):
    name = name.replace("dense_2", "dense_4").replace("dense_1", "dense_2")
    return name.replace("layers/", "_layer_checkpoint_dependencies/")


@pytest.mark.parametrize(
    "package, path",
    [
        (keras, as_on_windows),
        (tf_keras, as_on_windows),
        (tf_keras, as_keras_2_13),
        (tf_keras, lambda name: as_keras_2_13(name).replace("ies/", "ies\\")),
    ],
)
def test_weight_paths_in_other_spellings(tmp_path, package, path):
    (network := dense(package)).save(str(tmp_path / "m.keras"))
    edit_archive(tmp_path / "m.keras", path=path)
    assert_same(load(tmp_path / "m.keras"), network)


def test_an_archive_of_early_keras_3(tmp_path):
    x = keras.Input((5, 3))
    base = keras.Model(x, keras.layers.SimpleRNN(2, return_sequences=True, name="r")(x))
    network = keras.Sequential([keras.Input((5, 3)), base, keras.layers.Flatten()])
    network.save(tmp_path / "m.keras")

    def as_it_was(text):
        assert '"Orthogonal"' in text and '["r", 0, 0]' in text
        text = text.replace('"Orthogonal"', '"OrthogonalInitializer"')
        return text.replace('["r", 0, 0]', '[["r", 0, 0]]')

    edit_archive(tmp_path / "m.keras", as_it_was)
    assert_same(load(tmp_path / "m.keras"), network, SEQUENCES)


def test_an_hdf5_file_that_keras_3_cannot_load_back(tmp_path):
    layers, x = keras.layers, keras.Input((5, 3))
    initializer = tf.random_normal_initializer(stddev=1)
    y = (
        layers.Dense(3, tf.nn.swish, kernel_initializer=initializer)(1 - x / 2)
        + x[..., :1]
    )
    y = layers.Softmax(axis=[1, 2])(layers.Add()([layers.Attention()([y, y]), x]))
    network = keras.Model(x, keras.ops.mean(y, axis=1))
    network.save(tmp_path / "m.h5")
    assert_same(load(tmp_path / "m.h5"), network, SEQUENCES)


def test_a_slice_with_an_ellipsis(tmp_path):
    x = tf_keras.Input((5, 3))
    (network := tf_keras.Model(x, x[..., 1:])).save(str(tmp_path / "m.h5"))
    assert_same(load(tmp_path / "m.h5"), network, SEQUENCES)


@both_generations
def test_a_custom_initialiser_or_penalty_is_not_needed(tmp_path, package):
    network = dense(package, kernel_regularizer="l2")
    network.compile("sgd", "mse")
    network.save(str(tmp_path / "m.h5"))
    edit_hdf5(
        tmp_path / "m.h5",
        lambda text: text.replace("GlorotUniform", "Mine").replace('"L2"', '"Sparse"'),
    )
    assert_same(model := load(tmp_path / "m.h5"), network)
    assert "'Mine', 'Sparse'" in model.notes[0]
    with pytest.raises(Refusal, match="Sparse"):
        load(tmp_path / "m.h5", training=True)


@pytest.mark.parametrize("kind, gates", [("LSTM", 4), ("GRU", 3)])
def test_cudnn_layers_agree_with_keras_own_conversion(
    tmp_path, monkeypatch, kind, gates
):
    def build():
        layer = tf_keras.layers.Bidirectional(getattr(tf_keras.layers, kind)(2))
        return tf_keras.Sequential([tf_keras.Input((5, 3)), layer])

    def as_cudnn(text):
        config = json.loads(text)
        inner = config["config"]["layers"][1]["config"]["layer"]
        own = {key: inner["config"][key] for key in ("name", "units")}
        inner.clear()
        inner.update(class_name=f"CuDNN{kind}", config=own)
        return json.dumps(config)

    build().save(file := str(tmp_path / "m.h5"))
    edit_hdf5(file, as_cudnn)
    with h5py.File(file, "r+") as saved:
        saved.visit((names := []).append)
        for seed, name in enumerate(n for n in names if n.endswith("bias:0")):
            del saved[name]
            saved[name] = normal(2 * gates * 2, seed=seed)
    (network := build()).load_weights(file)
    converted = convert(file, tmp_path)
    assert_close(converted(SEQUENCES)[0], network(SEQUENCES))
    assert len(converted.layers(getattr(nn, kind))) == 1

    tuned, back = tmp_path / "tuned.pt", str(tmp_path / "back.h5")
    state = converted.model.state_dict()
    converted.model.load_state_dict({key: -value for key, value in state.items()})
    torch.save(converted.model.state_dict(), tuned)
    run_script(tmp_path, monkeypatch, "--to-tensorflow", tuned, file, "-o", back)
    network.load_weights(back)
    assert_close(converted(SEQUENCES)[0], network(SEQUENCES))


def save_shards(network, folder):
    network.save_weights(folder / "w.weights.json", max_shard_size=1e-7)
    assert len(list(folder.glob("w_*.weights.h5"))) > 1
    return folder / "w.weights.json"


def save_checkpoint(network, folder):
    network.save_weights(str(folder / "w"))
    return folder / "w"


def save_within_checkpoint(network, folder):
    return tf.train.Checkpoint(step=tf.Variable(1), net=network).write(folder / "w")


@pytest.mark.parametrize(
    "package, save, written",
    [
        (keras, save_shards, "back.weights.h5"),
        (tf_keras, save_checkpoint, "back"),
        (tf_keras, save_within_checkpoint, "back"),
        (keras, save_within_checkpoint, "back"),
    ],
)
def test_weights_in_other_containers(tmp_path, monkeypatch, package, save, written):
    (tmp_path / "in").mkdir(), (tmp_path / "later").mkdir()
    network, later = dense(package), dense(package)
    (tmp_path / "in" / "architecture.json").write_text(network.to_json())
    source = save(network, tmp_path / "in")
    converted = convert(tmp_path / "in", tmp_path, verify=True)
    assert_close(converted(X)[0], network(X))
    assert converted.conversion.verification.status == "verified"

    tuned, back = tmp_path / "later.pt", tmp_path / written
    run_script(tmp_path, monkeypatch, save(later, tmp_path / "later"), "-o", tuned)
    converted.model.load_state_dict(torch.load(tuned))
    assert_close(converted(X)[0], later(X))
    run_script(tmp_path, monkeypatch, "--to-tensorflow", tuned, source, "-o", back)
    assert_same(load(dense(package), checkpoint=back), later)


def test_a_checkpoint_of_two_such_models_needs_a_choice(tmp_path):
    pair = tf.train.Checkpoint(online=dense(tf_keras), target=dense(tf_keras))
    with pytest.raises(Refusal, match=r"several models.*online, target"):
        load(dense(tf_keras), checkpoint=pair.write(tmp_path / "w"))


def test_weights_and_architectures_find_each_other(tmp_path):
    networks = {name: dense(tf_keras) for name in ("actor", "critic")}
    for name, network in networks.items():
        (tmp_path / f"{name}_architecture.json").write_text(network.to_json())
        network.save_weights(str(tmp_path / f"{name}_weights.h5"))
    assert_same(model := load(tmp_path / "critic_weights.h5"), networks["critic"])
    assert "critic_architecture.json" in model.notes[0]
    assert_same(load(tmp_path / "actor_architecture.json"), networks["actor"])
    with pytest.raises(Refusal, match=r"one of actor_architecture.json, critic_"):
        load((tmp_path / "actor_weights.h5").rename(tmp_path / "best.h5"))
    assert load(tmp_path / "actor_architecture.json").weights is None


def test_a_save_pretrained_folder(tmp_path):
    (network := dense(tf_keras)).save_weights(str(tmp_path / "tf_model.h5"))
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(Refusal, match="saved_model=True"):
        load(tmp_path)
    network.save(str(tmp_path / "saved_model" / "1"))
    assert_same(load(tmp_path), network)


@pytest.mark.parametrize("key", ["infer", "predict_scores"])
def test_the_signature_that_predicts_is_chosen(tmp_path, key):
    def scaling(factor):
        function = tf.function(lambda x: x * factor, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([2, 4]))

    tf.saved_model.save(tf.Module(), tmp_path, {"fit": scaling(2), key: scaling(3)})
    assert_same(model := load(tmp_path), lambda x: x * np.float32(3))
    assert f"{key!r} was converted" in model.notes[0]


def test_a_library_of_keras_that_is_not_installed_is_named(tmp_path):
    dense(keras).save(tmp_path / "m.keras")
    stock = '"keras.layers", "class_name": "Dense"'
    other = '"keras_cv.layers", "class_name": "DropPath"'
    edit_archive(tmp_path / "m.keras", lambda text: text.replace(stock, other))
    with pytest.raises(Refusal, match="pip install keras-cv"):
        load(tmp_path / "m.keras")


def test_allowed_code_in_a_functional_model(tmp_path):
    x = tf_keras.Input((4,))
    scaled = tf_keras.layers.Lambda(lambda x: tf.tanh(x) * len(repr(10)))(x)
    (network := tf_keras.Model(x, scaled + x)).save(str(tmp_path / "m.h5"))
    assert_same(load(tmp_path / "m.h5", allow_code=True), network)


def test_a_lambda_layer_takes_its_globals_from_the_users_code(tmp_path):
    scope = {"SCALE": 3.0}
    x = tf_keras.Input((4,))
    scaled = tf_keras.layers.Lambda(eval("lambda x: x * SCALE", scope))(x)
    tf_keras.Model(x, scaled).save(str(tmp_path / "m.h5"))
    (tmp_path / "mine.py").write_text("SCALE = 3.0")
    with pytest.raises(Refusal, match="'SCALE'"):
        load(tmp_path / "m.h5")
    assert_close(convert(tmp_path / "m.h5", code=tmp_path / "mine.py")(X)[0], X * 3)


def test_a_custom_layer_is_not_taken_for_one_of_keras_1(tmp_path):
    class Highway(tf_keras.layers.Layer):
        pass

    x = tf_keras.Input((4,))
    tf_keras.Model(x, Highway()(x)).save(str(tmp_path / "m.h5"))
    with pytest.raises(Refusal, match="custom object 'Highway'"):
        load(tmp_path / "m.h5")


@pytest.mark.parametrize("kind, x", [("Dense", X), ("SimpleRNN", SEQUENCES)])
def test_an_architecture_that_was_written_before_its_first_call(tmp_path, kind, x):
    network = tf_keras.Sequential([getattr(tf_keras.layers, kind)(2)])
    (tmp_path / "m.json").write_text(network.to_json())
    network(x)
    network.save_weights(str(tmp_path / "m.h5"))
    assert_same(model := load(tmp_path / "m.json"), network, x)
    assert "does not record its input" in model.notes[-1]


@pytest.mark.parametrize("package, name", [(tf_keras, "export"), (keras, "m.keras")])
def test_augmentation_runs_in_train_mode_before_one_network(tmp_path, package, name):
    layers, images = package.layers, normal(2, 6, 6, 3)
    changes = [layers.RandomZoom(0.3), layers.RandomContrast(0.5)]
    body = [layers.Conv2D(2, 3), layers.BatchNormalization(trainable=False)]
    network = package.Sequential([package.Input((6, 6, 3)), *changes, *body])
    network.save(str(tmp_path / name))
    converted = convert(tmp_path / name)
    assert_close(converted(images)[0], network(images, training=False))
    (convolution,) = (
        key for key, m in converted.model.named_modules() if isinstance(m, nn.Conv2d)
    )
    assert converted.source.count(f"self.{convolution.partition('.')[0]}(") == 1
    converted.model.train()
    assert not np.allclose(converted(images)[0], converted(images)[0])


@pytest.mark.parametrize("package", [keras, tf_keras])
def test_an_archive_whose_weights_begin_where_hdf5_looks(
    tmp_path, monkeypatch, package
):
    (network := dense(package)).save(str(tmp_path / "first.keras"))
    file = tmp_path / "m.keras"
    with zipfile.ZipFile(tmp_path / "first.keras") as first:
        members = {name: first.read(name) for name in first.namelist()}
    weights = members.pop("model.weights.h5")
    headers = sum(30 + len(name) for name in (*members, "model.weights.h5"))
    members["config.json"] += b" " * (8192 - headers - sum(map(len, members.values())))
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (*members.items(), ("model.weights.h5", weights)):
            archive.writestr(name, data)
    assert h5py.is_hdf5(file)

    converted = convert(file, tmp_path)
    assert_close(converted(X)[0], network(X))
    back = tmp_path / "back.keras"
    run_script(
        tmp_path, monkeypatch, "--to-tensorflow", tmp_path / "net.pt", file, "-o", back
    )
    assert_close(package.models.load_model(str(back))(X), network(X))
