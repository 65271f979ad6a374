"""TensorFlow Lite files as wholes: quantisation, signatures, bundles and damage."""

import functools
import io
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import convert, import_file
from lite_checks import kinds_in, verified, written
from lite_files import (
    Handmade,
    interpreted,
    lite,
    packed,
    schema,
    small_network,
    unpacked,
    values,
)
from tf2torch.templates.weights.tflite_reading import tflite_op_name
from torch import nn

import tf2torch
from tf2torch import Refusal
from tf2torch.cli import main
from tf2torch.sources.tflite.files import translators

IN_FLOATS = "the TFLite interpreter in floats"


@functools.cache
def network(mode="float"):
    return lite(small_network, (1, 8, 8, 3), mode=mode)


def quantizers(model):
    return [layer for layer in model.modules() if type(layer).__name__ == "Quantizer"]


@pytest.mark.covers("TFLitePadChannels")
@pytest.mark.parametrize("mode", ["float", "float16", "hybrid"])
def test_a_network_is_one_block_class_and_trains_at_any_batch(tmp_path, mode):
    reference = IN_FLOATS if mode == "hybrid" else "the TFLite interpreter"
    converted = verified(tmp_path, network(mode), reference)
    assert len(re.findall(r"^class \w*Block", converted.source, re.MULTILINE)) == 1
    assert len(converted.layers(nn.Conv2d)) == 7
    assert ("8-bit weights" in converted.source) == (mode == "hybrid")
    converted.model.train()(torch.randn(4, 3, 8, 8)).square().sum().backward()
    for parameter in converted.model.parameters():
        assert parameter.dtype == torch.float32 and parameter.grad.any()


@pytest.mark.covers("TFLiteQuantize")
@pytest.mark.parametrize("mode", ["int8", "uint8", "int16"])
def test_a_full_integer_network_rounds_and_trains(tmp_path, mode):
    converted = verified(tmp_path, network(mode))
    assert any(
        "quantisation step" in n for n in converted.conversion.verification.notes
    )
    interpreter = tf.lite.Interpreter(model_content=network(mode))
    (scale, zero), (step, origin) = (
        details()[0]["quantization"]
        for details in (interpreter.get_input_details, interpreter.get_output_details)
    )
    assert f"{scale:.9g}" in converted.source and f"{step:.9g}" in converted.source
    levels = np.round(values(1, 8, 8, 3).clip(-2, 2) / scale + zero).astype(mode)
    x = (levels.astype("float32") - zero) * np.float32(scale)
    (want,), (got,) = interpreted(network(mode), levels), converted(x)
    assert np.abs(got / step + origin - want).max() < (40 if mode == "int16" else 3.5)
    np.testing.assert_allclose(got / step, np.round(got / step), atol=0.01)

    smooth = type(converted.model)(quantize=False)
    smooth.load_state_dict(converted.model.state_dict())
    gradients, batch = [], torch.randn(4, 3, 8, 8, generator=torch.manual_seed(0))
    for model in (converted.model, smooth):
        (y := model(batch)).sum().backward()
        gradients.append(torch.cat([p.grad.flatten() for p in model.parameters()]))
    assert (y / step - (y / step).round()).abs().max() > 0.1
    assert torch.cosine_similarity(*gradients, dim=0) > 0.95


@pytest.mark.parametrize(
    ("old", "new"),
    [(".round() *", ".floor().sub(3) *"), ("if not self.rounds", "if True")],
)
def test_wrong_rounding_differs(tmp_path, old, new):
    source, module = written(tmp_path, network("int8")), tmp_path / "net.py"
    text = convert(source, tmp_path).source
    assert old in text
    module.write_text(text.replace(old, new))
    verification = tf2torch.verify(source, module)
    assert verification.status == "differs" and "grid" in verification.reason


