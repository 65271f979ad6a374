"""What every kind of source file is read into."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from tf2torch.contracts.own_ops import OwnOp
from tf2torch.sources.keras.compiled import Compiled, Origin, SavedOptimizer
from tf2torch.sources.keras.layers import KerasWeight
from tf2torch.sources.originals import Original
from tf2torch.sources.tables import Table

if TYPE_CHECKING:
    from tensorflow.core.framework.graph_pb2 import GraphDef


@dataclass(frozen=True)
class Variable:
    """What one variable node of the graph holds."""

    key: str  # into TfModel.weights
    label: str  # the author's name for it, such as "block1/conv/kernel"
    shape: tuple[int, ...]
    dtype: str
    trainable: bool
    stored: bool = True  # False where the weights lack it, as they do local variables
    # One part of a partitioned variable: where it starts in the whole, and that shape.
    offset: tuple[int, ...] | None = None
    whole_shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Signature:
    """Keys mapped to tensors of the graph, in the order that `forward` gives them."""

    key: str
    inputs: dict[str, str]
    outputs: dict[str, str]
    # The same outputs from Keras' training trace, on the same inputs and variables.
    training_outputs: dict[str, str] | None = None
    # Keras layer names or signature keys mapped to the shape that the file declares.
    input_shapes: dict[str, tuple[int | None, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class WeightFormat:
    """The functions under templates/weights that a weight script embeds."""

    read: Callable[..., Mapping[str, Any]]
    write: Callable[..., object] | None = None
    # If set, a literal that the script holds, and passes to both as their last argument.
    table: dict[str, Any] | None = None
    # Whether `read` gives the graph's Const nodes too, as the file holds no GraphDef.
    has_constants: bool = False


@dataclass
class TfModel:
    """One graph with its function library, and its weights read on demand."""

    graph: GraphDef
    format: str  # for people: "MetaGraph", "SavedModel", "Keras HDF5"
    written_by: str  # "TensorFlow 1.4.0"
    kind: Literal["graph", "saved model", "keras", "function", "tflite"]
    weight_format: WeightFormat
    keras_version: tuple[int, ...] = ()  # that wrote a Keras file, such as (2, 2, 4)
    path: Path | None = None  # None for a model held in memory
    files: tuple[Path, ...] = ()  # all that it was read from
    signature: Signature | None = None
    results: list[str] = field(default_factory=list)  # where no signature names them
    signature_keys: tuple[str, ...] = ()
    collections: dict[str, list[str]] = field(default_factory=dict)  # of node names
    variables: dict[str, Variable] = field(default_factory=dict)  # by node name
    tables: dict[str, Table] = field(default_factory=dict)  # by node name
    weights: Mapping[str, NDArray[Any]] | None = None  # None where there are none
    weights_path: Path | None = None  # what `weight_format.read` was given
    weights_problem: str | None = None  # why none were found
    # Whether `read_constants` finds this graph's Const nodes in the file at `path`.
    constants_in_file: bool = False
    restore_op: str = ""  # the node of the file's own saver, where it names one
    averaged: frozenset[str] = frozenset()  # the variables that --ema gave other keys
    original: Original | None = None  # what its users run, if that is not `graph`
    # Gives `graph` with the ops of other runtimes spelled in TensorFlow's own.
    plain_graph: Callable[[], GraphDef] | None = None
    # Runs a quantised file, and gives each rounded tensor. See sources/tflite/running.py.
    in_integers: Callable[..., Any] | None = None
    own_ops: dict[str, OwnOp] = field(default_factory=dict)  # by TensorFlow's names
    remarks: list[str] = field(default_factory=list)  # for the module's docstring
    differences: list[str] = field(default_factory=list)  # known, from the original
    keras_network: Any = None  # the Keras model that was traced
    keras_weights: dict[str, KerasWeight] = field(default_factory=dict)  # by key
    keras_config: dict[str, Any] | None = None
    keras_training_config: dict[str, Any] | None = None
    keras_origins: dict[str, Origin] = field(default_factory=dict)  # by variable key
    keras_optimizer: SavedOptimizer | None = None  # read only for --training
    compiled: Compiled | None = None  # likewise
    notes: list[str] = field(default_factory=list)  # for the summary
    # By checkpoint key, the Python attributes that lead to a SavedModel's variable.
    attribute_paths: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def reader(self) -> str:
        return self.weight_format.read.__name__

    @property
    def writer(self) -> str | None:
        return getattr(self.weight_format.write, "__name__", None)

    @property
    def reader_table(self) -> dict[str, Any] | None:
        return self.weight_format.table
