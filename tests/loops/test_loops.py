"""Loops, conds and lists, in TensorFlow 1's form and in TensorFlow 2's."""

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, compare, convert_session, normal, variable
from loop_helpers import control_flow, forward_of

from tf2torch.contracts.errors import Refusal

tf1 = tf.compat.v1
covers = pytest.mark.covers


@pytest.fixture(params=[1, 2], ids=["frames", "functions"], autouse=True)
def version(request):
    with control_flow(request.param):
        yield request.param


def test_a_counted_loop_is_a_for_statement():
    def build(x):
        w = variable("w", 3, 3)
        return tf.while_loop(
            lambda i, y, unused: i < 7,
            lambda i, y, unused: (
                i + 2,
                tf.tanh(y @ w) * tf.cast(i, "float32"),
                tf.cos(y),
            ),
            (1, x, x),
        )[:2]

    code = forward_of(compare(build, normal(2, 3)))
    assert "in range(3):" in code
    assert "cos" not in code


@pytest.mark.parametrize("test", [tf.less, tf.less_equal])
def test_the_bound_may_be_an_argument(test):
    def build(x, n):
        return tf.while_loop(
            lambda i, y: test(i, n), lambda i, y: (i + 1, tf.sin(y)), (0, x)
        )

    more = [(normal(3), np.int32(n)) for n in (0, -2)]
    converted = compare(build, normal(3), np.int32(4), more=more)
    assert "while" not in forward_of(converted)


def test_counting_down():
    def build(x):
        start = tf.shape(x)[0] - 1
        body = lambda i, total: (i - 1, total * 0.5 + x[i])
        return tf.while_loop(lambda i, _: i >= 0, body, (start, tf.zeros([3])))

    converted = compare(build, normal(4, 3), shapes=[[None, 3]], more=[[normal(2, 3)]])
    assert "flip(0).unbind()" in forward_of(converted)


def test_a_loop_that_ends_on_its_data_with_a_cond_inside():
    def build(x):
        def body(i, y):
            grown = tf.cond(tf.reduce_sum(y) > 0, lambda: y * 1.5, lambda: 0.3 - y * 2)
            return i + 1, grown

        return tf.while_loop(
            lambda i, y: (i < 9) & (tf.reduce_max(y) < 20), body, (0, x)
        )

    more = [[normal(4) * scale] for scale in (-1, 100, 0.001)]
    code = forward_of(compare(build, normal(4), more=more))
    assert "while step < 9 and " in code
    assert "if in0.sum() > 0" in code


def test_variables_that_swap():
    def build(a, b):
        return tf.while_loop(
            lambda i, *_: i < 5, lambda i, a, b: (i + 1, b, a + b), (0, a, b)
        )

    compare(build, normal(3), normal(3, seed=1))


def test_integers_stay_python_numbers():
    def build(x):
        body = lambda n, y: (n * 2, y + tf.cast(n, "float32"))
        return tf.while_loop(lambda n, _: n < tf.shape(x)[0], body, (1, x))

    converted = compare(build, normal(9), shapes=[[None]], more=[[normal(1)]])
    assert "while count < " in forward_of(converted)


def test_an_integer_that_the_data_moves():
    def build(x):
        body = lambda i, n: (i + 1, n + tf.cast(x[i] > 0, "int32"))
        return tf.while_loop(lambda i, n: (n < 3) & (i < 8), body, (0, 0))

    compare(build, normal(8), more=[[normal(8, seed=1)]])


def test_a_shape_that_grows():
    def build(x):
        body = lambda i, y: (
            i + 1,
            tf.concat([y, tf.reshape(y, [-1])[None, -3:] * 2], 0),
        )
        shapes = tf.TensorShape([]), tf.TensorShape([None, 3])
        y = tf.while_loop(lambda i, _: i < 3, body, (0, x), shapes)[1]
        return y, tf.shape(y)

    compare(build, normal(2, 3), shapes=[[None, 3]], gradients=False)


def test_nested_loops():
    def build(x):
        def outer(i, y):
            inner = lambda j, z: (j + 1, tf.sin(z) + x)
            return i + 1, y * tf.while_loop(lambda j, _: j < i, inner, (0, y))[1] + y

        return tf.while_loop(lambda i, _: i < 4, outer, (0, x))[1]

    assert forward_of(compare(build, normal(3))).count("for ") == 2


def test_a_loop_inside_a_cond():
    def build(x):
        loop = lambda: tf.scan(lambda total, row: total * row, x)
        return tf.cond(x[0, 0] > 0, loop, lambda: -x)

    compare(build, abs(normal(4, 3)), more=[[-abs(normal(4, 3))]])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("initial", [False, True])
def test_scan(reverse, initial):
    def build(x):
        first = tf.ones([3]) if initial else None
        return tf.scan(lambda a, row: tf.sin(a) + row, x, first, reverse=reverse)

    converted = compare(build, normal(5, 3), shapes=[[None, 3]], more=[[normal(1, 3)]])
    assert "with_item" not in converted.source or (reverse and not initial)


def test_fold_and_map():
    def build(x):
        rows = tf.map_fn(lambda row: row[tf.argmax(row)] * row, x)
        return rows, tf.foldr(lambda a, row: a * 0.5 + row, rows)

    converted = compare(build, normal(5, 3), shapes=[[None, 3]])
    assert ".append(" in converted.source


