"""NVIDIA's assembler, from its wheel."""

import importlib.metadata
import os
import re
import subprocess
from typing import NamedTuple


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int
    stack_bytes: int  # of the spills, and of arrays that are indexed at run time


def assemble(ptx: str, architecture: str) -> Usage:
    ptxas = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12").locate_file("nvidia/cuda_nvcc/bin/ptxas")
    command = [ptxas, "--verbose", "--gpu-name", architecture, "--output-file", os.devnull, "-"]
    run = subprocess.run(command, input=ptx, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
    return Usage(*(int(re.findall(pattern, run.stderr)[0]) for pattern in patterns))
