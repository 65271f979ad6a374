import functools
import shutil

import numpy as np
import pytest
import tensorflow as tf
from source_helpers import (
    X,
    assert_computes,
    dense,
    graph_def_of,
    load,
    save_checkpoint,
    v1,
)
from tf2torch.templates.weights.reading import read_checkpoint
from tf2torch.templates.weights.reading_graph import read_constants
from tf2torch.templates.weights.writing import write_checkpoint

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.checks import check_weights


def saver(**settings):
    return functools.partial(v1.train.Saver, **settings)


def seeded(seed):
    return functools.partial(dense, seed=seed)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("resource", [False, True])
def test_every_format_with_partitioned_variables(tmp_path, version, sharded, resource):
    build = functools.partial(
        dense, use_resource=resource, partitioner=v1.fixed_size_partitioner(2)
    )
    want = save_checkpoint(
        tmp_path / "m", build, saver(write_version=version, sharded=sharded)
    )
    model = load(tmp_path / "m.meta")
    part = model.variables["fc/w/part_1"]
    assert (part.key, part.offset, part.whole_shape) == ("fc/w", (2, 0), (4, 3))
    assert_computes(model, want)
    assert_computes(load(graph_def_of(tmp_path / "m.meta"), checkpoint=tmp_path), want)


@pytest.mark.parametrize("folder", ["plain", "my modèle", "run (final) *"])
def test_a_checkpoint_is_found_by_any_of_its_names(tmp_path, folder):
    want = save_checkpoint(tmp_path / "saved" / "model.ckpt-7")
    folder = (tmp_path / "saved").rename(tmp_path / folder)
    for path in [folder, folder / "model.ckpt-7", *folder.iterdir()]:
        assert_computes(load(path), want)
        assert set(read_checkpoint(path)) == {"fc/w", "fc/b"}


def test_a_checkpoint_saved_with_no_name(tmp_path):
    folder = tmp_path / "run"
    want = save_checkpoint(folder / "m")
    for file in folder.glob("m.*"):
        file.rename(folder / file.name[1:])
    (folder / "checkpoint").write_text('model_checkpoint_path: "/home/other/run/"')
    for path in [folder, *folder.iterdir()]:
        assert_computes(load(path), want)
    assert {file.name for file in load(folder).files} >= {".index", ".meta"}
    write_checkpoint(folder, {}, tmp_path / "copy")
    assert_computes(load(tmp_path / "copy.meta"), want)
    save_checkpoint(folder / "other", seeded(5))
    assert_computes(load(folder / ".meta"), want)


def test_a_folder_named_like_the_checkpoint_does_not_replace_it(tmp_path):
    want = save_checkpoint(tmp_path / "saved" / "m")
    save_checkpoint(tmp_path / "other" / "m", seeded(5))
    (tmp_path / "other").rename(tmp_path / "saved" / "m")
    assert_computes(load(tmp_path / "saved" / "m.meta"), want)


def test_a_bracket_that_tensorflow_cannot_open_is_named(tmp_path):
    save_checkpoint(tmp_path / "saved" / "m")
    with pytest.raises(Refusal, match="as a pattern"):
        load((tmp_path / "saved").rename(tmp_path / "run [final]"))


def test_a_relative_path_in_a_read_only_folder(tmp_path, monkeypatch):
    want = save_checkpoint(tmp_path / "m")
    before = sorted(tmp_path.iterdir())
    monkeypatch.chdir(tmp_path)
    tmp_path.chmod(0o555)
    for path in ("m", ".", "m.meta", "checkpoint"):
        assert_computes(load(path), want)
    tmp_path.chmod(0o755)
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    "named, step",
    [("/home/other/m-9", 9), (r"C:\\runs\\m-9", 9), ("/home/other/m-500", 10)],
)
def test_the_files_on_disk_overrule_the_state_file(tmp_path, named, step):
    results = {n: save_checkpoint(tmp_path / f"m-{n}", seeded(n)) for n in (9, 10)}
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{named}"\r\n')
    model = load(tmp_path)
    assert_computes(model, results[step])
    assert f"m-{step}" in model.notes[0]


def test_unrelated_checkpoints_in_one_folder_need_a_choice(tmp_path):
    save_checkpoint(tmp_path / "generator")
    save_checkpoint(tmp_path / "critic")
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(Refusal, match="critic, generator"):
        load(tmp_path)


