import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import secant as sc
from secant.base.sizes import Scope, exact_quotient, must_equal, same
from secant.transforms.shape_guards import matcher

ARITHMETIC = (operator.add, operator.sub, operator.mul)
leaves = st.sampled_from(["a", "b"]) | st.integers(-9, 9)
divisors = st.sampled_from(["a", "b", 1, 2, 3, 4, 6, 32, -2])
expressions = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(ARITHMETIC), inner, inner)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, divisors)
    ),
    max_leaves=8,
)
sizes = st.tuples(st.integers(2, 70), st.integers(2, 70))


def evaluate(expression, a, b):
    if isinstance(expression, tuple):
        return expression[0](evaluate(expression[1], a, b), evaluate(expression[2], a, b))
    return {"a": a, "b": b}.get(expression, expression)


def admits(scope, values):
    return matcher([scope.dynamic_dims], scope).bound()([values]) == values


def dynamic_dims(*hints):
    scope = Scope()
    return scope, *(scope.dynamic_dim(name, hint) for name, hint in zip("ab", hints))


@settings(derandomize=True, max_examples=400, deadline=None)
@given(expressions, sizes, sizes)
def test_symbolic_arithmetic_is_integer_arithmetic_at_every_size(expression, traced, later):
    scope, a, b = dynamic_dims(*traced)
    assert scope.assign(later)(evaluate(expression, a, b)) == evaluate(expression, *later)
    assert not scope.guards


@settings(derandomize=True, max_examples=400, deadline=None)
@given(expressions, st.sampled_from([operator.eq, operator.ne, operator.lt, operator.ge, operator.gt]), sizes, sizes)
def test_guards_admit_exactly_the_sizes_that_give_the_same_answer(expression, relation, traced, later):
    scope, a, b = dynamic_dims(*traced)
    answer = relation(evaluate(expression, a, b), 3)
    assert answer == relation(evaluate(expression, *traced), 3)
    assert admits(scope, later) == (answer == relation(evaluate(expression, *later), 3))


def test_equal_expressions_have_one_spelling():
    _, a, b = dynamic_dims(64, 48)
    assert (a + 1) // 2 // 2 is (a + 1) // 4
    assert (2 * a + 2) // 2 is a + 1
    assert exact_quotient((a + 1) * b * 6, 2 * (a + 1)) is 3 * b
    assert exact_quotient(a + 1, b) is None


def test_same_never_guards_but_learns_from_guards():
    scope, a, b = dynamic_dims(5, 5)
    assert not same(a, b) and not scope.guards
    assert must_equal(a, b) and same(b, a)
    assert admits(scope, (7, 7)) and not admits(scope, (7, 8))


@pytest.mark.parametrize("read", [int, float, hash, range, lambda n: n in {5}, lambda n: n**0.5, lambda n: n / 2])
def test_python_that_needs_the_number_fixes_it(read):
    scope, a = dynamic_dims(5)
    assert read(a) == read(5)
    assert admits(scope, (5,)) and not admits(scope, (6,))


@pytest.mark.parametrize("read", [operator.invert, math.trunc, lambda n: pow(n, 2, 7)])
def test_what_works_on_a_fixed_size_works_once_it_is_free(read):
    function = sc.jit(lambda x: x[0] * read(x.shape[0]))
    assert [function(sc.ones(n)).item() for n in (3, 5, 6)] == [read(n) for n in (3, 5, 6)]


def test_a_size_cannot_be_read_after_its_trace():
    scope, a = dynamic_dims(5)
    scope.is_open = False
    with pytest.raises(sc.TraceError, match="trace that has ended"):
        int(a)
