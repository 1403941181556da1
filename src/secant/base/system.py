"""What differs between Linux, macOS and Windows. Generated code has its own counterpart, in `system_calls.py`."""

import ctypes
import errno
import functools
import mmap
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

NAME = sys.platform  # "linux", "darwin" or "win32"
IS_WINDOWS = NAME == "win32"

# Windows has access lists instead of permission bits. Of all modes, Python turns only 0o700 into such a list.
HAS_PERMISSION_BITS = not IS_WINDOWS
PRIVATE_FOLDER_MODE = 0o700 if IS_WINDOWS else 0o755


@functools.cache
def c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if IS_WINDOWS else None)


def anonymous_memory(size: int) -> mmap.mmap:
    """Fresh pages, which a forked child does not share."""
    return mmap.mmap(-1, size) if IS_WINDOWS else mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on systems that can fork."""
    if not IS_WINDOWS:
        os.register_at_fork(**hooks)


def is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can write a file. Windows's access lists are not read."""
    if not HAS_PERMISSION_BITS:
        return True
    return status.st_uid in (os.geteuid(), 0) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def changed_at(status: os.stat_result) -> int:
    """When a file last changed, in nanoseconds. A writer can restore the mtime, but not Unix's ctime."""
    return max(status.st_mtime_ns, status.st_ctime_ns) if IS_WINDOWS else status.st_ctime_ns


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, and leave no file behind."""
    import filelock

    if IS_WINDOWS:  # a folder cannot be locked there, but a lock file can safely be removed
        folder.stat()  # filelock would create a missing folder
        with filelock.FileLock(folder / ".secant.lock"):
            yield
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        filelock.lock_descriptor(handle)
        yield
    finally:
        os.close(handle)


def has_unread_output(stream: int) -> bool:
    """Whether this is a pipe whose reader is behind. Windows does not tell the writer."""
    if IS_WINDOWS or not stat.S_ISFIFO(os.fstat(stream).st_mode):
        return False
    import fcntl
    import termios

    return any(fcntl.ioctl(stream, termios.FIONREAD, bytes(4)))


def is_closed_pipe(error: BaseException) -> bool:
    """Whether a write failed because its reader has left. Windows calls that an invalid argument."""
    if IS_WINDOWS and isinstance(error, OSError):
        return error.errno in (errno.EPIPE, errno.EINVAL) and error.filename is None
    return isinstance(error, BrokenPipeError)


def allowed_cpus(process: int = 0) -> set[int]:
    """The logical CPUs in a process's affinity mask. 0 is this process."""
    if IS_WINDOWS:
        import psutil

        return set(psutil.Process(process or None).cpu_affinity())
    return os.sched_getaffinity(process) if NAME == "linux" else set(range(os.cpu_count() or 1))


def performance_cores() -> int:
    """Of the whole machine, on macOS and Windows. Linux describes each CPU, which `cores.py` reads."""
    if NAME == "darwin":
        count, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
        name = b"hw.perflevel0.physicalcpu"
        if c_library().sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, ctypes.c_size_t(0)) == 0:
            return count.value
    import psutil

    logical = psutil.cpu_count() or 1
    physical = psutil.cpu_count(logical=False) or logical
    # Where only some cores run two threads, those are the performance cores.
    return logical - physical if physical < logical < 2 * physical else physical
