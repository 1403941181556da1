"""The generators of the CPU's kernels. Each file opens with its loop nest."""
