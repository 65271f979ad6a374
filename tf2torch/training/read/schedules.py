"""The numbers that a train op computes once for all its variables, such as the rate."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from tf2torch.contracts.errors import Refusal
from tf2torch.emit.names import global_names
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.ops.values import scalar_in
from tf2torch.sources.model import TfModel, WeightFormat
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.training.read.lifting import lift_part
from tf2torch.training.read.optimizers import Rate
from tf2torch.training.read.update_ops import Fed, Start, behind
from tf2torch.training.write.arithmetic import Excerpt

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef

LONGEST_FORMULA = 4000


def constant_in(value: Value) -> float | None:
    number = scalar_in(value)
    return float(number) if isinstance(number, int | float) else None


def read_rate(value: Value, counters: Collection[str]) -> Rate:
    """`counters` are the variables that each step raises by 1."""
    if (number := constant_in(value)) is not None:
        return Rate(number)
    leaves = [n for n in behind([value], lambda _: False) if not n.operands]
    fed = {n.output: n.op.tensor for n in leaves if isinstance(n.op, Fed)}
    read = {n.output: n.op.variable for n in leaves if isinstance(n.op, Start)}
    is_batch = any(node.op.is_a("Input") for node in leaves)
    if is_batch or len(read) > 1 or not set(read.values()) <= set(counters):
        raise Refusal(
            f"The optimiser's rate at {value.node.name!r} depends on more than the step "
            "and fed numbers. Convert without --training."
        )
    names = Namespace(global_names() | {"step", "round"})
    named = [names.claim(snake_case(t.node.rpartition("/")[2])) for t in fed.values()]
    arguments = dict.fromkeys(read, "step") | dict(zip(fed, named))
    lines = () if value in fed else _lines(value, arguments)
    counter = next(iter(read.values()), None)
    return Rate(None, lines, tuple(zip(named, fed.values())), counter)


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
