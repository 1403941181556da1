"""The families of portable kernels, with the small examples by which each is checked."""

import numpy as np

from secant.backends.gpu import kernels
from secant.backends.gpu.families import Example, Family
from secant.base.dtypes import float16, float32, float64
from secant.composites.activations import softmax
from secant.composites.attention import Operands, Options, attention_backward, fused_attention
from secant.core.value import Value
from secant.primitives.convolution import Geometry, conv
from secant.primitives.elementwise import exp, sin
from secant.primitives.indexing import scatter, take
from secant.primitives.reductions import recurrence, reduce_max, reduce_sum
from secant.quantization.quantized import Quantized
from secant.quantization.scheme import Scheme


def _floats(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape).astype(float32) for shape in shapes]


def _indices(count: int, limit: int) -> np.ndarray:
    return np.arange(count, dtype=np.int64) ** 2 % limit


def _loops() -> list[Example]:
    def functions(x: Value) -> list[Value]:
        return [sin(x * 1e6) + exp(x), x.astype(float16).astype(float32), exp(x.astype(float64))]

    def reductions(x: Value, indices: Value) -> list[Value]:
        return [softmax(x, axis=1), reduce_sum(x, axes=(0,)), reduce_max(indices, axes=(0,)), take(x, indices, axis=0)]

    return [Example(functions, _floats((1028,))), Example(reductions, [*_floats((40, 300)), _indices(13, 40)])]


def _gemm() -> list[Example]:
    def weight_only(x: Value, *arrays: Value) -> Value:
        return Quantized(Scheme(8, "signed", 0, 0), arrays).times(x, transposed=True)

    codes, geometry = _indices(36 * 64, 251).astype(np.int8).reshape(36, 64), Geometry((1, 1), (1, 1), ((1, 1), (1, 1)))
    return [
        Example(lambda x, y: x @ y + 1, _floats((68, 40), (40, 36))),
        Example(lambda x, w: conv(x, w, geometry=geometry), _floats((1, 7, 6, 5), (3, 3, 5, 9))),
        *(Example(weight_only, [*_floats((rows, 64)), codes, *_floats((64,))]) for rows in (1, 20)),
    ]


def _scatter() -> list[Example]:
    def both(x: Value, updates: Value, indices: Value) -> list[Value]:
        return [scatter(x, indices, updates, axis=0, add=add) for add in (False, True)]

    return [Example(both, [*_floats((11, 2), (300, 2)), _indices(300, 11)])]


def _recurrence() -> list[Example]:
    return [Example(lambda *xs: recurrence(*xs, axis=1, reverse=False), _floats((2, 300), (2, 300)))]


def _attention() -> list[Example]:
    options = Options(0.25, window=(None, 0))

    def forward(*operands: Value) -> Value:
        return fused_attention(Operands(*operands), options)[0]

    def backward(d_output: Value, d_row: Value, *operands: Value) -> list[Value]:
        output, *statistics = fused_attention(Operands(*operands), options)
        gradients = attention_backward(d_output, d_row, *statistics, *operands, options=options, varying=options.given)
        return [output, *gradients]

    queries, keys = (1, 1, 20, 8), (1, 1, 24, 8)
    return [
        Example(backward, _floats(queries, (1, 1, 20, 1), queries, keys, keys)),
        *(Example(forward, _floats((1, 2, 1, 8), *[(1, 1, count, 8)] * 2)) for count in (3, 300)),
    ]


PORTABLE_FAMILIES = (
    Family("elementwise ops and reductions", _loops, modules=("secant.backends",)),  # all the others need these
    Family("matmul and convolution", _gemm, modules=(f"{kernels.__name__}.gemm", f"{kernels.__name__}.gemv")),
    Family("scatter", _scatter, modules=(f"{kernels.__name__}.scatter",)),
    Family("scans", _recurrence, modules=(f"{kernels.__name__}.recurrence",)),
    Family("attention", _attention, modules=(f"{kernels.__name__}.attention",)),
)
