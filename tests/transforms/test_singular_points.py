"""A finite derivative is the right one, and a structural zero adds nothing, under every transform."""

import itertools

import mpmath
import numpy as np
import onnxruntime
import pytest

import secant as sc
from secant.interpreters.subgraphs import ops_in


def array(numbers, device="reference"):
    return sc.asarray(np.array(numbers, np.float32 if device == "webgpu" else np.float64), device=device)


def scanned(f):
    """f as the second step of a scan, so that its tangents are carried in and out."""

    def step(x, is_due):
        return sc.cond(is_due, f, lambda x: x, x), None

    return lambda x: sc.scan(step, x, sc.asarray([False, True, False], device=x.device))[0]


def with_own_jvp(f):
    ruled = sc.custom_jvp(f)
    ruled.defjvp(lambda primals, tangents: sc.jvp(f, primals, tangents))
    return ruled


# Each puts a border between a function and what surrounds it.
BORDERS = {
    "none": lambda f: f,
    "jit": sc.jit,
    "checkpoint": sc.checkpoint,
    "cond": lambda f: lambda x: sc.cond(sc.sum(x) != 12345, f, lambda x: x, x),
    "scan": scanned,
    "sequence": lambda f: lambda x: sc.scan(lambda c, row: (c, f(row)), 0.0, sc.stack([x, x]))[1][1],
    "vmap": lambda f: lambda x: sc.vmap(f)(sc.stack([x, x]))[0],
    "custom_jvp": with_own_jvp,
}
FIRST = {"reverse": sc.jacrev, "forward": sc.jacfwd}
SECOND = {
    f"{outer} over {inner}": lambda f, outer=outer, inner=inner: FIRST[outer](FIRST[inner](f))
    for outer, inner in itertools.product(FIRST, FIRST)
}
RUNS = {"eager": lambda f: f, "compiled": sc.jit}


def summed(*steps):
    def function(x):
        for step in steps:
            x = step(x)
        return sc.sum(x)

    return function


def drop_first(x):
    return sc.where(sc.arange(3, device=x.device) > 0, x, 0)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", FIRST)
@pytest.mark.parametrize("run", RUNS)
def test_zeros_keep_their_kind_across_a_border(border, mode, run):
    x, inside = array([0, 1, 4]), BORDERS[border]

    def slopes(*steps):
        return np.asarray(RUNS[run](FIRST[mode](summed(*steps)))(x))

    for steps in (
        [inside(sc.sqrt), drop_first],
        [sc.sqrt, inside(drop_first)],
        [sc.sqrt, inside(sc.positive), drop_first],
    ):
        assert slopes(*steps).tolist() == [0, 0.5, 0.25]
    for steps in ([inside(drop_first), sc.sqrt], [drop_first, inside(sc.sqrt)]):
        assert slopes(*steps).tolist() == [0, 0.5, 0.25]
    for steps in ([inside(sc.sqrt), sc.cos], [sc.sqrt, inside(sc.cos)]):
        np.testing.assert_allclose(slopes(*steps), [np.nan, -np.sin(1) / 2, -np.sin(2) / 4])
    for steps in ([inside(sc.square), sc.sqrt], [sc.square, inside(sc.sqrt)]):
        np.testing.assert_allclose(slopes(*steps), [np.nan, 1, 1])


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("mode", SECOND)
def test_second_derivatives_across_a_border(border, mode):
    x, inside = array([0, 1, 4]), BORDERS[border]
    for steps in ([inside(sc.sqrt), sc.cos, sc.exp, drop_first], [sc.sqrt, sc.cos, inside(sc.exp), inside(drop_first)]):
        expected = [float(mpmath.diff(lambda t: mpmath.exp(mpmath.cos(mpmath.sqrt(t))), at, 2)) for at in (1, 4)]
        np.testing.assert_allclose(SECOND[mode](summed(*steps))(x), np.diag([0, *expected]))


