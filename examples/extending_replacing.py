"""Replacing a built-in gradient and a built-in kernel, and restoring them. Compiled functions follow at once."""

import secant as sc

x = sc.asarray([0.25, 1.75])
slope = sc.jit(sc.grad(lambda x: sc.sum(sc.round(x) ** 2)))
print("rounding has no slope:", slope(x))
with sc.extend.gradient(sc.round, lambda dx, x, y: dx, replace=True):
    print("straight through:     ", slope(x))
print("and none again:       ", slope(x))

wave = sc.jit(lambda x: 2 * sc.sin(x))
small_angles = sc.extend.kernel(sc.sin, lambda x: x, device="cpu", replace=True)
print("sin(x) taken as x:    ", wave(x), sc.extend.registered().extensions)
small_angles.restore()
print(f"the real sine:         {wave(x)[0]:.4f}")