def test_an_activation_that_only_the_range_records_outlasts_the_rounding(tmp_path):
    file, rng = Handmade(), np.random.default_rng(0)
    x = file.input(1, 4, dtype="uint8", grid=(0.05, 128))
    kernel = file.constant(rng.integers(0, 256, (6, 4), "uint8"), (0.02, 120))
    bias = file.constant(rng.integers(-999, 999, 6, "int32"), (0.001, 0))
    y = file.tensor((1, 6), "uint8", (6 / 255, 0))
    file.op("FULLY_CONNECTED", [x, kernel, bias], [y], schema.FullyConnectedOptionsT())
    model = verified(tmp_path, file.content(y)).model
    for layer in quantizers(model):
        layer.rounds = False
    ends = model(torch.randn(200, 4) * 3).aminmax()
    assert [end.item() for end in ends] == pytest.approx([0, 6])


@pytest.mark.parametrize("dtype", ["uint8", "int4"])
def test_hybrid_weights_of_other_widths(tmp_path, dtype):
    """The first converter marked signed weights as uint8."""
    file, signed = Handmade(), np.arange(-8, 8, dtype="int8").reshape(4, 4)
    stored = signed.view("uint8")
    if dtype == "int4":
        stored = (stored.ravel()[::2] & 15) | (stored.ravel()[1::2] << 4)
    kernel = file.constant(stored, (0.5, 0))
    file.graph.tensors[kernel].shape = [4, 4]
    file.graph.tensors[kernel].type = getattr(schema.TensorType, dtype.upper())
    operands = [file.input(1, 4), kernel, -1]
    y = file.op("FULLY_CONNECTED", operands, [(1, 4)], schema.FullyConnectedOptionsT())
    (layer,) = verified(tmp_path, file.content(y), IN_FLOATS).layers(nn.Linear)
    np.testing.assert_array_equal(layer.weight.detach(), signed / 2)


def test_sparse_weights_become_dense(tmp_path):
    blocks = values(16, 32) * np.repeat(values(16, 8, seed=1) > 0.8, 4, 1)
    scattered = values(1, 1, 16, 24) * (values(1, 1, 16, 24, seed=1) > 1)

    def pruned(x):
        x = tf.matmul(x, blocks, transpose_b=True)
        return tf.nn.conv2d(tf.reshape(x, [1, 1, 1, 16]), scattered, 1, "SAME")

    content = lite(pruned, (1, 32), mode="sparse")
    assert sum(bool(t.sparsity) for t in unpacked(content).subgraphs[0].tensors) == 2
    (layer,) = verified(tmp_path, content).layers(nn.Linear)
    np.testing.assert_array_equal(layer.weight.detach(), blocks)


def test_one_dimensional_layers_and_their_names(tmp_path):
    import tf_keras as keras

    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Embedding(9, 4, name="words", input_length=8),
            layers.Conv1D(5, 3, activation="relu", name="trigrams"),
            layers.MaxPool1D(),
            layers.Dense(2, name="tags"),
        ]
    )
    model.set_weights([values(*w.shape) for w in model.weights])
    converted = verified(tmp_path, lite(model, (None, 8)))
    kinds = {name: type(layer) for name, layer in converted.model.named_children()}
    assert (
        kinds.items()
        >= {"words": nn.Embedding, "trigrams": nn.Conv1d, "tags": nn.Linear}.items()
    )
    assert converted.trainable == model.count_params()


@pytest.mark.covers("TFLiteParameter")
@pytest.mark.parametrize("batch", [1, None])
def test_norms_keep_their_weights_trainable(tmp_path, batch):
    import tf_keras as keras

    layers = keras.layers
    model = keras.Sequential(
        [
            layers.Normalization(
                mean=[1, 2, 3], variance=[4, 5, 6], input_shape=(5, 3)
            ),
            layers.Dense(6, "relu"),
            layers.BatchNormalization(),
            layers.Activation("tanh"),
            layers.LayerNormalization(),
        ]
    )
    model.set_weights(
        [values(*w.shape, seed=n) ** 2 for n, w in enumerate(model.weights)]
    )
    converted = verified(tmp_path, lite(model, (batch, 5, 3)))
    assert [layer.normalized_shape for layer in converted.layers(nn.LayerNorm)] == [
        (6,)
    ]
    assert converted.trainable == (3 * 6 + 6) + 2 * 6 + 2 * 6
    assert converted.model(torch.ones(4, 5, 3)).shape == (4, 5, 6)


