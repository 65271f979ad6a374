"""Name a loop's variables and gates by what they do."""

from __future__ import annotations

from collections.abc import Iterator

from tf2torch.ir.graph import Node, Value
from tf2torch.ops.joining import Split
from tf2torch.ops.loops import Carried, Loop
from tf2torch.ops.recurrent import Cell

_SQUASHES = ("sigmoid", "hardsigmoid", "clamp")
_MIXERS = ("Linear", "Conv", "MatMul")
# What a state or a gate passes through and remains itself.
_TRANSPARENT = ("Concat", "Dropout", "Select", "add", *_SQUASHES)


def name_variables(loop: Loop) -> None:
    tensors = [v for v in loop.carried if v.current.kind == "tensor"]
    names = [_state_name(variable.current) for variable in tensors]
    if any(isinstance(node.op, Cell) for node in loop.inside()):
        # Beside a stock cell's own states, one that merely feeds it is no `h`.
        are_held = (
            any(isinstance(u.op, Cell) for u in v.current.users) for v in tensors
        )
        names = [name * is_held for name, is_held in zip(names, are_held)]
    is_cell = "h" in names
    for variable, name in zip(tensors, names):
        is_gated = any(user.op.is_a("mul") for user in variable.current.users)
        _name(variable, name or "c" * (is_cell and is_gated))
    for node in loop.inside() if is_cell else ():
        if isinstance(node.op, Split):
            _name_gates(node)


def _name(variable: Carried, name: str) -> None:
    variable.current.hint = name
    variable.final.hint = variable.final.hint or name or "state"
    if name:
        variable.initial.hint = variable.initial.hint or name
        last = variable.following
        for value in last.node.inputs[1:] if last.is_a("where") else [last]:
            if value is not variable.current and value.shape:
                value.hint = f"new_{name}"


def _state_name(state: Value) -> str:
    for user in state.users:
        if isinstance(user.op, Cell) and state in (states := user.op.states(user)):
            return user.op.form.state_names[states.index(state)]
    return "h" if any(node.op.is_a(*_MIXERS) for node in _uses(state)) else ""


def _uses(value: Value) -> Iterator[Node]:
    """The first nodes that make more of `value` than another form of it."""
    seen: set[Node] = set()
    pending = [value]
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            scales = user.op.is_a("mul") and any(
                x.shape == () or x.hint == "dropout_mask" for x in user.inputs
            )
            if user.op.is_a(*_TRANSPARENT) or scales:
                pending.append(user.output)
            else:
                yield user


def _name_gates(split: Node) -> None:
    parts = split.outputs
    roles = [_lstm_role(part) if len(parts) == 4 else _gru_role(part) for part in parts]
    if len(set(roles)) < len(roles):
        return
    # Keras keeps the input's and the state's share of each gate apart.
    sums = (user for user in parts[0].users if user.op.is_a("add"))
    is_share = any(all(x.shape for x in node.inputs) for node in sums)
    of_state = any(x.hint == "h" for x in split.inputs[0].node.inputs)
    prefix = ("h_" if of_state else "x_") * is_share
    for part, role in zip(parts, roles):
        part.hint = prefix + role


def _scales_c(node: Node) -> bool:
    return node.op.is_a("mul") and any(x.hint == "c" for x in node.inputs)


def _lstm_role(part: Value) -> str:
    products = [node for node in _uses(part) if node.op.is_a("mul")]
    if not products:
        return "g"
    if any(map(_scales_c, products)):
        return "f"
    terms = (x for node in products for user in node.output.users for x in user.inputs)
    return "i" if any(_scales_c(term.node) for term in terms) else "o"


def _gru_role(part: Value) -> str:
    uses = [node.op for node in _uses(part)]
    is_raw = not part.node.inputs[0].is_a(*_SQUASHES)
    is_scaled = is_raw and any(user.op.is_a("mul") for user in part.users)
    if any(op.is_a("sub") for op in uses):
        return "z"
    return "r" if uses and all(op.is_a("mul") for op in uses) and not is_scaled else "n"
