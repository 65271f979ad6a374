import numpy as np
import pytest
import tensorflow as tf
from harness import compare, normal, variable
from op_cases import case, each_case, raw, ties

ROWS, POINTS = [2, 0, 2], [[1, 2], [0, 1], [1, 2]]
AT_ROWS = ("Update", "Add", "Sub", "Max", "Min", "Mul", "Div")


def extremes(x, y):
    return [
        tf.tensor_scatter_nd_max(x, POINTS, y[0]),
        tf.tensor_scatter_nd_min(x, [[[2]], [[0]]], y[:2, None]),
    ]


def rows(x, y):
    kernels = raw.InplaceUpdate, raw.InplaceAdd, raw.InplaceSub
    changed = [
        kernel(x=x + n, i=[2, 0], v=y[:2]) for n, kernel in enumerate(kernels, 1)
    ]
    return [
        *changed,
        raw.ScatterNdNonAliasingAdd(input=x, indices=POINTS, updates=y[0]),
    ]


test_tensors = each_case(
    [
        case(
            "TensorScatterMax TensorScatterMin",
            *(extremes, ties(3, 3), ties(3, 3)[::-1]),
            free=False,
        ),
        case(
            "InplaceUpdate InplaceAdd InplaceSub ScatterNdNonAliasingAdd",
            *(rows, normal(3, 3), normal(3, 3, seed=1)),
            free=False,
            gradients=False,
        ),
    ]
)


def scatters(prefix):
    names = [f"Scatter{how}" for how in AT_ROWS]
    names += [f"ScatterNd{how}" for how in AT_ROWS[:5]]
    return [prefix + name for name in (*names, "StridedSliceAssign")]


def scattered(op, x):
    is_resource = op.startswith("Resource")
    memory = variable(op, 3, 3, trainable=False, use_resource=is_resource)
    target = memory.handle if is_resource else memory
    name = "resource" if is_resource and "Nd" not in op and "Slice" not in op else "ref"
    count = 2 if "Update" in op else 3  # which of two updates wins is not defined
    if "Slice" in op:
        given = {"begin": [0], "end": [3], "strides": [2], "value": x[:2]}
    elif "Nd" in op:
        given = {"indices": POINTS[:count], "updates": x[0, :count]}
    else:
        given = {"indices": ROWS[:count], "updates": x[:count]}
    done = getattr(raw, op)(**{name: target}, **given)
    if not is_resource:
        return done * 2
    with tf.control_dependencies([done]):
        return tf.gather_nd(memory, [[0], [1], [2]]) * 2


@pytest.mark.parametrize(
    "prefix",
    [
        pytest.param("", marks=pytest.mark.covers(*scatters(""))),
        pytest.param(
            "Resource",
            marks=pytest.mark.covers(*scatters("Resource"), "ResourceGatherNd"),
        ),
    ],
)
def test_a_variable_keeps_what_each_call_scatters(prefix):
    def build(x):
        return [scattered(op, x) for op in scatters(prefix)]

    later = [[normal(3, 3, seed=1)], [np.float32(normal(3, 3, seed=2))]]
    compare(build, normal(3, 3), more=later, gradients=False)
