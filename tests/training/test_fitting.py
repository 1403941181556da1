"""sc.fit."""

import gc
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import secant as sc
from tests.interop import building as onnx_models
from tests.training.building import Net, X, Y, bits, fit, loss

BATCHES = [(X[:8], Y[:8]), (X[8:16], Y[8:16]), (X[16:], Y[16:])]


def in_numpy(weight, bias, batches, lr):
    """Softmax regression by gradient descent: the weights after an epoch, and its mean loss and accuracy."""
    losses, hits = [], []
    for x, y in batches:
        p = np.exp(x @ weight.T + bias)
        p /= p.sum(axis=1, keepdims=True)
        losses.extend(-np.log(p[range(len(y)), y]))
        hits.extend(p.argmax(axis=1) == y)
        slope = (p - np.eye(2)[y]) / len(y)
        weight, bias = weight - lr * slope.T @ x, bias - lr * slope.sum(axis=0)
    return weight, bias, np.mean(losses), np.mean(hits)


FORMS = {
    "batches": (sc.data.Dataset((X, Y)).batches(8), {}),
    "list of batches": (BATCHES, {}),
    "function": (lambda: ([x, sc.asarray(y)] for x, y in BATCHES), {}),
    "stream of examples": (lambda: zip(X.tolist(), Y.tolist()), {"batch_size": 8}),
    "op by op": (BATCHES, {"jit": False}),
}


@pytest.mark.parametrize(("data", "options"), FORMS.values(), ids=FORMS)
def test_weights_and_history_are_those_of_a_loop_in_numpy(data, options):
    model = sc.nn.Linear(3, 2)
    weight, bias = (np.asarray(x, np.float64) for x in (model.weight, model.bias))
    history = fit(model, data, epochs=2, validation=(X[:10], Y[:10]), metrics="accuracy", **options)
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    for found in zip(*history.values(), strict=True):
        weight, bias, *trained = in_numpy(weight, bias, BATCHES, 0.1)
        np.testing.assert_allclose(found, [*trained, *in_numpy(weight, bias, [(X[:10], Y[:10])], 0)[2:]], rtol=1e-5)
    np.testing.assert_allclose(model.weight, weight, atol=1e-6)


@pytest.mark.parametrize("data", [(X, Y), [X, Y], list(zip(X, Y)), sc.data.Dataset((X, Y))])
def test_examples_are_shuffled_and_those_held_out_never_train(data):
    seen = {True: [], False: []}

    def noting(model, batch):
        seen[model.training] += [X[:, 0].tolist().index(x) for x in batch[0][:, 0].tolist()]
        return loss(model, batch)

    fit(sc.nn.Linear(3, 2), data, loss=noting, epochs=2, validation=0.25, jit=False)
    first, second = seen[True][:16], seen[True][16:]
    assert first != second and sorted(first) == sorted(second) and sorted({*first, *seen[False]}) == list(range(22))
    assert len(set(seen[False])) == 6


def test_the_step_is_traced_once_whatever_the_sizes():
    class Bag(sc.nn.Module):
        def __init__(self):
            self.table, self.head = sc.nn.Parameter(sc.random.normal((9, 3))), sc.nn.Linear(3, 2)

        def forward(self, ids):
            traces.append(self.training)
            return self.head(self.table[ids].mean(axis=1))

    traces, model = [], Bag()
    batches = [(np.ones(shape, int), Y[: shape[0]]) for shape in [(4, 4), (4, 7), (3, 2), (5, 5)]]
    optimizer = sc.optim.SGD(model, lr=0.1)

    def halve(history):
        optimizer.lr /= 2

    fit(model, batches, optimizer=optimizer, epochs=3, validation=batches, after_epoch=halve)
    assert traces == [True, False] and optimizer.lr == 0.1 / 8


