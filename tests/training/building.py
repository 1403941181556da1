"""A small classification problem that the tests of training share."""

import numpy as np

import secant as sc

X = np.random.default_rng(0).normal(size=(22, 3)).astype(np.float32)
Y = (X[:, 0] > X[:, 1]).astype(np.int64)


class Net(sc.nn.Module):
    """It has each kind of state: weights, a running statistic, and dropout from two generators."""

    def __init__(self, hidden=4):
        self.first, self.last = sc.nn.Linear(3, hidden), sc.nn.Linear(hidden, 2)
        self.level, self.generator = sc.nn.Buffer(sc.zeros(3)), sc.random.Generator(1)

    def forward(self, x):
        if self.training:
            self.level[...] = 0.9 * self.level + 0.1 * x.mean(axis=0)
        x = sc.nn.dropout(x - self.level, 0.1, self.training)
        return self.last(sc.nn.dropout(self.first(x), 0.1, self.training, generator=self.generator))


def loss(model, batch):
    return sc.nn.cross_entropy(model(batch[0]), batch[1])


def fit(model, data=(X, Y), **options):
    options.setdefault("optimizer", sc.optim.SGD(model, lr=0.1))
    return sc.fit(model, data, **{"loss": loss, "progress": False} | options)


def bits(*holders):
    return [{name: np.asarray(x).tobytes() for name, x in holder.state_dict().items()} for holder in holders]
