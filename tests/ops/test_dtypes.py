"""Promotion, the dtypes that scalars take, and the functions that answer questions about dtypes."""

import itertools
import operator

import numpy as np
import pytest

import secant as sc
from secant.base import dtypes
from tests.ops.checks import assert_exact


@pytest.mark.parametrize("kind", [dtypes.INTEGERS - {sc.uint64}, dtypes.UNSIGNED, dtypes.INEXACT - {sc.bfloat16}])
def test_within_a_kind_promotion_is_the_standards(kind):
    for first, second in itertools.product(kind, kind):
        x, y = (sc.ones(1, dtype, device="reference") for dtype in (first, second))
        assert (x + y).dtype == sc.result_type(x, second) == np.promote_types(first, second)
        assert sc.can_cast(first, second) == (np.promote_types(first, second) == second)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (sc.int64, sc.float16, sc.float16),
        (sc.bool, sc.float32, sc.float32),
        (sc.bool, sc.uint8, sc.uint8),
        (sc.float16, sc.bfloat16, sc.float32),
        (sc.int64, sc.complex64, sc.complex64),
    ],
)
def test_promotion_across_kinds(tensor, run, first, second, expected):
    assert_exact(run(operator.add, tensor([1], dtype=first), tensor([1], dtype=second)), [2], expected)


@pytest.mark.parametrize(
    ("dtype", "scalar", "expected"),
    [
        (sc.int8, 2, sc.int8),
        (sc.int8, 2.0, sc.float32),
        (sc.bool, 2, sc.int64),
        (sc.float16, 2.0, sc.float16),
        (sc.float64, 2, sc.float64),
        (sc.float64, 2j, sc.complex128),
        (sc.int32, 2j, sc.complex64),
        (sc.float32, np.float64(2), sc.float64),
    ],
)
def test_a_python_scalar_takes_the_dtype_that_it_meets(tensor, run, dtype, scalar, expected):
    assert_exact(run(operator.mul, scalar, tensor([1], dtype=dtype)), [scalar], expected)
    assert sc.result_type(dtype, scalar) == expected


def test_a_scalar_is_rounded_once(tensor, run):
    assert run(operator.mul, tensor(1, dtype=sc.float64), 0.1).item() == 0.1
    just_above_a_tie = 1 + 2**-11 + 2**-40  # float32 would make it the tie, which float16 then rounds down
    assert run(operator.mul, tensor(1, dtype=sc.float16), just_above_a_tie).item() == 1 + 2**-10


@pytest.mark.parametrize("use", [operator.add, sc.maximum, sc.full_like, lambda x, n: x.copy().__setitem__(0, n)])
@pytest.mark.parametrize(("dtype", "number"), [(sc.int8, 128), (sc.uint8, -1), (sc.int64, 2**63)])
def test_an_integer_that_does_not_fit_is_an_error(tensor, run, use, dtype, number):
    with pytest.raises(sc.IntegerOverflowError, match=str(number)):
        run(use, tensor([1], dtype=dtype), number)


def test_a_list_keeps_its_digits_beside_float64():
    x = sc.ones(1, sc.float64)
    for _ in range(12):  # past the point at which a call is cached
        assert (x * [0.1]).tolist() == [0.1] and sc.concat([x, (1e300,)]).tolist() == [1, 1e300]


def test_defaults(monkeypatch):
    assert [sc.asarray(x).dtype for x in (True, 1, 1.0, 1j)] == [sc.bool, sc.int64, sc.float32, sc.complex64]
    assert sc.sqrt(np.ones(1)).dtype == sc.float64
    monkeypatch.setattr(sc.config, "default_float", sc.float64)
    made = [sc.asarray(1.0), sc.zeros(1), sc.eye(1), sc.linspace(0, 1), sc.arange(1.0), sc.tan([1]), sc.mean([1])]
    assert {x.dtype for x in made} == {sc.float64}


@pytest.mark.parametrize("transform", [lambda power: power, sc.jit, sc.vmap], ids=["eager", "jit", "vmap"])
def test_an_integer_to_a_negative_power_is_an_error_unless_that_is_whole(transform):
    for power in (lambda n: 2**-n, lambda n: n**-1):
        with pytest.raises(sc.ArgumentError, match="negative power"):
            transform(power)(sc.arange(1, 4))
    assert transform(lambda n: (-1) ** -n)(sc.arange(3)).tolist() == [1, -1, 1]


def test_a_small_constant_power_is_multiplication():
    assert "pow" not in str(sc.trace(lambda x: x**2 + x**3.0, sc.ones(3)))
    assert (sc.asarray([3]) ** 2.0).dtype == sc.float32


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "max", "min", "any", "all", "argmax", "squeeze"])
def test_numpys_functions_accept_a_tensor(name):
    x = np.array([[1.0, 3.0]])
    assert_exact(getattr(np, name)(sc.asarray(x)), getattr(np, name)(x))


def test_limits():
    assert sc.finfo(sc.complex64) == (
        32,
        2**-23,
        float(np.finfo("f").max),
        float(np.finfo("f").min),
        2**-126,
        "float32",
    )
    assert sc.finfo(sc.ones(1, sc.bfloat16)).eps == 2**-7
    assert sc.iinfo(sc.uint64) == (64, 0, 2**64 - 1, sc.uint64)


def test_kinds():
    assert sc.isdtype(sc.uint8, ("real floating", "integral"))
    assert sc.isdtype(sc.int8, sc.int8)
    assert not sc.isdtype(sc.bool, "numeric")
    assert not sc.can_cast(sc.uint64, sc.int64)


def test_broadcast_shapes():
    assert sc.broadcast_shapes() == ()
    assert sc.broadcast_shapes((2, 1), 0, ()) == (2, 0)
