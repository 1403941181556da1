"""The threads that compile kernels while Python generates the next ones. They end when nothing is left to do."""

import threading
from collections.abc import Callable
from contextlib import suppress

from secant.base import system
from secant.base.caching import compiling
from secant.base.config import config

_lock = threading.RLock()  # a signal handler may compile too
_queued: list["Job"] = []
_workers: set[threading.Thread] = set()


class Job:
    """The costliest are taken first, so that the threads finish together. `work` may be run again if it fails."""

    def __init__(self, work: Callable[[], None], cost: int) -> None:
        self._work, self.cost, self._running, self._is_done = work, cost, threading.RLock(), False
        with _lock:
            _queued.append(self)
        _add_worker(limit=config.num_threads - 1)

    def run(self) -> None:
        with self._running:
            if not self._is_done:
                self._work()
                self._is_done = True

    def wait(self) -> None:
        """The caller does the job itself if no thread has begun it. Otherwise another thread gets the caller's core."""
        with _lock:
            is_queued = self in _queued
            if is_queued:
                _queued.remove(self)
        if not is_queued and not self._is_done:
            _add_worker(limit=config.num_threads)
        self.run()


def _add_worker(limit: int) -> None:
    with _lock, suppress(RuntimeError):  # the system refuses a thread
        if _queued and len(_workers) < limit:
            thread = threading.Thread(target=_work_through_queue, name="secant compiler")
            thread.start()
            _workers.add(thread)


def _work_through_queue() -> None:
    while job := _next_job():
        with suppress(Exception):  # it is raised again on the thread that waits for the job
            job.run()


def _next_job() -> Job | None:
    with _lock:
        if not _queued:
            _workers.discard(threading.current_thread())
            return None
        _queued.sort(key=lambda job: job.cost)
        return _queued.pop()


def _before_fork() -> None:
    """A child would inherit the locks that the workers hold."""
    compiling.acquire()  # so that no more are started. The child gets a fresh lock
    for thread in list(_workers):
        thread.join()


system.at_fork(before=_before_fork, after_in_parent=compiling.release)
