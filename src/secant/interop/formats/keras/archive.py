"""Reads a `.keras` file: a zip of config.json and an HDF5 file whose groups are named by class and position."""

import json
import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import IO

import h5py
import numpy as np

from secant.base.errors import ModelError
from secant.interop.formats.keras.config import (
    MODELS,
    WRAPPERS,
    Layer,
    Writer,
    is_quantized,
    parse,
    reading,
    snake_case,
)
from secant.interop.formats.keras.graph import source_graph
from secant.interop.formats.keras.hdf5 import Contents, opened
from secant.interop.formats.keras.members import ASSETS, CONFIG, WEIGHTS
from secant.interop.formats.keras.ops.lookups import LOOKUPS
from secant.interop.formats.keras.weights import Slot, give, give_known, require_all_used, slots_of
from secant.interop.graph.source import SourceGraph
from secant.interop.graph.template import with_template
from secant.interop.io.files import ModelFile

LARGEST_JSON = 256 << 20
MOST_EXPANSION = 200  # of a member over SMALL bytes. Keras itself compresses nothing
SMALL = 16 << 20
# The groups in which a compiled model keeps the state of its optimizer and its metrics
TRAINING_STATE = ("optimizer", "metrics", "compile_metrics", "compile_loss", "loss", "loss_tracker")
DESCRIPTIONS = (CONFIG, "metadata.json")

# Other spellings of a step in a weight's path, without their leading underscore
_SPELLINGS = {
    "layer_checkpoint_dependencies": "layers",
    "query_dense": "query",
    "key_dense": "key",
    "value_dense": "value",
    "output_dense": "attention_output",
}


def read(file: ModelFile) -> SourceGraph:
    """`file` is the zip, or the config.json of one that is unpacked."""
    with file.mapped() as data:
        is_zip = data[:2] == b"PK"
    with reading(file.label):
        members = _small_members(file, is_zip)
        config, metadata = (json.loads(members[name]) for name in DESCRIPTIONS)
        model, writer = parse(config), Writer.of(metadata["keras_version"])
        with _member(file, WEIGHTS, is_zip) as (stream, size), opened(stream, size) as contents:
            groups = _Groups(contents, writer, members)
            groups.fill(model, "")
            require_all_used(groups.unused())
            skeleton = members, contents.skeleton()
        graph = source_graph(model, writer, file.label, metadata)
        return with_template(graph, skeleton, contents.arrays)


def _small_members(file: ModelFile, is_zip: bool) -> dict[str, bytes]:
    """The descriptions, and the assets that Keras will want back."""
    if is_zip:
        with zipfile.ZipFile(file.path) as archive:
            assets = [name for name in archive.namelist() if name.startswith(f"{ASSETS}/")]
    else:
        folder = file.path.parent
        assets = [path.relative_to(folder).as_posix() for path in folder.glob(f"{ASSETS}/**/*") if path.is_file()]
    members, room = {}, LARGEST_JSON
    for name in [*DESCRIPTIONS, *assets]:
        with _member(file, name, is_zip) as (stream, size):
            if (room := room - size) < 0:
                raise ModelError(f"its {name} has {size:,} bytes, and the limit is {LARGEST_JSON:,} in all.")
            members[name] = stream.read()
    return members


@contextmanager
def _member(file: ModelFile, name: str, is_zip: bool) -> Iterator[tuple[IO[bytes], int]]:
    """One of the model's files, and its size. It is unpacked to disk, since HDF5 seeks, and memory is for weights."""
    if not is_zip:
        path: Path = file.beside(name)
        with path.open("rb") as stream:
            yield stream, path.stat().st_size
        return
    with tempfile.TemporaryFile(prefix="secant-") as copy:
        try:
            with zipfile.ZipFile(file.path) as archive:
                if name not in archive.namelist():
                    raise ModelError(f"it has no {name}.")
                member = archive.getinfo(name)
                size = member.file_size  # zipfile stops there, whatever the stream holds
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ModelError(f"its {name} is compressed by another method than deflate.")
                if size > max(SMALL, MOST_EXPANSION * file.path.stat().st_size):
                    raise ModelError(f"its {name} would unpack to {size:,} bytes, over {MOST_EXPANSION} times the zip.")
                with archive.open(member) as packed:
                    shutil.copyfileobj(packed, copy)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ModelError(f"it is a zip that cannot be unpacked: {error}.") from error
        copy.seek(0)
        yield copy, size


