"""Everyday calls, each in the spelling that is usual in secant, NumPy, PyTorch and JAX.

A call is source text. In it `xp` is the library, `F` its functions of neural networks and `special` its special
functions, and the other names are those of `INPUTS`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Sizes(NamedTuple):
    rows: int
    columns: int
    square: int  # the side of a matrix that is multiplied or factorised
    images: tuple[int, int, int, int]


SIZES = {"small": Sizes(16, 24, 16, (1, 4, 10, 10)), "large": Sizes(1536, 2000, 512, (8, 32, 96, 96))}


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _positive_definite(rng: np.random.Generator, side: int) -> np.ndarray:
    root = _normal(rng, side, side)
    return root @ root.T / side + np.eye(side, dtype=np.float32)


# Floats are drawn as float32, and converted to the dtype under test.
INPUTS: dict[str, Callable[[np.random.Generator, Sizes], object]] = {
    **dict.fromkeys(["x", "y", "z", "target"], lambda rng, n: _normal(rng, n.rows, n.columns)),
    **dict.fromkeys(["a", "b"], lambda rng, n: _normal(rng, n.square, n.square)),
    **dict.fromkeys(["flat", "other"], lambda rng, n: _normal(rng, n.rows * n.columns)),
    **dict.fromkeys(["row", "bias"], lambda rng, n: _normal(rng, n.columns)),
    "column": lambda rng, n: _normal(rng, n.rows),
    "scalar": lambda rng, n: _normal(rng),
    "positive": lambda rng, n: 0.5 + rng.random((n.rows, n.columns), np.float32),
    "ordered": lambda rng, n: np.sort(_normal(rng, n.columns)),
    "spd": lambda rng, n: _positive_definite(rng, n.square),
    "stacked": lambda rng, n: _normal(rng, n.rows * n.columns // 64, 4, 4) + 4 * np.eye(4, dtype=np.float32),
    "weight": lambda rng, n: _normal(rng, n.square // 4, n.columns),
    "heads": lambda rng, n: _normal(rng, 2, 4, n.square // 2, min(n.square // 2, 64)),
    "images": lambda rng, n: _normal(rng, *n.images),
    "filters": lambda rng, n: _normal(rng, n.images[1], n.images[1], 3, 3),
    "channel": lambda rng, n: 0.5 + rng.random(n.images[1], np.float32),
    "double": lambda rng, n: _normal(rng, n.rows, n.columns).astype(np.float64),
    "mask": lambda rng, n: rng.random((n.rows, n.columns)) < 0.5,
    "ints": lambda rng, n: rng.integers(0, 100, (n.rows, n.columns), np.int32),
    "pixels": lambda rng, n: rng.integers(0, 256, (n.rows, n.columns), np.uint8),
    "ids": lambda rng, n: rng.integers(0, n.rows, n.rows * n.columns),
    "picks": lambda rng, n: rng.permutation(n.rows),
    "labels": lambda rng, n: rng.integers(0, n.columns, n.rows),
    "shape": lambda rng, n: (n.rows, n.columns),
    "rows": lambda rng, n: n.rows,
    "count": lambda rng, n: n.rows * n.columns,
    "numbers": lambda rng, n: [1.0, 2.0, 3.0, 4.0],
}


class Call(NamedTuple):
    name: str
    sources: dict[str, str | None]  # by engine. None where it has no such call
    is_compared: bool
    only: str  # the one size at which it is timed, if any


def call(
    name: str, source: str, *, peers: str | None = "", compared: bool = True, only: str = "", **own: str | None
) -> Call:
    """`peers` is the spelling of NumPy and JAX, and `numpy`, `torch` and `jax` give one library's own."""
    shared = source if peers == "" else peers
    return Call(name, {"secant": source, "torch": source, "numpy": shared, "jax": shared} | own, compared, only)


def each(names: str, source: str, **options: str | None) -> list[Call]:
    """A call for each name, which replaces `{}` in the sources."""
    return [
        call(name, source.format(name), **{key: text and text.format(name) for key, text in options.items()})
        for name in names.split()
    ]


