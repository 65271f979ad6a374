"""Cut a written-out cell's sum into gates once, and name them."""

from __future__ import annotations

from tf2torch.ir.graph import Node, Value
from tf2torch.ops.elementwise import Pointwise, pointwise

GATES = {"i": "input_gate", "f": "forget_gate", "o": "output_gate"}


def add_before_splitting(split: Node) -> None:
    """Keras cuts the input's and the state's product into gates, and then adds each pair."""
    sums = [user for part in split.outputs for user in part.users]
    if len(sums) != len(split.outputs) or not all(s.op.is_a("add") for s in sums):
        return
    other = next((v.node for v in sums[0].inputs if v.node is not split), None)
    if other is None:
        return
    pairs = zip(sums, split.outputs, other.outputs)
    if other.op != split.op or other.inputs[0].shape != split.inputs[0].shape:
        return
    if any(set(s.inputs) != {a, b} or len(b.users) != 1 for s, a, b in pairs):
        return
    halves = sorted([split, other], key=lambda n: n.output is not sums[0].inputs[0])
    total = pointwise("add", *(half.inputs[0] for half in halves))
    roles = [part.hint.rpartition("_")[2] for part in split.outputs]
    parts = split.graph.add_node(split.op, total).outputs
    for old, part, role in zip(sums, parts, roles):
        split.graph.replace(old.output, part)
        part.hint = role
        _name_gate(part)


def _name_gate(part: Value) -> None:
    """The value between 0 and 1 that is made of a gate's share of the product."""
    gate = part
    while part.hint in GATES and len(gate.users) == 1:
        (user,) = gate.users
        if not isinstance(user.op, Pointwise) or any(
            v.shape for v in user.inputs if v is not gate
        ):
            break
        gate = user.output
    if gate.is_a("sigmoid", "hardsigmoid", "clamp", "maximum", "minimum"):
        gate.hint = GATES[part.hint]
