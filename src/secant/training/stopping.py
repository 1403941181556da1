"""Early stopping. It is a pure function of the history, so a resumed run decides as the first one would have."""

import math
from dataclasses import dataclass

from secant.base.errors import ArgumentError
from secant.ops._support.arguments import as_choice, as_int
from secant.training.history import History
from secant.training.monitoring import monitored


@dataclass(frozen=True)
class EarlyStopping:
    """Stop when `monitor` has not improved by more than `min_delta` for `patience` epochs in a row.

    `monitor` is a name in the history: by default "val_loss", or "loss" without validation. `mode` is "min" or "max",
    and may be left out for a loss or an accuracy. With "max" the default is the only metric, in place of the loss.
    With `restore_best`, `fit` ends with the best epoch's weights.

    >>> sc.training.EarlyStopping(2).best_epoch(sc.training.History(loss=[3.0, 1.0, 2.0]))
    2
    """

    patience: int = 3
    monitor: str | None = None
    mode: str | None = None
    min_delta: float = 0.0
    restore_best: bool = True

    def __post_init__(self) -> None:
        as_int(self.patience, "early stopping's patience", 1)
        if not isinstance(self.min_delta, int | float) or not self.min_delta >= 0:
            raise ArgumentError(f"early stopping's min_delta must be 0 or more, not {self.min_delta!r:.60}.")
        self._sign()

    def _sign(self) -> int:
        """1 or -1, so that sign * metric is better when it is lower."""
        name = str(self.monitor or "loss")
        implied = "min" if name.endswith("loss") else "max" if name.endswith("accuracy") else None
        return 1 if as_choice(self.mode or implied, f"the mode for {name!r}", ("min", "max")) == "min" else -1

    def monitored(self, names: list[str]) -> str:
        """Which of a history's names it watches."""
        return monitored(names, self.monitor, self.mode, "early stopping")

    def best_epoch(self, history: History) -> int:
        """The last epoch that was an improvement, counted from 1. It is 0 if none was."""
        best, best_epoch = math.inf, 0
        for epoch, number in enumerate(history[self.monitored(list(history))] if history else (), 1):
            if self._sign() * number < best - self.min_delta:
                best, best_epoch = self._sign() * number, epoch
        return best_epoch

    def is_due(self, history: History) -> bool:
        """Whether to stop after these epochs."""
        return history.epochs - self.best_epoch(history) >= self.patience
