"""From what users pass (tensors, NumPy arrays, lists, scalars) to Values of the right dtype."""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from secant.base import dtypes
from secant.base.callers import apparent_class
from secant.base.casting import cast
from secant.base.config import config
from secant.base.dtypes import DType
from secant.base.errors import DTypeError, IntegerOverflowError, SecantError, ShapeError, current_place
from secant.base.sizes import Symbolic, hints, must_equal
from secant.base.trees import flatten
from secant.core.value import ArrayType, Borrowed, Value, from_host
from secant.interpreters.staging import from_sizes
from secant.primitives import elementwise
from secant.primitives.indexing import Complaint, checked
from secant.primitives.movement import concat
from secant.primitives.rules import reshape_to
from secant.tensor import Tensor, wrap

TensorLike: TypeAlias = Any  # a Tensor, a NumPy array, a number, or nested lists of those
PYTHON_NUMBERS = {bool, int, float, complex}
MOST_DIMENSIONS = 64  # NumPy's limit


class TracedScalar(Tensor):
    """A Python number that was passed to a jitted function. It is an input of the program, held in 64 bits, and like
    the number itself it takes the dtype of the tensor that it meets."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return apparent_class(self, type(self.dtype.type(0).item()))

    def __round__(self, decimals: int | None = None) -> Any:
        value = self.value
        if decimals is not None:
            return wrap(round(wrap(value), decimals).value, TracedScalar)
        return wrap(elementwise.round(value).astype(dtypes.int64) if self.dtype.kind == "f" else value, TracedScalar)

    def __repr__(self) -> str:
        return f"TracedScalar({self.dtype})"


class Proxy:
    """A stand-in for an array, which records whether it was passed to an op."""

    __slots__ = ()

    def operand(self) -> TensorLike:
        raise NotImplementedError


def _require_int64(exact: Value) -> None:
    """Python's ints grow, and a negative power makes a float. A program can do neither, so it raises instead."""
    fits = (elementwise.abs(exact) < 2.0**63) & elementwise.floor(exact).equals(exact)
    checked(fits.astype(dtypes.int64), low=1, high=1, complaint=Complaint("scalar", "", "jit", current_place.get()))


def _require_divisor(scalars: Sequence[Any]) -> None:
    """Tensors of integers give 0 for a division by zero, but Python's ints raise."""
    if isinstance(scalars[1], int) and scalars[1] != 0:
        return
    dividend, divisor = (scalar_as(x, dtypes.int64, "a scalar") for x in scalars)
    message = "a Python int, as an argument or a loop's state, was divided by zero. Test the divisor with sc.cond."
    # A check of a constant alone would raise while tracing, even in a branch that never runs.
    fault = divisor.equals(divisor.like(0)).astype(dtypes.int64) * (dividend | dividend.like(1))
    checked(fault, low=0, high=0, complaint=Complaint("condition", message, "", current_place.get()))


def _among_scalars(name: str) -> Any:
    """An operator that, between two scalars, works in 64 bits and gives a scalar, as Python's would."""
    on_tensors = getattr(Tensor, name)

    def method(self: TracedScalar, *others: Any) -> Any:
        if not all(map(is_scalar, others)):
            return on_tensors(self, *others)
        scalars = [self, *others]
        in_order = scalars[::-1] if "__r" in name else scalars
        dtype = functools.reduce(dtypes.promote, map(widest_dtype, scalars))
        if "truediv" in name:
            dtype = dtypes.promote(dtype, dtypes.float64)
        elif not any(bits in name for bits in ("and", "or_", "xor", "invert")):
            dtype = dtypes.promote(dtype, dtypes.int64)

        def computed(dtype: DType) -> Value:
            return on_tensors(*(wrap(scalar_as(scalar, dtype, "a scalar")) for scalar in scalars)).value

        if dtype == dtypes.int64 and any(growing in name for growing in ("add", "sub", "mul", "pow")):
            _require_int64(computed(dtypes.float64))
        if dtype == dtypes.int64 and ("floordiv" in name or "mod" in name):
            _require_divisor(in_order)
        if dtype == dtypes.int64 and "lshift" in name:
            number, count = (scalar_as(x, dtypes.float64, "a scalar") for x in in_order)
            _require_int64(elementwise.chain(number, elementwise.pow(count.like(2), count)))
        return wrap(computed(dtype), TracedScalar)

    return method