def test_forward_mode_through_a_while_loop():
    def twice(step):
        return lambda x: sc.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, step(s[1])), (0, x))[1]

    x = array([0, 1, 16])
    assert np.asarray(sc.jacfwd(twice(sc.sqrt))(x)).tolist() == np.diag([np.inf, 1 / 4, 1 / 32]).tolist()
    assert sc.jacfwd(summed(twice(drop_first), sc.sqrt))(x).tolist() == [0, 0.5, 0.125]
    np.testing.assert_allclose(sc.jacfwd(summed(twice(sc.square), sc.sqrt))(x), [np.nan, 2, 32])


MASK = np.array([0.0, 1, 1])
SELECTIONS = {
    "where": lambda x: sc.where(x > 0.5, x, 0),
    "index": lambda x: x[[1, 2]],
    "slice": lambda x: x[1:],
    "triu": lambda x: sc.triu(x[None], 1),
    "maximum": lambda x: sc.maximum(x, 0.5) - (0.5 - MASK / 2),
    "max": lambda x: sc.max(sc.stack([x, sc.full_like(x, 0.5)]), axis=0) - (0.5 - MASK / 2),
    "clip": lambda x: sc.clip(x, 0.5, 9) - (0.5 - MASK / 2),
    "relu": lambda x: sc.nn.relu(x - 0.5) + (MASK / 2),
    "a constant mask": lambda x: x * MASK,
    "a bool mask": lambda x: (x > 0.5) * x,
    "a mask times a variable": lambda x: x * (MASK * (x - x + 1)),
    "a write": lambda x: sc.concat([sc.zeros_like(x[:1]), x[1:]]),
}


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize("run", RUNS)
def test_what_is_not_selected_adds_nothing_at_any_order(name, run):
    x = array([0, 1, 4])
    for f in (summed(sc.sqrt, SELECTIONS[name]), summed(SELECTIONS[name], sc.sqrt)):
        for derivative in FIRST.values():
            assert RUNS[run](derivative(f))(x).tolist() == [0, 0.5, 0.25]
        for derivative in SECOND.values():
            assert RUNS[run](derivative(f))(x).tolist() == np.diag([0, -1 / 4, -1 / 32]).tolist()
        for derivative in FIRST.values():
            third = np.asarray(RUNS[run](derivative(sc.hessian(f)))(x))
            assert third.sum(axis=(0, 1)).tolist() == [0, 3 / 8, 3 / 256]


def test_on_every_device(device):
    x = array([0, 1, 4], device)
    for run, derivative in itertools.product(RUNS.values(), FIRST.values()):
        found = run(derivative(summed(sc.sqrt, sc.cos, lambda y: y[:, None] * np.ones(2, y.dtype), lambda y: y[::2])))(
            x
        )
        np.testing.assert_allclose(found, [np.nan, 0, -np.sin(2) / 2], rtol=1e-6)
        assert run(derivative(summed(sc.sqrt, drop_first)))(x).tolist() == [0, 0.5, 0.25]


LINEAR = {
    "matmul": lambda x: x @ sc.exp(x[1:].T @ x[1:]),
    "a constant matrix": lambda x: np.array([[0.0, 0, 0], [0, 1, 2], [0, 3, 4]]) @ x,
    "cumsum": lambda x: sc.cumsum(x, axis=1),
    "fft": lambda x: sc.fft.irfft(sc.fft.rfft(x)),
    "solve": lambda x: sc.linalg.solve(np.array([[2.0, 1], [1, 3]]), x.T).T,
    "convolution": lambda x: sc.nn.conv1d(x[:, None], np.ones((1, 1, 2)))[:, 0],
    "pooling": lambda x: sc.nn.avg_pool1d(x[:, None], 2)[:, 0],
    "softmax": sc.nn.softmax,
    "pad and flip": lambda x: sc.flip(sc.pad(x, [(0, 0), (1, 1)]), axis=1),
}


