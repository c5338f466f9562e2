"""Vapnik and Chapelle's span: a support vector's distance to the affine hull of the others."""

from dataclasses import replace

import torch
from torch import Tensor

from .. import _native
from .._native import Batch
from .._solving.stored import pairs_of

_MULTIPLY_ADDS_PER_CALL = 20_000_000_000  # bounds the wait for a Ctrl-C
_ENTRIES_PER_FACTORING = 2**25  # bounds the memory of the batched factors


def spans_sq(solved: Batch) -> Tensor:
    """Laid out as the weights, and 0 where a row has none."""
    if not _native.reads_are_free(solved.weights.device):
        return by_torch(solved)
    assert solved.matrix_of is not None
    rows = solved.weights.shape[2]
    step = max(3 * _MULTIPLY_ADDS_PER_CALL // rows**3, torch.get_num_threads())
    fields = (field.split(step) for field in (solved.weights, solved.ridges, solved.matrix_of))
    parts = (
        replace(solved, weights=weights, ridges=ridges, matrix_of=matrix_of)
        for weights, ridges, matrix_of in zip(*fields, strict=True)
    )
    return torch.cat([_native.span(part) for part in parts])


def by_torch(solved: Batch) -> Tensor:
    """As csrc/cpu/span.cpp, with all candidates and pairs padded into shared launches."""
    weights, device = solved.weights, solved.weights.device
    candidates, k, n = weights.shape
    assert solved.matrix_of is not None
    own_class = torch.repeat_interleave(solved.classes.starts.diff())
    first, second = (side.repeat(candidates) for side in pairs_of(k, device))
    candidate = torch.arange(candidates, device=device).repeat_interleave(k * (k - 1) // 2)
    counts = weights.new_zeros(candidates, k, k).index_add_(2, own_class, (weights > 0).double())
    most = int((counts + counts.mT).max())

    out = torch.zeros_like(weights)
    if most == 0:
        return out
    step = max(_ENTRIES_PER_FACTORING // max(most * most, n), 1)
    for c, a, b in zip(*(part.split(step) for part in (candidate, first, second)), strict=True):
        in_a, in_b = own_class == a[:, None], own_class == b[:, None]
        in_support = (weights[c, b] > 0) & in_a | (weights[c, a] > 0) & in_b
        rows = in_support.argsort(dim=1, descending=True, stable=True)[:, :most]
        used, c = in_support.gather(1, rows), c[:, None].expand_as(rows)
        matrices = solved.matrices[solved.matrix_of[c][:, :, None], rows[:, :, None], rows[:, None]]
        matrices.diagonal(dim1=1, dim2=2).add_(solved.ridges[c, rows])
        against = torch.where(in_a.gather(1, rows), b[:, None], a[:, None])
        out[c[used], against[used], rows[used]] = _padded_spans_sq(matrices.double(), used)[used]
    return out


def _padded_spans_sq(matrices: Tensor, used: Tensor) -> Tensor:
    """Rows are measured from each problem's first, and padding becomes rows of the identity."""
    to_origin, used = matrices[:, 1:, :1], used[:, 1:]
    differences = matrices[:, 1:, 1:] - to_origin - to_origin.mT + matrices[:, :1, :1]
    differences *= used[:, :, None] & used[:, None]
    # Without a ridge a row may lie in the others' affine hull, and its pivot is then round-off.
    differences.diagonal(dim1=1, dim2=2).mul_(1 + 1e-12).add_(~used)
    factors, failed = torch.linalg.cholesky_ex(differences)
    identity = torch.eye(used.shape[1], dtype=factors.dtype, device=factors.device)
    inverses = torch.linalg.solve_triangular(factors, identity, upper=False)
    of_origin = (inverses * used[:, None]).sum(2).square().sum(1, keepdim=True)
    spans = 1 / torch.cat([of_origin, inverses.square().sum(1)], 1)
    return spans.masked_fill(failed[:, None] > 0, torch.nan)
