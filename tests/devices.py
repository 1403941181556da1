"""The devices on which the one suite runs. A missing adapter fails the tests of "webgpu": it never skips them.

"cuda" is a simulated GPU, and slow. So by default only a fixed sample of its cases is run: see `pytest --cuda`.
"""

GPUS = ["webgpu", "cuda"]
DEVICES = ["cpu", "reference", *GPUS]
