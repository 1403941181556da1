"""Opening the model that a command names."""

from secant.base.errors import UnsupportedError
from secant.interop import Model, load
from secant.nn.module import Module


def load_model(path: str, device: str, values: list[str] | None = None, signature: str | None = None) -> Model:
    return with_graph(load(path, device=device, outputs=values, signature=signature), path)


def with_graph(model: Module, path: str) -> Model:
    if not isinstance(model, Model):
        raise no_graph(path)
    return model


def no_graph(path: str) -> UnsupportedError:
    return UnsupportedError(f"{path} holds no graph of ops, which this command needs. Open it with sc.load.")
