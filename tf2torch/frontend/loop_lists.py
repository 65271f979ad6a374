"""Close a loop, so that the lists that it writes in order are simply appended to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Dim, Number, maximum
from tf2torch.ops.lists import (
    Lengthen,
    Prepend,
    SetItem,
    Unbind,
    get_item,
    stack_items,
    written_so_far,
)
from tf2torch.ops.loops import Loop, close_loop, is_positive
from tf2torch.ops.slicing import Flip


@dataclass(frozen=True)
class Results:
    count: Dim  # of the steps that were taken
    finals: list[Value]  # one for each carried variable


def close_with_lists(
    step: Value, following: Sequence[Value], trips: Dim | None, condition: Number
) -> Results:
    """A list that is replaced stays among the variables until they are pruned."""
    written = [
        position
        for position, (before, after) in enumerate(
            zip(step.node.outputs[1:], following)
        )
        if after.made_by(SetItem)
        and after.node.inputs[0] is before
        and written_so_far(step.node.inputs[position])
    ]
    items = [following[position].node.inputs[1] for position in written]
    loop = close_loop(step, following, items, trips=trips, condition=condition)
    finals = [variable.final for variable in loop.carried]
    for position, collected in zip(written, loop.collected):
        finals[position] = (
            _from_appended(loop, position, collected.items) or finals[position]
        )
    count = loop.end.output.symbol
    assert count is not None
    if trips is not None:
        return Results(trips if is_positive(trips) else maximum(trips, 0), finals)
    return Results(count, finals)


def _from_appended(loop: Loop, position: int, items: Value) -> Value | None:
    """A variable's last list, made from `items`, which holds what each step wrote."""
    variable, graph, trips = loop.carried[position], loop.graph, loop.trips
    written, write = written_so_far(variable.initial), variable.following.made_by(
        SetItem
    )
    assert written and write and loop.step.symbol
    (new, first), step = written, loop.step.symbol
    if write.index == step + len(first) or (write.index is None and new.length == 0):
        items = graph.add(Prepend(), items, *first) if first else items
        fits = new.length == 0 or (
            trips is not None and new.length == trips + len(first)
        )
        return items if fits else graph.add(Lengthen(new.length, write.grows), items)
    if trips is None:
        return None
    if new.length == trips and write.index == trips - 1 - step:
        return graph.add(Unbind(), graph.add(Flip((0,)), stack_items(items)))
    if (write.index, new.length) == (0, 1) and is_positive(trips):
        # So Keras keeps the last output alone.
        return graph.add(write, variable.initial, get_item(items, -1))
    return None
