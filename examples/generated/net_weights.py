"""Converts the weights of Net between TensorFlow and PyTorch.

    python net_weights.py SOURCE -o other.pt
    python net_weights.py --to-tensorflow tuned.pt SOURCE -o OUT

SOURCE holds any weights of the network that was converted, in the same form.
"""

import argparse
import contextlib
import pickle
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import torch

Arrays = Mapping[str, Any]


class Recipe:
    """Computes one tensor from TensorFlow's weights, which are read only then."""

    def __init__(
        self,
        function: Callable[..., Any],
        *operands: "Recipe",
        name: str | None = None,
        moves: bool = True,  # whether it only moves elements, and computes nothing
    ) -> None:
        self.function, self.operands = function, operands
        self.name, self.moves = name, moves
        read = [each for operand in operands for each in operand.names]
        self.names: list[str] = list(dict.fromkeys(read if name is None else [name]))

    def evaluate(self, source: Arrays) -> Any:
        if self.name is not None:
            return self.function(source)
        return self.function(*(operand.evaluate(source) for operand in self.operands))

    def rearranged(self, source: Arrays) -> Any:
        """Move the elements but add nothing, as gradients and optimiser slots need."""
        if not self.names:
            return np.zeros(np.shape(self.evaluate(source)), np.int8)
        if self.name is not None:
            return self.function(source)
        if self.function in (np.add, np.subtract):
            return max(self.operands, key=lambda o: bool(o.names)).rearranged(source)
        if not self.moves:
            raise ValueError(f"{self.names} were folded into one another.")
        return self.function(*(operand.rearranged(source) for operand in self.operands))

    def permute(self, *order: int) -> "Recipe":
        return Recipe(lambda x: x.transpose(order), self)

    def reshape(self, *shape: int) -> "Recipe":
        return Recipe(lambda x: x.reshape(shape), self)

    def narrow(self, axis: int, start: int, length: int) -> "Recipe":
        return Recipe(lambda x: np.split(x, [start, start + length], axis)[1], self)

    def blocks(self, axis: int, order: tuple[int, ...]) -> "Recipe":
        """Cut an axis into equal blocks, and take them in this order."""

        def reorder(x: Any) -> Any:
            parts = np.split(x, len(order), axis)
            return np.concatenate([parts[index] for index in order], axis)

        return Recipe(reorder, self)

    def flip(self, *axes: int) -> "Recipe":
        return Recipe(lambda x: np.flip(x, axes), self)

    def pad(self, *pairs: tuple[int, int]) -> "Recipe":
        return Recipe(lambda x: np.pad(x, pairs), self)

    def __add__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.add, self, other, moves=False)

    def __sub__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.subtract, self, other, moves=False)

    def __mul__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.multiply, self, other, moves=False)

    def __pow__(self, other: "Recipe") -> "Recipe":
        return Recipe(np.power, self, other, moves=False)


def full(shape: tuple[int, ...], value: float, dtype: str = "float32") -> Recipe:
    return Recipe(lambda: np.full(shape, value, tf.as_dtype(dtype).as_numpy_dtype))


def variable(name: str, *shape: int) -> Recipe:
    """The TensorFlow weight of this name, which must have this shape."""

    def read(source: Arrays) -> Any:
        if name not in source:
            raise ValueError(f"It has no {name!r}. Is it of another network?")
        if (array := np.asarray(source[name])).shape != shape:
            raise ValueError(f"Its {name!r} has shape {array.shape}, and not {shape}.")
        return array

    return Recipe(read, name=name)


