"""Sparse and ragged data, held in plain tensors. Values are numbers, which have gradients, or strings.

A sparse tensor is (indices, values, shape): the coordinates (n, rank) of its n values. A ragged one is (splits,
values): row i is `values[splits[i] : splits[i + 1]]`. For rows of rows, splits is a list of those, outermost first.
"""

from secant.sparse.coordinates import *
from secant.sparse.ragged import *
