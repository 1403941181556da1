"""Counting what is asked of the GPU. It is always counted, so looking changes nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from secant.core.observing import gpu_counts


@dataclass
class Traffic:
    """What `gpu_traffic` counted.

    dispatches: kernels that were submitted
    submits:    batches of them
    uploads:    tensors that went to the device, in `uploaded_bytes`
    downloads:  times that Python waited for values to come back, in `downloaded_bytes`
    """

    dispatches: int = 0
    submits: int = 0
    uploads: int = 0
    uploaded_bytes: int = 0
    downloads: int = 0
    downloaded_bytes: int = 0


@contextmanager
def gpu_traffic() -> Iterator[Traffic]:
    """Count the dispatches, submits and transfers of all threads. The counts are filled in when the block ends.

    Dispatches count when they are submitted, so read the result or call `sc.synchronize` inside the block.

    >>> x = sc.ones(5000, device="webgpu")
    >>> sc.synchronize("webgpu")
    >>> with sc.debug.gpu_traffic() as traffic:
    ...     y = np.asarray(sc.exp(x) + x)
    >>> traffic.dispatches, traffic.submits, traffic.uploads, traffic.downloads
    (2, 1, 0, 1)
    """
    traffic, before = Traffic(), gpu_counts.copy()
    try:
        yield traffic
    finally:
        vars(traffic).update(gpu_counts - before)
