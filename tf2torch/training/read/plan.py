"""Find a model's loss and optimiser, and what the module must return for them."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.frontend.build import choose_subject
from tf2torch.frontend.endpoints import choose_endpoints, find_tensor
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.gradients import gradient_nodes
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode, ancestors
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.gradients import (
    custom_gradient,
    minimised,
    starts_from_one,
    updates_by_scope,
    written_variable,
)
from tf2torch.training.read.keras_plan import keras_plan
from tf2torch.training.read.loss_cut import cut_loss
from tf2torch.training.read.loss_graph import graph_loss_code
from tf2torch.training.read.steps import Plan, TrainStep
from tf2torch.training.read.updates import GraphOptimizer


def plan_training(model: TfModel, options: Options) -> Plan:
    if model.keras_training_config and model.signature:
        return keras_plan(model, options)
    return _from_graph(model, options)


def _from_graph(model: TfModel, options: Options) -> Plan:
    subject = choose_subject(model, options)
    if model.signature:  # whose subject lacks the training nodes
        nodes = flatten(model.graph, (), keep_rest=True)
        subject = replace(subject, nodes=nodes, conds=Conds(nodes))
    nodes = subject.nodes
    backward = gradient_nodes(nodes.values())
    groups = updates_by_scope(nodes, model, backward)
    tensor, updates = _choose_optimizer(nodes, groups, options.loss)
    reader = GraphOptimizer(subject, updates, backward)
    optimizer = reader.read()
    whole = choose_endpoints(
        nodes, subject.conds, model.signature, replace(options, outputs=(str(tensor),))
    )
    loss = cut_loss(subject, whole)

    in_forward = ancestors(nodes, [tensor.node]) | set(subject.updates)
    extra = {v for name, v in reader.other_writes().items() if name not in in_forward}
    if changed := sorted(v for v in extra if model.variables[v].trainable):
        raise Refusal(
            f"The train op also assigns {changed[0]!r}, outside the optimiser. Convert without --training."
        )
    if moving := sorted(loss.variables & {*extra, *reader.counters}):
        raise Refusal(
            f"The loss reads {moving[0]!r}, which the train op changes. Convert without --training."
        )

    returned = {original(nodes, each) for each in subject.endpoints.results}
    added = [
        str(each) for each in loss.results if original(nodes, each) not in returned
    ]
    notes = subject.endpoints.notes
    if added:
        outputs = (*(endpoint.key for endpoint in subject.endpoints.outputs), *added)
        chosen = choose_subject(model, replace(options, outputs=outputs))
        subject = replace(subject, endpoints=chosen.endpoints, updates=chosen.updates)
        subject.endpoints.notes[:] = [
            *notes,
            f"For the loss, the module also returns {', '.join(added)}.",
        ]
    extra -= {reader.writes[name] for name in subject.updates if name in reader.writes}
    differences = (
        [
            f"The train op also updates {min(extra)} and {len(extra) - 1} more variables; Trainer does not."
        ]
        if extra
        else []
    )
    step = TrainStep(
        loss=partial(graph_loss_code, subject, loss),
        optimizers=[optimizer],
        loss_tensor=str(tensor),
        train_ops=list(dict.fromkeys([*reader.writes, *subject.updates])),
    )
    return Plan(subject, [step], differences)


def _choose_optimizer(
    nodes: Nodes, groups: dict[str, list[TfNode]], wanted: str | None
) -> tuple[Tensor, list[TfNode]]:
    if not groups:
        raise Refusal(
            "--training needs an optimiser, and this model holds none. Convert the training "
            "graph (the .meta file of a checkpoint) or a compiled Keras model, or leave the flag out."
        )
    losses = {
        scope: minimised(
            nodes, scope, [written_variable(nodes, node) or "" for node in updates]
        )
        for scope, updates in groups.items()
    }
    given = find_tensor(nodes, wanted, "--loss") if wanted else None
    chosen = list(groups)
    if given and len(groups) > 1:
        source = original(nodes, given)
        chosen = [
            s for s, loss in losses.items() if loss and original(nodes, loss) == source
        ]
    if len(chosen) != 1:
        listed = (
            f"  {groups[s][0].op} at {groups[s][0].name!r}, on {loss or 'an unknown loss'}"
            for s, loss in losses.items()
        )
        raise Refusal(
            "\n".join([f"The graph has {len(groups)} optimisers:", *listed])
            + "\nName with --loss a loss that just one of them minimises."
        )
    if not starts_from_one(nodes, chosen[0]):
        raise Refusal(
            f"The gradients under {chosen[0]!r} are weighted by `grad_ys`, so they are not "
            "those of a loss. Convert without --training."
        )
    if (loss := given or losses[chosen[0]]) is None:
        raise Refusal(
            "The gradients do not tell which tensor they are of. Name it with --loss."
        )
    if custom := custom_gradient(nodes, loss):
        raise Refusal(
            f"{custom!r} has a custom gradient, which autograd would not follow. Convert "
            "without --training."
        )
    return loss, groups[chosen[0]]
