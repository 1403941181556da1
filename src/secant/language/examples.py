"""From texts and conversations to the arrays that a language model trains on."""

from collections.abc import Collection, Sequence

import numpy as np

from secant.base.errors import ArgumentError, DTypeError
from secant.language.chat import Message
from secant.language.loss import IGNORED
from secant.language.tokenizer import Tokenizer

Example = str | Sequence[Message]


def training_batch(
    examples: Sequence[Example], tokenizer: Tokenizer, stop_ids: Collection[int], longest: int
) -> dict[str, np.ndarray]:
    """Padding comes last, where no token attends to it, so there is no need for a mask."""
    if not isinstance(examples, list | tuple) or not all(isinstance(x, str | list | tuple) for x in examples):
        raise DTypeError(f"examples must be a list of texts or of conversations, not {examples!r:.80}.")
    if not examples:
        raise ArgumentError("there are no examples.")
    rows = [_text(x, tokenizer) if isinstance(x, str) else _conversation(x, tokenizer, stop_ids) for x in examples]
    for index, (ids, labels) in enumerate(rows):
        if len(ids) > longest:
            raise ArgumentError(f"example {index} has {len(ids):,} tokens, but the model's context holds {longest:,}.")
        if set(labels[1:]) <= {IGNORED}:
            raise ArgumentError(f"example {index} has nothing to learn: it needs some text, or an assistant's message.")
    shape = len(rows), max(len(ids) for ids, _ in rows)
    batch = {"input_ids": np.zeros(shape, np.int64), "labels": np.full(shape, IGNORED, np.int64)}
    for index, (ids, labels) in enumerate(rows):
        batch["input_ids"][index, : len(ids)], batch["labels"][index, : len(ids)] = ids, labels
    return batch


def _text(text: str, tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    ids = tokenizer.encode(text)
    if tokenizer.eos_id is not None and ids[-1:] != [tokenizer.eos_id]:
        ids.append(tokenizer.eos_id)
    return ids, ids


def _conversation(
    messages: Sequence[Message], tokenizer: Tokenizer, stop_ids: Collection[int]
) -> tuple[list[int], list[int]]:
    """An answer begins where the prompt for it ends."""
    ids = tokenizer.chat(messages, add_generation_prompt=False)
    labels = [IGNORED] * len(ids)
    for index, message in enumerate(messages):
        if index and message["role"] in ("assistant", "model"):
            start = _shared_length(ids, tokenizer.chat(messages[:index]))
            answered = tokenizer.chat(messages[: index + 1], add_generation_prompt=False)
            end = _shared_length(ids, answered)
            if end < len(answered):  # the template writes the last turn in another way than earlier ones
                end = next((at + 1 for at in range(start, len(ids)) if ids[at] in stop_ids), end)
            labels[start:end] = ids[start:end]
    return ids, labels


def _shared_length(first: list[int], second: list[int]) -> int:
    return next((at for at, (a, b) in enumerate(zip(first, second)) if a != b), min(len(first), len(second)))
