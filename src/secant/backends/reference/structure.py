"""Movement, indexing, reductions, matmuls and convolutions in NumPy."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from secant.backends.reference.elementwise import in_double
from secant.base.dtypes import DType
from secant.core.registry import kernels
from secant.primitives.convolution import Geometry
from secant.primitives.dynamic_slices import numpy_indices
from secant.primitives.indexing import Complaint
from secant.primitives.movement import region

Array = np.ndarray
Ints = tuple[int, ...]
Result = TypeVar("Result")


def update_slice(x: Array, update: Array, starts: Ints, steps: Ints) -> Array:
    result = x.astype(object) if update.dtype == object else x.copy()
    result[region(starts, update.shape, steps)] = update
    return result


def dynamic_slice(x: Array, starts: Array, axes: Ints, shape: Ints) -> Array:
    result = np.empty(shape, x.dtype)
    for entry, inside in numpy_indices(starts, axes, shape):
        result[entry] = x[inside]
    return result


def dynamic_update_slice(x: Array, update: Array, starts: Array, axes: Ints) -> Array:
    result = x.copy()
    for entry, inside in numpy_indices(starts, axes, update.shape):
        result[inside] = update[entry]
    return result


def pad(x: Array, filler: Any, widths: Any) -> Array:
    result = np.full([before + size + after for size, (before, after) in zip(x.shape, widths)], filler, x.dtype)
    counts = [max(0, size + min(before, 0) + min(after, 0)) for size, (before, after) in zip(x.shape, widths)]
    source = region([max(-before, 0) for before, _ in widths], counts, [1] * x.ndim)
    result[region([max(before, 0) for before, _ in widths], counts, [1] * x.ndim)] = x[source]
    return result


def checked(x: Array, low: int, high: int, complaint: Complaint) -> Array:
    outside = x[(x < low) | (x > high)]
    if outside.size:
        raise complaint.error(int(outside[0]), high)
    return x


def scatter(x: Array, indices: Array, updates: Array, axis: int, add: bool) -> Array:
    result = x.copy()
    place: Any = (*[slice(None)] * axis, indices)
    if add:
        np.add.at(result, place, updates)
    else:
        result[place] = updates
    return result


def recurrence(terms: Array, factors: Array, axis: int, reverse: bool) -> Array:
    result = terms.copy()
    direction = slice(None, None, -1 if reverse else 1)
    y, factor = (np.moveaxis(array, axis, 0)[direction] for array in (result, np.broadcast_to(factors, terms.shape)))
    for i in range(1, len(y)):
        y[i] += factor[i] * y[i - 1]
    return result


def _taps(window: Ints, positions: Ints, strides: Ints, dilations: Ints) -> Iterator[tuple[Any, Any]]:
    """Each element of the window, as an index into all the windows, with the part of the image that it visits."""
    for tap in np.ndindex(*window):
        yield (
            (..., *tap, slice(None)),
            (slice(None), *region(np.multiply(tap, dilations, dtype=int), positions, strides)),
        )


def windows(x: Array, window: Ints, strides: Ints, dilations: Ints) -> Array:
    positions: Any = Geometry(strides, dilations, ((0, 0),) * len(window)).positions(x.shape[1:-1], window)
    result = np.empty((len(x), *positions, *window, x.shape[-1]), x.dtype)
    for tap, visited in _taps(window, positions, strides, dilations):
        result[tap] = x[visited]
    return result


def overlap_add(x: Array, spatial: Ints, strides: Ints, dilations: Ints) -> Array:
    rank = len(spatial)
    result = np.zeros((len(x), *spatial, x.shape[-1]), x.dtype)
    for tap, visited in _taps(x.shape[1 + rank : -1], x.shape[1 : 1 + rank], strides, dilations):
        result[visited] += x[tap]
    return result


def _patches(x: Array, window: Ints, geometry: Geometry) -> Array:
    """(groups, places, window × channels of a group)"""
    found = windows(pad(x, 0, ((0, 0), *geometry.padding, (0, 0))), window, geometry.strides, geometry.dilations)
    places, taps, width = math.prod(found.shape[: x.ndim - 1]), math.prod(window), x.shape[-1] // geometry.groups
    by_group = found.reshape(places, taps, geometry.groups, width).transpose(2, 0, 1, 3)
    return by_group.reshape(geometry.groups, places, taps * width)


def _by_group(x: Array, groups: int) -> Array:
    """(…, channels) as (groups, …, channels of a group)"""
    return x.reshape(math.prod(x.shape[:-1]), groups, x.shape[-1] // groups).swapaxes(0, 1)


def conv(x: Array, filters: Array, geometry: Geometry) -> Array:
    window = filters.shape[:-2]
    positions = geometry.positions(x.shape[1:-1], window)
    patches, taps = _patches(x, window, geometry), _by_group(filters, geometry.groups)
    if geometry.margins:
        crops = [
            (before - start, after - end) for (before, after), (start, end) in zip(geometry.padding, geometry.margins)
        ]
        ones = pad(np.ones(x.shape, bool), 0, ((0, 0), *crops, (0, 0)))
        is_inside = _patches(ones, window, geometry._replace(padding=geometry.margins))
        result = np.sum(patches[..., None] * taps[:, None], axis=2, where=is_inside[..., None])
    else:
        result = patches @ taps
    return result.swapaxes(0, 1).reshape(len(x), *positions, filters.shape[-1])


def conv_filter_gradient(x: Array, dy: Array, geometry: Geometry, window: Ints) -> Array:
    result = _patches(x, window, geometry).mT @ _by_group(dy, geometry.groups)
    return result.swapaxes(0, 1).reshape(*window, x.shape[-1] // geometry.groups, dy.shape[-1])


def conv_input_gradient(dy: Array, filters: Array, geometry: Geometry, spatial: Ints) -> Array:
    groups, window, width = geometry.groups, filters.shape[:-2], filters.shape[-2]
    patches = _by_group(dy, groups) @ _by_group(filters, groups).mT
    patches = np.moveaxis(patches.reshape(groups, *dy.shape[:-1], *window, width), 0, -2)
    padded = tuple(before + size + after for size, (before, after) in zip(spatial, geometry.padding))
    image = overlap_add(patches.reshape(*patches.shape[:-2], groups * width), padded, *geometry[:2])
    return pad(image, 0, ((0, 0), *((-before, -after) for before, after in geometry.padding), (0, 0)))


def accumulating(kernel: Callable[..., Result]) -> Callable[..., Result]:
    """Adapt a matmul or convolution kernel for operands of one dtype, so that it takes an accumulator dtype too."""

    def run(*operands: Array, dtype: DType | None = None, **params: Any) -> Result:
        return kernel(*(operands if dtype is None else (x.astype(dtype) for x in operands)), **params)

    return run


def _reduction(ufunc: np.ufunc) -> Callable[..., Array]:
    return in_double(lambda x, axes: ufunc.reduce(x, axis=axes, dtype=x.dtype, keepdims=True))


KERNELS: dict[str, Callable[..., Any]] = {
    "reshape": lambda x, shape: x.reshape(shape),
    "transpose": lambda x, axes: x.transpose(axes),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape),
    "slice": lambda x, starts, shape, steps: x[region(starts, shape, steps)],
    "update_slice": update_slice,
    "dynamic_slice": dynamic_slice,
    "dynamic_update_slice": dynamic_update_slice,
    "pad": pad,
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "iota": lambda shape, start: np.arange(start, start + math.prod(shape)).reshape(shape),
    "stop_gradient": lambda x: x,
    "checked": checked,
    "take": lambda x, indices, axis: np.take(x, indices, axis),
    "scatter": scatter,
    "reduce_sum": _reduction(np.add),
    "reduce_prod": _reduction(np.multiply),
    "reduce_max": _reduction(np.maximum),
    "reduce_min": _reduction(np.minimum),
    "recurrence": in_double(recurrence),
    "matmul": accumulating(in_double(np.matmul)),
    "conv": accumulating(in_double(conv)),
    "conv_input_gradient": accumulating(in_double(conv_input_gradient)),
    "conv_filter_gradient": accumulating(in_double(conv_filter_gradient)),
    "windows": windows,
    "overlap_add": in_double(overlap_add),
}

kernels.update({("reference", name): kernel for name, kernel in KERNELS.items()})
