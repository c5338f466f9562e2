"""The PyTorch face: the public functions, `VCLoss` and `VCHead`."""
