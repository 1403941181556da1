"""load: from a path to a Model."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from secant.base import source_hash
from secant.base.caching import collector_paused
from secant.base.contexts import set_to
from secant.base.errors import ArgumentError, MissingFileError, ModelError
from secant.core.backend import DEFAULT_DEVICE, check_device
from secant.interop.formats.record import AdapterFile, Format, LoadOptions
from secant.interop.formats.registry import catalog, formats
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Catalog
from secant.interop.io.files import BYTES_LABEL, ModelFile, import_meanwhile
from secant.interop.io.finding import opened
from secant.interop.model.model import Inputs, Model, Outputs
from secant.nn.module import Module
from secant.transforms.precision import checked_precision

Source = str | os.PathLike[str] | bytes

CPU_BACKEND = "secant.backends.cpu.backend"
DEFAULTS = LoadOptions()
WITH_ITS_BASE = "Name both: sc.load(model, adapter=folder)."


def load(
    path: Source | Any,
    *,
    example: Any = None,
    device: str = DEFAULT_DEVICE,
    inputs: Inputs = None,
    outputs: Outputs = None,
    signature: str | None = None,
    member: str | None = None,
    precision: str | None = None,
    adapter: str | os.PathLike[str] | None = None,
) -> Model | Module:
    """Open a model file as a Module that is compiled, in eval mode, and differentiable.

    `path` is a file or its bytes, a folder or a zip with one model in it, or `hf://owner/repo/file.onnx`. `outputs`
    names the values to compute. `inputs` names values to start from, or maps names to Specs that replace the file's.
    `signature` picks one of a model's entry points, and `member` one model of a MediaPipe `.task` bundle. `precision`
    is as for `jit`.

    `path` may also be a `torch.nn.Module`, which `torch.export` traces on `example`, a tuple or a dict of its inputs.

    A language model is a transformers folder, such as `hf://HuggingFaceTB/SmolLM2-135M-Instruct`, or a GGUF file.
    `adapter` is a PEFT folder to add to it. As the `path`, such a folder also loads the model that it names.

    >>> import onnx.parser, tempfile
    >>> text = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     onnx.save(onnx.parser.parse_model(text), f"{folder}/model.onnx")
    ...     model = sc.load(folder)
    >>> model(x=[-1.0, 2.0])
    {'y': Tensor([0., 2.], dtype=float32)}
    """
    device = check_device(device)
    checked_precision(precision, "load")
    with collector_paused():
        format, content = read(path, LoadOptions(device, precision, signature, member, example), adapter)
        if isinstance(content, SourceGraph):
            return Model(replace(content, precision=precision), device, inputs, outputs)
    if inputs is not None or outputs is not None:
        raise ArgumentError(f"load: {_label(path)} ({format.name}) has no graph for inputs= or outputs= to cut.")
    return content


def _label(path: Source) -> str:
    return os.fsdecode(path) if isinstance(path, str | os.PathLike) else BYTES_LABEL


@contextmanager
def _importing_meanwhile(format: Format) -> Iterator[None]:
    """Reading weights needs no GIL, so another core can import what running the model will need.

    It starts only at the first large weight, since two threads that both import take longer than one.
    """

    def get_ready() -> None:
        with suppress(Exception):  # it is raised again where the module is needed
            importlib.import_module(CPU_BACKEND)
            source_hash.digest()
            if format.dialect:
                format.dialect.first_ops()

    def start() -> bool:
        if thread.ident is None and CPU_BACKEND not in sys.modules:
            with suppress(RuntimeError):  # the system refuses a thread
                thread.start()
        return thread.is_alive()

    thread = threading.Thread(target=get_ready, name="secant importer")
    try:
        with set_to(import_meanwhile, start):
            yield
    finally:
        if thread.is_alive():
            thread.join()


def read(
    path: Source, options: LoadOptions = DEFAULTS, adapter: str | os.PathLike[str] | None = None
) -> tuple[Format, SourceGraph | Module]:
    """A model's format, and what that reads from it. A graph may have ops that secant cannot run."""
    format, content = _read_file(path if adapter is None else adapter, options)
    if not isinstance(content, AdapterFile):
        if adapter is not None:
            raise ArgumentError(f"load: adapter must be a PEFT folder, but {os.fsdecode(adapter)} is a whole model.")
        return format, content
    if (base := content.base if adapter is None else path) is None:
        raise ModelError(f"{_label(path)} is an adapter that does not name its model. {WITH_ITS_BASE}")
    try:
        format, model = _read_file(base, options)
    except MissingFileError as error:
        raise MissingFileError(f"{error} That is the model to which an adapter is added. {WITH_ITS_BASE}") from error
    if not isinstance(model, Module):
        raise ArgumentError(f"load: an adapter cannot be added to {_label(base)} ({format.name}).")
    content.attach(model)
    return format, model


@contextmanager
def _as_file(source: Any, example: object, known: Catalog) -> Iterator[ModelFile]:
    """A live model of another framework is written to a file, which lasts as long as the context."""
    if capture := next((x.capture for x in formats() if x.capture and x.capture.accepts(source)), None):
        import tempfile

        with tempfile.TemporaryDirectory(prefix="secant-") as folder:
            yield capture.write(source, example, Path(folder))
    elif example is not None:
        raise ArgumentError(f"load: example= is for a torch.nn.Module, not a {type(source).__name__}.")
    else:
        with opened(source, known) as file:
            yield file


def _bundle_around(path: Path) -> Path | None:
    """The file that a path such as `bundle.task/member` leads into."""
    endings = {ending for format in formats() for ending in format.bundle_endings}
    return next((parent for parent in path.parents if parent.suffix.lower() in endings and parent.is_file()), None)


def _read_file(path: Source, options: LoadOptions) -> tuple[Format, SourceGraph | Module | AdapterFile]:
    known = catalog()
    if options.member is None and isinstance(path, str | os.PathLike) and (bundle := _bundle_around(Path(path))):
        path, options = bundle, options._replace(member=Path(path).relative_to(bundle).as_posix())
    with _as_file(path, options.example, known) as file:
        detector = known.identify(file)
        format = next((format for format in formats() if format.detector is detector), None)
        if format is None:
            *others, last = dict.fromkeys(format.family for format in formats())
            raise ModelError(f"{file.label} is damaged, or is no {', '.join(others)} or {last} model.")
        if options.signature is not None and not format.has_signatures:
            raise ArgumentError(
                f"load: {file.label} ({format.name}) has no signatures, so signature={options.signature!r} selects "
                "nothing."
            )
        if options.member is not None and not format.bundle_endings:
            raise ArgumentError(f"load: {file.label} ({format.name}) is no bundle, so leave member= out.")
        with _importing_meanwhile(format):
            content = format.read(file, options)
    if isinstance(content, SourceGraph) and content.template:
        content = replace(content, template=replace(content.template, format=format.name))
    return format, content
