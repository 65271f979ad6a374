"""Reading a tensor's bytes as another type."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Op, Printer, Type
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.reshaping import squeeze, unsqueeze


def _width(dtype: str) -> int:
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


@dataclass(frozen=True)
class Bitcast(Op):
    """The last axis grows or shrinks by the ratio of the two widths."""

    dtype: str

    def infer(self, node: Node) -> Type:
        (x,) = node.inputs
        if _width(x.dtype) == _width(self.dtype):
            return Type(self.dtype, x.shape)
        last = x.dims[-1] * _width(x.dtype) // _width(self.dtype)
        return Type(self.dtype, (*x.dims[:-1], last))

    def code(self, node: Node, p: Printer) -> str:
        (x,) = node.inputs
        resizes = _width(x.dtype) != _width(self.dtype)
        dense = ".clone(memory_format=torch.contiguous_format)" * resizes
        # The bytes are those of float32, even in a module that was made double.
        before = ".float()" * (x.dtype == "float32")
        after = f".to({p.dtype(self.dtype)})" * (self.dtype == "float32")
        return f"{p(x)}{before}{dense}.view(torch.{self.dtype}){after}"


@lifts("Bitcast")
def lift_bitcast(tf: TfOp) -> Value:
    (x,), (dtype,) = tf.inputs, tf.dtypes
    if _width(x.dtype) > _width(dtype):
        return tf.add(Bitcast(dtype), unsqueeze(x, x.rank))
    y = tf.add(Bitcast(dtype), x)
    return squeeze(y, [y.rank - 1]) if _width(x.dtype) < _width(dtype) else y
