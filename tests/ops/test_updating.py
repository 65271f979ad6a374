import tensorflow as tf
from harness import normal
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
