"""What the back ends that generate LLVM IR share: a typed builder, and the renderer of scalar programs."""
