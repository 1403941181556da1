"""A weight that the loss does not use is left alone, as PyTorch leaves one whose gradient is None."""

import pickle

import numpy as np
import pytest

import secant as sc


class Heads(sc.nn.Module):
    def __init__(self):
        self.a, self.b, self.zero = (sc.nn.Parameter(sc.ones(2, device="reference")) for _ in range(3))


def loss(model, head="a"):
    return sc.sum(getattr(model, head)) + sc.sum(0 * model.zero)


def sgd(model, **options):
    return sc.optim.SGD(model, lr=0.25, momentum=0.5, weight_decay=1.0, **options)


def firsts(model):
    return [float(weight[0]) for weight in (model.a, model.b, model.zero)]


def added_in_place(model):
    total = sc.grad(loss)(model)
    for name, gradient in sc.grad(loss)(model).items():
        total[name] += gradient
        total[name] /= 2
    return total


GRADIENTS = {
    "plain": sc.grad(loss),
    "of a jitted loss": sc.grad(sc.jit(loss)),
    "vjp": lambda model: sc.vjp(loss, model)[1](1.0)[0],
    "over ranks": lambda model: sc.distributed.mean(sc.grad(loss)(model)),
    "averaged by hand": lambda model: {name: 0.5 * sum([g, g]) for name, g in sc.grad(loss)(model).items()},
    "added in place": added_in_place,
}


@pytest.mark.parametrize("wrapped", [lambda step: step, sc.jit], ids=["eager", "jitted"])
@pytest.mark.parametrize("way", GRADIENTS)
def test_an_unused_weight_stays_and_one_with_a_computed_zero_decays(way, wrapped):
    model = Heads()
    opt = sgd(model, clip_norm=100.0)
    wrapped(lambda: opt.step(GRADIENTS[way](model)))()
    assert firsts(model) == [0.5, 1, 0.75]
    assert [int(opt.state_dict()[f"step/{name}"]) for name in ("a", "b", "zero")] == [1, 0, 1]


@pytest.mark.parametrize("wrapped", [lambda step: step, sc.jit], ids=["eager", "jitted"])
def test_momentum_waits_while_its_weight_is_unused(wrapped):
    model = Heads()
    opt = sgd(model)
    step = wrapped(lambda head: opt.step(sc.grad(loss)(model, head)))
    for head in "aba":
        step(head)
    assert firsts(model)[:2] == [0.5 - 0.25 * (0.5 * 2 + 1.5), 0.5]
    assert opt._compiled_step.trace_count <= 1


@pytest.mark.parametrize("wrapped", [lambda step: step, sc.jit], ids=["eager", "jitted"])
@pytest.mark.parametrize(("heads", "expected"), [("aa", [0.5, 1]), ("ba", [0.625, 0.625])])
def test_accumulation_moves_the_weights_that_any_of_its_batches_used(heads, expected, wrapped):
    model = Heads()
    opt = sgd(model, accumulate=2)
    step = wrapped(lambda head: opt.step(sc.grad(loss)(model, head)))
    for head in heads:
        step(head)
    assert firsts(model) == [*expected, 0.75]


@pytest.mark.parametrize("jit", [True, False])
def test_fit_leaves_an_unused_head(jit):
    model = Heads()
    sc.fit(model, np.ones(4), loss=lambda model, _: loss(model), optimizer=sgd(model), jit=jit, progress=False)
    assert firsts(model) == [0.5, 1, 0.75]


@pytest.mark.parametrize("wrapped", [lambda step: step, sc.jit], ids=["eager", "jitted"])
def test_a_step_that_uses_no_weight_only_counts(wrapped):
    model = Heads()
    opt = sgd(model, clip_norm=1.0)
    wrapped(lambda: opt.step(sc.grad(lambda _: sc.ones((), device="reference"))(model)))()
    assert firsts(model) == [1, 1, 1] and int(opt.steps) == 1


def overwritten(gradient):
    gradient[...] = 1
    return gradient


@pytest.mark.parametrize(
    "change", [overwritten, lambda g: g + 1, lambda g: sc.ones_like(g) + g, lambda g: g.__iadd__(1)]
)
def test_a_gradient_that_the_user_fills_in_is_applied(change):
    model = Heads()
    sgd(model).step({"b": change(sc.grad(loss)(model)["b"])})
    assert firsts(model) == [1, 0.5, 1]


def test_the_gradient_of_an_unused_weight_reads_as_plain_zeros():
    gradient = sc.grad(lambda x, y: x, argnums=1)(1.0, 2.0)
    assert repr(gradient) == repr(pickle.loads(pickle.dumps(gradient))) == "Tensor(0., dtype=float32)"
