"""`tf2torch.convert`: read, translate, write and verify."""

from __future__ import annotations

import dataclasses
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tf2torch.api.description import Description
from tf2torch.api.edits import digest, keep_edited
from tf2torch.api.output_files import Transaction, check_targets, transaction
from tf2torch.api.targets import REPORTS, PathLike, Targets, paths
from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.contracts.results import Conversion, WeightEntry
from tf2torch.emit.layer_table import layer_table
from tf2torch.emit.members import StoredTensor, entries
from tf2torch.emit.module import Provenance, module_source
from tf2torch.emit.names import camel_case, global_names
from tf2torch.emit.weight_script import recipe_text, weight_script
from tf2torch.pipeline import Translation, translate
from tf2torch.reporting.quiet import import_tensorflow_quietly
from tf2torch.reporting.terminal import progress
from tf2torch.sources.checks import check_weights
from tf2torch.sources.load import load_model
from tf2torch.training.write.trainer import TrainerPort, port_training
from tf2torch.verification.compare import verify_module


def convert(
    source: Any,
    output: PathLike,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    checkpoint: PathLike | None = None,
    signature: str | None = None,
    tags: Sequence[str] | None = None,
    ema: bool = False,
    training_flag: str | None = None,
    set: Mapping[str, object] | None = None,
    io_layout: Literal["torch", "tf"] = "torch",
    class_name: str | None = None,
    weights: PathLike | None = None,
    no_weights: bool = False,
    training: bool = False,
    loss: str | None = None,
    for_inference: bool = False,
    flat: bool = False,
    allow_unsupported: bool = False,
    allow_code: bool = False,
    code: PathLike | Sequence[PathLike] = (),
    style: Literal["compact", "authored"] = "compact",
    report: PathLike | None = None,
    verify: bool = True,
    data: PathLike | None = None,
    force: bool = False,
) -> Conversion:
    """Write the module `output`, its weight script and its weights, then verify them.

    `source` is a path, a GraphDef, a concrete function or a Keras model. The keywords are
    the flags of `tf2torch convert`. Raises Refusal, having written nothing, if the model
    cannot be converted exactly. A result that differs from TensorFlow is not raised: see
    `.verification.status`.
    """
    options = Options(
        inputs=_names(inputs),
        outputs=_names(outputs),
        checkpoint=None if checkpoint is None else os.fspath(checkpoint),
        signature=signature,
        tags=None if tags is None else _names(tags),
        ema=ema,
        training_flag=training_flag,
        set={name: str(value) for name, value in (set or {}).items()},
        io_layout=io_layout,
        class_name=class_name,
        no_weights=no_weights,
        training=training or loss is not None,
        loss=loss,
        for_inference=for_inference,
        flat=flat,
        allow_unsupported=allow_unsupported,
        allow_code=allow_code,
        code=paths(code),
        style=style,
    )
    if style not in ("compact", "authored"):
        raise Refusal(f"--style is compact or authored, and not {style!r}.")
    if options.training and for_inference:
        raise Refusal(
            "--for-inference gives up the trainability that --training needs. Give one."
        )
    if data is not None and not verify:
        raise Refusal("--data is for the comparison that --no-verify skips. Give one.")
    targets = Targets.of(output, weights, report, options)
    return _convert(
        source, targets, options, verify, None if data is None else Path(data), force
    )


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _class_name(options: Options, module: Path) -> str:
    name = options.class_name
    if name is None:
        name = camel_case(module.stem)
        return f"{name}Net" if name in global_names() else name
    if not (name.isidentifier() and name.isascii()) or name in global_names():
        raise Refusal(
            f"--class-name {name!r} is no usable name. Try one such as SegNet."
        )
    return name


