"""Families of kernels. Each is compared with the CPU before a GPU first uses it, and is left out if it differs."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from secant.backends.gpu.target import Launcher, Target
from secant.core.value import Value


class Example(NamedTuple):
    function: Callable[..., Value | Sequence[Value]]
    arrays: Sequence[np.ndarray]
    tolerance: float = 1e-5  # as a share of a result's largest magnitude. Integers must be exact


class Family(NamedTuple):
    name: str
    examples: Callable[[], Sequence[Example]]  # small, yet large enough to reach each of its kernels
    # A driver's own family: for a portable launcher, `run(otherwise, dispatches, *arguments)`. It leaves what it does
    # not handle to `otherwise(dispatches, *arguments)`.
    replaces: Mapping[Launcher, Callable[..., None]] = {}
    modules: tuple[str, ...] = ()  # a portable family: where its kernels are. If it fails, the CPU does their work


def with_families(target: Target, families: Iterable[Family]) -> Target:
    """A later family is asked first."""
    launchers = dict(target.own_launchers)
    for family in families:
        for portable, run in family.replaces.items():
            launchers[portable] = functools.partial(run, launchers.get(portable, portable))
    return target._replace(own_launchers=launchers)
