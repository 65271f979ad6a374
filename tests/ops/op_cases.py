"""Tables of small graphs, each compared with TensorFlow at two batch sizes."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from harness import compare, to_torch, variable

raw = tf.raw_ops


def integers(*shape, low=-9, high=10, dtype="int32"):
    rng = np.random.default_rng([high - low, *shape])
    return rng.integers(low, high, shape).astype(dtype)


def ties(*shape):
    """Floats among which many are equal, and many are 0."""
    return integers(*shape, low=-2, high=3, dtype="float32")


def feature_map(x):
    """`x` through a convolution, so that PyTorch holds it channels first."""
    return tf.nn.conv2d(x, variable("w", 1, 1, x.shape[-1], 6), 1, "SAME")


def case(ops, build, *arrays, shows=(), traces=True, free=True, **options):
    """A graph that holds `ops`, and whose module contains the texts in `shows`.

    With `free`, the arrays' first axis is a batch of unknown size.
    """
    if free and "shapes" not in options:
        options["shapes"] = [(None, *a.shape[1:]) if a.ndim else () for a in arrays]
        options["more"] = [[a[:1] if a.ndim else a for a in arrays]]
    shows = [shows] if isinstance(shows, str) else shows
    return pytest.param(
        (build, arrays, options, shows, traces),
        id=ops.replace(" ", "-")[:40],
        marks=pytest.mark.covers(*ops.split()),
    )


def each_case(cases):
    """A test of the cases, which the slow suite repeats under torch.compile."""

    @pytest.mark.parametrize(
        "compiled", [False, pytest.param(True, marks=pytest.mark.slow)]
    )
    @pytest.mark.parametrize("row", cases)
    def test(row, compiled):
        build, arrays, options, shows, traces = row
        converted = compare(build, *arrays, **options)
        for text in shows:
            assert text in converted.source
        model = converted.model
        inputs = list(map(to_torch, arrays, converted.conversion.inputs))
        if compiled:
            torch.compiler.reset()
            traced = torch.compile(
                model, fullgraph=traces, backend="eager", dynamic=True
            )
            torch.testing.assert_close(traced(*inputs), model(*inputs), equal_nan=True)
        _assert_follows_double(model, inputs)

    return test


def _assert_follows_double(model, inputs):
    if any(x.dtype == torch.float32 for x in inputs):
        result = model.double()(
            *(x.double() if x.is_floating_point() else x for x in inputs)
        )
        results = result if isinstance(result, tuple) else [result]
        assert all(y.dtype != torch.float32 for y in results)
