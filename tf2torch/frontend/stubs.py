"""Which nodes cannot be converted, and what stands in for them."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence

from tf2torch.contracts.errors import Unsupported
from tf2torch.contracts.limits import MOST_CONSTANT_BYTES
from tf2torch.frontend.input_shapes import input_dtype
from tf2torch.ir.graph import Value
from tf2torch.ir.op import Type
from tf2torch.ops.control import Stub
from tf2torch.ops.lists import with_unknowns
from tf2torch.ops.registry import Registration
from tf2torch.ops.values import Stored
from tf2torch.tfgraph.nodes import (
    Nodes,
    Tensor,
    TfNode,
    default_attrs,
    op_definition,
    output_dtypes,
)

# What a handler raises on a node whose inputs or attributes no TensorFlow would write.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)


def stub_for(node: TfNode, nodes: Nodes, least: int) -> Stub:
    """A stub with the node's outputs, and at least `least` of them."""
    dtypes = output_dtypes(node)
    if dtypes is None:
        ports = [
            t.port
            for other in nodes.values()
            for t in other.inputs
            if t.node == node.name
        ]
        dtypes = [input_dtype(nodes, Tensor(node.name))] * min(
            max(ports, default=0) + 1, 64
        )
    dtypes += ["float32"] * (max(min(least, 100_000), 1) - len(dtypes))
    types = []
    for port, dtype in enumerate(dtypes):
        shape = node.recorded_shape(port)
        types.append(Type(dtype, with_unknowns(shape)))
    plain = {
        k: v for k, v in sorted(node.attrs.items()) if isinstance(v, int | float | str)
    }
    attrs = ", ".join(f"{key}={value!r}" for key, value in plain.items())[:200]
    return Stub(node.op, attrs, tuple(types))


@functools.cache
def _bookkeeping_attrs(op: str) -> frozenset[str]:
    """The attributes that only state the operands' dtypes and number."""
    definition = op_definition(op)
    arguments = [*definition.input_arg, *definition.output_arg] if definition else []
    return frozenset(
        n for a in arguments for n in (a.type_attr, a.number_attr, a.type_list_attr)
    )


def check_attrs(node: TfNode, entry: Registration) -> None:
    defaults: Mapping[str, object] = default_attrs(node.op)
    for name, value in node.attrs.items():
        understood = name in entry.attrs or name in _bookkeeping_attrs(node.op)
        if not understood and (name not in defaults or value != defaults[name]):
            raise Unsupported(f"its attribute {name} is not understood")


class ConstantLimit:
    """Refuses a huge tensor that no argument affects, which a few bytes can ask for."""

    def __init__(self) -> None:
        self._computed: set[Value] = set()
        self._most = MOST_CONSTANT_BYTES // 4

    def check(self, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        held = [x.weight for x in inputs if x.weight and x.made_by(Stored)]
        sources = (source.size * 2 for weight in held for source in weight.sources)
        self._most = max([self._most, *sources])
        if all(x.weight or x in self._computed for x in inputs):
            self._computed.update(outputs)
            size = max((math.prod(y.static_shape or ()) for y in outputs), default=0)
            if size > self._most:
                raise Unsupported(
                    f"it would make a constant of {size:,} values, past the limit"
                )
