"""Choose the train ops that a Trainer stands for, and settle each one's loss."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tf2torch.contracts.errors import Refusal
from tf2torch.frontend.lifter import Subject
from tf2torch.frontend.naming import find_tensor
from tf2torch.tfgraph.nodes import Tensor
from tf2torch.tfgraph.walks import original
from tf2torch.training.read.backward import Term
from tf2torch.training.read.sums import weighted_sums
from tf2torch.training.read.train_ops import TrainOp, TrainOps, variables_read


def choose_train_ops(
    subject: Subject, finder: TrainOps, wanted: str | None
) -> tuple[list[TrainOp], list[str]]:
    """Also gives notes on those that are left out. `wanted` is the value of --loss."""
    every = finder.find()
    if not every:
        raise _no_optimiser(finder)
    for op in every:
        op.parts, op.terms = op.terms, _as_one_tensor(finder, op.terms)
        if [Term(term.tensor) for term in op.terms[:1]] == op.terms:
            op.loss = op.terms[0].tensor if op.terms else None
    if wanted:
        return [
            _minimising(subject, every, find_tensor(subject.nodes, wanted, "--loss"))
        ], []
    ops = _related(subject, every) if len(every) > 1 else every
    for op in ops:
        _check_own_gradients(finder, op)
    if unknown := [op for op in ops if not op.terms]:
        raise Refusal(
            f"The gradients of {unknown[0].updates[0]!r} do not tell which tensor they are "
            "of. Name it with --loss."
        )
    _check_weights(subject, ops)
    left = [op.updates[0] for op in every if op not in ops]
    notes = [
        f"{text} ({names[0]!r}{f' and {len(names) - 1} more' * (len(names) > 1)}) are left out."
        for text, names in (
            ("Train ops of other networks in the graph", left),
            ("Updates whose gradients are fed or zero", finder.unfed),
        )
        if names
    ]
    return ops, notes


def _check_own_gradients(finder: TrainOps, op: TrainOp) -> None:
    if op.terms:
        return
    backward = finder.backward
    passed = {backward.mirrored(n) or n for found in op.passes for n in found.nodes}
    if variables_read(finder.nodes, passed).isdisjoint(op.gradients):
        raise Refusal(
            f"{op.updates[0]!r} applies the gradients of one network to the variables of "
            "another, as A3C's workers do. Convert without --training."
        )


def _check_weights(subject: Subject, ops: Sequence[TrainOp]) -> None:
    model = subject.model
    trained = (model.variables[name] for op in ops for name in op.gradients)
    if model.weights and (
        lost := [v.label for v in trained if v.key not in model.weights]
    ):
        raise Refusal(
            f"The train ops train {lost[0]!r} and {len(lost) - 1} more variables that the "
            "checkpoint does not hold, so the run cannot be resumed. Give a full one with "
            "--checkpoint, or add --no-weights to train from the start."
        )


def _no_optimiser(finder: TrainOps) -> Refusal:
    if finder.unfed:
        node = finder.nodes[finder.unfed[0]]
        return Refusal(
            f"The gradients that {node.op} at {node.name!r} applies are fed to it, so the "
            "graph does not tie it to a loss. Convert without --training."
        )
    held = (
        "gradients, but nothing that applies them" if finder.backward.scopes else "none"
    )
    return Refusal(
        f"--training needs an optimiser, and this model holds {held}. Convert the training "
        "graph (the .meta file of a checkpoint) or a compiled Keras model, or leave the flag out."
    )


def _as_one_tensor(finder: TrainOps, terms: list[Term]) -> list[Term]:
    """The graph's own tensor for a sum of losses, such as the mean over its towers."""
    if len(terms) < 2 or any(term.weights for term in terms):
        return terms
    tensors = [term.tensor for term in terms]
    for tensor, factors in weighted_sums(finder.nodes, finder.backward.users, tensors):
        if all(math.isclose(factors[t.tensor], t.factor, rel_tol=1e-6) for t in terms):
            return [Term(tensor)]
    return terms


def _minimising(subject: Subject, ops: Sequence[TrainOp], loss: Tensor) -> TrainOp:
    source = original(subject.nodes, loss)
    chosen = [
        op
        for op in ops
        if len(ops) == 1
        or [original(subject.nodes, t.tensor) for t in op.terms] == [source]
    ]
    if len(chosen) != 1:
        listed = (
            f"  {subject.nodes[op.updates[0]].op} at {op.updates[0]!r}, on "
            + (" and ".join(str(term.tensor) for term in op.terms) or "an unknown loss")
            for op in ops
        )
        raise Refusal(
            "\n".join([f"The graph has {len(ops)} optimisers:", *listed])
            + "\nName with --loss a loss that just one of them minimises, or leave it out."
        )
    (op,) = chosen
    weights = op.terms[0].weights if len(op.terms) == 1 else None
    if [term.tensor for term in op.terms] != [loss]:
        op.terms, op.parts, op.loss = (
            [Term(loss, weights)],
            [],
            None if weights else loss,
        )
    op.earlier = []
    return op


def _related(subject: Subject, ops: Sequence[TrainOp]) -> list[TrainOp]:
    """Those that train the module, or whatever those losses pass through."""
    roots = (tensor.node for tensor in subject.endpoints.results)
    variables, kept = variables_read(subject.nodes, roots), set[TrainOp]()
    while fresh := [o for o in ops if o not in kept and variables & o.gradients.keys()]:
        kept.update(fresh, *(op.earlier for op in fresh))
        tensors = (
            t for op in fresh for term in op.terms for t in (term.tensor, term.weights)
        )
        variables |= variables_read(subject.nodes, (t.node for t in tensors if t))
    return [op for op in ops if op in kept] or list(ops)