@pytest.mark.parametrize("jit", [True, False])
def test_metrics_change_nothing_and_see_the_dropout_of_the_loss(jit):
    def run(**options):
        sc.random.seed(0)
        model = Net()
        return fit(model, batch_size=8, jit=jit, **options), bits(model)

    history, weights = run(loss=lambda m, b: (loss(m, b), {"ones": b[1] == 1}), metrics={"again": loss})
    assert weights == run()[1]
    assert history["again"] == pytest.approx(history["loss"]) and history["ones"] == pytest.approx([Y.mean()])


@pytest.mark.parametrize("mode", [True, False])
def test_a_loaded_model_is_never_switched_and_every_mode_comes_back(tmp_path, mode):
    body = sc.load(onnx_models.save(onnx_models.dense(), tmp_path))
    model, seen = sc.nn.Sequential(body, sc.nn.Linear(4, 2)), []
    if not mode:
        model.eval()

    def noting(model, batch):
        seen.append((body.training, model[1].training))
        return loss(model, batch)

    before = body(X)["y"]
    history = fit(model, loss=noting, epochs=5, validation=(X, Y))
    assert seen == [(False, True), (False, False)] and history["loss"][-1] < history["loss"][0]
    assert (model.training, body.training, model[1].training) == (mode, False, mode)
    assert not np.array_equal(body(X)["y"], before)

    body.train()
    with pytest.raises(IndexError):
        fit(model, loss=noting, validation=(X, Y + 1))
    assert seen[2:] == [(True, True), (False, False)] and body.training and model.training == mode


@pytest.mark.parametrize("jit", [True, False])
def test_batches_go_to_the_models_device(tmp_path, jit):
    path = onnx_models.save(onnx_models.dense(), tmp_path)
    options = {"loss": lambda m, b: sc.nn.cross_entropy(m(b[0])["y"], b[1]), "metrics": "accuracy", "epochs": 2}
    found, expected = fit(sc.load(path, device="reference"), jit=jit, **options), fit(sc.load(path), **options)
    np.testing.assert_allclose(list(found.values()), list(expected.values()), rtol=1e-5)


def test_an_optimizer_for_one_part_trains_that_part():
    model = Net()
    first, last = bits(model.first, model.last)
    fit(model, optimizer=sc.optim.SGD(model.last, lr=0.1))
    assert bits(model.first) == [first] and bits(model.last) != [last]


def test_early_stopping_ends_with_the_best_weights():
    model, weights = sc.nn.Linear(3, 2), []
    model.load_state_dict({"weight": np.zeros((2, 3)), "bias": np.zeros(2)})
    history = fit(  # the better it learns Y, the worse it does on the opposite
        model, epochs=9, validation=(X, 1 - Y), early_stopping=2, after_epoch=lambda _: weights.append(bits(model))
    )
    assert history.epochs == 3 and bits(model) == weights[0] != weights[2]


def test_an_improvement_must_be_large_enough_and_in_the_right_direction():
    history = sc.training.History(loss=[4, 3, 2.95, 2.92], val_accuracy=[0.1, 0.3, np.nan, 0.2])
    assert sc.training.EarlyStopping(2, min_delta=0.1).is_due(history)
    assert not sc.training.EarlyStopping(2).is_due(history)
    assert sc.training.EarlyStopping(monitor="val_accuracy").best_epoch(history) == 2


def steep(model, batch):
    """Finite, but on the last batch its gradient is not."""
    return loss(model, batch) + sc.sqrt((model.last.bias[0] - sc.stop_gradient(model.last.bias[0])) + batch[2][0])


@pytest.mark.parametrize("jit", [True, False])
@pytest.mark.parametrize(
    ("last", "error", "message"),
    [
        ((X * np.nan, Y, np.ones(22, "f")), FloatingPointError, "the loss is NaN or infinite in batch 2 of epoch 1"),
        ((X, Y, np.zeros(22, "f")), sc.NonFiniteError, "the gradient of 'last.bias'"),
        ((X, Y + 1, np.ones(22, "f")), IndexError, "label"),
    ],
)
def test_a_bad_batch_leaves_the_weights_the_optimizer_and_the_checkpoint(tmp_path, last, error, message, jit):
    model, kept = Net(), []
    optimizer, file = sc.optim.Adam(model), tmp_path / "checkpoint.safetensors"

    def data():
        yield X, Y, np.ones(22, "f")
        kept.extend([bits(model, optimizer), file.read_bytes()])
        yield last

    with pytest.raises(error, match=message):
        fit(model, data, loss=steep, optimizer=optimizer, checkpoint=tmp_path, checkpoint_every=1, jit=jit)
    assert kept == [bits(model, optimizer), file.read_bytes()]


