"""What kernels are built with: the target CPU, vector code, and a cache of machine code."""
