import pytest

from tests.interop.formats.onnx.export.running import Exported


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


@pytest.fixture
def exported(path):
    return lambda function, *inputs, **options: Exported(function, path, *inputs, **options)
