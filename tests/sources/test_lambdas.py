"""Lambda layers are read, whichever Python saved them, and reach nothing off the list."""

import base64
import builtins
import contextlib
import json
import marshal
import math
import os
import runpy
import types
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from harness import assert_close, convert, normal
from hypothesis import given, settings
from hypothesis import strategies as st

from tf2torch import Refusal
from tf2torch.sources.keras.lambdas import listed
from tf2torch.sources.keras.lambdas.decoding import readings
from tf2torch.sources.keras.lambdas.layers import Lambdas
from tf2torch.sources.keras.lambdas.library import Library

FIXTURES = Path(__file__).parents[1] / "fixtures" / "lambdas"
DUMPS = {
    path.stem: json.loads(path.read_text()) for path in sorted(FIXTURES.glob("*.json"))
}
SOURCE = runpy.run_path(str(FIXTURES / "cases.py"))
K, X = tf_keras.backend, normal(2, 5, 3)


def read(dump, version="2.13.0", given=()):
    config = {"name": "mine", "function": dump, "function_type": "lambda"}
    return Lambdas(version, dict(given), False).function(config, "function")


def dumped(text):
    """The function `f`, or the lambda, as Keras stores it."""
    scope = {}
    exec(text if text.startswith("def") else f"f = {text}", scope)
    return SOURCE["dump"](scope["f"])


def traced(function, x=X):
    return tf.function(lambda x: function(x), autograph=False)(tf.constant(x)).numpy()


@pytest.mark.parametrize("python", DUMPS)
def test_each_pythons_bytecode_means_what_its_source_does(python, monkeypatch):
    for name in ("eval", "exec"):
        monkeypatch.setattr(builtins, name, None)
    monkeypatch.setattr(marshal, "loads", None)
    results = {name: read(dump)(tf.constant(X)) for name, dump in DUMPS[python].items()}
    monkeypatch.undo()
    assert_close(results.pop("divides").numpy(), X * (1 if "2.7" in python else 1.5))
    monkeypatch.setattr(keras, "backend", K)
    for name, function in SOURCE["CASES"].items():
        scope = {"K": K, "tf": tf, "np": np, "math": math}
        own = types.FunctionType(
            function.__code__, scope, name, function.__defaults__, function.__closure__
        )
        np.testing.assert_array_equal(results[name], own(tf.constant(X)), name)


def test_newer_syntax():
    text = """def f(x, *, scale=2):
        first, *rest = [x, x + 1, x + 2]
        sizes = (*x.shape[1:], 1)
        options = {**{"axis": 0}}
        return tf.concat([*rest, first], **options) @ tf.ones([3, sizes[0]]) * scale"""
    want = np.concatenate([X + 1, X + 2, X]) @ np.ones((3, 5), "f") * 3
    assert_close(traced(lambda x: read(dumped(text))(x, scale=3)), want)


def test_the_forms_of_old_keras_and_of_windows():
    code, *rest = DUMPS["python3.6"]["unpacks"]
    raw, want = base64.b64decode(code), traced(read([code, *rest]))
    assert b"\\" in raw
    for data in (raw, raw.replace(b"\\", b"/")):
        assert_close(traced(read([data.decode("raw_unicode_escape"), *rest])), want)


