"""--code for Keras files, and FILE.py:FUNCTION as a source."""

import runpy
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from source_helpers import X, run_signature

import tf2torch
from tf2torch import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.own.models import opened_model

pytestmark = pytest.mark.filterwarnings("ignore")
both_generations = pytest.mark.parametrize("package", [tf_keras, keras], ids=["2", "3"])
LAYERS = """
import tensorflow as tf
from keras.layers import Dense, Layer

class Gain(Layer):
    def build(self, shape):
        self.gain = self.add_weight(name="gain", shape=(shape[-1],))

    def call(self, x):
        return x * self.gain

class Square(tf.keras.layers.Layer):
    def call(self, x):
        return x * x

def bent(x):
    return x + tf.sin(x)
"""
SUBCLASSED = """
import keras
import numpy as np

class Net(keras.Model):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.first = keras.layers.Dense(3, "hard_sigmoid")
        self.second = keras.layers.Dense(2)

    def call(self, x):
        return self.second(self.first(x))

def build():
    model = Net()
    model(np.ones((1, 4), "float32"))
    return model
"""


def load(source, checkpoint=None, **options):
    options = Options(checkpoint=checkpoint and str(checkpoint), **options)
    with opened_model(source, options) as model:
        return model


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return str(path)


def authors(source, package):
    """The names of the code, as they were under the Keras that its author had."""
    name, names = package.__name__, {"__name__": "author"}
    source = source.replace("from keras", f"from {name}")
    source = source.replace("import keras", f"import {name} as keras")
    exec(source.replace("tf.keras", f"__import__({name!r})"), names)
    return names


def saved(path, package):
    own, x = authors(LAYERS, package), package.Input((4,))
    y = package.layers.Dense(2, own["bent"])(own["Square"]()(own["Gain"]()(x)))
    (network := package.Model(x, y)).save(str(path))
    return network


def assert_same(model, network):
    (got,) = run_signature(model, X).values()
    np.testing.assert_allclose(got, network(X), rtol=1e-5)


@both_generations
@pytest.mark.parametrize("name", ["m.h5", "m.keras"])
def test_all_that_is_missing_is_listed_and_one_file_supplies_it(
    tmp_path, package, name
):
    network = saved(tmp_path / name, package)
    with pytest.raises(Refusal, match=r"objects 'Gain', 'Square', 'bent',.*--code"):
        load(tmp_path / name)
    part = written(tmp_path / "part.py", LAYERS.replace("Square", "Other"))
    with pytest.raises(Refusal, match="object 'Square',"):
        load(tmp_path / name, code=(part,))
    code = written(tmp_path / "layers.py", LAYERS)
    assert_same(load(tmp_path / name, code=(code,)), network)
    assert tf.keras.Model is keras.Model
    assert package.saving.get_registered_object("Gain") is None


@both_generations
def test_a_class_need_not_be_registered_as_it_was(tmp_path, package):
    square = authors(LAYERS, package)["Square"]
    with package.utils.custom_object_scope({}):
        registry = package.saving.get_custom_objects()
        package.saving.register_keras_serializable("mine")(square)
        network = package.Sequential([package.Input((4,)), square()])
        network.save(str(tmp_path / "m.keras"))
        del registry["mine>Square"]
    code = written(tmp_path / "layers.py", LAYERS)
    assert_same(load(tmp_path / "m.keras", code=(code,)), network)


def test_code_imports_its_neighbours_and_the_modules_of_old_keras(tmp_path):
    network = saved(tmp_path / "m.h5", tf_keras)
    old = LAYERS.replace("keras.layers import Dense,", "keras.engine.topology import")
    written(tmp_path / "blocks/own.py", "import keras.backend as K\n" + old)
    code = written(tmp_path / "mine.py", "from blocks.own import Gain, Square, bent")
    assert_same(load(tmp_path / "m.h5", code=(code,)), network)
    assert "blocks.own" not in sys.modules
    assert not list(tmp_path.rglob("__pycache__"))


