"""export: from a function to a file."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from secant.base.atomic import writable_path
from secant.base.errors import ArgumentError, named_by_default
from secant.interop.formats.record import SaveOptions
from secant.interop.saving import require_no_ruin, writers
from secant.nn.module import Module
from secant.transforms.arguments import require_function


def export(
    f: Callable[..., Any],
    path: str | os.PathLike[str],
    inputs: Any = None,
    outputs: str | Sequence[str] | None = None,
    opset: int | None = None,
) -> None:
    """Write any function that can be traced as an ONNX file. The tensors that it reads from outside are stored too.

    `inputs` maps a name for each argument to a `sc.Spec`, which may have dynamic dimensions, or to an example, whose
    sizes are fixed. A list of them is named after the parameters. `outputs` names the results in order, or picks from
    a dict.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sc.export(lambda x: sc.tan(x) + 1, f"{folder}/f.onnx", inputs={"x": sc.Spec(("batch", 3))}, outputs="y")
    ...     sc.load(f"{folder}/f.onnx").outputs
    {'y': Spec(('batch', 3), float32)}
    """
    require_function("export", f=f)
    format, writer = next((format, writer) for format, writer in writers() if writer.export)
    assert writer.export
    with named_by_default("export"):
        target = writable_path(path)
        suffix = target.suffix.lower()
        if suffix not in writer.endings and any(suffix in other.endings for _, other in writers()):
            raise ArgumentError(
                f"it writes only {format.name}, so end the path with {writer.endings[0]}. A {suffix} file is for "
                "sc.save."
            )
        if isinstance(owner := getattr(f, "__self__", f), Module):
            require_no_ruin(owner, target)
        writer.export(f, target, SaveOptions(inputs, outputs, opset))
