"""Variables: their weights, and their assignments as a flow of values."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tf2torch.contracts.errors import Unsupported
from tf2torch.frontend.endpoints import Endpoints
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import Expr, Number
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import Store, assuming, select
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.values import stored
from tf2torch.sources.model import TfModel, Variable
from tf2torch.tfgraph.gradients import gradient_nodes
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode
from tf2torch.tfgraph.traits import (
    ASSIGNMENTS,
    FEEDERS,
    VARIABLES,
    is_optimiser_step,
    writes_variable,
)
from tf2torch.tfgraph.walks import (
    forward_order,
    is_moving_average,
    needed_nodes,
    original,
)

Conditions = Sequence[tuple[Number, bool]]


def variable_weight(variable: Variable) -> Weight:
    shape = variable.whole_shape or variable.shape
    weight = Weight(
        "variable",
        (),
        (variable.key,),
        shape,
        variable.dtype,
        variable.trainable,
        variable.label,
    )
    for axis, start in enumerate(variable.offset or ()):
        weight = weight.narrow(axis, start, variable.shape[axis])
    return weight


def forced_assignments(
    nodes: Nodes, roots: Collection[str], endpoints: Endpoints
) -> list[str]:
    """The nodes that change a variable whenever the roots are computed."""
    needed = needed_nodes(nodes, roots, endpoints.cut, controls=True)
    return [name for name in needed if writes_variable(nodes[name].op)]


def optional_updates(nodes: Nodes, model: TfModel, endpoints: Endpoints) -> list[str]:
    """Assignments, such as moving averages, that are computed from the inputs alone."""
    inputs, cut = {e.tensor for e in endpoints.inputs}, endpoints.cut
    fed: set[str] = set()
    foreign: set[str] = set()
    updated: set[str] = set()
    trained = {name for node in nodes.values() for name in node.controls}
    trained.update(
        Tensor.parse(name).node for name in model.collections.get("update_ops", ())
    )
    updates, gradients = [], gradient_nodes(nodes.values())
    for node in forward_order(nodes):
        sources = [t.node for t in node.inputs if t not in cut]
        # A control edge is all that ties a read to the update before it.
        rereads = node.controls and any(
            original(nodes, t).node in updated for t in node.inputs
        )
        if (
            node.op in FEEDERS
            or node.name in gradients
            or not foreign.isdisjoint(sources)
        ):
            foreign.add(node.name)
        elif (
            not inputs.isdisjoint(node.inputs) or not fed.isdisjoint(sources) or rereads
        ):
            fed.add(node.name)
            if writes_variable(node.op) and not is_optimiser_step(node.op):
                target = original(nodes, node.inputs[0]).node
                variable = model.variables.get(target)
                averages = is_moving_average(nodes, node)
                # Any other plain assignment that training never runs is an initialiser.
                recurs = (
                    averages
                    or node.name in trained
                    or ASSIGNMENTS.get(node.op) == "add"
                )
                # Some authors, and Keras 2.0 to 2.2, leave moving averages marked as trainable.
                if (
                    variable
                    and variable.stored
                    and recurs
                    and (averages or not variable.trainable)
                ):
                    updates.append(node.name)
                    updated.add(target)
    return updates


def as_read(value: Value) -> Value:
    """What was assigned to a variable gets no gradient from those who read it back."""
    return (
        pointwise("detach", value)
        if value.dtype in FLOATS and not value.weight
        else value
    )


class Variables:
    """Follows each variable's value through the reads and assignments, in their order."""

    def __init__(self, graph: Graph, model: TfModel) -> None:
        self.graph, self.model = graph, model
        self.node_names: dict[str, str] = {}  # by key
        self.current: dict[Value, Value] = {}  # by the value that it starts with
        self._forced: set[Value] = set()
        self._handles: dict[Value, Value] = {}

    def declare(self, node: TfNode) -> Value:
        assert node.op in VARIABLES
        if (variable := self.model.variables.get(node.name)) is None:
            raise Unsupported("the shape of this variable is not recorded")
        self.node_names[variable.key] = node.name
        handle = stored(self.graph, variable_weight(variable))
        self._handles[handle] = handle
        return handle

    def read(self, handle: Value, conditions: Conditions) -> Value:
        value = self.current.get(handle, handle)
        for condition, holds in conditions:
            value = (
                assuming(value, condition, holds)
                if isinstance(condition, Expr)
                else value
            )
        return value

    def assign(
        self,
        node: TfNode,
        inputs: Sequence[Value],
        conditions: Conditions,
        forced: bool,
    ) -> Value:
        target, value = inputs
        if (handle := self._handles.get(target)) is None:
            raise Unsupported("the variable that it assigns is chosen at run time")
        if operation := ASSIGNMENTS.get(node.op):
            value = pointwise(operation, self.read(handle, conditions), value)
        before, after = self.read(handle, ()), value
        for condition, holds in conditions:
            after = select(
                self.graph, condition, *((after, before) if holds else (before, after))
            )
        self.current[handle] = after
        result = as_read(value)
        self._handles.setdefault(result, handle)
        if forced:
            self._forced.add(handle)
        return result

    def spoil(self, target: Value, stub: Value, forced: bool) -> None:
        """Leave a stub in a variable, so that a write that fails to convert is not lost."""
        if (handle := self._handles.get(target)) is not None:
            stub.dtype, stub.shape = handle.dtype, handle.shape
            self.current[handle] = stub
            if forced:
                self._forced.add(handle)

    def store_all(self) -> None:
        for handle, value in self.current.items():
            assert handle.weight is not None
            if value is not handle:
                self.graph.naming = handle.weight.label
                self.graph.add_node(
                    Store(handle.weight, handle not in self._forced), value
                )
