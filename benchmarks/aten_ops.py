"""Compare the table of ATen ops with PyTorch, op by op: `python benchmarks/aten_ops.py [PATTERN...]`.

PyTorch's own samples (OpInfo) are run, and their gradients taken. Each ATen call that this makes, composite or not, is
then repeated through the table with the same arguments.
"""

import argparse
import collections
import fnmatch
import itertools
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import secant as sc
from secant.interop.formats.pytorch.functionalization import Builder, Names, Variable
from secant.interop.formats.pytorch.fx import DTYPES, decompositions, meta_of
from secant.interop.formats.pytorch.ops import TABLE
from secant.interop.formats.pytorch.program import Call, Graph, Ref, named_arguments, op_name
from secant.interop.graph.analysis import require_supported
from secant.interop.runtime.interpreter import Runner

TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 3e-3, torch.float64: 1e-7}
# Results that PyTorch leaves open, or that only its own backward op reads: op -> how many of the first are compared
COMPARED = {
    **dict.fromkeys(["empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"], 0),
    **dict.fromkeys(["linalg_qr", "linalg_svd", "resize"], 0),
    **dict.fromkeys(
        ["embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", "linalg_eigh", "_linalg_eigh"], 1
    ),
    **dict.fromkeys(["topk", "kthvalue", "median", "_weight_norm_interface"], 1),
}
DISPATCHED: set[Any] = set()  # every op that torch.compile would have met


class Recorded(NamedTuple):
    op: str
    arguments: dict[str, Any]
    results: list[Any]


class Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Recorded] = []

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, schema = op_name(f"torch.ops.{function}"), function._schema
        given = _copied([*zip((each.name for each in schema.arguments), args), *(kwargs or {}).items()])
        results = function(*args, **(kwargs or {}))
        if not torch.is_inference_mode_enabled():
            DISPATCHED.add(function)
        if op in TABLE and not schema.is_mutable and torch.Tag.nondeterministic_seeded not in function.tags:
            self.calls.append(Recorded(op, named_arguments(op, given), _copied(pytree.tree_leaves(results))))
        return results


def _copied(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().resolve_conj().clone(), tree)


