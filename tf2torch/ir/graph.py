"""The layer graph: single assignment, acyclic and flat.

Branches and loops have no bodies here. A node is in a branch because only that side of
a Select uses it, and in a loop because it depends on the LoopStart.
"""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.op import Op, Order, Type
from tf2torch.ir.symbols import Dim, Expr, Setting, Shape, Symbol, unknown
from tf2torch.ir.weights import Weight

OpT = TypeVar("OpT", bound=Op)
# Past these a size is read from its tensor, so that long chains cannot grow expressions.
DEEPEST_SIZE = 24
MOST_SIZE_TERMS = 48


class Value:
    def __init__(self, node: Node, index: int, type: Type) -> None:
        self.node, self.index = node, index
        self.dtype, self.shape, self.kind = type.dtype, type.shape, type.kind
        self.users: dict[Node, None] = {}
        self.tensors: list[str] = []  # TensorFlow's tensors that equal it, oldest first
        self.hint = ""  # a name for it in Python, where its role is known
        self.order: Order = None  # how it is held, relative to those tensors
        self.symbol: Expr | None = unknown() if type.kind == "number" else None
        self.weight: Weight | None = None  # where it can be computed at conversion
        self.array: NDArray[Any] | None = None  # where it is a small constant

    def __repr__(self) -> str:
        return f"<{self.node.op.kind} {self.node.name}:{self.index} {self.dtype} {self.shape}>"

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape, self.kind)

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise Unsupported("the rank of an operand is unknown")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        fixed = tuple(dim for dim in self.shape or () if isinstance(dim, int))
        return (
            fixed if self.shape is not None and len(fixed) == len(self.shape) else None
        )

    def made_by(self, kind: builtins.type[OpT]) -> OpT | None:
        return self.node.op if isinstance(self.node.op, kind) else None

    def is_a(self, *kinds: str) -> bool:
        return self.node.op.is_a(*kinds)


class Node:
    def __init__(self, graph: Graph, op: Op, inputs: Sequence[Value]) -> None:
        self.graph, self.op, self.inputs = graph, op, list(inputs)
        self.name = graph.naming  # of the TensorFlow node that it stands for
        self.outputs: list[Value] = []
        # The values that define the symbols in its attributes, or that it must follow.
        self.anchors: list[Value] = []

    def __repr__(self) -> str:
        return f"<{self.op} {self.name}>"

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def operands(self) -> list[Value]:
        return self.inputs + self.anchors

    def require(self, a: Dim, b: Dim) -> Dim:
        """Note that two sizes must be equal, and return the better known of them."""
        if isinstance(a, int) and isinstance(b, int) and a != b:
            raise Unsupported(f"its operands do not fit together: size {a} against {b}")
        if a != b and not self.graph.is_conditional:
            self.graph.requirements[a, b] = None
        return b if isinstance(b, int) else a


@dataclass(frozen=True)
class Return(Op):
    is_root = True

    def infer(self, node: Node) -> list[Type]:
        return []


