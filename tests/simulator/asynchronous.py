"""Asynchronous copies, tensor maps and mbarriers. Such work lands only when it is waited for."""

import struct
from collections.abc import Sequence

import numpy as np

from tests.simulator.block import Block, together
from tests.simulator.memory import AGENTS, HEAP, IN_FLIGHT, Barrier, rows
from tests.simulator.parsing import BITS, SHARED, Array, Instruction, instruction, require


def barrier_at(block: Block, address: int) -> Barrier:
    require(address in block.barriers, "no mbarrier is initialized at this address")
    return block.barriers[address]


@instruction(rf"mbarrier\.(init|inval){SHARED}\.b64")
def initialize_barrier(block: Block, op: Instruction, mask: Array) -> None:
    for thread, address in zip(block.ids[mask], block.address(op.operands[0])[mask].tolist()):
        block.access("shared", np.array([address]), 8, np.array([thread]), np.zeros((1, 8), np.uint8))
        if "inval" in op.flags:
            require(not barrier_at(block, address).copies, "an mbarrier is invalidated with a copy in flight")
            del block.barriers[address]
        else:
            count, agent = int(block.get(op.operands[1], "u32")[thread]), next(block.agents)
            require(0 < count < 2**20 and agent < AGENTS, "a bad count, or more mbarriers than are simulated")
            block.barriers[address] = Barrier(agent, count, count)


@instruction(rf"mbarrier\.arrive(\.expect_tx)?(\.release)?(\.cta)?{SHARED}\.b64")
def arrive(block: Block, op: Instruction, mask: Array) -> None:
    amounts = block.get(op.operands[2] if len(op.operands) > 2 else "1", "u32")
    for thread, address in zip(block.ids[mask], block.address(op.operands[1])[mask].tolist()):
        barrier, amount = barrier_at(block, address), int(amounts[thread])
        barrier.bytes += amount if "expect_tx" in op.flags else 0
        barrier.pending -= 1 if "expect_tx" in op.flags else amount
        require(barrier.pending >= 0 and barrier.bytes < 2**20, "an mbarrier gets too many arrivals or bytes")
        barrier.gathered = np.maximum(barrier.gathered, block.shared.release(block.warp[[thread]]))
        barrier.advance()


def phase_complete(block: Block, op: Instruction, mask: Array) -> Array:
    """`try_wait` never times out here: its threads sleep until it succeeds."""
    addresses, parities, ready = block.address(op.operands[1]), block.get(op.operands[2], "u32"), ~block.everyone
    active = mask & block.get(op.guard, "pred") if op.guard else mask
    require(parities[active] < 2, "a parity is 0 or 1")
    for address, parity in set(zip(addresses[active].tolist(), parities[active].tolist())):
        barrier = barrier_at(block, address)
        while barrier.phase % 2 == parity and barrier.copies and not barrier.pending:
            at = barrier.copies.pop(0)
            block.shared.land(at, 16, np.array([barrier.agent]), np.array([barrier.phase + 1]), generic=False)
            barrier.bytes -= 16 * len(at)
            barrier.advance()
        ready |= (addresses == address) & (parities == parity) & (barrier.phase % 2 != parity)
    return mask & (ready | ~active)


