"""The native runtime: the entry point that walks a schedule, and the thread pool. Both are generated, like kernels.

`run(table, *arrays)` is a built-in Python function. The arrays are the bases in which buffers lie, and the table is

    its length, whether to release the GIL, whether any launch has several tasks, then for each step its length and

    a launch       its tasks, its kernel's address, its words
    a host step    HOST_STEP, a Python function, its words
    a jump         JUMP, where to, and if it is conditional the buffer and the offset of a bool

Tasks are numbered on from launch to launch, so a launch is published by three stores, however many threads there are,
and a thread that comes late can claim nothing of one that has ended. Each thread has a run of the tasks, so that it
tends to meet the data that it wrote last. One that runs out takes from others, and the caller from all, so nobody waits
for a thread that is asleep or descheduled. A worker spins briefly between launches, then sleeps on its lock; sleepers
are woken along a tree. Callers on many threads take turns with the pool.

A worker keeps a workspace for its kernels' scratch memory, and a caller borrows one from a list that the GIL guards.
"""

import ctypes
import functools
import os
from collections.abc import Callable

import numpy as np

from secant.backends.cpu.builder import WORKSPACE_BYTES, Function, Module, Pointer, Reg, Variable
from secant.backends.cpu.launch import ERROR_BASE
from secant.backends.cpu.linker import Library
from secant.backends.cpu.steps import HOST_STEP, JUMP
from secant.backends.cpu.targets import runnable_targets
from secant.base.config import MAX_THREADS, config, listeners, usable_cores
from secant.base.dtypes import bool_, int32, int64

