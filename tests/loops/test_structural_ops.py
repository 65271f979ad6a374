"""Each op that becomes a variable, a call, a branch, a loop or a list."""

import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, compare, convert, convert_session, normal, variable
from loop_helpers import control_flow

from tf2torch.contracts.errors import Refusal

tf1, raw = tf.compat.v1, tf.raw_ops
covers = pytest.mark.covers


def case(*values, ops):
    return pytest.param(*values, marks=covers(*ops.split()), id=ops.split()[0])


def session_of(build):
    with control_flow(1), tf.Graph().as_default():
        tf.identity(build(tf1.placeholder("float32", [3], name="x")), name="y")
        session = tf1.Session()
        session.run(tf1.global_variables_initializer())
    return session


def compare_calls(build):
    """Compare several calls, each of which sees what the one before has stored."""
    session = session_of(build)
    converted = convert_session(session, outputs=["y"])
    for seed in range(4):
        x = normal(3, seed=seed) * (-1) ** seed
        assert_close(converted(x)[0], session.run("y:0", {"x:0": x}))
    return converted


@pytest.mark.parametrize(
    ("assign", "is_resource"),
    [
        case(tf1.assign, False, ops="Assign VariableV2"),
        case(tf1.assign_add, False, ops="AssignAdd"),
        case(tf1.assign_sub, False, ops="AssignSub"),
        case(tf1.assign, True, ops="AssignVariableOp VarHandleOp ReadVariableOp"),
        case(tf1.assign_add, True, ops="AssignAddVariableOp"),
        case(tf1.assign_sub, True, ops="AssignSubVariableOp"),
    ],
)
def test_an_assigned_variable_is_a_buffer(assign, is_resource):
    def build(x):
        state = variable("state", 3, trainable=False, use_resource=is_resource)
        return assign(state, tf.sin(state) + x) * 2

    converted = compare_calls(build)
    assert converted.trainable == 0
    converted.model.reset_state()
    assert [buffer.tolist() for buffer in converted.model.buffers()] == [[0, 0, 0]]


def test_an_old_variable_is_read_after_the_update_that_an_op_waits_for():
    def build(x):
        state = variable("state", 3, trainable=False, use_resource=False)
        with tf.control_dependencies([tf1.assign_add(state, x)]):
            return x * state

    compare_calls(build)


@covers("Variable")
def test_the_oldest_variable_op(tmp_path):
    session = session_of(lambda x: x * variable("w", 3, use_resource=False))
    with session.graph.as_default():
        saver = tf1.train.Saver()
        prefix = saver.save(session, str(tmp_path / "model"), write_meta_graph=False)
    graph = session.graph.as_graph_def()
    next(node for node in graph.node if node.op == "VariableV2").op = "Variable"
    converted = convert(graph, checkpoint=prefix, outputs=["y"])
    assert_close(converted(normal(3))[0], session.run("y:0", {"x:0": normal(3)}))


@covers("Switch", "RefSwitch", "Merge")
def test_an_assignment_in_one_branch():
    def build(x):
        state = variable("state", 3, trainable=False, use_resource=False)
        return tf.cond(x[0] > 0, lambda: tf1.assign_add(state, x) + 0, lambda: -x)

    compare_calls(build)


@covers("Enter", "RefEnter", "Exit", "NextIteration", "LoopCond")
def test_an_old_variable_assigned_in_a_loop():
    def build(x):
        state = variable("state", 3, trainable=False, use_resource=False)
        body = lambda i, y: (i + 1, tf.sin(tf1.assign_add(state, y)))
        return tf.while_loop(lambda i, _: i < 3, body, (0, x), parallel_iterations=1)[1]

    compare_calls(build)


def called(function, x):
    return tf.function(function)(x)


def branched(function, x):
    return tf.cond(x[0] > 0, lambda: function(x), lambda: -x)


def switched(function, x):
    return tf.switch_case(tf.cast(x[0] > 0, "int32"), [lambda: -x, lambda: function(x)])


def repeated(function, x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, function(y)), (0, x))


@pytest.mark.parametrize(
    ("wrap", "reads_variable"),
    [
        case(called, False, ops="PartitionedCall"),
        case(called, True, ops="StatefulPartitionedCall"),
        case(branched, False, ops="StatelessIf"),
        case(branched, True, ops="If"),
        case(switched, False, ops="StatelessCase"),
        case(switched, True, ops="Case"),
        case(repeated, False, ops="StatelessWhile"),
        case(repeated, True, ops="While"),
    ],
)
def test_ops_that_hold_functions(wrap, reads_variable):
    def build(x):
        w = variable("w", 3, use_resource=True) if reads_variable else 2.0
        return wrap(lambda y: tf.sin(y * w), x)

    with control_flow(2):
        converted = compare(build, abs(normal(3)), more=[[-abs(normal(3))]])
    assert converted.trainable == 3 * reads_variable


@pytest.mark.parametrize(
    "version",
    [
        case(
            1,
            ops="TensorArrayV3 TensorArrayScatterV3 TensorArrayReadV3 TensorArrayWriteV3 "
            "TensorArrayGatherV3 TensorArraySizeV3 TensorArrayConcatV3",
        ),
        case(
            2,
            ops="TensorListReserve TensorListFromTensor TensorListGetItem TensorListSetItem "
            "TensorListStack TensorListGather TensorListLength TensorListConcatV2",
        ),
    ],
)
def test_lists_outside_any_loop(version):
    def build(x, index):
        new = lambda size: tf.TensorArray(
            "float32", size, dynamic_size=size == 0, clear_after_read=False
        )
        rows = new(0).unstack(x)
        pair = new(2).write(index, rows.read(2)).write(1 - index, rows.read(index) * 2)
        return pair.stack(), pair.concat(), rows.gather([2, 0]), rows.size()

    with control_flow(version):
        more = [(normal(4, 2), np.int32(0))]
        compare(build, normal(3, 2), np.int32(1), shapes=[[None, 2], []], more=more)


@covers("EmptyTensorList", "TensorListPushBack")
def test_a_list_that_is_pushed_onto():
    def build(x):
        items = raw.EmptyTensorList(
            element_shape=[3], max_num_elements=-1, element_dtype="float32"
        )
        push = lambda items, y: raw.TensorListPushBack(input_handle=items, tensor=y)
        body = lambda y, items: (y * 2, push(items, y))
        items = tf.while_loop(
            lambda y, _: tf.reduce_max(y) < 9, body, (x, push(items, -x))
        )[1]
        return raw.TensorListStack(
            input_handle=items, element_shape=[3], element_dtype="float32"
        )

    with control_flow(2):
        compare(build, abs(normal(3)), more=[[np.float32([9, 9, 9])]], gradients=False)


def test_an_output_inside_a_loop_is_refused():
    def build(x):
        return repeated(lambda y: tf.sin(y, name="inner"), x)[1]

    with pytest.raises(Refusal, match="inside a loop"):
        convert_session(session_of(build), outputs=["while/inner"])
