"""Strings. They are arrays of str, so lengths and positions in bytes are those of their UTF-8."""

import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

from secant import ops, strings
from secant.base import dtypes
from secant.base.dtypes import DType, float32, int64
from secant.base.errors import ArgumentError, UnsupportedError
from secant.interop.common.checks import axis_of, only, require
from secant.interop.formats.tensorflow.ops.common import (
    Text,
    is_text,
    numbers,
    size_tensor,
    text_array,
    tf_op,
)
from secant.interop.formats.tensorflow.ops.regex import compiled, replacement
from secant.interop.formats.tensorflow.tensors import decoded, encoded
from secant.interop.graph.op_table import Integers, Ints
from secant.sparse.rows import TEXT, splits_from
from secant.tensor import Tensor

Unit = Literal["BYTE", "UTF8_CHAR"]
Errors = Literal["strict", "replace", "ignore"]
SPACES = " \t\n\v\f\r"
REPLACEMENT = 0xFFFD


def _each(function: Callable[..., Any], *arrays: np.ndarray, dtype: Any = str) -> np.ndarray:
    """The function of each element of the arrays, which broadcast."""
    spread = np.broadcast_arrays(*arrays)
    results = list(map(function, *(x.ravel().tolist() for x in spread)))
    return (text_array(results) if dtype is str else np.array(results, dtype)).reshape(spread[0].shape)


def _spelled(text: str) -> str:
    """The string with one character for each UTF-8 byte, so that string functions work on bytes."""
    return encoded(text).decode("latin-1")


def _unspelled(x: Text) -> Text:
    return _each(lambda text: decoded(text.encode("latin-1")), x)


def made_valid(x: Text) -> Text:
    return _each(lambda text: encoded(text).decode(errors="replace"), x)


# Splitting and joining


def _as_sparse(rows: Iterable[list[str]]) -> list[Any]:
    rows = list(rows)
    indices = np.array([(i, j) for i, row in enumerate(rows) for j in range(len(row))], np.int64).reshape(-1, 2)
    tokens = text_array([token for row in rows for token in row])
    return [ops.asarray(indices), tokens, size_tensor([len(rows), max(map(len, rows), default=0)])]


@tf_op("StringSplit", outputs=3)
def split_at_characters(x: Text, delimiters: Text, *, skip_empty: bool = True) -> list[Any]:
    indices, tokens, shape = strings.split(_each(_spelled, x), _spelled(delimiters.item()), skip_empty)
    return [indices, _unspelled(tokens), size_tensor(shape)]


@tf_op("StringSplitV2", outputs=3)
def split_at_separator(x: Text, separator: Text, *, maxsplit: int = -1) -> list[Any]:
    """An empty separator stands for any run of ASCII's white space."""
    mark = encoded(separator.item()) or None

    def parts(text: str) -> list[str]:
        found = [decoded(part) for part in encoded(text).split(mark, maxsplit)] if maxsplit else [text]
        # What follows the last cut is a part even if it is empty, which Python leaves out after white space.
        return [*found, ""] if mark is None and len(found) == maxsplit else found

    return _as_sparse(map(parts, x.tolist()))


@tf_op("StringNGrams", outputs=2)
def ngrams(
    tokens: Text,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: Ints,
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
    Tsplits: DType = int64,
) -> list[Any]:
    pads: dict[str, Any] = {"left_pad": _spelled(left_pad), "right_pad": _spelled(right_pad), "pad_width": pad_width}
    grams, ends = strings.ngrams(
        _each(_spelled, tokens),
        splits,
        ngram_widths,
        _spelled(separator),
        **pads,
        preserve_short=preserve_short_sequences,
    )
    return [_unspelled(grams), ops.astype(ends, splits.dtype)]


@tf_op("StringJoin")
def join(*parts: Text, separator: str = "") -> Text:
    return _each(lambda *texts: separator.join(texts), *parts)


@tf_op("ReduceJoin")
def join_along(x: Text, axes: Integers, *, keep_dims: bool = False, separator: str = "") -> Text:
    """The first of the axes varies fastest."""
    joined = [axis_of(axis, x.ndim) for axis in axes]
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    lines = x.transpose(*kept, *joined[::-1]).reshape(
        [int(np.prod([x.shape[i] for i in part])) for part in (kept, joined)]
    )
    shape = [1 if axis in joined else size for axis, size in enumerate(x.shape) if keep_dims or axis in kept]
    return text_array([separator.join(line) for line in lines.tolist()]).reshape(shape)


@tf_op("UnsortedSegmentJoin")
def join_segments(x: Text, ids: Tensor, count: Integers, *, separator: str = "") -> Text:
    """No separator follows a string that is still empty."""
    joined = np.full((only(count, "num_segments"), *x.shape[ids.ndim :]), "", object)
    require(ids >= 0, "a segment id is negative.")
    for place, segment in np.ndenumerate(numbers(ids)):
        so_far = joined[segment, ...]
        so_far[...] = _each(lambda old, new: old + separator + new if old else new, so_far, x[(*place, ...)])
    return _each(str, joined)


@tf_op("Substr")
def substring(x: Text, starts: Tensor, lengths: Tensor, *, unit: Unit = "BYTE") -> Text:
    def part(text: str, start: int, length: int) -> str:
        units = encoded(text) if unit == "BYTE" else text
        if abs(start) > len(units):
            raise ArgumentError(f"there is no position {start} in {text!r:.60}")
        found = units[start:] if length < 0 else units[start:][:length]
        return found if isinstance(found, str) else decoded(found)

    return _each(part, x, numbers(starts), numbers(lengths))


# One string at a time


