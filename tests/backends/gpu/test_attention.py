"""The fused attention kernels, against the op's decomposition on the reference back end in float64."""

import ml_dtypes
import numpy as np
import pytest

import secant as sc
from secant.backends.gpu.kernels.attention import tiles
from secant.composites.attention import Operands, Options, fused_attention
from secant.tensor import wrap
from tests.backends.gpu.checks import RNG, floats
from tests.ops.checks import assert_close, widest


def operands(queries, keys, heads=2, kv_heads=2, widths=(8, 12), dtype=np.float32, **optional):
    shapes = (2, heads, queries, widths[0]), (2, kv_heads, keys, widths[0]), (2, kv_heads, keys, widths[1])
    x = Operands(*(floats(*shape).astype(dtype) for shape in shapes), **optional)
    for sequence, length in enumerate(() if x.kv_lengths is None else x.kv_lengths.ravel()):
        x.key[sequence, :, max(length, 0) :] = x.value[sequence, :, max(length, 0) :] = np.nan
    return x


def per_sequence(*numbers):
    return np.array(numbers).reshape(-1, 1, 1, 1)


def mask_with_an_empty_row(queries, keys):
    mask = RNG.random((2, 1, queries, keys)) < 0.7
    mask[0, 0, 1] = False
    return mask


CAUSAL = Options(0.5, window=(None, 0))
CASES = {
    "plain": (operands(40, 70), Options(0.5)),
    "causal, grouped and live in part": (operands(35, 70, 6, kv_lengths=per_sequence(50, 20)), CAUSAL),
    "window, softcap and sinks": (
        operands(70, 75, sinks=floats(1, 2, 1, 1), query_start=per_sequence(0, -9)),
        Options(2.0, window=(20, 3), softcap=1.5),
    ),
    "mask and bias": (operands(33, 34, mask=mask_with_an_empty_row(33, 34), bias=floats(1, 2, 33, 34)), Options(0.5)),
    "finite fill": (operands(33, 34, mask=mask_with_an_empty_row(33, 34)), Options(0.5, mask_fill=-1e9)),
    "bias after mask": (
        operands(33, 34, mask=mask_with_an_empty_row(33, 34), bias=floats(1, 2, 33, 34)),
        Options(0.5, mask_fill=-2.0, bias_after_mask=True),
    ),
    "wide odd heads": (operands(17, 18, widths=(37, 131)), Options(0.2)),
    "decoding": (operands(1, 300, 8, widths=(72, 72), dtype=np.float16, kv_lengths=per_sequence(290, 0)), CAUSAL),
    "few keys": (operands(20, 3, widths=(5, 3), bias=floats(2, 1, 1, 3)), Options(0.5)),
}


def attend(x, options, with_gradients):
    """A function of the flat operands, which gives the three results and perhaps the gradients of the first."""

    def results(*tensors):
        values = Operands(**dict(zip(x.given, (tensor.value for tensor in tensors))))
        return list(map(wrap, fused_attention(values, options)))

    def with_pullback(*tensors):
        output, pull = sc.vjp(lambda *qkv: results(*qkv, *tensors[3:])[0], *tensors[:3])
        return [output, *pull(output)]

    return with_pullback if with_gradients else results


def lowest_as_infinity(tensor):
    """The peak of an empty row is the lowest number of its own dtype."""
    array = np.asarray(tensor)
    return np.where(array == ml_dtypes.finfo(array.dtype).min, -np.inf, array)


def check(device, x, options, with_gradients, tolerance=5e-6):
    function = attend(x, options, with_gradients)
    with sc.profile() as profile:
        found = sc.jit(function)(*(sc.asarray(array, device=device) for array in x.flat))
    for actual, expected in zip(found, function(*(sc.asarray(widest(array), device="reference") for array in x.flat))):
        assert_close(lowest_as_infinity(actual), lowest_as_infinity(expected), tolerance)
    assert "cpu" not in {kernel.where for kernel in profile.kernels}
    return {kernel.name for kernel in profile.kernels if kernel.where == device}


@pytest.mark.parametrize("case", CASES)
def test_the_forward_pass_is_fused(gpu, case):
    assert check(gpu, *CASES[case], with_gradients=False) == {"attention"}


@pytest.mark.parametrize("case", list(CASES)[:-2])
def test_the_backward_pass_is_fused(gpu, case):
    names = check(gpu, *CASES[case], with_gradients=True)
    assert "attention_backward" in names and not any("matmul" in name for name in names)


def test_long_sequences_are_split_and_combined(gpu, monkeypatch):
    monkeypatch.setattr(tiles, "MOST_ITERATIONS", 200)
    check(gpu, *CASES["causal, grouped and live in part"], with_gradients=True)


def test_an_empty_row_is_nan_if_the_options_say_so(gpu):
    x, _ = CASES["finite fill"]
    check(gpu, x, Options(0.5, zero_empty_rows=False), with_gradients=False)
