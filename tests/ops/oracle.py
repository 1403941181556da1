"""secant's namespace in plain NumPy: NumPy's own function where it has one, and the textbook formula elsewhere."""

import itertools
import math

import numpy as np


def __getattr__(name):
    return getattr(np, name)


erf = np.vectorize(math.erf, otypes=[np.float64])
stop_gradient = np.copy


def empty(shape, **options):
    return np.zeros(shape, **options)


def empty_like(x):
    return np.zeros_like(x)


def to_device(x, device):
    return x


def flatten(x, start_axis=0, end_axis=-1):
    end = end_axis % x.ndim + 1
    return x.reshape(*x.shape[:start_axis], math.prod(x.shape[start_axis:end]), *x.shape[end:])


def rsqrt(x):
    return 1 / np.sqrt(x)


def reciprocal(x):
    return 1 / x


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def logsumexp(x, **options):
    return np.log(np.sum(np.exp(x), **options))


def _each(setting, rank):
    return [setting] * rank if isinstance(setting, int) else list(setting)


def _pairs(padding, rank):
    return [_each(item, 2) for item in _each(padding, rank)]


def _visits(spatial, window, stride, padding, dilation, ceil_mode=False):
    """The result's sizes, and for each of its places and each tap, the place in the input (perhaps outside it)."""
    rank = len(spatial)
    axes = list(zip(spatial, window, _each(stride, rank), _pairs(padding, rank), _each(dilation, rank)))
    counts = []
    for size, taps, step, (before, after), gap in axes:
        count = (math.ceil if ceil_mode else math.floor)((before + size + after - (taps - 1) * gap - 1) / step) + 1
        counts.append(count - (ceil_mode and (count - 1) * step >= before + size))
    if min(counts) < 1 or min(window) < 1:
        raise ValueError("the window does not fit")

    def source(place, tap):
        return tuple(p * step - before + t * gap for p, t, (_, _, step, (before, _), gap) in zip(place, tap, axes))

    places = itertools.product(np.ndindex(*counts), np.ndindex(*window))
    return counts, [(place, tap, source(place, tap)) for place, tap in places]


def _inside(place, sizes):
    return all(0 <= index < size for index, size in zip(place, sizes))


def _per_channel(values, x):
    return np.reshape(values, (len(values), *(1,) * (x.ndim - 2)))


