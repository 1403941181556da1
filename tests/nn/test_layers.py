"""What layers, losses and initialisers do beyond the numbers that are compared with PyTorch's."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import secant as sc
from secant import nn

DEVICE = "reference"


def tensor(*shape, seed=0):
    return sc.asarray(np.random.default_rng(seed).normal(size=shape).astype(np.float32), device=DEVICE)


@pytest.fixture(autouse=True)
def _seeded():
    sc.random.seed(0)


def test_a_perceptron_reads_digits():
    images, labels = load_digits(return_X_y=True)
    x, unseen, y, answers = train_test_split(np.float32(images / 16), labels, test_size=397, random_state=0)
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    opt = sc.optim.Adam(model, lr=0.01)
    step = sc.jit(lambda x, y: opt.step(sc.grad(lambda model: nn.cross_entropy(model(x), y))(model)))
    for start in [*range(0, len(x), 50)] * 20:
        step(x[start : start + 50], y[start : start + 50])
    assert np.mean(np.argmax(np.asarray(model(unseen)), axis=1) == answers) > 0.95


def test_importing_secant_leaves_the_layers_for_later():
    code = "import sys, secant; print(*(m in sys.modules for m in ('secant.nn.layers', 'secant.optim')), secant.nn.GRU)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith("False False <class")


# Modes and state


def test_a_compiled_function_follows_the_mode():
    model = nn.Sequential(nn.BatchNorm1d(3, momentum=1.0, device=DEVICE), nn.Dropout(0.5))
    run, x = sc.jit(lambda x: model(x)), tensor(400, 3) * 2 + 5
    first, second = np.asarray(run(x)), np.asarray(run(x))
    assert 0.4 < np.mean(first == 0) < 0.6 and not np.array_equal(first, second)
    model.eval()
    numbers = np.asarray(x)
    np.testing.assert_allclose(run(x), (numbers - numbers.mean(0)) / numbers.std(0, ddof=1), atol=1e-4)
    assert int(model[0].num_batches_tracked) == 2


def test_one_trace_serves_other_batch_sizes_and_lengths():
    class Reader(nn.Module):
        def __init__(self):
            self.stem = nn.Sequential(nn.Conv1d(3, 4, 3, padding=1), nn.BatchNorm1d(4), nn.Permute((0, 2, 1)))
            self.attention = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)
            self.gru = nn.GRU(4, 5, batch_first=True)

        def forward(self, x, labels):
            return nn.cross_entropy(self.gru(self.attention(self.stem(x), is_causal=True))[1][0], labels)

    model, gradient = Reader().to_device(DEVICE), sc.grad(lambda model, *batch: model(*batch))
    compiled = sc.jit(gradient)
    for size, length in ((2, 6), (3, 7), (5, 4)):
        batch = tensor(size, 3, length), np.arange(size)
        found = compiled(model, *batch)
    assert compiled.trace_count == 2
    for name, expected in gradient(model, *batch).items():
        np.testing.assert_allclose(found[name], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "mean", "variance"),
    [
        (nn.Dropout(0.2), 0, 1.25),
        (nn.Dropout1d(0.2), 0, 1.25),
        (nn.AlphaDropout(0.2), 0, 1),
        (nn.GaussianDropout(0.2), 0, 1.25),
        (nn.GaussianNoise(0.5), 0, 1.25),
    ],
)
def test_noise_has_its_moments_and_ends_with_training(layer, mean, variance):
    x = tensor(200, 100, 2)
    noisy = np.asarray(layer(x))
    assert not np.array_equal(noisy, x)
    assert (noisy.mean(), noisy.var()) == pytest.approx((mean, variance), abs=0.04)
    assert np.array_equal(layer.eval()(x), x)


def test_channel_dropout_takes_whole_channels():
    kept = np.asarray(nn.Dropout2d(0.5)(sc.ones((8, 8, 3, 3), device=DEVICE)))
    assert set(kept.sum(axis=(2, 3)).flat) == {0, 18}


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
def test_padded_sequences_give_what_each_does_alone(kind):
    layer, x, lengths = kind(3, 4, 2, bidirectional=True, device=DEVICE), tensor(5, 2, 3), [5, 2]
    x[2:, 1] = np.nan
    outputs, state = layer(x, lengths=lengths)
    for i, length in enumerate(lengths):
        alone, own = layer(x[:length, i])
        np.testing.assert_allclose(outputs[:, i], np.pad(alone, ((0, 5 - length), (0, 0))), atol=1e-6)
        np.testing.assert_allclose(np.array(state)[..., i, :], np.array(own), atol=1e-6)
    assert all(np.isfinite(g).all() for g in sc.grad(lambda m: m(x, lengths=lengths)[0].sum())(layer).values())


def test_attention_masks_and_a_query_that_sees_nothing():
    query, key, value = (tensor(2, 3, 4, seed=seed) for seed in range(3))
    mask = np.array([[True, False, True], [False] * 3, [True] * 3])
    scores = np.asarray(query @ key.mT) / 2
    expected = scipy.special.softmax(np.where(mask, scores, -1e9), axis=-1) * mask @ np.asarray(value)
    np.testing.assert_allclose(nn.scaled_dot_product_attention(query, key, value, mask), expected, atol=1e-6)
    assert np.isfinite(sc.grad(lambda q: nn.scaled_dot_product_attention(q, key, value, mask).sum())(query)).all()


@pytest.mark.parametrize("dtype", [sc.float16, sc.bfloat16])
def test_narrow_layers_keep_their_dtype(dtype):
    options = {"dtype": dtype, "device": DEVICE}
    layers = nn.BatchNorm1d(4, **options), nn.GroupNorm(2, 4, **options), nn.RMSNorm(4, **options)
    model = nn.Sequential(*layers, nn.TransformerEncoderLayer(4, 2, 4, **options), nn.LSTM(4, 4, **options))
    assert model(tensor(2, 4, 4).astype(dtype))[0].dtype == dtype


def test_layers_on_another_device_take_arrays():
    for layer in (nn.BatchNorm1d(4), nn.GRU(4, 2), nn.TransformerEncoderLayer(4, 2, 4), nn.Conv1d(4, 2, 3)):
        results = layer.to_device(DEVICE)(np.ones((2, 4, 4), np.float32))
        assert (results[0] if isinstance(results, tuple) else results).device == DEVICE
        assert {weight.device for weight in layer.state_dict().values()} == {"cpu"}


def test_reshape_permute_and_hinge():
    x = np.asarray(tensor(2, 6))
    assert np.array_equal(nn.Permute((0, 2, 1))(nn.Reshape((-1, 2))(x)), x.reshape(2, 3, 2).transpose(0, 2, 1))
    assert float(nn.HingeLoss()([0.5, 0.5, -2.0], [1, -1, 0])) == pytest.approx(2 / 3)


# Modules


def test_containers_name_their_weights_as_torch_does():
    model = nn.Module()
    model.blocks = nn.ModuleList([nn.Linear(1, 1, bias=False)])
    model.heads = nn.ModuleDict({"a": nn.Sequential({"out": nn.Linear(1, 1, bias=False)})})
    model.scales, model.shifts = nn.ParameterList([np.ones(1)]), nn.ParameterDict({"x": np.ones(1)})
    model.blocks.append(nn.PReLU())
    model.heads["a"].out = nn.PReLU()
    names = ["blocks.0.weight", "blocks.1.weight", "heads.a.out.weight", "scales.0", "shifts.x"]
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert list(same.parameters()) == names and isinstance(same.heads["a"][0], nn.PReLU)


def test_a_layer_deleted_from_a_sequential_leaves_the_others_their_names():
    model = sc.nn.Sequential(sc.nn.Linear(2, 2), sc.nn.ReLU(), sc.nn.Linear(2, 3), sc.nn.Linear(3, 4))
    compiled = sc.jit(lambda x: model(x))
    assert compiled(sc.ones(2)).shape == (4,)
    del model[-1], model[:2]
    assert list(model.parameters()) == ["2.weight", "2.bias"] and compiled(sc.ones(2)).shape == (3,)
    with pytest.raises(sc.OutOfRangeError, match="no layer 1"):
        del model[1]


def test_sequential_unwraps_a_dict_of_one_value_and_follows_its_changes():
    model = nn.Sequential(lambda x, scale: {"only": x * scale}, nn.ReLU())
    run = sc.jit(lambda x: model(x, scale=2))
    assert run(np.float32([-1, 1])).tolist() == [0, 2]
    model.append(sc.negative)
    assert run(np.float32([-1, 1])).tolist() == [0, -2] and len(model[1:]) == 2


def test_assigning_to_a_weight_writes_it():
    layer = nn.Linear(2, 1, device=DEVICE)
    layer.register_buffer("calls", 0)
    layer.weight = np.float32([[1, 2]])
    sc.jit(lambda: setattr(layer, "calls", layer.calls + 1))()
    assert layer.parameters()["weight"].tolist() == [[1, 2]] and int(layer.state_dict()["calls"]) == 1


def test_apply_goes_from_the_inside_out():
    model, seen = nn.Sequential(nn.Sequential(nn.ReLU())), []
    assert model.apply(seen.append) is model and seen == [model[0][0], model[0], model]


def test_the_summary_counts_and_changes_nothing():
    model = nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Dropout(0.25)).to_device(DEVICE)
    random_state = copy.copy(sc.random.default_generator)
    lines = [" ".join(line.split()) for line in model.freeze("0.*").summary(tensor(2, 1, 5, 5)).splitlines()]
    assert lines[3:6] == ["0 Conv2d (2, 4, 3, 3) 36 0", "1 BatchNorm2d (2, 4, 3, 3) 8 8", "2 Dropout (2, 4, 3, 3)"]
    assert lines[-1].startswith("Parameters: 44. Trainable: 8. In buffers: 9.")
    assert int(model[1].num_batches_tracked) == 0 and float(sc.random.uniform()) == float(random_state.uniform())
    assert repr(model).splitlines()[1:] == [
        "  0: Conv2d(in_channels=1, out_channels=4, kernel_size=(3, 3), bias=False)",
        "  1: BatchNorm2d(num_features=4)",
        "  2: Dropout(p=0.25)",
    ]


# Initial weights


@pytest.mark.parametrize(
    ("make", "name", "std", "bound"),
    [
        (lambda: nn.Linear(100, 200, device=DEVICE), "weight", 0.1 / 3**0.5, 0.1),
        (lambda: nn.Conv2d(8, 200, 5, groups=2, device=DEVICE), "weight", 0.1 / 3**0.5, 0.1),
        (lambda: nn.ConvTranspose2d(200, 4, 5, device=DEVICE), "weight", 0.1 / 3**0.5, 0.1),
        (lambda: nn.LSTM(50, 100, device=DEVICE), "weight_ih_l0", 0.1 / 3**0.5, 0.1),
        (lambda: nn.MultiheadAttention(150, 2, device=DEVICE), "in_proj_weight", 0.1 / 3**0.5, 0.1),
        (lambda: nn.Embedding(100, 200, device=DEVICE), "weight", 1, 6),
    ],
)
def test_a_layer_starts_as_torchs_does(make, name, std, bound):
    weight = np.asarray(make().parameters()[name])
    assert weight.std() == pytest.approx(std, rel=0.02) and abs(weight).max() <= np.float32(bound)


@pytest.mark.parametrize(
    ("initialiser", "options", "variance"),
    [
        (nn.init.xavier_uniform_, {"gain": 2}, 4 * 2 / (200 + 400)),
        (nn.init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "relu"}, 2 / 400),
        (nn.init.kaiming_uniform_, {"a": 5**0.5}, 1 / 3 / 200),
        (nn.init.lecun_normal_, {}, 1 / 200),
        (nn.init.trunc_normal_, {"std": 0.02}, 0.02**2),
        (nn.init.orthogonal_, {"gain": 3}, 9 / 200),
    ],
)
def test_an_initialiser_gives_its_variance(initialiser, options, variance):
    weight = sc.zeros((100, 50, 4), device=DEVICE)
    assert initialiser(weight, **options) is weight
    assert np.var(np.asarray(weight)) == pytest.approx(variance, rel=0.04)


# Losses


def test_losses_at_their_edges():
    logits = sc.asarray([[0.0, -np.inf, 0.0]], device=DEVICE)
    for labels in ([0], [[1.0, 0.0, 0.0]]):
        loss, gradient = sc.value_and_grad(nn.cross_entropy)(logits, labels)
        assert float(loss) == pytest.approx(np.log(2)) and gradient.tolist() == [[-0.5, 0, 0.5]]
    sure = sc.asarray([0.0, 1.0, 0.0, 1.0], device=DEVICE)
    loss, gradient = sc.value_and_grad(nn.binary_cross_entropy)(sure, [0, 1, 1, 0])
    assert float(loss) == 50 and np.isfinite(gradient).all()
    too_long = sc.zeros((2, 1, 3), device=DEVICE), [[1, 1]], [2], [2]
    assert float(nn.ctc_loss(*too_long)) == np.inf
    loss, gradient = sc.value_and_grad(nn.ctc_loss)(*too_long, zero_infinity=True)
    assert float(loss) == 0 and not np.any(gradient)


@pytest.mark.parametrize("compiled", [lambda f: f, sc.jit])
def test_a_softmax_is_not_taken_for_logits(compiled):
    model = nn.Sequential(nn.Linear(4, 3, device=DEVICE), nn.Softmax())
    for forward in (model, compiled(model), lambda x: model(x[None]).reshape((2, 3))):
        with pytest.raises(sc.ArgumentError, match=r"cross_entropy: .* output of a softmax.*leave nn.Softmax out"):
            sc.jit(sc.grad(lambda x, forward=forward: nn.cross_entropy(forward(x), [0, 1])))(tensor(2, 4))
    probabilities = model(tensor(2, 4))
    with pytest.raises(sc.ArgumentError, match="output of a softmax"):
        nn.cross_entropy(probabilities, [0, 1])
    sc.log(probabilities, out=probabilities)
    assert float(nn.cross_entropy(probabilities, [0, 1])) == pytest.approx(float(nn.nll_loss(probabilities, [0, 1])))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.mse_loss(tensor(4, 1), tensor(4)), r"mse_loss: x \(4, 1\) and target \(4,\) must have one shape"),
        (lambda: nn.mse_loss(tensor(4), tensor(1)), "different lengths, 4 and 1"),
        (lambda: nn.mse_loss({"y": tensor(4)}, tensor(4)), r"is a dict.*\['y'\]"),
        (lambda: nn.mse_loss(tensor(4), tensor(4), reduction="avg"), "reduction must be one of"),
        (lambda: nn.cross_entropy(tensor(2, 3), [0, 3]), "label 3 is out of range for 3 classes"),
        (lambda: nn.cross_entropy(tensor(2, 3), [0.0, 1.0]), "must be integers"),
        (lambda: nn.cross_entropy(tensor(2, 3), [[0], [1]]), r"labels must be \(2,\)"),
        (lambda: nn.cross_entropy(tensor(2, 5, 3), np.zeros((2, 5), int)), "classes on axis 1"),
        (lambda: nn.cross_entropy(tensor(2, 2), [[0, 3], [1, 0]]), "are probabilities"),
        (lambda: nn.cross_entropy(tensor(2, 1), [0, 0]), "binary_cross_entropy_with_logits"),
        (lambda: nn.binary_cross_entropy(tensor(9), np.ones(9)), "For logits"),
        (lambda: nn.binary_cross_entropy_with_logits(tensor(2), [1, 2]), "target must lie from 0 to 1"),
        (lambda: nn.soft_margin_loss(tensor(2), [1, 0]), "must be 1 or -1"),
        (lambda: nn.ctc_loss(tensor(4, 1, 3), [[1, 3]], [4], [2]), "label 3 is out of range"),
        (lambda: nn.Linear(0, 2), "Linear: in_features must be 1 or more"),
        (lambda: nn.Sequential(nn.ReLU(), nn.Linear(3, 2))(np.ones((1, 4))), r"In layer 1 of a Sequential \(Linear\)"),
        (lambda: nn.Sequential(nn.GRU(3, 2), nn.Linear(2, 2))(np.ones((1, 3))), "gave a tuple.*picks one"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), r"Sequential\(\*layers\)"),
        (lambda: nn.Conv2d(3, 4, 3)(np.ones((1, 8, 8, 3))), "Conv2d: .*moveaxis"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups must divide"),
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), "BatchNorm1d: .*eval"),
        (lambda: nn.BatchNorm2d(3)(np.ones((2, 3))), "channels and 2 more"),
        (lambda: nn.Dropout(1.5), "Dropout: p must be a number from 0 to 1"),
        (lambda: nn.LSTM(3, 4)(np.ones((5, 2, 3)), np.ones((1, 2, 4))), r"pair \(h, c\)"),
        (lambda: nn.GRU(3, 4, device=DEVICE)(tensor(5, 2, 3), lengths=[6, 1]), "lengths must be from 0"),
        (lambda: nn.TransformerEncoderLayer(4, 2, 4, device=DEVICE)(tensor(3, 4), None, [1, 1, 0]), "mask == 0"),
        (lambda: nn.init.normal_(tensor(3), generator=np.random.default_rng(0)), "must be a sc.random.Generator"),
        (lambda: nn.Linear(1, 1).freeze(["weight"]), "a pattern must be a string"),
        (lambda: nn.Linear(1, 1).unfreeze(False), "a pattern must be a string"),
        (lambda: nn.Linear(1, 1).load_state_dict("model.pt", strict=False), "must be a dict"),
        (lambda: nn.Linear(1, 1).train("eval"), "True or False"),
        (lambda: nn.init.xavier_uniform_(tensor(3)), "For a bias"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(sc.SecantError, match=message):
        mistake()


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "glu", "normalize"])
def test_an_axis_may_be_called_dim(name):
    function, x = getattr(sc.nn, name), sc.asarray([[1.0, 2.0], [4.0, 8.0]], device="reference")
    assert function(x, dim=0).tolist() == function(x, axis=0).tolist() != function(x).tolist()


def test_pytorchs_training_flag_is_not_taken_for_an_epsilon():
    with pytest.raises(TypeError):
        sc.nn.batch_norm([[1.0]], [0.0], [1.0], None, None, False)


@pytest.mark.parametrize(("dtype", "step"), [(sc.float16, 2**-10), (sc.bfloat16, 2**-7)])
@pytest.mark.parametrize(("spread", "mask"), [(3, None), (200, None), (0, np.full((8, 8), -1e9, np.float32))])
def test_narrow_attention_is_rounded_once(dtype, step, spread, mask):
    inputs = [(size * tensor(8, 16, seed=seed)).astype(dtype) for seed, size in enumerate((spread, spread, 1))]
    query, key, value = (np.asarray(x, np.float64) for x in inputs)
    expected = scipy.special.softmax(query @ key.T / 4, axis=1) @ value
    layer = nn.MultiheadAttention(16, 1, bias=False, device=DEVICE, dtype=dtype)
    layer.load_state_dict({"in_proj_weight": np.tile(np.eye(16), (3, 1)), "out_proj.weight": np.eye(16)})
    output, weights = layer(*inputs, attn_mask=mask)
    for found in (nn.scaled_dot_product_attention(*inputs, mask), output):
        assert found.dtype == weights.dtype == dtype
        np.testing.assert_allclose(np.asarray(found, np.float64), expected, rtol=step, atol=1e-6)


def test_attention_with_no_features_takes_the_mean():
    assert nn.scaled_dot_product_attention(tensor(1, 0), tensor(2, 0), [[1.0], [3.0]]).tolist() == [[2]]


def test_a_subnormal_probability_has_a_finite_gradient():
    logits = sc.asarray([0.0, -90.0, -95.0, -110.0], device=DEVICE)
    slopes = sc.grad(lambda x: nn.binary_cross_entropy(sc.sigmoid(x), np.ones(4), reduction="sum"))(logits)
    assert slopes.tolist() == [-0.5, 0, 0, 0]


def test_circular_padding_crops_first():
    assert nn.CircularPad1d((-1, 2))(sc.arange(5, device=DEVICE)[None]).tolist() == [[1, 2, 3, 4, 1, 2]]


def test_the_padding_index_need_not_fit_the_dtype_of_the_indices():
    layer = nn.Embedding(300, 2, padding_idx=-1, device=DEVICE)
    slopes = sc.grad(lambda layer: layer(np.uint8([43])).sum())(layer)
    assert slopes["weight"][43].tolist() == [1, 1]


def test_an_empty_batch_is_reshaped():
    assert nn.Unflatten(1, (-1, 2))(tensor(0, 6)).shape == nn.Reshape((-1, 2))(tensor(0, 6)).shape == (0, 3, 2)
    none = np.zeros(0, int)
    assert nn.ctc_loss(tensor(4, 0, 3), none[:, None], none, none, reduction="none").shape == (0,)
