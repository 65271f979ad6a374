import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from source_helpers import X, load, run_signature
from tf2torch.templates.weights.keras_reading import read_keras
from tf2torch.templates.weights.keras_writing import write_keras

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.checks import check_weights

both_generations = pytest.mark.parametrize("package", [tf_keras, keras], ids=["2", "3"])
both_formats = pytest.mark.parametrize("suffix", [".h5", ".keras"])
pytestmark = pytest.mark.filterwarnings("ignore")


def randomised(network, seed):
    random = np.random.default_rng(seed)
    network.set_weights(
        [random.uniform(0.2, 1, w.shape) for w in network.get_weights()]
    )
    return network


def nested(package, seed=0, frozen=True):
    layers = package.layers
    base = package.Sequential(
        [
            package.Input((4,)),
            layers.Dense(4, "hard_sigmoid", name="first", trainable=not frozen),
            layers.BatchNormalization(name="norm"),
            layers.Dense(4, name="second"),
        ],
        name="base",
    )
    x = package.Input((4,), name="features")
    return randomised(package.Model(x, layers.Dense(2, name="head")(base(x))), seed)


def small(package, *layers):
    return package.Sequential([package.Input((4,)), *layers, package.layers.Dense(2)])


def assert_same(model, network, x=X, training=False):
    (got,) = run_signature(model, x, training=training).values()
    np.testing.assert_allclose(got, network(x, training=training), rtol=1e-5)


@both_generations
@both_formats
def test_a_file_runs_as_the_keras_that_wrote_it_and_reads_others(
    tmp_path, package, suffix
):
    network = nested(package)
    network.save(str(tmp_path / f"m{suffix}"))
    model = load((tmp_path / f"m{suffix}").rename(tmp_path / "no_extension"))
    assert (list(model.signature.inputs), list(model.signature.outputs)) == (
        ["features"],
        ["head"],
    )
    assert_same(model, network)
    assert_same(model, network, training=True)
    frozen = {v.label for v in model.variables.values() if not v.trainable}
    assert frozen == {
        "base/first/kernel",
        "base/first/bias",
        "base/norm/moving_mean",
        "base/norm/moving_variance",
    }

    # Unfreezing reorders the nested model's weights in an .h5 file.
    later = nested(package, seed=1, frozen=False)
    later.save(str(tmp_path / "later.h5"))
    later.save(str(tmp_path / "later.keras"))
    later.save_weights(str(tmp_path / "later.weights.h5"))
    if package is tf_keras:
        later.save_weights(str(tmp_path / "later_only.h5"))
    for file in tmp_path.glob("later*"):
        model.weights = read_keras(file, model.reader_table)
        assert_same(model, later)


@both_generations
def test_layers_with_layers_inside(tmp_path, package):
    layers, x = package.layers, package.Input((2, 2))
    hidden = layers.Bidirectional(layers.GRU(2, return_sequences=True))(x)
    hidden = layers.MultiHeadAttention(2, 2)(hidden, hidden)
    shared = layers.Dense(4)
    network = randomised(
        package.Model(x, shared(layers.Dropout(0.5)(shared(hidden)))), 0
    )
    network.save(str(tmp_path / "m.keras"))
    network.save(str(tmp_path / "m.h5"))
    model = load(tmp_path / "m.keras", checkpoint=tmp_path / "m.h5")
    assert_same(model, network, X.reshape(2, 2, 2))
    assert len(model.weights) == len(network.weights)


@both_generations
@both_formats
def test_keras_loads_what_is_written_back(tmp_path, package, suffix):
    old, new = tmp_path / f"old{suffix}", tmp_path / f"new{suffix}"
    nested(package).save(str(old))
    tuned, table = nested(package, seed=1), load(old).reader_table
    write_keras(old, load(tuned).weights, new, table)
    np.testing.assert_array_equal(package.models.load_model(str(new))(X), tuned(X))
    with pytest.raises(ValueError, match="exists"):
        write_keras(old, {}, new, table)
    assert sorted(tmp_path.iterdir()) == [new, old]


@both_generations
@both_formats
def test_the_optimisers_slots_are_tied_to_their_variables(tmp_path, package, suffix):
    network = small(package, package.layers.Dense(3, name="first"))
    network.compile("adam", "mse", run_eagerly=True)
    network.train_on_batch(X, X[:, :2])
    network.save(str(tmp_path / f"m{suffix}"))
    for source in (tmp_path / f"m{suffix}", network):
        model = load(source, training=True)
        assert [loss.title for loss in model.compiled.losses] == ["mean_squared_error"]
        assert model.keras_optimizer.iterations == 1
        m, v = model.keras_optimizer.slots["first/bias"]
        np.testing.assert_array_equal(m, network.optimizer._momentums[1].numpy())
        np.testing.assert_array_equal(v, network.optimizer._velocities[1].numpy())


