"""The primitives behind random numbers. They are pure functions of a key and a counter, and hold no state."""

from secant.base.dtypes import float32, float64, uint64
from secant.core.value import ArrayType
from secant.primitives.elementwise import Elementwise
from secant.primitives.rules import broadcast_shapes, common_dtype

# threefry(key, counter) is Threefry-2x32 with 20 rounds. A uint64 holds a pair of words, the first in its low half.
threefry = Elementwise("threefry", frozenset({uint64}))


class Variate(Elementwise):
    """A number that is drawn by rejection, from a uint64 key for each element and then the parameters.

    Attempt i takes its uniform numbers from the key's counters 4i, 4i + 1, … A parameter out of range gives NaN.
    """

    def _type(self, *types: ArrayType) -> ArrayType:
        common_dtype(types[:1], frozenset({uint64}))
        return ArrayType(broadcast_shapes(*(type.shape for type in types)), common_dtype(types[1:], self.accepts))


gamma_variate = Variate("gamma_variate", frozenset({float32, float64}))  # (key, a), for 1 ≤ a < ∞
poisson_variate = Variate("poisson_variate", frozenset({float64}))  # (key, mean), for 0 ≤ mean ≤ 10¹²
binomial_variate = Variate("binomial_variate", frozenset({float64}))  # (key, n, p), for 0 ≤ n ≤ 10¹² and 0 ≤ p ≤ ½

LARGEST_COUNT = 10**12  # past it, rounding in the log of a probability would decide what is accepted
SEARCHED_BELOW = 10  # a count with a smaller mean is found by adding up probabilities
