"""Ops on strings, which are NumPy arrays."""

import functools
import re
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from secant import ops
from secant.base.errors import ModelError, ShapeError, UnsupportedError
from secant.interop.formats.onnx.ops.common import onnx_op
from secant.interop.graph.op_table import Flag, Ints
from secant.tensor import Tensor

CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}
DOTTED_I = {"LOWER": {"I": "ı", "İ": "i"}, "UPPER": {"i": "İ"}}  # in Turkish and Azerbaijani


@onnx_op("StringConcat", since=20)
def string_concat(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    return [np.asarray(np.char.add(first, second))]


@onnx_op("StringSplit", since=20, outputs=2)
def string_split(x: np.ndarray, *, delimiter: str = "", maxsplit: int = -1) -> list[Any]:
    rows = [text.split(delimiter or None, maxsplit) for text in x.ravel().tolist()]
    counts = np.array([len(row) for row in rows], np.int64)
    most = int(counts.max(initial=0))
    padded = np.array([row + [""] * (most - len(row)) for row in rows], str)
    return [padded.reshape(*x.shape, most), ops.asarray(counts.reshape(x.shape))]


@onnx_op("RegexFullMatch", since=20)
def regex_full_match(x: np.ndarray, *, pattern: str = "") -> Tensor:
    if re.search(r"\[:\^?[a-z]+:\]", pattern):  # Python would read it as something else
        raise UnsupportedError(f"the named class of characters in the pattern {pattern!r} is not supported.")
    try:
        compiled = re.compile(pattern, re.ASCII)
    except re.error as error:
        raise UnsupportedError(f"the pattern {pattern!r} is not supported: {error}.") from error
    return ops.asarray(np.array([bool(compiled.fullmatch(text)) for text in x.flat], bool).reshape(x.shape))


def _recased(word: str, action: str, locale: str) -> str:
    """Letter by letter, as C's locales do it: "ß" has no capital, and a final "Σ" is like any other."""
    special = DOTTED_I.get(action, {}) if re.match(r"(tr|az)(?![a-z])", locale) else {}
    changed = (special.get(letter) or CASES[action](letter) for letter in word)
    return "".join(new if len(new) == 1 else "i" if old == "İ" else old for old, new in zip(word, changed))


@onnx_op("StringNormalizer", since=10)
def string_normalizer(
    x: np.ndarray,
    *,
    case_change_action: Literal["NONE", "LOWER", "UPPER"] = "NONE",
    is_case_sensitive: Flag = 0,
    locale: str = "",
    stopwords: tuple[str, ...] = (),
) -> list[np.ndarray]:
    if x.shape[:-1] not in ((), (1,)):
        raise ShapeError(f"the input must be a vector or one row, not {x.shape}.")
    compared = functools.partial(_recased, action="NONE" if is_case_sensitive else "LOWER", locale=locale)
    stops = set(map(compared, stopwords))
    kept = [_recased(word, case_change_action, locale) for word in x.ravel().tolist() if compared(word) not in stops]
    return [np.array(kept or [""]).reshape(*x.shape[:-1], -1)]


@onnx_op("TfIdfVectorizer", since=9)
def tf_idf_vectorizer(
    x: Any,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Tensor:
    tokens, pool = np.asarray(x), pool_int64s or pool_strings
    spans = enumerate(zip(ngram_counts, (*ngram_counts[1:], len(pool))), 1)
    grams = [pool[at : at + size] for size, (start, end) in spans for at in range(start, min(end, len(pool)), size)]
    if len(grams) != len(ngram_indexes):
        raise ModelError(f"the pool has {len(grams)} n-grams, but there are {len(ngram_indexes)} indexes.")
    columns = dict(zip(grams, ngram_indexes))
    counts = np.zeros((*tokens.shape[:-1], max(ngram_indexes) + 1), np.float32)
    for row, found in zip(np.atleast_2d(tokens).tolist(), np.atleast_2d(counts)):
        for size in range(max(min_gram_length, 1), min(max_gram_length, len(ngram_counts)) + 1):
            for step in range(1, min(max_skip_count, len(row)) + 2 if size > 1 else 2):
                for gram in zip(*(row[place * step :] for place in range(size))):
                    if gram in columns:
                        found[columns[gram]] += 1
    scale = np.ones(counts.shape[-1], np.float32)
    scale[list(ngram_indexes)] = weights if weights and mode != "TF" else 1
    return ops.asarray((np.minimum(counts, 1) if mode == "IDF" else counts) * scale)
