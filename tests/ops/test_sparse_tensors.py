import itertools

import numpy as np
import tensorflow as tf
from harness import compare, normal, variable
from op_cases import case, each_case, raw

# About half of the entries are kept, and none of the second row's.
HOLES = normal(4, 3, 5) - np.float32([0, 9, 0, 0])[:, None, None]
OTHER = normal(4, 3, 5, seed=1)


def sparse(x):
    indices = tf.where(x > 0)
    return tf.SparseTensor(indices, tf.gather_nd(x, indices), tf.shape(x, tf.int64))


def parts(*tensors):
    return [[each.indices, each.values, each.dense_shape] for each in tensors]


def fixed_parts(*tensors):
    return tf.nest.map_structure(tf.stop_gradient, parts(*tensors))


def products(x, y):
    a, b = x[:, 0], tf.matmul(y[:, 0], y[:, 1], transpose_a=True)
    results = [
        tf.sparse.sparse_dense_matmul(sparse(tf.transpose(a) if f else a), b, f, g)
        for f, g in itertools.product([False, True], repeat=2)
    ]
    return [*results, raw.SparseMatMul(a=a, b=b, transpose_b=True, a_is_sparse=True)]


def segments(x):
    rows = tf.reshape(x, [-1, 5])
    functions = tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n
    return [
        function(rows, [2, 0, 2, 1], [0, 0, 0, 2], num_segments=count)
        for function in functions
        for count in (None, 5)
    ]


def bags_of_embeddings(x):
    found = sparse(x)
    ids = found.with_values(tf.cast(found.values * 3, tf.int64) % 7)
    table = variable("table", 7, 2)
    return [
        tf.nn.safe_embedding_lookup_sparse(table, ids, weights, combiner)
        for weights, combiner in ((None, "mean"), (found, "sqrtn"))
    ]


def rearranged(x):
    found = sparse(x)
    moved = tf.sparse.transpose(sparse(x[:, 0]))
    filled = raw.SparseFillEmptyRows(
        indices=tf.reverse(found.indices, [0]),
        values=found.values,
        dense_shape=found.dense_shape,
        default_value=tf.reduce_sum(x),
    )
    wide = tf.sparse.reshape(found, [-1, 15])
    joined = tf.sparse.concat(1, [found, sparse(-x)])
    cut = tf.sparse.slice(found, [0, 1, 2], [3, 9, 2])
    return [*filled, *parts(moved, wide, joined, cut, *tf.sparse.split(found, 3, 2))]


def with_dense(x, y):
    a = sparse(x)
    added = raw.SparseDenseCwiseAdd(
        sp_indices=a.indices, sp_values=a.values, sp_shape=a.dense_shape, dense=y[0]
    )
    quotient = a / (y[:, :1] ** 2 + 1)
    scaled = (a * y).values, tf.stop_gradient((a * 2.0).values)
    return *scaled, quotient.values, tf.stop_gradient(added), tf.sparse.add(a, y)


def reductions(x):
    a, fixed = sparse(x), sparse(tf.stop_gradient(x))
    negative = fixed.with_values(-fixed.values)
    return [
        tf.sparse.reduce_sum(a, [0, -1]),
        tf.sparse.reduce_sum(a, 1, keepdims=True),
        tf.stop_gradient(tf.sparse.reduce_max(negative, 2)),
        tf.sparse.softmax(a).values,
        *fixed_parts(
            tf.sparse.reduce_sum(fixed, 1, output_is_sparse=True),
            tf.sparse.reduce_max(negative, 2, True, output_is_sparse=True),
        ),
    ]


def sums(x, y):
    a, b = sparse(x), sparse(y)
    b = b.with_values(-b.values)
    return parts(tf.sparse.add(a, b), tf.sparse.add(a, b, threshold=0.5))


SEGMENT_OPS = " ".join(
    f"SparseSegment{method}{counted}"
    for method in ("Sum", "Mean", "SqrtN")
    for counted in ("", "WithNumSegments")
)
test_sparse = each_case(
    [
        case(
            "SparseTensorDenseMatMul SparseMatMul", products, HOLES, OTHER, traces=False
        ),
        case(SEGMENT_OPS, segments, HOLES),
        case("SparseReshape", bags_of_embeddings, HOLES, traces=False, gradients=False),
        case(
            "SparseFillEmptyRows SparseReorder SparseReshape SparseConcat SparseSlice "
            "SparseSplit",
            *(rearranged, HOLES),
            traces=False,
            gradients=False,
        ),
        case(
            "SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv "
            "SparseTensorDenseAdd",
            *(with_dense, HOLES, OTHER),
            traces=False,
        ),
        case(
            "SparseReduceSum SparseReduceMax SparseSoftmax SparseReduceSumSparse "
            "SparseReduceMaxSparse",
            *(reductions, HOLES),
            traces=False,
        ),
        case("SparseAdd", sums, HOLES, OTHER, traces=False),
    ]
)


def test_a_sparse_input_with_names_of_its_own_is_verified():
    def build(at, size, ids):
        return tf.sparse.to_dense(tf.SparseTensor(at, ids, size))

    arrays = np.int64([[0, 1], [2, 0]]), np.int64([3, 2]), normal(2)
    shapes = [(None, 2), (2,), (None,)]
    converted = compare(build, *arrays, shapes=shapes, verify=True)
    assert converted.conversion.verification.status == "verified"
