"""Random bits: Threefry, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3"."""

from secant.base.dtypes import uint32, uint64
from secant.compiler.scalar.forms import form
from secant.compiler.scalar.program import Scalar

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
KEY_PARITY = 0x1BD11BDA

Words = tuple[Scalar, Scalar]


def _words(x: Scalar) -> Words:
    return x.cast(uint32), (x >> 32).cast(uint32)


def _encrypted(key: Words, counter: Words) -> Words:
    schedule = (*key, key[0] ^ key[1] ^ KEY_PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for block in range(1, 6):
        for rotation in ROTATIONS[(block - 1) % 2]:
            a += b
            b = ((b << rotation) | (b >> (32 - rotation))) ^ a
        a, b = a + schedule[block % 3], b + (schedule[(block + 1) % 3] + block)
    return a, b


@form("threefry", [uint64])
def threefry(key: Scalar, counter: Scalar) -> Scalar:
    low, high = _encrypted(_words(key), _words(counter))
    return low.cast(uint64) | (high.cast(uint64) << 32)
