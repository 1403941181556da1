"""Splitting, joining, replacing and hashing."""

import itertools
import re
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, ShapeError
from secant.ops._support.arguments import as_flag, as_int, listed
from secant.ops._support.conversion import TensorLike
from secant.ops._support.definition import op
from secant.ops.creation import asarray
from secant.sparse.rows import TEXT, known_splits, splits_from
from secant.strings.fingerprint import fingerprint64
from secant.tensor import Tensor

__all__ = ["ngrams", "regex_replace", "split", "to_hash_bucket_fast"]


def _elements(strings: Any, name: str) -> tuple[list[Any], tuple[int, ...]]:
    """The strings in one list, and their shape."""
    if isinstance(strings, Tensor):
        raise DTypeError(f"{name} must hold str or bytes, but is a tensor of {strings.dtype}.")
    array = np.asarray(strings, dtype=object)  # NumPy's fixed-width strings would lose their trailing zeros
    elements = array.ravel().tolist()
    for element in elements:
        if not isinstance(element, str | bytes):
            raise DTypeError(f"{name} must hold only str or bytes, in rows of one length, not {element!r:.60}")
    return elements, array.shape


def _decoded(text: Any, name: str) -> str:
    if not isinstance(text, str | bytes):
        raise DTypeError(f"{name} must be a string, not {type(text).__name__}: {text!r:.60}")
    try:
        return _encoded(text, name).decode()
    except UnicodeDecodeError:
        raise ArgumentError(f"{name} holds bytes that are not UTF-8: {text!r:.60}. Decode them first.") from None


def _encoded(text: str | bytes, name: str) -> bytes:
    try:
        return text.encode() if isinstance(text, str) else text
    except UnicodeEncodeError:
        raise ArgumentError(f"{name} holds a lone surrogate, which UTF-8 cannot encode: {text!r:.60}") from None


def _vector(strings: Any, name: str) -> list[str]:
    elements, shape = _elements(strings, name)
    if len(shape) != 1:
        raise ShapeError(f"{name} must be a list of strings, with one axis, but has the shape {shape}.")
    return [_decoded(element, name) for element in elements]


@op(namespace="strings", tensorflow="StringSplit")
def split(
    strings: Any, /, delimiters: str = " ", skip_empty: bool = True
) -> tuple[Tensor, np.ndarray, tuple[int, int]]:
    """Each of a list of strings cut at every character in `delimiters`, or with none into its characters.

    The result is sparse, as (indices, tokens, shape), with a row for each string.

    >>> sc.sparse.to_dense(*sc.strings.split(["a b", "c"])).tolist()
    [['a', 'b'], ['c', '']]
    """
    texts, marks = _vector(strings, "strings"), _decoded(delimiters, "delimiters")
    skips = as_flag(skip_empty, "skip_empty")
    cut = re.compile(f"[{re.escape(marks)}]").split if marks else list
    rows = [[token for token in cut(text) if token or not skips] if text else [] for text in texts]
    indices = np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))], np.int64).reshape(-1, 2)
    return asarray(indices), _joined(rows), (len(rows), max(map(len, rows), default=0))


def _joined(rows: list[list[str]]) -> np.ndarray:
    return np.array(list(itertools.chain.from_iterable(rows)), TEXT)


@op(namespace="strings", tensorflow="StringNGrams")
def ngrams(
    tokens: Any,
    splits: TensorLike,
    /,
    widths: Any,
    separator: str = " ",
    *,
    left_pad: str = "",
    right_pad: str = "",
    pad_width: int = 0,
    preserve_short: bool = False,
) -> tuple[np.ndarray, Tensor]:
    """The runs of each width in each row of ragged tokens, joined by the separator, as (ngrams, their splits).

    Rows are padded at each end with `pad_width` tokens, but at most (or if it is negative, exactly) width - 1. With
    `preserve_short`, a row that has tokens but no run gives itself, padded.

    >>> grams, splits = sc.strings.ngrams(["a", "b", "c", "d"], [0, 3, 4], 2)
    >>> grams.tolist(), splits.tolist()
    (['a b', 'b c'], [0, 2, 2])
    """
    words, sizes = _vector(tokens, "tokens"), [as_int(width, "each of widths", 1) for width in listed(widths)]
    left, right = [_decoded(left_pad, "left_pad")], [_decoded(right_pad, "right_pad")]
    join, most = _decoded(separator, "separator").join, as_int(pad_width, "pad_width")
    preserves = as_flag(preserve_short, "preserve_short")

    def runs(row: list[str]) -> list[str]:
        found = []
        for width in sizes:
            border = width - 1 if most < 0 else min(most, width - 1)
            line = left * border + row + right * border
            found += [join(line[start : start + width]) for start in range(len(line) - width + 1)]
        return [join(left * most + row + right * most)] if preserves and row and not found else found

    bounds = itertools.pairwise(known_splits(splits, len(words), "splits").tolist())
    rows = [runs(words[start:end]) if words else [] for start, end in bounds]  # with no token at all, nothing is padded
    return _joined(rows), asarray(splits_from([len(row) for row in rows]))


@op(namespace="strings", tensorflow="StaticRegexReplace")
def regex_replace(strings: Any, /, pattern: str, rewrite: str, replace_global: bool = True) -> np.ndarray:
    r"""Each string with all matches of a pattern rewritten, or only the first. Both are written as for `re.sub`.

    >>> sc.strings.regex_replace(["to be", "or not"], r"(\w+) (\w+)", r"\2 \1").tolist()
    ['be to', 'not or']
    """
    (elements, shape), count = _elements(strings, "strings"), int(not as_flag(replace_global, "replace_global"))
    texts = [_decoded(element, "strings") for element in elements]
    pattern, rewrite = _decoded(pattern, "pattern"), _decoded(rewrite, "rewrite")
    try:
        replace = re.compile(pattern).sub
        return np.array([replace(rewrite, text, count) for text in texts], TEXT).reshape(shape)
    except (re.error, IndexError) as error:
        raise ArgumentError(
            f"the pattern {pattern!r:.60} with the rewrite {rewrite!r:.60} is not valid: {error}."
        ) from None


@op(namespace="strings", tensorflow="StringToHashBucketFast")
def to_hash_bucket_fast(strings: Any, /, num_buckets: int) -> Tensor:
    """FarmHash's Fingerprint64 of each string's UTF-8 bytes, modulo `num_buckets`. It never changes between versions.

    >>> sc.strings.to_hash_bucket_fast(["Hello", "TensorFlow", "2.x"], 3)
    Tensor([0, 2, 2], dtype=int64)
    """
    (elements, shape), buckets = _elements(strings, "strings"), as_int(num_buckets, "num_buckets", 1)
    if buckets > 2**63:
        raise ArgumentError(f"num_buckets must be at most 2**63, so that a bucket fits int64, not {buckets}.")
    hashes = [fingerprint64(_encoded(element, "strings")) % buckets for element in elements]
    return asarray(np.array(hashes, np.int64).reshape(shape))
