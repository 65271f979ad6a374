"""Convert the part of a graph between the module's results and the loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.record import Port
from tf2torch.emit.constructors import construct_of
from tf2torch.emit.function import Context, function_lines
from tf2torch.emit.lowering import lower
from tf2torch.emit.names import snake_case
from tf2torch.emit.printer import literal
from tf2torch.emit.steps import DEVICE, FLOAT, Step
from tf2torch.frontend.build import Lifted, declared_types, lift_with_types
from tf2torch.frontend.endpoints import Endpoint, Endpoints
from tf2torch.frontend.lifter import Subject
from tf2torch.ir.dtypes import INTEGERS, python_number
from tf2torch.ir.graph import Graph, Value
from tf2torch.ir.symbols import Dim
from tf2torch.ops.reductions import reduce
from tf2torch.passes.layout import lay_out
from tf2torch.passes.weights import fold_constants
from tf2torch.patterns.matcher import apply_rules
from tf2torch.patterns.stages import fold_patterns
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.loss_cut import GraphLoss
from tf2torch.training.read.loss_patterns import STAGES, Loss
from tf2torch.training.read.penalties import Penalty, fold_penalties
from tf2torch.training.write.loss_code import LossCode, Network
from tf2torch.training.write.parameters import Parameters

LONGEST_CONSTANT = 4096  # elements of a constant that is written into the loss
_TERM_NAMES = {
    "cross_entropy": "entropy",
    "binary_cross_entropy_with_logits": "entropy",
    "mse_loss": "error",
    "l1_loss": "error",
}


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
    graph = _lift(subject, loss, given, network.freed_batch).graph

    (total,) = graph.outputs
    graph.set_inputs(
        graph.result, [reduce("sum", total, range(len(total.shape or ())))]
    )
    fold_patterns(graph, has_switch=False)
    for rules in STAGES:
        apply_rules(graph, rules)
    fold_penalties(graph, network.parameters)
    fold_constants(graph)
    sizes = _size_names(graph, ports)
    labels = [
        _label_port(endpoint, value, ports, network, sizes)
        for endpoint, value in zip(loss.labels, graph.inputs[len(ports) :])
    ]
    orders = [
        tuple(p.permutation) if p.permutation else None for p in (*ports, *labels)
    ]
    lay_out(graph, orders, [None])

    results = {
        p.name: network.names.claim(p.name) for p in network.outputs if p in ports
    }
    names = [results[port.name] for port in ports[: len(loss.results)]]
    names += [port.name for port in (*network.inputs, *labels)]
    lines = [network.call([results.get(port.name) for port in network.outputs])]
    lines += _widening(graph.inputs[len(ports) :], labels)
    lines += _body(graph, names, network.parameters)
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


def _lift(
    subject: Subject, loss: GraphLoss, given: list[Endpoint], batch: int | None
) -> Lifted:
    endpoints = Endpoints(
        [*given, *loss.labels],
        [Endpoint(str(loss.tensor), loss.tensor)],
        dropout_feeds=loss.whole.dropout_feeds,
        fixed={**loss.whole.fixed, **loss.whole.flags},
    )
    model = replace(
        subject.model, constants_in_file=False
    )  # no script reads them for a loss
    part = replace(subject, model=model, endpoints=endpoints, updates=())
    types, freed = declared_types(part), None
    leading = (t.shape[0] for t in types if t.shape and not isinstance(t.shape[0], int))
    if batch and (free := next(leading, None)) is not None:
        freed = batch, free
        types = [
            (
                replace(t, shape=(free, *t.shape[1:]))
                if t.shape and t.shape[0] == batch
                else t
            )
            for t in types
        ]
    lifted = lift_with_types(part, types, freed)
    if lifted.problems:
        causes = (
            f"  {p.op} at {p.nodes[0]!r}: {p.reason or 'the op is not supported'}"
            for p in lifted.problems
        )
        raise Refusal(
            "\n".join(["These nodes of the loss cannot be converted:", *causes])
            + "\nName another loss with --loss, or convert without --training."
        )
    return lifted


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


def _body(graph: Graph, names: Sequence[str], parameters: Parameters) -> list[str]:
    steps = lower(graph).steps
    members = {step: _member(step, parameters) for step in steps if step.member}

    terms = {
        step.results[0]: (
            "penalty" if isinstance(step.op, Penalty) else _TERM_NAMES[step.op.function]
        )
        for step in steps
        if isinstance(step.op, Penalty | Loss)
    }

    def hint(step: Step, value: Value) -> str:
        return "term" if value.shape == () else "scores"

    context = Context(members.__getitem__, hint, dict(zip(graph.inputs, names)), terms)
    return function_lines(steps, context)


def _member(step: Step, parameters: Parameters) -> str:
    """A Trainer has no attributes for layers and constants, so they are written in place."""
    member, node = step.member, step.node
    assert member is not None and node is not None
    if member.layer and not (member.layer.parameters or member.layer.buffers):
        return construct_of(member).text()
    if (weight := member.tensor) and not member.is_state:
        if view := parameters.view(weight):
            return view
        dtype = FLOAT if weight.dtype == "float32" else f"torch.{weight.dtype}"
        array, factory = node.output.array, f"dtype={dtype}, device={DEVICE}"
        if weight.step == "full":
            return (
                f"torch.full({weight.shape}, {literal(weight.arguments[0])}, {factory})"
            )
        if array is not None and (bounds := _as_range(array)):
            return (
                f"torch.arange({bounds.start}, {bounds.stop}, {bounds.step}, {factory})"
            )
        if array is not None and array.size <= LONGEST_CONSTANT:
            numbers = np.array(
                [python_number(element) for element in array.flat], object
            )
            values = literal(numbers.reshape(array.shape).tolist())
            return f"torch.tensor({values}, {factory})"
    label = member.tensor.label if member.tensor else ""
    raise Refusal(
        f"The loss uses the weights of {label or node.name!r} in a form that the module does "
        "not hold. If they are a layer's, name its result in --outputs, which makes it part "
        "of the module. Otherwise convert without --training."
    )


def _as_range(array: NDArray[Any]) -> range | None:
    if (
        array.ndim != 1
        or array.size < 3
        or array.dtype.kind != "i"
        or array[1] == array[0]
    ):
        return None
    first, second, last = (int(array[index]) for index in (0, 1, -1))
    bounds = range(first, last + second - first, second - first)
    return (
        bounds if len(bounds) == array.size and list(bounds) == array.tolist() else None
    )
