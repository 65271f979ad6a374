"""Branches, loops and variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.model import Variable
from tf2torch.sources.tflite.calls import Call, translates
from tf2torch.sources.tflite.nodes import Operand
from tf2torch.sources.tflite.sequences import Collected, collected_lists, list_for
from tf2torch.sources.tflite.subgraphs import Subgraph

_ON_VARIABLES = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")


def _callee(call: Call, option: str) -> Subgraph:
    inner = call.subgraph.inner(call.option(option))
    if any(each.kind in _ON_VARIABLES for each in inner.calls):
        raise Unsupported("that uses variables")
    return inner


def _function(
    call: Call,
    inner: Subgraph,
    operands: Sequence[Operand],
    lists: Sequence[Collected] = (),
    is_test: bool = False,
) -> tuple[Any, list[str]]:
    """The subgraph as a function, and the dtypes of its results."""
    body, arguments = call.tf.new_function("subgraph", [x.dtype for x in operands])
    inner.values.update(zip(inner.border.outputs, arguments, strict=True))
    inner.translate(body, [each for found in lists for each in found.calls])
    written = {found.slot: found.written(arguments[found.slot]) for found in lists}
    results = [
        written.get(slot) or inner.border[slot]
        for slot in range(len(inner.border.inputs))
    ]
    if is_test:
        results = [body("Reshape", results[0], [])]
    return body.close(results), [result.dtype for result in results]


@translates("IF")
def branch(call: Call) -> Sequence[Operand]:
    operands = call.operands[1:]
    sides = [_callee(call, f"{side}SubgraphIndex") for side in ("then", "else")]
    (then, dtypes), (other, _) = (_function(call, side, operands) for side in sides)
    return call.tf.add(
        "If", call.scalar(0), operands, Tout=dtypes, then_branch=then, else_branch=other
    )


@translates("STABLEHLO_COMPOSITE")
def composite(call: Call) -> Sequence[Operand]:
    operands = call.operands
    function, dtypes = _function(
        call, _callee(call, "decompositionSubgraphIndex"), operands
    )
    return call.tf.add("StatefulPartitionedCall", operands, Tout=dtypes, f=function)


@translates("WHILE")
def loop(call: Call) -> Sequence[Operand]:
    test, step = _callee(call, "condSubgraphIndex"), _callee(call, "bodySubgraphIndex")
    lists = {found.slot: found for found in collected_lists(call, test, step)}
    operands = [
        list_for(call, slot) if slot in lists else _start(call, slot)
        for slot in range(len(call.inputs))
    ]
    cond, _ = _function(call, test, operands, is_test=True)
    body, _ = _function(call, step, operands, list(lists.values()))
    results = call.tf.add("While", operands, name="while", cond=cond, body=body)
    return [
        (
            call.tf("TensorListStack", y, -1, element_dtype=call.tensor(slot).dtype)
            if slot in lists
            else y
        )
        for slot, y in enumerate(results)
    ]


def _start(call: Call, slot: int) -> Operand:
    """A state of zeros gets a row for each sample, where the file has only one."""
    tf, batched, tensor = call.tf, call.subgraph.shared.batched, call.tensor(slot)
    is_state = (
        len(tensor.shape) > 1 and tensor.shape[0] == 1 and tensor.dtype == "float32"
    )
    zeros = call.array(slot) if batched and is_state and tf.function is None else None
    if batched is None or zeros is None or zeros.any():
        return call[slot]
    return tf("Fill", tf("Pack", [tf.size(batched, 0), *zeros.shape[1:]]), 0.0)


def _variable_name(call: Call) -> str:
    parts = (call.option(part, None) or b"" for part in ("container", "sharedName"))
    return b"/".join(filter(None, parts)).decode(errors="replace")


@translates("CALL_ONCE")
def initialise(call: Call) -> Sequence[Operand]:
    """Note the constants that the variables start from. Any other work is left undone."""
    subgraph = call.subgraph
    inner = subgraph.inner(call.option("initSubgraphIndex"))
    subgraph.assigned = {
        _variable_name(each)
        for each in subgraph.calls
        if each.kind == "VAR_HANDLE"
        and any(
            user.kind != "READ_VARIABLE" for user in subgraph.users[each.outputs[0]]
        )
    }
    for each in inner.calls:
        if each.kind == "ASSIGN_VARIABLE" and inner.stored(each.tensor(1)):
            handle = inner.producers[each.tensor(0)]
            subgraph.initial_values[_variable_name(handle)] = each
    return []


def new_variable(call: Call, name: str, start: Any, place: Any) -> Operand:
    """`place` says where the weight script finds the array `start`."""
    tf = call.tf
    handle = tf(
        "VarHandleOp", name=name or "state", dtype=start.dtype.name, shape=start.shape
    )
    tf.places[handle.node] = place
    call.subgraph.shared.variables[handle.node] = Variable(
        handle.node, handle.node, start.shape, start.dtype.name, trainable=False
    )
    return handle


@translates("VAR_HANDLE")
def variable(call: Call) -> Operand:
    subgraph, name = call.subgraph, _variable_name(call)
    if (first := subgraph.initial_values.get(name)) is None:
        raise Unsupported("with no stored initial value")
    if name not in subgraph.handles:
        start, place = first.array(1), first.subgraph.place(first, "values", 1)
        if name in subgraph.assigned:
            subgraph.handles[name] = new_variable(call, name, start, place)
        else:  # a weight, which another signature trains
            subgraph.handles[name] = call.tf.constant(start, name or "weight", place)
    return subgraph.handles[name]


def read(call: Call, handle: Operand, dtype: str) -> Operand:
    value = call.tf("ReadVariableOp", handle, dtype=dtype, after=call.subgraph.effects)
    call.subgraph.effects = [value.node]
    return call.tf("Identity", value, name=call.tf.inner("value"))


def assign(call: Call, handle: Operand, value: Operand) -> None:
    call.tf.add("AssignVariableOp", handle, value, after=call.subgraph.effects)
    call.subgraph.effects = [call.tf.nodes[-1].name]


@translates("READ_VARIABLE")
def read_variable(call: Call) -> Operand:
    if call[0].dtype != "resource":
        return call[0]
    return read(call, call[0], call.outputs[0].dtype)


@translates("ASSIGN_VARIABLE")
def assign_variable(call: Call) -> Sequence[Operand]:
    assign(call, *call.operands)
    return []
