"""TensorFlow nodes as plain Python objects."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from tensorflow.core.framework.node_def_pb2 import NodeDef

TfShape = tuple[int | None, ...] | None
MOST_OUTPUTS = 100_000
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


class Tensor(NamedTuple):
    node: str
    port: int = 0

    @classmethod
    def parse(cls, name: str) -> Tensor:
        node, colon, port = name.rpartition(":")
        return cls(node, int(port)) if colon and port.isdecimal() else cls(name)

    def __str__(self) -> str:
        return f"{self.node}:{self.port}"


@dataclass(eq=False)
class TfNode:
    """A node of the flat graph. `proto` is shared with the file, and gives attributes only."""

    name: str
    op: str
    inputs: list[Tensor]
    controls: list[str] = field(default_factory=list)
    proto: NodeDef | None = None
    function: str | None = None  # the library function that `proto` lies in
    made_attrs: dict[str, Any] = field(default_factory=dict)  # where there is no proto

    @functools.cached_property
    def attrs(self) -> dict[str, Any]:
        """Public attributes as Python values, with the op's defaults filled in.

        One of the wrong kind counts as absent, until the lifter refuses its node.
        """
        written = self.proto.attr if self.proto is not None else {}
        kinds = attr_kinds(self.op)
        own = {
            name: decode(value)
            for name, value in written.items()
            if not name.startswith("_")
            and (name not in kinds or is_of_kind(value, kinds[name]))
        }
        return {**default_attrs(self.op), **own, **self.made_attrs}

    def recorded_shape(self, port: int) -> TfShape:
        """The shape that the writer inferred. It can be stale."""
        if self.proto is None or "_output_shapes" not in self.proto.attr:
            return None
        shapes = self.proto.attr["_output_shapes"].list.shape
        return decode_shape(shapes[port]) if port < len(shapes) else None

    @property
    def name_in_file(self) -> str:
        """Its name before inlining: "function:node" for a node of the library."""
        if kept := self.private_attr(
            "_name_in_file"
        ):  # where a flat graph was written back
            return str(kept)
        name = self.name if self.proto is None else self.proto.name
        return f"{self.function}:{name}" if self.function else name

    def private_attr(self, name: str) -> Any:
        """An attribute such as "_class", which TensorFlow keeps for itself, or None."""
        written = self.proto.attr if self.proto is not None else {}
        return decode(written[name]) if name in written else None

    def dependencies(self) -> Iterator[str]:
        yield from (tensor.node for tensor in self.inputs)
        yield from self.controls


Nodes = dict[str, TfNode]


def ancestors(nodes: Nodes, roots: Iterable[str], controls: bool = True) -> set[str]:
    """The roots and every node that they need."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = nodes[pending.pop()]
        for name in node.dependencies() if controls else (t.node for t in node.inputs):
            if name not in seen:
                seen.add(name)
                pending.append(name)
    return seen


def consumers(nodes: Nodes) -> dict[str, list[TfNode]]:
    """The nodes that read any output of each node, in the graph's order."""
    found: dict[str, list[TfNode]] = {name: [] for name in nodes}
    for node in nodes.values():
        for name in dict.fromkeys(tensor.node for tensor in node.inputs):
            found[name].append(node)
    return found


@functools.cache
def op_definition(op: str) -> Any:
    """TensorFlow's OpDef, or None for an op that it does not know."""
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(op)


@functools.cache
def attr_kinds(op: str) -> dict[str, str]:
    definition = op_definition(op)
    return {attr.name: attr.type for attr in definition.attr} if definition else {}


def is_of_kind(value: Any, kind: str) -> bool:
    """Whether an AttrValue holds what an OpDef declares, such as "list(int)"."""
    if not kind.startswith("list("):
        return bool(value.WhichOneof("value") == _FIELDS.get(kind, kind))
    fields = {field.name for field, _ in value.list.ListFields()}
    item = _FIELDS.get(kind[5:-1], kind[5:-1])
    return value.WhichOneof("value") in ("list", None) and fields <= {item}


@functools.cache
def default_attrs(op: str) -> dict[str, Any]:
    attrs = definition.attr if (definition := op_definition(op)) else ()
    return {
        a.name: decode(a.default_value) for a in attrs if a.HasField("default_value")
    }


def output_dtypes(node: TfNode) -> list[str] | None:
    """The dtype of each output, or None where the op or its attributes do not say."""
    if (definition := op_definition(node.op)) is None:
        return None
    dtypes: list[str] = []
    try:
        for output in definition.output_arg:
            if output.type_list_attr:
                dtypes += node.attrs[output.type_list_attr]
                continue
            dtype = (
                node.attrs[output.type_attr]
                if output.type_attr
                else dtype_name(output.type)
            )
            count = node.attrs[output.number_attr] if output.number_attr else 1
            if count > MOST_OUTPUTS:
                return None
            dtypes += [dtype] * count
    except (KeyError, TypeError):
        return None
    return dtypes


@functools.cache
def dtype_name(number: int) -> str:
    import tensorflow as tf

    try:
        return str(tf.as_dtype(number).base_dtype.name)
    except TypeError:
        return "invalid"


def decode_shape(shape: Any) -> TfShape:
    if shape.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def decode(attr: Any) -> Any:
    """An AttrValue as Python: lists become tuples; tensors and functions stay protos."""
    kind = attr.WhichOneof("value")
    if kind == "list":
        fields = attr.list.ListFields()
        return tuple(
            _decode_item(f.name, item) for f, items in fields for item in items
        )
    return _decode_item(kind, getattr(attr, kind)) if kind else None


def _decode_item(kind: str, item: Any) -> Any:
    if kind == "s":
        return item.decode(errors="replace")
    if kind == "type":
        return dtype_name(item)
    return decode_shape(item) if kind == "shape" else item
