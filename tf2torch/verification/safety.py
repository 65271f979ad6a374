"""Which nodes of an untrusted graph TensorFlow may run."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any

from tf2torch.tfgraph.nodes import op_definition
from tf2torch.tfgraph.traits import is_random, writes_variable

# Ops with state, or with strings, whose effects stay inside the session.
CONTAINED = re.compile(
    r"Variable(V2)?|VarHandleOp|ReadVariableOp|ResourceGather(Nd)?|VariableShape"
    r"|VarIsInitializedOp|IsVariableInitialized|DisableCopyOnRead|TensorArray\w*"
    r"|(Stateful)?PartitionedCall|If|Case|While|Assert|Print|CheckNumerics(V2)?"
    r"|StatelessRandomGet\w+|RngReadAndSkip|CudnnRNN\w*"
    r"|(Mutable)?HashTable(V2)?|InitializeTable(V2)?|LookupTable\w+|ParseExample(V2)?"
    r"|String[A-Z]\w+|(Static)?Regex\w+|Unicode\w+|Substr|\w+Join|SparseCross\w*"
    r"|(Addons>)?(GatherTree|Resampler|ImageProjectiveTransform(V2)?)"
)
# Ops that reach outside although the registry calls them stateless.
OUTREACHING = re.compile(
    r".*(PyFunc|Debug|Xla|TPU|Rpc|Dataset|Collective).*|ImmutableConst"
)


@functools.cache
def is_harmless(op: str) -> bool:
    """Whether an op can touch no file, socket or Python object."""
    if is_random(op) or writes_variable(op) or CONTAINED.fullmatch(op):
        return True
    definition = op_definition(op)
    if definition is None or definition.is_stateful or OUTREACHING.fullmatch(op):
        return False
    from tensorflow.core.framework.types_pb2 import DT_STRING

    # A path can reach an op only as a string operand.
    return all(operand.type != DT_STRING for operand in definition.input_arg)


def called_functions(node: Any, library: Mapping[str, Any]) -> list[str]:
    """The library functions that a NodeDef names."""
    names = [node.op]
    for attr in node.attr.values():
        names += [attr.func.name, *(each.name for each in attr.list.func)]
    return [name for name in names if name in library]


def needed_functions(
    nodes: Iterable[Any], library: Mapping[str, Any]
) -> dict[str, Any]:
    """Every FunctionDef that these NodeDefs can come to run."""
    needed: dict[str, Any] = {}
    pending = list(nodes) if library else []
    while pending:
        for name in called_functions(pending.pop(), library):
            if name not in needed:
                needed[name] = library[name]
                pending += library[name].node_def
    return needed


def disarm(graph: Any, called: Iterable[str]) -> None:
    """Leave nothing in a GraphDef's library that could reach outside it.

    Functions that `called` does not lead to are removed. One that needs a barred op for
    a result fails if it is run.
    """
    library = {function.signature.name: function for function in graph.library.function}
    roots = {name: library[name] for name in called if name in library}
    bodies = (node for function in roots.values() for node in function.node_def)
    needed = roots | needed_functions(bodies, library)
    del graph.library.gradient[:], graph.library.registered_gradients[:]
    for index in reversed(range(len(graph.library.function))):
        function = graph.library.function[index]
        if function.signature.name not in needed:
            del graph.library.function[index]
            continue
        nodes = function.node_def
        barred = [n for n in nodes if n.op not in library and not is_harmless(n.op)]
        if any(map(_has_results, barred)):
            _empty(function)
            continue
        for node in barred:
            node.op, node.input[:] = "NoOp", [x for x in node.input if x[:1] == "^"]
            node.attr.clear()


def _has_results(node: Any) -> bool:
    definition = op_definition(node.op)
    return definition is None or bool(definition.output_arg)


def _empty(function: Any) -> None:
    del function.node_def[:], function.signature.control_output[:]
    function.control_ret.clear()
    for index, result in enumerate(function.signature.output_arg):
        node = function.node_def.add(name=f"tf2torch_not_run_{index}", op="Placeholder")
        node.attr["dtype"].type = result.type
        function.ret[result.name] = f"{node.name}:output:0"


def are_harmless(functions: Mapping[str, Any]) -> bool:
    return all(
        node.op in functions or is_harmless(node.op)
        for function in functions.values()
        for node in function.node_def
    )
