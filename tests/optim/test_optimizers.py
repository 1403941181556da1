"""Optimizers follow PyTorch, resume to the same bits, and keep up with a model that changes."""

import copy
import functools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from tests.optim.cases import CASES, on_secant

FROM_TORCH = json.loads(Path(__file__).with_name("from_torch.json").read_text())  # by benchmarks/train_like_torch.py
X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
LABELS = np.arange(8) % 3


def network(device="reference", dtype=None):
    sc.random.seed(0)
    return sc.nn.Sequential(
        sc.nn.Linear(4, 5, device=device, dtype=dtype), sc.nn.ReLU(), sc.nn.Linear(5, 3, device=device, dtype=dtype)
    )


def stepper(model, opt):
    def step(x=X, labels=LABELS):
        loss, gradients = sc.value_and_grad(lambda model: sc.nn.cross_entropy(model(x), labels))(model)
        opt.step(gradients)
        return loss

    return step


def bits(*holders):
    return [{name: np.asarray(x).tobytes() for name, x in holder.state_dict().items()} for holder in holders]


@pytest.mark.parametrize("name", CASES)
def test_every_step_agrees_with_torch(name):
    np.testing.assert_allclose(on_secant(name, np.float64, "reference").sum(axis=1), FROM_TORCH[name], rtol=1e-11)


@pytest.mark.parametrize("name", ["AdamW-12", "CosineAnnealingWarmRestarts"])
def test_compiled_in_float32(name):
    np.testing.assert_allclose(on_secant(name, np.float32, "cpu").sum(axis=1), FROM_TORCH[name], rtol=1e-5)


def test_a_whole_step_is_traced_once_whatever_the_rate():
    model = network("cpu")
    opt = sc.optim.AdamW(model, lr=0.05, schedule=sc.optim.Warmup(4, sc.optim.StepLR(100)))
    step, rates = sc.jit(stepper(model, opt)), []
    first = float(step(X, LABELS))
    for _ in range(20):
        rates.append(opt.current_lr)
        last = float(step(X, LABELS))
    assert last < 0.7 * first
    assert rates[:5] == pytest.approx([0.025, 0.0375, 0.05, 0.05, 0.05])
    opt.lr, before = 0, bits(model)
    step(X, LABELS)
    assert (bits(model), int(opt.steps), opt.lr, step.trace_count) == (before, 22, 0.0, 1)


def test_a_bad_label_leaves_all_state_whole():
    model = network("cpu")
    opt = sc.optim.Adam(model)
    step = sc.jit(stepper(model, opt))
    step(X, LABELS)
    before = bits(model, opt)
    for labels, message in ((LABELS + 1, "label 3 is out of range for 3 classes"), (LABELS - 1, "label -1 ")):
        with pytest.raises(sc.OutOfRangeError, match=message):
            step(X, labels)
    with pytest.raises(sc.ShapeError, match="different lengths, 8 and 7"):
        step(X, LABELS[:7])
    assert bits(model, opt) == before


def test_a_setting_that_is_changed_takes_effect():
    w = sc.ones(2, device="reference")
    opt = sc.optim.SGD(w, lr=0.5, schedule=lambda step: 1 / (step + 1))
    opt.step(np.zeros(2))
    opt.weight_decay = 1.0
    opt.step(np.zeros(2))
    assert w.tolist() == [0.75, 0.75]


def test_the_rate_can_be_set_inside_a_program():
    w = sc.ones((), device="reference")
    opt = sc.optim.SGD(w, lr=1.0)

    @sc.jit
    def step(gradient):
        opt.lr = opt.lr / 2
        opt.step(gradient)

    step(1.0), step(1.0)
    assert (float(w), opt.lr, step.trace_count) == (0.25, 0.25, 1)


@pytest.mark.parametrize("dtype", [sc.float32, sc.float16])
def test_resuming_gives_the_same_bits(dtype):
    def start():
        model = network(dtype=dtype)
        plateau = sc.optim.ReduceLROnPlateau(factor=0.5, patience=0)
        return model, sc.optim.AdamW(model, lr=0.01, accumulate=2, amsgrad=True, schedule=sc.optim.Warmup(1, plateau))

    def go_on(model, opt):
        for _ in range(3):
            stepper(model, opt)()
            opt.schedule.step(1.0)
        return bits(model, opt)

    model, opt = start()
    opt.lr = 0.02
    go_on(model, opt)
    saved = [{name: np.array(x) for name, x in holder.state_dict().items()} for holder in (model, opt)]
    copies = [copy.deepcopy((model, opt)), pickle.loads(pickle.dumps((model, opt))), start()]
    for holder, state in zip(copies[-1], saved):
        holder.load_state_dict(state)
    expected = go_on(model, opt)
    assert opt.current_lr == 0.02 / 2**5
    assert [go_on(*pair) for pair in copies] == [expected] * 3