@instruction(rf"mbarrier\.try_wait\.parity(\.acquire)?(\.cta)?{SHARED}\.b64", phase_complete)
def wait_for_phase(block: Block, op: Instruction, mask: Array) -> None:
    addresses = block.address(op.operands[1])
    for address in set(addresses[mask].tolist()):
        warps = np.unique(block.warp[mask & (addresses == address)])
        require(
            ~block.shared.unordered(np.array([address // 8]), 8, warps),
            "race: an mbarrier is used with no barrier since its init",
        )
        block.shared.clocks[warps] = np.maximum(block.shared.clocks[warps], block.barriers[address].released)
    block.put(op.operands[0], "pred", block.everyone, mask)


@instruction(r"cp\.async(\.bulk)?\.(commit_group|wait_group(\.read)?|wait_all)")
@instruction(r"wgmma\.(commit_group|wait_group)\.sync\.aligned", together(128))
def commit_or_wait(block: Block, op: Instruction, mask: Array) -> None:
    queue = block.queues["wgmma" if op.name == "wgmma" else "bulk" if "bulk" in op.flags else "copy"]
    if "wait_group" not in op.flags:
        queue.commits += mask
    if "commit_group" not in op.flags:
        queue.wait(mask, int(op.operands[0], 0) if op.operands else 0)


@instruction(rf"cp\.async\.c[ag]{SHARED}\.global(\.L2::\w+)?")
def copy(block: Block, op: Instruction, mask: Array) -> None:
    size, sources, shared = int(op.operands[2], 0), block.address(op.operands[1])[mask], block.shared
    require(block.kernel.registers.get(op.operands[-1]) != np.bool_, "ignore-src is not simulated")
    lengths = block.get(op.operands[-1], "u32")[mask]
    require(size in ((16,) if "cg" in op.flags else (4, 8, 16)) and (lengths <= size).all(), "bad size of copy")
    some, data = lengths > 0, np.zeros((len(sources), size), np.uint8)
    require(sources[some] % size == 0, "misaligned global access")
    data[some] = rows(block.heap.data, size)[block.heap.offsets(sources[some], lengths[some]) // size]
    data[np.arange(size) >= lengths[:, None]] = 0
    at = shared.claim(block.address(op.operands[0])[mask], data, block.warp[mask])
    block.queues["copy"].add(
        mask, lambda due: shared.land(at[due[mask]], size, w := block.warp[due], shared.clocks[w, w])
    )


def swizzled(addresses: Array, span: int) -> Array:
    """Within a span of 32, 64 or 128 bytes, the number of a 16-byte chunk is XORed with address bits 7 and up."""
    return addresses ^ (addresses >> 7 & span // 16 - 1) << 4


TENSOR_MAP = struct.Struct("<4sQ3B5I4Q5H")  # a mark, address, rank, element size, swizzle span, sizes, strides, box


def tensor_map(
    address: int, element: int, sizes: Sequence[int], strides: Sequence[int], box: Sequence[int], swizzle: int
) -> bytes:
    span, rank = (16, 32, 64, 128)[swizzle], len(sizes)
    require(
        address % 16 == 0 and all(x % 16 == 0 and x < 2**40 for x in strides),
        "a tensor's address and strides must be multiples of 16",
    )
    require(
        0 < rank <= 5 and min(sizes) > 0 and all(0 < x <= 256 for x in box) and box[0] * element % 16 == 0,
        "bad tensor or box size",
    )
    require(not swizzle or box[0] * element == span, "a swizzled box must be as wide as the swizzle")
    padding = [0] * (5 - rank)
    return TENSOR_MAP.pack(
        b"TMAP", address, rank, element, span, *sizes, *padding, *strides, *padding, *box, *padding
    ).ljust(128, b"\0")


@instruction(
    rf"cp\.async\.bulk\.tensor\.[1-5]d\.(shared::c(ta|luster)\.global(\.tile)?\.mbarrier::complete_tx::bytes|global{SHARED}(\.tile)?\.bulk_group)"
)
def copy_tensor(block: Block, op: Instruction, mask: Array) -> None:
    loading, shared, heap = op.space == "shared", block.shared, block.heap.data
    place, (pointer, *corner) = op.operands[:2] if loading else op.operands[1::-1]
    for thread in block.ids[mask]:
        where, start, warp = block.address([pointer])[[thread]], block.address(place)[thread], block.warp[thread]
        require(
            where < HEAP or int(where[0]) in block.acquired,
            "a tensor map in global memory needs fence.proxy.tensormap::generic.acquire",
        )
        mark, base, rank, element, span, *rest = TENSOR_MAP.unpack_from(
            block.access("", where, 64, where).tobytes() + block.access("", where + 64, 64, where).tobytes()
        )
        require(mark == b"TMAP" and rank == len(corner), "not a tensor map of this rank")
        first = block.words(corner, "s32")[:, thread].astype(int)
        require(start % 128 == 0 and first[0] * element % 16 == 0, "misaligned tensor copy")
        points = np.indices(rest[9 : 9 + rank][::-1]).reshape(rank, -1)[::-1].T + first
        inside = ((points >= 0) & (points < rest[:rank])).all(1)
        outer = block.heap.offsets(base + points[inside] @ [element, *rest[5 : 4 + rank]], element) // element
        chunks = swizzled(start + np.arange(0, len(points) * element, 16), span)
        warps, elements = np.full(len(chunks), warp), heap.view(BITS[element])
        if loading:
            data = np.zeros(len(points), BITS[element])
            data[inside] = elements[outer]
            barrier_at(block, int(block.address(op.operands[2])[thread])).copies.append(
                shared.claim(chunks, rows(data.view(np.uint8), 16), warps)
            )
        else:
            data = shared.read(chunks, 16, warps, (warp, IN_FLIGHT)).reshape(-1).view(BITS[element])[inside]

            rows(block.heap.is_written, element)[outer] = True

            def land(
                _: Array,
                elements: Array = elements,
                outer: Array = outer,
                data: Array = data,
                chunks: Array = chunks,
                warp: int = warp,
            ) -> None:
                elements[outer], rows(shared.reads, 16)[warp, chunks // 16] = data, shared.clocks[warp, warp]

            block.queues["bulk"].add(block.ids == thread, land)


instruction(rf"fence\.proxy\.async({SHARED})?")(lambda block, *_: block.shared.unfenced.fill(False))
instruction(r"fence\.proxy\.tensormap::generic\.acquire\.sys")(
    lambda block, op, mask: block.acquired.update(block.address(op.operands[0])[mask].tolist())
)
