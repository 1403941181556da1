"""A habit that secant does not share is answered with secant's way."""

import pickle
import re

import numpy as np
import pytest

import secant as sc
from secant.base import equivalents


@pytest.mark.parametrize(
    "line, advice",
    [
        ("sc.random.normal(0, 1)", "normal((), 0, 1)"),
        ("sc.random.normal(0, scale=2)", "normal((), 0, 2)"),
        ("sc.random.uniform(0, 1, 100)", "uniform(100, 0, 1)"),
        ("sc.random.uniform(-1, 1, (2, 3))", "uniform((2, 3), -1, 1)"),
        ("sc.random.Generator(0).integers(0, 10)", "integers(0, 10, size=())"),
        ("sc.random.integers(2, 5, (8, 8))", "integers((8, 8), 2, 5)"),
        ("sc.random.exponential(0.5, 10)", "exponential(10, 0.5)"),
        ("sc.random.multivariate_normal(5, [0, 0], np.eye(2))", "The shape comes after them"),
        ("sc.zeros((2, 3, 4)).transpose(1, 2)", "x.swapaxes(1, 2)"),
        ("sc.zeros(3, requires_grad=True)", "sc.grad"),
        ("sc.tensor([1.0], requires_grad=True)", "sc.grad"),
        ("sc.ones(3).sum(dim=0, axis=0)", "Give one of them"),
        ("sc.sqrt([1.0], where=[True])", "sc.where(condition, sc.sqrt(...), otherwise)"),
        ("sc.max([1.0], where=[True])", "needs initial="),
        ("sc.ones(3).view(sc.int32)", "astype"),
        ("sc.optim.LambdaLR(sc.optim.SGD(sc.ones(1), 1), abs)", "schedule=LambdaLR(...)"),
        ("sc.optim.LambdaLR(sc.optim.SGD(sc.ones(1), 1), lr_lambda=abs)", "schedule=LambdaLR(...)"),
        ("sc.optim.StepLR(sc.optim.SGD(sc.ones(1), 1), step_size=7)", "schedule=StepLR(...)"),
        ("sc.optim.SGD(sc.ones(1), schedule=sc.optim.LambdaLR(lambda n: None)).current_lr", "gave None for update 0"),
        ("sc.optim.SGD(sc.ones(1), schedule=sc.optim.LambdaLR(lambda n: np.nan)).step(sc.ones(1))", "not a finite"),
        ("sc.max(sc.ones(2), sc.zeros(2))", "sc.maximum(x, y)"),
        ("sc.ones(2).min(sc.tensor(0.0))", "sc.minimum(x, y)"),
        ("sc.ones(2).max(keepdim=True)", "need a dim"),
        ("sc.random.uniform(0, 6, sc.ones(3).size)", "uniform(3, 0, 6)"),
        ("sc.random.uniform(1, 5, (np.int64(3),))", "the shape comes first"),
        ("sc.random.normal((3,), 0, 1, size=3)", "given twice"),
        ("sc.dynamic_slice(sc.ones(3), 1, 2)", "write [start]"),
        ("sc.tree_unflatten(*sc.tree_flatten([1]))", "comes first"),
        ("sc.ones(3).size(0)", "x.shape[0]"),
        ("sc.trace(sc.eye(2))", "sc.linalg.trace(x)"),
        ("sc.nn.relu(sc.ones(1), inplace=True)", "x = relu(x)"),
        ("sc.multinomial([1.0, 0.0], 2)", "without replacement, one a sample"),
        ("sc.load('owner/repo')", "hf://owner/repo"),
    ],
)
def test_a_call_that_can_only_be_a_habit_shows_the_line_to_write(line, advice):
    with pytest.raises(sc.SecantError, match=re.escape(advice)):
        eval(line, {"sc": sc, "np": np})


@pytest.mark.parametrize(
    "line, advice",
    [
        ("sc.ones(1).backward()", "sc.value_and_grad"),
        ("sc.nn.Linear(1, 1).weight.data", "weight[...] = new"),
        ("sc.nn.Linear(1, 1).to('cuda')", "to_device"),
        ("sc.optim.Adam(sc.ones(1)).zero_grad()", "Leave it out"),
        ("[p.numel() for p in sc.nn.Linear(1, 1).parameters()]", "model.parameters().values()"),
        ("sc.ones(2).max(0).indices", "x.max(dim=1)"),
        ("sc.ones(1).erfinv", "sc.special.erfinv(x)"),
        ("sc.unwrap", "np.unwrap takes tensors"),
        ("sc.no_grad", "Nothing is recorded"),
        ("sc.random.PRNGKey", "Draws take no key"),
        ("sc.lgamma", "sc.special.lgamma"),
        ("sc.nn.logsumexp", "sc.logsumexp"),
        ("sc.nn.functional.swish", "silu"),
        ("sc.random.default_rng(0).shuffle", "x = rng.permutation(x)"),
        ("sc.logistic", "sc.sigmoid"),
        ("sc.nn.pad", "sc.nn.functional"),
        ("sc.select", "sc.where"),
        ("sc.resize", "np.resize"),
        ("sc.data.DataLoader", "batches"),
    ],
)
def test_a_foreign_attribute_is_answered(line, advice):
    with pytest.raises(AttributeError, match=re.escape(advice)):
        eval(line, {"sc": sc})


