"""Small random graphs, compared with TensorFlow in their outputs and gradients.

TF2TORCH_RANDOM_NETWORKS sets how many are made; a quarter as many again are converted
with --for-inference.
"""

import contextlib
import functools
import math
import os
from unittest import mock

import pytest
import tensorflow as tf
from harness import compare, normal
from hypothesis import Phase, given, note, seed, settings
from hypothesis import strategies as st
from networks import switch_and_merge
from random_steps import STEPS, Site, convolution

from tf2torch import pipeline

PER_TEST = 40
COUNT = int(os.environ.get("TF2TORCH_RANDOM_NETWORKS", PER_TEST))
BATCHES = range(math.ceil(COUNT / PER_TEST))


def grow(draw, x, first, frozen):
    """Add steps to `x`. The same steps on the array `first` tell the actual sizes."""
    twin, taps = tf.constant(first), []
    for index in range(draw(st.integers(3, 8))):
        declared = x.shape.as_list()
        site = Site(draw, twin.shape.as_list(), declared, frozen)
        fitting = [make for make, fits in STEPS if fits(site)]
        # Only after a convolution is a tensor held in another order than TensorFlow's.
        is_due = index % 3 == 0 and convolution in fitting and site.pick(True, False)
        make = convolution if is_due else site.pick(*fitting)
        if function := make(site):
            x, twin = function(x), function(twin)
            twin.set_shape(tf.TensorShape(actual_shape(twin)))
            x.set_shape([None] * twin.shape.rank)
            note(f"{make.__name__}: {x.shape}")
            taps.append(x)
    return [x, *taps[:-1][: draw(st.integers(0, 1))]]


def actual_shape(tensor):
    if tensor.shape.is_fully_defined():
        return tensor.shape
    with tf.compat.v1.Session() as session:
        session.run(tf.compat.v1.global_variables_initializer())
        return session.run(tensor).shape


def check(draw, **options):
    rank = draw(st.sampled_from([4, 3, 4, 5, 2]))
    free, frozen, keeps_order, tf_layout, has_frames = draw(
        st.tuples(*[st.booleans()] * 5)
    )
    sizes = draw(st.permutations([3, 4, 5, 6, 7]))[: rank - 1]
    first = normal(2, *sizes)
    larger = normal(3, *(size + 1 for size in sizes[:-1]), sizes[-1])
    lay_out = functools.partial(pipeline.lay_out, propagate=not keeps_order)
    control_flow = switch_and_merge() if has_frames else contextlib.nullcontext()
    with control_flow, mock.patch.object(pipeline, "lay_out", lay_out):
        compare(
            lambda x: grow(draw, x, first, frozen),
            first,
            shapes=[[*[None] * (rank - 1), sizes[-1]] if free else first.shape],
            more=[[larger]] * free,
            tolerance=1e-4,
            io_layout="tf" if tf_layout else "torch",
            **options,
        )


def check_batch(batch, count, **options):
    @seed(batch)
    @settings(max_examples=count, phases=[Phase.generate])
    @given(st.data())
    def run(data):
        check(data.draw, **options)

    run()


@pytest.mark.parametrize("batch", BATCHES)
def test_outputs_and_gradients(batch):
    check_batch(batch, PER_TEST)


@pytest.mark.parametrize("batch", BATCHES)
def test_outputs_for_inference(batch):
    check_batch(
        f"inference {batch}", PER_TEST // 4, for_inference=True, gradients=False
    )
