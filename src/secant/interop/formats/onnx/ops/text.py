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

WORD = 2**32 - 1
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


def _compiled(pattern: str) -> re.Pattern[str]:
    if re.search(r"\[:\^?[a-z]+:\]", pattern):  # Python would read it as something else
        raise UnsupportedError(f"the named class of characters in the pattern {pattern!r} is not supported.")
    try:
        return re.compile(pattern, re.ASCII)
    except re.error as error:
        raise UnsupportedError(f"the pattern {pattern!r} is not supported: {error}.") from error


@onnx_op("RegexFullMatch", since=20)
def regex_full_match(x: np.ndarray, *, pattern: str = "") -> Tensor:
    compiled = _compiled(pattern)
    return ops.asarray(np.array([bool(compiled.fullmatch(text)) for text in x.flat], bool).reshape(x.shape))


@onnx_op("com.microsoft.Tokenizer", since=1)
def tokenizer(
    x: np.ndarray, *, mark: Flag, mincharnum: int, pad_value: str, separators: tuple[str, ...] = (), tokenexp: str = ""
) -> list[np.ndarray]:
    """The tokens are the matches of `tokenexp`, or what lies between the separators."""
    rows = [[text] for text in x.ravel().tolist()]
    if separators == ("",) or (tokenexp == "." and not separators):
        rows = [list(text) for (text,) in rows]
    elif not separators:
        pattern = _compiled(tokenexp)
        rows = [[match[0] for match in pattern.finditer(text)] for (text,) in rows]
    else:
        for pattern in map(_compiled, separators):
            rows = [[part for text in row for part in pattern.split(text)[:: pattern.groups + 1]] for row in rows]
    rows = [[token for token in row if len(token) >= max(mincharnum, 1)] for row in rows]
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    most = max(map(len, rows), default=0)
    return [np.array([row + [pad_value] * (most - len(row)) for row in rows], str).reshape(*x.shape, most)]


@onnx_op("com.microsoft.MurmurHash3", since=1)
def murmur_hash(x: Any, *, positive: Flag = 1, seed: int = 0) -> list[np.ndarray]:
    """Of a string's UTF-8, or of a number's bytes. scikit-learn's FeatureHasher uses it."""
    items = np.asarray(x)
    keys = (item.encode(errors="surrogateescape") if isinstance(item, str) else item.tobytes() for item in items.flat)
    hashes = np.array([_murmur_32(key, seed & WORD) for key in keys], np.uint32).reshape(items.shape)
    return [hashes if positive else hashes.view(np.int32)]


def _murmur_32(key: bytes, state: int) -> int:
    def rotated(word: int, bits: int) -> int:
        return (word << bits | (word & WORD) >> 32 - bits) & WORD

    for start in range(0, len(key), 4):
        state ^= rotated(int.from_bytes(key[start : start + 4], "little") * 0xCC9E2D51, 15) * 0x1B873593 & WORD
        if start + 4 <= len(key):
            state = (rotated(state, 13) * 5 + 0xE6546B64) & WORD
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & WORD
    return state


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
