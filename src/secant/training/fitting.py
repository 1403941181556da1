"""fit: check the arguments, and put a run together from them."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from secant.base.errors import ArgumentError, DTypeError, SecantError, ShapeError
from secant.core.tracing import this_thread
from secant.nn.module import Module
from secant.ops._support.arguments import as_flag, as_int
from secant.optim import Optimizer
from secant.training import modes
from secant.training.checkpoint_file import file_at
from secant.training.feeds import feeds_for, how_items_were_read
from secant.training.history import History
from secant.training.metrics import by_name
from secant.training.progress import Display
from secant.training.run import Run
from secant.training.steps import Step, Steps, compiled, op_by_op
from secant.training.stopping import EarlyStopping


def fit(
    model: Module,
    data: Any,
    *,
    loss: Callable[[Any, Any], Any] | None = None,
    optimizer: Optimizer,
    epochs: int = 1,
    batch_size: int | None = None,
    validation: Any = None,
    metrics: Any = None,
    early_stopping: int | EarlyStopping | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    after_epoch: Callable[[History], Any] | None = None,
    shuffle: bool = True,
    seed: int = 0,
    progress: bool = True,
    jit: bool = True,
) -> History:
    """Train a model, and return the mean loss and metrics of each epoch. Under mpiexec the ranks share every batch.

    data:             nested arrays or anything indexable, which is shuffled; or batches from sc.data or any iterable
    loss:             `loss(model, batch)` gives the batch's mean loss, or that and a dict of metrics. By default it
                      is the model's own method `loss`, which a language model has
    batch_size:       32 by default. An iterable's items are batches without it, and examples with it
    validation:       a fraction of the data to hold out, or data of its own
    metrics:          functions of `(model, batch)` in a dict or a list, or "accuracy"
    early_stopping:   how many epochs without improvement to wait, or a sc.training.EarlyStopping
    checkpoint:       a folder to save in after each epoch, and to resume from if a checkpoint is there
    checkpoint_every: also save after every so many batches
    after_epoch:      a function that is given the history, while the model is in evaluation mode
    shuffle:          False keeps the order of data that fit batches
    seed:             decides the shuffling, and what is held out
    jit:              False runs each step op by op, as happens anyway if the loss needs concrete values

    >>> x = np.linspace(-1, 1, 64, dtype=np.float32)[:, None]
    >>> model = sc.nn.Linear(1, 1)
    >>> def loss(model, batch):
    ...     return sc.mean((model(batch[0]) - batch[1]) ** 2)
    >>> history = sc.fit(model, (x, 3 * x), loss=loss, optimizer=sc.optim.SGD(model, lr=0.5), epochs=9)
    >>> history["loss"][-1] < 1e-3
    True
    """
    try:
        loss = _own_loss(model) if loss is None else loss
        _require_parts(model, loss, optimizer, after_epoch)
        epochs, seed, jit = as_int(epochs, "epochs", 0), as_int(seed, "seed", 0), as_flag(jit, "jit")
        batch_size = None if batch_size is None else as_int(batch_size, "batch_size", 1)
        if not isinstance(checkpoint, str | os.PathLike | None):
            raise DTypeError(f"checkpoint must be the path of a folder, not {checkpoint!r:.60}.")
        if checkpoint_every is not None and checkpoint is None:
            raise ArgumentError("checkpoint_every needs a folder to write to. Pass checkpoint too.")
        if not isinstance(early_stopping, EarlyStopping | None):
            early_stopping = EarlyStopping(early_stopping)
        training, held_out = feeds_for(data, validation, batch_size, epochs, shuffle, seed)
        steps = Steps(model, loss, optimizer, by_name(metrics))
        device = next(iter(model.parameters().values())).device
        is_regular = bool(held_out and held_out.has_fixed_shapes)
        display = Display(as_flag(progress, "progress"))

        say_once = functools.cache(display.say)

        def prepared(step: Callable[..., Any], has_fixed_shapes: bool) -> Step:
            return compiled(step, has_fixed_shapes, device, say_once) if jit else op_by_op(step, device)

        run = Run(
            model=model,
            optimizer=optimizer,
            epochs=epochs,
            data=training,
            train=prepared(steps.train, training.has_fixed_shapes),
            validation=held_out,
            validate=prepared(steps.validate, is_regular),
            stopping=early_stopping,
            after_epoch=after_epoch,
            file=None if checkpoint is None else file_at(checkpoint),
            checkpoint_every=None if checkpoint_every is None else as_int(checkpoint_every, "checkpoint_every", 1),
            display=display,
        )
        with modes.for_training(model):
            run.to_the_end()
    except SecantError as error:
        error.op = error.op or "fit"
        if isinstance(error, ShapeError):
            for name, given in (("data", data), ("validation", validation)):
                if note := how_items_were_read(given, name, batch_size):
                    error.add_note(note)
        raise
    return run.history


def _own_loss(model: object) -> Callable[[Any, Any], Any]:
    if not callable(method := getattr(type(model), "loss", None)):
        raise ArgumentError("pass loss=, a function of (model, batch). This model has no method `loss` of its own.")
    return method


def _require_parts(model: Any, loss: Any, optimizer: Any, after_epoch: Any) -> None:
    if this_thread.staging is not None:
        raise ArgumentError("it compiles its own step, so call it outside jit.")
    if not isinstance(model, Module):
        raise DTypeError(f"model must be a sc.nn.Module, not {model!r:.60}.")
    if not model.parameters():
        raise ArgumentError("the model has no weights that train. Unfreeze some, or give it a new head.")
    if not _takes_model_and_batch(loss):
        raise DTypeError(
            f"loss must be a function of (model, batch), not {loss!r:.60}. Write, for example, "
            "lambda model, batch: sc.nn.cross_entropy(model(batch[0]), batch[1])."
        )
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"optimizer must be one such as sc.optim.AdamW(model), not {optimizer!r:.60}.")
    if after_epoch is not None and not callable(after_epoch):
        raise DTypeError(f"after_epoch must be a function of the history, not {after_epoch!r:.60}.")


def _takes_model_and_batch(loss: Any) -> bool:
    try:
        inspect.signature(loss, follow_wrapped=False).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # it has no signature to read, like a jitted function
        pass
    return not str(getattr(loss, "__module__", "")).startswith("secant.nn")  # those take scores and labels
