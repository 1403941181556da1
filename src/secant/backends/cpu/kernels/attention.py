"""softmax(scoring(queries @ keys)) @ values with the scores in scratch memory (FlashAttention, Dao and others, 2022).

    for a slab of the keys:
        for a panel of the task's queries:
            scores[key, :] = scoring(keys[key] @ the panel, turned)                          by the microkernel
            weights[key, :] = exp(scores[key, :] - the new peaks)
            totals[feature, :] = faded totals[feature, :] + values[:, feature] @ weights     by the microkernel
    result = totals / the sums of the weights, turned back

The vectors lie along the queries, so the keys need no packing, the softmax never folds lanes, and the weights are a
panel as they stand. If all of them would be zero, as above the diagonal of a causal mask, the last two steps are
skipped.
"""

from collections.abc import Callable

from secant.backends.cpu.kernels.access import load, same_fixed, vectors
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.microkernel import Slab, Tile, multiply_panel
from secant.backends.cpu.kernels.online_softmax import (
    FIRST_MASK,
    KEYS,
    LOWEST,
    MOST_FEATURES,
    OVERHANG,
    QUERIES,
    VALUES,
    Attention,
    Block,
    Masks,
    accumulate,
    higher,
    weigh_panel,
)
from secant.backends.cpu.kernels.packing import QUAD, transposed_quads
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE
from secant.base.dtypes import bool_, float32, uint8
from secant.compiler.scalar.exponential import RAISED_EXP_VANISHES

SLAB_KEYS, SLAB_DEPTH = 128, 128


def attention_kernel(fn: Function, attention: Attention, task: Reg) -> None:
    block, columns = Block(fn, attention, task), attention.tile.columns
    values = fn.scratch(float32, SLAB_KEYS * MOST_FEATURES + OVERHANG)
    scores, part = (fn.scratch(float32, (rows + OVERHANG) * columns) for rows in (SLAB_KEYS, MOST_FEATURES))
    for _ in block.attempts(columns):
        for first, count in block.slabs(SLAB_KEYS):
            is_plain = _fetch_slab(fn, block, first, count, values) & ~block.is_again.value
            with fn.loop(0, block.queries, columns) as query:
                _multiply_keys(fn, block, query, first, count, scores)
                masks = _panel_of_masks(fn, block, query, first, count)
                highest, has_nan = _score_panel(fn, block, count, scores, masks)
                peak, fading = block.rise(query, highest)
                with fn.when(~is_plain | has_nan | (~(highest - peak < RAISED_EXP_VANISHES)).any()):
                    accumulate(block.sums + query, fading, weigh_panel(fn, count, scores, peak))
                    with fn.when(block.needs_gating), fn.loop(0, count) as key:
                        block.gate(query, columns, scores + key * columns, columns, masks(key))
                    _multiply_values(fn, block, count, values, scores, part)
                    with fn.loop(0, block.features * columns, columns) as i:
                        accumulate(block.totals + (query * block.width + i), fading, (part + i).load(columns))
        with fn.loop(0, block.queries, columns) as query:
            _write_panel(fn, block, query, part)


