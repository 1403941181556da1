"""Teach MediaPipe's selfie segmenter to work in the dark, save it back as .tflite, and run that in LiteRT.

No masks need drawing: what the model finds in a photo is the target for a dark and noisy copy of it. Get the model from
https://ai.google.dev/edge/mediapipe/solutions/vision/image_segmenter. Without photos, it uses crops of a portrait that
matplotlib carries, and so learns only that one. It needs the extra `examples`.

    python fine_tune_mediapipe.py selfie_segmenter.tflite [PHOTO ...]
"""

import argparse

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from matplotlib import cbook
from PIL import Image

import secant as sc

CROPS, HELD_OUT, BRIGHTNESS, NOISE = 64, 8, 0.05, 0.03

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model")
parser.add_argument("photos", nargs="*", default=[cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)])
parser.add_argument("--output", default="selfie_in_the_dark.tflite")
arguments = parser.parse_args()

# The file is for one image at a time. Nothing in it depends on that, so it can train on batches.
((name, spec),) = sc.load(arguments.model).inputs.items()
_, height, width, _ = spec.shape
model = sc.load(arguments.model, inputs={name: sc.Spec(("batch", height, width, 3))})
(output,) = model.outputs
random = np.random.default_rng(0)


def crop(photo: Image.Image) -> np.ndarray:
    (left, top), (right, bottom) = photo.size * random.uniform(0, 0.25, 2), photo.size * random.uniform(0.75, 1, 2)
    pixels = np.asarray(photo.resize((width, height), box=(left, top, right, bottom)), np.float32) / 255
    return pixels[:, :: random.choice([1, -1])]


photos = [Image.open(path).convert("RGB") for path in arguments.photos]
bright = np.stack([crop(photos[number % len(photos)]) for number in range(CROPS)])
dark = np.clip(BRIGHTNESS * bright + random.normal(0, NOISE, bright.shape), 0, 1).astype(np.float32)
masks = np.asarray(model(bright)[output])


def loss(model: sc.nn.Module, batch: tuple[sc.Tensor, sc.Tensor]) -> sc.Tensor:
    images, targets = batch
    return sc.nn.binary_cross_entropy(model(images)[output], targets)


# Half of the examples stay bright, so that the model keeps what it knew.
images = np.concatenate([dark[HELD_OUT:], bright[HELD_OUT:]])
targets = np.concatenate([masks[HELD_OUT:]] * 2)
sc.random.seed(0)
sc.fit(model, (images, targets), loss=loss, optimizer=sc.optim.Adam(model, lr=2e-4), epochs=4, batch_size=4)
sc.save(model, arguments.output)


def in_litert(path: str, images: np.ndarray) -> np.ndarray:
    interpreter, found = Interpreter(path), []
    interpreter.allocate_tensors()
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        found.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.concatenate(found)


for path in (arguments.model, arguments.output):
    by_night, by_day = (in_litert(path, x[:HELD_OUT]) > 0.5 for x in (dark, bright))
    wrong = [np.mean(found != (masks[:HELD_OUT] > 0.5)) for found in (by_night, by_day)]
    print(f"{path}: {wrong[0]:.1%} of the pixels are wrong in the dark, and {wrong[1]:.1%} by day.")
difference = np.abs(in_litert(arguments.output, dark[:HELD_OUT]) - np.asarray(model(dark[:HELD_OUT])[output])).max()
print(f"LiteRT's masks differ from secant's by {difference:.1e}.")
