"""The one table of samples. It drives the tests of values, dtypes, symbolic sizes, empty tensors and derivatives."""

import numpy as np

import secant as sc
from tests.ops.sample import ANY, FLOAT, INTEGER, NUMERIC, ORDERED, REAL, Argument, sample
from tests.ops.samples_linalg import LINEAR_ALGEBRA
from tests.ops.samples_scipy import NUMPY, SCIPY
from tests.ops.samples_special import RANDOM, SPECIAL
from tests.ops.samples_standard import STANDARD
from tests.ops.samples_tfjs import TFJS, UNSAMPLED

POSITIVE = Argument("ab", 0.6, 4)
DIVISOR = Argument("b", 0.6, 2)
WITHIN_ONE = Argument("ab", -0.9, 0.9)
INEXACT = (*FLOAT, sc.complex64)


def indices(shape, low=-2, dtype=sc.int64):
    """In range at every size that a dynamic dimension takes."""
    return Argument(shape, low, 1, dtype)


def mask(shape):
    return Argument(shape, dtype=sc.bool)


def read(key, *arguments, **options):
    return sample("getitem", *arguments, call=lambda xp, x, *rest: x[key(*rest) if callable(key) else key], **options)


def write(key, *arguments, **options):
    """The arguments are x, the value, and what the key is made of."""

    def call(xp, x, value, *rest):
        x = x.copy()
        x[key(*rest) if callable(key) else key] = value
        return x

    return sample("setitem", *arguments, call=call, **options)


def each(ops, *arguments, **options):
    return [sample(op, *arguments, **options) for op in ops.split()]


ELEMENTWISE = [
    *each("add subtract multiply", "a1c", "bc", dtypes=NUMERIC),
    sample("divide", "ab", DIVISOR, dtypes=NUMERIC),
    *each("floor_divide remainder fmod", "ab", DIVISOR, dtypes=REAL),
    *each("floor_divide remainder fmod", "ab", Argument("b", -2, -0.6)),
    *each("maximum minimum", "ab", "b", dtypes=ORDERED),
    *each("hypot logaddexp atan2 copysign", "ab", "b", dtypes=REAL),
    sample("nextafter", "ab", "b"),
    sample("pow", POSITIVE, DIVISOR, dtypes=NUMERIC),
    sample("pow", "ab", call=lambda xp, x: [x**1, x**2, x**3, x**4, x**5, x**0], dtypes=NUMERIC),
    sample("pow", POSITIVE, call=lambda xp, x: [x**-1, x**0.5, 2**x]),
    *each("negative positive square abs sign real imag conj round", "ab", dtypes=NUMERIC),
    *each("floor ceil trunc", "ab", dtypes=REAL),
    *each("reciprocal sqrt rsqrt log log1p log2 log10", POSITIVE, dtypes=NUMERIC),
    *each("exp expm1 sin cos atan sinh cosh tanh asinh", "ab", dtypes=NUMERIC),
    *each("tan asin acos atanh", WITHIN_ONE, dtypes=INEXACT),
    sample("acosh", Argument("ab", 1.2, 4), dtypes=NUMERIC),
    *each("sigmoid erf", "ab", dtypes=REAL),
    sample("clip", "ab", min=-1, max=2, dtypes=REAL),
    sample("clip", "ab", max=0.5),
    sample("clip", "ab", "b", "a1", dtypes=REAL),
]

LOGIC = [
    *each("equal not_equal", "ab", "b", dtypes=ANY),
    *each("less less_equal greater greater_equal", "ab", "b", dtypes=ORDERED),
    *each("isclose allclose", "ab", "b", atol=1.25, dtypes=NUMERIC),
    *each("isnan isinf isfinite", "ab", dtypes=ANY),
    sample("signbit", "ab", dtypes=REAL),
    *each("logical_and logical_or logical_xor", "ab", "b", dtypes=(sc.bool, sc.int32)),
    sample("logical_not", "ab", dtypes=(sc.bool, sc.int32)),
    *each("bitwise_and bitwise_or bitwise_xor", "ab", "b", dtypes=(*INTEGER, sc.bool)),
    sample("bitwise_invert", "ab", dtypes=(*INTEGER, sc.bool)),
    *each("bitwise_left_shift bitwise_right_shift", Argument("ab", -99, 99), Argument("b", 0, 6), dtypes=INTEGER),
    sample("where", mask("a1"), "ab", "b", dtypes=ANY),
    sample("where", "ab", call=lambda xp, x: xp.where(x > 0, x, 0.5)),
]

