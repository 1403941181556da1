"""Linear algebra that ends in a known number of steps, as a Scan over the columns in float64."""

from collections.abc import Callable, Sequence

from secant.base.dtypes import float32, float64, int64
from secant.base.sizes import Size, smaller
from secant.core.value import ArrayType, Value
from secant.interop.formats.onnx.export.nodes import form, node
from secant.interop.formats.onnx.export.proofs import LARGEST_SIZE
from secant.interpreters.loops import scan
from secant.interpreters.subgraphs import subgraph
from secant.ops._support.steps import positions
from secant.primitives import elementwise as p
from secant.primitives.elementwise import select
from secant.primitives.indexing import Complaint, checked, take
from secant.primitives.matmul import swap_last
from secant.primitives.movement import concat, iota, slice_axis
from secant.primitives.reductions import reduce_max, reduce_min, reduce_sum
from secant.primitives.rules import broadcast_to, full, reshape_to


def _for_each(count: Size, step: Callable[..., Sequence[Value]], *start: Value) -> list[Value]:
    """The state after `step(k, *state)` for each k, which is a vector of one."""
    body = subgraph(lambda state, k: step(*k, *state), start, [ArrayType((1,), int64)])
    steps = iota(shape=(count, 1), start=0)
    return scan(*start, steps, body=body, fixed=0, carried=len(start), length=count, reverse=False)


def _refuse(is_bad: Value, message: str) -> None:
    """Make the file fail wherever secant raises a LinAlgError."""
    checked(is_bad.astype(int64), low=0, high=0, complaint=Complaint("condition", message, "linalg", ""))


def _row(x: Value, k: Value) -> Value:
    return take(x, k, axis=x.ndim - 2)


def _column(x: Value, k: Value) -> Value:
    return take(x, k, axis=x.ndim - 1)


def _rows(x: Value) -> Value:
    return positions(x.shape, x.ndim - 2, None)


def _columns(x: Value) -> Value:
    return positions(x.shape, x.ndim - 1, None)


def _identity(x: Value) -> Value:
    return broadcast_to(_rows(x).equals(_columns(x)).astype(x.dtype), x.shape)


def _pivot_row(x: Value, k: Value) -> Value:
    """The first row, from k on, that has the largest element of column k."""
    down, rows = (x.ndim - 2,), _rows(x)
    sizes = select(rows >= k, p.abs(_column(x, k)), -1)
    return reduce_min(select(sizes < reduce_max(sizes, axes=down), LARGEST_SIZE, rows), axes=down)


def _eliminated(x: Value) -> list[Value]:
    """Gauss and Jordan's elimination with partial pivoting: what it leaves of x, and the determinant's sign and log."""
    down = (x.ndim - 2,)

    def step(k: Value, x: Value, sign: Value, logarithm: Value) -> list[Value]:
        rows = _rows(x)
        best = p.maximum(_pivot_row(x, k), k)  # a NaN compares false with every row
        chosen = reduce_sum(select(rows.equals(best), x, 0), axes=down)
        pivot = _column(chosen, k)
        swapped, scaled = select(rows.equals(best), _row(x, k), x), chosen / pivot
        cleared = select(rows.equals(k), scaled, swapped - _column(swapped, k) * scaled)
        flip = select(best.equals(k), p.sign(pivot), -p.sign(pivot))
        is_singular = sign.equals(0)
        return [
            cleared,
            select(is_singular, 0, sign * flip),
            select(is_singular, logarithm, logarithm + p.log(p.abs(pivot))),
        ]

    each = (*x.shape[:-2], 1, 1)
    return _for_each(x.shape[-2], step, x.astype(float64), full(each, 1, float64), full(each, 0, float64))