def test_the_weight_script_reads_the_network_however_it_is_stored(tmp_path):
    state = convert(written(tmp_path, network()), tmp_path).model.state_dict()
    script = import_file(tmp_path / "net_weights.py")

    def read(content):
        other = script.read_tflite(written(tmp_path, content, "other"), script.PLACES)
        return script.to_torch(script.WEIGHTS, other)

    for mode, tolerance in (("float", 0), ("float16", 2e-3), ("int8", 2e-2)):
        torch.testing.assert_close(
            read(network(mode)), dict(state), atol=tolerance, rtol=0
        )
    with pytest.raises(ValueError, match="another network"):
        read(lite(tf.tanh, (1, 2)))


def two_signatures(folder):
    holder = tf.Module()
    spec = [tf.TensorSpec([None, 4], name="code")]
    signatures = {
        "encode": tf.function(
            lambda code: {"z": code @ values(4, 2)}, input_signature=spec
        ),
        "decode": tf.function(
            lambda code: {"image": code @ values(4, 6)}, input_signature=spec
        ),
    }
    tf.saved_model.save(holder, str(folder / "saved"), signatures)
    return tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert()


def test_signatures(tmp_path):
    source = written(tmp_path, content := two_signatures(tmp_path))
    assert sorted(tf2torch.inspect(source).signatures) == ["decode", "encode"]
    with pytest.raises(Refusal, match=r"--signature: '(de|en)code', '(de|en)code'"):
        convert(source)
    with pytest.raises(Refusal, match="no 'other'"):
        convert(source, signature="other")
    for key, name, size in (("encode", "z", 2), ("decode", "image", 6)):
        (port,) = verified(
            tmp_path, content, signature=key, force=True
        ).conversion.outputs
        assert (port.name, port.shape) == (name, ["N", size])