# The pool's state, in words. What different threads write lies on different cache lines.
LINE = 16
THREADS, STARTED, TURN, PATIENCE, IDLE_WORKSPACE = range(5)
FIRST, TAKERS, END, KERNEL, WORDS, BASES = range(LINE, LINE + 6)  # the current launch
DONE = 2 * LINE  # how many tasks have ever been finished
FIRST_SLOT = 3 * LINE
NEXT = 0  # in each thread's slot: the task after the last that was claimed from its run
ASLEEP, LOCK, INDEX, WORKSPACE = range(LINE // 2, LINE // 2 + 4)

NEIGHBOURS = 8  # whose runs a worker always helps with
BRANCHES = 4  # of the tree along which threads wake each other
HEADER_WORDS = 3
IS_LONG, IS_PARALLEL = 1, 2  # in the header
JUMPS_BETWEEN_SIGNALS = 1 << 16
PARALLEL_JUMP_WEIGHT = 1 << 10  # turns of a loop that is worth threads are long
SPINS = 8192  # a few hundred microseconds
SPINS_BETWEEN_YIELDS = 256
ARRAY_DATA = 2  # the word of a NumPy array that points to its elements, fixed by NumPy's ABI
METH_FASTCALL = 0x80
PYTHON_FUNCTIONS = (
    *("PyErr_CheckSignals", "PyErr_NoMemory", "PyObject_CallOneArg", "Py_DecRef"),
    *("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong", "PyBytes_FromStringAndSize"),
    *("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock", "PyThread_start_new_thread"),
)


def _slot(state: Pointer, thread: Reg) -> Pointer:
    return state + (FIRST_SLOT + thread * LINE)


def _acquire(fn: Function, lock: Reg) -> None:
    fn.call("PyThread_acquire_lock", [lock, fn.constant(1, int32)], int32)


def _new_workspace(fn: Function) -> Reg:
    """Its address, or 0 if there is no memory."""
    return fn.call("aligned_alloc", [4096, WORKSPACE_BYTES], int64)


def _relax(fn: Function, spins: Variable) -> None:
    """One turn of a busy wait. Now and then it offers the core to others, in case threads outnumber cores."""
    if fn.module.target.architecture == "x86_64":
        fn.call("llvm.x86.sse2.pause", [])
    spins.value += 1
    with fn.when((spins.value % SPINS_BETWEEN_YIELDS).equals(0)):
        fn.call("sched_yield", [], int32)


def _drain(module: Module) -> Function:
    """Take part in the launch whose tasks end at `end`, and say whether this thread found work there."""
    fn = module.function("drain", ["ptr", "i64", "i64", "ptr"], returns="i64", private=True)
    state, me, end, workspace = fn.parameters
    # In the reverse order of the stores. If another launch has begun meanwhile, this one seems to have no tasks.
    takers = (state + TAKERS).atomic_load()
    first = (state + FIRST).atomic_load()
    tasks, distance, total = end - first, Variable(fn.index(0)), Variable(fn.index(0))

    def run_of(thread: Reg) -> tuple[Pointer, Reg, Reg]:
        return _slot(state, thread) + NEXT, first + tasks * thread // takers, first + tasks * (thread + 1) // takers

    with fn.when((tasks > 0) & (me < takers)):
        own, _, own_stop = run_of(me)
        with fn.when(own.atomic_load() < own_stop):  # else the launch is nearly over, and more threads would not help
            _wake_children(fn, state, me, takers)
        with fn.repeat_while(lambda: distance.value < takers):
            (counter, start, stop), done = run_of((me + distance.value) % takers), Variable(fn.index(0))
            with fn.repeat_while(lambda: counter.atomic_load() < stop):
                seen = counter.atomic_load()
                task = fn.max(seen, start)
                # A claimed task keeps its launch open, so the launch is read after the claim.
                with fn.when(task < stop), fn.when(counter.compare_and_swap(seen, task + 1)):
                    kernel, words, bases = (fn.pointer(state[word], int64) for word in (KERNEL, WORDS, BASES))
                    fn.call(kernel, [words, bases, task - first, workspace])
                    done.value += 1
            with fn.when(done.value > 0):
                (state + DONE).atomic("add", done.value)
            total.value += done.value
            # Far runs are looked at sparsely: were every worker to look at all, the looking would cost most.
            is_sparse = (me > 0) & (distance.value >= NEIGHBOURS)
            distance.value = fn.select(is_sparse, 2 * distance.value, distance.value + 1)
    fn.leave(total.value)
    return fn


def _wake_children(fn: Function, state: Pointer, me: Reg, takers: Reg) -> None:
    with fn.loop(BRANCHES * me + 1, fn.min(BRANCHES * (me + 1) + 1, takers)) as child:
        slot = _slot(state, child)
        with fn.when((slot + ASLEEP).atomic_load() > 0), fn.when((slot + ASLEEP).atomic("xchg", 0) > 0):
            fn.call("PyThread_release_lock", [slot[LOCK]])


def _worker(module: Module, drain: Function) -> Function:
    fn = module.function("worker", ["ptr"], private=True)
    (slot,) = fn.parameters
    me, spins = slot[INDEX], Variable(fn.index(0))
    state = slot + (0 - FIRST_SLOT - me * LINE)
    with fn.repeat_while(lambda: me > 0):
        end = (state + END).atomic_load()
        with fn.when(fn.call(drain, [state, me, end, fn.pointer(slot[WORKSPACE], int64)], int64) > 0):
            spins.value = 0

        def is_idle() -> Reg:
            return (state + END).atomic_load().equals(end)

        with fn.repeat_while(lambda: is_idle() & (spins.value < state[PATIENCE])):
            _relax(fn, spins)
        with fn.when(spins.value >= state[PATIENCE]):
            (slot + ASLEEP).atomic("xchg", 1)
            # Whoever clears the flag decides: if a waker did, it releases the lock, and that must be consumed.
            must_wait = Variable(is_idle())
            with fn.when(~must_wait.value):
                must_wait.value = (slot + ASLEEP).atomic("xchg", 0).equals(0)
            with fn.when(must_wait.value):
                _acquire(fn, slot[LOCK])
            spins.value = 0
    return fn


def _share_out(
    fn: Function, drain: Function, state: Pointer, launch: Pointer, bases: Pointer, workspace: Pointer
) -> None:
    tasks, first = launch[1], state[END]
    state[KERNEL], state[WORDS], state[BASES] = launch[2], fn.address(launch + 3), fn.address(bases)
    (state + FIRST).publish(first)
    (state + TAKERS).publish(fn.min(state[THREADS], tasks))
    (state + END).atomic("xchg", first + tasks)
    fn.call(drain, [state, 0, first + tasks, workspace], int64)
    spins = Variable(fn.index(0))
    with fn.repeat_while(lambda: (state + DONE).atomic_load() < first + tasks):
        _relax(fn, spins)


def _start_workers(fn: Function, worker: Function, state: Pointer) -> None:
    """Under the GIL, on first need. If the system refuses a thread or its memory, the others take its tasks."""
    with fn.when(state[TURN].equals(0), rarely=True):
        state[TURN] = fn.call("PyThread_allocate_lock", [], int64)
    with fn.loop(state[STARTED] + 1, state[THREADS]) as thread:
        slot = _slot(state, thread)
        slot[INDEX], slot[LOCK], state[STARTED] = thread, fn.call("PyThread_allocate_lock", [], int64), thread
        _acquire(fn, slot[LOCK])
        slot[WORKSPACE] = _new_workspace(fn)
        with fn.when(slot[WORKSPACE].differs(0)):
            fn.call("PyThread_start_new_thread", [Pointer(fn, f"@{worker.name}", int64), slot], int64)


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
            borrowed.value = _new_workspace(fn)
            with fn.when(borrowed.value.equals(0)):
                fn.leave(fn.call("PyErr_NoMemory", [], int64))
            workspace()[0] = 0
        state[IDLE_WORKSPACE] = workspace()[0]
        with fn.when(is_parallel):
            _start_workers(fn, worker, state)
        with fn.when(is_long):
            python_thread.value = fn.call("PyEval_SaveThread", [], int64)
        with fn.when(is_parallel):
            _acquire(fn, state[TURN])

    def enter_python() -> None:
        with fn.when(is_parallel):
            fn.call("PyThread_release_lock", [state[TURN]])
        with fn.when(is_long):
            fn.call("PyEval_RestoreThread", [python_thread.value])
        workspace()[0], state[IDLE_WORKSPACE] = state[IDLE_WORKSPACE], borrowed.value

    leave_python()
    place, jumps = Variable(fn.index(HEADER_WORDS)), Variable(fn.index(0))
    with fn.repeat_while(lambda: place.value < table[0]):
        start = place.value
        step = table + start
        tasks, place.value = step[1], start + step[0]
        is_shared = is_parallel & (tasks > 1)
        with fn.when(is_shared):
            _share_out(fn, drain, state, step, bases, workspace())
        with fn.when(~is_shared), fn.loop(0, tasks) as task:
            fn.call(fn.pointer(step[2], int64), [step + 3, bases, task, workspace()])
        with fn.when(error[0] > 0, rarely=True):
            enter_python()
            error[0] = start
            fn.leave(fn.call("PyBytes_FromStringAndSize", [error, 16], int64))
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
    with fn.when(step[0] > 3):
        stays.value = fn.pointer(bases[step[3]] + step[4], bool_)[step[5]]
    place.value = fn.select(stays.value, place.value, step[2])


def _call_python(fn: Function, step: Pointer, bases: Pointer) -> None:
    """Let Python handle signals, so that Ctrl-C ends a loop, and run a host step. An exception ends the call."""
    with fn.when(fn.call("PyErr_CheckSignals", [], int32) < 0):
        fn.leave(fn.index(0))
    with fn.when(step[1].equals(HOST_STEP)):
        addresses = fn.scratch(int64, 2)
        addresses[0], addresses[1] = fn.address(step + 3), fn.address(bases)
        argument = fn.call("PyBytes_FromStringAndSize", [addresses, 16], int64)
        result = fn.call("PyObject_CallOneArg", [step[2], argument], int64)
        fn.call("Py_DecRef", [argument])
        fn.call("Py_DecRef", [result])
        with fn.when(result.equals(0)):
            fn.leave(result)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def generate_runtime(module: Module) -> Module:
    drain = _drain(module)
    _entry(module, drain, _worker(module, drain))
    return module


@functools.cache
def entry_point() -> Callable[..., bytes | bool]:
    python = ctypes.pythonapi
    imports = {name: ctypes.cast(getattr(python, name), ctypes.c_void_p).value or 0 for name in PYTHON_FUNCTIONS}
    library = Library(generate_runtime(Module(runnable_targets()["host"])), ["run"], imports)
    definition = _MethodDefinition(b"run", library.addresses["run"], METH_FASTCALL, None)
    words = np.zeros(FIRST_SLOT + (MAX_THREADS + 1) * LINE, np.int64)
    state = words[-words.ctypes.data // 8 % LINE :]
    python.Py_IncRef(ctypes.py_object((library, definition, state)))  # workers outlive the interpreter

    cores = usable_cores()

    def apply_settings() -> None:
        state[THREADS] = config.num_threads
        # Where threads outnumber cores, one that spins keeps one that has work from running.
        state[PATIENCE] = SPINS if config.num_threads <= cores else SPINS_BETWEEN_YIELDS

    def forget_workers() -> None:
        state[STARTED] = state[TURN] = state[LINE:] = 0

    apply_settings()
    listeners.append(apply_settings)
    os.register_at_fork(after_in_child=forget_workers)
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new_function(("PyCFunction_NewEx", python))(ctypes.addressof(definition), state, None)
