"""Ops that read a tensor's shape."""

from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import product
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.unknown_rank import Measure


@lifts("Shape", "ShapeN", "VariableShape")
def lift_shape(tf: TfOp) -> list[Value]:
    dtype = tf.dtypes[0]
    size = Measure("size", dtype)
    return [
        tf.add(size, x) if x.shape is None else tf.vector(x.dims, dtype)
        for x in tf.inputs
    ]


@lifts("Size", "Rank")
def lift_size(tf: TfOp) -> Value:
    (x,), (dtype,) = tf.inputs, tf.dtypes
    if x.shape is None:
        return tf.add(Measure("numel" if tf.op == "Size" else "dim", dtype), x)
    return tf.scalar(product(x.shape) if tf.op == "Size" else x.rank, dtype)
