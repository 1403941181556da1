"""Losses. Each takes the model's output and then the target, and never broadcasts one against the other.

Losses of float16 and bfloat16 are computed and returned in float32.
"""

from secant.nn.losses.alignment import *
from secant.nn.losses.classification import *
from secant.nn.losses.margins import *
from secant.nn.losses.regression import *
