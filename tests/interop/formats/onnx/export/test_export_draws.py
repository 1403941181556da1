"""Random draws in an exported file, as ONNX Runtime runs it."""

import numpy as np
import pytest
from scipy import stats

import secant as sc

VECTOR, ZEROS = sc.Spec(("n",)), np.zeros(20_000, np.float32)
DRAWS = {
    "uniform": (lambda n: sc.random.uniform(n, -1, 3), stats.uniform(-1, 4)),
    "normal": (lambda n: sc.random.normal(n, 2, 3), stats.norm(2, 3)),
    "gamma": (lambda n: sc.random.gamma(n, 2.5), stats.gamma(2.5)),
}


@pytest.mark.parametrize(("draw", "distribution"), DRAWS.values(), ids=DRAWS)
def test_each_draw_and_each_call_has_new_numbers_of_the_distribution(exported, draw, distribution):
    file = exported(lambda x: (draw(x.shape), draw(x.shape)), VECTOR)
    drawn = np.stack([*file(ZEROS), *file(ZEROS)])
    assert all(stats.kstest(row, distribution.cdf).pvalue > 1e-9 for row in drawn)
    assert np.abs(np.corrcoef([*drawn, np.roll(drawn[0], 1)]) - np.eye(5)).max() < 0.05


def test_a_generator_that_the_function_seeds_gives_secants_numbers(exported):
    file = exported(lambda x: (sc.random.Generator(7).uniform(x.shape), sc.random.uniform(x.shape)), VECTOR)
    (seeded, first), (_, second) = file(ZEROS[:9]), file(ZEROS[:9])
    np.testing.assert_array_equal(seeded, sc.random.Generator(7).uniform(9))
    assert not np.array_equal(first, second)


def test_each_iteration_of_a_loop_draws_again(exported):
    file = exported(lambda x: sc.scan(lambda total, row: (total, row + sc.random.uniform()), 0.0, x)[1], VECTOR)
    assert len(np.unique(file(ZEROS[:50]))) > 45


def test_a_gradient_sees_the_numbers_that_were_drawn(exported):
    def loss(x):
        y = sc.checkpoint(lambda x: sc.nn.dropout(x, 0.5))(x)
        return sc.sum(y), y

    slope, y = exported(sc.grad(loss, has_aux=True), VECTOR)(ZEROS + 1)
    assert np.array_equal(slope, y) and set(y.tolist()) == {0, 2}