for _operator in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    setattr(TracedScalar, f"__r{_operator}__", _among_scalars(f"__r{_operator}__"))
    setattr(TracedScalar, f"__{_operator}__", _among_scalars(f"__{_operator}__"))
    setattr(TracedScalar, f"__i{_operator}__", _among_scalars(f"__{_operator}__"))
for _operator in ("neg", "pos", "invert", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(TracedScalar, f"__{_operator}__", _among_scalars(f"__{_operator}__"))

_WIDEST = {bool: dtypes.bool_, int: dtypes.int64, Symbolic: dtypes.int64, float: dtypes.float64}
_WIDEST[complex] = dtypes.complex128
_SCALARS = (*_WIDEST, TracedScalar)


def is_scalar(x: Any) -> bool:
    """Whether x is weakly typed: it takes the other operand's dtype. NumPy's scalars keep their own."""
    return isinstance(x, _SCALARS) and not isinstance(x, np.generic)


def widest_dtype(scalar: Any) -> DType:
    if isinstance(scalar, TracedScalar):
        return scalar.dtype
    return next(dtype for kind, dtype in _WIDEST.items() if isinstance(scalar, kind))


def _promoted_with_scalar(dtype: DType | None, scalar_dtype: DType) -> DType:
    """The promoted dtype of a Python scalar and a tensor, or the scalar's default dtype if there is no tensor."""
    if scalar_dtype in dtypes.COMPLEX:
        return dtypes.complex_of(dtype if dtype is not None and dtype in dtypes.INEXACT else config.default_float)
    if scalar_dtype in dtypes.FLOATS:
        return dtype if dtype is not None and dtype in dtypes.INEXACT else config.default_float
    return scalar_dtype if dtype is None or dtype == dtypes.bool_ else dtype


def scalar_as(scalar: Any, dtype: DType, name: str) -> Value:
    """A scalar in a dtype, rounded once. An integer that does not fit is an error."""
    if not isinstance(scalar, TracedScalar | Symbolic):
        try:
            return _number_as(scalar, str(scalar) if scalar == 0 else "", dtype)  # 0.0 and -0.0 are equal keys
        except OverflowError:
            raise IntegerOverflowError(f"{name} is {scalar}, which does not fit {dtype}. Use a wider dtype.") from None
    value = scalar.value if isinstance(scalar, TracedScalar) else from_sizes(scalar)
    if value.dtype == dtypes.int64 != dtype and dtype in dtypes.INTEGERS:
        low, high = dtypes.extremes(dtype)
        complaint = Complaint("integer", str(dtype), "", current_place.get())
        value = checked(value, low=low, high=min(high, 2**63 - 1), complaint=complaint)
    return value.astype(dtype)


@functools.lru_cache(maxsize=1024, typed=True)
def _number_as(number: Any, spelling: str, dtype: DType) -> Value:
    if isinstance(number, int) and dtype in dtypes.INTEGERS:
        return from_host(np.array(number, dtype))
    array = np.array(number)
    return from_host(cast(np.array(float(number)) if array.dtype == object else array, dtype))


def value_of(x: TensorLike, name: str, dtype: DType | None = None) -> Value:
    """The argument called `name` as a Value, converted if a dtype is given. A NumPy array is read in place."""
    if type(x) is np.ndarray and dtype is None and x.dtype in dtypes.ALL and (flags := x.flags).c_contiguous:
        if flags.aligned:
            return Borrowed(ArrayType(x.shape, x.dtype), x, None)
    elif is_scalar(x):
        return scalar_as(x, _promoted_with_scalar(None, widest_dtype(x)) if dtype is None else dtype, name)
    if isinstance(x, Tensor):
        return x.value if dtype is None else x.value.astype(dtype)
    if isinstance(x, Value):  # one op hands its operand on to another
        return x if dtype is None else x.astype(dtype)
    if isinstance(x, Proxy):
        return value_of(x.operand(), name, dtype)
    if isinstance(x, list | tuple | range):
        return _from_nested(x, name, dtype)
    if holds_objects(x):
        return _from_nested(x.tolist(), name, dtype)
    array = numeric_array(x, name)
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    dense = np.require(cast(native, native.dtype if dtype is None else dtype), requirements=["C", "A"])
    if dense is array:
        return Borrowed(ArrayType(array.shape, array.dtype), array, None)
    return from_host(dense)


def is_masked(x: Any) -> bool:
    return hasattr(x, "mask") and isinstance(x, np.ma.MaskedArray)  # numpy.ma is slow to import


def holds_objects(x: Any) -> bool:
    """Whether it is an array, or a Series of pandas, whose items are Python's own."""
    return isinstance(getattr(x, "dtype", None), np.dtypes.ObjectDType) and hasattr(x, "tolist") and not is_masked(x)


def is_sparse(x: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices."""
    return hasattr(x, "tocsr")


def refuse_masked(x: Any, name: str) -> None:
    if is_masked(x):
        raise DTypeError(f"{name} is a masked array, and secant has no masks. Fill it in, with .filled(value).")


def numeric_array(x: Any, name: str) -> np.ndarray:
    """Any library's array as one of NumPy, in one of secant's dtypes and in either byte order."""
    refuse_masked(x, name)
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(x, torch.Tensor) and x.dtype == torch.bfloat16:  # it gives NumPy no bfloat16
            return np.asarray(x.view(torch.int16)).view(dtypes.bfloat16)
        array = np.asarray(x)
    except SecantError:
        raise
    except ValueError as error:
        raise ShapeError(f"{name} is ragged: its rows must all have one length.") from error
    except (TypeError, RuntimeError) as error:  # such as a tensor of PyTorch that needs a gradient
        raise DTypeError(f"{name}, a {type(x).__name__}, does not convert to a NumPy array: {error}") from error
    if array.dtype.kind not in "OT" and array.dtype.newbyteorder("=") in dtypes.ALL:
        return array
    if is_sparse(x):
        raise DTypeError(f"{name} is a sparse matrix, and tensors are dense. Convert it with .toarray().")
    if hasattr(x, "iloc") and array.ndim == 2 and array.size:  # pandas gives objects for a bool beside a float
        return np.column_stack([numeric_array(column, f"{name}[{label!r}]") for label, column in x.items()])
    found = "text" if array.dtype.kind in "UST" else array.dtype
    if array.dtype == object:
        odd = next((item for item in array.flat if not isinstance(item, int | float)), x)
        found = "text" if isinstance(odd, str) else type(odd).__name__
    raise DTypeError(f"{name} must be a tensor, an array, a number or a list of numbers, not {found}: {x!r:.60}")


def python_numbers(nested: Sequence[Any], name: str, dtype: DType | None = None) -> np.ndarray | None:
    """Nested lists as an array, by NumPy's fast path. None unless they hold only Python's numbers."""
    level, kinds = nested, set(map(type, nested))
    for _ in range(MOST_DIMENSIONS):
        if kinds <= PYTHON_NUMBERS or not all(issubclass(kind, list | tuple | range) for kind in kinds):
            break
        level = list(itertools.chain.from_iterable(level))
        kinds = set(map(type, level))
    if not kinds <= PYTHON_NUMBERS:
        return None
    dtype = _default_dtype(frozenset(kinds), config.default_float) if dtype is None else dtype
    try:
        is_integral = kinds <= {bool, int} and dtype in dtypes.INTEGERS
        return cast(np.array(nested, dtype if is_integral else complex if complex in kinds else float), dtype)
    except OverflowError as error:
        raise IntegerOverflowError(f"{name} holds an integer that does not fit {dtype}. Use a wider dtype.") from error
    except ValueError as error:
        raise ShapeError(f"{name} is ragged: its rows must all have one length.") from error


@functools.cache
def _default_dtype(kinds: frozenset[type], default_float: DType) -> DType:
    return result_dtype([kind() for kind in kinds]) if kinds else default_float


def _from_nested(nested: Any, name: str, dtype: DType | None) -> Value:
    if not isinstance(nested, list | tuple | range):
        return value_of(nested, name, dtype)
    if (array := python_numbers(nested, name, dtype)) is not None:
        return from_host(array)
    leaves, _ = flatten(list(nested))
    if set(map(type, leaves)) <= PYTHON_NUMBERS:
        numeric_array(nested, name)  # raises for None or a dict, which are not leaves, and for rows of different rank
    if dtype is None:
        one_of_each = {(type(leaf), getattr(leaf, "dtype", None)): leaf for leaf in leaves}.values()
        dtype = result_dtype([leaf if is_scalar(leaf) else value_of(leaf, name) for leaf in one_of_each])
    return _stacked(nested, name, dtype)


def _stacked(nested: Sequence[Any], name: str, dtype: DType) -> Value:
    if all(isinstance(row, np.ndarray | np.generic) and row.shape == nested[0].shape for row in nested):
        if len({(type(row), row.dtype) for row in nested}) > 1:  # NumPy would promote them its own way, or drop masks
            nested = [row if row.dtype == object else cast(numeric_array(row, name), dtype) for row in nested]
        for row in nested[:1]:
            refuse_masked(row, name)
        return value_of(np.array(nested), name, dtype)
    rows = [value_of(row, name, dtype) for row in nested]
    if any(row.ndim != rows[0].ndim or not all(map(must_equal, row.shape, rows[0].shape)) for row in rows):
        raise ShapeError(f"{name} is ragged: its rows have the shapes {sorted({hints(row.shape) for row in rows})}.")
    return concat(*(reshape_to(row, (1, *row.shape)) for row in rows), axis=0)


def result_dtype(operands: Sequence[Any]) -> DType:
    """The dtype that Values and scalars are promoted to."""
    strong = [operand.dtype for operand in operands if not is_scalar(operand)]
    dtype = functools.reduce(dtypes.promote, strong) if strong else None
    for scalar in filter(is_scalar, operands):
        dtype = _promoted_with_scalar(dtype, widest_dtype(scalar))
    assert dtype is not None
    return dtype


def promoted(operands: dict[str, TensorLike], accepts: frozenset[DType] = dtypes.ALL) -> list[Value]:
    """Named arguments as Values of one dtype. Integers become the default float where only floats are accepted."""
    found, dtype = _with_common_dtype(operands, accepts)
    return [x.astype(dtype) if isinstance(x, Value) else scalar_as(x, dtype, name) for name, x in found.items()]


def matmul_operands(operands: dict[str, TensorLike]) -> tuple[list[Value], DType]:
    """`promoted` for a matmul or a convolution, and the result's dtype. If that is float32, 16-bit floats stay as they
    are, since the kernel widens them as it reads."""
    found, dtype = _with_common_dtype(operands, dtypes.NUMERIC)
    values = [x if isinstance(x, Value) else scalar_as(x, dtype, name) for name, x in found.items()]
    return [x if dtype == dtypes.float32 and x.dtype in dtypes.HALVES else x.astype(dtype) for x in values], dtype


def _with_common_dtype(operands: dict[str, TensorLike], accepts: frozenset[DType]) -> tuple[dict[str, Any], DType]:
    found = {name: x if is_scalar(x) else value_of(x, name) for name, x in operands.items()}
    dtype = result_dtype(list(found.values()))
    if dtype not in accepts:
        if dtype not in dtypes.EXACT or not accepts <= dtypes.INEXACT:
            raise DTypeError(
                f"{' and '.join(operands)} cannot be {dtype}. Convert with astype to one of: {dtypes.names(accepts)}."
            )
        dtype = config.default_float
    if dtype == dtypes.float64 or dtype == dtypes.complex128:  # a list's floats must not pass through float32
        found |= {name: value_of(x, name, dtype) for name, x in operands.items() if isinstance(x, list | tuple)}
    return found, dtype


def deliver(result: Value, out: Tensor | None) -> Tensor:
    """An op's result as a new Tensor, or in the one that the caller gave."""
    if out is None:
        return wrap(result)
    if not isinstance(out, Tensor) or isinstance(out, TracedScalar):
        raise DTypeError(f"out must be a Tensor, not {type(out).__name__}: secant never writes to borrowed memory.")
    out.refuse_if_view()
    out.assign(result, "out")
    return out
