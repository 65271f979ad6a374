"""The command line of a weight script."""

import argparse
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path

import tensorflow as tf
from tf2torch.templates.weights.recipes import Arrays, Recipe
from tf2torch.templates.weights.transfer import (
    load_state,
    save_state,
    to_tensorflow,
    to_torch,
)
from tf2torch.templates.weights.writing_files import staging_folder


def run_command(
    table: Mapping[str, Recipe],
    read: Callable[[Path], Arrays],
    write: Callable[[Path, Arrays, Path], None] | None,
    vocabularies: Callable[..., dict[Path, str]] | None = None,
) -> None:
    parser = argparse.ArgumentParser(description="Convert this network's weights.")
    parser.add_argument("source", type=Path, help="TensorFlow's files")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument(
        "--to-tensorflow",
        type=Path,
        metavar="STATE_DICT",
        help="write these weights in the source's own form",
    )
    options = parser.parse_args()
    try:
        if options.output.exists():
            raise ValueError(f"{options.output} exists. Choose another name.")
        if options.to_tensorflow is None:
            state = to_torch(table, read(options.source))
            given = options.source, state, options.output
            texts = vocabularies(*given) if vocabularies else {}
            if taken := list(filter(Path.exists, texts)):
                raise ValueError(f"{taken[0]} exists. Choose another name.")
            with staging_folder(options.output.parent) as folder:
                save_state(state, folder / options.output.name)
                for path, text in texts.items():
                    (folder / path.name).write_bytes(text.encode())
        elif write is None:
            raise ValueError("It is a frozen graph, with no variables to write to.")
        else:
            state = load_state(options.to_tensorflow)
            arrays = to_tensorflow(table, state, read(options.source))
            write(options.source, arrays, options.output)
    except (
        ValueError,
        OSError,
        RuntimeError,
        pickle.PickleError,
        tf.errors.OpError,
    ) as error:
        parser.exit(2, f"Cannot convert {options.source}. {error}\n")
