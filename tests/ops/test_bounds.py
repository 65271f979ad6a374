import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tf2torch.ir.bounds import never_negative
from tf2torch.ir.symbols import Symbol, maximum, minimum, substitute, unknown

H, W = Symbol("H"), Symbol("W")


def combined(numbers):
    functions = st.sampled_from(
        [operator.add, operator.sub, operator.mul, maximum, minimum]
    )
    return st.builds(lambda f, a, b: f(a, b), functions, numbers, numbers) | st.builds(
        operator.floordiv, numbers, st.integers(2, 4)
    )


sizes = st.recursive(
    st.sampled_from([H.expr, W.expr]) | st.integers(-3, 3), combined, max_leaves=6
)


@settings(max_examples=300)
@given(sizes)
def test_what_is_proved_holds_at_every_size(size):
    if never_negative(size):
        for height, width in itertools.product(range(9), repeat=2):
            assert substitute(size, {H: height, W: width}) >= 0


def test_what_slices_need_is_proved():
    height = H.expr
    assert never_negative(height - height // 32 * 32)
    assert never_negative(height - minimum(height, 7))
    assert never_negative(maximum(0, height - 5))
    assert not never_negative(height - 1)
    assert not never_negative(unknown())
