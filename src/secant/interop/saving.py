"""save: from a Module to a file, in the format that the path asks for."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from secant.base.errors import ArgumentError, DTypeError, NonFiniteError, SecantError, UnsupportedError
from secant.interop.formats.record import Format, LoadOptions, SaveOptions, Writer
from secant.interop.formats.registry import formats
from secant.interop.loading import read
from secant.interop.model.model import Model
from secant.interop.weight_files import ENDING, load_weights, save_weights
from secant.nn.module import Module
from secant.nn.nonfinite_weights import has_nan, has_non_finite, suspect_weights
from secant.ops._support.arguments import as_flag


def save(
    model: Module | Mapping[str, Any],
    path: str | os.PathLike[str],
    inputs: Any = None,
    outputs: str | Sequence[str] | None = None,
    opset: int | None = None,
    *,
    adapters_only: bool = False,
) -> None:
    """Write any Module as an `.onnx` file, or a loaded model back in its own format with its weights as they are now.

    A TF.js model goes to a `.json`, a folder or a `.zip`, and a Keras model to the `.h5` or `.keras` that it came from.
    A TensorFlow Lite model goes to a `.tflite`, or with its bundle to a `.task`, and a PyTorch model to a `.pt2`.
    A language model goes to a folder for transformers, or with `adapters_only` to one for PEFT, or to a `.gguf`.
    `inputs`, `outputs` and `opset` are for ONNX, as in `sc.export`. A Module that starts with a loaded model takes its
    inputs from that. The file computes what `model.eval()` does, and a failure leaves the old file whole.

    A `.safetensors` file takes a state dict, or a Module's. `sc.load_weights` reads it.

    >>> import tempfile
    >>> model = sc.nn.Sequential(sc.nn.Linear(3, 2), sc.nn.Dropout())
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sc.save(model, f"{folder}/model.onnx", inputs={"x": sc.Spec(("batch", 3))})
    ...     sorted(sc.load(f"{folder}/model.onnx").parameters())
    ['0.bias', '0.weight']
    """
    try:
        options = SaveOptions(inputs, outputs, opset, as_flag(adapters_only, "adapters_only") or None)
        if isinstance(model, Module | Mapping) and str(path).lower().endswith(ENDING):
            _require_known(options, ())
            target = Path(path).expanduser()
            if isinstance(model, Module):  # only a Module tells an overflowed parameter from a mask
                require_no_ruin(model, target)
            return save_weights(model.state_dict() if isinstance(model, Module) else model, target)
        if not isinstance(model, Module):
            raise DTypeError(
                f"model must be a Module, not {type(model).__name__}. It comes before the path, a state dict goes to "
                f"a {ENDING} file, a torch.nn.Module is opened with sc.load, and a function is written with sc.export."
            )
        candidates, target = writers_for(path), Path(path).expanduser()
        writer = _writer(model, candidates, target)
        _require_known(options, writer.options)
        require_no_ruin(model, target)
        writer.write(model, target, options)
    except SecantError as error:
        error.op = "save"
        raise


def writers() -> list[tuple[Format, Writer]]:
    return [(format, format.writer) for format in formats() if format.writer]


def writers_for(path: Any) -> list[tuple[Format, Writer]]:
    """Those of the formats that the path's ending may stand for."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ArgumentError(f"path must be a file's name, as a str or a Path, not {path!r:.60}.")
    ending = Path(path).suffix.lower()
    is_known = any(ending in writer.endings for _, writer in writers())
    if os.fspath(path).endswith(("/", os.sep)) or not ending or (not is_known and os.path.isdir(path)):
        ending = "/"
    elif not is_known:
        endings: dict[str, dict[str, None]] = defaultdict(dict)
        for format, writer in writers():
            endings[format.family].update(dict.fromkeys(writer.endings))
        listed = "; ".join(f"{' or '.join(own)} for {family}" for family, own in endings.items())
        raise ArgumentError(f"secant does not write {ending} files. End the path with {listed}.")
    return [(format, writer) for format, writer in writers() if ending in writer.endings]


def _writer(model: Module, candidates: Sequence[tuple[Format, Writer]], path: Path) -> Writer:
    for _, writer in candidates:
        if writer.accepts(model):
            return writer
    names = " or a ".join(format.name for format, _ in candidates)
    endings = " or ".join(writer.endings[0] for _, writer in reversed(writers()) if writer.accepts(model))
    takes = candidates[0][1].takes
    raise UnsupportedError(
        f"{path.name!r} stands for a {names}, which only {takes} can be saved as. End the path with {endings}."
    )


def _require_known(options: SaveOptions, known: Sequence[str]) -> None:
    for name, given in options._asdict().items():
        if given is not None and name not in known:
            owner = next(other for _, other in writers() if name in other.options)
            where = "a language model's folder" if owner.endings[0] == "/" else f"{owner.endings[0]} files"
            subject = f"arguments {', '.join(owner.options)} apply" if owner.options[1:] else f"argument {name} applies"
            raise ArgumentError(f"the {subject} only to {where}.")


def require_no_ruin(model: Module, path: Path) -> None:
    """Refuse to put weights that are NaN or have overflowed in place of a model that has none such."""
    if not os.path.exists(path) or not (suspects := suspect_weights(model)):
        return
    try:
        stored = _stored_arrays(model, path)
    except SecantError:  # no good model is there
        return
    for name, is_nan in suspects.items():
        # A traced file may have renamed the weight. A scalar there is no weight, but what `where` fills in.
        counterparts = [x for own, x in stored if own == name] or [x for _, x in stored if x.ndim]
        if not any(map(has_nan if is_nan else has_non_finite, counterparts)):
            raise NonFiniteError(
                f"{name!r} is NaN or infinite, so the model at {str(path)!r} was not replaced. If that is meant, "
                "save under another name, or remove the old model first."
            )


def selection(model: Module, path: str | Path) -> dict[str, Any]:
    """The arguments of `load` that pick the model out of a file that it is saved back as, which may hold several."""
    format = next((format for format, writer in writers_for(path) if writer.accepts(model)), None)
    if format is None or not isinstance(model, Model):
        return {}
    is_bundle = Path(path).suffix.lower() in format.bundle_endings
    applies = {"signature": format.has_signatures, "member": is_bundle}
    return {name: model._graph.metadata.get(name) for name in applies if applies[name]}


def _stored_arrays(model: Module, path: Path) -> list[tuple[str, np.ndarray]]:
    if path.name.lower().endswith(ENDING):
        return [(name, np.asarray(weight)) for name, weight in load_weights(path).items()]
    try:
        content = read(path)[1]
    except ArgumentError:  # it holds several models
        content = read(path, LoadOptions(**selection(model, path)))[1]
    if isinstance(content, Module):
        return [(name, np.asarray(weight)) for name, weight in content.state_dict().items()]
    return [
        (name, x) for part in content.all_graphs() for name, x in part.constants.items() if isinstance(x, np.ndarray)
    ]
