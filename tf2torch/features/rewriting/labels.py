"""Labels that are strings. A `Trainer` takes their ids, as PyTorch's losses do."""

from __future__ import annotations

from tf2torch.features.rewriting.editor import Editor
from tf2torch.tfgraph.nodes import Nodes, TfNode, ancestors, decode_shape
from tf2torch.tfgraph.traits import is_optimiser_step
from tf2torch.tfgraph.walks import original

MOST_SHOWN = 10


def label_lookups(nodes: Nodes, needed: set[str]) -> list[TfNode]:
    """The lookups of strings that training reads, and the `needed` nodes do not."""
    steps = [node.name for node in nodes.values() if is_optimiser_step(node.op)]
    trained = ancestors(nodes, steps)
    return [
        node
        for node in nodes.values()
        if node.op.startswith("LookupTableFind")
        and node.attrs["Tin"] == "string"
        and "int" in node.attrs["Tout"]
        and node.name in trained
        and node.name not in needed
    ]


def feed_label_ids(edit: Editor) -> list[str]:
    """Make each such lookup an input, and return the notes that say so."""
    needed, notes = {node.name for node in edit.needed(edit.endpoints.results)}, []
    for node in label_lookups(edit.nodes, needed):
        table = edit.model.tables.get(original(edit.nodes, node.inputs[0]).node)
        if table is None or node.proto is None or node.name in edit.inner:
            continue
        attrs = node.proto.attr
        stated = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else ()
        shape = decode_shape(stated[0]) if stated else None
        fed = {"dtype": node.attrs["Tout"], "shape": shape}
        edit.nodes[node.name] = TfNode(node.name, "Placeholder", [], made_attrs=fed)
        edit.is_changed = True
        names, ids = table.read()
        pairs = sorted(zip(ids.tolist(), names.tolist()))
        shown = (
            f"{n} for {x.decode(errors='replace')!r}" for n, x in pairs[:MOST_SHOWN]
        )
        rest = ", and so on" * (len(pairs) > MOST_SHOWN)
        notes.append(f"Trainer takes the labels as ids: {', '.join(shown)}{rest}.")
    return notes
