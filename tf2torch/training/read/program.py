"""Lift a train op into the layer graph, as a function of its gradients and variables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from tf2torch.contracts.errors import Refusal, Unsupported
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Lifter, Subject
from tf2torch.frontend.refusals import problems_of
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.op import Type
from tf2torch.ops.control import select
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.values import constant
from tf2torch.tfgraph.conds import Guard
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, op_definition
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    FEEDERS,
    SCATTERS,
    VARIABLES,
    is_optimiser_step,
    writes_variable,
)
from tf2torch.tfgraph.walks import original, postorder
from tf2torch.training.read.lifting import part_of, refuse_problems
from tf2torch.training.read.update_ops import Apply, Fed, OnRows, Start, Summed

_RESOURCE = 20  # TensorFlow's number for the dtype
_GATHERS = ("Gather", "GatherV2", "ResourceGather")
_INDICES = ("indices", "segment_ids", "num_segments")


@dataclass(frozen=True)
class Program:
    graph: Graph
    gradients: dict[Tensor, Value]
    variables: list[str]  # those that it writes, in the order of the graph's outputs

    @property
    def results(self) -> dict[str, Value]:
        """What each variable holds after the step."""
        return dict(zip(self.variables, self.graph.outputs))


def variable_behind(nodes: Nodes, tensor: Tensor) -> str | None:
    """The variable that a tensor is, or shares its memory with."""
    node = nodes[original(nodes, tensor).node]
    while writes_variable(node.op) and node.inputs:
        node = nodes[original(nodes, node.inputs[0]).node]
    return node.name if node.op in VARIABLES else None


def slots_of(nodes: Nodes, update: str) -> list[str | None]:
    """The variables that a fused update writes besides its first."""
    node = nodes[update]
    written = _fused(node).written[1:] if is_optimiser_step(node.op) else ()
    return [variable_behind(nodes, node.inputs[position]) for position in written]


def lift_program(
    subject: Subject,
    writes: Sequence[str],
    gradients: Mapping[Tensor, Type],
    still: Callable[[str], float | None],
) -> Program:
    """`still` gives the value of each scalar variable that training never changes."""
    endpoints = Endpoints(
        [Endpoint(str(tensor), tensor) for tensor in gradients],
        [Endpoint(name, Tensor(name)) for name in writes],
        fixed={**subject.endpoints.fixed, **subject.endpoints.flags},
    )
    part = part_of(subject, endpoints)
    lifter = _UpdateLifter(part, list(gradients.values()), writes, still)
    lifter.lift_nodes(writes)
    graph = lifter.graph
    results = {name: history[-1][1] for name, history in lifter.history.items()}
    failed = [node.output for node in lifter.reasons if node.name in writes]
    graph.set_inputs(graph.result, [*results.values(), *failed])
    graph.sweep()
    refuse_problems(problems_of(graph, lifter.reasons), "train op", "Convert")
    return Program(graph, dict(zip(gradients, graph.inputs)), list(results))


def without_indices(nodes: Nodes, node: TfNode) -> TfNode:
    """A sparse gradient is lifted as if it were dense, so its indices are left out."""
    if node.op in _GATHERS and node.inputs[1:] and _is_unique(nodes, node.inputs[1]):
        return TfNode(node.name, "Rows", node.inputs[:1], node.controls)
    is_sum = node.op == "UnsortedSegmentSum"
    if not (is_sum or writes_variable(node.op)) or not op_definition(node.op):
        return node
    names = [argument.name for argument in op_definition(node.op).input_arg]
    kept = [t for t, name in zip(node.inputs, names) if name not in _INDICES]
    return TfNode(node.name, "Summed" if is_sum else "Write", kept, node.controls)


def _is_unique(nodes: Nodes, indices: Tensor) -> bool:
    return nodes[original(nodes, indices).node].op == "Unique"


def _are_all_rows(nodes: Nodes, indices: Tensor) -> bool:
    """Before 1.14, a table's dense gradient joined its sparse one as a list of all rows."""
    joined = nodes[original(nodes, indices, ("Unique",)).node]
    parts = joined.inputs[:-1] if joined.op == "ConcatV2" else []
    return any(nodes[original(nodes, t, ("Cast",)).node].op == "Range" for t in parts)


def _vanishes(value: Value) -> bool:
    """Whether it is 0 in the rows that a sparse gradient lacks."""
    factors = value.node.inputs[: None if value.is_a("mul") else 1]
    is_product = value.is_a("mul", "div", "neg", "square")
    return value.is_a("Summed") or (is_product and any(map(_vanishes, factors)))


