"""Checkpoints, and resuming from them."""

import itertools
import json
import multiprocessing
import os
import pickle
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import secant as sc
from secant.base.dtypes import ALL
from secant.training import load_checkpoint, save_checkpoint
from tests.systems import needs_fork
from tests.training import make_checkpoint
from tests.training.building import Net, X, Y, bits, fit

VERSION_1 = Path(__file__).with_name("version1.safetensors")


def augmented(tick):
    def jitter(batch):
        tick()
        return batch[0] + np.float32(float(sc.random.normal()) + np.random.rand() + random.random()) / 9, batch[1]

    return sc.data.Dataset((X, Y)).batches(8, shuffle=True).map(jitter)


def streamed(tick):
    """Its order comes from secant's generator, and from one that no checkpoint knows of."""
    unknown = np.random.default_rng(0)

    def epoch():
        for rows in np.split(unknown.permutation(22)[np.asarray(sc.random.permutation(22))], [8, 16]):
            tick()
            yield X[rows], Y[rows]

    return epoch


def script(data, folder, seed=0):
    for generator in (sc.random, np.random, random):
        generator.seed(seed)
    model = Net()
    optimizer = sc.optim.AdamW(model, lr=0.1, schedule=lambda step: 1 / (1 + step), accumulate=2)
    options = {"checkpoint": folder, "checkpoint_every": 1} if folder else {}
    options |= {"epochs": 20, "validation": (X, 1 - Y), "early_stopping": 2, "metrics": "accuracy"}
    history = fit(model, data, optimizer=optimizer, **options)
    return history, bits(model, optimizer)


