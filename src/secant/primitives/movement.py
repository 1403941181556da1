"""Primitives that rearrange elements without arithmetic. Axes and bounds come normalised from the public ops."""

import builtins
import itertools
from collections.abc import Sequence
from typing import Any

from secant.base.dtypes import int64
from secant.base.errors import ShapeError
from secant.base.sizes import Shape, Size, hint, hints, is_one, must_equal, product
from secant.core.backend import backend_of, to_host
from secant.core.primitive import Primitive
from secant.core.registry import gradients, primitives, transposes
from secant.core.value import ArrayType, Concrete, Typed, Value
from secant.primitives.rules import Tangents, common_dtype, if_linear, linear, reshape_to, sum_to, zeros_like

Widths = tuple[tuple[Size, Size], ...]  # (before, after) for each axis


def _reshape_type(x: ArrayType, shape: Shape) -> ArrayType:
    if not must_equal(product(x.shape), product(shape)):
        raise ShapeError(f"the {hint(product(x.shape))} elements of {hints(x.shape)} cannot fill {hints(shape)}.")
    return ArrayType(shape, x.dtype)


reshape = Primitive("reshape", _reshape_type, family="view")
linear(reshape, lambda ct, x, shape: [reshape_to(ct, x.shape)])


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def permuted(x: Value, axes: Sequence[int]) -> Value:
    return x if list(axes) == sorted(axes) else transpose(x, axes=tuple(axes))


transpose = Primitive("transpose", lambda x, axes: ArrayType(tuple(x.shape[a] for a in axes), x.dtype), family="view")
linear(transpose, lambda ct, x, axes: [permuted(ct, inverse(axes))])


def _broadcast_type(x: ArrayType, shape: Shape) -> ArrayType:
    pairs = zip(reversed(x.shape), reversed(shape))
    if len(x.shape) > len(shape) or not all(is_one(old) or must_equal(old, new) for old, new in pairs):
        raise ShapeError(f"{hints(x.shape)} does not broadcast to {hints(shape)}: only a size of 1 can be stretched.")
    return ArrayType(shape, x.dtype)


broadcast = Primitive("broadcast", _broadcast_type, family="view")
linear(broadcast, lambda ct, x, shape: [sum_to(ct, x.shape)])


# Along each axis, `shape[i]` elements from `starts[i]` on, `steps[i]` apart. A step may be negative.
slice = Primitive("slice", lambda x, starts, shape, steps: ArrayType(shape, x.dtype), family="view")
linear(slice, lambda ct, x, starts, shape, steps: [update_slice(zeros_like(x), ct, starts=starts, steps=steps)])


def region(starts: Any, shape: Any, steps: Any) -> tuple[Any, ...]:
    """A slice's params as a NumPy index."""

    def along(start: int, count: int, step: int) -> Any:
        stop = start + count * step
        return builtins.slice(start, stop if stop >= 0 else None, step) if count else builtins.slice(0, 0)

    return (*map(along, starts, shape, steps), ...)


def slice_axis(x: Value, axis: int, start: Size, count: Size, step: int = 1) -> Value:
    starts, shape, steps = replaced((0,) * x.ndim, axis, start), replaced(x.shape, axis, count), (1,) * x.ndim
    return slice(x, starts=starts, shape=shape, steps=replaced(steps, axis, step))


def replaced(items: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def _update_slice_transpose(ct: Value, x: Typed, update: Typed, **region: Any) -> Tangents:
    return [
        if_linear(x, lambda: update_slice(ct, zeros_like(update), **region)),
        if_linear(update, lambda: slice(ct, shape=update.shape, **region)),
    ]


# x with a slice replaced by `update`, which has the slice's shape.
update_slice: Primitive = Primitive(
    "update_slice", lambda x, update, starts, steps: ArrayType(x.shape, common_dtype([x, update]))
)
linear(update_slice, _update_slice_transpose)


def _pad_type(x: ArrayType, filler: ArrayType, widths: Widths) -> ArrayType:
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, widths, strict=True))
    return ArrayType(shape, common_dtype([x, filler]))


def _pad_transpose(ct: Value, x: Typed, filler: Typed, widths: Widths) -> Tangents:
    undone = tuple((-before, -after) for before, after in widths)

    def border() -> Value:
        return sum_to(primitives["chain"](ct, pad(zeros_like(x), ct.like(1), widths=widths)), ())

    return [if_linear(x, lambda: pad(ct, ct.like(0), widths=undone)), if_linear(filler, border)]


# x inside a border of the scalar `filler`. A negative width crops.
pad = Primitive("pad", _pad_type)
linear(pad, _pad_transpose)


def _concat_type(*parts: ArrayType, axis: int) -> ArrayType:
    first = parts[0].shape
    for part in parts:
        others = zip(replaced(first, axis), replaced(part.shape, axis))
        if len(part.shape) != len(first) or not all(itertools.starmap(must_equal, others)):
            raise ShapeError(f"the shapes {hints(first)} and {hints(part.shape)} may differ only in axis {axis}.")
    return ArrayType(replaced(first, axis, sum(part.shape[axis] for part in parts)), common_dtype(parts))


def _concat_transpose(ct: Value, *parts: Typed, axis: int) -> Tangents:
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [
        slice_axis(ct, axis, start, part.shape[axis]) if not isinstance(part, Value) else None
        for start, part in zip(starts, parts)
    ]


concat = Primitive("concat", _concat_type)
linear(concat, _concat_transpose)

# start, start + 1, … as int64, in row-major order. With the shape () it turns a symbolic size into a number.
iota = Primitive("iota", lambda shape, start: ArrayType(shape, int64), family="view")

stop_gradient = Primitive("stop_gradient", lambda x: x, family="view")
gradients["stop_gradient"] = lambda primals, tangents: (stop_gradient(*primals), None)
transposes["stop_gradient"] = lambda ct, x: [None]


class _Place(Primitive):
    def execute(self, operands: Sequence[Concrete], params: dict[str, Any], device: str | None) -> Concrete:
        (x,), target = operands, params["device"]
        return type(x)(x.type, backend_of[target].upload(to_host(x)), target)


place = _Place("place", lambda x, device, source: x)
linear(place, lambda ct, x, device, source: [place(ct, device=source, source=device)])


def on_device(x: Value, device: str | None) -> Value:
    return x if device is None or device == x.device else place(x, device=device, source=x.device)
