"""The records of a transformers folder and of a PEFT adapter's."""

import json
import re
from pathlib import Path

from secant.interop.formats.huggingface.members import ADAPTER_CONFIG, CONFIG, PREFERRED_ENDINGS
from secant.interop.formats.record import AdapterFile, Format, LoadOptions, SaveOptions, Writer
from secant.interop.io.detection import Detector, Refusal, Sample
from secant.interop.io.files import ModelFile
from secant.nn.module import Module

SAFETENSORS_START = rb"....\0\0\0\0\{\""
PART_OF_A_FOLDER = re.compile(r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?")

BARE_WEIGHTS = Refusal(
    lambda sample: sample.begins(SAFETENSORS_START) and not PART_OF_A_FOLDER.fullmatch(sample.name),
    "is a safetensors file, which holds weights but no model. For a language model or its adapter, pass the folder "
    "with its config. For the weights alone, use sc.load_weights. Export another model to ONNX",
    (".safetensors",),
)


def _sniff(sample: Sample) -> bool:
    is_config = sample.name == CONFIG and bool(sample.document.keys() & {"model_type", "architectures"})
    return is_config or bool(PART_OF_A_FOLDER.fullmatch(sample.name))


def _is_supported(content: bytes) -> bool:
    """Whether a config is that of a causal language model of a family that secant has."""
    from secant.language.families import FAMILIES, MULTIMODAL

    try:
        config = json.loads(content)
        classes = config.get("architectures") or ["ForCausalLM"]
        is_causal = any(name.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for name in classes)
        return is_causal and config["model_type"] in (*FAMILIES, *MULTIMODAL)
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return False


def _read(file: ModelFile, options: LoadOptions) -> Module:
    from secant.interop.formats.huggingface.reader import read

    return read(file, options)


def _read_adapter(file: ModelFile, _: LoadOptions) -> AdapterFile:
    from secant.interop.formats.huggingface.adapters import read

    return read(file)


def _write(model: Module, path: Path, options: SaveOptions) -> None:
    from secant.interop.formats.huggingface import adapters, writer
    from secant.language.decoder import Decoder

    assert isinstance(model, Decoder)
    (adapters.write if options.adapters_only else writer.write)(model, path)


def _is_decoder(model: Module) -> bool:
    from secant.language.decoder import Decoder

    return isinstance(model, Decoder)


TRANSFORMERS = Format(
    name="transformers folder",
    family="Hugging Face",
    detector=Detector(
        _sniff,
        endings=(),
        folder=(CONFIG, "model*.safetensors*"),
        is_supported=_is_supported,
        gives_way_to=PREFERRED_ENDINGS,
        refusals=(BARE_WEIGHTS,),
    ),
    read=_read,
    writer=Writer(("/",), _is_decoder, _write, ("adapters_only",)),
)
PEFT_ADAPTER = Format(
    name="PEFT adapter",
    family="Hugging Face",
    detector=Detector(lambda sample: "peft_type" in sample.document, (), folder=(ADAPTER_CONFIG, "adapter_model.*")),
    read=_read_adapter,
)
