"""`tf2torch.convert`: read, translate, write and verify."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from tf2torch.api.edits import keep_edited
from tf2torch.api.generation import Generated
from tf2torch.api.output_files import check_targets, transaction
from tf2torch.api.targets import REPORTS, PathLike, Targets, paths
from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.contracts.results import Conversion
from tf2torch.emit.names import global_names
from tf2torch.modules.names import camel_case
from tf2torch.reporting.quiet import import_tensorflow_quietly
from tf2torch.reporting.terminal import progress
from tf2torch.sources.own.models import opened_model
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
    time_limit: float | None = None,
    force: bool = False,
) -> Conversion:
    """Write the module `output`, its weight script and its weights, then verify them.

    `source` is a path, "FILE.py:FUNCTION", a GraphDef, a concrete function or a Keras
    model. The keywords are the flags of `tf2torch convert`. Raises Refusal, having written
    nothing, if the model cannot be converted exactly. A result that differs from
    TensorFlow is not raised: see `.verification.status`.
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
    if time_limit is not None and not time_limit > 0:
        raise Refusal("--time-limit must be above 0.")
    targets = Targets.of(output, weights, report, options)
    class_name = _class_name(options, targets.module)
    named = [
        Path(each) for each in (source, data) if isinstance(each, str | os.PathLike)
    ]
    check_targets(targets.all, [*named, *map(Path, options.code)], force)
    with contextlib.ExitStack() as stack:
        with progress("Reading the model"):
            import_tensorflow_quietly()
            model = stack.enter_context(opened_model(source, options))
        check_targets(targets.all, model.files, force)
        with progress("Converting"):
            generated = Generated(model, options, targets, class_name)
        with transaction(force) as files:
            with progress("Converting the weights"):
                generated.write(files)
            verification = None
            if verify:
                with progress("Comparing with TensorFlow"):
                    verification = verify_module(
                        model,
                        files.staged(targets.module),
                        weights=targets.weights and files.staged(targets.weights),
                        data=None if data is None else Path(data),
                        seconds=time_limit,
                    )
            kept = keep_edited(files, targets.module, generated.sources)
            conversion = generated.result(verification, targets.warnings() + kept)
            if model.path is None and isinstance(source, str | os.PathLike):
                conversion = dataclasses.replace(conversion, source=os.fspath(source))
            if targets.report:
                files.write_text(
                    targets.report, REPORTS[targets.report.suffix](conversion)
                )
    return conversion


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
