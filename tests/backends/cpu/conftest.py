import pytest

from secant.backends.cpu import backend
from secant.backends.llvm.targets import INSTRUCTION_SETS, runnable_targets


@pytest.fixture(params=INSTRUCTION_SETS, ids=lambda target: target.name)
def every_instruction_set(request, monkeypatch):
    """A set that this CPU lacks still has its vector width and its tiles tested: LLVM splits them to fit the host."""
    target, host = request.param, runnable_targets()["host"]
    stand_in = host._replace(vector_bytes=target.vector_bytes, registers=target.registers)
    monkeypatch.setattr(backend, "current_target", lambda: runnable_targets().get(target.name, stand_in))
