"""Plainer forms of what libraries spell at length.

They change which steps look alike, and so the keys: only the authored style has them.
"""

from __future__ import annotations

from tf2torch.ir.graph import Graph
from tf2torch.ops.joining import Split
from tf2torch.patterns.matcher import apply_rules
from tf2torch.patterns.plain import (
    boxes,
    broadcasts,
    columns,
    forms,
    selections,
    signals,
)
from tf2torch.patterns.plain.columns import stack_boundaries
from tf2torch.patterns.plain.decoders import simplify_decoders
from tf2torch.patterns.plain.gates import add_before_splitting
from tf2torch.patterns.plain.maps import run_on_whole_batches
from tf2torch.patterns.repeats import share_repeats

RULES = [
    *selections.RULES,
    *broadcasts.RULES,
    *forms.RULES,
    *columns.RULES,
    *signals.RULES,
]


def simplify_for_reading(graph: Graph) -> None:
    apply_rules(graph, boxes.rules_for(graph))
    run_on_whole_batches(graph)
    apply_rules(graph, RULES)
    for node in graph.nodes():
        graph.naming = node.name
        if isinstance(node.op, Split) and node in graph.members:
            add_before_splitting(node)
        for position, value in enumerate(node.inputs):
            if plainer := broadcasts.made_in_place(value, node, position):
                inputs = list(node.inputs)
                inputs[position] = plainer
                graph.set_inputs(node, inputs)
    graph.sweep()
    apply_rules(graph, [*RULES, *boxes.LAST_RULES])
    apply_rules(graph, selections.LAST_RULES)
    simplify_decoders(graph)
    share_repeats(graph)
    broadcasts.copy_what_is_kept(graph)
    stack_boundaries(graph)
