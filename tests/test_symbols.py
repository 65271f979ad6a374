"""Symbolic sizes simplify without changing their value."""

import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tf2torch.ir.symbols import Symbol, ceil_divide, maximum, minimum, substitute

H, W = Symbol("H"), Symbol("W")
OPERATORS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    maximum,
    minimum,
]
trees = st.recursive(
    st.sampled_from([H, W]) | st.integers(-5, 9),
    lambda inner: st.tuples(st.sampled_from(OPERATORS), inner, inner),
    max_leaves=8,
)


def evaluate(tree, values):
    if isinstance(tree, tuple):
        return tree[0](evaluate(tree[1], values), evaluate(tree[2], values))
    return values.get(tree, tree)


@settings(max_examples=500)
@given(trees, st.integers(-9, 40), st.integers(0, 40))
def test_simplifying_keeps_the_value(tree, height, width):
    values = {H: height, W: width}
    try:
        expected = evaluate(tree, values)
    except ZeroDivisionError:
        assume(False)
    assert substitute(evaluate(tree, {H: H.expr, W: W.expr}), values) == expected


def test_equal_sizes_are_recognised():
    h, w = H.expr, W.expr
    assert ceil_divide(ceil_divide(h, 2), 2) == ceil_divide(h, 4)
    assert ceil_divide(h * 2, 2) == h
    assert (h - 1) * (w + 2) * 3 // (w + 2) == 3 * h - 3
