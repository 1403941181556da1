"""Showing how far training has come: a bar on a terminal, and a line for each epoch anywhere."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from secant.distributed import rank


class Display:
    """It writes to standard error, and only on rank 0."""

    def __init__(self, is_wanted: bool) -> None:
        self._console = Console(stderr=True, quiet=not is_wanted or rank() > 0, markup=False, highlight=False)

    def say(self, text: str) -> None:
        self._console.print(text, emoji=False, soft_wrap=True)

    @contextmanager
    def bar(self, title: str, done: int, total: int | None) -> Iterator[Callable[[Mapping[str, float]], None]]:
        """Gives a function to call after each batch, with the means so far."""
        console, means = self._console, TextColumn("{task.fields[means]}", markup=False)
        columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), means
        is_drawn = not console.quiet and (console.is_terminal or console.is_jupyter)
        with Progress(*columns, console=console, transient=True, disable=not is_drawn, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total, completed=done, means="")
            yield lambda numbers: bar.update(task, advance=1, means=listing(numbers)) if is_drawn else None


def listing(numbers: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {number:.4g}" for name, number in numbers.items())
