"""The raw features of a model: its inputs, and the keys of any tf.Example that it parses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tf2torch.contracts.record import Port
from tf2torch.features.rewriting.editor import Editor
from tf2torch.sources.calls import legal_name
from tf2torch.tfgraph.examples import PARSERS, ExampleKey, example_keys
from tf2torch.tfgraph.nodes import Tensor, TfShape

PADDING = {"string": b"", "int64": -1, "float32": -1.0}


@dataclass(frozen=True)
class Raw:
    """One argument of `Features`."""

    key: str  # the signature's, the tf.Example's, or else the tensor's name
    tensor: Tensor  # that stands for it in the rewritten graph
    dtype: str
    shape: TfShape
    fed: Tensor  # in TensorFlow's graph: itself, or the serialised examples
    example: ExampleKey | None = None

    def port(self, name: str, limit: int | None = None) -> Port:
        shape = (None,) if self.shape is None and self.dtype == "string" else self.shape
        sizes: Any = None if shape is None else [*shape]
        return Port(name, self.key, str(self.fed), None, self.dtype, sizes, limit)


def rewrite_examples(edit: Editor) -> list[Raw]:
    """Give each key of a tf.Example an input of its own, in place of the parser."""
    found: dict[tuple[Tensor, Any], Raw] = {}
    for node in edit.visit(*PARSERS):
        examples = edit.source(node.inputs[0], "Reshape", "Squeeze")
        keys = example_keys(edit.nodes, node)
        stated = edit.nodes[examples.node].attrs.get("shape")
        is_batch = stated != () or examples != edit.source(node.inputs[0])
        if keys is None or examples not in edit.fed or not is_batch:
            continue
        results: dict[int, Tensor] = {}
        for key in keys:
            same = examples, key._replace(ports=(), default=repr(key.default))
            if same not in found:
                shape = (None, *key.shape)
                x = edit.placeholder(
                    f"example/{legal_name(key.name)}", key.dtype, shape
                )
                found[same] = Raw(key.name, x, key.dtype, shape, examples, key)
                edit.fed.add(x)
            results |= zip(key.ports, _parsed(edit, key, found[same].tensor))
        edit.replace(node, *(results[port] for port in sorted(results)))
    return sorted(found.values(), key=lambda raw: raw.key)


def _parsed(edit: Editor, key: ExampleKey, x: Tensor) -> list[Tensor]:
    if key.kind == "dense":
        return [x]
    mask = edit.add("NotEqual", x, edit.constant(PADDING[key.dtype], key.dtype))
    indices = edit.add("Where", mask)
    values = edit.add("GatherNd", x, indices)
    if key.kind == "sparse":
        return [indices, values, edit.add("Shape", x, out_type="int64")]
    zero, one = (edit.constant(n, "int32") for n in (0, 1))
    lengths = edit.add("Sum", edit.add("Cast", mask, DstT="int64"), one)
    ends = edit.add("Cumsum", lengths, zero)
    splits = edit.add("ConcatV2", edit.constant([0], "int64"), ends, zero)
    return [values, edit.add("Cast", splits, DstT=key.split_dtype)]


def multivalent_inputs(edit: Editor) -> set[Tensor]:
    """The inputs that a feature column reads as rows padded with "" or -1."""
    found = set()
    for node in edit.visit("Where"):
        match edit.operands(node.inputs[0], "NotEqual"):
            case [x, padding] if x in edit.fed and edit.value(padding) in (b"", -1):
                found.add(x)
    return found
