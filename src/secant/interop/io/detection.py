"""Telling a file's format, by its content first and by its name second."""

import enum
import json
import mmap
import re
import zipfile
from pathlib import Path

from secant.base.errors import ModelError, UnsupportedError


class Format(enum.StrEnum):
    ONNX = "ONNX"
    GRAPH_DEF = "TensorFlow GraphDef"
    SAVED_MODEL = "TensorFlow SavedModel"
    TFJS_GRAPH = "TF.js graph model"
    TFJS_LAYERS = "TF.js layers model"
    KERAS_HDF5 = "Keras HDF5"
    KERAS_ARCHIVE = "Keras archive"


ZIP_START = b"PK\3\4"
HDF5_START = b"\x89HDF\r\n\x1a\n"
JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*(\"|\}|\Z)")
TOPOLOGY = b'"modelTopology"'
KERAS_CONFIG, KERAS_WEIGHTS = "config.json", "model.weights.h5"

# How a file begins -> its format. Protocol buffers have no magic number, but writers keep the order of fields.
BEGINNINGS = {
    re.escape(HDF5_START): Format.KERAS_HDF5,
    rb"\x08\x01\x12": Format.SAVED_MODEL,  # the schema version 1, then a graph
    rb"\x08[\x02-\x3f][\x12\x1a\x22\x28\x32\x3a\x42]": Format.ONNX,  # the IR version, then another field
    rb"\n[\x80-\xff]{0,4}[\0-\x7f]\n.{2,200}?\x12": Format.GRAPH_DEF,  # a node, its name, then its op
}

# These decide where the content does not, so that the reader says what is wrong with it.
ENDINGS = {
    "saved_model.pb": Format.SAVED_MODEL,
    ".pb": Format.GRAPH_DEF,
    ".onnx": Format.ONNX,
    ".h5": Format.KERAS_HDF5,
    ".hdf5": Format.KERAS_HDF5,
    ".keras": Format.KERAS_ARCHIVE,
}

_NOT_OPENED = ", which secant does not open. "
PYTORCH = f"a PyTorch file or another pickle{_NOT_OPENED}Export the model with torch.onnx.export"
CHECKPOINT = f"part of a TensorFlow checkpoint{_NOT_OPENED}Export a SavedModel"
PACKED = "a compressed file or a tar archive. Unpack it first"

# How a file begins -> what it is
FOREIGN_BEGINNINGS = {
    rb"....TFL3": f"a TensorFlow Lite model{_NOT_OPENED}Use the model that it was converted from",
    rb"....ORTM": f"in ONNX Runtime's own format{_NOT_OPENED}Use the .onnx file that it was made from",
    rb"....\0\0\0\0\{\"": "a safetensors file, which holds weights but no graph. Export the model to ONNX",
    rb"\x80[\x02-\x05]": PYTORCH,
    rb"GGUF": f"a GGUF file{_NOT_OPENED}Use an ONNX export of the model",
    rb"\x93NUMPY": "a NumPy array, not a model",
    rb"\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar": PACKED,
    rb"\s*(node\s*\{|saved_model_schema_version:|meta_graphs\s*\{)": f"a graph as text{_NOT_OPENED}Save it as binary",
}

FOREIGN_ENDINGS = dict.fromkeys((".ckpt", ".index", ".meta"), CHECKPOINT)


def format_of(content: mmap.mmap, path: Path, label: str) -> Format:
    """The format of a file, or an error that says what it is instead."""
    start, name = content[:512], path.name.lower()
    if start.startswith(ZIP_START):
        return Format.KERAS_ARCHIVE  # any other zip has been unpacked
    if JSON_START.match(start) and b"\x12" not in start:  # a GraphDef may begin with a brace too
        return _format_of_json(content, name, label)
    for beginning, what in FOREIGN_BEGINNINGS.items():
        if re.match(beginning, start, re.DOTALL):
            raise UnsupportedError(f"{label} is {what}.")
    if what := FOREIGN_ENDINGS.get(path.suffix.lower(), ""):
        raise UnsupportedError(f"{label} is {what}.")
    by_content = [format for beginning, format in BEGINNINGS.items() if re.match(beginning, start, re.DOTALL)]
    by_name = [format for ending, format in ENDINGS.items() if name.endswith(ending)]
    if not by_content + by_name:
        raise ModelError(f"{label} is damaged, or is no ONNX, TensorFlow, TF.js or Keras model.")
    return (by_content + by_name)[0]


def _format_of_json(content: mmap.mmap, name: str, label: str) -> Format:
    try:
        document = json.loads(content[:])
    except (RecursionError, ValueError) as error:
        raise ModelError(f"{label} is cut off or damaged: its JSON does not parse ({error}).") from error
    topology = document.get("modelTopology")
    if isinstance(topology, dict):
        return Format.TFJS_GRAPH if "node" in topology else Format.TFJS_LAYERS
    if "class_name" in document and name == KERAS_CONFIG:  # unpacked, as Keras keeps a model on Hugging Face
        return Format.KERAS_ARCHIVE
    if "class_name" in document:
        raise ModelError(f"{label} holds the layers of a Keras model, but no weights. Save the model with model.save.")
    raise ModelError(f"{label} is JSON, but not a model: it has no modelTopology. It begins {document!s:.80}")


def is_keras_archive(archive: zipfile.ZipFile) -> bool:
    names = archive.namelist()
    return KERAS_CONFIG in names and any(name.startswith("model.weights.") for name in names)


def refuse_foreign_zip(archive: zipfile.ZipFile, label: str) -> None:
    names = archive.namelist()
    if any(name.endswith("/data.pkl") for name in names):
        raise UnsupportedError(f"{label} is {PYTORCH}.")
    if names and all(name.endswith(".npy") for name in names):
        raise UnsupportedError(f"{label} is a set of NumPy arrays, not a model.")
