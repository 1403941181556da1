"""A line written for PyTorch gives PyTorch's result."""

import math

import numpy as np
import pytest
import torch

import secant as sc
from secant.base.trees import flatten

LINES = """
x.view(-1, 4); x.view((6, 4)); x.view_as(x.flatten(1)); x.unsqueeze(-1); xp.unsqueeze(x, dim=1)
x.permute(2, 0, 1); xp.permute(x, (1, 0, 2)); x[:, :1].expand(5, -1, 3, -1); x[0].expand_as(x)
x.unflatten(-1, (2, -1)); x.unfold(2, 2, 1); x.unfold(1, 2, 2); x.flatten(start_dim=1); x.flatten(end_dim=1)
xp.cat([x, x], dim=-1); xp.cat((x, x), 1); xp.stack([x, x], dim=2); x.unbind(1); x.chunk(3, dim=2); x.chunk(2, 1)
x.split(3, dim=2); x.split([1, 2], dim=1); x.squeeze(dim=0); x[:1].squeeze(dim=0); x.repeat_interleave(2, dim=1)
x.masked_fill(x[0] > 0, -math.inf); x.long().masked_fill(x > 0, 7); x.clamp(min=0); xp.clamp(x, -1, 0.5)
x.gather(2, x[:1, :2].argsort(dim=2)); xp.gather(x, 0, x.argmax(dim=0, keepdim=True))
x.index_select(1, x.argmax(2)[0] % 3)
x.sum(dim=1, keepdim=True); x.mean(dim=(0, 2)); x.cumsum(dim=1); xp.logsumexp(x, dim=0); (x > 0).all(dim=1)
x.max(dim=1); xp.min(x, dim=-1, keepdim=True); x.amax(dim=(0, 1)); x.amin(dim=2); x.topk(2, dim=1)
x.sort(dim=1, descending=True); x.median(dim=2); x.median(dim=1, keepdim=True); x.log().nanmedian(dim=2)[0]
x.log().median(dim=1)[0]; x.var(dim=1); x.std(dim=(1, 2), keepdim=True); x.var(dim=0, unbiased=False)
x.std(dim=2, correction=2); x.norm(); x.norm(p=1, dim=1, keepdim=True); xp.linalg.norm(x, dim=2, keepdim=True)
x.max(1, keepdim=True); x.min(axis=2, keepdim=True); x.median(2, keepdim=True); x.max(dim=0, keepdims=True)
x.std(-1, keepdim=True); x.var(1, unbiased=True); x.std(unbiased=False); x.var(dim=1, keepdims=True)
x.tile(dims=(2, 1, 1)); x.to("cpu", non_blocking=True); xp.randint(high=1, size=(2,))
x.flip(dims=(0, 2)); x.roll(shifts=1, dims=1); x.tril(diagonal=1); x.diagonal(dim1=1, dim2=2); x.softmax(dim=1)
xp.fft.fft(x, dim=1); xp.fft.fftn(x, dim=(0, 1)); x.log_softmax(-1); x.relu(); x[0].t(); x.contiguous(); x.detach()
xp.bmm(x, x.mT); x[0].mm(x[1].T); x.mul(2).sub(1).div(3).neg(); x.gt(0); x.eq(x.round()); x.clone()
x.double(); x.half(); x.int(); x.bool().float(); x.to(xp.int64); x.to("cpu", xp.float64); x.type_as(x.long()); x.cpu()
xp.zeros(2, 3); xp.ones(2, 1, 3, dtype=xp.int32); xp.zeros(size=(2,)); xp.linspace(0, 1, steps=5); xp.tensor([[1, 2]])
xp.cdist(x, x[:1]); xp.cdist(x[0], x[1], p=1); xp.cdist(x[0], x[1], 3); x + x.numel() + x.dim()
F.pad(x, (1, 2)); F.pad(x, (1, -1, 2, 0), value=9); F.pad(x, (2, 1), "reflect"); F.pad(x, (-1, 2), "replicate")
F.pad(x, (1, 1), "circular"); F.one_hot(x.argmax(1), 5); F.softmax(x, dim=0); F.normalize(x, dim=2)
F.unfold(x[None], 2); F.unfold(x, (2, 1), (2, 1), 1, (1, 2)); F.fold(x.reshape(1, 4, 6), (3, 4), 2)
F.fold(x.reshape(4, 6), (2, 3), 2, dilation=2, padding=1); F.affine_grid(x[:, :2, :3], (2, 1, 3, 5), False)
xp.nn.Fold((3, 4), 2)(xp.nn.Unfold(2)(x)); x.to(xp.long); xp.ones(2, dtype=xp.float)
F.grid_sample(x[None], x.reshape(1, 3, 4, 2), align_corners=False)
F.grid_sample(x[None], x.reshape(1, 3, 4, 2), "bicubic", "reflection", True)
F.grid_sample(x[None], x.reshape(1, 3, 4, 2), "nearest", "border", False)
"""
NUMBERS = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)


