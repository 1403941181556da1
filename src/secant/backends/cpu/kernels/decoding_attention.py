"""Attention for so few queries that they would leave a panel empty, as in a decoder. Keys and values are read in place.

for a slab of the keys:
    scores = queries @ keys                       by the microkernel for few rows
    for query:  weights[query, :] = exp(scoring(scores[query, :]) - the new peak)
    totals = faded totals + weights @ values      by the same
result = totals / the sums of the weights
"""

import numpy as np

from secant.backends.cpu.kernels.access import Lanes, folded, load, same_fixed, vectors
from secant.backends.cpu.kernels.gemv import Matrix, multiply_rows
from secant.backends.cpu.kernels.loops import converted
from secant.backends.cpu.kernels.online_softmax import (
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
from secant.backends.llvm.builder import Function, Pointer, Reg, Variable
from secant.base.dtypes import float32, float64
from secant.base.sizes import ceil_divide

FEW_QUERIES = 8
SLAB_KEYS = 384
KEYS_AHEAD = 3  # how far to prefetch


def few_queries_kernel(fn: Function, attention: Attention, task: Reg) -> None:
    block, width, operands = Block(fn, attention, task), attention.tile.lanes, attention.operands
    stride = SLAB_KEYS + OVERHANG * width
    scores, parts = (fn.scratch(float32, FEW_QUERIES * length) for length in (stride, MOST_FEATURES))
    fadings, queries = fn.scratch(float64, FEW_QUERIES), 1 if same_fixed(attention.queries, 1) else block.queries
    key_strides = *attention.depth.strides, operands[KEYS].key_stride
    value_strides = operands[VALUES].key_stride, *attention.features.strides
    for _ in block.attempts(1):
        for first, count in block.slabs(SLAB_KEYS):
            keys = Matrix(block.at(KEYS, 0, first), attention.depth.size, count, key_strides, KEYS_AHEAD)
            multiply_rows(fn, lambda query: block.at(QUERIES, query), queries, keys, (scores, stride))
            with fn.loop(0, queries) as query:
                fadings[query] = _weigh_row(fn, block, query, first, count, scores + query * stride)
            values = Matrix(block.at(VALUES, 0, first), count, block.features, value_strides, KEYS_AHEAD)
            multiply_rows(fn, lambda query: scores + query * stride, queries, values, (parts, block.width))
            with fn.loop(0, queries) as query, fn.loop(query * block.width, (query + 1) * block.width, width) as i:
                accumulate(block.totals + i, fadings[query], (parts + i).load(width))
        with fn.loop(0, block.queries) as query, fn.loop(0, block.features, width) as i:
            total, inverse = (block.totals + (query * block.width + i)).load(width), 1 / block.divisor(query, 1)
            block.write(query, i, converted(total * inverse.splat(width), float32))


def _weigh_row(fn: Function, block: Block, query: Reg, first: Reg, count: Reg, scores: Pointer) -> Reg:
    """Turn the products of one query into weights. Gives the factor for its earlier totals."""
    width, strides = block.attention.tile.lanes, [x.key_stride for x in block.attention.operands]
    highest = Variable(fn.constant(LOWEST, float32, width))

    def masks(key: Reg, lanes: Lanes) -> Masks:
        return lambda operand: load(fn, block.at(operand, query, first + key), 0, strides[operand], lanes)

    for key, lanes in vectors(fn, 0, count, width):
        score = block.scored((scores + key).load(width), masks(key, lanes))
        score = score if lanes.mask is None else fn.select(lanes.mask, score, -np.inf)
        (scores + key).store(score)
        highest.value = higher(score, highest.value)
    peak, fading = block.rise(query, folded(highest.value, higher))
    sums = weigh_panel(fn, ceil_divide(count, width), scores, peak.splat(width))
    accumulate(block.sums + query, fading, folded(sums, Reg.__add__))
    with fn.when(block.needs_gating):
        for key, lanes in vectors(fn, 0, count, width):
            block.gate(query, 1, scores + key, width, masks(key, lanes))
    return fading
