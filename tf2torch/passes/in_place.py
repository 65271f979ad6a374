"""Let activations and sums overwrite a temporary that nothing else reads."""

from __future__ import annotations

from dataclasses import dataclass

from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Overwrite, Printer
from tf2torch.ops.elementwise import ROWS, Pointwise
from tf2torch.ops.loops import loops_in


@dataclass(frozen=True)
class InPlace(Pointwise):
    """Overwrites its first input."""

    def code(self, node: Node, p: Printer) -> str:
        if len(node.inputs) == 2:
            return f"{p(node.inputs[0])}.{self.name}_({p.scalar(node.inputs[1])})"
        arguments = ", ".join(map(p, [*node.inputs, *self.parameters]))
        return f"F.{self.name}({arguments}, inplace=True)"


def work_in_place(graph: Graph, for_inference: bool) -> None:
    """Unless `for_inference`, change only what leaves the gradients as they are."""
    needed = Overwrite.IN_INFERENCE if for_inference else Overwrite.ALWAYS
    # A result made outside a loop is read again on every step.
    loop_of = {node: loop for loop in loops_in(graph)[::-1] for node in loop.inside()}
    for node in graph.nodes():
        op = node.op
        if not isinstance(op, Pointwise) or ROWS[op.name].in_place < needed:
            continue
        # A negative slope hides the input's sign from the gradient.
        if any(not isinstance(n, int | float) or n < 0 for n in op.parameters):
            continue
        spare = [
            x
            for x in node.inputs
            if x.node.op.result_overwrite >= needed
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
