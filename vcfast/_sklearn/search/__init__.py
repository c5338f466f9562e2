"""Successive halving over grids of candidates. It never sees a matrix."""
