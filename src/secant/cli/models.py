"""Opening the model that a command names."""

from secant.base.errors import UnsupportedError
from secant.interop import Model, load
from secant.interop.formats.record import LoadOptions
from secant.interop.graph.source import SourceGraph
from secant.interop.loading import read


def load_model(path: str, device: str, values: list[str] | None = None, signature: str | None = None) -> Model:
    model = load(path, device=device, outputs=values, signature=signature)
    if not isinstance(model, Model):
        raise _no_graph(path)
    return model


def read_graph(path: str, signature: str | None) -> tuple[str, SourceGraph]:
    """The name of the model's format, and its graph, even if secant cannot run that."""
    format, graph = read(path, LoadOptions(signature=signature))
    if not isinstance(graph, SourceGraph):
        raise _no_graph(path)
    return format.name, graph


def _no_graph(path: str) -> UnsupportedError:
    return UnsupportedError(f"{path} holds no graph of ops, which this command needs. Open it with sc.load.")
