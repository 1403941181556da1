"""The records of Keras's formats: an `.h5` file, and a `.keras` zip or the folder that it unpacks to."""

from pathlib import Path

from secant.base.errors import ModelError
from secant.interop.formats.keras.dialect import DIALECT
from secant.interop.formats.keras.members import ASSETS, CONFIG, WEIGHTS
from secant.interop.formats.record import Format, LoadOptions, TemplateContents, template_writer
from secant.interop.graph.source import SourceGraph
from secant.interop.io.detection import Detector, Refusal, Sample
from secant.interop.io.files import ModelFile

HDF5_NAME, ARCHIVE_NAME = "Keras HDF5", "Keras archive"
HDF5_ENDINGS = (".h5", ".hdf5")

ONLY_LAYERS = Refusal(
    lambda sample: {"class_name", "config"} <= sample.document.keys() and sample.name != CONFIG,
    "holds the layers of a Keras model, but no weights. Save the model with model.save",
    error=ModelError,
)


def _is_archive(sample: Sample) -> bool:
    is_zipped = CONFIG in sample.members and any(name.startswith("model.weights.") for name in sample.members)
    return is_zipped or (sample.name == CONFIG and "class_name" in sample.document)


def _read_hdf5(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.keras.h5 import read

    return read(file)


def _read_archive(file: ModelFile, _: LoadOptions) -> SourceGraph:
    from secant.interop.formats.keras.archive import read

    return read(file)


def _write_hdf5(contents: TemplateContents, path: Path) -> None:
    from secant.interop.formats.keras.writer import write_hdf5

    write_hdf5(contents.skeleton, contents.arrays, path)


def _write_archive(contents: TemplateContents, path: Path) -> None:
    from secant.interop.formats.keras.writer import write_archive

    write_archive(contents.skeleton, contents.arrays, path)


KERAS_HDF5 = Format(
    name=HDF5_NAME,
    family="Keras",
    detector=Detector(lambda sample: sample.begins(rb"\x89HDF\r\n\x1a\n"), HDF5_ENDINGS, marker=b"model_config"),
    read=_read_hdf5,
    dialect=DIALECT,
    writer=template_writer(HDF5_NAME, HDF5_ENDINGS, _write_hdf5),
)
KERAS_ARCHIVE = Format(
    name=ARCHIVE_NAME,
    family="Keras",
    detector=Detector(_is_archive, (".keras",), folder=(CONFIG, WEIGHTS), assets=ASSETS, refusals=(ONLY_LAYERS,)),
    read=_read_archive,
    dialect=DIALECT,
    writer=template_writer(ARCHIVE_NAME, (".keras",), _write_archive),
)
