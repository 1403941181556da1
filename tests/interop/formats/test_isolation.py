"""No code outside a format's folder names that format or its ops. Docstrings and sentences for users may."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import secant as sc
from secant.interop.formats.registry import dialects, formats

SOURCE = Path(sc.__file__).parent
FOLDERS = sorted(path.parent.name for path in SOURCE.glob("interop/formats/*/format.py"))

# A part of the source -> the other formats that it may name
DEPENDENCIES = {
    "interop/formats/registry.py": FOLDERS,
    "interop/formats/refused.py": FOLDERS,
    "interop/formats/tfjs/": ["keras", "tensorflow"],  # it has their ops
    "interop/formats/tflite/": ["tensorflow"],  # most of its ops mean what TensorFlow's do
    "interop/formats/tflite/export_forms.py": ["onnx"],
    "interop/formats/huggingface/members.py": ["onnx"],  # a folder that holds both opens as its export
    "cli/diagnosis.py": ["onnx"],  # the package, whose version it prints
    "interop/io/hub.py": ["huggingface"],  # the Hub's client library
    "interop/formats/keras/": ["tensorflow", "tfjs"],  # it calls TensorFlow's ops, and TF.js's files differ
    "interop/formats/tensorflow/to_onnx/": ["onnx"],
    "interop/formats/tensorflow/dialect.py": ["onnx"],  # it imports to_onnx
    # PyTorch's ONNX exporter, its way of resizing, and names in transformers' files
    **dict.fromkeys(
        ["interop/formats/onnx/", "language/", "nn/resizing.py", "ops/_support/resampling.py"], ("pytorch",)
    ),
    # Public names: sc.extend.onnx_form, the default of importer_op(format=), and an op's own foreign names
    "extend/": ["onnx"],
    "ops/_support/definition.py": ["onnx", "tensorflow"],
}

# Words that belong to a folder's own format, although they look like another's
OWN_WORDS = {
    "pytorch": {"Add", "And", "Div", "FloorDiv", "Mod", "Mul", "Not", "Or", "Sub", "Variable"},  # as in Python's ast
    # SavedModels are made from Keras models, and some of TensorFlow's ops are matched by a part of their name.
    "tensorflow": {"keras_learning_phase", "keras_metadata.pb", "KERAS_MOMENTUM", "Dense", "Scatter", "TensorScatter"},
    "ml": {"LOGISTIC", "SOFTMAX", "SUM"},  # values of ai.onnx.ml's attributes
}


def may_name(path):
    relative = path.relative_to(SOURCE).as_posix()
    own = {folder for folder in FOLDERS if relative.startswith(f"interop/formats/{folder}/")}
    return own.union(*(names for start, names in DEPENDENCIES.items() if relative.startswith(start)))


def words_of(source):
    """The identifiers in the code, and the words of its strings that are not sentences."""
    tree = ast.parse(source)
    # In @op(onnx="Tan"), a public op states its own foreign names.
    calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "op"]
    exempt = {id(part) for call in calls for keyword in call.keywords for part in (keyword, keyword.value)}
    nodes = [node for node in ast.walk(tree) if id(node) not in exempt]
    fields = [getattr(node, field, None) for node in nodes for field in ("id", "attr", "name", "arg", "module")]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    words = {word for text in texts if " " not in text for word in (text, *re.split(r"[|()*]", text))}
    return {field for field in fields if isinstance(field, str)}, words


def ops_of(folder):
    dialect = dialects().get(folder)
    return {*dialect.op_table(), *dialect.resolved_ops} if dialect else set()


def leaks(source, allowed, checks_ops):
    identifiers, words = words_of(source)
    foreign = [folder for folder in FOLDERS if folder not in allowed]
    found = {name for name in identifiers | words if set(re.split(r"[._/]", name.lower())) & set(foreign)}
    foreign_ops = set().union(*map(ops_of, foreign)).difference(*map(ops_of, allowed))
    return found | (words & foreign_ops if checks_ops else set())


def test_no_other_file_names_a_format_or_its_ops():
    found = {}
    for path in SOURCE.rglob("*.py"):
        checks_ops = path.relative_to(SOURCE).parts[0] in ("interop", "cli")  # elsewhere "LSTM" is secant's own layer
        own = set().union(*(OWN_WORDS.get(part, ()) for part in path.relative_to(SOURCE).parts))
        if names := leaks(path.read_text(encoding="utf-8"), may_name(path), checks_ops) - own:
            found[path.relative_to(SOURCE).as_posix()] = sorted(names)
    assert not found


@pytest.mark.parametrize(
    "line", ['node.op == "Switch"', 'graph.dialect.name == "onnx"', "is_onnx(model)", 're.compile("Substr|Other")']
)
def test_a_planted_name_is_found(line):
    assert leaks(line, set(), checks_ops=True)


def test_interop_has_no_import_cycle_even_with_lazy_imports():
    graph = grimp.build_graph("secant", exclude_type_checking_imports=True, cache_dir=None)
    modules = ["secant", "secant.interop", *graph.find_descendants("secant.interop")]
    TopologicalSorter({name: graph.find_modules_directly_imported_by(name) for name in modules}).prepare()


def test_every_folder_is_registered():
    assert {format.read.__module__.split(".")[3] for format in formats()} == set(FOLDERS)


def test_importing_secant_imports_no_format_and_listing_them_imports_no_reader():
    code = """if True:
        import sys, secant
        def imported():
            return sorted({name.split(".")[-1] for name in sys.modules if name.startswith("secant.interop.formats.")
                           and name.count(".") > 3})
        print(imported())
        secant.interop.formats.registry.formats()
        print(imported(), sorted({"h5py", "onnx", "google.protobuf"} & set(sys.modules)))
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.splitlines() == ["[]", "['dialect', 'format', 'members', 'names'] []"]
