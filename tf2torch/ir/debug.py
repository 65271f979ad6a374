"""What the converter prints about its own work under TF2TORCH_DEBUG=1."""

from __future__ import annotations

import os
import sys

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Op
from tf2torch.ir.weights import Weight

LONGEST_ATTRIBUTE = 60


def is_debugging() -> bool:
    return os.environ.get("TF2TORCH_DEBUG", "0") not in ("", "0")


def debug(text: str) -> None:
    """Names come from the model file, so what a terminal would act on is escaped."""
    for line in text.split("\n"):
        print(line.encode("unicode_escape").decode(), file=sys.stderr)


def show_graph(graph: Graph, stage: str) -> None:
    if is_debugging():
        debug(f"== after {stage} ==\n{graph_text(graph)}")


def graph_text(graph: Graph) -> str:
    """A line for each node, as `%2: float32[N, 4] = relu(%1)  # its name in the file`."""
    labels: dict[Value, str] = {}
    lines = []
    for node in graph.nodes():
        for value in node.outputs:
            labels[value] = f"%{len(labels)}"
        results = ", ".join(f"{labels[y]}: {_type_text(y)}" for y in node.outputs)
        arguments = ", ".join(
            [*map(labels.__getitem__, node.inputs), *_attributes(node.op)]
        )
        call = f"{node.op.kind}({arguments}){_comment(node)}"
        lines.append(f"{results} = {call}" if results else call)
    return "\n".join(lines)


def _comment(node: Node) -> str:
    return f"  # {node.name}" if node.name and not node.op.is_a("Stored") else ""


def _type_text(value: Value) -> str:
    if value.kind == "number":
        return f"Python {value.dtype}"
    sizes = "..." if value.shape is None else ", ".join(map(str, value.shape))
    return f"{'list of ' * (value.kind == 'list')}{value.dtype}[{sizes}]"


def _attributes(op: Op) -> list[str]:
    """Those that say more than the kind, the type and the defaults do."""
    return [
        f"{name}={_attribute_text(value)}"
        for name, value in vars(op).items()
        if name not in ("type", "types", "identity")
        and value not in (op.kind, getattr(type(op), name, op.kind))
    ]


def _attribute_text(value: object) -> str:
    if isinstance(value, Weight):
        return _weight_text(value)
    if isinstance(value, tuple):
        return f"({', '.join(map(_attribute_text, value))})"
    text = str(value)
    return text if len(text) <= LONGEST_ATTRIBUTE else f"{text[:LONGEST_ATTRIBUTE]}..."


def _weight_text(weight: Weight) -> str:
    if (array := weight.array()) is not None:
        return str(array.tolist()) if array.size <= 4 else f"{array.flat[0]}, ..."
    if not weight.operands:
        return str(weight.arguments[0])
    parts = [*weight.operands, *weight.arguments]
    return f"{weight.step}({', '.join(map(_attribute_text, parts))})"