@pytest.mark.parametrize("name", LINEAR)
def test_a_row_that_is_dropped_later_adds_nothing(name):
    f = summed(sc.sqrt, LINEAR[name], lambda y: y[1:], sc.sin)
    found, expected = (sc.grad(f)(array([[first] * 2, [0.1, 0.2], [0.3, 0.4]])) for first in (0, 1))
    np.testing.assert_allclose(found, expected, equal_nan=False)


def test_zeros_that_the_caller_hands_over_are_structural():
    x, direction = array([0, 4]), array([0, 1])
    for run in RUNS.values():
        assert run(lambda x, v: sc.jvp(sc.sqrt, (x,), (v,))[1])(x, direction).tolist() == [0, 0.25]
        assert run(lambda x, v: sc.vjp(sc.sqrt, x)[1](v)[0])(x, direction).tolist() == [0, 0.25]


def test_a_zero_that_is_constant_for_one_derivative_still_has_its_own():
    mixed = sc.grad(lambda y, x: sc.grad(lambda x: y * sc.sqrt(x))(x))
    assert mixed(array(0), array(4)).item() == 0.25
    assert not sc.isfinite(mixed(array(0), array(0)))


def test_the_product_of_two_selections():
    area = summed(lambda x: sc.sqrt(sc.nn.relu(x[0]) * sc.nn.relu(x[1])))
    for run, derivative in itertools.product(RUNS.values(), FIRST.values()):
        assert run(derivative(area))(array([[-1, 4, -1, 1], [4, -1, -1, 4]])).tolist() == [
            [0, 0, 0, 1],
            [0, 0, 0, 0.25],
        ]


def test_a_backward_rule_sees_plain_cotangents_and_keeps_their_kind():
    seen = []
    cosine = sc.custom_vjp(sc.cos)
    cosine.defvjp(lambda x: (sc.cos(x), x), lambda x, g: (seen.append(g.tolist()) or -g * sc.sin(x),))
    x = array([0, 1, 4])
    assert sc.grad(summed(sc.sqrt, cosine, drop_first))(x)[0] == 0
    assert sc.isnan(sc.grad(summed(sc.sqrt, cosine))(x)[0])
    assert seen[0] == [0, 1, 1]


DISTANCES = {
    "sqrt": lambda d: sc.sqrt(sc.sum(d * d)),
    "dot": lambda d: sc.sqrt(d @ d),
    "norm": sc.linalg.norm,
    "hypot": lambda d: sc.hypot(d[0], d[1]),
    "complex abs": lambda d: sc.abs(sc.complex(d[0], d[1])),
}


@pytest.mark.parametrize("name", DISTANCES)
@pytest.mark.parametrize("mode", SECOND)
def test_the_curvature_of_a_matern_kernel_is_right_or_nan(name, mode):
    def kernel(d):
        r = 3**0.5 * DISTANCES[name](d)
        return (1 + r) * sc.exp(-r)

    for run in RUNS.values():
        found = np.asarray(run(SECOND[mode](kernel))(array([0, 0])))
        assert (np.isnan(found) | np.isclose(found, -3 * np.eye(2))).all()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sc.sqrt(x) * sc.sqrt(x),
        lambda x: sc.special.cbrt(x**3),
        lambda x: sc.exp(sc.log(x)),
        lambda x: sc.atan(1 / x),
        lambda x: sc.cos(sc.acos(1 - x)),
        lambda x: sc.log1p(sc.exp(x + 1000)),
        lambda x: sc.nn.softmax(sc.log(sc.stack([x, x + 1])))[0],
        lambda x: sc.prod(sc.sqrt(sc.stack([x, x]))),
        lambda x: sc.cumprod(sc.sqrt(sc.stack([x, x])))[1],
        lambda x: sc.special.xlogy(sc.sqrt(x), 1 + sc.sqrt(x)),
    ],
)
def test_a_computed_zero_does_not_cancel_an_infinity(f):
    for run, derivative in itertools.product(RUNS.values(), FIRST.values()):
        assert sc.isnan(run(derivative(f))(array(0)))


