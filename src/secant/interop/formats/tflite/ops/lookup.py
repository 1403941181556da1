"""Embeddings, hash tables, and the ops that hash or cut up text."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base.dtypes import float32, int32, int64, uint8
from secant.base.errors import ShapeError
from secant.base.sizes import hints, product
from secant.interop.common.gather import gathered
from secant.interop.formats.tensorflow.ops import resources
from secant.interop.formats.tensorflow.ops.common import is_text, numbers, on_strings_too, text_array
from secant.interop.formats.tensorflow.tensors import decoded, encoded
from secant.interop.formats.tflite.ops.common import as_in_tensorflow, lite_op
from secant.interop.graph.op_table import Sizes, Weight
from secant.ops._support.coordinates import flat_offsets
from secant.strings.fingerprint import fingerprint64
from secant.tensor import Tensor, wrap

as_in_tensorflow("HASHTABLE_FIND=LookupTableFindV2")


@lite_op("HASHTABLE_SIZE")
def table_size(table: resources.Table) -> Tensor:
    return ops.reshape(resources.size(table), (1,))


@lite_op("EMBEDDING_LOOKUP")
def embedding(ids: Tensor, table: Weight) -> Tensor:
    return gathered(table, ids)


@lite_op("EMBEDDING_LOOKUP_SPARSE")
def embedding_bag(
    ids: Tensor,
    indices: Tensor,
    dense_shape: Sizes,
    factors: Tensor,
    table: Weight,
    *,
    combiner: Literal["SUM", "MEAN", "SQRTN"] = "SUM",
) -> Tensor:
    """The ids and their factors are a sparse tensor, whose last axis is combined."""
    shape, ones = tuple(dense_shape[:-1]), [1] * (table.ndim - 1)
    bags = wrap(flat_offsets(indices[:, :-1].value, shape, "EMBEDDING_LOOKUP_SPARSE", from_end=False))

    def summed(x: Tensor) -> Tensor:
        return ops.segment_sum(x, bags, int(product(shape)))

    factors = ops.reshape(factors, (-1, *ones))
    y = summed(gathered(table, ids) * factors)
    if combiner != "SUM":
        total = summed(factors) if combiner == "MEAN" else ops.sqrt(summed(factors * factors))
        y = y / ops.where(summed(ops.ones_like(factors)) > 0, total, 1)
    return ops.reshape(y, (*shape, *table.shape[1:]))


@lite_op("HASHTABLE_LOOKUP", outputs=2)
@on_strings_too(slice(1))
def sorted_lookup(wanted: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    """The row of each key, or zeros, and whether it was found. The keys are sorted."""
    places = ops.minimum(ops.searchsorted(keys, wanted), keys.shape[0] - 1)
    hits = ops.take(keys, places) == wanted
    rows = ops.where(ops.reshape(hits, (-1, *[1] * (values.ndim - 1))), ops.take(values, places, axis=0), 0)
    return [rows, ops.astype(hits, uint8)]


@lite_op("LSH_PROJECTION")
def hash_projection(
    seeds: Tensor, x: Any, factors: Tensor | None = None, *, type: Literal["SPARSE", "DENSE"]
) -> Tensor:
    """One bit for each seed: the sign of the weighted sum of the hashes of the rows of x."""
    if seeds.ndim != 2 or seeds.shape[1] > 32 or is_text(x):
        raise ShapeError(f"the input must be numbers, and the seeds rows of at most 32, not {hints(seeds.shape)}.")
    rows = [row.tobytes() for row in numbers(x)]
    keys = [seed.tobytes() for seed in numbers(ops.astype(seeds, float32)).ravel()]
    hashes = np.array([[fingerprint64(key + row) for row in rows] for key in keys], np.uint64).view(int64)
    bits = hashes @ (np.ones(len(rows)) if factors is None else numbers(factors).astype(float)) > 0
    if type == "DENSE":
        return ops.asarray(bits.astype(int32))
    count, width = map(int, seeds.shape)
    codes = bits.reshape(count, width) @ (1 << np.arange(width)[::-1]) + (np.arange(count) << width)
    return ops.asarray(codes.astype(int32))


@lite_op("SKIP_GRAM")
def skip_grams(text: Any, *, ngram_size: int = 0, max_skip_size: int = 0, include_all_ngrams: bool = False) -> Any:
    """The n-grams of the words of one string, in which neighbours may be `max_skip_size` words apart."""
    words = list(map(decoded, encoded(text.flat[0]).split()))

    def starting_with(places: list[int]) -> Iterator[str]:
        if len(places) < ngram_size:
            for place in range(places[-1] + 1, min(places[-1] + max_skip_size + 2, len(words))):
                yield from starting_with([*places, place])
        if len(places) == ngram_size or include_all_ngrams:
            yield " ".join(words[place] for place in places)

    firsts = range(len(words) if len(words) >= ngram_size else 0)
    return text_array(list(itertools.chain.from_iterable(starting_with([first]) for first in firsts)))
