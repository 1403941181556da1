"""Threads, fork, caches and memory. What changes a whole process runs in a process of its own."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import secant as sc
from tests.systems import needs_fork

PRELUDE = """
import psutil, numpy as np, secant as sc
def work(n=300):
    x = sc.asarray(np.linspace(0, 1, n * n, dtype=np.float32).reshape(n, n))
    return float(sc.sum(sc.tan(x) @ x))
def resident_megabytes():
    return psutil.Process().memory_info().rss / 1e6
"""


def run(program, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(program)]
    child = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert child.returncode == 0, child.stderr
    return child.stdout


@needs_fork
def test_fork_works_after_threads_have_run_and_while_they_do():
    program = """
        import multiprocessing, threading
        expected, stop = work(), threading.Event()
        def busy():
            n = 200
            while not stop.is_set():
                work(n := n + 1)
        thread = threading.Thread(target=busy)
        thread.start()
        for _ in range(5):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                assert pool.map(work, [300, 300, 301])[:2] == [expected] * 2
        stop.set()
        thread.join()
        print(work() == expected)
    """
    assert run(program, SECANT_NUM_THREADS="4") == "True\n"


def test_kernels_run_on_threads_with_small_stacks():
    program = """
        import threading
        threading.stack_size(128 << 10)  # the pool's threads get it too
        def convolve():
            image, filters = np.ones((2, 32, 30, 30), np.float32), np.ones((32, 32, 3, 3), np.float32)
            rows = np.ones((600, 300), np.float32)
            print(round(float(sc.nn.conv(image, filters).mean())), float(sc.jit(lambda x: x.T @ x)(rows).min()))
        threading.Thread(target=convolve).start()
    """
    assert run(program, SECANT_NUM_THREADS="3") == "288 600.0\n"


@pytest.mark.parametrize("threads", [1, 3])
def test_the_pool_has_as_many_threads_as_asked_for(threads):
    program = """
        count = psutil.Process().num_threads
        before = count()
        work()
        print(count() - before + 1)
    """
    assert int(run(program, SECANT_NUM_THREADS=str(threads))) == threads


def test_sleeping_workers_wake_and_many_launches_lose_no_task(settings):
    settings(num_threads=5)
    x = sc.zeros(100_000)
    for turn in range(3000):
        x = x + 1
        if turn % 500 == 0:
            np.linalg.svd(np.ones((200, 200)))  # long enough for them to fall asleep
    assert (np.asarray(x) == 3000).all()


def test_far_more_threads_than_cores_give_the_same_bits_as_the_count_changes():
    program = """
        import time
        step = sc.jit(lambda x, w: sc.tanh(x @ w) + x.mean())
        x, w = sc.random.normal((700, 96)), sc.random.normal((96, 96))
        long, results = sc.arange(3_000_000), set()
        for turn, threads in enumerate([1, 64, 7, 33, 2, 64] * 3):
            sc.config.num_threads, y = threads, x
            for _ in range(20):
                y = step(y, w)
            results.add((np.asarray(y).tobytes(), int((long + 1).sum())))
            time.sleep(turn % 2 / 50)  # the workers fall asleep
        print([total for _, total in results])
    """
    assert run(program) == f"[{sum(range(3_000_001))}]\n"


def test_kernels_compiled_side_by_side_are_those_compiled_in_turn(tmp_path):
    program = "sc.jit(lambda x: sc.nn.softmax(sc.tan(x) @ x.T).cumsum(0).max())(np.ones((9, 9)))"
    found = []
    for threads in "18":
        run(program, SECANT_NUM_THREADS=threads, SECANT_CACHE_DIR=str(tmp_path / threads))
        found.append({file.name: file.read_bytes() for file in (tmp_path / threads / "cpu").iterdir()})
    assert found[0] == found[1] and len(found[0]) > 4


def test_callers_on_many_threads_compile_once_and_get_their_own_results():
    weight = sc.asarray(np.eye(200, dtype=np.float32))
    f = sc.jit(lambda x: (x @ weight @ weight).mean())
    slope = sc.grad(lambda scale, x: f(x * scale))

    def call(number):
        x = np.full((200, 200), number, np.float32)
        return f(x).item(), round(slope(1.0, x).item())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(200))) == [(number, number) for number in range(200)]
    assert f.trace_count <= 2


@pytest.mark.parametrize(
    "function",
    [
        "sc.jit(lambda x: sc.tan(x @ x.T).sum())",
        "sc.jit(lambda x: sc.tan(x).sum() * len(x))",
        "lambda x: sc.tan(x) + x",
    ],
    ids=["free size", "fixed size", "eager"],
)
def test_memory_levels_off_over_many_shapes(function):
    program = f"""
        f, marks = {function}, []
        for n in range(2, 3002):
            f(sc.ones((n % 300 + 2, n // 300 + 2)))
            marks.append(resident_megabytes())
        print(marks[-1] - marks[1500])
    """
    assert float(run(program)) < 10


def test_machine_code_is_unloaded():
    program = """
        from secant.backends.cpu.runtime import launch
        launch._libraries = launch.Cache(8)
        for n in range(100):
            steps = [sc.abs if n >> bit & 1 else sc.negative for bit in range(9)]
            def f(x):
                for step in steps:
                    x = step(x) + 1
                return x
            sc.jit(f)(np.ones(3))
        import gc; gc.collect()
        print(sum(type(x).__name__ == "Library" for x in gc.get_objects()))
    """
    assert int(run(program)) < 20


def test_the_disk_cache_is_used_and_is_only_a_cache(tmp_path):
    cache = {"SECANT_CACHE_DIR": str(tmp_path / "a folder")}
    expected = run("print(work())", **cache)
    without_compiler = "from secant.backends.cpu.runtime import linker; linker.compile_ir = None; print(work())"
    assert run(without_compiler, **cache) == expected

    files = sorted((tmp_path / "a folder/cpu").iterdir())
    contents = [file.read_bytes() for file in files]
    damages = [lambda code: code[: len(code) // 2], lambda code: b"", lambda code: code[:-99] + b"\xcc" * 99]
    for number, (file, code) in enumerate(zip(files, contents)):
        file.write_bytes(damages[number % 3](code) if number else contents[1])
    assert run("print(work())", **cache) == expected
    assert run(without_compiler, **cache) == expected

    assert run("print(work())", SECANT_CACHE_DIR=str(files[0] / "below a file")) == expected


def test_a_result_keeps_its_numbers_while_its_memory_would_be_reused():
    x = sc.ones(100_000)
    views = [np.asarray(x * n)[::1000] for n in range(10)]
    assert [view.max() for view in views] == list(range(10))


def test_programs_share_what_they_prepare_from_the_same_weights_in_the_same_way():
    rng = np.random.default_rng(0)
    first, second = (sc.asarray(rng.standard_normal((200, 200), np.float32)) for _ in range(2))
    functions = [
        lambda x: sc.tanh(x @ first) @ second,
        lambda x: (x + 1) @ first + x @ second,
        lambda x: x @ first.T + x @ (second * 2),
        lambda x: x @ (second * 3) + x @ (first - second) + x @ (second - first) * 2,
    ]
    programs, x = list(map(sc.jit, functions)), sc.asarray(rng.standard_normal((20, 200), np.float32))
    before = sc.debug.memory().prepared_bytes
    programs[0](x)
    once = sc.debug.memory().prepared_bytes - before
    programs[1](x)
    assert sc.debug.memory().prepared_bytes - before == once >= 2 * first.nbytes
    for changed in (second, first, second):
        for program, function in zip(programs, functions):
            np.testing.assert_allclose(program(x), function(x), atol=1e-3, rtol=1e-4)
        changed[0] += 1


def test_an_instruction_set_that_the_cpu_lacks_is_an_error(settings):
    settings(instruction_set="mmx")
    with pytest.raises(sc.ArgumentError, match=r"SECANT_INSTRUCTION_SET.*host"):
        sc.ones(3) + 1
