"""What every layer shares: dtypes, sizes, errors, settings and trees of values."""

import sys

# Generated code reads CPython's objects, the GIL guards the memory pools, and reference counts allow in-place writes.
if "t" in getattr(sys, "abiflags", "") or "free-threading" in sys.version:  # Windows has no abiflags
    raise ImportError(
        "secant does not run on free-threaded builds of Python, even with the GIL switched on. Use the ordinary "
        f"build of Python {sys.version_info[0]}.{sys.version_info[1]}: compiled code releases the GIL and uses every "
        "core there."
    )
