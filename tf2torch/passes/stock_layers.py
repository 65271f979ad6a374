"""The layers that only the authored style has, since they would change released keys."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

from tf2torch.ir.graph import Graph, Node, Value
from tf2torch.ir.op import Layer, Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.convolution import Conv
from tf2torch.ops.elementwise import Cast
from tf2torch.ops.linear import Linear, MatMul
from tf2torch.ops.quantization import Quantize
from tf2torch.ops.recurrent import Recurrent
from tf2torch.ops.reshaping import Reshape, Transpose
from tf2torch.ops.slicing import WHOLE, Slice, Span
from tf2torch.ops.values import stored


@dataclass(frozen=True)
class Adaptation:
    """What a subclass under templates/layers/adapted.py does to a stock layer."""

    prefix: str
    arguments: tuple[tuple[str, Any], ...] = ()
    buffers: tuple[tuple[str, Weight], ...] = ()

    def of(self, layer: Layer | None, name: str) -> Layer:
        assert layer is not None
        arguments = {**layer.arguments, **dict(self.arguments)}
        return replace(
            layer,
            kind=self.prefix + name,
            arguments=arguments,
            buffers=dict(self.buffers),
        )


_MIXED = Adaptation("Mixed")


@dataclass(frozen=True)
class AdaptedLinear(Linear):
    adaptation: Adaptation = _MIXED

    def layer(self, node: Node) -> Layer:
        return self.adaptation.of(super().layer(node), "Linear")


@dataclass(frozen=True)
class AdaptedConv(Conv):
    adaptation: Adaptation = _MIXED

    def layer(self, node: Node) -> Layer:
        return self.adaptation.of(super().layer(node), f"Conv{len(self.stride)}d")

    def call(self, node: Node, p: Printer, layer: str) -> str:
        return f"{layer}({self._padded_input(node, p)})"


@dataclass(frozen=True)
class StackedRecurrent(Recurrent):
    count: int = 2

    @property
    def keys(self) -> list[str]:
        sides = ("", "_reverse")[: self.directions]
        layers = (f"_l{index}{side}" for index in range(self.count) for side in sides)
        return [key + layer for layer in layers for key in self.form.keys]

    def infer(self, node: Node) -> list[Type]:
        outputs, *states = super().infer(node)
        rows = self.count * self.directions
        return [
            outputs,
            *(replace(s, shape=(rows, *(s.shape or ())[1:])) for s in states),
        ]

    def layer(self, node: Node) -> Layer:
        layer = super().layer(node)
        return replace(layer, arguments={**layer.arguments, "num_layers": self.count})


def make_stock_layers(graph: Graph) -> None:
    for node in graph.nodes():
        if node in graph.members and isinstance(node.op, Recurrent):
            _stack(node, node.op)
        elif node in graph.members and isinstance(node.op, Conv | Linear | MatMul):
            _adapt(node)
    graph.sweep()


def _behind(value: Value) -> tuple[Weight, Adaptation] | None:
    """The parameter that is narrowed or rounded to give it, arranged as it is."""
    op, (x, *ends) = value.node.op, value.node.inputs or [value]
    if (
        isinstance(op, Transpose | Reshape)
        and value.static_shape
        and (found := _behind(x))
    ):
        weight, adaptation = found
        if isinstance(op, Transpose):
            return weight.permute(*op.order), adaptation
        return weight.reshape(*value.static_shape), adaptation
    if x.weight is None or x.dtype != "float32":
        return None
    if isinstance(op, Cast) and op.dtype in ("float16", "bfloat16"):
        return x.weight, _MIXED
    bounds = [
        e.weight for e in ends if e.weight and e.shape == () and not e.weight.trainable
    ]
    if isinstance(op, Quantize) and op.function == "fake_quantize" and len(bounds) == 2:
        return x.weight, Adaptation(
            "Quantized", op.options, tuple(zip(("low", "high"), bounds))
        )
    return None


def _adapt(node: Node) -> None:
    """Make a convolution or a product with such a weight one layer, with its bias."""
    op, graph, (x, kernel, *bias) = node.op, node.graph, node.inputs
    if not (found := _behind(kernel)) or x.shape is None:
        return
    weight, adaptation = found
    ranks = (2, 3, 4) if adaptation is _MIXED else (2, 4)
    if len(weight.shape) not in ranks or (isinstance(op, MatMul) and kernel.rank != 2):
        return
    weight = weight.permute(1, 0) if isinstance(op, MatMul) else weight
    result, (user, *others) = node.output, node.output.users
    if not bias and not others and user.op.is_a("add"):
        added = [y for y in user.inputs if y is not result]
        along = (weight.shape[0], *[1] * (len(weight.shape) - 2))
        if added and added[0].shape == along and _bias(added[0], adaptation):
            result, bias = user.output, added
    weights = [weight, *(_bias(value, adaptation) for value in bias)]
    if None in weights:
        return
    settings = {field.name: getattr(op, field.name) for field in fields(op)}
    kind = AdaptedConv if isinstance(op, Conv) else AdaptedLinear
    node.op = kind(**settings, adaptation=adaptation)
    graph.set_inputs(node, [x, *(stored(graph, each) for each in weights if each)])
    if result is not node.output:
        node.output.tensors = []  # they are from before the bias
        graph.replace(result, node.output)


def _bias(value: Value, adaptation: Adaptation) -> Weight | None:
    weight = value.weight
    if adaptation is _MIXED:
        found = _behind(value)
        weight = found[0] if found and found[1] is _MIXED else None
    return weight and weight.reshape(weight.size)


def _stack(upper: Node, op: Recurrent) -> None:
    """Join a recurrent layer to the one of its size that feeds nothing else."""
    x, graph = upper.inputs[0], upper.graph
    lower, below = x.node, x.node.op
    if not isinstance(below, Recurrent) or x.index or list(x.users) != [upper]:
        return
    looks = {
        (o.form, o.time_axis, o.directions, n.output.dims[2])
        for o, n in ((op, upper), (below, lower))
    }
    takes_more = any(
        o.has_lengths or o.states(n) for o, n in ((op, upper), (below, lower))
    )
    shared = (w.weight for w in op.weights(upper) if w in lower.inputs)
    if len(looks) > 1 or takes_more or any(w and w.sources for w in shared):
        return
    count = below.count if isinstance(below, StackedRecurrent) else 1
    graph.naming = lower.name
    stacked = StackedRecurrent(
        op.form, op.time_axis, False, op.directions, count=count + 1
    )
    node = graph.add_node(stacked, *lower.inputs, *op.weights(upper))
    node.output.order = upper.output.order
    for old, start in ((lower, 0), (upper, count * op.directions)):
        for state, whole in zip(old.outputs[1:], node.outputs[1:]):
            whole.hint = state.hint
            _read_rows(state, whole, start)
    graph.replace(upper.output, node.output)


def _read_rows(state: Value, whole: Value, start: int) -> None:
    """Have the users of one layer's last state read its rows of all the layers'."""
    graph = whole.node.graph
    for user in list(state.users):
        op = user.op
        if isinstance(op, Slice) and isinstance(row := op.entries[0], int):
            # The top layer's rows are the last, however many lie below.
            row = start + row % state.dims[0] - whole.dims[0] * bool(start)
            user.op = replace(op, entries=(row, *op.entries[1:]))
            graph.set_inputs(user, [whole])
    if state.users:
        own = Span(start, start + state.dims[0])
        graph.replace(state, graph.add(Slice((own, WHOLE, WHOLE)), whole))
