"""NVIDIA's GPUs, through their driver alone: LLVM writes PTX, and the driver compiles it."""
