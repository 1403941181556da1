"""From a prompt in any of its forms, or a batch of them, to checked lists of ids."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, OutOfRangeError
from secant.ops._support.arguments import plain
from secant.tensor import Tensor

if TYPE_CHECKING:
    from secant.language.tokenizer import Tokenizer

Prompt: TypeAlias = str | Sequence[Mapping[str, object]] | Sequence[int] | np.ndarray | Tensor
Form: TypeAlias = Literal["text", "messages", "ids"]

FORMS = "text, a list of messages, a list of ids, or a list of prompts of one of those forms"
CHARACTERS_A_TOKEN = 8  # more than most text has


class Prompts(NamedTuple):
    ids: list[list[int]]
    form: Form
    is_batch: bool


def read_prompts(
    prompt: object, tokenizer: Callable[[str], Tokenizer], vocabulary: int | None, context: int | None
) -> Prompts:
    """`tokenizer` is given what needs it, for its error."""
    given = _as_python(prompt)
    is_batch = isinstance(given, list) and bool(given) and isinstance(_as_python(given[0]), str | list)
    rows = list(map(_as_python, given)) if is_batch else [given]
    names = [f"prompt {number} of the batch" for number in range(len(rows))] if is_batch else ["the prompt"]
    form, *others = dict.fromkeys(map(_form, rows, names))
    if others:
        raise DTypeError(f"the batch mixes {form} and {others[0]}. Its prompts must be of one form.")
    ids = [
        _checked(row if form == "ids" else _encoded(row, name, tokenizer(form), context), name, vocabulary, context)
        for row, name in zip(rows, names)
    ]
    return Prompts(ids, form, is_batch)


def _as_python(x: object) -> Any:
    return list(x) if isinstance(x, tuple | range) else plain(x)


def _form(row: object, name: str) -> Form:
    if not isinstance(row, str | list):
        raise DTypeError(f"{name} must be {FORMS}, not {row!r:.60}.")
    if not row:
        raise ArgumentError(f"{name} is empty. The model needs a token to go on from.")
    return "text" if isinstance(row, str) else "messages" if isinstance(row[0], Mapping) else "ids"


def _encoded(row: str | list[Mapping[str, object]], name: str, tokenizer: Tokenizer, context: int | None) -> list[int]:
    if context is not None:
        # A template may leave out parts of earlier answers, such as their reasoning.
        kept = (x.get("content") for x in row if isinstance(x, Mapping) and x.get("role") != "assistant")
        parts = [row] if isinstance(row, str) else kept
        _refuse_far_too_long("".join(part for part in parts if isinstance(part, str)), name, tokenizer, context)
    return tokenizer.encode(row) if isinstance(row, str) else tokenizer.chat(row)


def _refuse_far_too_long(text: str, name: str, tokenizer: Tokenizer, context: int) -> None:
    """Encoding megabytes would take seconds, and the beginning is enough to tell."""
    size = CHARACTERS_A_TOKEN * (context + 1024)
    while 2 * size < len(text):
        if len(tokenizer.encode(text[:size])) > context + 512:  # a cut changes only the last few tokens
            raise PromptTooLong(f"{name} has {len(text):,} characters", context)
        size *= 2


class PromptTooLong(ArgumentError):
    def __str__(self) -> str:
        what, context = self.args
        return f"generate: {what}, which is longer than the model's context of {context:,} tokens. Shorten it."


def _checked(ids: Sequence[object], name: str, vocabulary: int | None, context: int | None) -> list[int]:
    if context is not None and len(ids) > context:
        raise PromptTooLong(f"{name} has {len(ids):,} tokens", context)
    if not ids:
        raise ArgumentError(f"{name} has no tokens. The model needs one to go on from.")
    if set(map(type, ids)) != {int}:
        ids = list(map(plain, ids))
        if wrong := [x for x in ids if isinstance(x, bool) or not isinstance(x, Integral)]:
            raise DTypeError(f"the ids of {name} must be integers, but one is {wrong[0]!r:.60}.")
    numbers: list[int] = list(map(int, ids))  # type: ignore[arg-type]
    for extreme in (min(numbers), max(numbers)):
        if not 0 <= extreme < (vocabulary or 2**31):
            known = f", whose ids are 0 to {vocabulary - 1}" if vocabulary else ""
            raise OutOfRangeError(f"{name} has the id {extreme}, which is outside the model's vocabulary{known}.")
    return numbers
