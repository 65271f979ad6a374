"""`convert-all` finds each model once, and one model's trouble costs no other."""

import csv
import os
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import h5py
import psutil
import pytest
import released
import tensorflow as tf
from harness import tf1
from projects import save

import tf2torch
from tf2torch.batch.discovery import find_models, folder_names
from tf2torch.batch.pool import Limits, run_jobs
from tf2torch.cli import main

HOSTILE = "=HYPERLINK(1)<img src=x>\x1b[31m"


def test_each_model_is_found_once(tmp_path):
    suffixes = (".meta", ".index", ".data-00000-of-00001")
    names = [
        *(f"run/model.ckpt-{step}{end}" for step in (90, 1000) for end in suffixes),
        *(f"run/{stem}{end}" for stem in ("net1", "net2") for end in suffixes),
        *(f"epochs/epoch_{n}.ckpt{end}" for n in (9, 10) for end in suffixes),
        *("run/model.ckpt-2000.meta", "run/checkpoint", "run/export/1/saved_model.pb"),
        *("run/export/1/variables/variables.index", "run/export/1/fingerprint.pb"),
        *("a.pb", "a.keras", "._a.pb", ".git/b.pb", "out/c.pb", "phone.tflite"),
    ]
    texts = {
        "run/graph.pbtxt": "node {",
        "text.pbtxt": "\ufeffnode {",
        "labels.pbtxt": "item {",
        "settings.json": '{"rate": 1}',
        "pair/model.json": '{"class_name": "Sequential"}',
        "twice/model.json": '{"class_name": "Sequential"}',
        "web/model.json": '{"modelTopology": {}}',
    }
    for name, text in (dict.fromkeys(names, "") | texts).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    h5py.File(tmp_path / "pair" / "weights.h5", "w").close()
    with h5py.File(tmp_path / "twice" / "model.h5", "w") as whole:
        whole.attrs["model_config"] = "{}"
    (tmp_path / "loop").symlink_to(tmp_path)
    models = find_models(tmp_path, tmp_path / "out")
    folders = folder_names(models, tmp_path, set())
    assert dict(zip((m.relative_to(tmp_path).as_posix() for m in models), folders)) == {
        "a.keras": "a",
        "a.pb": "a_pb",
        "phone.tflite": "phone",
        "text.pbtxt": "text",
        "epochs/epoch_10.ckpt.meta": "epochs/epoch",
        "pair/model.json": "pair/model",
        "run/model.ckpt-1000.meta": "run/model",
        "run/net1.meta": "run/net1",
        "run/net2.meta": "run/net2",
        "run/export/1": "run/export/1",
        "twice/model.h5": "twice/model",
        "web/model.json": "web/model",
    }


def test_a_crash_or_a_limit_costs_one_job():
    hungry = partial(exec, "import time; held = b'x' * 400_000_000; time.sleep(60)")
    crash = partial(signal.raise_signal, signal.SIGKILL)
    jobs = [crash, hungry, partial(abs, -3)]
    results = {n: result for n, result, _ in run_jobs(int, jobs, Limits(2, 50, 0.3))}
    assert (results[0].cause, results[1].cause) == ("a crash", "the memory limit")
    assert results[2] == 3
    ((_, result, _),) = run_jobs(int, [partial(time.sleep, 60)], Limits(1, 0.2, 1))
    assert result.cause == "the time limit"


def test_no_process_outlives_an_interrupt():
    before = set(psutil.Process().children(recursive=True))
    results = run_jobs(int, [partial(time.sleep, 60), int], Limits(2, 100, 1))
    next(results)
    started = set(psutil.Process().children(recursive=True)) - before
    results.close()
    assert len(started) == 2
    psutil.wait_procs(started, timeout=5)
    assert not [p for p in started if p.is_running() and p.status() != "zombie"]


def unsupported():
    x = tf1.placeholder(tf.float32, [None, 2], name="x")
    tf.identity(tf1.py_func(abs, [x], tf.float32, stateful=False) * x, name="y")


@pytest.fixture
def models(tmp_path):
    folder = tmp_path / "models"
    for name in ("first", "second"):
        save(folder / name, unsupported)
    shutil.copy(released.FIXTURES / "frozen" / "model.pb", folder / f"{HOSTILE}.pb")
    for file in (released.FIXTURES / "checkpoint").glob("model.*"):
        shutil.copy(file, folder)
    (folder / "torn.pb").write_bytes(b"\n\x05ab")
    return folder


def test_a_folder_is_converted_interrupted_and_resumed(models, tmp_path, capsys):
    out = tmp_path / "out"

    def interrupt(outcome, done, total):
        assert (outcome.result, done, total) == ("verified", 1, 5)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="1 of 5 models are done"):
        tf2torch.convert_all(models, out, jobs=1, progress=interrupt)
    assert len((out / "summary.csv").read_text().splitlines()) == 2
    assert not list(out.rglob(".tf2torch-*"))

    assert main(["convert-all", str(models), "-o", str(out), "-j", "2"]) == 1
    said = capsys.readouterr()
    assert said.err.count("(unchanged)") == 1 and "[5/5]" in said.err
    assert "3 refused, 2 verified" in said.out and "\x1b" not in said.err
    with open(out / "summary.csv", newline="") as file:
        hostile, checkpoint, torn, *blocked = csv.DictReader(file)
    assert hostile["model"].startswith("'=") and hostile["folder"].startswith("'=")
    assert float(checkpoint["error"]) < 1e-4 and int(checkpoint["parameters"]) > 400
    assert "damaged" in torn["message"] and torn["models_with_this_cause"] == "1"
    assert {row["cause"] for row in blocked} == {"the op PyFuncStateless"}
    page = (out / "summary.html").read_text()
    assert "<img" not in page and page.index("the op PyFunc") < page.index("damaged")
    want = released.expected("frozen")
    assert released.load(out / HOSTILE / "net.py")(want["x"]).allclose(
        want["y"], atol=1e-5
    )

    for name in ("first", "second"):
        shutil.rmtree(models / name)
    (models / "torn.pb").unlink()
    assert main(["convert-all", str(models), "-o", str(out), "--quiet"]) == 0
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_only_what_changed_is_converted_again(models, tmp_path):
    out = tmp_path / "out"
    (out / "model").mkdir(parents=True)
    (out / "model" / "net.py").write_text("mine")
    _, kept, *_ = tf2torch.convert_all(models, out).models
    assert "exists" in kept.message and (out / "model" / "net.py").read_text() == "mine"
    tf2torch.convert_all(models, out, force=True)
    os.utime(models / "model.data-00000-of-00001")
    again = tf2torch.convert_all(models, out).models
    assert [model.reused for model in again[:2]] == [True, False]
    assert not any(
        m.reused for m in tf2torch.convert_all(models, out, flat=True).models
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lost", "-o", "out"], "is not a folder"),
        (["empty", "-o", "out"], "no model under"),
        (["models", "-o", "."], "holds the models themselves"),
        (["models", "-o", "out", "-j", "0"], "above 0"),
        (["models", "-o", "mine"], "summary.csv exists"),
        (["models", "-o", "mine/summary.csv"], "Cannot write"),
    ],
)
def test_a_mistaken_request_is_refused(models, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(models.parent)
    for folder in ("empty", "mine"):
        Path(folder).mkdir()
    Path("mine/summary.csv").write_text("mine")
    assert main(["convert-all", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists() and os.listdir("mine") == ["summary.csv"]