# Each key of the state_dict, with TensorFlow's name and shape, and what is done to it.
WEIGHTS = {
    "stem.conv.weight": variable("stem/conv2d/kernel", 3, 3, 1, 8).permute(3, 2, 0, 1),
    "stem.bn.weight": variable("stem/batch_normalization/gamma", 8),
    "stem.bn.bias": variable("stem/batch_normalization/beta", 8),
    "stem.bn.running_mean": variable("stem/batch_normalization/moving_mean", 8),
    "stem.bn.running_var": variable("stem/batch_normalization/moving_variance", 8),
    "stem.bn.num_batches_tracked": full((), 0, "int64"),
    "down1.conv.weight": variable("down1/conv2d/kernel", 3, 3, 8, 16).permute(
        3, 2, 0, 1
    ),
    "down1.bn.weight": variable("down1/batch_normalization/gamma", 16),
    "down1.bn.bias": variable("down1/batch_normalization/beta", 16),
    "down1.bn.running_mean": variable("down1/batch_normalization/moving_mean", 16),
    "down1.bn.running_var": variable("down1/batch_normalization/moving_variance", 16),
    "down1.bn.num_batches_tracked": full((), 0, "int64"),
    "down2.conv.weight": variable("down2/conv2d/kernel", 3, 3, 16, 32).permute(
        3, 2, 0, 1
    ),
    "down2.bn.weight": variable("down2/batch_normalization/gamma", 32),
    "down2.bn.bias": variable("down2/batch_normalization/beta", 32),
    "down2.bn.running_mean": variable("down2/batch_normalization/moving_mean", 32),
    "down2.bn.running_var": variable("down2/batch_normalization/moving_variance", 32),
    "down2.bn.num_batches_tracked": full((), 0, "int64"),
    "up1.weight": variable("up1/kernel", 3, 3, 16, 32).permute(3, 2, 0, 1),
    "merge1.conv.weight": variable("merge1/conv2d/kernel", 3, 3, 32, 16).permute(
        3, 2, 0, 1
    ),
    "merge1.bn.weight": variable("merge1/batch_normalization/gamma", 16),
    "merge1.bn.bias": variable("merge1/batch_normalization/beta", 16),
    "merge1.bn.running_mean": variable("merge1/batch_normalization/moving_mean", 16),
    "merge1.bn.running_var": variable("merge1/batch_normalization/moving_variance", 16),
    "merge1.bn.num_batches_tracked": full((), 0, "int64"),
    "up2.weight": variable("up2/kernel", 3, 3, 8, 16).permute(3, 2, 0, 1),
    "merge2.conv.weight": variable("merge2/conv2d/kernel", 3, 3, 16, 8).permute(
        3, 2, 0, 1
    ),
    "merge2.bn.weight": variable("merge2/batch_normalization/gamma", 8),
    "merge2.bn.bias": variable("merge2/batch_normalization/beta", 8),
    "merge2.bn.running_mean": variable("merge2/batch_normalization/moving_mean", 8),
    "merge2.bn.running_var": variable("merge2/batch_normalization/moving_variance", 8),
    "merge2.bn.num_batches_tracked": full((), 0, "int64"),
    "head.weight": variable("head/conv2d/kernel", 1, 1, 8, 3).permute(3, 2, 0, 1),
    "head.bias": variable("head/conv2d/bias", 3),
}

# How the module was converted, for `tf2torch verify`.
FORMAT_VERSION = 1
CONVERSION = {
    "class_name": "Net",
    "weights": "net.pt",
    "options": {},
    "inputs": [
        {
            "name": "image",
            "tensor": "image:0",
            "graph_tensor": "image:0",
            "permutation": [0, 3, 1, 2],
            "dtype": "float32",
            "shape": ["N", "H", "W", 1],
        }
    ],
    "outputs": [
        {
            "name": "logits",
            "tensor": "logits:0",
            "graph_tensor": "logits:0",
            "permutation": [0, 3, 1, 2],
            "dtype": "float32",
            "shape": ["N", "H", "W", 3],
        }
    ],
    "training_flags": {"training:0": True},
    "modes": "both",
    "sample_sizes": [{"N": 2, "H": 8, "W": 12}, {"N": 3, "H": 36, "W": 40}],
    "updates": [
        "stem/batch_normalization/AssignSubVariableOp",
        "stem/batch_normalization/AssignSubVariableOp_1",
        "down1/batch_normalization/AssignSubVariableOp",
        "down1/batch_normalization/AssignSubVariableOp_1",
        "down2/batch_normalization/AssignSubVariableOp",
        "down2/batch_normalization/AssignSubVariableOp_1",
        "merge1/batch_normalization/AssignSubVariableOp",
        "merge1/batch_normalization/AssignSubVariableOp_1",
        "merge2/batch_normalization/AssignSubVariableOp",
        "merge2/batch_normalization/AssignSubVariableOp_1",
    ],
    "digests": {"net.py": "753a920214309ef4"},
}

# Each call of a layer, with its TensorFlow tensor and how that is permuted.
LAYERS = [
    ("stem.conv", "stem/Conv2D:0", [0, 3, 1, 2]),
    ("stem.bn", "stem/batch_normalization/cond/Merge:0", [0, 3, 1, 2]),
    ("down1.conv", "down1/Conv2D:0", [0, 3, 1, 2]),
    ("down1.bn", "down1/batch_normalization/cond/Merge:0", [0, 3, 1, 2]),
    ("down2.conv", "down2/Conv2D:0", [0, 3, 1, 2]),
    ("down2.bn", "down2/batch_normalization/cond/Merge:0", [0, 3, 1, 2]),
    ("up1", "up1/conv2d_transpose:0", [0, 3, 1, 2]),
    ("merge1.conv", "merge1/Conv2D:0", [0, 3, 1, 2]),
    ("merge1.bn", "merge1/batch_normalization/cond/Merge:0", [0, 3, 1, 2]),
    ("up2", "up2/conv2d_transpose:0", [0, 3, 1, 2]),
    ("merge2.conv", "merge2/Conv2D:0", [0, 3, 1, 2]),
    ("merge2.bn", "merge2/batch_normalization/cond/Merge:0", [0, 3, 1, 2]),
    ("head", "head/BiasAdd:0", [0, 3, 1, 2]),
]


