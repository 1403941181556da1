"""Shuffles and barriers."""

import numpy as np

from tests.simulator.arithmetic import listed
from tests.simulator.block import Block, together
from tests.simulator.memory import rows
from tests.simulator.parsing import Array, Instruction, instruction, require


@instruction(r"shfl\.sync\.(up|down|bfly|idx)\.b32", together(32))
def shuffle(block: Block, op: Instruction, mask: Array) -> None:
    value, (b, limits), lane = block.get(op.operands[1], "b32"), block.words(op.operands[2:4], "s32"), block.ids % 32
    b, segment = b & 31, limits >> 8 & 31
    bound = lane & segment | limits & 31 & ~segment
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment}[op.flags[1]]
    valid = source >= bound if op.flags[1] == "up" else source <= bound
    source = block.ids - lane + np.where(valid, source, lane)
    require(mask[source][mask], "shuffle from a thread that takes no part")
    for name, type, result in zip(listed(op.operands[0]), ("b32", "pred"), (value[source], valid)):
        block.put(name, type, result, mask)


@instruction(r"elect\.sync", together(32))
def elect(block: Block, op: Instruction, mask: Array) -> None:
    leader = rows(mask, 32).argmax(1)[block.warp]
    block.put(op.operands[0][0], "b32", leader, mask)
    block.put(op.operands[0][1], "pred", block.ids % 32 == leader, mask)


instruction(r"bar\.warp\.sync", together(32))(lambda *_: None)


def all_arrived(block: Block, op: Instruction, mask: Array) -> Array:
    """Only threads at the same instruction meet, so a barrier in divergent code is a deadlock."""
    require(not op.guard, "a predicated barrier is not simulated")
    needed = block.get(op.operands[1], "u32")[mask][0] if len(op.operands) > 1 else block.alive.sum()
    names = block.get(op.operands[0], "u32") & 15
    return mask & (np.bincount(names[mask], minlength=16) >= needed)[names]


@instruction(r"bar(rier)?(\.cta)?\.sync(\.aligned)?", all_arrived)
def synchronize(block: Block, op: Instruction, mask: Array) -> None:
    names = block.get(op.operands[0], "u32")
    for name in set(names[mask].tolist()):
        warps = np.unique(block.warp[mask & (names == name)])
        block.shared.clocks[warps] = np.maximum(block.shared.release(warps), block.shared.clocks[warps])