def test_two_readings_that_differ_are_refused(monkeypatch):
    (plus, *_), (minus, *_) = (
        readings(base64.b64decode(dumped(f"lambda x: x {sign} 1")[0])).values()
        for sign in ("+ 1 +", "- 1 -")
    )
    both = {(3, 9): plus, (3, 10): minus}
    monkeypatch.setattr(
        "tf2torch.sources.keras.lambdas.layers.readings", lambda _: both
    )
    with pytest.raises(Refusal, match="different things to two versions"):
        traced(read(dumped("lambda x: x")))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("lambda x: open('made', 'w')", "needs 'open'"),
        ("lambda x: __import__('os')", "needs '__import__'"),
        ("lambda x: getattr(x, 'op')", "needs 'getattr'"),
        ("lambda x: x * latent_size", "needs 'latent_size'"),
        ("def f(x):\n import os.path", "the module 'os'"),
        ("def f(x):\n from numpy import load", "numpy.load"),
        ("def f(x):\n global K\n K = x", "more than tensor arithmetic"),
        ("def f(x):\n x.name = 1", "more than tensor arithmetic"),
        ("def f(x):\n class A: pass", "more than tensor arithmetic"),
        ("lambda x: x.__class__", "'__class__'"),
        ("lambda x: x.op.graph", "'op'"),
        ("lambda x: (lambda: 1).__globals__", "'__globals__'"),
        ("lambda x: K.sum.function", "'function'"),
        ("lambda x: (i for i in ()).gi_frame", "'gi_frame'"),
        ("lambda x: '{0.op}'.format(x)", "'format'"),
        ("lambda x: np.ones(2).tofile('made')", "'tofile'"),
        ("lambda x: np.float32.mro()", "'mro'"),
        ("lambda x: tf.io.write_file('made', 'x')", "tensorflow.io"),
        ("lambda x: tf.py_function(abs, [x], x.dtype)", "tensorflow.py_function"),
        ("lambda x: tf.raw_ops.Abs(x=x)", "tensorflow.raw_ops"),
        ("lambda x: K.tf.__loader__", "__loader__"),
        ("lambda x: tf.identity(lambda: x)", "uses a function as data"),
        ("lambda x: tf.identity(np)", "uses numpy as data"),
        ("lambda x: np.ones(2, 'S2000000000')", "not the name of a number type"),
        ("lambda x: '%2000000000d' % 1", "formats text"),
        ("def f(x):\n while True: x = x", "more steps"),
        ("def f(x):\n while True: x = x + 1", "more steps"),
        ("def f(x):\n g = lambda: g()\n return g()", "more deeply"),
        ("def f(x):\n g = lambda _: map(g, [1])\n return g(1)", "more deeply"),
        ("def f(x):\n a = [1]\n while True: a += a", "more steps"),
        ("def f(x):\n a = 3\n while True: a *= a", "larger than the limit"),
        ("def f(x):\n a = ()\n for _ in range(29): a = a, a\n return {a: 1}", "steps"),
        ("lambda x, n=10**9: [0] * n", "more steps"),
        ("lambda x, n=10**9: 9**n", "larger than the limit"),
        ("lambda x: sum(range(10**12))", "more steps"),
        ("lambda x: np.ones((10**5, 10**5))", "more values"),
        ("lambda x: np.arange(0, 1, 1e-12)", "more values"),
        ("lambda x: np.ones((10**5, 1)) * np.ones(10**5)", "more values"),
        ("lambda x: tf.zeros([10**6, 10**6])", "larger than the limit"),
        ("lambda x: K.repeat_elements(x, 10**8, 1)", "more tensors"),
        ("lambda x: x + tf.ones(7)", "raises ValueError"),
    ],
)
def test_what_is_off_the_list_or_past_a_limit_is_refused(
    text, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tf2torch.sources.keras.lambdas.values.MOST_STEPS", 5000)
    monkeypatch.setattr("tf2torch.sources.keras.lambdas.values.MOST_TENSOR_OPS", 50)
    with pytest.raises(Refusal) as refused:
        traced(read(dumped(text)))
    assert all(part in str(refused.value) for part in ("'mine'", cause, "--code"))
    assert not list(tmp_path.iterdir())


@settings(max_examples=int(os.environ.get("TF2TORCH_DAMAGED_LAMBDAS", "100")))
@given(data=st.data())
def test_damaged_bytecode_gives_a_result_or_a_refusal(data):
    dumps = DUMPS[data.draw(st.sampled_from(sorted(DUMPS)))]
    code, *rest = dumps[data.draw(st.sampled_from(sorted(dumps)))]
    raw = bytearray(base64.b64decode(code))
    for _ in range(data.draw(st.integers(1, 3))):
        raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    few_ops = mock.patch("tf2torch.sources.keras.lambdas.values.MOST_TENSOR_OPS", 50)
    with few_ops, contextlib.suppress(Refusal), tf.Graph().as_default():
        result = read([base64.b64encode(raw).decode(), *rest])(tf.constant(X))
        assert not callable(result) or isinstance(result, type)


def test_every_listed_name_exists():
    library = Library("3.0.0", {})
    for table in (listed.FUNCTIONS, listed.CONSTANTS):
        for path, names in table.items():
            found = [
                library.member(library.module(path), name) for name in names.split()
            ]
            assert found


def test_names_mean_what_they_did_in_the_files_tensorflow():
    dump, image = dumped("lambda x: tf.image.resize(x, (7, 7))"), normal(1, 3, 3, 1)
    old, new = (api.image.resize(image, (7, 7)) for api in (tf.compat.v1, tf))
    assert_close(traced(read(dump, "2.2.4"), image), old)
    assert_close(traced(read(dump, "2.4.0"), image), new)
    with pytest.raises(Refusal, match="differs between TensorFlow 1 and 2"):
        traced(read(dump, "2.2.4-tf"), image)
    for api, want in ((tf.compat.v1, old), (tf, new)):
        assert_close(traced(read(dump, "2.2.4-tf", {"tf": api}), image), want)


def test_the_users_code_supplies_globals():
    given = {"size": 3, "twice": lambda x: 2 * x, "B": K}
    assert_close(
        traced(read(dumped("lambda x: B.abs(twice(x)) * size"), given=given)),
        abs(X) * 6,
    )


def saved(package, path, function, **options):
    x = package.Input((5, 3))
    y = package.layers.Lambda(function, name="mine", **options)(x)
    model = package.Model(x, package.layers.Dense(2)(y))
    model.save(path)
    return model(X).numpy()


FORMATS = [
    (tf_keras, "m.h5"),
    (tf_keras, "m.keras"),
    (keras, "m.h5"),
    (keras, "m.keras"),
]


@pytest.mark.parametrize(("package", "name"), FORMATS)
def test_a_file_converts_with_no_flag(package, name, tmp_path, monkeypatch):
    shift = 0.5

    def make():
        return lambda x, axis, scale=2: tf.reduce_sum(x * scale + shift, axis)

    options = {"arguments": {"axis": 1}, "output_shape": lambda s: (s[0], s[2])}
    want = saved(package, tmp_path / name, make(), **options)
    for own in ("keras.src.utils.python_utils", "tf_keras.src.utils.generic_utils"):
        monkeypatch.setattr(f"{own}.func_load", None)
    net = convert(tmp_path / name, verify=True)
    assert_close(*net(X), want)
    assert net.conversion.verification.status == "verified"
    assert any("read and not run" in note for note in net.conversion.notes)


@pytest.mark.parametrize(("package", "name"), FORMATS)
def test_allow_code_runs_what_cannot_be_read(package, name, tmp_path):
    want = saved(package, tmp_path / name, lambda x: tf.raw_ops.Abs(x=x))
    with pytest.raises(Refusal, match=r"'mine' needs tensorflow.raw_ops.*--allow-code"):
        convert(tmp_path / name)
    assert_close(*convert(tmp_path / name, allow_code=True)(X), want)


def test_a_lambda_that_takes_the_mode(tmp_path):
    saved(keras, tmp_path / "m.keras", lambda x, training: x * (2 if training else 1))
    net = convert(tmp_path / "m.keras", verify=True)
    assert "self.training" in net.source
    assert "train" in net.conversion.verification.checks
