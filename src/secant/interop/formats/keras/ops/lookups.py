"""Layers that turn strings or integers into indices. Strings are handled between the compiled stages."""

import re
import string
from typing import Any, Literal, TypeAlias

import numpy as np

from secant import ops, strings
from secant.base.dtypes import float32, int64
from secant.base.errors import ModelError, ShapeError
from secant.base.sizes import hints
from secant.interop.common import control_flow
from secant.interop.common.checks import require
from secant.interop.formats.keras.config import Writer
from secant.interop.formats.keras.ops.common import Off, layer, replaceable
from secant.interop.formats.keras.ops.preprocessing import encoded
from secant.interop.runtime.lookup import Keys, picked
from secant.tensor import Tensor

OutputMode: TypeAlias = Literal["int", "one_hot", "multi_hot", "binary", "count", "tf_idf", "tf-idf"]

LOOKUPS = ("IntegerLookup", "StringLookup", "TextVectorization")  # whose vocabulary may lie in an asset

# TensorFlow changes the case of ASCII's letters alone, and splits at its white space alone.
LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
WORD = re.compile(r"\S+", re.ASCII)


def _buckets(x: Any, count: int) -> Tensor:
    """FarmHash of each element as text."""
    control_flow.require_eager()
    items = np.asarray(x)
    return strings.to_hash_bucket_fast(items if items.dtype.kind in "OTU" else items.astype(int64).astype(str), count)


def _refuse_salt(salt: Any) -> None:
    if salt is not None:
        raise ModelError("it hashes with a salt, which secant does not support.")


@layer("IntegerLookup", "StringLookup")
@replaceable
class Lookup:
    """The indices are the mask's, if the result is indices, then those for unknown tokens, then the vocabulary's."""

    def __init__(
        self,
        *,
        vocabulary: Any = None,
        idf_weights: Any = None,
        max_tokens: int | None = None,
        num_oov_indices: int = 1,
        mask_token: Any = None,
        oov_token: Any = None,
        invert: bool = False,
        output_mode: OutputMode = "int",
        pad_to_max_tokens: bool = False,
        oov_method: Literal["floormod", "farmhash"] = "floormod",
        salt: None = None,
        sparse: bool = False,
        encoding: Literal["utf-8"] = "utf-8",
        vocabulary_dtype: str = "",
        vocabulary_size: int | None = None,
        has_input_vocabulary: bool = False,
        dtype: str | None = None,
        writer: Writer,
    ) -> None:
        if vocabulary is None or isinstance(vocabulary, str):
            raise ModelError("its vocabulary is not in the file. Adapt the layer, and save the model as .keras.")
        _refuse_salt(salt)
        self._first_unknown, self._unknowns = int(mask_token is not None and output_mode == "int"), num_oov_indices
        special = [mask_token] * self._first_unknown + [oov_token] * num_oov_indices
        tokens = list(vocabulary)
        has_special = tokens[: len(special)] == special
        tokens = tokens[len(special) :] if has_special else tokens
        self._start, self._count = len(special), len(tokens)
        self._depth = max_tokens if pad_to_max_tokens and max_tokens else self._start + self._count
        self._keys = Keys(np.array(tokens if mask_token is None else [*tokens, mask_token]))
        self._inverse = np.array([*special, *tokens, oov_token]) if invert else None
        self._has_mask, self._mode = mask_token is not None, output_mode
        self._hashes = self._keys.is_text or oov_method == "farmhash"
        self._dtype = int64 if writer.version >= (3, 0) else dtype or float32
        self._weights = None
        if output_mode in ("tf_idf", "tf-idf"):
            weights = np.array(idf_weights, float32)
            if len(weights) == self._count and not has_special:
                weights = np.pad(weights, (self._start, 0), constant_values=weights.mean())
            self._weights = np.pad(weights, (0, self._depth - len(weights)))

    def __call__(self, x: Any) -> list[Any]:
        if self._inverse is not None:
            ids, last = x.astype(int64), len(self._inverse) - 1
            return [picked(self._inverse, ops.where((ids >= 0) & (ids < last), ids, last))]
        ids = self.indices(x)
        if self._mode == "int":
            return [ids]
        if self._weights is not None:
            return [encoded(ids, self._depth, "count") * self._weights]
        return [encoded(ids, self._depth, self._mode).astype(self._dtype)]

    def indices(self, x: Any) -> Tensor:
        """Where the result is not indices, the mask's is past the last."""
        x = x if self._keys.is_text else x.astype(int64)
        places, unknown = self._keys.find(x), ops.asarray(self._first_unknown)
        is_unknown = places == self._keys.count
        if not self._unknowns:
            require(~is_unknown, "a token is not in the vocabulary, and the layer has num_oov_indices=0.")
        elif self._unknowns > 1:
            unknown = unknown + (_buckets(x, self._unknowns) if self._hashes else x % self._unknowns)
        ids = ops.where(is_unknown, unknown, places + self._start)
        masked = 0 if self._mode == "int" else self._depth
        return ops.where(places == self._count, masked, ids) if self._has_mask else ids


