"""Draws follow their distributions, keep inside their ranges, and are the same however they are run."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import secant as sc
from secant.core.value import constant
from secant.primitives.movement import on_device
from secant.primitives.random import threefry
from secant.random import noise
from secant.tensor import wrap
from secant.transforms.jit import Jitted

COUNT = 100_000
UNLIKELY = 1e-4  # a p-value below this fails

CONTINUOUS = {
    "uniform": ("uniform", (-2, 3), stats.uniform(-2, 5)),
    "normal": ("normal", (1, 2), stats.norm(1, 2)),
    "lognormal": ("lognormal", (1, 0.5), stats.lognorm(0.5, scale=math.e)),
    "exponential": ("exponential", (3,), stats.expon(scale=3)),
    "gumbel": ("gumbel", (1, 2), stats.gumbel_r(1, 2)),
    "laplace": ("laplace", (1, 2), stats.laplace(1, 2)),
    "logistic": ("logistic", (1, 2), stats.logistic(1, 2)),
    "cauchy": ("cauchy", (1, 2), stats.cauchy(1, 2)),
    "truncated": ("truncated_normal", (1, 2), stats.truncnorm(-2, 2, 1, 2)),
    "truncated on one side": ("truncated_normal", (0, 1, 0.5, math.inf), stats.truncnorm(0.5, math.inf)),
    "truncated in a tail": ("truncated_normal", (0, 1, -8.5, -8), stats.truncnorm(-8.5, -8)),
    "truncated past underflow": ("truncated_normal", (0, 1, 40, 40.125), stats.truncnorm(40, 40.125)),
    "gamma": ("gamma", (2.5, 3), stats.gamma(2.5, scale=3)),
    "gamma of 1": ("gamma", (1,), stats.gamma(1)),
    "gamma, small": ("gamma", (0.2,), stats.gamma(0.2)),
    "gamma, large": ("gamma", (1e7, 1e-4), stats.gamma(1e7, scale=1e-4)),
    "chisquare": ("chisquare", (3,), stats.chi2(3)),
    "standard_t": ("standard_t", (1.5,), stats.t(1.5)),
    "beta": ("beta", (0.5, 3), stats.beta(0.5, 3)),
}
DISCRETE = {
    "integers": ("integers", (-3, 4), stats.randint(-3, 4)),
    "bernoulli": ("bernoulli", (0.3,), stats.bernoulli(0.3)),
    **{f"poisson of {mean}": ("poisson", (mean,), stats.poisson(mean)) for mean in (0.3, 9.9, 10, 1e9)},
    **{f"binomial of {n}": ("binomial", (n, p), stats.binom(n, p)) for n, p in [(7, 0.3), (20, 0.5), (10**6, 0.9)]},
}


def over(table):
    return pytest.mark.parametrize(("name", "parameters", "law"), table.values(), ids=table)


def assert_frequencies(found, chances):
    chances = np.asarray(chances) / np.sum(chances)
    counts = np.bincount(np.ravel(found), minlength=len(chances))
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], counts.sum() * chances[chances > 0]).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_gives_the_known_answers_of_random123(key, counter, expected, device):
    key, counter = (on_device(constant(np.uint64(low | high << 32), sc.uint64), device) for low, high in (key, counter))
    assert int(wrap(threefry(key, counter))) == expected[0] | expected[1] << 32


@over(CONTINUOUS)
@pytest.mark.parametrize("dtype", [sc.float32, sc.float64])
def test_floats_follow_their_law(rng, name, parameters, law, dtype):
    x = np.asarray(getattr(rng, name)(COUNT, *parameters, dtype=dtype))
    assert x.dtype == dtype and np.isfinite(x).all()
    levels = law.cdf(x.astype(np.float64))
    assert stats.kstest(levels, "uniform").pvalue > UNLIKELY
    edges = np.array([0, 1e-4, 1e-3, 1e-2, 0.99, 0.999, 0.9999, 1])  # the test above hardly sees the tails
    assert_frequencies(np.digitize(levels, edges[1:-1]), np.diff(edges))


@over(DISCRETE)
def test_counts_follow_their_law(rng, name, parameters, law):
    x = np.asarray(getattr(rng, name)(COUNT, *parameters)).astype(np.int64)
    edges = np.unique(law.ppf([1e-3, 0.01, *np.linspace(0.05, 0.95, 19), 0.99, 0.999]))
    assert_frequencies(np.searchsorted(edges, x), np.diff([0, *law.cdf(edges), 1]))


@over(CONTINUOUS | DISCRETE)
def test_every_way_of_running_gives_the_same_numbers(name, parameters, law):
    def drawn(device, transform):
        rng = sc.random.Generator(5)
        draw = transform(lambda x: getattr(rng, name)(x.shape, *parameters, device=device))
        results = [draw(sc.zeros(shape, device=device)) for shape in [(3, 37), (5, 18)]]
        assert all(x.device == device for x in results) and getattr(draw, "trace_count", 1) == 1
        return np.concatenate([np.ravel(x) for x in results])

    def compiled(function):
        return Jitted(function, dynamic_dims=lambda shapes: [["a", "b"]])

    eager, reference = drawn("cpu", lambda f: f), drawn("reference", lambda f: f)
    folded = 1e-6 * (name == "truncated_normal")  # jit works out ndtr of constant bounds while it traces, in float64
    np.testing.assert_allclose(drawn("cpu", compiled), eager, rtol=folded)
    np.testing.assert_array_equal(drawn("reference", compiled), reference)
    tolerance = 0 if name == "uniform" or eager.dtype.kind != "f" else 1e-5
    np.testing.assert_allclose(eager, reference, rtol=tolerance, atol=tolerance)


def test_neighbouring_elements_draws_and_seeds_are_unrelated(rng):
    x = np.asarray(rng.uniform(COUNT + 1))
    by_draw = np.array([float(rng.uniform()) for _ in range(2001)])
    by_seed = np.array([float(sc.random.Generator(seed).uniform()) for seed in range(2001)])
    for numbers in (x, by_draw, by_seed):
        cells = (numbers * 8).astype(int)
        assert_frequencies(cells[:-1:2] * 8 + cells[1::2], np.ones(64))


@over(CONTINUOUS)
@pytest.mark.parametrize("dtype", [sc.float16, sc.float32, sc.float64])
@pytest.mark.parametrize("bits", [0, 1, 2**64 - 2, 2**64 - 1])
def test_the_most_extreme_bits_give_finite_numbers_in_range(monkeypatch, rng, name, parameters, law, dtype, bits):
    monkeypatch.setattr(noise.Noise, "bits", lambda self: (self.counter & 0) | constant(np.uint64(bits), sc.uint64))
    x = float(getattr(rng, name)((), *parameters, dtype=dtype, device="reference"))
    low, high = law.support()
    assert math.isfinite(x) and low <= x <= high
    assert name == "truncated_normal" or x != high
    assert name not in ("gamma", "beta", "chisquare", "lognormal") or x > 0


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16, sc.float32, sc.float64])
def test_uniform_never_rounds_up_to_high(rng, dtype, device):
    low = sc.asarray(1, dtype=dtype, device=device)
    high = low + 3 * float(sc.finfo(dtype).eps)
    x = rng.uniform(1000, low, high)
    assert x.dtype == dtype and sc.min(x) == low and sc.max(x) == sc.nextafter(high, low)


def test_uniform_spans_the_whole_range_of_floats(rng):
    x = np.asarray(rng.uniform(1000, -3e38, 3e38))
    assert np.isfinite(x).all() and x.min() < -2e38 and x.max() > 2e38


def test_integers_have_no_modulo_bias(rng):
    assert_frequencies(np.asarray(rng.integers(COUNT, 3 << 62, dtype=sc.uint64) >> 62).astype(int), [1, 1, 1])
    assert_frequencies(np.asarray(rng.integers(COUNT, 3 << 62, dtype=sc.uint64) % 3).astype(int), [1, 1, 1])


@pytest.mark.parametrize("dtype", [sc.int8, sc.uint8, sc.int32, sc.int64, sc.uint64])
def test_integers_cover_a_whole_dtype(rng, dtype, device):
    limits = np.iinfo(dtype)
    x = rng.integers(4000, int(limits.min), int(limits.max) + 1, dtype=dtype, device=device)
    assert x.dtype == dtype
    assert_frequencies([(n - int(limits.min)) >> (limits.bits - 2) for n in x.tolist()], [1] * 4)


def test_bounds_of_integers_may_be_tensors_and_are_checked_when_compiled(rng, device):
    draw = sc.jit(lambda high: rng.integers((200, 2), [0, -5], high, dtype=sc.int8))
    x = np.asarray(draw(sc.asarray([3, 128], device=device)))
    assert set(x[:, 0]) == {0, 1, 2} and x[:, 1].min() >= -5
    for high in ([0, 1], [3, 129], [3, -(2**63)]):
        with pytest.raises(sc.ArgumentError, match="low must be less than high"):
            draw(sc.asarray(high, device=device))


def test_bernoulli_is_certain_at_the_ends(rng, device):
    x = rng.bernoulli((COUNT, 3), [0.0, 1e-12, 1.0], device=device)
    assert x.sum(axis=0).tolist() == [0, 0, COUNT]


def test_counts_at_the_ends_of_their_parameters(rng, device):
    assert rng.poisson(3, 0, device=device).tolist() == [0, 0, 0]
    assert rng.binomial(None, [0, 50, 50], [0.5, 0.0, 1.0], device=device).tolist() == [0, 0, 50]


def test_dirichlet_sums_to_one_and_has_beta_margins(rng):
    x = np.asarray(rng.dirichlet(COUNT, [0.5, 2, 3]))
    np.testing.assert_allclose(x.sum(axis=1), 1, rtol=1e-6)
    assert stats.kstest(x[:, 0], stats.beta(0.5, 5).cdf).pvalue > UNLIKELY


def test_tiny_concentrations_give_no_nan(rng):
    assert_frequencies(rng.dirichlet(3000, [1e-20, 1e-20, 2e-20]).argmax(1), [1, 1, 2])
    assert_frequencies(rng.beta(3000, 1e-20, 3e-20) > 0.5, [3, 1])


def test_a_rejection_loop_ends_whatever_its_parameter(rng, device):
    x = rng.gamma(None, sc.asarray([np.nan, -1, 0, 1e-45, 3e38, np.inf], device=device))
    assert sc.isnan(x).tolist() == [True, True, True, False, False, True]
    with pytest.raises(sc.ArgumentError, match="lam must be from 0"):
        sc.jit(lambda lam: rng.poisson(None, lam))(sc.asarray([np.nan, -1, np.inf, 1e30], device=device))


@pytest.mark.parametrize("a", [1.0, 2.5, 50.0, 1e4])
def test_a_gamma_draw_keeps_its_quantile_as_the_concentration_moves(rng, a, device):
    start = sc.full(50, a, dtype=sc.float64, device=device)
    x, slope = map(np.asarray, sc.jvp(lambda a: rng.gamma(None, a), (start,), (sc.ones_like(start),)))
    ahead, behind = (stats.gamma(a + step).ppf(stats.gamma(a).cdf(x)) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(slope, (ahead - behind) / 2e-4, rtol=1e-6)


@pytest.mark.parametrize(
    ("draw", "mean"),
    [
        (lambda rng, t: rng.gamma(COUNT, t), lambda t: t),
        (lambda rng, t: rng.beta(COUNT, t, 2), lambda t: t / (t + 2)),
        (lambda rng, t: rng.truncated_normal(COUNT, 0, 1, t, sc.inf), lambda t: stats.truncnorm(t, np.inf).mean()),
    ],
    ids=["gamma", "beta", "truncated_normal"],
)
def test_the_gradient_of_a_sample_mean_is_that_of_the_mean(rng, draw, mean):
    found = sc.jit(sc.grad(lambda t: draw(rng, t).mean()))(sc.asarray(0.4))
    assert float(found) == pytest.approx((mean(0.401) - mean(0.399)) / 0.002, rel=0.02)


def test_categorical_follows_the_softmax_of_each_row(rng, device):
    logits = np.array([[0, 1, -np.inf, 2], [1e8, 1e8, 0, 1e8], [np.inf, 0, np.inf, 0]], np.float32)
    picks = np.asarray(rng.categorical(logits.T, (20_000, 3), axis=0, device=device))
    for found, chances in zip(picks.T, [np.exp(logits[0].astype(float)), [1, 1, 0, 1], [1, 0, 1, 0]]):
        assert_frequencies(found, chances)


@pytest.mark.parametrize("transform", [lambda draw: draw, sc.jit, sc.vmap], ids=["eager", "jit", "vmap"])
def test_a_tensor_that_gives_no_probabilities_is_an_error(rng, device, transform):
    def dropout(p):
        return sc.nn.dropout(sc.ones_like(p), p, generator=rng)

    for draw, bad_rows in [
        (rng.categorical, [[0, np.nan], [-np.inf, -np.inf]]),
        (lambda p: rng.bernoulli(p=p), [[0, np.nan], [0, 1.5], [-0.1, 1]]),
        (dropout, [[0, 1.5]]),
    ]:
        for row in bad_rows:
            with pytest.raises(sc.ArgumentError, match="NaN"):
                np.asarray(transform(draw)(sc.asarray([[0.5, 0.5], row], device=device)))


def test_every_permutation_is_as_likely(rng):
    orders = list(itertools.permutations(range(3)))
    assert_frequencies([orders.index(tuple(rng.permutation(3).tolist())) for _ in range(1200)], [1] * 6)


def test_permutation_moves_whole_slices(rng, device):
    x = sc.arange(40, device=device).reshape((2, 20))
    shuffled = sc.jit(lambda x: rng.permutation(x, axis=1))(x)
    assert shuffled.tolist() != x.tolist() and sorted(shuffled.T.tolist()) == x.T.tolist()
    assert rng.permutation(0).shape == (0,)


def test_choice_follows_its_weights(rng, device):
    assert_frequencies(rng.choice(5, COUNT, device=device), [1] * 5)
    assert_frequencies(rng.choice(5, COUNT, p=[0, 1, 0, 3, 0], device=device), [0, 1, 0, 3, 0])
    assert rng.choice(np.zeros((2, 7, 3)), (4, 5), axis=1, device=device).shape == (2, 4, 5, 3)


def test_choice_without_replacement(rng):
    assert sorted(np.ravel(rng.choice(12, (3, 4), replace=False))) == list(range(12))
    draw = sc.jit(lambda: rng.choice(4, 2, replace=False, p=[1, 0, 2, 5]))
    first, second = np.array([draw().tolist() for _ in range(2000)]).T
    assert_frequencies(first, [1, 0, 2, 5])
    assert_frequencies(second[first == 3], [1, 0, 2, 0])


def test_picks_need_one_trace_for_all_sizes(rng, device):
    def picks(x):
        return [
            rng.categorical(x),
            rng.permutation(x, axis=1),
            rng.choice(x.shape[1], x.shape[0], p=x[0]),
            rng.choice(x, x.shape[0] - 1, replace=False),
            rng.integers(x.shape[0], x.shape[1], device=device),
            rng.dirichlet(None, x).argmax(1),
            sc.nn.dropout(x, generator=rng),
        ]

    compiled = Jitted(picks, dynamic_dims=lambda shapes: [["a", "b"]])
    for shape in [(3, 7), (9, 4)]:
        x, results = sc.arange(1.0, math.prod(shape) + 1, device=device).reshape(shape), []
        for function in (picks, compiled):
            rng.seed(3)
            results.append([result.tolist() for result in function(x)])
        assert results[0] == results[1]
    assert compiled.trace_count == 1


def test_parameters_give_the_shape_the_dtype_and_the_device(rng, device):
    x = rng.normal(loc=sc.asarray([[0.0], [100.0]], dtype=sc.float64, device=device), scale=[1, 2, 0])
    assert (x.shape, x.dtype, x.device) == ((2, 3), sc.float64, device)
    assert x[:, 2].tolist() == [0, 100]
    assert rng.normal().shape == () and rng.normal((0, 3), device=device).shape == (0, 3)


def test_a_tensor_parameter_out_of_range_gives_nan(rng, device):
    assert sc.isnan(rng.normal(scale=sc.asarray([1.0, -1.0], device=device))).tolist() == [False, True]
    assert sc.isnan(rng.normal(loc=sc.asarray([1.0, sc.inf], device=device))).tolist() == [False, True]
    assert sc.isnan(rng.uniform(high=sc.asarray([1.0, sc.inf], device=device))).tolist() == [False, True]
    assert sc.isnan(rng.uniform(low=sc.asarray([0.0, 2.0], device=device))).tolist() == [False, True]


@pytest.mark.parametrize("transform", [lambda f: f, sc.jit], ids=["eager", "compiled"])
def test_draws_are_differentiable_by_their_parameters(rng, transform, device):
    def gradients(name):
        rng.seed(1)
        standard = getattr(rng, name)(5, device=device)
        rng.seed(1)
        total = sc.grad(lambda a, b: getattr(rng, name)(5, a, b).sum(), argnums=(0, 1))
        found = transform(total)(*(sc.asarray(x, device=device) for x in (2.0, 3.0)))
        return [float(x) for x in found], float(standard.sum())

    found, total = gradients("normal")
    assert found == pytest.approx([5, total], abs=1e-5)
    found, total = gradients("uniform")
    assert found == pytest.approx([5 - total, total], abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.normal((2, -1)), "random.normal: shape"),
        (lambda r: r.normal([2.5]), "must be an integer"),
        (lambda r: r.normal(3, scale=-1), "scale must be 0 or more"),
        (lambda r: r.normal(3, dtype=sc.int32), "dtype cannot be int32"),
        (lambda r: r.normal(3, loc=1j, dtype=sc.float32), "loc must hold real numbers"),
        (lambda r: r.normal(3, loc=[0.0, 1.0]), "does not broadcast to shape"),
        (lambda r: r.normal(3, device="tpu"), "tpu"),
        (lambda r: r.normal(3, sc.zeros(3), device="reference"), "to_device"),
        (lambda r: r.uniform(3, 2, 1), "low must not be more than high"),
        (lambda r: r.uniform(3, 0, math.inf), "high must be finite"),
        (lambda r: r.integers(3, 0), "low must be less than high"),
        (lambda r: r.integers(3, 257, dtype=sc.uint8), "must fit uint8"),
        (lambda r: r.integers(3, sc.asarray(-1), 5, dtype=sc.uint64), "must fit uint64"),
        (lambda r: r.integers(3, 2.5), "high must hold whole numbers"),
        (lambda r: r.bernoulli(3, 1.5), "p must be from 0 to 1"),
        (lambda r: r.gamma(3, 0), "a must be more than 0"),
        (lambda r: r.dirichlet(3, 1.0), "a concentration for each"),
        (lambda r: r.truncated_normal(3, lower=3), "lower must not be more than upper"),
        (lambda r: r.binomial(3, 2.5, 0.5), "n must be a whole number"),
        (lambda r: r.binomial(2, 5, [0.5, 1.5]), "p must be from 0 to 1"),
        (lambda r: r.categorical(sc.zeros((2, 0))), "nothing to pick"),
        (lambda r: r.categorical(sc.zeros(300), dtype=sc.uint8), "wider dtype"),
        (lambda r: r.choice(3, 4, replace=False), "replace=True"),
        (lambda r: r.choice([], 1), "at least one item"),
        (lambda r: r.choice(3, p=[1, 1]), "a weight for each"),
        (lambda r: r.choice(2, p=[2, -1]), "not negative"),
        (lambda r: sc.jit(lambda p: r.choice([1, 2], 99, p=p))(sc.zeros(2)), "above 0"),
        (lambda r: r.choice(3, 2, replace=False, p=[1, 0, 0]), "above 0"),
        (lambda r: r.permutation(-1), "0 or more"),
        (lambda r: r.seed(-1), "seed must be from 0"),
        (lambda r: r.seed(0.5), "seed must be an integer"),
        (lambda r: sc.jit(lambda: sc.random.Generator().normal())(), "outside the function"),
        (lambda r: sc.nn.dropout([1.0], 2), "dropout: p must be from 0 to 1"),
        (lambda r: sc.nn.dropout([1.0], generator=np.random.default_rng()), "sc.random.Generator"),
    ],
)
def test_bad_arguments_are_named(rng, call, message):
    with pytest.raises(sc.SecantError, match=message):
        call(rng)


@pytest.mark.parametrize("transform", [lambda f: f, sc.jit], ids=["eager", "compiled"])
def test_dropout_keeps_the_mean_and_its_gradient_has_the_same_mask(rng, transform, device):
    def total(x, p):
        y = sc.nn.dropout(x, p, generator=rng)
        return y.sum(), y

    step, x = transform(sc.grad(total, has_aux=True)), sc.ones(COUNT, device=device)
    gradient, y = map(np.asarray, step(x, 0.2))
    np.testing.assert_array_equal(gradient, y)
    assert set(y) == {0, 1.25}
    assert_frequencies(y > 0, [0.2, 0.8])
    assert all(not result.any() for result in step(x, 1.0)) and all((result == 1).all() for result in step(x, 0.0))
    assert (sc.nn.dropout(x, training=False) == 1).all()
