"""Grad-CAM (Selvaraju et al., 2017): a heat map of where an image model looked for each of its best guesses.

With no arguments it explains ResNet-18, whose weights take 47 MB to download, on a portrait that matplotlib carries.
It needs the extra `images`. To explain an ImageNet model file, name it and one of its last feature maps:

    python grad_cam.py photo.jpg --model resnet50.onnx --features NAME_IN_MODEL_VALUES
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from matplotlib import cbook
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import secant as sc
from secant import nn

SIZE, GUESSES = 224, 3
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # of ImageNet's colours

Part = Callable[[sc.Tensor], sc.Tensor]


def grad_cam(features: sc.Tensor, head: Part, label: int) -> sc.Tensor:
    """The channels of (1, channels, height, width), each weighed by how much the label's score gains from it."""
    slopes = sc.grad(lambda features: head(features)[0, label])(features)
    return nn.relu(sc.sum(features * sc.mean(slopes, axis=(2, 3), keepdims=True), axis=1))[0]


class Block(nn.Module):
    def __init__(self, before: int, channels: int, stride: int) -> None:
        self.conv1, self.bn1 = nn.Conv2d(before, channels, 3, stride, 1, bias=False), nn.BatchNorm2d(channels)
        self.conv2, self.bn2 = nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels)
        shrinking = [nn.Conv2d(before, channels, 1, stride, bias=False), nn.BatchNorm2d(channels)]
        self.downsample = nn.Sequential(*shrinking) if stride > 1 else nn.Identity()

    def forward(self, x: sc.Tensor) -> sc.Tensor:
        return nn.relu(self.bn2(self.conv2(nn.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self) -> None:
        self.conv1, self.bn1, self.fc = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), nn.Linear(512, 1000)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(before, channels, channels // before), Block(channels, channels, 1))
            for before, channels in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )

    def body(self, x: sc.Tensor) -> sc.Tensor:
        x = nn.max_pool(nn.relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def head(self, features: sc.Tensor) -> sc.Tensor:
        return self.fc(sc.mean(features, axis=(2, 3)))


def halves(path: str | None, features: str | None) -> tuple[Part, Part]:
    """A model as two functions: from an image to feature maps, and from those to a score for each label."""
    if path:
        model = sc.load(path)
        return nn.Sequential(model.cut(outputs=features)), nn.Sequential(model.cut(inputs=features))
    network = ResNet18().eval()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return sc.jit(network.body), network.head


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("image", nargs="?", default=cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))
parser.add_argument("--model", help="a file of a model that takes (1, 3, 224, 224)")
parser.add_argument("--features", help="the value to explain by")
parser.add_argument("--output", default="grad_cam.png")
arguments = parser.parse_args()
if bool(arguments.model) != bool(arguments.features):
    parser.error("--model and --features go together")

names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())["id2label"]
photo = ImageOps.fit(Image.open(arguments.image).convert("RGB"), (SIZE, SIZE))
image = ((np.asarray(photo, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]

body, head = halves(arguments.model, arguments.features)
features = body(image)
probabilities = np.asarray(nn.softmax(head(features)))[0]

figure = Figure(figsize=(3 * GUESSES, 3.3), layout="constrained")
for axes, label in zip(figure.subplots(1, GUESSES), np.argsort(-probabilities).tolist()):
    heat = np.asarray(grad_cam(features, head, label))
    title = f"{names[str(label)].split(',')[0]}: {probabilities[label]:.0%}"
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    print(f"{title}, mostly from row {row} and column {column} of {heat.shape}")
    axes.imshow(photo)
    axes.imshow(heat, cmap="inferno", alpha=0.55, interpolation="bicubic", extent=axes.images[0].get_extent())
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig(arguments.output)
print(f"Wrote {arguments.output}.")