def test_a_map_of_elementwise_ops_needs_no_loop():
    def build(x):
        w = variable("w", 3, 2)
        return tf.map_fn(
            lambda row: tf.nn.softmax(tf.tanh(row @ w) + [[1.0], [2]] * 2), x
        )

    assert "for " not in forward_of(compare(build, normal(5, 4, 3)))


def test_a_map_over_no_rows():
    def build(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        return tf.map_fn(lambda row: row * tf.reduce_max(row), kept)

    compare(build, normal(6, 3), more=[[-abs(normal(6, 3))]])


def test_a_list_that_grows_with_items_of_several_sizes():
    def build(x):
        items = tf.TensorArray(
            "float32", 0, dynamic_size=True, infer_shape=False, element_shape=[None, 3]
        )
        body = lambda i, items: (i + 1, items.write(i, x[: i + 1]))
        items = tf.while_loop(lambda i, _: x[i, 0] > 0, body, (0, items))[1]
        return items.concat(), items.size()

    x = np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9], [-1, 0, 0]])
    compare(build, x, gradients=False)


def test_a_list_that_is_written_in_part_and_out_of_order():
    def build(x, order):
        items = tf.TensorArray("float32", 5, element_shape=[3])
        body = lambda i, items: (i + 1, items.write(order[i], x[i]))
        return tf.while_loop(lambda i, _: i < 3, body, (0, items))[1].stack()

    compare(build, normal(3, 3), np.int32([4, 0, 2]))


def test_a_list_that_is_read_as_it_is_written():
    def build(x):
        items = tf.TensorArray("float32", 6, clear_after_read=False)
        items = items.write(0, x).write(1, x * x)
        body = lambda i, a: (i + 1, a.write(i, a.read(i - 1) - tf.sin(a.read(i - 2))))
        items = tf.while_loop(lambda i, _: i < 6, body, (2, items))[1]
        return items.stack(), items.gather([4, 1])

    compare(build, normal(3))


def test_a_loop_that_stops_early_leaves_zeros():
    def build(x):
        items = tf.TensorArray("float32", 4, element_shape=[3])
        body = lambda i, items: (i + 1, items.write(i, x[i] * 2))
        return tf.while_loop(lambda i, _: x[i, 0] > 0, body, (0, items))[1].stack()

    x = np.float32([[1, 2, 3], [4, 5, 6], [-1, 0, 0], [7, 8, 9]])
    compare(build, x, more=[[-x]])


def test_break_and_continue():
    @tf.function
    def build(x):
        rows, count = tf.TensorArray("float32", 0, dynamic_size=True), 0
        total = tf.zeros([3])
        for index in tf.range(tf.shape(x)[0]):
            if x[index, 0] > 5:
                break
            if x[index, 0] < 0:
                continue
            total += x[index]
            rows, count = rows.write(count, total), count + 1
        return rows.stack(), count

    x = np.float32([[1, 2, 3], [-1, 0, 0], [4, 5, 6], [7, 8, 9], [1, 1, 1]])
    compare(build, x, more=[[x[::-1] / 2]], gradients=False)


def test_a_chain_of_conds():
    def build(x, index):
        branches = [lambda: x + 1, lambda: x * 2, lambda: tf.sin(x)]
        return tf.switch_case(index, branches)

    more = [(normal(3), np.int32(index)) for index in (1, 2, 7)]
    assert "elif " in compare(build, normal(3), np.int32(0), more=more).source


def test_a_branch_that_is_not_taken_does_not_run():
    def build(x):
        return tf.cond(tf.shape(x)[0] > 3, lambda: x * x[3], lambda: x)

    compare(build, normal(5), shapes=[[None]], more=[[normal(2)]])


def test_random_numbers_are_drawn_on_each_step():
    with tf.Graph().as_default():
        x = tf1.placeholder("float32", [6, 4], name="x")
        noise = lambda row: tf.random.uniform([4]) + tf.reduce_sum(row)
        tf.identity(tf.map_fn(noise, x), name="y")
        converted = convert_session(tf1.Session(), outputs=["y"])
    (y,) = converted(np.zeros([6, 4], "float32"))
    assert len(np.unique(y)) == y.size


def _stateful(write):
    with tf.Graph().as_default():
        x = tf1.placeholder("float32", [3], name="x")
        total = variable("total", 3, trainable=False, use_resource=True)

        def body(i, y):
            with tf.control_dependencies([write(total, y)]):
                return i + 1, y * 0.5 + total.read_value()

        y = tf.while_loop(lambda i, _: i < 3, body, (0, x), parallel_iterations=1)[1]
        tf.identity(y, name="y")
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
    return session


@pytest.mark.parametrize(
    "write",
    [
        lambda total, y: total.assign_add(tf.sin(y)),
        lambda total, y: tf1.scatter_max(total, [0], y[:1]),
    ],
)
def test_an_assignment_in_a_loop_is_kept(write):
    session = _stateful(write)
    converted = convert_session(session, outputs=["y"])
    for seed in range(3):
        x = normal(3, seed=seed)
        assert_close(converted(x)[0], session.run("y:0", {"x:0": x}))


def test_an_assignment_that_cannot_be_converted_is_refused():
    def descend(total, y):
        return tf.raw_ops.ResourceApplyGradientDescent(
            var=total.handle, alpha=1.0, delta=y
        )

    session = _stateful(descend)
    with pytest.raises(Refusal, match="ResourceApplyGradientDescent"):
        convert_session(session, outputs=["y"])
