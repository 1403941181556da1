"""Reading ahead in threads, while the caller works on what came before."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def read_ahead(read: Callable[[Any], Any], items: Iterable[Any], workers: int) -> Iterator[Any]:
    """`map(read, items)`, with one result in hand and one under way for each worker. An error comes at its item."""
    items, pool = iter(items), ThreadPoolExecutor(workers, "secant loader")
    try:
        pending = deque(pool.submit(read, item) for item in itertools.islice(items, workers))
        while pending:
            pending.extend(pool.submit(read, item) for item in itertools.islice(items, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
