"""The threads that compile kernels while Python generates the next ones. They end when nothing is left to do."""

import threading
from collections.abc import Callable
from contextlib import suppress

from secant.base import system
from secant.base.caching import compiling
from secant.base.config import config

STACK_BYTES = 8 << 20  # LLVM's code generator for Arm overflows a stack of 256 KB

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
        if not self._is_done and threading.current_thread() is not threading.main_thread():  # its stack may be small
            with suppress(RuntimeError):  # the system refuses a thread
                _started(self.try_to_run).join()
        self.run()

    def try_to_run(self) -> None:
        with suppress(Exception):  # it is raised again on the thread that waits for the job
            self.run()


def _started(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="secant compiler")
    with _lock:
        users_size = threading.stack_size(STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(users_size)
    return thread


def _add_worker(limit: int) -> None:
    with _lock, suppress(RuntimeError):  # the system refuses a thread
        if _queued and len(_workers) < limit:
            _workers.add(_started(_work_through_queue))


def _work_through_queue() -> None:
    while job := _next_job():
        job.try_to_run()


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
