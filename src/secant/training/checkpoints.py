"""Saving training as it stands, and going back to it. Under mpiexec every rank calls, and rank 0 handles the file."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from secant.base.dtypes import float32
from secant.base.errors import (
    ArgumentError,
    CheckpointError,
    DTypeError,
    MissingFileError,
    NonFiniteError,
    SecantError,
    abridged,
)
from secant.distributed.world import from_every_rank, on_first_rank, rank
from secant.nn.module import Module
from secant.nn.nonfinite_weights import has_nan, has_non_finite, suspect_weights
from secant.optim.naming import named, without_former_parameters
from secant.training import checkpoint_file
from secant.training.checkpoint_file import Checkpoint, file_at
from secant.training.randomness import random_state, set_random_state

MOST_NAMED = 10


def save_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Any = None, notes: Any = None) -> None:
    """Write the weights, the optimizer with its schedule, and the random state, all or nothing.

    `path` is a folder, or a file that ends in .safetensors. `notes` is anything that JSON can hold, such as a step.
    After a step that gave NaN or overflowed, it raises `sc.NonFiniteError` and writes nothing.

    >>> import tempfile
    >>> model = sc.nn.Linear(2, 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sc.training.save_checkpoint(folder, model, notes={"step": 7})
    ...     sc.training.load_checkpoint(folder, model)
    {'step': 7}
    """
    _require_arguments("save_checkpoint", path, model)
    try:
        json.dumps(notes)
    except (TypeError, ValueError) as error:
        raise DTypeError(f"save_checkpoint: notes must be numbers, strings, lists and dicts: {error}.") from error
    file = file_at(path)
    on_first_rank(lambda: checkpoint_file.prepare(file), "prepare a checkpoint")
    save(file, model, optimizer, best={}, notes=notes)


def load_checkpoint(path: str | os.PathLike[str], model: Module, optimizer: Any = None, *, best: bool = False) -> Any:
    """Set the weights, and return the notes. With an optimizer, its state and the random state are set too.

    `best` takes the weights of the epoch that early stopping found best. What does not fit changes nothing.

    >>> sc.training.load_checkpoint("nowhere", sc.nn.Linear(2, 1))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    secant.base.errors.MissingFileError: there is no checkpoint at ...
    """
    _require_arguments("load_checkpoint", path, model)
    file = file_at(path)
    checkpoint = on_first_rank(lambda: checkpoint_file.read(file), "read a checkpoint")
    if best:
        groups = checkpoint.groups
        if not groups["best"]:
            raise CheckpointError(f"{str(file)!r} has no best epoch, since it was written without early stopping.")
        checkpoint = checkpoint._replace(groups={**groups, "model": {**groups["model"], **groups["best"]}})
    restore(file, checkpoint, model, optimizer)
    return checkpoint.state.get("notes")


def _require_arguments(name: str, path: Any, model: Any) -> None:
    if not isinstance(path, str | os.PathLike) or not isinstance(model, Module):
        raise DTypeError(
            f"{name} takes a path and then a sc.nn.Module, not {type(path).__name__} and {type(model).__name__}."
        )


def save(file: Path, model: Module, optimizer: Any, best: Mapping[str, Any], **state: Any) -> None:
    state["random"] = from_every_rank(random_state(model), "random states")
    state["optimizer"] = None if optimizer is None else type(optimizer).__name__

    def write() -> None:
        groups = {"model": model.state_dict(), "optimizer": {} if optimizer is None else optimizer.state_dict()}
        if ruined := next(_diverged(file, model, groups["optimizer"]), None):
            raise NonFiniteError(
                f"{ruined} became NaN or infinite, so no checkpoint was written to {str(file)!r}. Go back to the last "
                "checkpoint, and lower the learning rate or look for NaN in the data."
            )
        checkpoint_file.write(file, Checkpoint({**groups, "best": best}, state))

    on_first_rank(write, "write a checkpoint")


def _diverged(file: Path, model: Module, optimizer_state: Mapping[str, Any]) -> Iterator[str]:
    """What has diverged: NaN in a weight that trains, or a NaN or an infinity that the old checkpoint lacks."""
    suspects, training = suspect_weights(model), model.parameters()
    yield from (repr(name) for name, is_nan in suspects.items() if is_nan and name in training)
    before = _weights_in(file) if suspects else {}
    for name, is_nan in suspects.items():
        if name in before and not (has_nan if is_nan else has_non_finite)(before[name]):
            yield repr(name)
    for name, x in optimizer_state.items():
        if not name.startswith("schedule/") and has_non_finite(x):  # a plateau's best metric starts infinite
            yield f"the optimizer's {name!r}"


def _weights_in(file: Path) -> Mapping[str, Any]:
    try:
        return checkpoint_file.read(file).groups["model"]
    except (CheckpointError, MissingFileError):
        return {}


def restore(file: Path, checkpoint: Checkpoint, model: Module, optimizer: Any) -> None:
    """Restore the whole checkpoint, or change nothing."""
    advice = "Use the one that wrote it, or another folder to start afresh."
    newer = _newer_weights(model, checkpoint.groups["model"])
    weights = {**newer, **checkpoint.groups["model"]}
    model._widen(x for name, x in model.named_weights().items() if name in weights and weights[name].dtype == float32)
    if differences := _differences(weights, model.state_dict()):
        raise CheckpointError(f"{str(file)!r} does not fit the model: {differences}. {advice}")
    if optimizer is not None:
        misfit, kind = f"{str(file)!r} does not fit the optimizer", type(optimizer).__name__
        if (saved := checkpoint.state["optimizer"]) != kind:
            raise CheckpointError(f"{misfit}: it has the state of {saved or 'none'}, not of {kind}. {advice}")
        try:
            held = dict(named(optimizer.weights))  # an optimizer that was given only parameters knows of no buffers
            state = without_former_parameters(checkpoint.groups["optimizer"], model, held)
            optimizer.load_state_dict(_state_for(newer, optimizer, held) | state)
        except SecantError as error:
            raise CheckpointError(f"{misfit}: {error}") from error
        set_random_state(model, own(checkpoint.state["random"]))
    model.load_state_dict(weights)


def _newer_weights(model: Module, saved: Collection[str]) -> dict[str, Any]:
    """The weights that the file lacks, if `load_state_dict` accepts that an older state lacks them."""
    weights = model.named_weights()
    lacking = {name: weight for name, weight in weights.items() if name not in saved}
    if lacking:
        try:
            model.load_state_dict({name: weights[name] for name in weights if name in saved})  # it changes no number
        except ArgumentError:
            return {}
    return lacking


def _state_for(weights: Mapping[str, Any], optimizer: Any, held: Mapping[str, Any]) -> dict[str, Any]:
    """What the optimizer has now for these weights, which `held` has under the optimizer's names."""
    wanted = set(map(id, weights.values()))
    state = optimizer.state_dict() if wanted else {}
    return {key: x for key, x in state.items() if id(held.get(key.partition("/")[2])) in wanted}


def own(by_rank: list[Any]) -> Any:
    """This rank's item. A run may go on with more ranks than it had."""
    return by_rank[rank() % len(by_rank)]


def _differences(saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    def kind(x: Any) -> str:
        return f"{x.dtype}{list(x.shape)}"

    shared = [name for name in wanted if name in saved]
    found = {
        "it lacks": [repr(name) for name in wanted if name not in saved],
        "the model lacks": [repr(name) for name in saved if name not in wanted],
        "it has": [
            f"{name!r} as {kind(saved[name])} instead of {kind(wanted[name])}"
            for name in shared
            if kind(saved[name]) != kind(wanted[name])
        ],
    }
    return "; ".join(f"{opening} {abridged(names, MOST_NAMED)}" for opening, names in found.items() if names)
