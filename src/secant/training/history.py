"""What `fit` measured in each epoch."""

import os
from pathlib import Path
from typing import Any

from secant.base.atomic import replacing
from secant.base.errors import ArgumentError
from secant.base.extras import from_extra
from secant.distributed import rank


class History(dict[str, list[float]]):
    """A dict with one float an epoch for "loss" and for each metric. Those of the validation data begin with "val_".

    >>> sc.training.History(loss=[0.9, 0.5]).epochs
    2
    """

    def __init__(self, /, **columns: list[float]) -> None:
        super().__init__(columns)

    @property
    def epochs(self) -> int:
        """How many epochs have been finished."""
        return len(self.get("loss", ()))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A matplotlib Figure with a panel for each metric, which rank 0 saves at `path`. It needs the extra `images`.

        >>> len(sc.training.History(loss=[0.9, 0.5], val_loss=[1.0, 0.7]).plot().axes)
        1
        """
        names = list(dict.fromkeys(name.removeprefix("val_") for name in self))
        if not names:
            raise ArgumentError("History.plot: no epoch has been finished, so there is nothing to draw.")
        # A Figure of its own needs no display, and pyplot does not keep it alive.
        figures = from_extra("images", "matplotlib.figure", "History.plot")
        figure = figures.Figure(figsize=(4.5 * len(names), 3.5), layout="constrained")
        for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0]):
            for label, key in (("training", name), ("validation", f"val_{name}")):
                if key in self:
                    axes.plot(range(1, len(self[key]) + 1), self[key], marker=".", label=label)
            axes.set_title(name, parse_math=False)
            axes.set_xlabel("epoch")
            axes.locator_params(axis="x", integer=True)
            axes.legend()
        if path is not None:
            kind, known = Path(path).suffix[1:].lower(), figure.canvas.get_supported_filetypes()
            if kind not in known:
                raise ArgumentError(f"History.plot: {os.fspath(path)!r} must end in one of {', '.join(known)}.")
            if rank() == 0:
                with replacing(path) as draft:
                    figure.savefig(draft.path, format=kind)
        return figure
