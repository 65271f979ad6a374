"""The snippets of docs/transformers.md run, in their order, on a small BERT."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import torch
from harness import import_file, session_of, tf1, variable

from tf2torch.cli import main

PAGE = (Path(__file__).parents[1] / "docs" / "transformers.md").read_text()


def dense(x, scope, units=8):
    with tf.name_scope(scope):
        kernel = variable("kernel", x.shape[-1], units, scale=0.3)
        return x @ kernel + variable("bias", units)


def bert():
    input_ids = tf1.placeholder(tf.int32, [None, 6], name="input_ids")
    x = tf.gather(variable("bert/embeddings/word_embeddings", 30, 8), input_ids)
    for index in range(3):
        scope = f"bert/encoder/layer_{index}"
        names = ("query", "key", "value")
        q, k, v = (dense(x, f"{scope}/attention/self/{name}") for name in names)
        attended = tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 8**0.5) @ v
        x += dense(attended, f"{scope}/attention/output/dense")
        hidden = tf.nn.relu(dense(x, f"{scope}/intermediate/dense", 12))
        x += dense(hidden, f"{scope}/output/dense")
    tf.identity(dense(x[:, 0], "classifier", 2), "logits")


def test_the_guide_tunes_only_its_targets_and_takes_them_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = session_of(bert)
    with session.graph.as_default():
        (saver := tf1.train.Saver()).save(session, "./bert_model.ckpt")
    converting, going_back = map(shlex.split, re.findall("```sh\n(.*)", PAGE))
    assert main(converting[1:]) == 0
    monkeypatch.setitem(sys.modules, "net", import_file("net.py"))
    scope = {}
    exec("\n".join(re.findall("```python\n(.*?)```", PAGE, re.DOTALL)), scope)

    before, after = torch.load("net.pt"), torch.load("tuned.pt")
    assert {key for key in before if not before[key].equal(after[key])} == {
        f"bert.encoder.layer.{index}.attention.self.{name}.weight"
        for index in range(3)
        for name in ("query", "value")
    }
    monkeypatch.setattr(sys, "argv", going_back[1:])
    runpy.run_path(going_back[1], run_name="__main__")
    with session.graph.as_default():
        saver.restore(session, "tuned/bert_model.ckpt")
    want = session.run("logits:0", {"input_ids:0": scope["input_ids"]})
    got = scope["model"](scope["input_ids"])
    np.testing.assert_allclose(got, want, atol=1e-4 * abs(want).max())
