"""Read the variables of a checkpoint or a SavedModel."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf2torch.templates.weights.lazy import LazyArrays


def is_checkpoint_table(file: Path) -> bool:
    """Whether this is a checkpoint's index, or a whole checkpoint of the V1 format."""
    if not file.is_file() or file.stat().st_size < 8:
        return False
    with file.open("rb") as stream:
        stream.seek(-8, 2)
        return stream.read() == bytes.fromhex("57fb808b247547db")


def checkpoint_stem(file: Path) -> str:
    """The name that the files of one checkpoint share."""
    return re.sub(r"\.index$|\.meta$|(\.data)?-[\d?]{5}-of-\d{5}$", "", file.name)


def find_checkpoint(path: str | Path) -> Path:
    """The prefix of the checkpoint that a prefix, a file or a folder stands for.

    A checkpoint saved as "folder/" has no name, so its ".index" file stands for it.
    """
    path = Path(path)
    is_folder = path.is_dir() and not (path.parent / f"{path.name}.index").is_file()
    is_folder |= not path.name
    if not is_folder and not path.parent.is_dir():
        raise ValueError(f"{path} does not exist.")
    folder = path if is_folder else path.parent
    tables = [
        f for f in folder.iterdir() if f.suffix == ".index" or is_checkpoint_table(f)
    ]
    stems = {checkpoint_stem(file) or ".index" for file in tables}
    if not is_folder and (stem := checkpoint_stem(path) or ".index") in stems:
        return folder / stem
    # A graph may be named differently from its weights. Anything else must match.
    is_graph = path.is_file() and path.name.endswith(".meta")
    if not stems or not (is_folder or is_graph or path.name == "checkpoint"):
        others = f" {folder} holds: {', '.join(sorted(stems))}." if stems else ""
        raise ValueError(
            f"There is no checkpoint (.index and .data) at {path}.{others}"
        )
    # The state file often names another machine's folder, or a step that is gone.
    state = folder / "checkpoint"
    text = state.read_text(errors="replace") if state.is_file() else ""
    named = re.search(
        r'^model_checkpoint_path: *"(?:.*[/\\])?(.*)"', text, re.MULTILINE
    )
    if named and (stem := named[1] or ".index") in stems:
        return folder / stem
    if len({re.sub(r"\d+", "", stem) for stem in stems}) > 1:
        raise ValueError(
            f"Name one checkpoint of {folder}: {', '.join(sorted(stems))}."
        )
    return folder / max(stems, key=lambda s: [int(n) for n in re.findall(r"\d+", s)])


def checkpoint_prefix(path: str | Path) -> str:
    """The prefix as TensorFlow takes it."""
    found = find_checkpoint(path)
    return f"{found.parent}/" if found.name == ".index" else str(found)


def read_checkpoint(path: str | Path) -> Mapping[str, Any]:
    """The variables of a checkpoint, given by its prefix, any of its files or its folder."""
    prefix = checkpoint_prefix(path)
    if "[" in prefix:
        raise ValueError(f"TensorFlow reads the [ in {prefix} as a pattern. Rename it.")
    if not Path(prefix + ".index").exists() and not Path(prefix).exists():
        prefix += "-?????-of-?????"  # the shards of a V1 checkpoint
    advice = "One of its files is missing, cut short or damaged: copy it again"
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        dtypes = reader.get_variable_to_dtype_map()
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise ValueError(f"Cannot open {prefix}. {advice} ({error}).") from None

    def read(name: str) -> Any:
        dtype = dtypes[name].as_numpy_dtype
        try:
            if Path(prefix + ".index").exists():
                return np.asarray(reader.get_tensor(name), dtype)
            # Only the op joins the parts of a partitioned variable in a V1 checkpoint.
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                restored = tf.raw_ops.RestoreV2(
                    prefix=prefix,
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[dtypes[name]],
                )
                return np.asarray(session.run(restored[0]), dtype)
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise ValueError(
                f"Cannot read {name!r} from {prefix}. {advice} ({error})."
            ) from None

    return LazyArrays(dtypes, read)


def saved_model_variables(path: str | Path) -> Path:
    """The folder of a SavedModel's checkpoint. A checkpoint's own path stays as it is."""
    path = Path(path)
    variables = (path.parent if path.is_file() else path) / "variables"
    return variables if variables.is_dir() and not is_checkpoint_table(path) else path


def read_saved_model(path: str | Path) -> Mapping[str, Any]:
    """The variables of a SavedModel, or of a checkpoint of the same object."""
    return read_checkpoint(saved_model_variables(path))
