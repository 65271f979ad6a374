"""Replace a `tf.map_fn` by the same ops on the whole batch, where they take one."""

from __future__ import annotations

from tf2torch.ir.graph import Graph, Value
from tf2torch.ops.boxes import OnBoxes
from tf2torch.ops.lists import StackItems
from tf2torch.ops.loops import is_positive, loops_in, prune_loops
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.resizing import Resize
from tf2torch.ops.slicing import WHOLE, Slice
from tf2torch.patterns.matcher import Match, apply_rules, call, rule
from tf2torch.patterns.recurrent.sequences import plan_for, sequence_of, take_out

MOST_LOOPS = 32  # each costs a pass over its nodes for every list


@rule(call("Slice", call("Resize").named("images")).named("slice"))
def only_image(m: Match) -> Value | None:
    first, *others = m.op("slice", Slice).entries
    is_all = (first, m["images"].dims[0]) == (0, 1) and set(others) == {WHOLE}
    return reshape(m["images"], m.root.dims) if is_all else None


def run_on_whole_batches(graph: Graph) -> None:
    apply_rules(graph, [only_image])
    for loop in loops_in(graph)[:MOST_LOOPS]:
        if loop.end not in graph.members or loop.carried or loop.trips is None:
            continue
        stacks = [user for _, items in loop.collected for user in items.users]
        are_plain = all(
            isinstance(s.op, StackItems) and not s.inputs[1:] for s in stacks
        )
        values = [value for value, _ in loop.collected]
        if not (are_plain and is_positive(loop.trips)):
            continue
        plan = plan_for(loop, values, also=(Resize, OnBoxes))
        # A draw on each step would become one for all, and a branch would run always.
        if plan is None or any(n.op.random or n.op.is_a("Select") for n in plan):
            continue
        take_out(loop, plan)
        for value, items in loop.collected:
            for stack in list(items.users):
                assert isinstance(stack.op, StackItems)
                graph.naming = stack.name
                graph.replace(stack.output, sequence_of(loop, value, stack.op.axis))
    prune_loops(graph)