def calls_of(info: Any, dtype: torch.dtype, count: int) -> Iterator[Recorded]:
    torch.manual_seed(0)
    differentiates = info.supports_autograd and dtype.is_floating_point
    samples = list(itertools.islice(info.sample_inputs_func(info, "cpu", dtype, differentiates), 200))
    for sample in samples[:: -(-len(samples) // count) or 1]:
        recorder = Recorder()
        try:
            plain = pytree.tree_map_only(torch.Tensor, torch.detach, (sample.input, sample.args, sample.kwargs))
            with torch.inference_mode(), recorder:  # there a composite op is seen whole
                info.op(plain[0], *plain[1], **plain[2])
            with recorder:
                results = pytree.tree_leaves(info.op(sample.input, *sample.args, **sample.kwargs))
                if results := [x for x in results if isinstance(x, torch.Tensor) and x.requires_grad]:
                    torch.autograd.backward(results, [torch.randn_like(x) for x in results])
        except Exception:  # PyTorch's own limits. The calls until then count
            pass
        yield from recorder.calls


def as_array(x: Any) -> np.ndarray:
    return np.array(sc.from_dlpack(x.resolve_neg())) if isinstance(x, torch.Tensor) else np.array(x)


def through_table(call: Recorded, device: str) -> list[Any]:
    tensors: dict[str, torch.Tensor] = {}

    def argument(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            tensors[name := f"input{len(tensors)}"] = x
            return Ref(name)
        return list(map(argument, x)) if isinstance(x, list | tuple) else DTYPES[x] if isinstance(x, torch.dtype) else x

    arguments = {name: argument(x) for name, x in call.arguments.items()}
    results = {f"result{number}": x for number, x in enumerate(call.results)}
    metas = {name: meta_of(x) for name, x in (tensors | results).items() if isinstance(x, torch.Tensor)}
    graph = Graph((*tensors,), (*map(Ref, results),), (Call("op", call.op, arguments, (*results,)),), metas)
    builder = Builder("the sample", Names())
    found = builder.inline(graph, [Variable(builder.names.new(name), metas[name]) for name in tensors])
    source = builder.finish(tensors, [(builder.names.new("output"), builder.current(x)) for x in found])
    require_supported(source)
    return Runner(source, device)(*map(as_array, tensors.values()))


def difference(call: Recorded, device: str = "reference") -> str | None:
    """How secant's results differ from PyTorch's, if they do."""
    compared = COMPARED.get(call.op.removeprefix("aten."))
    if call.op in ("aten.sort", "aten.argsort") and not call.arguments.get("stable"):
        compared = int(call.op == "aten.sort")
    for number, (got, wanted) in enumerate(zip(through_table(call, device), call.results, strict=True)):
        if wanted is None or not call.arguments.get("output_mask", [True] * (number + 1))[number]:
            continue
        got, tolerance, wanted = np.asarray(got), TOLERANCES.get(getattr(wanted, "dtype", 0), 1e-4), as_array(wanted)
        if compared is not None and number >= max(compared, 1):
            continue
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"result {number} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        got, wanted = (x.astype(complex if x.dtype.kind == "c" else float) for x in (got, wanted))
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        if compared != 0 and not np.allclose(got, wanted, tolerance, tolerance * scale / 10, equal_nan=True):
            return f"result {number} is {got.ravel()[:6]}, not {wanted.ravel()[:6]}"
    return None


def described(call: Recorded) -> str:
    return str(pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{[*x.shape]}"[6:], call.arguments))


def sweep(infos: Any, dtypes: Any, samples: int, most: int, device: str) -> tuple[collections.Counter, dict, dict]:
    """How many calls of each op agree, and for each op the first that differs and the first that is refused."""
    agreed, seen, counts, wrong, refused = collections.Counter(), set(), collections.Counter(), {}, {}
    for info, dtype in itertools.product(infos, dtypes):
        for call in calls_of(info, dtype, samples) if dtype in info.supported_dtypes("cpu") else ():
            tensors = [x for x in pytree.tree_leaves((call.arguments, call.results)) if isinstance(x, torch.Tensor)]
            own = (call.op, dtype, info.name if call.op[5:] in info.name else "")  # other ops' helpers count together
            if counts[own] >= most or (key := (call.op, described(call))) in seen:
                continue
            if any(meta_of(x).dtype is None for x in tensors):
                continue
            seen.add(key)
            counts[own] += 1
            try:
                found = difference(call, device)
            except sc.SecantError as error:
                refused.setdefault(call.op, f"{key[1]}: {' '.join(str(error).split()):.230}")
                continue
            except Exception as error:
                found = repr(error)
            if found:
                wrong.setdefault(call.op, f"{key[1]}: {found}")
            else:
                agreed[call.op] += 1
    return agreed, wrong, refused


def main() -> None:
    from torch.testing._internal.common_methods_invocations import op_db

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of OpInfo's names")
    parser.add_argument("--dtypes", default="float32,int64,bool,bfloat16,complex64")
    parser.add_argument("--samples", type=int, default=12)
    parser.add_argument("--device", default="reference")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    infos = [info for info in op_db if any(fnmatch.fnmatchcase(info.name, x) for x in options.patterns)]
    dtypes = [getattr(torch, name) for name in options.dtypes.split(",")]
    agreed, wrong, refused = sweep(infos, dtypes, options.samples, 2 * options.samples, options.device)
    for title, found in (("DIFFERS", wrong), ("REFUSED", refused)):
        for op, text in sorted(found.items()):
            print(title, op, text)
    lacking = {op_name(f"torch.ops.{op}") for op in DISPATCHED - decompositions().keys() if not op._schema.is_mutable}
    print("NOT IN THE TABLE, NOR DECOMPOSED", *sorted(name.removeprefix("aten.") for name in lacking - TABLE.keys()))
    print(f"{agreed.total()} calls of {len(agreed)} ops agree. {len(wrong)} ops differ, {len(refused)} refuse a call.")
    raise SystemExit(bool(wrong))


if __name__ == "__main__":
    main()
