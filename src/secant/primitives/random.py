"""The primitives behind random numbers. They are pure functions of a key and a counter, and hold no state."""

from secant.base.dtypes import uint64
from secant.primitives.elementwise import Elementwise

# threefry(key, counter) is Threefry-2x32 with 20 rounds. A uint64 holds a pair of words, the first in its low half.
threefry = Elementwise("threefry", frozenset({uint64}))