@both_generations
@pytest.mark.parametrize("policy", ["mixed_float16", "bfloat16"])
def test_other_precisions(tmp_path, package, policy):
    network = small(package, package.layers.Dense(3, dtype=policy))
    if (package, policy) != (tf_keras, "bfloat16"):  # which cannot load such a file
        network.save(str(tmp_path / "m.keras"))
    assert_same(load(next(tmp_path.iterdir(), network)), network)


def test_recurrent_state_that_keras_does_not_save_starts_at_zero(tmp_path):
    layer = tf_keras.layers.SimpleRNN(3, stateful=True, batch_input_shape=(2, 2, 2))
    network = tf_keras.Sequential([layer])
    network.save(str(tmp_path / "m.h5"))
    assert_same(load(tmp_path / "m.h5"), network, X.reshape(2, 2, 2))


@both_generations
def test_other_weights_reach_a_normalization_layer(tmp_path, package):
    first, later = (small(package, package.layers.Normalization()) for _ in range(2))
    later.layers[0].adapt(X)
    later.save_weights(str(tmp_path / "later.weights.h5"))
    before = first(X)
    assert_same(load(first, checkpoint=tmp_path / "later.weights.h5"), later)
    np.testing.assert_array_equal(first(X), before)


def test_a_layer_name_that_tensorflow_would_not_take():
    network = small(keras, keras.layers.Dense(3, name='my "läyer"'))
    model = load(network)
    assert_same(model, network)
    assert 'my "läyer"/kernel' in model.weights and network.get_layer('my "läyer"')


def edit_config(file, edit, index=1):
    with h5py.File(file, "r+") as saved:
        config = json.loads(saved.attrs["model_config"])
        edit(config["config"]["layers"][index])
        saved.attrs["model_config"] = json.dumps(config)


@pytest.mark.parametrize(
    "source", [["head", 0], ["base", 0], ["base", 9], ["base", "x"]]
)
def test_layers_that_do_not_connect_are_refused(tmp_path, source):
    def rewire(head):
        head["inbound_nodes"][0][0][:2] = source

    nested(tf_keras).save(str(tmp_path / "m.h5"))
    edit_config(tmp_path / "m.h5", rewire, index=2)
    with pytest.raises(Refusal, match="do not connect: 'head'"):
        load(tmp_path / "m.h5")


@both_generations
@both_formats
def test_nested_models_that_are_called_twice(tmp_path, package, suffix):
    x, inner = package.Input((4,)), package.Input((4,))
    built = package.Model(inner, package.layers.Dense(4)(inner))
    deferred = package.Sequential([package.layers.Dense(4)])
    network = package.Model(x, deferred(built(deferred(built(x)))))
    network.save(str(tmp_path / f"m{suffix}"))
    assert_same(load(tmp_path / f"m{suffix}"), network)


def test_the_slots_of_keras_2_0_follow_the_names_of_the_weights(tmp_path):
    network = tf_keras.Sequential(
        [tf_keras.layers.Dense(4, name=name, input_shape=(4,)) for name in "ba"]
    )
    network.save(str(tmp_path / "m.h5"))
    saved = {"iterations": np.float32(7)}
    saved |= {f"v{i}": np.full(shape, i) for i, shape in enumerate([4, (4, 4)] * 2)}
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file.attrs["keras_version"] = "2.0.5"
        group = file.create_group("optimizer_weights")
        group.update(saved)
        group.attrs["weight_names"] = list(saved)
    optimizer = load(tmp_path / "m.h5", training=True).keras_optimizer
    numbers = {name: slot.max() for name, (slot,) in optimizer.slots.items()}
    assert numbers == {"a/bias": 0, "a/kernel": 1, "b/bias": 2, "b/kernel": 3}
    assert optimizer.iterations == 7


def test_a_gru_from_before_reset_after(tmp_path):
    layer = tf_keras.layers.GRU(3, reset_after=False, input_shape=(2, 2))
    network = tf_keras.Sequential([layer])
    network.save(str(tmp_path / "m.h5"))
    edit_config(tmp_path / "m.h5", lambda layer: layer["config"].pop("reset_after"))
    assert_same(load(tmp_path / "m.h5"), network, X.reshape(2, 2, 2))


@both_generations
@both_formats
def test_code_runs_only_when_allowed(tmp_path, package, suffix):
    network = small(
        package, package.layers.Lambda(lambda x: x * len(repr(2)), output_shape=(4,))
    )
    network.save(str(tmp_path / f"m{suffix}"))
    with pytest.raises(Refusal, match="--allow-code"):
        load(tmp_path / f"m{suffix}")
    assert_same(load(tmp_path / f"m{suffix}", allow_code=True), network)