def killed_at(moment, make_data, folder, seed):
    """A moment is the reading of a batch, or an instant just before or just after one of a checkpoint's two renames."""
    moments, replace = itertools.count(1), os.replace

    def tick():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def replace_between_ticks(source, target):
        is_checkpoint = Path(target).parent == folder
        is_checkpoint and tick()
        replace(source, target)
        is_checkpoint and tick()

    os.replace = replace_between_ticks
    (folder.parent / "result").write_bytes(pickle.dumps(script(make_data(tick), folder, seed)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
@pytest.mark.parametrize(
    ("make_data", "moments"), [(augmented, [2, 4, 5, 3, 5, 7, 5, 9]), (streamed, [8, 11, 12, 14, 16])]
)
def test_training_that_is_killed_resumes_to_the_same_bits(tmp_path, make_data, moments):
    expected, folder = script(make_data(lambda: None), None), tmp_path / "run"
    assert 3 <= expected[0].epochs < 20

    for moment in [*moments, None]:
        seed = int((folder / "checkpoint.safetensors").exists())  # what is not restored would then differ
        process = multiprocessing.get_context("fork").Process(target=killed_at, args=(moment, make_data, folder, seed))
        process.start()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if moment else 0)
    assert pickle.loads((tmp_path / "result").read_bytes()) == expected
    assert os.listdir(folder) == ["checkpoint.safetensors"]
    assert script(make_data(lambda: pytest.fail("a finished run reads no data")), folder, seed=2) == expected


def test_a_checkpoint_of_version_1_resumes(tmp_path):
    (tmp_path / "checkpoint.safetensors").write_bytes(VERSION_1.read_bytes())
    model, history = make_checkpoint.train(tmp_path, start=99.0)
    # Each step halves the weight's distance from 8, and the file was written after the third.
    assert history == {"loss": [(64 + 16) / 2, (4 + 1) / 2]} and model.weight.tolist() == [7.5]
    load_checkpoint(VERSION_1, model)
    assert model.weight.tolist() == [7]
    load_checkpoint(VERSION_1, model, best=True)
    assert model.weight.tolist() == [6]


def test_other_programs_can_read_it_and_every_dtype_comes_back(tmp_path):
    def module(number):
        holder, dtypes = sc.nn.Module(), ALL
        holder.waves = sc.nn.Buffer(np.array([[1 / 3 + 2j, -1j]] * 3) * number)
        holder.parts = {f"../{dtype}": sc.nn.Buffer(sc.full((), number, dtype=dtype)) for dtype in dtypes}
        holder.empty, holder.weight = sc.nn.Buffer(sc.zeros((0, 2))), sc.nn.Parameter([number, 2.0])
        return holder

    save_checkpoint(tmp_path / "a.safetensors", module(1), notes=["é", 1])
    with safetensors.safe_open(tmp_path / "a.safetensors", "np") as file:
        assert file.get_tensor("model/weight").tolist() == [1, 2]
        assert file.metadata()["version"] == "1" and json.loads(file.metadata()["state"])["notes"] == ["é", 1]
    assert load_checkpoint(tmp_path / "a.safetensors", other := module(0)) == ["é", 1]
    assert bits(other) == bits(module(1)) and os.listdir(tmp_path) == ["a.safetensors"]
    (tmp_path / "plain").touch()
    assert (tmp_path / "a.safetensors").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize(
    ("gradient", "level", "kind", "named"),
    [
        (np.nan, 0, sc.optim.Adam, "'first.bias'"),
        (np.inf, 0, sc.optim.SGD, "'first.bias'"),
        (1e30, 0, sc.optim.Adam, "exp_avg_sq/first.bias"),
        (1, np.nan, sc.optim.SGD, "'level'"),
    ],
)
def test_a_diverged_step_does_not_replace_the_checkpoint(tmp_path, gradient, level, kind, named):
    model = Net()
    save_checkpoint(tmp_path, model, optimizer := kind(model))
    before = (tmp_path / "checkpoint.safetensors").read_bytes()
    optimizer.step({"first.bias": sc.full(4, gradient, dtype=sc.float32)})
    model.level[0] = level
    with pytest.raises(sc.NonFiniteError, match=named):
        save_checkpoint(tmp_path, model, optimizer)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_masks_and_missing_values_are_saved_but_no_nan_that_trains(tmp_path):
    model = Net()
    model.forbidden, model.missing = sc.nn.Parameter([0, -np.inf]), sc.nn.Buffer([np.nan])
    optimizer = sc.optim.Adam(model, schedule=sc.optim.ReduceLROnPlateau())
    save_checkpoint(tmp_path, model, optimizer)
    model.level[0] = -np.inf
    save_checkpoint(tmp_path, model, optimizer)
    model.forbidden[0] = np.nan
    with pytest.raises(sc.NonFiniteError, match="'forbidden'"):
        save_checkpoint(tmp_path / "new", model)


def test_what_does_not_fit_is_refused_by_name_and_changes_nothing(tmp_path):
    saved = Net()
    save_checkpoint(tmp_path, saved, sc.optim.Adam(saved))
    renamed, frozen = Net(), Net().freeze("first.bias")
    renamed.height = vars(renamed).pop("level")
    for model, kind, message in [
        (Net(hidden=5), sc.optim.Adam, r"'first.weight' as float32\[4, 3\] instead of float32\[5, 3\]"),
        (renamed, sc.optim.Adam, "it lacks 'height'; the model lacks 'level'"),
        (frozen, sc.optim.SGD, "state of Adam, not of SGD"),
        (frozen, lambda model: sc.optim.Adam(model, accumulate=2), "accumulated/first.weight"),
    ]:
        before = bits(model, optimizer := kind(model))
        with pytest.raises(sc.CheckpointError, match=message):
            load_checkpoint(tmp_path, model, optimizer)
        assert bits(model, optimizer) == before


def test_other_batches_are_refused_within_an_epoch_but_not_after_one(tmp_path):
    spoiled = np.where(np.arange(22)[:, None] == 21, np.nan, X)
    with pytest.raises(sc.NonFiniteError):
        fit(sc.nn.Linear(3, 2), sc.data.Dataset((spoiled, Y)).batches(8), checkpoint=tmp_path, checkpoint_every=1)
    with pytest.raises(sc.CheckpointError, match=r"'batch_size': 8.*'batch_size': 4"):
        fit(sc.nn.Linear(3, 2), batch_size=4, checkpoint=tmp_path)
    first = fit(sc.nn.Linear(3, 2), sc.data.Dataset((X, Y)).batches(8), checkpoint=tmp_path)
    longer = fit(sc.nn.Linear(3, 2), batch_size=4, epochs=2, metrics="accuracy", checkpoint=tmp_path)
    assert longer["loss"][:1] == first["loss"] and np.isnan(longer["accuracy"]).tolist() == [True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-3], "damaged"),
        (lambda content: b"", "damaged"),
        (lambda content: content[:-1] + b"\x55", "checksum"),
        (lambda content: content.replace(b'"version":"1"', b'"version":"2"'), "version 2.*Upgrade"),
        (lambda content: safetensors.numpy.save({"weight": X}), "no checkpoint of secant"),
    ],
)
def test_a_file_that_cannot_be_resumed_is_named_and_kept(tmp_path, change, message):
    file, content = tmp_path / "checkpoint.safetensors", change(VERSION_1.read_bytes())
    file.write_bytes(content)
    with pytest.raises(sc.CheckpointError, match=rf"checkpoint\.safetensors.*{message}"):
        make_checkpoint.train(tmp_path)
    assert file.read_bytes() == content


