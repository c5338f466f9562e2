"""The core: the native boundary, the kernel matrix, the solver and the operators."""
