"""Margins on stored matrices, and what Vapnik and Chapelle's spans make of them."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import native
from ..native import Program
from .problem import Problem
from .solution import Solution


class Margins(NamedTuple):
    """The first two are laid out as the weights. csrc/common/margins.h explains them."""

    margins: Tensor
    shifts: Tensor | None
    supports: Tensor
    """[candidates, pairs]: how many rows have weight."""


def supports_of(weights: Tensor, pair_indices: Tensor) -> Tensor:
    """Returns how many support vectors each candidate has in its largest pair."""
    k, in_support = weights.shape[1], weights.sign().flatten(1)
    by_pair = weights.new_zeros(len(weights), k * (k - 1) // 2)
    return (
        by_pair.scatter_add_(1, pair_indices.view(1, -1).expand_as(in_support), in_support)
        .amax(1)
        .long()
    )


def spans_sq(
    problem: Problem, hulls: Solution, most_support: int, wanted: Tensor | None = None
) -> Tensor:
    """Returns each support vector's squared distance to the affine hull of its pair's others.

    The result is laid out as the weights. It is 0 for other rows, and in pairs with more support.
    Rows that are not `wanted` may get 0 too.
    """
    batch, out = problem.batch(Program.HULLS, hulls), torch.zeros_like(hulls.weights)
    options = {"most_support": most_support, "wanted": wanted}
    native.run("Span", batch.matrices, batch=batch, out=out, **options)
    return out


def margins_of(
    problem: Problem,
    hulls: Solution,
    spans_sq: Tensor | None = None,
    wanted: Tensor | None = None,
    left_out_shares: Tensor | None = None,
) -> Margins:
    """Returns each row's margin against every class. With spans, each `wanted` row gets its
    leave-one-out margin."""
    found = Margins(
        torch.zeros_like(hulls.weights),
        None if spans_sq is None else torch.zeros_like(spans_sq),
        torch.empty_like(hulls.values, dtype=torch.int64),
    )
    native.run(
        "Margins",
        problem.stack.matrices,
        batch=problem.batch(Program.HULLS, hulls),
        offsets=hulls.offsets,
        spans_sq=spans_sq,
        wanted=wanted,
        left_out_shares=left_out_shares,
        **found._asdict(),
    )
    return found
