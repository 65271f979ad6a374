"""Make each node of the layer graph a step, and each layer or tensor a member."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Layer, Op
from tf2torch.ir.symbols import TRAINING_SYMBOL, Expr, Setting
from tf2torch.ir.weights import Weight
from tf2torch.modules.members import LONGEST_LITERAL
from tf2torch.modules.outlines import layer_outline, outline
from tf2torch.modules.sizes import Nearest, SizeSources, formula
from tf2torch.modules.steps import Body, Member, Step, slot
from tf2torch.modules.tensor_roles import (
    applies_a_fixed_filter,
    exact_role,
    role_of_constant,
    role_of_state,
)
from tf2torch.ops.boxes import OnBoxes
from tf2torch.ops.control import Element, LoopEnd, LoopStart, Select, State, Store
from tf2torch.ops.creation import Fill
from tf2torch.ops.detection import Suppression
from tf2torch.ops.gathering import Gather
from tf2torch.ops.linear import Linear
from tf2torch.ops.lists import ConcatItems
from tf2torch.ops.reach import unconditional
from tf2torch.ops.values import Input, Stored, uniform_value
from tf2torch.passes.stock_layers import AdaptedConv, AdaptedLinear

# In a variable's name, such as W_conv1, what is not part of its layer's.
_WEIGHT_WORD = re.compile(
    r"(?i)(?<![a-z0-9])(w|weights?|kernels?|filters?)\d*(?![a-z0-9])"
)

_TABLE = re.compile(r"embeddings?|weights?|table|kernel")
_FOLDED_READ = re.compile(r"/read/_\d+__cf__\d+$")  # what an optimiser made of a read
_PARTITION = re.compile(r"/part_\d+$")


def lower(
    graph: Graph, is_authored: bool = False, sees_through_loops: bool = False
) -> Body:
    """In the authored style, a variable is stored once however many layers use it."""
    nodes = graph.nodes()
    # Stores come last, so that every read of a variable sees what the call began with.
    nodes.sort(key=lambda node: (node is graph.result, isinstance(node.op, Store)))
    lowering = _Lowering(nodes, is_authored)
    if sees_through_loops:
        lowering.unconditional |= _before_loops(nodes, lowering.unconditional)
    if is_authored:
        lowering.unconditional |= _boxes_before_branches(nodes)
    steps = [lowering.step(node) for node in nodes if not isinstance(node.op, Input)]
    needed: set[Value] = set()
    kept = []
    for step in reversed(steps):
        is_start = isinstance(step.op, LoopStart)
        if not step.results or is_start or not needed.isdisjoint(step.results):
            needed.update(step.operands)
            kept.append(step)
    for step in kept if is_authored else ():
        if step.member and step.member.tensor and not step.member.is_state:
            step.member.tied_to = lowering.owners.get(step.member.tensor)
    symbols = {s for node in nodes for expr in node.op.exprs() for s in expr.symbols}
    settings = sorted(s for s in symbols - {TRAINING_SYMBOL} if isinstance(s, Setting))
    return Body(
        list(graph.inputs), kept[::-1], settings=settings, is_authored=is_authored
    )


def _before_loops(nodes: list[Node], always: set[Node]) -> set[Node]:
    """The nodes that every call runs once, to make what a loop then runs over."""
    starts = {node.inputs[0].node for node in always if isinstance(node.op, LoopEnd)}
    found = set[Node]()
    for node in reversed(nodes):
        if isinstance(node.op, Element) and node.inputs[1].node in starts:
            found.add(node.inputs[0].node)
        elif node in found and isinstance(node.op, LoopEnd):
            starts.add(start := node.inputs[0].node)
            found.update(x.node for x in start.inputs)
        elif node in found and not isinstance(node.op, Select):
            found.update(x.node for x in node.inputs)
    return found


def _boxes_before_branches(nodes: list[Node]) -> set[Node]:
    """What refines a suppression's boxes outside any cond, so that a cond can count those."""
    selects = [node.op for node in nodes if isinstance(node.op, Select)]
    counted = {symbol for op in selects for symbol in op.condition.symbols}
    conds = tuple({f"{op.group}/" for op in selects})
    found, always = set[Node](), unconditional(nodes, with_conditions=True)
    for node in (node for node in nodes if node not in always):
        if node.name.startswith(conds) or node.anchors:
            continue
        is_kept = isinstance(node.op, Gather) and node.inputs[1].made_by(Suppression)
        is_safe = is_kept or isinstance(node.op, OnBoxes | ConcatItems | Fill | Stored)
        if is_safe and all(x.node in always or x.node in found for x in node.inputs):
            found.add(node)
    sizes = (
        n.output.dims[0] for n in found if isinstance(n.op, OnBoxes) and n.output.shape
    )
    is_counted = any(isinstance(n, Expr) and n.symbols <= counted for n in sizes)
    return found if is_counted else set()


