"""The public functions and kernels, which check arguments and call the operators."""
