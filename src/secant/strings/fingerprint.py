"""FarmHash's Fingerprint64 (Geoff Pike, 2014), which TensorFlow buckets strings with.

Python's integers do not wrap, so a word is cut to 64 bits before its high bits can move down.
"""

import struct

MASK = 2**64 - 1
K0, K1, K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def fingerprint64(data: bytes) -> int:
    size = len(data)
    return (_of_short(data) if size <= 16 else _of_medium(data) if size <= 64 else _of_long(data)) & MASK


def _rotated(word: int, by: int) -> int:
    word &= MASK
    return word >> by | word << (64 - by)


def _folded(word: int) -> int:
    word &= MASK
    return word ^ word >> 47


def _mixed(first: int, second: int, factor: int) -> int:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}Q", data)


def _of_short(data: bytes) -> int:
    size, factor = len(data), K2 + 2 * len(data)
    if size >= 8:
        head, tail = _words(data[:8] + data[-8:])
        head += K2
        return _mixed(_rotated(tail, 37) * factor + head, (_rotated(head, 25) + tail) * factor, factor)
    if size >= 4:
        head, tail = struct.unpack("<2I", data[:4] + data[-4:])
        return _mixed(size + 8 * head, tail, factor)
    if size:
        return _folded((data[0] + 256 * data[size // 2]) * K2 ^ (size + 4 * data[-1]) * K0) * K2
    return K2


def _of_medium(data: bytes) -> int:
    factor = K2 + 2 * len(data)

    def round_of(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
        total = _rotated(a + b, 43) + _rotated(c, 30) + d
        return total, _mixed(total, a + _rotated(b + salt, 18) + c, factor)

    first, second, before_last, last = _words(data[:16] + data[-16:])
    first *= K1 if len(data) <= 32 else K2
    total, result = round_of(first, second, last * factor, before_last * K2, K2)
    if len(data) <= 32:
        return result
    a, b, c, d = _words(data[16:32] + data[-32:-16])
    return round_of(a * factor, b, (total + c) * factor, (result + d) * factor, first)[1]


def _stirred(words: tuple[int, ...], first: int, second: int) -> tuple[int, int]:
    """Four words and two seeds, as two words."""
    first += words[0]
    total = first + words[1] + words[2]
    return total + words[3], _rotated(second + first + words[3], 21) + _rotated(total, 44) + first


def _absorbed(state: list[int], block: bytes, factor: int, weight: int) -> list[int]:
    """The seven words of state after a block of 64 bytes."""
    (x, y, z, v0, v1, w0, w1), words = state, _words(block)
    x = _rotated(x + y + v0 + words[1], 37) * factor ^ w1 * weight
    y = _rotated(y + v1 + words[6], 42) * factor + v0 * weight + words[5]
    z = _rotated(z + w0, 33) * factor
    halves = (*_stirred(words[:4], v1 * factor, x + w0), *_stirred(words[4:], z + w1, y + words[2]))
    return [word & MASK for word in (z, y, x, *halves)]


def _of_long(data: bytes) -> int:
    seed = 81
    y = seed * K1 + 113
    state = [seed * K2 + _words(data[:8])[0], y, _folded(y * K2 + 113) * K2, 0, 0, 0, 0]
    blocks, left = divmod(len(data) - 1, 64)
    for start in range(0, 64 * blocks, 64):
        state = _absorbed(state, data[start : start + 64], K1, 1)
    # The last block ends with the data, so it may overlap the one before.
    x, y, z, v0, v1, w0, w1 = state
    factor, w0 = K1 + 2 * (z & 0xFF), w0 + left
    x, y, z, v0, v1, w0, w1 = _absorbed([x, y, z, v0 + w0, v1, v0 + 2 * w0, w1], data[-64:], factor, 9)
    return _mixed(_mixed(v0, w0, factor) + _folded(y) * K0 + z, _mixed(v1, w1, factor) + x, factor)
