"""Reads a `.pt2` file, as `torch.export.save` writes it, without PyTorch."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from secant.base import dtypes
from secant.base.errors import ModelError, SecantError, UnsupportedError
from secant.interop.formats.pytorch import assumptions
from secant.interop.formats.pytorch.archive import Archive, Place
from secant.interop.formats.pytorch.functionalization import Builder, Names, Variable
from secant.interop.formats.pytorch.program import NOTES, Graph, Ref
from secant.interop.formats.pytorch.serialization import argument, graph_of, of_type, variant
from secant.interop.graph.source import SourceGraph
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile
from secant.nn.provenance import Provenance, Reason
from secant.transforms.spec import Spec

SCHEMA = 8  # the major version, which changes when old files can no longer be read
STORED = ("parameter", "buffer", "tensor_constant")
NUMBER_DTYPES = {"as_sym_int": "int64", "as_sym_float": "float64", "as_sym_bool": "bool"}


def read(file: ModelFile) -> SourceGraph:
    try:
        with zipfile.ZipFile(file.path) as zipped:
            archive = Archive(zipped, file.label)
            graph = _Reader(archive, file.label).source_graph()
            return with_template(graph, archive.skeleton(), dict(archive.arrays))
    except SecantError as error:
        if file.label in str(error):
            raise
        raise ModelError(f"{file.label} is damaged: {error}") from error
    except Exception as error:  # zipfile passes on the errors of each decompressor, and JSON can misfit in any way
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ModelError(f"{file.label} is cut off or damaged: {reason!s:.200}.") from error


class _Reader:
    def __init__(self, archive: Archive, label: str) -> None:
        self._program, self._label = archive.program(), label
        if (major := self._program["schema_version"]["major"]) != SCHEMA:
            raise UnsupportedError(f"{label} has version {major!r:.20} of PyTorch's schema, but secant reads {SCHEMA}.")
        self._module, self._tensors, self._arrays = self._program["graph_module"], archive.tensors(), archive.arrays
        self._notes = json.loads(self._module.get("metadata", {}).get("custom", "{}")).get(NOTES, {})
        self._builder = Builder(label, Names())
        self._declared: dict[str, Spec] = {}
        self._sizes: dict[str, Any] = {}  # of each input, as the file has them
        self._weights: dict[Place, Variable] = {}
        self._names: dict[Place, str] = {}
        self._provenance: dict[str, Provenance] = {}
        self._trainable: dict[str, bool] = {}

    def source_graph(self) -> SourceGraph:
        graph, builder, signature = graph_of(self._module["graph"]), self._builder, self._module["signature"]
        specs = list(map(variant, signature["input_specs"]))
        # Users' names come first, so that they stay as they are.
        weights = {number: self._weight(*spec, graph) for number, spec in enumerate(specs) if spec[0] in STORED}
        inputs = [weights.get(number) or self._input(*spec, graph) for number, spec in enumerate(specs)]
        shown = self._output_names()
        self._check_sizes()
        if lost := self._notes.get("lost_dropouts"):
            builder.effect("secant.refuse_training", "mode", dropouts=", ".join(lost))
        builder.averaging = dict(self._averaging())
        sources = [Ref(x.value) for x in inputs if isinstance(x, Variable) and x.meta]
        results = builder.inline(graph, inputs)
        outputs = [self._guarded(x, sources) for x in self._user_outputs(signature["output_specs"], results)]
        named = [(name, builder.current(x)) for name, x in zip(shown, outputs, strict=True) if x is not None]
        for place, weight in self._weights.items():
            if (now := builder.current(weight)).name != self._names[place]:
                self._require_own_memory(place)
                builder.effect("secant.assign", "assign", x=Ref(self._names[place]), value=now)
        if self._weights:
            builder.effect("secant.keep", "weights", tensors=list(map(Ref, self._names.values())))
        return builder.finish(
            self._sizes,
            named,
            constants={name: self._arrays[place] for place, name in self._names.items()},
            declared=self._declared,
            trainable=self._trainable,
            provenance=self._provenance,
            metadata={"torch_version": str(self._program.get("torch_version", ""))},
        )

    def _weight(self, kind: str, spec: Any, graph: Graph) -> Variable:
        path = of_type(str, spec[f"{kind}_name"])
        place, requires_grad = self._tensors[path]
        if place not in self._weights:  # a tied weight keeps its first name, as in `named_parameters`
            name = self._names[place] = self._builder.names.new(path)
            self._weights[place] = Variable(name, graph.metas[spec["arg"]["name"]])
            reason = Reason.BUFFER if kind != "parameter" else Reason.PARAMETER if requires_grad else Reason.FROZEN
            self._provenance[name] = Provenance(reason)
            if kind != "tensor_constant":  # which is a plain attribute or made in `forward`, and a weight only if large
                self._trainable[name] = kind == "parameter"
        known = self._provenance[self._names[place]]
        self._provenance[self._names[place]] = known._replace(paths=(*known.paths, path))
        return self._weights[place]

    def _averaging(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """In eval mode a batch norm's momentum=None is exported as 0. Only the notes tell the two apart."""
        cumulative = self._notes.get("cumulative")
        for path, (place, _) in self._tensors.items():
            counter = self._tensors.get(path.removesuffix("running_mean") + "num_batches_tracked")
            if counter and place in self._names and cumulative is None:
                yield self._names[place], {"momentum": None}
            elif counter and place in self._names and path in cumulative:
                yield self._names[place], {"momentum": None, "batches": self._weights[counter.place]}

    def _guarded(self, x: Any, sources: list[Ref]) -> Any:
        """An output, which has no gradient if the export lost a `backward`."""
        lost = ", ".join(self._notes.get("lost_backward", ()))
        if not (lost and isinstance(x, Variable) and x.meta and x.meta.dtype in dtypes.FLOATS | dtypes.COMPLEX):
            return x
        now = self._builder.current(x)
        guarded = self._builder.apply("secant.refuse_gradient", "gradient", x=now, sources=sources, functions=lost)
        return Variable(guarded.name, x.meta)

    def _require_own_memory(self, written: Place) -> None:
        """Each weight is a copy here, so a write would not reach the others that are views of the same memory."""
        for place, name in self._names.items():
            if place != written and place.overlaps(written):
                raise UnsupportedError(
                    f"{self._label} writes to {self._names[written]!r}, which shares its memory with {name!r}. "
                    "Keep one of them in the module, and take the view in forward."
                )

    def _input(self, kind: str, spec: Any, graph: Graph) -> Any:
        if kind == "constant_input":  # the export has built it in
            return argument(spec["value"])
        if kind != "user_input":
            raise UnsupportedError(f"{self._label} takes a {kind:.40}, which secant does not support.")
        if not isinstance(given := argument(spec["arg"]), Ref):
            return given
        name, meta = self._builder.names.new(given.name), graph.metas.get(given.name)
        if meta is None:
            self._sizes[name], self._declared[name] = [], Spec((), NUMBER_DTYPES[variant(spec["arg"])[0]])
        elif meta.dtype is None:
            raise UnsupportedError(f"in {self._label}, the input {name!r} is sparse or has a dtype that secant lacks.")
        else:
            self._sizes[name] = self._module["graph"]["tensor_values"][given.name]["sizes"]
            self._declared[name] = Spec(map(assumptions.dimension, self._sizes[name]), meta.dtype)
        return Variable(name, meta)

    def _check_sizes(self) -> None:
        if found := list(assumptions.conditions(self._program, self._sizes)):
            tensors = list(map(Ref, self._sizes))
            self._builder.effect("secant.check_sizes", "sizes", tensors=tensors, conditions=found)

    def _output_names(self) -> list[str]:
        _, tree = json.loads(self._module["module_call_graph"][0]["signature"]["out_spec"])
        paths = _leaf_paths(tree, self._module.get("treespec_namedtuple_fields", {}))
        return [
            self._builder.names.new(
                ".".join(path) if path[:1] and not path[0].isdigit() else "_".join(("output", *path))
            )
            for path in paths
        ]

    def _user_outputs(self, specs: Any, results: list[Any]) -> Iterator[Any]:
        """A functional graph also gives the new values of the weights that it changes."""
        for (kind, spec), result in zip(map(variant, specs), results, strict=True):
            if kind in ("buffer_mutation", "parameter_mutation"):
                place = self._tensors[spec[kind.replace("mutation", "name")]].place
                self._weights[place] = Variable(self._builder.current(result).name, result.meta)
            elif kind == "user_output":
                yield result
            elif kind != "user_input_mutation":
                raise UnsupportedError(f"{self._label} gives a {kind:.40}, which secant does not support.")


def _leaf_paths(tree: Any, namedtuples: Mapping[str, Any]) -> list[tuple[str, ...]]:
    """The keys and positions that lead to each leaf of a serialized pytree."""
    if tree["type"] is None:
        return [()]
    children, context = tree["children_spec"], tree["context"]
    if isinstance(context, str):
        context = namedtuples[context]["field_names"] if context in namedtuples else _decoded(context)
    if isinstance(context, list) and len(context) == 2 and isinstance(context[0], list):
        context = context[0]  # a dataclass lists its fields, and then those that are None
    keys = context if isinstance(context, list) and len(context) == len(children) else range(len(children))
    return [(str(key), *path) for key, child in zip(keys, children) for path in _leaf_paths(child, namedtuples)]


def _decoded(context: str) -> Any:
    try:
        return json.loads(context)
    except ValueError:  # a registered class may write any text
        return None
