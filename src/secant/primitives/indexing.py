"""Reading and writing at int64 indices along one axis, and the check that makes that safe.

`take` and `scatter` trust their indices to lie in [-n, n), so those from outside pass through `checked_indices`.
"""

from typing import Any, NamedTuple

from secant.base.dtypes import HALVES, float32, int64
from secant.base.errors import ArgumentError, IntegerOverflowError, OutOfRangeError, SecantError, current_place
from secant.base.sizes import Size, hint, is_one
from secant.core.primitive import Primitive
from secant.core.value import ArrayType, Typed, Value
from secant.primitives.elementwise import select
from secant.primitives.movement import iota, replaced
from secant.primitives.reductions import reduce_sum
from secant.primitives.rules import Tangents, common_dtype, full, if_linear, linear, reshape_to, zeros_like


class Complaint(NamedTuple):
    """What to say when a check fails, which in compiled code is long after the op was called."""

    about: str  # "index", "start", "integer", "scalar", "label" or "condition"
    subject: str  # the axis, the dtype that the integer must fit, or the message for a condition
    op: str
    place: str

    def error(self, found: int, high: int) -> SecantError:
        error: SecantError = IntegerOverflowError(
            f"the integer {found} does not fit {self.subject}. Use a wider dtype."
        )
        if self.about == "index":
            error = OutOfRangeError(f"index {found} is out of range for {self.subject}, whose size is {high + 1}.")
        if self.about == "index" and high < 0:
            error = OutOfRangeError(f"{self.subject} is empty, so no index is in range.")
        if self.about == "start":
            error = OutOfRangeError(
                f"the start {found} is out of range for {self.subject}. A slice at a traced position must lie inside "
                f"its axis, so this one can start from 0 to {high}."
            )
        if self.about == "scalar":
            error = IntegerOverflowError(
                "arithmetic on int arguments gave a fraction, or more than 64 bits. Use a float, as in 2.0 ** -n, or "
                "list the argument in static_argnums."
            )
        if self.about == "label":
            error = OutOfRangeError(
                f"the label {found} is out of range for {high + 1} classes. Number the labels from 0 to {high}, or "
                "give the model an output for each class."
            )
        if self.about == "condition":
            error = ArgumentError(self.subject)
        error.op, error.place = self.op, self.place
        return error


# x itself, an int64, if every element lies in [low, high]. Otherwise the call raises.
checked = Primitive("checked", lambda x, low, high, complaint: ArrayType(x.shape, int64), effect=True)


def require(condition: Value, message: str, op: str) -> None:
    """Raise unless the condition holds everywhere: in compiled code, when that runs."""
    checked(condition.astype(int64), low=1, high=1, complaint=Complaint("condition", message, op, current_place.get()))


def checked_indices(indices: Value, size: Size, axis: int, op: str, from_end: bool = True) -> Value:
    """Integers of any dtype as indices for an axis of this size. A negative one counts `from_end`, or is an error."""
    if indices.dtype.kind == "u" and indices.dtype.itemsize == 8:
        indices = select(indices < 2**63, indices, 2**63 - 1)  # it must not wrap round to a valid negative index
    complaint = Complaint("index", f"axis {axis}", op, current_place.get())
    return checked(indices.astype(int64), low=-size if from_end else 0, high=size - 1, complaint=complaint)


def _take_type(x: ArrayType, indices: ArrayType, axis: int) -> ArrayType:
    common_dtype([indices], frozenset({int64}))
    return ArrayType(replaced(x.shape, axis, *indices.shape), x.dtype)


take = Primitive("take", _take_type)
linear(take, lambda ct, x, indices, axis: [added_at(zeros_like(x), indices, ct, axis), None])


def _scatter_type(x: ArrayType, indices: ArrayType, updates: ArrayType, axis: int, add: bool) -> ArrayType:
    common_dtype([indices], frozenset({int64}))
    return ArrayType(x.shape, common_dtype([x, updates]))


def _is_last_write(indices: Value, size: Size) -> Value:
    """Whether no later index is the same. A few are compared in pairs, which costs nothing for the axis's size."""
    order = iota(shape=(indices.size,), start=0)
    flat = reshape_to(indices, order.shape)
    if not 0 < hint(indices.size) ** 2 <= hint(size):
        return take(scatter(full((size,), 0, int64), flat, order, axis=0, add=False), flat, axis=0).equals(order)
    flat, column = select(flat < 0, flat + iota(shape=(), start=size), flat), (indices.size, 1)
    is_overwritten = reshape_to(flat, column).equals(flat) & (reshape_to(order, column) < order)
    return reduce_sum(is_overwritten.astype(int64), axes=(1,)).equals(0)


def _scatter_transpose(ct: Value, x: Typed, indices: Any, updates: Typed, axis: int, add: bool) -> Tangents:
    if add:
        return [if_linear(x, lambda: ct), None, if_linear(updates, lambda: take(ct, indices, axis=axis))]

    def for_updates() -> Value:
        picked = take(ct, indices, axis=axis)
        if is_one(indices.size):
            return picked
        survives = _is_last_write(indices, x.shape[axis])
        return select(reshape_to(survives, (*indices.shape, *(1,) * (x.ndim - axis - 1))), picked, 0)

    for_x = if_linear(x, lambda: scatter(ct, indices, zeros_like(updates), axis=axis, add=False))
    return [for_x, None, if_linear(updates, for_updates)]


# x with `updates` (shaped as take's result) added or written at the indices, in their order.
scatter: Primitive = Primitive("scatter", _scatter_type)
linear(scatter, _scatter_transpose)


def added_at(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """`scatter` adds one term at a time, so in bfloat16 a sum of ones would stop at 256. Here it is rounded once."""
    wide = float32 if x.dtype in HALVES and indices.ndim else x.dtype
    return scatter(x.astype(wide), indices, updates.astype(wide), axis=axis, add=True).astype(x.dtype)
