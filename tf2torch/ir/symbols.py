"""Python numbers that are known only at run time: sizes, the mode, loop counters.

An Expr is a polynomial with integer coefficients over atoms. Its form is canonical,
so `==` proves that two sizes are equal, and `!=` proves nothing.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias, cast
from weakref import WeakValueDictionary

_serials = itertools.count()


class Atom:
    """Compared by identity, and ordered by age so that printing is repeatable."""

    depth = 0
    symbols: frozenset[Symbol]

    def __init__(self) -> None:
        self.serial = next(_serials)

    def __lt__(self, other: Atom) -> bool:
        return self.serial < other.serial

    @property
    def expr(self) -> Expr:
        return Expr((((self,), 1),))


class Symbol(Atom):
    """A free number. Unless it is a Setting, some value of the graph defines it."""

    def __init__(self, name: str = "?") -> None:
        super().__init__()
        self.name = name
        self.symbols = frozenset([self])

    def __repr__(self) -> str:
        return self.name


class Setting(Symbol):
    """An attribute of the module: its mode, or an argument of its constructor."""

    def __init__(self, name: str, default: float) -> None:
        super().__init__(name)
        self.default = default


class Applied(Atom):
    """A function of FUNCTIONS. Make one with `apply`, which simplifies and interns."""

    def __init__(self, function: str, arguments: tuple[Number, ...]) -> None:
        super().__init__()
        self.function, self.arguments = function, arguments
        exprs = [a for a in arguments if isinstance(a, Expr)]
        self.depth = 1 + max(e.depth for e in exprs)
        self.symbols = frozenset().union(*(e.symbols for e in exprs))

    def __repr__(self) -> str:
        operands = (f"({a})" if " " in repr(a) else a for a in self.arguments)
        return FUNCTIONS[self.function][1].format(*operands)


Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    __slots__ = ("_hash", "depth", "symbols", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        atoms = [atom for monomial, _ in terms for atom in monomial]
        self.depth: int = max(atom.depth for atom in atoms)
        self.symbols: frozenset[Symbol] = frozenset().union(*(a.symbols for a in atoms))
        self._hash = hash(terms)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __repr__(self) -> str:
        terms = (m if m and c == 1 else (c, *m) for m, c in self.terms)
        return " + ".join("*".join(map(repr, factors)) for factors in terms).replace(
            "+ -", "- "
        )

    @property
    def atom(self) -> Atom | None:
        """The atom, where the expression is nothing more."""
        (monomial, coefficient), *others = self.terms
        return monomial[0] if not others and coefficient == len(monomial) == 1 else None

    def __add__(self, other: Dim) -> Dim:
        return _collect([*self.terms, *terms_of(other)])

    def __mul__(self, other: Dim) -> Dim:
        pairs = itertools.product(self.terms, terms_of(other))
        return _collect((tuple(sorted(m + n)), c * d) for (m, c), (n, d) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: int) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: int) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        return other - other // self * self


Dim: TypeAlias = int | Expr
Number: TypeAlias = int | float | bool | Expr
Shape: TypeAlias = tuple[Dim, ...]

TRAINING_SYMBOL = Setting("training", True)
TRAINING = TRAINING_SYMBOL.expr

# Each function's value, and its form in Python. Integer + - * are the polynomial's own.
FUNCTIONS: dict[str, tuple[Callable[..., Any], str]] = {
    "//": (operator.floordiv, "{} // {}"),
    "+": (operator.add, "{} + {}"),
    "-": (operator.sub, "{} - {}"),
    "*": (operator.mul, "{} * {}"),
    "/": (operator.truediv, "{} / {}"),
    "==": (operator.eq, "{} == {}"),
    "!=": (operator.ne, "{} != {}"),
    "<": (operator.lt, "{} < {}"),
    "<=": (operator.le, "{} <= {}"),
    ">": (operator.gt, "{} > {}"),
    ">=": (operator.ge, "{} >= {}"),
    "and": (lambda a, b: a and b, "{} and {}"),
    "or": (lambda a, b: a or b, "{} or {}"),
    "not": (operator.not_, "not {}"),
    "if": (lambda test, a, b: a if test else b, "{1} if {0} else {2}"),
    "max": (max, "max({}, {})"),
    "min": (min, "min({}, {})"),
    "abs": (abs, "abs({})"),
    "int": (int, "int({})"),
    "float": (float, "float({})"),
    "floor": (math.floor, "math.floor({})"),
    "ceil": (math.ceil, "math.ceil({})"),
    "slice_length": (
        lambda size, start, stop, step: len(range(size)[start:stop:step]),
        "len(range({})[{}:{}:{}])",
    ),
}
_applied: WeakValueDictionary[Any, Applied] = WeakValueDictionary()


def unknown() -> Expr:
    """A size that depends on the data."""
    return Symbol().expr


def terms_of(number: Dim) -> tuple[tuple[Monomial, int], ...]:
    return number.terms if isinstance(number, Expr) else (((), int(number)),)


def applied(number: Number, function: str) -> tuple[Number, ...] | None:
    """The arguments, where `number` is a call of `function`."""
    atom = number.atom if isinstance(number, Expr) else None
    return (
        atom.arguments
        if isinstance(atom, Applied) and atom.function == function
        else None
    )


def apply(function: str, *arguments: Any) -> Any:
    """`function(*arguments)`, computed now as far as the arguments allow."""
    if not any(isinstance(argument, Expr) for argument in arguments):
        return FUNCTIONS[function][0](*arguments)
    first, last = arguments[0], arguments[-1]
    if function == "if" and (not isinstance(first, Expr) or arguments[1] == last):
        return arguments[1] if first else last
    if function in ("and", "or") and not all(isinstance(a, Expr) for a in arguments):
        known, other = (last, first) if isinstance(first, Expr) else (first, last)
        return other if bool(known) == (function == "and") else known
    if function in ("==", "!=", "<", "<=", ">", ">=") and first == last:
        return FUNCTIONS[function][0](0, 0)
    if (plainer := _without_choice(function, arguments)) is not None:
        return plainer
    if function == "not" and (inner := applied(first, "not")):
        return inner[0]
    if function == "-" and (inner := applied(last, "-")) and inner[0] == first:
        return inner[1]
    key = (function, arguments, tuple(map(type, arguments)))
    return _applied.setdefault(key, Applied(function, arguments)).expr


def _without_choice(function: str, arguments: tuple[Any, ...]) -> Any:
    """Detectors cut to a length as `n if size > n else -1`, where -1 means all."""
    first, last = arguments[0], arguments[-1]
    if function == "==" and isinstance(last, int) and (choice := applied(first, "if")):
        test, taken, other = choice
        if isinstance(taken, int) and taken != last and other == last:
            return apply("not", test)
    if function != "if":
        return None
    if inner := applied(first, "not"):
        return apply("if", inner[0], last, arguments[1])
    if (choice := applied(arguments[1], "if")) and choice[0] == first:
        return apply("if", first, choice[1], last)
    is_limit = type(arguments[1]) is int and applied(first, ">") == (last, arguments[1])
    is_size = isinstance(last, Expr) and isinstance(last.atom, Symbol)
    return apply("min", last, arguments[1]) if is_limit and is_size else None


def maximum(a: Dim, b: Dim) -> Dim:
    gap = a - b
    larger: Dim = (a if gap >= 0 else b) if isinstance(gap, int) else apply("max", a, b)
    return larger


def minimum(a: Dim, b: Dim) -> Dim:
    gap = a - b
    smaller: Dim = (
        (b if gap >= 0 else a) if isinstance(gap, int) else apply("min", a, b)
    )
    return smaller


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def substitute(number: Number, values: Mapping[Symbol, Number]) -> Any:
    """`number` with some or all of its symbols replaced."""
    done: dict[Atom, Any] = {}

    def of_atom(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return values.get(atom, atom.expr)
        assert isinstance(atom, Applied)
        if atom not in done:
            arguments = [of_number(argument) for argument in atom.arguments]
            divides = atom.function == "//"
            done[atom] = (
                operator.floordiv(*arguments)
                if divides
                else apply(atom.function, *arguments)
            )
        return done[atom]

    def of_number(number: Number) -> Any:
        if not isinstance(number, Expr) or number.symbols.isdisjoint(values):
            return number
        if number.atom:
            return of_atom(number.atom)
        return sum(product(map(of_atom, m)) * c for m, c in number.terms)

    return of_number(number)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    sums: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    constant = sums.pop((), 0)
    kept = sorted(term for term in sums.items() if term[1])
    if not kept:
        return constant
    return Expr((*kept, ((), constant)) if constant else tuple(kept))


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if (exact := _exact_quotient(dividend, divisor)) is not None:
        return exact
    if not isinstance(divisor, int) or divisor <= 0:
        return cast(Dim, apply("//", dividend, divisor))
    terms = terms_of(dividend)
    whole = _collect((m, c // divisor) for m, c in terms if not m or c % divisor == 0)
    rest = dividend - whole * divisor
    if isinstance(rest, int):
        return whole
    common = math.gcd(divisor, *(c for m, c in rest.terms if m))
    if common > 1:
        return whole + _collect((m, c // common) for m, c in rest.terms) // (
            divisor // common
        )
    offset = dict(rest.terms).get((), 0)
    inner = applied(rest - offset, "//")
    if (
        inner
        and isinstance(inner[0], Expr)
        and isinstance(inner[1], int)
        and inner[1] > 0
    ):
        return whole + (inner[0] + offset * inner[1]) // (inner[1] * divisor)
    return whole + cast(Dim, apply("//", rest, divisor))


def _exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Long division, where it leaves no remainder."""
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by zero")

    def leading(number: Dim) -> tuple[Monomial, int]:
        return max(terms_of(number), key=lambda term: (len(term[0]), term[0][::-1]))

    factors, scale = leading(divisor)
    quotient: Dim = 0
    while dividend != 0:
        monomial, coefficient = leading(dividend)
        if coefficient % scale or any(
            monomial.count(a) < factors.count(a) for a in factors
        ):
            return None
        left = list(monomial)
        for atom in factors:
            left.remove(atom)
        step = _collect([(tuple(left), coefficient // scale)])
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient
