"""The pages that list each format's ops follow the op tables."""

import pytest

from scripts.formats import FOLDER, PAGES


@pytest.mark.parametrize("name", PAGES)
def test_a_page_is_current(name):
    assert (FOLDER / name).read_text(encoding="utf-8") == PAGES[name](), "run: python scripts/formats.py"
