"""TensorFlow.js models, against results that were recorded in TensorFlow.js."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch
from google.protobuf import json_format
from harness import convert, import_file
from lite_files import values
from torch import nn
from web_files import ramp, write_graph_model, write_layers_model

import tf2torch
from tf2torch import Refusal

RECORDED = json.loads(Path(__file__).with_name("recorded_in_tfjs.json").read_text())


def verified(source, folder):
    converted = convert(source, folder, verify=True)
    verification = converted.conversion.verification
    assert (verification.status, verification.reason) == ("verified", "")
    return converted


def script_state(folder, source):
    script = import_file(folder / "net_weights.py")
    return script.to_torch(script.WEIGHTS, script.read_tfjs(source, script.PLACES))


@pytest.mark.parametrize("storage", ["float32", "float16", "uint16", "uint8"])
def test_a_graph_model(tmp_path, storage):
    converted = verified(write_graph_model(tmp_path / "web", storage).parent, tmp_path)
    (got,) = converted(ramp(2, 6, 6, 2))
    np.testing.assert_allclose(got, RECORDED["graph"][storage], atol=1e-5)
    kinds = {name: type(layer) for name, layer in converted.model.named_children()}
    assert kinds["hidden"] is nn.Linear and {"stem", "spatial"} < kinds.keys()
    assert len(converted.layers(nn.PReLU)) == 2
    assert converted.trainable == 72 + 4 + 4 + 36 + 4 + 80 + 5 + 5
    state = script_state(tmp_path, tmp_path / "web")
    torch.testing.assert_close(state, dict(converted.model.state_dict()))


def test_a_layers_model_that_tensorflow_js_wrote(tmp_path):
    recorded = RECORDED["layers"]
    (source := tmp_path / "my-model.json").write_text(json.dumps(recorded["model"]))
    (tmp_path / "weights.bin").write_bytes(base64.b64decode(recorded["weights"]))
    converted = verified(source, tmp_path)
    np.testing.assert_allclose(
        converted(ramp(2, 4, 4, 1))[0], recorded["result"], atol=1e-5
    )
    assert "train" in converted.conversion.verification.checks
    assert converted.conversion.verification.reference == "the Keras model"
    assert [layer.p for layer in converted.layers(nn.Dropout)] == [0.25]
    state = script_state(tmp_path, source)
    torch.testing.assert_close(state, dict(converted.model.state_dict()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "version"), [("tf_keras", "2.15.0"), ("keras", "3.4.1")]
)
def test_a_layers_model_that_came_from_keras(tmp_path, package, version):
    keras = __import__(package)
    layers = keras.layers
    network = keras.Sequential(
        [
            keras.Input((5, 3)),
            layers.Dense(3),
            layers.Dense(3),
            layers.Bidirectional(layers.GRU(2)),
        ]
    )
    network.set_weights(
        [values(*w.shape, seed=n) / 2 for n, w in enumerate(network.weights)]
    )
    converted = convert(write_layers_model(tmp_path / "web", network, version))
    np.testing.assert_allclose(converted(x := ramp(2, 5, 3))[0], network(x), atol=1e-5)
    assert converted.layers(nn.GRU)


def test_inspection_and_the_report(tmp_path):
    source = write_graph_model(tmp_path / "web")
    source.write_bytes(b"\xef\xbb\xbf" + source.read_bytes())
    found = tf2torch.inspect(source)
    assert found.format == "TensorFlow.js graph model"
    assert [port.name for port in (*found.inputs, *found.outputs)] == [
        "image",
        "logits",
    ]
    tf2torch.convert(source, tmp_path / "net.py", report=tmp_path / "report.html")
    assert "TensorFlow.js" in (tmp_path / "report.html").read_text()


def test_strings_as_the_first_converters_wrote_them(tmp_path):
    source = write_graph_model(tmp_path / "web")
    source.write_text(source.read_text().replace('"U0FNRQ=="', str(list(b"SAME"))))
    (got,) = convert(source)(ramp(2, 6, 6, 2))
    np.testing.assert_allclose(got, RECORDED["graph"]["float32"], atol=1e-5)


def test_the_format_from_before_model_json(tmp_path):
    source = write_graph_model(tmp_path / "web")
    document = json.loads(source.read_text())
    graph = json_format.ParseDict(document["modelTopology"], tf.compat.v1.GraphDef())
    source.with_name("tensorflowjs_model.pb").write_bytes(graph.SerializeToString())
    source.unlink()
    with pytest.raises(Refusal, match="weights_manifest"):
        convert(source.parent)
    source.with_name("weights_manifest.json").write_text(
        json.dumps(document["weightsManifest"])
    )
    converted = convert(source.parent, tmp_path)
    np.testing.assert_allclose(
        converted(ramp(2, 6, 6, 2))[0], RECORDED["graph"]["float32"], atol=1e-5
    )
    assert (
        script_state(tmp_path, source.parent).keys()
        == converted.model.state_dict().keys()
    )


def replaced(old, new):
    return lambda source: source.write_text(source.read_text().replace(old, new, 1))


def shard(change):
    def damage(source):
        file = source.with_name("shard1.bin")
        file.write_bytes(change(file.read_bytes()))

    return damage


DAMAGE = {
    "cut short or damaged": lambda source: source.write_bytes(
        source.read_bytes()[:999]
    ),
    "'shard1.bin' is missing": lambda source: source.with_name("shard1.bin").unlink(),
    "'../shard1.bin' lies outside": replaced('"shard1', '"../shard1'),
    "'/shard1.bin' lies outside": replaced('"shard1', '"/shard1'),
    "C:.*lies outside": replaced('"shard1', r'"C:\\shard1'),
    "lists a shard twice": replaced('"shard1', '"shard0'),
    "past the end": shard(lambda data: data[:-8]),
    "which holds": shard(lambda data: data + b"\r"),
    "'unknown_0' runs past": replaced(
        '"shape": [3, 3, 2, 4]', '"shape": [99999999999]'
    ),
    "no weight for its constant 'other'": replaced('"unknown_0"', '"other"'),
    "not a whole": replaced('"paths"', '"other"'),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_refused(tmp_path, message):
    source = write_graph_model(tmp_path / "web")
    (tmp_path / "shard1.bin").write_bytes(source.with_name("shard1.bin").read_bytes())
    DAMAGE[message](source)
    with pytest.raises(Refusal, match=message):
        tf2torch.convert(source, tmp_path / "net.py")
    assert not (tmp_path / "net.py").exists()
