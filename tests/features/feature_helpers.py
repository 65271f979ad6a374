"""Convert a model that takes raw features, and load all that was written."""

import importlib.util
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from harness import assert_close, import_file

import tf2torch

tf1 = tf.compat.v1


@dataclass
class Ported:
    conversion: tf2torch.Conversion
    folder: Path
    model: torch.nn.Module
    features: object  # None if there is no net_features.py

    def text(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def __call__(self, *given, **named):
        """The module's outputs as a list of arrays."""
        if self.features is None:
            results = self.model(*map(torch.as_tensor, given))
        else:
            results = self.model(**self.features(*given, **named))
        results = results if isinstance(results, tuple) else [results]
        return [result.detach().numpy() for result in results]


def port(source, folder, **options):
    """Asserts that it was verified, unless `verify` is off."""
    folder = Path(folder)
    conversion = tf2torch.convert(source, folder / "net.py", **options)
    if result := conversion.verification:
        assert result.status == "verified", result.reason
    model = import_file(folder / "net.py").Net()
    model.load_state_dict(torch.load(folder / "net.pt", weights_only=True))
    path = folder / "net_features.py"
    features = import_file(path).Features() if path.exists() else None
    return Ported(conversion, folder, model.eval(), features)


def importable(path, monkeypatch):
    """A generated file under its own name, as pickle needs it."""
    spec = importlib.util.spec_from_file_location(path.stem, path)
    monkeypatch.setitem(sys.modules, path.stem, importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules[path.stem])
    return sys.modules[path.stem]


def as_str(value):
    if isinstance(value, list):
        return [as_str(item) for item in value]
    return value.decode(errors="surrogateescape")


class StringOps:
    """Functions of a batch of texts, converted together. Each gives strings or numbers."""

    def __init__(self, functions, shape=(None,)):
        def all_of_them(text):
            results = {name: function(text) for name, function in functions.items()}
            return {**results, "size": tf.strings.length(text)}

        spec = tf.TensorSpec(shape, tf.string, name="text")
        self.traced = tf.function(all_of_them, autograph=False).get_concrete_function(
            spec
        )
        with tempfile.TemporaryDirectory() as folder:
            self.ported = port(self.traced, folder, verify=False)
            self.source = self.ported.text("net_features.py")

    def check(self, texts):
        ported, wanted = self.ported, self.traced(tf.constant(texts, tf.string))
        outputs = ported.model(**ported.features(texts))
        numbers = outputs if isinstance(outputs, tuple) else [outputs]
        for each, got in zip(ported.conversion.outputs, numbers, strict=True):
            assert_close(got.numpy(), wanted.pop(each.tensor).numpy(), 1e-7)
        strings = ported.features.decode(outputs, texts) if wanted else {}
        for name, want in wanted.items():
            assert strings[name] == as_str(
                np.asarray(want.numpy(), object).tolist()
            ), name


def save_v1(folder, build):
    """A TensorFlow 1 SavedModel of what `build()` returns: its inputs and its outputs."""
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.set_random_seed(0)
        inputs, outputs = build()
        session.run(tf1.global_variables_initializer())
        rng = np.random.default_rng(0)
        for variable in tf1.trainable_variables():
            variable.load(rng.normal(size=variable.shape), session)
        tf1.saved_model.simple_save(
            session,
            str(folder),
            inputs,
            outputs,
            legacy_init_op=tf1.tables_initializer(),
        )
    return folder


def run_v1(folder, **feeds):
    with tf.Graph().as_default(), tf1.Session() as session:
        meta = tf1.saved_model.load(session, ["serve"], str(folder))
        signature = meta.signature_def["serving_default"]
        fed = {signature.inputs[key].name: value for key, value in feeds.items()}
        return session.run({k: y.name for k, y in signature.outputs.items()}, fed)