def test_a_meta_file_named_differently_from_its_data(tmp_path):
    want = save_checkpoint(tmp_path / "model.ckpt-250")
    (tmp_path / "model.ckpt-250.meta").rename(tmp_path / "facenet.meta")
    for name in ("facenet.meta", "facenet", "model.ckpt-250", "model.ckpt-250.index"):
        assert_computes(load(tmp_path / name), want)


@pytest.mark.parametrize("name", ["graph", "graph.h5", "graph.pbtxt"])
@pytest.mark.parametrize("form", ["binary", "text", "windows", "commented", "meta"])
def test_a_graph_is_recognised_by_its_content(tmp_path, name, form):
    want = save_checkpoint(tmp_path / "m")
    graph, meta = graph_def_of(tmp_path / "m.meta"), (tmp_path / "m.meta").read_bytes()
    (tmp_path / "m.meta").unlink()
    content = {
        "binary": graph.SerializeToString(),
        "text": str(graph).encode(),
        "windows": str(graph).replace("\n", "\r\n").encode("utf-8-sig"),
        "commented": f"# note: café\n\n{graph}".encode("latin-1"),
        "meta": str(v1.MetaGraphDef.FromString(meta)).encode(),
    }
    (tmp_path / name).write_bytes(content[form])
    assert_computes(load(tmp_path / name), want)


def test_a_saver_that_renames(tmp_path):
    def swapping():
        w, b = v1.global_variables()
        return v1.train.Saver({"fc/b": w, "fc/w": b})

    want = save_checkpoint(tmp_path / "m", saver=swapping)
    assert_computes(load(tmp_path), want)


def test_an_object_based_checkpoint_of_a_graph(tmp_path):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        dense(v1.placeholder(tf.float32, [None, 4], "x"), use_resource=True)
        plain = graph.as_graph_def()
        session.run(v1.global_variables_initializer())
        tf.train.Checkpoint(layer=v1.global_variables()).save(str(tmp_path / "m"))
        want = session.run("y:0", {"x:0": X})
    assert_computes(load(plain, checkpoint=tmp_path), want)


def test_the_legacy_variable_op_with_no_shape(tmp_path):
    want = save_checkpoint(tmp_path / "m", functools.partial(dense, use_resource=False))
    graph = graph_def_of(tmp_path / "m.meta")
    for node in (node for node in graph.node if node.op == "VariableV2"):
        node.op = "Variable"
        node.attr["shape"].shape.Clear()
    model = load(graph, checkpoint=tmp_path)
    assert model.variables["fc/w"].shape == (4, 3)
    assert_computes(model, want)


@pytest.mark.parametrize("scope", ["", "tower"])
def test_moving_averages_are_noted_and_load_on_request(tmp_path, scope):
    def build(x):
        with v1.variable_scope(scope):
            y = dense(x)
            v1.train.ExponentialMovingAverage(0.5).apply(v1.trainable_variables()[:1])
        return tf.identity(y, name="y")

    save_checkpoint(tmp_path / "m", build)
    assert "--ema" in load(tmp_path / "m").notes[0]
    variables = load(tmp_path / "m", ema=True).variables
    w, b = (variables[f"{scope}/fc/{name}".lstrip("/")] for name in "wb")
    assert w.key.endswith("fc/w/ExponentialMovingAverage") and b.key.endswith("fc/b")


def test_ema_without_shadows_is_refused(tmp_path):
    save_checkpoint(tmp_path / "m")
    with pytest.raises(Refusal, match="no ExponentialMovingAverage"):
        load(tmp_path, ema=True)


@pytest.mark.parametrize("optimised", [False, True])
def test_trainable_variables_with_and_without_collections(tmp_path, optimised):
    def build(x):
        y = dense(x)
        mean = v1.get_variable("mean", [3], trainable=False)
        mean.assign_sub(tf.reduce_mean(y, 0))
        step = v1.train.get_or_create_global_step()
        if optimised:
            v1.train.AdamOptimizer().minimize(tf.reduce_sum(y), step)

    save_checkpoint(tmp_path / "m", build)
    for model in (load(tmp_path), load(graph_def_of(tmp_path / "m.meta"))):
        assert [n for n, v in model.variables.items() if v.trainable] == [
            "fc/w",
            "fc/b",
        ]