def layer(name: str, source: str, **own: str) -> Call:
    return call(name, source, peers=None, **own)


def view(name: str, source: str, **own: str) -> Call:
    """A call that moves no elements. Its peer is PyTorch's view at every size, since only the dispatch is timed."""
    return call(name, source, numpy=None, **own)


def draw(name: str, source: str, torch: str, numpy: str) -> Call:
    return call(f"random {name}", source, torch=torch, numpy=numpy, jax=None, compared=False)


def write(name: str, source: str, **own: str) -> Call:
    """A statement that changes `target`, which is then its result."""
    return call(name, source, jax=None, **own)


ELEMENTWISE = [
    call("add", "x + y"),
    call("add a row", "x + row"),
    call("add a column", "x + column[:, None]"),
    call("multiply by a number", "x * 2.5"),
    call("subtract from a number", "1 - x"),
    call("divide", "x / positive"),
    call("square", "x ** 2"),
    call("power", "positive ** 1.7"),
    call("negative", "-x"),
    call("compare", "x > 0"),
    call("mask logic", "mask & ~mask"),
    call("integer division", "ints // 7"),
    call("integer remainder", "ints % 7"),
    call("mixed dtypes", "x * mask"),
    call("polynomial", "3 * x * x + 2 * x + 1"),
    *each("abs exp sin tanh floor sign isnan", "xp.{}(x)"),
    *each("log sqrt log1p", "xp.{}(positive)"),
    *each("maximum atan2", "xp.{}(x, y)"),
    call("clip", "xp.clip(x, -1, 1)"),
    call("where", "xp.where(mask, x, y)"),
    call("where with a number", "xp.where(x > 0, x, 0.0)"),
    call("nan_to_num", "xp.nan_to_num(x)"),
    call("allclose", "xp.allclose(x, x)"),
    call("astype", "pixels.astype(xp.float32)", torch="pixels.float()"),
    call("sigmoid", "xp.sigmoid(x)", peers="special.expit(x)"),
    call("erf", "xp.erf(x)", peers="special.erf(x)"),
    call("gammaln", "special.gammaln(positive)"),
    call("float64 add", "double + double"),
    call("float64 exp", "xp.exp(double)"),
    call("float64 sin", "xp.sin(double)"),
    call("float64 erf", "xp.erf(double)", peers="special.erf(double)"),
]

REDUCTIONS = [
    *each("sum mean max argmax", "x.{}()"),
    call("sum of rows", "x.sum(axis=1)"),
    call("sum of columns", "x.sum(axis=0)"),
    call("mean with keepdims", "x.mean(axis=-1, keepdims=True)"),
    call("max of columns", "x.max(axis=0)", torch="x.amax(0)"),
    call("argmax of rows", "x.argmax(axis=1)"),
    call("argmin of columns", "x.argmin(axis=0)"),
    call("std", "x.std(axis=0)", torch="x.std(0, correction=0)"),
    call("var", "x.var()", torch="x.var(correction=0)"),
    call("any", "mask.any(axis=1)"),
    call("count_nonzero", "xp.count_nonzero(mask)"),
    call("uint8 sum", "pixels.sum()"),
    call("nanmean", "xp.nanmean(x, axis=1)"),
    call("logsumexp", "xp.logsumexp(x, axis=1)", peers="special.logsumexp(x, axis=1)"),
    call("norm", "xp.linalg.norm(x, axis=1)"),
    call("standardize", "(x - x.mean(axis=0)) / positive.sum(axis=0)"),
    call("cumsum of rows", "xp.cumsum(x, axis=1)"),
    call("cumsum of columns", "xp.cumsum(x, axis=0)"),
    call("diff", "xp.diff(x)"),
    call("cov", "xp.cov(a)"),
]