class _Lowering:
    def __init__(self, nodes: list[Node], is_authored: bool) -> None:
        self.is_authored = is_authored
        self.owners: dict[Weight, Member] = {}  # of the layers' parameters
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
        member = self._member(node)
        step = Step(node.op, (), [], node.outputs, member, node)
        _read(step, lambda size: self.sizes.nearest(size, node))
        loops = frozenset[Node]().union(
            *(self.loops.get(x.node, ()) for x in node.operands)
        )
        if isinstance(node.op, LoopEnd):
            loops -= {node.inputs[0].node}
        self.loops[node] = loops | {node} if isinstance(node.op, LoopStart) else loops
        if node in self.unconditional:
            self.sizes.offer(node)
        step.loops, step.conditional = loops, node not in self.unconditional
        return step

    def _member(self, node: Node) -> Member | None:
        op = node.op
        if isinstance(op, Stored):
            member = self._tensor(_written_out(node.output) or op.weight, False)
            if member.role == "constant":
                member.role = role_of_constant(node.output)
                if self.is_authored:
                    member.role = exact_role(node.output) or member.role
                    member.is_keyed = True  # or a module made on `meta` would lose it
            return member
        if isinstance(op, State):
            return self._tensor(op.variable, is_state=True)
        if isinstance(op, Store):
            state = self._tensor(op.variable.base, is_state=True)
            state.role = role_of_state(node.inputs[0])
            state.remembers = node in self.fed and not op.variable.trainable
            return state
        if not (layer := op.layer(node)):
            return None
        member = self._layer(layer, node)
        weights = [
            w
            for w in layer.parameters.values()
            if w.sources and w.trainable is not False
        ]
        is_stock = not isinstance(op, AdaptedConv | AdaptedLinear)
        if self.is_authored and is_stock and type(op).code is not Op.code:
            is_tied = any(self.owners.get(w, member) is not member for w in weights)
            if is_tied or _holds_frequencies(node) or applies_a_fixed_filter(node):
                return None  # it is printed as a function of stored tensors
        for weight in weights:
            self.owners.setdefault(weight, member)
        return member

    def _tensor(self, weight: Weight, is_state: bool) -> Member:
        role = "state" if is_state else "weight" if weight.trainable else "constant"
        label = _PARTITION.sub("", weight.label) if self.is_authored else weight.label
        member = Member(role, tuple(label.split("/")), tensor=weight, is_state=is_state)
        return self.members.setdefault((weight, is_state), member)

    def _layer(self, layer: Layer, node: Node) -> Member:
        tensors = (*layer.parameters.items(), *layer.buffers.items())
        weights = [weight for _, weight in tensors if weight.sources]
        label = weights[0].label if weights else node.name
        label = _FOLDED_READ.sub(
            "", label.removesuffix("/read") if self.is_authored else label
        )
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
        key = (layer.kind, layer.identity, tuple(layer.arguments.items()), tensors)
        return self.members.setdefault(key, member)


def new_step(op: Op, inputs: Sequence[Value], old: Step) -> Step:
    """A step that gives the results of `old` in another way. The graph stays as it is."""
    assert old.node is not None
    node = Node(old.node.graph, op, inputs)
    node.name, node.outputs = old.node.name, old.results
    step = replace(old, op=op, node=node, member=None)
    _read(step, old.size_sources.get)
    return step


def read_sizes_from(step: Step, tensors: Sequence[Value]) -> None:
    """Have a step read its sizes from the last of these that has them, if any does."""
    before = step.size_sources

    def nearest(size: Expr) -> Value | None:
        having = (x for x in reversed(tensors) if size in (x.shape or ()))
        return next((x for x in having if x.kind == "tensor"), before.get(size))

    if tuple(step.operands) == step.originals:
        _read(step, nearest)


def _read(step: Step, nearest: Nearest) -> None:
    """Give the step its outline, and the operands and settings that this names."""
    node, positions, step.size_sources = step.node, dict[Value, int](), {}
    assert node is not None

    def source(size: Expr) -> Value | None:
        return step.size_sources.setdefault(size, nearest(size))

    def placed(item: Any) -> Any:
        if isinstance(item, Expr):
            item = formula(item, node, source)
        if isinstance(item, tuple | list):
            return tuple(map(placed, item))
        if isinstance(item, Value):
            return slot(positions.setdefault(item, len(positions)))
        if isinstance(item, Setting) and item is not TRAINING_SYMBOL:
            step.settings |= {item}
        return "nan" if isinstance(item, float) and math.isnan(item) else item

    is_layer = step.member is not None and step.member.layer is not None
    step.outline = placed(layer_outline(node) if is_layer else outline(node.op, node))
    step.operands, step.originals = list(positions), tuple(positions)


def _holds_frequencies(node: Node) -> bool:
    """Whether it multiplies positions by a row of constants, as rotary embeddings do."""
    if not isinstance(node.op, Linear) or len(node.inputs) != 2:
        return False
    weight = node.inputs[1].weight
    return weight is not None and weight.shape[1] == 1 and not weight.trainable


def _written_out(value: Value) -> Weight | None:
    """A frozen graph's constant as a literal, where it plainly is no trained weight."""
    weight, array = value.weight, value.array
    if weight is None or array is None or not weight.sources or not weight.is_constant:
        return None
    if (number := uniform_value(value)) is not None and array.size > 1:
        return Weight.full(weight.shape, number, weight.dtype)
    is_small = weight.trainable is False and array.size <= LONGEST_LITERAL
    return Weight.literal(array, weight.label) if is_small else None
