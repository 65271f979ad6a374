"""Read and change a copy of the flat TensorFlow graph."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tf2torch.frontend.endpoints import Endpoints
from tf2torch.sources.calls import unique
from tf2torch.sources.model import TfModel
from tf2torch.tfgraph.conds import Conds
from tf2torch.tfgraph.frames import find_frames
from tf2torch.tfgraph.inline import flatten
from tf2torch.tfgraph.nodes import (
    Tensor,
    TfNode,
    decode_shape,
    op_definition,
    output_dtypes,
)
from tf2torch.tfgraph.traits import FEEDERS, VARIABLES, is_random
from tf2torch.tfgraph.walks import bypass_calls, needed_nodes

OWN = "tf2torch>"  # in front of the ops that TensorFlow does not have
_LAYERS = re.compile(r"(Batch)?MatMul(V\d)?|Einsum|(Depthwise)?Conv.*|BiasAdd")
MOST_READ = 4096  # elements of a constant that a rewrite looks at


class Editor:
    """Nodes that a rewrite leaves unread stay, since a backward pass may name them."""

    def __init__(self, model: TfModel, endpoints: Endpoints) -> None:
        self.model, self.endpoints = model, endpoints
        flat = flatten(model.graph, (), keep_rest=True)
        self.nodes = {name: replace(node) for name, node in flat.items()}
        bypass_calls(self.nodes, endpoints.cut)
        guards = Conds(self.nodes).guards
        # The nodes of branches and loops, which are left as they are.
        self.inner = {name for name in guards if guards[name]}
        self.inner.update(find_frames(self.nodes))
        self.fed = {endpoint.tensor for endpoint in endpoints.inputs}
        self.is_changed = False
        self._scope = ""
        self._taken = set(self.nodes)
        self._known: dict[Hashable, str] = {}
        self._moved = dict(endpoints.training_inputs)

    @property
    def cut(self) -> set[Tensor]:
        return self.endpoints.cut | self.fed

    def needed(self, tensors: Sequence[Tensor]) -> list[TfNode]:
        """What the tensors are computed from, each after its inputs."""
        cut, roots = self.cut, [self.behind_calls(tensor) for tensor in tensors]
        names = [tensor.node for tensor in roots if tensor not in cut]
        found = map(self.nodes.__getitem__, needed_nodes(self.nodes, names, cut, False))
        return [node for node in found if node.op not in FEEDERS]

    def behind_calls(self, tensor: Tensor) -> Tensor:
        while node := self._node_of(tensor, "IdentityN"):
            tensor = node.inputs[tensor.port]
        return tensor

    def visit(self, *ops: str) -> Iterator[TfNode]:
        """The nodes of these ops that the outputs need, in their order."""
        for node in self.needed(self.endpoints.results):
            if node.op in ops and node.name not in self.inner:
                self._scope = node.name.rpartition("/")[0]
                yield node
        self.rewire()

    def _node_of(self, tensor: Tensor, *ops: str) -> TfNode | None:
        node = self.nodes[tensor.node]
        is_cut = tensor in self.fed or tensor in self.endpoints.fixed
        return node if node.op in ops and not is_cut else None

    def source(self, tensor: Tensor, *through: str) -> Tensor:
        """The tensor behind any identities, and behind the ops `through`."""
        while True:
            tensor = self._moved.get(tensor, tensor)
            node = self._node_of(tensor, "Identity", "IdentityN", *through)
            if node is None or node.name in self.inner or not node.inputs:
                return tensor
            tensor = node.inputs[tensor.port if node.op == "IdentityN" else 0]

    def made_by(self, tensor: Tensor, *ops: str, port: int = 0) -> TfNode | None:
        """The node of one of these ops that gives the tensor, at that port."""
        tensor = self.source(tensor)
        node = self._node_of(tensor, *ops, *(OWN + op for op in ops))
        is_plain = node and tensor.port == port and node.name not in self.inner
        return node if is_plain else None

    def operands(self, tensor: Tensor | None, *ops: str) -> list[Tensor]:
        """Those of the node that gives the tensor, or none if it is of another op."""
        node = tensor and self.made_by(tensor, *ops)
        return [self.source(each) for each in node.inputs] if node else []

    def dtypes(self, node: TfNode) -> Sequence[str]:
        is_own = node.op.startswith(OWN)
        return (node.attrs.get("Tout") if is_own else output_dtypes(node)) or ()

    def dtype(self, tensor: Tensor) -> str:
        dtypes = self.dtypes(self.nodes[tensor.node])
        return dtypes[tensor.port] if tensor.port < len(dtypes) else "invalid"

    def array(self, tensor: Tensor, most: float = MOST_READ) -> NDArray[Any] | None:
        """The data of a constant, perhaps cast. Strings are bytes."""
        import tensorflow as tf

        node = self.made_by(self.source(tensor, "Cast"), "Const")
        value = node.attrs.get("value") if node else None
        shape = decode_shape(value.tensor_shape) if value else None
        if shape is None or math.prod(size or 0 for size in shape) > most:
            return None
        dtype = tf.as_dtype(self.dtype(tensor)).as_numpy_dtype
        return np.asarray(tf.make_ndarray(value)).astype(dtype)

    def value(self, tensor: Tensor) -> Any:
        """A small constant as a number, bytes or nested lists, or else None."""
        array = self.array(tensor)
        return None if array is None else array.tolist()

    def constant(self, value: Any, dtype: str) -> Tensor:
        import tensorflow as tf

        return self.add("Const", dtype=dtype, value=tf.make_tensor_proto(value, dtype))

    def add(self, op: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        """One of TensorFlow's ops, whose operands tell its types, or one with `Tout`."""
        inputs = tuple(map(self.source, inputs))
        if "Tout" not in attrs:
            node = TfNode("", op, list(inputs))
            node.made_attrs = self._operand_attrs(op_definition(op), inputs) | attrs
        else:
            node = TfNode("", OWN + op, list(inputs), proto=_own_proto(attrs))
        key = self._key(node)
        if key not in self._known:
            node.name = unique(f"{self._scope or 'features'}/{op}", self._taken)
            self.nodes[node.name], self._known[key] = node, node.name
        return Tensor(self._known[key])

    def placeholder(self, name: str, dtype: str, shape: Any) -> Tensor:
        node = TfNode(unique(name, self._taken), "Placeholder", [])
        node.made_attrs = {"dtype": dtype, "shape": shape}
        self.nodes[node.name] = node
        return Tensor(node.name)

    def like(self, node: TfNode, *inputs: Tensor) -> Tensor:
        """The same op, with the same attributes, on other inputs."""
        copy = replace(node, inputs=[*map(self.source, inputs)], controls=[])
        key = self._key(copy)
        if key not in self._known:
            copy.name = self._known[key] = unique(node.name, self._taken)
            self.nodes[copy.name] = copy
        return Tensor(self._known[key])

    def _operand_attrs(self, definition: Any, inputs: Sequence[Tensor]) -> Any:
        attrs: dict[str, Any] = {}
        position, spare = 0, len(inputs) - len(definition.input_arg)
        for operand in definition.input_arg:
            if operand.type_attr:
                attrs[operand.type_attr] = self.dtype(inputs[position])
            if operand.number_attr:
                attrs[operand.number_attr] = spare + 1
                position += spare
            position += 1
        return attrs

    def replace(self, node: TfNode, *results: Tensor) -> None:
        """Have a node give these results. It keeps its name, which outputs go by."""
        dtypes, self.is_changed = tuple(self.dtypes(node)), True
        new = TfNode(node.name, "IdentityN", list(results), made_attrs={"T": dtypes})
        if len(dtypes) == 1:
            new.op, new.made_attrs = "Identity", {"T": dtypes[0]}
        self.nodes[node.name] = new
        self._moved |= {Tensor(node.name, port): y for port, y in enumerate(results)}

    def become(self, node: TfNode, op: str, *inputs: Tensor) -> None:
        """Make a node into another op. Unlike `add`, it stays apart from its equals."""
        made = self.nodes[self.add(op, *inputs).node]
        self.nodes[node.name], self.is_changed = replace(made, name=node.name), True

    def move(self, old: Tensor, new: Tensor) -> None:
        """Have all that read one tensor read another."""
        if old != new:
            self._moved[old] = new

    def rewire(self) -> None:
        def moved(tensor: Tensor) -> Tensor:
            while tensor in self._moved:
                tensor = self._moved[tensor]
            return tensor

        for node in self.nodes.values():
            node.inputs = list(map(moved, node.inputs))

    def learned(self, nodes: Sequence[TfNode]) -> set[str]:
        """The nodes that depend on weights, on chance or on the mode."""
        switches = {*self.endpoints.flags, *self.endpoints.dropout_feeds}
        found: set[str] = set()
        for _ in range(2 if self.inner else 1):  # again for the back edges of loops
            for node in nodes:
                is_weight = node.op in VARIABLES and node.attrs.get("dtype") != "string"
                reads = (t in switches or t.node in found for t in node.inputs)
                if (
                    is_weight
                    or self._is_layer(node)
                    or is_random(node.op)
                    or any(reads)
                ):
                    found.add(node.name)
        return found

    def _is_layer(self, node: TfNode) -> bool:
        """In a frozen graph, only their use tells weights from other constants."""
        if node.op in ("Gather", "GatherV2"):
            table = self.made_by(node.inputs[0], "Const")
            is_float = table and "float" in table.attrs["dtype"]
            return bool(
                table and is_float and table.attrs["value"].tensor_shape.dim[1:]
            )
        return bool(_LAYERS.fullmatch(node.op))

    def share_repeats(self) -> None:
        """Compute once what does not depend on weights, as Keras' two traces both do."""
        nodes = self.needed(self.endpoints.results)
        left = self.learned(nodes) | self.inner
        for node in nodes:
            dtypes = self.dtypes(node)
            if node.name in left or not node.inputs:
                continue
            if node.op == "Identity" and not any("float" in each for each in dtypes):
                self.move(Tensor(node.name), self.source(node.inputs[0]))
            elif (first := self._known.setdefault(self._key(node), node.name)) and (
                node.op not in ("Identity", "IdentityN")
            ):
                for port in range(len(dtypes)):
                    self.move(Tensor(node.name, port), Tensor(first, port))
        self.rewire()

    def _key(self, node: TfNode) -> Hashable:
        attrs = [(k, _hashable(v)) for k, v in sorted(node.attrs.items())]
        texts = node.proto.attr.items() if node.proto is not None else ()
        exact = sorted((k, v.s) for k, v in texts if v.s and not k.startswith("_"))
        operands = tuple(map(self._operand_key, node.inputs))
        return node.op, operands, tuple(attrs), tuple(exact)

    def _operand_key(self, tensor: Tensor) -> Hashable:
        tensor = self.source(tensor)
        node = self.made_by(tensor, "Const")
        array = self.array(tensor) if node else None
        # A frozen graph's weights are constants, and stay apart though they are equal.
        if array is None or (array.ndim and array.dtype.kind == "f" and array.size):
            return tensor
        return self.dtype(tensor), array.shape, repr(array.tolist())


def _hashable(value: Any) -> Hashable:
    if isinstance(value, tuple | list):
        return tuple(map(_hashable, value))
    is_proto = hasattr(value, "SerializeToString")
    return value.SerializeToString(deterministic=True) if is_proto else value  # type: ignore[no-any-return]


def _own_proto(attrs: Mapping[str, Any]) -> Any:
    import tensorflow as tf

    fields = {bool: "b", int: "i", float: "f", str: "s", bytes: "s"}
    proto = tf.compat.v1.NodeDef()
    for name, value in attrs.items():
        attr = proto.attr[name]
        if not isinstance(value, tuple | list):
            held = value.encode() if isinstance(value, str) else value
            setattr(attr, fields[type(value)], held)
        elif value:
            items = (x.encode() if isinstance(x, str) else x for x in value)
            getattr(attr.list, fields[type(value[0])]).extend(items)
        else:
            attr.list.SetInParent()
    return proto
