"""`tf2torch.convert_all`: convert every model under a folder."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

from tf2torch.api.conversion import convert
from tf2torch.api.folder_jobs import Finished, convert_one, import_everything
from tf2torch.api.output_files import (
    InterruptedAfterWriting,
    check_targets,
    remove_leftovers,
    transaction,
    writing,
)
from tf2torch.api.targets import PathLike, paths
from tf2torch.batch import journal
from tf2torch.batch.discovery import find_models, folder_names
from tf2torch.batch.pool import Limits, Lost, run_jobs
from tf2torch.contracts.batch import FolderConversion, ModelOutcome
from tf2torch.contracts.errors import Refusal
from tf2torch.reporting.batch import SUMMARIES

# The keywords of `convert` that can hold for many models at once.
SHARED_OPTIONS = (
    *("signature", "tags", "ema", "io_layout", "style", "flat", "class_name"),
    *("training", "for_inference", "allow_unsupported", "allow_code", "code"),
)
Progress = Callable[[ModelOutcome, int, int], None]


def convert_all(
    folder: PathLike,
    output: PathLike,
    *,
    jobs: int | None = None,
    time_limit: float = 600,
    memory_limit: float | None = None,
    force: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> FolderConversion:
    """Convert and verify each model under `folder`, into a folder of its own under `output`.

    `jobs` models run at once, each for at most `time_limit` seconds and in `memory_limit`
    gigabytes. Models that an earlier call finished are skipped, unless they have changed or
    `force` is set. `progress` gets each outcome, how many are done, and how many there are.
    Other keywords are those of `convert`, such as `style` and `training`.
    """
    if unknown := options.keys() - set(SHARED_OPTIONS):
        raise TypeError(f"convert_all() does not take {', '.join(sorted(unknown))}")
    root, out = Path(folder).absolute(), Path(output).absolute()
    limits = _limits(jobs, time_limit, memory_limit)
    sources = _sources(root, out)
    names = folder_names(sources, root, {*SUMMARIES, journal.NAME})
    models = [
        ModelOutcome(source.relative_to(root).as_posix(), name, "failed")
        for source, name in zip(sources, names)
    ]
    is_ours = (out / journal.NAME).is_file()
    check_targets([out / name for name in SUMMARIES], sources, force or is_ours)
    done: dict[str, ModelOutcome] = {}
    try:
        with contextlib.closing(
            _outcomes(root, out, models, limits, force, options)
        ) as outcomes:
            for outcome in outcomes:
                done[outcome.folder] = outcome
                if progress:
                    progress(outcome, len(done), len(models))
    except KeyboardInterrupt:
        _summarise(root, out, [done[name] for name in names if name in done])
        raise InterruptedAfterWriting(
            f"{len(done)} of {len(models)} models are done, and the same command goes on"
        ) from None
    return _summarise(root, out, [done[name] for name in names])


def _limits(jobs: int | None, seconds: float, gigabytes: float | None) -> Limits:
    jobs = (os.cpu_count() or 1) if jobs is None else jobs
    if not all(each is None or each > 0 for each in (jobs, seconds, gigabytes)):
        raise Refusal("-j, --time-limit and --memory-limit must be above 0.")
    # The imports alone take about a gigabyte.
    share = max(psutil.virtual_memory().total / 1e9 / jobs, 4)
    return Limits(jobs, seconds, gigabytes or share)


def _sources(root: Path, out: Path) -> list[Path]:
    if not root.is_dir():
        raise Refusal(f"{root} is not a folder. For one file, use `tf2torch convert`.")
    if root.resolve().is_relative_to(out.resolve()):
        raise Refusal(f"-o {out} holds the models themselves. Choose another folder.")
    if not (sources := find_models(root, out)):
        raise Refusal(f"There is no model under {root}. Check the path.")
    return sources


def _outcomes(
    root: Path,
    out: Path,
    models: Sequence[ModelOutcome],
    limits: Limits,
    force: bool,
    options: Mapping[str, Any],
) -> Generator[ModelOutcome, None, None]:
    """Those of earlier runs first, and then the others as they end."""
    earlier = journal.Journal(out, _settings(root, options))
    waiting, jobs = [], []
    threads = max(1, (os.cpu_count() or 1) // limits.jobs)
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)
    for model in models:
        if not force and (outcome := earlier.finished(model.folder, model.model)):
            yield outcome
            continue
        module = out / model.folder / "net.py"
        is_free = not any(module.parent.glob("net*.p[yt]"))
        owned = force or is_free or earlier.owns(model.folder)
        with writing(earlier.path):
            earlier.begin(model.folder, owned)
        own = {**options, "force": owned}
        waiting.append(model)
        jobs.append(
            partial(convert_one, root / model.model, module, model, threads, own)
        )
    try:
        with contextlib.closing(run_jobs(import_everything, jobs, limits)) as results:
            for position, result, seconds in results if jobs else ():
                finished = _finished(waiting[position], result)
                outcome = dataclasses.replace(
                    finished.outcome, seconds=round(seconds, 1)
                )
                with writing(earlier.path):
                    earlier.end(outcome, finished.read, finished.written)
                yield outcome
    finally:
        for model in waiting:
            remove_leftovers(out / model.folder)


def _settings(root: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """All that an outcome depends on, besides the model."""
    defaults = inspect.signature(convert).parameters
    given = {k: repr(v) for k, v in options.items() if v and v != defaults[k].default}
    files = paths(options.get("code", ()))
    return {
        "tf2torch": version("tf2torch"),
        "folder": str(root),
        "options": given,
        "code": journal.stamps(Path(file).absolute() for file in files),
    }


def _finished(model: ModelOutcome, result: Finished | Lost) -> Finished:
    if isinstance(result, Finished):
        return result
    outcome = dataclasses.replace(model, message=result.message, causes=[result.cause])
    return Finished(outcome, {}, [])


def _summarise(root: Path, out: Path, models: list[ModelOutcome]) -> FolderConversion:
    conversion = FolderConversion(root, out, models)
    with transaction(force=True) as files:
        for name, text_of in SUMMARIES.items():
            files.write_text(out / name, text_of(conversion))
    return conversion
