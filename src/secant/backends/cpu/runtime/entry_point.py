"""The native runtime: the entry point that walks a schedule. It is generated, like kernels.

`run(table, *arrays)` is a built-in Python function. The arrays are the bases in which buffers lie, and the table is

    its length, whether to release the GIL, whether any launch has several tasks, where the first write to state is,
    then for each step its length and

    a launch       its tasks, its kernel's address, its words
    a host step    HOST_STEP, a Python function, its words
    a jump         JUMP, where to, and if it is conditional the buffer and the offset of a bool

A worker keeps a workspace for its kernels' scratch memory, and a caller borrows one from a list that the GIL guards.
"""

import ctypes
import functools
from collections.abc import Callable

from secant.backends.cpu.runtime import interrupts
from secant.backends.cpu.runtime.interrupts import POLLER, PYTHON_THREAD, STRIDE, is_stopped
from secant.backends.cpu.runtime.launch import ERROR_BASE, MOST_ROWS
from secant.backends.cpu.runtime.linker import Library
from secant.backends.cpu.runtime.steps import HOST_STEP, JUMP, LENGTH, OPERANDS, TARGET, TASKS
from secant.backends.cpu.runtime.system_calls import addresses_in
from secant.backends.cpu.runtime.thread_pool import (
    IDLE_WORKSPACE,
    IN_HANDLER,
    MAIN_THREAD,
    POOL_LOCK,
    THREADS,
    acquire_pool,
    drain_function,
    new_state,
    new_workspace,
    share_out,
    start_workers,
    worker_function,
)
from secant.backends.llvm.builder import Function, Module, Pointer, Reg, Variable
from secant.backends.llvm.targets import runnable_targets
from secant.base.dtypes import bool_, int64

