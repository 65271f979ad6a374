"""What can be proved of a run-time number without knowing it."""

from __future__ import annotations

from tf2torch.ir.symbols import (
    Applied,
    Atom,
    Dim,
    Expr,
    Number,
    Setting,
    Symbol,
    terms_of,
)

MOST_STEPS = 4  # each step of a proof may double its work


def is_from_data(number: Number) -> bool:
    """Whether it depends on more than the inputs' sizes, and so may be 0 or less."""
    return isinstance(number, Expr) and any(s.name == "?" for s in number.symbols)


def may_be_zero(size: Dim) -> bool:
    """Whether an axis can be empty, where those of the model's inputs are not."""
    has_spare = dict(terms_of(size)).get((), 0) > 0
    return size == 0 or (is_from_data(size) and not has_spare)


def is_whole(number: Number) -> bool:
    """Whether it is an integer, even where TensorFlow holds it as a float."""
    if not isinstance(number, Expr):
        return float(number).is_integer()
    return all(_is_whole_atom(atom) for factors, _ in number.terms for atom in factors)


def _is_whole_atom(atom: Atom) -> bool:
    if not isinstance(atom, Applied):
        return _is_input_size(atom)
    if atom.function in ("max", "min"):
        return all(not isinstance(a, float) and is_whole(a) for a in atom.arguments)
    return atom.function in ("//", "int", "floor", "ceil", "slice_length")


def _is_input_size(atom: Atom) -> bool:
    return (
        isinstance(atom, Symbol) and not isinstance(atom, Setting) and atom.name != "?"
    )


def never_negative(number: Number, steps: int = MOST_STEPS) -> bool:
    """True only where it is certain."""
    if not isinstance(number, Expr):
        return number >= 0
    if not steps:
        return False
    if all(
        scale > 0 and all(_atom_never_negative(atom, steps - 1) for atom in factors)
        for factors, scale in number.terms
    ):
        return True
    for factors, scale in reversed(number.terms):
        if len(factors) == 1 and isinstance(atom := factors[0], Applied):
            return _holds_at_worst(number - atom.expr * scale, scale, atom, steps - 1)
    return False


def _atom_never_negative(atom: Atom, steps: int) -> bool:
    if not isinstance(atom, Applied):
        return _is_input_size(atom)
    known = (never_negative(argument, steps) for argument in atom.arguments)
    if atom.function in ("//", "/", "*", "+", "min", "int", "floor", "ceil"):
        return all(known)
    return (
        any(known)
        if atom.function == "max"
        else atom.function in ("abs", "slice_length")
    )


def _holds_at_worst(rest: Dim, scale: int, atom: Applied, steps: int) -> bool:
    """Whether `rest + scale * atom` is never negative, with a bound for the atom."""
    bounds = [a for a in atom.arguments if not isinstance(a, float)]
    if len(bounds) < len(atom.arguments):
        return False
    if atom.function == "//" and isinstance(divisor := bounds[1], int) and divisor > 0:
        multiple = bounds[0] if scale < 0 else bounds[0] - (divisor - 1)
        return never_negative(rest * divisor + multiple * scale, steps)
    if atom.function in ("max", "min") and is_whole(atom.expr):
        either = (atom.function == "max") == (scale > 0)
        cases = (never_negative(rest + bound * scale, steps) for bound in bounds)
        return any(cases) if either else all(cases)
    if atom.function == "slice_length":
        return never_negative(rest + bounds[0] * min(scale, 0), steps)
    return False
