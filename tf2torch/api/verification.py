"""`tf2torch.verify`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf2torch.api.targets import paths
from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.verification import Verification
from tf2torch.reporting.quiet import import_tensorflow_quietly
from tf2torch.reporting.terminal import progress
from tf2torch.sources.checks import check_weights
from tf2torch.sources.own.models import opened_model
from tf2torch.verification.compare import verify_module
from tf2torch.verification.generated import Script

PathLike = str | os.PathLike[str]


def verify(
    source: Any,
    module: PathLike,
    *,
    weights: PathLike | None = None,
    checkpoint: PathLike | None = None,
    data: PathLike | None = None,
    train: bool = False,
    code: PathLike | Sequence[PathLike] = (),
    time_limit: float | None = None,
) -> Verification:
    """Compare a generated module, edited or not, with TensorFlow running `source`.

    `weights` and `checkpoint` replace the files that the conversion wrote and read.
    `data` is an .npz file of real inputs. `train` also compares train-mode outputs,
    moving statistics, gradients and dropout. `code` names Python files of
    your own, which are run. `time_limit` is in seconds.
    """
    module_path = Path(module)
    if not module_path.is_file():
        raise Refusal(
            f"There is no file {module_path}. Name the module that `tf2torch convert` wrote."
        )
    script = Script(module_path)
    # Only the caller may name code to run, and never the record.
    options = dataclasses.replace(script.options, code=paths(code))
    if checkpoint is not None:
        options = dataclasses.replace(
            options, checkpoint=os.fspath(checkpoint), no_weights=False
        )
    with contextlib.ExitStack() as stack:
        with progress("Reading the model"):
            import_tensorflow_quietly()
            model = stack.enter_context(opened_model(source, options))
            if not options.no_weights:
                keys = script.sources()
                check_weights(
                    model, [n for n, v in model.variables.items() if v.key in keys]
                )
        with progress("Comparing with TensorFlow"):
            return verify_module(
                model,
                module_path,
                weights=None if weights is None else Path(weights),
                train=train,
                seconds=time_limit,
                data=None if data is None else Path(data),
            )
