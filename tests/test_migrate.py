"""`migrate` moves tuned weights from the release's modules to any other conversion."""

import numpy as np
import pytest
import released
import safetensors.torch
import tensorflow as tf
import torch
from harness import tf1, variable
from projects import save
from torch.testing import assert_close

import tf2torch
from tf2torch.cli import main


def converted(source, folder, **options):
    tf2torch.convert(source, folder / "net.py", verify=False, **options)
    return folder / "net.py"


def tuned(module):
    """Save beside a module its weights as training might leave them."""
    model, generator = released.load(module), torch.Generator().manual_seed(0)
    for key, tensor in model.state_dict(keep_vars=True).items():
        if key.endswith("num_batches_tracked"):
            tensor += 7
        elif tensor.requires_grad or "running" in key:
            tensor.data += torch.rand(tensor.shape, generator=generator) * 0.1
    torch.save(model.state_dict(), path := module.with_name("tuned.pt"))
    return path


@pytest.mark.parametrize("name", released.SOURCES)
@pytest.mark.parametrize(
    "options", [{"flat": True}, {"io_layout": "tf"}, {"for_inference": True}], ids=str
)
def test_tuned_weights_give_the_same_results(name, options, tmp_path):
    source, old = released.copy_of(name, tmp_path)
    outputs = released.OPTIONS[name].get("outputs", [])
    new = converted(source, tmp_path / "new", outputs=outputs, **options)
    source.unlink()
    state, x = tuned(old), released.expected(name)["x"]
    result = tf2torch.migrate(old, new, state, tmp_path / "out.pt")
    given = x.movedim(1, -1) if "io_layout" in options else x
    assert_close(released.load(new, result.output)(given), released.load(old, state)(x))
    assert not result.not_tuned and not result.missing
    if "for_inference" not in options:
        back = tf2torch.migrate(new, old, result.output, tmp_path / "back.pt")
        assert_close(torch.load(back.output), torch.load(state), rtol=0, atol=0)
        assert not result.dropped


def test_a_frozen_graphs_weights_go_to_its_checkpoints_module(tmp_path):
    (_, old), (_, new) = (
        released.copy_of(n, tmp_path) for n in ("frozen", "checkpoint")
    )
    state, x = tuned(old), released.expected("frozen")["x"]
    result = tf2torch.migrate(old, new, state, tmp_path / "out.pt")
    assert_close(released.load(new, result.output)(x), released.load(old, state)(x))


def test_what_has_no_counterpart_is_listed(tmp_path, capsys):
    source, whole = released.copy_of("checkpoint", tmp_path)
    trunk = converted(source, tmp_path / "trunk", outputs=["features"])
    paths = [whole, trunk, tuned(whole), "-o", tmp_path / "trunk.pt"]
    assert main(["migrate", *map(str, paths)]) == 0
    assert "no counterpart\n  fc.weight\n  fc.bias" in capsys.readouterr().out

    back = tf2torch.migrate(trunk, whole, tmp_path / "trunk.pt", tmp_path / "back.pt")
    assert back.not_tuned == ["fc.weight", "fc.bias"]
    first = torch.load(whole.with_suffix(".pt"))
    want = torch.load(paths[2]) | {key: first[key] for key in back.not_tuned}
    assert_close(torch.load(back.output), want)

    whole.with_suffix(".pt").unlink()
    back = tf2torch.migrate(
        trunk, whole, tmp_path / "trunk.pt", back.output, force=True
    )
    assert back.missing == ["fc.weight", "fc.bias"] and not back.not_tuned


@pytest.mark.parametrize("name", ["checkpoint", "keras"])
def test_a_trainer_goes_on_as_tensorflow_does(name, tmp_path):
    source, old = released.copy_of(name, tmp_path)
    options = released.OPTIONS[name] | {"flat": True, "io_layout": "tf"}
    new, want = converted(source, tmp_path / "new", **options), released.expected(name)
    trainer = released.load_trainer(old)
    trainer.step(want["x"], want["label"])
    torch.save(trainer.model.state_dict(), tmp_path / "weights.pt")
    torch.save(trainer.state_dict(), tmp_path / "state.pt")
    moved = [
        tf2torch.migrate(old, new, tmp_path / file, new.with_name(file)).output
        for file in ("weights.pt", "state.pt")
    ]
    resumed = released.load_trainer(new, *moved)
    losses = [resumed.step(want["x"].movedim(1, -1), want["label"]) for _ in range(2)]
    assert_close(torch.stack(losses), want["losses"][1:].float(), rtol=1e-4, atol=0)
    assert resumed.global_step == trainer.global_step + 2


def test_slots_are_rearranged_as_their_weights_are(tmp_path):
    """Cut before the flatten, the dense layer reads its features in TensorFlow's order."""
    source, old = released.copy_of("checkpoint", tmp_path)
    new = converted(source, tmp_path / "new", inputs=["Reshape"], outputs=["logits"])
    result = tf2torch.migrate(
        old, new, old.with_name("net_training.pt"), tmp_path / "o"
    )
    slots = torch.load(result.output)["slots"]["fc.weight"]
    saved = tf.train.load_variable(str(source.with_suffix("")), "fc/kernel/Adam")
    np.testing.assert_array_equal(slots["exp_avg"], saved.T)
    assert slots["step"] == 2


