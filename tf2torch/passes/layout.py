"""Give every value the axis order that PyTorch wants, permuting as seldom as possible.

One sweep rebuilds the graph. Each op says how it can run on its inputs as they are held,
and a permute is made only where an op, or an output, needs another order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tf2torch.ir.graph import Graph, Node, Value, defined_symbols
from tf2torch.ir.op import Order, Placement
from tf2torch.ops.axes import Spatial, inverse, permuted
from tf2torch.ops.creation import Fill
from tf2torch.ops.reshaping import Reshape, reshape, transpose
from tf2torch.ops.sampling import Random
from tf2torch.ops.values import Input, Stored
from tf2torch.passes.feature_order import FeatureOrder, FeatureShuffle
from tf2torch.passes.io_layout import reaching_dense_layers, reaching_image_ops


@dataclass(frozen=True)
class _Held:
    value: Value
    order: Order


def lay_out(
    graph: Graph,
    inputs: Sequence[Order],
    outputs: Sequence[Order],
    propagate: bool = True,
    keeps_heads: bool = False,
) -> None:
    """Without `propagate`, every op gets TensorFlow's order unless it needs another.

    With `keeps_heads`, attention's transposes stay where their author put them.
    """
    layout = _Layout(graph, propagate)
    layout.keeps_transposes = keeps_heads and _attends_without_images(graph)
    if propagate:
        images = reaching_image_ops(graph.nodes())
        layout.features.absorb_in_producers(images)
        layout.tokens = reaching_dense_layers(graph.nodes()) - images
    nodes = graph.nodes()
    graph.inputs = [
        layout.hold_input(x, order) for x, order in zip(graph.inputs, inputs)
    ]
    for node in nodes:
        graph.naming = node.name
        if node is graph.result:
            results = [
                layout.in_order(y, order) for y, order in zip(node.inputs, outputs)
            ]
        elif not isinstance(node.op, Input):
            layout.rebuild(node)
    graph.set_inputs(graph.result, results)
    for node in nodes:
        if node.op.is_root and node is not graph.result:
            graph.remove_root(node)
    graph.sweep()


def _has_heads(node: Node) -> bool:
    return any(y.kind == "tensor" and len(y.shape or ()) > 3 for y in node.outputs)


def _attends_without_images(graph: Graph) -> bool:
    nodes = list(filter(_has_heads, graph.members))
    attends = any(node.op.is_a("Attention", "Softmax") for node in nodes)
    return attends and not any(
        isinstance(node.op, Spatial) or node.op.wants_channels_first(node)
        for node in nodes
    )


def _normal(order: Order) -> Order:
    return None if order is None or list(order) == sorted(order) else tuple(order)


class _Layout:
    def __init__(self, graph: Graph, propagate: bool) -> None:
        self.graph, self.propagate = graph, propagate
        self.features = FeatureOrder(graph)
        self.keeps_transposes = False
        self.tokens: set[Value] = set()  # sequences that only dense layers will read
        self.held: dict[Value, _Held] = {}
        self.copies: dict[tuple[Value, Order], Value] = {}

    def hold_input(self, x: Value, order: Order) -> Value:
        self.graph.naming = x.node.name
        new = self.graph.add(Input(x.type))
        self._hold(x, new, order)
        return new

    def in_order(self, old: Value, order: Order) -> Value:
        """The value that is `old` in the given order, with leading axes added to fit it."""
        order = _normal(order)
        if old.made_by(Stored):
            self.held[old] = _Held(old, None)
        held = self.held[old]
        if held.order == order:
            return held.value
        if (old, order) not in self.copies:
            self.copies[old, order] = self._permuted(old, order)
        return self.copies[old, order]

    def _permuted(self, old: Value, order: Order) -> Value:
        held = self.held[old]
        x = held.value
        added = len(order or ()) - x.rank if order else 0
        current = (
            *range(added),
            *(axis + added for axis in held.order or range(x.rank)),
        )
        steps = permuted(inverse(current), order)
        dims = (1,) * added + x.dims
        shape = permuted(dims, steps)
        # Broadcasting puts leading axes back.
        while added and len(shape) > 1 and shape[0] == 1:
            shape = shape[1:]
        large = [axis for axis in steps if dims[axis] != 1]
        if large == sorted(large):
            return reshape(x, shape)
        # What is made from nothing can be made in any order, but noise only once.
        op = x.node.op
        is_private = op is old.node.op and len(old.users) == 1
        if not added and (
            isinstance(op, Fill) or (isinstance(op, Random) and is_private)
        ):
            remade = replace(op, shape=shape)
            return self.graph.add_node(
                remade, *x.node.inputs, after=x.node.anchors
            ).output
        return reshape(transpose(reshape(x, dims), steps), shape)

    def rebuild(self, node: Node) -> None:
        if isinstance(node.op, Stored):
            return
        self.features.apply(node)
        orders = [self.held[x].order if x in self.held else None for x in node.inputs]
        if not self.propagate:
            orders = [None] * len(orders)
        # Once, before a transformer, and not around each of its layers.
        orders = [None if x in self.tokens else o for x, o in zip(node.inputs, orders)]
        placement = self._absorbed(node, orders) or node.op.place(node, orders)
        if self.keeps_transposes and _has_heads(node):
            placement = Placement(node.op)
        wanted = [*placement.inputs, *[None] * len(node.inputs)]
        inputs = [self.in_order(x, order) for x, order in zip(node.inputs, wanted)]
        results = [*placement.outputs, *[None] * len(node.outputs)]
        if placement.op is None:
            self.held[node.output] = _Held(inputs[0], _normal(results[0]))
            return
        if isinstance(placement.op, Reshape) and -1 not in placement.op.shape:
            y = reshape(inputs[0], placement.op.shape)
            self.held[node.output] = _Held(y, _normal(results[0]))
            return
        after = [self.held[anchor].value for anchor in node.anchors]
        new = self.graph.add_node(placement.op, *inputs, after=after)
        for old, value, order in zip(node.outputs, new.outputs, results):
            if value is old:
                self.held[old] = _Held(old, None)
            else:
                self._hold(old, value, order)

    def _hold(self, old: Value, new: Value, order: Order) -> None:
        order = _normal(order)
        new.shape = old.shape and permuted(old.shape, order)
        new.symbol, new.tensors, new.order = old.symbol, old.tensors, order
        new.hint = old.hint
        for symbol in defined_symbols(old):
            if self.graph.origins.get(symbol) is old:
                self.graph.origins[symbol] = new
        self.held[old] = _Held(new, order)

    def _absorbed(self, node: Node, orders: Sequence[Order]) -> Placement | None:
        """Flatten a tensor as it is held, if dense layers can take up the difference."""
        if not isinstance(node.op, Reshape) or (order := orders[0]) is None:
            return None
        x, y = node.inputs[0], node.output
        kept = y.rank - 1  # the leading axes, before those that become the features
        sizes = tuple(size for size in x.dims[kept:] if isinstance(size, int))
        flattens = 0 < kept < x.rank - 1 and x.dims[:kept] == y.dims[:kept]
        if not flattens or len(sizes) < x.rank - kept or sum(n > 1 for n in sizes) < 2:
            return None
        if order[:kept] != tuple(range(kept)):
            return None
        shuffle = FeatureShuffle(0, sizes, tuple(axis - kept for axis in order[kept:]))
        is_absorbed = self.features.absorb_in_users(y, kept, shuffle)
        return Placement(node.op, [order]) if is_absorbed else None
