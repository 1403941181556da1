"""The native threads that share a launch's tasks. Their code is generated, and `entry_point.py` calls it.

Task numbers keep rising from launch to launch, so a launch is published by three stores, however many threads there
are, and a late thread cannot claim a task of a launch that has ended. Each thread starts on its own contiguous run of
tasks, so it tends to find in its cache the data that it wrote last. One that finishes steals from the others, so nobody
waits for a thread that is asleep or descheduled. A worker spins briefly between launches, then sleeps on its lock;
sleepers are woken along a tree. Only one calling thread uses the pool at a time.
"""

import threading

import numpy as np

from secant.backends.cpu.runtime.interrupts import is_stopped, poll
from secant.backends.cpu.runtime.launch import ERROR_BASE
from secant.backends.cpu.runtime.steps import OPERANDS, TARGET, TASKS
from secant.backends.cpu.runtime.system_calls import yield_core
from secant.backends.llvm.builder import WORKSPACE_BYTES, Function, Module, Pointer, Reg, Variable
from secant.backends.llvm.targets import CACHE_LINE
from secant.base import system
from secant.base.config import MAX_THREADS, config, listeners
from secant.base.cores import usable_cpus
from secant.base.dtypes import bool_, int32, int64

# The pool's state, in words. What different threads write lies on different cache lines.
LINE = 16
THREADS, STARTED, POOL_LOCK, SPIN_LIMIT, IDLE_WORKSPACE, MAIN_THREAD, IN_HANDLER = range(7)
FIRST, TAKERS, END, KERNEL, WORDS, BASES = range(LINE, LINE + 6)  # the current launch
DONE = 2 * LINE  # how many tasks have ever been finished
FIRST_SLOT = 3 * LINE
NEXT = 0  # in each thread's slot: the task after the last that was claimed from its run
ASLEEP, LOCK, INDEX, WORKSPACE = range(LINE // 2, LINE // 2 + 4)

NEIGHBOURS = 8  # a worker tries to steal from each of so many threads, and sparsely from the rest
BRANCHES = 4  # of the tree along which threads wake each other
SPINS = 1 << 15  # most of a millisecond, which outlasts the Python between two tokens of a language model
SPINS_BETWEEN_YIELDS = 256
POOL_LOCK_TIMEOUT = 20_000  # microseconds
PREFETCHED_WORDS = 384  # of this launch and the steps after it
PAGE = 4096  # bytes
PY_LOCK_ACQUIRED = 1
FULL_SYSTEM = 15  # the one option of Arm's `isb`


def _slot(state: Pointer, thread: Reg) -> Pointer:
    return state + (FIRST_SLOT + thread * LINE)


def _acquire(fn: Function, lock: Reg) -> None:
    fn.call("PyThread_acquire_lock", [lock, fn.constant(1, int32)], int32)


def acquire_pool(fn: Function, state: Pointer, status: Pointer) -> Reg:
    """Wait for the pool, and say whether this caller got it. Nobody waits while the pool's holder is running a signal
    handler: that could deadlock, as the handler may be this caller, or need a lock that this caller holds."""
    has_it = Variable(fn.constant(False, bool_))
    with fn.repeat_while(lambda: ~has_it.value & (state + IN_HANDLER).atomic_load().equals(0) & ~is_stopped(status)):
        outcome = fn.call(
            "PyThread_acquire_lock_timed", [state[POOL_LOCK], POOL_LOCK_TIMEOUT, fn.constant(0, int32)], int32
        )
        has_it.value = outcome.equals(PY_LOCK_ACQUIRED)
        with fn.when(~has_it.value):
            poll(status)
    return has_it.value


def new_workspace(fn: Function) -> Reg:
    """Its address, or 0 if there is no memory. It is never freed."""
    return (fn.call("malloc", [WORKSPACE_BYTES + PAGE], int64) + (PAGE - 1)) & -PAGE


def relax(fn: Function, spins: Variable) -> None:
    """One iteration of a busy wait. Now and then it yields the core, in case threads outnumber cores."""
    if fn.module.target.architecture == "x86_64":
        fn.call("llvm.x86.sse2.pause", [])
    elif fn.module.target.architecture == "aarch64":  # `yield` takes no time on most Arm cores, and this barrier does
        fn.call("llvm.aarch64.isb", [fn.constant(FULL_SYSTEM, int32)])
    spins.value += 1
    with fn.when((spins.value % SPINS_BETWEEN_YIELDS).equals(0)):
        yield_core(fn)


def drain_function(module: Module) -> Function:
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
        # Streaming a model's weights evicts the table, and a kernel would wait for each of its lines in turn.
        table = fn.pointer(state[WORDS], int64)
        for word in range(0, PREFETCHED_WORDS, CACHE_LINE // 8):
            (table + word).prefetch(level=1)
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
                    status = fn.pointer(bases[ERROR_BASE], int64)
                    with fn.when(me.equals(0) & (done.value > 0)):
                        poll(status)
                    with fn.when(~is_stopped(status)):
                        fn.call(kernel, [words, bases, task - first, workspace])
                    done.value += 1
            with fn.when(done.value > 0):
                (state + DONE).atomic("add", done.value)
            total.value += done.value
            # Distant threads are probed sparsely: if every worker probed them all, probing would dominate.
            is_sparse = (me > 0) & (distance.value >= NEIGHBOURS)
            distance.value = fn.select(is_sparse, 2 * distance.value, distance.value + 1)
    fn.leave(total.value)
    return fn


def _wake_children(fn: Function, state: Pointer, me: Reg, takers: Reg) -> None:
    with fn.loop(BRANCHES * me + 1, fn.min(BRANCHES * (me + 1) + 1, takers)) as child:
        slot = _slot(state, child)
        with fn.when((slot + ASLEEP).atomic_load() > 0), fn.when((slot + ASLEEP).atomic("xchg", 0) > 0):
            fn.call("PyThread_release_lock", [slot[LOCK]])


def worker_function(module: Module, drain: Function) -> Function:
    """A thread's whole life: drain a launch, spin until the next, and sleep if none comes."""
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

        with fn.repeat_while(lambda: is_idle() & (spins.value < state[SPIN_LIMIT])):
            relax(fn, spins)
        with fn.when(spins.value >= state[SPIN_LIMIT]):
            (slot + ASLEEP).atomic("xchg", 1)
            # Whoever clears the flag decides: if a waker did, it releases the lock, and that must be consumed.
            must_wait = Variable(is_idle())
            with fn.when(~must_wait.value):
                must_wait.value = (slot + ASLEEP).atomic("xchg", 0).equals(0)
            with fn.when(must_wait.value):
                _acquire(fn, slot[LOCK])
            spins.value = 0
    return fn


def share_out(
    fn: Function, drain: Function, state: Pointer, launch: Pointer, bases: Pointer, workspace: Pointer
) -> None:
    """Publish a launch, take part in it, and wait until all its tasks are done."""
    tasks, first = launch[TASKS], state[END]
    state[KERNEL], state[WORDS], state[BASES] = launch[TARGET], fn.address(launch + OPERANDS), fn.address(bases)
    (state + FIRST).publish(first)
    (state + TAKERS).publish(fn.min(state[THREADS], tasks))
    (state + END).atomic("xchg", first + tasks)
    fn.call(drain, [state, 0, first + tasks, workspace], int64)
    spins = Variable(fn.index(0))
    with fn.repeat_while(lambda: (state + DONE).atomic_load() < first + tasks):
        relax(fn, spins)
        with fn.when((spins.value % SPINS_BETWEEN_YIELDS).equals(0)):
            poll(fn.pointer(bases[ERROR_BASE], int64))


def start_workers(fn: Function, worker: Function, state: Pointer) -> None:
    """Under the GIL, on first need. If the system refuses a thread or its memory, the others take its tasks."""
    with fn.when(state[POOL_LOCK].equals(0), rarely=True):
        state[POOL_LOCK] = fn.call("PyThread_allocate_lock", [], int64)
    with fn.loop(state[STARTED] + 1, state[THREADS]) as thread:
        slot = _slot(state, thread)
        slot[INDEX], slot[LOCK], state[STARTED] = thread, fn.call("PyThread_allocate_lock", [], int64), thread
        _acquire(fn, slot[LOCK])
        slot[WORKSPACE] = new_workspace(fn)
        with fn.when(slot[WORKSPACE].differs(0)):
            fn.call("PyThread_start_new_thread", [Pointer(fn, f"@{worker.name}", int64), slot], int64)


def new_state() -> np.ndarray:
    """The pool's words. They follow the settings, and a forked child starts workers of its own."""
    words = np.zeros(FIRST_SLOT + (MAX_THREADS + 1) * LINE, np.int64)
    state = words[-words.ctypes.data // 8 % LINE :]
    cpus = usable_cpus()

    def apply_settings() -> None:
        state[THREADS] = config.num_threads
        # Where threads outnumber CPUs, one that spins keeps one that has work from running.
        state[SPIN_LIMIT] = SPINS if config.num_threads <= cpus else SPINS_BETWEEN_YIELDS

    def forget_workers() -> None:
        state[STARTED] = state[POOL_LOCK] = state[IN_HANDLER] = state[LINE:] = 0
        state[MAIN_THREAD] = threading.get_ident()

    state[MAIN_THREAD] = threading.main_thread().ident or 0
    apply_settings()
    listeners.append(apply_settings)
    system.at_fork(after_in_child=forget_workers)
    return state