CREATION = [
    *each("asarray copy zeros_like ones_like empty_like", "ab", dtypes=ANY),
    sample("asarray", "a", "a", call=lambda xp, x, y: xp.asarray([x, y])),
    sample("to_device", "ab", call=lambda xp, x: xp.to_device(x, x.device)),
    sample("stop_gradient", "ab", differentiable=False),
    sample("astype", "ab", call=lambda xp, x: xp.astype(x, np.int16), dtypes=ORDERED),
    sample("astype", "ab", call=lambda xp, x: xp.astype(x, np.complex128), dtypes=ANY, gives=sc.complex128),
    sample("zeros", "ab", call=lambda xp, x: xp.zeros(x.shape, device=x.device)),
    sample("ones", "ab", call=lambda xp, x: xp.ones((2, x.size), dtype=np.int8, device=x.device)),
    sample("empty", "a", call=lambda xp, x: xp.empty(x.shape[0], device=x.device)),
    sample("full", "ab", call=lambda xp, x: xp.full(x.shape, x.shape[0], device=x.device)),
    sample("full", "ab", "", call=lambda xp, x, number: xp.full(x.shape, number)),
    sample("full_like", "ab", fill_value=2, dtypes=ANY),
    sample("arange", "a", call=lambda xp, x: xp.arange(x.size, device=x.device)),
    sample("arange", "a", call=lambda xp, x: xp.arange(x.size * 5, -3, -2, dtype=np.int16, device=x.device)),
    sample("arange", "a", call=lambda xp, x: xp.arange(1.0, 3 * x.size, device=x.device)),
    sample("arange", "a", call=lambda xp, x: xp.arange(0.5, 2, 0.2, device=x.device)),
    sample("linspace", "a", "", "", call=lambda xp, x, start, stop: xp.linspace(start, stop, x.size), dtypes=NUMERIC),
    sample("linspace", "a", call=lambda xp, x: xp.linspace(-1, 2, x.size, endpoint=False, device=x.device)),
    sample("eye", "ab", call=lambda xp, x: xp.eye(*x.shape, k=1, device=x.device)),
    *each("tril triu", "abc", dtypes=ANY),
    *each("tril triu", "ab", k=-1),
]

MANIPULATION = [
    sample("reshape", "abc", call=lambda xp, x: xp.reshape(x, (x.shape[1], -1)), dtypes=ANY),
    sample("reshape", "ab4", call=lambda xp, x: x.reshape(-1, 2, x.shape[0])),
    *each("ravel flatten transpose matrix_transpose flip", "abc"),
    sample("flatten", "abcd", start_axis=1, end_axis=-2),
    sample("expand_dims", "ab", axis=(0, -1)),
    sample("squeeze", "1a1b"),
    sample("squeeze", "1a1b", axis=-2),
    sample("broadcast_to", "a1", "cab", call=lambda xp, x, like: xp.broadcast_to(x, like.shape), dtypes=ANY),
    sample("broadcast_arrays", "a1", "b", ""),
    sample("permute_dims", "abc", axes=(2, 0, -2), dtypes=ANY),
    sample("transpose", "abc", call=lambda xp, x: x.transpose(1, 0, 2)),
    sample("moveaxis", "abcd", source=(0, -1), destination=(2, 0)),
    sample("swapaxes", "abc", axis1=0, axis2=-1),
    sample("concat", "ab", "ac", "a1", call=lambda xp, *parts: xp.concat(parts, axis=1), dtypes=ANY),
    sample("concat", "ab", "c", call=lambda xp, *parts: xp.concat(parts, axis=None)),
    sample("stack", "ab", "ab", call=lambda xp, *parts: xp.stack(parts, axis=-2)),
    sample("unstack", "a3", axis=1),
    sample("unstack", "ab", traces=2),
    sample("split", "ah", indices_or_sections=[1, -2], axis=1),
    sample("split", "a4", call=lambda xp, x: xp.split(x.ravel(), 2)),
    sample("flip", "abc", axis=(0, -1), dtypes=ANY),
    sample("roll", "ab", shift=4, dtypes=ANY),
    sample("roll", "ab", shift=(-1, 9), axis=(0, 1)),
    sample("tile", "ab", call=lambda xp, x: xp.tile(x, (2, 1, x.shape[0])), dtypes=ANY),
    sample("repeat", "ab", repeats=2),
    sample("repeat", "ab", call=lambda xp, x: xp.repeat(x, x.shape[1], axis=0)),
    sample("repeat", "a3", repeats=[2, 0, 1], axis=1),
    sample("pad", "ab", pad_width=((1, 2), (0, 3)), constant_values=1, dtypes=ANY),
    sample("pad", "ab", pad_width=1, constant_values=((1, 2), (3, 4))),
    sample("pad", "ab", "", call=lambda xp, x, number: xp.pad(x, (0, x.shape[0]), constant_values=number)),
    *[sample("pad", "ab1", pad_width=(7, 2), mode=mode) for mode in ("reflect", "symmetric", "edge", "wrap")],
]

