"""A run of training: the loop over epochs and batches, and the position in it that a checkpoint stores."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from secant import distributed
from secant.base.errors import ArgumentError, CheckpointError, NonFiniteError, ShapeError
from secant.data.dataset import Shard
from secant.distributed.world import from_every_rank, on_first_rank
from secant.nn.module import Module
from secant.nn.nonfinite_weights import has_non_finite
from secant.ops.creation import asarray
from secant.optim import Optimizer
from secant.optim.schedules import ReduceLROnPlateau, plateaus_in
from secant.tensor import Parameter
from secant.training import checkpoint_file, checkpoints, modes
from secant.training.feeds import Feed
from secant.training.history import History
from secant.training.monitoring import monitored
from secant.training.progress import Display, listing
from secant.training.randomness import random_state, set_random_state
from secant.training.steps import Step
from secant.training.stopping import EarlyStopping


@dataclass
class Tally:
    """The batches of an epoch so far."""

    batches: int = 0
    examples: float = 0.0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, means: Mapping[str, float], examples: float) -> None:
        self.batches, self.examples = self.batches + 1, self.examples + examples
        # A metric that a resumed run has added was not measured on the earlier batches.
        before = dict.fromkeys(means, 0.0 if self.batches == 1 else math.nan) | self.sums
        self.sums = {name: before[name] + mean * examples for name, mean in means.items()}

    @property
    def means(self) -> dict[str, float]:
        return {name: total / self.examples for name, total in self.sums.items()}


@dataclass
class Run:
    model: Module
    optimizer: Optimizer
    epochs: int
    data: Feed
    train: Step
    validation: Feed | None
    validate: Step
    stopping: EarlyStopping | None
    after_epoch: Callable[[History], Any] | None
    file: Path | None
    checkpoint_every: int | None
    display: Display

    def __post_init__(self) -> None:
        self.history, self._tally = History(), Tally()
        self._best: Mapping[str, Any] = {}
        self._frozen_at_first = self._frozen()  # so a checkpoint can store what after_epoch has changed
        self._rates_given = [self.optimizer.lr]  # by this call, and by the earlier ones that wrote the checkpoint
        self._random_at_start: Any = None  # of this epoch, from which an iterable may have drawn its order
        self._checksum: str | None = None  # of the checkpoint that this run last read or wrote
        self._unbounded = set(self._not_finite()) if self.file else set()  # such as a mask of -inf

    def to_the_end(self) -> None:
        if not self._resume():
            distributed.broadcast(self.model)
            distributed.broadcast(self.optimizer)
        while not self._is_over():
            self._epoch()
        if self.stopping and self.history.epochs < self.epochs:
            self.display.say(f"stopped early, with no improvement since epoch {self.stopping.best_epoch(self.history)}")
        if self.stopping and self.stopping.restore_best:
            if self.history and not self._best:
                self.display.say("no best epoch's weights were kept, so the model has the last epoch's")
            self.model.load_state_dict(self._best, strict=False)

    def _is_over(self) -> bool:
        return self.history.epochs >= self.epochs or bool(self.stopping and self.stopping.is_due(self.history))

    def _epoch(self) -> None:
        epoch, began = self.history.epochs, time.perf_counter()
        title = f"epoch {epoch + 1}/{self.epochs}"
        with self.display.bar(title, self._tally.batches, self.data.length) as advance:
            for share in self._remaining(epoch):
                self._step(share)
                advance(self._tally.means)
        numbers = _means_of(self._tally, "data") | self._validated(epoch)
        for name in dict.fromkeys([*self.history, *numbers]):
            self.history.setdefault(name, [math.nan] * epoch).append(numbers.get(name, math.nan))
        self._tally = Tally()
        if self.stopping and self.stopping.best_epoch(self.history) > epoch and self.stopping.restore_best:
            self._best = self.model.state_dict()
        for plateau, name in self._plateaus(numbers):
            plateau.step(numbers[name])
        if self.after_epoch:
            with modes.for_validation(self.model):
                self.after_epoch(self.history)
        self._save()
        self.display.say(f"{title}  {listing(numbers)}  ({time.perf_counter() - began:.1f} s)")

    def _plateaus(self, names: Collection[str]) -> list[tuple[ReduceLROnPlateau, str]]:
        """Each schedule that waits for a plateau, and the name of what it watches."""
        plateaus = plateaus_in(self.optimizer.schedule)
        return [(p, monitored(names, p.monitor, p.mode, "ReduceLROnPlateau")) for p in plateaus]

    def _remaining(self, epoch: int) -> Iterator[Shard]:
        if self.file is None:
            return self.data.shares(epoch)
        now = random_state(self.model)
        if not self._tally.batches:
            self._random_at_start = now
            return self.data.shares(epoch)
        set_random_state(self.model, self._random_at_start)
        shares = self.data.shares(epoch, self._tally.batches)
        set_random_state(self.model, now)
        return shares

    def _step(self, share: Shard) -> None:
        try:
            self._tally.add(*self.train(share))
        except NonFiniteError as error:
            raise NonFiniteError(
                f"{error} in batch {self._tally.batches + 1} of epoch {self.history.epochs + 1}. The weights and the "
                "optimizer are as they were before that batch. Look for NaN in the data, lower the learning rate, or "
                "find the op with sc.debug.stop_at_nan()."
            ) from None
        except ShapeError as error:
            if share.weight <= 1 and self._tally.batches:
                error.add_note("This batch has a single example. Dataset.batches(drop_last=True) leaves it out.")
            raise
        if self._tally.batches == 1:  # report a wrong name now, not after a whole epoch
            names = [*self._tally.sums, *(f"val_{name}" for name in self._tally.sums if self.validation)]
            self._plateaus(names)
            if self.stopping:
                self.stopping.monitored(names)
        if self.checkpoint_every and self._tally.batches % self.checkpoint_every == 0:
            self._save()

    def _validated(self, epoch: int) -> dict[str, float]:
        if self.validation is None:
            return {}
        tally = Tally()
        with modes.for_validation(self.model), self.display.bar("validation", 0, self.validation.length) as advance:
            for share in self.validation.shares(epoch):
                tally.add(*self.validate(share))
                advance(tally.means)
        means = _means_of(tally, "validation")
        if math.isnan(means["loss"]):
            raise NonFiniteError(
                f"the validation loss is NaN after epoch {epoch + 1}, so no checkpoint was written for that epoch. "
                "Look for NaN in the validation data, or lower the learning rate."
            )
        return {f"val_{name}": mean for name, mean in means.items()}

    # Checkpoints

    def _frozen(self) -> dict[str, bool]:
        return {name: w.frozen for name, w in self.model.named_weights().items() if isinstance(w, Parameter)}

    def _best_to_save(self) -> dict[str, Any]:
        """A frozen weight that has not changed since the best epoch is in the file already."""
        now = self.model.state_dict()
        still = {name: now[name].value for name, is_frozen in self._frozen().items() if is_frozen}
        return {name: weight for name, weight in self._best.items() if weight.value is not still.get(name)}

    def _not_finite(self) -> list[str]:
        return [name for name, weight in self.model.parameters().items() if has_non_finite(weight)]

    def _save(self) -> None:
        if self.file is None:
            return
        if broken := [name for name in self._not_finite() if name not in self._unbounded]:
            raise NonFiniteError(
                f"{broken[0]!r} became NaN or infinite, so no checkpoint was written. Lower the learning rate."
            )
        starts = from_every_rank(self._random_at_start, "random states") if self._tally.batches else None
        place = {
            "history": self.history,
            "epoch": vars(self._tally),
            "order": self.data.order,
            "random": starts,
            "rates": self._rates_given,
            "frozen": dict(sorted(self._frozen().items() - self._frozen_at_first.items())),
        }
        if self._stored_checksum(self.file) not in (None, self._checksum):
            raise CheckpointError(
                f"{str(self.file)!r} was written by something else during this run, so it was not replaced. Give each "
                "run a folder of its own."
            )
        checkpoints.save(self.file, self.model, self.optimizer, self._best_to_save(), fit=place)
        self._checksum = self._stored_checksum(self.file)

    def _stored_checksum(self, file: Path) -> str | None:
        return on_first_rank(lambda: checkpoint_file.stored_checksum(file), "look at a checkpoint")

    def _resume(self) -> bool:
        file = self.file
        if file is None:
            return False

        def find() -> Any:
            checkpoint_file.prepare(file)
            return checkpoint_file.read(file) if file.exists() else None

        if (checkpoint := on_first_rank(find, "read a checkpoint")) is None:
            return False
        self._checksum = self._stored_checksum(file)
        if (place := checkpoint.state.get("fit")) is None:
            raise CheckpointError(
                f"{str(file)!r} was not written by fit. Read it with sc.training.load_checkpoint, and give fit a "
                "folder of its own."
            )
        self.history, self._tally = History(**place["history"]), Tally(**place["epoch"])
        if self._tally.batches and place["order"] != self.data.order:
            raise CheckpointError(
                f"{str(file)!r} was written within an epoch over {place['order']}, but the data is {self.data.order}. "
                "Finish that epoch with the same data, or use another folder to start afresh."
            )
        checkpoints.restore(file, checkpoint, self.model, self.optimizer)
        if self.stopping and (best := checkpoint.groups["best"]):
            self._best = self.model.state_dict() | {name: asarray(weight) for name, weight in best.items()}
        self._resume_settings(place)
        self._random_at_start = place["random"] and checkpoints.own(place["random"])
        batches, epochs = self._tally.batches, self.history.epochs
        after = f"batch {batches} of epoch {epochs + 1}" if batches else f"epoch {epochs}"
        self.display.say(f"resuming from {file}, after {after}, with lr {self.optimizer.lr:g}")
        if not self._is_over():
            for feed in filter(None, (self.data, self.validation)):
                feed.pass_over(self.history.epochs)
            set_random_state(self.model, checkpoints.own(checkpoint.state["random"]))
        return True

    def _resume_settings(self, place: Mapping[str, Any]) -> None:
        """Restore what after_epoch changed, except that a learning rate which is new in the script takes effect."""
        weights: Mapping[str, Any] = self.model.named_weights()
        for name, is_frozen in place.get("frozen", {}).items():
            if isinstance(weights[name], Parameter):  # older versions took some buffers for parameters
                weights[name].frozen, self._frozen_at_first[name] = is_frozen, not is_frozen
        (given,) = self._rates_given
        self._rates_given = place.get("rates", self._rates_given)
        if given not in self._rates_given:
            self.optimizer.lr = given
            self._rates_given.append(given)


def _means_of(tally: Tally, name: str) -> dict[str, float]:
    if not tally.batches:
        raise ArgumentError(f"{name} gave no batches. An iterable must start again for each epoch.")
    return tally.means
