"""Losses over a few sampled classes, as word2vec and large language models have."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import convert_session, session_of, tf1, variable
from resuming import minimising, saved_run

import tf2torch

TRUE = np.array([[0, 3], [7, 7], [5, 1]])
SAMPLERS = ("LogUniformCandidateSampler", "UniformCandidateSampler")


def both_sides(build):
    """A function of the true classes from each library."""

    def graph():
        results = build(tf1.placeholder(tf.int64, [None, 2], "true"))
        for index, result in enumerate(results):
            tf.identity(result, f"y{index}")

    names, session = ["y0:0", "y1:0", "y2:0"], session_of(graph)
    converted = convert_session(session, outputs=names)
    return converted, lambda true: session.run(names, {"true:0": true})


@pytest.mark.parametrize("unique", [True, False])
@pytest.mark.parametrize(
    "op", [pytest.param(op, marks=pytest.mark.covers(op)) for op in SAMPLERS]
)
def test_a_sampler_has_tensorflows_distribution(op, unique):
    settings = {"num_true": 2, "num_sampled": 5, "range_max": 8, "seed": 1}
    torch.manual_seed(0)
    means = []
    for side in both_sides(
        lambda true: getattr(tf.raw_ops, op)(
            true_classes=true, unique=unique, **settings
        )
    ):
        drawn, true, own = map(np.stack, zip(*(side(TRUE) for _ in range(1500))))
        assert all(len(set(row)) == 5 for row in drawn) == unique
        shares = [np.bincount(x.ravel()) / x.size for x in (drawn, drawn[:, 0])]
        means.append([*shares, true.mean(0), true.std(0), own.mean(0)])
    for got, want in zip(*means):
        np.testing.assert_allclose(got, want, atol=0.045)


@pytest.mark.covers("ComputeAccidentalHits")
@pytest.mark.parametrize("drawn", [[3, 7, 3, 0], [2, 4]])
def test_accidental_hits(drawn):
    ours, theirs = both_sides(
        lambda true: tf.nn.compute_accidental_hits(true, drawn, 2)
    )
    for got, want in zip(ours(TRUE), theirs(TRUE)):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    "loss",
    [pytest.param(tf.nn.nce_loss, marks=pytest.mark.slow), tf.nn.sampled_softmax_loss],
)
def test_the_loss_is_verified_and_the_module_takes_no_label(loss, tmp_path):
    def build():
        words = tf1.placeholder(tf.int32, [None], "words")
        label = tf1.placeholder(tf.int64, [None, 1], "label")
        x = tf.nn.embedding_lookup(variable("table", 30, 4), words)
        kernel, bias = variable("kernel", 30, 4), variable("bias", 30)
        tf.add(tf.matmul(x, kernel, transpose_b=True), bias, "logits")
        total = tf.reduce_mean(loss(kernel, bias, label, x, 9, 30))
        return minimising(total, tf1.train.MomentumOptimizer(0.1, 0.9))

    *_, source = saved_run(build, tmp_path, 2)
    module, trainer = tmp_path / "net.py", tmp_path / "net_training.py"
    result = tf2torch.convert(source, module, outputs=["logits"], training=True)
    assert "trainer" in result.verification.checks
    assert [port.name for port in result.inputs] == ["words"]
    wrong = trainer.read_text().replace("log_uniform_chances(30)", "torch.ones(30)")
    trainer.write_text(wrong)
    assert tf2torch.verify(source, module).status == "differs"
