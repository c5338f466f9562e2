"""Turns the scores of all pairs of classes, held as [pairs, rows], into decisions."""

from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from ..._core.matrix import RowSums, upload
from ..._core.solver import pairs_of
from ..data.rows import SCORES_PER_BLOCK

_STRIP_ROWS, _LEAST_ROWS = 64, 4  # which fill the vector lanes


class Pairs:
    def __init__(self, n_classes: int, device: torch.device) -> None:
        self.n_classes = n_classes
        self.first, self.second = pairs_of(n_classes, device)

    def __len__(self) -> int:
        return self.first.shape[0]

    def rows_per_block(self, other_numbers: int = 0) -> int:
        """`other_numbers` is what a row needs beside its scores."""
        rows = SCORES_PER_BLOCK // (self.n_classes**2 + other_numbers)
        return rows - rows % _STRIP_ROWS or max(rows, _LEAST_ROWS)

    @cached_property
    def _by_class(self) -> RowSums:
        slots = torch.arange(len(self), device=self.first.device)
        ones = torch.ones_like(slots, dtype=torch.float64)
        classes, signs = torch.cat([self.first, self.second]), torch.cat([ones, -ones])
        return RowSums.of_terms(classes, slots.repeat(2), signs, self.n_classes)

    def decisions(self, scores: Tensor) -> np.ndarray:
        """Returns the score for the second of two classes, or else each class's votes, plus a
        fraction that breaks ties."""
        if self.n_classes == 2:
            return -scores.cpu().numpy()[0]
        by_class = self._by_class.of(torch.cat([scores.sign(), scores], 1)).cpu().numpy()
        lead, total = by_class.T.reshape(2, -1, self.n_classes)
        return (lead + (self.n_classes - 1)) / 2 + total / (3 * (np.abs(total) + 1))

    def margins(self, scores: Tensor, codes: np.ndarray) -> np.ndarray:
        """Returns [c, row]: the score for a row's own class against class c."""
        slots = (self._places[codes].T - 1) % len(self)
        signs = np.sign(np.arange(self.n_classes)[:, None] - codes)
        return np.where(signs, signs * np.take_along_axis(scores.cpu().numpy(), slots, 0), 0)

    def with_margins(self, scores: Tensor, codes: np.ndarray, margins: np.ndarray) -> Tensor:
        """Returns the scores with those of each row's own class replaced."""
        signed = self._signed(scores)
        np.put_along_axis(signed, self._places[codes].T, margins, 0)
        np.put_along_axis(signed, self._places[:, codes], -margins, 0)
        return upload(signed[1 : len(self) + 1], scores.device)

    def _signed(self, scores: Tensor) -> np.ndarray:
        on_host = scores.cpu().numpy()
        return np.concatenate([np.zeros_like(on_host[:1]), on_host, -on_host])

    @cached_property
    def _places(self) -> np.ndarray:
        """[a, b] is where the score for a against b stands among a zero, the scores and their
        negatives."""
        places, slots = np.zeros((self.n_classes,) * 2, int), 1 + np.arange(len(self))
        first, second = self.first.cpu().numpy(), self.second.cpu().numpy()
        places[first, second], places[second, first] = slots, slots + len(self)
        return places

    def table(self, scores: Tensor) -> np.ndarray:
        """Returns [a, b, row]: the score for class a against class b."""
        return self._signed(scores).take(self._places, 0)


pairs_among = lru_cache(maxsize=4)(Pairs)


def winners(decisions: np.ndarray) -> np.ndarray:
    return decisions.argmax(1) if decisions.ndim == 2 else (decisions > 0).astype(int)
