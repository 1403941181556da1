"""The cases that ONNX leaves undefined, or that a runtime would get wrong or trap on."""

import numpy as np
import pytest

import secant as sc
from secant.primitives.elementwise import pow as power
from secant.quantization.products import integer_matmul
from secant.tensor import wrap

SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3, 1e-8, -1e-8, 1e-30, 30, -100, 1e9, 1e30, -1e30, np.inf, -np.inf, np.nan]
UNARY = "sign rsqrt expm1 log1p log2 tan asin acos atan sinh cosh asinh acosh atanh erf trunc signbit isfinite argsort"
BINARY = "pow hypot floor_divide remainder maximum minimum logaddexp atan2 copysign nextafter"
ON_INTEGERS = "floor_divide remainder fmod maximum bitwise_left_shift bitwise_right_shift"


def compare(exported, functions, x, rtol=0):
    def together(x):
        return [function(x) for function in functions.values()]

    for name, found, wanted in zip(functions, exported(together, x)(x), together(sc.asarray(x, device="reference"))):
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=rtol, atol=1e-37, err_msg=name)
        else:
            np.testing.assert_array_equal(found, wanted, err_msg=name)


def of_each_pair(names):
    return {name: lambda x, name=name: getattr(sc, name)(x[:, None], x) for name in names.split()}


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 2e-6), (np.float64, 1e-13)])
def test_special_floats(exported, dtype, rtol):
    functions = {name: getattr(sc, name) for name in [*UNARY.split(), "max", "min", "argmax"]} | of_each_pair(BINARY)
    functions |= {str(to): lambda x, to=to: x.astype(to) for to in (sc.int32, sc.uint8, sc.int64, sc.uint64, sc.bool)}
    functions |= {"relu6": sc.nn.relu6, "erfc": sc.special.erfc, "gammaln": sc.special.gammaln}
    functions["gradient"] = sc.grad(lambda x: sc.sum(sc.where(x > 0, sc.sqrt(x), 0)))
    compare(exported, functions, np.array(SPECIAL, dtype), rtol)


@pytest.mark.parametrize(
    "step",
    [
        lambda x: x + 1e-300,
        lambda x: 1e-300 + x,
        lambda x: x - 1e-300,
        lambda x: 1e-300 - x,
        lambda x: x * (1 - 1e-9),
        lambda x: np.full((1, 1), 1 + 1e-9) * x,
        lambda x: x / (1 + 1e-9),
    ],
)
def test_a_float64_constant_that_float32_would_round_to_zero_or_one_is_kept(exported, step):
    x = np.array([0, 1e-150, 1, 3])
    (found,) = exported(lambda x: 2 * step(x * x), x)(x)
    np.testing.assert_array_equal(found, 2 * step(x * x), strict=True)


def test_a_float64_series_keeps_its_smallest_terms(exported):
    functions = {name: getattr(sc.special, name) for name in ("i0", "i1", "i0e", "i1e")}
    compare(exported, functions, np.array([-18.5, 0.5, 12, 18.9, 25]), rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64])
def test_extreme_integers(exported, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([0, 1, 2, 7, 63, high, high // 3, high // 2 + 2, low, *([-1, -2, -7] if low else [])], dtype)
    functions = {name: getattr(sc, name) for name in ("negative", "sum", "max", "sort", "cumulative_sum")}
    functions["pow"] = lambda x: wrap(power(x[:, None].value, x.value))  # as an ONNX model has it: sc.pow would raise
    compare(exported, functions | of_each_pair(ON_INTEGERS), x)


def test_bfloat16_is_computed_in_float32_and_rounded(exported):
    def f(x):
        x = x.astype(sc.bfloat16)
        y = sc.nn.softmax(sc.nn.gelu(x @ x.T) + sc.pad(x, ((0, 0), (0, 1)))).reshape(-1)[::2]
        return sc.where(y > 0.2, y, sc.max(y)).astype(sc.float32)

    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)
    np.testing.assert_allclose(exported(f, x)(x)[0], f(sc.asarray(x, device="reference")), rtol=2**-7)


def test_a_product_of_bytes_is_exact(exported):
    def f(*tensors):
        return wrap(integer_matmul(*(x.value for x in tensors)))

    x, y = np.full((3, 40), 255, np.uint8), np.tile(np.int8([127, -128]), (40, 1))
    zeros = np.array(1, np.uint8), np.int8([0, 5])
    file = exported(f, x, y, *zeros)
    assert "MatMulInteger" in file.ops
    np.testing.assert_array_equal(file(x, y, *zeros)[0], (x.astype(int) - 1) @ (y.astype(int) - zeros[1]))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32])
def test_integers_keep_their_rounding_and_wrap_round(exported, dtype):
    def f(x):
        return sc.roll(x, 1), sc.fmod(1, x), (1 // x) * (x + 3), sc.prod(x, dtype=dtype)

    file = exported(f, sc.Spec(("n",), dtype))
    file.check(np.array([3, 7, 101, 103, 107, 109, 5], dtype))
    file.check(np.array([1, 0, -1, 2]).astype(dtype))


@pytest.mark.parametrize(("step", "number"), [(sc.add, 1e-300), (sc.multiply, 1 - 1e-9), (sc.divide, 1 + 1e-9)])
def test_a_float64_weight_that_float32_would_round_to_zero_or_one_is_kept(exported, step, number):
    x, weight = np.array([0, 1e-150, 1, 3]), sc.asarray(np.array([number]))
    (found,) = exported(lambda x: 2 * step(x * x, weight), x)(x)
    np.testing.assert_array_equal(found, np.asarray(2 * step(x * x, number)), strict=True)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_a_product_of_integers_is_exact(exported, dtype):
    file = exported(lambda x: sc.prod(x, axis=1, dtype=dtype), sc.Spec(("m", "n"), dtype))
    for shape in [(2, 39), (2, 50), (1, 1), (2, 0)]:
        x = np.full(shape, 3, dtype)
        np.testing.assert_array_equal(file(x)[0], np.prod(x, axis=1, dtype=dtype), strict=True)
