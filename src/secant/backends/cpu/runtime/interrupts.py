"""How compiled code notices Ctrl-C. The main thread lets Python handle signals a few times a second, between tasks and
within long ones. If a handler raises, every thread drops its work, and the call ends with that exception.

A call stops polling at its first write to state, so that it updates all of the state or none.
"""

from secant.backends.cpu.runtime.launch import error_words
from secant.backends.cpu.runtime.system_calls import nanoseconds, thread_id
from secant.backends.llvm.builder import Function, Module, Pointer, Reg
from secant.base.dtypes import int32, int64

# A call's status, in words. It begins with its error words. What the caller keeps writing is on a cache line apart.
STOPPED, POLL, POLLER, PYTHON_THREAD, HANDLERS = range(2, 7)
LAST_POLL, NEXT_HANDLING, STRIDE = range(16, 19)
STATUS_WORDS = 19

HANDLING_INTERVAL = 200_000_000  # nanoseconds. Taking the GIL from a busy thread costs 5 ms
LONG_STRETCH = 1_000_000  # nanoseconds. If two polls are further apart than this, every step polls again
MOST_STRIDE = 64  # steps between two polls, if they are quick


def poll_function(module: Module) -> Function:
    """`poll(status)` runs Python's signal handlers. It acts only on the status's POLLER, which has released the GIL."""
    fn = module.function("poll", ["ptr"], private=True)
    (status,) = fn.parameters
    with fn.when(thread_id(fn).differs(status[POLLER])):
        fn.leave()
    now, is_first = nanoseconds(fn, coarse=True), status[LAST_POLL].equals(0)
    status[STRIDE] = fn.select(now - status[LAST_POLL] > LONG_STRETCH, 1, status[STRIDE])
    status[LAST_POLL], status[NEXT_HANDLING] = now, fn.select(is_first, now + HANDLING_INTERVAL, status[NEXT_HANDLING])
    with fn.when(now >= status[NEXT_HANDLING], rarely=True):
        status[NEXT_HANDLING], handlers = now + HANDLING_INTERVAL, fn.pointer(status[HANDLERS], int64)
        fn.call("PyEval_RestoreThread", [status[PYTHON_THREAD]])
        handlers.atomic("add", 1)
        has_raised = fn.call("PyErr_CheckSignals", [], int32) < 0
        handlers.atomic("sub", 1)
        fn.call("PyEval_SaveThread", [], int64)
        with fn.when(has_raised):
            status[POLLER] = 0
            (status + STOPPED).publish(1)
    return fn


def poll(status: Pointer) -> None:
    status.fn.call(status.fn.pointer(status[POLL], int64), [status])


def is_stopped(status: Pointer) -> Reg:
    return (status + STOPPED).atomic_load() > 0


def leave_if_interrupted(fn: Function, is_long: Reg) -> None:
    """For a loop in a kernel, one task of which may take seconds. It polls only once the task `is_long`."""
    with fn.when(is_long, rarely=True):
        poll(status := error_words(fn))
        with fn.when(is_stopped(status)):
            fn.leave()
