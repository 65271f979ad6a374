"""Tell from its content what a path holds, and find the file that has the graph."""

from __future__ import annotations

import difflib
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.keras.beside import (
    architectures_beside,
    is_architecture,
    is_shard_index,
)
from tf2torch.sources.tfjs.recognise import is_tfjs
from tf2torch.sources.tflite.recognise import is_tflite

_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_WANTED = "a GraphDef, a MetaGraph with its checkpoint, a SavedModel, a Keras file, or a TensorFlow Lite or TensorFlow.js model"
_ORIGINAL = "Give the TensorFlow model that it was made from."
_UNPACK = "Unpack it, and give the model inside."

# How a file starts, what that makes it, and what to do about it.
_FOREIGN = (
    (rb"\s*\Z", "empty", "Download or copy it again."),
    (rb"\x08[\x03-\x14][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", _ORIGINAL),
    (
        rb"version https://git-lfs",
        "a Git LFS pointer",
        "Fetch the model itself with `git lfs pull`.",
    ),
    (
        rb"(\.\./)*(\.git|)/annex/objects/",
        "a git-annex pointer",
        "Fetch the model itself with `git annex get`.",
    ),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)",
        "an HTML page",
        "Download the raw file, not the page that shows it.",
    ),
    (
        rb"(\xef\xbb\xbf)?\s*\{\s*\"",
        "a JSON file",
        f"Give {_WANTED}.",
    ),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text", "Save it as UTF-8."),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar", "an archive", _UNPACK),
    (rb"\x80[\x02-\x05]", "a Python pickle", f"Give {_WANTED}."),
    (rb"\x93NUMPY", "a NumPy array", f"Give {_WANTED}."),
    (rb'.{8}\{"', "a safetensors file", f"Give {_WANTED}."),
    (
        rb".{12}\t.{8}\x1a.brain\.Event",
        "a TensorBoard log",
        "Give the .meta file or the graph.pbtxt that was written with it.",
    ),
)

_NO_GRAPH = """\
{prefix} is a checkpoint with no graph: it holds weights, but not the network. \
Build the model with its own code, restore the checkpoint, and export both:
  TensorFlow 1: tf.train.export_meta_graph("model.meta"), then convert model.meta with --checkpoint
  TensorFlow 2: tf.saved_model.save(model, "export"), or model.save("model.keras")
If you have the graph in another file, convert that file with --checkpoint {prefix}"""


@dataclass(frozen=True)
class Located:
    """The file that describes the network."""

    kind: Literal["proto", "keras", "tflite", "tfjs"]
    file: Path
    checkpoint: Path | None = None  # where the path given was a checkpoint's


def locate(path: Path) -> Located:
    from tf2torch.templates.weights.reading import checkpoint_stem, is_checkpoint_table

    if path.is_dir():
        return _locate_in_folder(path)
    if not path.exists():
        return _locate_by_prefix(path)
    if not path.is_file():
        raise Refusal(f"{path} is not a regular file. Give {_WANTED}.")
    # A data shard is raw numbers, which can start like anything.
    if re.search(r"\.data-\d+-of-\d+$", path.name) or is_checkpoint_table(path):
        return _locate_checkpoint(path)
    if is_tflite(path):
        return Located("tflite", path)
    if is_tfjs(path):
        return Located("tfjs", path)
    head = _head(path)
    if head.startswith(_HDF5_MAGIC) or is_architecture(path) or is_shard_index(path):
        return Located("keras", path)
    if head.startswith(b"PK\x03\x04"):
        return _locate_archive(path)
    if head.lstrip().startswith((b"model_checkpoint_path", b"all_model_checkpoint")):
        return _locate_checkpoint(path.parent)
    refuse_foreign(path)
    if path.suffix == ".index" and any(path.parent.glob("*.data-*")):
        return _locate_checkpoint(path.with_name(checkpoint_stem(path)))
    if path.name in ("keras_metadata.pb", "fingerprint.pb", "tfhub_module.pb"):
        return _locate_in_folder(path.parent)
    return Located("proto", path)


def refuse_foreign(file: Path) -> None:
    """Refuse a file that is plainly something other than TensorFlow's, by its name."""
    head = _head(file)
    for start, what, advice in _FOREIGN:
        if re.match(start, head, re.DOTALL):
            raise Refusal(f"{file} is {what}. {advice}")


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4096)


