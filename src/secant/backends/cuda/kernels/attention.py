"""FlashAttention on `mma.sync`: tiles for the kernels of `gpu/kernels/attention`, which keep all the logic of scores.

As in Dao, "FlashAttention-2", each warp has 16 whole rows of a block. So a row's peak and sum take two shuffles, and
the scores stay in registers, where they already lie as the left operand of the second matmul.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from secant.backends.cuda.kernels import shared_memory
from secant.backends.cuda.kernels.precisions import Parts, Precision, packed
from secant.backends.cuda.kernels.shared_memory import LINE_BYTES, LINE_CHUNKS, SharedMatrix
from secant.backends.cuda.kernels.totals import SIDE, add_product, values_of, zero_blocks
from secant.backends.gpu.builder import VECTOR, Builder, Value, Variable
from secant.backends.gpu.dispatch import Dispatches
from secant.backends.gpu.kernels.attention.backward import run_attention_backward
from secant.backends.gpu.kernels.attention.forward import THINNEST
from secant.backends.gpu.kernels.attention.scores import Line, Lines
from secant.backends.gpu.kernels.attention.tiles import MOST_SLABS, SLAB, Block, Grid, Sums, Tiles
from secant.backends.gpu.llvm_dialect import WARP
from secant.backends.gpu.target import Launcher
from secant.base.dtypes import HALVES, DType, float16, float32
from secant.base.sizes import ceil_divide, hints, rounded_up
from secant.composites.attention import Operands

WARPS = 4
SHORTEST_PART = 256


def run_on_mma(
    portable: Launcher, splits: bool, otherwise: Launcher, dispatches: Dispatches, x: Operands, *others: object
) -> None:
    """If it `splits`, it takes all that is summed in float32. Else it takes operands of one 16-bit dtype, except for
    float16's backward pass, whose gradients could leave its range."""
    (_, heads, queries, key_width), (_, kv_heads, keys, value_width) = hints(x.query.shape), hints(x.value.shape)
    width, dtype = rounded_up(max(key_width, value_width), SLAB), x.query.dtype
    is_backward = portable is run_attention_backward
    is_narrow = dtype == x.key.dtype == x.value.dtype and dtype in HALVES and not (is_backward and dtype == float16)
    is_thin = min(heads * queries // max(kv_heads, 1), keys) < THINNEST
    if is_thin or not 0 < width <= SLAB * MOST_SLABS or not (x.accumulator == float32 if splits else is_narrow):
        otherwise(dispatches, x, *others)
    else:
        portable(dispatches, x, *others, block=_block(float32 if splits else dtype, width, is_backward))


@functools.cache
def _block(dtype: DType, width: int, is_backward: bool) -> Block:
    """With as many columns as leave registers for the rest."""
    is_wide = width > 64
    columns = (16 if is_wide or is_backward else 32) if dtype == float32 else 32 if is_backward else 64
    tiles = functools.partial(WarpTiles, Precision(dtype, dtype), width, columns)
    return Block(WARPS * SIDE, columns, WARPS * WARP, SHORTEST_PART, tiles, holds_two_results=not is_wide)


class _Chunk(NamedTuple):
    line: int
    number: int
    numbers: list[Value]


class WarpTiles(Tiles[SharedMatrix]):
    """An operand has a line of `width` elements for each query or key. Lane 4g + t has the rows g and g + 8 of its
    warp, and columns 2t and 2t + 1 of every eight."""

    def __init__(self, precision: Precision, width: int, columns: int, fn: Builder, dtype: DType) -> None:
        self.fn, self.precision, self.width, self.length, self.dtype = fn, precision, width, columns, dtype
        self.top, self.down, self.across = fn.thread // WARP * SIDE, fn.thread % WARP // 4, fn.thread % 4
        self.rows, self.is_first = [self.top + self.down, self.top + self.down + 8], self.across.equals(0)
        self.columns = [self.across * 2 + (first + i) for first in range(0, columns, 8) for i in range(2)]
        self.octet, self.chunk = fn.thread // LINE_CHUNKS, fn.thread % LINE_CHUNKS  # what it loads first
        fn.kernel.resident_groups = 1
        self.panels = ceil_divide(width * precision.left.itemsize, LINE_BYTES)

    @staticmethod
    def exp(x: Value) -> Value:
        """The hardware's own, within 2 units in the last place near 0, where the weights that matter are."""
        return x.fn.ptx("ex2.approx.ftz.f32 $0, $1;", x * math.log2(math.e), gives=[float32])[0]

    def hold(self, rows: Lines) -> SharedMatrix:
        """The barrier in `fetch` makes it visible."""
        return self._stored(self._loaded(rows, WARPS * SIDE), WARPS * SIDE, is_split=False)

    def fetch(self, *columns: Lines) -> list[SharedMatrix]:
        loaded = [self._loaded(lines, self.length) for lines in columns]
        self.fn.barrier()
        matrices = [self._stored(chunks, self.length, self.precision.is_split) for chunks in loaded]
        self.fn.barrier()
        return matrices

    def _loaded(self, lines: Lines, count: int) -> list[_Chunk]:
        fn, stored, chunks = self.fn, self.precision.left, []
        per_chunk = shared_memory.CHUNK_BYTES // stored.itemsize
        for first in range(0, count, fn.kernel.threads // LINE_CHUNKS):
            line = lines(self.octet + first)
            dtype = stored if line.source.buffer and line.source.buffer.dtype == stored else float32
            for chunk in range(0, self.panels * LINE_CHUNKS, LINE_CHUNKS):
                columns = [self.chunk * per_chunk + (chunk * per_chunk + i) for i in range(0, per_chunk, VECTOR)]
                chunks.append(_Chunk(first, chunk, [x for at in columns for x in line.load(at, dtype).split()]))
        return chunks

    def _stored(self, chunks: Sequence[_Chunk], lines: int, is_split: bool) -> SharedMatrix:
        nbytes = lines * self.panels * LINE_BYTES
        address = self.fn.dynamic_shared(nbytes * (1 + is_split), LINE_BYTES)
        matrix = SharedMatrix(address, lines, part_bytes=nbytes * is_split)
        for line, chunk, numbers in chunks:
            words = packed(numbers, self.precision.left)
            parts = self.precision.right_parts(words) if is_split else [words]
            matrix.store(parts, self.octet, self.chunk, line, chunk)
        return matrix

    def dots(self, rows: SharedMatrix, columns: SharedMatrix) -> Grid:
        blocks = zero_blocks(self.fn, self.precision, SIDE, self.length)
        add_product(blocks, self.precision, rows, columns, (self.top, 0), self.width // self.precision.step)
        return [[x for block in blocks[0] for x in _row_of(values_of(block), row)] for row in range(2)]

    def across_rows(self, name: str, own: Sequence[Value]) -> list[Value]:
        pairs = [self.fn.apply(name, x, x.shuffle_xor(1)) for x in own]
        return [self.fn.apply(name, x, x.shuffle_xor(2)) for x in pairs]

    def zeros(self, slabs: range) -> Sums:
        count = len(slabs) * SLAB // SIDE
        return [[Variable(self.fn.constant(0, self.dtype, VECTOR)) for _ in range(count)] for _ in self.rows]

    def accumulate(self, sums: Sums, weights: Grid, columns: SharedMatrix, count: Value, chunk: Value) -> None:
        precision = self.precision
        by_word = list(zip(*(packed(line, precision.left) for line in weights)))
        for first in range(0, self.length // precision.step, precision.run):
            steps = range(first, first + precision.run)
            lefts = [precision.left_parts([*by_word[2 * step], *by_word[2 * step + 1]]) for step in steps]
            for j, pair in enumerate(zip(*sums)):
                upper, lower = (total.value.split() for total in pair)
                rights = [self._transposed_fragments(columns, j * SIDE, step) for step in steps]
                block = precision.plus_products([*upper[:2], *lower[:2], *upper[2:], *lower[2:]], lefts, rights)
                for row, total in enumerate(pair):
                    total.value = self.fn.vector(_row_of(block, row))

    def _transposed_fragments(self, matrix: SharedMatrix, first: int, step: int) -> Parts:
        """Of 16 elements of each line. `ldmatrix` cannot transpose 32-bit numbers, so those are loaded in pairs, in
        whatever order suits: lines 2t and 2t + 1 stand at the places t and t + 4 of K, as the weights do, and even and
        odd elements are the two halves of the 16. The 16 lanes that load together still meet eight different chunks."""
        if not self.precision.is_split:
            return matrix._replace(is_transposed=True).right_fragments(0, first, step)
        matrix, parts = matrix._replace(address=matrix.address + self.down % 2 * 8), []
        for part in matrix.parts:
            addresses = [part.at(self.across * 2, self.down // 2, 8 * step + i, first // 4) for i in range(2)]
            pairs = [shared_memory.load(address, address.dtype, 2) for address in addresses]
            parts.append([word for half in zip(*pairs) for word in half])
        return parts

    def store(self, out: Line, chunk: Value, vectors: Sequence[Value]) -> None:
        """Each lane stores four neighbours. With 16-bit operands it first trades two with the next lane."""
        fn, is_odd = self.fn, (self.across % 2).differs(0)
        for j, vector in enumerate(vectors):
            a, b, c, d = vector.split()
            if self.precision.is_split:
                out.store(self.across * 4 + j * SIDE, fn.vector([a, c, b, d]))
            else:
                e, f = (fn.select(is_odd, low, high).shuffle_xor(1) for low, high in ((a, c), (b, d)))
                four = fn.select(is_odd, fn.vector([e, f, c, d]), fn.vector([a, b, e, f]))
                out.store(self.across % 2 * 8 + self.across // 2 * 4 + j * SIDE, four)


def _row_of(block: Sequence[Value], row: int) -> list[Value]:
    """A lane's four totals in its upper or its lower row of a block."""
    return [block[4 * half + 2 * row + i] for half in range(2) for i in range(2)]
