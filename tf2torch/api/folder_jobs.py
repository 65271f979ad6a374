"""What runs in the processes of `convert_all`."""

from __future__ import annotations

import dataclasses
import gc
import importlib
import math
import os
import pkgutil
import re
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tf2torch
from tf2torch.batch.journal import stamps
from tf2torch.contracts.batch import ModelOutcome
from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.results import Conversion
from tf2torch.reporting.quiet import import_tensorflow_quietly


@dataclass(frozen=True)
class Finished:
    outcome: ModelOutcome
    read: Mapping[str, Any]  # stamps of the files that the outcome depends on
    written: list[str]


def import_everything() -> None:
    """Once, so that no model pays for it."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    import_tensorflow_quietly()
    own = pkgutil.walk_packages(tf2torch.__path__, "tf2torch.")
    names = [each.name for each in own if not each.name.endswith("__main__")]
    for name in ("torch", "torch._dynamo", "keras", "tf_keras", "black", *names):
        importlib.import_module(name)
    gc.freeze()  # or a collection would copy every page that the fork shares
    gc.set_threshold(200_000, 20, 100)


def convert_one(
    source: Path,
    module: Path,
    blank: ModelOutcome,
    threads: int,
    options: Mapping[str, Any],
) -> Finished:
    import torch

    from tf2torch.verification.process import start_reference_process

    start_reference_process()
    torch.set_num_threads(threads)
    # What would mend a refusal, such as a missing checkpoint, lies beside the model.
    around = stamps(
        [source, source / "variables" if source.is_dir() else source.parent]
    )
    try:
        report = module.with_name("report.json")
        conversion = tf2torch.convert(source, module, report=report, **options)
    except Refusal as refusal:
        causes = list(refusal.causes) or [_likeness(str(refusal), source)]
        outcome = dataclasses.replace(
            blank, result="refused", message=str(refusal), causes=causes
        )
        return Finished(outcome, around, [])
    except Exception as error:
        cause = traceback.format_exception_only(error)[-1].strip()[:500]
        message = f"It was stopped by an error that tf2torch did not foresee: {cause}"
        outcome = dataclasses.replace(blank, message=message, causes=["a crash"])
        return Finished(outcome, around, [])
    read = stamps([source, *conversion.source_files])
    return Finished(
        _outcome(conversion, blank), read, [f.name for f in conversion.files]
    )


def _outcome(conversion: Conversion, blank: ModelOutcome) -> ModelOutcome:
    verification = conversion.verification
    assert verification is not None
    errors = [each.error for each in verification.outputs if each.error is not None]
    causes = {
        "verified": [],
        "differs": ["a result that differs from TensorFlow's"],
        "not verified": [_likeness(verification.reason, Path(conversion.source))],
    }
    return dataclasses.replace(
        blank,
        result=verification.status,
        message=verification.reason,
        causes=causes[verification.status],
        format=conversion.format,
        error=max(errors, default=None),
        parameters=sum(math.prod(weight.shape) for weight in conversion.weights),
        lines=conversion.files[0].read_bytes().count(b"\n"),
    )


def _likeness(message: str, source: Path) -> str:
    """A message's first sentence, less the paths, names and numbers of one model."""
    sentence = re.split(r"(?<=\w)\.\s|\n", message.replace(str(source), "the file"))[0]
    particular = (
        rf"{re.escape(str(source.parent))}\S*|(?<!\w)'[^']*'|\(.*?\)|\b\d[\d,.]*\b"
    )
    return re.sub(particular, "...", sentence).rstrip(".:")[:200]
