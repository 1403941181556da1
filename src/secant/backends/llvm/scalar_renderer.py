"""Renders the scalar program of an elementwise primitive as LLVM vector IR."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from secant.backends.llvm.builder import NATIVE_FLOATS, Function, Reg, Variable, joined, type_of
from secant.base.dtypes import SIGNED, DType, complex_of, float16, float32, float64, real_part, uint32, uint64
from secant.compiler.scalar import program_for
from secant.compiler.scalar.freestanding import without_library
from secant.compiler.scalar.program import Loop, Scalar

# With a fused multiply-add, the vectorised forms of these float64 functions replace the C library's on a CPU too.
# Not `pow`: the library's rounds correctly almost always, as 10 ** -5 needs.
INLINED = frozenset({"asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh", "erf", "hypot"})
EXACT_IN_FLOAT64 = 2**53


def apply(name: str, operands: Sequence[Reg], **params: Any) -> Reg:
    """Emit an elementwise primitive on registers that have the same number of lanes."""
    program = program_for(name, *(operand.dtype for operand in operands), **params)
    return Scope(operands, {}).value(program)


class Scope:
    """The steps that have been rendered so far. A loop gets a copy, as its registers do not outlive it."""

    def __init__(self, inputs: Sequence[Reg], known: dict[Scalar, Reg]) -> None:
        self.inputs, self.known = inputs, known
        self.fn, self.lanes = inputs[0].fn, inputs[0].lanes

    def value(self, node: Scalar) -> Reg:
        if node not in self.known:
            self.known[node] = self._render(node)
        return self.known[node]

    def _render(self, node: Scalar) -> Reg:
        match node.step:
            case "input":
                return self.inputs[node.detail]
            case "constant":
                return self.fn.constant(node.detail, node.dtype, self.lanes)
            case "rare":
                return self._rare(*node.operands)
            case "fast_path":
                return self._fast_path(*node.operands)
            case "repeat":
                return self._repeat(node.detail, node.operands[0])
            case "cast":
                return cast(self.value(node.operands[0]), node.dtype)
            case "view":
                return self.value(node.operands[0]).cast("bitcast", node.dtype)
            case "library" if self.fn.module.target.is_gpu or (node.detail in INLINED and _has("fma", self.fn)):
                return self.value(without_library(node))
            case "library":
                return _lane_by_lane(node.detail, [self.value(operand) for operand in node.operands])
            case "multiply_high" if node.dtype != uint32:  # no wider integer could hold the product
                return self.value(node.detail)
        instruction = INSTRUCTIONS.get(node.step) or _replacement(node.step, self.fn)
        return instruction(*map(self.value, node.operands)) if instruction else self.value(node.detail)

    def _rare(self, condition: Scalar, slow: Scalar, usual: Scalar) -> Reg:
        chosen, result = self.value(condition), Variable(self.value(usual))
        with self.fn.when(chosen.any(), rarely=True):
            if self.fn.module.target.is_gpu:  # a call would need a stack
                result.value = Scope(self.inputs, dict(self.known)).value(slow)
            else:
                result.value = self.fn.select(chosen, _out_of_line(slow, self.inputs), result.value)
        return result.value

    def _fast_path(self, call: Scalar, is_ordinary: Scalar, inline: Scalar) -> Reg:
        is_unusual, result = ~self.value(is_ordinary), Variable(self.value(inline))
        with self.fn.when(is_unusual.any(), rarely=True):
            result.value = self.fn.select(is_unusual, Scope(self.inputs, dict(self.known)).value(call), result.value)
        return result.value

    def _repeat(self, loop: Loop, wanted: Scalar) -> Reg:
        variables = [Variable(self.value(first)) for first in loop.first]

        def iteration() -> Scope:
            return Scope(self.inputs, self.known | {name: now.value for name, now in zip(loop.carried, variables)})

        with self.fn.repeat_while(lambda: iteration().value(loop.condition).any()):
            scope = iteration()
            for variable, old, new in zip(variables, loop.carried, loop.updates):
                # A lane that has finished keeps its values while it waits for the others.
                variable.value = self.fn.select(*map(scope.value, (loop.condition, new, old)))
        self.known |= {result: variable.value for result, variable in zip(loop.results(), variables)}
        return variables[wanted.detail].value


def _out_of_line(node: Scalar, inputs: Sequence[Reg]) -> Reg:
    """Compute a long step in a subroutine, which is compiled once however often a kernel is unrolled."""
    fn, lanes = inputs[0].fn, inputs[0].lanes
    width = fn.module.target.vector_bytes // 4
    dtypes = [node.dtype, *(x.dtype for x in inputs)]
    known = fn.module.subroutines
    key = (node, *dtypes)
    if key not in known:
        known[key] = fn.module.function(f"rare{len(known)}", ["ptr"] * len(dtypes), private=True)
        out, *sources = (pointer.to(dtype) for pointer, dtype in zip(known[key].parameters, dtypes))
        out.store(Scope([source.load(width) for source in sources], {}).value(node))

    arrays = [fn.scratch(dtype, max(lanes, width)) for dtype in dtypes]
    for array, x in zip(arrays[1:], inputs):
        array.store(x)
    for start in range(0, lanes, width):
        fn.call(known[key], [array + start for array in arrays])
    return arrays[0].load(lanes)


def _has(feature: str, fn: Function) -> bool:
    """Whether the target has "fma" or "f16c". Every instruction set from AVX2 up has both, as do NEON and NVPTX."""
    target = fn.module.target
    return target.name in ("avx2", "avx512", "neon", "nvptx") or f"+{feature}" in target.features.split(",")


def cast(x: Reg, dtype: DType) -> Reg:
    if x.dtype in NATIVE_FLOATS and dtype in NATIVE_FLOATS:
        return x.cast("fpext" if dtype == float64 else "fptrunc", dtype)
    if x.dtype in NATIVE_FLOATS:
        return x.cast("fptosi" if dtype in SIGNED else "fptoui", dtype)
    if dtype in NATIVE_FLOATS:
        return x.cast("sitofp" if x.dtype in SIGNED else "uitofp", dtype)
    return x.cast("trunc" if dtype.itemsize < x.dtype.itemsize else "sext" if x.dtype in SIGNED else "zext", dtype)


def _lane_by_lane(function: str, operands: Sequence[Reg]) -> Reg:
    """Call a C function on each lane. A loop compiles faster than a call for each."""
    fn, dtype, lanes = operands[0].fn, operands[0].dtype, operands[0].lanes
    if lanes == 1:
        return fn.call(function, operands, dtype)
    arrays = [fn.scratch(dtype, lanes) for _ in operands]
    for array, operand in zip(arrays, operands):
        array.store(operand)
    with fn.loop(0, lanes) as lane:
        arrays[0][lane] = fn.call(function, [array[lane] for array in arrays], dtype)
    return arrays[0].load(lanes)


def _part(z: Reg, position: int) -> Reg:
    return z.cast("bitcast", real_part(z.dtype), 2 * z.lanes).shuffle(range(position, 2 * z.lanes, 2))


def _complex(real: Reg, imag: Reg) -> Reg:
    lanes = real.lanes
    if lanes == 1:
        pairs = real.splat(2).with_lane(1, imag)
    else:
        pairs = real.shuffle([lane + offset for lane in range(lanes) for offset in (0, lanes)], imag)
    return pairs.cast("bitcast", complex_of(real.dtype), lanes)


def multiply_add(a: Reg, b: Reg, c: Reg) -> Reg:
    # Not llvm.fmuladd: whether it is fused must not depend on the code around it.
    return a.intrinsic("fma", b, c) if _has("fma", a.fn) else a * b + c


def _in_order(x: Reg) -> Reg:
    width = x.fn.module.target.vector_bytes // x.dtype.itemsize
    if x.fn.module.target.name != "avx2" or x.lanes <= width:
        return x
    return joined([x.shuffle(range(first, first + width)).pinned() for first in range(0, x.lanes, width)])


def _fma(a: Reg, b: Reg, c: Reg) -> Reg:
    if _has("fma", a.fn):
        return a.intrinsic("fma", b, c)
    return cast(cast(a, float64) * cast(b, float64) + cast(c, float64), float32)  # the product is exact there


def _quotient(x: Reg, y: Reg) -> Reg:
    """No CPU divides vectors of integers, but a float64 quotient truncates to the right one for all but huge ones."""
    if x.lanes == 1:
        return x // y
    dividend = cast(x, float64)
    result = Variable(cast(dividend / cast(y, float64), x.dtype))
    if x.dtype.itemsize == 8:
        with x.fn.when((dividend.intrinsic("fabs") >= EXACT_IN_FLOAT64).any(), rarely=True):
            result.value = x // y
    return result.value


def _half_type(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def _widen_float16(x: Reg) -> Reg:
    half = x.fn.define(f"bitcast {x} to {_half_type(x.lanes)}")
    wide = x.fn.assign(f"fpext {_half_type(x.lanes)} {half} to {type_of(float32, x.lanes)}", float32, x.lanes)
    # Without the fence, LLVM would take a floor in 16 bits, which x86 does lane by lane.
    return wide.intrinsic("arithmetic.fence") if x.fn.module.target.architecture == "x86_64" else wide


def _narrow_to_float16(x: Reg) -> Reg:
    half = x.fn.define(f"fptrunc {x} to {_half_type(x.lanes)}")
    return x.fn.assign(f"bitcast {_half_type(x.lanes)} {half} to {type_of(float16, x.lanes)}", float16, x.lanes)


def _intrinsic(name: str) -> Callable[[Reg], Reg]:
    return lambda x: x.intrinsic(name)


INSTRUCTIONS: dict[str, Callable[..., Reg]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda x, y: x / y if x.dtype in NATIVE_FLOATS else _quotient(x, y),
    "negate": operator.neg,
    "remainder": lambda x, y: x % y if x.dtype in NATIVE_FLOATS or x.lanes == 1 else x - _quotient(x, y) * y,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Reg.equals,
    "not_equal": Reg.differs,
    "abs": _intrinsic("fabs"),
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "trunc": _intrinsic("trunc"),
    "round": _intrinsic("rint"),
    "multiply_add": multiply_add,
    "select": lambda condition, if_true, if_false: condition.fn.select(condition, if_true, if_false),
    "real": lambda z: _part(z, 0),
    "imag": lambda z: _part(z, 1),
    "complex": _complex,
}

# Named steps that a CPU does faster than their portable forms: name -> the feature that it needs, if any, and how.
REPLACEMENTS: dict[str, tuple[str | None, Callable[..., Reg]]] = {
    "in_order": (None, _in_order),
    "isnan": (None, lambda x: x.differs(x)),
    "fma": (None, _fma),
    "multiply_high": (None, lambda a, b: cast((cast(a, uint64) * cast(b, uint64)) >> 32, uint32)),
    "widen_float16": ("f16c", _widen_float16),
    "narrow_to_float16": ("f16c", _narrow_to_float16),
}


def _replacement(step: str, fn: Function) -> Callable[..., Reg] | None:
    feature, instruction = REPLACEMENTS.get(step, (None, None))
    return instruction if feature is None or _has(feature, fn) else None
