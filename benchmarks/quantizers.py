"""`sc.quantize` beside ONNX Runtime's own quantizers: the size of each file, and its error and time in ONNX Runtime.

    python benchmarks/quantizers.py            or name some rows, with wildcards, such as "minilm-*"

The error is the root mean square of the difference from the float model, over that of its output, on inputs that were
not among the calibration data.
"""

import fnmatch
import logging
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import models
import numpy as np
import onnx
import onnxruntime
import tables
from measure import THREADS
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import DefaultWeightOnlyQuantConfig, MatMulNBitsQuantizer

import secant as sc

Batches = list[dict[str, np.ndarray]]
Quantizer = Callable[[Path, Path, Batches], None]

CALIBRATED, TESTED = 16, 8  # batches


def sentences() -> Batches:
    """The lines of this project's licence."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    tokenizer.no_padding()
    words = (Path(__file__).parent.parent / "LICENSE").read_text().split()
    texts = [" ".join(words[60 * n : 60 * n + 60]) for n in range(CALIBRATED + TESTED)]
    ids = [np.array([tokenizer.encode(text).ids]) for text in texts]
    return [{"input_ids": x, "attention_mask": 1 + 0 * x, "token_type_ids": 0 * x} for x in ids]


def photographs() -> Batches:
    """Crops of scikit-learn's two sample photographs."""
    from sklearn.datasets import load_sample_images

    images, rng = np.stack(load_sample_images().images), np.random.default_rng(0)
    images = ((images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32).transpose(0, 3, 1, 2)
    places = [(n % 2, rng.integers(200), rng.integers(400)) for n in range(CALIBRATED + TESTED)]
    return [{"pixel_values": images[n : n + 1, :, y : y + 224, x : x + 224].copy()} for n, y, x in places]


def ours(scheme: str, is_calibrated: bool = False) -> Quantizer:
    def write(source: Path, target: Path, batches: Batches) -> None:
        sc.save(sc.quantize(sc.load(source), scheme, batches if is_calibrated else None), target)

    return write


def their_dynamic(per_channel: bool) -> Quantizer:
    return lambda source, target, _: quantization.quantize_dynamic(source, target, per_channel=per_channel)


def their_static(per_channel: bool) -> Quantizer:
    def write(source: Path, target: Path, batches: Batches) -> None:
        waiting = iter(batches)
        reader = SimpleNamespace(get_next=lambda: next(waiting, None))
        model = onnx.version_converter.convert_version(onnx.load(source), 17)
        uint8 = quantization.QuantType.QUInt8
        quantization.quantize_static(model, target, reader, per_channel=per_channel, activation_type=uint8)

    return write


def their_int4(source: Path, target: Path, _: Batches) -> None:
    axes = (("MatMul", 0), ("Gather", 1))
    config = DefaultWeightOnlyQuantConfig(32, False, 4, op_types_to_quantize=("MatMul", "Gather"), quant_axes=axes)
    quantizer = MatMulNBitsQuantizer(onnx.version_converter.convert_version(onnx.load(source), 21), algo_config=config)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


DYNAMIC = {"secant": ours("int8"), "per tensor": their_dynamic(False), "per channel": their_dynamic(True)}
STATIC = {"secant": ours("int8", True), "per tensor": their_static(False), "per channel": their_static(True)}
INT4 = {"secant": ours("int4"), "groups of 32": their_int4}
FLOAT16 = {"secant": ours("float16")}
NETWORKS = {
    "minilm": (models.minilm, sentences),
    "resnet50": (lambda: models.image_network("microsoft/resnet-50", 1), photographs),
}
ROWS = {
    "minilm-dynamic": DYNAMIC,
    "minilm-static": STATIC,
    "minilm-int4": INT4,
    "minilm-float16": FLOAT16,
    "resnet50-dynamic": DYNAMIC,
    "resnet50-static": STATIC,
}


def run(path: Path, batches: Batches) -> tuple[np.ndarray, float]:
    """The first output for all batches, and the seconds that the first batch takes."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)
    outputs = np.concatenate([session.run(None, batch)[0].ravel() for batch in batches])
    return outputs, min(timeit.repeat(lambda: session.run(None, batches[0]), number=1, repeat=20))


def rows(name: str, folder: Path) -> Iterator[list[str]]:
    source, batches = (make() for make in NETWORKS[name.partition("-")[0]])
    exact, float_seconds = run(source, batches[CALIBRATED:])
    for quantizer, write in ROWS[name].items():
        write(source, target := folder / "model.onnx", batches[:CALIBRATED])
        found, seconds = run(target, batches[CALIBRATED:])
        error = np.linalg.norm(found - exact) / np.linalg.norm(exact)
        yield [name, quantizer, f"{target.stat().st_size / 1e6:.2f}", f"{error:.2g}", f"{float_seconds / seconds:.2f}"]


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    tables.print_head(["Model", "Quantizer", "MB", "Error", "Speed over float32"])
    with tempfile.TemporaryDirectory() as scratch:
        for name in ROWS:
            if any(fnmatch.fnmatch(name, pattern) for pattern in sys.argv[1:] or ["*"]):
                for row in rows(name, Path(scratch)):
                    tables.print_row(row)
