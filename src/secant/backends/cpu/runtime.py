"""The native runtime: the entry point that walks a schedule. It is generated, like kernels.

`run(table, *arrays)` is a built-in Python function. The arrays are the bases in which buffers lie, and the table is

    its length, whether to release the GIL, whether any launch has several tasks, then for each step its length and

    a launch       its tasks, its kernel's address, its words
    a host step    HOST_STEP, a Python function, its words
    a jump         JUMP, where to, and if it is conditional the buffer and the offset of a bool

A worker keeps a workspace for its kernels' scratch memory, and a caller borrows one from a list that the GIL guards.
"""

import ctypes
import functools
from collections.abc import Callable

from secant.backends.cpu.builder import Function, Module, Pointer, Reg, Variable
from secant.backends.cpu.launch import ERROR_BASE
from secant.backends.cpu.linker import Library
from secant.backends.cpu.steps import HOST_STEP, JUMP, LENGTH, OPERANDS, TARGET, TASKS
from secant.backends.cpu.targets import runnable_targets
from secant.backends.cpu.thread_pool import (
    IDLE_WORKSPACE,
    THREADS,
    TURN,
    acquire,
    drain_function,
    new_state,
    new_workspace,
    share_out,
    start_workers,
    worker_function,
)
from secant.base.dtypes import bool_, int32, int64

HEADER_WORDS = 3
IS_LONG, IS_PARALLEL = 1, 2  # in the header
JUMPS_BETWEEN_SIGNALS = 1 << 16
PARALLEL_JUMP_WEIGHT = 1 << 10  # turns of a loop that is worth threads are long
ARRAY_DATA = 2  # the word of a NumPy array that points to its elements, fixed by NumPy's ABI
METH_FASTCALL = 0x80
PYTHON_FUNCTIONS = (
    *("PyErr_CheckSignals", "PyErr_NoMemory", "PyObject_CallOneArg", "Py_DecRef"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong", "PyBytes_FromStringAndSize"),
    *("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock", "PyThread_start_new_thread"),
)


def _entry(module: Module, drain: Function, worker: Function) -> None:
    """Gives False, or if a check failed the bytes of two words: the launch's place and the offending number."""
    fn = module.function("run", ["ptr", "ptr", "i64"], returns="i64")
    own, objects, count = fn.parameters
    bases = Pointer(fn, fn.define(f"alloca i64, {count}"), int64)
    with fn.loop(0, count) as i:
        bases[i] = fn.pointer(objects[i], int64)[ARRAY_DATA]
    state, table, error = fn.pointer(own[ARRAY_DATA], int64), fn.pointer(bases[0], int64), fn.scratch(int64, 2)
    bases[ERROR_BASE], error[0] = fn.address(error), 0
    is_long, is_parallel = table[IS_LONG] > 0, (table[IS_PARALLEL] > 0) & (state[THREADS] > 1)
    python_thread, borrowed = Variable(fn.index(0)), Variable(fn.index(0))

    def workspace() -> Pointer:
        """While it is idle, its first word leads to the next idle one."""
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
            python_thread.value = fn.call("PyEval_SaveThread", [], int64)
        with fn.when(is_parallel):
            acquire(fn, state[TURN])

    def enter_python() -> None:
        with fn.when(is_parallel):
            fn.call("PyThread_release_lock", [state[TURN]])
        with fn.when(is_long):
            fn.call("PyEval_RestoreThread", [python_thread.value])
        workspace()[0], state[IDLE_WORKSPACE] = state[IDLE_WORKSPACE], borrowed.value

    leave_python()
    place, jumps = Variable(fn.index(HEADER_WORDS)), Variable(fn.index(0))
    with fn.repeat_while(lambda: place.value < table[LENGTH]):
        start = place.value
        step = table + start
        tasks, place.value = step[TASKS], start + step[LENGTH]
        is_shared = is_parallel & (tasks > 1)
        with fn.when(is_shared):
            share_out(fn, drain, state, step, bases, workspace())
        with fn.when(~is_shared), fn.loop(0, tasks) as task:
            fn.call(fn.pointer(step[TARGET], int64), [step + OPERANDS, bases, task, workspace()])
        with fn.when(error[0] > 0, rarely=True):
            enter_python()
            error[0] = start
            fn.leave(_two_words_as_bytes(fn, error))
        with fn.when(tasks.equals(JUMP)):
            _jump(fn, step, bases, place)
            jumps.value += fn.select(table[IS_PARALLEL] > 0, PARALLEL_JUMP_WEIGHT, 1)
        with fn.when(tasks.equals(HOST_STEP) | (jumps.value >= JUMPS_BETWEEN_SIGNALS), rarely=True):
            enter_python()
            _call_python(fn, step, bases)
            jumps.value = 0
            leave_python()
    enter_python()
    fn.leave(fn.call("PyBool_FromLong", [0], int64))


def _jump(fn: Function, step: Pointer, bases: Pointer, place: Variable) -> None:
    stays = Variable(fn.constant(False, bool_))
    with fn.when(step[LENGTH] > OPERANDS):
        flag = fn.pointer(bases[step[OPERANDS]] + step[OPERANDS + 1], bool_)
        stays.value = flag[step[OPERANDS + 2]]
    place.value = fn.select(stays.value, place.value, step[TARGET])


def _call_python(fn: Function, step: Pointer, bases: Pointer) -> None:
    """Let Python handle signals, so that Ctrl-C ends a loop, and run a host step. An exception ends the call."""
    with fn.when(fn.call("PyErr_CheckSignals", [], int32) < 0):
        fn.leave(fn.index(0))
    with fn.when(step[TASKS].equals(HOST_STEP)):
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
    _entry(module, drain, worker_function(module, drain))
    return module


@functools.cache
def entry_point() -> Callable[..., bytes | bool]:
    python = ctypes.pythonapi
    imports = {name: ctypes.cast(getattr(python, name), ctypes.c_void_p).value or 0 for name in PYTHON_FUNCTIONS}
    library = Library(generate_runtime(Module(runnable_targets()["host"])), ["run"], imports)
    definition = _MethodDefinition(b"run", library.addresses["run"], METH_FASTCALL, None)
    state = new_state()
    python.Py_IncRef(ctypes.py_object((library, definition, state)))  # workers outlive the interpreter
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new_function(("PyCFunction_NewEx", python))(ctypes.addressof(definition), state, None)
