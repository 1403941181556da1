"""Runs a block. A register is an array with an element for each thread, and threads at one instruction run together."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tests.simulator.memory import Barrier, GlobalMemory, Queue, Shared, rows
from tests.simulator.parsing import (
    BITS,
    TYPES,
    WINDOWS,
    Array,
    Fault,
    Handler,
    Instruction,
    Kernel,
    require,
)

MOST_STEPS = 10**7  # instructions of one block


def to_bf16(x: Array) -> Array:
    word = x.astype(np.float32).view(np.uint32)
    return np.where(np.isnan(x), 0x7FFF, word + 0x7FFF + (word >> 16 & 1) >> 16).astype(np.uint16)


def from_bf16(x: Array) -> Array:
    return (x.astype(np.uint32) << 16).view(np.float32)


class Block:
    def __init__(
        self,
        heap: GlobalMemory,
        kernel: Kernel,
        parameters: Array,
        alive: Array,
        registers: dict[str, Array],
        literals: dict[Any, Array],
        shared_bytes: int,
    ):
        self.heap, self.kernel, self.parameters = heap, kernel, parameters
        self.alive, self.registers, self.literals = alive, registers, literals
        self.size, self.ids, self.everyone = len(alive), np.arange(len(alive)), np.ones(len(alive), bool)
        self.warp, self.local = self.ids // 32, np.full((self.size, kernel.ends["local"] + 15 & -16), 0xFF, np.uint8)
        warps = 0 if kernel.has_independent_warps else self.size // 32
        self.shared = Shared(kernel.shared_base, kernel.ends["shared"] + shared_bytes, warps)
        self._all_living = self.everyone  # a mask, while it is that of all the threads that have not ended
        self.queues = {kind: Queue(self.size) for kind in ("copy", "bulk", "wgmma")}
        self.barriers: dict[int, Barrier] = {}
        # For a register and a warpgroup, the time of the last wgmma in flight that uses it.
        self.busy: dict[tuple[str, int], int] = {}
        self.ahead: dict[tuple[str, int], Array] = {}  # and what it will hold after that
        self.agents, self.times = itertools.count(len(self.shared.reads)), itertools.count(1)
        self.fenced, self.acquired = ~self.everyone, set[int]()

    def literal(self, text: str, type: str) -> Array:
        if text in self.kernel.registers:  # one that nothing wrote holds rubbish
            value = 0x7FF5_7FF5_7FF5_7FF5
        elif text[:2].lower() in ("0f", "0d"):
            value = int(text[2:], 16)
        elif text in self.kernel.symbols:
            value = self.kernel.symbols[text]
        else:
            require(re.fullmatch(r"-?(0x[0-9a-fA-F]+|0|[1-9]\d*)U?", text), f"unknown operand {text}")
            value = int(text.rstrip("U"), 0)
        dtype = bool if type == "pred" else BITS[TYPES[type].itemsize]
        return np.full(self.size, value % 2**64, np.uint64).astype(dtype)

    def get(self, name: str, type: str) -> Array:
        if (value := self.registers.get(name)) is None:
            if name[0] == "!":
                return ~self.get(name[1:], type)
            if (value := self.literals.get((name, type))) is None:
                value = self.literals[name, type] = self.literal(name, type)
        dtype = TYPES[type]
        if value.dtype is not dtype:
            value = (value if value.itemsize == dtype.itemsize else value.astype(BITS[dtype.itemsize])).view(dtype)
        return from_bf16(value) if type == "bf16" else value

    def put(self, name: str, type: str, value: Array, mask: Array) -> None:
        if name != "_":
            dtype = self.kernel.registers[name]
            value = to_bf16(value) if type == "bf16" else value.astype(TYPES[type], copy=False)
            value = value.view(dtype) if value.itemsize == dtype.itemsize else value.astype(dtype)
            if mask is not self.everyone and mask is not self._all_living:
                value = np.where(mask, value, self.get(name, "pred" if dtype.kind == "b" else f"b{8 * dtype.itemsize}"))
            self.registers[name] = value

    def words(self, names: Sequence[str], type: str = "b32") -> Array:
        return np.array([self.get(x, type) for x in names])

    def address(self, operand: list[str]) -> Array:
        base = self.get(operand[0], "s64")
        total = base + int(operand[1], 0) if len(operand) > 1 else base
        return total & 0xFFFFFFFF if self.kernel.registers.get(operand[0]) == np.uint32 else total

    def access(self, space: str, addresses: Array, size: int, threads: Array, data: Array | None = None) -> Any:
        """Loads `size` bytes for each of the threads, or stores `data`."""
        if not space:
            require(addresses >> 40 == addresses[0] >> 40, "one access to several spaces is not simulated")
            space = next((k for k, v in WINDOWS.items() if v >> 40 == addresses[0] >> 40), "global")
            addresses = addresses - WINDOWS[space]
        if space == "shared":
            warps = self.warp[threads]
            if data is None:
                return self.shared.read(addresses, size, warps)
            return self.shared.land(
                self.shared.claim(addresses, data, warps), size, warps, self.shared.clocks[warps, warps]
            )
        require(addresses % size == 0, f"misaligned {space} access")
        if space == "global":
            return self.heap.read(addresses, size) if data is None else self.heap.write(addresses, data)
        require((addresses >= 0) & (addresses + size <= self.kernel.ends[space]), f"{space} access out of bounds")
        memory, at = (
            (self.local, (threads, addresses // size)) if space == "local" else (self.parameters, addresses // size)
        )
        if data is None:
            return rows(memory, size)[at]
        rows(memory, size)[at] = data

    def run(self, index: object) -> None:
        """Runs the threads that are earliest in the code and able to go on, so those that diverged meet again."""
        parked, code, steps = {0: self.alive}, self.kernel.code, 0

        def park(pc: int, mask: Array) -> None:
            if np.count_nonzero(mask):
                parked[pc] = parked[pc] | mask if pc in parked else mask

        try:
            while parked:
                for pc in sorted(parked):
                    op = code[pc]
                    if (mask := op.gate(self, op, parked[pc]) if op.gate else parked[pc]).any():
                        break
                else:
                    raise Fault(
                        "deadlock: "
                        + "; ".join(f"{x.sum()} threads at `{code[at].text[:80]}`" for at, x in parked.items())
                    )
                park(pc, parked.pop(pc) & ~mask)
                mask = self.everyone if np.count_nonzero(mask) == self.size else mask
                self._all_living = self.everyone if parked else mask
                while True:
                    op, pc, steps = code[pc], pc + 1, steps + 1
                    active = mask & self.get(op.guard, "pred") if op.guard else mask
                    if op.name in ("bra", "ret", "exit"):
                        if op.name == "bra":
                            park(self.kernel.symbols[op.operands[0]], active)
                        else:
                            self.alive = self.alive & ~active
                        park(pc, mask & ~active)
                        break
                    if not op.guard or active.any():
                        if self.busy and op.name != "wgmma":
                            used = itertools.product(op.names, set((self.ids[active] // 128).tolist()))
                            require(self.busy.keys().isdisjoint(used), "use of a wgmma's register before its wait")
                        op.run(self, op, active)
                    if pc in parked or code[pc].gate:
                        park(pc, mask)
                        break
                require(steps < MOST_STEPS, "the block does not end")
            require(
                not (self.queues["bulk"].work or any(x.copies for x in self.barriers.values())),
                "the block ends with a bulk copy in flight",
            )
        except Fault as fault:
            raise Fault(f"{fault} (block {index}, at `{op.text[:120]}`)") from None


def together(width: int) -> Handler:
    """A gate that holds threads until all the living ones of their warp or warpgroup have come."""

    def gate(block: Block, op: Instruction, mask: Array) -> Array:
        missing = np.logical_or.reduceat(block.alive & ~mask, np.arange(0, block.size, width))
        return mask & ~missing[block.ids // width]

    return gate


def whole(block: Block, mask: Array, width: int) -> Array:
    counts = np.bincount(block.ids[mask] // width)
    require(counts % width == 0, f"the instruction needs all of {width} threads")
    return counts.nonzero()[0]
