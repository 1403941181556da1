"""What test_ranks.py starts under mpiexec. Each rank writes what it found to FOLDER/RANK.pickle."""

import pickle
import sys
from pathlib import Path

import numpy as np

import secant as sc
from secant import distributed
from secant.distributed import collectives

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(19, 3)), RNG.normal(size=19)  # batches of 7 end in one of 5, and batches of 9 in one of 1


class Line(sc.nn.Module):
    def __init__(self, start):
        self.weight, self.bias = sc.nn.Parameter(np.full(3, start)), sc.nn.Parameter(np.array(start))
        self.seen = sc.nn.Buffer(np.zeros(3))

    def forward(self, x):
        if self.training:
            self.seen[...] = sc.mean(x, axis=0)
        return x @ self.weight + self.bias


def loss(model, batch):
    return sc.mean((model(batch[0]) - batch[1]) ** 2)


def gradients():
    model = distributed.broadcast(Line(1.0 + distributed.rank()))

    def whole(batch):
        return distributed.mean(sc.grad(loss)(model, batch), weight=batch[1].shape[0])

    compiled = sc.jit(whole)
    return [[step(batch) for batch in sc.data.Dataset((X, Y)).batches(7)] for step in (whole, compiled)]


def effects():
    """Rank 1 uses no result, yet must take part in every exchange. Equal calls are not shared, nor constants folded."""
    rank = distributed.rank()

    @sc.jit
    def exchange(x):
        results = [distributed.sum(x), distributed.sum(x if rank else 2 * x), distributed.sum(rank + 1)]
        results.append(distributed.broadcast(x[:1] > 1, root=distributed.size() - 1))
        return [] if rank else results

    return [exchange(sc.asarray([1.0, 2.0]) * (rank + 1)) for _ in range(2)][-1]


def kinds():
    rank = distributed.rank()
    tree = {name: np.full(2, rank + 1).astype(name) for name in ("float16", "bfloat16", "int8", "bool", "complex64")}
    tree |= {"empty": np.zeros((0, 2)), "large": np.arange(100.0) * rank, "small": [np.ones(1), None, np.ones(2)]}
    collectives.BUCKET_BYTES = 16
    return distributed.sum(dict(reversed(tree.items())) if rank else tree)


def transforms():
    x = sc.asarray([1.0, 2.0], device="reference") * (distributed.rank() + 1)
    gradient = sc.grad(sc.jit(lambda w: sc.sum(distributed.mean(w * x) ** 2)))(sc.ones_like(x))
    return distributed.mean(gradient), sc.vmap(distributed.sum)(x)


def fitted(data, epochs=2, **options):
    model = Line(1.0 + distributed.rank())
    optimizer = sc.optim.SGD(model, lr=0.1, momentum=0.5)
    history = sc.fit(model, data, loss=loss, optimizer=optimizer, epochs=epochs, validation=(X[:5], Y[:5]), **options)
    return model.state_dict(), dict(history)


def resumed(folder):
    noisy = sc.data.Dataset((X, Y)).map(lambda pair: (pair[0] + float(sc.random.normal()), pair[1]))
    sc.random.seed(0)
    whole = fitted(noisy, batch_size=7, progress=False)
    sc.random.seed(0)
    fitted(noisy, epochs=1, batch_size=7, checkpoint=folder, progress=False)
    sc.random.seed(1)
    return whole, fitted(noisy, batch_size=7, checkpoint=folder, progress=False)


def heads():
    """Every rank uses the first head, rank 0 alone the second, whose gradient is zero, and no rank the third."""
    found = []
    for wrapped in (lambda step: step, sc.jit):
        weights = [sc.ones(1) for _ in range(3)]
        optimizer = sc.optim.SGD(weights, lr=0.5, weight_decay=1.0)

        def step(weights=weights, optimizer=optimizer):
            gradients = sc.grad(lambda w: sc.sum(w[0] if distributed.rank() else w[0] + 0 * w[1]))(weights)
            optimizer.step(distributed.mean(gradients))

        wrapped(step)()
        found.append([weight.item() for weight in weights])
    return found


def error_of(call):
    try:
        call()
    except sc.SecantError as error:
        return str(error)


def everything(folder):
    sc.random.seed(0)
    spoiled = np.where(np.arange(19) == 6, np.nan, Y)  # in the last rank's share
    found = {
        "draws": [sc.random.uniform(4), sc.jit(lambda: sc.random.uniform(4))()],
        "place": (distributed.rank(), distributed.size()),
        "gradients": gradients(),
        "heads": heads(),
        "effects": effects(),
        "transforms": transforms(),
        "fit": fitted((X, Y), batch_size=9),
        "iterable": fitted([(X[:7], Y[:7]), (X[7:], Y[7:])], progress=False),
        "shared already": fitted(lambda: sc.data.Dataset((X, Y)).batches(8), progress=False),
        "resumed": resumed(folder / f"run{distributed.rank()}"),
        "nan": error_of(lambda: fitted([(X[:7], spoiled[:7])], progress=False)),
        "mismatch": error_of(lambda: distributed.sum(np.ones(2 + distributed.rank()))),
        "kinds": kinds(),
    }
    (folder / f"{distributed.rank()}.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    everything(Path(sys.argv[1]))
