"""New ops. Each is a function that converts its arguments as a built-in op does, and works under every transform."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from secant.base.dtypes import FLOATS, INEXACT, DType, as_dtype
from secant.base.errors import ArgumentError, DTypeError, SecantError
from secant.base.sizes import Symbolic
from secant.base.trees import flatten
from secant.composites.precision import widened
from secant.core.backend import backend_of, to_host
from secant.core.primitive import Composite, Primitive
from secant.core.registry import batchers, cpu_overrides, gradients, kernels, overridden, primitives, transposes
from secant.core.value import ArrayType, Value, from_host
from secant.extend.adapting import TensorFunction, applied, as_returned, listed, require_types, result_types, traced
from secant.extend.devices import NumpyKernel, checked_kernel, require_computed
from secant.extend.registration import (
    ABSENT,
    Change,
    Registration,
    is_built_in,
    require_free,
    require_functions,
    require_name,
    unlisted,
)
from secant.interpreters.forward import jvp
from secant.interpreters.staging import stage_primitive
from secant.ops._support.arguments import as_int, as_shape
from secant.ops._support.conversion import deliver, promoted, value_of
from secant.primitives.elementwise import scale_singular
from secant.primitives.rules import Tangents, add_tangents, broadcast_shapes, broadcast_to, common_dtype, reshape_to
from secant.tensor import Tensor, wrap

Conversion = Callable[[dict[str, Any]], list[Value]]


class Op(Registration):
    """An op of yours. Call it with its operands by position and its params by keyword; one result may go to `out=`.

    >>> with sc.extend.elementwise("twice", lambda x: 2 * x) as twice:
    ...     twice([1, 2])
    Tensor([2., 4.], dtype=float32)
    """

    def __init__(self, kind: str, name: str, changes: Sequence[Change], convert: Conversion | None = None) -> None:
        super().__init__(kind, name, changes)
        self.__name__, self._convert = name, convert or _each_as_it_is

    def __call__(self, *operands: Any, out: Tensor | None = None, **params: Any) -> Any:
        try:
            if self.name not in primitives:
                raise ArgumentError("this op has been restored, and no longer exists. Register it again.")
            primitive = primitives[self.name]
            if not operands:
                raise ArgumentError("it needs at least one operand, passed by position.")
            if primitive.many_results and out is not None:
                raise ArgumentError("out takes one result, but this op has several.")
            values = self._convert({f"x{i}": x for i, x in enumerate(operands, 1)})
            results = primitive(*values, **{name: _as_param(name, param) for name, param in params.items()})
            return tuple(map(wrap, results)) if primitive.many_results else deliver(results, out)
        except SecantError as error:
            error.op = self.name
            raise


def _each_as_it_is(operands: dict[str, Any]) -> list[Value]:
    return [value_of(x, name) for name, x in operands.items()]


def _as_param(name: str, param: Any) -> Any:
    param = tuple(param) if isinstance(param, list) else param
    try:
        hash(param if not any(isinstance(leaf, Symbolic) for leaf in flatten(param)[0]) else None)
    except TypeError:
        raise DTypeError(
            f"{name} selects a program, so it must be hashable, and a {type(param).__name__} is not. "
            "Pass tensors and arrays by position."
        ) from None
    return param


def elementwise(
    name: str,
    arithmetic: TensorFunction,
    *derivatives: TensorFunction | None,
    dtypes: Iterable[DTypeLike] = FLOATS,
    replace: bool = False,
) -> Op:
    """An elementwise op from its arithmetic, written with secant's elementwise ops. It fuses like those.

    Each derivative is by one operand, and is a function of the operands and then the result; None is zero. With none
    given, the arithmetic is differentiated. Operands broadcast and take one dtype among `dtypes`, which the result
    has too. Half precision is computed in float32 and rounded once.

    >>> with sc.extend.elementwise("cube", lambda x: x * x * x, lambda x, y: 3 * x * x) as cube:
    ...     cube([1, 2]), sc.grad(sc.grad(cube))(2.0)
    (Tensor([1., 8.], dtype=float32), Tensor(12., dtype=float32))
    """
    _require_new(name, replace)
    require_functions("arithmetic", arithmetic)
    require_functions("each derivative", *(partial for partial in derivatives if partial is not None))
    if isinstance(dtypes, str) or not isinstance(dtypes, Iterable):
        raise DTypeError(f"dtypes must be a list of dtypes, such as [sc.float32], not {dtypes!r}.")
    built_in = primitives[name] if is_built_in(name) else None
    accepts: frozenset[DType] = getattr(built_in, "accepts", None) or frozenset(map(as_dtype, dtypes))

    def type_rule(*types: ArrayType, **params: Any) -> ArrayType:
        if derivatives and len(types) != len(derivatives):
            raise ArgumentError(f"it has {len(derivatives)} derivatives, one for each operand, but got {len(types)}.")
        return ArrayType(broadcast_shapes(*(type.shape for type in types)), common_dtype(types, accepts))

    def decomposition(*operands: Value, **params: Any) -> Value:
        (result,) = result_types(primitives[name], operands, params)
        return broadcast_to(_each(arithmetic, operands, params, result.dtype, f"{name!r}"), result.shape)

    def derivative(primals: Sequence[Value], tangents: Tangents, **params: Any) -> tuple[Value, Value | None]:
        result, what = primitives[name](*primals, **params), f"the derivative of {name!r}"
        terms = [
            scale_singular(dx, _each(partial, [*primals, result], params, dx.dtype, what))
            for dx, partial in zip(tangents, derivatives)
            if dx and partial
        ]
        tangent = add_tangents(terms) if result.dtype in INEXACT else None
        return result, tangent and broadcast_to(tangent.astype(result.dtype), result.shape)

    def batcher(operands: Sequence[Value], is_batched: Sequence[bool], **params: Any) -> Value:
        rank = max(x.ndim - flag for x, flag in zip(operands, is_batched))
        aligned = [
            reshape_to(x, (x.shape[0], *(1,) * (rank + 1 - x.ndim), *x.shape[1:])) if flag else x
            for x, flag in zip(operands, is_batched)
        ]
        return primitives[name](*aligned, **params)

    changes = _decomposed(name, type_rule, decomposition, many_results=False)
    changes += [Change(batchers, name, batcher)] * (not is_built_in(name))
    changes += [Change(gradients, name, derivative)] * bool(derivatives)
    return Op("elementwise op", name, _last_of_each(changes), lambda operands: promoted(operands, accepts))


def _each(function: TensorFunction, values: Sequence[Value], params: dict[str, Any], dtype: DType, what: str) -> Value:
    """A function of elements, applied to whole values."""
    results = applied(functools.partial(function, **params), list(map(widened, values)), what)
    shape = broadcast_shapes(*(x.shape for x in values))
    if len(results) != 1 or results[0].ndim > len(shape):
        raise ArgumentError(f"{what} must give one number for each element. For other ops, use sc.extend.composite.")
    return results[0].astype(dtype)


def composite(name: str, decomposition: TensorFunction, *, results: int = 1, replace: bool = False) -> Op:
    """A named op that is `decomposition(*tensors, **params)` until it is given a kernel or a gradient of its own.

    >>> def normalize(x, axis=-1):
    ...     return x * sc.rsqrt(sc.sum(x * x, axis=axis, keepdims=True))
    >>> with sc.extend.composite("normalize", normalize) as unit:
    ...     sc.trace(lambda x: unit(x, axis=0), sc.ones(3))
    graph(v0: float32[3]):
      v1: float32[3] = normalize(v0, axis=0)
      return v1
    """
    _require_new(name, replace)
    require_functions("decomposition", decomposition)
    count, what = as_int(results, "results", least=1), f"the decomposition of {name!r}"

    def type_rule(*types: ArrayType, **params: Any) -> Any:
        outputs = traced(functools.partial(decomposition, **params), types, what).outputs
        return _counted([var.type for var in outputs], count, what)

    def on_values(*operands: Value, **params: Any) -> Any:
        found = applied(functools.partial(decomposition, **params), operands, what)
        if is_built_in(name):
            require_types(found, result_types(primitives[name], operands, params), what)
        return as_returned(primitives[name], found)

    return Op("composite", name, _last_of_each(_decomposed(name, type_rule, on_values, many_results=count > 1)))


def primitive(
    name: str,
    type_rule: Callable[..., ArrayType | Sequence[ArrayType]],
    kernel: NumpyKernel | None = None,
    *,
    results: int = 1,
    replace: bool = False,
) -> Op:
    """An op that secant cannot see into. `kernel(*arrays, **params)` computes it with NumPy, on every device.

    `type_rule(*types, **params)` is given the `shape` and `dtype` of each operand, and returns an `ArrayType` for each
    result. Under `jit` a size may be symbolic, and arithmetic keeps it so. Add `gradient`, `transpose` and `batching`
    for the transforms that you need.

    >>> def shorter(x):
    ...     return sc.extend.ArrayType((x.shape[0] - 1,), x.dtype)
    >>> with sc.extend.primitive("steps", shorter, np.diff) as steps:
    ...     sc.jit(lambda x: steps(x * x))(sc.arange(4.0))
    Tensor([1., 3., 5.], dtype=float32)
    """
    _require_new(name, replace)
    require_functions("type_rule", type_rule)
    require_functions("kernel", type_rule if kernel is None else kernel)
    count, what = as_int(results, "results", least=1), f"the type rule of {name!r}"
    if is_built_in(name):
        raise ArgumentError(
            f"other ops rely on the type of {name!r}. Replace its kernel, gradient, transpose or batching instead."
        )

    def checked_rule(*types: ArrayType, **params: Any) -> Any:
        given: Any = type_rule(*types, **params)
        found = [given] if hasattr(given, "dtype") or not isinstance(given, tuple | list) else given
        if not all(hasattr(type, "shape") and hasattr(type, "dtype") for type in found):
            raise DTypeError(f"{what} must return sc.extend.ArrayType(shape, dtype), not {given!r:.60}")
        return _counted([ArrayType(as_shape(type.shape), as_dtype(type.dtype)) for type in found], count, what)

    new, changes = _defined(name, lambda: Primitive(name, checked_rule, family="host", many_results=count > 1))
    changes += [Change(kernels, ("reference", name), checked_kernel(new, kernel))] if kernel else []
    return Op("primitive", name, _last_of_each(changes))


def _counted(types: list[ArrayType], count: int, what: str) -> Any:
    if len(types) != count:
        raise ArgumentError(f"{what} gave {len(types)} results, but the op was registered with results={count}.")
    return types if count > 1 else types[0]


def _require_new(name: str, replace: bool) -> None:
    require_name(name)
    require_free(name in primitives, f"the op {name!r}", replace)


def _defined(name: str, make: Callable[[], Primitive]) -> tuple[Primitive, list[Change]]:
    """A user's primitive, and the changes that replace every rule and kernel registered under its name."""
    earlier = primitives.get(name)
    new = unlisted(make())
    if earlier is not None:
        primitives[name] = earlier
    hidden = [Change(table, name, ABSENT) for table in (gradients, transposes, batchers, cpu_overrides)]
    hidden += [Change(kernels, key, ABSENT) for key in kernels if key[1] == name]
    return new, [*hidden, Change(primitives, name, new), Change(overridden, name, True)]


