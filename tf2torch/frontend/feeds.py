"""What stands for the tensors that are fed: arguments, the mode, rates and fixed values."""

from __future__ import annotations

from collections.abc import Sequence

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.constants import small_array
from tf2torch.frontend.endpoints import DropoutFeed, Endpoints
from tf2torch.frontend.input_shapes import input_dtype
from tf2torch.frontend.stubs import MALFORMED
from tf2torch.ir.dtypes import short_fraction
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.op import Type
from tf2torch.ir.symbols import TRAINING, Setting, apply
from tf2torch.ops.values import Input, constant, from_numbers
from tf2torch.tfgraph.nodes import Nodes, Tensor


def fed_values(
    graph: Graph, nodes: Nodes, endpoints: Endpoints, types: Sequence[Type]
) -> dict[Tensor, Value]:
    values: dict[Tensor, Value] = {}
    for endpoint, type in zip(endpoints.inputs, types):
        graph.naming = endpoint.key
        values[endpoint.tensor] = value = graph.add(Input(type))
        value.tensors.append(str(endpoint.tensor))
        graph.inputs.append(value)
    values |= {twin: values[own] for twin, own in endpoints.training_inputs.items()}
    graph.differences.update(dict.fromkeys(endpoints.differences))
    numbers = {
        tensor: TRAINING if holds else apply("not", TRAINING)
        for tensor, holds in endpoints.flags.items()
    }
    for index, (tensor, feed) in enumerate(endpoints.dropout_feeds.items()):
        name = f"dropout_rate{index + 1 if len(endpoints.dropout_feeds) > 1 else ''}"
        rate = apply(
            "if", TRAINING, Setting(name, _rate(graph, nodes, tensor, feed)).expr, 0.0
        )
        numbers[tensor] = apply("-", 1.0, rate) if feed.keeps else rate
    for tensor, number in numbers.items():
        dtype = nodes[tensor.node].attrs.get("dtype", "bool")
        values[tensor] = from_numbers(graph, [number], (), dtype)
    for tensor, data in endpoints.fixed.items():
        dtype = input_dtype(nodes, tensor)
        try:
            values[tensor] = constant(graph, data, dtype)
        except MALFORMED:
            raise Refusal(f"--set {tensor}: {data!r} is no {dtype} tensor.") from None
    return values


def _rate(graph: Graph, nodes: Nodes, tensor: Tensor, feed: DropoutFeed) -> float:
    node, given = nodes[tensor.node], feed.given
    default = small_array(nodes, node.inputs[0]) if node.inputs else None
    if given is None and default is not None:
        given = float(default.flat[0])
    rate = 0.0 if given is None else short_fraction(1 - given if feed.keeps else given)
    if feed.given is None and rate == 0:
        graph.notes[
            f"Warning: the file does not record the dropout that {tensor} was fed, so its "
            f"rate is 0. Give it with --set {tensor.node}=VALUE, or to the constructor."
        ] = None
    return float(rate)
