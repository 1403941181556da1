"""ONNX nodes as primitives, and the table of forms that turn secant's primitives into them.

A form is `form(result, *operands, **params)`, where `result` is the type that it must give. It is written on Values,
with `node` and with other primitives, which are translated in their turn. One that gives None does not apply.
"""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import onnx

from secant.base import dtypes
from secant.base.dtypes import DType, bfloat16, bool_, float16, float32, float64, int8, int16, int32, int64, uint8
from secant.base.errors import Function, UnsupportedError
from secant.base.sizes import Size, is_static
from secant.core.primitive import Primitive
from secant.core.registry import primitives
from secant.core.value import ArrayType, Value
from secant.interpreters.staging import from_sizes

Kind = TypeVar("Kind", bound=Primitive)

OPSETS = range(13, 25)
opset: ContextVar[int] = ContextVar("opset")

forms: dict[str, Callable[..., Any]] = {}  # by the name of a primitive
early_forms: dict[str, Callable[..., Any]] = {}  # applied first, so that the transposes round them can cancel


def form(*names: str, table: dict[str, Any] = forms) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names, function))
        return function

    return register


class Operator(NamedTuple):
    """What a node does. Its last `captured` operands are not inputs: they are the last inputs of its subgraphs."""

    name: str
    attributes: tuple[tuple[str, Any], ...] = ()
    absent: tuple[int, ...] = ()  # the places of optional inputs that are left out
    captured: int = 0
    domain: str = ""
    version: int = 1  # of a domain other than ONNX's own
    label: str = ""  # the node's name, which a runtime shows when the node fails


def private(primitive: Kind) -> Kind:
    """A primitive that only the writer uses, taken out of the registry, where each needs its rules and kernels."""
    del primitives[primitive.name]
    return primitive


onnx_node = private(Primitive("onnx_node", lambda *_, operator, results: list(results), many_results=True))

# A node with one operand and a result of its type, which moves through transposes as any elementwise op does.
onnx_map = private(Primitive("onnx_map", lambda x, operator: x, family="elementwise"))

# Sizes as an int64 vector, computed from the shapes of the file's inputs.
onnx_sizes = private(Primitive("onnx_sizes", lambda sizes: ArrayType((len(sizes),), int64)))

# Says that a data-dependent size is an axis of this value or, with no axis, the one element of this int64 vector.
onnx_defines = private(Primitive("onnx_defines", lambda x, size, axis: [], many_results=True, effect=True))

# The type that stands for an ONNX sequence in a trace. No tensor has so many axes.
SEQUENCE = ArrayType((1,) * 65, bool_)

_FLOATS = frozenset({float16, float32, float64})
_WORDS = _FLOATS | {int32, int64}
_NUMBERS = _FLOATS | dtypes.INTEGERS

# The dtypes for which runtimes commonly have a kernel. The specification allows more. An op that is not listed only
# moves elements, or is never given an unusual dtype.
RUNS_IN = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Mod", "Abs", "Sign", "Less", "LessOrEqual"], _NUMBERS),
    **dict.fromkeys(["Neg", "Pow", "MatMul", "CumSum", "Relu", "ReduceSum", "ReduceProd"], _WORDS),
    **dict.fromkeys(["ReduceMax", "ReduceMin", "ArgMax", "ArgMin", "TopK", "Where", "Pad"], _WORDS | {uint8}),
    **dict.fromkeys(["Max", "Min"], _WORDS | {uint8, dtypes.uint32, dtypes.uint64}),
    "Equal": _NUMBERS | {bool_},
    "ScatterElements": dtypes.ALL - dtypes.HALVES,
    **dict.fromkeys(["IsInf", "IsNaN", "DFT"], frozenset({float32, float64})),
}
MOVES = frozenset(
    {"Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Slice", "Transpose", "Squeeze", "Unsqueeze"}
)
COMPARES = frozenset({"Equal", "Less", "LessOrEqual", "IsInf", "IsNaN", "ArgMax", "ArgMin"})

# What holds a dtype's values. A uint64 wraps round in an int64, which keeps all but its order.
WIDER: dict[DType, DType] = {
    **dict.fromkeys([bool_, int8, uint8, int16, dtypes.uint16], int32),
    **dict.fromkeys([dtypes.uint32, dtypes.uint64], int64),
    **dict.fromkeys([float16, bfloat16], float32),
}


def node(name: str, *inputs: Value | None, like: ArrayType, **attributes: Any) -> Value:
    """The one result, of the type `like`, of an ONNX op."""
    return nodes(name, *inputs, like=[like], **attributes)[0]


def nodes(name: str, *inputs: Value | None, like: Sequence[ArrayType], **attributes: Any) -> list[Value]:
    """The results of an ONNX op, computed in a wider dtype if runtimes lack this one."""
    given = [x for x in inputs if x is not None]
    dtype = wide = given[1 if name == "Where" else 0].dtype
    runs = dtype in RUNS_IN[name] if name in RUNS_IN else dtype != bfloat16 or name in MOVES
    if not runs:
        wide = WIDER[dtype]
        given = [x.astype(wide) if x.dtype == dtype else x for x in given]
    results = [ArrayType(t.shape, wide if t.dtype == dtype and name not in COMPARES else t.dtype) for t in like]
    absent = tuple(place for place, x in enumerate(inputs) if x is None)
    found = onnx_node(*given, operator=operator_of(name, attributes, absent), results=tuple(results))
    return [y.astype(type.dtype) for y, type in zip(found, like)]


def mapped(name: str, x: Value, **attributes: Any) -> Value:
    """An elementwise ONNX op of one float."""
    wide = x.astype(float32) if x.dtype == bfloat16 else x
    return onnx_map(wide, operator=operator_of(name, attributes)).astype(x.dtype)


def operator_of(name: str, attributes: dict[str, Any], absent: tuple[int, ...] = (), captured: int = 0) -> Operator:
    if not exists(name, *attributes):
        later = (version for version in range(opset.get(), OPSETS.stop) if _has(version, name, *attributes))
        if (since := next(later, None)) is None:
            raise UnsupportedError(f"ONNX has no op {name} with the attributes {list(attributes)}.")
        raise UnsupportedError(f"it needs ONNX's {name} as of opset {since}. Pass opset={since} or more.")
    return Operator(name, tuple(attributes.items()), absent, captured)


def exists(name: str, *attributes: str) -> bool:
    """Whether the opset that is being written has this op, with these attributes."""
    return _has(opset.get(), name, *attributes)


@functools.cache
def _has(version: int, name: str, *attributes: str) -> bool:
    return onnx.defs.has(name, version) and set(attributes) <= set(onnx.defs.get_schema(name, version).attributes)


def vector(sizes: Sequence[Size]) -> Value:
    return from_sizes(list(sizes)) if is_static(sizes) else onnx_sizes(sizes=tuple(sizes))


def scalar(size: Size) -> Value:
    return from_sizes(size) if is_static([size]) else node("Squeeze", vector([size]), like=ArrayType((), int64))


def flat_widths(widths: Sequence[tuple[Size, Size]]) -> tuple[Size, ...]:
    """ONNX lists the beginnings of all axes, and then their ends."""
    return (*(before for before, _ in widths), *(after for _, after in widths))
