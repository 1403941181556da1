"""PyTorch's and JAX's names for what secant does under others. Each is a thin function, and most are methods too."""

from secant.habits import dim_keyword as dim_keyword
from secant.habits.creation import *
from secant.habits.indexed_updates import *
from secant.habits.selecting import *
from secant.habits.shapes import *
from secant.habits.tensor_methods import *
