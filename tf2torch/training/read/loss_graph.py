"""Convert the part of a graph between the module's results and the loss."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from tf2torch.contracts.record import Port
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import INTEGERS
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import Dim
from tf2torch.modules.names import snake_case
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.lifting import lift_part
from tf2torch.training.read.loss_cut import GraphLoss
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.loss_function import loss_lines, simplify_loss


def graph_loss_code(subject: Subject, loss: GraphLoss, network: Network) -> LossCode:
    held = {
        original(subject.nodes, Tensor.parse(port.graph_tensor)): port
        for port in (*network.inputs, *network.outputs)
    }

    def port_of(tensor: Tensor) -> Port:
        return held[original(subject.nodes, tensor)]

    given = {tensor: port_of(tensor) for tensor in loss.results}
    results = {
        p.name: network.names.claim(p.name)
        for p in network.outputs
        if p in given.values()
    }
    names = [results[port.name] for port in given.values()]
    given |= {Tensor.parse(port.graph_tensor): port for port in network.inputs}
    names += [port.name for port in network.inputs]
    lines = [network.call([results.get(port.name) for port in network.outputs])]
    for slope in loss.slopes:
        given[slope.tensor] = at = port_of(slope.at)
        names.append(network.names.claim("slope"))
        x = at.name if at in network.inputs else results[at.name]
        if at in network.inputs:
            lines.insert(0, f"{x} = {x}.detach().requires_grad_()")
        y = results[port_of(slope.of).name]
        lines.append(
            f"({names[-1]},) = torch.autograd.grad({y}.sum(), {x}, create_graph=True)"
        )

    graph, ports = _lifted(subject, loss, given, network.freed_batch), [*given.values()]
    simplify_loss(graph, network.parameters)
    sizes, values = _size_names(graph, ports), graph.inputs[len(ports) :]
    labels = [
        _label_port(*each, ports, network, sizes) for each in zip(loss.labels, values)
    ]
    orders = [tuple(p.permutation or ()) or None for p in (*ports, *labels)]
    lines += _widening(values, labels)
    names += [port.name for port in labels]
    lines += loss_lines(graph, orders, names, network.parameters)
    differences = [text for node in graph.nodes() for text in node.op.differences(node)]
    if network.freed_batch:
        differences.append(
            f"Any count that the loss holds as a constant is for batches of {network.freed_batch}."
        )
    title = " and ".join(f"`{term.tensor}`" for term in loss.terms)
    return LossCode(title, labels, lines, list(dict.fromkeys(differences)))


def _lifted(
    subject: Subject, loss: GraphLoss, given: Mapping[Tensor, Port], batch: int | None
) -> Graph:
    """A graph that gives the weighted sum of the loss's terms."""
    ends = [t for term in loss.terms for t in (term.tensor, term.weights) if t]
    inputs = [Endpoint(str(t), t, _fixed_sizes(port)) for t, port in given.items()]
    endpoints = Endpoints(
        [*inputs, *loss.labels],
        [Endpoint(str(tensor), tensor) for tensor in ends],
        dropout_feeds=loss.whole.dropout_feeds,
        fixed={**loss.whole.fixed, **loss.whole.flags},
    )
    graph = lift_part(replace(subject, nodes=loss.nodes), endpoints, batch)
    values, parts = dict(zip(ends, graph.outputs)), list[Value]()
    for term in loss.terms:
        part = values[term.tensor]
        if term.weights:
            part = pointwise("mul", part, pointwise("detach", values[term.weights]))
        part = reduce("sum", part, range(len(part.shape or ())))
        parts.append(part if term.factor == 1 else pointwise("mul", part, term.factor))
    graph.set_inputs(graph.result, [functools.reduce(partial(pointwise, "add"), parts)])
    return graph


def _fixed_sizes(port: Port) -> tuple[int | None, ...] | None:
    return (
        None
        if port.shape is None
        else tuple(n if isinstance(n, int) else None for n in port.shape)
    )


def _size_names(graph: Graph, ports: Sequence[Port]) -> dict[Dim, int | str | None]:
    """What the module's docstring calls each size of the loss's arguments."""
    names: dict[Dim, int | str | None] = {}
    for value, port in zip(graph.inputs, ports):
        names |= {
            dim: name for dim, name in zip(value.shape or (), port.shape or ()) if name
        }
    for a, b in graph.requirements:
        names[a] = names[b] = names.get(a) or names.get(b)
    return names


def _label_port(
    endpoint: Endpoint,
    value: Value,
    ports: Sequence[Port],
    network: Network,
    sizes: Mapping[Dim, int | str | None],
) -> Port:
    shape = [n if isinstance(n, int) else sizes.get(n) for n in value.shape or ()]
    alike = (
        port.permutation
        for port in ports
        if shape and port.shape and len(port.shape) == len(shape) and port.permutation
    )
    stem = snake_case(endpoint.tensor.node.rpartition("/")[2])
    is_stock = stem.startswith(("placeholder", "iterator")) or endpoint.tensor.port
    return Port(
        network.argument(endpoint.tensor, "label" if is_stock else stem),
        endpoint.key,
        str(endpoint.tensor),
        next(alike, None),
        value.dtype,
        None if value.shape is None else shape,
        _limit(value) if value.dtype in INTEGERS else None,
    )


def _limit(label: Value) -> int | None:
    """The number of classes, where the label is used as it is given."""
    forms, limits = [label], list[Dim | None]()
    for form in forms:
        for user in (user for user in form.users if form in user.inputs):
            limits.append(user.op.index_limit(user, user.inputs.index(form)))
            forms += user.outputs if user.op.is_a("Cast", "Reshape") else []
    return min((limit for limit in limits if isinstance(limit, int)), default=None)


def _widening(values: Sequence[Value], labels: Sequence[Port]) -> list[str]:
    """Labels of any width are taken, so arithmetic on them needs the width it was built for."""
    return [
        f"{port.name} = {port.name}.long()"
        for value, port in zip(values, labels)
        if port.dtype in INTEGERS - {"uint8", "int8", "int16"}
        and any(not user.op.is_a("Cast") for user in value.users)
    ]
