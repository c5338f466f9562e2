"""Writes a fitted classifier as an ONNX graph."""
