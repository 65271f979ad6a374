"""The numbers that a train op computes once for all its variables, such as the rate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tf2torch.contracts.errors import Refusal
from tf2torch.emit.names import global_names
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.ops.values import scalar_in
from tf2torch.sources.model import TfModel, Variable, WeightFormat
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.training.read.lifting import lift_part
from tf2torch.training.read.optimizers import STEP, Argument, Rate
from tf2torch.training.read.update_ops import Fed, Measure, Start, behind
from tf2torch.training.write.arithmetic import Excerpt

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef


def constant_in(value: Value) -> float | None:
    number = scalar_in(value)
    return float(number) if isinstance(number, int | float) else None


def is_given(value: Value) -> bool:
    """Whether it is one of the numbers that the Trainer has at hand."""
    return value.is_a("Start", "Fed", "Measure")


class Numbers:
    """Turns the scalars of all the train ops into functions of the Trainer's own."""

    def __init__(self, variables: Mapping[str, Variable], counter: str | None) -> None:
        self.variables, self.counter = variables, counter  # which is `global_step`
        self.kept: dict[str, None] = {}  # the scalar variables that they have read
        self.gradients: dict[Value, str] = {}  # each one's variable, after clipping
        self.raw: dict[Value, str] = {}  # and before it
        self._rates: dict[Value, Rate] = {}

    def rate(self, value: Value) -> Rate:
        if (number := constant_in(value)) is not None:
            return Rate(number)
        if is_given(value):
            return Rate(arguments=(self.argument(value),))
        if value not in self._rates:
            read = (x for node in behind([value], is_given) for x in node.inputs)
            names = Namespace(global_names() | {"round"})
            leaves = {x: self.argument(x) for x in read if is_given(x)}
            takes_step = STEP in leaves.values() or all(
                a.kind == "fed" for a in leaves.values()
            )
            order = dict.fromkeys([*[STEP] * takes_step, *leaves.values()])
            unique = {a: replace(a, name=names.claim(a.name)) for a in order}
            lines = _lines(value, {x: unique[a].name for x, a in leaves.items()})
            self._rates[value] = Rate(None, lines, tuple(unique.values()))
        return self._rates[value]

    def argument(self, value: Value) -> Argument:
        op = value.node.op
        if isinstance(op, Fed):
            return Argument(
                last_name(op.tensor.node), "fed", (str(op.tensor), op.dtype)
            )
        if isinstance(op, Start) and op.variable == self.counter:
            return STEP
        if isinstance(op, Start) and op.type.shape == ():
            self.kept[op.variable] = None
            key = self.variables[op.variable].key
            return Argument(last_name(op.variable), "kept", (key,))
        for known in (self.raw, self.gradients) if isinstance(op, Measure) else ():
            if isinstance(op, Measure) and set(value.node.inputs) <= known.keys():
                keys = tuple(self.variables[known[x]].key for x in value.node.inputs)
                return Argument(op.name, op.name, keys, is_early=known is self.raw)
        raise Refusal(
            f"A setting of the optimiser depends on {value.node.name!r}, which is neither "
            "a scalar variable nor a measure of the gradients that it applies. Convert "
            "without --training."
        )


def last_name(name: str) -> str:
    return snake_case(name.rpartition("/")[2])


def _lines(value: Value, arguments: dict[Value, str]) -> tuple[str, ...]:
    excerpt = Excerpt([value], {x: Type(x.dtype, (), "number") for x in arguments})
    excerpt.results = [excerpt.number(excerpt.results[0])]
    return tuple(excerpt.lines(list(arguments.values())))


def traced_rate(graph: GraphDef, tensor: str, step: str) -> Rate:
    """The schedule that a small graph computes from its variable `step`."""
    rate = Tensor.parse(tensor)
    nodes = flatten(graph, [rate.node])
    ends = Endpoints([Endpoint(step, Tensor(step), ())], [Endpoint(tensor, rate)])
    model = TfModel(graph, "", "", "graph", WeightFormat(dict))
    lifted = lift_part(Subject(model, nodes, Conds(nodes), ends, ()), ends)
    return Rate(lines=_lines(lifted.outputs[0], {lifted.inputs[0]: "step"}))
