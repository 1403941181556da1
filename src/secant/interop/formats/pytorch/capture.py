"""Exports a live module to a `.pt2` file, for the reader. Only a user who hands over a module causes this import."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx.experimental import _config as symbolic_config
from torch.utils import _pytree as pytree

from secant.base.errors import ArgumentError, UnsupportedError
from secant.interop.formats.pytorch import custom_functions
from secant.interop.formats.pytorch.fx import decompositions
from secant.interop.formats.pytorch.ops import TABLE
from secant.interop.formats.pytorch.program import NOTES, op_name
from secant.interop.formats.pytorch.size_one import guards_against_size_one
from secant.interop.formats.pytorch.views import DROPOUTS
from secant.interop.io.files import ModelFile
from secant.tensor import Tensor

IMAGE_RANK = 4  # a float input of this rank or more keeps all its sizes but the batch's


def captured(model: Any, example: Any, folder: Path) -> ModelFile:
    label, path = type(model).__name__, folder / "model.pt2"
    if isinstance(model, torch.export.ExportedProgram) != (example is None):
        raise ArgumentError(
            "load: a torch.nn.Module needs example=, a tuple or a dict of inputs to trace it with. "
            "An ExportedProgram takes none."
        )
    program = _decomposed(model) if example is None else exported(model, example)
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own, about its internals
        torch.export.save(program, path)
    return ModelFile(path, label)


def exported(module: Any, example: Any) -> torch.export.ExportedProgram:
    """In eval mode, with as many dynamic dimensions as the module allows."""
    module = getattr(module, "_orig_mod", module)  # behind torch.compile
    if isinstance(module, torch.jit.ScriptModule):
        raise UnsupportedError(
            "load: torch.export cannot trace TorchScript. Pass the module that it was made from, or export it as ONNX."
        )
    example = pytree.tree_map(_as_torch, dict(example) if isinstance(example, Mapping) else example)
    keywords = _in_order(example, module) if isinstance(example, dict) else {}
    positional = () if keywords else tuple(example) if isinstance(example, tuple | list) else (example,)
    with _for_export(module), torch.enable_grad():
        with custom_functions.noted() as functions:
            program, is_size_oblivious = _traced(module, positional, keywords)
        lost = custom_functions.with_own_gradient(functions, module, positional, keywords)
        guards = [] if is_size_oblivious else guards_against_size_one(module, program, positional, keywords)
    program = _decomposed(program)
    program._guards_code = [*program._guards_code, *guards]
    cumulative = [
        f"{path}.running_mean".removeprefix(".")
        for path, part in module.named_modules()
        if isinstance(part, torch.nn.modules.batchnorm._BatchNorm) and part.momentum is None
    ]
    _note(program.graph_module, cumulative=cumulative, lost_backward=lost)
    return program


def _traced(module: Any, positional: Any, keywords: Any) -> tuple[torch.export.ExportedProgram, bool]:
    """The program, and whether its guards cover a size of 1."""
    failure = None
    for dynamic_axes in (None, 1, 0):
        shapes, tensors = torch.export.ShapesCollection(), []
        for x in pytree.tree_leaves((positional, keywords)):
            if isinstance(x, torch.Tensor):
                shapes[x] = dict.fromkeys(_dynamic_axes(x)[:dynamic_axes], torch.export.Dim.AUTO)
                tensors.append(x)
        # Without this setting PyTorch fixes a batch of 1.
        is_single = dynamic_axes != 0 and any(x.shape[:1] == (1,) for x in tensors)
        try:
            with symbolic_config.patch(backed_size_oblivious=is_single):
                program = torch.export.export(module, positional, keywords, dynamic_shapes=shapes, strict=False)
            return program, is_single
        except Exception as error:  # whatever the module's own code raises on symbolic tensors
            failure = error
    reason = str(failure).strip().partition("\n")[0]
    raise UnsupportedError(
        f"load: torch.export cannot trace {type(module).__name__} on this example: {reason:.300}\n"
        'torch.compile(module, backend="secant") also runs a module whose Python depends on its data.'
    ) from failure


def _in_order(keywords: dict[str, Any], module: torch.nn.Module) -> dict[str, Any]:
    """In that of `forward`'s parameters, so that the model takes positional inputs as the module does."""
    return {
        name: keywords[name] for name in inspect.signature(module.forward).parameters if name in keywords
    } | keywords


def _as_torch(x: Any) -> Any:
    """A tensor of its own, since the export takes one that is given twice for one input."""
    if isinstance(x, np.ndarray | Tensor):
        return torch.from_dlpack(Tensor(x))
    return x.detach().clone() if isinstance(x, torch.Tensor) else x


def _dynamic_axes(x: torch.Tensor) -> list[int]:
    count = 1 if x.is_floating_point() and x.ndim >= IMAGE_RANK else x.ndim
    return [axis for axis in range(count) if x.shape[axis] > 1 or (axis == 0 and x.shape[0] == 1)]


@contextmanager
def _for_export(module: torch.nn.Module) -> Iterator[None]:
    """In eval mode, and without the results that are no tensors, such as a KV cache's object."""

    def is_exportable(x: Any) -> bool:
        return isinstance(x, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool | int | float)

    modes = {part: part.training for part in module.modules()}
    hook = module.register_forward_hook(
        lambda *call: pytree.tree_map(lambda x: x if is_exportable(x) else None, call[2])
    )
    try:
        module.eval()
        yield
    finally:
        hook.remove()
        for part, mode in modes.items():
            part.training = mode


def _decomposed(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """With PyTorch's own decompositions for the ops that the table lacks."""
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule)]
    used = {node.target for graph in graphs for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)}
    names = {op_name(f"torch.ops.{op}") for op in used if op._schema.returns}
    if all(name in TABLE or name.removesuffix("_") in TABLE for name in names):
        return program
    defaults = torch.export.default_decompositions().items()
    lacking = {op: function for op, function in defaults if op_name(f"torch.ops.{op}") not in TABLE}
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own, about its internals
        decomposed = program.run_decompositions(decompositions() | lacking)
    decomposed._guards_code = program._guards_code
    _restore_dropouts(program.graph, decomposed.graph_module)
    return decomposed


def _restore_dropouts(original: torch.fx.Graph, decomposed: torch.fx.GraphModule) -> None:
    """In eval mode, decomposing leaves a copy of a plain dropout and nothing of the others, which are noted as lost."""
    lost = {
        node.name: node
        for node in original.nodes
        if op_name(f"torch.ops.{node.target}").removesuffix("_") in DROPOUTS and node.args[1] and not node.args[2]
    }
    for node in decomposed.graph.find_nodes(op="call_function", target=torch.ops.aten.clone.default):
        for source in node.meta.get("from_node", ()):
            if source.name in lost and lost[source.name].target is torch.ops.aten.dropout.default:
                dropout = lost.pop(source.name)
                node.target, node.args, node.kwargs = dropout.target, (node.args[0], *dropout.args[1:]), {}
    decomposed.recompile()
    _note(decomposed, lost_dropouts=list(lost))


def _note(graph: torch.fx.GraphModule, **notes: list[str]) -> None:
    custom = graph.meta.get("custom", {})
    graph.meta["custom"] = custom | {NOTES: custom.get(NOTES, {}) | notes}
