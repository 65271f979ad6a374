"""Turn the nodes between the endpoints into the layer graph, one by one."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tf2torch.contracts.errors import Unsupported
from tf2torch.frontend.constants import Constants, evaluate, fold
from tf2torch.frontend.endpoints import Endpoints
from tf2torch.frontend.equal_rows import plainer
from tf2torch.frontend.feeds import fed_values
from tf2torch.frontend.loops import Loops
from tf2torch.frontend.size_arithmetic import on_numbers
from tf2torch.frontend.stubs import MALFORMED, ConstantLimit, check_attrs, stub_for
from tf2torch.frontend.variables import (
    Conditions,
    Variables,
    as_read,
    forced_assignments,
)
from tf2torch.ir.dtypes import FLOATS, SUPPORTED
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import TRAINING, Dim, Expr, Number, apply
from tf2torch.ops.control import select
from tf2torch.ops.loops import prune_loops
from tf2torch.ops.registry import Registry, TfOp, registry
from tf2torch.ops.values import Input, Item, numbers_in
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.conds import Conds, Guard
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    output_dtypes,
)
from tf2torch.tfgraph.signatures import check_signature
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    BACK_EDGES,
    FEEDERS,
    MERGES,
    SWITCHES,
    VARIABLES,
    writes_variable,
)
from tf2torch.tfgraph.walks import behind_calls, needed_nodes, original, postorder


@dataclass(frozen=True)
class Subject:
    """The part of a model that is to be converted."""

    model: TfModel
    nodes: Nodes
    conds: Conds
    endpoints: Endpoints
    updates: Sequence[str]  # assignments that only training runs
    ops: Registry = field(default_factory=registry)
    scatters: Collection[str] = ()  # among the updates, and converted all the same
    is_authored: bool = False  # whether keys may differ from the released ones


class Lifter:
    def __init__(
        self,
        subject: Subject,
        types: Sequence[Type],
        freed_batch: tuple[int, Dim] | None,
    ) -> None:
        self.nodes, self.conds, self.endpoints = (
            subject.nodes,
            subject.conds,
            subject.endpoints,
        )
        self.subject, self.freed_batch = subject, freed_batch
        self.graph = Graph()
        self.values = fed_values(self.graph, self.nodes, self.endpoints, types)
        self.reasons: dict[Node, str] = {}  # for each stub; empty if the op is unknown
        self.forced: list[str] = []
        self.variables = Variables(self.graph, subject.model)
        self._cut = self.endpoints.cut
        self.done: set[str] = set()
        self._forced: set[str] = set()
        self._trace: Conditions = ()
        self._limit = ConstantLimit()
        self._totals: dict[Expr, Expr] = {}

        roots = [tensor.node for tensor in self.endpoints.results]
        needed = needed_nodes(self.nodes, roots, self._cut, controls=False)
        model = subject.model
        frozen = model.weight_format.has_constants or not any(
            model.variables[n].dtype in FLOATS for n in needed if n in model.variables
        )
        in_file = model.constants_in_file or (
            frozen and model.path is None and not model.signature
        )
        self.constants = Constants(self.nodes, needed, frozen, in_file)
        self.loops = Loops(self)
        self.loops.include(subject.updates)

    def lift_all(self) -> Graph:
        outputs = [endpoint.tensor for endpoint in self.endpoints.outputs]
        if self.endpoints.training_outputs is None:
            results = self.lift(outputs)
        else:
            self._trace = ((TRAINING, False),)
            inference = self.lift(outputs)
            self._trace = ((TRAINING, True),)
            training = self.lift(self.endpoints.training_outputs)
            results = [
                select(self.graph, TRAINING, *pair) for pair in zip(training, inference)
            ]
        self._trace = ()
        self.lift_nodes(self.loops.holding(self.subject.updates))
        self.variables.store_all()
        self.graph.set_inputs(self.graph.result, results)
        prune_loops(self.graph)
        return self.graph

    def lift(self, tensors: Sequence[Tensor]) -> list[Value]:
        roots = [tensor.node for tensor in tensors if tensor not in self._cut]
        forced = forced_assignments(self.nodes, roots, self.endpoints)
        self.forced += [] if self._trace == ((TRAINING, True),) else forced
        direct = [behind_calls(self.nodes, tensor, self._cut) for tensor in tensors]
        self._forced.update(forced)
        roots = [tensor.node for tensor in direct if tensor not in self._cut]
        self.loops.refuse_inner(roots)
        self.loops.include(forced)
        self.lift_nodes([*roots, *self.loops.holding(forced)])
        return [self.value(tensor) for tensor in direct]

    def value(self, tensor: Tensor) -> Value:
        if tensor not in self.values:
            node = self.nodes[tensor.node]
            reason = f"its output {tensor.port} is not available"
            self.values[tensor] = self._stub(node, [], reason, tensor.port + 1)[
                tensor.port
            ]
        return self.values[tensor]

    def condition(self, predicate: Value) -> Number:
        if numbers := numbers_in(predicate):
            return numbers[0]
        parts = predicate.node.inputs
        # A test on numbers is left out of a tensor's test, and needs no tensor itself.
        if predicate.is_a("and", "or") and any(map(numbers_in, parts)):
            known, other = sorted(parts, key=lambda part: not numbers_in(part))
            tests = (numbers_in(known) or ())[0], self._read(other)
            joined: Number = apply(predicate.node.op.kind, *tests)
            return joined
        return self._read(predicate)

    def _read(self, predicate: Value) -> Number:
        symbol = self.graph.add(Item(), predicate).symbol
        assert symbol is not None
        return symbol

    def lift_nodes(self, roots: Sequence[str]) -> None:
        def data_needs(name: str) -> list[str]:
            node = self.nodes[name]
            if name in self.done or node.op in FEEDERS:
                return []
            if (needs := self.loops.needs(node)) is not None:
                return needs
            tensors = list(node.inputs)
            if node.op in MERGES or self._assigns(node):
                guards = map(self.conds.guard_of, [Tensor(name), *node.inputs])
                tensors += sorted(
                    {predicate for guard in guards for predicate, _ in guard}
                )
            return [t.node for t in tensors if t not in self._cut]

        def all_needs(name: str) -> list[str]:
            # Control edges put reads and assignments in order.
            controls = [] if name in self.done else self.nodes[name].controls
            return [
                n
                for n in data_needs(name) + controls
                if self.nodes[n].op not in BACK_EDGES or n in data_needs(name)
            ]

        needed = set(postorder(roots, data_needs)) - self.done
        for name in postorder(roots, all_needs):
            if name in needed and name not in self.done:
                self._lift_node(self.nodes[name])
                self.done.add(name)

    def _lift_node(self, node: TfNode) -> None:
        guard = self.conds.guards[node.name]
        self.graph.naming = node.name
        self.graph.is_conditional = any(p not in self.endpoints.flags for p, _ in guard)
        try:
            check_signature(node, self.nodes)
            outputs = self.loops.lift(node)
            outputs = self._outputs(node, guard) if outputs is None else outputs
        except (Unsupported, *MALFORMED) as problem:
            inputs = [
                self.values[tensor] for tensor in node.inputs if tensor in self.values
            ]
            reason = (
                str(problem)
                if isinstance(problem, Unsupported)
                else f"it is malformed ({problem!r})"
            )
            outputs = self._stub(node, inputs, reason)
            forced = node.name in self._forced
            if inputs and (forced or node.name in self.subject.updates):
                self.variables.spoil(inputs[0], outputs[0], forced)
        self.graph.is_conditional = False
        fetchable = (
            not guard
            and self._trace != ((TRAINING, True),)
            and node.op not in SWITCHES
            and self.loops.step_of(node) is None
        )
        for port, value in enumerate(outputs):
            tensor = Tensor(node.name, port)
            if tensor not in self._cut:
                self.values[tensor] = value
                if fetchable and value.kind == "tensor" and len(value.tensors) < 8:
                    value.tensors.append(str(tensor))

    def _conditions(self, guard: Guard) -> Conditions:
        known = [
            (self.values.get(predicate), holds) for predicate, holds in sorted(guard)
        ]
        return [*((self.condition(p), holds) for p, holds in known if p), *self._trace]

    def _outputs(self, node: TfNode, guard: Guard) -> Sequence[Value]:
        if node.op == "Const":
            return [self.constants.lift(self.graph, node)]
        if node.op in VARIABLES:
            return [self.variables.declare(node)]
        if node.op in MERGES:
            return [self._merge(node, self.conds.live_inputs(node))]
        if node.op in FEEDERS:
            raise Unsupported("it is needed, but is no input")
        inputs = [self.value(tensor) for tensor in node.inputs]
        if node.op in SWITCHES:
            return [inputs[0], inputs[0]]
        if node.op == "PlaceholderWithDefault":
            if not inputs[0].made_by(Input):
                self.graph.notes[
                    f"{node.name} keeps its default; --inputs makes it an argument."
                ] = None
            return inputs
        if self._assigns(node):
            conditions, forced = self._conditions(guard), node.name in self._forced
            if node.op not in ASSIGNMENTS:  # the op's function gives the next value
                before = self.variables.read(inputs[0], conditions)
                inputs = [inputs[0], *self._apply(node, [before, *inputs[1:]])]
            return [self.variables.assign(node, inputs, conditions, forced)]
        for position, tensor in enumerate(node.inputs):
            reads = position == 0 and node.op in (
                "ReadVariableOp",
                "ResourceGather",
                "ResourceGatherNd",
            )
            if reads or self._reads_late(node, tensor):
                conditions = self._conditions(guard)
                inputs[position] = as_read(
                    self.variables.read(inputs[position], conditions)
                )
        if node.op == "ReadVariableOp":
            return inputs
        if writes_variable(node.op):
            raise Unsupported("")
        return self._apply(node, inputs)

    def _assigns(self, node: TfNode) -> bool:
        """A scatter counts only if every call runs it: released keys depend on that."""
        is_known = writes_variable(node.op) and node.op in self.subject.ops
        counts = node.name in self._forced or node.name in self.subject.scatters
        return node.op in ASSIGNMENTS or (is_known and counts)

    def _reads_late(self, node: TfNode, tensor: Tensor) -> bool:
        """Identities of a TensorFlow 1 variable share its memory, and so see its updates."""
        if not node.controls or node.name in self._forced:
            return False
        if self.values[tensor] not in self.variables.current:
            return False
        source = self.nodes[original(self.nodes, tensor).node]
        return source.op in ("Variable", "VariableV2")

    def _merge(self, node: TfNode, inputs: Sequence[Tensor]) -> Value:
        if len(inputs) == 1:
            return self.value(inputs[0])
        guards = [self.conds.guard_of(tensor) for tensor in inputs]
        for predicate, _ in sorted(guards[0]):
            sides = [
                [t for t, g in zip(inputs, guards) if (predicate, holds) in g]
                for holds in (True, False)
            ]
            if all(sides) and sum(map(len, sides)) == len(inputs):
                a, b = (self._merge(node, side) for side in sides)
                condition = self.condition(self.value(predicate))
                return select(self.graph, condition, a, b, node.name.rpartition("/")[0])
        raise Unsupported("its inputs are not the two sides of a condition")

    def _apply(self, node: TfNode, inputs: Sequence[Value]) -> Sequence[Value]:
        entry, dtypes = self.subject.ops.get(node.op), output_dtypes(node) or []
        if entry is None or entry.lift is None:
            raise Unsupported("")
        check_attrs(node, entry)
        if not node.op.startswith("Identity"):
            takes_lists = node.op.startswith(("TensorArray", "TensorList"))
            if not takes_lists and any(x.kind == "list" for x in inputs):
                raise Unsupported("its input is a list")
            if foreign := [
                d for d in dtypes if d not in SUPPORTED | {"variant", "resource"}
            ]:
                raise Unsupported(f"it computes in {foreign[0]}")
            if (numbers := on_numbers(node, inputs, dtypes)) is not None:
                return self._plain(numbers)
        step = self.loops.step_of(node)
        tf = TfOp(
            self.graph,
            node.op,
            node.name,
            node.attrs,
            inputs,
            dtypes,
            self.freed_batch,
            step,
            functools.partial(evaluate, node),
        )
        lifted = entry.lift(tf)
        outputs = [lifted] if isinstance(lifted, Value) else lifted
        self._limit.check(inputs, outputs)
        return self._plain(fold(node, inputs, outputs))

    def _plain(self, values: list[Value]) -> list[Value]:
        if not self.subject.is_authored:
            return values
        return [plainer(value, self._totals) for value in values]

    def _stub(
        self, node: TfNode, inputs: Sequence[Value], reason: str, least: int = 0
    ) -> list[Value]:
        stub = self.graph.add_node(stub_for(node, self.nodes, least), *inputs)
        stub.name = node.name
        self.reasons[stub] = reason
        return stub.outputs