def zipped(**members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as bundle:
        for name, content in members.items():
            bundle.writestr(name.replace("_", "."), content)
    return b"\0\0" + buffer.getvalue()


def test_a_bundle_is_chosen_from_by_signature(tmp_path):
    inner = zipped(head_tflite=lite(lambda x: x @ values(2, 3), (1, 2)))
    content = zipped(body_tflite=network(), inner_task=inner, labels_txt=b"cat")
    source = written(tmp_path, content, "all.task")
    assert tf2torch.inspect(source).signatures == ["body", "inner/head"]
    with pytest.raises(Refusal, match=r"several models.*'body', 'inner/head'"):
        convert(source)
    assert verified(tmp_path, content, signature="inner/head").layers(nn.Linear)
    with pytest.raises(Refusal, match="cut short"):
        convert(written(tmp_path, content[:-300], "all.task"))


def test_metadata_after_the_model_changes_nothing(tmp_path):
    with_labels = written(tmp_path, network() + zipped(labels_txt=b"cat"), "with.bin")
    assert (
        tf2torch.inspect(with_labels).trainable
        == convert(tmp_path / "with.bin").trainable
        > 0
    )


def test_every_op_that_cannot_be_converted_is_listed_at_once(tmp_path):
    file = Handmade()
    operands = [file.input(1, 4), file.weight(4, 4), -1]
    x = file.op("FULLY_CONNECTED", operands, [(1, 4)], schema.FullyConnectedOptionsT())
    x = file.op("Sparkle", [x], [(1, 4)], custom=b"")
    x = file.op("Sin", [x], [(1, 4)], custom=b"")  # which need not be TensorFlow's
    shuffled = schema.FullyConnectedOptionsT(weightsFormat=1)
    x = file.op("FULLY_CONNECTED", [x, file.weight(2, 4), -1], [(1, 2)], shuffled)
    source = written(tmp_path, file.content(file.op("SKIP_GRAM", [x], [(1, 2)])))
    with pytest.raises(Refusal) as refusal:
        convert(source)
    for words in (
        "Sparkle",
        "CustomSin",
        "with shuffled weights",
        "SKIP_GRAM",
    ):
        assert words in str(refusal.value)
    assert (
        convert(source, outputs=["t2:0"], verify=True).conversion.verification.status
        == "verified"
    )
    assert "NotImplementedError" in convert(source, allow_unsupported=True).source


def edited(edit):
    def damaged(content):
        edit(model := unpacked(content), model.subgraphs[0])
        return packed(model)

    return damaged


def largest(model):
    return max(model.buffers, key=lambda buffer: np.size(buffer.data))


def shared_subgraphs(content):
    """A list of two billion subgraphs, in a file of a few kilobytes."""
    table = schema.Model.GetRootAs(content, 0)._tab
    at = table.Vector(table.Offset(8)) - 4
    return content[:at] + b"\xff\xff\xff\x7f" + content[at + 4 :]


DAMAGE = {
    "a header alone": lambda content: content[:8],
    "cut in half": lambda content: content[: len(content) // 2],
    "without its end": lambda content: content[:-40],
    "an endless list": shared_subgraphs,
    "an offset past the end": edited(
        lambda m, g: vars(largest(m)).update(offset=2**40, size=4)
    ),
    "a size past the end": edited(
        lambda m, g: vars(largest(m)).update(offset=16, size=2**40)
    ),
    "too little data": edited(lambda m, g: vars(largest(m)).update(data=[1, 2, 3, 4])),
    "a tensor that it lacks": edited(
        lambda m, g: vars(g.operators[1]).update(inputs=[999])
    ),
    "ops out of order": edited(lambda m, g: g.operators.reverse()),
    "no subgraph": edited(lambda m, g: m.subgraphs.clear()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_refused(tmp_path, damage):
    source = written(tmp_path, DAMAGE[damage](network()))
    with pytest.raises(Refusal, match=r"model\.tflite.*damaged.*again"):
        tf2torch.convert(source, tmp_path / "net.py")
    assert list(tmp_path.iterdir()) == [source]


def regrid_padding(model, graph):
    pad = next(op for op in graph.operators if tflite_op_name(model, op) == "PAD")
    graph.tensors[pad.outputs[0]].quantization.zeroPoint = [0]


def fuse_tanh(model, graph):
    graph.operators[0].builtinOptions.fusedActivationFunction = 4


@pytest.mark.parametrize(
    ("edit", "words"),
    [(regrid_padding, "another grid"), (fuse_tanh, "activation number 4")],
)
def test_what_the_kernels_would_ignore_is_refused(tmp_path, edit, words):
    with pytest.raises(Refusal, match=words):
        convert(written(tmp_path, edited(edit)(network("int8"))))


def test_a_loop_that_is_its_own_body_is_refused(tmp_path):
    file = Handmade()
    y = file.op("WHILE", [file.input(1, 2)], [(1, 2)], schema.WhileOptionsT(0, 0))
    with pytest.raises(Refusal, match="without end"):
        convert(written(tmp_path, file.content(y)))


def test_the_guide_runs(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/mobile.md").read_text()
    guide = page.partition("## Fine-tune a TFLite model")[2].partition("\n## ")[0]
    monkeypatch.chdir(tmp_path)
    written(tmp_path, network("int8"))
    written(tmp_path, network("int8"), "retrained.tflite")
    scope = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", guide, re.DOTALL):
        if language == "python":
            monkeypatch.setitem(sys.modules, "net", import_file(tmp_path / "net.py"))
            exec(code, scope)
        for program, *arguments in map(
            str.split, code.splitlines() if language == "sh" else ()
        ):
            if program == "tf2torch":
                assert main(arguments) == 0
            else:
                monkeypatch.setattr("sys.argv", arguments)
                exec(Path(arguments[0]).read_text(), {"__name__": "__main__"})
    assert "TensorFlow Lite" in capsys.readouterr().out
    assert "quantisation step" in Path("report.html").read_text()
    tuned, start = torch.load("tuned.pt"), torch.load("retrained.pt")
    assert not torch.equal(tuned["fc.weight"], start["fc.weight"])


def test_the_page_lists_every_op():
    page = (Path(__file__).parents[2] / "docs/mobile.md").read_text()
    assert [kind for kind in translators() if not re.search(rf"\b{kind}\b", page)] == []
    assert kinds_in(network("float16")) <= translators().keys() | {"DENSIFY"}
