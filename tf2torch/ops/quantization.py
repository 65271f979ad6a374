"""Weights stored in few bits, and ops that round floats as if they were."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tf2torch.contracts.errors import Unsupported
from tf2torch.ir.dtypes import short_float
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Printer, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.axes import Elementwise
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.reductions import reduce
from tf2torch.ops.registry import TfOp, lifts, positive_axis
from tf2torch.ops.reshaping import reshape
from tf2torch.ops.values import stored

_DEQUANTIZE_ATTRS = ("mode", "narrow_range", "axis", "dtype")
_NEAR_TIES = "A value within round-off of the middle of two levels may take either."


@lifts(
    "Dequantize",
    attrs=" ".join(_DEQUANTIZE_ATTRS),
    limits="Of stored tensors, which become ordinary float weights.",
)
def lift_dequantize(tf: TfOp) -> Value:
    weights = [x.weight for x in tf.inputs if x.weight and x.weight.is_constant]
    if len(weights) < 3:
        raise Unsupported("it takes 8-bit values that are computed at run time")
    attrs = {name: tf.attrs[name] for name in _DEQUANTIZE_ATTRS}
    weight = Weight.computed(tf.op, weights, attrs, weights[0].shape, tf.dtypes[0])
    return stored(tf.graph, replace(weight, trainable=None, label=tf.name))


@dataclass(frozen=True)
class Quantize(Elementwise):
    """Takes x and the two ends of its range."""

    function: str
    options: tuple[tuple[str, int], ...]

    def jumps(self, node: Node) -> bool:
        return True

    def infer(self, node: Node) -> Type:
        return node.inputs[0].type

    def code(self, node: Node, p: Printer) -> str:
        x, *ends = node.inputs
        options = [f"{name}={p(value)}" for name, value in self.options if value]
        y = f"{self.function}({', '.join([p(x), *map(p.scalar, ends), *options])})"
        return y + f".to(torch.{x.dtype})" * x.dtype.endswith("16")


@lifts(
    "FakeQuantWithMinMaxArgs",
    "FakeQuantWithMinMaxVars",
    "FakeQuantWithMinMaxVarsPerChannel",
    attrs="min max num_bits narrow_range",
    limits=_NEAR_TIES,
)
def lift_fake_quant(tf: TfOp) -> Value:
    x, *ends = tf.inputs
    ends = ends or [
        tf.scalar(short_float(tf.attrs[n]), x.dtype) for n in ("min", "max")
    ]
    options = ("bits", tf.attrs["num_bits"]), ("narrow", tf.attrs["narrow_range"])
    return tf.add(Quantize("fake_quantize", options), x, *ends)


@lifts(
    *(f"QuantizeAndDequantizeV{version}" for version in (2, 3, 4)),
    attrs="signed_input num_bits range_given round_mode narrow_range axis",
    limits=_NEAR_TIES,
)
def lift_quantize_and_dequantize(tf: TfOp) -> Value:
    (x, *given), attrs = tf.inputs[:3], tf.attrs
    (bits,) = tf.ints(3, "bit count") if len(tf.inputs) > 3 else [attrs["num_bits"]]
    others = list(range(x.rank))
    if attrs["axis"] != -1:
        axis = others.pop(positive_axis(attrs["axis"], x))
        spread = (-1, *[1] * (x.rank - axis - 1))
        given = [reshape(end, spread) for end in given]
    ends = given
    if not attrs["range_given"]:
        ends = [reduce(m, x, others, attrs["axis"] != -1) for m in ("amin", "amax")]
    signed = attrs["signed_input"]
    options = (
        ("lowest", (attrs["narrow_range"] - 2 ** (bits - 1)) * signed),
        ("highest", 2 ** (bits - signed) - 1),
        ("clamp", attrs["range_given"]),
        ("half_up", attrs.get("round_mode") == "HALF_UP"),
    )
    rounded = tf.add(Quantize("round_to_levels", options), x, *ends)
    if tf.op.endswith("V4"):  # the only one whose gradient stops outside the range
        x = pointwise("maximum", pointwise("minimum", x, given[1]), given[0])
    return pointwise("straight_through", rounded, x)
