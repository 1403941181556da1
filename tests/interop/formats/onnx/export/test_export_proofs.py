"""What is proved of a size holds at every size that is tried."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from secant.base.sizes import larger, smaller
from secant.interop.formats.onnx.export.proofs import is_never_negative
from secant.interop.formats.onnx.export.sizes import FileScope

OPERATORS = st.sampled_from([operator.add, operator.sub, operator.mul, smaller, larger])
FORMULAS = st.recursive(
    st.sampled_from("nm") | st.integers(-9, 9),
    lambda parts: (
        st.tuples(OPERATORS, parts, parts)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), parts, st.sampled_from([2, 3, 7, "m"]))
    ),
    max_leaves=7,
)


def value(formula, **sizes):
    if isinstance(formula, tuple):
        return formula[0](*(value(part, **sizes) for part in formula[1:]))
    return sizes.get(formula, formula)


def traced(formula):
    scope = FileScope()
    return value(formula, n=scope.dynamic_dim("n", 12), m=scope.dynamic_dim("m", 12)), scope.minima


@settings(max_examples=150, deadline=None)
@given(FORMULAS)
def test_nothing_false_is_proved(formula):
    least = min(value(formula, n=n, m=m) for n, m in itertools.product(range(1, 15), repeat=2))
    size, minima = traced(formula)
    assert not is_never_negative(size - least - 1, minima)


def test_quotients_and_minima_are_seen_through():
    half = (operator.floordiv, "n", 2)
    for formula in [(operator.sub, "n", half), (operator.mod, "n", "m"), (operator.sub, "n", (smaller, half, "m"))]:
        assert is_never_negative(*traced(formula))
