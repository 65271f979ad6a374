"""Fold loops and unrolled cells into recurrent layers, and tidy the loops that stay."""

from tf2torch.ir.graph import Graph
from tf2torch.ops.loops import loops_in, prune_loops
from tf2torch.patterns.matcher import apply_rules
from tf2torch.patterns.recurrent import axes, gates, lengths, results
from tf2torch.patterns.recurrent.bidirectional import pair_directions
from tf2torch.patterns.recurrent.cells import find_cells
from tf2torch.patterns.recurrent.layers import make_layers
from tf2torch.patterns.recurrent.masks import fold_masks
from tf2torch.patterns.recurrent.modes import fuse_modes
from tf2torch.patterns.recurrent.naming import name_variables
from tf2torch.patterns.recurrent.packing import unpack_states
from tf2torch.patterns.recurrent.rolling import roll_up, start_with_a_whole_batch


def fold_cells(graph: Graph, new_keys: bool) -> None:
    """Runs while training and inference are still apart, and leaves each loop once."""
    gates.cut_weights(graph)
    apply_rules(graph, lengths.RULES)
    if new_keys:
        start_with_a_whole_batch(graph)
    roll_up(graph)
    if not loops_in(graph):
        find_cells(graph)
        return
    for loop in loops_in(graph):
        lengths.run_to_the_end(loop)
        axes.find_elements(loop)
        if new_keys:
            unpack_states(loop)
    _simplify(graph)
    find_cells(graph)
    fuse_modes(graph)
    _simplify(graph)


def tidy_loops(graph: Graph) -> None:
    """Runs once they are merged."""
    if not loops_in(graph):
        return
    fold_masks(graph)
    for loop in loops_in(graph):
        # The next loop must see the axis on which this one leaves time.
        if make_layers(loop):
            _simplify(graph)
    _simplify(graph)
    pair_directions(graph)
    _simplify(graph)
    gates.join_gates(graph)
    for loop in loops_in(graph):
        results.start_from_new_zeros(loop)
        name_variables(loop)


def _simplify(graph: Graph) -> None:
    graph.sweep()
    for loop in loops_in(graph):
        results.share_variables(loop)
    apply_rules(graph, [*results.RULES, *axes.RULES])
    prune_loops(graph)
