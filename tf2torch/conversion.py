"""`tf2torch.convert`: read, translate, write and verify."""

from __future__ import annotations

import dataclasses
import importlib.util
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tf2torch.description import Description
from tf2torch.emit.layer_table import layer_table
from tf2torch.emit.members import Entry, entries
from tf2torch.emit.module import Provenance, module_source
from tf2torch.emit.names import camel_case, global_names
from tf2torch.emit.weight_script import recipe_text, weight_script
from tf2torch.errors import Refusal
from tf2torch.frontend.build import Lifted
from tf2torch.options import Options
from tf2torch.output_files import check_targets, transaction
from tf2torch.pipeline import translate
from tf2torch.quiet import import_tensorflow_quietly
from tf2torch.reporting.html_report import html_report
from tf2torch.reporting.json_report import json_report
from tf2torch.reporting.terminal import progress
from tf2torch.results import Conversion, WeightEntry
from tf2torch.sources.checks import check_weights
from tf2torch.sources.load import load_model
from tf2torch.verification.compare import verify_module

PathLike = str | os.PathLike[str]
_REPORTS = {".json": json_report, ".html": html_report}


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
    report: PathLike | None = None,
    verify: bool = True,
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
    )
    return _convert(
        source, Targets.of(output, weights, report, options), options, verify, force
    )


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


@dataclasses.dataclass(frozen=True)
class Targets:
    """The files that a conversion writes."""

    module: Path
    script: Path
    weights: Path | None
    report: Path | None

    @staticmethod
    def of(
        output: PathLike,
        weights: PathLike | None,
        report: PathLike | None,
        options: Options,
    ) -> Targets:
        module = Path(output)
        if module.suffix != ".py":
            raise Refusal(
                f"-o {module}: name the Python file to write, such as net.py."
            )
        if report is not None and Path(report).suffix not in _REPORTS:
            raise Refusal(f"--report {report}: the name must end in .json or .html.")
        if weights is not None and options.no_weights:
            raise Refusal(
                "--weights names a file that --no-weights does not write. Give one."
            )
        weights = module.with_suffix(".pt") if weights is None else Path(weights)
        if weights.suffix == ".safetensors" and not importlib.util.find_spec(
            "safetensors"
        ):
            raise Refusal(f"Writing {weights} needs a package: pip install safetensors")
        script = module.with_name(f"{module.stem}_weights.py")
        return Targets(
            module,
            script,
            None if options.no_weights else weights,
            None if report is None else Path(report),
        )

    @property
    def all(self) -> list[Path]:
        return [path for path in vars(self).values() if path is not None]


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
    source: Any, targets: Targets, options: Options, verify: bool, force: bool
) -> Conversion:
    class_name = _class_name(options, targets.module)
    named = [Path(source)] if isinstance(source, str | os.PathLike) else []
    check_targets(targets.all, named, force)
    with progress("Reading the model"):
        import_tensorflow_quietly()
        model = load_model(source, options)
    check_targets(targets.all, model.files, force)
    origin = model.path.name if model.path else f"a {model.format}"

    with progress("Converting"):
        translation = translate(model, options)
        description, stored = Description(translation), entries(translation.body)
        weights = (
            targets.weights
            and Path(os.path.relpath(targets.weights, targets.module.parent)).as_posix()
        )
        record = description.record(class_name, weights, options)
        layers = layer_table(
            translation.body, [port.name for port in record.inputs], description.shape
        )
        module = module_source(
            translation.body,
            record,
            Provenance(origin, model.written_by, description.remarks()),
        )
        script = weight_script(targets.script.name, model, stored, record, layers)

    with transaction() as files:
        if targets.weights:
            with progress("Converting the weights"):
                _check_variables(translation.lifted, stored)
                source_arrays = ChainMap(model.weights or {}, translation.lifted.constants)  # type: ignore[arg-type]
                files.write(
                    targets.weights,
                    lambda path: _save_weights(script, source_arrays, path),
                )
        files.write_text(targets.module, module)
        files.write_text(targets.script, script)
        with progress("Comparing with TensorFlow"):
            verification = verify_module(model, targets.module) if verify else None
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
            notes=description.notes(),
            differences=description.differences(),
            verification=verification,
        )
        if targets.report:
            files.write_text(
                targets.report, _REPORTS[targets.report.suffix](conversion)
            )
    return conversion


def _check_variables(lifted: Lifted, stored: Sequence[Entry]) -> None:
    sources = (source for entry in stored for source in entry.weight.sources)
    keys = {source.arguments[0] for source in sources if source.step == "variable"}
    check_weights(lifted.subject.model, [lifted.variable_nodes[key] for key in keys])


def _save_weights(script: str, arrays: Mapping[str, Any], path: Path) -> None:
    """Run the weight script's own code, so that it and the saved weights cannot disagree."""
    scope: dict[str, Any] = {"__name__": "weight_script"}
    exec(compile(script, "weight script", "exec", dont_inherit=True), scope)
    scope["save_state"](scope["to_torch"](scope["WEIGHTS"], arrays), path)


def _weight_entry(entry: Entry) -> WeightEntry:
    weight = entry.weight
    names = [source.arguments[0] for source in weight.sources]
    return WeightEntry(
        entry.key, names, recipe_text(weight)[:400], list(weight.shape), entry.trainable
    )
