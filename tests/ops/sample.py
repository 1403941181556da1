"""What a sample is: a call of one op that runs on secant or on the oracle, and a recipe for its arguments."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import secant as sc

# A shape is a string with a letter for each dynamic dimension and a digit for each static one.
SIZES = {"a": 2, "b": 3, "c": 4, "d": 5, "h": 6, "w": 9, "k": 3}
OTHER_SIZES = {"a": 5, "b": 7, "c": 3, "d": 18, "h": 11, "w": 8, "k": 2}

# The dtypes that a sample is tried in. The first gets the most tests.
FLOAT = (sc.float32, sc.float16, sc.bfloat16)
REAL = (*FLOAT, sc.int32)
NUMERIC = (*REAL, sc.complex64)
ORDERED = (*REAL, sc.bool)
ANY = (*NUMERIC, sc.bool)
INTEGER = (sc.int32, sc.uint8, sc.int64)
PLAIN = (sc.float32,)


@dataclass(frozen=True)
class Argument:
    shape: str
    low: float = -3
    high: float = 3
    dtype: Any = None  # if it is not the dtype under test

    def draw(self, rng, sizes, dtype):
        shape = tuple(int(sizes.get(letter, letter)) for letter in self.shape)
        dtype, count = dtype if self.dtype is None else self.dtype, math.prod(shape)
        # One number from each of `count` equal intervals: no two are so close that a finite difference swaps them.
        spread = (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
        numbers = self.low + (self.high - self.low) * spread
        if dtype.kind == "c":
            numbers = numbers + 1j * rng.uniform(0.1, 1, count) * rng.choice([-1, 1], count)
        elif dtype.kind in "iub":
            numbers = np.round(numbers).astype(np.int64) if dtype.kind != "b" else spread > 0.5
        return numbers.astype(dtype).reshape(shape)


@dataclass(frozen=True)
class Sample:
    op: str
    call: Callable[..., Any]  # (secant or the oracle, *arguments) -> a result, or several
    arguments: tuple[Argument, ...]
    dtypes: tuple[Any, ...]
    gives: Any  # the result's dtype, where it does not follow from the arguments'
    traces: int  # how many it takes to serve both SIZES and OTHER_SIZES
    differentiable: bool

    def draw(self, dtype, sizes=SIZES, seed=0):
        rng = np.random.default_rng(zlib.crc32(self.op.encode()) + seed)
        return [argument.draw(rng, sizes, dtype) for argument in self.arguments]

    def dynamic_dims(self, shapes):
        """For `Jitted`: every letter is dynamic. Arguments after the sample's own are left to it."""
        named = [[None if letter.isdigit() else letter for letter in argument.shape] for argument in self.arguments]
        return named + [[None] * len(shape) for shape in shapes[len(named) :]]


def sample(op, *arguments, call=None, dtypes=PLAIN, gives=None, traces=1, differentiable=True, **options):
    """By default the call is `op(*arguments, **options)`. An argument that is just a shape lies between -3 and 3."""
    is_in_nn = hasattr(sc.nn, op) and getattr(sc.nn, op).__module__.startswith("secant.nn")

    def by_name(xp, *operands):
        return getattr(xp.nn if is_in_nn else xp, op)(*operands, **options)

    arguments = tuple(Argument(argument) if isinstance(argument, str) else argument for argument in arguments)
    return Sample(op, call or by_name, arguments, dtypes, gives, traces, differentiable and dtypes[0] == sc.float32)
