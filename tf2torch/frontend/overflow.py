"""TensorFlow's integers wrap around, and the Python numbers that stand for them do not."""

from __future__ import annotations

from collections.abc import Collection

from tf2torch.ir.graph import Value
from tf2torch.ir.symbols import Applied, Atom, Expr, Number, Symbol, applied
from tf2torch.ops.values import scalar_in

LARGEST_STRIDE = 1 << 12  # that a counter may add on each step and stay a Python number
_BITS = {"int32": 32, "int64": 64}
_BITS_OF_A_SIZE = 12
_NO_LARGER = ("//", "min", "max", "abs", "if")  # than the largest of their arguments


def wrapped(number: Number, dtype: str) -> Number:
    """The number as `dtype` holds it, where ordinary sizes could take it out of range.

    Sums and products wrap alike whenever it is done, so only other uses need this.
    """
    if not isinstance(number, Expr) or dtype not in _BITS:
        return number
    half = 1 << (_BITS[dtype] - 1)
    for factors, scale in number.terms:
        # Different sizes multiply to the size of some tensor, which fits. Powers need not.
        sizes = len(factors) - len(set(factors)) + 1 if factors else 0
        if abs(scale) << (_BITS_OF_A_SIZE * sizes) >= (half if factors else half // 2):
            return (number + half) % (2 * half) - half
    return number


def stays_number(current: Value, following: Value, test: Value) -> bool:
    """Whether a loop's integer cannot overflow. One that can must be a tensor, and wrap."""
    if (number := scalar_in(following)) is None:
        return False
    changing = {s for v in current.node.outputs if v.symbol for s in v.symbol.symbols}
    below = applied(scalar_in(test) or False, "<")
    if (
        below
        and current.symbol
        and (below[0], number) == (current.symbol, current.symbol * 2)
    ):
        return True  # it doubles only until it reaches a size
    return current.dtype == "bool" or _grows_slowly(number, changing)


def _grows_slowly(following: Number, changing: Collection[Symbol]) -> bool:
    """Whether a loop variable's next value is at most a stride past some current one."""
    if not isinstance(following, Expr):
        return True
    moving = [
        (factors, scale)
        for factors, scale in following.terms
        if any(not atom.symbols.isdisjoint(changing) for atom in factors)
    ]
    if not moving:
        return True
    (factors, scale), *others = moving
    is_small = all(abs(scale) <= LARGEST_STRIDE for _, scale in following.terms)
    is_plain = not others and len(factors) == abs(scale) == 1
    return is_small and is_plain and _is_bounded(factors[0], changing)


def _is_bounded(atom: Atom, changing: Collection[Symbol]) -> bool:
    if not isinstance(atom, Applied):
        return True
    values = atom.arguments[1:] if atom.function == "if" else atom.arguments
    return atom.function in _NO_LARGER and all(
        _grows_slowly(n, changing) for n in values
    )
