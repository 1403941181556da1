"""Reductions and running sums."""

from collections.abc import Callable, Sequence

from secant import ops
from secant.base import dtypes
from secant.base.sizes import same
from secant.interop.common.checks import axis_of, only
from secant.interop.common.integer_division import mean_in_kind
from secant.interop.formats.onnx.ops.common import axes_of, onnx_op
from secant.interop.graph.op_table import Flag, Integers, Ints
from secant.ops.linalg.norms import vector_norm
from secant.tensor import Tensor
from secant.transforms import scan

Reduce = Callable[..., Tensor]  # (x, *, axis, keepdims)


def _extreme(reduce: Reduce, end: int) -> Reduce:
    """In ONNX the maximum of nothing is the lowest value of the dtype, and the minimum the highest."""

    def extreme(x: Tensor, axis: Ints, keepdims: bool) -> Tensor:
        if not any(same(x.shape[one], 0) for one in axis):
            return reduce(x, axis=axis, keepdims=keepdims)
        shape = [1 if one in axis else size for one, size in enumerate(x.shape) if keepdims or one not in axis]
        return ops.full(shape, dtypes.extremes(x.dtype)[end], dtype=x.dtype)

    return extreme


def _floats(x: Tensor) -> Tensor:
    """Wide enough that squares and sums on the way to a result do not overflow."""
    return ops.astype(x, dtypes.promote(x.dtype, dtypes.float32) if x.dtype in dtypes.FLOATS else dtypes.float64)


# name -> (the version from which the axes are an input, the reduction)
REDUCTIONS: dict[str, tuple[int, Reduce]] = {
    "ReduceSum": (13, ops.sum),
    "ReduceMean": (18, mean_in_kind),
    "ReduceProd": (18, ops.prod),
    "ReduceMax": (18, _extreme(ops.max, 0)),
    "ReduceMin": (18, _extreme(ops.min, 1)),
    "ReduceL1": (18, lambda x, **over: ops.sum(ops.abs(x), **over)),
    "ReduceL2": (18, lambda x, **over: vector_norm(_floats(x), **over)),
    "ReduceSumSquare": (18, lambda x, **over: ops.sum(x * x, **over)),
    "ReduceLogSum": (18, lambda x, **over: ops.log(ops.sum(_floats(x), **over))),
    "ReduceLogSumExp": (18, lambda x, **over: ops.logsumexp(_floats(x), **over)),
}


def _register_reduction(name: str, axes_as_input: int, reduce: Reduce) -> None:
    def over(x: Tensor, axes: Sequence[int] | None, keepdims: int) -> Tensor:
        return ops.astype(reduce(x, axis=tuple(set(axes_of(axes, x.ndim))), keepdims=bool(keepdims)), x.dtype)

    @onnx_op(name, since=1)
    def by_attribute(x: Tensor, *, axes: Ints = (), keepdims: Flag = 1) -> Tensor:
        return over(x, axes or None, keepdims)

    @onnx_op(name, since=axes_as_input)
    def by_input(
        x: Tensor, axes: Integers | None = None, *, keepdims: Flag = 1, noop_with_empty_axes: Flag = 0
    ) -> Tensor:
        return over(x, axes or (() if noop_with_empty_axes else None), keepdims)


def _register_search(name: str, search: Reduce) -> None:
    @onnx_op(name, since=1)
    def place_of(x: Tensor, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0) -> Tensor:
        axis = axis_of(axis, x.ndim)
        found = search(ops.flip(x, axis=axis) if select_last_index else x, axis=axis, keepdims=bool(keepdims))
        return -found + (x.shape[axis] - 1) if select_last_index else found


def _register_running(name: str, since: int, accumulate: Callable[..., Tensor]) -> None:
    @onnx_op(name, since=since)
    def running(x: Tensor, axis: Integers, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
        along = axis_of(only(axis, "axis"), x.ndim)
        x = ops.flip(x, axis=along) if reverse else x
        totals = accumulate(x, axis=along, dtype=x.dtype, include_initial=bool(exclusive))
        without_last = (*[slice(None)] * along, slice(-1))
        totals = totals[without_last] if exclusive else totals
        return ops.flip(totals, axis=along) if reverse else totals


@onnx_op("LogCumSumExp", since=29)
def running_log_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    def step(total: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
        total = ops.logaddexp(total, term)
        return total, total

    terms = ops.moveaxis(_floats(x), axis, 0)
    _, totals = scan(step, ops.full(terms.shape[1:], -ops.inf, dtype=terms.dtype), terms)
    return ops.astype(ops.moveaxis(totals, 0, axis), x.dtype)


for _name, _row in REDUCTIONS.items():
    _register_reduction(_name, *_row)
_register_search("ArgMax", ops.argmax)
_register_search("ArgMin", ops.argmin)
_register_running("CumSum", 11, ops.cumulative_sum)
_register_running("CumProd", 26, ops.cumulative_prod)
