"""The WebGPU back end: WGSL kernels that wgpu runs on Vulkan, Metal or DirectX 12."""