def test_constants_are_read_from_the_graph_and_its_functions(tmp_path):
    with tf.Graph().as_default() as graph:
        table = tf.constant([1.5, 2.5], tf.bfloat16, name="table")
        tf.function(lambda a: a * tf.constant(3, tf.bfloat16, name="three"))(table)
    (tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    constants = read_constants(tmp_path / "frozen.pb")
    inner = graph.as_graph_def().library.function[0].signature.name + ":three"
    assert constants["table"].dtype.name == "bfloat16" and constants[inner] == 3
    model = load(tmp_path)
    assert (model.format, model.weights, model.writer) == (
        "frozen GraphDef",
        None,
        None,
    )
    with pytest.raises(Refusal, match="frozen"):
        load(tmp_path, checkpoint="other")


def test_a_checkpoint_with_no_graph_says_how_to_export_one(tmp_path):
    save_checkpoint(tmp_path / "m", meta=False)
    with pytest.raises(Refusal, match=r"(?s)no graph.*export_meta_graph"):
        load(tmp_path / "m.index")


def test_a_graph_with_no_weights_names_both_flags(tmp_path):
    save_checkpoint(tmp_path / "run" / "m")
    shutil.copy(tmp_path / "run" / "m.meta", tmp_path)
    with pytest.raises(Refusal, match=r"--checkpoint PATH.*--no-weights"):
        check_weights(load(tmp_path / "m.meta"), ["fc/w"])
    assert load(tmp_path / "run", no_weights=True).weights is None


def test_another_networks_checkpoint_is_refused_with_names_and_shapes(tmp_path):
    def other(x):
        tf.matmul(x, v1.get_variable("fc/w", [4, 5]), name="y")
        v1.get_variable("fc/bias", [5])

    save_checkpoint(tmp_path / "own" / "m")
    save_checkpoint(tmp_path / "other" / "m", other)
    model = load(tmp_path / "own", checkpoint=tmp_path / "other")
    with pytest.raises(Refusal) as refusal:
        check_weights(model, model.variables)
    for part in (
        "'fc/b' [3] is missing",
        "[4, 3] in the graph and [4, 5]",
        "'fc/bias'",
    ):
        assert part in str(refusal.value)


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda data: None, "missing|no checkpoint"),
        (lambda data: data[:20], "cut short"),
        (
            lambda data: data[:12] + bytes(b ^ 1 for b in data[12:30]) + data[30:],
            "damaged",
        ),
        (lambda data: b"", "is empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["missing", "short", "flipped", "empty", "pointer"],
)
def test_a_damaged_checkpoint_is_refused(tmp_path, suffix, damage, cause):
    save_checkpoint(tmp_path / "m")
    file = tmp_path / f"m.{suffix}"
    if (content := damage(file.read_bytes())) is None:
        file.unlink()
    else:
        file.write_bytes(content)
    for source in (tmp_path / "m.meta", tmp_path):
        with pytest.raises(Refusal, match=cause):
            check_weights(load(source), ["fc/w", "fc/b"])


@pytest.mark.parametrize("version", [1, 2])
def test_tensorflow_restores_what_is_written_back(tmp_path, version):
    def build(x):
        dense(x, partitioner=v1.fixed_size_partitioner(2))
        tf.Variable(41, name="step")

    save_checkpoint(tmp_path / "m", build, saver(write_version=version))
    bias, w = read_checkpoint(tmp_path)["fc/b"], np.arange(12.0).reshape(4, 3)
    write_checkpoint(tmp_path / "m.meta", {"fc/w": w}, tmp_path / "new" / "tuned")
    with tf.Graph().as_default(), v1.Session() as session:
        restorer = v1.train.import_meta_graph(str(tmp_path / "new" / "tuned.meta"))
        restorer.restore(session, str(tmp_path / "new" / "tuned"))
        y, step = session.run(["y:0", v1.global_variables()[-1]], {"x:0": X})
    np.testing.assert_allclose(y, X @ w + bias, rtol=1e-6)
    assert step == 41


@pytest.mark.parametrize(
    "values, out, cause",
    [
        ({"fc/b": np.zeros(3)}, "m", "exists"),
        ({"fc/b": np.zeros(4)}, "new", r"\[3\] in TensorFlow, not \[4\]"),
        ({"other": np.zeros(3)}, "new", "no 'other'"),
    ],
)
def test_a_failed_write_changes_nothing(tmp_path, values, out, cause):
    save_checkpoint(tmp_path / "m")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=cause):
        write_checkpoint(tmp_path, values, tmp_path / out)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
