"""Ops that draw random numbers. They match TensorFlow in distribution only."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES
from tf2torch.ir.dtypes import FLOATS
from tf2torch.ir.graph import Node, Value, in_order
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ir.symbols import Dim, Shape, product
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import Elementwise
from tf2torch.ops.control import Stub
from tf2torch.ops.creation import expand, size_arguments
from tf2torch.ops.elementwise import cast
from tf2torch.ops.out_of_scope import FIXED_SEED
from tf2torch.ops.registry import TfOp, lifts, structural
from tf2torch.ops.reshaping import reshape, with_rank
from tf2torch.ops.unknown_rank import ExpandTo, has_unknown_length, measured_by
from tf2torch.ops.values import stored

_STATEFUL = "Draws from PyTorch's generator; the seeds are ignored."
_STATELESS = (
    "With a seed from a variable or a random op, draws from PyTorch's generator. "
    "With a constant seed and shape, is a stored tensor. Other seeds are refused."
)
_DISTRIBUTIONS = {
    "RandomUniform": "random_uniform",
    "RandomStandardNormal": "random_normal",
    "TruncatedNormal": "truncated_normal",
    "RandomUniformInt": "random_integers",
}
_PHILOX, _AUTOMATIC = 1, 3  # the algorithms that the ops without a V2 stand for

structural(
    *("StatelessRandomGetKeyCounter", "RngReadAndSkip"),
    family="sampling",
    limits="Only as the seed of a stateless random op.",
)


@dataclass(frozen=True)
class Random(Op, variants=_DISTRIBUTIONS.values()):
    """Its kind is its distribution."""

    distribution: str
    shape: Shape
    dtype: str
    bounds: tuple[Dim, ...] = ()  # of integers
    random = True

    @property
    def kind(self) -> str:
        return self.distribution

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, self.shape)

    def code(self, node: Node, p: Printer) -> str:
        arguments = f"{size_arguments(self.shape, p)}, {p.factory(self.dtype)}"
        if self.distribution == "random_integers":
            leading = ", ".join(map(p, [*self.bounds, self.shape]))
            return f"torch.randint({leading}, {p.factory(self.dtype)})"
        if self.distribution == "truncated_normal":
            return f"nn.init.trunc_normal_(torch.empty({arguments}))"
        return f"torch.{_FUNCTIONS[self.distribution]}({arguments})"


@dataclass(frozen=True)
class RandomLike(Op):
    """Takes a tensor of unknown rank, for its shape."""

    function: str
    dtype: str
    random = True

    def infer(self, node: Node) -> Type:
        return Type(self.dtype, node.inputs[0].shape)

    def code(self, node: Node, p: Printer) -> str:
        return (
            f"torch.{self.function}({p(node.inputs[0])}, dtype={p.dtype(self.dtype)})"
        )


@dataclass(frozen=True)
class NoiseLike(Elementwise):
    """Takes the tensor that the noise meets, for its shape and dtype."""

    function: str
    random = True

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"torch.{self.function}({p(node.inputs[0])})"


_FUNCTIONS = {"random_uniform": "rand", "random_normal": "randn"}
_STATELESS_DISTRIBUTIONS = {
    f"Stateless{op.replace('Standard', '')}{version}": distribution
    for op, distribution in _DISTRIBUTIONS.items()
    for version in ("", "V2")
}


def _draw(tf: TfOp, distribution: str) -> Value:
    model = measured_by(tf.inputs[0], "size")
    if model is not None and distribution in _FUNCTIONS:
        return tf.add(
            RandomLike(f"{_FUNCTIONS[distribution]}_like", tf.dtypes[0]), model
        )
    if has_unknown_length(tf.inputs[0]) and distribution in _FUNCTIONS:
        blank = tf.add(ExpandTo(), tf.scalar(0, tf.dtypes[0]), tf.inputs[0])
        return tf.add(
            RandomLike(f"{_FUNCTIONS[distribution]}_like", tf.dtypes[0]), blank
        )
    bounds = tf.sizes(-2) + tf.sizes(-1) if distribution == "random_integers" else ()
    shape = tf.sizes(0)
    if tf.freed_batch and len(shape) > 1 and shape[0] == tf.freed_batch[0]:
        shape = (tf.freed_batch[1], *shape[1:])  # each sample draws its own
    return tf.add(Random(distribution, shape, tf.dtypes[0], bounds))


@lifts(*_DISTRIBUTIONS, attrs="seed seed2", limits=_STATEFUL)
def lift_stateful(tf: TfOp) -> Value:
    return _draw(tf, _DISTRIBUTIONS[tf.op])


_OF_GENERATOR = {
    "StatefulUniform": "random_uniform",
    "StatefulStandardNormalV2": "random_normal",
    "StatefulTruncatedNormal": "truncated_normal",
    "StatefulUniformInt": "random_integers",
}


@lifts(*_OF_GENERATOR, limits=_STATEFUL)
def lift_from_generator(tf: TfOp) -> Value:
    """The first two operands are a `tf.random.Generator`'s state and algorithm."""
    return _draw(replace(tf, inputs=tf.inputs[2:]), _OF_GENERATOR[tf.op])


