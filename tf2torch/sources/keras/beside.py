"""Pair an architecture in JSON with the weights that were saved beside it."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from tf2torch.contracts.errors import Refusal
from tf2torch.contracts.options import Options
from tf2torch.sources.tfjs.recognise import is_tfjs

# Old releases wrote the keys in any order, and Keras 0 named no classes.
_ARCHITECTURE = rb'(\xef\xbb\xbf)?\s*"?\{.*"(class_name|keras_version|W_constraint)\\?"'
_PLAIN_WORDS = r"architecture|arch|structure|config|weights?|model|json|[\W_]"


def paired(path: Path, options: Options) -> tuple[Path, Options, list[str]]:
    """The file that has the network, options that name its weights, and a note."""
    if is_architecture(path):
        found = [] if options.checkpoint or options.no_weights else weights_beside(path)
        if len(found) != 1:
            return path, options, []
        note = f"The weights are those of {found[0].name}; --checkpoint chooses others."
        return path, dataclasses.replace(options, checkpoint=str(found[0])), [note]
    if not holds_only_weights(path) or not (found := architectures_beside(path)):
        return path, options, []
    if found[1:]:
        listed = ", ".join(file.name for file in found[:10])
        raise Refusal(
            f"{path} holds only weights. Convert one of {listed} with --checkpoint {path}"
        )
    note = f"{path.name} holds only weights, so the network is that of {found[0].name}."
    checkpoint = options.checkpoint or str(path)
    return found[0], dataclasses.replace(options, checkpoint=checkpoint), [note]


def is_architecture(file: Path) -> bool:
    return bool(re.match(_ARCHITECTURE, _head(file), re.DOTALL)) and not is_tfjs(file)


def is_shard_index(file: Path) -> bool:
    return (
        file.suffix == ".json"
        and b'"weight_map"' in _head(file)
        and b".h5" in _head(file)
    )


def holds_only_weights(path: Path) -> bool:
    import h5py

    from tf2torch.templates.weights.keras_reading import is_hdf5

    if is_shard_index(path) or Path(f"{path}.index").is_file():
        return True
    try:
        with h5py.File(path) as file:
            return is_hdf5(path) and "model_config" not in file.attrs
    except OSError:
        return False


def architectures_beside(weights: Path) -> list[Path]:
    files = sorted(weights.parent.glob("*.json"))
    return _likeliest(weights, [file for file in files if is_architecture(file)])


def weights_beside(architecture: Path) -> list[Path]:
    files = sorted(architecture.parent.iterdir())
    named = (f for f in files if f.suffix in (".h5", ".hdf5", ".hd5", ".json"))
    whole = (f for f in named if not re.search(r"_\d{5}\.weights\.h5$", f.name))
    found = _likeliest(architecture, list(filter(holds_only_weights, whole)))
    # Another architecture in the folder may have the better claim to them.
    return [f for f in found if architectures_beside(f) == [architecture]]


def _likeliest(file: Path, others: list[Path]) -> list[Path]:
    """Those with the same name, else with the same name but for plain words, else all."""

    def telling(path: Path) -> str:
        return re.sub(_PLAIN_WORDS, "", path.stem.lower())

    same = [f for f in others if f.stem == file.stem.removesuffix(".weights")]
    return same or [f for f in others if telling(f) == telling(file)] or others


def _head(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        return stream.read(1 << 14)
