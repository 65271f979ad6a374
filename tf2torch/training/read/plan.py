"""Find a model's losses and optimisers, and what the module must return for them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.frontend.build import choose_subject
from tf2torch.frontend.lifter import Subject
from tf2torch.modules.names import Namespace, snake_case
from tf2torch.modules.partial import partial_needs
from tf2torch.modules.steps import Body
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import ancestors
from tf2torch.tfgraph.traits import MERGES
from tf2torch.training.read.choosing import choose_train_ops
from tf2torch.training.read.custom_gradients import with_custom_gradients
from tf2torch.training.read.fused import MANY_STEPS
from tf2torch.training.read.graph_steps import GraphSteps, Reading
from tf2torch.training.read.keras_plan import keras_plan
from tf2torch.training.read.loss_cut import GraphLoss, cut_losses
from tf2torch.training.read.loss_graph import graph_loss_code
from tf2torch.training.read.module_updates import ModuleUpdates, with_weight_updates
from tf2torch.training.read.steps import Call, Plan, TrainStep
from tf2torch.training.read.towers import fold_towers
from tf2torch.training.read.train_ops import TrainOp, TrainOps, variables_read


def plan_training(model: TfModel, options: Options) -> Plan:
    if model.keras_training_config and model.signature:
        return keras_plan(model, options)
    subject = choose_subject(model, options)
    if model.signature:  # whose subject lacks the training nodes
        nodes = flatten(model.graph, (), keep_rest=True)
        subject = replace(subject, nodes=nodes, conds=Conds(nodes))
    finder = TrainOps(subject)
    ops, notes = choose_train_ops(subject, finder, options.loss)
    _check_order(subject, ops)
    subject = fold_towers(_with_trainable(subject, ops), finder, ops)
    subject = with_custom_gradients(subject, finder.backward, ops)
    subject, losses = cut_losses(
        subject,
        options,
        finder.backward,
        [op.terms for op in ops],
        _counters(finder, ops),
    )
    subject = with_weight_updates(subject, finder, ops)
    return _plan(subject, finder, ops, losses, notes)


def _check_order(subject: Subject, ops: Sequence[TrainOp]) -> None:
    for output in subject.endpoints.outputs:
        awaited = ancestors(subject.nodes, [output.tensor.node])
        if late := [op.updates[0] for op in ops if awaited.issuperset(op.updates)]:
            raise Refusal(
                f"The output {output.key} waits for the update {late[0]!r}, so it is no "
                "result of the network alone. Name the network's results with --outputs."
            )


def _with_trainable(subject: Subject, ops: Sequence[TrainOp]) -> Subject:
    """An optimiser may be given variables that the file does not list as trainable."""
    variables = subject.model.variables
    trained = {
        n: replace(variables[n], trainable=True) for op in ops for n in op.gradients
    }
    return replace(subject, model=replace(subject.model, variables=variables | trained))


def _counters(finder: TrainOps, ops: Sequence[TrainOp]) -> set[str]:
    """The scalars that the train ops write without a look at the batch."""
    written = {v for n, v in finder.writes.items() if any(n in op.run for op in ops)}
    scalars = {v for v in written - finder.parameters if not finder.variables[v].shape}
    return scalars - {finder.writes.get(name) for name in finder.subject.updates}


def _plan(
    subject: Subject,
    finder: TrainOps,
    ops: Sequence[TrainOp],
    losses: Sequence[GraphLoss],
    notes: Sequence[str],
) -> Plan:
    roots = [*(t.node for t in subject.endpoints.results), *subject.updates]
    read = variables_read(subject.nodes, roots).union(
        *(loss.variables for loss in losses)
    )
    try:
        reader = GraphSteps(subject, finder, ops, read, with_extras=True)
    except Refusal:  # perhaps only over an average that nothing reads
        reader = GraphSteps(subject, finder, ops, read, with_extras=False)
    topics = dict(zip(ops, _topics(subject, ops)))
    module = ModuleUpdates(subject, finder, ops)
    steps = []
    for op, loss, reading in zip(ops, losses, reader.readings):
        step = _step(subject, op, loss, reading, reader)
        indirect = {each for other in op.earlier for each in other.earlier}
        earlier = [f"step_{topics[o]}" for o in op.earlier if o not in indirect]
        steps.append(
            module.arranged(replace(step, topic=topics[op], earlier=earlier), op, loss)
        )
    differences = module.differences
    if towers := max((op.towers for op in ops if not op.splits_batch), default=1) - 1:
        differences.append(
            f"The graph's {towers + 1} towers are one network, and a step takes one tower's "
            f"batch. DistributedDataParallel on {towers + 1} processes takes the graph's steps."
        )
    if dropped := reader.dropped:
        more = f" and {len(dropped) - 1} more variables" * (len(dropped) > 1)
        differences.append(
            f"The train op also updates {dropped[0]}{more}; Trainer does not."
        )
    return Plan(
        subject,
        steps,
        differences,
        notes,
        reader.kept(),
        len(ops) > 1 or len(ops[0].parts) > 1 or bool(losses[0].slopes),
    )


def _step(
    subject: Subject, op: TrainOp, loss: GraphLoss, reading: Reading, reader: GraphSteps
) -> TrainStep:
    optimizers, counter = reading.optimizers, reader.numbers.counter
    if not counter and optimizers[0].updates_made != MANY_STEPS:
        optimizers[0] = replace(optimizers[0], global_step=optimizers[0].updates_made)
    behind = ancestors(subject.nodes, (t.tensor.node for t in op.terms), controls=False)
    runs = []
    if op.accumulating:
        adding = [name for name in reading.writes if name in op.accumulating]
        applying = [name for name in reading.writes if name not in adding]
        runs = [_resets(reader.finder, op, reading), adding, applying]
    return TrainStep(
        loss=partial(graph_loss_code, subject, loss),
        optimizers=optimizers,
        loss_tensor=str(op.loss or ""),
        shares=op.towers if op.splits_batch else 1,
        train_ops=[name for run in runs for name in run] or reading.writes,
        trained=[subject.model.variables[name].key for name in op.gradients],
        fills=any(subject.nodes[name].op in MERGES for name in behind),
        clips=reading.clips,
        changes=reading.changes,
        counts=not counter,
        averages=reading.averages,
        accumulation=(reading.accumulation or []) if op.accumulating else None,
        runs=[run for run in runs if run],
    )


def _resets(finder: TrainOps, op: TrainOp, reading: Reading) -> list[str]:
    """The writes that clear the accumulators. Some graphs run their initialisers for that."""
    resets = []
    for variable in reading.accumulators:
        writers = [n for n in finder.writers[variable] if n not in op.accumulating]
        constant = [n for n in writers if _is_constant(finder, n)]
        resets += [] if op.run.intersection(writers) else constant[-1:]
    return resets


def _is_constant(finder: TrainOps, write: str) -> bool:
    sources = ancestors(
        finder.nodes, [finder.nodes[write].inputs[-1].node], controls=False
    )
    return not any(finder.nodes[name].op.startswith("Restore") for name in sources)


def _topics(subject: Subject, ops: Sequence[TrainOp]) -> list[str]:
    """What each step trains, or else its loss or its optimiser, where that tells it apart."""
    if len(ops) == 1:
        return [""]

    def scope(op: TrainOp) -> str:
        labels = (
            subject.model.variables[name].label.split("/")[:-1] for name in op.gradients
        )
        shared = [parts[0] for parts in zip(*labels) if len(set(parts)) == 1]
        return shared[0] if shared else ""

    def loss(op: TrainOp) -> str:
        words = snake_case(op.terms[0].tensor.node.rpartition("/")[2]).split("_")
        kept = [word for word in words if word not in ("loss", "cost")]
        return "_".join(kept) if kept != words else ""

    def model(op: TrainOp) -> str:
        """In TensorFlow 2 a model names the ops that read its variables."""
        readers = (
            node.name
            for node in subject.nodes.values()
            if node.op == "ReadVariableOp" and node.inputs[0].node in op.gradients
        )
        return next(readers, "").rpartition("/")[0].partition("/")[0]

    def optimizer(op: TrainOp) -> str:
        return re.split("/update_|/(?=[^/]*$)", op.updates[0])[0]

    choices = ([*map(way, ops)] for way in (scope, loss, model))
    telling = (names for names in choices if len(set(names) - {""}) == len(ops))
    names = Namespace()
    return [
        names.claim(snake_case(n, "op")) for n in next(telling, map(optimizer, ops))
    ]


def with_calls(plan: Plan, body: Body) -> Plan:
    """Give the module a method for each step that needs only some of its results."""
    steps, names = [], Namespace(member.name for member in body.members)
    for step in plan.steps:
        if step.results and len(step.results) < len(plan.subject.endpoints.outputs):
            method = names.claim(f"forward_for_{step.topic or 'training'}")
            body.partial_forwards[method] = list(step.results)
            arguments, _ = partial_needs(body, step.results)
            step = replace(step, call=Call(method, arguments, step.results))
        steps.append(step)
    return replace(plan, steps=steps)