def test_advice_is_only_for_what_is_absent_and_names_only_what_is_there():
    owners = [(sc.ones(1), equivalents.TENSOR), (sc.nn.Module(), equivalents.MODULE)]
    owners += [(eval(name, {"secant": sc}), table) for name, table in equivalents.NAMESPACES.items()]
    for owner, table in owners:
        assert [name for name in table if hasattr(owner, name) or name in dir(owner)] == []
        for name in set(re.findall(r"\bsc(?:\.\w+)+", " ".join(table.values()))):
            eval(name, {"sc": sc})


def test_a_module_may_use_a_name_that_has_advice():
    model = sc.nn.Module()
    model.children = [sc.nn.Linear(1, 1)]
    assert list(model.parameters()) == ["children.0.weight", "children.0.bias"] and "children" in dir(model)
    assert type(next(iter(pickle.loads(pickle.dumps(model.parameters()))))) is str


def test_gradients_have_plain_names():
    assert set(map(type, sc.grad(lambda model: model.bias.sum())(sc.nn.Linear(1, 1)))) == {str}


def test_transposing_a_matrix_to_itself_warns_at_the_users_line():
    with pytest.warns(UserWarning, match=r"x\.swapaxes\(-2, -1\)") as caught:
        assert sc.zeros((2, 3)).transpose(-2, -1).shape == (2, 3)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "name, parameters",
    [("normal", (5, 2)), ("uniform", (0, 3)), ("integers", (2, 9)), ("gamma", (2, 3)), ("binomial", (9, 0.5))],
)
def test_size_and_default_rng_take_numpys_order(name, parameters):
    expected = getattr(sc.random.Generator(1), name)((2, 3), *parameters)
    assert np.array_equal(getattr(sc.random.Generator(1), name)(*parameters, size=(2, 3)), expected)
    assert np.array_equal(getattr(sc.random.default_rng(1), name)(*parameters, (2, 3)), expected)


def test_default_rng_takes_a_dtype_by_position_and_a_shape_by_name():
    rng = sc.random.default_rng(0)
    assert rng.integers(3, 3, 2, np.int8, True).dtype == sc.int8 and rng.normal(5, shape=(2,)).shape == (2,)


@pytest.mark.parametrize("name", ["power", "square"])
def test_a_namesake_with_another_meaning_is_not_advised(name):
    with pytest.raises(AttributeError, match=f"{name}'$"):
        getattr(sc.random if name == "power" else sc.signal, name)


def test_an_empty_draw_that_cannot_be_numpys_still_works():
    assert {sc.random.normal(*call).shape for call in [(0,), (0, 0.0, 1.0), ((0,), 0, 1)]} == {(0,)}
    assert (
        sc.random.choice(5, size=(2, 1)).shape == sc.randint(9, (2, 1)).shape == sc.randn(size=(2, 1)).shape == (2, 1)
    )


@pytest.mark.parametrize("method, cov", [("cholesky", [[2, 1], [1, 3]]), ("eigh", [[1, 2], [2, 4]])])
def test_multivariate_normal_has_its_moments(method, cov):
    drawn = np.asarray(sc.random.Generator(0).multivariate_normal([1, -4], cov, size=40000, method=method))
    np.testing.assert_allclose(drawn.mean(0), [1, -4], atol=0.04)
    np.testing.assert_allclose(np.cov(drawn.T), cov, atol=0.1)


def test_a_ufunc_writes_only_where_the_condition_holds():
    for _ in range(12):  # past the point at which a call is cached
        out, divisors = sc.full(2, 7.0), sc.asarray([0.0, 2.0])
        assert sc.divide(sc.ones(2), divisors, out=out, where=divisors != 0) is out and out.tolist() == [7, 0.5]


def test_the_size_is_an_int_to_everything_else():
    x = sc.ones((2, 3))
    assert repr(x.size) == "6" and sc.arange(x.size).shape == np.zeros(x.size).shape == x.reshape(x.size).shape
    assert (np.ones(2, np.float32) / x.size).dtype == (np.float32(1) * x.size).dtype == np.float32
    assert type(pickle.loads(pickle.dumps(x.size))) is int
    halved = sc.jit(lambda n: n / 2)
    assert [float(halved(y.size)) for y in (x, x[0])] == [3, 1.5] and halved.trace_count == 1


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_follows_its_weights(replacement):
    sc.manual_seed(0)
    picks = np.asarray(sc.multinomial(sc.tile([1, 0, 3], (8000, 1)), 2, replacement))
    np.testing.assert_allclose(np.bincount(picks[:, 0]) / 8000, [0.25, 0, 0.75], atol=0.02)
    assert (picks[:, 0] == picks[:, 1]).any() == replacement