def test_a_state_that_does_not_fit_is_refused_whole():
    model = network()
    opt = sc.optim.Adam(model)
    stepper(model, opt)()
    before, fresh = bits(opt), sc.optim.Adam(network()).state_dict()
    with pytest.raises(sc.ArgumentError, match=r"lacks 'exp_avg/0.weight'.*unknown 'sum/0.weight'"):
        opt.load_state_dict(sc.optim.Adagrad(model).state_dict())
    with pytest.raises(sc.ShapeError, match=r"'exp_avg/2.bias' must have the shape \(3,\)"):
        opt.load_state_dict(fresh | {"exp_avg/2.bias": np.zeros(4)})
    assert bits(opt) == before


def test_loading_an_earlier_state_forgets_the_weights_that_trained_only_since():
    model = network().freeze("0.*")
    opt = sc.optim.Adam(model)
    earlier = opt.state_dict()
    stepper(model.unfreeze(), opt)()
    model.freeze("0.*")
    opt.load_state_dict(earlier)
    assert not any(np.any(x) for name, x in opt.state_dict().items() if name != "lr")


def test_float16_weights_gather_small_updates_and_notice_other_writes():
    w = sc.ones(1, dtype=sc.float16, device="reference")
    opt = sc.optim.SGD(w, lr=2**-14)
    for _ in range(16):
        opt.step(np.ones(1, np.float16))
    assert w.tolist() == [1 - 2**-10]
    w[...] = 4
    opt.step(np.ones(1, np.float16))
    assert w.tolist() == [4.0]


def test_freezing_and_unfreezing_after_the_optimizer_was_made():
    model = network().freeze("0.*")
    opt = sc.optim.AdamW(model, lr=0.125, weight_decay=0)
    step, first = sc.jit(stepper(model, opt)), np.array(model[0].bias)
    step(), step()
    assert np.array_equal(model[0].bias, first) and "exp_avg/0.bias" not in opt.state_dict()
    model.unfreeze().freeze("2.*")
    head = bits(model[2])
    step()
    np.testing.assert_allclose(abs(model[0].bias - first), 0.125, rtol=1e-4)  # as a first step of Adam does
    opt.step({name: sc.ones_like(w) for name, w in model.state_dict().items()})
    assert bits(model[2]) == head


def test_a_layer_that_is_replaced_trains():
    model = network()
    opt = sc.optim.Adam(model)
    stepper(model, opt)()
    model[2] = sc.nn.Linear(5, 7, device="reference")
    before = bits(model[2])
    stepper(model, opt)()
    assert bits(model[2]) != before and opt.state_dict()["exp_avg/2.bias"].shape == (7,)


def test_a_tied_weight_moves_once_by_the_sum_of_its_gradients():
    first, second = (sc.nn.Linear(1, 1, bias=False, device="reference") for _ in range(2))
    second.weight = sc.nn.init.constant_(first.weight, 3)
    for weights in (sc.nn.Sequential(first, second), [first, second]):
        first.weight[...] = 3
        sc.optim.SGD(weights, lr=0.25).step(sc.grad(lambda _: second(first([1.0])).sum())(weights))
        assert second.weight.tolist() == [[1.5]]


def test_accumulating_is_one_step_on_the_whole_batch():
    whole, parts = network(), network()
    stepper(whole, sc.optim.SGD(whole, lr=0.5))()
    opt, before = sc.optim.SGD(parts, lr=0.5, accumulate=2), bits(parts)
    stepper(parts, opt)(X[:4], LABELS[:4])
    assert bits(parts) == before and int(opt.steps) == 0
    stepper(parts, opt)(X[4:], LABELS[4:])
    for name, weight in whole.state_dict().items():
        np.testing.assert_allclose(parts.state_dict()[name], weight, atol=1e-6)


