"""Tokenizer: between text and ids, on the `tokenizers` library. Nothing is imported or built until it is first used."""

from __future__ import annotations

import codecs
import functools
import operator
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, SupportsIndex

import numpy as np

from secant.base.caching import collector_paused
from secant.base.errors import ArgumentError, DTypeError, ModelError, SecantError, named_by_default
from secant.base.extras import from_extra
from secant.language.chat import Message, chosen_template, plain, prepared_messages, rendered
from secant.language.tokenizer_pipelines import is_byte_level

if TYPE_CHECKING:
    import tokenizers
    from numpy.typing import ArrayLike


class TokenizerSource(Protocol):
    """Where a tokenizer is stored: a folder's files, or a GGUF file's metadata."""

    @property
    def label(self) -> str:
        """The model's path, for messages."""

    @property
    def special_tokens(self) -> Mapping[str, str]:
        """Their texts, by transformers' names, such as `eos_token`."""

    @property
    def templates(self) -> Mapping[str, str]:
        """The chat templates by name. The usual one is `default`."""

    def build(self) -> tokenizers.Tokenizer: ...

    def files(self) -> dict[str, bytes]:
        """By name, the files from which transformers reads this tokenizer."""


class Tokenizer:
    """A language model's tokenizer and chat templates. Any thread may use it."""

    def __init__(self, source: TokenizerSource) -> None:
        self.source = source

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[TokenizerSource]]:
        return Tokenizer, (self.source,)

    def __deepcopy__(self, memo: object) -> Tokenizer:
        return self

    def __repr__(self) -> str:
        return f"Tokenizer({self.source.label!r})"

    @functools.cached_property
    def engine(self) -> tokenizers.Tokenizer:
        """The `tokenizers` library's own object."""
        from_extra("text", "tokenizers", "A language model's tokenizer")
        try:
            with collector_paused():
                return self.source.build()
        except SecantError:
            raise
        except Exception as error:  # the library raises plain Exceptions
            raise ModelError(f"the tokenizer of {self.source.label} is damaged: {str(error)[:200]!r}.") from error

    @property
    def bos_id(self) -> int | None:
        return self._special_id("bos_token")

    @property
    def eos_id(self) -> int | None:
        return self._special_id("eos_token")

    @property
    def pad_id(self) -> int | None:
        return self._special_id("pad_token")

    @property
    def has_chat_template(self) -> bool:
        return bool(self.source.templates)

    def files(self) -> dict[str, bytes]:
        """By name, the files from which transformers reads this tokenizer."""
        return self.source.files()

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text, after a BOS token if the model wants one. A control token's spelling gives that token."""
        with named_by_default("encode"):
            return _encoded(self.engine, text, add_special_tokens)

    def decode(self, ids: ArrayLike, skip_special_tokens: bool = False) -> str:
        """The text of one id, or of a list, an array or a tensor of them."""
        array = np.asarray(ids)
        if array.ndim > 1 or (array.size and array.dtype.kind not in "iu"):
            raise DTypeError(f"decode: ids must be one sequence of integers, not {array.dtype} {array.shape}.")
        if array.size and not 0 <= array.min() <= array.max() < 2**32:
            raise ArgumentError(f"decode: {array.min() if array.min() < 0 else array.max()} is no token's id.")
        return self.engine.decode(array.ravel().tolist(), skip_special_tokens=skip_special_tokens)

    def chat(
        self,
        messages: Sequence[Message],
        tools: Sequence[Mapping[str, object]] | None = None,
        *,
        add_generation_prompt: bool = True,
        chat_template: str | None = None,
        **variables: object,
    ) -> list[int]:
        """The ids of a conversation by the model's chat template, ready for the answer.

        `tools` are JSON schemas, and other keywords go to the template. `chat_template` names another of the model's
        templates, or is one. In a user's or a tool's message, text that spells a control token stays text.
        """
        with named_by_default("chat"):
            template = chosen_template(self.source.templates, chat_template, tools is not None)
            given = {**self.source.special_tokens, "documents": None, **variables, "tools": tools}
            inputs = {name: plain(value) for name, value in given.items()}
            inputs["add_generation_prompt"] = add_generation_prompt

            def ids_of(prepared: list[object], engine: tokenizers.Tokenizer) -> list[int]:
                text = rendered(template, {**inputs, "messages": prepared}, self.source.label)
                return _encoded(engine, text, add_special_tokens=False)

            escaper = self._escapers(template)
            as_given, escaped = (prepared_messages(messages, escape) for escape in (str, escaper.escape))
            ids = ids_of(as_given, self.engine)
            if escaped == as_given:
                return ids
            # A template may join, trim or edit the messages, so only its result shows whether they spell a token.
            safe_ids = ids_of(escaped, escaper.engine)
            return ids if escaper.controls_in(ids) == escaper.controls_in(safe_ids) else safe_ids

    def stream(self, prompt_ids: Sequence[int] = (), skip_special_tokens: bool = True) -> TextStream:
        """A decoder that takes one id at a time. Given the prompt, it keeps a space that begins the new text."""
        stream = TextStream(self.engine, self._special_ids if skip_special_tokens else frozenset())
        for id in prompt_ids[-4:]:  # the most that one character spans
            stream.push(id)
        return stream

    def _special_id(self, name: str) -> int | None:
        token = self.source.special_tokens.get(name)
        return None if token is None else self.engine.token_to_id(token)

    @functools.cached_property
    def _special_ids(self) -> frozenset[int]:
        return frozenset(id for id, token in self.engine.get_added_tokens_decoder().items() if token.special)

    @functools.cached_property
    def _escapers(self) -> functools._lru_cache_wrapper[_Escaper]:
        return functools.lru_cache(4)(functools.partial(_Escaper, self.engine))


