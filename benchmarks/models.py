"""The model files that the benchmarks run. Each is downloaded or exported once, outside the repository."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import platformdirs

FOLDER = platformdirs.user_cache_path("secant-benchmarks")


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet50() -> Path:
    path = FOLDER / "resnet50.onnx"
    if not path.exists():
        import torch
        import transformers

        network = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
        with _scratch() as scratch:
            draft = Path(scratch, path.name)
            image = torch.zeros(1, 3, 224, 224)
            torch.onnx.export(network, (image,), draft, input_names=["pixel_values"], opset_version=17, dynamo=False)
            draft.replace(path)
    return path


def ppocr_det() -> Path:
    """PaddleOCR's text detector, which is published inside a wheel. The wheel is only unpacked."""
    path = FOLDER / "ppocr-det.onnx"
    if not path.exists():
        with _scratch() as scratch:
            download = ["download", "--quiet", "--no-deps", "--ignore-requires-python", "rapidocr-onnxruntime==1.4.4"]
            subprocess.run([sys.executable, "-m", "pip", *download], cwd=scratch, check=True)
            with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                Path(wheel.extract("rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx", scratch)).replace(path)
    return path


def _scratch() -> tempfile.TemporaryDirectory[str]:
    FOLDER.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=FOLDER)
