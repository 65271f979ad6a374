"""What ops print so that they also run under torch.autocast."""

from __future__ import annotations

import math

from tf2torch.ir.graph import Value
from tf2torch.ir.op import Printer
from tf2torch.ops.control import LoopStart

LARGEST_HALF = 65504
MOST_SEARCHED = 64  # values upstream; past them a matrix product is taken to be there


def may_be_half(x: Value) -> bool:
    """Whether autocast can make this float32 value one of 16 bits."""
    found = [x] if x.dtype == "float32" else []
    for value in found:
        if value.node.op.multiplies_matrices or value.made_by(LoopStart):
            return True
        found += [operand for operand in value.node.inputs if operand not in found]
        if len(found) > MOST_SEARCHED:
            return True
    return False


def widened(x: Value, p: Printer) -> str:
    """An operand of a function that has no kernel for 16 bits."""
    return f"at_least_float32({p(x)})" if may_be_half(x) else p(x)


def wide_enough(x: Value, p: Printer, *numbers: object) -> str:
    """An operand of a function that raises on a number which its dtype cannot hold."""
    are_large = (
        isinstance(n, float) and LARGEST_HALF < abs(n) < math.inf for n in numbers
    )
    return widened(x, p) if any(are_large) else p(x)
