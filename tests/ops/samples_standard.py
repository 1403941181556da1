"""Samples of sorting, searching, scattering and NumPy's conveniences."""

import numpy as np

import secant as sc
from tests.ops.sample import ANY, FLOAT, NUMERIC, ORDERED, REAL, Argument, sample


def indices(shape, low=-2, high=1):
    return Argument(shape, low, high, sc.int64)


def both(op, *arguments, ours, theirs, **options):
    """A sample of an op that NumPy lacks or spells otherwise."""
    return sample(op, *arguments, call=lambda xp, *xs: (ours if xp is sc else theirs)(*xs), **options)


def each(ops, *arguments, **options):
    return [sample(op, *arguments, **options) for op in ops.split()]


def joined(op, *arguments):
    return sample(op, *arguments, call=lambda xp, *parts: getattr(xp, op)(parts))


def with_holes(xp, x):
    return xp.where(x > 2, np.nan, x)


def skipping_nan(op, **options):
    return sample(op, "cw", call=lambda xp, x: getattr(xp, op)(with_holes(xp, x), axis=1, **options))


def top(x, k, axis, sign):
    if x.shape[axis] < k:
        raise ValueError("k is too large")
    order = np.argsort(sign * x.astype(float), axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


def scattered(x, places, updates, write):
    result = x.copy()
    write(result, (slice(None), places), updates)
    return result


def by_segment(op, fold, dtypes):
    def theirs(data, ids):
        return np.stack([fold(data[ids == i], axis=0, dtype=data.dtype) for i in range(3)])

    def ours(data, ids):
        return getattr(sc, op)(data, ids, 3)

    return both(op, "wa", indices("w", -1.4, 2.4), ours=ours, theirs=theirs, dtypes=dtypes)


def without_dtype(fold):
    return lambda x, axis, dtype: fold(x, axis)


def sized(array, size, filler=0):
    return np.concatenate([array, np.full((size, *array.shape[1:]), filler, array.dtype)])[:size]


def unique_sample(op, *parts):
    def theirs(x):
        found = np.unique_all(x)._asdict()
        return [found[part] if part == "inverse_indices" else sized(found[part], 4) for part in parts]

    return both(op, "ab", ours=lambda x: getattr(sc, op)(x, size=4), theirs=theirs, dtypes=(sc.float32, sc.int32))


SORTING = [
    sample("sort", "abc", axis=1, dtypes=ANY),
    both("sort", "ab", ours=lambda x: sc.sort(x, None, descending=True), theirs=lambda x: np.sort(x, None)[::-1]),
    sample("argsort", "ab", axis=0, stable=True, dtypes=ORDERED),
    both("topk", "ab", ours=lambda x: sc.topk(x, 2), theirs=lambda x: top(x, 2, -1, -1), dtypes=ORDERED),
    both("topk", "ab", ours=lambda x: sc.topk(x, 1, 0, largest=False), theirs=lambda x: top(x, 1, 0, 1)),
]

SEARCHING = [
    sample("searchsorted", "a", "bc", call=lambda xp, x, y: xp.searchsorted(xp.sort(x), y, side="right"), dtypes=REAL),
    sample("searchsorted", "b", "", call=lambda xp, x, y: xp.searchsorted(x, y, sorter=xp.argsort(x))),
    both(
        "searchsorted",
        "2b",
        "2a",
        ours=lambda x, y: sc.searchsorted(sc.sort(x), y),
        theirs=lambda x, y: np.stack(list(map(np.searchsorted, np.sort(x), y))),
    ),
    both(
        "nonzero",
        "ab",
        ours=lambda x: sc.nonzero(x > 0, size=4),
        theirs=lambda x: [sized(line, 4) for line in np.nonzero(x > 0)],
    ),
    both(
        "flatnonzero",
        "ab",
        ours=lambda x: sc.flatnonzero(x > 0, size=4, fill_value=-1),
        theirs=lambda x: sized(np.flatnonzero(x > 0), 4, -1),
    ),
    both("argwhere", "ab", ours=lambda x: sc.argwhere(x > 0, size=4), theirs=lambda x: sized(np.argwhere(x > 0), 4)),
    sample("unravel_index", "ab", call=lambda xp, x: xp.unravel_index(xp.argmax(x), x.shape)),
    unique_sample("unique", "values"),
    unique_sample("unique_values", "values"),
    unique_sample("unique_counts", "values", "counts"),
    unique_sample("unique_inverse", "values", "inverse_indices"),
    unique_sample("unique_all", "values", "indices", "inverse_indices", "counts"),
    sample("isin", "ac", "b", dtypes=(sc.int32, sc.float32, sc.bool)),
]

SCATTERING = [
    both(
        "scatter",
        "ab",
        indices("d"),
        "ad",
        ours=lambda x, i, v: sc.scatter(x, i, v, axis=1),
        theirs=lambda x, i, v: scattered(x, i, v, np.ndarray.__setitem__),
        dtypes=ANY,
    ),
    both(
        "scatter_add",
        "ab",
        indices("cd"),
        "d",
        ours=lambda x, i, v: sc.scatter_add(x, i, v, axis=-1),
        theirs=lambda x, i, v: scattered(x, i, np.broadcast_to(v, (len(x), *i.shape)), np.add.at),
        dtypes=NUMERIC,
    ),
    by_segment("segment_sum", np.sum, NUMERIC),
    by_segment("segment_prod", np.prod, NUMERIC),
    by_segment("segment_mean", np.mean, FLOAT),
    by_segment("segment_max", without_dtype(np.max), REAL),
    by_segment("segment_min", without_dtype(np.min), REAL),
    both(
        "bincount",
        indices("a", 0, 5),
        "a",
        ours=lambda x, weights: sc.bincount(x, weights, length=4),
        theirs=lambda x, weights: np.bincount(x, weights, 4)[:4].astype(float),
    ),
    both(
        "one_hot",
        indices("ab", -1, 3),
        ours=lambda x: sc.one_hot(x, 3, axis=1),
        theirs=lambda x: (x[:, None] == np.arange(3)[:, None]).astype(float),
        differentiable=False,
    ),
    sample("diagonal", "adb", offset=1, axis1=2, axis2=1, dtypes=ANY),
    sample("diag", "a", k=-1, dtypes=ANY),
    sample("diag", "ab"),
]

CREATION = [
    sample("array", "ab", dtypes=ANY),
    # DLPack needs the numbers, so the array is a constant.
    sample("from_dlpack", "3", call=lambda xp, x: x + xp.from_dlpack(np.arange(3, dtype=np.int8), device=x.device)),
    both("identity", "a", ours=lambda x: x * sc.identity(x.size, x.dtype, device=x.device), theirs=np.diag),
    sample("logspace", Argument("", -1, 0), Argument("", 0, 1), num=4, base=2.0),
    sample("meshgrid", "a", "b", "c", dtypes=ANY),
    sample("meshgrid", "a", "b", indexing="ij", sparse=True),
]

ARRANGING = [
    sample("atleast_1d", "", "ab"),
    sample("atleast_2d", "", "a", "abc"),
    sample("atleast_3d", "a", "ab"),
    joined("vstack", "b", "ab"),
    joined("hstack", "a", ""),
    joined("hstack", "ab", "ac"),
    joined("column_stack", "a", "ab"),
    joined("dstack", "ab", "abc"),
    sample("append", "ab", "c"),
    sample("array_split", "a7", indices_or_sections=3, axis=1),
    *each("flipud fliplr", "ab"),
    *(sample("rot90", "abc", k=k, axes=(2, 0)) for k in range(-1, 3)),
]

ARITHMETIC = [
    *each("cumsum cumprod", "ab"),
    *each("fmax fmin", "ab", "b", dtypes=REAL),
    *each("exp2 deg2rad rad2deg", "ab", dtypes=FLOAT),
    *each("isposinf isneginf", "ab"),
    sample("round", "ab", decimals=1, dtypes=NUMERIC),
    sample("round", Argument("w", -300, 300), decimals=-1, dtypes=(sc.float32, sc.int32)),
    sample("heaviside", "ab", "b"),
    sample("angle", "ab", dtypes=(sc.float32, sc.complex64)),
    sample("nan_to_num", "ab", call=lambda xp, x: xp.nan_to_num(with_holes(xp, x), nan=2), dtypes=FLOAT),
    sample("array_equal", "ab", "ab"),
    sample("dot", "ab", "cbd", dtypes=NUMERIC),
    sample("dot", "b", "b"),
    sample("dot", "", "b"),
    sample("inner", "ab", "cb"),
    sample("vdot", "ab", "ba", dtypes=NUMERIC),
    sample("kron", "ab", "c"),
]

SAMPLED = [
    sample("diff", "ah", n=2, dtypes=(sc.float32, sc.int32, sc.complex64, sc.bool)),
    sample("diff", "ab", "", "cb", call=lambda xp, x, first, last: xp.diff(x, axis=0, prepend=first, append=last)),
    sample("trapezoid", "ad", dx=0.5, dtypes=FLOAT),
    sample("trapezoid", "da", "d", axis=0),
    sample("interp", "ac", "b", "b", call=lambda xp, x, knots, heights: xp.interp(x, xp.sort(knots), heights, right=7)),
    sample("gradient", "dh", call=lambda xp, f: xp.gradient(f, 0.5), dtypes=(sc.float32, sc.complex64)),
    sample("gradient", "a4", call=lambda xp, f: xp.gradient(f, [0, 1, 3, 3.5], axis=1)),
    sample("convolve", "h", "3", dtypes=(sc.float32, sc.int32, sc.complex64)),
    sample("convolve", "4", "w", mode="same"),
    sample("correlate", "h", "3"),
    sample("correlate", "4", "w", mode="same", dtypes=(sc.float32, sc.complex64)),
    sample("polyval", "3", "ab", dtypes=NUMERIC),
]

STATISTICS = [
    sample("median", "ad", axis=1, dtypes=FLOAT),
    sample("median", "cdh", axis=(2, 0), keepdims=True),
    sample("quantile", "ad", Argument("b", 0, 1), axis=1),
    *(sample("quantile", "ad", q=[0, 0.3, 0.7], axis=1, method=method) for method in ("higher", "nearest", "midpoint")),
    sample("percentile", "d", q=30, method="lower"),
    sample("ptp", "ab", axis=1, dtypes=REAL),
    sample("average", "cad", Argument("dc", 1, 2), call=lambda xp, x, weights: xp.average(x, (2, 0), weights)),
    sample("cov", "cw", "w", dtypes=(sc.float32, sc.complex64)),
    sample("corrcoef", "wc", rowvar=False),
    sample("histogram", "cd", bins=3),
    sample("histogram", "w", "w", call=lambda xp, x, weights: xp.histogram(x, [-2.0, 0.0, 1.0], weights=weights)),
    sample("histogram", "w", bins=2, range=(-2, 2), density=True),
    *(skipping_nan(op) for op in ("nansum", "nanmean", "nanmax", "nanmin", "nanmedian", "nanvar")),
    skipping_nan("nanstd", ddof=1),
    skipping_nan("nanquantile", q=0.4),
]

STANDARD = [*SORTING, *SEARCHING, *SCATTERING, *CREATION, *ARRANGING, *ARITHMETIC, *SAMPLED, *STATISTICS]
