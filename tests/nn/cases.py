"""Layers and losses, written once for secant's `nn` and PyTorch's, and the numbers to try them on."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import secant as sc


class Case(NamedTuple):
    make: Callable[[Any], Any]  # either library's nn -> a Module
    inputs: tuple[Any, ...]  # a shape stands for floats to differentiate by, and an array for itself
    keywords: dict[str, Any]
    call: Callable[..., Any]


def numbers(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)


def case(
    kind, *settings, inputs, keywords=None, call=lambda layer, *inputs, **named: layer(*inputs, **named), **options
):
    def make(nn, tensor):
        named = {name: tensor(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}
        return kind(nn) if callable(kind) else getattr(nn, kind)(*settings, **named)

    return getattr(kind, "__name__", kind), Case(make, tuple(inputs), keywords or {}, call)


def small_network(nn):
    stem = [nn.Conv2d(3, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


def encoder(nn):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0, norm_first=True), 2, nn.LayerNorm(4))


def decoder(nn):
    return nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, 0.0, batch_first=True), 2)


def attend_to_itself(layer, x, **named):
    return layer(x, x, x, **named)


def from_state(layer, x, h, c):
    return layer(x, (h, c))


def scaled(layer, x):
    return layer(x * 8)


LINE, IMAGE, VOLUME = (2, 4, 7), (2, 4, 5, 6), (2, 4, 3, 4, 5)
RANKS = {1: LINE, 2: IMAGE, 3: VOLUME}
LABELS, CLASS_WEIGHTS = np.array([2, 0, 3, 3, 1]), np.array([0.5, 1.0, 2.0, 4.0])
SOME_IGNORED, SIGNS = np.array([2, -100, 3, 3, 1]), np.array([1.0, -1.0, -1.0, 1.0, -1.0])
SHARES = np.abs(numbers("shares", (5, 4))) / np.abs(numbers("shares", (5, 4))).sum(1, keepdims=True)
PADDING = np.array([[False] * 5, [False] * 3 + [True] * 2])
AHEAD = np.triu(np.ones((5, 5), bool), 1)
ACTIVATIONS = (
    "ReLU ReLU6 LeakyReLU ELU CELU SELU GELU SiLU Mish Sigmoid LogSigmoid Tanh Softplus Softsign Hardsigmoid Hardswish "
    "Hardtanh Hardshrink Softshrink Tanhshrink GLU PReLU Identity"
)

_CASES = [
    *(case(name, inputs=[(5, 4)], call=scaled) for name in ACTIVATIONS.split()),
    case("CELU", 0.5, inputs=[(5, 4)]),
    case("GELU", "tanh", inputs=[(5, 4)]),
    case("Threshold", 0.25, -3.0, inputs=[(5, 4)]),
    case("PReLU", 4, inputs=[IMAGE]),
    case("Softmax", 1, inputs=[LINE]),
    case("LogSoftmax", 0, inputs=[LINE]),
    case("Linear", 7, 3, inputs=[LINE]),
    case("Linear", 7, 3, bias=False, inputs=[(7,)]),
    case("Bilinear", 3, 4, 2, inputs=[(5, 3), (5, 4)]),
    case("Embedding", 5, 3, inputs=[LABELS]),
    case("Embedding", 5, 3, padding_idx=-2, inputs=[LABELS]),
    *(case(f"Conv{n}d", 4, 6, 2, stride=2, padding=1, groups=2, inputs=[x]) for n, x in RANKS.items()),
    *(case(f"ConvTranspose{n}d", 4, 2, 3, 2, 1, 1, groups=2, inputs=[x]) for n, x in RANKS.items()),
    *(
        case("Conv2d", 4, 2, 3, padding=(1, 2), padding_mode=m, inputs=[IMAGE])
        for m in ("reflect", "replicate", "circular")
    ),
    case("Conv2d", 4, 4, (3, 2), padding="same", dilation=2, groups=4, bias=False, inputs=[IMAGE[1:]]),
    case("ConvTranspose1d", 4, 3, 2, dilation=3, inputs=[LINE[1:]]),
    *(case(f"MaxPool{n}d", 3, 2, 1, ceil_mode=True, inputs=[x]) for n, x in RANKS.items()),
    *(case(f"AvgPool{n}d", 3, 2, 1, count_include_pad=n == 2, inputs=[x]) for n, x in RANKS.items()),
    *(case(f"Adaptive{kind}Pool{n}d", 3, inputs=[x]) for n, x in RANKS.items() for kind in ("Avg", "Max")),
    case("MaxPool2d", 2, return_indices=True, inputs=[IMAGE[1:]]),
    case("AdaptiveAvgPool2d", (None, 1), inputs=[IMAGE]),
    case("AdaptiveAvgPool1d", 9, inputs=[LINE]),
    *(case(f"{kind}Norm{n}d", 4, inputs=[x]) for n, x in RANKS.items() for kind in ("Batch", "Instance")),
    case("BatchNorm1d", 4, momentum=None, affine=False, inputs=[(5, 4)]),
    case("BatchNorm2d", 4, eps=0.1, track_running_stats=False, inputs=[IMAGE]),
    case("InstanceNorm2d", 4, affine=True, track_running_stats=True, inputs=[IMAGE]),
    case("GroupNorm", 2, 4, inputs=[IMAGE]),
    case("LayerNorm", (5, 6), inputs=[IMAGE]),
    case("LayerNorm", 7, bias=False, inputs=[LINE]),
    case("RMSNorm", 7, inputs=[LINE]),
    case("LocalResponseNorm", 2, alpha=0.5, inputs=[IMAGE]),
    case("Flatten", inputs=[IMAGE]),
    case("Flatten", 0, -2, inputs=[IMAGE]),
    case("Unflatten", 1, (2, -1), inputs=[IMAGE]),
    case("Unfold", (2, 3), padding=1, stride=2, inputs=[(2, 3, 4, 5)]),
    case("Fold", (3, 4), 2, inputs=[(2, 8, 6)]),
    case("PixelShuffle", 2, inputs=[(2, 8, 2, 3)]),
    case("PixelUnshuffle", 2, inputs=[(2, 3, 4, 6)]),
    *(
        case("Upsample", size=(7, 4), mode=m, inputs=[IMAGE])
        for m in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
    ),
    *(case("Upsample", scale_factor=1.5, mode=m, inputs=[IMAGE]) for m in ("nearest", "bilinear", "bicubic")),
    case("Upsample", scale_factor=2, mode="linear", align_corners=True, inputs=[LINE]),
    case("Upsample", scale_factor=2, mode="trilinear", inputs=[VOLUME]),
    *(
        case(f"{kind}Pad{n}d", (1, 2, 0, 1, 2, 0)[: 2 * n], inputs=[x])
        for n, x in RANKS.items()
        for kind in ("Zero", "Reflection", "Replication", "Circular")
    ),
    *(case(f"ConstantPad{n}d", (1, -2, -1, 1, 2, 0)[: 2 * n], 3.5, inputs=[x]) for n, x in RANKS.items()),
    case("RNN", 3, 4, 2, inputs=[(5, 2, 3)]),
    case("RNN", 3, 4, nonlinearity="relu", bias=False, inputs=[(5, 3), (1, 4)]),
    case("GRU", 3, 4, 2, bidirectional=True, batch_first=True, inputs=[(2, 5, 3), (4, 2, 4)]),
    case("LSTM", 3, 4, inputs=[(5, 2, 3)]),
    case("LSTM", 3, 4, 2, bidirectional=True, proj_size=2, inputs=[(5, 3, 3), (4, 3, 2), (4, 3, 4)], call=from_state),
    case("RNNCell", 3, 4, inputs=[(2, 3), (2, 4)]),
    case("GRUCell", 3, 4, inputs=[(3,)]),
    case("LSTMCell", 3, 4, inputs=[(2, 3), (2, 4), (2, 4)], call=from_state),
    case(
        "MultiheadAttention",
        4,
        2,
        inputs=[(5, 2, 4)],
        keywords={"key_padding_mask": PADDING, "attn_mask": AHEAD},
        call=attend_to_itself,
    ),
    case(
        "MultiheadAttention",
        4,
        2,
        bias=False,
        inputs=[(3, 4), (5, 4), (5, 4)],
        keywords={"average_attn_weights": False},
    ),
    case(
        "MultiheadAttention",
        4,
        2,
        kdim=3,
        vdim=2,
        batch_first=True,
        inputs=[(2, 3, 4), (2, 5, 3), (2, 5, 2)],
        keywords={"attn_mask": numbers("mask", (4, 3, 5))},
    ),
    case(
        "TransformerEncoderLayer",
        4,
        2,
        6,
        0.0,
        "gelu",
        inputs=[(5, 2, 4)],
        keywords={"src_mask": AHEAD, "is_causal": True},
    ),
    case("TransformerDecoderLayer", 4, 2, 6, 0.0, norm_first=True, bias=False, inputs=[(3, 2, 4), (5, 2, 4)]),
    case(encoder, inputs=[(5, 2, 4)], keywords={"src_key_padding_mask": PADDING}),
    case(decoder, inputs=[(2, 5, 4), (2, 5, 4)], keywords={"tgt_mask": AHEAD, "memory_key_padding_mask": PADDING}),
    case(
        "Transformer",
        4,
        2,
        1,
        1,
        6,
        0.0,
        inputs=[(5, 2, 4), (5, 2, 4)],
        keywords={"tgt_mask": AHEAD, "src_key_padding_mask": PADDING},
    ),
    case(small_network, inputs=[(4, 3, 6, 6)]),
    case("CrossEntropyLoss", inputs=[(5, 4), LABELS], call=lambda loss, x, labels: loss(x * 50, labels)),
    case("CrossEntropyLoss", inputs=[(4,), np.array(2)]),
    case("CrossEntropyLoss", weight=CLASS_WEIGHTS, label_smoothing=0.2, inputs=[(5, 4), SOME_IGNORED]),
    case("CrossEntropyLoss", ignore_index=3, reduction="none", inputs=[(2, 4, 5), np.stack([LABELS, LABELS[::-1]])]),
    case("CrossEntropyLoss", weight=CLASS_WEIGHTS, label_smoothing=0.2, inputs=[(5, 4), SHARES]),
    case("NLLLoss", weight=CLASS_WEIGHTS, reduction="sum", inputs=[(5, 4), SOME_IGNORED]),
    case("BCELoss", weight=CLASS_WEIGHTS, inputs=[(5, 4), SHARES], call=lambda loss, x, y: loss(x * x, y)),
    case("BCEWithLogitsLoss", weight=SHARES, pos_weight=CLASS_WEIGHTS, inputs=[(5, 4), SHARES]),
    case("KLDivLoss", reduction="batchmean", inputs=[(5, 4), SHARES * (SHARES > 0.2)]),
    case("KLDivLoss", reduction="sum", log_target=True, inputs=[(5, 4), (5, 4)]),
    *(case(name, inputs=[(5, 4), (5, 4)]) for name in ("MSELoss", "L1Loss")),
    case("HuberLoss", delta=0.5, reduction="none", inputs=[(5, 4), (5, 4)]),
    case("SmoothL1Loss", beta=0.5, reduction="sum", inputs=[(5, 4), (5, 4)]),
    case("PoissonNLLLoss", full=True, inputs=[(5,), LABELS * 1.0]),
    case("PoissonNLLLoss", log_input=False, inputs=[(5,), LABELS * 1.0], call=lambda loss, x, y: loss(x * x, y)),
    case(
        "GaussianNLLLoss",
        full=True,
        eps=0.1,
        inputs=[(5, 4), (5, 4), (5,)],
        call=lambda loss, x, y, v: loss(x, y, v * v),
    ),
    case("SoftMarginLoss", inputs=[(5,), SIGNS]),
    case("MultiMarginLoss", 2, 0.5, weight=CLASS_WEIGHTS, inputs=[(5, 4), LABELS]),
    case("HingeEmbeddingLoss", 0.25, inputs=[(5,), SIGNS]),
    case("MarginRankingLoss", 0.25, inputs=[(5,), (5,), SIGNS]),
    case("CosineEmbeddingLoss", -0.25, inputs=[(5, 4), (5, 4), SIGNS]),
    case("TripletMarginLoss", swap=True, inputs=[(5, 4), (5, 4), (5, 4)]),
    case(
        "CTCLoss",
        inputs=[(6, 3, 4), np.array([[1, 1, 2], [3, 2, 0], [0, 0, 0]]), np.array([6, 4, 5]), np.array([3, 2, 0])],
        call=lambda loss, x, *rest: loss(x - x.exp().sum(2)[..., None].log(), *rest),
    ),
]
CASES = {f"{kind}-{[other for other, _ in _CASES[:i]].count(kind)}": item for i, (kind, item) in enumerate(_CASES)}


def first_state(state, dtype):
    """Other weights than the layer was made with, in which no term is hidden by a zero or a one."""
    drawn = {name: numbers(name, tuple(x.shape)).astype(dtype) for name, x in state.items()}
    drawn |= {name: abs(x) + 0.5 for name, x in drawn.items() if name.endswith("running_var")}
    return drawn | {name: np.array(2) for name in state if name.endswith("num_batches_tracked")}


def arrays(item, dtype):
    """The inputs and the keywords."""

    def converted(x):
        return x.astype(dtype) if isinstance(x, np.ndarray) and x.dtype.kind == "f" else x

    inputs = [numbers(f"input {i}", x) if isinstance(x, tuple) else x for i, x in enumerate(item.inputs)]
    return list(map(converted, inputs)), {name: converted(x) for name, x in item.keywords.items()}


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple | list) else [result]


def on_secant(item, dtype, device, compiled=lambda function: function):
    """By name: the outputs and all gradients in training, the state after that, and then the outputs in evaluation."""
    before, sc.config.default_float = sc.config.default_float, dtype
    try:
        layer = item.make(sc.nn, lambda x: x.astype(dtype)).to_device(device)
    finally:
        sc.config.default_float = before
    layer.load_state_dict(first_state(layer.state_dict(), dtype))
    inputs, keywords = arrays(item, dtype)
    varied = {i: sc.asarray(x, device=device) for i, x in enumerate(inputs) if isinstance(item.inputs[i], tuple)}

    def run(layer, varied):
        return leaves(item.call(layer, *(varied.get(i, x) for i, x in enumerate(inputs)), **keywords))

    def total(layer, varied):
        outputs = run(layer, varied)
        return sum((y * numbers(f"output {i}", y.shape).astype(dtype)).sum() for i, y in enumerate(outputs)), outputs

    (by_weights, by_inputs), outputs = compiled(sc.grad(total, argnums=(0, 1), has_aux=True))(layer, varied)
    groups = {"output": dict(enumerate(outputs)), "gradient": by_weights | by_inputs, "state": layer.state_dict()}
    groups["evaluation"] = dict(enumerate(compiled(run)(layer.eval(), varied)))
    return {f"{group} {name}": np.asarray(x) for group, found in groups.items() for name, x in found.items()}


def fingerprint(results):
    """A few numbers that change if any name, shape or element does."""
    totals = {}
    for name, x in results.items():
        group = name.split()[0]
        totals[group] = totals.get(group, 0.0) + float(np.sum((x + 1.0) * numbers(f"{name} {x.shape}", x.shape)))
    return totals