def test_a_checkpoint_as_training_scripts_save_it(tmp_path):
    source, old = released.copy_of("frozen", tmp_path)
    new = converted(source, tmp_path / "new", inputs=["Reshape"])
    model = released.load(old).bfloat16()
    wrapped = {f"module._orig_mod.{k}": v for k, v in model.state_dict().items()}
    optimizer = torch.optim.SGD(model.parameters()).state_dict()
    torch.save(
        {"epoch": 3, "model": wrapped, "optimizer": optimizer}, tmp_path / "c.pt"
    )
    result = tf2torch.migrate(old, new, tmp_path / "c.pt", tmp_path / "out.pt")
    moved = torch.load(result.output)
    want = {k: v.bfloat16() for k, v in torch.load(new.with_suffix(".pt")).items()}
    assert_close(moved, {"epoch": 3, "model": want})
    assert "optimizer" in result.dropped


def test_safetensors_go_in_and_out(tmp_path):
    source, old = released.copy_of("keras", tmp_path)
    state = torch.load(tuned(old))
    safetensors.torch.save_file(state, tmp_path / "in.safetensors")
    new = converted(source, tmp_path / "new")
    files = [tmp_path / name for name in ("in.safetensors", "out.safetensors")]
    tf2torch.migrate(old, new, *files)
    assert_close(safetensors.torch.load_file(files[1]), state)


def test_a_shifted_and_reordered_weight_is_recovered(tmp_path):
    """One module holds nn.LSTM's gates with the forget bias, and the other the variables."""

    def build():
        x = tf1.placeholder(tf.float32, [3, 2, 5], name="x")
        kernel, bias = variable("kernel", 9, 16), variable("bias", 16)
        zeros, state = tf.zeros(4), tf.zeros([2, 4])
        steps = tf.constant(3, tf.int64)
        *_, h = tf.raw_ops.BlockLSTM(
            seq_len_max=steps,
            x=x,
            cs_prev=state,
            h_prev=state,
            w=kernel,
            b=bias,
            cell_clip=-1,
            **dict.fromkeys(("wci", "wcf", "wco"), zeros),
        )
        tf.identity(h, "h")
        tf.add(tf1.placeholder(tf.float32, [None, 9]) @ kernel, bias, "gates")

    source = save(tmp_path / "source", build)
    old, new = (converted(source, tmp_path / n, outputs=[n]) for n in ("h", "gates"))
    assert "nn.LSTM" in old.read_text()
    for first, second in ((old, new), (new, old)):
        state, out = first.with_suffix(".pt"), second.with_name("out.pt")
        tf2torch.migrate(first, second, state, out)
        assert_close(torch.load(out), torch.load(second.with_suffix(".pt")))

    state = torch.load(old.with_suffix(".pt"))
    state["lstm.bias_hh_l0"] += 1
    torch.save(state, tmp_path / "unfrozen.pt")
    with pytest.raises(tf2torch.Refusal, match="bias_hh_l0 has changed"):
        tf2torch.migrate(old, new, tmp_path / "unfrozen.pt", tmp_path / "o.pt")


@pytest.fixture
def refused(tmp_path, capsys):
    def run(*paths, output="out.pt", flags=()):
        before = {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()}
        arguments = [*map(str, paths), "-o", str(tmp_path / output), *flags]
        assert main(["migrate", *arguments]) == 2
        assert {p: p.read_bytes() for p in tmp_path.rglob("*") if p.is_file()} == before
        return capsys.readouterr().err

    return run


def test_folded_weights_cannot_be_inverted(tmp_path, refused):
    source, plain = released.copy_of("frozen", tmp_path)
    folded = converted(source, tmp_path / "folded", for_inference=True)
    assert "cannot be inverted" in refused(folded, plain, folded.with_suffix(".pt"))
    flat = converted(source, tmp_path / "flat", for_inference=True, flat=True)
    result = tf2torch.migrate(
        folded, flat, folded.with_suffix(".pt"), tmp_path / "o.pt"
    )
    assert_close(torch.load(result.output), torch.load(flat.with_suffix(".pt")))


def test_mistakes_are_refused(tmp_path, refused):
    (_, old), (_, other) = (released.copy_of(n, tmp_path) for n in ("frozen", "keras"))
    state = old.with_suffix(".pt")
    assert "not conversions of one model" in refused(old, other, state)
    assert "has shape" in refused(old, old, other.with_suffix(".pt"))
    assert "is no state_dict" in refused(old, old, old)
    assert "Cannot read" in refused(old, old, tmp_path / "lost.pt")
    assert "lost_weights.py" in refused(tmp_path / "lost.py", old, state)
    torch.save({"other.weight": torch.zeros(1)}, tmp_path / "out.pt")
    assert "none of the keys" in refused(old, old, tmp_path / "out.pt", output="o.pt")
    assert "--force" in refused(old, old, state)
    assert "overwrite" in refused(old, old, state, output=state, flags=["--force"])
