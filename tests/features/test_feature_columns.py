"""Feature columns, tf.Example and the tables of TensorFlow 1."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
import torch
from feature_helpers import as_str, port, run_v1, save_v1, tf1
from harness import assert_close

import tf2torch
from tf2torch import Refusal

fc = tf1.feature_column
EXAMPLES = {
    "age": [[17.0], [40.0], [], [90.0]],
    "city": [["rome"], [], ["Ōsaka", "paris"], ["paris", "paris", "oslo"]],
    "job": [["chef"], ["a b"], [], ["教師", "chef"]],
    "item": [[2, 0], [], [5], [1, 1, 9]],
    "share": [[0.5, 2.0], [], [0.0], [1.0, -0.5, 3.0]],
    "code": [[30], [7], [], [10, 31]],
}


def serialised(features):
    rows = []
    for values in zip(*features.values()):
        example = tf.train.Example()
        for key, row in zip(features, values):
            held = example.features.feature[key] if row else None
            if row and isinstance(row[0], str):
                held.bytes_list.value.extend(text.encode() for text in row)
            elif row:
                kind = held.float_list if isinstance(row[0], float) else held.int64_list
                kind.value.extend(row)
        rows.append(example.SerializeToString())
    return rows


def stock_columns(folder):
    (cities := folder / "cities.txt").write_text("paris\nrome\noslo\n")
    age = fc.numeric_column("age", default_value=30.5, normalizer_fn=lambda x: x / 50)
    bins = fc.bucketized_column(
        fc.numeric_column("age", default_value=30.5), [18, 40, 65]
    )
    city = fc.categorical_column_with_vocabulary_file(
        "city", str(cities), num_oov_buckets=2
    )
    job = fc.categorical_column_with_hash_bucket("job", 11)
    item = fc.categorical_column_with_identity("item", 6, default_value=3)
    code = fc.categorical_column_with_vocabulary_list("code", [10, 20, 30])
    weighted = fc.weighted_categorical_column(item, "share")
    crossed = fc.crossed_column([bins, "job", code], 13)
    deep = [
        age,
        fc.indicator_column(code),
        fc.indicator_column(crossed),
        fc.embedding_column(city, 2, combiner="sqrtn"),
        fc.embedding_column(job, 2),
        fc.embedding_column(weighted, 2),
    ]
    return deep, [bins, city, crossed, weighted]


def example_model(deep, wide):
    examples = tf1.placeholder(tf.string, [None], name="examples")
    features = tf.io.parse_example(examples, fc.make_parse_example_spec([*deep, *wide]))
    hidden = fc.input_layer(features, deep)
    logits = hidden @ tf1.get_variable("kernel", [hidden.shape[1], 3])
    logits += fc.linear_model(features, wide, units=3) if wide else 0
    names = tf1.lookup.StaticHashTable(
        tf1.lookup.KeyValueTensorInitializer(
            tf.range(3, dtype=tf.int64), ["a", "b", "ç"]
        ),
        "?",
    )
    return {"inputs": examples}, {
        "logits": logits,
        "classes": names.lookup(tf.argmax(logits, 1)),
    }


@pytest.fixture(scope="module")
def wide_and_deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    export = save_v1(folder / "export", lambda: example_model(*stock_columns(folder)))
    return export, port(export, folder)


@pytest.mark.covers("tf2torch>EmbeddingBag", "tf2torch>MultiHot")
def test_bags_and_indicators_equal_tensorflow(tmp_path):
    job = fc.categorical_column_with_hash_bucket("job", 5)
    export = save_v1(
        tmp_path / "export",
        lambda: example_model(
            [fc.indicator_column(job), fc.embedding_column(job, 2)], []
        ),
    )
    raw = {"job": EXAMPLES["job"]}
    assert_close(
        *port(export, tmp_path, verify=False)(**raw),
        run_v1(export, inputs=serialised(raw))["logits"],
    )


def test_all_stock_columns_from_tf_example(wide_and_deep):
    export, ported = wide_and_deep
    want = run_v1(export, inputs=serialised(EXAMPLES))
    assert_close(*ported(**EXAMPLES), want["logits"])
    outputs = ported.model(**ported.features(**EXAMPLES))
    assert ported.features.decode(outputs) == {
        "classes": as_str(want["classes"].tolist())
    }
    assert [each.tensor for each in ported.conversion.raw_inputs] == sorted(EXAMPLES)


def test_columns_become_bags_of_padded_ids(wide_and_deep):
    _, ported = wide_and_deep
    bags = [m for m in ported.model.modules() if isinstance(m, torch.nn.EmbeddingBag)]
    assert (
        sorted(bag.combiner for bag in bags) == ["mean"] * 2 + ["sqrtn"] + ["sum"] * 4
    )
    assert len(ported.model.state_dict()) == len(bags) + 2  # a kernel and a bias
    assert ported.model.linear_bias.shape == (3,)
    assert "nonzero" not in ported.text("net.py") + ported.text("net_features.py")
    arguments = ported.features(**EXAMPLES)
    compiled = torch.compile(ported.model, fullgraph=True, backend="eager")
    assert torch.equal(compiled(**arguments), ported.model(**arguments))


def test_padded_rows_defaults_and_a_batch_with_no_values(wide_and_deep):
    export, ported = wide_and_deep
    padded = {
        key: [(row + ["" if key in ("city", "job") else -1] * 4)[:4] for row in rows]
        for key, rows in EXAMPLES.items()
        if key != "age"
    }
    want = run_v1(export, inputs=serialised({key: EXAMPLES[key] for key in padded}))
    assert_close(*ported(**padded), want["logits"])
    empty = {key: [[], []] for key in EXAMPLES}
    assert_close(*ported(**empty), run_v1(export, inputs=serialised(empty))["logits"])


def test_data_takes_the_features_by_key(wide_and_deep, tmp_path):
    export, ported = wide_and_deep
    arrays = {
        "city": [["rome", ""], ["x", "oslo"]],
        "job": ["chef", ""],
        "code": [30, -1],
    }
    arrays |= {"item": [[1, 2], [3, -1]], "share": [[0.5, 1], [2, -1]]}
    np.savez(tmp_path / "data.npz", **arrays)
    result = tf2torch.verify(
        export, ported.folder / "net.py", data=tmp_path / "data.npz"
    )
    assert result.status == "verified" and "your data" in result.trials[0]
    np.savez(tmp_path / "data.npz", **(arrays | {"job": [1, 2]}))
    with pytest.raises(Refusal, match=r"'job' of .* holds int64"):
        tf2torch.verify(export, ported.folder / "net.py", data=tmp_path / "data.npz")


def rarer_columns():
    job, city = (
        fc.categorical_column_with_hash_bucket(key, 7) for key in ("job", "city")
    )
    item = fc.categorical_column_with_identity("item", 10)
    weighted = fc.weighted_categorical_column(item, "share")
    deep = [
        *fc.shared_embedding_columns([job, city], 2),
        fc.embedding_column(
            fc.categorical_column_with_hash_bucket("code", 5, tf.int64), 2, max_norm=0.5
        ),
        fc.embedding_column(weighted, 2, combiner="sqrtn"),
        fc.indicator_column(weighted),
    ]
    return example_model(deep, [])


def partitioned():
    job = fc.categorical_column_with_hash_bucket("job", 7)
    with tf1.variable_scope("parts", partitioner=tf1.fixed_size_partitioner(2)):
        return example_model([fc.embedding_column(job, 2)], [])


def sequences():
    examples = tf1.placeholder(tf.string, [None], name="examples")
    job = fc.sequence_categorical_column_with_hash_bucket("job", 7)
    columns = [fc.embedding_column(job, 2), fc.indicator_column(job)]
    features = tf.io.parse_example(examples, fc.make_parse_example_spec(columns))
    steps, lengths = tf_keras.experimental.SequenceFeatures(columns)(features)
    return {"inputs": examples}, {
        "logits": tf.reduce_sum(steps, 1) * tf.cast(lengths, tf.float32)[:, None]
    }


def other_features():
    examples = tf1.placeholder(tf.string, [None], name="examples")
    features = tf.io.parse_example(
        examples,
        {
            "item": tf.io.FixedLenSequenceFeature([], tf.int64, True, default_value=7),
            "share": tf.io.RaggedFeature(tf.float32),
            "unused": tf.io.FixedLenFeature([2], tf.string, ["a", "b"]),
        },
    )
    total = tf.cast(features["item"], tf.float32) * features["share"].to_tensor()
    return {"inputs": examples}, {"logits": total * tf1.get_variable("scale", [])}


@pytest.mark.parametrize(
    "build", [rarer_columns, partitioned, sequences, other_features]
)
def test_less_common_columns(build, tmp_path):
    export = save_v1(tmp_path / "export", build)
    ported = port(export, tmp_path)
    raw = {each.name: EXAMPLES[each.tensor] for each in ported.conversion.raw_inputs}
    assert_close(ported(**raw)[0], run_v1(export, inputs=serialised(raw))["logits"])


def bag_of_words(words):
    def build():
        text = tf1.placeholder(tf.string, [None], name="text")
        lines = tf.lookup.TextFileIndex
        table = tf1.lookup.StaticVocabularyTable(
            tf.lookup.TextFileInitializer(
                str(words), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
            ),
            2,
        )
        ids = table.lookup(tf1.string_split(text))
        mean = tf.nn.safe_embedding_lookup_sparse(
            tf1.get_variable("table", [5, 2]), ids
        )
        return {"text": text}, {"mean": mean}

    return build


def test_an_asset_is_read_as_tensorflow_reads_it(tmp_path):
    (words := tmp_path / "words.txt").write_bytes("\ufeffcat\r\ndog\r\ncafé".encode())
    export, texts = save_v1(tmp_path / "export", bag_of_words(words)), [
        "cat dog",
        "",
        "café x",
    ]
    ported = port(export, tmp_path)
    assert_close(*ported(texts), run_v1(export, text=texts)["mean"])
    assert any("byte order mark" in note for note in ported.conversion.notes)
    assert any(isinstance(m, torch.nn.EmbeddingBag) for m in ported.model.modules())


@pytest.mark.parametrize("way", ["link", "parent", "absolute"])
def test_an_asset_outside_the_folder_is_refused(way, tmp_path):
    (words := tmp_path / "words.txt").write_text("cat\ndog\nbird\n")
    export = save_v1(tmp_path / "export", bag_of_words(words))
    (export / "assets" / "words.txt").unlink()
    if way == "link":
        (export / "assets" / "words.txt").symlink_to(words)
    else:
        from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        message = SavedModel.FromString((export / "saved_model.pb").read_bytes())
        (listed,) = (
            message.meta_graphs[0].collection_def["saved_model_assets"].any_list.value
        )
        asset = AssetFileDef.FromString(listed.value)
        asset.filename = "../../words.txt" if way == "parent" else str(words)
        listed.Pack(asset)
        (export / "saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(Refusal, match="not inside its folder"):
        port(export, tmp_path)
    assert not list(tmp_path.glob("net*"))


@pytest.mark.parametrize(
    "optimizer",
    ["AdagradOptimizer", pytest.param("FtrlOptimizer", marks=pytest.mark.slow)],
)
def test_a_checkpoint_with_columns_resumes(optimizer, tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        rows = {"city": ["rome", ""], "user": np.array([3, 4])}, [[0.0], [1.0]]
        features, label = tf1.data.make_one_shot_iterator(
            tf1.data.Dataset.from_tensors(rows)
        ).get_next()
        city = fc.categorical_column_with_vocabulary_list(
            "city", ["rome", "oslo"], num_oov_buckets=1
        )
        user = fc.categorical_column_with_hash_bucket("user", 5, tf.int64)
        hidden = fc.input_layer(features, [fc.embedding_column(user, 2)])
        logits = hidden @ tf1.get_variable("kernel", [2, 1]) + fc.linear_model(
            features, [city]
        )
        tf.sigmoid(logits, name="probability")
        getattr(tf1.train, optimizer)(0.1).minimize(
            tf1.losses.sigmoid_cross_entropy(label, logits)
        )
        session.run(tf1.global_variables_initializer())
        prefix = tf1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    conversion = port(prefix, tmp_path, training=True).conversion
    assert "trainer" in conversion.verification.checks
    assert [each.name for each in conversion.raw_inputs] == ["city", "user"]


class Retrieval(tf.Module):
    """A mutable table, a file of words and a variable of titles."""

    def __init__(self, words):
        self.users = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
        self.users.insert(["ann", "bo"], tf.constant([1, 2], tf.int64))
        self.genres = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(
                str(words), tf.string, 0, tf.float32, 1, delimiter=","
            ),
            0.5,
        )
        self.scores = tf.Variable(
            np.random.default_rng(0).normal(size=(3, 4)), dtype=tf.float32
        )
        self.titles = tf.Variable(["Up", "Amélie", "Ran", "Big"])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)] * 2)
    def __call__(self, user, genre):
        scores = tf.gather(self.scores, self.users.lookup(user))
        best = tf.math.top_k(scores * self.genres.lookup(genre)[:, None], 2)
        return {
            "scores": best.values,
            "titles": tf.gather(self.titles, best.indices),
            "user": user,
        }


def test_tables_and_titles_of_a_tensorflow_2_module(tmp_path):
    (words := tmp_path / "genres.csv").write_text("drama,2.5\ncomedy,-1\n")
    module, raw = Retrieval(words), {"user": ["bo", "cy"], "genre": ["comedy", ""]}
    tf.saved_model.save(module, str(tmp_path / "export"))
    ported, want = port(tmp_path / "export", tmp_path), module(**raw)
    outputs = ported.model(**ported.features(**raw))
    assert_close(outputs.scores.detach().numpy(), want["scores"].numpy())
    assert ported.features.decode(outputs) == {
        "titles": as_str(want["titles"].numpy().tolist())
    }
    assert (
        "The output user is left out: it only repeats an input."
        in ported.conversion.notes
    )


def sentence_embedding(is_safe):
    """In the manner of TensorFlow Hub's text modules."""
    text = tf1.placeholder(tf.string, [None], name="text")
    words, _ = tf.sparse.fill_empty_rows(tf1.string_split(text), "")
    words = tf.sparse.reset_shape(words)
    ids = words.with_values(tf.strings.to_hash_bucket_fast(words.values, 7))
    embed = (
        tf.nn.safe_embedding_lookup_sparse if is_safe else tf.nn.embedding_lookup_sparse
    )
    table = tf1.get_variable("table", [7, 2])
    return {"text": text}, {"vector": embed(table, ids, None, combiner="sqrtn")}