def test_a_scan_sums_a_narrow_gradient_in_float32():
    def total(w):
        return sc.scan(lambda c, x: (c, w * x), 0.0, sc.ones(4096, dtype=w.dtype))[1].sum()

    for dtype in (sc.bfloat16, sc.float16):
        assert sc.grad(total)(sc.ones((), dtype=dtype)).item() == 4096


@pytest.mark.parametrize("mode", FIRST)
def test_an_exported_gradient_tells_the_zeros_apart(mode, tmp_path):
    def slopes(x):
        return [FIRST[mode](summed(sc.sqrt, sc.cos, select))(x) for select in (sc.positive, lambda y: y[1:])]

    x = np.array([0, 1, 4], np.float32)
    sc.export(slopes, tmp_path / "slopes.onnx", x)
    session = onnxruntime.InferenceSession(tmp_path / "slopes.onnx")
    rest = [-np.sin(1) / 2, -np.sin(2) / 4]
    np.testing.assert_allclose(
        session.run(None, {session.get_inputs()[0].name: x}), [[np.nan, *rest], [0, *rest]], 1e-6
    )


@pytest.mark.parametrize("run", RUNS)
def test_stop_at_nan_stops_only_at_a_computed_zero(run):
    x = array([0, 1, 4], "cpu")
    with sc.debug.stop_at_nan():
        assert RUNS[run](sc.grad(summed(sc.sqrt, drop_first)))(x)[0] == 0
        assert not RUNS[run](sc.grad(sc.linalg.norm))(x * 0).any()
        with pytest.raises(sc.debug.NanError, match="sqrt: the backward pass gave NaN"):
            RUNS[run](sc.grad(summed(sc.sqrt, sc.cos)))(x)


def test_an_ordinary_training_step_computes_no_mask():
    nn = sc.nn
    model = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), nn.RMSNorm(8), nn.ReLU(), nn.ELU())
    step = sc.grad(lambda model, x: nn.losses.cross_entropy(model(x)[0], sc.arange(4)))
    assert "live" not in str(sc.trace(lambda x: step(model, x), sc.ones((1, 4, 8))))
    assert "live" in str(sc.trace(sc.grad(summed(sc.sqrt, sc.cos)), sc.ones(3)))


@pytest.mark.parametrize(
    "f",
    [
        sc.linalg.norm,
        sc.std,
        sc.nanstd,
        lambda x: sc.linalg.vector_norm(x, ord=3),
        lambda x: sc.hypot(x[0], x[1]),
        lambda x: sc.abs(sc.fft.rfft(x)),
        lambda x: sc.nn.pairwise_distance(x, np.zeros(3), eps=0),
        lambda x: sc.nn.cosine_similarity(x, x, axis=0),
    ],
)
def test_a_norm_has_the_subgradient_zero_at_zero(f):
    for run, derivative in itertools.product(RUNS.values(), FIRST.values()):
        assert run(derivative(summed(f, sc.cos)))(array([0, 0, 0])).tolist() == [0, 0, 0]


@pytest.mark.parametrize("point", [[2, 0, 3, 5], [0, 2, 0, 5], [0, 0, 0, 0]])
def test_a_running_product_at_zeros(point):
    def written_out(x):
        return sc.stack([x[0], x[0] * x[1], x[0] * x[1] * x[2], x[0] * x[1] * x[2] * x[3]])

    for derivative in (*FIRST.values(), *SECOND.values()):
        np.testing.assert_array_equal(derivative(sc.cumprod)(array(point)), derivative(written_out)(array(point)))