@tf_op("StringLower")
def lower(x: Text, *, encoding: Literal["", "utf-8"] = "") -> Text:
    """Without an encoding only ASCII's letters change."""
    return _each(lambda text: text.lower() if encoding else decoded(encoded(text).lower()), x)


@tf_op("StringUpper")
def upper(x: Text, *, encoding: Literal["", "utf-8"] = "") -> Text:
    return _each(lambda text: text.upper() if encoding else decoded(encoded(text).upper()), x)


@tf_op("StringStrip")
def strip(x: Text) -> Text:
    return _each(lambda text: text.strip(SPACES), x)


@tf_op("StringLength")
def length(x: Text, *, unit: Unit = "BYTE") -> Tensor:
    """A character is counted at its first byte, so the rest of one that was cut counts for nothing."""
    uncounted = b"" if unit == "BYTE" else bytes(range(0x80, 0xC0))
    return ops.asarray(_each(lambda text: len(encoded(text).translate(None, uncounted)), x, dtype=np.int32))


@tf_op("StringToHashBucketFast")
def hash_bucket(x: Text, *, num_buckets: int) -> Tensor:
    return strings.to_hash_bucket_fast(_each(encoded, x, dtype=object), num_buckets)


@tf_op("StaticRegexReplace")
def replace(x: Text, *, pattern: str, rewrite: str, replace_global: bool = True) -> Text:
    regex, rewritten = compiled(pattern), replacement(rewrite)

    def replaced(text: str) -> str:
        last_end = -1

        def each(match: re.Match[str]) -> str:
            nonlocal last_end
            follows_match, last_end = match.end() == last_end, match.end()
            return "" if follows_match else rewritten(match)  # RE2 finds no empty match right after another

        return regex.sub(each, text, count=int(not replace_global))

    return _each(replaced, x)


@tf_op("RegexReplace")
def replace_by_inputs(x: Text, pattern: Text, rewrite: Text, *, replace_global: bool = True) -> Text:
    return replace(x, pattern=pattern.item(), rewrite=rewrite.item(), replace_global=replace_global)


@tf_op("StaticRegexFullMatch")
def matches(x: Text, *, pattern: str) -> Tensor:
    regex = compiled(pattern)
    return ops.asarray(_each(lambda text: regex.fullmatch(text) is not None, x, dtype=bool))


@tf_op("RegexFullMatch")
def matches_input(x: Text, pattern: Text) -> Tensor:
    return matches(x, pattern=pattern.item())


# Numbers and code points


@tf_op("StringToNumber")
def to_number(x: Text, *, out_type: DType = float32) -> Tensor:
    def number(text: str) -> Any:
        try:
            if text.isascii() and "_" not in text:
                return out_type.type(float(text) if out_type in dtypes.FLOATS else int(text))
        except (ValueError, OverflowError):
            pass
        raise ArgumentError(f"the string {text!r:.60} is not a number of the type {out_type}.")

    return ops.asarray(_each(number, x, dtype=out_type))


@tf_op("AsString")
def as_string(
    x: Any,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: Literal["", " ", "0", "+", "-", "#"] = "",
) -> Text:
    """As C's printf writes it."""
    array = x if is_text(x) else numbers(x)
    if array.dtype == bool:
        return _each(lambda flag: "true" if flag else "false", array)
    if array.dtype in dtypes.COMPLEX:
        raise UnsupportedError("complex numbers cannot be written as strings.")
    kind = "s" if is_text(x) else "d" if x.dtype in dtypes.INTEGERS else "g" if shortest else "e" if scientific else "f"
    form = f"%{fill}{width if width >= 0 else ''}{f'.{precision}' if precision >= 0 else ''}{kind}"
    if is_text(x):  # its width is in bytes
        return _unspelled(_each(lambda text: form % _spelled(text), array))
    spaced = form.replace("%0", "%")  # zeros do not pad "inf" and "nan"
    return _each(lambda number: (form if math.isfinite(number) else spaced) % number, array)


@tf_op("UnicodeDecodeWithOffsets", outputs=3)
def code_points_with_offsets(
    x: Text,
    *,
    input_encoding: Literal["UTF-8", "utf-8", "UTF8", "utf8"],
    errors: Errors = "replace",  # it has no effect, since only valid strings are taken
    replacement_char: int = REPLACEMENT,
    replace_control_characters: Literal[False] = False,
    Tsplits: DType = int64,
) -> list[Tensor]:
    texts = x.ravel().tolist()
    if any(map(re.compile(r"[\udc80-\udcff]").search, texts)):
        raise UnsupportedError("strings that are not valid UTF-8 cannot be decoded.")
    points = np.array([ord(character) for text in texts for character in text], np.int32)
    starts = [splits_from([len(character.encode()) for character in text])[:-1] for text in texts]
    splits = splits_from(list(map(len, texts))).astype(Tsplits)
    return [ops.asarray(part) for part in (splits, points, np.concatenate([np.zeros(0, np.int64), *starts]))]


tf_op("UnicodeDecode", outputs=2)(code_points_with_offsets)


@tf_op("UnicodeEncode")
def from_code_points(
    points: Tensor,
    splits: Tensor,
    *,
    output_encoding: Literal["UTF-8"],
    errors: Errors = "replace",
    replacement_char: int = REPLACEMENT,
    Tsplits: DType = int64,
) -> Text:
    def character(point: int) -> str:
        if 0 <= point < 0xD800 or 0xE000 <= point <= 0x10FFFF:
            return chr(point)
        if errors == "strict":
            raise ArgumentError(f"{point} is not a code point.")
        return chr(replacement_char) if errors == "replace" else ""

    characters, ends = list(map(character, numbers(points).tolist())), numbers(splits).tolist()
    return np.array(["".join(characters[start:end]) for start, end in itertools.pairwise(ends)], TEXT)
