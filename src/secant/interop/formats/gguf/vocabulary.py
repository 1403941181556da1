"""The tokenizer in a file's metadata. It gives the ids that transformers gives for the original model."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from secant.base.errors import ModelError
from secant.interop.formats.gguf.architectures import ARCHITECTURES
from secant.interop.formats.gguf.container import MOST_STRINGS, Field, Metadata
from secant.interop.formats.gguf.settings import settings_of
from secant.language.tokenizer import Tokenizer
from secant.language.tokenizer_files import files_of
from secant.language.tokenizer_pipelines import GPT2_WORDS, QWEN2_WORDS, Prefix, use_bytes, use_characters

if TYPE_CHECKING:
    import tokenizers

KEY, TEMPLATE_KEY = "tokenizer.ggml.", "tokenizer.chat_template"
BYTE_LEVEL, SENTENCEPIECE, ABSENT = "gpt2", "llama", ("none", "no_vocab")  # the values of tokenizer.ggml.model
SPECIAL_KEYS = {  # transformers' name -> GGUF's
    "bos_token": "bos_token_id",
    "eos_token": "eos_token_id",
    "unk_token": "unknown_token_id",
    "sep_token": "seperator_token_id",
    "pad_token": "padding_token_id",
    "mask_token": "mask_token_id",
}
END_KEYS = ("eos_token_id", "eot_token_id", "eom_token_id")
# A file names one EOS token, though a chat model has several. llama.cpp too knows the others by their spelling.
END_TOKENS = {"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<end_of_turn>"}
LONGEST_PIECE = 256  # that merges can make. Finding them takes time by the square of the length


class TokenType(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class PreTokenizer(NamedTuple):
    splits: tuple[str, ...]
    is_nfc: bool = False
    ignores_merges: bool = False  # a word that is in the vocabulary is one token, whatever the merges say
    adds_bos: bool = False


_LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def _cased_words(ending: str, digits: str) -> str:
    words = (rf"[^\r\n\p{{L}}\p{{N}}]?{letters}{ending}" for letters in (f"{_UPPER}*{_LOWER}+", f"{_UPPER}+{_LOWER}*"))
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"])


# By the values of tokenizer.ggml.pre, of which the first is the one that secant writes
_PRE_TOKENIZERS = {
    # SmolLM's tokenizer.json also splits off digits, and so does llama.cpp, but transformers does not.
    ("gpt-2", "phi-2", "smollm"): PreTokenizer((GPT2_WORDS,)),
    ("starcoder", "refact"): PreTokenizer((r"\p{N}", GPT2_WORDS)),
    ("llama-bpe", "llama3", "llama-v3"): PreTokenizer((_LLAMA3_WORDS,), ignores_merges=True, adds_bos=True),
    ("dbrx", "smaug-bpe"): PreTokenizer((_LLAMA3_WORDS,)),
    ("qwen2", "deepseek-r1-qwen"): PreTokenizer((QWEN2_WORDS,), is_nfc=True),
    ("tekken", "pixtral"): PreTokenizer((_cased_words("", r"\p{N}"),), ignores_merges=True, adds_bos=True),
    ("gpt-4o",): PreTokenizer((_cased_words("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", r"\p{N}{1,3}"),)),
    ("default",): PreTokenizer((r"[\p{P}$+<=>^~|]+", GPT2_WORDS, r"\p{N}+", "[0-9]{3}")),
}
PRE_TOKENIZERS = {name: row for names, row in _PRE_TOKENIZERS.items() for name in names}


class Vocabulary:
    """A TokenizerSource. It checks the metadata at once, and builds nothing until it is asked."""

    def __init__(self, metadata: Metadata, label: str) -> None:
        self.metadata = {key: field for key, field in metadata.items() if key.startswith("tokenizer.")}
        self.label, self._architecture = label, str(metadata["general.architecture"])
        settings = self._settings = settings_of(metadata, "", label)
        self._tokens, self._pre = self._strings("tokens"), None
        if settings.choice(f"{KEY}model", (BYTE_LEVEL, SENTENCEPIECE)) == BYTE_LEVEL:
            name = settings.choice(f"{KEY}pre", PRE_TOKENIZERS, "default")
            self._pre = PRE_TOKENIZERS[ARCHITECTURES[self._architecture].pre_tokenizer if name == "default" else name]
        for key in ("remove_extra_whitespaces", "normalizer.lowercase", "normalizer.strip_accents"):
            if settings.flag(KEY + key):
                settings.refuse(KEY + key, "Use a file without it")
        self._types = self._numbers("token_type", TokenType.NORMAL)
        added = np.isin(self._types, [TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED])
        self._added = {self._tokens[id]: id for id in np.flatnonzero(added).tolist()}

    def _strings(self, key: str) -> list[str]:
        if not isinstance(field := self.metadata.get(KEY + key, []), list):
            raise ModelError(f"{self.label} is damaged: {KEY}{key} must be a list of strings.")
        return field

    def _numbers(self, key: str, default: int) -> np.ndarray:
        field: Field = self.metadata.get(KEY + key, np.full(len(self._tokens), default))
        if not isinstance(field, np.ndarray) or len(field) < len(self._tokens):
            raise ModelError(f"{self.label} is damaged: {KEY}{key} must have a number for each token.")
        return field[: len(self._tokens)]

    def token_id(self, key: str) -> int | None:
        """As in llama.cpp, an id outside the vocabulary stands for none."""
        usual = {} if self._pre else {"unknown_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
        id = self._settings.values.get(KEY + key, usual.get(key))
        return id if isinstance(id, int) and 0 <= id < len(self._tokens) else None

    @property
    def end_ids(self) -> list[int]:
        """Those that end an answer."""
        ids = [*map(self.token_id, END_KEYS), *(id for token, id in self._added.items() if token in END_TOKENS)]
        return [id for id in dict.fromkeys(ids) if id is not None]

    @functools.cached_property
    def special_tokens(self) -> dict[str, str]:
        return {name: self._tokens[id] for name, key in SPECIAL_KEYS.items() if (id := self.token_id(key)) is not None}

    @functools.cached_property
    def templates(self) -> dict[str, str]:
        return {
            key[len(TEMPLATE_KEY) + 1 :] or "default": field
            for key, field in self.metadata.items()
            if isinstance(field, str) and f"{key}.".startswith(f"{TEMPLATE_KEY}.")
        }

    def files(self) -> dict[str, bytes]:
        return files_of(Tokenizer(self).engine, self.special_tokens, self.templates)

    def build(self) -> tokenizers.Tokenizer:
        import tokenizers

        # The converter pads the vocabulary to the embedding's rows. transformers decodes such ids as nothing.
        count = np.flatnonzero(self._types != TokenType.UNUSED).max(initial=-1) + 1
        ids, settings = dict(zip(self._tokens, range(count))), self._settings
        merges: Sequence[tuple[str, str]]
        if self._pre:
            merges = _Pairs(self._strings("merges"))
            engine = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, ignore_merges=self._pre.ignores_merges))
            is_nfc = settings.flag(f"{KEY}normalizer.nfc", self._pre.is_nfc)
            use_bytes(engine, self._pre.splits, is_nfc, settings.flag(f"{KEY}add_space_prefix"))
        else:
            merges = _merges_by_score(self._tokens, self._numbers("scores", 0), self._types)
            unknown = self.special_tokens.get("unk_token")
            engine = tokenizers.Tokenizer(tokenizers.models.BPE(ids, merges, unk_token=unknown))
            use_characters(engine, self._prefix())
        self._add_tokens(engine)
        self._add_bos_and_eos(engine)
        return engine

    def _prefix(self) -> Prefix:
        """Where an older file does not say, it is what transformers does for the family."""
        if not self._settings.flag(f"{KEY}add_space_prefix", not self._architecture.startswith("gemma")):
            return "never"
        if f"{KEY}metaspace.prepend_scheme" not in self._settings:
            return "legacy" if self._architecture == "phi3" else "first"
        schemes: dict[str, Prefix] = {"never": "never", "first": "first", "always": "always"}
        return schemes[self._settings.choice(f"{KEY}metaspace.prepend_scheme", schemes)]

    def _add_tokens(self, engine: tokenizers.Tokenizer) -> None:
        from tokenizers import AddedToken

        # GGUF has no place to say that Phi-3's control tokens swallow the spaces after them.
        strips = self._architecture == "phi3" and not self._pre and "<|end|>" in self._added
        engine.add_tokens(
            [
                AddedToken(
                    token,
                    normalized=False,
                    special=bool(self._types[id] != TokenType.USER_DEFINED) or token in self.special_tokens.values(),
                    rstrip=strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
                )
                for token, id in self._added.items()
            ]
        )

    def _add_bos_and_eos(self, engine: tokenizers.Tokenizer) -> None:
        from tokenizers.processors import TemplateProcessing

        usual = {"bos": self._pre.adds_bos if self._pre else True, "eos": False}
        ids = {name: self.token_id(f"{name}_token_id") for name in usual}
        added = {
            name: {"id": name, "ids": [id], "tokens": [self._tokens[id]]}
            for name, id in ids.items()
            if id is not None and self._settings.flag(f"{KEY}add_{name}_token", usual[name])
        }
        order = [piece for piece in ("bos", "$A", "eos") if piece in added or piece == "$A"]
        engine.post_processor = TemplateProcessing(single=order, special_tokens=list(added.values()))


class _Pairs(Sequence[tuple[str, str]]):
    """A file's merges as a sequence of pairs. Each is made as it is read, which saves 50 MB for Llama 3."""

    def __init__(self, merges: Sequence[str]) -> None:
        self._merges = merges

    def __len__(self) -> int:
        return len(self._merges)

    def __getitem__(self, index: int) -> tuple[str, str]:  # type: ignore[override]  # it takes no slices
        return self._merges[index].partition(" ")[::2]


def _merges_by_score(tokens: Sequence[str], scores: np.ndarray, types: np.ndarray) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours whose joint piece has the best score. So each way to cut a piece into two
    others is a merge, and they rank by that score. Where scores tie, the earlier piece comes first."""
    order = np.argsort(-scores.astype(np.float64), kind="stable")
    pieces = [tokens[id] for id in order[types[order] == TokenType.NORMAL].tolist()]
    known = dict(zip(pieces, pieces)).get  # it gives the vocabulary's own strings, so that the merges hold no copies
    merges = (
        (left, right)
        for piece in pieces
        if len(piece) <= LONGEST_PIECE
        for cut in range(len(piece) - 1, 0, -1)
        if (right := known(piece[cut:])) and (left := known(piece[:cut]))
    )
    found = list(itertools.islice(merges, MOST_STRINGS + 1))
    if len(found) > MOST_STRINGS:
        raise ValueError(f"its pieces give more than {MOST_STRINGS:,} merges")
    return found
