"""Products of a few rows, against NumPy in float64."""

import numpy as np
import pytest

import secant as sc
from secant.backends.cpu import backend
from secant.backends.cpu.kernels.gemv import gemv_kernel
from secant.backends.llvm.targets import current_target
from secant.transforms.jit import Jitted

FORMS = {"plain": lambda x, y: x @ y + x[..., :1], "turned": lambda x, y: x @ y.mT + x[..., :1]}


def operands_of(form, rows, depth, columns, batch=()):
    random = np.random.default_rng(0)
    shapes = (*batch, *rows, depth), (*batch, *((depth, columns) if form == "plain" else (columns, depth)))
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def run(function, arrays):
    return np.asarray(function(*map(sc.asarray, arrays)))


@pytest.mark.usefixtures("every_instruction_set")
@pytest.mark.parametrize("form", FORMS)
def test_few_rows_match_numpy(form):
    sizes = [((1,), 803, 4101), ((1,), 3, 2), ((7,), 6151, 37), ((2,), 13, 1031), ((2, 4), 31, 531), ((5,), 2, 3, (3,))]
    for size in sizes:
        arrays = operands_of(form, *size)
        want = FORMS[form](*(x.astype(np.float64) for x in arrays))
        np.testing.assert_allclose(run(sc.jit(FORMS[form]), arrays), want, rtol=0, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("form", FORMS)
def test_few_rows_take_one_launch_and_no_packing(form):
    graph = sc.trace(FORMS[form], *map(sc.asarray, operands_of(form, (3,), 50, 70))).graph
    assert [step.generator for step in backend.Program(graph, current_target()).schedule.steps] == [gemv_kernel]


@pytest.mark.parametrize("form", FORMS)
def test_one_program_gives_the_bits_of_each_fixed_one_on_any_threads(form, settings):
    free = Jitted(FORMS[form], dynamic_dims=lambda shapes: [["rows", None], [None, None]])
    for rows in (20, 2, 8, 9):
        arrays = operands_of(form, (rows,), 401, 333)
        want = run(sc.jit(FORMS[form]), arrays).tobytes()
        for threads in (1, 2, 7):
            settings(num_threads=threads)
            assert run(free, arrays).tobytes() == want


@pytest.mark.parametrize("form", FORMS)
def test_a_nan_stays_in_its_row_and_column(form):
    arrays = operands_of(form, (5,), 19, 21)
    arrays[0][-1, -1] = arrays[1][-1, -1] = np.nan
    np.testing.assert_array_equal(np.isnan(run(sc.jit(FORMS[form]), arrays)), np.isnan(FORMS[form](*arrays)))
