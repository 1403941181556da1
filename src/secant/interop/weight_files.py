"""Weights without a model, in a safetensors file."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.atomic import replacing
from secant.base.errors import (
    ArgumentError,
    DTypeError,
    ModelError,
    NonFiniteError,
    SecantError,
    WriteError,
)
from secant.base.paths import existing_file
from secant.interop.io.files import refuse_impostor
from secant.nn.nonfinite_weights import has_nan
from secant.ops._support.conversion import value_of
from secant.tensor import Tensor, wrap

ENDING = ".safetensors"


def load_weights(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """The tensors of a safetensors file by name, for `load_state_dict`.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sc.save(sc.nn.Linear(3, 2).state_dict(), f"{folder}/w.safetensors")
    ...     sorted(sc.load_weights(f"{folder}/w.safetensors"))
    ['bias', 'weight']
    """
    import safetensors

    file = existing_file(path, "load_weights")
    try:
        with file.open("rb") as start:
            refuse_impostor(start.read(256), str(file))
        with safetensors.safe_open(file, "np") as opened:
            names = opened.keys()
            return {name: wrap(value_of(opened.get_tensor(name), f"{name!r} in {file}")) for name in names}
    except SecantError:
        raise
    except (safetensors.SafetensorError, OSError, AttributeError, TypeError) as error:
        if file.suffix.lower() in (".bin", ".ckpt", ".pt", ".pth"):
            raise ModelError(
                f"load_weights: {file} is no safetensors file, and secant never opens a pickle. Read it with "
                "torch.load(path, weights_only=True), which gives a dict that load_state_dict takes."
            ) from error
        raise ModelError(
            f"load_weights: {file} is damaged, is no safetensors file, or holds a dtype that secant lacks: "
            f"{str(error)[:200]!r}."
        ) from error


def save_weights(state: Mapping[str, Any], path: Path) -> None:
    import safetensors.numpy

    if odd := [name for name in state if not isinstance(name, str) or isinstance(state[name], Mapping)]:
        raise DTypeError(f"a state dict maps names to tensors, but {odd[0]!r:.60} is no name, or holds a dict.")
    if "__metadata__" in state:
        raise ArgumentError("safetensors keeps the name '__metadata__' for itself. Give that tensor another.")
    arrays = {name: np.asarray(wrap(value_of(x, repr(name))), order="C") for name, x in state.items()}
    _require_no_ruin(arrays, path)
    with replacing(path) as draft:
        try:
            content = safetensors.numpy.save(arrays, {"format": "pt"})
        except safetensors.SafetensorError as error:
            raise WriteError(f"cannot save {str(path)!r}: {error}.") from error
        draft.path.write_bytes(content)


def _require_no_ruin(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    stored: dict[str, Tensor] = {}
    if suspects := [name for name, array in arrays.items() if has_nan(array)]:
        with suppress(SecantError):  # no good weights are there
            stored = load_weights(path)
    if ruined := [name for name in suspects if name in stored and not has_nan(stored[name])]:
        raise NonFiniteError(
            f"{ruined[0]!r} holds NaN, so the weights at {str(path)!r} were not replaced. If that is meant, save "
            "under another name, or remove the old file first."
        )
