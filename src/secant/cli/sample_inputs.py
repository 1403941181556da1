"""Inputs to try a model on: real ones from files, and made-up ones for the rest."""

from collections.abc import Mapping, Sequence

import numpy as np

from secant.base.errors import ArgumentError
from secant.interop.graph.source import Contained
from secant.interop.model.made_up_inputs import made_up
from secant.transforms.precompiling import TYPICAL_LENGTH, shape_at
from secant.transforms.spec import Spec

MOST_DIGITS = 12  # of a size


def completed(
    specs: Mapping[str, Spec], given: Mapping[str, np.ndarray], chosen: dict[str, int]
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Every input, and the value of each dynamic dimension."""
    dims = _dynamic_dims(specs, given, chosen)
    return {**given, **{name: _made_up(name, spec, dims) for name, spec in specs.items() if name not in given}}, dims


def advice(dims: Mapping[str, int]) -> str:
    """For when a model fails on made-up inputs."""
    listed = "".join(f" --size {name}={size}" for name, size in dims.items())
    ways = f"Try other sizes than{listed}, or pass" if dims else "Pass"
    return f"The inputs were made up. {ways} real ones with --input."


def parsed_sizes(arguments: Sequence[str]) -> dict[str, int]:
    return dict(map(_parsed_size, arguments))


def _parsed_size(argument: str) -> tuple[str, int]:
    name, _, size = argument.rpartition("=")
    if not name or not size.isdecimal() or len(size) > MOST_DIGITS:
        raise ArgumentError(f"--size takes a name and a count, such as batch=8, not {argument!r}.")
    return name, int(size)


def _dynamic_dims(specs: Mapping[str, Spec], given: Mapping[str, np.ndarray], chosen: dict[str, int]) -> dict[str, int]:
    """The size of each dynamic dimension: a real input's, or the chosen one, or else a default (1 for a batch)."""
    shapes = [spec.shape for spec in specs.values() if spec.shape]
    leading = {shape[0] for shape in shapes}
    dims = {
        size: 1 if size in leading else TYPICAL_LENGTH for shape in shapes for size in shape if isinstance(size, str)
    }
    if unknown := [name for name in chosen if name not in dims]:
        raise ArgumentError(f"the model has no dynamic dimension {unknown[0]!r}. It has {', '.join(dims) or 'none'}.")
    pairs = [pair for name in given.keys() & specs.keys() for pair in zip(specs[name].shape or (), given[name].shape)]
    real = {name: size for name, size in pairs if isinstance(name, str)}
    if clashing := [name for name in chosen if real.get(name, chosen[name]) != chosen[name]]:
        raise ArgumentError(f"--size cannot set {clashing[0]!r}, which is {real[clashing[0]]} in a given input.")
    return dims | chosen | real


def _made_up(name: str, spec: Spec, dims: Mapping[str, int]) -> np.ndarray:
    if isinstance(spec, Contained):
        raise ArgumentError(f"the input {name!r} is a {spec.containers[0]}, which only sc.load's model can be given.")
    if spec.shape is None:
        raise ArgumentError(f"the input {name!r} declares no shape to make up. Pass --input {name}=FILE.npy.")
    return made_up(name, shape_at(spec, dims), spec.dtype)
