"""Compare the table of ATen ops with PyTorch, op by op: `python benchmarks/aten_ops.py [PATTERN...]`.

PyTorch's own samples (OpInfo) are run, and their gradients taken. Each ATen call that this makes, composite or not, is
then repeated through the table with the same arguments.
"""

import argparse
import collections
import contextlib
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
    **dict.fromkeys(["linalg_qr", "linalg_svd", "_linalg_svd", "resize"], 0),
    **dict.fromkeys(
        ["embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", "linalg_eigh", "_linalg_eigh"], 1
    ),
    **dict.fromkeys(["topk", "kthvalue", "median", "_weight_norm_interface"], 1),
}


class Recorded(NamedTuple):
    op: str
    arguments: dict[str, Any]
    results: list[Any]
    function: Any = None
    given: Any = ()  # each argument, after its name in the schema


class Recorder(TorchDispatchMode):
    """Keeps the calls of the ops in the table, until an op has had its share."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self.calls: list[Recorded] = []
        self.subject = ""  # the name of the OpInfo. The calls that only help other ops count together
        self.dispatched: set[Any] = set()  # every op that torch.compile would have met
        self._most, self._counts = most, collections.Counter()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, schema, results = op_name(f"torch.ops.{function}"), function._schema, function(*args, **(kwargs or {}))
        if not torch.is_inference_mode_enabled():
            self.dispatched.add(function)
        key = function, self.subject if op[5:].strip("_") in self.subject else ""
        is_pure = not schema.is_mutable and torch.Tag.nondeterministic_seeded not in function.tags
        if op in TABLE and is_pure and self._counts[key] < self._most:
            self._counts[key] += 1
            given = _copied([*zip((each.name for each in schema.arguments), args), *(kwargs or {}).items()])
            self.calls.append(
                Recorded(op, named_arguments(op, given), _copied(pytree.tree_leaves(results)), function, given)
            )
        return results


def _copied(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, lambda x: x.detach().resolve_conj().clone(), tree)


def calls_of(info: Any, dtype: torch.dtype, count: int, recorder: Recorder) -> list[Recorded]:
    torch.manual_seed(0)
    recorder.calls, recorder.subject = [], info.name
    differentiates = info.supports_autograd and dtype.is_floating_point
    samples = list(itertools.islice(info.sample_inputs_func(info, "cpu", dtype, differentiates), 20 * count))
    for sample in samples[:: -(-len(samples) // count) or 1]:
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
    return recorder.calls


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


def without_rounding(call: Recorded) -> Recorded:
    """With the results that PyTorch gives in float64, since in float32 its own may be the further from the truth."""
    wide = pytree.tree_map_only(torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, call.given)
    with contextlib.suppress(RuntimeError, AttributeError):
        exact = pytree.tree_leaves(call.function(**dict(wide)))
        return call._replace(results=[x if x is None else y.to(x.dtype) for x, y in zip(call.results, exact)])
    return call


def described(call: Recorded) -> str:
    return str(pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{[*x.shape]}"[6:], call.arguments))


def sweep(
    infos: Any, dtype: torch.dtype, samples: int, recorder: Recorder, device: str
) -> Iterator[tuple[str, str, str]]:
    """For each call: "agrees", "differs" or "refused", then its op, and what happened."""
    seen = set()
    for info in infos:
        for call in calls_of(info, dtype, samples, recorder) if dtype in info.supported_dtypes("cpu") else ():
            tensors = [x for x in pytree.tree_leaves((call.arguments, call.results)) if isinstance(x, torch.Tensor)]
            if (key := (call.op, described(call))) in seen or any(meta_of(x).dtype is None for x in tensors):
                continue
            seen.add(key)
            try:
                found = difference(call, device) and difference(without_rounding(call), device)
                yield "differs" if found else "agrees", call.op, f"{key[1]}: {found}"
            except Exception as error:
                verdict = "refused" if isinstance(error, sc.SecantError) else "differs"
                yield verdict, call.op, f"{key[1]}: {' '.join(str(error).split()):.200}"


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
    counts, dispatched = collections.defaultdict(collections.Counter), set()
    for dtype in options.dtypes.split(","):
        recorder = Recorder(2 * options.samples)
        for verdict, op, text in sweep(infos, getattr(torch, dtype), options.samples, recorder, options.device):
            counts[verdict][op] += 1
            if verdict != "agrees" and counts[verdict][op] <= 2:
                print(verdict, op, text, flush=True)
        dispatched |= recorder.dispatched
    lacking = {op_name(f"torch.ops.{op}") for op in dispatched - decompositions().keys() if not op._schema.is_mutable}
    print("Neither in the table nor decomposed:", *sorted(op.removeprefix("aten.") for op in lacking - TABLE.keys()))
    for verdict, by_op in counts.items():
        print(f"{verdict}: {by_op.total()} calls of {len(by_op)} ops")
    raise SystemExit(bool(counts["differs"]))


if __name__ == "__main__":
    main()
