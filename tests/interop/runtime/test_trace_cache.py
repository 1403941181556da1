"""Traces and programs on disk: a second load neither traces nor compiles, and is never answered for something else."""

import functools
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu import backend
from secant.interop.runtime.interpreter import Runner
from tests.interop.building import assert_close, build, floats, ints, node, onnxruntime_session, save

LAYERS = 12


def deep(slope=0.1, scale=2.0, seed=0):
    """An embedding, dense layers, a host step, and an index that is checked."""
    nodes, constants = [node("Gather", "table,ids", "h0")], {"table": floats(50, 8), "scale": np.float32(scale)}
    for i in range(LAYERS):
        constants[f"w{i}"] = floats(8, 8, seed=seed + i) / 4
        nodes += [node("MatMul", f"h{i},w{i}", f"p{i}"), node("LeakyRelu", f"p{i}", f"a{i}", alpha=slope)]
        nodes += [node("Mul", f"a{i},scale", f"h{i + 1}")]
    nodes += [node("TopK", f"h{LAYERS},k", "y,places")]
    return build(nodes, {"ids": sc.Spec(("n",), sc.int64)}, constants | {"k": ints(3)})


def assert_right(path, count=5):
    model, inputs = sc.load(path), {"ids": np.arange(count)}
    assert_close(model(inputs)["y"], onnxruntime_session(path).run(None, inputs)[0])
    return model


@pytest.fixture
def path(tmp_path, settings):
    """A model that has been run once, with a cache of its own."""
    settings(cache_dir=tmp_path / "cache")
    assert_right(path := save(deep(), tmp_path))
    return path


def test_a_second_load_neither_traces_nor_compiles_and_serves_other_sizes(path, monkeypatch):
    monkeypatch.setattr(Runner, "run_node", None)
    monkeypatch.setattr(backend, "Program", None)
    model = assert_right(path, count=6)
    inputs = {"ids": np.arange(37)}
    assert_close(model(inputs)["y"], onnxruntime_session(path).run(None, inputs)[0])
    with pytest.raises(IndexError, match=r"77.*50"):
        model(ids=ints(1, 2, 77))


def test_a_stored_trace_has_gradients_and_a_stored_program_a_profile(path):
    def gradient(model):
        return sc.grad(lambda model: model(ids=np.arange(5))["y"].sum())(model)["w0"]

    model = assert_right(path)
    assert_close(gradient(model), np.asarray(gradient(sc.load(path, device="reference"))), 1e-4)
    with sc.profile() as profile:
        model(ids=np.arange(5))
    assert any("matmul" in kernel.name for kernel in profile.kernels)


@pytest.mark.parametrize(
    "change", [{"slope": 0.2}, {"scale": 1.5}, {"seed": 1}], ids=["attribute", "constant", "weight"]
)
def test_a_changed_file_with_the_same_name_size_and_time_is_a_new_model(path, change):
    before = path.stat()
    save(deep(**change), path.parent)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert_right(path)


def test_what_a_user_registers_is_neither_answered_from_the_cache_nor_stored(path):
    with sc.extend.importer_op("LeakyRelu", lambda x, *, alpha: x * 0, replace=True):
        assert not np.asarray(sc.load(path)(ids=np.arange(5))["y"]).any()
    with sc.extend.kernel("multiply", lambda x, y: x * y * 0, device="cpu", replace=True):
        assert not np.asarray(sc.load(path)(ids=np.arange(5))["y"]).any()
    assert_right(path)


def test_a_registration_leaves_the_entries_of_other_ops_in_use(path, monkeypatch):
    monkeypatch.setattr(Runner, "run_node", None)
    monkeypatch.setattr(backend, "Program", None)
    with (
        sc.extend.importer_op("com.example.Gate", lambda x: x),
        sc.extend.kernel("tan", np.tan, device="cpu", replace=True),
        sc.extend.elementwise("twice", lambda x: 2 * x),
    ):
        assert_right(path)