def test_accumulating_keeps_a_gradient_that_the_last_call_lacks():
    weights = {name: sc.zeros((), device="reference") for name in "ab"}
    opt = sc.optim.SGD(weights, lr=1.0, accumulate=2)
    opt.step({"a": 4.0}), opt.step({"b": 8.0})
    assert [float(w) for w in weights.values()] == [-2.0, -4.0]


def test_groups_have_their_own_rate_and_decay():
    weights = {name: sc.ones((), device="reference") for name in ("body.weight", "body.bias", "head.weight")}
    groups = {"body.*": {"lr_scale": 0.5}, "*.bias": {"weight_decay": 0}}
    sc.optim.AdamW(weights, lr=0.25, weight_decay=1, groups=groups).step(dict.fromkeys(weights, 1.0))
    assert [float(w) for w in weights.values()] == pytest.approx([0.75, 0.875, 0.5])


def test_moments_do_not_decay_into_subnormal_numbers():
    w = sc.ones(1, device="reference")
    opt = sc.optim.SGD(w, momentum=0.25)
    opt.step(np.float32([2e-38])), opt.step(np.float32([0]))
    assert opt.state_dict()["momentum_buffer/"].tolist() == [0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: sc.optim.SGD(m).step({"weight": np.ones(3)}), "SGD: there is no weight for the gradients 'weight'"),
        (lambda m: sc.optim.SGD(m).step({"2.bias": np.ones(1)}), r"'2.bias' has the shape \(3,\), but its gradient"),
        (lambda m: sc.optim.SGD(m).step(sc.asarray(1.0)), "must be the dict that sc.grad gives"),
        (lambda m: sc.optim.SGD(m).step((np.float32(1), m.state_dict())), "value_and_grad"),
        (lambda m: sc.optim.SGD(m).step(), "takes the gradients"),
        (lambda m: sc.optim.SGD(m.freeze()).step({}), "no gradient for any weight that trains"),
        (lambda m: sc.optim.SGD(sc.nn.ReLU()), "no weights to train"),
        (lambda m: sc.optim.SGD([{"params": m.parameters(), "lr": 0.1}]), "groups="),
        (lambda m: sc.optim.SGD(m, groups={"*.gain": {}}), "matches no parameter"),
        (lambda m: sc.optim.SGD(m, groups={"0.*": {"lr": 1}}), "lr_scale and weight_decay"),
        (lambda m: sc.optim.SGD({"w": np.ones(2)}), "w is of type ndarray"),
        (lambda m: sc.optim.Adam(m, lr=-1), "Adam: lr must be 0 or more"),
        (lambda m: sc.optim.Adam(m, lr=sc.optim.StepLR(1)), "schedule="),
        (lambda m: sc.optim.Adam(m, betas=(0.9, 1)), "below 1"),
        (lambda m: sc.optim.Adam(m, clipnorm=1), "clipnorm.*clip_norm"),
        (lambda m: setattr(sc.optim.Adam(m), "lr", float("nan")), "finite"),
        (lambda m: sc.optim.SGD(m, nesterov=True), "needs a momentum"),
        (lambda m: sc.optim.SGD(m, groups={0: {}}), "a pattern must be a string"),
        (lambda m: sc.optim.SGD(m.parameters(), groups={0: {}}), "a pattern must be a string"),
        (lambda m: sc.optim.SGD(m).load_state_dict(None), "must be a dict"),
        (lambda m: sc.optim.SequentialLR(sc.optim.StepLR(1), []), "must be a list"),
        (lambda m: sc.optim.StepLR(sc.optim.SGD(m), 10), "schedule="),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(sc.SecantError, match=message):
        mistake(network())


@pytest.mark.parametrize("wrap", [sc.jit, sc.checkpoint, functools.partial, lambda block: sc.vmap(block.forward)])
def test_a_module_that_only_a_wrapper_holds_trains(wrap):
    block = sc.nn.Linear(2, 2)
    model, before = sc.nn.Sequential(wrap(block)), np.array(block.bias)
    sc.optim.SGD(model, 1.0).step(sc.grad(lambda model: model(sc.ones((1, 2))).sum())(model))
    np.testing.assert_allclose(block.bias, before - 1)


@pytest.mark.parametrize("metric", [None, "low", [1.0, 2.0]])
def test_a_plateau_takes_one_number(metric):
    with pytest.raises(sc.SecantError, match=r"ReduceLROnPlateau\.step: metric"):
        sc.optim.ReduceLROnPlateau().step(metric)
