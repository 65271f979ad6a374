"""Drop what a decoder's loop does for sequences that are finished, where nothing shows it."""

from __future__ import annotations

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ops.control import LoopEnd, Scalar, Select
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.gathering import Embedding
from tf2torch.ops.linear import Linear
from tf2torch.ops.recurrent import Cell
from tf2torch.ops.reductions import Reduce
from tf2torch.patterns.moments import behind

MOST_LOOPS = 8  # each costs a pass over the graph


def simplify_decoders(graph: Graph) -> None:
    ends = [node for node in graph.nodes() if isinstance(node.op, LoopEnd)]
    for end in ends[:MOST_LOOPS]:
        if finished := _tested_flags(end):
            _feed_back_always(end, finished)
            graph.sweep()
            _let_states_run_on(end, finished)
    graph.sweep()


def _truth_of(node: Node, number: object) -> Value | None:
    """The tensor that a condition is read from."""
    item = node.anchors[0] if len(node.anchors) == 1 else None
    is_read = item is not None and item.is_a("Item") and item.symbol == number
    return item.node.inputs[0] if item and is_read else None


def _tested_flags(end: Node) -> Value | None:
    """A flag for each sequence, if the loop runs until all are set and clears none."""
    start, test = (x.node for x in end.inputs[:2])
    going = _truth_of(test, test.op.number) if isinstance(test.op, Scalar) else None
    if not (going and going.is_a("not") and going.node.inputs[0].is_a("all")):
        return None
    (flags,) = going.node.inputs[0].node.inputs
    if flags.node is not start or len(flags.shape or ()) != 1:
        return None
    return flags if flags in _terms(end.inputs[flags.index + 1]) else None


def _terms(flags: Value) -> list[Value]:
    """Each of these sets the flags. TensorFlow joins three."""
    terms = [flags]
    for _ in range(3):
        terms = [x for y in terms for x in (y.node.inputs if y.is_a("or") else [y])]
    return terms


def _embeds_a_choice(rows: Value) -> bool:
    """Whether it looks up an argmax, in a table that has a row for each class."""
    best = behind(rows.node.inputs[0], "Cast") if rows.made_by(Embedding) else None
    if best is None or best.node.op != Reduce("argmax", (1,)) or best.rank != 1:
        return False
    table = rows.node.inputs[1]
    return table.weight is not None and best.node.inputs[0].dims[1] == table.dims[0]


def _feed_back_always(end: Node, finished: Value) -> None:
    """TensorFlow feeds the start token once all have ended, but no step follows then."""
    for index in range(1, len(finished.node.outputs)):
        following = end.inputs[index + 1]
        select = following.made_by(Select)
        if not select or end.outputs[index].users or end.inputs.count(following) > 1:
            continue
        test, rows = (
            _truth_of(following.node, select.condition),
            following.node.inputs[1],
        )
        ends_all = test is not None and test.is_a("all")
        if not (
            test and ends_all and _embeds_a_choice(rows) and len(following.users) == 1
        ):
            continue
        if test.node.inputs[0] in _terms(end.inputs[finished.index + 1]):
            end.graph.replace(following, rows)


def _let_states_run_on(end: Node, finished: Value) -> None:
    """A finished sequence's state need not be held, if its outputs are blanked anyway."""
    states = [x for x in finished.node.outputs[1:] if x is not finished]
    if any(end.outputs[x.index].users for x in states):
        return

    def is_masked(y: Value) -> bool:
        mask = y.node.inputs[0] if y.is_a("where") and y.shape else None
        column = (*finished.dims, *[1] * (len(y.shape or ()) - 1))
        return bool(
            mask and behind(mask, "Reshape") is finished and mask.shape == column
        )

    following = {x: end.inputs[x.index + 1] for x in states}
    held = {
        y: y.node.inputs[2]
        for x, y in following.items()
        if is_masked(y) and y.node.inputs[1] is x
    }
    # Other states could overflow as they run on, and spoil the gradients.
    is_bounded = (
        bool(
            cell.form.family in ("LSTM", "GRU")
            if (cell := y.made_by(Cell))
            else _embeds_a_choice(y)
        )
        for y in (held.get(y, y) for y in following.values())
    )
    if not all(is_bounded) or any(
        len(y.users) > 1 or end.inputs.count(y) > 1 for y in held
    ):
        return
    changed = set(states)  # in the rows of finished sequences
    for node in end.graph.nodes():
        if node is end or changed.isdisjoint(node.operands):
            continue
        y = node.outputs[0] if node.outputs else None
        if y and y.is_a("or") and finished in node.inputs and y.shape == finished.shape:
            continue
        if y and is_masked(y) and node.inputs[1] not in changed:
            continue
        if not (
            y
            and y.shape
            and y.dims[0] == finished.dims[0]
            and (y in held or _keeps_rows_apart(node))
        ):
            return
        changed.update(node.outputs)
    seen = [
        end.inputs[finished.index + 1],
        *end.inputs[len(finished.node.outputs) + 1 :],
    ]
    for y, new in held.items() if changed.isdisjoint(seen) else ():
        end.graph.replace(y, new)


def _keeps_rows_apart(node: Node) -> bool:
    y, x = node.outputs[0], node.inputs[0]
    if isinstance(node.op, Cell | Linear):
        return node.op.layer(node) is not None and len(x.shape or ()) == 2
    is_elementwise = isinstance(node.op, Cast) or (
        y.is_a("equal") and node.inputs[1].shape == ()
    )
    return is_elementwise or node.op == Reduce("argmax", (1,)) or _embeds_a_choice(y)
