"""Parses a kernel of a PTX module, and finds the handler of each of its instructions."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray
Handler = Callable[..., Any]  # handler(block, instruction, mask of its threads)

TYPES: dict[str, Any] = {
    f"{k}{n}": np.dtype(f"{'i' if k == 's' else 'u'}{n // 8}") for k in "bus" for n in (8, 16, 32, 64)
}
TYPES |= {
    k: np.dtype(v)
    for k, v in {
        "pred": "?",
        "f16": "f2",
        "f32": "f4",
        "f64": "f8",
        "bf16": "u2",
        "tf32": "u4",
        "f16x2": "u4",
        "bf16x2": "u4",
    }.items()
}
BITS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
INT, FLOAT, SHARED = r"\.[bus](8|16|32|64)", r"\.(f16|bf16|f32|f64)", r"\.shared(::cta)?"
ANY = rf"({INT}|{FLOAT}|\.pred)"
WINDOWS = {
    "param": 1 << 40,
    "shared": 2 << 40,
    "local": 3 << 40,
    "global": 0,
}  # where each space lies among generic addresses


class Fault(Exception):
    """The program is wrong, or uses something that is not simulated."""


def require(condition: Any, message: str) -> None:
    if not (np.count_nonzero(condition) == condition.size if isinstance(condition, np.ndarray) else condition):
        raise Fault(message)


HANDLERS: list[tuple[re.Pattern[str], Handler, Handler | None]] = []


def instruction(pattern: str, gate: Handler | None = None) -> Callable[[Handler], Handler]:
    """Registers the meaning of the opcodes that match. `gate` says which of the threads that have arrived may go on."""
    return lambda run: HANDLERS.append((re.compile(pattern), run, gate)) or run  # type: ignore[func-returns-value]


class Instruction:
    """An operand is a name or literal, or a list of them for `{a, b}`, `a|b` and `[base+offset, {coordinates}]`."""

    def __init__(self, text: str, rename: Callable[[re.Match[str]], str] | None) -> None:
        self.text = " ".join(text.split())
        guard, opcode, rest = re.findall(r"^(?:@(\S+) )?([\w.:]+)(.*)", self.text)[0]
        guard, rest = ((re.sub(r"[%$\w]+", rename, x) if rename else x).replace(" ", "") for x in (guard, rest))
        self.guard, self.names = guard, set(re.findall(r"[%$\w#]+", rest))
        self.name, *self.flags = opcode.replace("::cta", "").replace("::cluster", "").split(".")
        self.operands: list[Any] = [
            re.findall(r"[^][{},+|]+", x) if x[0] in "[{" or "|" in x else x
            for x in re.findall(r"\[.*?\]|\{.*?\}|[^,]+", rest)
        ]
        self.types = [x for x in self.flags if x in TYPES]
        self.type, self.space = "".join(self.types[-1:]), next((x for x in self.flags if x in WINDOWS), "")
        self.run, self.gate = _handlers_of(opcode)


@functools.cache
def _handlers_of(opcode: str) -> tuple[Handler, Handler | None]:
    for pattern, run, gate in HANDLERS:
        if pattern.fullmatch(opcode):
            return run, gate
    raise Fault(f"unknown instruction: {opcode}")


class Kernel:
    def __init__(self, ptx: str, name: str, shared_base: int = 1024) -> None:
        ptx = re.sub(r"//.*|\.(loc|file|pragma)\s.*", "", ptx)
        entry = re.search(rf"\.entry\s+{re.escape(name)}\s*\((.*?)\)(.*?)\{{", ptx, re.S)
        if entry is None:
            raise Fault(f"no kernel is named {name}")
        self.limits = {
            k: math.prod(map(int, v.split(","))) for k, v in re.findall(r"\.(maxntid|reqntid)\s+(\d[\d, ]*)", entry[2])
        }
        self.symbols: dict[str, int] = {}
        self.registers: dict[str, Any] = {}
        self.shared_base, self.ends = shared_base, {"param": 0, "local": 0, "shared": shared_base}
        self.parameters = [self.allocate("param", x) for x in entry[1].split(",") if x.strip()]
        self.dynamic_limit: int | None = None
        scopes, statements = [0], list[tuple[str, list[int]]]()  # a nested scope's names end in "#" and its number
        for number, token in enumerate(re.finditer(r"[{}]|[$\w]+:(?!:)|[^\s{}][^;]*;", ptx[entry.end() :]), 1):
            text, suffix = token[0].rstrip(";"), f"#{scopes[-1]}" if scopes[-1] else ""
            if text in ("{", "}"):
                if not (scopes := [*scopes, number] if text == "{" else scopes[:-1]):
                    break
            elif text.endswith(":"):
                self.symbols[text[:-1] + suffix] = len(statements)
            elif declared := re.match(r"\.reg\s*\.(\w+)(.*)", text, re.S):
                for stem, count in re.findall(r"([%$\w]+)(?:<(\d+)>)?", declared[2]):
                    dtype = TYPES["pred"] if declared[1] == "pred" else BITS[TYPES[declared[1]].itemsize]
                    self.registers |= {
                        x + suffix: dtype for x in ([f"{stem}{i}" for i in range(int(count))] if count else [stem])
                    }
            elif text.startswith((".shared", ".local")):
                self.allocate(text.split()[0][1:], text)
            else:
                statements.append((text, scopes))
        for text in sorted(re.findall(r"^(?:\.\w+ )?\.shared[^;]*", ptx, re.M), key=lambda x: "[]" in x):
            self.allocate("shared", text)

        def renamer(scopes: list[int]) -> Callable[[re.Match[str]], str]:
            return lambda word: next(
                (x for s in scopes[:0:-1] if (x := f"{word[0]}#{s}") in self.registers or x in self.symbols), word[0]
            )

        statements.append(("ret", [0]))
        self.code = [Instruction(text, renamer(scopes) if scopes[1:] else None) for text, scopes in statements]
        self.has_independent_warps = not any(op.space == "shared" or op.name.startswith("bar") for op in self.code)

    def allocate(self, space: str, declaration: str) -> tuple[int, int]:
        width = int(re.findall(r"\.[busf](\d+)", declaration)[0]) // 8
        name, brackets, count = re.findall(r"([$\w]+)(\[(\d*)\])?$", declaration.strip())[0]
        alignment = int((re.findall(r"\.align\s+(\d+)\s+\.", declaration) or [width])[0])
        start, size = -(-self.ends[space] // alignment) * alignment, width * (int(count or 0) if brackets else 1)
        self.symbols[name], self.ends[space] = start, start + size
        return start, size