def _convert(
    source: Any,
    targets: Targets,
    options: Options,
    verify: bool,
    data: Path | None,
    force: bool,
) -> Conversion:
    class_name = _class_name(options, targets.module)
    named = [Path(source)] if isinstance(source, str | os.PathLike) else []
    check_targets(targets.all, [*named, *filter(None, [data])], force)
    with progress("Reading the model"):
        import_tensorflow_quietly()
        model = load_model(source, options)
    check_targets(targets.all, model.files, force)
    origin = model.path.name if model.path else f"a {model.format}"

    with progress("Converting"):
        translation = translate(model, options)
        description, stored = Description(translation), entries(translation.body)
        record = description.record(
            class_name,
            targets.beside_module(targets.weights),
            dataclasses.replace(options, code=()),
        )
        notes, differences, trainer = (
            description.notes(),
            description.differences(),
            None,
        )
        if translation.plan:
            state = targets.beside_module(targets.trainer_state)
            trainer = port_training(translation.plan, record, stored, state)
            record = dataclasses.replace(record, training_inputs=trainer.inputs)
            notes += trainer.notes
            differences += trainer.differences
        layers = layer_table(
            translation.body, [port.name for port in record.inputs], description.shape
        )
        module = module_source(
            translation.body,
            record,
            Provenance(origin, model.written_by, description.remarks()),
        )
        sources = {targets.module: module}
        if trainer and targets.trainer:
            sources[targets.trainer] = trainer.source
        digests = {path.name: digest(text) for path, text in sources.items()}
        record = dataclasses.replace(record, digests=digests)
        script = weight_script(targets.script.name, model, stored, record, layers)

    with transaction(force) as files:
        if targets.weights:
            with progress("Converting the weights"):
                _write_weights(files, targets, translation, script, trainer)
        for path, text in {**sources, targets.script: script}.items():
            files.write_text(path, text)
        with progress("Comparing with TensorFlow"):
            verification = (
                verify_module(
                    model,
                    files.staged(targets.module),
                    weights=targets.weights and files.staged(targets.weights),
                    data=data,
                )
                if verify
                else None
            )
        notes += targets.warnings() + keep_edited(files, targets.module, sources)
        conversion = Conversion(
            source=str(model.path or origin),
            format=model.format,
            written_by=model.written_by,
            class_name=class_name,
            files=targets.all,
            inputs=record.inputs,
            outputs=record.outputs,
            training_inputs=record.training_inputs,
            weights=[_weight_entry(entry) for entry in stored],
            layers=layers,
            notes=notes,
            differences=differences,
            verification=verification,
            training_steps=record.training_steps,
            source_files=list(model.files),
        )
        if targets.report:
            files.write_text(targets.report, REPORTS[targets.report.suffix](conversion))
    return conversion


def _definitions_of(script: str) -> dict[str, Any]:
    """Run the weight script's own code, so that it and the saved weights cannot disagree."""
    scope: dict[str, Any] = {"__name__": "weight_script"}
    exec(compile(script, "weight script", "exec", dont_inherit=True), scope)
    return scope


def _write_weights(
    files: Transaction,
    targets: Targets,
    translation: Translation,
    script: str,
    trainer: TrainerPort | None,
) -> None:
    assert targets.weights is not None
    model, scope = translation.lifted.subject.model, _definitions_of(script)
    check_weights(model, translation.variable_nodes())
    arrays: Mapping[str, Any] = ChainMap(model.weights or {}, translation.lifted.constants)  # type: ignore[arg-type]
    recipes, save = scope["WEIGHTS"], scope["save_state"]
    files.write(
        targets.weights, lambda path: save(scope["to_torch"](recipes, arrays), path)
    )
    if trainer and targets.trainer_state:
        files.write(
            targets.trainer_state, lambda path: save(trainer.state(recipes), path)
        )


def _weight_entry(entry: StoredTensor) -> WeightEntry:
    weight = entry.weight
    names = [source.arguments[0] for source in weight.sources]
    return WeightEntry(
        entry.key, names, recipe_text(weight)[:400], list(weight.shape), entry.trainable
    )
