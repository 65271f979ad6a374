"""Match the user's own ops to the nodes of a graph, and offer a function to fill in."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable
from itertools import chain
from typing import Any

from tf2torch.contracts.own_ops import OwnOp, ops_of
from tf2torch.sources.model import TfModel
from tf2torch.sources.own.code import OwnCode
from tf2torch.tfgraph.nodes import Nodes, TfNode, op_definition, output_dtypes

MOST_PARAMETERS = 12


def attach_own_ops(model: TfModel, code: OwnCode) -> None:
    values = (v for module in code.modules.values() for v in vars(module).values())
    functions = {op: value for value in values for op in ops_of(value)}
    if not functions:
        return
    nodes: dict[str, list[Any]] = {op: [] for op in functions}
    bodies = (function.node_def for function in model.graph.library.function)
    for node in chain(model.graph.node, *bodies):
        nodes.get(node.op, []).append(node)
    for op, function in functions.items():
        if nodes[op]:
            model.own_ops[op] = _own_op(function, op, nodes[op], len(model.own_ops))
        else:
            model.notes.append(
                f"The graph has no op {op!r}, so {function.__name__} is not used."
            )


def _own_op(
    function: Callable[..., Any], op: str, nodes: list[Any], number: int
) -> OwnOp:
    values = {name: value for node in nodes for name, value in node.attr.items()}
    declared = definition.attr if (definition := op_definition(op)) else ()
    attrs = {*values, *(attr.name for attr in declared)}
    dtypes = {name for name, v in values.items() if v.HasField("type") or v.list.type}
    dtypes |= {attr.name for attr in declared if "type" in attr.type}
    parameters = inspect.signature(function).parameters
    keywords = attrs & parameters.keys()
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        keywords |= {name for name in attrs - dtypes if _is_name(name)}
    return OwnOp(
        function, f"tf2torch_op_{number}_", frozenset(keywords), frozenset(dtypes)
    )


def _is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]\w{0,60}", text, re.ASCII)) and (
        not keyword.iskeyword(text)
    )


def function_to_fill_in(node: TfNode, nodes: Nodes) -> list[str]:
    """The lines of a function for `tf2torch.op`, or none if no tensor holds its values."""
    dtypes = list(output_dtypes(node) or ())
    for tensor in node.inputs[:MOST_PARAMETERS]:
        dtypes += (output_dtypes(nodes[tensor.node]) or [])[tensor.port :][:1]
    if not {"string", "resource", "variant"}.isdisjoint(dtypes):
        return []
    definition = op_definition(node.op)
    operands = list(definition.input_arg) if definition else []
    names = [each.name for each in operands if _is_name(each.name)]
    if any(each.number_attr or each.type_list_attr for each in operands):
        names = ["*inputs"]
    elif len(names) != len(node.inputs):
        count = len(node.inputs)
        names = ["x", "y", "z"][:count] if count <= 3 else ["*inputs"]
    parameters = [f"{name}: Tensor" for name in names]
    if settings := _settings(node, names):
        parameters += ["*"] * ("*inputs" not in names) + settings
    results = "Tensor" if len(output_dtypes(node) or ()) < 2 else "tuple[Tensor, ...]"
    words = re.findall(r"[A-Z]+\d*(?![a-z])|[A-Za-z][a-z\d]*", node.op)
    name = "_".join(words).lower()
    op = ascii(node.op[:200])
    return [
        f"@tf2torch.op({op if chr(34) in op else op.replace(chr(39), chr(34))})",
        f"def {name if _is_name(name) else 'own_op'}({', '.join(parameters)}) -> {results}:",
        "    raise NotImplementedError",
    ]


def _settings(node: TfNode, taken: list[str]) -> list[str]:
    """A parameter for each attribute, less those that only describe the operands."""
    written = node.proto.attr if node.proto is not None else {}
    implied = {name for name, value in written.items() if value.HasField("type")}
    if definition := op_definition(node.op):
        implied = {
            name
            for each in definition.input_arg
            for name in (each.type_attr, each.number_attr, each.type_list_attr)
        }
    return [
        f"{name}={value!a}" if len(ascii(value)) <= 40 else name
        for name, value in sorted(node.attrs.items())
        if _is_name(name) and name not in implied and name not in taken
    ][:MOST_PARAMETERS]
