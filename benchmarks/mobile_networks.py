"""Networks of depthwise and pointwise convolutions as ONNX graphs, with random weights and batch norms folded in.

The layers are those of the papers: MobileNet (Howard et al., 2017), V2 (Sandler et al., 2018), V3 (Howard et al.,
2019), EfficientNet-Lite0 (EfficientNet-B0 of Tan and Le, 2019, with ReLU6 and no squeeze-and-excitation), and BlazeFace
(Bazarevsky et al., 2019).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

INPUT = "pixel_values"


class Builder:
    """Each method adds a layer to the value that it is given, and returns the name of the result."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[TensorProto] = []
        self.channels = {INPUT: 3}
        self._generator = np.random.default_rng(0)

    def stored(self, array: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, spread: float, *shape: int) -> str:
        return self.stored(self._generator.normal(0, spread, shape).astype(np.float32))

    def op(self, op: str, x: str, *others: str, channels: int = 0, **attributes: Any) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, [x, *others], [name], name, **attributes))
        self.channels[name] = channels or self.channels[x]
        return name

    def activated(self, x: str, activation: str) -> str:
        if activation == "Relu6":
            return self.op("Clip", x, self.stored(np.float32(0)), self.stored(np.float32(6)))
        return self.op(activation, x) if activation else x

    def conv(self, x: str, channels: int, activation: str = "", taps: int = 1, stride: int = 1, groups: int = 1) -> str:
        shape = channels, self.channels[x] // groups, taps, taps
        filters = self.random(math.sqrt((2 if activation else 1) / math.prod(shape[1:])), *shape)
        steps = {"kernel_shape": [taps] * 2, "strides": [stride] * 2, "pads": [taps // 2] * 4, "group": groups}
        return self.activated(
            self.op("Conv", x, filters, self.random(0.1, channels), channels=channels, **steps), activation
        )

    def depthwise(self, x: str, activation: str, taps: int, stride: int) -> str:
        return self.conv(x, self.channels[x], activation, taps, stride, groups=self.channels[x])

    def inverted_residual(
        self, x: str, inner: int, channels: int, taps: int, stride: int, activation: str = "Relu6", squeezed: int = 0
    ) -> str:
        y = self.depthwise(
            x if inner == self.channels[x] else self.conv(x, inner, activation), activation, taps, stride
        )
        if squeezed:
            gates = self.conv(self.conv(self.op("GlobalAveragePool", y), squeezed, "Relu"), inner, "HardSigmoid")
            y = self.op("Mul", y, gates)
        y = self.conv(y, channels)
        return self.op("Add", x, y) if stride == 1 and channels == self.channels[x] else y

    def classified(self, pooled: str) -> str:
        width = self.channels[pooled]
        weights = self.random(width**-0.5, 1000, width), self.random(0.1, 1000)
        return self.op("Gemm", self.op("Flatten", pooled), *weights, transB=1)


def mobilenet_v1(net: Builder) -> str:
    x = net.conv(INPUT, 32, "Relu6", 3, 2)
    for channels in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if 64 < channels != net.channels[x] else 1
        x = net.conv(net.depthwise(x, "Relu6", 3, stride), channels, "Relu6")
    return net.classified(net.op("GlobalAveragePool", x))


def _inverted_residuals(net: Builder, *stages: tuple[int, int, int, int]) -> str:
    """A stage is its channels, its number of blocks, its taps and its first stride."""
    x = net.inverted_residual(net.conv(INPUT, 32, "Relu6", 3, 2), 32, 16, 3, 1)
    for channels, blocks, taps, stride in stages:
        for block in range(blocks):
            x = net.inverted_residual(x, 6 * net.channels[x], channels, taps, 1 if block else stride)
    return net.classified(net.op("GlobalAveragePool", net.conv(x, 1280, "Relu6")))


def mobilenet_v2(net: Builder) -> str:
    stages = (24, 2, 3, 2), (32, 3, 3, 2), (64, 4, 3, 2), (96, 3, 3, 1), (160, 3, 3, 2), (320, 1, 3, 1)
    return _inverted_residuals(net, *stages)


def efficientnet_lite(net: Builder) -> str:
    stages = (24, 2, 3, 2), (40, 2, 5, 2), (80, 3, 3, 2), (112, 3, 5, 1), (192, 4, 5, 2), (320, 1, 3, 1)
    return _inverted_residuals(net, *stages)


def mobilenet_v3(net: Builder) -> str:
    """The large one."""
    x = net.conv(INPUT, 16, "HardSwish", 3, 2)
    for block in (
        *[(16, 16, 3, 1, "Relu"), (64, 24, 3, 2, "Relu"), (72, 24, 3, 1, "Relu"), (72, 40, 5, 2, "Relu", 24)],
        *[(120, 40, 5, 1, "Relu", 32)] * 2,
        *[(240, 80, 3, 2, "HardSwish"), (200, 80, 3, 1, "HardSwish"), *[(184, 80, 3, 1, "HardSwish")] * 2],
        *[(480, 112, 3, 1, "HardSwish", 120), (672, 112, 3, 1, "HardSwish", 168), (672, 160, 5, 2, "HardSwish", 168)],
        *[(960, 160, 5, 1, "HardSwish", 240)] * 2,
    ):
        x = net.inverted_residual(x, *block)
    pooled = net.op("GlobalAveragePool", net.conv(x, 960, "HardSwish"))
    return net.classified(net.conv(pooled, 1280, "HardSwish"))


def blazeface(net: Builder) -> str:
    """The front camera's model. A block's shortcut is pooled and padded with channels to fit."""
    x = net.conv(INPUT, 24, "Relu", 5, 2)
    for number, channels in enumerate((24, 28, 32, 36, 42, 48, 56, 64, 72, 80, 88, 96, 96, 96, 96, 96)):
        stride = 2 if number in (2, 5, 11) else 1
        y = net.conv(net.depthwise(x, "", 3, stride), channels)
        if stride > 1:
            x = net.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
        if more := channels - net.channels[x]:
            x = net.op("Pad", x, net.stored(np.array([0, 0, 0, 0, 0, more, 0, 0])), channels=channels)
        x = net.op("Relu", net.op("Add", x, y))
    return net.conv(x, 102)


# name -> its layers, and the side of its image
NETWORKS: dict[str, tuple[Callable[[Builder], str], int]] = {
    "mobilenet-v1": (mobilenet_v1, 224),
    "mobilenet-v2": (mobilenet_v2, 224),
    "mobilenet-v3": (mobilenet_v3, 224),
    "efficientnet-lite": (efficientnet_lite, 224),
    "blazeface": (blazeface, 128),
}


def as_onnx(name: str) -> ModelProto:
    (layers, side), net = NETWORKS[name], Builder()
    net.nodes.append(helper.make_node("Identity", [layers(net)], ["y"]))
    image = helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, (1, 3, side, side))
    result = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(net.nodes, name, [image], [result], net.weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