@form("solve")
def _solve(result: ArrayType, a: Value, b: Value, part: str) -> Value:
    if part != "all":
        a = select(_rows(a) >= _columns(a) if part == "lower" else _rows(a) <= _columns(a), a, 0)
    sides = [broadcast_to(x, (*result.shape[:-1], x.shape[-1])) for x in (a, b)]
    solved, sign, _ = _eliminated(concat(*sides, axis=len(result.shape) - 1))
    _refuse(sign.equals(0), "the matrix is singular.")
    return slice_axis(solved, solved.ndim - 1, a.shape[-1], b.shape[-1]).astype(result.dtype)


@form("inv")
def _inv(result: ArrayType, x: Value) -> Value:
    return _solve(result, x, _identity(x), "all")


@form("slogdet")
def _slogdet(result: Sequence[ArrayType], x: Value) -> list[Value]:
    return [reshape_to(y, type.shape).astype(type.dtype) for y, type in zip(_eliminated(x)[1:], result)]


@form("det")
def _det(result: ArrayType, x: Value) -> Value:
    if x.dtype == float32:
        return node("Det", x, like=result)
    sign, logarithm = _slogdet([result, result], x)
    return sign * p.exp(logarithm)


@form("cholesky")
def _cholesky(result: ArrayType, x: Value) -> Value:
    def step(k: Value, rest: Value, lower: Value) -> list[Value]:
        column = _column(rest, k)
        column = select(_rows(rest) >= k, column / p.sqrt(_row(column, k)), 0)
        return [rest - column * swap_last(column), select(_columns(rest).equals(k), column, lower)]

    x = x.astype(float64)
    lower = _for_each(x.shape[-1], step, 0.5 * (x + swap_last(x)), full(x.shape, 0, float64))[1]
    _refuse(p.isnan(lower), "the matrix is not positive definite.")
    return lower.astype(result.dtype)


@form("lu")
def _lu(result: Sequence[ArrayType], x: Value, inner: Size) -> list[Value]:
    def step(k: Value, packed: Value, order: Value) -> list[Value]:
        down, rows, columns = (packed.ndim - 2,), _rows(packed), _columns(packed)
        best = _pivot_row(packed, k)

        def swapped(y: Value) -> Value:
            chosen = reduce_sum(select(rows.equals(best), y, 0), axes=down)
            return select(rows.equals(k), chosen, select(rows.equals(best), _row(y, k), y))

        packed = swapped(packed)
        pivot = _column(_row(packed, k), k)
        factors = select(rows > k, _column(packed, k) / select(pivot.equals(0), 1, pivot), 0)
        cleared = packed - factors * select(columns > k, _row(packed, k), 0)
        return [select((rows > k) & columns.equals(k), factors, cleared), swapped(order)]

    packed, order = _for_each(inner, step, x.astype(float64), broadcast_to(_rows(x), (*x.shape[:-1], 1)))
    return [packed.astype(x.dtype), reshape_to(order, result[1].shape)]


@form("qr")
def _qr(result: Sequence[ArrayType], x: Value, inner: Size, complete: bool) -> list[Value]:
    """Householder's reflections, with LAPACK's signs."""
    down = (x.ndim - 2,)

    def step(k: Value, q: Value, r: Value) -> list[Value]:
        head, below = _row(_column(r, k), k), select(_rows(r) > k, _column(r, k), 0)
        tail = reduce_sum(below * below, axes=down)
        v = select(_rows(r).equals(k), head + p.copysign(p.sqrt(head * head + tail), head), below)
        scaled = select(tail.equals(0), 0, 2 * v / reduce_sum(v * v, axes=down))
        return [q - (q @ v) * swap_last(scaled), r - scaled * (swap_last(v) @ r)]

    square = _identity(full((*x.shape[:-1], x.shape[-2]), 0, float64))
    q, r = _for_each(smaller(*x.shape[-2:]), step, square, x.astype(float64))
    r = select(_rows(r) <= _columns(r), r, 0)
    return [slice_axis(y, x.ndim - back, 0, inner).astype(x.dtype) for y, back in ((q, 1), (r, 2))]
