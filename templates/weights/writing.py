"""Write weights back into a checkpoint or a SavedModel."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf2torch.templates.weights.reading import (
    checkpoint_prefix,
    find_checkpoint,
    read_checkpoint,
    saved_model_variables,
)
from tf2torch.templates.weights.writing_files import fitted, staging_folder


def save_checkpoint(source: Path, values: Mapping[str, Any], prefix: Path) -> None:
    """Save every variable of the checkpoint at `source`, with `values` in their place."""
    saved = read_checkpoint(source)
    arrays = {**saved, **{key: fitted(key, saved, values) for key in values}}
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=[tf.constant(array) for array in arrays.values()],
    )


def write_checkpoint(
    source: str | Path, values: Mapping[str, Any], out: str | Path
) -> None:
    """Write a checkpoint with the prefix `out`, and a copy of the source's .meta file."""
    prefix, out = find_checkpoint(source), Path(out)
    if out.exists():
        raise ValueError(f"{out} exists. Give a new prefix, such as tuned/model.ckpt.")
    graphs = [Path(f"{checkpoint_prefix(prefix)}.meta"), Path(source)]
    with staging_folder(out.parent) as folder:
        save_checkpoint(prefix, values, folder / out.name)
        if graph := next(
            (f for f in graphs if f.name.endswith(".meta") and f.is_file()), None
        ):
            shutil.copyfile(graph, folder / f"{out.name}.meta")


def write_saved_model(
    source: str | Path, values: Mapping[str, Any], out: str | Path
) -> None:
    """Copy the SavedModel to the folder `out`, with new variables."""
    prefix, out = find_checkpoint(saved_model_variables(source)), Path(out)
    model = prefix.absolute().parent.parent
    if not any(model.glob("saved_model.pb*")):
        return write_checkpoint(prefix, values, out)
    # The fingerprint vouches for the old variables, and TensorFlow loads without one.
    files = [
        f for f in model.glob("*.pb*") if f.name != "fingerprint.pb" and f.is_file()
    ]
    files += [f for f in model.glob("assets*/**/*") if f.is_file()]
    with staging_folder(out.parent) as folder:
        for file in files:
            copy = folder / out.name / file.relative_to(model)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        save_checkpoint(prefix, values, folder / out.name / "variables" / "variables")
    return None
