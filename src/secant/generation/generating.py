"""generate: the loop that draws a token for each sequence, until all have finished."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from secant.base.errors import ArgumentError, TraceError, named_by_default
from secant.core.cells import open_frames
from secant.generation.batch import Batch
from secant.generation.models import generation_config_of, step_for, tokenizer_of
from secant.generation.prompts import Prompt, read_prompts
from secant.generation.sampling import Sampler
from secant.generation.settings import Arguments, Settings, resolved
from secant.generation.stopping import StopStrings
from secant.nn.module import Module
from secant.ops._support.arguments import as_flag
from secant.random import default_generator
from secant.random.state import State
from secant.tensor import wrap

if TYPE_CHECKING:
    from secant.language.tokenizer import TextStream


def generate(
    lm: Module,
    prompt: Prompt | Sequence[Prompt],
    *,
    max_new_tokens: int | None = None,
    min_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    min_p: float | None = None,
    repetition_penalty: float | None = None,
    stop: str | Iterable[str] | None = None,
    seed: int | None = None,
    stream: bool = False,
) -> Any:
    """What a language model writes after a prompt: text for text or messages, and a list of ids for ids.

    A list of prompts gives a list of results. Settings that are not given come from `lm.generation_config`, and mean
    what they do in transformers. A `temperature` of 0 is greedy. The text ends before the first `stop` string. With
    `stream`, the result is an iterator over pieces of text or over ids, and for a batch over a list of those a step.

    >>> lm = sc.load("hf://HuggingFaceTB/SmolLM2-135M-Instruct")  # doctest: +SKIP
    >>> messages = [{"role": "user", "content": "What is the capital of France?"}]
    >>> sc.generate(lm, messages, temperature=0)  # doctest: +SKIP
    'The capital of France is Paris.'
    """
    arguments = Arguments(max_new_tokens, min_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty, stop)
    with named_by_default("generate"):
        stream = as_flag(stream, "stream")
        generation = Generation(lm, prompt, arguments, seed)
    return generation.streamed() if stream else generation.result()


class Piece(NamedTuple):
    """What a step adds to a sequence."""

    token: int | None = None
    text: str = ""


class Completion:
    """One prompt, and what has been generated for it."""

    def __init__(
        self, prompt: list[int], settings: Settings, context: int | None, seed: int, text: TextStream | None
    ) -> None:
        self.tokens, self.prompt_length = list(prompt), len(prompt)
        self.ending: Literal["end of text", "stop string", "max_new_tokens", "context"] | None = None
        self._most, self._fewest = settings.most_tokens(len(prompt)), settings.fewest_tokens(len(prompt))
        self._room = self._most + 1 if context is None else max(context - len(prompt), 1)
        if self._fewest > self._room and context is not None:
            raise ArgumentError(
                f"a prompt of {len(prompt):,} tokens and {self._fewest:,} new ones are more than the model's context "
                f"of {context:,} tokens. Shorten the prompt, or lower min_new_tokens."
            )
        self._sampler, self._eos = Sampler(settings, prompt, seed), settings.eos_token_id
        self._text, self._stops = text, StopStrings(settings.stop_strings)
        if not self._most:
            self.ending = "max_new_tokens"

    @property
    def new_tokens(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    def extend(self, logits: np.ndarray) -> Piece:
        self.tokens.append(token := self._sampler.choose(logits, self.tokens))
        count = len(self.tokens) - self.prompt_length
        if token in self._eos:
            self.ending = "end of text"
        elif count in (self._most, self._room):
            self.ending = "max_new_tokens" if count == self._most else "context"
        if self._text is None:
            return Piece(token)
        text = "" if token in self._eos else self._text.push(token)
        text = self._stops.passed(text + self._text.finish(), is_last=True) if self.ending else self._stops.passed(text)
        if self._stops.is_found:
            self.ending = "stop string"
        return Piece(token, text)


class Generation:
    """One call of `generate`. Making it checks the arguments, so that even a stream raises at once."""

    def __init__(self, lm: Module, prompt: object, arguments: Arguments, seed: int | None) -> None:
        if open_frames():
            raise TraceError(
                "it runs a loop in Python, so it cannot be used inside jit, grad or vmap. Call it outside."
            )
        self._lm, self._step = lm, step_for(lm)
        config, context = generation_config_of(lm), self._step.context
        settings = resolved(arguments, config)
        prompts = read_prompts(
            prompt, lambda form: tokenizer_of(lm, f"a prompt of {form}"), self._step.vocabulary, context
        )
        self._is_batch, self._gives_text = prompts.is_batch, prompts.form != "ids"
        needs_text = self._gives_text or settings.stop_strings
        tokenizer = tokenizer_of(lm, "a stop string") if needs_text else None
        if tokenizer and "eos_token_id" not in config and tokenizer.eos_id is not None:
            settings = settings._replace(eos_token_id=(tokenizer.eos_id,))
        state = default_generator._state if seed is None else State(seed)
        first_seed = int(wrap(state.advance())) if settings.temperature else 0
        self.completions: list[Completion] = []
        for number, ids in enumerate(prompts.ids):
            # An answer begins afresh, but other text continues its prompt, and so may begin with a space.
            text = tokenizer.stream(() if prompts.form == "messages" else ids) if tokenizer else None
            self.completions.append(Completion(ids, settings, context, first_seed + (number << 64), text))

    def result(self) -> Any:
        steps = list(self.steps(is_paused=False))
        results = [
            "".join(step[number].text for step in steps) if self._gives_text else completion.new_tokens
            for number, completion in enumerate(self.completions)
        ]
        return results if self._is_batch else results[0]

    def streamed(self) -> Generator[Any, None, None]:
        with closing(self.steps()) as steps:
            for pieces in steps:
                items = [piece.text if self._gives_text else piece.token for piece in pieces]
                if self._is_batch:
                    yield items
                elif items[0] != "":
                    yield items[0]

    def steps(self, is_paused: bool = True) -> Generator[list[Piece], None, None]:
        """A piece for each sequence, a step at a time. If it `is_paused` between steps, the model may change there.

        After an exception the cache may be half written, so it is dropped.
        """
        batches: list[Batch] = []
        while live := {number: x.tokens for number, x in enumerate(self.completions) if not x.ending}:
            with named_by_default("generate"):
                if is_paused and not self._step.is_still_current(self._lm):
                    self._step, batches = step_for(self._lm), []
                if is_paused and not all(batch.has_current_weights() for batch in batches):
                    batches = []
                self._advance(batches, live)
                logits = {number: row for batch in batches for number, row in batch.logits.items()}
                pieces = [x.extend(logits[n]) if n in live else Piece() for n, x in enumerate(self.completions)]
            if all(completion.ending for completion in self.completions):
                batches.pop().release()  # before the last piece, after which a reader may never come back
                batches.clear()
            try:
                yield pieces
            except GeneratorExit:
                if batches:
                    batches.pop().release()
                raise

    def _advance(self, batches: list[Batch], live: Mapping[int, Sequence[int]]) -> None:
        """Compute the logits that follow each live sequence. Those that are in no batch start one."""
        batches[:] = [x for x in batches if not live.keys().isdisjoint(x.logits) and not x.is_stale(live)]
        waiting = dict(live)
        for batch in batches:
            batch.advance(live)
            for number in batch.logits:
                waiting.pop(number, None)
        if waiting:
            groups = [waiting] if self._step.layout.padding else [{number: x} for number, x in waiting.items()]
            batches += [Batch(self._step, group) for group in groups]
