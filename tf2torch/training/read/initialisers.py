"""Read how each variable was initialised: from the graph, else from the Keras config."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from tf2torch.ir.dtypes import FLOATS, INTEGERS, python_number
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import Nodes, Tensor, TfNode
from tf2torch.tfgraph.traits import VARIABLES
from tf2torch.tfgraph.walks import original, postorder
from tf2torch.training.read.keras_initialisers import Initialiser, keras_initialiser

MOST_INITIALISER_NODES = 64
_DRAWS = {
    "RandomUniform": "uniform",
    "RandomStandardNormal": "normal",
    "TruncatedNormal": "truncated",
}
_KEEP = ("Cast", "Reshape", "Transpose", "BroadcastTo", "Tile", "EnsureShape")


def _constant(value: float) -> Initialiser:
    return Initialiser("constant", shift=value)


def read_initialisers(model: TfModel, nodes: Nodes) -> dict[str, Initialiser]:
    """By variable key, for those that the file tells."""
    if model.signature and model.collections.get("variables"):
        nodes = flatten(
            model.graph, (), keep_rest=True
        )  # a signature needs no initialiser
    in_graph, found = graph_initialisers(nodes), {}
    for name, variable in model.variables.items():
        initialiser = in_graph.get(name)
        if not initialiser and (origin := model.keras_origins.get(variable.key)):
            initialiser = keras_initialiser(origin, variable.shape, model.keras_version)
        if initialiser and math.isfinite(initialiser.scale + initialiser.shift):
            found[variable.key] = initialiser
    return found


def graph_initialisers(nodes: Nodes) -> dict[str, Initialiser]:
    """By variable node. The assignment that TensorFlow makes with a variable comes first."""
    first: dict[str, Tensor] = {}
    for node in nodes.values():
        if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
            target = node.inputs[0].node
            if nodes[target].op in VARIABLES and node.name.startswith(f"{target}/"):
                first.setdefault(target, node.inputs[1])
    found = ((name, _from_graph(nodes, value)) for name, value in first.items())
    return {name: initialiser for name, initialiser in found if initialiser}


def _from_graph(nodes: Nodes, value: Tensor) -> Initialiser | None:
    def operands(name: str) -> list[str]:
        node = nodes[name]
        if len(seen) > MOST_INITIALISER_NODES or node.op in VARIABLES:
            return []
        seen.add(name)
        return [original(nodes, tensor).node for tensor in node.inputs]

    seen: set[str] = set()
    root = original(nodes, value).node
    needs: dict[str, list[str]] = {}
    known: dict[str, Initialiser | None] = {}
    for name in postorder([root], lambda name: needs.setdefault(name, operands(name))):
        known[name] = _through(nodes[name], [known.get(need) for need in needs[name]])
    return known[root]


def _through(node: TfNode, inputs: list[Initialiser | None]) -> Initialiser | None:
    op = re.sub(r"^Stateless|V2$", "", node.op)
    if op == "Const":
        return _uniform_const(node)
    if op in _DRAWS:
        return Initialiser(_DRAWS[op], 1.0)
    if op == "Qr":
        return Initialiser("orthogonal", 1.0)
    if op in ("ZerosLike", "OnesLike"):
        return _constant(float(op == "OnesLike"))
    if op == "Fill" or op in _KEEP:
        return inputs[-1 if op == "Fill" else 0] if inputs else None
    if (
        op == "Concat"
        and len(inputs) == 4
        and inputs[:3] == [_constant(n) for n in (0, 1, 0)]
    ):
        return Initialiser("constant", unit_forget_bias=True)
    if op == "Sign":  # of R's diagonal, which makes Q uniform
        return Initialiser("sign")
    if (
        op == "Sqrt"
        and inputs
        and (x := inputs[0])
        and x.kind == "constant"
        and x.shift >= 0
    ):
        return _constant(math.sqrt(x.shift))
    if len(inputs) != 2 or inputs[0] is None or inputs[1] is None:
        return None
    a, b = inputs[0], inputs[1]
    if op == "Mul" and (a.kind, b.kind) == ("orthogonal", "sign"):
        return a
    if op in ("Add", "Mul") and a.kind == "constant":
        a, b = b, a
    if b != _constant(b.shift) or a.kind == "sign" or a.unit_forget_bias:
        return None
    if op in ("Add", "Sub"):
        return replace(a, shift=a.shift + (b.shift if op == "Add" else -b.shift))
    if op == "Mul" or (op in ("RealDiv", "Div") and b.shift):
        factor = b.shift if op == "Mul" else 1 / b.shift
        return replace(a, scale=a.scale * factor, shift=a.shift * factor)
    return None


def _uniform_const(node: TfNode) -> Initialiser | None:
    import tensorflow as tf

    tensor = node.attrs.get("value")
    if node.attrs.get("dtype") not in FLOATS | INTEGERS or tensor is None:
        return None
    if not tensor.tensor_content:
        # The last value fills the rest, so read only as many as the node lists.
        tensor = type(tensor).FromString(tensor.SerializeToString())
        listed = (len(v) for f, v in tensor.ListFields() if f.name.endswith("_val"))
        tensor.tensor_shape.CopyFrom(
            tf.TensorShape([max(listed, default=1)]).as_proto()
        )
    try:
        array = tf.make_ndarray(tensor)
    except (TypeError, ValueError, KeyError):  # the node is malformed
        return None
    is_real = array.dtype.name in FLOATS | INTEGERS
    is_uniform = is_real and array.size and (array == array.flat[0]).all()
    return _constant(python_number(array.flat[0])) if is_uniform else None
