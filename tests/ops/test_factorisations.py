import itertools

import numpy as np
import tensorflow as tf
from harness import compare, normal
from op_cases import case, each_case, raw

TALL, SQUARE = normal(2, 5, 3), normal(2, 3, 3) + 3 * np.eye(3, dtype="float32")
BOTH_WAYS = list(itertools.product([False, True], repeat=2))


def singular(x):
    s, u, v = tf.linalg.svd(x)
    wide = tf.stop_gradient(tf.linalg.svd(x, full_matrices=True)[1])
    nearest = tf.matmul(u, v, adjoint_b=True)
    return s, nearest, wide[..., :3] ** 2, tf.linalg.svd(x, compute_uv=False)


def orthogonal(x):
    wide = tf.linalg.matrix_transpose(x)
    complete = map(tf.stop_gradient, tf.linalg.qr(x, full_matrices=True))
    return [*tf.linalg.qr(x), *tf.linalg.qr(wide), *complete]


def eigen(x):
    symmetric = x + tf.linalg.matrix_transpose(x)
    values, vectors = tf.linalg.eigh(symmetric)
    return values, vectors**2, tf.linalg.eigvalsh(tf.stop_gradient(x))


def triangular(a, b):
    solved = [tf.linalg.triangular_solve(a, b, *flags) for flags in BOTH_WAYS]
    return [*solved, tf.linalg.triangular_solve(a[0], b)]


def least_squares(a, b):
    def solve(a, b, penalty, fast):
        return raw.MatrixSolveLs(matrix=a, rhs=b, l2_regularizer=penalty, fast=fast)

    wide = tf.linalg.matrix_transpose(a)
    fixed = tf.stop_gradient(solve(a, b, np.float64(0), False))
    return (
        solve(a, b, np.float64(0.3), True),
        solve(wide, b[:, :3], np.float64(0), True),
        fixed,
    )


def of_complex(x, y):
    z = tf.complex(x, y)
    s, u, v = tf.linalg.svd(z)
    sign, size = tf.linalg.slogdet(z)
    results = s, tf.matmul(u, v, adjoint_b=True), sign, size
    return [tf.stop_gradient(tf.math.real(each)) for each in results]


test_factorisations = each_case(
    [
        case("Svd", singular, TALL),
        case("Qr", orthogonal, TALL),
        case("SelfAdjointEigV2", eigen, SQUARE),
        case("MatrixTriangularSolve", triangular, SQUARE, normal(2, 3, 4)),
        case("MatrixSolveLs", least_squares, TALL, normal(2, 5, 2), tolerance=1e-4),
        case("LogMatrixDeterminant", lambda x: list(tf.linalg.slogdet(-x)), SQUARE),
        case(
            "Svd", of_complex, *np.float64([SQUARE, normal(2, 3, 3)]), gradients=False
        ),
    ]
)


def test_the_sign_of_vectors_is_a_known_difference():
    def said(build):
        return "opposite sign" in compare(build, TALL).source

    assert said(lambda x: tf.linalg.svd(x)[1] ** 2)
    assert not said(lambda x: tf.linalg.svd(x)[0])
