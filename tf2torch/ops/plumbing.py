"""Ops that pass their input on."""

from collections.abc import Sequence

from tf2torch.ir.dtypes import COMPLEX, FLOATS
from tf2torch.ir.graph import Value
from tf2torch.ops.elementwise import pointwise
from tf2torch.ops.registry import TfOp, lifts, structural
from tf2torch.ops.reshaping import with_shape

structural(
    "NoOp",
    "Assert",
    "PrintV2",
    family="plumbing",
    limits="Dropped: the module neither asserts nor prints.",
)


@lifts("Identity", "RefIdentity", "Snapshot", "DeepCopy", "GuaranteeConst")
def lift_identity(tf: TfOp) -> Value:
    return tf.inputs[0]


@lifts(
    *("CheckNumerics", "CheckNumericsV2"),
    "Print",
    attrs="message first_n summarize",
    limits="Passes its input on.",
)
def lift_check(tf: TfOp) -> Value:
    return tf.inputs[0]


@lifts("IdentityN")
def lift_identity_n(tf: TfOp) -> Sequence[Value]:
    return tf.inputs


@lifts("StopGradient", "PreventGradient", attrs="message")
def lift_stop_gradient(tf: TfOp) -> Value:
    (x,) = tf.inputs
    has_gradient = x.dtype in FLOATS | COMPLEX and not (
        x.weight and x.weight.trainable is False
    )
    return pointwise("detach", x) if has_gradient else x


@lifts("EnsureShape", attrs="shape", limits="The shape is not checked at run time.")
def lift_ensure_shape(tf: TfOp) -> Value:
    shape = tf.attrs["shape"]
    return tf.inputs[0] if shape is None else with_shape(tf.inputs[0], shape)
