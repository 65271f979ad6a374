"""Makes what each contender runs: `prepare.py SOURCE FOLDER BATCH SIZE`.

These are both conversions, the pruned graph for TensorFlow, that graph frozen in eval
mode for the peers, and one set of inputs.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tf2torch
from tf2torch.contracts.options import Options
from tf2torch.frontend.build import choose_subject
from tf2torch.frontend.lifter import Subject
from tf2torch.sources.load import load_model
from tf2torch.tfgraph.inline import to_graph_def
from tf2torch.tfgraph.nodes import Tensor, TfNode, ancestors
from tf2torch.tfgraph.traits import MERGES, SWITCHES


def prepare(source: str, folder: Path, batch: int, size: int) -> None:
    conversion = tf2torch.convert(source, folder / "net.py", verify=False, force=True)
    tf2torch.convert(
        source,
        folder / "fast.py",
        for_inference=True,
        class_name="Net",
        verify=False,
        force=True,
    )
    random, arrays = np.random.default_rng(0), []
    for port in conversion.inputs:
        shape = [
            n if isinstance(n, int) else size if i else batch
            for i, n in enumerate(port.shape or ())
        ]
        arrays.append(random.uniform(size=shape).astype(port.dtype))
    np.savez(folder / "inputs.npz", *arrays)
    plan = {"permutations": [port.permutation for port in conversion.inputs]}
    if not source.endswith(".tflite"):
        plan |= _graphs(source, folder, conversion)
    (folder / "plan.json").write_text(json.dumps(plan))


def _graphs(
    source: str, folder: Path, conversion: tf2torch.Conversion
) -> dict[str, Any]:
    model = load_model(source, Options())
    subject = choose_subject(model, Options())
    outputs = [port.graph_tensor for port in conversion.outputs]
    roots = [Tensor.parse(name).node for name in outputs]
    needed = ancestors(subject.nodes, roots)
    graph = to_graph_def({name: subject.nodes[name] for name in sorted(needed)})
    (folder / "graph.pb").write_bytes(graph.SerializeToString())
    weights = model.weights or {}
    variables = {
        name: weights[v.key] for name, v in model.variables.items() if name in needed
    }
    np.savez(folder / "variables.npz", *variables.values())
    _freeze(subject, variables)
    frozen = to_graph_def(
        {name: subject.nodes[name] for name in sorted(ancestors(subject.nodes, roots))}
    )
    (folder / "frozen.pb").write_bytes(frozen.SerializeToString())

    return {
        "inputs": [port.graph_tensor for port in conversion.inputs],
        "outputs": outputs,
        "last_layer": conversion.layers[-1].tensor,
        "flags": {
            str(flag): not trains for flag, trains in subject.endpoints.flags.items()
        },
        "variables": list(variables),
    }


def _freeze(subject: Subject, variables: dict[str, np.ndarray]) -> None:
    nodes, flags = subject.nodes, subject.endpoints.flags
    trains = set(flags.items())
    for name, node in list(nodes.items()):
        dtype = node.attrs.get("T") or node.attrs.get("dtype")
        if name in variables:
            attrs = {"dtype": dtype, "value": tf.make_tensor_proto(variables[name])}
            nodes[name] = TfNode(name, "Const", [], made_attrs=attrs)
        elif (flags and node.op in MERGES | SWITCHES) or node.op == "ReadVariableOp":
            taken = [t for t in node.inputs if not trains & subject.conds.guard_of(t)]
            nodes[name] = TfNode(
                name, "Identity", (taken or node.inputs)[:1], made_attrs={"T": dtype}
            )
    for node in nodes.values() if flags else ():
        node.controls = []
        node.inputs = [
            Tensor(t.node) if nodes[t.node].op == "Identity" else t for t in node.inputs
        ]


if __name__ == "__main__":
    prepare(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
