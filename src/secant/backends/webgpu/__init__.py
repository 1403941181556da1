"""The WebGPU driver of `backends/gpu`: WGSL kernels that wgpu runs on Vulkan, Metal or DirectX 12."""