def _encoded(engine: tokenizers.Tokenizer, text: str, add_special_tokens: bool) -> list[int]:
    if not isinstance(text, str):
        raise DTypeError(f"text must be a str, not {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ArgumentError(f"the text has a lone surrogate at {error.start}, which is no character.") from None
    try:
        return engine.encode(text, add_special_tokens=add_special_tokens).ids
    except Exception as error:  # such as a vocabulary that lacks its unknown token
        raise ModelError(f"the tokenizer cannot encode this text: {str(error)[:200]!r}.") from error


class _Escaper:
    """Keeps a message's text from becoming a control token.

    A mark is put after each character that could begin one. The library looks for control tokens first and normalizes
    the rest afterwards, so a normalizer that removes the mark leaves ordinary text. The mark is made of random digits,
    which a template's `tojson` or `upper` leaves as they are.
    """

    def __init__(self, engine: tokenizers.Tokenizer, template: str) -> None:
        self._original, self._added = engine, dict(sorted(engine.get_added_tokens_decoder().items()))
        # Tokens such as Qwen's <tool_response> are not marked special, but the template writes them.
        self._controls = {
            id: token.content
            for id, token in self._added.items()
            if token.special or (token.content in template and not token.content.isspace())
        }
        self._mark = str(int.from_bytes(os.urandom(6)) | 1 << 48)
        # A letter is marked only in a whole spelling, since a template must still know words such as "content".
        starts = {text if text[0].isalnum() else text[0] for text in self._controls.values()}
        self._starts = re.compile(f"(?={'|'.join(map(re.escape, starts)) or '(?!)'}).", re.DOTALL)

    def escape(self, text: str) -> str:
        return self._starts.sub(rf"\g<0>{self._mark}", text)

    def controls_in(self, ids: Iterable[int]) -> list[int]:
        return [id for id in ids if id in self._controls]

    @functools.cached_property
    def engine(self) -> tokenizers.Tokenizer:
        """One that removes the mark. It shares the original's vocabulary."""
        from tokenizers import AddedToken, Tokenizer, normalizers

        original = self._original
        engine = Tokenizer(original.model)
        engine.normalizer = normalizers.Sequence(
            [normalizers.Replace(self._mark, ""), *([original.normalizer] if original.normalizer is not None else [])]
        )
        engine.pre_tokenizer = original.pre_tokenizer
        states = {id: token.__getstate__() for id, token in self._added.items()}
        raw = ({**state, "normalized": False} if id in self._controls else state for id, state in states.items())
        engine.add_tokens([AddedToken(**state) for state in raw])
        return engine


@functools.cache
def byte_characters() -> dict[str, int]:
    """The bytes that the characters of a byte-level vocabulary stand for. A printable one stands for itself."""
    printable = [*range(ord("!"), ord("~") + 1), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}


class TextStream:
    """Turns ids into text as they come, each in constant time. It holds back the bytes of an unfinished character."""

    def __init__(self, engine: tokenizers.Tokenizer, skipped: Iterable[int]) -> None:
        self._engine, self._skipped = engine, frozenset(skipped)
        self._join = engine.decoder.decode if engine.decoder is not None else " ".join
        self._is_byte_level = is_byte_level(engine)
        self._has_byte_tokens = self._join(["<0x41>"]) == "A"
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")
        self._has_begun = False

    def push(self, id: SupportsIndex) -> str:
        """The text that this id completes, which may be empty."""
        index = operator.index(id)
        token = None if index in self._skipped else self._engine.id_to_token(index)
        if token is None:
            return ""
        piece, self._has_begun = self._bytes(token), True
        return self._characters.decode(piece)

    def finish(self) -> str:
        """U+FFFD if the ids ended within a character, as `decode` gives, and otherwise nothing."""
        return self._characters.decode(b"", final=True)

    def _bytes(self, token: str) -> bytes:
        if self._is_byte_level:
            table = byte_characters()
            return bytes(map(table.__getitem__, token)) if all(map(table.__contains__, token)) else token.encode()
        if self._has_byte_tokens and re.fullmatch("<0x[89A-F][0-9A-F]>", token):
            return bytes.fromhex(token[3:5])
        # A decoder may strip the space from the first token, so a later one is decoded after a stand-in.
        return (self._join(["a", token])[1:] if self._has_begun else self._join([token])).encode()