INDEXING = [
    read(np.s_[1, ::-1], "ab", dtypes=ANY),
    read(np.s_[None, ..., -1], "abc"),
    read(np.s_[1:, :-1, None, 1::2], "bch"),
    read(np.s_[:512, -2:0:-2], "aw"),
    read(np.s_[:4], "b", traces=2),  # whether the clamp acts depends on the size
    read(lambda like: np.s_[: like.shape[0]], "9b", "a"),
    read(lambda i: i, "ab", indices("cd"), dtypes=ANY),
    read(lambda i: np.s_[1:, i], "ba", indices("", dtype=sc.int8)),
    read(lambda i, j: np.s_[:, i, j], "abc", indices("d1"), indices("h")),
    read(lambda i, j: np.s_[i, ::-1, j], "abc", indices("d"), indices("d")),
    read(lambda i: np.s_[0, :, i], "abc", indices("d")),
    read(np.s_[:, np.array([True, False, True])], "a3"),
    write(np.s_[1, ::-1], "ab", "b", dtypes=ANY),
    write(np.s_[..., 1::2], "ah", ""),
    write(np.s_[...], "ab", "11b"),
    write(lambda i: i, "ab", "db", indices("d"), dtypes=ANY),
    write(lambda i, j: np.s_[i, 1:, j], "abc", "d1", indices("d"), indices("d")),
    write(lambda chosen: chosen, "abc", "", mask("ab"), dtypes=ANY),
    write(lambda chosen: np.s_[0, chosen, 1:], "abc", "", mask("b")),
    write(np.array([True, False, True]), "3a", "2a"),
    sample("take", "abc", indices("d", dtype=sc.int32), axis=1, dtypes=ANY),
    sample("take", "ab", indices("cd", 0, sc.uint8)),
    sample("take_along_axis", "abc", indices("ad1"), axis=1, dtypes=ANY),
    sample("take_along_axis", "1b", indices("ad"), axis=-1),
]

REDUCTIONS = [
    *each("sum prod any all count_nonzero", "abc", axis=1, dtypes=ANY),
    *each("mean var std", "abc", axis=-1, dtypes=NUMERIC),
    *each("max min argmax argmin", "abc", axis=1, dtypes=ORDERED),
    sample("logsumexp", "abc", axis=1, dtypes=REAL),
    *each("sum prod mean var max all logsumexp", Argument("abc", 0.5, 1.5), axis=(2, 0), keepdims=True),
    *each("sum prod mean std min any argmax", Argument("ab", 0.5, 1.5)),
    *each("sum prod max any", "ab", axis=()),
    *each("sum max argmin", ""),
    sample("argmin", "ab", keepdims=True),
    sample("sum", "ab", dtype=np.int8, dtypes=INTEGER),
    *each("var std", "ah", axis=1, correction=1),
    *each("cumulative_sum cumulative_prod", "abc", axis=1, dtypes=ANY),
    *each("cumulative_sum cumulative_prod", "a", include_initial=True),
]

PRODUCTS = [
    sample("matmul", "ab", "bc", dtypes=NUMERIC),
    *[sample("matmul", *shapes) for shapes in [("d1ab", "hbc"), ("dab", "bc"), ("b", "dbc"), ("dab", "b"), ("a", "a")]],
    sample("vecdot", "abc", "b1", axis=-2, dtypes=NUMERIC),
    sample("tensordot", "abc", "bcd", dtypes=NUMERIC),
    sample("tensordot", "abc", "cda", axes=([2, 0], [0, -1])),
    sample("tensordot", "a", "bc", axes=0),
    sample("outer", "a", "bc", dtypes=NUMERIC),
]