def _decomposed(name: str, type_rule: Any, decomposition: Callable[..., Any], many_results: bool) -> list[Change]:
    decomposition.__name__ = name
    if is_built_in(name):
        return _in_place_of(primitives[name], decomposition)
    return _defined(name, lambda: Composite(decomposition, type_rule, many_results=many_results))[1]


def _in_place_of(built_in: Primitive, given: Callable[..., Any]) -> list[Change]:
    """Override how a built-in primitive is computed. The object and its type rule stay, since other ops refer to it."""
    require_computed(built_in)
    name = built_in.name

    def decomposition(*operands: Value, **params: Any) -> Any:
        graph = stage_primitive(given, [x.type for x in operands], params)
        if any(node.primitive is built_in for node in graph.nodes):
            raise ArgumentError(f"the replacement of {name!r} uses {name} itself. Use other ops, or a NumPy kernel.")
        return as_returned(built_in, graph.evaluate(operands))

    def on_host(*arrays: np.ndarray, **params: Any) -> Any:
        operands = list(map(from_host, arrays))
        graph = stage_primitive(decomposition, [x.type for x in operands], params)
        results = backend_of["reference"].compile(graph)(operands, (), None)
        return as_returned(built_in, [to_host(result).copy() for result in results])

    def derivative(primals: Sequence[Value], tangents: Tangents, **params: Any) -> tuple[Any, Any]:
        results, moved = jvp(lambda xs: listed(built_in, decomposition(*xs, **params)), primals, tangents)
        return as_returned(built_in, results), as_returned(built_in, moved)

    return [
        Change(primitives, name, built_in),
        Change(overridden, name, True),
        Change(kernels, ("reference", name), on_host),
        Change(cpu_overrides, name, [lambda _, *operands, **params: decomposition(*operands, **params)]),
        Change(gradients, name, derivative),
        *([Change(vars(built_in), "decomposition", decomposition)] if isinstance(built_in, Composite) else []),
    ]


def _last_of_each(changes: Sequence[Change]) -> list[Change]:
    return list({(id(change.table), change.key): change for change in changes}.values())
