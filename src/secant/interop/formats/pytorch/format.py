"""The record of PyTorch's format: a `.pt2` file, or a live module that is exported to one."""

import sys
from pathlib import Path

from secant.interop.formats.pytorch.dialect import DIALECT
from secant.interop.formats.record import Capture, Format, LoadOptions, TemplateContents, template_writer
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector, Refusal, Sample
from secant.interop.io.files import ModelFile

NAME, ENDINGS = "PyTorch exported program", (".pt2",)

BEFORE_ARCHIVES = Refusal(
    lambda sample: "serialized_exported_program.json" in sample.members,
    "is from an old PyTorch, which pickled the weights. Save it again with PyTorch 2.9 or later",
)


def _is_archive(sample: Sample) -> bool:
    return any(name.partition("/")[2] == "archive_format" for name in sample.members)


def _read(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.pytorch.reader import read

    return read(file)


def _write(contents: TemplateContents, path: Path) -> None:
    from secant.interop.formats.pytorch.archive import write

    write(contents.skeleton, contents.arrays, path)


def _is_live(model: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    return torch is not None and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)


def _capture(model: object, example: object, folder: Path) -> ModelFile:
    from secant.interop.formats.pytorch.capture import captured

    return captured(model, example, folder)


PYTORCH = Format(
    name=NAME,
    family="PyTorch",
    detector=Detector(_is_archive, ENDINGS, refusals=(BEFORE_ARCHIVES,)),
    read=_read,
    dialect=DIALECT,
    writer=template_writer(NAME, ENDINGS, _write),
    capture=Capture(_is_live, _capture),
)