VIEWS = [
    view("row", "x[3]"),
    view("column", "x[:, 3]"),
    view("slice", "x[1:-1, 2:]"),
    view("new axis", "x[:, None]"),
    view("transpose", "x.T"),
    view("permute", "xp.permute_dims(images, (0, 2, 3, 1))", torch="images.permute(0, 2, 3, 1)"),
    view("reshape", "x.reshape(-1, 8)"),
    view("broadcast_to", "xp.broadcast_to(row, shape)"),
    view("split", "xp.split(x, 4, axis=1)", torch="x.chunk(4, 1)"),
    call("subtract slices", "x[1:] - x[:-1]"),
    call("stencil", "x[1:-1, :-2] + x[1:-1, 2:] + x[:-2, 1:-1] + x[2:, 1:-1]"),
    call("strided add", "x[:, ::2] + y[:, 1::2]"),
    call("add a transpose", "a + b.T"),
    call("sum of a slice", "x[:, 2:].sum()"),
    call("transpose by vector", "x.T @ column"),
    call("flatten a transpose", "x.T.reshape(-1)"),
]

ARRANGING = [
    call("copy", "x.copy()", torch="x.clone()", only="small"),
    call("concat", "xp.concat([x, y, z])"),
    call("concat columns", "xp.concat([x, y], axis=1)"),
    call("stack", "xp.stack([x, y])"),
    call("flip", "xp.flip(x, (1,)) + y"),
    call("roll", "xp.roll(x, 3, 1)"),
    call("tile", "xp.tile(x, (1, 2))"),
    call("repeat", "xp.repeat(x, 2, axis=0)", torch="x.repeat_interleave(2, 0)"),
    call("pad", "xp.pad(x, 2)", torch="F.pad(x, (2, 2, 2, 2))"),
    call("tril", "xp.tril(x)"),
]

INDEXING = [
    call("element", "x[3, 5]", only="small"),
    call("item", "scalar.item()", only="small"),
    call("float of an element", "float(x[3, 5])", only="small"),
    call("truth", "bool(scalar > 0)", only="small"),
    call("tolist", "row.tolist()", only="small"),
    call("to NumPy", "np.asarray(x)", only="small"),
    call("gather rows", "x[picks]"),
    call("gather elements", "x[picks, labels]"),
    call("take", "column[ids]"),
    call("take_along_axis", "xp.take_along_axis(x, labels[:, None], axis=1)", torch="x.gather(1, labels[:, None])"),
    call("boolean mask", "x[mask]"),
    call("nonzero", "xp.nonzero(mask)", torch="mask.nonzero(as_tuple=True)"),
    call(
        "one_hot", "xp.one_hot(picks, rows)", torch="F.one_hot(picks, rows)", numpy=None, jax="F.one_hot(picks, rows)"
    ),
    write("set an element", "target[3, 5] = 1.0")._replace(only="small"),
    write("set a row", "target[3] = row")._replace(only="small"),
    write("set a slice", "target[1:-1, 2:] = y[1:-1, 2:]"),
    write("set by mask", "target[mask] = 0.0"),
    write("set by indices", "target[picks] = y"),
    write("add in place", "target += y"),
    write("scale in place", "target *= 1.0"),
    write("add to a slice", "target[1:] += y[1:]"),
    call(
        "segment_sum",
        "xp.segment_sum(flat, ids, rows)",
        torch="flat.new_zeros(rows).index_add_(0, ids, flat)",
        numpy="np.bincount(ids, flat, rows)",
        jax="jax.ops.segment_sum(flat, ids, rows)",
    ),
    call("scatter_add", "xp.scatter_add(x, picks, y)", torch="x.index_add(0, picks, y)", peers=None),
    call("bincount", "xp.bincount(ids)"),
]

