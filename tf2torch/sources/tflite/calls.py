"""One op of the file, as the function that translates it sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from tf2torch.contracts.errors import Unsupported
from tf2torch.sources.tflite.names import layer_scope
from tf2torch.sources.tflite.nodes import Body, Operand
from tf2torch.sources.tflite.tensors import LiteTensor

if TYPE_CHECKING:
    from tf2torch.sources.tflite.subgraphs import Subgraph


@dataclass(eq=False)
class Call:
    subgraph: Subgraph
    kind: str
    number: int  # among the subgraph's ops of this kind
    operator: Any
    inputs: list[LiteTensor | None]  # None where an optional one is left out
    outputs: list[LiteTensor]

    @property
    def tf(self) -> Body:
        return self.subgraph.body

    def option(self, name: str, default: Any = 0) -> Any:
        """A file may leave out a table that holds only defaults."""
        options = self.operator.builtinOptions or self.operator.builtinOptions2
        return getattr(options, name, default)

    @property
    def activation(self) -> int:
        """The interpreter ignores a table of options that is another op's."""
        table = (
            type(self.operator.builtinOptions).__name__.upper().removesuffix("OPTIONST")
        )
        is_own = table in self.kind.replace("_", "")
        return int(self.option("fusedActivationFunction")) if is_own else 0

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int) -> LiteTensor:
        if not self.has(position):
            raise ValueError(f"a {self.kind} op lacks its operand {position}")
        tensor = self.inputs[position]
        assert tensor is not None
        return tensor

    def __getitem__(self, position: int) -> Operand:
        return self.subgraph.operand(self, [position], "")

    @property
    def operands(self) -> list[Operand]:
        return [self[position] for position in range(len(self.inputs))]

    def weight(self, word: str, *positions: int) -> Operand:
        """Operands that belong to the layer, joined along their first axis."""
        return self.subgraph.operand(self, positions, self.tf.inner(word))

    def array(self, position: int) -> Any:
        """The data of an operand, or None where it is computed."""
        return self.subgraph.array(self, [position])

    def scalar(self, position: int) -> Operand:
        """TensorFlow Lite also takes a vector of one element for a number."""
        return self.tf("Reshape", self[position], [])

    def fixed_shape(self, position: int, rank: int) -> list[int]:
        shape = [size for size in self.tensor(position).shape if size]
        if len(shape) != rank:
            raise Unsupported("with weights of unknown shape")
        return shape

    def name_layer(self, weight: int, stock: str) -> None:
        source = self.subgraph.stored(self.tensor(weight)) or self.tensor(weight)
        self.tf.scope = layer_scope(source.name, self.outputs[0].name, stock)


Translate: TypeAlias = Callable[[Call], Operand | Sequence[Operand]]
TranslateT = TypeVar("TranslateT", bound=Translate)
TRANSLATORS: dict[str, Translate] = {}


def translates(*kinds: str) -> Callable[[TranslateT], TranslateT]:
    """Register a function for ops. It raises Unsupported with words that follow the op's."""

    def register(function: TranslateT) -> TranslateT:
        TRANSLATORS.update(dict.fromkeys(kinds, function))
        return function

    return register


def activated(tf: Body, x: Operand, activation: int) -> Operand:
    """Apply a member of the schema's ActivationFunctionType."""
    if activation == 2:
        return tf.clamp(x, -1.0, 1.0)
    if activation not in (0, 1, 3, 4):
        raise Unsupported(f"with activation number {activation}")
    return tf({1: "Relu", 3: "Relu6", 4: "Tanh"}[activation], x) if activation else x
