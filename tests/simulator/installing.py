"""Puts the stand-in where secant would load NVIDIA's library."""

from secant.backends.cuda import library
from tests.simulator.gpu import Gpu
from tests.simulator.library import Library


def install(*gpus: Gpu, **options: int) -> Library:
    stand_in = Library(*gpus, **options)
    library.open_shared_object = lambda: stand_in
    return stand_in