@pytest.mark.parametrize("function", ["io.write_file", "load_op_library", "print"])
def test_an_op_layer_may_only_compute(tmp_path, function):
    x = tf_keras.Input((4,))
    tf_keras.Model(x, tf.nn.relu(x)[:, :2] * 2).save(str(tmp_path / "m.h5"))
    assert load(tmp_path / "m.h5").signature
    edit_config(tmp_path / "m.h5", lambda op: op["config"].update(function=function))
    with pytest.raises(Refusal, match="--allow-code"):
        load(tmp_path / "m.h5")


@both_generations
@both_formats
def test_a_custom_layer_converts_from_memory(tmp_path, package, suffix):
    class Gain(package.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(name="gain", shape=(4,))

        def call(self, x):
            return x * self.gain

    network = small(package, Gain(name="scale"))
    network.save(str(tmp_path / f"m{suffix}"))
    with pytest.raises(Refusal, match=r"(?s)custom object 'Gain'.*tf2torch.convert"):
        load(tmp_path / f"m{suffix}")
    model = load(network)
    assert_same(model, network)
    assert read_keras(tmp_path / f"m{suffix}", model.reader_table)[
        "scale/gain"
    ].shape == (4,)


def test_a_custom_class_of_a_functional_model_is_named(tmp_path):
    class Motif(tf_keras.layers.Dense):
        pass

    x = tf_keras.Input((4,))
    tf_keras.Model(x, Motif(3)(x)).save(str(tmp_path / "m.h5"))
    with pytest.raises(Refusal, match=r"(?s)custom object 'Motif'.*tf2torch.convert"):
        load(tmp_path / "m.h5")


@both_generations
def test_a_weights_only_file_says_how_to_pass_the_model(tmp_path, package):
    small(package).save_weights(str(tmp_path / "m.weights.h5"))
    with pytest.raises(Refusal, match=r"(?s)no network.*tf2torch.convert"):
        load(tmp_path / "m.weights.h5")


@both_generations
def test_an_architecture_in_json_takes_its_weights_by_checkpoint(tmp_path, package):
    network = nested(package)
    (tmp_path / "m.json").write_text(network.to_json())
    network.save_weights(str(tmp_path / "m.weights.h5"))
    assert_same(
        load(tmp_path / "m.json", checkpoint=tmp_path / "m.weights.h5"), network
    )
    (tmp_path / "m.weights.h5").unlink()
    with pytest.raises(Refusal, match="--checkpoint"):
        check_weights(load(tmp_path / "m.json"), ["head/bias"])


@both_formats
def test_another_networks_weights_are_refused(tmp_path, suffix):
    small(tf_keras, tf_keras.layers.Dense(3)).save(str(tmp_path / f"other{suffix}"))
    with pytest.raises(Refusal, match=r"another network's|do not fit"):
        model = load(small(tf_keras), checkpoint=tmp_path / f"other{suffix}")
        check_weights(model, model.variables)


@both_formats
def test_a_truncated_file_is_refused(tmp_path, suffix):
    file = tmp_path / f"m{suffix}"
    small(tf_keras).save(str(file))
    file.write_bytes(file.read_bytes()[:-900])
    with pytest.raises(Refusal, match="cut short"):
        load(file)


@both_generations
def test_a_huge_layer_is_refused_before_it_is_built(tmp_path, package):
    small(package).save(str(tmp_path / "m.h5"))
    edit_config(tmp_path / "m.h5", lambda layer: layer["config"].update(units=1 << 40))
    with pytest.raises(Refusal, match="limit"):
        load(tmp_path / "m.h5")


def test_data_outside_the_file_is_not_read(tmp_path):
    small(tf_keras).save(str(tmp_path / "m.h5"))
    with h5py.File(tmp_path / "m.h5", "r+") as file:
        file["model_weights/elsewhere"] = h5py.ExternalLink(tmp_path / "other.h5", "/")
    with pytest.raises(Refusal, match="does not itself hold"):
        load(tmp_path / "m.h5")


def test_an_archive_that_unpacks_without_end_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", bytes(70 << 20))
    with pytest.raises(Refusal, match="times its size"):
        load(tmp_path / "m.keras")


def test_a_subclassed_model_needs_its_inputs():
    def doubler(package):
        class Doubler(package.Model):
            def call(self, x):
                return x * 2

        network = Doubler()
        network(tf.constant(X))
        return network

    assert_same(load(network := doubler(tf_keras)), network)
    with pytest.raises(Refusal, match=r"keras.Model\(x, model\(x\)\)"):
        load(doubler(keras))


def test_a_concrete_function_with_variables_and_captures():
    gain, offset = tf.Variable(3.0, name="gain"), tf.constant(X)
    function = tf.function(lambda x: {"b": x * gain, "a": x + offset}, autograph=False)
    model = load(function.get_concrete_function(tf.TensorSpec([2, 4])))
    got = run_signature(model, X)
    np.testing.assert_array_equal([got["a"], got["b"]], [X * 2, X * 3])
    assert list(model.signature.inputs) == ["x"] and model.variables["gain"].trainable
