"""Find the models under a folder by their names, without opening TensorFlow."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_SAVED_MODEL = {"saved_model.pb", "saved_model.pbtxt"}
_UNZIPPED_KERAS = {"config.json", "model.weights.h5"}
_WHOLE_MODELS = (".keras", ".tflite", ".lite", ".task")
_HDF5 = (".h5", ".hdf5", ".hd5")
_GRAPHS = (".pb", ".bytes")
_CHECKPOINT_FILE = re.compile(r"(.*)(\.meta|\.index)")
_STEP = re.compile(r"\d+(\.\d+)?")
# How the files that share their suffix with much else begin.
_ARCHITECTURE = re.compile(
    rb'"(class_name|modelTopology|weightsManifest)\\?"\s*:|"format"\s*:\s*"\w+-model"'
)
_WEB = re.compile(rb'"(modelTopology|weightsManifest)"')
_TEXT_GRAPH = re.compile(rb"^\W*(node|graph_def|meta_info_def)\s*[{:]", re.MULTILINE)


def find_models(folder: Path, skipped: Path) -> list[Path]:
    """Each model once, as the path that `convert` takes. Nothing under `skipped` counts."""
    models = []
    for place, folders, names in os.walk(folder):
        here = Path(place)
        files = sorted(
            n for n in names if not n.startswith("._") and (here / n).is_file()
        )
        own: tuple[str, ...] = ()
        if _SAVED_MODEL.intersection(files) or _UNZIPPED_KERAS.issubset(files):
            models.append(here)
            own = ("variables", "assets", "assets.extra")
            taken = {
                *_SAVED_MODEL,
                *_UNZIPPED_KERAS,
                "keras_metadata.pb",
                "fingerprint.pb",
            }
            files = [name for name in files if name not in taken]
        models += _in_folder(here, files)
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".")
            and name not in own
            and (here / name).resolve() != skipped.resolve()
        )
    return models


def _in_folder(folder: Path, names: list[str]) -> list[Path]:
    files = [folder / name for name in names]
    checkpoints = list(_latest_checkpoints(folder, names))
    architectures = [
        file for file in files if file.suffix == ".json" and _holds(file, _ARCHITECTURE)
    ]
    # Authors often save the architecture once more, beside a file that is whole.
    whole = {f.stem for f in files if f.suffix in _HDF5 and not _is_weights_only(f)}
    architectures = [
        file for file in architectures if file.stem not in whole or _holds(file, _WEB)
    ]
    models = [*checkpoints, *architectures]
    for file in files:
        suffix = file.suffix.lower()
        if suffix in _HDF5:
            is_model = not (architectures and _is_weights_only(file))
        elif suffix == ".pbtxt":
            is_model = (
                _holds(file, _TEXT_GRAPH) and file.with_suffix(".pb") not in files
            )
        else:
            is_model = suffix in _WHOLE_MODELS or suffix in _GRAPHS
        # An Estimator writes its graph once more, as text, beside its checkpoints.
        if is_model and not (checkpoints and file.name == "graph.pbtxt"):
            models.append(file)
    return sorted(models)


def _latest_checkpoints(folder: Path, names: list[str]) -> Iterator[Path]:
    """Of the checkpoints whose names differ only in numbers, the last that has weights."""
    series: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for found in filter(None, map(_CHECKPOINT_FILE.fullmatch, names)):
        series[_series_name(found[1])][found[1]].add(found[2])
    weighted = {name.partition(".data-")[0] for name in names}
    with_weights = {
        name for name, stems in series.items() if weighted.intersection(stems)
    }
    for name, stems in series.items():
        stem = max(stems, key=lambda s: (s in weighted, _numbers(s), s))
        if name in with_weights or not with_weights:
            yield folder / f"{stem}{'.meta' if '.meta' in stems[stem] else '.index'}"


def _series_name(stem: str) -> str:
    """A saver puts the step last, after a hyphen. Authors also write `epoch_12`."""
    stem = re.sub(r"(?i)(epoch|step|iter\w*|loss|acc\w*)[-_=]?[\d.]*\d", r"\1", stem)
    return re.sub(r"-\d+(?=(\.ckpt)?$)", "", stem)


def _numbers(stem: str) -> list[float]:
    return [float(found[0]) for found in _STEP.finditer(stem)]


def _holds(file: Path, start: re.Pattern[bytes]) -> bool:
    try:
        with file.open("rb") as stream:
            return bool(start.search(stream.read(4096)))
    except OSError:
        return True  # so that the summary lists it, with the reason


def _is_weights_only(file: Path) -> bool:
    import h5py

    try:
        with h5py.File(file, "r") as contents:
            return "model_config" not in contents.attrs
    except OSError:
        return False


def folder_names(models: list[Path], root: Path, reserved: set[str]) -> list[str]:
    """A folder for each model, which mirrors where it lies under `root`."""
    taken = {name.casefold() for name in reserved}
    names: list[str] = []
    for model in models:
        path = model.relative_to(root) if model != root else Path(root.resolve().name)
        stem = model.name if model.is_dir() else model.stem
        if model.suffix in (".meta", ".index") or model.name in (".meta", ".index"):
            stem = _series_name(model.name.rpartition(".")[0]).removesuffix(".ckpt")
        plain = (
            path.parent / (stem.strip(". ") or path.name.strip(".") or "model")
        ).as_posix()
        choices = [plain, f"{plain}_{model.suffix[1:]}"]
        name = next((each for each in choices if each.casefold() not in taken), None)
        names.append(name or f"{plain}_{len(names) + 1}")
        taken.add(names[-1].casefold())
    return names
