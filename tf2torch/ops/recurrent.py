"""PyTorch's recurrent layers, and their cells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Layer, Op, Printer, Type
from tf2torch.ir.symbols import Dim
from tf2torch.ir.weights import Weight

CellKind = Literal["LSTM", "GRU", "RNN"]
_KEYS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


@dataclass(frozen=True)
class CellForm:
    """What a cell and the layer that repeats it have in common."""

    family: CellKind
    has_bias: bool
    nonlinearity: str = "tanh"

    @property
    def state_names(self) -> tuple[str, ...]:
        return ("h", "c") if self.family == "LSTM" else ("h",)

    @property
    def keys(self) -> tuple[str, ...]:
        return _KEYS if self.has_bias else _KEYS[:2]

    def layer(
        self, kind: str, keys: Sequence[str], values: Sequence[Value], **options: Any
    ) -> Layer:
        weights: list[Weight] = [value.weight for value in values if value.weight]
        arguments = {
            "input_size": weights[0].shape[1],
            "hidden_size": weights[1].shape[1],
            "bias": self.has_bias,
            **options,
        }
        if self.family == "RNN":
            arguments["nonlinearity"] = self.nonlinearity
        role = "cell" if kind.endswith("Cell") else self.family.lower()
        return Layer(kind, role, arguments, dict(zip(keys, weights, strict=True)))


@dataclass(frozen=True)
class Cell(Op):
    """One step. Takes x, the states and the weights, and gives the new states."""

    form: CellForm

    multiplies_matrices = True

    def states(self, node: Node) -> list[Value]:
        return node.inputs[1 : 1 + len(self.form.state_names)]

    def weights(self, node: Node) -> list[Value]:
        return node.inputs[-len(self.form.keys) :]

    def infer(self, node: Node) -> list[Type]:
        x, size = node.inputs[0], self.weights(node)[1].dims[1]
        batch = x.dims[0]
        for state in self.states(node):
            batch = node.require(batch, state.dims[0])
        return [Type(x.dtype, (batch, size))] * len(self.form.state_names)

    def layer(self, node: Node) -> Layer:
        kind = f"nn.{self.form.family}Cell"
        return self.form.layer(kind, self.form.keys, self.weights(node))

    def call(self, node: Node, p: Printer, layer: str) -> str:
        return f"{layer}({p(node.inputs[0])}, {_state_text(self.states(node), p)})"


@dataclass(frozen=True)
class Recurrent(Op):
    """Takes x, any lengths, any initial states but zeros, and the weights of each direction.

    Gives the outputs and the last states. States have a leading axis for the directions.
    """

    form: CellForm
    time_axis: int
    has_lengths: bool = False
    directions: int = 1

    multiplies_matrices = True

    @property
    def data_dependent(self) -> bool:
        return self.has_lengths

    @property
    def keys(self) -> list[str]:
        suffixes = ("_l0", "_l0_reverse")[: self.directions]
        return [key + suffix for suffix in suffixes for key in self.form.keys]

    def lengths(self, node: Node) -> list[Value]:
        return node.inputs[1 : 1 + self.has_lengths]

    def states(self, node: Node) -> list[Value]:
        return node.inputs[1 + self.has_lengths : -len(self.keys)]

    def weights(self, node: Node) -> list[Value]:
        return node.inputs[-len(self.keys) :]

    def infer(self, node: Node) -> list[Type]:
        x, size = node.inputs[0], self.weights(node)[1].dims[1]
        state = Type(x.dtype, (self.directions, x.dims[1 - self.time_axis], size))
        outputs = Type(x.dtype, (*x.dims[:2], size * self.directions))
        return [outputs, *[state] * len(self.form.state_names)]

    def index_limit(self, node: Node, position: int) -> Dim | None:
        is_lengths = self.has_lengths and position == 1
        return node.inputs[0].dims[self.time_axis] + 1 if is_lengths else None

    def layer(self, node: Node) -> Layer:
        return self.form.layer(
            f"nn.{self.form.family}",
            self.keys,
            self.weights(node),
            batch_first=self.time_axis == 1,
            bidirectional=self.directions == 2,
        )

    def call(self, node: Node, p: Printer, layer: str) -> str:
        x, states = node.inputs[0], self.states(node)
        if self.has_lengths:
            arguments = map(p, [x, *self.lengths(node), *states])
            return f"run_padded({layer}, {', '.join(arguments)})"
        return f"{layer}({', '.join([p(x), *[_state_text(states, p)] * bool(states)])})"

    def nested(self, targets: list[str]) -> list[str]:
        """The names for its results, as the call returns them."""
        outputs, *states = targets
        if self.has_lengths or len(states) == 1:
            return targets
        return [outputs, "_" if set(states) == {"_"} else f"({', '.join(states)})"]


def _state_text(states: Sequence[Value], p: Printer) -> str:
    return p(states[0] if len(states) == 1 else tuple(states))
