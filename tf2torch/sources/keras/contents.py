"""What a Keras file holds, read and checked without Keras."""

from __future__ import annotations

import contextlib
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.limits import MOST_ARCHIVE_RATIO
from tf2torch.sources.keras.beside import holds_only_weights
from tf2torch.sources.keras.config import BUILD_IT_YOURSELF, entries
from tf2torch.sources.keras.old.writers import Writer

_ALWAYS_UNPACKED_BYTES = 1 << 26


@dataclass
class Contents:
    suffix: str  # that Keras expects of such a file
    version: str
    config: dict[str, Any]
    training_config: dict[str, Any] | None = None
    optimizer_state: list[Any] = field(default_factory=list)
    weight_bytes: int = 0
    on_theano: bool = False

    @property
    def writer(self) -> Writer:
        return Writer(self.version, self.on_theano)


def read_contents(
    path: Path, with_optimizer: bool, checkpoint: str | None = None
) -> Contents:
    import h5py

    from tf2torch.templates.weights.keras_reading import is_hdf5

    with _refusing_damage(path):
        if holds_only_weights(path):
            raise _no_network(path)
        if is_hdf5(path):
            return _read_hdf5(path, with_optimizer)
        if path.is_dir() or zipfile.is_zipfile(path):
            return _read_archive(path, with_optimizer)
        config = _decoded(path.read_bytes())
        if "class_name" not in config:
            raise _no_classes(path, config)
        version = str(config.get("keras_version") or _unstated_version(config))
    contents = Contents(".json", version, config)
    contents.on_theano = config.get("backend") == "theano"
    if contents.writer.is_keras_1 and checkpoint and h5py.is_hdf5(checkpoint):
        from tf2torch.templates.weights.keras_old import saved_on_theano

        with _refusing_damage(Path(checkpoint)), h5py.File(checkpoint) as file:
            contents.on_theano = saved_on_theano(file)
    return contents


def _no_network(path: Path) -> Refusal:
    if path.name == "tf_model.h5" and path.with_name("config.json").is_file():
        return Refusal(
            f"{path} holds the weights of a Hugging Face model, and no network. Load those in PyTorch with `from_pretrained(folder, from_tf=True)`, "
            "or write a SavedModel with `save_pretrained(folder, saved_model=True)` and convert the folder."
        )
    return Refusal(
        f"{path} is a file with no network in it, as `save_weights` writes. If you have the architecture as JSON, convert that with --checkpoint {path}. {BUILD_IT_YOURSELF}"
    )


def _no_classes(path: Path, config: dict[str, Any]) -> Refusal:
    is_keras_0 = _unstated_version(config) == "1.0"
    what = "from before Keras 1" if is_keras_0 else "JSON that `to_json` did not write"
    return Refusal(f"{path} is {what}, which is not read. {BUILD_IT_YOURSELF}")


def _decoded(text: str | bytes) -> dict[str, Any]:
    """`json.dump(model.to_json(), file)` encodes a config twice."""
    config = json.loads(text)
    return dict(json.loads(config) if isinstance(config, str) else config)


def _unstated_version(config: dict[str, Any]) -> str:
    """Keras 3 leaves its version out of an architecture, as Keras 1.0 did."""
    keys = {key for entry in entries(config) for key in entry}
    if "W_constraint" in keys or "inner_init" in keys:
        return "1.0"  # 1.0.4 was the first to say
    return "2.4" if "batch_input_shape" in keys else "3"


def check_weights_file(path: Path) -> None:
    from tf2torch.templates.weights.keras_reading import open_keras_weights

    with _refusing_damage(path), open_keras_weights(path) as file:
        _stored_bytes(path, file)


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (Refusal, PermissionError):
        raise
    except Exception as error:  # h5py, zipfile, zlib and json each have their own
        raise Refusal(
            f"{path} is a Keras file that is cut short or damaged ({error!s:.200}). Download or copy it again."
        ) from error


def _text(file: Any, attribute: str) -> str:
    value = file.attrs.get(attribute, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _read_hdf5(path: Path, with_optimizer: bool) -> Contents:
    import h5py

    from tf2torch.templates.weights.keras_old import saved_on_theano
    from tf2torch.templates.weights.keras_reading import keras_names

    with h5py.File(path) as file:
        config = _text(file, "model_config")
        contents = Contents(
            ".h5", _text(file, "keras_version") or "1", _decoded(config)
        )
        contents.training_config = json.loads(_text(file, "training_config") or "null")
        contents.weight_bytes = _stored_bytes(path, file)
        contents.on_theano = saved_on_theano(file)
        if with_optimizer and (group := file.get("optimizer_weights")):
            contents.optimizer_state = [
                group[name][...] for name in keras_names(group, "weight_names")
            ]
    return contents


def _read_archive(path: Path, with_optimizer: bool) -> Contents:
    from tf2torch.templates.weights.keras_reading import open_keras_weights

    names = ("config.json", "metadata.json")
    if path.is_dir():
        config, metadata = (json.loads((path / name).read_bytes()) for name in names)
    else:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            if _swells(unpacked, path.stat().st_size):
                raise Refusal(
                    f"{path} would unpack to over {MOST_ARCHIVE_RATIO} times its size, which is the limit. Unpack it yourself, and give the folder."
                )
            config, metadata = (json.loads(archive.read(name)) for name in names)
    contents = Contents(".keras", str(metadata["keras_version"]), config)
    contents.training_config = config.pop("compile_config", None) or None
    with open_keras_weights(path) as file:
        contents.weight_bytes = _stored_bytes(path, file)
        if with_optimizer and (group := file.get("optimizer/vars")):
            contents.optimizer_state = [group[str(i)][...] for i in range(len(group))]
    return contents


def _swells(unpacked: int, packed: int) -> bool:
    return unpacked > max(MOST_ARCHIVE_RATIO * packed, _ALWAYS_UNPACKED_BYTES)


def _stored_bytes(path: Path, file: Any) -> int:
    """Refuses an HDF5 file that points at other files, or declares data that it lacks."""
    import h5py

    total, pending, seen = 0, [file], set()
    while pending:
        group = pending.pop()
        for name in group:
            is_own = isinstance(group.get(name, getlink=True), h5py.HardLink)
            item = group[name] if is_own else None
            if isinstance(item, h5py.Group):
                pending += [] if item in seen else [item]
                seen.add(item)
                continue
            total += item.nbytes if item else 0
            if (
                item is None
                or item.external
                or item.is_virtual
                or _swells(total, file.id.get_filesize())
            ):
                raise Refusal(
                    f"{path} does not itself hold the data of {name!r:.200}. Keras writes no such file: save the model again."
                )
    return total
