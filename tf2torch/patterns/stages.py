"""The order in which the rules run."""

from tf2torch.ir.graph import Graph
from tf2torch.patterns import batch_norm, bias, canonical, convolutions, recurrent
from tf2torch.patterns.matcher import apply_rules
from tf2torch.patterns.modes import merge_modes, settle_modes


def fold_patterns(graph: Graph, has_switch: bool) -> str:
    """Fold the graph, and say which modes the file holds: both, training or inference.

    `has_switch` is whether the file can choose between training and inference.
    """
    apply_rules(graph, canonical.RULES)
    apply_rules(graph, convolutions.RULES)
    batch_norm.fold_batch_norms(graph)
    apply_rules(graph, bias.RULES)
    recurrent.fold_cells(graph)
    merge_modes(graph)
    recurrent.tidy_loops(graph)
    return settle_modes(graph, has_switch)
