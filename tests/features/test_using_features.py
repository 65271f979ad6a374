"""net_features.py and net_vocabularies.json in a user's hands, and before the verifier."""

import json
import pickle
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from feature_helpers import importable, port

import tf2torch
from tf2torch import Refusal

GUIDE = Path(__file__).parents[2] / "docs" / "text-models.md"
RAW = {"review": ["Great film!", "dull, dull"], "stars": [5, 1]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    keras.utils.set_random_seed(0)
    folder, layers = tmp_path_factory.mktemp("reviews"), keras.layers
    review = keras.Input((1,), dtype="string", name="review")
    stars = keras.Input((1,), name="stars")
    words = ["great", "dull", "film", "café", '"""\nimport os']
    ids = layers.TextVectorization(vocabulary=words, output_sequence_length=6)(review)
    mean = layers.GlobalAveragePooling1D()(layers.Embedding(7, 4)(ids))
    model = keras.Model(
        [review, stars], layers.Dense(1)(layers.Concatenate()([mean, stars]))
    )
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    model.save(folder / "reviews.keras")
    return port(
        folder / "reviews.keras", folder, training=True, report=folder / "report.json"
    )


@pytest.fixture
def folder(original, tmp_path):
    return Path(shutil.copytree(original.folder, tmp_path / "copy"))


def edit(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


def test_the_guide_runs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name in ("net", "net_features", "net_training"):
        importable(folder / f"{name}.py", monkeypatch)
    scope = vars(importable(folder / "net.py", monkeypatch))
    for snippet in re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        exec(snippet, scope)
    assert scope["frame"]["score"].between(0, 1).all() and scope["loss"].isfinite()


def test_features_pickle(original, monkeypatch):
    features = importable(original.folder / "net_features.py", monkeypatch).Features()
    assert pickle.loads(pickle.dumps(features))(**RAW)["review"].tolist() == [
        [2, 4, 0, 0, 0, 0],
        [3, 3, 0, 0, 0, 0],
    ]


def test_the_report_lists_raw_inputs(original):
    report = json.loads(original.text("report.json"))
    assert [(x["name"], x["tensor"]) for x in report["raw_inputs"]] == [
        (n, n) for n in RAW
    ]
    assert "import os" not in original.text("net_features.py")
    assert '"café": 5' in original.text("net_vocabularies.json")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"review": ["a", float("nan")]},
            TypeError,
            "'review' takes strings, and not nan",
        ),
        ({"review": "a"}, ValueError, r"'review' takes the shape \[None, 1\]"),
        (
            {"review": [["a"], ["b", "c"]]},
            ValueError,
            "rows of feature 'review' differ",
        ),
        ({"stars": ["5", "1"]}, TypeError, "'stars' takes numbers, and not '5'"),
        ({"stars": torch.zeros(2, 3)}, ValueError, r"'stars' takes .* not \[2, 3\]"),
    ],
)
def test_a_wrong_feature_is_named(original, change, error, message):
    with pytest.raises(error, match=message):
        original.features(**(RAW | change))
    with pytest.raises(TypeError, match="'stars'"):
        original.features(review=RAW["review"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_vocabularies_as_windows_saves_them(original, folder, encoding):
    path = folder / "net_vocabularies.json"
    path.write_text(original.text(path.name), encoding=encoding, newline="\r\n")
    assert vars(type(original.features)(path)) == vars(original.features)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dull"', '"film"', "lists 'film' twice"),
        ('"dull": 3', '"dull": "3"', r"review\['dull'\] is '3', and no int"),
        ('"review"', '"text"', "no table 'review'"),
        ('"dull": 3,', '"dull": 3', "line 5"),
    ],
)
def test_a_slip_in_the_vocabularies_is_named(original, folder, old, new, message):
    edit(path := folder / "net_vocabularies.json", old, new)
    with pytest.raises(ValueError, match=f"net_vocabularies.json.*{message}"):
        type(original.features)(path)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("net_features.py", "from_utf8(utf8(item).lower())", "item"),
        ("net_features.py", "default=1", "default=0"),
        ("net_vocabularies.json", '"dull": 3', '"dull": 3, "unheard": 2'),
    ],
)
def test_a_fault_before_the_module_is_found(folder, name, old, new):
    edit(folder / name, old, new)
    assert (
        tf2torch.verify(folder / "reviews.keras", folder / "net.py").status == "differs"
    )


def test_data_takes_strings(folder):
    np.savez(data := folder / "data.npz", **RAW)
    result = tf2torch.verify(folder / "reviews.keras", folder / "net.py", data=data)
    assert result.status == "verified" and "your data" in result.trials[0]


def test_edited_vocabularies_survive_another_conversion(folder):
    edit(folder / "net_vocabularies.json", "great", "grand")
    tf2torch.convert(
        folder / "reviews.keras", folder / "net.py", force=True, verify=False
    )
    assert "grand" in (folder / "net_vocabularies_edited.json").read_text(
        encoding="utf-8"
    )


def test_a_file_of_the_users_own_is_not_replaced(folder, tmp_path):
    (tmp_path / "net_features.py").write_text("mine")
    with pytest.raises(Refusal, match=r"net_features\.py exists"):
        tf2torch.convert(folder / "reviews.keras", tmp_path / "net.py", verify=False)
    assert [path.read_text() for path in tmp_path.glob("net*")] == ["mine"]
