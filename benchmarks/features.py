"""Time a text model with a large vocabulary: its conversion, and `Features` beside TensorFlow.

    python benchmarks/features.py [--words 1000000]

Times are CPU time. Each vocabulary is converted in a process of its own, so that the memory
is that conversion's.
"""

from __future__ import annotations

import argparse
import importlib.util
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

SENTENCES, BATCH, LENGTH = 20_480, 256, 20


def seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(size: int) -> str:
    import keras
    import tensorflow as tf
    import torch

    import tf2torch

    torch.set_num_threads(1)  # as in a DataLoader's worker
    words = np.array([f"word{number}" for number in range(size)])
    layer = keras.layers.TextVectorization(output_sequence_length=LENGTH)
    layer.set_vocabulary(words.tolist())
    text = keras.Input((), dtype="string", name="text")
    embedded = keras.layers.Embedding(size + 2, 4)(layer(text))
    model = keras.Model(text, keras.layers.GlobalAveragePooling1D()(embedded))
    # Zipf's law, as in real text.
    ranks = size ** np.random.default_rng(0).random((SENTENCES, LENGTH))
    sentences = [" ".join(row).capitalize() + "." for row in words[ranks.astype(int)]]
    batches = [sentences[i : i + BATCH] for i in range(0, SENTENCES, BATCH)]

    with tempfile.TemporaryDirectory() as folder:
        before, module = peak_megabytes(), Path(folder, "net.py")
        converting = seconds(lambda: tf2torch.convert(model, module, verify=False))
        memory = peak_megabytes() - before
        path = module.with_name("net_features.py")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec is not None and spec.loader is not None
        spec.loader.exec_module(generated := importlib.util.module_from_spec(spec))
        loading = seconds(generated.Features)
        features = generated.Features()

    traced = tf.function(layer, input_signature=[tf.TensorSpec([None], tf.string)])
    assert np.array_equal(features(batches[0])["text"], traced(batches[0]))
    ours = SENTENCES / seconds(lambda: [features(batch) for batch in batches])
    theirs = SENTENCES / seconds(
        lambda: [traced(tf.constant(batch)) for batch in batches]
    )
    cells = [f"{size:,}", f"{converting:.1f} s", f"{memory:.0f} MB", f"{loading:.2f} s"]
    return " | ".join(["", *cells, f"{ours:,.0f}", f"{theirs:,.0f}", ""]).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--words", type=int, default=1_000_000)
    words = parser.parse_args().words
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # Each child is forked before TensorFlow has run anything.
    for library in ("torch", "keras", "tf_keras", "black", "tf2torch.api.conversion"):
        importlib.import_module(library)
    print(
        "| Words | Conversion | Its memory | `Features()` | Sentences a second | In TensorFlow |"
    )
    print("| ---: " * 6 + "|")
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for row in pool.imap(measure, [words // 4, words]):
            print(row, flush=True)


if __name__ == "__main__":
    main()
