"""No import cycle at run time, lazy imports included. import-linter checks the order of the layers."""

import graphlib

import grimp
import pytest


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("secant", exclude_type_checking_imports=True, cache_dir=None)


def test_no_module_imports_itself_through_others(imports):
    edges = {module: imports.find_modules_directly_imported_by(module) - {module} for module in imports.modules}
    graphlib.TopologicalSorter(edges).prepare()  # its CycleError lists the cycle


def test_no_two_packages_import_each_other(imports):
    packages = filter(imports.find_children, imports.modules)
    assert not {pair for package in packages for pair in imports.nominate_cycle_breakers(package)}