class _UpdateLifter(Lifter):
    """A node sees the writes that it waits for, and no others, which would race it."""

    def __init__(
        self,
        subject: Subject,
        types: Sequence[Type],
        writes: Collection[str],
        still: Callable[[str], float | None],
    ) -> None:
        self.whole = subject.nodes
        nodes = {name: without_indices(self.whole, n) for name, n in self.whole.items()}
        super().__init__(replace(subject, nodes=nodes), types, None)
        self.still, self.reader = still, ""
        self.bits = {name: 1 << index for index, name in enumerate(writes)}
        self.history: dict[str, list[tuple[int, Value]]] = defaultdict(list)
        self.awaited: dict[str, int] = {}  # the bits of the writes before each node
        for name in postorder(writes, lambda name: self.nodes[name].dependencies()):
            self.awaited[name] = 0
            for need in self.nodes[name].dependencies():
                self.awaited[name] |= self.awaited.get(need, 0) | self.bits.get(need, 0)

    def value(self, tensor: Tensor) -> Value:
        name = None if tensor in self._cut else variable_behind(self.whole, tensor)
        if name is None:
            return super().value(tensor)
        history = reversed(self.history.get(name, ()))
        seen = (value for bit, value in history if bit & self.awaited[self.reader])
        return next(seen, None) or self._start(name)

    def _start(self, name: str) -> Value:
        if (variable := self.subject.model.variables.get(name)) is None:
            raise Unsupported("the shape of its variable is not recorded")
        if (number := self.still(name)) is not None:
            return constant(self.graph, number, variable.dtype)
        return self.graph.add(Start(name, Type(variable.dtype, variable.shape)))

    def _outputs(self, node: TfNode, guard: Guard) -> Sequence[Value]:
        self.reader = node.name
        if node.name in self.bits:
            try:
                return self._write(node, guard)
            except Unsupported as problem:
                op = self.whole[node.name].op
                raise Refusal(
                    f"The train op's {op} at {node.name!r} cannot be converted: {problem}. "
                    "Convert without --training."
                ) from None
        if node.op in VARIABLES or node.op == "Write":
            return [self.value(Tensor(node.name))]
        if node.op == "ReadVariableOp":
            return [self.value(node.inputs[0])]
        if node.op == "Rows":
            rows = self.value(node.inputs[0])
            return [rows.node.inputs[0] if rows.made_by(OnRows) else rows]
        if node.op == "Summed":
            return [self.graph.add(Summed(), self.value(node.inputs[0]))]
        if node.op in FEEDERS:
            if "dtype" not in node.attrs or node.attrs.get("shape"):
                raise Unsupported(
                    "the update reads the batch, and not just its gradients"
                )
            return [self.graph.add(Fed(Tensor(node.name), node.attrs["dtype"]))]
        return super()._outputs(node, guard)

    def _write(self, node: TfNode, guard: Guard) -> Sequence[Value]:
        self.lift_nodes([p.node for p, _ in sorted(guard) if p not in self._cut])
        self.reader, self.graph.naming = node.name, node.name
        inputs = [self.value(tensor) for tensor in node.inputs]
        node = self.whole[node.name]
        if is_optimiser_step(node.op):
            op = _fused(node)
            news = dict(zip(op.written, self.graph.add_node(op, *inputs).outputs))
            names = (each.name for each in op_definition(node.op).input_arg)
            indices = dict(zip(names, node.inputs)).get("indices")
            if indices and not _are_all_rows(self.whole, indices):
                news = {
                    i: self.graph.add(OnRows(), y, inputs[i]) for i, y in news.items()
                }
        else:
            news = {0: self._assigned(node, inputs)}
        for position, new in news.items():
            if (name := variable_behind(self.whole, node.inputs[position])) is None:
                raise Unsupported("the variable that it assigns is chosen at run time")
            history = self.history[name]
            old = history[-1][1] if history else self._start(name)
            if old is not inputs[position] and not guard:
                raise Unsupported(f"it races another update of {name!r}")
            for condition, holds in self._conditions(guard):
                taken, other = (new, old) if holds else (old, new)
                new = select(self.graph, condition, taken, other)
            history.append((self.bits[node.name], new))
        return [news[0]]

    def _assigned(self, node: TfNode, inputs: Sequence[Value]) -> Value:
        how = ASSIGNMENTS.get(node.op, node.op.rpartition("Scatter")[2].lower())
        if how not in (None, "add", "sub", "update") or len(inputs) != 2:
            raise Unsupported("it writes a part of a variable")
        old, change = inputs
        is_scatter = node.op in SCATTERS
        if is_scatter and not _is_unique(self.whole, node.inputs[1]):
            change = self.graph.add(Summed(), change)
        if how in ("add", "sub"):
            is_scatter &= not _vanishes(change)
            change = pointwise(how, old, change)
        return self.graph.add(OnRows(), change, old) if is_scatter else change


def _fused(node: TfNode) -> Apply:
    arguments = [a for a in op_definition(node.op).input_arg if a.name != "indices"]
    rule = node.op.partition("Apply")[2]
    renamed = {"delta": "grad", "alpha": "lr"} if rule.endswith("Descent") else {}
    return Apply(
        rule,
        tuple(renamed.get(argument.name, argument.name) for argument in arguments),
        tuple(i for i, a in enumerate(arguments) if a.is_ref or a.type == _RESOURCE),
        frozenset(k for k, v in node.attrs.items() if v is True) - {"use_locking"},
    )