@pytest.mark.parametrize("name", ["eigh", "svd"])
@pytest.mark.parametrize("mode", FIRST)
def test_repeated_eigenvalues_spoil_only_their_own_vectors(name, mode):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    weights = np.arange(9.0).reshape(3, 3)

    def pairs(xp, x):
        values, vectors = xp.linalg.eigh(x) if name == "eigh" else xp.linalg.svd(x)[1::-1]
        return (values[::-1], vectors[:, ::-1]) if name == "eigh" else (values, vectors)

    def rebuilt(x, xp=sc, count=3):
        values, vectors = pairs(xp, (x + x.T) / 2)
        return xp.sum((vectors[:, :count] * values[:count]) @ vectors[:, :count].T * weights)

    for basis in (np.eye(3), rotation):  # rounding splits the second's equal values
        x, steps = basis @ np.diag([3.0, 1, 1]) @ basis.T, 1e-6 * np.eye(9).reshape(9, 3, 3)
        expected = [(rebuilt(x + step, np, 1) - rebuilt(x - step, np, 1)) / 2e-6 for step in steps]
        np.testing.assert_allclose(FIRST[mode](lambda x: rebuilt(x, count=1))(array(x)).ravel(), expected, atol=1e-6)
        found = np.asarray(FIRST[mode](rebuilt)(array(x)))
        assert (~np.isfinite(found) | np.isclose(found, (weights + weights.T) / 2)).all()


@pytest.mark.parametrize("mode", FIRST)
def test_a_factorisation_with_dependent_vectors_has_no_finite_wrong_derivative(mode):
    jordan, dependent = np.array([[1.0, 1], [0, 1]]), np.array([[1, 3, 1], [2, 6, 5], [0.3, 0.9, 2]])
    weights = np.arange(9.0).reshape(3, 3)
    for f, x, expected in (
        (lambda x: sc.real(sc.linalg.eigvals(x) ** 2), jordan, 2 * jordan.T),
        (lambda x: sc.matmul(*sc.linalg.qr(x)) * weights, dependent, weights),
    ):
        found = np.asarray(FIRST[mode](summed(f))(array(x)))
        assert (np.isnan(found) | np.isclose(found, expected)).all()


@pytest.mark.parametrize("order", [0, 1])
def test_the_derivatives_of_a_scaled_bessel_function(order):
    f = (sc.special.i0e, sc.special.i1e)[order]

    def exact(x, side, n):
        with mpmath.workdps(50):
            return float(mpmath.diff(lambda t: mpmath.exp(-side * t) * mpmath.besseli(order, t), x, n))

    points = [1e-3, -0.49, 0.51, 7, -24, 26, -1e3, 1e6]
    for dtype, tolerance in ((np.float64, 1e-13), (np.float32, 3e-5)):
        found = sc.grad(summed(f))(sc.asarray(points, dtype=dtype))
        np.testing.assert_allclose(found, [exact(x, np.sign(x), 1) for x in points], rtol=tolerance)
    for n in (1, 2, 3):
        f = sc.grad(f)
        assert f(array(0)).item() == pytest.approx((exact(0, 1, n) + exact(0, -1, n)) / 2)


# Random programs. Each step is written once, for secant's tensors and for arrays of mpmath's numbers.


class Exact:
    """The few functions that the programs use. Outside its domain a function gives NaN."""

    concat, sum = staticmethod(np.concatenate), staticmethod(np.sum)
    where = staticmethod(lambda condition, x, y: np.where(condition, x, mpmath.mpf(y)))

    def __getattr__(self, name):
        def real(x):
            y = mpmath.sign(x) * mpmath.cbrt(abs(x)) if name == "cbrt" else getattr(mpmath, name)(x)
            return y if isinstance(y, mpmath.mpf) else mpmath.nan

        return np.frompyfunc(real, 1, 1)