class LazyArrays(Mapping[str, Any]):
    """Arrays that are read when asked for, so that few are in memory at once."""

    def __init__(self, names: Iterable[str], read: Callable[[str], Any]) -> None:
        self.names, self.read = dict.fromkeys(sorted(names)), read

    def __getitem__(self, name: str) -> Any:
        if name not in self.names:
            raise KeyError(name)
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def checkpoint_stem(file: Path) -> str:
    """The name that the files of one checkpoint share."""
    return re.sub(r"\.index$|\.meta$|(\.data)?-[\d?]{5}-of-\d{5}$", "", file.name)


def is_checkpoint_table(file: Path) -> bool:
    """Whether this is a checkpoint's index, or a whole checkpoint of the V1 format."""
    if not file.is_file() or file.stat().st_size < 8:
        return False
    with file.open("rb") as stream:
        stream.seek(-8, 2)
        return stream.read() == bytes.fromhex("57fb808b247547db")


def find_checkpoint(path: str | Path) -> Path:
    """The prefix of the checkpoint that a prefix, a file or a folder stands for.

    A checkpoint saved as "folder/" has no name, so its ".index" file stands for it.
    """
    path = Path(path)
    is_folder = path.is_dir() and not (path.parent / f"{path.name}.index").is_file()
    is_folder |= not path.name
    if not is_folder and not path.parent.is_dir():
        raise ValueError(f"{path} does not exist.")
    folder = path if is_folder else path.parent
    tables = [
        f for f in folder.iterdir() if f.suffix == ".index" or is_checkpoint_table(f)
    ]
    stems = {checkpoint_stem(file) or ".index" for file in tables}
    if not is_folder and (stem := checkpoint_stem(path) or ".index") in stems:
        return folder / stem
    # A graph may be named differently from its weights. Anything else must match.
    is_graph = path.is_file() and path.name.endswith(".meta")
    if not stems or not (is_folder or is_graph or path.name == "checkpoint"):
        others = f" {folder} holds: {', '.join(sorted(stems))}." if stems else ""
        raise ValueError(
            f"There is no checkpoint (.index and .data) at {path}.{others}"
        )
    # The state file often names another machine's folder, or a step that is gone.
    state = folder / "checkpoint"
    text = state.read_text(errors="replace") if state.is_file() else ""
    named = re.search(
        r'^model_checkpoint_path: *"(?:.*[/\\])?(.*)"', text, re.MULTILINE
    )
    if named and (stem := named[1] or ".index") in stems:
        return folder / stem
    if len({re.sub(r"\d+", "", stem) for stem in stems}) > 1:
        raise ValueError(
            f"Name one checkpoint of {folder}: {', '.join(sorted(stems))}."
        )
    return folder / max(stems, key=lambda s: [int(n) for n in re.findall(r"\d+", s)])


def checkpoint_prefix(path: str | Path) -> str:
    """The prefix as TensorFlow takes it."""
    found = find_checkpoint(path)
    return f"{found.parent}/" if found.name == ".index" else str(found)


def read_checkpoint(path: str | Path) -> Mapping[str, Any]:
    """The variables of a checkpoint, given by its prefix, any of its files or its folder."""
    prefix = checkpoint_prefix(path)
    if "[" in prefix:
        raise ValueError(f"TensorFlow reads the [ in {prefix} as a pattern. Rename it.")
    if not Path(prefix + ".index").exists() and not Path(prefix).exists():
        prefix += "-?????-of-?????"  # the shards of a V1 checkpoint
    advice = "One of its files is missing, cut short or damaged: copy it again"
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        dtypes = reader.get_variable_to_dtype_map()
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise ValueError(f"Cannot open {prefix}. {advice} ({error}).") from None

    def read(name: str) -> Any:
        dtype = dtypes[name].as_numpy_dtype
        try:
            if Path(prefix + ".index").exists():
                return np.asarray(reader.get_tensor(name), dtype)
            # Only the op joins the parts of a partitioned variable in a V1 checkpoint.
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                restored = tf.raw_ops.RestoreV2(
                    prefix=prefix,
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[dtypes[name]],
                )
                return np.asarray(session.run(restored[0]), dtype)
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise ValueError(
                f"Cannot read {name!r} from {prefix}. {advice} ({error})."
            ) from None

    return LazyArrays(dtypes, read)


