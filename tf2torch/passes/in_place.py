"""Let activations and sums overwrite a temporary that nothing else reads."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Printer
from tf2torch.ops.elementwise import Pointwise
from tf2torch.ops.loops import loops_in

# Kinds whose result is a new tensor, and which their own gradient does not need.
_NOT_SAVED = frozenset({"Conv", "BatchNorm", "add"})
_RECTIFIERS = frozenset({"relu", "relu6", "leaky_relu"})
# With no gradients, any new tensor may be overwritten by any op that has such a form.
_ACTIVATIONS = _RECTIFIERS | {"elu", "selu", "silu", "mish", "hardsigmoid", "hardswish"}
_METHODS = frozenset({"add", "mul"})
_NEW = (
    _NOT_SAVED
    | _ACTIVATIONS
    | _METHODS
    | {"ConvTranspose", "ConcatConv", "DepthToSpace", "Linear"}
)


@dataclass(frozen=True)
class InPlace(Pointwise):
    """Overwrites its first input."""

    def code(self, node: Node, p: Printer) -> str:
        if self.name in _METHODS:
            return f"{p(node.inputs[0])}.{self.name}_({p.scalar(node.inputs[1])})"
        arguments = ", ".join(map(p, [*node.inputs, *self.parameters]))
        return f"F.{self.name}({arguments}, inplace=True)"


def work_in_place(graph: Graph, for_inference: bool) -> None:
    """Unless `for_inference`, change only what leaves the gradients as they are."""
    kinds, sources = (
        (_ACTIVATIONS | _METHODS, _NEW) if for_inference else (_RECTIFIERS, _NOT_SAVED)
    )
    # A result made outside a loop is read again on every step.
    loop_of = {node: loop for loop in loops_in(graph)[::-1] for node in loop.inside()}
    for node in graph.nodes():
        op = node.op
        if not isinstance(op, Pointwise) or op.name not in kinds:
            continue
        # A negative slope hides the input's sign from the gradient.
        if any(not isinstance(n, int | float) or n < 0 for n in op.parameters):
            continue
        spare = [
            x
            for x in node.inputs
            if x.node.op.kind in sources
            and _is_spare(x, node)
            and loop_of.get(x.node) is loop_of.get(node)
        ]
        if spare:
            node.op = InPlace(op.name, op.parameters)
            node.inputs.sort(key=lambda x: x is not spare[0])


def _is_spare(x: Value, node: Node) -> bool:
    """Whether `x` is large enough to matter, fits the result, and is read only by `node`."""
    readers = [user for user in x.users if x in user.inputs]
    fits = x.type == node.output.type and x.dtype in FLOATS
    return fits and len(x.shape or ()) > 2 and readers == [node]
