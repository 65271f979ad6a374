import itertools

import numpy as np
import tensorflow as tf
from harness import compare, normal, variable
from op_cases import case, each_case, integers, raw
from torch import nn

SQUARES = normal(3, 4, 4) + 4 * np.eye(4, dtype="float32")
BOTH_WAYS = list(itertools.product([False, True], repeat=2))


def products(kernel, **options):
    return lambda x, y: [
        kernel(x=x, y=y, adj_x=a, adj_y=b, **options) for a, b in BOTH_WAYS
    ]


def complex_product(x, y):
    z = tf.complex(x, y)
    return tf.math.imag(tf.matmul(z, z * z, adjoint_a=True))


def einsums(x, y):
    return [
        raw.Einsum(inputs=[x, y], equation="bij,bkj->bik"),
        raw.Einsum(inputs=[x, y[0]], equation="...a,ba->...b"),
        raw.Einsum(inputs=[x[:, None], y], equation="...ij,...kj->k...i"),
        raw.Einsum(inputs=[x], equation="bij->jb"),
        raw.Einsum(inputs=[x[:, :, :2]], equation="bii->bi"),
    ]


test_products = each_case(
    [
        case(
            "MatMul",
            lambda x, y: [tf.matmul(x, y, *flags) for flags in BOTH_WAYS],
            normal(4, 4),
            SQUARES[0],
            free=False,
        ),
        case("MatMul", lambda x: x @ integers(4, 2), integers(3, 4)),
        case("BatchMatMul", products(raw.BatchMatMul), SQUARES, normal(3, 4, 4)),
        case(
            "BatchMatMulV2",
            products(raw.BatchMatMulV2),
            normal(3, 2, 1, 4, 4),
            normal(3, 1, 5, 4, 4),
        ),
        case(
            "BatchMatMulV3",
            products(raw.BatchMatMulV3, Tout=tf.int32),
            integers(3, 4, 4, dtype="int8") * 12,
            integers(3, 4, 4, dtype="int8"),
        ),
        case("BatchMatMulV2", complex_product, SQUARES, normal(3, 4, 4)),
        case("Einsum", einsums, normal(3, 2, 5), normal(3, 4, 5)),
    ]
)


def test_tensordot_leaves_no_shape_arithmetic():
    def build(x):
        return tf.tensordot(x, variable("w", 4, 5, 6), [[1, 3], [0, 1]])

    converted = compare(
        build,
        normal(2, 4, 3, 5),
        shapes=[(None, 4, None, 5)],
        more=[[normal(1, 4, 7, 5)]],
    )
    assert len(converted.layers(nn.Linear)) == 1
    assert "torch.tensor" not in converted.source


def bands(x):
    widths = [(-1, 0), (0, -1), (1, 2), (0, 0), (tf.shape(x)[0] - 2, 1)]
    return [tf.linalg.band_part(x, *pair) for pair in widths]


def diagonals(x):
    return [
        raw.MatrixDiagPart(input=x),
        raw.MatrixDiagPartV2(input=x, k=2, padding_value=0.0),
        *(tf.linalg.diag_part(x, k=k) for k in (0, 1, -2)),
        raw.DiagPart(input=x[0, :, :4]),
    ]


def embedded_diagonals(x):
    return [
        raw.MatrixDiag(diagonal=x),
        raw.MatrixDiagV2(diagonal=x, k=-1, num_rows=-1, num_cols=-1, padding_value=0.0),
        tf.linalg.diag(x, k=1, padding_value=7.0),
        tf.linalg.diag(x, k=1, num_rows=4, num_cols=7),
        tf.linalg.diag(x, k=-1, num_rows=6),
        raw.Diag(diagonal=x[0]),
    ]


def set_diagonals(x):
    return [
        raw.MatrixSetDiag(input=x, diagonal=x[..., 0] * 2),
        raw.MatrixSetDiagV2(input=x, diagonal=x[:, 1:, 0], k=-1),
        tf.linalg.set_diag(x, x[..., 1], k=1),
    ]


def factorisations(x):
    return [
        tf.linalg.inv(x),
        tf.linalg.inv(x, adjoint=True),
        tf.linalg.det(x),
        tf.linalg.solve(x, x[..., :3] ** 2, adjoint=True),
        tf.linalg.cholesky(tf.matmul(x, x, transpose_b=True)),
        tf.linalg.cross(x[..., :3], x[..., 1:]),
    ]


test_matrices = each_case(
    [
        case("MatrixBandPart", bands, normal(3, 4, 5), shows=".tril()"),
        case(
            "MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3 DiagPart",
            diagonals,
            normal(3, 4, 5),
        ),
        case(
            "MatrixDiag MatrixDiagV2 MatrixDiagV3 Diag",
            embedded_diagonals,
            normal(3, 4),
        ),
        case(
            "MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3",
            set_diagonals,
            normal(3, 4, 5),
        ),
        case(
            "MatrixInverse MatrixDeterminant MatrixSolve Cholesky Cross",
            factorisations,
            SQUARES,
        ),
    ]
)