@layer("TextVectorization")
@replaceable
class TextVectorization(Lookup):
    def __init__(
        self,
        *,
        vocabulary: Any = None,
        idf_weights: Any = None,
        max_tokens: int | None = None,
        standardize: str | None = "lower_and_strip_punctuation",
        split: str | None = "whitespace",
        ngrams: Any = None,
        output_mode: OutputMode = "int",
        output_sequence_length: int | None = None,
        pad_to_max_tokens: bool = False,
        sparse: bool = False,
        ragged: Off = False,
        encoding: Literal["utf-8"] = "utf-8",
        vocabulary_size: int | None = None,
        writer: Writer,
    ) -> None:
        is_known = standardize in (None, "lower_and_strip_punctuation", "lower", "strip_punctuation")
        if not is_known or split not in (None, "whitespace", "character"):
            raise ModelError("it standardizes or splits with a function, and code in a file is never run.")
        super().__init__(
            vocabulary=vocabulary,
            idf_weights=idf_weights,
            max_tokens=max_tokens,
            mask_token="",
            oov_token="[UNK]",
            output_mode=output_mode,
            pad_to_max_tokens=pad_to_max_tokens,
            writer=writer,
        )
        self._changes = (LOWER if "lower" in (standardize or "") else {}) | (
            NO_PUNCTUATION if "strip" in (standardize or "") else {}
        )
        self._split, self._length, self._ngrams = split, output_sequence_length, ngrams or 1

    def __call__(self, x: Any) -> list[Any]:
        """Rows are padded with the empty string, which is the mask."""
        control_flow.require_eager()
        if self._split and x.ndim > 1 and x.shape[-1] != 1:
            raise ShapeError(f"each example must be one string, but the input has the shape {hints(x.shape)}.")
        outer = x.shape if self._split and x.ndim < 2 else x.shape[:-1]
        texts = x.reshape(int(np.prod(outer)), 1 if self._split else x.shape[-1]).tolist()
        rows = [self._tokens(row)[: self._length] for row in texts]
        width = self._length or max(map(len, rows), default=0)
        padded = np.array([row + [""] * (width - len(row)) for row in rows], str)
        return super().__call__(padded.reshape(*outer, width))

    def _tokens(self, texts: list[str]) -> list[str]:
        words = [text.translate(self._changes) for text in texts]
        if self._split:
            words = WORD.findall(words[0]) if self._split == "whitespace" else list(words[0])
        widths = range(1, min(self._ngrams, len(words)) + 1) if isinstance(self._ngrams, int) else self._ngrams
        return [" ".join(words[at : at + width]) for width in widths for at in range(len(words) - width + 1)]


@layer("Hashing")
@replaceable
class Hashing:
    def __init__(
        self,
        *,
        num_bins: int,
        mask_value: Any = None,
        salt: None = None,
        output_mode: Literal["int", "one_hot", "multi_hot", "count"] = "int",
        sparse: bool = False,
        dtype: str | None = None,
    ) -> None:
        _refuse_salt(salt)
        self._bins, self._mask = num_bins, mask_value if num_bins > 1 else None
        self._mode, self._dtype = output_mode, dtype or (int64 if output_mode == "int" else float32)

    def __call__(self, x: Any) -> Tensor:
        """With a mask, the first bin is its own."""
        bins = _buckets(x, self._bins - (self._mask is not None))
        if self._mask is not None:
            bins = ops.where(np.asarray(x) == self._mask, 0, bins + 1)
        return (bins if self._mode == "int" else encoded(bins, self._bins, self._mode)).astype(self._dtype)
