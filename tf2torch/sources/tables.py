"""The lookup tables of a model."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tf2torch.contracts.errors import Refusal
from tf2torch.sources.calls import GraphBuilder

Entries = tuple[NDArray[Any], NDArray[Any]]  # keys and values; strings are bytes
TABLE_OPS = ("HashTable", "HashTableV2", "MutableHashTable", "MutableHashTableV2")
_DTYPES = ("string", "int64", "int32", "float32", "float64", "bool")


@dataclass(frozen=True)
class Table:
    """What one table node of the graph holds."""

    read: Callable[[], Entries]  # raises Refusal
    # What the weight script needs to find it in a later file. None if it cannot.
    place: Any = None


def graph_tables(
    graph: Any, file: Path | None, weights: Mapping[str, Any] | None
) -> dict[str, Table]:
    """By node. Each is read only if the outputs need it."""
    from tf2torch.templates.weights.vocabulary_graphs import GraphTables

    finder = functools.cache(lambda: GraphTables(graph, file, weights or {}))

    @functools.cache
    def read(name: str) -> Entries:
        try:
            return finder().entries(name)
        except ValueError as error:
            cause = str(error)
        except (LookupError, TypeError, AttributeError, RuntimeError) as error:
            cause = (
                f"The nodes or the checkpoint that fill it are incomplete ({error!r})."
            )
        raise Refusal(
            f"Cannot read the lookup table {name!r}. {cause} Otherwise begin after the lookup with --inputs."
        )

    return {
        node.name: Table(functools.partial(read, node.name), {"table": node.name})
        for node in graph.node
        if node.op in TABLE_OPS
    }


def captured_table(builder: GraphBuilder, handle: Any, tables: dict[str, Table]) -> str:
    """Add a node for a table that a traced function holds, and its entries to `tables`."""
    import tensorflow as tf

    from tf2torch.templates.weights.vocabulary_graphs import table_entries

    node = builder.add("table", "HashTableV2")
    name, entries = str(node.name), None
    # A handle does not tell its types, and an export with the wrong ones aborts.
    for dtypes in itertools.product(
        map(tf.as_dtype, _DTYPES[:3]), map(tf.as_dtype, _DTYPES)
    ):
        try:
            with tf.__internal__.eager_context.eager_mode():
                nothing, default = tf.zeros(0, dtypes[0]), tf.zeros((), dtypes[1])
                tf.raw_ops.LookupTableFindV2(
                    table_handle=handle, keys=nothing, default_value=default
                )
                entries = table_entries(handle, *dtypes)
            break
        except (tf.errors.OpError, ValueError):
            continue
    node.attr["key_dtype"].type = dtypes[0].as_datatype_enum
    node.attr["value_dtype"].type = dtypes[1].as_datatype_enum

    def read() -> Entries:
        if (
            entries is None
            or entries[0].shape != entries[1].shape
            or entries[0].ndim != 1
        ):
            raise Refusal(
                "A lookup table of the model is empty, or holds more than one value for a key. If a layer was adapted and saved as .h5, its vocabulary is not in the file: save the model as .keras."
            )
        return entries

    tables[name] = Table(read)
    return name
