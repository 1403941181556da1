"""Every op's sample is exported, run by ONNX Runtime at several sizes, and imported again."""

import numpy as np
import pytest

import secant as sc
from tests.interop.formats.onnx.export.running import assert_same
from tests.ops.checks import as_list
from tests.ops.sample import OTHER_SIZES, SIZES
from tests.ops.test_samples import NAMED

# They iterate until they converge, and ONNX has no op for that. Sample -> the primitive that the error names.
INEXPRESSIBLE = {
    f"linalg.{name}": primitive
    for primitive, names in {
        "eig": "eig",
        "eigvals": "eigvals",
        "eigh": "eigh eigh1",
        "eigvalsh": "eigvalsh",
        "svd": "svd svd1 svd2",
        "svdvals": "svdvals matrix_rank matrix_norm3 matrix_norm4 norm2",
        "pinv": "pinv pinv1 lstsq",
    }.items()
    for name in names.split()
} | dict.fromkeys(("polyfit", "polyfit1"), "pinv")

# What these do depends on a size, so they are refused while it is free.
NEED_FIXED_SIZES = {
    *("squeeze", "unstack1", "corrcoef", "linalg.qr1"),  # the shape or the number of the results
    *("conv", "conv_transpose"),  # the size of the window
    *("convolve", "convolve1", "correlate", "correlate1"),  # which of the two is the longer
}
DYNAMIC_DIMS = [SIZES, OTHER_SIZES, SIZES | {"a": 1}, SIZES | {"b": 1}, SIZES | dict.fromkeys("abcd", 1)]

# These have forms of their own for gradients, for float64, or for other dtypes that a runtime lacks.
LAYERS = "conv2d conv_transpose2d max_pool2d avg_pool2d layer_norm batch_norm gelu softmax matmul"
STRUCTURE = "pad take sort cumulative_prod max sum where getitem1 setitem1 fft.rfft fft.irfft1 linalg.solve"
FUNCTIONS = "tan asin acos atan sinh cosh asinh acosh atanh erf special.erfc special.gamma special.gammaln linalg.det"
EXACT = "add pow floor_divide remainder maximum where pad max matmul bitwise_right_shift multiply exp abs"


def real_parts(arrays):
    """A file's inputs and outputs cannot be complex."""
    return [part for x in arrays for part in ((x.real, x.imag) if x.dtype.kind == "c" else (x,))]


def on_real_parts(sample, dtype):
    kinds = [x.dtype.kind for x in sample.draw(dtype)]

    def function(*given):
        parts = iter(given)
        results = as_list(
            sample.call(sc, *(next(parts) + 1j * next(parts) if k == "c" else next(parts) for k in kinds))
        )
        return [part for y in results for part in ((sc.real(y), sc.imag(y)) if y.dtype.kind == "c" else (y,))]

    return function


def drawn(sample, dtype, sizes=SIZES):
    return [x.copy() for x in real_parts(sample.draw(dtype, sizes))]


def check(exported, name, dtype, function):
    sample = NAMED[name]
    specs = [
        sc.Spec([int(letter) if letter.isdigit() else letter for letter in argument.shape], part.dtype)
        for argument, x in zip(sample.arguments, sample.draw(dtype))
        for part in real_parts([x])
    ]
    if name in NEED_FIXED_SIZES:
        with pytest.raises(sc.TraceError, match="right at every size"):
            exported(function, *specs)
    file = exported(function, *(drawn(sample, dtype) if name in NEED_FIXED_SIZES else specs))
    for sizes in DYNAMIC_DIMS[:1] if name in NEED_FIXED_SIZES else DYNAMIC_DIMS:
        arrays = drawn(sample, dtype, sizes)
        try:
            expected = function(*(sc.asarray(x, device="reference") for x in arrays))
        except sc.SecantError:
            assert sizes not in DYNAMIC_DIMS[:2]
        else:
            assert_same(file(*arrays), expected)
    return file


@pytest.mark.parametrize("name", [name for name in NAMED if name not in INEXPRESSIBLE])
def test_a_sample_survives_export_and_import(exported, name):
    sample, dtype = NAMED[name], NAMED[name].dtypes[0]
    function, arrays = on_real_parts(sample, dtype), drawn(sample, dtype)
    file = check(exported, name, dtype, function)
    imported = sc.load(file.path, device="reference")(*arrays)
    assert_same(map(np.asarray, imported.values()), function(*(sc.asarray(x, device="reference") for x in arrays)))


@pytest.mark.parametrize("name", INEXPRESSIBLE)
def test_what_onnx_cannot_express_is_refused_by_name(exported, path, name):
    sample, dtype = NAMED[name], NAMED[name].dtypes[0]
    with pytest.raises(sc.UnsupportedError, match=rf"^export: {INEXPRESSIBLE[name]}\b"):
        exported(on_real_parts(sample, dtype), *drawn(sample, dtype))
    assert not path.exists()


@pytest.mark.parametrize("dtype", [sc.float32, sc.float64], ids=str)
@pytest.mark.parametrize("name", [*LAYERS.split(), *STRUCTURE.split()])
def test_a_gradient(exported, name, dtype):
    function = on_real_parts(NAMED[name], dtype)
    floats = [place for place, x in enumerate(drawn(NAMED[name], dtype)) if x.dtype.kind == "f"]
    check(exported, name, dtype, sc.grad(lambda *xs: sum(sc.sum(sc.sin(y)) for y in function(*xs)), argnums=floats))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, sc.float64) for name in (*LAYERS.split(), *FUNCTIONS.split())]
    + [(name, sc.float16) for name in LAYERS.split()]
    + [(name, dtype) for name in EXACT.split() for dtype in NAMED[name].dtypes[1:] if dtype != sc.bfloat16],
    ids=str,
)
def test_another_dtype(exported, name, dtype):
    check(exported, name, dtype, on_real_parts(NAMED[name], dtype))