ACTIVATIONS = [
    *each("relu leaky_relu elu selu gelu silu softplus hardsigmoid hardswish", Argument("ad", -5, 5), dtypes=REAL),
    sample("leaky_relu", "ab", negative_slope=1.5),
    sample("elu", "ab", alpha=0.5),
    sample("gelu", "ab", approximate="tanh", dtypes=FLOAT),
    sample("softplus", "ab", beta=2.0, threshold=3.0),
    sample("prelu", "abc", "b", dtypes=FLOAT),
    sample("prelu", "ab", "1"),
    *each("softmax log_softmax", "ab", dtypes=REAL),
    *each("softmax log_softmax", "abc", axis=1),
]

LAYERS = [
    sample("linear", "dab", "cb", "c", dtypes=NUMERIC),
    sample("linear", "b", "cb"),
    sample("embedding", indices("cd", low=0), "ab", dtypes=FLOAT),
    sample(
        "layer_norm", "ad", "d", "d", call=lambda xp, x, *rest: xp.nn.layer_norm(x, x.shape[1], *rest), dtypes=FLOAT
    ),
    sample("layer_norm", "abc", call=lambda xp, x: xp.nn.layer_norm(x, x.shape[1:], eps=0.5)),
    sample("rms_norm", "ad", "d", call=lambda xp, x, w: xp.nn.rms_norm(x, x.shape[1], w, 1e-3), dtypes=FLOAT),
    sample("rms_norm", "abc", call=lambda xp, x: xp.nn.rms_norm(x, x.shape[1:], eps=0.5)),
    sample("batch_norm", "abcd", "b", DIVISOR, "b", "b", dtypes=FLOAT),
    sample("batch_norm", "ab", "b", DIVISOR, eps=0.5),
    # A filter of another window is another algorithm, so it has a trace of its own.
    sample(
        "conv", "abhw", "cbk2", "c", stride=(2, 1), padding=[(1, 0), (2, 3)], dilation=(1, 2), dtypes=NUMERIC, traces=2
    ),
    sample("conv", "abw", "cb3", call=lambda xp, x, w: xp.nn.conv(x, w, padding=[(x.shape[0], 1)])),
    sample("conv1d", "a4w", "623", "6", stride=3, groups=2),
    sample("conv1d", "bw", "cb4", padding="same", dilation=3),
    sample("conv2d", "a3hw", "3133", padding=1, groups=3),
    sample("conv2d", "abhw", "cb11", stride=2),
    sample("conv3d", "abc43", "2b221", padding=(0, 1, 1)),
    sample("conv_transpose", "abcd", "b2k2", "2", stride=(2, 3), padding=[(1, 0), (-1, -2)], dtypes=NUMERIC, traces=2),
    sample("conv_transpose1d", "a4d", "432", "6", stride=2, output_padding=2, groups=2, dilation=3),
    sample("conv_transpose2d", "abcd", "b233", stride=2, padding=1, output_padding=1),
    sample("conv_transpose3d", "bc23", "b2212", stride=2),
    sample("max_pool", "abhw", kernel_size=(3, 2), stride=2, padding=[(1, 0), (0, 1)], dilation=(1, 2), dtypes=REAL),
    sample("max_pool1d", "abw", kernel_size=2, padding=1, ceil_mode=True),
    sample("max_pool2d", "abhw", kernel_size=3, stride=2, ceil_mode=True),
    sample("max_pool3d", "ahw4", kernel_size=2),
    sample("avg_pool", "abhw", kernel_size=(3, 2), stride=2, padding=[(1, 0), (0, 1)], dilation=(1, 2), dtypes=FLOAT),
    sample("avg_pool1d", "abw", kernel_size=3, stride=2, padding=1, ceil_mode=True),
    sample("avg_pool2d", "abhw", kernel_size=3, stride=2, padding=1, ceil_mode=True, count_include_pad=False),
    sample("avg_pool3d", "ahw4", kernel_size=2),
]

SAMPLES = [*ELEMENTWISE, *LOGIC, *CREATION, *MANIPULATION, *INDEXING, *REDUCTIONS, *PRODUCTS, *ACTIVATIONS, *LAYERS]
SAMPLES += STANDARD
SAMPLES += SPECIAL
SAMPLES += TFJS
SAMPLES += LINEAR_ALGEBRA
SAMPLES += NUMPY + SCIPY

# The ops that give no tensor. test_dtypes.py has their tests.
WITHOUT_TENSORS = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}
WITHOUT_TENSORS |= UNSAMPLED
WITHOUT_TENSORS |= RANDOM