ORDERING = [
    call("sort rows", "xp.sort(x)", torch="x.sort().values"),
    call("sort", "xp.sort(flat)", torch="flat.sort().values"),
    call("argsort", "xp.argsort(x, stable=True)"),
    call("topk", "xp.topk(x, 5)", numpy=None, jax="jax.lax.top_k(x, 5)"),
    call("median", "xp.median(x[:, 1:], axis=1)", torch="x[:, 1:].median(1).values"),
    call("quantile", "xp.quantile(x, 0.9, axis=1)"),
    call("searchsorted", "xp.searchsorted(ordered, x)"),
    call("unique", "xp.unique(ints)"),
    call("isin", "xp.isin(ids, labels)"),
    call("histogram", "xp.histogram(flat, 16)[0]", torch="xp.histc(flat, 16)"),
    call("interp", "xp.interp(flat, ordered, row)", torch=None),
]

CREATION = [
    *each("zeros ones", "xp.{}(shape, dtype=xp.float32)"),
    call("full", "xp.full(shape, 2.5)"),
    call("zeros_like", "xp.zeros_like(x)"),
    call("arange", "xp.arange(count)"),
    call("linspace", "xp.linspace(0, 1, count)"),
    call("eye", "xp.eye(rows)"),
    call("from a list", "xp.asarray(numbers)", only="small"),
    draw("uniform", "xp.random.uniform(shape)", "xp.rand(shape)", "rng.random(shape, np.float32)"),
    draw("normal", "xp.random.normal(shape)", "xp.randn(shape)", "rng.standard_normal(shape, np.float32)"),
    draw("integers", "xp.random.integers(shape, 0, 10)", "xp.randint(10, shape)", "rng.integers(10, size=shape)"),
    draw("permutation", "xp.random.permutation(count)", "xp.randperm(count)", "rng.permutation(count)"),
    call("dropout", "F.dropout(x, 0.1, True)", peers=None, compared=False),
]

LINEAR_ALGEBRA = [
    call("matmul", "a @ b"),
    call("matmul by a transpose", "a @ b.T"),
    call("matrix by vector", "x @ row"),
    call("batched matmul", "heads @ heads.mT"),
    call("dot", "xp.dot(flat, other)"),
    call("outer", "xp.outer(column, row)"),
    call("einsum", "xp.einsum('ij,ij->i', x, y)"),
    call("trace", "xp.linalg.trace(a)", torch="a.trace()"),
    *each("cholesky inv eigvalsh svdvals", "xp.linalg.{}(spd)"),
    call("solve", "xp.linalg.solve(spd, b)"),
    call("qr", "abs(xp.linalg.qr(spd)[1])"),
    call("batched inv", "xp.linalg.inv(stacked)"),
    call("batched det", "xp.linalg.det(stacked)"),
    *each("fft rfft fft2", "xp.fft.{}(x)"),
]

NETWORKS = [
    *each("relu silu softplus", "F.{}(x)", numpy=None),
    layer("gelu", "F.gelu(x)", jax="F.gelu(x, approximate=False)"),
    *each("softmax log_softmax", "F.{}(x, -1)", numpy=None),
    layer("linear", "F.linear(x, weight)"),
    layer("layer_norm", "F.layer_norm(x, shape[1:], row, bias)"),
    layer("batch_norm", "F.batch_norm(images, channel, channel, channel, channel)"),
    layer("embedding", "F.embedding(picks, x)"),
    layer("cross_entropy", "F.cross_entropy(x, labels)"),
    layer("mse_loss", "F.mse_loss(x, y)"),
    layer("cosine_similarity", "F.cosine_similarity(x, y)"),
    layer("attention", "F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)"),
    layer("conv2d", "F.conv2d(images, filters, padding=1)"),
    *each("max_pool2d avg_pool2d", "F.{}(images, 2)", peers=None),
    layer("adaptive_avg_pool2d", "F.adaptive_avg_pool2d(images, 1)"),
    layer("resize", "F.interpolate(images, scale_factor=1.5, mode='bilinear')"),
]

CALLS = [*ELEMENTWISE, *REDUCTIONS, *VIEWS, *ARRANGING, *INDEXING, *ORDERING, *CREATION, *LINEAR_ALGEBRA, *NETWORKS]
