import pytest

from secant.backends.llvm.targets import INSTRUCTION_SETS, runnable_targets
from tests.backends.cpu.instruction_sets import FORMS, use, use_form


@pytest.fixture(params=INSTRUCTION_SETS, ids=lambda target: target.name)
def every_instruction_set(request, monkeypatch):
    """A set that this CPU lacks still has its vector width and its tiles tested: LLVM splits them to fit the host."""
    target, host = request.param, runnable_targets()["host"]
    stand_in = host._replace(vector_bytes=target.vector_bytes, registers=target.registers)
    use(runnable_targets().get(target.name, stand_in), monkeypatch)


@pytest.fixture(params=FORMS)
def form(request, monkeypatch):
    """An instruction set, with or without a dot instruction."""
    use_form(request.param, monkeypatch)
