"""Keras' preprocessing layers, of both generations and in each form that they are saved in."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from feature_helpers import port
from harness import assert_close, import_file

from tf2torch import Refusal

CORPUS = ["The cat sat on the mat.", "a dog, a CAT", "naïve café dog", "the end"]
TEXTS = [["the Cat sat!"], [""], ["unknown dog dog café"], ["a " * 9]]
PACKAGES = {"2": tf_keras, "3": keras}
slow = pytest.mark.slow


def text_model(k, corpus=CORPUS, **options):
    k.utils.set_random_seed(0)
    vectorize = k.layers.TextVectorization(**options)
    if "vocabulary" not in options:
        vectorize.adapt(corpus)
    text = k.Input((1,), dtype="string", name="text")
    x = vectorize(text)
    if options.get("output_mode", "int") == "int":
        x = k.layers.GlobalAveragePooling1D()(k.layers.Embedding(80, 4)(x))
    return k.Model(text, k.layers.Dropout(0.1)(k.layers.Dense(2, name="scores")(x)))


def saved(model, form, folder):
    if form == "memory":
        return model
    if form == "export":
        is_keras_3 = isinstance(model, keras.Model)
        (
            model.export(folder / form, verbose=False)
            if is_keras_3
            else model.save(folder / form)
        )
        return folder / form
    model.save(folder / f"model.{form}")
    return folder / f"model.{form}"


TEXT_CASES = [
    ("3", "keras", {"output_mode": "tf_idf", "ngrams": 2}),
    ("3", "h5", {"vocabulary": ["cat", "dog", "a"], "output_sequence_length": 4}),
    ("2", "keras", {"output_mode": "multi_hot", "standardize": None}),
    ("2", "memory", {"output_mode": "tf_idf", "split": "character"}),
    *(
        pytest.param(version, form, options, marks=slow)
        for version in "23"
        for form in ("keras", "export")
        for options in (
            {"ngrams": (1, 3), "standardize": "lower"},
            {"output_mode": "count", "max_tokens": 8, "pad_to_max_tokens": True},
            {"output_mode": "tf_idf", "standardize": "strip_punctuation"},
            {"split": None, "output_sequence_length": 2},
        )
    ),
    pytest.param("2", "h5", {"vocabulary": ["cat", "dog"]}, marks=slow),
]


@pytest.mark.parametrize(("version", "form", "options"), TEXT_CASES)
def test_text_vectorization(version, form, options, tmp_path):
    model = text_model(PACKAGES[version], **options)
    ported = port(saved(model, form, tmp_path), tmp_path)
    assert_close(*ported(TEXTS), model(tf.constant(TEXTS)).numpy())
    assert [each.name for each in ported.conversion.inputs] == ["text"]
    if options.get("output_mode", "int") != "int":
        assert ported.text("net.py").count("to_multi_hot(text") == 1


def table_model(k):
    k.utils.set_random_seed(0)
    layers = k.layers
    city, job = (
        k.Input((1,), dtype="string", name=name) for name in ("City", "job-title")
    )
    plan, user = (k.Input((1,), dtype="int64", name=name) for name in ("plan", "user"))
    age = k.Input((1,), name="age")
    parts = [
        layers.StringLookup(
            vocabulary=["paris", "rome"], num_oov_indices=2, output_mode="one_hot"
        )(city),
        layers.StringLookup(
            vocabulary=["chef", "nurse"], mask_token="", output_mode="multi_hot"
        )(job),
        layers.IntegerLookup(vocabulary=[30, -7, 10], output_mode="count")(plan),
        layers.Hashing(5, salt=[3, 4], output_mode="one_hot")(job),
        layers.CategoryEncoding(7, output_mode="multi_hot")(
            layers.Hashing(7, mask_value=0)(user)
        ),
        layers.HashedCrossing(6, output_mode="one_hot")((city, plan)),
        layers.Discretization([18.0, 65.0], output_mode="one_hot")(age),
    ]
    floats = [
        layers.Activation("linear", dtype="float32")(layers.Rescaling(1.0)(x))
        for x in parts
    ]
    scores = layers.Dense(3, name="scores")(layers.Concatenate()(floats))
    model = k.Model([city, job, plan, user, age], scores)
    model.compile("adam", "mse")
    return model


@pytest.mark.parametrize(
    ("version", "form"),
    [
        ("3", "keras"),
        *(
            pytest.param(*case, marks=slow)
            for case in (("2", "export"), ("2", "h5"), ("3", "export"))
        ),
    ],
)
def test_lookups_hashes_and_bins(version, form, tmp_path):
    model = table_model(PACKAGES[version])
    trains = (version, form) != ("3", "export")
    ported = port(saved(model, form, tmp_path), tmp_path, training=trains)
    raw = {
        "City": ["rome", "Ōsaka", ""],
        "job_title": ["", "chef", "pilot"],
        "plan": [-7, 11, 30],
        "user": [0, -5, 2**40],
        "age": [18.0, 17.9, 70],
    }
    given = [tf.constant(raw[n], x.dtype)[:, None] for n, x in zip(raw, model.inputs)]
    assert_close(*ported(**raw), model(given).numpy())
    assert "trainer" in ported.conversion.verification.checks or not trains
    assert set(json.loads(ported.text("net_vocabularies.json"))) == {
        "city",
        "job_title",
    }


def integer_model(vocabulary):
    keras.utils.set_random_seed(0)
    x = keras.Input((2,), dtype="int64", name="item")
    ids = keras.layers.IntegerLookup(vocabulary=vocabulary, num_oov_indices=2)(x)
    return keras.Model(x, keras.layers.Embedding(6, 3)(ids))


def convert_later(folder, source):
    """As `python net_weights.py SOURCE -o later.pt`, without another import of TensorFlow."""
    code = compile((folder / "net_weights.py").read_text(), "net_weights.py", "exec")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", str(source), "-o", str(folder / "later.pt")])
        exec(code, {"__name__": "__main__", "__file__": str(folder / "net_weights.py")})
    return torch.load(folder / "later.pt", weights_only=True)


@pytest.mark.covers("tf2torch>LookUpIntegers")
def test_a_lookup_of_integers_stays_in_the_module(tmp_path):
    model, items = integer_model([40, -3, 2**40, 7]), np.array(
        [[7, -3], [8, 2**40], [-9, 41]]
    )
    ported = port(saved(model, "keras", tmp_path), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("net*")) == [
        "net.pt",
        "net.py",
        "net_weights.py",
    ]
    assert_close(*ported(items), model(items).numpy())
    compiled = torch.compile(ported.model, fullgraph=True, backend="eager")
    assert_close(compiled(torch.tensor(items)).detach().numpy(), model(items).numpy())

    later = integer_model([8, 7, 41, -9])
    ported.model.load_state_dict(
        convert_later(tmp_path, saved(later, "keras", tmp_path))
    )
    assert_close(*ported(items), later(items).numpy())


@pytest.mark.parametrize("form", ["keras", pytest.param("export", marks=slow)])
def test_a_later_file_brings_its_vocabulary(form, tmp_path):
    (other := tmp_path / "other").mkdir()
    ported = port(saved(text_model(keras), form, tmp_path), tmp_path, verify=False)
    later = text_model(keras, ["dog dog dog unknown", "sat a café"])
    ported.model.load_state_dict(convert_later(tmp_path, saved(later, form, other)))
    features = import_file(tmp_path / "net_features.py").Features
    ported.features = features(tmp_path / "later_vocabularies.json")
    assert_close(*ported(TEXTS), later(tf.constant(TEXTS)).numpy())


@slow
def test_a_later_file_with_other_idf_weights_is_refused(tmp_path):
    options = {"output_mode": "tf_idf", "max_tokens": 4, "pad_to_max_tokens": True}
    port(saved(text_model(keras, **options), "keras", tmp_path), tmp_path, verify=False)
    later = saved(text_model(keras, ["x y z", "x"], **options), "keras", tmp_path)
    command = [sys.executable, "net_weights.py", later, "-o", "later.pt"]
    done = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 2 and "IDF weights" in done.stderr
    assert not list(tmp_path.glob("later*"))


def test_class_names_come_from_decode(tmp_path):
    x = keras.Input((3,), name="x")
    best = keras.ops.argmax(keras.layers.Dense(3)(x), axis=-1)
    names = keras.layers.StringLookup(
        vocabulary=["no", "sí"], invert=True, name="label"
    )
    model, rows = keras.Model(x, names(best)), np.random.default_rng(0).normal(
        size=(9, 3)
    )
    ported = port(model, tmp_path)
    decoded = ported.features.decode(ported.model(**ported.features(rows)))
    assert decoded == {"label": [name.decode() for name in model(rows).numpy()]}


def test_a_vocabulary_file_is_read_only_from_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (words := tmp_path / "words.txt").write_bytes(b"cat\r\ndog\r\n")
    model = text_model(tf_keras, vocabulary=str(words))
    path = saved(model, "h5", folder)
    with pytest.raises(Refusal, match=r"words\.txt', which is not inside its folder"):
        port(path, tmp_path)
    words.rename(folder / words.name)
    assert_close(*port(path, tmp_path)(TEXTS), model(tf.constant(TEXTS)).numpy())


@pytest.mark.parametrize(
    ("version", "mode"), [("2", "tf_idf"), pytest.param("3", "count", marks=slow)]
)
def test_a_sparse_encoding_feeds_a_linear_layer(version, mode, tmp_path):
    k = PACKAGES[version]
    vectorize = k.layers.TextVectorization(output_mode=mode, sparse=True)
    vectorize.adapt(CORPUS)
    text = k.Input((1,), dtype="string")
    model = k.Model(text, k.layers.Dense(2)(vectorize(text)))
    ported = port(model, tmp_path)
    assert_close(*ported(text=TEXTS), model(tf.constant(TEXTS)).numpy())
    assert list(ported.model.state_dict()) == ["fc.weight", "fc.bias"]
    assert "row_coordinates" not in ported.text("net_features.py")


def test_layers_are_named_after_features_and_unknown_words_raise(tmp_path):
    layers = keras.layers
    city = keras.Input((), dtype="string", name="city")
    plan, age = keras.Input((), dtype="int64", name="plan"), keras.Input((), name="age")
    ids = [
        layers.StringLookup(vocabulary=["oslo"], num_oov_indices=0, mask_token="")(
            city
        ),
        layers.IntegerLookup(vocabulary=[7, 3])(plan),
        layers.Discretization([18.0, 65.0])(age),
    ]
    joined = layers.concatenate([layers.Embedding(3, 2)(x) for x in ids])
    ported = port(keras.Model([city, plan, age], joined), tmp_path)
    names = {"city_embedding", "plan_embedding", "age_embedding", "plan_lookup"}
    assert set(dict(ported.model.named_children())) == names
    assert ported.model.age_boundaries.tolist() == [18, 65]
    raw = {"plan": [7, 8], "age": [1, 99]}
    assert ported.features(city=["oslo", ""], **raw)["city"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="'rome' is not in the vocabulary 'city'"):
        ported.features(city=["oslo", "rome"], **raw)


@pytest.mark.parametrize("form", ["h5", pytest.param("keras", marks=slow)])
def test_a_sequential_that_starts_with_dense_features(form, tmp_path):
    columns = tf.feature_column
    thal = columns.categorical_column_with_vocabulary_list("thal", ["fixed", "normal"])
    crossed = columns.crossed_column(["thal", "ward"], 5)
    used = [
        columns.numeric_column("ward", dtype=tf.int64),
        columns.embedding_column(thal, 2),
        columns.indicator_column(crossed),
    ]
    layers = [tf_keras.layers.DenseFeatures(used), tf_keras.layers.Dense(1)]
    model, raw = tf_keras.Sequential(layers), {"thal": ["normal", "?"], "ward": [3, 4]}
    want = model({key: tf.constant(rows) for key, rows in raw.items()})
    assert_close(*port(saved(model, form, tmp_path), tmp_path)(**raw), want.numpy())


def test_an_h5_file_that_lost_its_adapted_vocabulary_is_refused(tmp_path):
    with pytest.raises(Refusal, match=r"its vocabulary is not in the file"):
        port(saved(text_model(keras), "h5", tmp_path), tmp_path)


def test_any_name_and_any_word_will_do(tmp_path):
    words = ['"""', "\\", "{{x}}", "a\nb", "\u2028", "# IMPORTS", "\x1b[2J"]
    inputs = [keras.Input((), dtype="string", name=name) for name in ("class", "self")]
    ids = [
        keras.layers.StringLookup(vocabulary=words, mask_token="\n# DEFINITIONS\n")(x)
        for x in inputs
    ]
    model = keras.Model(
        inputs, keras.layers.add([*map(keras.layers.Embedding(9, 2), ids)])
    )
    got = port(model, tmp_path, verify=False)(class_=words, self_=words[::-1])
    assert_close(*got, model([tf.constant(words), tf.constant(words[::-1])]).numpy())


@slow
def test_keras_2_trains_with_an_adapted_vocabulary(tmp_path):
    model = text_model(tf_keras, output_sequence_length=4)
    model.compile("adam", "mse")
    ported = port(saved(model, "keras", tmp_path), tmp_path, training=True)
    assert "trainer" in ported.conversion.verification.checks


def test_an_image_model_with_class_names_is_compared_at_a_size_that_it_takes(tmp_path):
    layers, image = keras.layers, keras.Input((None, None, 3), name="image")
    scores = layers.GlobalAveragePooling2D()(layers.Conv2D(2, 9)(image))
    names = layers.StringLookup(vocabulary=["cat"], invert=True, name="label")
    ported = port(keras.Model(image, names(keras.ops.argmax(scores, -1))), tmp_path)
    pixels = np.random.default_rng(0).random((1, 9, 10, 3))[:, ::-1]
    given = ported.features(pixels)["image"]
    assert_close(given.numpy(), pixels.transpose(0, 3, 1, 2).astype("float32"))