@lifts(*_STATELESS_DISTRIBUTIONS, limits=_STATELESS)
def lift_stateless(tf: TfOp) -> Value:
    if _varies(tf.inputs[1]):
        return _draw(tf, _STATELESS_DISTRIBUTIONS[tf.op])
    shape, seed, *bounds = tf.inputs
    if tf.op.endswith("V2"):
        _, algorithm, *bounds = bounds
        stub = seed.made_by(Stub)
        from_seed = stub is not None and stub.op == "StatelessRandomGetKeyCounter"
        if not from_seed or algorithm.array not in (_PHILOX, _AUTOMATIC):
            raise Unsupported("PyTorch cannot repeat the numbers of its generator")
        seed = seed.node.inputs[0]
    arrays = [x.array for x in (shape, seed, *bounds) if x.array is not None]
    if len(arrays) < 2 + len(bounds):
        raise Unsupported(FIXED_SEED)
    sizes = tf.ints(0, "shape")
    if np.prod(sizes, dtype=float) * 4 > MOST_CONSTANT_BYTES:
        raise Unsupported(f"it makes a constant of {product(sizes):,} values")
    attrs = {} if bounds else {"dtype": tf.dtypes[0]}
    operands = [Weight.literal(array) for array in arrays]
    op = tf.op.removesuffix("V2")
    return stored(tf.graph, Weight.computed(op, operands, attrs, sizes, tf.dtypes[0]))


def _varies(seed: Value) -> bool:
    """Whether a seed comes from a variable or a random op, and so is new on each call."""
    for node in in_order([seed.node]):
        weight = node.output.weight if node.outputs else None
        is_handle = isinstance(node.op, Stub) and node.op.op.startswith("Var")
        if node.op.random or is_handle or (weight and not weight.is_constant):
            return True
    return False


@dataclass(frozen=True)
class Sample(Op):
    """Takes a distribution's parameters, each in the shape of the result."""

    function: str

    random = True

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        return f"{self.function}({', '.join(map(p, node.inputs))})"


@lifts("RandomGamma", "RandomPoissonV2", attrs="seed seed2", limits=_STATEFUL)
def lift_parameterised(tf: TfOp) -> Value:
    given = (
        tf.inputs[1] if tf.inputs[1].dtype in FLOATS else cast(tf.inputs[1], "float32")
    )
    op = Sample("draw_gamma" if tf.op == "RandomGamma" else "torch.poisson")
    return cast(tf.add(op, expand(given, tf.sizes(0) + given.dims)), tf.dtypes[0])


@lifts("ParameterizedTruncatedNormal", attrs="seed seed2", limits=_STATEFUL)
def lift_truncated_between(tf: TfOp) -> Value:
    shape = tf.sizes(0)
    columns = (
        reshape(x, [-1, *[1] * (len(shape) - 1)]) if x.rank else x
        for x in tf.inputs[1:]
    )
    return tf.add(Sample("draw_truncated_normal"), *(expand(x, shape) for x in columns))


@dataclass(frozen=True)
class Multinomial(Op):
    """Takes logits, with one row for each distribution."""

    count: Dim
    random = True

    def infer(self, node: Node) -> Type:
        return Type("int64", (node.inputs[0].dims[0], self.count))

    def code(self, node: Node, p: Printer) -> str:
        chances = f"{p(node.inputs[0])}.softmax(dim=1)"
        return f"torch.multinomial({chances}, {p(self.count)}, replacement=True)"


@lifts("Multinomial", attrs="seed seed2", limits=_STATEFUL)
def lift_multinomial(tf: TfOp) -> Value:
    samples = tf.add(Multinomial(*tf.sizes(1)), with_rank(tf.inputs[0], 2))
    return cast(samples, tf.dtypes[0])


@lifts("StatelessMultinomial", limits="Its seed comes from a variable or a random op.")
def lift_stateless_multinomial(tf: TfOp) -> Value:
    if not _varies(tf.inputs[2]):
        raise Unsupported("PyTorch cannot repeat the numbers of its seed")
    return lift_multinomial(tf)


@dataclass(frozen=True)
class RandomShuffle(Op):
    random = True

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        x = p(node.inputs[0])
        return f"{x}[torch.randperm({x}.shape[0], device={p.device})]"


@lifts("RandomShuffle", attrs="seed seed2", limits=_STATEFUL)
def lift_shuffle(tf: TfOp) -> Value:
    (x,) = tf.inputs
    return x if x.shape == () else tf.add(RandomShuffle(), x)
