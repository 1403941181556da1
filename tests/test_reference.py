"""The API reference covers every public name, and every public function has an example."""

import doctest
import inspect
import re
import sys
from pathlib import Path

import secant as sc
from docs.reference.namespaces import public
from secant.tensor import functions

PAGES = (Path(__file__).parents[1] / "docs/reference").glob("*.rst")
DIRECTIVES = [found.split() for page in PAGES for found in re.findall(r"namespace:: (.*)", page.read_text())]
LISTED = {
    f"{namespace}.{name}": item
    for namespace, *packages in DIRECTIVES
    for name, item in public(namespace).items()
    if not packages or item.__module__.split(".")[1] in packages
}


def test_every_public_function_has_an_example():
    assert {"secant.tan", "secant.grad", "secant.nn.relu", "secant.extend.kernel"} <= LISTED.keys()
    assert [name for name, x in LISTED.items() if not inspect.isclass(x) and ">>>" not in (x.__doc__ or "")] == []


def test_every_op_and_every_name_under_sc_is_in_the_reference():
    listed = {id(getattr(item, "__func__", item)) for item in LISTED.values()}
    assert {name for name, op in functions.items() if id(op) not in listed} == {"getitem", "setitem"}
    assert [name for name, x in public("secant").items() if id(getattr(x, "__func__", x)) not in listed] == []


def test_every_namespace_has_a_page():
    exported = re.findall(r"from secant import (\w+) as \1", inspect.getsource(sc))
    assert len(exported) > 10 and {f"secant.{name}" for name in exported} <= {first for first, *_ in DIRECTIVES}


def test_every_example_is_one_that_the_doctests_find():
    items = [item for item in LISTED.values() if ">>>" in (item.__doc__ or "")]
    modules = {sys.modules[item.__module__] for item in items}
    found = {test.docstring for module in modules for test in doctest.DocTestFinder().find(module)}
    assert [item for item in items if item.__doc__ not in found] == []
