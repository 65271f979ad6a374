"""A graph's library functions, parsed once however often they are called."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.limits import MOST_NESTING
from tf2torch.tfgraph.nodes import Tensor, TfNode, dtype_name, op_definition
from tf2torch.tfgraph.traits import SWITCHES

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
IF_OPS = ("If", "StatelessIf")
CASE_OPS = ("Case", "StatelessCase")
WHILE_OPS = ("While", "StatelessWhile")
_FUNCTION_ATTRS = {
    **dict.fromkeys(CALL_OPS, ("f",)),
    **dict.fromkeys(IF_OPS, ("then_branch", "else_branch")),
    **dict.fromkeys(CASE_OPS, ("branches",)),
    **dict.fromkeys(WHILE_OPS, ("cond", "body")),
}


class BrokenFunction(Exception):
    """A call cannot be inlined. The message completes "Node 'name' ..."."""


@dataclass(frozen=True)
class Function:
    """Inputs of `nodes`, and `results`, name either a node of the body or an argument."""

    name: str
    arguments: list[str]
    argument_dtypes: list[str]
    nodes: dict[str, TfNode]
    results: list[Tensor]
    result_dtypes: list[str]
    control_results: set[str]

    @functools.cached_property
    def has_switches(self) -> bool:
        return any(node.op in SWITCHES for node in self.nodes.values())

    def passes_through(self, index: int) -> bool:
        """Whether result `index` is argument `index`, unchanged."""
        name = self.results[index].node
        for _ in range(4):  # TensorFlow adds an Identity or two
            if (node := self.nodes.get(name)) and node.op == "Identity" and node.inputs:
                name = node.inputs[0].node
        return name == self.arguments[index]


class Library:
    def __init__(self, library: Any) -> None:
        self._protos = {f.signature.name: f for f in library.function}
        self._parsed: dict[str, Function] = {}
        self._sizes: dict[str, tuple[int, int, int]] = {}

    def is_call(self, node: TfNode) -> bool:
        """Whether the node runs functions: a call, an old Defun, a cond or a loop."""
        return node.op in _FUNCTION_ATTRS or node.op in self._protos

    def called_by(self, node: TfNode) -> list[Function]:
        functions = [self._function(name) for name in self._names_called(node)]
        if not functions:
            raise BrokenFunction("names no function to call")
        return functions

    def inlined_size(
        self, node: TfNode, callers: tuple[str, ...] = ()
    ) -> tuple[int, int, int]:
        """Roughly the nodes and edges that inlining makes, and how deep the calls go."""
        nodes, edges, depth = 0, 0, 0
        for function in self.called_by(node):
            if function.name in callers:
                raise BrokenFunction(f"calls {function.name!r}, which is recursive")
            if len(callers) < MOST_NESTING and function.name not in self._sizes:
                self._sizes[function.name] = self._size(function, callers)
            size = self._sizes.get(function.name, (0, 0, MOST_NESTING))
            nodes, edges = nodes + size[0], edges + size[1]
            depth = max(depth, size[2] + 1)
        if len(callers) + depth > MOST_NESTING:
            raise BrokenFunction(f"nests functions past the limit of {MOST_NESTING}")
        return nodes, edges, depth

    def _size(
        self, function: Function, callers: tuple[str, ...]
    ) -> tuple[int, int, int]:
        body = function.nodes.values()
        nodes = len(body) + len(function.arguments) + len(function.results) + 1
        edges, depth = sum(len(n.inputs) + len(n.controls) for n in body), 0
        for node in filter(self.is_call, body):
            size = self.inlined_size(node, (*callers, function.name))
            nodes, edges, depth = nodes + size[0], edges + size[1], max(depth, size[2])
        return nodes, edges, depth

    def _names_called(self, node: TfNode) -> Iterator[str]:
        if node.op not in _FUNCTION_ATTRS:
            yield node.op
            return
        attrs: Any = node.proto.attr if node.proto is not None else {}
        for key in _FUNCTION_ATTRS[node.op]:
            if key not in attrs:
                raise BrokenFunction(f"lacks its attribute {key!r}")
            several = node.op in CASE_OPS
            yield from (
                f.name for f in (attrs[key].list.func if several else [attrs[key].func])
            )

    def _function(self, name: str) -> Function:
        if name not in self._protos:
            raise BrokenFunction(f"calls {name!r}, a function that the file lacks")
        if name not in self._parsed:
            self._parsed[name] = self._parse(self._protos[name])
        return self._parsed[name]

    def _parse(self, proto: Any) -> Function:
        signature = proto.signature
        calls = f"calls {signature.name!r},"
        arguments = [argument.name for argument in signature.input_arg]
        protos = {node.name: node for node in proto.node_def}
        known = {*protos, *arguments}
        if len(known) != len(proto.node_def) + len(arguments):
            raise BrokenFunction(f"{calls} in which two nodes have one name")

        if any(
            dtype_name(a.type) == "invalid"
            for a in (*signature.input_arg, *signature.output_arg)
        ):
            raise BrokenFunction(f"{calls} whose arguments or results have no dtype")

        def tensor(reference: str) -> Tensor:
            name, *output = reference.split(":")
            if name not in known:
                raise BrokenFunction(
                    f"{calls} which reads {name!r}, a node that it lacks"
                )
            if name not in protos or not output:
                return Tensor(name)
            index = int(output[-1]) if output[-1].isdecimal() else 0
            return Tensor(name, self._first_port(protos[name], output[0]) + index)

        nodes = {}
        for name, node in protos.items():
            inputs = [tensor(i) for i in node.input if not i.startswith("^")]
            controls = [tensor(i[1:]).node for i in node.input if i.startswith("^")]
            nodes[name] = TfNode(name, node.op, inputs, controls, node, signature.name)
        return Function(
            name=signature.name,
            arguments=arguments,
            argument_dtypes=[dtype_name(a.type) for a in signature.input_arg],
            nodes=nodes,
            results=[tensor(proto.ret.get(a.name, "")) for a in signature.output_arg],
            result_dtypes=[dtype_name(a.type) for a in signature.output_arg],
            control_results=set(proto.control_ret.values()),
        )

    def _first_port(self, node: Any, output_name: str) -> int:
        """Inside a function an output goes by its name, and some names stand for lists."""
        called = self._protos.get(node.op)
        definition = called.signature if called else op_definition(node.op)
        port = 0
        for output in definition.output_arg if definition else ():
            if output.name == output_name:
                return port
            if output.number_attr in node.attr:
                port += node.attr[output.number_attr].i
            elif output.type_list_attr in node.attr:
                port += len(node.attr[output.type_list_attr].list.type)
            elif not (output.number_attr or output.type_list_attr):
                port += 1
        return 0
