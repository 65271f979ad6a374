"""Name the tables that a graph reads, and have each lookup say which it means."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.errors import Refusal
from tf2torch.features.rewriting.editor import OWN, Editor
from tf2torch.sources.tables import Entries
from tf2torch.tfgraph.nodes import TfNode
from tf2torch.tfgraph.walks import needed_nodes, original

_WRITES = re.compile(r"LookupTable(Insert|Remove|Import)(V2)?")


@dataclass
class Vocabulary:
    """A table, or a long list of strings, that generated code holds."""

    node: str
    read: Callable[[], Entries]  # a list has its positions as its keys
    key_dtype: str | None  # None for a list
    value_dtype: str
    place: Any = None  # see `Table`
    name: str = ""  # in net_vocabularies.json, once it is known to belong there


def rewrite_tables(edit: Editor) -> dict[str, Vocabulary]:
    """By node. Unlike the other rewrites, this one reaches into branches and loops."""
    found: dict[str, Vocabulary] = {}
    for node in edit.needed(edit.endpoints.results):
        op = node.op.removesuffix("V2")
        if op not in ("LookupTableFind", "LookupTableSize") or not node.inputs:
            continue
        holder = edit.nodes[original(edit.nodes, node.inputs[0]).node]
        if (table := edit.model.tables.get(holder.name)) is None:
            continue
        table.read()  # so that one which cannot be read is refused for that
        dtypes = holder.attrs["key_dtype"], holder.attrs["value_dtype"]
        found.setdefault(
            holder.name, Vocabulary(holder.name, table.read, *dtypes, table.place)
        )
        if op == "LookupTableFind":
            made = edit.add(
                "LookUp", *node.inputs[1:], table=holder.name, Tout=dtypes[1:]
            )
        else:
            made = edit.add("TableSize", table=holder.name, Tout=["int64"])
        own = edit.nodes[made.node]
        inputs = node.inputs[1:]
        edit.nodes[node.name] = TfNode(
            node.name, own.op, inputs, node.controls, own.proto
        )
        edit.is_changed = True
    roots = [tensor.node for tensor in edit.endpoints.results] if found else []
    for name in needed_nodes(edit.nodes, roots, edit.cut, controls=True):
        if _WRITES.fullmatch(edit.nodes[name].op):
            raise Refusal(
                f"Node {name!r} changes a lookup table on each call, and a converted table is fixed. Export the model with its vocabulary complete."
            )
    return found


def store_tables(edit: Editor, vocabularies: dict[str, Vocabulary]) -> list[Vocabulary]:
    """Put the entries of the tables that the module reads into its nodes, and list them."""
    stored = {}
    for node in edit.needed(edit.endpoints.results):
        if node.op not in (f"{OWN}LookUp", f"{OWN}TableSize"):
            continue
        vocabulary = vocabularies[node.attrs["table"]]
        keys, values = vocabulary.read()
        if node.op == f"{OWN}TableSize":
            made = edit.constant(len(keys), "int64")
        else:
            made = edit.add(
                "LookUpIntegers",
                *node.inputs,
                Tout=node.attrs["Tout"],
                table=vocabulary.node,
                keys=keys.tolist(),
                values=values.tolist(),
            )
            stored[vocabulary.node] = vocabulary
        own = edit.nodes[made.node]
        edit.nodes[node.name] = TfNode(
            node.name,
            own.op,
            node.inputs,
            node.controls,
            own.proto,
            None,
            own.made_attrs,
        )
    return list(stored.values())
