"""Reads class probabilities as a mix of two labellings, which is what mixup and CutMix make."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import native
from ..library import define

NO_CLASS = -1
# Probabilities in bfloat16 add up to 1 within this.
_SUM_TOLERANCE = 0.02
# A second class with less than this share of a row is round-off.
_LEAST_SHARE = 1e-3
_NOT_PROBABILITIES = (
    "float labels must be class probabilities, which are at least 0 and add up to 1 for each row. "
    "Multi-hot labels are not: give a row one class, or add up a loss for each column, as "
    "sum(loss(embeddings, column.long()) for column in labels.unbind(-1))"
)


class Labellings(NamedTuple):
    first: Tensor
    """Each row's likeliest class."""
    second: Tensor
    """Its other class, or its only one. If no row has two, all are `NO_CLASS`."""
    second_share: Tensor
    """The mean share of the second class, among the rows that have one."""


def _labellings(probabilities: Tensor) -> Labellings:
    """A row of zeros has no class. Label smoothing is the least probability of all other rows."""
    sums = probabilities.sum(1)
    is_valid = (
        (probabilities >= 0).all(1) & ((sums == 0) | ((sums - 1).abs() <= _SUM_TOLERANCE))
    ).all()
    if native.is_gpu(probabilities.device):
        torch._assert_async(is_valid, _NOT_PROBABILITIES)
    elif not is_valid:
        raise ValueError(_NOT_PROBABILITIES)
    least = torch.where(sums > 0, probabilities.amin(1), 1)
    smoothing = torch.cat([least, least.new_ones(1)]).min()
    shares, classes = probabilities.topk(2)
    first, second = (shares - smoothing).clamp_min(0).unbind(1)
    is_mixed = second > _LEAST_SHARE * first
    second_share = torch.where(
        is_mixed, second / (first + second), 0
    ).sum() / is_mixed.sum().clamp_min(1)
    likeliest = torch.where(first > 0, classes[:, 0], NO_CLASS)
    other = torch.where(is_mixed.any(), torch.where(is_mixed, classes[:, 1], likeliest), NO_CLASS)
    return Labellings(likeliest, other, second_share)


def _fake(inputs: Any) -> Labellings:
    given = inputs.probabilities
    first, second = (given.new_empty(given.shape[0], dtype=torch.int64) for _ in range(2))
    return Labellings(first, second, given.new_empty(()))


labellings = define("labellings", _labellings, _fake, waits=False, is_batched=False)