HEADER_WORDS = 4
IS_LONG, IS_PARALLEL, COMMIT = 1, 2, 3  # in the header
ARRAY_DATA = 2  # the word of a NumPy array that points to its elements, fixed by NumPy's ABI
METH_FASTCALL = 0x80
PYTHON_FUNCTIONS = (
    *("PyErr_CheckSignals", "PyErr_NoMemory", "PyObject_CallOneArg", "Py_DecRef"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong", "PyBytes_FromStringAndSize"),
    *("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock", "PyThread_start_new_thread"),
    *("PyThread_acquire_lock_timed", "PyThread_get_thread_ident"),
)


def _entry(module: Module, drain: Function, worker: Function, poll: Function) -> None:
    """Gives False, or if a check failed the bytes of two words: the launch's offset and the offending number."""
    fn = module.function("run", ["ptr", "ptr", "i64"], returns="i64")
    own, objects, count = fn.parameters
    bases = Pointer(fn, fn.define(f"alloca i64, {count + MOST_ROWS}"), int64) + MOST_ROWS
    with fn.loop(0, count) as i:
        bases[i] = fn.pointer(objects[i], int64)[ARRAY_DATA]
    state, table = fn.pointer(own[ARRAY_DATA], int64), fn.pointer(bases[0], int64)
    status = fn.scratch(int64, interrupts.STATUS_WORDS)
    for word in (0, 1, interrupts.STOPPED, POLLER, interrupts.LAST_POLL, interrupts.NEXT_HANDLING):
        status[word] = 0
    bases[ERROR_BASE], status[STRIDE] = fn.address(status), 1
    status[interrupts.POLL] = fn.address(Pointer(fn, f"@{poll.name}", int64))
    status[interrupts.HANDLERS] = fn.address(state + IN_HANDLER)
    is_long, is_parallel = table[IS_LONG] > 0, (table[IS_PARALLEL] > 0) & (state[THREADS] > 1)
    has_pool, borrowed = Variable(fn.constant(False, bool_)), Variable(fn.index(0))

    def workspace() -> Pointer:
        """Idle workspaces form a linked list through their first words."""
        return fn.pointer(borrowed.value, int64)

    def leave_python() -> None:
        borrowed.value = state[IDLE_WORKSPACE]
        with fn.when(borrowed.value.equals(0), rarely=True):
            borrowed.value = new_workspace(fn)
            with fn.when(borrowed.value.equals(0)):
                fn.leave(fn.call("PyErr_NoMemory", [], int64))
            workspace()[0] = 0
        state[IDLE_WORKSPACE] = workspace()[0]
        with fn.when(is_parallel):
            start_workers(fn, worker, state)
        with fn.when(is_long):
            status[PYTHON_THREAD], status[POLLER] = fn.call("PyEval_SaveThread", [], int64), state[MAIN_THREAD]
        with fn.when(is_parallel):
            has_pool.value = acquire_pool(fn, state, status)

    def enter_python() -> None:
        with fn.when(has_pool.value):
            fn.call("PyThread_release_lock", [state[POOL_LOCK]])
        with fn.when(is_long):
            fn.call("PyEval_RestoreThread", [status[PYTHON_THREAD]])
        workspace()[0], state[IDLE_WORKSPACE] = state[IDLE_WORKSPACE], borrowed.value

    leave_python()
    place, until_poll = Variable(fn.index(HEADER_WORDS)), Variable(fn.select(is_long, 1, table[LENGTH]))
    with fn.repeat_while(lambda: (place.value < table[LENGTH]) & ~is_stopped(status)):
        start = place.value
        step = table + start
        tasks, place.value = step[TASKS], start + step[LENGTH]
        with fn.when(start.equals(table[COMMIT]), rarely=True):
            status[POLLER] = 0
        with fn.when(tasks.equals(1)):
            fn.call(fn.pointer(step[TARGET], int64), [step + OPERANDS, bases, 0, workspace()])
        with fn.when(tasks > 1):
            with fn.when(has_pool.value):
                share_out(fn, drain, state, step, bases, workspace())
            with fn.when(~has_pool.value), fn.loop(0, tasks) as task, fn.when(~is_stopped(status)):
                fn.call(fn.pointer(step[TARGET], int64), [step + OPERANDS, bases, task, workspace()])
                fn.call(poll, [status])
        with fn.when(status[0] > 0, rarely=True), fn.when(~is_stopped(status)):
            enter_python()
            status[0] = start
            fn.leave(_two_words_as_bytes(fn, status))
        with fn.when(tasks.equals(JUMP)):
            _jump(fn, step, bases, place)
        with fn.when(tasks.equals(HOST_STEP), rarely=True):
            enter_python()
            _call_python(fn, step, bases)
            leave_python()
        until_poll.value -= 1
        with fn.when(until_poll.value.equals(0), rarely=True):
            status[STRIDE] = fn.min(2 * status[STRIDE], interrupts.MOST_STRIDE)
            fn.call(poll, [status])
            until_poll.value = status[STRIDE]
    enter_python()
    with fn.when(is_stopped(status), rarely=True):
        fn.leave(fn.index(0))
    fn.leave(fn.call("PyBool_FromLong", [0], int64))


def _jump(fn: Function, step: Pointer, bases: Pointer, place: Variable) -> None:
    stays = Variable(fn.constant(False, bool_))
    with fn.when(step[LENGTH] > OPERANDS):
        flag = fn.pointer(bases[step[OPERANDS]] + step[OPERANDS + 1], bool_)
        stays.value = flag[step[OPERANDS + 2]]
    place.value = fn.select(stays.value, place.value, step[TARGET])


def _call_python(fn: Function, step: Pointer, bases: Pointer) -> None:
    """Run a host step. An exception ends the call."""
    addresses = fn.scratch(int64, 2)
    addresses[0], addresses[1] = fn.address(step + OPERANDS), fn.address(bases)
    argument = _two_words_as_bytes(fn, addresses)
    result = fn.call("PyObject_CallOneArg", [step[TARGET], argument], int64)
    fn.call("Py_DecRef", [argument])
    fn.call("Py_DecRef", [result])
    with fn.when(result.equals(0)):
        fn.leave(result)


def _two_words_as_bytes(fn: Function, words: Pointer) -> Reg:
    return fn.call("PyBytes_FromStringAndSize", [words, 2 * int64.itemsize], int64)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def generate_runtime(module: Module) -> Module:
    drain = drain_function(module)
    _entry(module, drain, worker_function(module, drain), interrupts.poll_function(module))
    return module


@functools.cache
def runtime_library() -> Library:
    imports = addresses_in(ctypes.pythonapi, PYTHON_FUNCTIONS)
    return Library(generate_runtime(Module(runnable_targets()["host"])), ["run"], imports)


@functools.cache
def entry_point() -> Callable[..., bytes | bool]:
    python, library = ctypes.pythonapi, runtime_library()
    definition = _MethodDefinition(b"run", library.addresses["run"], METH_FASTCALL, None)
    state = new_state()
    python.Py_IncRef(ctypes.py_object((library, definition, state)))  # workers outlive the interpreter
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new_function(("PyCFunction_NewEx", python))(ctypes.addressof(definition), state, None)
