"""The primitives behind random numbers, in NumPy."""

import numpy as np

from secant.core.registry import kernels

ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)


@kernels.register(("reference", "threefry"))
def threefry(key: np.ndarray, counter: np.ndarray) -> np.ndarray:
    shape = np.broadcast_shapes(key.shape, counter.shape)
    (k0, k1), (x0, x1) = (np.broadcast_to(x, shape).flatten().view("<u4").reshape(-1, 2).T for x in (key, counter))
    keys = np.stack([k0, k1, k0 ^ k1 ^ 0x1BD11BDA])
    x0, x1 = x0 + k0, x1 + k1
    for step in range(20):
        x0 += x1
        x1 = x0 ^ (x1 << ROTATIONS[step % 8]) ^ (x1 >> (32 - ROTATIONS[step % 8]))
        if step % 4 == 3:
            injection = step // 4 + 1
            x0 += keys[injection % 3]
            x1 += keys[(injection + 1) % 3] + injection
    return np.stack([x0, x1], axis=-1).view("<u8").reshape(shape)
