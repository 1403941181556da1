"""What the shared parts of the compiler need to know about a target."""

from typing import NamedTuple

from secant.base.dtypes import ALL, DType


class Capabilities(NamedTuple):
    dtypes: frozenset[DType] = ALL  # those that its kernels compute in
    passes_scalars_by_value: bool = False  # a constant of one element is a kernel argument, and needs no memory
    places_parts: bool = False  # a kernel may write straight into its part of a concat or a pad