@pytest.mark.parametrize("is_safe", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_sentence_embedding_is_one_bag(is_safe, tmp_path):
    export = save_v1(tmp_path / "export", lambda: sentence_embedding(is_safe))
    ported, texts = port(export, tmp_path), ["a b a", "", "c", ""]
    assert_close(*ported(texts), run_v1(export, text=texts)["vector"])
    (bag,) = ported.model.children()
    assert isinstance(bag, torch.nn.EmbeddingBag) and len(ported.conversion.inputs) == 1


def one_value_or_none():
    """As TFX fills in what is missing. The graph fails on a second value."""
    examples = tf1.placeholder(tf.string, [None], name="examples")
    x = tf.io.parse_example(examples, {"fare": tf.io.VarLenFeature(tf.float32)})["fare"]
    fare = tf.sparse.to_dense(
        tf.SparseTensor(x.indices, x.values, [x.dense_shape[0], 1])
    )
    return {"inputs": examples}, {"y": fare * tf1.get_variable("scale", [])}


def test_a_feature_that_may_be_missing(tmp_path):
    export, raw = save_v1(tmp_path / "export", one_value_or_none), {"fare": [[2.5], []]}
    ported = port(export, tmp_path)
    assert_close(*ported(**raw), run_v1(export, inputs=serialised(raw))["y"])
    assert any("-1 is padding" in text for text in ported.conversion.differences)


def test_a_frozen_graph_keeps_its_layers_out_of_decode(tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None, 2], name="x")
        logits = x @ tf.constant([[1.0, -1.0], [2.0, 0.5]])
        tf.nn.softmax(logits, name="scores")
        tf.gather(["cat", "dog"], tf.argmax(logits, 1), name="label")
    (path := tmp_path / "model.pb").write_bytes(
        graph.as_graph_def().SerializeToString()
    )
    ported = port(path, tmp_path, outputs=["scores", "label"])
    outputs = ported.model(**ported.features([[1, 0], [-1, 0]]))
    assert ported.features.decode(outputs) == {"label": ["cat", "dog"]}


def test_labels_that_are_strings_are_given_as_ids(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, 3], name="x")
        species = tf1.placeholder(tf.string, [None], name="species")
        entries = tf1.lookup.KeyValueTensorInitializer(
            ["fir", "oak"], tf.range(2, dtype=tf.int64)
        )
        labels = tf1.lookup.StaticHashTable(entries, -1).lookup(species)
        logits = tf.matmul(x, tf1.get_variable("kernel", [3, 2]), name="logits")
        loss = tf1.losses.sparse_softmax_cross_entropy(labels, logits)
        tf1.train.AdagradOptimizer(0.1).minimize(loss)
        session.run(tf1.global_variables_initializer())
        prefix = tf1.train.Saver().save(session, str(tmp_path / "model.ckpt"))
    conversion = port(prefix, tmp_path, training=True).conversion
    assert "trainer" in conversion.verification.checks
    assert (
        "Trainer takes the labels as ids: 0 for 'fir', 1 for 'oak'." in conversion.notes
    )
    assert [x.dtype for x in conversion.training_inputs] == ["float32", "int64"]
