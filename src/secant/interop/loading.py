"""load: from a path to a Model."""

import os

from secant.base.errors import ArgumentError
from secant.core.backend import DEFAULT_DEVICE, check_device
from secant.interop.model import Inputs, Model, Outputs


def load(
    path: str | os.PathLike[str],
    *,
    device: str = DEFAULT_DEVICE,
    inputs: Inputs = None,
    outputs: Outputs = None,
    signature: str | None = None,
) -> Model:
    """Open an ONNX model as a Module that is compiled, in eval mode, and differentiable by weights and inputs.

    `path` is a file, a folder or a zip with one model in it, or `hf://owner/repo/file.onnx`. `outputs` names the
    values to compute. `inputs` names values to start from, or maps names to the Specs that replace the file's.

    >>> import onnx.parser, tempfile
    >>> text = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     onnx.save(onnx.parser.parse_model(text), f"{folder}/model.onnx")
    ...     model = sc.load(folder)
    >>> model(x=[-1.0, 2.0])
    {'y': Tensor([0., 2.], dtype=float32)}
    """
    # Imported here, so that `import secant` does not wait for onnx and protobuf.
    from secant.interop.files import opened
    from secant.interop.onnx.reader import read

    check_device(device)
    if signature is not None:
        raise ArgumentError(f"load: an ONNX model has no signatures, so signature={signature!r} selects nothing.")
    with opened(path) as file:
        graph = read(file)
    return Model(graph, device, inputs, outputs)
