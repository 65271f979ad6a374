"""Lookups of integers. `features/` writes this op, with its table's entries in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tf2torch.ir.dtypes import python_number
from tf2torch.ir.graph import Node, Value
from tf2torch.ir.op import Code, Layer, Op, Type
from tf2torch.ir.weights import Weight
from tf2torch.ops.creation import fill
from tf2torch.ops.registry import TfOp, lifts
from tf2torch.ops.values import stored


@dataclass(frozen=True)
class LookUp(Op):
    """Takes x, the sorted keys and their values."""

    table: str
    default: float

    def infer(self, node: Node) -> Type:
        x, _, values = node.inputs
        return Type(values.dtype, x.shape)

    def jumps(self, node: Node) -> bool:
        return False

    def layer(self, node: Node) -> Layer:
        keys, values = (x.weight for x in node.inputs[1:])
        assert keys is not None and values is not None
        arguments: dict[str, Any] = {"size": keys.size, "default": self.default}
        if values.dtype != "int64":
            arguments["dtype"] = Code(f"torch.{values.dtype}")
        buffers = {"keys": keys, "values": values}
        return Layer("IntegerTable", "lookup", arguments, {}, buffers, self.table)


def table_label(table: str, part: str) -> str:
    """What the weight that holds a table's "keys" or "values" is called."""
    return f"{table}/{part}"


@lifts("tf2torch>LookUpIntegers", attrs="Tout table keys values")
def lift_lookup(tf: TfOp) -> Value:
    x, (dtype,), table = tf.inputs[0], tf.attrs["Tout"], tf.attrs["table"]
    default = python_number(tf.array(1, "default").item())
    if not tf.attrs["keys"]:
        return fill(tf.scalar(default, dtype), x.dims)
    keys = np.array(tf.attrs["keys"], "int64")
    order = keys.argsort()
    parts = {"keys": keys, "values": np.array(tf.attrs["values"], dtype)}
    held = [
        stored(tf.graph, Weight.literal(array[order], table_label(table, part)))
        for part, array in parts.items()
    ]
    return tf.add(LookUp(table, default), x, *held)
