"""4R²/D² as an operator, so that its backward pass can say when it has nothing to give."""

import math
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .library import define


class _Ratio(NamedTuple):
    value: Tensor


class _Apart(NamedTuple):
    mask: Tensor


def _ratio(values: Tensor) -> _Ratio:
    """`values` is [..., 2], with D² and then R²."""
    distance_sq, radius_sq = values.unbind(-1)
    return _Ratio(
        (4 * radius_sq / distance_sq).masked_fill_(distance_sq == 0, math.inf).contiguous()
    )


def _apart(distance_sq: Tensor, upstream: Tensor) -> _Apart:
    """`upstream` keeps torch.compile from moving this into the forward pass."""
    mask = (distance_sq > 0).contiguous()
    if not mask.all():
        warnings.warn(
            "the hulls of the two classes overlap, so the ratio is infinite and its gradient is "
            "zero; to train on it, pass a positive ridge to radius_margin",
            stacklevel=2,
        )
    return _Apart(mask)


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    distance_sq, radius_sq = saved.values.unbind(-1)
    is_apart = _warn_unless_apart(distance_sq, upstream).mask
    divisor = distance_sq.where(is_apart, 1)
    slope = 4 * upstream.where(is_apart, 0) / divisor
    return {"values": torch.stack([-slope * radius_sq / divisor, slope], -1)}


_warn_unless_apart = define(
    "ratio_backward",
    _apart,
    lambda given: _Apart(given.distance_sq.new_empty(given.distance_sq.shape, dtype=torch.bool)),
    waits=True,
)
ratio = define(
    "ratio",
    _ratio,
    lambda given: _Ratio(given.values.new_empty(given.values.shape[:-1])),
    _backward,
    waits=False,
)
