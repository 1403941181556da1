"""Which Modules are in training mode while `fit` runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from secant.interop.model.model import Model
from secant.nn.module import Module


def _modules(model: Module) -> list[Module]:
    return list(model.named_modules().values())


@contextmanager
def for_training(model: Module) -> Iterator[None]:
    """Switch a model in evaluation mode to training, except its loaded parts. One in training mode is left as it is."""
    modules = _modules(model)
    loaded = {id(part) for module in modules if isinstance(module, Model) for part in _modules(module)}
    with _modes(modules, [part.training or not (model.training or id(part) in loaded) for part in modules]):
        yield


@contextmanager
def for_validation(model: Module) -> Iterator[None]:
    modules = _modules(model)
    with _modes(modules, [False] * len(modules)):
        yield


@contextmanager
def _modes(modules: Sequence[Module], modes: Sequence[bool]) -> Iterator[None]:
    # Every mode is set, changed or not: a Module that gained the attribute later would have its step compiled again.
    before = [module.training for module in modules]
    try:
        for module, mode in zip(modules, modes):
            module.training = mode
        yield
    finally:
        for module, mode in zip(modules, before):
            module.training = mode
