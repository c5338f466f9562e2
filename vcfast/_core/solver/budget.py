"""What a fit in the primal needs of the budget, and what is left of that for kernel values."""

from .curvature import WIDEST_LINEAR
from .settings import Solver

_ROW_BYTES = 160  # labels, weights, positions, costs and a few passes' shortfalls
_SQUARES = 6  # the regulariser, the scatter and the Hessian, with their factors and terms
_VECTORS = 48  # the remembered steps, and the present one's terms
_BLOCK_BYTES = 2**26  # the block in hand, in its several forms


def bytes_needed(rows: int, width: int, has_basis: bool) -> int:
    """`width` is that of the widest pair's factor."""
    squares = _SQUARES * width**2 if has_basis or width <= WIDEST_LINEAR else 0
    return _ROW_BYTES * rows + 8 * (squares + _VECTORS * width) + _BLOCK_BYTES


def room_for_blocks(solver: Solver, rows: int, width: int, has_basis: bool) -> int:
    """An eighth is left to the allocator."""
    return (solver._budget - bytes_needed(rows, width, has_basis)) * 7 // 8