STEPS = [
    lambda m, x, y: m.sqrt(x),
    lambda m, x, y: m.sqrt(x),
    lambda m, x, y: (sc.special if m is sc else m).cbrt(x),
    lambda m, x, y: m.sqrt(x) * x,
    lambda m, x, y: m.acos(1 - x / 8),
    lambda m, x, y: m.exp(m.log(x) / 2),
    lambda m, x, y: m.cos(x),
    lambda m, x, y: m.cos(x) - 1,
    lambda m, x, y: m.sin(x),
    lambda m, x, y: (1 + x) * m.exp(-x),
    lambda m, x, y: x * x,
    lambda m, x, y: x * y,
    lambda m, x, y: x * y,
    lambda m, x, y: x + y,
    lambda m, x, y: x / (2 + m.sin(y)),
    lambda m, x, y: x * MASK,
    lambda m, x, y: m.where(y > 0.37, x, 0),
    lambda m, x, y: m.where(y < 0.37, x, 0),
    lambda m, x, y: x[[1, 1, 0]],
    lambda m, x, y: m.concat([x[1:], y[:1]]),
    lambda m, x, y: x[:1] + y[2:] + np.zeros(3),
    lambda m, x, y: np.array([[0.0, 1, 0], [0, 0, 2], [1, 1, 0]]) @ x,
    lambda m, x, y: (x[:2] @ y[:2]) * np.ones(3),
]


def random_program(rng):
    steps = [(STEPS[rng.integers(len(STEPS))], rng.integers(i + 1)) for i in range(rng.integers(2, 7))]

    def program(m, x, border=lambda f: f):
        values = [x]
        for step, other in steps:
            values.append(border(lambda x, step=step, y=values[other]: step(m, x, y))(values[-1]))
        return m.sum(values[-1])

    return program


def limits(program, point, places):
    """The one-sided difference quotients along these axes, on each side where the function is defined."""
    for signs in itertools.product((1, -1), repeat=len(places)):
        # The later step is far shorter, so that this is a derivative of a derivative.
        steps = [sign * mpmath.mpf(10) ** -(100 * 4**i) for i, sign in enumerate(signs)]
        total = 0
        for taken in itertools.product((0, 1), repeat=len(places)):
            x = np.array(list(map(mpmath.mpf, point)), object)
            for place, step, is_taken in zip(places, steps, taken):
                x[place] += step * is_taken
            total += (-1) ** (len(places) - sum(taken)) * program(Exact(), x)
        if mpmath.isfinite(total):
            yield float(total / mpmath.fprod(steps))


@pytest.mark.parametrize("seed", range(4))
def test_each_finite_derivative_of_a_random_program_is_a_one_sided_limit(seed):
    rng, checked = np.random.default_rng(seed), 0
    for _ in range(8):
        program, point = random_program(rng), rng.choice([0.0, 0.0, 1.0, 2.0], 3)
        border, run = BORDERS[rng.choice(["none", "none", "jit", "checkpoint"])], RUNS[rng.choice(list(RUNS))]
        for order, modes in ((1, FIRST), (2, SECOND)):
            found = [
                np.asarray(run(mode(lambda x, f=program, b=border: f(sc, x, b)))(array(point)))
                for mode in modes.values()
            ]
            for places in itertools.product(range(3), repeat=order):
                finite = [x[places] for x in found if np.isfinite(x[places])]
                with mpmath.workdps(1000):
                    expected = list(limits(program, point, places)) if finite else []
                for number in finite if expected else []:
                    assert np.isclose(number, expected, rtol=1e-7, atol=1e-7).any(), (point, places, number, expected)
                    checked += 1
    assert checked > 100


def test_a_checkpoint_that_divides_by_a_constant_computes_no_masks():
    layer = sc.checkpoint(lambda x: sc.nn.rms_norm(x, 4, eps=1e-5) @ x)
    graph = sc.debug.optimized(sc.grad(lambda x: layer(layer(x))[0].sum()), sc.ones((4, 4)))
    assert not ops_in(graph) & {"less", "not_equal", "bitwise_or"}
