"""Matrices in shared memory, as tensor cores read them, and the instructions that move data in and out.

A matrix lies in panels of lines of 128 bytes. Chunk c of line i, which has 16 bytes, lies at place `c ^ i % 8`: the
128-byte swizzle of `wgmma`. Shared memory serves eight such chunks at once if they have eight different places. Here
eight neighbouring threads always take the eight chunks of one line, or one chunk of eight lines, so no access has a
bank conflict.
"""

from collections.abc import Sequence
from typing import NamedTuple

from secant.backends.cuda.kernels.precisions import Parts, Words
from secant.backends.gpu.builder import Index, Value
from secant.backends.gpu.llvm_dialect import WARP
from secant.base.dtypes import DType, uint32, uint64

CHUNK_BYTES, LINE_CHUNKS, LINE_BYTES = 16, 8, 128
ALIGNMENT = 1024  # the swizzle repeats after eight lines


def registers(count: int, first: int = 0) -> str:
    """A list of inline PTX's operands."""
    return "{" + ", ".join(f"${first + i}" for i in range(count)) + "}"


def _access(count: int) -> str:
    return f"shared.v{count}.b32" if count > 1 else "shared.b32"


def load(address: Value, dtype: DType, count: int) -> list[Value]:
    """One, two or four neighbouring words."""
    words = address.fn.ptx(f"ld.{_access(count)} {registers(count)}, [${count}];", address, gives=[uint32] * count)
    return [word.view(dtype) for word in words]


def store(address: Value, words: Sequence[Value]) -> None:
    text = f"st.{_access(len(words))} [$0], {registers(len(words), 1)};"
    address.fn.ptx(text, address, *(word.view(uint32) for word in words))


def start_copy(address: Value, source: Value, is_real: Value, nbytes: int = CHUNK_BYTES) -> None:
    """From device memory, or else of zeros. `cp.async.wait_group` waits for it."""
    fn, cache = address.fn, "cg" if nbytes == CHUNK_BYTES else "ca"
    fn.ptx(f"cp.async.{cache}.shared.global [$0], [$1], {nbytes}, $2;", address, source, fn.select(is_real, nbytes, 0))


class SharedMatrix(NamedTuple):
    """An operand. Its lines run along K, or else, if it is transposed, along its outer axis: the left operand's rows or
    the right one's columns. Only 16-bit numbers can be read transposed."""

    address: Value
    lines: int
    is_transposed: bool = False
    part_bytes: int = 0  # if the matrix is split, from its high part to its low part
    offset: int = 0
    skipped: Index = 0  # chunks at the start of each line

    @property
    def parts(self) -> list["SharedMatrix"]:
        return [self, self._replace(offset=self.part_bytes)] if self.part_bytes else [self]

    def at(self, line: Value, chunk: Value, more_lines: int = 0, more_chunks: int = 0) -> Value:
        """Whole periods of the swizzle are added last, so that they become an instruction's own offset and take no
        register."""
        line, chunk = line + more_lines % 8, chunk + more_chunks % LINE_CHUNKS
        own = (chunk ^ line) % LINE_CHUNKS * CHUNK_BYTES + (line + chunk // LINE_CHUNKS * self.lines) * LINE_BYTES
        periods = more_lines // 8 * 8 + more_chunks // LINE_CHUNKS * self.lines
        return self.address + own + (self.offset + periods * LINE_BYTES)

    def left_fragment(self, first: Index, row: int, step: int) -> Words:
        """A warp's 16 rows from `first + row` on, in one step of K."""
        lane = self.address.fn.thread % WARP
        return self._four_blocks(first + lane // 8 % 2 * 8, row, lane // 16, step)

    def right_fragments(self, first: Index, column: int, step: int) -> Parts:
        """The same for 16 columns."""
        lane = self.address.fn.thread % WARP
        return [part._four_blocks(first + lane // 16 * 8, column, lane // 8 % 2, step) for part in self.parts]

    def _four_blocks(self, outer: Value, more: int, half: Value, step: int) -> Words:
        """Each eight lanes name a block of 8 lines × one chunk, in a half of the step, and each gives a line."""
        fn, own = outer.fn, outer.fn.thread % 8
        if self.is_transposed:
            address = self.at(half * 8 + own, outer // 8, 16 * step, more // 8)
        else:
            address = self.at(outer + own, half + self.skipped, more, 2 * step)
        text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * self.is_transposed}.shared.b16 {registers(4)}, [$4];"
        return fn.ptx(text, address, gives=[uint32] * 4)

    def store(self, parts: Parts, line: Value, chunk: Value, more_lines: int, more_chunks: int = 0) -> None:
        for matrix, words in zip(self.parts, parts, strict=True):
            store(matrix.at(line, chunk, more_lines, more_chunks), words)

    def descriptor(self, outer: Index, step: int) -> Value:
        """How `wgmma` finds one step of the rows or columns from a multiple of 64 on. Its fields count chunks: the
        start, the distance between panels, and that between groups of eight lines. Then comes the kind of swizzle."""
        if self.is_transposed:
            start = self.address + outer // 64 * (self.lines * LINE_BYTES) + step * 16 * LINE_BYTES
        else:
            start = self.address + outer * LINE_BYTES + step * 2 * CHUNK_BYTES
        panel = self.lines * LINE_CHUNKS if self.is_transposed else 1
        fields = panel << 16 | 8 * LINE_CHUNKS << 32 | 1 << 62
        return ((start + self.offset) % 2**18 // CHUNK_BYTES).cast(uint64) | fields
