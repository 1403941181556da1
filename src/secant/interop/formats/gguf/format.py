"""The record of the GGUF format."""

from pathlib import Path

from secant.interop.formats.record import Format, LoadOptions, SaveOptions, Writer
from secant.interop.io.detection import Detector
from secant.interop.io.files import ModelFile
from secant.nn.module import Module

# The later parts of a split model, and the image encoder that some models come with
COMPANIONS = ("*-0000[2-9]-of-?????.gguf", "*-000[1-9]?-of-?????.gguf", "*-00[1-9]??-of-?????.gguf", "mmproj*.gguf")


def _read(file: ModelFile, options: LoadOptions) -> Module:
    from secant.interop.formats.gguf.reader import read

    return read(file, options)


def _is_decoder(model: Module) -> bool:
    from secant.language.decoder import Decoder

    return isinstance(model, Decoder)


def _write(model: Module, path: Path, _: SaveOptions) -> None:
    from secant.interop.formats.gguf.writer import write
    from secant.language.decoder import Decoder

    assert isinstance(model, Decoder)
    write(model, path)


GGUF = Format(
    name="GGUF file",
    family="GGUF",
    detector=Detector(lambda sample: sample.begins(b"GGUF"), (".gguf",), not_models=COMPANIONS, is_last_resort=True),
    read=_read,
    writer=Writer((".gguf",), _is_decoder, _write, takes="a language model"),
)