class _Groups:
    def __init__(self, contents: Contents, writer: Writer, members: dict[str, bytes]) -> None:
        self._assets = {_path_of(name): content for name, content in members.items()}
        self.contents, self.is_keras_2 = contents, writer.version < (3, 0)
        self.below: dict[str, dict[str, h5py.Dataset]] = defaultdict(dict)  # group -> the arrays at any depth in it
        self.seen: set[tuple[str, str]] = set()
        self.shared: dict[int, Layer] = {}
        self.stored: dict[tuple[str, str], Layer] = {}  # by class and name: the layers that have arrays in the file
        self._datasets, self._aside = contents.datasets(), set[str]()
        for path, dataset in self._datasets.items():
            steps = _path_of(path).split("/")
            for depth in range(1, len(steps)):
                self.below["/" + "/".join(steps[:depth])]["/".join(steps[depth:])] = dataset

    def unused(self) -> list[str]:
        used = self._aside | self.contents.arrays.keys()
        return [path for path, dataset in self._datasets.items() if dataset.name not in used]

    def _set_aside(self, group: str) -> None:
        self._aside.update(dataset.name for dataset in self.below[group].values())

    def fill(self, layer: Layer, group: str) -> None:
        self.seen.add((layer.class_name, layer.name))
        for name in TRAINING_STATE if layer.kind in MODELS else ():
            self._set_aside(f"{group}/{name}")
        if (first := self._first_place(layer, group)) is not layer:
            layer.weights, layer.inner = first.weights, first.inner
        elif layer.kind in (*MODELS, *WRAPPERS):
            if layer.kind == "Bidirectional" and self.below[f"{group}/layer"]:
                self.fill(deepcopy(layer.inner[0]), f"{group}/layer")  # the original, which a later place calls
            for inner, step in zip(layer.inner, self._steps(layer, group)):
                self.fill(inner, f"{group}/{step}")
        elif layer.kind in LOOKUPS and slots_of(layer) is not None:
            self._fill_lookup(layer, group)
        elif (slots := slots_of(layer)) is not None:
            self._fill_known(layer, slots, group)
        else:  # its own variables first, then those of the layers in it
            for path in sorted(self.below[group], key=lambda path: (not path.startswith("vars/"), _naturally(path))):
                give(layer, Slot(path.replace("vars/", "")), self.contents.array(self.below[group][path], path))

    def _first_place(self, layer: Layer, group: str) -> Layer:
        """A layer that several models hold is stored once. A Sequential gives it no id, so it is known by its name."""
        first, key = layer, (layer.class_name, layer.name)
        if self.below[group]:
            self.stored.setdefault(key, layer)
        elif key in self.stored and slots_of(layer) and slots_of(layer) == slots_of(self.stored[key]):
            first = self.stored[key]
        return first if layer.shared_id is None else self.shared.setdefault(layer.shared_id, first)

    def _fill_lookup(self, layer: Layer, group: str) -> None:
        """What `adapt` found becomes options, as if it had been passed to the layer."""
        if (listed := self._assets.get(f"{ASSETS}{group}/vocabulary.txt")) is not None:
            lines = listed.decode().replace("\r\n", "\n").rstrip("\n").split("\n")
            is_text = layer.kind != "IntegerLookup"
            layer.options["vocabulary"] = np.array(lines if is_text else list(map(int, lines)), object)
        if (weights := self.below[group].get("vars/idf_weights")) is not None:
            layer.options["idf_weights"] = self.contents.array(weights, f"{layer.name}/idf_weights")
        self._set_aside(group)  # a copy of those, and counts from adapting

    def _fill_known(self, layer: Layer, slots: list[Slot], group: str) -> None:
        taken: Counter[str] = Counter()
        for slot in slots:
            part = "cell/" if "recurrent_kernel" in dict.fromkeys(s.role for s in slots) else ""
            is_own = layer.kind.endswith("Cell") or layer.kind.startswith("CuDNN")
            part = "" if is_own else part + "".join(slot.role.rpartition("/")[:2])
            dataset = self.below[group].get(f"{part}vars/{taken[part]}")
            give_known(layer, slot, self.contents.array(dataset, f"{layer.name}/{slot.role}"))
            taken[part] += 1
        if is_quantized(layer.options):  # it is refused by name, unless the model is cut before it
            self._set_aside(group)

    def _steps(self, layer: Layer, group: str) -> Iterable[str]:
        """Where the layers inside a layer lie, from its own group."""
        if layer.kind == "TimeDistributed":
            return ["layer"]
        if layer.kind == "Bidirectional":
            return ["forward_layer", "backward_layer"]
        if layer.kind == "RNN" and f"{group}/cell/cells" not in self.below:
            return ["cell"] * len(layer.inner)
        return self._numbered(layer.inner, group, "cell/cells" if layer.kind == "RNN" else "layers")

    def _numbered(self, layers: list[Layer], group: str, holder: str) -> Iterator[str]:
        """Layers are numbered within their class. Late versions of Keras 2 pass over one that they stored before."""
        names = [snake_case("Functional" if layer.class_name == "Model" else layer.class_name) for layer in layers]
        counts, left = Counter[str](), Counter(names)

        def step(name: str, number: int) -> str:
            return f"{holder}/{name}_{number}" if number else f"{holder}/{name}"

        for layer, name in zip(layers, names):
            left[name] -= 1
            own, last = step(name, counts[name]), step(name, counts[name] + left[name])
            # A name may be used twice, so the groups tell: this number is taken, but there are too few for all.
            is_again = self.is_keras_2 and (layer.class_name, layer.name) in self.seen
            if is_again and self.contents.find(f"{group}/{own}") and not self.contents.find(f"{group}/{last}"):
                yield last
            else:
                yield own
                counts[name] += not layer.kind.startswith("ops.")


def _path_of(stored: str) -> str:
    """In one spelling. Some versions wrote backslashes on Windows."""
    return "/".join(_SPELLINGS.get(step.lstrip("_"), step.lstrip("_")) for step in re.split(r"[/\\]", stored))


def _naturally(path: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(8), path)
