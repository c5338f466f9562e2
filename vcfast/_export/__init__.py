"""Writes a fitted classifier as an ONNX graph, which computes in double."""
