"""Inputs to try a model on: real ones from files, and made-up ones for the rest."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from secant.base import dtypes
from secant.base.errors import ArgumentError
from secant.interop.graph.source import Contained
from secant.transforms.spec import Spec

INNER_SIZE = 64  # for a dynamic length, height or width. Most networks can halve it five times
MOST_DIGITS = 12  # of a size
MOST_ELEMENTS = 2**30  # of a made-up input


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
    dims = {size: 1 if size in leading else INNER_SIZE for shape in shapes for size in shape if isinstance(size, str)}
    if unknown := [name for name in chosen if name not in dims]:
        raise ArgumentError(f"the model has no dynamic dimension {unknown[0]!r}. It has {', '.join(dims) or 'none'}.")
    pairs = [pair for name in given.keys() & specs.keys() for pair in zip(specs[name].shape or (), given[name].shape)]
    real = {name: size for name, size in pairs if isinstance(name, str)}
    if clashing := [name for name in chosen if real.get(name, chosen[name]) != chosen[name]]:
        raise ArgumentError(f"--size cannot set {clashing[0]!r}, which is {real[clashing[0]]} in a given input.")
    return dims | chosen | real


def _made_up(name: str, spec: Spec, dims: Mapping[str, int]) -> np.ndarray:
    """Floats from 0 to 1, and ones for the rest, which suit an index, a count and a mask alike."""
    if isinstance(spec, Contained):
        raise ArgumentError(f"the input {name!r} is a {spec.containers[0]}, which only sc.load's model can be given.")
    if spec.shape is None:
        raise ArgumentError(f"the input {name!r} declares no shape to make up. Pass --input {name}=FILE.npy.")
    shape = [dims[size] if isinstance(size, str) else size for size in spec.shape]
    if math.prod(size or 1 for size in shape) > MOST_ELEMENTS:
        raise ArgumentError(f"the input {name!r} would have the shape {tuple(shape)}, which is too large to make up.")
    if spec.dtype in dtypes.FLOATS:
        return np.asarray(np.random.default_rng(0).random(shape, np.float32), spec.dtype)
    return np.full(shape, "text") if spec.dtype.kind == "U" else np.ones(shape, spec.dtype)
