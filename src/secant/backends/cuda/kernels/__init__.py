"""The kernels that only NVIDIA's GPUs have."""
