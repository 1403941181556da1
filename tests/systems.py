"""Marks for tests of what only some systems have."""

import contextlib
import os
import tempfile

import pytest

from secant.base import system


def _can_make_links():
    """Windows asks for a privilege, and Wine pretends to succeed."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(OSError):
        os.symlink(folder, link := os.path.join(folder, "link"))
        return os.path.islink(link)
    return False


needs_links = pytest.mark.skipif(not _can_make_links(), reason="symbolic links cannot be made here")
needs_fork = pytest.mark.skipif(system.IS_WINDOWS, reason="Windows cannot fork")
needs_unix_files = pytest.mark.skipif(system.IS_WINDOWS, reason="Windows has no permission bits or FIFOs")