def load_state(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def save_state(state: dict[str, torch.Tensor], path: Path) -> None:
    # Written through Python, so that a full disk raises an OSError that says so.
    with path.open("wb") as file:
        if path.suffix == ".safetensors":
            from safetensors.torch import save

            file.write(save(state))
        else:
            torch.save(state, file)


@contextlib.contextmanager
def staging_folder(destination: Path) -> Iterator[Path]:
    """A folder whose entries move to `destination` at the end, replacing nothing."""
    destination.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=destination, prefix=".") as folder:
        yield Path(folder)
        entries = sorted(Path(folder).iterdir())
        for target in (destination / entry.name for entry in entries):
            if target.exists() or target.is_symlink():
                raise ValueError(f"{target} exists. Give another name.")
        for entry in entries:
            entry.rename(destination / entry.name)


def to_tensorflow(
    table: Mapping[str, Recipe], state: Mapping[str, torch.Tensor], source: Arrays
) -> dict[str, Any]:
    """TensorFlow's weights with the values of `state`, or an error if they cannot be."""
    if differing := sorted(table.keys() ^ state.keys()):
        raise ValueError(f"The state_dict is of another network: see {differing[:5]}.")
    arrays: dict[str, Any] = {}
    for key, recipe in table.items():
        if key.endswith("num_batches_tracked"):
            continue
        names, wanted = recipe.names, state[key].detach().double().numpy()
        arrays |= {name: np.array(source[name]) for name in names if name not in arrays}
        if wanted.shape != np.shape(recipe.evaluate(arrays)):
            raise ValueError(
                f"{key} has shape {wanted.shape}, which the graph's has not."
            )
        added = recipe.evaluate({name: np.zeros_like(arrays[name]) for name in names})
        for name in names:
            # Moving element numbers shows where each element came from; 0 is for none.
            numbers = {other: np.zeros(arrays[other].shape, int) for other in names}
            numbers[name].flat[:] = np.arange(1, arrays[name].size + 1)
            places = recipe.rearranged(numbers)
            arrays[name].flat[places[places > 0] - 1] = (wanted - added)[places > 0]
        made = tf.cast(recipe.evaluate(arrays), tf.float64).numpy()
        if not np.allclose(made, wanted, atol=1e-6, equal_nan=True):
            raise ValueError(
                f"{key} has changed, and TensorFlow has no variable for it."
            )
    return arrays


def to_tensor(value: Any) -> torch.Tensor:
    array = np.array(value, order="C")
    if array.dtype.name == "bfloat16":  # which torch cannot take from NumPy
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_torch(table: Mapping[str, Recipe], source: Arrays) -> dict[str, torch.Tensor]:
    return {key: to_tensor(recipe.evaluate(source)) for key, recipe in table.items()}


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


def fitted(key: str, saved: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """The new value of a saved weight, in the saved dtype."""
    if key not in saved:
        raise ValueError(f"The source has no {key!r}. Give this network's own file.")
    old, new = saved[key], np.asarray(values[key])
    if old.shape != new.shape:
        raise ValueError(
            f"{key!r} is {list(old.shape)} in TensorFlow, not {list(new.shape)}. The layers must keep their sizes."
        )
    return new.astype(old.dtype)


def save_checkpoint(source: Path, values: Mapping[str, Any], prefix: Path) -> None:
    """Save every variable of the checkpoint at `source`, with `values` in their place."""
    saved = read_checkpoint(source)
    arrays = {**saved, **{key: fitted(key, saved, values) for key in values}}
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=[tf.constant(array) for array in arrays.values()],
    )


def write_checkpoint(
    source: str | Path, values: Mapping[str, Any], out: str | Path
) -> None:
    """Write a checkpoint with the prefix `out`, and a copy of the source's .meta file."""
    prefix, out = find_checkpoint(source), Path(out)
    if out.exists():
        raise ValueError(f"{out} exists. Give a new prefix, such as tuned/model.ckpt.")
    graphs = [Path(f"{checkpoint_prefix(prefix)}.meta"), Path(source)]
    with staging_folder(out.parent) as folder:
        save_checkpoint(prefix, values, folder / out.name)
        if graph := next(
            (f for f in graphs if f.name.endswith(".meta") and f.is_file()), None
        ):
            shutil.copyfile(graph, folder / f"{out.name}.meta")


if __name__ == "__main__":
    run_command(WEIGHTS, read_checkpoint, write_checkpoint)