def test_a_registration_reaches_an_op_that_a_stored_trace_has_folded(tmp_path, settings):
    settings(cache_dir=tmp_path / "cache")
    nodes = [node("Sqrt", "four", "two"), node("Add", "x,two", "h0")]
    nodes += [node("Neg", f"h{i}", f"h{i + 1}" if i < 39 else "y") for i in range(40)]
    path = save(build(nodes, {"x": floats(3)}, {"four": np.float32(4)}), tmp_path)
    assert sc.load(path)(sc.zeros(3))["y"].tolist() == [2, 2, 2]
    with sc.extend.kernel("sqrt", np.copy, device="cpu", replace=True):
        assert sc.load(path)(sc.zeros(3))["y"].tolist() == [4, 4, 4]
    assert sc.load(path)(sc.zeros(3))["y"].tolist() == [2, 2, 2]


def test_a_users_op_is_never_stored(tmp_path, settings):
    def repeated(op):
        return sc.jit(lambda x: functools.reduce(lambda x, _: op(x), range(40), x))(sc.zeros(3)).tolist()

    settings(cache_dir=tmp_path)
    for step in (1, 2):
        with sc.extend.elementwise("step", lambda x, step=step: x + step) as op:
            assert repeated(op) == [40 * step] * 3


@pytest.mark.parametrize("setting", [{"instruction_set": "sse2"}, {"default_float": sc.float64}], ids=str)
def test_another_setting_has_its_own_entries(path, settings, setting):
    if setting == {"instruction_set": "sse2"} and os.uname().machine != "x86_64":
        setting = {"instruction_set": "neon"}
    before = set((sc.config.cache_dir / "programs").iterdir())
    settings(**setting)
    assert_right(path)
    assert len(set((sc.config.cache_dir / "programs").iterdir()) - before) == len(before) == 2


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"\0" + b[-8:], lambda b: b""])
def test_a_damaged_entry_is_made_again(path, damage):
    for entry in (sc.config.cache_dir / "programs").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert_right(path)


def test_a_cache_that_cannot_be_written_is_still_read(path, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError

    for name in ("utime", "replace", "mkdir"):  # a folder's mode would not stop root
        monkeypatch.setattr(os, name, refuse)
    assert_right(path, count=1)
    monkeypatch.setattr(Runner, "run_node", None)
    assert_right(path)


def test_a_jitted_function_is_found_by_its_graph(tmp_path, settings, monkeypatch):
    def repeated(factor):
        def function(x):
            for _ in range(20):
                x = sc.sin(x) * factor
            return x

        return function

    settings(cache_dir=tmp_path)
    x = floats(7)
    for factor in (1.5, 1.25):
        assert_close(sc.jit(repeated(factor))(x), np.asarray(repeated(factor)(x)))
    expected = np.asarray(repeated(1.5)(x))
    monkeypatch.setattr(backend, "Program", None)
    assert_close(sc.jit(repeated(1.5))(x), expected)


def test_a_new_process_reads_the_cache_unless_secants_source_has_changed(path, tmp_path):
    copy = shutil.copytree(Path(sc.__file__).parent, tmp_path / "copy/secant")
    program = f"""
        import sys, numpy as np, secant as sc
        from secant.interop.runtime.interpreter import Runner
        traced, trace = [], Runner._trace
        Runner._trace = lambda *arguments: traced.append(1) or trace(*arguments)
        print(sc.load({str(path)!r})(ids=np.arange(5))["y"].sum().item(), len(traced), "onnx" in sys.modules)
    """
    environment = os.environ | {"PYTHONPATH": str(copy.parent), "SECANT_CACHE_DIR": str(sc.config.cache_dir)}

    def run():
        command = [sys.executable, "-c", textwrap.dedent(program)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.split()

    total, traces, imported_onnx = run()
    assert (traces, imported_onnx) == ("0", "False")
    with (copy / "nn/activations.py").open("a") as source:
        source.write("# changed\n")
    assert run()[:2] == [total, "1"]


def test_a_live_model_outlasts_its_file(tmp_path):
    weight, x = floats(300, 300), floats(2, 300)
    path = save(build([node("MatMul", "x,w")], {"x": x}, {"w": weight}), tmp_path)
    model = sc.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
        file.truncate(10)
    assert_close(model(x)["y"], x @ weight)
