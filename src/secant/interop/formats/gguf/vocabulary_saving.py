"""A tokenizer from transformers' files as GGUF's metadata, which can name only a few fixed pipelines."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from secant.base.errors import UnsupportedError
from secant.interop.formats.gguf.container import Field
from secant.interop.formats.gguf.vocabulary import (
    BYTE_LEVEL,
    END_KEYS,
    KEY,
    PRE_TOKENIZERS,
    SENTENCEPIECE,
    SPECIAL_KEYS,
    TEMPLATE_KEY,
    TokenType,
    Vocabulary,
)
from secant.language.tokenizer import Tokenizer
from secant.language.tokenizer_pipelines import SPACE, is_byte_level, use_bytes

if TYPE_CHECKING:
    import tokenizers

# Each two of the pre-tokenizers cut this text differently.
PROBE = "It's  a camelCase HTTPServer, I'LL say:\n\n1. 1234567 x²  ٣٤ (a/b)./\n/\r\n\t  naïve 日本語 🦙!? $+<=>  end "


def vocabulary_metadata(tokenizer: Tokenizer | None, size: int, end_ids: Sequence[int]) -> dict[str, Field]:
    """For an embedding of `size` rows."""
    if tokenizer is not None and isinstance(tokenizer.source, Vocabulary):
        return tokenizer.source.metadata
    if tokenizer is None:
        return {f"{KEY}model": "none"} | {KEY + key: np.uint32(id) for key, id in zip(END_KEYS, end_ids)}
    engine, source = tokenizer.engine, tokenizer.source
    document = json.loads(engine.to_str())
    if document["model"]["type"] != "BPE":
        raise UnsupportedError(f"secant writes only BPE tokenizers to GGUF, not {document['model']['type']}.")
    tokens, types = _listed(engine, size, source.special_tokens.get("unk_token"))
    fields: dict[str, Field] = {"tokens": tokens, "token_type": types}
    fields |= _byte_level(engine, document) if is_byte_level(engine) else _sentencepiece(engine, document, tokens)
    ids = {key: engine.token_to_id(source.special_tokens.get(name, "")) for name, key in SPECIAL_KEYS.items()}
    ids |= dict(zip(END_KEYS, (id for id in dict.fromkeys([ids["eos_token_id"], *end_ids]) if id is not None)))
    around = engine.encode("").ids
    adds_bos = around[:1] == [ids["bos_token_id"]]
    if around[adds_bos:] not in ([], [ids["eos_token_id"]]):
        raise UnsupportedError(f"the tokenizer adds the ids {around} to a text. GGUF can add only a BOS and an EOS.")
    fields |= {key: np.uint32(id) for key, id in ids.items() if id is not None and id < size}
    fields |= {"add_bos_token": np.bool_(adds_bos), "add_eos_token": np.bool_(around[adds_bos:] != [])}
    metadata = {KEY + key: field for key, field in fields.items()}
    for name, template in source.templates.items():
        metadata[TEMPLATE_KEY if name == "default" else f"{TEMPLATE_KEY}.{name}"] = template
    others = [name for name in source.templates if name != "default"]
    return metadata | ({f"{TEMPLATE_KEY}s": others} if others else {})


def _listed(engine: tokenizers.Tokenizer, size: int, unknown: str | None) -> tuple[list[str], np.ndarray]:
    """Each row's token and its type. A token past the last row could not be used anyway."""
    found, has_bytes = [engine.id_to_token(id) for id in range(size)], not is_byte_level(engine)
    types = np.array([TokenType.UNUSED if token is None else TokenType.NORMAL for token in found], np.int32)
    if has_bytes:
        types[[bool(re.fullmatch("<0x[0-9A-F]{2}>", token or "")) for token in found]] = TokenType.BYTE
    for id, token in engine.get_added_tokens_decoder().items():
        if id < size and token.special:
            types[id] = TokenType.UNKNOWN if has_bytes and token.content == unknown else TokenType.CONTROL
        elif id < size and not (has_bytes and SPACE in token.content):  # merges make those, out of spaces
            types[id] = TokenType.USER_DEFINED
    return [f"[PAD{id}]" if token is None else token for id, token in enumerate(found)], types


def _byte_level(engine: tokenizers.Tokenizer, document: dict[str, Any]) -> dict[str, Field]:
    from tokenizers import Tokenizer, models

    def words(engine: tokenizers.Tokenizer) -> object:
        return engine.pre_tokenizer is not None and [word for word, _ in engine.pre_tokenizer.pre_tokenize_str(PROBE)]

    matches, candidate = [], Tokenizer(models.BPE())
    for name, row in PRE_TOKENIZERS.items():
        use_bytes(candidate, row.splits)
        matches += [name] if words(candidate) == words(engine) else []
    normalizer = document["normalizer"] or {"type": "Sequence", "normalizers": []}
    steps = [step["type"] for step in normalizer.get("normalizers", [normalizer])]
    if not matches or steps not in ([], ["NFC"]):
        step = document["normalizer" if matches else "pre_tokenizer"]
        raise UnsupportedError(f"GGUF has no name for the tokenizer's step {step!r:.200}. Save the model as a folder.")
    name = max(matches, key=lambda name: PRE_TOKENIZERS[name].ignores_merges == document["model"]["ignore_merges"])
    fields: dict[str, Field] = {
        "model": BYTE_LEVEL,
        "pre": name,
        "merges": list(map(" ".join, document["model"]["merges"])),
    }
    return fields | ({"normalizer.nfc": np.bool_(bool(steps))} if steps or PRE_TOKENIZERS[name].is_nfc else {})


def _sentencepiece(engine: tokenizers.Tokenizer, document: dict[str, Any], tokens: list[str]) -> dict[str, Field]:
    """A piece's score is minus the rank of the first merge that makes it."""
    if not document["model"]["byte_fallback"]:
        raise UnsupportedError("GGUF needs a tokenizer with a token for each byte. Save the model as a folder.")
    merges = document["model"]["merges"]
    ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
    scores = -np.array([ranks.get(token, len(merges)) for token in tokens], np.float32)
    fields: dict[str, Field] = {"model": SENTENCEPIECE, "pre": "default", "scores": scores}
    spelt = "".join(engine.encode("a", add_special_tokens=False).tokens)
    fields["add_space_prefix"] = np.bool_(spelt.startswith(SPACE))
    scheme = (document["pre_tokenizer"] or {}).get("prepend_scheme")
    return fields | ({"metaspace.prepend_scheme": scheme} if scheme else {})
