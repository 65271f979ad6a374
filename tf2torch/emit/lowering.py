"""Print each node of the layer graph as a step."""

from __future__ import annotations

import re
from collections.abc import Hashable

from tf2torch.emit.members import LONGEST_LITERAL
from tf2torch.emit.printer import NodePrinter, SizeSources
from tf2torch.emit.steps import MEMBER, Body, Member, Step
from tf2torch.ir.graph import Graph, Node, Return, Value
from tf2torch.ir.op import Layer
from tf2torch.ir.symbols import TRAINING_SYMBOL, Setting
from tf2torch.ir.weights import Weight
from tf2torch.ops.control import LoopEnd, LoopStart, Select, State, Store
from tf2torch.ops.reach import unconditional
from tf2torch.ops.values import Input, Stored, uniform_value

# In a variable's name, such as W_conv1, what is not part of its layer's.
_WEIGHT_WORD = re.compile(
    r"(?i)(?<![a-z0-9])(w|weights?|kernels?|filters?)\d*(?![a-z0-9])"
)

_TABLE = re.compile(r"embeddings?|weights?|table|kernel")
_PARTITION = re.compile(r"/part_\d+$")
_CONSTANT_ROLES = {
    "add": "offset",
    "sub": "offset",
    "mul": "scale",
    "div": "scale",
    "MatMul": "matrix",
}


def lower(graph: Graph) -> Body:
    nodes = graph.nodes()
    # Stores come last, so that every read of a variable sees what the call began with.
    nodes.sort(key=lambda node: (node is graph.result, isinstance(node.op, Store)))
    lowering = _Lowering(nodes)
    steps = [lowering.step(node) for node in nodes if not isinstance(node.op, Input)]
    needed: set[Value] = set()
    kept = []
    for step in reversed(steps):
        is_start = isinstance(step.op, LoopStart)
        if not step.results or is_start or not needed.isdisjoint(step.results):
            needed.update(step.operands)
            kept.append(step)
    symbols = {s for node in nodes for expr in node.op.exprs() for s in expr.symbols}
    settings = sorted(s for s in symbols - {TRAINING_SYMBOL} if isinstance(s, Setting))
    return Body(list(graph.inputs), kept[::-1], settings=settings)


class _Lowering:
    def __init__(self, nodes: list[Node]) -> None:
        self.unconditional = unconditional(nodes)
        self.sizes = SizeSources(nodes)
        self.loops: dict[Node, frozenset[Node]] = {}
        self.fed: set[Node] = set()  # the nodes that depend on an input
        self.members: dict[Hashable, Member] = {}
        for node in nodes:
            if isinstance(node.op, Input):
                self.sizes.offer(node)
            if isinstance(node.op, Input) or any(
                x.node in self.fed for x in node.inputs
            ):
                self.fed.add(node)

    def step(self, node: Node) -> Step:
        p = NodePrinter(node, self.sizes)
        parts, member = self._parts(node, p)
        loops = frozenset[Node]().union(
            *(self.loops.get(x.node, ()) for x in node.operands)
        )
        if isinstance(node.op, LoopEnd):
            loops -= {node.inputs[0].node}
        self.loops[node] = loops | {node} if isinstance(node.op, LoopStart) else loops
        if node in self.unconditional:
            self.sizes.offer(node)
        return Step(
            node.op,
            parts,
            list(p.operands),
            node.outputs,
            member,
            node,
            loops,
            node not in self.unconditional,
        )

    def _parts(self, node: Node, p: NodePrinter) -> tuple[list[str], Member | None]:
        op = node.op
        if isinstance(op, Stored):
            member = self._tensor(_written_out(node.output) or op.weight, False)
            if member.role == "constant":
                member.role = _role_of_constant(node.output)
            return [MEMBER], member
        if isinstance(op, State):
            return [MEMBER], self._tensor(op.variable, is_state=True)
        if isinstance(op, Store):
            state = self._tensor(op.variable.base, is_state=True)
            state.role = _role_of_state(node.inputs[0])
            state.remembers = node in self.fed and not op.variable.trainable
            return [f"{p(node.inputs[0])}.detach().clone()"], state
        if isinstance(op, Return | LoopStart | LoopEnd):
            return [p(x) for x in node.inputs], None
        if isinstance(op, Select):
            return [p(op.condition), *map(p, node.inputs)], None
        if layer := op.layer(node):
            return [op.call(node, p, MEMBER)], self._layer(layer, node)
        return [op.code(node, p)], None

    def _tensor(self, weight: Weight, is_state: bool) -> Member:
        role = "state" if is_state else "weight" if weight.trainable else "constant"
        member = Member(
            role, tuple(weight.label.split("/")), tensor=weight, is_state=is_state
        )
        return self.members.setdefault((weight, is_state), member)

    def _layer(self, layer: Layer, node: Node) -> Member:
        weights = [
            w
            for w in (*layer.parameters.values(), *layer.buffers.values())
            if w.sources
        ]
        label = weights[0].label if weights else node.name
        *scope, last = _PARTITION.sub("", label).split("/")
        # A table's variable often has the only name, as in `embeddings/word_embeddings`.
        if (
            layer.kind == "nn.Embedding"
            and len(last) > 2
            and not _TABLE.fullmatch(last)
        ):
            scope.append(last)
        member = Member(
            layer.role, tuple(scope or [_WEIGHT_WORD.sub("", last)]), layer=layer
        )
        if not weights:
            return member
        tensors = (*layer.parameters.items(), *layer.buffers.items())
        key = (layer.kind, layer.identity, tuple(layer.arguments.items()), tensors)
        return self.members.setdefault(key, member)


def _role_of_constant(value: Value) -> str:
    if 0 in value.dims:
        return "empty"
    if value.dtype == "bool":
        return "mask"
    if any(
        user.op.index_limit(user, user.inputs.index(value)) is not None
        for user in value.users
        if value in user.inputs
    ):
        return "indices"
    roles = {_CONSTANT_ROLES.get(user.op.kind, "constant") for user in value.users}
    return roles.pop() if len(roles) == 1 else "constant"


def _role_of_state(stored: Value) -> str:
    """`h` or `c`, where it is a recurrent layer's."""
    while not stored.hint and stored.node.op.kind in ("Reshape", "Slice", "detach"):
        stored = stored.node.inputs[0]
    return stored.hint if stored.hint in ("h", "c") else "state"


def _written_out(value: Value) -> Weight | None:
    """A frozen graph's constant as a literal, where it plainly is no trained weight."""
    weight, array = value.weight, value.array
    if weight is None or array is None or not weight.sources or not weight.is_constant:
        return None
    if (number := uniform_value(value)) is not None and array.size > 1:
        return Weight.full(weight.shape, number, weight.dtype)
    is_small = weight.trainable is False and array.size <= LONGEST_LITERAL
    return Weight.literal(array, weight.label) if is_small else None
