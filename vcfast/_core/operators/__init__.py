"""The torch operators behind the public functions, with their fake-tensor and autograd rules."""
