"""Ctrl-C arrives, soon, and leaves all state whole. A timer's signal stands in for it."""

import contextlib
import gc
import signal
import sys
import threading
import time

import numpy as np
import pytest

import secant as sc
from secant import nn
from secant.base import system
from secant.base.interrupts import uninterrupted
from secant.compiler import interrupting


@contextlib.contextmanager
def alarm_after(seconds, handler=signal.default_int_handler):
    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@contextlib.contextmanager
def ctrl_c_after(seconds, handler=signal.default_int_handler):
    """Windows has no alarms. Its Ctrl-C comes on a thread of its own, like this one."""
    timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGINT])
    before = signal.signal(signal.SIGINT, handler)
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


signal_after = ctrl_c_after if system.IS_WINDOWS else alarm_after


def seconds_to_stop(function, *arguments, after=0.3):
    """Of this thread's own time, which a busy machine does not stretch."""
    start = time.thread_time()
    with pytest.raises(KeyboardInterrupt), signal_after(after):
        function(*arguments)
    return time.thread_time() - start - after


def trainer(device="cpu"):
    sc.random.seed(0)
    model = nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 4)).to_device(device)
    optimizer, steps = sc.optim.AdamW(model), sc.asarray(0, device=device)
    x, y = sc.random.normal((32, 64), device=device), sc.zeros(32, dtype=sc.int64, device=device)

    def step():
        optimizer.step(sc.grad(lambda model: nn.cross_entropy(model(x), y))(model))
        steps[...] = steps + 1

    return step, steps, model


LONG_KERNELS = {
    "fused loop": (lambda x: sc.while_loop(lambda x: x.sum() < 9, sc.cos, x), (3,)),
    "batched loop": (sc.vmap(lambda x: sc.while_loop(lambda x: x < 9, sc.cos, x)), (1000,)),
    "matmul": (lambda x: sc.broadcast_to(x, (40_000, len(x))) @ sc.broadcast_to(x[:, None], (len(x), 256)), (200_000,)),
    "one deep task": (
        lambda x: sc.broadcast_to(x[0], (16, 1 << 40)) @ sc.broadcast_to(x[:64], (1 << 40, 64)),
        (20_000,),
    ),
    "convolution": (lambda x: nn.conv(x, x[:, :, :500, :500]), (1, 1, 2000, 2000)),
    "attention": (lambda x: nn.softmax(x @ x.mT) @ x, (1, 300_000, 16)),
    "reduction": (lambda x: sc.sin(x[:, :, None] - x[:, None, :]).sum((1, 2)), (2, 200_000)),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("name", LONG_KERNELS)
def test_one_long_kernel_stops_within_a_second(settings, name, threads):
    settings(num_threads=threads)
    function, shape = LONG_KERNELS[name]
    compiled, x = sc.jit(function), sc.ones(shape)
    assert seconds_to_stop(compiled, x, after=1) < 1  # by then it has been compiled
    assert float((sc.ones((300, 300)) @ sc.ones((300, 300))).min()) == 300


def test_a_loop_of_slow_iterations_stops_within_a_second():
    spin = sc.jit(lambda x, n: sc.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1].cumsum() * 0), (0, x)))
    x = sc.ones(3_000_000)
    spin(x, 0)
    assert seconds_to_stop(spin, x, 1 << 40) < 1


def test_a_handler_that_does_not_raise_may_compute_and_the_kernel_goes_on(settings):
    settings(num_threads=3)
    x, sums = sc.ones((300, 300)), []
    powers = sc.jit(lambda x, n: sc.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] @ x / 300), (0, x)))
    powers(x, 0), (x @ x).min()
    with signal_after(0.05, lambda *_: sums.append(float((x @ x).min()))):
        count, power = powers(x, 3000)
    assert count == 3000 and (np.asarray(power) == 1).all() and sums == [300]


def test_a_long_step_stops_within_a_second_and_writes_nothing():
    first, second = sc.zeros((4, 4)), sc.zeros((16, 64))

    @sc.jit
    def step(x):
        first[...] = first + 1
        second[...] = second + LONG_KERNELS["one deep task"][0](x)

    assert seconds_to_stop(step, sc.ones(20_000), after=1) < 1
    assert not np.asarray(first).any() and not np.asarray(second).any()


def test_a_step_that_writes_its_state_last_gives_the_same_weights(monkeypatch, settings, tmp_path):
    def trained(folder):
        settings(cache_dir=tmp_path / folder)
        step, _, model = trainer()
        step = sc.jit(step)
        for _ in range(3):
            step()
        return [np.asarray(x) for x in model.parameters().values()]

    expected = trained("early")
    for name in ("LONG_PROGRAM", "SMALL_K"):
        monkeypatch.setattr(interrupting, name, 2)
    monkeypatch.setattr(interrupting, "HEAVY_NODE", 1 << 16)
    for found, wanted in zip(trained("late"), expected):
        np.testing.assert_array_equal(found, wanted)


def test_every_interrupt_of_a_training_loop_arrives_and_leaves_a_whole_step():
    step, steps, model = trainer()
    step = sc.jit(step)
    step(), step()
    for delay in np.linspace(1e-4, 2e-3, 100):
        with pytest.raises(KeyboardInterrupt), signal_after(delay):
            for _ in range(10_000):
                step()
    undisturbed, _, expected = trainer()
    undisturbed = sc.jit(undisturbed)
    for _ in range(int(steps)):
        undisturbed()
    for found, wanted in zip(model.parameters().values(), expected.parameters().values()):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("device", ["cpu", "webgpu", "cuda"])
@pytest.mark.parametrize("transform", [sc.jit, lambda step: step], ids=["compiled", "eager"])
def test_no_finalizer_of_a_training_step_can_swallow_ctrl_c(transform, device, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    step, _, model = trainer(device)
    step, exposed = transform(step), set()

    def steps():
        for _ in range(2):
            step()
            sc.synchronize(device)
            float(model[0].weight.sum())
        gc.collect()

    def note(frame, *_):
        name, is_weakref = frame.f_code.co_name, "weakref" in frame.f_code.co_filename
        is_finalizer = name == "__del__" or (is_weakref and name in ("remove", "_remove", "cb", "__call__"))
        if is_finalizer and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            exposed.add(frame.f_code)

    steps()
    sys.setprofile(note)
    try:
        steps()
    finally:
        sys.setprofile(None)
    assert not exposed


def test_ctrl_c_that_is_held_back_arrives_afterwards(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    finished = []
    with pytest.raises(KeyboardInterrupt):
        uninterrupted(lambda: finished.append(signal.raise_signal(signal.SIGINT)))()
    assert finished and signal.getsignal(signal.SIGINT) is signal.default_int_handler
