"""`tf2torch.inspect`: what a file holds, and the command that converts it."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from tf2torch.api.description import Description
from tf2torch.api.targets import PathLike, paths
from tf2torch.contracts.errors import BadRequest, Refusal
from tf2torch.contracts.inspection import Inspection, ModeSwitch
from tf2torch.contracts.options import Options
from tf2torch.contracts.record import Port
from tf2torch.emit.layer_table import layer_table
from tf2torch.frontend.advice import working_cuts
from tf2torch.frontend.build import choose_subject, lift
from tf2torch.frontend.endpoints import Endpoints
from tf2torch.modules.members import entries
from tf2torch.pipeline import Translation, translate
from tf2torch.reporting.quiet import import_tensorflow_quietly
from tf2torch.reporting.terminal import progress
from tf2torch.sources.checks import check_weights
from tf2torch.sources.graphs.saved_model import SignatureNeeded
from tf2torch.sources.model import TfModel
from tf2torch.sources.own.models import opened_model
from tf2torch.tfgraph.nodes import TfNode
from tf2torch.tfgraph.traits import PLACEHOLDERS


def inspect(
    source: Any,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    allow_code: bool = False,
    code: PathLike | Sequence[PathLike] = (),
) -> Inspection:
    """Describe a model as `convert` would see it, and write nothing.

    The keywords are those of `convert`. A graph that cannot be converted is described as
    far as it can be; Refusal is raised only for an unreadable file or an unknown name.
    """
    options = Options(
        inputs=(inputs,) if isinstance(inputs, str) else tuple(inputs),
        outputs=(outputs,) if isinstance(outputs, str) else tuple(outputs),
        checkpoint=None if checkpoint is None else os.fspath(checkpoint),
        signature=signature,
        tags=(
            None if tags is None else (tags,) if isinstance(tags, str) else tuple(tags)
        ),
        allow_code=allow_code,
        code=paths(code),
    )
    with contextlib.ExitStack() as stack:
        with progress("Reading the model"):
            import_tensorflow_quietly()
            try:
                model = stack.enter_context(opened_model(source, options))
            except SignatureNeeded as choice:
                options = dataclasses.replace(options, signature=choice.keys[0])
                model = stack.enter_context(opened_model(source, options))
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        return _inspection(model, options, path)


def _inspection(model: TfModel, options: Options, path: str | None) -> Inspection:
    functions = model.graph.library.function
    basics = Inspection(
        source=path or f"a {model.format}",
        format=model.format,
        written_by=model.written_by,
        nodes=len(model.graph.node) + sum(len(each.node_def) for each in functions),
        signatures=list(model.signature_keys),
        signature=(
            model.signature.key if model.signature and model.signature_keys else None
        ),
    )
    with progress("Finding the layers"):
        try:
            translation = _with_stubs(model, options)
        except BadRequest:
            raise
        except Refusal as refusal:
            return dataclasses.replace(
                basics,
                inputs=_placeholders(model),
                notes=model.notes,
                obstacle=str(refusal),
            )
        return _described(basics, translation, options, path)


def _with_stubs(model: TfModel, options: Options) -> Translation:
    return translate(model, dataclasses.replace(options, allow_unsupported=True))


def _described(
    basics: Inspection, translation: Translation, options: Options, path: str | None
) -> Inspection:
    description, lifted = Description(translation), translation.lifted
    model, notes = lifted.subject.model, []
    if lifted.problems:
        options, translation = _way_forward(translation, options)
    try:
        check_weights(model, translation.variable_nodes())
    except Refusal as refusal:
        notes.append(str(refusal))
        options = dataclasses.replace(options, no_weights=True, checkpoint=None)
    names = [port.name for port in description.inputs]
    body, split = description.translation.body, description.translation.split
    raws = split.raws if split else {}
    return dataclasses.replace(
        basics,
        inputs=description.inputs,
        raw_inputs=[raw.port(name) for name, raw in raws.items()],
        outputs=description.outputs,
        mode_switches=list(_mode_switches(lifted.subject.endpoints)),
        modes=description.translation.modes,
        layers=layer_table(body, names, description.shape),
        trainable=_trainable(description.translation),
        unsupported=lifted.problems,
        candidates=lifted.subject.endpoints.candidates,
        notes=[*model.notes, *description.endpoints.notes, *lifted.graph.notes, *notes],
        command=None if path is None else _command(path, options),
    )


def _way_forward(
    translation: Translation, options: Options
) -> tuple[Options, Translation]:
    """A cut that leaves out what is unsupported and none of the layers, or else stubs."""
    model = translation.lifted.subject.model
    lifted = lift(choose_subject(model, options))  # the translation's is folded by now
    for cut in working_cuts(lifted, options):
        return cut, translate(model, cut)
    return dataclasses.replace(options, allow_unsupported=True), translation


def _trainable(translation: Translation) -> int:
    return sum(each.weight.size for each in entries(translation.body) if each.trainable)


def _mode_switches(endpoints: Endpoints) -> Iterator[ModeSwitch]:
    for tensor, holds in endpoints.flags.items():
        yield ModeSwitch(str(tensor), "self.training" if holds else "not self.training")
    for tensor, feed in endpoints.dropout_feeds.items():
        role = "keep probability" if feed.keeps else "rate"
        yield ModeSwitch(str(tensor), f"nn.Dropout; --set gives its {role} in training")


def _placeholders(model: TfModel) -> list[Port]:
    """The inputs that a graph declares, for one that is too broken to follow."""
    ports = []
    for proto in model.graph.node:
        if proto.op in PLACEHOLDERS:
            attrs = TfNode(proto.name, proto.op, [], proto=proto).attrs
            tensor, shape = f"{proto.name}:0", attrs.get("shape")
            sizes = list(shape) if isinstance(shape, tuple) else None
            ports.append(
                Port(proto.name, tensor, tensor, None, str(attrs.get("dtype")), sizes)
            )
    return ports


def _command(path: str, options: Options) -> str:
    words = [
        "tf2torch",
        "convert",
        f"./{path}" if path.startswith("-") else path,
        "-o",
        "net.py",
    ]
    defaults = Options()
    for name, value in vars(options).items():
        if value != getattr(defaults, name):
            words.append(f"--{name.replace('_', '-')}")
            words += (
                [value] if isinstance(value, str) else [] if value is True else value
            )
    return shlex.join(words)