def test_a_checkpoint_without_the_layers_behind_a_lambda_resumes(tmp_path):
    old, inner = sc.nn.Sequential(sc.nn.Linear(2, 2), lambda x: x), sc.nn.Linear(2, 2)
    (optimizer := sc.optim.Adam(old)).step(old.parameters())
    save_checkpoint(tmp_path, old, optimizer)
    new, before = sc.nn.Sequential(sc.nn.Linear(2, 2), lambda x: inner(x)), bits(inner)
    load_checkpoint(tmp_path, new, optimizer := sc.optim.Adam(new))
    assert bits(new[0]) == bits(old[0]) and bits(inner) == before
    assert [int(optimizer.state_dict()[f"step/{name}"]) for name in new.parameters()] == [1, 1, 0, 0]


def test_a_run_does_not_replace_the_checkpoint_of_another(tmp_path):
    other = Net()
    with pytest.raises(sc.CheckpointError, match="written by something else"):
        fit(Net(), checkpoint=tmp_path, after_epoch=lambda _: fit(other, checkpoint=tmp_path))
    load_checkpoint(tmp_path, found := Net())
    assert bits(found) == bits(other)


def test_a_folder_that_cannot_be_made_is_an_error_before_any_training(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sc.WriteError, match="file"):
        fit(Net(), loss=lambda *_: pytest.fail("it trained"), checkpoint=tmp_path / "file")


def test_a_new_learning_rate_applies_and_the_scripts_old_one_does_not_undo_what_the_run_did(tmp_path):
    def rates(lr, epochs):
        model, used = sc.nn.Linear(3, 2), []
        optimizer = sc.optim.SGD(model, lr)

        def halve(_):
            used.append(optimizer.lr)
            optimizer.lr /= 2

        fit(model, optimizer=optimizer, epochs=epochs, checkpoint=tmp_path, after_epoch=halve)
        return used

    assert [rates(0.4, 1), rates(0.4, 2), rates(0.01, 3), rates(0.01, 4)] == [[0.4], [0.2], [0.01], [0.005]]


@pytest.mark.parametrize("function", [save_checkpoint, load_checkpoint])
def test_arguments_of_the_wrong_kind_are_named(function, tmp_path):
    model = sc.nn.Linear(1, 1)
    for arguments in ((model, tmp_path), (tmp_path, model.state_dict())):
        with pytest.raises(sc.DTypeError, match="a path and then"):
            function(*arguments)
