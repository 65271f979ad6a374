"""What release 68e33b2 wrote keeps working, and fits what is written today."""

import json
import runpy
import sys

import pytest
import released
import torch
from torch.testing import assert_close

import tf2torch


@pytest.fixture(params=released.SOURCES)
def name(request):
    return request.param


def test_verify_takes_its_files(name, tmp_path):
    result = tf2torch.verify(*released.copy_of(name, tmp_path), train=True)
    assert result.status == "verified", result.reason


def test_verify_notices_a_fault_in_its_files(name, tmp_path):
    source, module = released.copy_of(name, tmp_path)
    state = torch.load(module.with_suffix(".pt"))
    state["fc.bias"] += 0.1
    torch.save(state, module.with_suffix(".pt"))
    assert tf2torch.verify(source, module).status == "differs"


def test_its_weight_script_runs(name, tmp_path, monkeypatch):
    source, module = released.copy_of(name, tmp_path)
    again = tmp_path / "again.pt"
    monkeypatch.setattr(sys, "argv", ["", str(source), "-o", str(again)])
    runpy.run_path(str(module.with_name("net_weights.py")), run_name="__main__")
    assert_close(torch.load(again), torch.load(module.with_suffix(".pt")))


def holds(new, old):
    """Whether a JSON value has every field of an older one, with the same type."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], old[key]) for key in old)
    if isinstance(old, list) and old and isinstance(old[0], dict):
        return bool(new) and holds(new[0], old[0])
    return old is None or isinstance(new, type(old))


def test_its_states_and_report_fit_a_new_conversion(name, tmp_path):
    source, old = released.copy_of(name, tmp_path)
    new, report = tmp_path / "net.py", tmp_path / "report.json"
    tf2torch.convert(source, new, report=report, **released.OPTIONS[name])
    weights, want = old.with_suffix(".pt"), released.expected(name)
    assert_close(torch.load(new.with_suffix(".pt")), torch.load(weights))
    assert_close(released.load(new, weights)(want["x"]), want["y"])

    then, now = (json.loads(p.read_text()) for p in (old.parent / report.name, report))
    assert holds(now, then) and now["format_version"] == 1
    for side in ("inputs", "outputs", "training_inputs"):
        for field in ("name", "tensor", "permutation"):
            assert [p[field] for p in now[side]] == [p[field] for p in then[side]]

    if "losses" in want:
        trainer = released.load_trainer(new, weights, old.with_name("net_training.pt"))
        names = [port["name"] for port in then["training_inputs"]]
        batch = dict(zip(names, (want["x"], want["label"])))
        losses = torch.stack([trainer.step(**batch) for _ in range(3)])
        assert_close(losses, want["losses"].float(), rtol=1e-4, atol=0)
        assert isinstance(trainer.optimizer, torch.optim.Optimizer)
