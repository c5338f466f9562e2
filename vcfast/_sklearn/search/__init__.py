"""Chooses a column map, a kernel and C. `selection.select` is the place to start reading."""
