"""Importer ops: the meaning of a model file's ops."""

import inspect
from collections.abc import Callable

from secant.base.errors import ArgumentError
from secant.extend.registration import Change, Registration, require_free, require_functions, require_name
from secant.interop.formats.registry import dialects
from secant.interop.graph.op_table import ForeignOp
from secant.ops._support.arguments import as_choice, as_int


def importer_op(
    name: str,
    function: Callable[..., object],
    *,
    format: str = "onnx",
    since: int = 1,
    outputs: int | None = 1,
    replace: bool = False,
) -> Registration:
    """Let `sc.load` open models with this op. An op of a custom ONNX domain is named as in "com.example.Gate".

    The function's positional parameters are the node's inputs, and its keyword-only ones the node's attributes. It
    serves every version of the op from `since` on, and gives at most `outputs` results.

    >>> def gate(x, *, beta=1.0):
    ...     return x * sc.sigmoid(beta * x)
    >>> with sc.extend.importer_op("com.example.Gate", gate):
    ...     "com.example.Gate" in sc.extend.registered().importer_ops["onnx"]
    True
    """
    require_name(name)
    require_functions("function", function)
    _require_named_attributes(function)
    table = dialects()[as_choice(format, "format", tuple(dialects()))].op_table()
    since = as_int(since, "since", least=0)
    versions = table.get(name, [])
    is_taken = any(not getattr(op.function, "is_replaceable", False) for op in versions)
    require_free(is_taken, f"the {format} op {name!r}", replace)
    new = ForeignOp(function, since, None if outputs is None else as_int(outputs, "outputs", least=1))
    return Registration(
        f"{format} op", name, [Change(table, name, [*(op for op in versions if op.since < since), new])]
    )


def _require_named_attributes(function: Callable[..., object]) -> None:
    advice = "Name the node's inputs and then its attributes, as in `lambda x, *, beta=1.0: ...`."
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise ArgumentError(f"importer_op: {function!r} does not tell its parameters. {advice}") from None
    if rest := [parameter for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD]:
        raise ArgumentError(f"importer_op: **{rest[0].name} would let an unknown attribute slip by. {advice}")
