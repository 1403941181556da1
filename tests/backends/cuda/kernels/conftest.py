import pytest

from secant.backends.gpu.dispatch import Dispatches


@pytest.fixture
def launched(monkeypatch):
    """The generator's name and the arguments of each dispatch that is made."""
    found, add = [], Dispatches.add

    def recording(self, generator, arguments, *others, **named):
        found.append((generator.__name__, arguments))
        add(self, generator, arguments, *others, **named)

    monkeypatch.setattr(Dispatches, "add", recording)
    return found