def test_nothing_is_saved_after_an_overflow_or_a_validation_loss_of_nan(tmp_path):
    model = sc.nn.Linear(3, 2)
    with pytest.raises(sc.NonFiniteError, match="validation loss"):
        fit(model, validation=(X * np.nan, Y), checkpoint=tmp_path)
    with pytest.raises(sc.NonFiniteError, match="'weight' became"):
        fit(model, (X * 1e5, 1 - Y), optimizer=sc.optim.SGD(model, lr=1e38), checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_integer_in_the_batch_may_decide_a_shape_in_a_loaded_model(tmp_path):
    nodes = [onnx_models.node("Reshape", "x,shape", "rows"), onnx_models.node("MatMul", "rows,w")]
    inputs = {"x": sc.Spec(("batch", 3)), "shape": onnx_models.ints(-1, 3)}
    model = sc.load(onnx_models.save(onnx_models.build(nodes, inputs, {"w": onnx_models.floats(3, 2)}), tmp_path))
    data = sc.data.Dataset((X, Y)).batches(8).map(lambda batch: (*batch, inputs["shape"]))
    history = fit(model, data, loss=lambda m, b: sc.nn.cross_entropy(m(b[0], b[2])["y"], b[1]), epochs=2)
    assert history["loss"][1] < history["loss"][0]


def test_memory_stays_flat_over_a_thousand_steps():
    def measure(history):
        gc.collect()
        used.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.start()  # not before, since it would slow compiling down

    used, model = [], Net()
    try:
        fit(model, (np.tile(X, (50, 1)), np.tile(Y, 50)), epochs=10, batch_size=8, after_epoch=measure)
    finally:
        tracemalloc.stop()
    assert 0 < used[-1] < used[1] + 16_000  # 1,104 steps lie between


def test_progress_is_a_line_an_epoch_and_a_bar_only_on_a_terminal(capsys, monkeypatch):
    model = sc.nn.Linear(3, 2)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    fit(model, BATCHES, epochs=2, progress=True, metrics={"[/b]": loss})
    assert re.fullmatch(r"(epoch [12]/2  loss [\d.]+  \[/b] [\d.]+  \([\d.]+ s\)\n){2}", capsys.readouterr().err)
    monkeypatch.setenv("FORCE_COLOR", "1")
    fit(model, BATCHES, progress=True)
    assert "3/3" in capsys.readouterr().err
    fit(model, BATCHES, progress=False)
    assert capsys.readouterr() == ("", "")


def test_the_history_plots(tmp_path):
    history = sc.training.History(loss=[2.0, 1.0], accuracy=[0.5, 0.6], val_loss=[3.0, 2.5])
    panels = history.plot(tmp_path / "curves.png").axes
    assert [[list(line.get_ydata()) for line in axes.lines] for axes in panels] == [[[2, 1], [3, 2.5]], [[0.5, 0.6]]]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": (X, Y[:-1])}, r"data\[0\] has 22, data\[1\] has 21"),
        ({"data": iter([(X, Y[:-1])])}, r"batch\[0\] has 22, batch\[1\] has 21"),
        ({"validation": (X, Y[:-1])}, r"validation\[1\] has 21"),
        ({"data": (["text"] * 22, Y)}, r"batch\[0\].*tokenize"),
        ({"data": "folder/"}, "sc.data.images"),
        ({"data": iter(BATCHES), "epochs": 2}, "used up"),
        ({"data": iter([])}, "no batches"),
        ({"data": iter(BATCHES), "validation": 0.1}, "data of its own"),
        ({"data": FORMS["batches"][0], "batch_size": 4}, "batches of 8 already"),
        ({"loss": sc.nn.cross_entropy}, r"function of \(model, batch\)"),
        ({"loss": lambda model, batch: model(batch[0])}, "Take the mean"),
        ({"loss": lambda model, x, y: None}, r"function of \(model, batch\)"),
        ({"loss": lambda model, batch: None}, "must return a float tensor"),
        ({"optimizer": sc.optim.Adam}, r"AdamW\(model\)"),
        ({"optimizer": sc.optim.Adam(sc.nn.Linear(3, 2))}, "not this model's"),
        ({"metrics": ["recall"]}, "metrics must be functions"),
        ({"metrics": {"loss": loss}}, "different names"),
        ({"early_stopping": sc.training.EarlyStopping(monitor="val_loss")}, "history has 'loss'"),
        ({"checkpoint_every": 5}, "Pass checkpoint too"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(sc.SecantError, match=f"^fit: .*{message}"):
        fit(sc.nn.Linear(3, 2), **options)


def test_the_perceptron_of_the_example_reads_held_out_digits():
    printed = subprocess.check_output([sys.executable, Path(__file__).parents[2] / "examples/digits.py"], text=True)
    assert float(re.search(r"([\d.]+)%", printed)[1]) > 95


def test_weights_that_are_frozen_or_unfrozen_between_epochs_follow():
    model, weights = Net().freeze("first.*"), []

    def swap(history):
        weights.extend(bits(model))
        model.unfreeze().freeze("last.*")

    (start,) = bits(model)
    fit(model, epochs=2, after_epoch=swap)
    assert start["first.weight"] == weights[0]["first.weight"] != weights[1]["first.weight"]
    assert start["last.weight"] != weights[0]["last.weight"] == weights[1]["last.weight"]


def test_a_run_that_unfroze_weights_resumes_so_and_ends_with_all_of_its_best_epoch(tmp_path):
    def run(epochs, checkpoint, early_stopping):
        sc.random.seed(0)
        model = Net().freeze("first.*")
        options = {"validation": (X, 1 - Y), "checkpoint": checkpoint, "early_stopping": early_stopping}
        history = fit(model, epochs=epochs, after_epoch=lambda h: h.epochs == 1 and model.unfreeze(), **options)
        return history, bits(model)

    _, first_epoch = run(1, tmp_path, 5)
    run(2, tmp_path, 5)
    assert run(3, tmp_path, 5) == (run(3, None, None)[0], first_epoch)


def test_what_runs_after_an_epoch_evaluates_and_leaves_the_modes_alone():
    def run(after_epoch):
        sc.random.seed(0)
        model = Net()
        return fit(model, epochs=2, after_epoch=lambda _: after_epoch(model)), bits(model)

    assert run(lambda model: (model(X), model.eval())) == run(lambda model: None)


def test_the_loss_may_be_jitted_and_the_order_kept():
    model = sc.nn.Linear(3, 2)
    weight, *_ = in_numpy(np.array(model.weight), np.array(model.bias), BATCHES, 0.1)
    fit(model, loss=sc.jit(loss), batch_size=8, shuffle=False)
    np.testing.assert_allclose(model.weight, weight, atol=1e-6)


@pytest.mark.parametrize(("options", "lr"), [({"mode": "max"}, 0.1), ({"monitor": "val_size"}, 0.025), ({}, 0.1)])
def test_a_plateau_is_looked_for_in_the_right_number(options, lr):
    model = sc.nn.Linear(3, 2)
    sc.nn.init.zeros_(model.weight)
    schedule = sc.optim.Warmup(1, then=sc.optim.ReduceLROnPlateau(factor=0.5, patience=0, **options))
    optimizer = sc.optim.SGD(model, lr=0.1, schedule=schedule)
    size = {"size": lambda model, _: abs(model.weight).sum()}  # it rises while the loss falls
    history = fit(model, optimizer=optimizer, epochs=3, validation=(X, Y), metrics=size)
    assert optimizer.current_lr == lr and sc.training.EarlyStopping(mode="max").best_epoch(history) == 3


@pytest.mark.parametrize(
    ("options", "metrics", "message"),
    [({"mode": "max"}, None, "which metric should rise"), ({"monitor": "accuracy"}, "accuracy", 'Pass mode="max"')],
)
def test_a_plateau_in_no_number_or_the_wrong_direction_is_refused_after_one_batch(options, metrics, message):
    model = sc.nn.Linear(3, 2)
    optimizer = sc.optim.SGD(model, schedule=sc.optim.ReduceLROnPlateau(**options))
    with pytest.raises(sc.ArgumentError, match=message):
        fit(model, BATCHES, optimizer=optimizer, metrics=metrics)
    assert optimizer.steps == 1


def test_accuracy_skips_the_labels_that_the_loss_ignores():
    scores = sc.asarray([[0.0, 1.0]] * 3)
    assert sc.training.accuracy(lambda x: x, (scores, [1, -100, 0])) == 0.5


class Loader:
    batch_size = 8

    def __iter__(self):
        return iter(BATCHES)


def refilled():
    x = np.empty(3, np.float32)
    for row, y in zip(X, Y):
        x[:] = row
        yield x, y


@pytest.mark.parametrize("data", [Loader(), refilled])
def test_a_loader_is_not_batched_again_and_a_generator_may_reuse_its_array(data):
    model = sc.nn.Linear(3, 2)
    weight, *_ = in_numpy(np.array(model.weight), np.array(model.bias), BATCHES, 0.1)
    fit(model, data, batch_size=8)
    np.testing.assert_allclose(model.weight, weight, atol=1e-6)


def test_batches_that_were_taken_for_examples_are_named_in_the_error():
    with pytest.raises(sc.ShapeError, match="item of validation was taken as an example"):
        fit(sc.nn.Linear(3, 2), batch_size=8, validation=BATCHES[:2])
    with pytest.raises(sc.ShapeError, match="pass lambda: data"):
        fit(sc.nn.Linear(3, 2), [(X, Y, 0.5)] * 4)


def masked_copy(a, b, folder):
    """As PyTorch exports `a[mask] = b[mask]`, with the mask `a > 0`."""
    nodes = [
        onnx_models.node("MatMul", "x,a", "first"),
        onnx_models.node("MatMul", "x,b", "second"),
        onnx_models.node("Greater", "first,zero", "mask"),
        onnx_models.node("NonZero", "mask", "columns"),
        onnx_models.node("Transpose", "columns", "places"),
        onnx_models.node("GatherND", "second,places", "picked"),
        onnx_models.node("ScatterND", "first,places,picked"),
    ]
    proto = onnx_models.build(nodes, {"x": sc.Spec(("batch", 3))}, {"a": a, "b": b, "zero": np.float32(0)})
    return sc.load(onnx_models.save(proto, folder))


@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_model_with_a_data_dependent_shape_trains_unasked(tmp_path, capsys, is_loaded):
    class Masked(sc.nn.Module):
        def __init__(self, is_static):
            self.a, self.b = (sc.nn.Parameter(onnx_models.floats(3, 2, seed=seed)) for seed in (0, 1))
            self.is_static = is_static

        def forward(self, x):
            first, second = x @ self.a, x @ self.b
            if self.is_static:
                return {"y": sc.where(first > 0, second, first)}
            first[first > 0] = second[first > 0]
            return {"y": first}

    def trained(model):
        def of_output(model, batch):
            return sc.nn.cross_entropy(model(batch[0])["y"], batch[1])

        return fit(model, loss=of_output, epochs=3, batch_size=8, validation=0.25, progress=True)

    static = Masked(is_static=True)
    model = masked_copy(np.array(static.a), np.array(static.b), tmp_path) if is_loaded else Masked(is_static=False)
    wanted = trained(static)
    assert "op by op" not in capsys.readouterr().err
    np.testing.assert_allclose([*trained(model).values()], [*wanted.values()], rtol=1e-5)
    assert "op by op" in capsys.readouterr().err
    for name, weight in static.parameters().items():
        np.testing.assert_allclose(model.parameters()[name], weight, atol=1e-6)
