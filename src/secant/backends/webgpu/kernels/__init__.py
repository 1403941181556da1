"""The generators of kernels. Each is given actual sizes, and passes them to its shader as uniforms."""
