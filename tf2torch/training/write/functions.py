"""Print a layer graph as the body of one of the Trainer's functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.emit.constructors import construct_of
from tf2torch.emit.function import Context, function_lines
from tf2torch.emit.printer import DEVICE, FLOAT, literal
from tf2torch.ir.dtypes import python_number
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op, Printer
from tf2torch.modules.lowering import lower
from tf2torch.modules.steps import Step
from tf2torch.ops.convolution import Conv
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.linear import Linear
from tf2torch.training.write.parameters import Parameters

LONGEST_CONSTANT = 4096  # elements of a constant that is written into a function


def graph_lines(
    graph: Graph,
    arguments: Sequence[str],
    names: Mapping[Value, str],
    parameters: Parameters,
) -> list[str]:
    """`arguments` names the graph's inputs, and `names` any values that keep a name."""
    for node in graph.nodes():
        if _is_function_of_weights(node):
            node.op = _AsFunction(node.op)
    steps = lower(graph).steps
    members = {step: _member(step, parameters) for step in steps if step.member}

    def hint(step: Step, value: Value) -> str:
        return value.hint or ("term" if value.shape == () else "scores")

    named = dict(zip(graph.inputs, arguments))
    return function_lines(steps, Context(members.__getitem__, hint, named, names))


@dataclass(frozen=True)
class _AsFunction(Op):
    """A layer, printed as `F.linear(x, weight)` is. The module holds its weights."""

    op: Op

    def code(self, node: Node, p: Printer) -> str:
        return self.op.code(node, p)


def _is_function_of_weights(node: Node) -> bool:
    return isinstance(node.op, Linear | Conv | Embedding) and bool(node.op.layer(node))


def _member(step: Step, parameters: Parameters) -> str:
    """A Trainer has no attributes for layers and constants, so they are written in place."""
    member, node = step.member, step.node
    assert member is not None and node is not None
    if member.layer and not (member.layer.parameters or member.layer.buffers):
        return construct_of(member).text()
    if (weight := member.tensor) and not member.is_state:
        number = weight.sources and parameters.numbers.get(
            weight.sources[0].arguments[0]
        )
        if not number and (view := parameters.view(weight)):
            return view
        dtype = FLOAT if weight.dtype == "float32" else f"torch.{weight.dtype}"
        array, factory = node.output.array, f"dtype={dtype}, device={DEVICE}"
        if number and weight.base in weight.sources:
            return f"torch.full({weight.shape}, {number}, {factory})"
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
