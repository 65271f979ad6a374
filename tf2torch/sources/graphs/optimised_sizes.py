"""Compute float sizes as TensorFlow does when it runs a graph.

Its optimiser turns `x / c` into `x * (1 / c)`, and `x * a * b` into `x * (a * b)`. That moves
the last bit, and a size that is rounded from it by one: `tf.image.resize_with_pad` to 224
pixels gives another image at half of all sizes. Elsewhere the last bit does not matter.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from tf2torch.sources.model import TfModel

_ROUNDINGS = {"Floor", "Ceil", "Round", "Rint", "Cast"}
_ARITHMETIC = {
    *_ROUNDINGS,
    *(
        "Add",
        "AddV2",
        "Sub",
        "Mul",
        "Div",
        "RealDiv",
        "Maximum",
        "Minimum",
        "Max",
        "Min",
    ),
    *("Identity", "StridedSlice", "Slice", "Pack", "Unpack", "Squeeze", "Reshape"),
}
_FLOATS = (1, 2)  # float32 and float64, in TensorFlow's numbering


def optimise_sizes(model: TfModel) -> None:
    """The model gets a copy of its graph if anything changes, since that may be the user's."""
    if not any(body.divisions or body.products() for body in _bodies(model.graph)):
        return
    original, model.graph = model.graph, type(model.graph)()
    model.graph.CopyFrom(original)
    for body in _bodies(model.graph):
        body.rewrite()


def _bodies(graph: Any) -> Iterable[_Body]:
    functions = ((f.node_def, True) for f in graph.library.function)
    for nodes, is_function in ((graph.node, False), *functions):
        if any(node.op == "Shape" for node in nodes):
            yield _Body(nodes, is_function)


def _source(tensor: str) -> str:
    return tensor.partition(":")[0]


class _Body:
    """The nodes of a graph or of one function."""

    def __init__(self, nodes: Any, is_function: bool) -> None:
        self._list, self._is_function = nodes, is_function
        self._nodes = {
            n.name: n for n in nodes if n.op in {*_ARITHMETIC, "Const", "Shape"}
        }
        self._users: dict[str, list[str]] = defaultdict(list)
        for node in nodes:
            for tensor in node.input:
                self._users[_source(tensor)].append(node.name)
        shapes = [name for name, node in self._nodes.items() if node.op == "Shape"]
        sizes = self._reached(shapes, self._users.__getitem__)
        rounded = [name for name in sizes if self._rounds(self._nodes[name])]
        before = self._reached(
            rounded, lambda name: map(_source, self._nodes[name].input)
        )
        decisive = sizes & before
        self._decisive = [
            node
            for name, node in self._nodes.items()
            if name in decisive and len(node.input) > 1 and _type(node, "T") in _FLOATS
        ]
        self.divisions = [
            node
            for node in self._decisive
            if node.op in ("Div", "RealDiv") and self._is_constant(node.input[1])
        ]

    def _reached(
        self, starts: list[str], step: Callable[[str], Iterable[str]]
    ) -> set[str]:
        seen, pending = set(starts), list(starts)
        while pending:
            for name in step(pending.pop()):
                is_arithmetic = (
                    name in self._nodes and self._nodes[name].op in _ARITHMETIC
                )
                if is_arithmetic and name not in seen:
                    seen.add(name)
                    pending.append(name)
        return seen

    def _rounds(self, node: Any) -> bool:
        if node.op == "Cast":
            return _type(node, "SrcT") in _FLOATS and _type(node, "DstT") not in _FLOATS
        return node.op in _ROUNDINGS

    def _is_constant(self, tensor: str, depth: int = 4) -> bool:
        if (node := self._nodes.get(_source(tensor))) is None or not depth:
            return False
        operands = [each for each in node.input if not each.startswith("^")]
        return node.op == "Const" or (
            node.op != "Shape"
            and 0 < len(operands) <= 4
            and all(self._is_constant(each, depth - 1) for each in operands)
        )

    def products(self) -> list[Any]:
        """The outer nodes of `x * a * b`, where nothing else reads `x * a`."""
        return [node for node in self._decisive if self._inner_product(node)]

    def _factors(self, node: Any) -> tuple[str, str] | None:
        """Those of a product with a constant, which comes last."""
        if node is not None and node.op == "Mul" and len(node.input) > 1:
            for x, constant in (node.input[:2], node.input[1::-1]):
                if self._is_constant(constant):
                    return x, constant
        return None

    def _inner_product(self, node: Any) -> tuple[str, str, str] | None:
        if (
            not (outer := self._factors(node))
            or len(self._users[_source(outer[0])]) > 1
        ):
            return None
        inner = self._factors(self._nodes.get(_source(outer[0])))
        return (*inner, outer[1]) if inner else None

    def rewrite(self) -> None:
        for node in self.divisions:
            node.op, node.input[1] = "Mul", self._add("Reciprocal", node, node.input[1])
        for node in self._decisive:
            if found := self._inner_product(node):
                node.input[:2] = found[0], self._add("Mul", node, *found[1:])

    def _add(self, op: str, user: Any, *operands: str) -> str:
        name = f"{user.name}/optimised_{op}"
        self._nodes[name] = node = self._list.add(name=name, op=op, input=operands)
        node.attr["T"].type = _type(user, "T")
        return f"{name}:{'z' if op == 'Mul' else 'y'}:0" if self._is_function else name


def _type(node: Any, attribute: str) -> int:
    return int(node.attr[attribute].type) if attribute in node.attr else 0
