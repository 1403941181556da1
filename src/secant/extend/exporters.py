"""ONNX forms: what `sc.export` writes for an op."""

import functools
from collections.abc import Sequence
from typing import Any

from secant.base.errors import ArgumentError, DTypeError
from secant.core.tracing import this_thread
from secant.core.value import ArrayType, Value
from secant.extend.adapting import TensorFunction, applied, as_returned, listed, require_types
from secant.extend.registration import (
    Change,
    OpLike,
    Registration,
    owner_of,
    primitive_of,
    require_free,
    require_functions,
    require_name,
)
from secant.ops._support.arguments import as_int
from secant.ops._support.conversion import value_of
from secant.tensor import wrap


def onnx_form(op: OpLike, form: TensorFunction, *, replace: bool = False) -> Registration:
    """Say what `sc.export` writes for an op: `form(*tensors, **params)`, made of secant's ops and `onnx_node`.

    An op from `elementwise` or `composite` needs none, since it is written as what it is made of.

    >>> def shorter(x):
    ...     return sc.extend.ArrayType((x.shape[0] - 1,), x.dtype)
    >>> with sc.extend.primitive("steps", shorter, np.diff) as steps:
    ...     sc.extend.onnx_form(steps, lambda x: x[1:] - x[:-1])
    <ONNX form 'steps'>
    """
    from secant.interop.formats.onnx.export import forms, nodes  # noqa: F401  (importing the built-in forms registers them)

    primitive = primitive_of(op)
    name, what = primitive.name, f"the ONNX form of {primitive.name!r}"
    require_functions("form", form)
    require_free(name in nodes.forms or name in nodes.early_forms, what, replace)

    def on_values(result: Any, *operands: Value, **params: Any) -> Any:
        found = applied(functools.partial(form, **params), operands, what)
        require_types(found, listed(primitive, result), what)
        return as_returned(primitive, found)

    return Registration("ONNX form", name, [Change(nodes.early_forms, name, on_values)], owner_of(name))


def onnx_node(name: str, *inputs: Any, like: Any, version: int = 1, **attributes: Any) -> Any:
    """One node, inside an `onnx_form`. An op of a custom domain, with its `version`, is named as in "com.example.Gate".

    `like` is a tensor or an `ArrayType` with the result's shape and dtype, or a list of them for several results. An
    input of None is left out.

    >>> with sc.extend.elementwise("softsign", lambda x: x / (1 + abs(x))) as softsign:
    ...     sc.extend.onnx_form(softsign, lambda x: sc.extend.onnx_node("Softsign", x, like=x))
    <ONNX form 'softsign'>
    """
    from secant.interop.formats.onnx.export import nodes

    require_name(name)
    if this_thread.staging is None or nodes.opset.get(None) is None:
        raise ArgumentError("onnx_node works only inside a form given to sc.extend.onnx_form, as a file is written.")
    domain, _, short = name.rpartition(".")
    is_many = isinstance(like, Sequence) and not isinstance(like, ArrayType)
    examples = like if is_many else [like]
    if not all(hasattr(x, "shape") and hasattr(x, "dtype") for x in examples):
        raise DTypeError(f"onnx_node: like must be a tensor or an ArrayType, or a list of them, not {like!r:.60}")
    results = tuple(ArrayType(tuple(x.shape), x.dtype) for x in examples)
    absent = tuple(place for place, x in enumerate(inputs) if x is None)
    if domain:
        version = as_int(version, "version", 1)
        operator = nodes.Operator(short, tuple(attributes.items()), absent, domain=domain, version=version)
    else:
        operator = nodes.operator_of(short, attributes, absent)
    operands = [value_of(x, f"an input of {name}") for x in inputs if x is not None]
    found = tuple(map(wrap, nodes.onnx_node(*operands, operator=operator, results=results)))
    return found if is_many else found[0]
