"""The steps around a BPE vocabulary, for its two kinds: GPT-2's bytes and SentencePiece's characters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tokenizers import Tokenizer

SPACE = "▁"  # as SentencePiece writes it

GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

# Where a space is put before text: nowhere, at the start, or also after each added token. "first" and "always" put
# none before a space, and "legacy" does.
Prefix = Literal["never", "first", "always", "legacy"]


def is_byte_level(engine: Tokenizer) -> bool:
    return engine.decoder is not None and engine.decoder.decode(["a", "Ġ"]) == "a "


def use_bytes(engine: Tokenizer, splits: Sequence[str], is_nfc: bool = False, adds_space: bool = False) -> None:
    """Each regular expression in turn cuts the text into words, whose bytes the vocabulary then merges."""
    from tokenizers import Regex, decoders, normalizers, pre_tokenizers

    is_plain = list(splits) == [GPT2_WORDS]  # which ByteLevel has built in
    steps = [] if is_plain else [pre_tokenizers.Split(Regex(split), "isolated") for split in splits]
    engine.normalizer = normalizers.NFC() if is_nfc else None
    engine.pre_tokenizer = pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(adds_space, use_regex=is_plain)])
    engine.decoder = decoders.ByteLevel()
    engine.model.byte_fallback = engine.model.fuse_unk = False


def use_characters(engine: Tokenizer, prefix: Prefix) -> None:
    """The whole text is one word, and a character that the vocabulary lacks becomes its bytes."""
    from tokenizers import decoders, normalizers, pre_tokenizers

    if prefix == "legacy":
        engine.normalizer = normalizers.Sequence([normalizers.Prepend(SPACE), normalizers.Replace(" ", SPACE)])
        engine.pre_tokenizer = None
    else:
        engine.normalizer = None
        engine.pre_tokenizer = pre_tokenizers.Metaspace(SPACE, prefix, split=False)
    strip = [] if prefix == "never" else [decoders.Strip(" ", left=1)]
    engine.decoder = decoders.Sequence([decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse(), *strip])
    engine.model.byte_fallback = engine.model.fuse_unk = True
