"""Every op against the oracle, by the table of samples."""

import collections
import functools

import numpy as np
import pytest

import secant as sc
from secant.core.registry import gradients, transposes
from secant.primitives.elementwise import chain, tan
from secant.primitives.movement import stop_gradient
from secant.tensor import functions
from secant.transforms.jit import Jitted
from tests.ops.checks import as_list, assert_close, check_derivatives, check_values, expected_of, is_inexact, widest
from tests.ops.sample import OTHER_SIZES, SIZES
from tests.ops.samples import SAMPLES, WITHOUT_TENSORS

_seen = collections.Counter()
NAMED = {}
for _sample in SAMPLES:
    NAMED[f"{_sample.op}{_seen[_sample.op] or ''}"] = _sample
    _seen[_sample.op] += 1


def over(dtypes_of):
    """Parametrize a test over the samples, and for each over some of its dtypes."""
    cases = {f"{name}-{dtype}": (sample, dtype) for name, sample in NAMED.items() for dtype in dtypes_of(sample)}
    return pytest.mark.parametrize(("sample", "dtype"), cases.values(), ids=cases)


def on_secant(sample):
    return functools.partial(sample.call, sc)


def test_every_public_op_has_a_sample():
    assert set(functions) - WITHOUT_TENSORS == {sample.op for sample in SAMPLES}


def test_every_op_is_exported_and_has_an_example():
    for name, function in functions.items():
        assert ">>>" in function.__doc__, name
        *namespace, short = name.split(".")
        homes = [getattr(sc, part) for part in namespace] or [sc, sc.nn]
        assert name in ("getitem", "setitem") or function in [getattr(home, short, None) for home in homes], name


@over(lambda sample: sample.dtypes[:1])
def test_values_op_by_op(sample, dtype, device):
    check_values(sample, on_secant(sample), sample.draw(dtype), dtype, device)


@over(lambda sample: sample.dtypes)
def test_values_compiled(sample, dtype, device):
    check_values(sample, sc.jit(on_secant(sample)), sample.draw(dtype), dtype, device)


@over(lambda sample: sample.dtypes[:1])
def test_one_trace_serves_other_sizes(sample, dtype, device):
    function = Jitted(on_secant(sample), dynamic_dims=sample.dynamic_dims)
    for sizes in (SIZES, OTHER_SIZES):
        check_values(sample, function, sample.draw(dtype, sizes), dtype, device)
    assert function.trace_count == sample.traces


@over(lambda sample: sample.dtypes[:1])
def test_sizes_of_zero_and_one(sample, dtype, device):
    """The result is the oracle's. If it refuses, so does secant."""
    letters = {letter for argument in sample.arguments for letter in argument.shape}
    for unusual in ({letter: size} for letter in "ab" if letter in letters for size in (0, 1)):
        arrays = sample.draw(dtype, SIZES | unusual)
        try:
            expected_of(sample, arrays)
        except (ValueError, IndexError):
            with pytest.raises(sc.SecantError):
                sample.call(sc, *(sc.asarray(array, device=device) for array in arrays))
                sc.synchronize(device)
        else:
            check_values(sample, on_secant(sample), arrays, dtype, device)


def differentiable_dtypes(sample):
    return [sc.float64, sc.complex128][: 1 + (sc.complex64 in sample.dtypes)] if sample.differentiable else []


@over(differentiable_dtypes)
def test_derivatives_op_by_op(sample, dtype):
    check_derivatives(sample, dtype, "reference", compiled=False)


@over(differentiable_dtypes)
def test_derivatives_compiled_with_dynamic_dims(sample, dtype, device):
    check_derivatives(sample, dtype, device, compiled=True)


@over(lambda sample: [sc.float32] if sample.differentiable and sc.float32 in sample.dtypes and sample.arguments else [])
def test_gradients_in_float32_on_a_gpu(gpu, sample, dtype):
    """It leaves float64 to the CPU, so the tests above never reach its kernels. They vouch for the reference's."""

    def gradients(*arguments):
        def total(*points):
            results = as_list(sample.call(sc, *(dict(zip(moving, points)).get(i, x) for i, x in enumerate(arguments))))
            return sum((sc.sum(sc.real(y * y + y)) for y in results if is_inexact(y)), 0 * sc.sum(sc.real(points[0])))

        return sc.grad(total, argnums=range(len(moving)))(*(arguments[i] for i in moving))

    arrays = sample.draw(dtype)
    if moving := [i for i, array in enumerate(arrays) if is_inexact(array)]:
        found = Jitted(gradients, dynamic_dims=sample.dynamic_dims)(*(sc.asarray(x, device=gpu) for x in arrays))
        expected = gradients(*(sc.asarray(widest(x), device="reference") for x in arrays))
        for actual, wanted in zip(found, expected, strict=True):
            assert_close(actual, wanted, 1e-4)


@pytest.mark.parametrize(
    ("registry", "name", "rule"),
    [
        (gradients, "tan", lambda x, dx: (tan(*x), chain(dx[0], 1.0001 + tan(*x) * tan(*x)))),
        (gradients, "tan", lambda x, dx: (tan(*x), chain(dx[0], stop_gradient(1 + tan(*x) * tan(*x))))),
        (transposes, "negative", lambda cotangent, x: [cotangent]),
    ],
    ids=["first derivative", "second derivative", "transpose"],
)
def test_a_planted_wrong_gradient_is_caught(monkeypatch, registry, name, rule):
    monkeypatch.setitem(registry, name, rule)
    with pytest.raises(AssertionError):
        check_derivatives(NAMED[name], np.dtype(np.float64), "reference", compiled=False)


@over(lambda sample: sample.dtypes[:1] if sample.arguments else [])
def test_batching(sample, dtype, device):
    """Against the op in a Python loop: with every argument mapped, and with each one alone."""
    first = sample.draw(dtype)
    lanes = [first, sample.draw(dtype, seed=1), first]
    places = range(len(first))
    for mapped in {tuple(places), *((place,) for place in places)}:
        arguments = [np.stack([lane[i] for lane in lanes]) if i in mapped else first[i] for i in places]
        function = sc.jit(sc.vmap(on_secant(sample), tuple(0 if i in mapped else None for i in places)))
        results = as_list(function(*(sc.asarray(array, device=device) for array in arguments)))
        for number, lane in enumerate(lanes):
            arrays = [lane[i] if i in mapped else first[i] for i in places]
            check_values(sample, lambda *_: [result[number] for result in results], arrays, dtype, device)  # noqa: B023
