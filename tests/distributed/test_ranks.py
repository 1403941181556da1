"""Two ranks under mpiexec, against NumPy and against one process. A missing mpiexec fails these tests."""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from tests.distributed import on_ranks
from tests.distributed.on_ranks import X, Y


def mpiexec(*arguments):
    launcher = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    assert launcher, 'mpiexec is missing. Run: pip install -e ".[dev]"'
    command = [launcher, "-n", "2", sys.executable, *arguments]
    limited = os.environ | {"MPIEXEC_TIMEOUT": "200"}  # the launcher itself ends ranks that hang
    process = subprocess.run(command, capture_output=True, text=True, env=limited, stdin=subprocess.DEVNULL)
    assert "TIMED OUT" not in process.stdout + process.stderr
    return process


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    process = mpiexec(on_ranks.__file__, folder)
    assert process.returncode == 0, process.stderr
    return folder, process.stderr


@pytest.fixture
def ranks(run):
    return [pickle.loads(Path(run[0], f"{rank}.pickle").read_bytes()) for rank in range(2)]


def as_bytes(state):
    return {name: np.asarray(x).tobytes() for name, x in state.items()}


def test_two_ranks_give_the_gradients_of_the_whole_batch(ranks):
    assert [found["place"] for found in ranks] == [(0, 2), (1, 2)]
    for gradients in (way for found in ranks for way in found["gradients"]):
        for start, gradient in zip((0, 7, 14), gradients, strict=True):
            x, y = X[start : start + 7], Y[start : start + 7]
            residual = x.sum(axis=1) + 1 - y
            np.testing.assert_allclose(gradient["weight"], 2 * residual @ x / len(y), rtol=1e-13)
            np.testing.assert_allclose(gradient["bias"], 2 * residual.mean(), rtol=1e-13)


def test_a_weight_decays_on_every_rank_if_any_rank_uses_it(ranks):
    assert [found["heads"] for found in ranks] == [[[0, 0.5, 1]] * 2] * 2


def test_compiled_collectives_are_all_kept_in_order(ranks):
    assert [x.tolist() for x in ranks[0]["effects"]] == [[3, 6], [4, 8], 3, [True]]


def test_any_dtype_and_any_order_of_keys_is_summed(ranks):
    for sums in (found["kinds"] for found in ranks):
        for name in ("float16", "bfloat16", "int8", "complex64"):
            assert sums[name].dtype == name and sums[name].tolist() == [3, 3]
        assert sums["bool"].tolist() == sums["small"][2].tolist() == [2, 2] and sums["empty"].shape == (0, 2)
        assert sums["large"].tolist() == list(range(100))


def test_collectives_work_under_grad_and_vmap(ranks):
    gradient, sums = ranks[1]["transforms"]
    assert gradient.tolist() == [2 * 1.5**2, 2 * 3**2]
    assert sums.tolist() == [3, 6] and sums.device == "reference"


def test_random_draws_differ_by_rank(ranks):
    assert len({number for found in ranks for draw in found["draws"] for number in draw.tolist()}) == 16


@pytest.mark.parametrize(
    ("name", "data", "batch_size"),
    [
        ("fit", (X, Y), 9),
        ("iterable", [(X[:7], Y[:7]), (X[7:], Y[7:])], None),
        ("shared already", lambda: zip(X, Y), 8),
    ],
)
def test_fit_gives_what_one_process_does(ranks, name, data, batch_size):
    alone = on_ranks.fitted(data, batch_size=batch_size)
    for found, expected in zip(ranks[0][name], alone):
        assert found.keys() == expected.keys()
        for key in found:
            np.testing.assert_allclose(found[key], expected[key], rtol=1e-12)
    assert as_bytes(ranks[0][name][0]) == as_bytes(ranks[1][name][0])


def test_only_the_first_rank_writes_and_both_resume(run, ranks):
    folder, printed = run
    assert printed.count("epoch 2/2") == 1
    assert os.listdir(folder / "run0") == ["checkpoint.safetensors"] and not (folder / "run1").exists()
    for whole, resumed in (found["resumed"] for found in ranks):
        assert as_bytes(whole[0]) == as_bytes(resumed[0]) and whole[1] == resumed[1]


def test_every_rank_hears_of_a_nan_or_a_mismatch(ranks):
    for found in ranks:
        assert "the loss is NaN" in found["nan"]
        assert "shapes (2,)" in found["mismatch"] and "shapes (3,)" in found["mismatch"]


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("sc.distributed.rank() and 1 / 0", "ZeroDivisionError"),
        ("sc.distributed.rank() and sys.exit()", "rank 1 is about to end its script"),
        ("secant.base.ranks.launch.rank and 1 / 0", "ZeroDivisionError"),  # before it has connected
    ],
)
def test_one_rank_that_ends_leaves_none_waiting(ending, message):
    process = mpiexec("-c", f"import sys, secant, secant as sc; {ending}; sc.distributed.barrier()")
    assert process.returncode != 0 and message in process.stderr


def test_a_failed_rank_ends_only_once_its_traceback_is_read():
    script = "import secant; 1 / 0"
    launched = os.environ | {"PMI_RANK": "1", "PMI_SIZE": "2"}
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, env=launched) as process:
        select.select([process.stderr], [], [])
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(timeout=0.5)
        assert b"ZeroDivisionError" in process.stderr.read()
    assert process.returncode == -signal.SIGTERM


def test_without_mpi_a_script_is_one_rank_unless_more_were_started():
    script = "import sys; sys.modules['mpi4py'] = None; import secant as sc; print(sc.distributed.size())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"
    process = mpiexec("-c", script)
    assert process.returncode != 0 and "secant[distributed]" in process.stderr
