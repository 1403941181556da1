"""The devices on which the one suite runs. A missing adapter fails the tests of "webgpu": it never skips them."""

DEVICES = ["cpu", "reference", "webgpu"]
