"""From what a caller passes to a model to what its program takes: names matched, dtypes cast and sizes checked."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from secant.base import dtypes
from secant.base.casting import cast
from secant.base.dtypes import DType
from secant.base.errors import ArgumentError, DTypeError, ShapeError, current_place
from secant.base.sizes import Shape, hints
from secant.core.backend import DEFAULT_DEVICE
from secant.core.value import Value, from_host
from secant.interop.graph.source import Contained
from secant.interop.runtime.stage_values import Map
from secant.interpreters.staging import known_elements
from secant.ops._support.conversion import holds_objects, is_scalar, is_sparse, refuse_masked, value_of
from secant.primitives.indexing import Complaint, checked
from secant.primitives.movement import on_device
from secant.tensor import Tensor, wrap
from secant.transforms.spec import Spec


def by_name(
    specs: Mapping[str, Spec], ignored: Collection[str], positional: Sequence[Any], keywords: Mapping[str, Any]
) -> Mapping[str, Any]:
    """A call's arguments, whether they came as one dict, by position or by keyword."""
    if len(positional) == 1 and isinstance(positional[0], Mapping) and not is_sparse(positional[0]):
        given = positional[0]
    elif len(positional) <= len(specs):
        given = dict(zip(specs, positional))
    else:
        raise ArgumentError(f"{len(positional)} inputs are too many. {_listed(specs)}")
    if keywords:
        if twice := [name for name in keywords if name in given]:
            raise ArgumentError(f"the input {twice[0]!r} is given twice. {_listed(specs)}")
        given = {**given, **keywords}
    if given.keys() != specs.keys():
        faults = [f"there is no input {name!r}" for name in given if name not in specs and name not in ignored]
        faults += [f"the input {name!r} is missing" for name in specs if name not in given]
        if faults:
            raise ArgumentError(f"{', and '.join(faults)}. {_listed(specs)}")
    return given


def _listed(specs: Mapping[str, Spec]) -> str:
    inputs = ", ".join(f"{name!r}: {spec}" for name, spec in specs.items())
    return f"The model takes {inputs or 'no inputs'}."


def conformed(x: Any, name: str, spec: Spec, device: str) -> Any:
    """An input as its Spec asks for it. An array that already fits is read in place."""
    if type(x) is np.ndarray and type(spec) is Spec and x.dtype is spec.dtype and _has_shape(x.shape, spec.shape or ()):
        return x
    if isinstance(spec, Contained):
        return _contents(x, name, spec.containers, spec, device)
    fits = (type(x) is np.ndarray or (type(x) is Tensor and x.device == device)) and x.dtype == spec.dtype
    if spec.dtype.kind == "U":
        x = x if isinstance(x, Tensor) and x.dtype.kind == "U" else _text(x, name)  # the exporter traces strings
    elif not fits and not spec.is_tensor:
        raise DTypeError(f"the input {name!r} must be a NumPy array of {spec.dtype}, which ml_dtypes provides.")
    elif not fits:
        what = f"the input {name!r}"
        value = value_of(x, what)
        if value.dtype in dtypes.FLOATS and (is_scalar(x) or isinstance(x, list | tuple) or holds_objects(x)):
            value = value_of(x, what, dtypes.float64)  # so that Python floats are rounded once
        x = wrap(on_device(_cast(value, spec.dtype, what), device))
    if spec.shape is not None and not _has_shape(x.shape, spec.shape):
        dtype = "str" if spec.dtype.kind == "U" else f"sc.{spec.dtype}"
        raise ShapeError(
            f"the input {name!r} has the shape {hints(x.shape)}, but the model declares {spec.shape}. To run it on "
            f"each of a batch, use sc.vmap(model). If it works at other sizes too, say so with "
            f"sc.load(path, inputs={{{name!r}: sc.Spec(shape, {dtype})}}), where a string is dynamic."
        )
    return x


def _contents(x: Any, name: str, containers: Sequence[str], spec: Contained, device: str) -> Any:
    if not containers:
        x = conformed(x, name, Spec(None, spec.dtype), device)  # the tensors of a sequence may differ in shape
        return x if spec.dtype.kind == "U" else wrap(value_of(x, name))
    if containers[0] == "map":
        return _map(x, name, spec)
    if containers[0] == "optional":
        return None if x is None else _contents(x, name, containers[1:], spec, device)
    if not isinstance(x, list | tuple):
        raise DTypeError(f"the input {name!r} is a sequence, so it must be a list of tensors, not {type(x).__name__}.")
    return [_contents(item, name, containers[1:], spec, device) for item in x]


def _map(x: Any, name: str, spec: Contained) -> Map:
    key_types, key_name = (str, "strings") if spec.key_type is str else (Integral, "integers")
    if not isinstance(x, Mapping) or not all(isinstance(key, key_types) for key in x):
        raise DTypeError(f"the input {name!r} is a map, so it must be a dict whose keys are {key_name}, not {x!r:.60}")
    values = np.asarray(conformed(list(x.values()), name, Spec((len(x),), spec.dtype), DEFAULT_DEVICE))
    result = Map(zip(x, values.tolist()))
    result.dtype = spec.dtype
    return result


def _text(x: Any, name: str) -> np.ndarray:
    refuse_masked(x, f"the input {name!r}")
    items = np.asarray(x, dtype=object) if not isinstance(x, Tensor) else np.array([x.dtype])
    if not all(isinstance(item, str | bytes) for item in items.flat):
        raise DTypeError(f"the input {name!r} must hold strings, not {x!r:.60}")
    texts = [item.decode(errors="surrogateescape") if isinstance(item, bytes) else item for item in items.flat]
    return np.array(texts, dtype=str).reshape(items.shape)


def _has_shape(shape: Shape, declared: tuple[int | str, ...]) -> bool:
    for size, want in zip(shape, declared):  # every call comes here, and `all` would take twice as long
        if type(want) is not str and size != want:
            return False
    return len(shape) == len(declared)


def _cast(value: Value, dtype: DType, what: str) -> Value:
    if value.dtype == dtype:
        return value
    both, elements = {value.dtype, dtype}, known_elements(value)
    if elements is not None and elements.dtype != object:
        converted = cast(elements, dtype)
        if both <= dtypes.FLOATS or _is_exact(elements, converted):
            return from_host(converted)
        raise DTypeError(f"{what} must be {dtype}, which does not hold its {value.dtype} values exactly.")
    if both <= dtypes.FLOATS or value.dtype == dtypes.bool_:
        return value.astype(dtype)
    if both <= dtypes.INTEGERS and value.dtype != dtypes.uint64:
        low, high = dtypes.extremes(dtype)
        complaint = Complaint("integer", f"{what}, which is {dtype}", "", current_place.get())
        return checked(value.astype(dtypes.int64), low=low, high=min(high, 2**63 - 1), complaint=complaint).astype(
            dtype
        )
    if value.dtype in dtypes.INTEGERS and dtype in dtypes.FLOATS and value.dtype.itemsize < dtype.itemsize:
        return value.astype(dtype)
    raise DTypeError(f"{what} must be {dtype}, but is a traced {value.dtype}. Convert it with astype.")


def _is_exact(original: np.ndarray, converted: np.ndarray) -> bool:
    # The round trip misses a sign that wraps round, and the comparison misses what float64 cannot tell apart.
    return np.array_equal(cast(converted, original.dtype), original) and np.array_equal(converted, original)
