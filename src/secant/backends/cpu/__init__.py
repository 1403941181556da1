"""The CPU back end: graphs become LLVM IR with explicit SIMD, run on a native thread pool."""
