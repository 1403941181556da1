"""Format: all that secant knows about one kind of model file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from secant.base.errors import UnsupportedError
from secant.core.backend import DEFAULT_DEVICE
from secant.interop.graph.dialect import Dialect
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector
from secant.interop.io.files import ModelFile
from secant.interop.model.adapters import merged
from secant.interop.model.model import Model
from secant.nn.module import Module
from secant.tensor import Tensor


class LoadOptions(NamedTuple):
    """The arguments of `sc.load` for a reader. One that returns a Module must apply the device and the precision."""

    device: str = DEFAULT_DEVICE
    precision: str | None = None
    signature: str | None = None
    member: str | None = None
    example: object = None


class SaveOptions(NamedTuple):
    """The arguments of `sc.save` and `sc.export` for a writer. Each is None unless the user gave it."""

    inputs: object = None
    outputs: str | Sequence[str] | None = None
    opset: int | None = None
    adapters_only: bool | None = None


class QuantizeOptions(NamedTuple):
    """The arguments of `sc.quantize` for a writer."""

    scheme: str
    calibration: Iterable[object] | None  # each batch is a dict or a tuple of the inputs, or the only one
    inputs: object
    exclude: Sequence[str]


class AdapterFile(NamedTuple):
    """What a reader gives for a file that holds only adapters."""

    base: str | None  # the path of the model that they were trained on, if the file says
    attach: Callable[[Module], None]


class Writer(NamedTuple):
    """`sc.save` uses the first writer that has the path's ending and accepts the Module."""

    endings: tuple[str, ...]  # "/" stands for a folder
    accepts: Callable[[Module], bool]
    write: Callable[[Module, Path, SaveOptions], None]  # a failure must leave what is at the path whole
    options: tuple[str, ...] = ()  # the fields of SaveOptions that it takes. Any other is refused
    export: Callable[[Callable[..., object], Path, SaveOptions], None] | None = None  # writes a traced function
    quantize: Callable[[Module, Path, QuantizeOptions], None] | None = None  # writes a smaller form of any Module
    takes: str = "a model loaded from one"  # what it accepts, for messages


class Capture(NamedTuple):
    """For a format whose framework's live models `sc.load` takes too."""

    accepts: Callable[[object], bool]
    write: Callable[[object, object, Path], ModelFile]  # from a model and an example, to a file in this folder


class Format(NamedTuple):
    """A format's `format.py` holds its record. Its functions import their modules only when they are called."""

    name: str
    family: str  # the name that it shares with related formats, for lists in messages
    detector: Detector
    read: Callable[[ModelFile, LoadOptions], SourceGraph | Module | AdapterFile]
    dialect: Dialect | None = None  # of its graphs. None if `read` gives a Module
    writer: Writer | None = None
    has_signatures: bool = False
    bundle_endings: tuple[str, ...] = ()  # of its files that are bundles of models
    capture: Capture | None = None


class TemplateContents(NamedTuple):
    """What goes into a file that is written back."""

    skeleton: Any  # as the format's reader gave it to `with_template`
    arrays: Mapping[Any, np.ndarray]  # under the reader's keys, with their current numbers and LoRA's adapters merged
    metadata: Mapping[str, object]


def template_writer(
    name: str,
    endings: tuple[str, ...],
    write: Callable[[TemplateContents, Path], None],
    merging: Callable[[SourceGraph], Callable[[Tensor], Tensor]] = lambda graph: merged,
) -> Writer:
    """The Writer of a format that can only save a model which was loaded from it. `name` is the format's.

    `merging` gives the function that adds a weight's adapter to it.
    """

    def accepts(model: Module) -> bool:
        template = model._graph.template if isinstance(model, Model) else None
        return template is not None and template.format == name

    def write_back(model: Module, path: Path, _: SaveOptions) -> None:
        assert isinstance(model, Model)
        graph = model._graph
        assert graph.template is not None
        if not graph.template.is_whole(graph):
            raise UnsupportedError(
                f"this is a part of {graph.file}, and a part can be saved only as .onnx. To save its weights in "
                "that format, load the whole model, train `model.cut(...)`, which shares them, and save the whole."
            )
        write(TemplateContents(graph.template.skeleton, graph.template.numbers(merging(graph)), model.metadata), path)

    return Writer(endings, accepts, write_back)
