"""The rest of NumPy's functions in `keras.ops`, and its scatters, slices and casts."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from secant import linalg, ops, special
from secant.base.dtypes import FLOATS, INTEGERS, bool_, extremes, int32, int64, promote
from secant.base.errors import ModelError, UnsupportedError
from secant.base.sizes import product
from secant.interop.common.checks import require
from secant.interop.common.scattering import numbered, written
from secant.interop.formats.keras.ops.common import floating, tensorflow_op
from secant.interop.formats.keras.ops.operations.common import (
    binary,
    operation,
    operations,
    sizes_in,
    tensor,
    tensor_like,
    unary,
)
from secant.tensor import Tensor

GCD_STEPS = 1.45  # for each bit. Euclid's algorithm is slowest on neighbouring Fibonacci numbers


def _narrow(indices: Tensor) -> Tensor:
    """Keras gives indices and counts in 32 bits."""
    return indices.astype(int32)


def _gcd(x: Any, y: Any) -> Tensor:
    a, b = (ops.abs(tensor(each)) for each in (x, y))
    for _ in range(math.ceil(GCD_STEPS * 8 * promote(a.dtype, b.dtype).itemsize)):
        a, b = ops.where(b == 0, a, b), ops.where(b == 0, b, a % b)
    return a


def _lcm(x: Any, y: Any) -> Tensor:
    return ops.abs(tensor(x) // ops.maximum(_gcd(x, y), 1) * tensor(y))


def divide_no_nan(x: Any, y: Any) -> Tensor:
    is_zero = tensor(y) == 0
    return ops.where(is_zero, 0, x / ops.where(is_zero, 1, y))


def _without_nan(x: Tensor, filler: float) -> Tensor:
    return ops.where(ops.isnan(x), filler, x) if x.dtype in FLOATS else x


def _register_search(name: str, search: Callable[..., Tensor], worst: float) -> None:
    def plain(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        return _narrow(search(x, axis=axis, keepdims=keepdims))

    def ignoring_nan(x: Tensor, axis: int | None = None, keepdims: bool = False) -> Tensor:
        is_empty = ops.all(ops.isnan(x), axis=axis, keepdims=keepdims)
        return ops.where(is_empty, -1, plain(_without_nan(x, worst), axis, keepdims))

    operations({f"ops.Arg{name}": plain, f"ops.Nanarg{name}": ignoring_nan})


def _register_running(name: str, function: Callable[..., Tensor], identity: int) -> None:
    def plain(x: Tensor, axis: int | None = None, dtype: Any = None) -> Tensor:
        x = tensor(x, dtype or (int32 if x.dtype == bool_ else None))
        return function(x, axis=axis).astype(x.dtype)

    operation(f"ops.Cum{name}", plain)
    operation(f"ops.Nancum{name}", lambda x, axis=None, dtype=None: plain(_without_nan(x, identity), axis, dtype))


def _register_reduction(name: str, function: Callable[..., Tensor]) -> None:
    def reduction(x: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        y = function(x, axis=axis, keepdims=keepdims)
        return _narrow(y) if y.dtype == int64 != x.dtype else y

    operation(f"ops.{name}", reduction)


def _register_quantile(name: str, function: Callable[..., Tensor], whole: int) -> None:
    def quantile(x: Tensor, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
        method = "linear" if name == "Quantile" else method  # Keras notes its method, but does not pass it on
        return function(
            floating(x), q / whole if isinstance(q, Tensor) else np.divide(q, whole), axis, keepdims, method=method
        )

    operation(f"ops.{name}", quantile)


def _cross(x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    """A vector of two elements lies in the plane, and two such give only the third element."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    pair = ops.moveaxis(tensor(x1), axisa, -1), ops.moveaxis(tensor(x2), axisb, -1)
    y = linalg.cross(*(ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in pair))
    return y[..., 2] if all(x.shape[-1] == 2 for x in pair) else ops.moveaxis(y, -1, axisc)