def _locate_archive(file: Path) -> Located:
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        raise Refusal(
            f"{file} is a zip archive that is cut short or damaged. Download or copy it again."
        ) from None
    if "config.json" in names:
        return Located("keras", file)
    if any(name.endswith("data.pkl") for name in names):
        raise Refusal(f"{file} is a PyTorch file already. Give {_WANTED}.")
    if all(name.endswith(".npy") for name in names):
        raise Refusal(f"{file} holds NumPy arrays and no network. Give {_WANTED}.")
    raise Refusal(f"{file} is a zip archive. {_UNPACK}")


def _locate_by_prefix(prefix: Path) -> Located:
    from tf2torch.templates.weights.reading import checkpoint_stem

    siblings = sorted(prefix.parent.iterdir()) if prefix.parent.is_dir() else []
    own = [file for file in siblings if checkpoint_stem(file) == prefix.name]
    if [file.suffix for file in own] == [".meta"]:
        return Located("proto", own[0])
    if own:
        return _locate_checkpoint(prefix)
    near = difflib.get_close_matches(prefix.name, [file.name for file in siblings])
    hint = f" Did you mean {' or '.join(near)}?" if near else " Check the path."
    raise Refusal(f"{prefix} does not exist.{hint}")


def _locate_in_folder(folder: Path) -> Located:
    from tf2torch.templates.weights.reading import is_checkpoint_table

    if saved_model := _saved_model_in(folder):
        return Located("proto", saved_model)
    if (folder / "config.json").is_file() and any(folder.glob("model.weights.*")):
        return Located("keras", folder)
    # Hugging Face's `save_pretrained` writes saved_model/1 beside tf_model.h5.
    if (folder / "tf_model.h5").is_file() and (folder / "saved_model").is_dir():
        return _locate_in_folder(folder / "saved_model")
    entries = sorted(folder.iterdir())
    if any(file.suffix == ".index" or is_checkpoint_table(file) for file in entries):
        return _locate_checkpoint(folder)
    suffixes = (".meta", ".pb", ".pbtxt", ".h5", ".hdf5", ".keras", ".tflite", ".task")
    models = [
        e
        for e in entries
        if (e.suffix in suffixes and e.is_file()) or _saved_model_in(e)
    ]
    models += [e for e in entries if e.suffix == ".json" and e.is_file() and is_tfjs(e)]
    if indexes := [e for e in entries if is_shard_index(e)]:
        shards = tuple(index.name.partition(".weights")[0] + "_" for index in indexes)
        models = indexes + [e for e in models if not e.name.startswith(shards)]
    if len(models) == 1:
        return locate(models[0])
    if models:
        listed = ", ".join(model.name for model in models[:10])
        raise Refusal(f"{folder} holds several models. Name one of them: {listed}.")
    raise Refusal(f"{folder} holds no model. Give {_WANTED}.")


def _saved_model_in(folder: Path) -> Path | None:
    files = (folder / name for name in _SAVED_MODEL_FILES)
    return next(filter(Path.is_file, files), None)


def _locate_checkpoint(path: Path) -> Located:
    from tf2torch.templates.weights.reading import checkpoint_prefix, find_checkpoint

    try:
        prefix = find_checkpoint(path)
    except ValueError as error:
        raise Refusal(str(error)) from None
    folder = prefix.parent
    if (own := Path(f"{checkpoint_prefix(prefix)}.meta")).is_file():
        return Located("proto", own, prefix)
    if prefix.name == "variables" and (
        model := _saved_model_in(folder.absolute().parent)
    ):
        return Located("proto", model)
    graphs = sorted(folder.glob("*.meta")) or list(folder.glob("graph.pbtxt"))
    if not graphs and architectures_beside(prefix):
        return Located("keras", prefix)
    if not graphs:
        raise Refusal(_NO_GRAPH.format(prefix=prefix))
    if len({re.sub(r"\d+", "", graph.name) for graph in graphs}) > 1:
        listed = ", ".join(graph.name for graph in graphs[:10])
        raise Refusal(
            f"{prefix} has no .meta file of its own. Convert one of {listed} with --checkpoint {prefix}"
        )
    return Located("proto", graphs[-1], prefix)
