"""Text, which goes in as NumPy arrays or lists of str or UTF-8 bytes, and comes out as NumPy arrays of str.

These functions run at once in Python. Inside `jit` their results are constants.
"""

from secant.strings.text import *