def _spaced(start: Any, stop: Any, num: int, endpoint: bool, dtype: Any, axis: int) -> tuple[Tensor, Tensor]:
    start, stop = ops.broadcast_arrays(floating(tensor(start, dtype)), floating(tensor(stop, dtype)))
    step = (stop - start) / max(num - endpoint, 1)
    counts = ops.arange(num, dtype=start.dtype).reshape([num, *[1] * start.ndim])
    return ops.moveaxis(ops.where(counts == max(num - endpoint, 1), stop, start + counts * step), 0, axis), step


def _linspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    y, step = _spaced(start, stop, num, endpoint, None, axis)
    y = tensor(ops.floor(y) if dtype and np.dtype(dtype) in INTEGERS else y, dtype)
    return [y, step] if retstep else y


def _logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10, dtype: Any = None, axis: int = 0
) -> Tensor:
    return tensor(base ** _spaced(start, stop, num, endpoint, None, axis)[0], dtype)


def _geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Tensor:
    start, stop = ops.broadcast_arrays(floating(tensor(start)), floating(tensor(stop)))
    sizes = ops.exp(_spaced(ops.log(ops.abs(start)), ops.log(ops.abs(stop)), num, endpoint, None, 0)[0])
    return tensor(ops.moveaxis(sizes * ops.sign(start), 0, axis), dtype)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    first, last = sizes_in((0, start) if stop is None else (start, stop))
    y = ops.arange(first, last, 1 if step is None else sizes_in(step))
    return tensor(y, dtype or (int32 if y.dtype == int64 else None))


def bincount(x: Tensor, weights: Any = None, minlength: int = 0, sparse: bool = False) -> Tensor:
    """A matrix is counted row by row."""
    length = max(sizes_in(ops.max(x)) + 1, minlength)
    return tensorflow_op("DenseBincount")(
        x, [length], ops.zeros(0, dtype=int32) if weights is None else tensor(weights)
    )


def _histogram(x: Tensor, bins: Any = 10, range: Any = None) -> list[Tensor]:
    counts, edges = ops.histogram(x, bins, range)
    return [counts.astype(edges.dtype), edges]


def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    for condition, choice in zip(reversed(condlist), reversed(choicelist), strict=True):
        default = ops.where(condition, choice, default)
    return default


def _vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    powers = ops.arange(x.shape[0] if N is None else N, dtype=x.dtype)
    return x[:, None] ** (powers if increasing else ops.flip(powers))


