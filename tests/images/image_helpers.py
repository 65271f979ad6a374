"""What the tests of convolutions, pools and images share."""

import numpy as np
import tensorflow as tf
from harness import assert_close, compare, convert_session, normal, tf1, variable
from hypothesis import settings
from hypothesis import strategies as st

PADDINGS = st.sampled_from(["SAME", "VALID"])
few_examples = settings(max_examples=8)  # each converts a graph
SPATIAL = {1: "W", 2: "HW", 3: "DHW"}


def conv(x, name="w", channels=6, size=3, stride=1, padding="SAME"):
    kernel = variable(name, size, size, x.shape[-1], channels)
    return tf.nn.conv2d(x, kernel, stride, padding)


def per_axis(rank, low, high):
    return st.lists(st.integers(low, high), min_size=rank, max_size=rank)


def strides_for(kernel):
    """TensorFlow's own 3-D kernels disagree on a stride that is two past the window."""
    most = [min(size + 1, 3) if len(kernel) == 3 else 3 for size in kernel]
    return st.tuples(*(st.integers(1, high) for high in most)).map(list)


def compare_images(build, sizes, free, channels=3, **options):
    """Compare on images of `sizes`; if they are `free`, on the next few sizes too."""
    first, *more = [
        normal(2, *(size + extra for size in sizes), channels)
        for extra in range(4 if free else 1)
    ]
    shape = (None, *[None] * len(sizes), channels) if free else first.shape
    return compare(build, first, shapes=[shape], more=[[x] for x in more], **options)


def compare_with_reference(build, reference, x):
    """Convert `build`, which not every CPU can run, and compare it with TensorFlow
    running `reference`."""
    with tf.Graph().as_default(), tf1.Session() as session:
        y = reference(tf.constant(x))
        session.run(tf1.global_variables_initializer())
        wanted = session.run(y)
    only_what_runs = tf1.ConfigProto(graph_options={"place_pruned_graph": True})
    with tf.Graph().as_default(), tf1.Session(config=only_what_runs) as session:
        y = build(tf1.placeholder("float32", x.shape))
        session.run(tf1.global_variables_initializer())
        converted = convert_session(session, outputs=[y.name])
    assert_close(converted(x)[0], wanted)
    return converted


def compare_channels_first(build, x):
    """Compare `build(x, "NC...")` with `build(x, "N...C")`, for a channels-last `x`."""
    letters = SPATIAL[x.ndim - 2]

    def reference(first):
        y = build(tf.experimental.numpy.moveaxis(first, 1, -1), f"N{letters}C")
        return tf.experimental.numpy.moveaxis(y, -1, 1)

    converted = compare_with_reference(
        lambda first: build(first, f"NC{letters}"), reference, np.moveaxis(x, -1, 1)
    )
    assert not converted.conversion.inputs[0].permutation
    assert "permute" not in converted.source
    return converted
