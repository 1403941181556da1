"""Attention's forward pass (FlashAttention, Dao and others, 2022). A task takes a block of rows.

    for a slab of the keys that the block sees:
        for a panel of the block's rows:
            scores[key, :] = scoring(keys[key] @ the panel, transposed)                         by the microkernel
            weights[key, :] = exp(scores[key, :] - the new peaks)
            totals[feature, :] = rescaled totals[feature, :] + values[:, feature] @ weights     by the microkernel
    output = totals / the sums of the weights, transposed back

Keys outside a panel's window are never touched. If a mask makes all its weights zero, the last two steps are skipped.
"""

from typing import NamedTuple

from secant.backends.cpu.kernels.attention.online_softmax import (
    LOWEST,
    MOST_FEATURES,
    OnlineSoftmax,
    Results,
    accumulate,
    exponentiate,
    higher,
)
from secant.backends.cpu.kernels.attention.panels import (
    OVERHANG,
    SLAB_KEYS,
    DotProducts,
    Panel,
    copy_lines,
    panels_of,
    prefetch_keys,
    transposed_back,
)
from secant.backends.cpu.kernels.attention.rows import Attention, Rows
from secant.backends.cpu.kernels.microkernel import Tile
from secant.backends.llvm.builder import Function, Index, Pointer, Reg, Variable
from secant.base.dtypes import float32
from secant.base.sizes import ceil_divide
from secant.compiler.scalar.exponential import RAISED_EXP_VANISHES


class Forward(NamedTuple):
    attention: Attention
    results: Results
    tile: Tile
    block_rows: Index


def attention_kernel(fn: Function, forward: Forward, task: Reg) -> None:
    attention, results, tile, block_rows = forward
    down = ceil_divide(attention.queries * attention.group, block_rows)
    across, inputs, columns = ceil_divide(attention.dv, MOST_FEATURES), attention.inputs, tile.columns
    # Under a causal mask the last blocks take longest, so they go first.
    rows = Rows(fn, attention, task // (down * across), (down - 1 - task % down) * block_rows, block_rows)
    softmax = OnlineSoftmax(rows, results, task // down % across * MOST_FEATURES)
    features, width = softmax.features, softmax.width
    values = fn.scratch(float32, SLAB_KEYS * MOST_FEATURES + OVERHANG)
    part = fn.scratch(float32, (MOST_FEATURES + OVERHANG) * columns)
    products = DotProducts(rows, tile, inputs.key, inputs.query, attention.d)
    for _ in softmax.attempts(columns):
        for first, count in rows.slabs(SLAB_KEYS, *rows.visible(0, rows.count - 1)):
            prefetch_keys(rows, inputs.key, first, count, attention.d)
            start, stride = rows.at_key(inputs.value, first) + softmax.first_feature, inputs.value.strides[2]
            is_finite = copy_lines(fn, lambda key: start + key * stride, count, features, values, width)  # noqa: B023
            for panel in panels_of(rows, tile, first, count):
                scores = panel.scratch()
                products.write(panel, (first, count), scores)
                highest, has_nan = _score(panel, scores)
                peak, factor = softmax.rise(panel.row, highest)
                has_weight = has_nan | (~(highest - peak < RAISED_EXP_VANISHES)).any()
                with fn.when(has_weight | ~is_finite | softmax.is_again.value):
                    accumulate(softmax.sums + panel.row, factor, exponentiate(fn, panel.count, scores, peak))
                    softmax.normalize_if_again(panel.row, columns, scores, panel.count, columns)
                    panel.weighted_sums(values + (panel.first - first) * width, width, features, scores, part)
                    with fn.loop(0, features * columns, columns) as i:
                        accumulate(softmax.totals + (panel.row * width + i), factor, (part + i).load(columns))
        with fn.loop(0, rows.count, columns) as row:
            for i, average in softmax.averages(row, columns, softmax.totals + row * width, width, columns):
                (part + i).store(average)
            for own_row, feature, vector in transposed_back(rows, tile, row, features, part):
                softmax.write(own_row, feature, vector)


def _score(panel: Panel, products: Pointer) -> tuple[Reg, Reg]:
    """Turn the products into scores. Gives each query's highest, and whether there may be a NaN."""
    highest, total = (Variable(panel.fn.constant(start, float32, panel.tile.columns)) for start in (LOWEST, 0))
    for place, (scores, _, _) in panel.scores(products):
        (products + place).store(scores)
        highest.value = higher(scores, highest.value)
        total.value += scores
    return highest.value, total.value.differs(total.value).any()
