"""Finds which rows belong together, and splits the rows so that those stay together."""
