"""Drives the native solvers, on a stored Gram matrix or within a memory budget."""
