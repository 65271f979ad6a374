"""Take the training behaviour of a TensorFlow 1 SavedModel from its graph tagged "train".

TensorFlow Hub modules keep the two modes as two MetaGraphs over one checkpoint.
"""

from __future__ import annotations

import dataclasses
from typing import Any

from tf2torch.sources.calls import GraphBuilder
from tf2torch.sources.graphs.savers import node_of
from tf2torch.sources.model import Signature, TfModel
from tf2torch.tfgraph.traits import VARIABLES


def with_training_graph(model: TfModel, meta: Any, signature: Signature) -> Signature:
    """Copy the same signature's nodes in, on the model's own inputs and variables."""
    if signature.key not in meta.signature_def or meta.graph_def.library.function:
        return signature
    theirs = meta.signature_def[signature.key]
    if set(theirs.inputs) != set(signature.inputs) or set(theirs.outputs) != set(
        signature.outputs
    ):
        return signature
    nodes = {node.name: node for node in meta.graph_def.node}
    names = {
        node_of(theirs.inputs[key].name): node_of(tensor)
        for key, tensor in signature.inputs.items()
    }
    names |= {name: name for name in model.variables if name in nodes}
    outputs = [theirs.outputs[key].name for key in signature.outputs]
    updates = [
        node_of(name) for name in meta.collection_def["update_ops"].node_list.value
    ]

    needed, pending = set(), [*map(node_of, outputs), *updates]
    while pending:
        if (name := pending.pop()) in needed or name in names:
            continue
        if name not in nodes or nodes[name].op in (*VARIABLES, "Placeholder"):
            return signature  # not the same network
        needed.add(name)
        pending += map(node_of, nodes[name].input)

    builder = GraphBuilder(model.graph)
    copies = {
        name: builder.add(name, n.op) for name, n in nodes.items() if name in needed
    }
    names |= {name: copy.name for name, copy in copies.items()}

    def renamed(reference: str) -> str:
        return reference.replace(node_of(reference), names[node_of(reference)], 1)

    for name, copy in copies.items():
        copy.input.extend(map(renamed, nodes[name].input))
        for key, value in nodes[name].attr.items():
            copy.attr[key].CopyFrom(value)
        if "frame_name" in copy.attr:
            copy.attr["frame_name"].s += b"/training"
    results = builder.add(
        "training_outputs",
        "IdentityN",
        [*map(renamed, outputs), *(f"^{names[name]}" for name in updates)],
    )
    results.attr["T"].list.type[:] = [
        theirs.outputs[key].dtype for key in signature.outputs
    ]
    model.constants_in_file = False
    tensors = {key: f"{results.name}:{i}" for i, key in enumerate(signature.outputs)}
    return dataclasses.replace(signature, training_outputs=tensors)
