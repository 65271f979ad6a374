"""Whatever is not a whole model is refused, and named for what it is."""

import gzip
import io
import pickle
import zipfile

import numpy as np
import onnx
import pytest
import torch
from source_helpers import graph_def_of, load, save_checkpoint

from tf2torch.contracts.errors import Refusal


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zipped(buffer):
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("model/saved_model.pb", "x" * 100)


def onnx_model(**fields):
    graph = onnx.helper.make_graph([], "empty", [], [])
    return onnx.helper.make_model(graph, **fields).SerializeToString()


FILES = {
    "is empty": b"",
    "an ONNX model": onnx_model(producer_name="tf2onnx"),
    "ONNX": onnx_model(),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n",
    "HTML page": b"\n\n<!DOCTYPE html>\n<html><script>alert(1)</script>",
    "JSON file": b'{"labels": ["cat", "dog"]}',
    "an archive": gzip.compress(b"model"),
    "zip archive. Unpack": written(zipped),
    "zip archive that is cut short": written(zipped)[:60],
    "PyTorch file": written(lambda buffer: torch.save({}, buffer)),
    "pickle": pickle.dumps({}),
    "NumPy arrays": written(lambda buffer: np.savez(buffer, a=[1])),
    "Keras file that is cut short": b"\x89HDF\r\n\x1a\n" + bytes(100),
    "not a TensorFlow graph": b"Quota exceeded. Try again later.",
    "UTF-16": "node {}".encode("utf-16"),
}


@pytest.mark.parametrize("what", FILES)
def test_a_foreign_file_is_named(tmp_path, what):
    (tmp_path / "model.pb").write_bytes(FILES[what])
    with pytest.raises(Refusal, match=what):
        load(tmp_path / "model.pb")


@pytest.mark.parametrize("form", ["meta", "binary", "text"])
def test_a_truncated_graph_is_refused(tmp_path, form):
    save_checkpoint(tmp_path / "m")
    graph = graph_def_of(tmp_path / "m.meta")
    whole = {
        "meta": (tmp_path / "m.meta").read_bytes(),
        "binary": graph.SerializeToString(),
        "text": str(graph).encode(),
    }
    (tmp_path / "cut").write_bytes(whole[form][:1001])
    with pytest.raises(Refusal, match="cut short"):
        load(tmp_path / "cut")


def test_text_nested_without_end_is_refused(tmp_path):
    (tmp_path / "deep").write_text("node {" + "attr { value { func { " * 5000)
    with pytest.raises(Refusal, match="damaged"):
        load(tmp_path / "deep")


def test_a_misspelt_path_gets_the_nearest_names(tmp_path):
    (tmp_path / "frozen.pb").touch()
    with pytest.raises(Refusal, match=r"does not exist. Did you mean frozen\.pb"):
        load(tmp_path / "frozn.pb")


def test_a_folder_needs_exactly_one_model(tmp_path):
    with pytest.raises(Refusal, match="holds no model"):
        load(tmp_path)
    (tmp_path / "a.pb").touch()
    (tmp_path / "b.h5").touch()
    with pytest.raises(Refusal, match=r"several models.*a\.pb, b\.h5"):
        load(tmp_path)


def test_an_unknown_object_is_refused():
    with pytest.raises(Refusal, match="Cannot convert a dict"):
        load({})
