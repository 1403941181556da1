"""A .pt2 file and a live module give what PyTorch does, and then train and save as any model."""

import copy
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import secant as sc
from secant.cli.app import main


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.encode, self.decode, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(2, 2)
        self.decode.weight = self.encode.weight
        self.scale = nn.Parameter(torch.tensor(1.5))
        self.fixed = nn.Parameter(torch.randn(4), requires_grad=False)
        self.register_buffer("shift", torch.randn(4))

    def forward(self, image):
        features = self.encode(self.stem(image).mean((2, 3))) * self.scale + self.shift
        return {"logits": self.decode(features.tanh()) + self.fixed, "extra": (features, None)}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    module, path = Network().eval(), tmp_path_factory.mktemp("pytorch") / "network.pt2"
    torch.export.save(torch.export.export(module, (torch.randn(2, 3, 6, 6),), dynamic_shapes=[{0: Dim.DYNAMIC}]), path)
    return module, path


def close(found, wanted):
    np.testing.assert_allclose(np.asarray(found), wanted.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True)


def test_a_file_opens_without_torch_and_without_unpickling(network):
    module, path = network
    code = f"""if True:
        import sys
        sys.modules["torch"] = None
        sys.addaudithook(lambda event, arguments: event == "pickle.find_class" and sys.exit("unpickled"))
        import secant as sc
        print(float(sc.load({str(path)!r}, device="reference")(sc.ones((5, 3, 6, 6)))["logits"].sum()))
    """
    wanted = module(torch.ones(5, 3, 6, 6))["logits"].sum().item()
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(wanted, rel=1e-4)


def test_weights_keep_their_names_and_kinds(network):
    module, path = network
    model = sc.load(path)
    assert model.state_dict().keys() == module.state_dict().keys() - {"decode.weight"}
    trained = {name for name, x in module.named_parameters() if x.requires_grad}
    assert model.parameters().keys() == trained
    assert model.unfreeze("fixed").parameters().keys() == trained | {"fixed"}
    assert "encode.weight" not in model.freeze("decode.*").parameters()
    assert list(model.inputs) == ["image"] and list(model.outputs) == ["logits", "extra.0"]


@pytest.mark.parametrize("batch", [1, 2])
def test_a_live_module_is_traced_in_eval_mode_and_left_as_it_was(batch):
    module, x = Network(), torch.randn(5, 3, 6, 6)
    model = sc.load(module, example=(x[:batch].numpy(),))
    assert module.training and not module._forward_hooks
    for size in (1, 5):
        close(model(x[:size])["logits"], module.eval()(x[:size])["logits"])


def test_training_moves_the_running_statistics_as_in_pytorch(network):
    module, x = copy.deepcopy(network[0]).train(), torch.randn(5, 3, 6, 6)
    model = sc.load(network[1]).train()
    first = model(x)["logits"]
    module(x)
    close(model.state_dict()["stem.1.running_var"], module.stem[1].running_var)
    assert not np.allclose(first, model(x)["logits"])  # dropout is on


