"""The classifiers that solved hulls define: one hyperplane for each pair of classes."""

from typing import NamedTuple

from torch import Tensor

from .solution import Solution


class Hyperplanes(NamedTuple):
    """A pair's score is 1 on its first class's margin, and -1 on the second's."""

    multipliers: Tensor
    """[candidates, classes, rows], laid out as the weights."""
    offsets: Tensor
    """[candidates, pairs]: the constants, for the kernel's relative form."""

    @classmethod
    def of(cls, hulls: Solution, pair_indices: Tensor) -> "Hyperplanes":
        """Returns the hyperplanes that bisect solved hulls.

        `pair_indices` is from `Classes.pair_indices`. Hulls that touch give no finite result.

        A pair with an empty side has an infinite D², and its score is the constant -offset.
        """
        scales = 2 / hulls.values
        by_weight = scales.gather(1, pair_indices.view(1, -1).expand(len(scales), -1))
        # Each pair's score is zero midway between its two nearest points.
        return cls(
            hulls.weights * by_weight.view_as(hulls.weights),
            (hulls.offsets * scales / -2).where(~hulls.values.isinf(), -hulls.offsets),
        )
