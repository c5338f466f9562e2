"""The classifiers that solved hulls define: one hyperplane for each pair of classes."""

from typing import NamedTuple

from torch import Tensor

from ..matrix import RowSums
from .classes import slot_of
from .solution import Solution


class Hyperplanes(NamedTuple):
    """A pair's score is 1 on its first class's margin, and -1 on the second's."""

    multipliers: Tensor
    """[candidates, classes, rows], laid out as the weights."""
    offsets: Tensor
    """[candidates, pairs]: the constants, for the kernel's relative form."""

    @classmethod
    def of(cls, hulls: Solution, slots: Tensor) -> "Hyperplanes":
        """`slots` is from `Classes.slots_of_weights`. Hulls that touch give no finite result.

        A pair with an empty side has an infinite D², and its score is the constant -offset.
        """
        scales = 2 / hulls.values
        by_weight = scales.gather(1, slots.view(1, -1).expand(len(scales), -1))
        # Each pair's score is zero midway between its two nearest points.
        return cls(
            hulls.weights * by_weight.view_as(hulls.weights),
            (hulls.offsets * scales / -2).where(~hulls.values.isinf(), -hulls.offsets),
        )


def pair_sums(multipliers: Tensor, own_class: Tensor, matrix_of: Tensor | None = None) -> RowSums:
    """Returns the sums of kernel values that give each candidate's score in each pair, but for its
    offset. Their rows are those of a stack of matrices."""
    at = candidates, rivals, rows = multipliers.nonzero(as_tuple=True)
    (count, k, n), own = multipliers.shape, own_class[rows]
    signed, pairs = multipliers[at] * (rivals - own).sign(), k * (k - 1) // 2
    rows = rows if matrix_of is None else rows + n * matrix_of[candidates]
    return RowSums.of_terms(slot_of(own, rivals) + pairs * candidates, rows, signed, count * pairs)