def _fetch_slab(fn: Function, block: Block, first: Reg, count: Reg, values: Pointer) -> Reg:
    """Copy the values, whose rows may be so far apart that they share a set of the cache, and ask for the keys.
    Says whether the values are finite."""
    attention, (stride,) = block.attention, block.attention.features.strides
    total = Variable(fn.constant(0, float32, attention.tile.lanes))
    with fn.loop(0, count) as key:
        line, asked = block.at(VALUES, 0, first + key), block.at(KEYS, 0, first + key)
        for feature, lanes in vectors(fn, 0, block.features, attention.tile.lanes):
            vector = load(fn, line, feature * stride, stride, lanes)
            (values + (key * block.width + feature)).store(vector)
            total.value += vector
        with fn.loop(0, fn.min(attention.depth.size, SLAB_DEPTH), CACHE_LINE // float32.itemsize) as k:
            (asked + k * attention.depth.strides[0]).prefetch(level=2)
    return ~(total.value * 0).differs(0).any()


def _turn(
    fn: Function, line_at: Callable[[Reg], Pointer], length: Index, stride: Index, out: Pointer, tile: Tile
) -> None:
    """out[k, i] = line_at(i)[k * stride], for a panel of lines."""
    stored = uint8 if out.dtype == bool_ else out.dtype
    out, turned = out.to(stored), fn.index(length) & -QUAD if same_fixed(stride, 1) else 0
    if same_fixed(stride, 1):
        with fn.loop(0, tile.columns, tile.lanes) as v:
            lines = [line_at(v + i).to(stored) for i in range(tile.lanes)]
            with fn.loop(0, turned, QUAD) as k:
                for i, row in enumerate(transposed_quads([line + k for line in lines])):
                    (out + ((k + i) * tile.columns + v)).store(row)
    with fn.loop(turned, length) as k, fn.loop(0, tile.columns) as line:
        out[k * tile.columns + line] = line_at(line).to(stored)[k * stride]


def _multiply_keys(fn: Function, block: Block, query: Reg, first: Reg, count: Reg, scores: Pointer) -> None:
    tile, depth, key_stride = block.attention.tile, block.attention.depth, block.attention.operands[KEYS].key_stride
    panel = fn.scratch(float32, SLAB_DEPTH * tile.columns)
    with fn.loop(0, depth.size, SLAB_DEPTH) as k:
        length, keys = fn.min(SLAB_DEPTH, depth.size - k), block.at(KEYS, 0, first) + k * depth.strides[0]
        _turn(fn, lambda i: block.at(QUERIES, query + i) + k, length, 1, panel, tile)
        multiply_panel(
            fn,
            tile,
            row_at=lambda key: keys + fn.min(key, count - 1) * key_stride,
            rows=count,
            panel=panel,
            slab=Slab(fn.index(1), 0, length, depth.strides[0], tile.columns, is_first=k.equals(0)),
            out=(scores, tile.columns),
            upcoming=panel,
        )


def _multiply_values(fn: Function, block: Block, count: Reg, values: Pointer, weights: Pointer, out: Pointer) -> None:
    tile = block.attention.tile
    multiply_panel(
        fn,
        tile,
        row_at=lambda feature: values + feature,
        rows=block.features,
        panel=weights,
        slab=Slab(fn.index(1), 0, count, block.width, tile.columns, is_first=fn.constant(True, bool_)),
        out=(out, tile.columns),
        upcoming=weights,
    )


def _panel_of_masks(fn: Function, block: Block, query: Reg, first: Reg, count: Reg) -> Callable[[Reg], Masks]:
    """What gives the masks' vectors for each key of the slab."""
    operands = range(FIRST_MASK, len(block.attention.operands))
    panels = {operand: _panel_of_mask(fn, block, operand, query, first, count) for operand in operands}
    return lambda key: lambda operand: panels[operand](key)


def _panel_of_mask(
    fn: Function, block: Block, operand: int, query: Reg, first: Reg, count: Reg
) -> Callable[[Reg], Reg]:
    attention, columns = block.attention, block.attention.tile.columns
    stride = attention.operands[operand].key_stride
    if attention.operands[operand].is_shared:
        line = block.at(operand, 0, first)
        return lambda key: line[key * stride].splat(columns)
    length, step = (1, 0) if same_fixed(stride, 0) else (count, columns)
    turned = fn.scratch(attention.operands[operand].memory.dtype, max(SLAB_KEYS * step, columns))
    _turn(fn, lambda i: block.at(operand, query + i, first), length, stride, turned, attention.tile)
    return lambda key: (turned + key * step).load(columns)


def _score_panel(
    fn: Function, block: Block, count: Reg, scores: Pointer, masks: Callable[[Reg], Masks]
) -> tuple[Reg, Reg]:
    """Turn the products into scores. Gives each query's highest, and whether there may be a NaN."""
    columns = block.attention.tile.columns
    highest, total = (Variable(fn.constant(start, float32, columns)) for start in (LOWEST, 0))
    with fn.loop(0, count) as key:
        score = block.scored((scores + key * columns).load(columns), masks(key))
        (scores + key * columns).store(score)
        highest.value = higher(score, highest.value)
        total.value += score
    return highest.value, total.value.differs(total.value).any()


def _write_panel(fn: Function, block: Block, query: Reg, results: Pointer) -> None:
    lanes, columns = block.attention.tile.lanes, block.attention.tile.columns
    inverse = 1 / block.divisor(query, columns)
    with fn.loop(0, block.width * columns, columns) as i:
        total = (block.totals + (query * block.width + i)).load(columns)
        (results + i).store(converted(total * inverse, float32))
    with fn.loop(0, fn.min(columns, block.queries - query), QUAD) as quad, fn.loop(0, block.features, lanes) as feature:
        lines = [results + ((feature + line) * columns + quad) for line in range(lanes)]
        for place, row in enumerate(transposed_quads(lines)):
            block.write(query + quad + place, feature, row)
