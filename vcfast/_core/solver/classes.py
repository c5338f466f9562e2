"""Rows that are sorted by class, and the pairs of their classes."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..native import upload


class Classes(NamedTuple):
    """`Classes` of csrc/common/program.h. Both fields are on the data's device."""

    starts: Tensor
    """For a stack of stored problems, it may have a row for each."""
    n_classes: Tensor

    @classmethod
    def of_sizes(cls, sizes: list[int], device: torch.device) -> "Classes":
        both = upload(np.array([0, *accumulate(sizes), len(sizes)]), device)
        return cls(both[:-1], both[-1])

    @property
    def capacity(self) -> int:
        """The number of classes, with any padding. `n_classes` is the true count."""
        return self.starts.shape[-1] - 1

    def sizes(self) -> list[int]:
        return self.starts.diff().tolist()

    def of_rows(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff())

    def pair_indices(self, own_class: Tensor | None = None) -> Tensor:
        """Returns the pair that each weight belongs to, or 0 for a row against its own class."""
        classes = torch.arange(self.capacity, device=self.starts.device)
        return (
            pair_index(classes[:, None], classes)
            .fill_diagonal_(0)
            .index_select(1, self.of_rows() if own_class is None else own_class)
        )


def pair_index(a: Tensor, b: Tensor) -> Tensor:
    """Returns the index of the pair of two classes, in either order."""
    second = torch.maximum(a, b)
    return second * (second - 1) // 2 + torch.minimum(a, b)


def pairs_of(n_classes: int, device: torch.device | None = None) -> tuple[Tensor, Tensor]:
    """Returns the first and the second class of each pair: (0, 1), (0, 2), (1, 2), (0, 3)..."""
    second, first = torch.tril_indices(n_classes, n_classes, -1, device=device)
    return first, second