class Graph:
    def __init__(self) -> None:
        self.members: dict[Node, None] = {}
        self.roots: dict[Node, None] = {}
        self.inputs: list[Value] = []
        self.origins: dict[Symbol, Value] = {}
        self.requirements: dict[tuple[Dim, Dim], None] = {}
        # The requirements that a size of 1 on either side also meets.
        self.broadcasts: set[tuple[Dim, Dim]] = set()
        self.notes: dict[str, None] = {}  # what was chosen or assumed, for the summary
        self.differences: dict[str, None] = {}
        # What the frontend and the matcher are working on, for the nodes that they add.
        self.naming = ""
        self.is_conditional = False
        self._interned: dict[tuple[Op, tuple[Value, ...]], Node] = {}
        self.result = self.add_node(Return())

    @property
    def outputs(self) -> list[Value]:
        return self.result.inputs

    def add(self, op: Op, *inputs: Value) -> Value:
        return self.add_node(op, *inputs).output

    def add_node(self, op: Op, *inputs: Value, after: Sequence[Value] = ()) -> Node:
        symbols = sorted({symbol for expr in op.exprs() for symbol in expr.symbols})
        defining = [self.origins[s] for s in symbols if not isinstance(s, Setting)]
        anchors = list(dict.fromkeys([*defining, *after]))
        known = self._interned.get((op, inputs)) if op.interned else None
        if known and known in self.members and known.operands == [*inputs, *anchors]:
            return known
        node = Node(self, op, inputs)
        types = op.infer(node)
        node.outputs = [
            Value(node, index, type)
            for index, type in enumerate([types] if isinstance(types, Type) else types)
        ]
        node.anchors = anchors
        for operand in node.operands:
            operand.users[node] = None
        for value in node.outputs:
            self.set_shape(value, value.shape)
        self.members[node] = None
        if op.is_root:
            self.roots[node] = None
        if op.interned:
            self._interned[op, inputs] = node
        return node

    def set_shape(self, value: Value, shape: Shape | None) -> None:
        """Set a shape, making `value` the origin of the symbols that are new in it."""
        value.shape = shape and tuple(
            unknown() if _unwieldy(dim) else dim for dim in shape
        )
        for symbol in defined_symbols(value):
            self.origins.setdefault(symbol, value)

    def set_inputs(self, node: Node, inputs: Sequence[Value]) -> None:
        before, node.inputs = node.operands, list(inputs)
        for value in before:
            value.users.pop(node, None)
        for value in node.operands:
            value.users[node] = None
        self._erase_unused(value.node for value in before)

    def replace(self, old: Value, new: Value) -> None:
        """Make every user of `old` use `new`, which must not depend on it."""
        if new is old:
            return
        if not new.users and new.weight is None and not new.node.op.is_root:
            # The users' attributes speak of the old symbols.
            new.shape = old.shape if old.shape is not None else new.shape
            new.symbol = old.symbol
        new.hint = new.hint or old.hint
        if new.order == old.order:
            new.tensors = new.tensors + old.tensors
        # Sizes that only `old` can tell are still read from it.
        own = [s for s in defined_symbols(old) if self.origins.get(s) is old]
        inherits = set(own) <= set(defined_symbols(new))
        if inherits:
            self.origins.update(dict.fromkeys(own, new))
        for user in list(old.users):
            user.inputs = [new if value is old else value for value in user.inputs]
            if inherits:
                user.anchors = [
                    new if value is old else value for value in user.anchors
                ]
            if old not in user.anchors:
                del old.users[user]
            if new in user.operands:
                new.users[user] = None
        self._erase_unused([old.node])

    def remove_root(self, node: Node) -> None:
        del self.roots[node]
        self._erase_unused([node])

    def sweep(self) -> None:
        """Drop the nodes that were added and never used."""
        self._erase_unused(list(self.members))

    def nodes(self) -> list[Node]:
        """The live nodes, each after its operands, in an order that structure decides."""
        return in_order([*(value.node for value in self.inputs), *self.roots])

    def _erase_unused(self, nodes: Iterable[Node]) -> None:
        pending = list(nodes)
        while pending:
            node = pending.pop()
            used = node in self.roots or any(value.users for value in node.outputs)
            if used or node not in self.members:
                continue
            del self.members[node]
            for operand in node.operands:
                operand.users.pop(node, None)
                pending.append(operand.node)


def in_order(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they need, depth first."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(root.operands))]
        while stack:
            node, operands = stack[-1]
            following = next((v.node for v in operands if v.node not in seen), None)
            if following is None:
                ordered.append(node)
                stack.pop()
            else:
                seen.add(following)
                stack.append((following, iter(following.operands)))
    return ordered


def defined_symbols(value: Value) -> list[Symbol]:
    """The symbols that can be read straight off a value."""
    numbers = [value.symbol] if value.kind != "tensor" else value.shape or ()
    atoms = [number.atom for number in numbers if isinstance(number, Expr)]
    return [atom for atom in atoms if isinstance(atom, Symbol)]


def _unwieldy(dim: Dim) -> bool:
    if not isinstance(dim, Expr):
        return False
    factors = sum(len(monomial) for monomial, _ in dim.terms)
    return dim.depth > DEEPEST_SIZE or factors > MOST_SIZE_TERMS