def test_code_runs_only_when_it_is_named(tmp_path):
    saved(source := tmp_path / "m.h5", tf_keras)
    code, module = written(tmp_path / "layers.py", LAYERS), tmp_path / "net.py"
    result = tf2torch.convert(source, module, code=code).verification
    assert (result.status, result.reference) == ("verified", "the Keras model")
    with pytest.raises(Refusal, match="--code"):
        tf2torch.verify(source, module)
    assert f"--code {code}" in tf2torch.inspect(source, code=code).command


@pytest.mark.parametrize(
    ("package", "weights"), [(tf_keras, "w.h5"), (keras, "w.weights.h5")]
)
def test_a_function_builds_a_subclassed_model_in_the_keras_of_its_weights(
    tmp_path, package, weights
):
    network = authors(SUBCLASSED, package)["build"]()
    network.save_weights(str(tmp_path / weights))
    source = written(tmp_path / "model.py", SUBCLASSED) + ":build"
    model = load(source, checkpoint=tmp_path / weights)
    assert isinstance(model.keras_network, package.Model)
    assert_same(model, network)


def test_a_function_converts_and_its_file_is_never_overwritten(tmp_path):
    file = written(tmp_path / "model.py", SUBCLASSED)
    runpy.run_path(file)["build"]().save_weights(weights := tmp_path / "w.weights.h5")
    result = tf2torch.convert(f"{file}:build", tmp_path / "net.py", checkpoint=weights)
    assert result.verification.status == "verified"
    assert result.inputs[0].shape == ["N", 4]
    with pytest.raises(Refusal, match=r"overwrite the source|exists"):
        tf2torch.convert(f"{file}:build", file, force=True)
    assert (tmp_path / "model.py").read_text() == SUBCLASSED


def test_a_saved_subclassed_model_takes_its_class_from_code(tmp_path):
    network = authors(SUBCLASSED, keras)["build"]()
    network.save(tmp_path / "m.keras")
    code = written(tmp_path / "model.py", SUBCLASSED)
    assert_same(load(tmp_path / "m.keras", code=(code,)), network)


@pytest.mark.parametrize(
    ("text", "ending", "message"),
    [
        ("def make(): ...", ":build", "no function 'build'. It has: make"),
        ("def make(): ...", "", r"as in .*model.py:build"),
        ("def build(size): ...", ":build", "must take no argument"),
        ("def build(): ...", ":build", "returns nothing"),
        ("def build():\n    1 / 0", ":build", "Line 2 of .* ZeroDivisionError"),
        ("def build(:", ":build", "SyntaxError"),
        ("raise SystemExit(2)", ":build", "__main__"),
        ("", "x.py:build", "There is no Python file"),
    ],
)
def test_faults_in_the_code_are_named(tmp_path, text, ending, message):
    with pytest.raises(Refusal, match=message):
        load(written(tmp_path / "model.py", text) + ending)


def test_a_loss_and_a_regulariser_in_an_hdf5_file_of_keras_3(tmp_path):
    text = """
import keras

class Quartic(keras.regularizers.Regularizer):
    def __call__(self, w):
        return keras.ops.sum(w**4)

    def get_config(self):
        return {}

def cubed(y_true, y_pred):
    return keras.ops.mean(abs(y_true - y_pred) ** 3)
"""
    own = authors(text, keras)
    dense = keras.layers.Dense(2, kernel_regularizer=own["Quartic"]())
    (network := keras.Sequential([keras.Input((4,)), dense])).compile(
        "sgd", own["cubed"]
    )
    network.save(source := tmp_path / "m.h5")
    code = written(tmp_path / "mine.py", text)
    result = tf2torch.convert(source, tmp_path / "net.py", code=code, training=True)
    assert "trainer" in result.verification.checks


def test_a_loss_of_the_whole_batch_beside_one_of_each_sample(tmp_path):
    def dice(y_true, y_pred):
        return 1 - tf.reduce_sum(y_true * y_pred) / tf.reduce_sum(y_pred**2 + 1)

    x = tf_keras.Input((4,))
    network = tf_keras.Model(x, [tf_keras.layers.Dense(2)(x) for _ in range(2)])
    network.compile("sgd", [dice, "mse"])
    result = tf2torch.convert(network, tmp_path / "net.py", training=True)
    assert "trainer" in result.verification.checks
