"""`secant generate` and `secant chat`. The model's text goes to stdout, and all else to stderr."""

import codecs
import io
import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple, TextIO

from secant.base.errors import ArgumentError, named_by_default
from secant.cli import terminal
from secant.cli.terminal import Report
from secant.generation.generating import Generation
from secant.generation.models import step_for, tokenizer_of
from secant.generation.prompts import PromptTooLong, read_prompts
from secant.generation.settings import Arguments
from secant.interop import load
from secant.nn.module import Module

Message = dict[str, str]

ENDINGS = {
    "max_new_tokens": "  Cut off: raise --max-new-tokens for more.",
    "context": "  Cut off: the context is full.",
}


class Options(NamedTuple):
    settings: Arguments
    seed: int | None
    system: str | None
    device: str

    def opening(self) -> list[Message]:
        return [] if self.system is None else [{"role": "system", "content": self.system}]


class Answer:
    """One generation, with its text so far and the time at which each token came."""

    def __init__(self, lm: Module, prompt: str | list[Message], options: Options) -> None:
        self._started, self._times, self.text = time.perf_counter(), list[float](), ""
        with named_by_default("generate"):
            self._generation = Generation(lm, prompt, options.settings, options.seed)

    def pieces(self) -> Iterator[str]:
        with closing(self._generation.steps(is_paused=False)) as steps:
            for (piece,) in steps:
                self._times.append(time.perf_counter())
                self.text += piece.text
                yield piece.text

    def finished(self) -> "Answer":
        list(self.pieces())
        return self

    def show(self) -> None:
        """After Ctrl-C, the line is still ended and the speed reported."""
        try:
            for text in self.pieces():
                terminal.print_text(text)
        finally:
            terminal.print_text("" if self.text.endswith("\n") else "\n")
            if self._times:
                terminal.print_line(_summary(self.report()), "dim", stderr=True)

    def report(self) -> Report:
        (completion,), times = self._generation.completions, self._times
        # The first two tokens may each wait for a program to be compiled.
        steady = times[1:] if len(times) > 2 else times if len(times) > 1 else [self._started, *times]
        return {
            "text": self.text,
            "prompt_tokens": completion.prompt_length,
            "new_tokens": len(times),
            "first_token_seconds": times[0] - self._started if times else None,
            "tokens_per_second": (len(steady) - 1) / (steady[-1] - steady[0]) if times else None,
            "ending": completion.ending,
        }


def _summary(report: Report) -> str:
    return (
        f"Prompt: {report['prompt_tokens']:,} tokens in {report['first_token_seconds']:.2f} s. "
        f"New: {report['new_tokens']:,} at {report['tokens_per_second']:,.1f} tokens/s."
    ) + ENDINGS.get(report["ending"], "")


def _language_model(path: str, device: str) -> tuple[Module, bool]:
    """It, and whether it has a chat template."""
    lm = load(path, device=device)
    step_for(lm)  # that it is no decoder says more than that it has no tokenizer
    return lm, tokenizer_of(lm, "the command line").has_chat_template


def answer(path: str, text: str, is_raw: bool, options: Options) -> Answer:
    text = _standard_input().read() if text == "-" else text
    if not text:
        raise ArgumentError("the prompt is empty.")
    lm, has_template = _language_model(path, options.device)
    if has_template and not is_raw:
        return Answer(lm, [*options.opening(), {"role": "user", "content": text}], options)
    if options.system is not None:
        raise ArgumentError(f"--system needs a chat template, and {'--raw uses' if is_raw else f'{path} has'} none.")
    return Answer(lm, text, options)


def chat(path: str, options: Options) -> None:
    lm, has_template = _language_model(path, options.device)
    if not has_template:
        raise ArgumentError(f"{path} has no chat template. To continue a text with it, use `secant generate`.")
    history: list[Message] = []
    for line in _lines():
        try:
            turns = _fitting(lm, [*history, {"role": "user", "content": line}], options)
        except PromptTooLong as error:
            terminal.print_error(str(error))
            continue
        reply = Answer(lm, [*options.opening(), *turns], options)
        with suppress(KeyboardInterrupt):  # it ends the answer, and not the chat
            reply.show()
        history = [*turns, {"role": "assistant", "content": reply.text}]


def _fitting(lm: Module, turns: list[Message], options: Options) -> list[Message]:
    """The latest turns that leave room for an answer. Dropping any costs the KV cache, so many go at once."""
    context = step_for(lm).context

    def length(start: int) -> int:
        messages = [*options.opening(), *turns[start:]]
        return len(read_prompts(messages, lambda form: tokenizer_of(lm, form), None, None).ids[0])

    if context is None:
        return turns
    read_prompts([*options.opening(), turns[-1]], lambda form: tokenizer_of(lm, form), None, context)
    if len(turns) == 1 or length(0) <= context * 3 // 4:
        return turns
    start = next((start for start in range(2, len(turns), 2) if length(start) <= context // 2), len(turns) - 1)
    terminal.print_line(
        f"The context is nearly full, so the oldest {start} messages are forgotten.", "dim", stderr=True
    )
    return turns[start:]


def _standard_input() -> TextIO:
    if sys.stdin is None:
        raise ArgumentError("standard input is closed.")
    if isinstance(sys.stdin, io.TextIOWrapper):
        is_utf8 = codecs.lookup(sys.stdin.encoding).name == "utf-8"
        sys.stdin.reconfigure(encoding="utf-8-sig" if is_utf8 else None, errors="replace", newline=None)
    return sys.stdin


def _lines() -> Iterator[str]:
    """The user's messages, until the input ends."""
    if is_terminal := _standard_input().isatty() and sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (it gives `input` line editing and a history)
        terminal.print_line("Ctrl-C stops an answer, and Ctrl-D ends the chat.", "dim", stderr=True)
    with suppress(EOFError):
        while True:
            if line := input("> " if is_terminal else "").strip():
                yield line
    if is_terminal:
        print()
