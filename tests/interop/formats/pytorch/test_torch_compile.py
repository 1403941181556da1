"""`torch.compile(backend="secant")` gives what eager PyTorch does."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from secant.interop.formats.pytorch import compiled_graph


@pytest.fixture(autouse=True)
def afresh():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(function, **options):
    return torch.compile(function, backend="secant", **options)


def test_training_follows_pytorch_step_by_step_at_changing_batch_sizes():
    layers = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    eager = nn.Sequential(*layers, nn.Linear(72, 4))
    module = copy.deepcopy(eager)
    runs = [(run, torch.optim.SGD(run.parameters(), 0.1)) for run in (eager, compiled(module))]
    for batch in (4, 6, 5):
        x, labels = torch.randn(batch, 3, 8, 8), torch.randint(4, (batch,))
        for run, optimizer in runs:
            optimizer.zero_grad()
            functional.cross_entropy(run(x), labels).backward()
            optimizer.step()
    assert_close(module.state_dict(), eager.state_dict(), rtol=1e-4, atol=1e-5)


def test_results_alias_and_have_strides_as_in_pytorch():
    def function(x, counter):
        counter += 1
        y = x.t() * 2
        return x.clone(), y, y[1], x.t() * 2, x[:, 1:], torch.ones(3)

    run, x, counter = compiled(function), torch.randn(3, 4), torch.zeros(())
    for _ in range(2):
        own = x.clone()
        found, wanted = run(x, counter), function(own, counter.clone())
        assert [y.stride() for y in found] == [y.stride() for y in wanted]
        for number, (y, z) in enumerate(zip(found, wanted)):
            y += number + 1
            z += number + 1
        assert_close((x, *found), (own, *wanted))
    assert counter == 2


def test_memory_is_shared_in_both_directions(monkeypatch):
    addresses, call = [], compiled_graph.Runner.__call__

    def spied(runner, *arrays):
        results = call(runner, *arrays)
        addresses.extend(x.__array__().ctypes.data for x in (*arrays, *results))
        return results

    monkeypatch.setattr(compiled_graph.Runner, "__call__", spied)
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    y = compiled(lambda x: x.exp())(x)
    assert addresses == [x.data_ptr(), y.data_ptr()]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int32, torch.complex64])
def test_inputs_may_have_any_strides_and_dtype(dtype):
    run, x = compiled(lambda x, n: x * x + n, dynamic=True), (5 * torch.randn(6, 4)).to(dtype)
    for n, view in enumerate([x, x.t(), x[::2, 1:], x[:1].expand(3, 4)], 2):
        assert_close(run(view, n), view * view + n)


@pytest.mark.parametrize("freezing", [False, True])
def test_inference_sees_new_weights(freezing):
    layer, x = nn.Linear(40, 24), torch.randn(16, 40)
    run = compiled(layer, options={"freezing": freezing})
    with torch.no_grad():
        for _ in range(2):
            assert_close(run(x), layer(x))
            (layer.weight if freezing else layer.weight.data).mul_(2)
        layer.weight.data = torch.randn(24, 40)
        assert_close(run(x), layer(x))
        layer.weight.grad = torch.ones(24, 40)
        torch.optim.SGD([layer.weight], 0.1, fused=True).step()
        assert_close(run(x), layer(x))


def test_frozen_modules_of_one_class_keep_their_own_weights_in_threads():
    layers, x = [nn.Linear(40, 24) for _ in range(2)], torch.randn(16, 40)
    runs = [compiled(layer, options={"freezing": True}) for layer in layers]

    @torch.no_grad()
    def check(number):
        assert_close(runs[number % 2](x), layers[number % 2](x))

    check(0)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(check, range(1000)))
    finally:
        sys.setswitchinterval(interval)


def test_a_float_argument_may_change_between_calls():
    run, x = compiled(lambda x, scale: x * scale + scale), torch.randn(5)
    for scale in (0.5, 1.5, 2.5):
        assert_close(run(x, scale), x * scale + scale)


def test_dropout_follows_the_seed_and_its_gradient_has_the_same_mask():
    run, x = compiled(lambda x: (functional.dropout(x, 0.25), functional.dropout(x, 0.25))), torch.ones(4000)
    torch.manual_seed(1)
    first, other = run(x.requires_grad_())
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)
    assert 0.22 < (first == 0).float().mean() < 0.28 and 0.04 < ((first == 0) & (other == 0)).float().mean() < 0.09
    assert not torch.equal(run(x)[0], first)
    torch.manual_seed(1)
    assert torch.equal(run(x)[0], first)


def test_custom_gradients_checkpoints_and_graph_breaks_work():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, gradient: -gradient)

    def function(x):
        y = torch.utils.checkpoint.checkpoint(lambda x: (x @ x.t()).sin(), Reversed.apply(x), use_reentrant=False)
        return y[y > 0].sum() if y.sum() > 0 else y.mean()

    x = torch.rand(3, 2, requires_grad=True)
    assert_close(torch.autograd.grad(compiled(function)(x), x), torch.autograd.grad(function(x), x))


def test_an_optimizers_step_compiles():
    layers = [nn.Linear(3, 2)]
    layers.append(copy.deepcopy(layers[0]))
    for layer, prepared in zip(layers, (compiled, lambda step: step)):
        optimizer = torch.optim.AdamW(layer.parameters(), 0.1, foreach=True)
        layer(torch.ones(3)).sin().sum().backward()
        prepared(optimizer.step)()
    assert_close(*(layer.state_dict() for layer in layers))


def test_every_unsupported_op_is_named_in_one_error():
    with pytest.raises(
        torch._dynamo.exc.BackendCompilerFailed, match=r"(?s)special_airy_ai, at.*special_bessel_y0, at"
    ):
        compiled(lambda x: torch.special.airy_ai(torch.special.bessel_y0(x)))(torch.rand(3))
