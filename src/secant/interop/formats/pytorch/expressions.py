"""Arithmetic on the inputs' sizes, which a `.pt2` file holds as Python's and SymPy's text. It is parsed, never run."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

# A number, ("size", input, dimension), or the name of a function and then its operands
Expression: TypeAlias = Any

LONGEST_TEXT, MOST_TERMS = 4096, 256


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    # Python's operators, by the names that `ast` has for them
    "Add": _folding(operator.add),
    "Sub": operator.sub,
    "Mult": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "USub": operator.neg,
    "Not": operator.not_,
    "And": lambda *operands: all(operands),
    "Or": lambda *operands: any(operands),
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    # Calls
    "Mul": _folding(operator.mul),
    "Integer": operator.pos,
    **{function.__name__: function for function in (min, max, abs, round, float, math.floor, math.ceil, math.trunc)},
    "sym_min": min,
    "sym_max": max,
    "sym_float": float,
    "_sym_sqrt": math.sqrt,
}


def parsed(text: str, sources: Mapping[str, Expression]) -> Expression:
    """`sources` are what a SymPy symbol stands for, or the number of an input. Anything else raises ValueError."""
    try:
        tree = ast.parse(text, mode="eval") if len(text) <= LONGEST_TEXT else None
    except (SyntaxError, MemoryError, RecursionError):
        tree = None
    if tree is None or sum(isinstance(node, ast.BinOp | ast.Call) for node in ast.walk(tree)) > MOST_TERMS:
        raise ValueError(f"{text!r:.60} is no expression of sizes")
    return _term(tree.body, sources)


def _term(node: ast.expr, sources: Mapping[str, Expression]) -> Expression:
    def applied(name: str, *operands: ast.expr) -> Expression:
        if name not in FUNCTIONS:
            raise ValueError(f"{name} is no function of sizes")
        return (name, *(_term(operand, sources) for operand in operands))

    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Call(ast.Name("Symbol"), [ast.Constant(str() as name)]) if name in sources:
            return sources[name]
        case ast.Subscript(ast.Call(ast.Attribute(source, "size"), []), ast.Constant(int() as dimension)):
            return "size", _input(source, sources), dimension
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return applied(type(op).__name__, left, right)
        case ast.Compare(left, comparisons, others):
            links = zip([left, *others], comparisons, others)
            return ("And", *(applied(type(op).__name__, a, b) for a, op, b in links))
        case ast.UnaryOp(unary, operand):
            return applied(type(unary).__name__, operand)
        case ast.BoolOp(joint, operands):
            return applied(type(joint).__name__, *operands)
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands, []):
            return applied(name, *operands)
    raise ValueError(f"{ast.unparse(node):.60} is no expression of sizes")


def _input(source: ast.expr, sources: Mapping[str, Expression]) -> Expression:
    """`L['batch']['ids']` is the input named "batch_ids". If `batch` is `**batch`, it is named "ids"."""
    path: list[str] = []
    while isinstance(source, ast.Subscript | ast.Attribute):
        path.insert(0, source.attr if isinstance(source, ast.Attribute) else str(ast.literal_eval(source.slice)))
        source = source.value
    for name in ("_".join(path).lower(), "_".join(path[1:]).lower()):
        if name in sources:
            return sources[name]
    raise ValueError(f"there is no input {path}")


def evaluated(expression: Expression, shapes: Sequence[Any], functions: Mapping[str, Any] = FUNCTIONS) -> Any:
    if not isinstance(expression, Sequence):
        return expression
    name, *operands = expression
    if name == "size":
        return shapes[operands[0]][operands[1]]
    return functions[name](*(evaluated(operand, shapes, functions) for operand in operands))
