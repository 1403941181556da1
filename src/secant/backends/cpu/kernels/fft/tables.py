"""How a length is factorised, and the tables of its transform. Twiddle factors are computed in float64."""

import math

import numpy as np

UNROLLED_RADICES = (8, 4, 2, 3, 5)
LARGEST_PRIME = 127  # a butterfly costs its square
SHORT = 2048  # a longer row is transformed in two steps, which also gives a single row enough lines for every lane
LONGEST_LINE = 8192  # that scratch memory holds
FINE_BITS = 10


def radices_of(length: int) -> list[int] | None:
    """One for each pass. None if the length has a prime factor that is too large."""
    found = []
    for radix in (*UNROLLED_RADICES, *range(7, LARGEST_PRIME + 1, 2)):
        while length % radix == 0:
            found.append(radix)
            length //= radix
    return sorted(found, reverse=True) if length == 1 else None


def steps_of(length: int, longest: int) -> tuple[int, ...] | None:
    """The length itself, or two nearly equal factors of it. None if it cannot be transformed directly."""
    if radices_of(length) is None:
        return None
    if length <= longest:
        return (length,)
    first = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    return (first, length // first) if length // first <= LONGEST_LINE else None


def roots(powers: np.ndarray, length: int) -> np.ndarray:
    """exp(-2πi powers / length). Whole quarter turns are taken out first, so that their roots are exact."""
    quarters, rest = np.divmod(4 * powers + length // 2, length)
    return np.exp(-0.5j * np.pi * ((rest - length // 2) / length)) * np.array([1, -1j, -1, 1j])[quarters % 4]


def input_order(radices: list[int]) -> np.ndarray:
    """For each element, where decimation in time wants it: at its index with the digits reversed."""
    return np.arange(math.prod(radices)).reshape(radices[::-1]).T.ravel()


def twiddles(radices: list[int]) -> np.ndarray:
    """For each pass its radix's roots, and then the factors of each butterfly's inputs but the first."""
    parts, span = [np.ones(0, complex)], 1
    for radix in radices:
        parts += [roots(np.arange(radix), radix), roots(np.outer(range(span), range(1, radix)), span * radix).ravel()]
        span *= radix
    return np.concatenate(parts)


def two_level_roots(length: int) -> np.ndarray:
    """The roots of a power's low bits, and then those of its high bits."""
    return roots(np.concatenate([np.arange(1 << FINE_BITS), np.arange(0, length, 1 << FINE_BITS)]), length)


def lane_roots(steps: np.ndarray, lanes: int, length: int) -> np.ndarray:
    """For each step, the roots of its first multiples: a vector of real parts, and one of imaginary parts."""
    found = roots(np.outer(steps, range(lanes)), length)
    return np.stack([found.real, found.imag], axis=1)
