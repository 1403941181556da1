"""Run a script with two simulated GPUs in place of NVIDIA's driver.

python -m tests.simulator script.py [its arguments]
"""

import runpy
import sys

from tests.simulator.gpu import Gpu
from tests.simulator.installing import install

if __name__ == "__main__":
    install(Gpu(), Gpu((8, 0)))
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