def results(line, xp, x):
    found = eval(line, {"xp": xp, "x": x, "F": xp.nn.functional, "math": math})
    return list(found) if isinstance(found, tuple) else [found]


@pytest.mark.parametrize("line", LINES.strip().replace("; ", "\n").split("\n"))
def test_a_line_gives_what_it_gives_in_pytorch(line):
    expected = [y.numpy() for y in results(line, torch, torch.from_numpy(NUMBERS))]
    for function in (lambda x: results(line, sc, x), sc.jit(lambda x: results(line, sc, x))):
        found = [y.numpy() for y in flatten(function(sc.asarray(NUMBERS)))[0]]
        assert [(y.shape, y.dtype) for y in found] == [(y.shape, y.dtype) for y in expected]
        for ours, theirs in zip(found, expected):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-6)


def test_a_cached_call_keeps_the_meaning_of_its_keyword():
    x = sc.asarray(NUMBERS)
    for _ in range(20):
        assert np.array_equal(x.max(dim=1).indices, NUMBERS.argmax(1)) and np.array_equal(x.max(axis=1), NUMBERS.max(1))
        assert np.allclose(x.var(dim=1), NUMBERS.var(1, ddof=1)) and np.allclose(x.var(axis=1), NUMBERS.var(1))


def test_a_bfloat16_state_dict_loads_and_saves(tmp_path):
    theirs, ours = torch.nn.Linear(3, 2).bfloat16(), sc.nn.Linear(3, 2)
    ours.load_state_dict(theirs.state_dict())
    assert np.array_equal(ours.weight, theirs.weight.detach().float())
    sc.save(theirs.state_dict(), tmp_path / "w.safetensors")
    stored = sc.load_weights(tmp_path / "w.safetensors")["weight"]
    assert stored.dtype == sc.bfloat16 and np.array_equal(stored.float(), ours.weight)


def rosenbrock(w):
    return ((1 - w[:-1]) ** 2 + 5 * (w[1:] - w[:-1] ** 2) ** 2).sum()


def test_lbfgs_makes_pytorchs_moves_and_resumes():
    theirs, ours = torch.zeros(4, dtype=torch.float64, requires_grad=True), sc.zeros(4, sc.float64)
    options = {"lr": 0.5, "max_iter": 4, "history_size": 3}
    oracle, state = torch.optim.LBFGS([theirs], **options), {}

    def closure():
        oracle.zero_grad()
        (loss := rosenbrock(theirs)).backward()
        return loss

    for _ in range(3):
        (optimizer := sc.optim.LBFGS(ours, **options)).load_state_dict(state)
        assert optimizer.step(lambda: sc.value_and_grad(rosenbrock)(ours)) == pytest.approx(oracle.step(closure).item())
        np.testing.assert_allclose(ours, theirs.detach(), rtol=1e-9)
        state = optimizer.state_dict()


@pytest.mark.parametrize("lr", [1e-3, 1, 1e3])
def test_the_line_search_finds_the_minimum_at_any_rate(lr):
    w = sc.full(6, -1.5, sc.float64)
    sc.optim.LBFGS(w, lr, max_iter=400, line_search_fn="strong_wolfe").step(lambda: sc.value_and_grad(rosenbrock)(w))
    np.testing.assert_allclose(w, 1, atol=1e-3)


def test_lambda_lr_runs_python_before_each_compiled_update():
    w = sc.zeros(1)
    schedule = sc.optim.LambdaLR(lambda n: (n + 1) / 2 if n < 2 else 1 / math.sqrt(n))
    optimizer = sc.optim.SGD(w, lr=1.0, schedule=schedule)
    step = sc.jit(lambda: optimizer.step(sc.ones(1)))
    for _ in range(5):
        step()
    assert float(w[0]) == pytest.approx(-(0.5 + 1 + 2**-0.5 + 3**-0.5 + 0.5))
