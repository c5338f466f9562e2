"""What a fit in the primal needs of the memory budget, and what is left of it for kernel values."""

import numpy as np

# With more columns than this, a linear problem's Hessian takes too long and too much memory.
_WIDEST_LINEAR = 2048
# For each row: its label, weight, position and cost, and its slacks in a few passes.
_ROW_BYTES = 160
# Matrices of width²: the regulariser and the Hessian, their Cholesky factors, and two partial sums.
_SQUARES = 6
# Vectors of the width: the steps that L-BFGS remembers, and the terms of the present one.
_VECTORS = 48
# The block of rows in hand, in its several forms.
_BLOCK_BYTES = 2**26


def is_wide(width: int, has_basis: bool) -> bool:
    """Returns whether only the diagonal of a pair's Hessian is estimated."""
    return not has_basis and width > _WIDEST_LINEAR


def bytes_needed(rows: int, width: int, has_basis: bool) -> int:
    """Returns the least that a fit needs, if its widest pair has `width` weights."""
    squares = 0 if is_wide(width, has_basis) else _SQUARES * width**2
    return _ROW_BYTES * rows + 8 * (squares + _VECTORS * width) + _BLOCK_BYTES


def spare_bytes(budget: int, rows: int, width: int, has_basis: bool) -> int:
    """Returns the rest of the budget, less an eighth for the allocator."""
    return (budget - bytes_needed(rows, width, has_basis)) * 7 // 8


def small_pair_bytes(rows: np.ndarray, widths: np.ndarray, columns: int) -> np.ndarray:
    """Returns what each pair takes while a core holds its rows of X and its whole factor."""
    per_row = _ROW_BYTES + 8 * (columns + widths)
    return rows * per_row + 8 * (_SQUARES * widths**2 + _VECTORS * widths)