@pytest.mark.parametrize("with_lora", [False, True])
def test_a_tuned_model_saves_for_pytorch_and_as_onnx(network, tmp_path, with_lora):
    model, x = sc.load(network[1]), torch.randn(5, 3, 6, 6)
    if with_lora:
        sc.nn.lora(model, rank=2)
    optimizer = sc.optim.Adam(model, 0.05)
    step = sc.jit(lambda x: optimizer.step(sc.grad(lambda model: sc.sum(model(x)["logits"] ** 2))(model)))
    for _ in range(5):
        step(x.numpy())
    tuned = np.asarray(model(x)["logits"])
    assert (tuned**2).sum() < (network[0](x)["logits"] ** 2).sum()
    sc.save(model, tmp_path / "tuned.pt2")
    close(tuned, torch.export.load(tmp_path / "tuned.pt2").module()(x)["logits"])
    sc.save(model, tmp_path / "tuned.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "tuned.onnx").run(["logits"], {"image": x.numpy()})
    np.testing.assert_allclose(logits, tuned, rtol=1e-4, atol=1e-5)


def through_views(x):
    y = x * 1
    row, columns = y[1], y.t()[1:]
    y[:, ::2] += 1
    columns.mul_(x[:, 0])
    y.view(-1)[2] = 7
    y.narrow(1, 2, 2).sin_()
    y.diagonal().zero_()
    return y + row


def through_copies(x):
    y = x * 1
    for other in (y.reshape(-1), y.t().reshape(-1), y.t().contiguous(), y.contiguous(), y.double(), y.float()):
        other += other.sum()
    functional.dropout(y, training=False).mul_(0.5)
    return y / 1000


def without_gradients(x):
    y = x * 1
    with torch.no_grad():
        scale = x.abs().max()
        y[0] *= 3
    y.detach().add_(1)
    return y * y / scale


def changing_shape(x):
    y = x * 1
    same = y[:]
    y.unsqueeze_(0).transpose_(1, 2)[0, 1] = 5
    return y.sum(0).t() * same


def strided(x):
    y = x.t() * 2
    y.as_strided((2, 2), (3, 1), 1).mul_(3)
    return y[1:].as_strided((2, 2), (1, 5))


def masked(x):
    y = x * 1
    y[x > 0] = y[x > 0].sqrt()
    return y * x[x < 0].sum() + (x > 0).sum().item()


def branches(x):
    return torch.cond(x.sum() > 0, lambda y: y.sin() * x, lambda y: y.cos() - x, (x * 2,))


FUNCTIONS = [through_views, through_copies, without_gradients, changing_shape, strided, masked, branches]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_writes_views_and_control_flow_match_with_their_gradients(function):
    x = torch.randn(3, 4, requires_grad=True)
    model, wanted = sc.load(torch.export.export(Function(function), (x,))), function(x)
    close(model(x.detach())["output"], wanted)
    gradient = sc.grad(lambda x: sc.sum(sc.sin(model(x)["output"])))(sc.asarray(x.detach()))
    close(gradient, torch.autograd.grad(wanted.sin().sum(), x)[0])


def test_loops_run():
    def doubled(x):
        _, y = torch.while_loop(lambda n, y: y.sum() < 50, lambda n, y: (n + 1, y * 2 + x), (torch.tensor(0), x * 1))
        return torch._higher_order_ops.map(lambda row: row.cumsum(0), y)

    x = torch.rand(3, 2)
    close(sc.load(Function(doubled), example=x)(x)["output"], doubled(x))


@pytest.mark.parametrize("is_functional", [False, True])
def test_a_buffer_that_forward_writes_is_state(is_functional):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            before = self.total.clone()
            self.total[1:] += x
            return before

    program = torch.export.export(Total(), (torch.ones(1),))
    model = sc.load(program.run_decompositions({}) if is_functional else program)
    assert [model([2.0])["output"].tolist() for _ in range(3)] == [[0, 0], [0, 2], [0, 4]]


def test_a_write_to_one_of_two_buffers_that_share_memory_is_refused():
    module, memory = Function(lambda x: module.written.add_(x) + module.read), torch.zeros(4)
    module.written, module.read = nn.Buffer(memory[:2]), nn.Buffer(memory[2:])
    assert sc.load(module, example=torch.ones(2))([1.0, 2.0])["output"].tolist() == [1, 2]
    module.read = nn.Buffer(memory[1:3])
    with pytest.raises(sc.UnsupportedError, match="'written', which shares its memory with 'read'"):
        sc.load(module, example=torch.ones(2))


def test_converting_over_a_file_saves_no_statistics_of_made_up_inputs(tmp_path):
    module, path = nn.BatchNorm1d(3), tmp_path / "training.pt2"
    torch.export.save(torch.export.export(module, (torch.randn(4, 3),)), path)
    with pytest.raises(SystemExit, match="0"):
        main(["convert", str(path), str(path)])
    torch.testing.assert_close(dict(torch.export.load(path).state_dict), nn.BatchNorm1d(3).state_dict())


@pytest.mark.parametrize("function", [lambda x: x, lambda x: (x > 0).float()])
def test_a_backward_that_the_export_drops_refuses_the_gradient(function, tmp_path):
    class Reversal(torch.autograd.Function):
        forward = staticmethod(lambda context, x: function(x))
        backward = staticmethod(lambda context, gradient: -gradient)

    module, x = nn.Sequential(nn.Linear(2, 2), Function(Reversal.apply)), torch.randn(3, 2)
    model = sc.load(module, example=x)
    for name in ("model.pt2", "model.onnx"):
        sc.save(model, tmp_path / name)
        close(sc.load(tmp_path / name)(x)["output"], module(x))
    for each in (model, sc.load(tmp_path / "model.pt2")):
        with pytest.raises(sc.UnsupportedError, match=r"drops the backward of Reversal\."):
            sc.grad(lambda model: sc.sum(model(x)["output"]))(each)
    head = sc.grad(lambda scale: sc.sum(model(x)["output"] * scale))(sc.ones(()))
    close(head, module(x).sum())


def test_a_backward_that_is_the_derivative_of_its_forward_trains():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        backward = staticmethod(lambda context, gradient: 2 * context.saved_tensors[0] * gradient)

    model = sc.load(Function(Square.apply), example=torch.ones(2))
    assert sc.grad(lambda x: sc.sum(model(x)["output"]))(sc.asarray([1.0, 3.0])).tolist() == [2, 6]


@pytest.mark.parametrize("dropout", [nn.Dropout(1.0), nn.Dropout(1.0, inplace=True), nn.Dropout1d(1.0)])
def test_dropout_trains_beside_an_op_that_pytorch_decomposes(dropout):
    module, x = nn.Sequential(Function(lambda x: torch.renorm(x, 2, 0, 0.5)), dropout), torch.randn(3, 4, 2)
    model = sc.load(module, example=x)
    close(model(x)["output"], module.eval()(x))
    if type(dropout) is nn.Dropout and not dropout.inplace:
        close(model.train()(x)["output"], torch.zeros_like(x))
    else:
        with pytest.raises(sc.UnsupportedError, match=r"PyTorch removed \w*dropout"):
            model.train()(x)


@pytest.mark.parametrize("p", [0.0, 1.0])
@pytest.mark.parametrize("is_training", [False, True])
def test_a_dropout_shares_its_input_only_where_it_drops_nothing(p, is_training):
    def written(x):
        y = x * 1
        dropped = module.dropout(y)
        dropped[0] += 3
        y *= 2
        return torch.stack([y, dropped.relu_()])

    module, x = Function(written), torch.randn(3, 4)
    module.dropout = nn.Dropout(p)
    model = sc.load(module, example=x)
    close((model.train() if is_training else model)(x)["output"], module.train(is_training)(x))


def test_a_batch_norm_without_momentum_averages_all_batches():
    module = nn.Sequential(nn.BatchNorm1d(3, momentum=None), nn.BatchNorm1d(3, momentum=0.0))
    batches = torch.randn(4, 5, 3)
    module(batches[0])
    model = sc.load(module, example=batches[0]).train()
    for x in batches[1:]:
        close(model(x)["output"], module(x))
    for name in module.state_dict().keys() - {"1.num_batches_tracked"}:
        close(model.state_dict()[name], module.state_dict()[name])
    model = sc.load(torch.export.export(module.eval(), (x,)))
    close(model(x)["output"], module(x))
    with pytest.raises(sc.UnsupportedError, match="momentum=None or momentum=0"):
        model.train()(x)


@pytest.mark.parametrize("batch", [1, 2])
def test_a_branch_that_differs_at_size_one_is_refused_there(batch, tmp_path):
    model = sc.load(Function(lambda x: x * 2 if x.shape[1] > 1 else x), example=torch.zeros(batch, 3))
    assert model(torch.ones(1, 2))["output"].tolist() == [[2, 2]]
    for size in (1, 4):
        with pytest.raises(sc.ShapeError, match=r"exported for .*shape\[1\] (>|!=) 1"):
            model(torch.ones(size, 1))
    sc.save(model, tmp_path / "model.pt2")
    assert torch.export.load(tmp_path / "model.pt2").module()(torch.ones(2, 2)).sum() == 8


def test_a_shortcut_at_size_one_that_changes_nothing_is_accepted():
    model = sc.load(Function(lambda x: x.cumsum(1) if x.shape[1] > 1 else x), example=torch.ones(2, 3))
    assert model(torch.ones(1, 1))["output"].tolist() == [[1]]


def test_an_onnx_file_checks_the_sizes_that_the_export_assumed(tmp_path):
    module = Function(lambda x: x * 2 if x.shape[0] % 3 == 0 and 1 < x.shape[1] < 9 else x)
    sc.save(sc.load(module, example=torch.ones(6, 4)), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.run(None, {"inputs_0": np.ones((9, 2), np.float32)})[0].sum() == 36
    for shape in [(4, 4), (3, 9), (3, 1)]:
        with pytest.raises(Exception, match="the model was exported for"):
            session.run(None, {"inputs_0": np.ones(shape, np.float32)})


def test_an_example_of_keywords_gives_inputs_in_the_order_of_forward():
    class Difference(nn.Module):
        def forward(self, a, b):
            return a - b

    model = sc.load(Difference(), example={"b": torch.ones(2), "a": torch.ones(2)})
    assert model([5.0, 5.0], [1.0, 2.0])["output"].tolist() == [4, 3]


def test_a_tensor_of_examples_calibrates():
    x = torch.randn(10, 3, 6, 6)
    small = sc.quantize(sc.load(nn.Conv2d(3, 64, 3), example=x), "int8", calibration=x)
    assert sc.int8 in [weight.dtype for weight in small.state_dict().values()]


def test_sizes_that_the_export_did_not_cover_are_refused():
    class Branching(nn.Module):
        def forward(self, x, y):
            return x.sum() + y.sum() if x.shape[0] % 3 == 0 else x.sum()

    count = Dim("count", min=3, max=20)
    model = sc.load(Branching(), example=(torch.ones(6), torch.ones(2)))
    assert model(np.ones(9), np.ones(4))["output"] == 13
    with pytest.raises(sc.ShapeError, match=r"exported for \(x.shape\[0\] % 3\) == 0"):
        model(np.ones(4), np.ones(4))
    shapes = {"inputs": ({0: count}, {0: 2 * count + 1})}
    program = torch.export.export(Function(torch.outer), (torch.ones(4), torch.ones(9)), dynamic_shapes=shapes)
    model = sc.load(program)
    assert model(np.ones(5), np.ones(11))["output"].shape == (5, 11)
    for sizes, message in [((5, 12), "=="), ((21, 43), "<= 20"), ((2, 5), ">= 3")]:
        with pytest.raises(sc.ShapeError, match=message):
            model(*map(np.ones, sizes))


@torch.library.custom_op("test::halved", mutates_args=())
def halved(x: torch.Tensor, times: int) -> torch.Tensor:
    return x / 2**times


halved.register_fake(lambda x, times: torch.empty_like(x))


def test_every_unsupported_op_is_named_in_one_error_and_can_be_supplied():
    x = torch.rand(3)
    with pytest.raises(sc.UnsupportedError, match=r"(?s)aten.special_airy_ai, at.*test.halved, at"):
        sc.load(Function(lambda x: halved(torch.special.airy_ai(x), 2)), example=x)
    with sc.extend.importer_op("test.halved", lambda x, *, times: x / 2**times, format="pytorch"):
        close(sc.load(Function(lambda x: halved(x, 2)), example=x)(x)["output"], x / 4)


def test_a_live_module_may_use_ops_that_pytorch_decomposes():
    x, function = torch.rand(3, 4), lambda x: torch.renorm(x, 2, 0, 0.5) + torch.trapezoid(x)[:, None]
    close(sc.load(Function(function), example=x)(x)["output"], function(x))


def test_autocast_and_narrow_weights_keep_their_dtypes():
    layer, x = nn.Linear(4, 3), torch.randn(2, 4)
    module = Function(torch.autocast("cpu")(lambda x: layer(x)))
    module.layer = layer
    found = sc.load(module, example=x)(x)["output"]
    assert found.dtype == sc.bfloat16
    np.testing.assert_allclose(found.astype(sc.float32), module(x).detach().float(), atol=2e-2)
    assert sc.load(layer.bfloat16(), example=x.bfloat16()).parameters()["weight"].dtype == sc.bfloat16


def test_what_cannot_be_loaded_says_why(network, tmp_path):
    with pytest.raises(sc.ArgumentError, match="needs example="):
        sc.load(network[0])
    with pytest.raises(sc.ArgumentError, match="example= is for"):
        sc.load(network[1], example=())
    with pytest.raises(sc.UnsupportedError, match=r"torch.export cannot trace Function"):
        sc.load(Function(lambda x: x if x.sum() > 0 else -x), example=torch.ones(2))
    with pytest.raises(sc.UnsupportedError, match="TorchScript"):
        sc.load(torch.jit.script(nn.ReLU()), example=torch.ones(2))
    with zipfile.ZipFile(network[1]) as old, zipfile.ZipFile(tmp_path / "pickled.pt2", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"use_pickle": false', b'"use_pickle": true', 1))
    with pytest.raises(sc.UnsupportedError, match=r"pickled.pt2 has '.*' as a pickle"):
        sc.load(tmp_path / "pickled.pt2")


@pytest.mark.skipif(sys.platform == "win32", reason="it caps its memory with setrlimit")
def test_a_damaged_file_gets_an_error_that_names_it(network):
    command = [sys.executable, Path(__file__).with_name("fuzzing.py"), network[1], "250"]
    assert int(subprocess.check_output(command, text=True).split()[0]) > 125


@pytest.mark.parametrize(("size", "stride", "message"), [(2**34, 0, "would unpack to more"), (5, 2**60, "is cut off")])
def test_a_weight_that_would_fill_the_memory_or_leave_its_storage_is_refused(size, stride, message, network, tmp_path):
    with zipfile.ZipFile(network[1]) as old, zipfile.ZipFile(tmp_path / "huge.pt2", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("weights_config.json"):
                config = json.loads(content)
                config["config"]["shift"]["tensor_meta"] |= {
                    "sizes": [{"as_int": size}],
                    "strides": [{"as_int": stride}],
                }
                content = json.dumps(config)
            new.writestr(name, content)
    with pytest.raises(sc.ModelError, match=f"huge.pt2 {message}"):
        sc.load(tmp_path / "huge.pt2")


@pytest.mark.parametrize("mode", ["circular", "reflect", "replicate", "constant"])
def test_padding_that_also_crops(mode):
    module = Function(lambda x: [functional.pad(x, widths, mode) for widths in [(-1, 2, 0, 0), (2, -1, -1, 1)]])
    x = torch.randn(2, 2, 4, 5)
    for found, wanted in zip(sc.load(module, example=(x,))(x.numpy()).values(), module(x), strict=True):
        np.testing.assert_array_equal(found, wanted.numpy())
