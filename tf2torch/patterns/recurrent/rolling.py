"""Roll unrolled networks up into loops.

A layer that takes its own earlier result, again and again, marks the steps.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Sequence

from tf2torch.ir.graph import Graph, Node
from tf2torch.ops.creation import fill
from tf2torch.ops.joining import Concat, Stack
from tf2torch.ops.values import constant
from tf2torch.patterns.recurrent.columns import Table, are_alike
from tf2torch.patterns.recurrent.results import is_zero
from tf2torch.patterns.recurrent.steps import NotAlike, Values, cut_from

FEWEST_STEPS = 3


def roll_up(graph: Graph) -> None:
    counts = set()
    for repeats in _repeated_layers(graph.nodes()):
        for chain in _chains(graph, repeats):
            with contextlib.suppress(NotAlike):
                _roll_chain(graph, chain)
                counts.add(len(chain))
    for node in graph.nodes():
        count = len(node.inputs)
        joins = isinstance(node.op, Stack) and count >= FEWEST_STEPS
        joins |= isinstance(node.op, Concat) and count in counts
        if joins and node in graph.members:
            with contextlib.suppress(NotAlike):
                _roll_outputs(node, count in counts)
    graph.sweep()


def start_with_a_whole_batch(graph: Graph) -> None:
    """A first state of one row of zeros makes the first step unlike the others."""
    for first, second, *_ in _repeated_layers(graph.nodes()):
        (state, *weights), shape = first.inputs, second.inputs[0].shape
        if not (is_zero(state) and shape and state.shape == (1, *shape[1:]) != shape):
            continue
        users = list(first.output.users)
        if all(
            u.op.is_a("add") and u.output.shape == second.output.shape for u in users
        ):
            graph.naming = first.name
            zeros = fill(constant(graph, 0, state.dtype), shape)
            whole = graph.add(first.op, zeros, *weights)
            for user in users:
                graph.set_inputs(
                    user, [whole if x is first.output else x for x in user.inputs]
                )


def _repeated_layers(nodes: Sequence[Node]) -> list[list[Node]]:
    """The uses of each layer that has several, of which one needs another."""
    uses: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        weights = [x.weight for x in node.inputs[1:]]
        if weights and weights[0] and len(weights[0].shape) > 1 and node.op.layer(node):
            uses[node.op, tuple(weights)].append(node)
    groups = [group for group in uses.values() if len(group) >= FEWEST_STEPS]
    bits = {node: 1 << index for index, group in enumerate(groups) for node in group}
    follows: dict[Node, int] = {}  # a bit for each group that a node needs
    recurrent = 0
    for node in nodes if groups else ():
        earlier = 0
        for x in node.operands:
            earlier |= follows[x.node]
        recurrent |= earlier & bits.get(node, 0)
        follows[node] = earlier | bits.get(node, 0)
    return [group for group in groups if recurrent & bits[group[0]]]


def _levels(nodes: Sequence[Node], marks: Sequence[Node]) -> dict[Node, int]:
    """For each node that is or needs one of the marks, the index of the last such."""
    levels = {node: index for index, node in enumerate(marks)}
    for node in nodes:
        earlier = [levels[x.node] for x in node.operands if x.node in levels]
        if earlier and node not in levels:
            levels[node] = max(earlier)
    return levels


def _chains(graph: Graph, repeats: Sequence[Node]) -> list[list[Node]]:
    """The runs in which each use of a layer follows from the one before."""
    marks = [node for node in repeats if node in graph.members]
    if len(marks) < FEWEST_STEPS:
        return []
    levels = _levels(graph.nodes(), marks)
    ending_at: dict[int, list[Node]] = {}
    for index, node in enumerate(marks):
        before = max(levels.get(x.node, -1) for x in node.operands)
        ending_at[index] = ending_at.pop(before, [])
        ending_at[index].append(node)
    return [chain for chain in ending_at.values() if len(chain) >= FEWEST_STEPS]


def _roll_chain(graph: Graph, chain: list[Node]) -> None:
    if not graph.members.keys() >= set(chain):
        raise NotAlike
    levels = _levels(graph.nodes(), chain)
    marks = tuple(node.output for node in chain)
    table = _read([marks], chain, levels)
    if any(column.kind == "counter" for column in table.columns):
        # The outputs are masked by the step number too, and belong in the same loop.
        joined = (tuple(n.inputs) for n in levels if isinstance(n.op, Stack | Concat))
        steps = list(range(len(chain)))
        outputs = [v for v in joined if [levels.get(x.node) for x in v] == steps]
        with contextlib.suppress(NotAlike):
            table = _read([marks, *outputs], chain, levels)
    table.write()


def _read(
    roots: Sequence[Values], chain: Sequence[Node], levels: dict[Node, int]
) -> Table:
    table = Table(len(chain), levels)
    for root in roots:
        table.add(root)
    while waiting := [column for column in table.carried if not column.following]:
        # A column that lacks its last value is read after those that are whole.
        options = [(c, _shifted(c.values, chain, levels)) for c in waiting]
        column, values = max(options, key=lambda option: len(option[1]))
        column.following = table.add(values)
    return table


def _shifted(values: Values, chain: Sequence[Node], levels: dict[Node, int]) -> Values:
    """What a variable holds after each step, given what it holds before."""
    if len(values) < len(chain):
        raise NotAlike
    last, level = values[-1], len(chain) - 2
    if levels.get(last.node) != level:
        raise NotAlike
    # Take the way from the last but one mark to `last` again, from the last mark.
    way, node = [], last.node
    while node is not chain[level]:
        sources = [x for x in node.inputs if levels.get(x.node) == level]
        if not sources:
            raise NotAlike
        way.append((node, sources[0]))
        node = sources[0].node
    reached = [chain[-1]]
    for model, source in reversed(way):
        position = model.inputs.index(source)
        operands = [node.outputs[source.index] for node in reached]
        reached = [
            user
            for operand in operands
            for user in operand.users
            if _plays_the_part(user, model) and user.inputs[position] is operand
        ]
    return (*values[1:], *(node.outputs[last.index] for node in reached[:1]))


def _plays_the_part(node: Node, model: Node) -> bool:
    pairs = zip(node.inputs, model.inputs)
    return are_alike(node, model) and all(
        a.node.op.kind == b.node.op.kind for a, b in pairs
    )


def _roll_outputs(joining: Node, follows_loop: bool) -> None:
    """Roll what is done to each step before they are joined, as in TimeDistributed."""
    table = Table(len(joining.inputs), {})
    top = table.add(tuple(joining.inputs))
    given = [column.values for column in table.columns if column.kind == "given"]
    is_worthwhile = follows_loop or any(node.op.layer(node) for node in table.rolled)
    if top.kind == "computed" and is_worthwhile and given and all(map(cut_from, given)):
        table.write()
