"""Convert the part of a graph between the module's results and the loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tf2torch.contracts.record import Port
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import INTEGERS
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import Dim
from tf2torch.modules.names import snake_case
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.lifting import lift_part
from tf2torch.training.read.loss_cut import GraphLoss
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.loss_function import loss_lines, simplify_loss


def graph_loss_code(subject: Subject, loss: GraphLoss, network: Network) -> LossCode:
    returned = {
        original(subject.nodes, Tensor.parse(p.graph_tensor)): p
        for p in network.outputs
    }
    ports = [
        *(returned[original(subject.nodes, t)] for t in loss.results),
        *network.inputs,
    ]
    tensors = [
        *loss.results,
        *(Tensor.parse(port.graph_tensor) for port in network.inputs),
    ]
    given = [Endpoint(str(t), t, _fixed_sizes(port)) for t, port in zip(tensors, ports)]
    endpoints = Endpoints(
        [*given, *loss.labels],
        [Endpoint(str(loss.tensor), loss.tensor)],
        dropout_feeds=loss.whole.dropout_feeds,
        fixed={**loss.whole.fixed, **loss.whole.flags},
    )
    graph = lift_part(subject, endpoints, network.freed_batch)
    simplify_loss(graph, network.parameters)
    sizes = _size_names(graph, ports)
    labels = [
        _label_port(endpoint, value, ports, network, sizes)
        for endpoint, value in zip(loss.labels, graph.inputs[len(ports) :])
    ]
    orders = [
        tuple(p.permutation) if p.permutation else None for p in (*ports, *labels)
    ]

    results = {
        p.name: network.names.claim(p.name) for p in network.outputs if p in ports
    }
    names = [results[port.name] for port in ports[: len(loss.results)]]
    names += [port.name for port in (*network.inputs, *labels)]
    lines = [network.call([results.get(port.name) for port in network.outputs])]
    lines += _widening(graph.inputs[len(ports) :], labels)
    lines += loss_lines(graph, orders, names, network.parameters)
    differences = [text for node in graph.nodes() for text in node.op.differences(node)]
    if network.freed_batch:
        differences.append(
            f"Any count that the loss holds as a constant is for batches of {network.freed_batch}."
        )
    return LossCode(f"`{loss.tensor}`", labels, lines, list(dict.fromkeys(differences)))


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
        network.names.claim("label" if is_stock else stem),
        endpoint.key,
        str(endpoint.tensor),
        next(alike, None),
        value.dtype,
        None if value.shape is None else shape,
    )


def _widening(values: Sequence[Value], labels: Sequence[Port]) -> list[str]:
    """Labels of any width are taken, so arithmetic on them needs the width it was built for."""
    return [
        f"{port.name} = {port.name}.long()"
        for value, port in zip(values, labels)
        if port.dtype in INTEGERS - {"uint8", "int8", "int16"}
        and any(user.op.kind != "Cast" for user in value.users)
    ]
