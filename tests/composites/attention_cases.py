"""Cases of attention at odd sizes, and a float64 oracle that works one head at a time."""

from typing import Any, NamedTuple

import numpy as np

import secant as sc
from secant.nn.attention import attend

LEARNT = ("query", "key", "value", "bias", "sinks")


class Case(NamedTuple):
    sizes: tuple[int, ...]  # batch, heads, kv_heads, queries, keys, d, dv
    settings: dict[str, Any] = {}  # noqa: RUF012  (the mask, the bias and the sinks are given by their shapes)

    def arguments(self, dtype=np.float32):
        """The arrays that have a gradient, and the other keywords of `attend`."""
        random, settings = np.random.default_rng(0), dict(self.settings)
        batch, heads, kv_heads, queries, keys, d, dv = self.sizes
        shapes = {"query": (batch, heads, queries, d), "key": (batch, kv_heads, keys, d)}
        shapes |= {"value": (batch, kv_heads, keys, dv)} | {x: settings.pop(x) for x in LEARNT if x in settings}
        arrays = {name: random.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
        if "mask" in settings:
            settings["mask"] = random.random(settings["mask"]) > 0.3
            settings["mask"][(0,) * (settings["mask"].ndim - 1)] = False
        for sequence, length in enumerate(settings.get("kv_lengths", ())):
            arrays["key"][sequence, :, max(length, 0) :] = arrays["value"][sequence, :, max(length, 0) :] = np.nan
        return arrays, settings


EVERYTHING = {"mask": (2, 1, 5, 7), "bias": (4, 1, 7), "sinks": (4,), "softcap": 2.0, "kv_lengths": [7, 4]}
SMALL = Case((2, 4, 2, 5, 7, 3, 2), EVERYTHING | {"window": (3, 1)})
CASES = {
    "everything": SMALL,
    "plain": Case((2, 3, 3, 37, 141, 13, 21)),
    "causal": Case((1, 2, 1, 301, 301, 8, 8), {"causal": True, "query_start": 0}),
    "more queries than keys": Case((2, 2, 2, 150, 19, 5, 3), {"causal": True}),
    "window": Case((2, 4, 2, 290, 333, 6, 7), {"window": (70, 9), "query_start": [-20, 45], "scale": 0.7}),
    "cache": Case((4, 6, 2, 11, 300, 10, 5), {"causal": True, "kv_lengths": [131, 0, 400, 5], "sinks": (6,)}),
    "finite fill": Case((2, 2, 2, 23, 135, 9, 11), {"mask": (23, 135), "mask_fill": -1e9, "bias": (2, 2, 23, 135)}),
    "bias after mask": Case(
        (2, 2, 2, 23, 35, 4, 4), {"mask": (23, 35), "mask_fill": -2.0, "bias": (2, 1, 1, 35), "bias_after_mask": True}
    ),
    "padding": Case((2, 4, 2, 13, 35, 4, 4), {"mask": (2, 1, 1, 35), "bias": (4, 13, 1), "softcap": 1.5}),
    "wide": Case((1, 1, 1, 35, 19, 150, 531)),
    "decoding": Case((2, 6, 2, 1, 901, 20, 21), {"causal": True, "kv_lengths": [801, 3], "bias": (6, 1, 901)}),
    "decoding a few": Case((2, 2, 1, 3, 1700, 7, 33), {"window": (1200, 0), "mask": (2, 2, 3, 1700), "sinks": (1,)}),
    "decoding wide": Case((1, 2, 2, 5, 19, 150, 531), {"softcap": 3.0}),
}


def function_of(settings, device=None):
    """From the arrays that have a gradient to the output and the log-sum-exp."""
    placed = {
        name: sc.asarray(x, device=device) if isinstance(x, list | np.ndarray) else x for name, x in settings.items()
    }

    def function(arrays):
        attended = attend(**arrays, **placed)
        return attended.output, attended.logsumexp

    return function


def cotangents_of(arrays):
    random, rows = np.random.default_rng(1), arrays["query"].shape[:3]
    return [random.standard_normal(shape, np.float32) for shape in ((*rows, arrays["value"].shape[3]), rows)]


def oracle(arrays, settings, cotangents=None):
    """The output, the log-sum-exp, and the gradients for these cotangents of the two."""
    query, key, value = (arrays[name].astype(float) for name in LEARNT[:3])
    (batch, heads, queries, d), keys = query.shape, key.shape[2]
    d_output, d_lse = cotangents or cotangents_of(arrays)
    scale, cap, whole = settings.get("scale") or d**-0.5, settings.get("softcap"), (batch, heads, queries, keys)
    before, after = settings.get("window", (np.inf, 0 if settings.get("causal") else np.inf))
    mask, bias = np.broadcast_to(settings.get("mask", True), whole), np.broadcast_to(arrays.get("bias", 0.0), whole)
    sinks = np.broadcast_to(arrays.get("sinks", -np.inf), heads)
    lengths = np.clip(np.broadcast_to(settings.get("kv_lengths", keys), batch), 0, keys)
    starts = np.broadcast_to(settings.get("query_start", lengths - queries), batch)
    output, lse = np.zeros(d_output.shape), np.zeros(d_lse.shape)
    grads = dict(zip(LEARNT, map(np.zeros, (query.shape, key.shape, value.shape, whole, heads))))
    for b, h in np.ndindex(batch, heads):
        live = b, h // (heads // key.shape[1]), slice(lengths[b])
        pairs = b, h, slice(None), slice(lengths[b])
        raw = query[b, h] @ key[live].T * scale
        has_bias = mask[pairs] | settings.get("bias_after_mask", False)
        scores = np.where(mask[pairs], cap * np.tanh(raw / cap) if cap else raw, settings.get("mask_fill", -np.inf))
        scores = scores + bias[pairs] * has_bias
        ahead = np.arange(lengths[b]) - (starts[b] + np.arange(queries)[:, None])
        scores = np.where((-before <= ahead) & (ahead <= after), scores, -np.inf)
        scores = np.column_stack([scores, np.full(queries, sinks[h])])
        peak = np.maximum(scores.max(axis=1, keepdims=True), -1e300)
        total = np.exp(scores - peak).sum(axis=1, keepdims=True)
        weights = np.exp(scores - peak) / np.where(total, total, 1)
        with np.errstate(divide="ignore"):
            output[b, h], lse[b, h] = weights[:, :-1] @ value[live], (peak + np.log(total))[:, 0]
        d_weights = np.column_stack([d_output[b, h] @ value[live].T, np.zeros(queries)])
        d_scores = weights * (d_weights - (weights * d_weights).sum(axis=1, keepdims=True) + d_lse[b, h, :, None])
        grads["sinks"][h] += d_scores[:, -1].sum()
        grads["bias"][pairs] = d_scores[:, :-1] * has_bias
        d_raw = d_scores[:, :-1] * mask[pairs] * scale / (np.cosh(raw / cap) ** 2 if cap else 1)
        grads["query"][b, h] = d_raw @ key[live]
        grads["key"][live] += d_raw.T @ query[b, h]
        grads["value"][live] += weights[:, :-1].T @ d_output[b, h]
    return output, lse, {name: _summed_to(grads[name], x.shape) for name, x in arrays.items()}


def _summed_to(x, shape):
    padded = (1,) * (x.ndim - len(shape)) + shape
    return x.sum(axis=tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def with_gradients(function):
    """What the oracle gives."""

    def run(arrays, cotangents):
        (output, lse), pull_back = sc.vjp(function, arrays)
        return output, lse, pull_back(tuple(cotangents))[0]

    return run


def tensors_of(arrays, device=None):
    return {name: sc.asarray(x, device=device) for name, x in arrays.items()}


def results_of(case, device=None, transform=lambda function: function):
    arrays, settings = case.arguments()
    cotangents = [sc.asarray(x, device=device) for x in cotangents_of(arrays)]
    return transform(with_gradients(function_of(settings, device)))(tensors_of(arrays, device), cotangents)


def assert_close(got, want, tolerance=1e-5):
    """Of trees. The tolerance is relative to an array's largest element, or to 1."""
    if isinstance(want, dict | tuple | list):
        for key in want if isinstance(want, dict) else range(len(want)):
            assert_close(got[key], want[key], tolerance)
    else:
        want = np.asarray(want)
        largest = np.abs(want[np.abs(want) < 1e6]).max(initial=1)
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-7, atol=tolerance * largest)
