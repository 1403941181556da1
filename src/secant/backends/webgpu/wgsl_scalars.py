"""Renders the scalar program of an elementwise primitive as a WGSL function.

A WGSL compiler may reorder float arithmetic and assume that nothing is NaN. The scalar program relies on each rounding
and on IEEE comparisons, so the results of both pass through a uniform whose value the compiler cannot know.
A GPU's division and square root may be a few ULP off. Where they are, one Newton step corrects them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from secant.backends.webgpu.wgsl_types import ZERO, from_words, literal, to_words, type_of, words
from secant.base.dtypes import SIGNED, DType, bool_, float32, int32, uint32
from secant.compiler.scalar.floats import fma, isfinite
from secant.compiler.scalar.program import Loop, Scalar, make, multiply_add, select

FALSE = f"({ZERO} != 0u)"
ROUNDED = frozenset({"add", "subtract", "multiply", "divide", "sqrt", "multiply_add", "fma", "own_divide", "own_sqrt"})

# Each step's code, with its operands as {0}, {1} and {2}. A table for a kind of dtype comes before COMMON.
COMMON = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "remainder": "{0} - {0} / {1} * {1}",  # drivers disagree on % of negative numbers
    "negate": "~{0} + 1",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "shift_left": "{0} << u32({1})",
    "shift_right": "{0} >> u32({1})",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "select": "select({2}, {1}, {0})",
    "real": "{0}.x",
    "imag": "{0}.y",
    "complex": "vec2({0}, {1})",
}
BOOLS = {"xor": "{0} != {1}", "less": "!{0} & {1}", "less_equal": "!{0} | {1}"}
# The second operand, in a form that cannot be told to equal the first. Else x - x would be 0 even for NaN, and a fused
# product could be shared with a plain one.
SECOND = f"bitcast<f32>(bitcast<u32>({{1}}) ^ {ZERO})"
FLOATS = {
    "subtract": f"{{0}} - {SECOND}",
    "divide": f"{{0}} / {SECOND}",
    "negate": "bitcast<f32>(bitcast<u32>({0}) ^ 0x80000000u)",
    "abs": "bitcast<f32>(bitcast<u32>({0}) & 0x7fffffffu)",
    "less": f"({{0}} < {{1}}) != {FALSE}",
    "less_equal": f"({{0}} <= {SECOND}) != {FALSE}",
    "equal": f"({{0}} == {SECOND}) != {FALSE}",
    "not_equal": f"({{0}} == {SECOND}) == {FALSE}",
    "multiply_add": "fma({0}, {1}, {2})",
    "fma": f"fma({{0}}, {SECOND}, {{2}})",
    "own_divide": f"{{0}} / {SECOND}",
    "own_sqrt": "sqrt({0})",
    **{name: f"{name}({{0}})" for name in ("sqrt", "floor", "ceil", "trunc", "round")},
}
NATIVE = {float32: {"multiply_add": "{0} * {1} + {2}"}, uint32: {"remainder": "{0} % {1}"}}
LONGS = {  # `signed` is the suffix of the functions that differ for int64
    "add": "long_add({0}, {1})",
    "subtract": "long_subtract({0}, {1})",
    "multiply": "long_multiply({0}, {1})",
    "divide": "long_divide{signed}({0}, {1})",
    "remainder": "long_subtract({0}, long_multiply(long_divide{signed}({0}, {1}), {1}))",
    "negate": "long_negate({0})",
    "shift_left": "long_shift_left({0}, {1})",
    "shift_right": "long_shift_right{signed}({0}, {1})",
    "less": "long_less{signed}({0}, {1})",
    "less_equal": "!long_less{signed}({1}, {0})",
    "equal": "all({0} == {1})",
    "not_equal": "any({0} != {1})",
}


class Arithmetic(NamedTuple):
    """What an adapter does by itself."""

    is_fused: bool = True  # its fma rounds once
    is_rounded: bool = True  # its division and square root give the nearest float


def _corrected_quotient(x: Scalar, y: Scalar) -> Scalar:
    scale = select(abs(y) > 2.0**100, y.like(2.0**-32), 1)  # or the reciprocal would underflow
    x, y = x * scale, y * scale
    rough = make("own_divide", float32, x, y)
    return _corrected(rough, fma(-rough, y, x), make("own_divide", float32, y.like(1), y))


def _corrected_root(x: Scalar) -> Scalar:
    rough = x.unary("own_sqrt")
    return _corrected(rough, fma(-rough, rough, x), make("own_divide", float32, x.like(0.5), rough))


def _corrected(rough: Scalar, residual: Scalar, slope: Scalar) -> Scalar:
    better = multiply_add(residual, slope, rough)
    return select(isfinite(better) & rough.differs(0), better, rough)


CORRECTIONS: dict[str, Callable[..., Scalar]] = {"divide": _corrected_quotient, "sqrt": _corrected_root}


@functools.lru_cache(maxsize=1024)
def function(program: Scalar, dtypes: tuple[DType, ...], arithmetic: Arithmetic) -> str:
    """The text of a function after its name."""
    scope = _Scope(arithmetic, [], {})
    result = scope.rounded(program)
    parameters = ", ".join(f"x{place}: {type_of(dtype)}" for place, dtype in enumerate(dtypes))
    return "\n  ".join([f"({parameters}) -> {type_of(program.dtype)} {{", *scope.lines, f"return {result};"]) + "\n}"


def native(step: str, operands: Sequence[str], source: DType, dtype: DType) -> str:
    """A step as the adapter's own arithmetic, with nothing hidden from its compiler. `source` is the last operand's."""
    if step in ("cast", "view"):
        return (_cast if step == "cast" else _view)(operands[0], source, dtype)
    return _code(step, operands, source, dtype, NATIVE.get(source, {}))


def _code(step: str, operands: Sequence[str], source: DType, dtype: DType, special: Mapping[str, str]) -> str:
    own = LONGS if words(source) == 2 else BOOLS if source == bool_ else special
    return _wrapped((own.get(step) or COMMON[step]).format(*operands, signed=_suffix(source)), dtype)


def _hidden(code: str) -> str:
    return f"bitcast<f32>(bitcast<u32>({code}) | {ZERO})"


class _Scope:
    """The steps that have been rendered so far. A block gets a copy, as its names do not outlive it."""

    def __init__(self, arithmetic: Arithmetic, lines: list[str], known: dict[Scalar, str]) -> None:
        self.arithmetic, self.lines, self.known = arithmetic, lines, known

    def _form(self, node: Scalar) -> Scalar:
        """The step as this adapter computes it."""
        while isinstance(node.detail, Scalar) and not (node.step == "fma" and self.arithmetic.is_fused):
            node = node.detail
        is_rough = node.step in CORRECTIONS and node.dtype == float32 and not self.arithmetic.is_rounded
        return CORRECTIONS[node.step](*node.operands) if is_rough else node

    def value(self, node: Scalar) -> str:
        node = self._form(node)
        if node not in self.known:
            self.known[node] = self._render(node)
        return self.known[node]

    def rounded(self, node: Scalar) -> str:
        """The value, in a form that the compiler cannot merge with the arithmetic that reads it."""
        is_open = node.dtype == float32 and self._form(node).step in ROUNDED
        return _hidden(self.value(node)) if is_open else self.value(node)

    def _declare(self, code: str, keyword: str = "let") -> str:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{keyword} {name} = {code};")
        return name

    def _render(self, node: Scalar) -> str:
        match node.step:
            case "input":
                return f"x{node.detail}"
            case "constant":
                return literal(node.detail, node.dtype)
            case "rare":
                return self._rare(*node.operands)
            case "repeat":
                return self._repeat(node.detail, node.operands[0])
            case "cast" | "view":
                (x,), change = node.operands, _cast if node.step == "cast" else _view
                return self._declare(change(self.rounded(x), x.dtype, node.dtype))
        source = node.operands[-1].dtype
        special = FLOATS if source == float32 else {}
        return self._declare(_code(node.step, self._operands(node), source, node.dtype, special))

    def _operands(self, node: Scalar) -> Sequence[str]:
        if node.step == "multiply_add" and node.operands[0].step == "multiply_add":
            # Horner's rule gives a compiler nothing to regroup, and is most of the work.
            return [self.value(node.operands[0]), *map(self.rounded, node.operands[1:])]
        return list(map(self.rounded, node.operands))

    def _rare(self, condition: Scalar, slow: Scalar, usual: Scalar) -> str:
        chosen, result = self.value(condition), self._declare(self.rounded(usual), "var")
        self.lines.append(f"if ({chosen}) {{")
        found = _Scope(self.arithmetic, self.lines, dict(self.known)).rounded(slow)
        self.lines += [f"{result} = {found};", "}"]
        return result

    def _repeat(self, loop: Loop, wanted: Scalar) -> str:
        variables = [self._declare(self.rounded(first), "var") for first in loop.first]
        self.lines.append("loop {")
        current = dict(zip(loop.carried, map(self._declare, variables)))
        iteration = _Scope(self.arithmetic, self.lines, self.known | current)
        goes_on = iteration.value(loop.condition)
        self.lines.append(f"if (!{goes_on}) {{ break; }}")
        updates = list(map(iteration.rounded, loop.updates))
        self.lines += [*(f"{variable} = {new};" for variable, new in zip(variables, updates)), "}"]
        self.known |= dict(zip(loop.results(), variables))
        return variables[wanted.detail]


def _suffix(dtype: DType) -> str:
    return "_signed" if dtype in SIGNED else ""


def _wrapped(code: str, dtype: DType) -> str:
    """A word cut to the width of a narrow dtype, and extended again."""
    spare = 32 - 8 * dtype.itemsize
    if spare <= 0 or dtype == bool_:
        return code
    return f"extractBits({code}, 0u, {32 - spare}u)" if dtype in SIGNED else f"({code}) & {0xFFFFFFFF >> spare:#x}u"


def _view(code: str, source: DType, dtype: DType) -> str:
    return _wrapped(from_words(to_words(code, source), dtype), dtype)


def _cast(code: str, source: DType, dtype: DType) -> str:
    if dtype == float32:
        return f"long_to_float{_suffix(source)}({code})" if words(source) == 2 else f"f32({code})"
    if source == float32:
        return f"long_from_float({code})" if words(dtype) == 2 else f"{type_of(dtype)}({code})"
    if words(source) == 2:
        return code if words(dtype) == 2 else _view(f"{code}.x", uint32, dtype)
    if words(dtype) == 1:
        return _view(code, source, dtype)
    return f"vec2({to_words(code, source)}, {to_words(f'{code} >> 31u', int32) if source in SIGNED else '0u'})"
