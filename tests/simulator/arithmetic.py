"""The instructions that compute on registers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.simulator.block import Block, to_bf16
from tests.simulator.parsing import ANY, FLOAT, INT, TYPES, WINDOWS, Array, Instruction, instruction, require


def flush(x: Array) -> Array:
    return np.where(abs(x) < np.finfo(x.dtype).tiny, x * 0, x)


def elementwise(pattern: str, function: Callable[..., Array], *types: str) -> None:
    """`types` are those of the result and then of the operands, as far as given.

    "T" is the opcode's, and "W" is twice as wide.
    """

    @functools.cache
    def types_for(own: str) -> list[str]:
        return [own if t == "T" else f"{own[0]}{2 * int(own[1:])}" if t == "W" else t for t in [*types, *"TTTT"]]

    @instruction(pattern)
    def run(block: Block, op: Instruction, mask: Array) -> None:
        result, *kinds = types_for(op.type)
        values = list(map(block.get, op.operands[1:], kinds))
        value = flush(function(*map(flush, values)).astype(values[0].dtype)) if "ftz" in op.flags else function(*values)
        block.put(op.operands[0], result, value, mask)


@functools.cache
def _wider(dtype: np.dtype) -> np.dtype:
    return np.dtype({"f4": "f8", "f8": "g", "u8": "O", "i8": "O"}.get(dtype.str[1:], f"{dtype.kind}8"))


def wider(x: Array) -> Array:
    return x.astype(_wider(x.dtype))


def fused(a: Array, b: Array, c: Array) -> Array:
    """A long double does not hold a product of doubles, so what it loses is added afterwards (Dekker)."""
    product = wider(a) * b
    if a.itemsize < 8:
        return product + c
    a_high, b_high = (wider((x.view(np.int64) >> 27 << 27).view(x.dtype)) for x in (a, b))
    lost = a_high * b_high - product + a_high * (b - b_high) + (a - a_high) * b_high + (a - a_high) * (b - b_high)
    return np.where(np.isfinite(product) & (lost != 0), product + c + lost, product + c)


def bit_field(a: Array, start: Array, length: Array) -> Array:
    start, length, bits = (start & 255).astype(int), (length & 255).astype(int), 8 * a.itemsize
    spare = np.maximum(bits - length, 0).astype(a.dtype)
    return a >> np.minimum(start, bits).astype(a.dtype) << spare >> spare


def permute(a: Array, b: Array, selector: Array) -> Array:
    nibbles = selector[:, None] >> np.arange(0, 16, 4)
    chosen = np.take_along_axis(np.stack([a, b], 1).view(np.uint8), nibbles & 7, 1)
    return np.where(nibbles & 8, (chosen >> 7) * 255, chosen).astype(np.uint8).view(np.uint32)[:, 0]


NUMBER, APPROXIMATE = rf"({INT}|(\.rn)?(\.ftz)?{FLOAT})", rf"\.(rn|approx|full)(\.ftz)?{FLOAT}"
ARITHMETIC: dict[str, Callable[..., Array]] = {
    f"add{NUMBER}": np.add,
    f"sub{NUMBER}": np.subtract,
    rf"mul(\.lo)?{NUMBER}": np.multiply,
    f"neg{NUMBER}": np.negative,
    f"abs{NUMBER}": np.abs,
    f"min{NUMBER}": np.fmin,
    f"max{NUMBER}": np.fmax,
    rf"min\.NaN{FLOAT}": np.minimum,
    rf"max\.NaN{FLOAT}": np.maximum,
    f"and{ANY}": np.bitwise_and,
    f"or{ANY}": np.bitwise_or,
    f"xor{ANY}": np.bitwise_xor,
    f"not{ANY}": np.invert,
    rf"mad\.lo{INT}": lambda a, b, c: a * b + c,
    rf"mul\.hi{INT}": lambda a, b: wider(a) * wider(b) >> 8 * a.itemsize,
    f"div{INT}": lambda a, b: (a - np.fmod(a, b)) // b,
    f"rem{INT}": np.fmod,
    r"prmt\.b32": permute,
    rf"fma\.rn(\.ftz)?{FLOAT}": fused,
    f"copysign{FLOAT}": lambda a, b: np.copysign(b, a),
    f"div{APPROXIMATE}": np.divide,
    f"rcp{APPROXIMATE}": np.reciprocal,
    f"sqrt{APPROXIMATE}": np.sqrt,
    f"rsqrt{APPROXIMATE}": lambda a: 1 / np.sqrt(a),
    f"ex2{APPROXIMATE}": np.exp2,
    f"lg2{APPROXIMATE}": np.log2,
    f"sin{APPROXIMATE}": np.sin,
    f"cos{APPROXIMATE}": np.cos,
    f"tanh{APPROXIMATE}": np.tanh,
}
for _pattern, _function in ARITHMETIC.items():
    elementwise(_pattern, _function)
elementwise(rf"mul\.wide{INT}", lambda a, b: wider(a) * b, "W")
elementwise(rf"mad\.wide{INT}", lambda a, b, c: wider(a) * b + c, "W", "T", "T", "W")
elementwise(f"shl{INT}", lambda a, n: a << np.minimum(n, 64).astype(a.dtype), "T", "T", "u32")
elementwise(f"shr{INT}", lambda a, n: a >> np.minimum(n, 64).astype(a.dtype), "T", "T", "u32")
elementwise(r"shf\.l\.wrap\.b32", lambda low, high, n: high << n % 32 | low >> 32 - n % 32)
elementwise(r"shf\.r\.wrap\.b32", lambda low, high, n: low >> n % 32 | high << 32 - n % 32)
elementwise(r"prmt\.b32\.f4e", lambda low, high, n: low >> n % 4 * 8 | high << 32 - n % 4 * 8)
elementwise(f"bfe{INT}", bit_field, "T", "T", "u32", "u32")
elementwise(f"popc{INT}", np.bitwise_count, "u32")
elementwise(f"selp{ANY}", lambda a, b, p: np.asarray(np.where(p, a, b)), "T", "T", "T", "pred")
COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "(lt|lo)": np.less,
    "(le|ls)": np.less_equal,
    "(gt|hi)": np.greater,
    "(ge|hs)": np.greater_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
for _pattern, _function in COMPARISONS.items():
    elementwise(rf"setp\.{_pattern}{ANY}", _function, "pred")
instruction(
    r"bra(\.uni)?|ret|exit|membar\.(cta|gl|sys)|fence\.(sc|acq_rel)\.(cta|gpu|sys)|fence\.mbarrier_init\.release\.cluster"
)(lambda *_: None)
instruction("trap")(lambda *_: require(False, "trap"))


@instruction(r"(add|sub|mul|fma)\.rn\.f32x2")
def on_pairs(block: Block, op: Instruction, mask: Array) -> None:
    function = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "fma": fused}[op.name]
    result = function(*(np.ascontiguousarray(block.get(x, "b64")).view(np.float32) for x in op.operands[1:]))
    block.put(op.operands[0], "b64", result.astype(np.float32).view(np.uint64), mask)


def listed(operand: Any) -> list[str]:
    return operand if isinstance(operand, list) else [operand]


@instruction(f"mov{ANY}")
def move(block: Block, op: Instruction, mask: Array) -> None:
    if isinstance(op.operands[0], str) and isinstance(op.operands[1], str):
        return block.put(op.operands[0], op.type, block.get(op.operands[1], op.type), mask)
    targets, sources = map(listed, op.operands)
    narrow, source = (f"b{int(op.type[1:]) // len(x)}" for x in (targets, sources))
    for name, value in zip(targets, block.words(sources, source).T.copy().view(TYPES[narrow]).T):
        block.put(name, narrow, value, mask)


@instruction(r"cvta(\.to)?\.(global|shared|local|param)\.u64")
def convert_address(block: Block, op: Instruction, mask: Array) -> None:
    block.put(
        op.operands[0],
        "s64",
        block.get(op.operands[1], "s64") + WINDOWS[op.space] * (-1 if "to" in op.flags else 1),
        mask,
    )


@instruction(rf"cvt{INT}{INT}|cvt(\.rn|\.r[nzmp]i)?(\.sat(?=\.f))?{ANY}{ANY}|cvt\.rn\.b?f16x2\.f32|cvt\.rna\.tf32\.f32")
def convert(block: Block, op: Instruction, mask: Array) -> None:
    target, source = op.types
    value = block.get(op.operands[1], source)
    if target.endswith("x2"):
        pair = np.stack([block.get(op.operands[2], source), value], 1)
        value = (to_bf16(pair) if target == "bf16x2" else pair.astype(np.float16)).view(np.uint32)[:, 0]
    elif target == "tf32":
        value = np.where(np.isnan(value), 0x7FFFE000, value.view(np.uint32) + 0x1000 & 0xFFFFE000)
    elif rounding := {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}.get(op.flags[0]):
        value = rounding(value)
        if target[0] in "us":
            value = np.nan_to_num(value.astype(np.longdouble)).clip(
                np.iinfo(TYPES[target]).min, np.iinfo(TYPES[target]).max
            )
    block.put(op.operands[0], target, np.nan_to_num(value).clip(0, 1) if "sat" in op.flags else value, mask)
