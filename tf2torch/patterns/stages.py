"""The order in which the rules run."""

from tf2torch.ir.graph import Graph
from tf2torch.patterns import (
    activations,
    attention,
    batch_norm,
    bias,
    canonical,
    convolutions,
    dense,
    heads,
    moments,
    normalize,
    recurrent,
    sample_norms,
)
from tf2torch.patterns.dropout import fold_dropout
from tf2torch.patterns.matcher import apply_rules
from tf2torch.patterns.modes import drop_settled_selects, merge_modes
from tf2torch.patterns.quotients import keep_quotients_exact
from tf2torch.patterns.repeats import share_repeats


def fold_patterns(graph: Graph, has_switch: bool, new_keys: bool = False) -> str:
    """Fold the graph, and say which modes the file holds: both, training or inference.

    `has_switch` is whether the file can choose between training and inference. `new_keys`
    allows the folds that would change the state_dict keys of a released conversion.
    """
    apply_rules(graph, canonical.RULES)
    drop_settled_selects(graph)
    apply_rules(graph, convolutions.RULES)
    always_drops = fold_dropout(graph, has_switch)
    _fold_norms(graph, new_keys)
    apply_rules(graph, activations.RULES)
    apply_rules(graph, [*canonical.RULES, *bias.RULES, *dense.RULES])
    apply_rules(graph, heads.RULES * new_keys)
    apply_rules(graph, attention.NEW_KEY_RULES if new_keys else attention.RULES)
    recurrent.fold_cells(graph, new_keys)

    merge_modes(graph)
    apply_rules(
        graph,
        [batch_norm.reshaped_batch_norm, normalize.later_affine, *canonical.RULES],
    )
    recurrent.tidy_loops(graph)
    apply_rules(graph, canonical.LAST_RULES)
    share_repeats(graph)
    keep_quotients_exact(graph)
    return _settle_modes(graph, has_switch, always_drops)


def _fold_norms(graph: Graph, new_keys: bool) -> None:
    apply_rules(graph, moments.RULES)
    apply_rules(graph, [normalize.scale_and_offset])
    apply_rules(graph, [normalize.centre_and_scale, normalize.later_affine])
    apply_rules(graph, sample_norms.NEW_KEY_RULES * new_keys)
    apply_rules(graph, [*sample_norms.UNWRAPPING_RULES, normalize.later_affine])
    apply_rules(graph, sample_norms.RULES)
    batch_norm.fold_batch_norms(graph, any_sizes=new_keys)


def _settle_modes(graph: Graph, has_switch: bool, always_drops: bool) -> str:
    trains = always_drops or any(map(batch_norm.only_trains, graph.members))
    modes = "both" if has_switch else "training" if trains else "inference"
    if modes == "training":
        graph.notes[
            "The graph only trains. Eval mode drops nothing out, and normalises with the "
            "statistics that the graph updates."
        ] = None
    batch_norm.settle_batch_norms(graph, modes)
    return modes
