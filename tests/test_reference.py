"""The API reference is current, and every public function has an example."""

import doctest
import inspect
import sys

from scripts import api_reference
from secant.tensor import functions


def test_the_reference_is_current():
    written = {path.name: path.read_text(encoding="utf-8") for path in api_reference.FOLDER.glob("*.md")}
    fresh = api_reference.pages()
    stale = sorted(name for name in written.keys() | fresh.keys() if written.get(name) != fresh.get(name))
    assert not stale, "Run: python scripts/api_reference.py"


def test_every_public_function_has_an_example():
    public = {name: item for name, item in api_reference.public().items() if not inspect.isclass(item)}
    assert {"sc.tan", "sc.grad", "sc.nn.relu", "sc.extend.kernel"} <= public.keys()
    assert [name for name, function in public.items() if ">>>" not in (function.__doc__ or "")] == []


def test_the_lazy_packages_and_the_classes_without_a_name_are_covered():
    names = {"fit", "save", "export", "optim.AdamW", "data.Dataset", "distributed.mean", "config", "interop.Model"}
    assert {f"sc.{name}" for name in names} <= api_reference.public().keys()


def test_every_op_is_in_the_reference():
    listed = set(map(id, api_reference.public().values()))
    assert {name for name, op in functions.items() if id(op) not in listed} == {"getitem", "setitem"}


def test_every_example_is_one_that_the_doctests_find():
    items = [item for item in api_reference.public().values() if ">>>" in (item.__doc__ or "")]
    modules = {sys.modules[item.__module__] for item in items}
    found = {test.docstring for module in modules for test in doctest.DocTestFinder().find(module)}
    assert [item for item in items if item.__doc__ not in found] == []


def test_the_methods_by_which_ops_write_to_a_tensor_are_left_out():
    page = (api_reference.FOLDER / "sc.md").read_text(encoding="utf-8")
    assert [name for name in ("assign", "standing_for", "viewing") if f"`.{name}(" in page] == []
