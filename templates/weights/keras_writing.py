"""Write weights back into a Keras file."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
from tf2torch.templates.weights.keras_reading import (
    is_hdf5,
    keras_datasets,
    open_keras_weights,
    read_keras,
)
from tf2torch.templates.weights.writing_files import fitted, staging_folder


def write_keras(
    source: str | Path,
    values: Mapping[str, Any],
    out: str | Path,
    table: Mapping[str, Any],
) -> None:
    """Copy an .h5, .weights.h5 or .keras file to `out`, with `values` as its weights."""
    source, out, saved = Path(source), Path(out), read_keras(source, table)

    def updated(hdf5: bytes) -> bytes:
        buffer = io.BytesIO(hdf5)
        with h5py.File(buffer, "r+") as file:
            datasets = keras_datasets(file, table["layers"])
            for key in values.keys() - table.get("zeros", {}).keys():
                value = fitted(key, saved, values)
                opaque = datasets[key].dtype.kind == "V"  # as bfloat16 is
                datasets[key][...] = (
                    value.view(datasets[key].dtype) if opaque else value
                )
        return buffer.getvalue()

    with staging_folder(out.parent) as folder:
        if is_hdf5(source):
            (folder / out.name).write_bytes(updated(source.read_bytes()))
            return
        if source.suffix == ".json" or (source / "model.weights.json").is_file():
            joined = open_keras_weights(source).id.get_file_image()
            (folder / out.name).write_bytes(updated(joined))
            return
        if source.is_dir():
            files = filter(Path.is_file, source.rglob("*"))
            members = {f.relative_to(source).as_posix(): f.read_bytes() for f in files}
        else:
            with zipfile.ZipFile(source) as archive:
                members = {name: archive.read(name) for name in archive.namelist()}
        members["model.weights.h5"] = updated(members["model.weights.h5"])
        with zipfile.ZipFile(folder / out.name, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
