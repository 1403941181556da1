"""Loads, stores and atomics."""

from typing import Any

import numpy as np

from tests.simulator.arithmetic import listed
from tests.simulator.block import Block
from tests.simulator.parsing import ANY, INT, SHARED, TYPES, Array, Instruction, instruction, require

MEMORY = rf"(\.volatile)?(\.global|{SHARED}|\.local|\.param)?(\.(nc|ca|cg|cs|wb|L[12]::\w+))*(\.v[24])?{ANY}"


@instruction(f"ld{MEMORY}")
def load(block: Block, op: Instruction, mask: Array) -> None:
    names, dtype = listed(op.operands[0]), TYPES[op.type]
    addresses, size = block.address(op.operands[1]), len(names) * dtype.itemsize
    if mask is block.everyone:
        values = block.access(op.space, addresses, size, block.ids).view(dtype)
    else:
        values = np.zeros((block.size, len(names)), dtype)
        values[mask] = block.access(op.space, addresses[mask], size, block.ids[mask]).view(dtype)
    for name, value in zip(names, values.T):
        block.put(name, op.type, value, mask)


@instruction(f"st{MEMORY}")
def store(block: Block, op: Instruction, mask: Array) -> None:
    data = np.ascontiguousarray(block.words(listed(op.operands[1]), op.type).T[mask]).view(np.uint8)
    block.access(op.space, block.address(op.operands[0])[mask], data.shape[1], block.ids[mask], data)


@instruction(rf"(atom|red)(\.(global|relaxed|acq_rel|cta|gpu|sys))+\.(add|min|max|exch)({INT}|\.f32|\.f64)")
def atomic(block: Block, op: Instruction, mask: Array) -> None:
    addresses, values = block.address(op.operands[-2]), block.get(op.operands[-1], op.type)
    combine: Any = {"add": np.add, "min": np.minimum, "max": np.maximum, "exch": lambda _, new: new}[op.flags[-2]]
    require(addresses[mask] % values.itemsize == 0, "misaligned global access")
    memory, before = block.heap.data.view(values.dtype), np.zeros_like(values)
    for thread, at in zip(block.ids[mask], block.heap.offsets(addresses[mask], values.itemsize) // values.itemsize):
        before[thread], memory[at] = memory[at], combine(memory[at], values[thread])
    block.put(op.operands[0] if op.name == "atom" else "_", op.type, before, mask)
