"""The small files that lie beside a model, such as its configs and its tokenizer."""

from secant.base.errors import MissingFileError, ModelError
from secant.base.json_files import parsed_object
from secant.interop.io.files import ModelFile, refuse_impostor

LARGEST_SMALL_FILE = 256 << 20


def sibling(file: ModelFile, name: str) -> str:
    """The label of a file beside this one."""
    return f"{file.label.removesuffix(file.path.name).removesuffix('config.json').rstrip('/') or '.'}/{name}"


def optional_file(file: ModelFile, name: str) -> bytes | None:
    try:
        path = file.beside(name)
        if path.stat().st_size > LARGEST_SMALL_FILE:
            raise ModelError(f"{sibling(file, name)} is damaged: it is over {LARGEST_SMALL_FILE >> 20} MB.")
        content = path.read_bytes()
    except MissingFileError:
        return None
    except PermissionError as error:
        raise ModelError(f"{sibling(file, name)} cannot be read: {error.strerror}.") from error
    return content


def json_object(content: bytes, label: str) -> dict[str, object]:
    refuse_impostor(content[:256], label)
    return parsed_object(content, label)
