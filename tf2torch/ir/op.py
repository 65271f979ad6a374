"""What every op declares, and the types that its methods exchange with the passes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol, TypeAlias

from tf2torch.ir.dtypes import DISCRETE
from tf2torch.ir.symbols import Expr, Shape
from tf2torch.ir.weights import Weight

if TYPE_CHECKING:
    from tf2torch.ir.graph import Node, Value

# How a tensor is held: as TensorFlow's value after `.permute(order)`. None is no change.
Order: TypeAlias = tuple[int, ...] | None


@dataclass(frozen=True)
class Type:
    dtype: str
    shape: Shape | None  # None if even the rank is unknown; for a list, its items'
    kind: Literal["tensor", "number", "list"] = "tensor"


@dataclass(frozen=True)
class Placement:
    """An op as it runs on permuted tensors. Orders that are left out are None.

    An input of lower rank than its order is first given leading axes, as in broadcasting.
    """

    op: Op | None  # None: the first input, held as it is, already is the output
    inputs: Sequence[Order] = ()
    outputs: Sequence[Order] = ()


@dataclass(frozen=True)
class Layer:
    """A submodule: `kind(**arguments)`, with its tensors under their state_dict keys."""

    kind: str  # "nn.Conv2d", or a class under templates/layers
    role: str  # its attribute's name where the author gave none: "conv"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Weight] = field(default_factory=dict)
    buffers: Mapping[str, Weight] = field(default_factory=dict)
    identity: str | None = None  # keeps equal layers from becoming one instance


@dataclass(frozen=True)
class Code:
    """Python source, for a layer argument that is no literal."""

    text: str


class Printer(Protocol):
    """Spells the operands of one node. Results are safe to use inside any expression."""

    device: str

    def __call__(self, item: Any) -> str:
        """A value, a number, a string, None, or a tuple or list of those."""

    def sizes(self, sizes: Shape) -> str:
        """A tuple of sizes, as `x.shape[2:]` where it is one."""

    def scalar(self, value: Value) -> str:
        """A tensor, as a Python number if it is a constant scalar or made of sizes."""

    def dtype(self, dtype: str) -> str:
        """A torch dtype. float32 follows the module, so that `.double()` works."""

    def factory(self, dtype: str) -> str:
        """The `dtype=..., device=...` arguments of a new tensor."""


# Every value that `Op.kind` can take. An op adds its own as its module is imported.
KINDS: set[str] = set()


def kinds(*names: str) -> frozenset[str]:
    """These kinds of op. A misspelt one raises, where it would just never match."""
    if not KINDS.issuperset(names):
        raise ValueError(f"No op is of the kind {min(set(names) - KINDS)!r}.")
    return frozenset(names)


class Overwrite(IntEnum):
    """When a tensor may be overwritten without changing any result or gradient."""

    NEVER = 0
    IN_INFERENCE = 1
    ALWAYS = 2


@dataclass(frozen=True)
class Op:
    """One operation with its attributes. Subclasses are frozen dataclasses.

    Sizes in attributes are ints or Exprs. Axes are never negative, unless the rank of
    the input is unknown.
    """

    random: ClassVar[bool] = False  # draws new numbers on each run
    is_root: ClassVar[bool] = False  # stays in the graph with no users
    interned: ClassVar[bool] = False  # equal ops on equal inputs are one node
    mutates: ClassVar[bool] = False  # a statement that changes its first input in place

    # Autocast runs it in 16 bits, and its round-off is never quite TensorFlow's.
    multiplies_matrices: ClassVar[bool] = False
    input_names: ClassVar[tuple[str, ...]] = ()  # for variables that hold its inputs

    def __init_subclass__(cls, variants: Iterable[str] = ()) -> None:
        """A class that stands for a table of ops lists their kinds as `variants`."""
        KINDS.update(variants or [cls.__name__])

    @property
    def kind(self) -> str:
        """The name that patterns know it by. Test it with `is_a`."""
        return type(self).__name__

    def is_a(self, *names: str) -> bool:
        return self.kind in kinds(*names)

    @property
    def result_overwrite(self) -> Overwrite:
        """ALWAYS if its result is a new tensor that its own gradient does not read."""
        return Overwrite.NEVER

    @property
    def data_dependent(self) -> bool:
        """Whether its control flow or its shapes defeat export."""
        return False

    @property
    def commutative(self) -> bool:
        return False

    def infer(self, node: Node) -> Type | Sequence[Type]:
        """The shape rule."""
        raise NotImplementedError

    def code(self, node: Node, p: Printer) -> str:
        """One Python expression; a tuple where there are several outputs."""
        raise NotImplementedError

    def layer(self, node: Node) -> Layer | None:
        """The submodule that does this node's work, in which case `call` prints it."""
        return None

    def call(self, node: Node, p: Printer, layer: str) -> str:
        return f"{layer}({p(node.inputs[0])})"

    def place(self, node: Node, held: Sequence[Order]) -> Placement:
        """How to run, given how the inputs are held. TensorFlow's order is always safe."""
        return Placement(self)

    def wants_channels_first(self, node: Node) -> bool:
        """Whether it is a channels-last convolution, pool, resize or batch norm."""
        return False

    def jumps(self, node: Node) -> bool:
        """Whether the last bit of a float input can change its result by a whole step."""
        return any(y.kind == "number" or y.dtype in DISCRETE for y in node.outputs)

    def index_limit(self, node: Node, position: int) -> int | Expr | None:
        """The bound that the integers of one input must stay under."""
        return None

    def differences(self, node: Node) -> Sequence[str]:
        """Known, bounded differences from TensorFlow, each a sentence for the user."""
        return ()

    def exprs(self) -> Iterator[Expr]:
        """The run-time numbers among the attributes."""
        pending = list(vars(self).values())
        while pending:
            item = pending.pop()
            if isinstance(item, Expr):
                yield item
            elif isinstance(item, tuple):
                pending += item
