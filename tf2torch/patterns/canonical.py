"""Small rewrites that leave fewer spellings for the other rules."""

from __future__ import annotations

from dataclasses import replace

from tf2torch.ir.dtypes import COMPLEX, FLOATS, INTEGERS
from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import TRAINING, TRAINING_SYMBOL, Expr, Number, substitute
from tf2torch.ops.control import Select, select
from tf2torch.ops.elementwise import cast
from tf2torch.ops.reductions import OverClasses, Reduce
from tf2torch.ops.reshaping import Reshape, Transpose, reshape, transpose
from tf2torch.ops.values import numbers_in, uniform_value
from tf2torch.patterns.matcher import Formula, Match, call, maybe, rule, scalar, var

x = var("x")
# The dtypes that hold every value of each dtype.
_HOLDERS = {
    "bool": FLOATS | INTEGERS,
    "uint8": {"int16", "int32", "int64", "float32", "float64"},
    "int32": {"int64", "float64"},
    "float16": {"float32", "float64"},
    "bfloat16": {"float32", "float64"},
    "float32": {"float64"},
}


def _softmax(logits: Formula) -> Formula:
    return call("Softmax", logits) | call("LogSoftmax", logits)


@rule(call("Reshape", _softmax(call("Reshape", x)).named("softmax")))
def softmax_of_any_rank(m: Match) -> Value | None:
    """TensorFlow 1 flattens to a matrix around its softmax."""
    softmax = m["softmax"]
    if not m["x"].shape or m["x"].shape[-1] != softmax.dims[-1]:
        return None
    if m.op("softmax", OverClasses).axis != softmax.rank - 1:
        return None
    y = m.graph.add(replace(m.op("softmax", OverClasses), axis=m["x"].rank - 1), m["x"])
    return reshape(y, m.root.dims)


@rule(_softmax(x + scalar("shift")))
def shifted_softmax(m: Match) -> Value | None:
    """A shift changes no softmax. Some libraries add a tiny one to dodge a compiler bug."""
    shift = uniform_value(m["shift"])
    is_tiny = shift is not None and abs(shift) < 1e-6 and m["x"].shape == m.root.shape
    return m.graph.add(m.root.node.op, m["x"]) if is_tiny else None


@rule(x * 1 | x + 0 | x - 0 | x / 1)
def neutral_operand(m: Match) -> Value | None:
    is_fixed = all(
        v is m["x"] or not (v.weight and v.weight.trainable is not False and v.shape)
        for v in m.root.node.inputs
    )
    return m["x"] if m["x"].shape == m.root.shape and is_fixed else None


@rule(call("Cast", call("Cast", x).named("between")), shared=True)
def double_cast(m: Match) -> Value | None:
    is_lossless = m["between"].dtype in _HOLDERS.get(m["x"].dtype, ())
    return cast(m["x"], m.root.dtype) if is_lossless else None


@rule(call("detach", x))
def idle_detach(m: Match) -> Value | None:
    source = m["x"].node
    is_count = source.op.is_a("Cast") and source.inputs[0].dtype not in FLOATS | COMPLEX
    return m["x"] if is_count or source.op.is_a("detach", "FromNumbers") else None


@rule(call("Reshape", x).named("outer"), shared=True)
def repeated_reshape(m: Match) -> Value | None:
    """Other rules can leave a reshape on a reshape, or one that changes nothing."""
    data = m["x"]
    follows = data.made_by(Reshape) and data.node.inputs[0].shape is not None
    if -1 in m.op("outer", Reshape).shape or not (
        follows or data.shape == m.root.shape
    ):
        return None
    return reshape(data, m.root.dims)


@rule(call("Transpose", call("Transpose").named("inner")).named("outer"), shared=True)
def repeated_transpose(m: Match) -> Value:
    return transpose(m["inner"], m.op("outer", Transpose).order)


@rule(call("Reshape", x))
def squeezed_reduction(m: Match) -> Value | None:
    op = m["x"].made_by(Reduce)
    if op is None or not op.keepdim or len(m["x"].users) > 1 or m["x"].shape is None:
        return None
    left = tuple(size for axis, size in enumerate(m["x"].dims) if axis not in op.axes)
    if left != m.root.shape:
        return None
    return m.graph.add(replace(op, keepdim=False), m["x"].node.inputs[0])


@rule(x + call("Reshape", var("table")).named("batched"))
def broadcast_over_batch(m: Match) -> Value | None:
    """Broadcasting gives a table of positions its batch axis."""
    table = m["table"].shape
    if table is None or m["batched"].shape != (1, *table):
        return None
    fits = len(m["x"].shape or ()) == len(table) + 1 == 3
    return m.graph.add(m.root.node.op, m["x"], m["table"]) if fits else None


def _on_mode(m: Match, condition: Number | None, a: Value, b: Value) -> Value | None:
    if not isinstance(condition, Expr) or condition.symbols != {TRAINING_SYMBOL}:
        return None
    sides = [
        a if substitute(condition, {TRAINING_SYMBOL: mode}) else b
        for mode in (True, False)
    ]
    op = m.root.made_by(Select)
    return select(m.graph, TRAINING, sides[0], sides[1], op.group if op else "")


@rule(call("Select", x, var("y")).named("select"))
def cond_on_mode(m: Match) -> Value | None:
    """Such as `phase == 1`, where the flag is a number."""
    condition = m.op("select", Select).condition
    return None if condition == TRAINING else _on_mode(m, condition, m["x"], m["y"])


@rule(call("where", maybe("Reshape", var("flag")), x, var("y")), shared=True)
def where_on_mode(m: Match) -> Value | None:
    """TensorFlow 1.4 chooses batch norm's statistics with `tf.where`."""
    numbers = numbers_in(m["flag"]) or ()
    if len(numbers) != 1 or not m["x"].shape == m["y"].shape == m.root.shape:
        return None
    return _on_mode(m, numbers[0], m["x"], m["y"])


RULES = [
    cond_on_mode,
    where_on_mode,
    softmax_of_any_rank,
    shifted_softmax,
    neutral_operand,
    double_cast,
    idle_detach,
    repeated_reshape,
    repeated_transpose,
]
# These remove axes that the rules for norms, pools and masks look for.
LAST_RULES = [squeezed_reduction, broadcast_over_batch]