def _unique(
    x: Tensor,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> list[Tensor]:
    if axis is not None:
        raise UnsupportedError("unique along an axis is not supported.")
    options = {"size": size, "fill_value": fill_value or 0}
    values, firsts, inverse, counts = ops.unique(x, True, True, True, **options)
    if not sorted:  # in the order in which they first occur
        order = ops.argsort(ops.where(counts > 0, firsts, x.size))
        values, firsts, inverse, counts = values[order], firsts[order], ops.argsort(order)[inverse], counts[order]
    wanted = zip((firsts, inverse, counts), (return_index, return_inverse, return_counts))
    return [values, *(_narrow(y) for y, is_wanted in wanted if is_wanted)]


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    x, places = tensor(inputs), tensor(indices)
    outer, inner = x.shape[: places.shape[-1]], x.shape[places.shape[-1] :]
    rows = ops.ravel(tensorflow_op("GatherNd")(numbered(outer), places))
    values = tensor(updates, x.dtype).reshape([rows.size, *inner])
    return written(x.reshape([product(outer), *inner]), rows, values, reduction or "none").reshape(x.shape)


def _slice(inputs: Tensor, start_indices: Any, shape: Any) -> Tensor:
    if not isinstance(start_indices, Tensor) or -1 in shape:
        return tensorflow_op("Slice")(inputs, *(np.ravel(sizes_in(x)).tolist() for x in (start_indices, shape)))
    for axis, size in enumerate(shape):
        require(start_indices[axis] >= 0, "a slice starts before the tensor.")
        inputs = ops.take(inputs, start_indices[axis] + ops.arange(size), axis=axis)
    return inputs


def _slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    """As in XLA, a start is moved so that the update fits."""
    x, starts, new = tensor(inputs), tensor(start_indices), tensor(updates)
    lines = [ops.clip(starts[a], 0, x.shape[a] - size) + ops.arange(size) for a, size in enumerate(new.shape)]
    return ops.tensor_scatter_update(x, ops.stack(ops.meshgrid(*lines, indexing="ij"), axis=-1), new)


def saturate_cast(x: Tensor, dtype: Any) -> Tensor:
    target = ops.asarray(0).astype(dtype).dtype
    if target == bool_:
        return x > 0
    limits = ops.finfo(target) if target in FLOATS else ops.iinfo(target)
    if x.dtype in FLOATS and target in INTEGERS:  # the highest integer may not be one of these floats
        above = x >= float(limits.max)
        return ops.where(
            above, ops.asarray(limits.max, dtype=target), ops.where(above, 0, ops.maximum(x, limits.min)).astype(target)
        )
    low, high = extremes(x.dtype)
    return ops.clip(x, max(low, limits.min), min(high, limits.max)).astype(target)


def _view(x: Tensor, dtype: Any = None) -> Tensor:
    """As in NumPy, the last axis takes up a change of width."""
    target = ops.asarray(0).astype(dtype or x.dtype).dtype
    parts = target.itemsize // x.dtype.itemsize
    grouped = x.reshape([*x.shape[:-1], x.shape[-1] // parts, parts]) if parts > 1 else x
    y = tensorflow_op("Bitcast")(grouped, type=target)
    return y.reshape([*x.shape[:-1], product(y.shape[-2:])]) if y.ndim > x.ndim else y


def _rearrange(x: Tensor, pattern: str, **lengths: int) -> Tensor:
    """einops' notation, as in "b (h w) c -> b c h w"."""
    given, wanted = (
        [group.strip("()").split() for group in re.findall(r"\([^)]*\)|[^\s()]+", side)] for side in pattern.split("->")
    )
    sizes: dict[str, Any] = dict(lengths)
    for group, size in zip(given, x.shape, strict=True):
        if len(unknown := [name for name in group if name not in sizes]) > 1:
            raise ModelError(f"the pattern {pattern!r} needs the length of {unknown[0]!r}.")
        sizes |= {name: size // product(sizes[other] for other in group if other != name) for name in unknown}
    before, after = ([name for group in side for name in group] for side in (given, wanted))
    y = ops.permute_dims(x.reshape([sizes[name] for name in before]), list(map(before.index, after)))
    return y.reshape([product(sizes[name] for name in group) for group in wanted])


_register_search("max", ops.argmax, -math.inf)
_register_search("min", ops.argmin, math.inf)
_register_running("sum", ops.cumsum, 0)
_register_running("prod", ops.cumprod, 1)
_register_reduction("Nanprod", lambda x, **options: ops.prod(_without_nan(x, 1), **options))
for _name in ["Median", "Nanmax", "Nanmean", "Nanmedian", "Nanmin", "Nanstd", "Nansum", "Nanvar", "Ptp"]:
    _register_reduction(_name, getattr(ops, _name.lower()))
for _name, _whole in {"quantile": 1, "percentile": 100}.items():
    _register_quantile(_name.title(), ops.quantile, _whole)
    _register_quantile(f"Nan{_name}", ops.nanquantile, _whole)

_UNARY = """
    Angle Arccos Arccosh Arcsin Arcsinh Arctan Arctanh Conj Conjugate Copy Corrcoef Cov Deg2rad Exp2 Fliplr Flipud Imag
    Isfinite Isinf Isnan Isneginf Isposinf Log10 Log1p Log2 Rad2deg Ravel Real Signbit Trunc Dstack Hstack Vstack
"""
unary({f"ops.{name}": getattr(ops, name.lower()) for name in _UNARY.split()})
unary({f"ops.{name}": getattr(special, name.lower()) for name in ["Cbrt", "Erfc", "Erfinv", "I0", "Lgamma", "Sinc"]})
unary(
    {
        "ops.BitwiseInvert ops.BitwiseNot": ops.bitwise_invert,
        "ops.ColumnStack": ops.column_stack,
        "ops.Fabs": lambda x: ops.abs(floating(x)),
        "ops.Isreal": lambda x: ops.imag(x) == 0,
        "ops.Nonzero": lambda x: ops.unstack(_narrow(ops.argwhere(x).T)),
        "ops.ViewAsComplex": lambda x: ops.complex(x[..., 0], x[..., 1]),
        "ops.ViewAsReal": lambda x: ops.stack([ops.real(x), ops.imag(x)], axis=-1),
    }
)

_BINARY = "Arctan2 Copysign Dot Fmax Fmin Fmod Heaviside Hypot Inner Kron Logaddexp Nextafter Vdot"
binary({f"ops.{name}": getattr(ops, name.lower()) for name in _BINARY.split()})
binary(
    {
        "ops.BitwiseAnd": ops.bitwise_and,
        "ops.BitwiseLeftShift ops.LeftShift": ops.bitwise_left_shift,
        "ops.BitwiseOr": ops.bitwise_or,
        "ops.BitwiseRightShift ops.RightShift": ops.bitwise_right_shift,
        "ops.BitwiseXor": ops.bitwise_xor,
        "ops.DivideNoNan": divide_no_nan,
        "ops.FloatPower": lambda x, y: floating(tensor(x)) ** y,
        "ops.Gammainc": special.gammainc,
        "ops.Gcd": _gcd,
        "ops.Lcm": _lcm,
        "ops.Ldexp": lambda x, y: floating(tensor(x)) * ops.exp2(tensor(y, floating(tensor(x)).dtype)),
        "ops.Logaddexp2": lambda x, y: ops.logaddexp(x * math.log(2), y * math.log(2)) / math.log(2),
        "ops.Outer": lambda x, y: ops.outer(ops.ravel(x), ops.ravel(y)),
    }
)

operations(
    {
        "ops.AllClose": lambda x1, x2, rtol=1e-5, atol=1e-8, equal_nan=False: ops.all(
            ops.isclose(x1, x2, rtol=rtol, atol=atol, equal_nan=equal_nan)
        ),
        "ops.Append": lambda x1, x2, axis=None: ops.append(x1, x2, axis=axis),
        "ops.Arange": arange,
        "ops.Argpartition": lambda x, kth, axis=-1: _narrow(
            ops.argsort(ops.ravel(x) if axis is None else x, axis or 0)
        ),
        "ops.Argsort": lambda x, axis=-1: _narrow(ops.argsort(ops.ravel(x) if axis is None else x, axis or 0)),
        "ops.Array": lambda x, dtype=None: tensor(x, dtype),
        "ops.ArraySplit": lambda x, indices_or_sections, axis=0: ops.array_split(x, indices_or_sections, axis=axis),
        "ops.Average": lambda x, weights=None, axis=None: ops.average(x, axis, weights),
        "ops.Bincount": bincount,
        "ops.Correlate": lambda x1, x2, mode="valid": floating(ops.correlate(x1, x2, mode)),
        "ops.CountNonzero": lambda x, axis=None: _narrow(ops.count_nonzero(x, axis=axis)),
        "ops.Cross": _cross,
        "ops.Diag": lambda x, k=0: ops.diag(x, k),
        "ops.Diagflat": lambda x, k=0: ops.diag(ops.ravel(x), k),
        "ops.Diagonal": lambda x, offset=0, axis1=0, axis2=1: ops.diagonal(x, offset, axis1, axis2),
        "ops.Diff": lambda a, n=1, axis=-1: ops.diff(a, n=n, axis=axis),
        "ops.Digitize": lambda x, bins: _narrow(ops.searchsorted(tensor(bins), x, "right")),
        "ops.Dsplit": lambda x, indices_or_sections: ops.split(x, indices_or_sections, axis=2),
        "ops.EmptyLike": lambda x, dtype=None: ops.zeros_like(x, dtype=dtype),
        "ops.Full": lambda fill_value, shape, dtype=None: ops.broadcast_to(
            tensor(fill_value, dtype or "float32"), shape
        ),
        "ops.FullLike": lambda x, fill_value, dtype=None: ops.broadcast_to(
            tensor(fill_value, dtype or x.dtype), x.shape
        ),
        "ops.Geomspace": _geomspace,
        "ops.Histogram": _histogram,
        "ops.Hsplit": lambda x, indices_or_sections: ops.split(x, indices_or_sections, axis=int(x.ndim > 1)),
        "ops.Isclose": lambda x1, x2, rtol=1e-5, atol=1e-8, equal_nan=False: ops.isclose(
            x1, x2, rtol=rtol, atol=atol, equal_nan=equal_nan
        ),
        "ops.IsIn": lambda x1, x2, assume_unique=False, invert=False: ops.isin(x1, x2, invert=invert),
        "ops.Linspace": _linspace,
        "ops.Logspace": _logspace,
        "ops.Meshgrid": lambda *x, indexing="xy": ops.meshgrid(
            *(ops.ravel(tensor(line)) for line in x), indexing=indexing
        ),
        "ops.NanToNum": lambda x, nan=0.0, posinf=None, neginf=None: ops.nan_to_num(
            x, nan=nan, posinf=posinf, neginf=neginf
        ),
        "ops.Rearrange": _rearrange,
        "ops.Roll tf.roll": lambda x, shift, axis=None: ops.roll(x, sizes_in(shift), axis=axis),
        "ops.Rot90": lambda array, k=1, axes=(0, 1): ops.rot90(array, k, axes),
        "ops.Round tf.math.round": lambda x, decimals=0: ops.round(x, decimals),
        "ops.SaturateCast tf.dtypes.saturate_cast": saturate_cast,
        "ops.Scatter tf.scatter_nd": lambda indices, updates, shape: tensorflow_op("ScatterNd")(
            tensor(indices), tensor(updates), list(sizes_in(shape))
        ),
        "ops.ScatterUpdate": scatter_update,
        "ops.SearchSorted": lambda table, values, side="left": _narrow(ops.searchsorted(tensor(table), values, side)),
        "ops.Select": _select,
        "ops.Slice": _slice,
        "ops.SliceUpdate": _slice_update,
        "ops.Sort": lambda x, axis=-1: ops.sort(ops.ravel(x) if axis is None else x, axis=axis or 0),
        "ops.TakeAlongAxis": lambda x, indices, axis=None: ops.take_along_axis(
            ops.ravel(tensor(x)) if axis is None else tensor(x), tensor(indices), axis=axis or 0
        ),
        "ops.Tensordot": lambda x1, x2, axes=2: ops.tensordot(tensor_like(x1, x2), tensor_like(x2, x1), axes=axes),
        "ops.Trace": lambda x, offset=0, axis1=0, axis2=1: ops.sum(
            ops.diagonal(x, offset, axis1, axis2),
            axis=-1,
            dtype=x.dtype if x.dtype.itemsize >= 4 or x.dtype in FLOATS else int32,
        ),
        "ops.Trapezoid": lambda y, x=None, dx=1.0, axis=-1: ops.trapezoid(y, x, dx, axis),
        "ops.Tril": lambda x, k=0: ops.tril(x, k=k),
        "ops.Triu": lambda x, k=0: ops.triu(x, k=k),
        "ops.Unique": _unique,
        "ops.UnravelIndex": lambda indices, shape: [x.astype(indices.dtype) for x in ops.unravel_index(indices, shape)],
        "ops.Unstack": lambda x, num=None, axis=0: ops.unstack(x, axis=axis),
        "ops.Vander": _vander,
        "ops.View": _view,
        "ops.Vsplit": lambda x, indices_or_sections: ops.split(x, indices_or_sections, axis=0),
    }
)
