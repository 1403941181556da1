"""Matrix fragments, `mma.sync` and `wgmma`.

A wgmma is one operation of its warpgroup: when any of its threads has waited for it, all its reads are done.
"""

from collections.abc import Sequence

import numpy as np

from tests.simulator.asynchronous import swizzled
from tests.simulator.block import Block, from_bf16, together, whole
from tests.simulator.memory import rows
from tests.simulator.parsing import SHARED, TYPES, Array, Instruction, instruction, require


@instruction(rf"(ld|st)matrix\.sync\.aligned\.m8n8\.x[124](\.trans)?{SHARED}\.b16", together(32))
def move_matrices(block: Block, op: Instruction, mask: Array) -> None:
    """Lane 8i + r gives the address of row r of matrix i, and lane 4r + j holds word j of that row."""
    names, address = op.operands if op.name == "ldmatrix" else op.operands[::-1]
    shape, givers = (len(whole(block, mask, 32)), len(names), 8, 8), block.ids[mask & (block.ids % 32 < 8 * len(names))]

    def oriented(data: Array) -> Array:
        halves = np.ascontiguousarray(data).view(np.uint16).reshape(shape)
        return halves.swapaxes(2, 3).copy() if "trans" in op.flags else halves

    if op.name == "stmatrix":
        data = oriented(rows(block.words(names)[:, mask], 32).swapaxes(0, 1)).view(np.uint8).reshape(-1, 16)
        return block.access("shared", block.address(address)[givers], 16, givers, data)
    words = oriented(block.access("shared", block.address(address)[givers], 16, givers)).view(np.uint32)
    scatter(block, names, "b32", words.swapaxes(0, 1).reshape(len(names), -1), mask)


def scatter(block: Block, names: Sequence[str], type: str, values: Array, mask: Array) -> None:
    full = np.zeros((len(names), block.size), TYPES[type])
    full[:, mask] = values
    for name, value in zip(names, full):
        block.put(name, type, value, mask)


def decode(data: Array, type: str) -> Array:
    values = np.ascontiguousarray(data).view(TYPES[type])
    return (
        from_bf16(values) if type == "bf16" else (values & 0xFFFFE000).view(np.float32) if type == "tf32" else values
    ).astype(np.float64)


def left_fragment(words: Array, type: str) -> Array:
    """[warp, 16, K]. Register 2h + v of lane 4g + t is word 4h + t of row 8v + g."""
    return decode(words.reshape(2, 2, -1, 8, 4).transpose(2, 1, 3, 0, 4).reshape(-1, 16, 8), type)


def rounded(total: Array) -> Array:
    return total.astype(np.float32)


def accumulate(product: Array, before: Array, op: Instruction) -> Array:
    """Adds [warp, 16, N] to [register, thread].

    Register 4j + 2v + e of lane 4g + t is column 8j + 2t + e of row 8v + g.
    """
    total = product.reshape(len(product), 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4).reshape(len(before), -1) + before
    if op.types[0] == "f32":
        return rounded(total)
    return (total.clip(-(2**31), 2**31 - 1) if "satfinite" in op.flags else total).astype(np.int64).astype(np.int32)


@instruction(
    r"mma\.sync\.aligned\.m16n8(k16\.row\.col\.f32\.(b?f16)\.\2\.f32|k8\.row\.col\.f32\.tf32\.tf32\.f32"
    r"|k32\.row\.col(\.satfinite)?\.s32\.[su]8\.[su]8\.s32)",
    together(32),
)
def mma(block: Block, op: Instruction, mask: Array) -> None:
    whole(block, mask, 32)
    left = left_fragment(block.words(op.operands[1])[:, mask], op.types[1])
    right = decode(
        block.words(op.operands[2])[:, mask].reshape(2, -1, 8, 4).transpose(1, 2, 0, 3).reshape(-1, 8, 8), op.types[2]
    )
    scatter(
        block,
        op.operands[0],
        op.type,
        accumulate(left @ right.swapaxes(1, 2), block.words(op.operands[3], op.type)[:, mask], op),
        mask,
    )


def described(
    block: Block, descriptors: Array, count: int, type: str, transposed: bool, group: int, reader: tuple[int, int]
) -> Array:
    """The [count, K] matrix in shared memory that a descriptor names."""
    require(descriptors == descriptors[0], "the threads of a warpgroup give different descriptors")
    descriptor = int(descriptors[0])
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    require(descriptor >> 62 and not descriptor >> 49 & 7, "unswizzled descriptors and base offsets are not simulated")
    span = 256 >> (descriptor >> 62)
    line, byte = np.ogrid[:16, : 2 * count : 16] if transposed else np.ogrid[:count, :32:16]
    chunks = swizzled(start + line // 8 * stride + line % 8 * span + byte // span * leading + byte % span, span).ravel()
    matrix = decode(block.shared.read(chunks, 16, np.array([4 * group]), reader).reshape(len(line), -1), type)
    return matrix.T if transposed else matrix


@instruction(r"wgmma\.fence\.sync\.aligned", together(128))
def fence_registers(block: Block, op: Instruction, mask: Array) -> None:
    block.fenced |= mask


@instruction(
    r"wgmma\.mma_async\.sync\.aligned\.m64n\d+(k16\.f32\.(b?f16)\.\2|k8\.f32\.tf32\.tf32|k32(\.satfinite)?\.s32\.[su]8\.[su]8)",
    together(128),
)
def wgmma(block: Block, op: Instruction, mask: Array) -> None:
    require(block.fenced[mask], "wgmma with no wgmma.fence before it")
    for group in whole(block, mask, 128).tolist():
        begin_wgmma(block, op, group)


def begin_wgmma(block: Block, op: Instruction, group: int) -> None:
    names, a, b, keep, *options = op.operands
    sign_a, sign_b, *flips = [int(x) for x in options] or [1, 1]
    flip_a, flip_b = map(bool, [0, 0, *flips][-2:])
    mask, type, reader = block.ids // 128 == group, op.types[0], (block.size // 32 + group, next(block.times))
    if isinstance(a, list):
        left = left_fragment(block.words(a)[:, mask], op.types[1])
    else:
        left = described(block, block.get(a, "b64")[mask], 64, op.types[1], flip_a, group, reader).reshape(4, 16, -1)
    right = described(block, block.get(b, "b64")[mask], 2 * len(names), op.types[2], flip_b, group, reader)
    before = np.array([block.ahead[x, group] if (x, group) in block.ahead else block.get(x, type)[mask] for x in names])
    result = accumulate(sign_a * sign_b * left @ right.T, np.where(block.get(keep, "pred")[mask], before, 0), op)
    block.ahead |= {(x, group): value for x, value in zip(names, result)}
    held = [(x, group) for x in names + (a if isinstance(a, list) else [])]
    block.busy |= dict.fromkeys(held, reader[1])

    def land(_: Array) -> None:
        last = [i for i, x in enumerate(names) if block.busy[x, group] == reader[1]]
        scatter(block, [names[i] for i in last], type, result[last], mask)
        block.shared.clocks[4 * group : 4 * group + 4, reader[0]] = reader[1]
        for key in held:
            if block.busy.get(key) == reader[1]:
                del block.busy[key]
                block.ahead.pop(key, None)

    block.queues["wgmma"].add(mask, land)