def _grouped(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _merged(x):
    return x.reshape(len(x), x.shape[1] * x.shape[2], *x.shape[3:])


def _conv(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if padding == "same":
        padding = [((taps - 1) * dilation // 2, ((taps - 1) * dilation + 1) // 2) for taps in weight.shape[2:]]
    counts, visits = _visits(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    images, filters = _grouped(x, 1, groups), _grouped(weight, 0, groups)
    result = np.zeros((len(x), *filters.shape[:2], *counts), x.dtype)
    for place, tap, source in visits:
        if _inside(source, x.shape[2:]):
            result[..., *place] += np.einsum("ngc,goc->ngo", images[..., *source], filters[..., *tap])
    return _merged(result) + (0 if bias is None else _per_channel(bias, x))


def _conv_transpose(x, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    rank = x.ndim - 2
    steps, gaps, (before, after) = _each(stride, rank), _each(dilation, rank), np.transpose(_pairs(padding, rank))
    sizes = np.subtract(x.shape[2:], 1) * steps + np.subtract(weight.shape[2:], 1) * gaps + 1
    sizes += output_padding - before - after
    images, filters = _grouped(x, 1, groups), _grouped(weight, 0, groups)
    result = np.zeros((len(x), groups, weight.shape[1], *sizes), x.dtype)
    for place, tap in itertools.product(np.ndindex(x.shape[2:]), np.ndindex(weight.shape[2:])):
        target = np.multiply(place, steps) + np.multiply(tap, gaps) - before
        if _inside(target, sizes):
            result[..., *target] += np.einsum("ngc,gco->ngo", images[..., *place], filters[..., *tap])
    return _merged(result) + (0 if bias is None else _per_channel(bias, x))


def _max_pool(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    window = _each(kernel_size, x.ndim - 2)
    counts, visits = _visits(x.shape[2:], window, stride or window, padding, dilation, ceil_mode)
    result = np.full((*x.shape[:2], *counts), x.min(initial=0))
    for place, _, source in visits:
        if _inside(source, x.shape[2:]):
            result[..., *place] = np.maximum(result[..., *place], x[..., *source])
    return result


def _avg_pool(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, dilation=1):
    window, (before, after) = _each(kernel_size, x.ndim - 2), np.transpose(_pairs(padding, x.ndim - 2))
    counts, visits = _visits(x.shape[2:], window, stride or window, padding, dilation, ceil_mode)
    totals, divisors = np.zeros((*x.shape[:2], *counts)), np.zeros(counts)
    for place, _, source in visits:
        if is_inside := _inside(source, x.shape[2:]):
            totals[..., *place] += x[..., *source]
        divisors[place] += _inside(before + source, before + x.shape[2:] + after) if count_include_pad else is_inside
    return totals / divisors


def _with_rank(rank, function):
    def fixed(x, *arguments, **options):
        is_batch = x.ndim == rank + 2
        return function(x, *arguments, **options) if is_batch else function(x[None], *arguments, **options)[0]

    return fixed


def _gelu(x, approximate="none"):
    curve = erf(x / math.sqrt(2)) if approximate == "none" else np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return x * (1 + curve) / 2


def _rms_norm(x, normalized_shape, weight=1, eps=None):
    return x / np.sqrt((x * x).mean(tuple(range(-np.size(normalized_shape), 0)), keepdims=True) + eps) * weight


def _layer_norm(x, normalized_shape, weight=1, bias=0, eps=1e-5):
    axes = tuple(range(-np.size(normalized_shape), 0))
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps) * weight + bias


def _batch_norm(x, mean, var, weight=(1,), bias=(0,), eps=1e-5):
    mean, var, weight, bias = (_per_channel(values, x) for values in (mean, var, weight, bias))
    return (x - mean) / np.sqrt(var + eps) * weight + bias


_SPATIAL = {"conv": _conv, "conv_transpose": _conv_transpose, "max_pool": _max_pool, "avg_pool": _avg_pool}


class nn:
    def relu(x):
        return np.maximum(x, 0)

    def leaky_relu(x, negative_slope=0.01):
        return np.maximum(x, 0) + negative_slope * np.minimum(x, 0)

    def prelu(x, weight):
        return np.maximum(x, 0) + _per_channel(weight, x) * np.minimum(x, 0)

    def elu(x, alpha=1.0):
        return np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0)) - 1)

    def selu(x):
        return 1.0507009873554805 * nn.elu(x, 1.6732632423543772)

    def silu(x):
        return x * sigmoid(x)

    def softplus(x, beta=1.0, threshold=20.0):
        return np.where(beta * x > threshold, x, np.log(1 + np.exp(beta * x)) / beta)

    def hardsigmoid(x):
        return np.clip(x / 6 + 0.5, 0, 1)

    def hardswish(x):
        return x * nn.hardsigmoid(x)

    def softmax(x, axis=-1):
        return np.exp(x) / np.exp(x).sum(axis, keepdims=True)

    def log_softmax(x, axis=-1):
        return np.log(nn.softmax(x, axis))

    def linear(x, weight, bias=0):
        return x @ weight.T + bias

    def embedding(indices, weight):
        return weight[indices]

    gelu, layer_norm, rms_norm, batch_norm = _gelu, _layer_norm, _rms_norm, _batch_norm


for _name, _function in _SPATIAL.items():
    setattr(nn, _name, _function)
    for _rank in (1, 2, 3):
        setattr(nn, f"{_name}{_rank}d", _with_rank(_rank, _function))
