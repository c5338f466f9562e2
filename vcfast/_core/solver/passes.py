"""Passes over the rows of one large pair, in blocks, on a device or on workers.

The native solver calls these methods through `PythonPasses` (csrc/cpu/primal_passes.h). Each takes
and returns float64 vectors on the host.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..matrix import Block, Factor, RowSource, SpreadRows, upload

# Rows that cross their margin are computed anew, while a pass may find its blocks in the cache. So
# another pass is cheaper once more than this share of the rows cross.
_MOST_CROSSING_SHARE = 0.2
# Rows for the Hessian come in blocks of this many, enough for a matrix product at full speed.
_PRODUCT_ROWS = 2048


class _Pass(NamedTuple):
    coefficients: Tensor
    """The weights, and then the intercept."""
    slacks: Tensor
    """[rows]: 1 less the margin, which is negative for a row beyond it."""
    class_sums: Tensor
    """[2, width]: each class's sum of cost × max(slack, 0) × φ."""


class _BlockCache:
    """Keeps the first blocks that fit, since every pass takes them in the same order. Each worker
    has a copy, which may fill all of `free_bytes`."""

    def __init__(self, factor: Factor, free_bytes: int) -> None:
        self.factor, self.free_bytes, self.kept = factor, free_bytes, dict[int, Block]()

    def blocks(self, rows: RowSource, start: int) -> Iterator[tuple[slice, Block]]:
        """Yields the blocks of the shard whose first row has the position `start`."""
        size = self.factor.rows_per_block(rows)
        for at in range(0, len(rows), size):
            block = self.kept.get(start + at)
            if block is None:
                block = self.factor.block(rows[at : at + size])
                if block.nbytes <= self.free_bytes:
                    self.kept[start + at] = block
                    self.free_bytes -= block.nbytes
            yield slice(at, at + size), block


@torch.inference_mode()
def _pass_over_shard(
    cache: _BlockCache, rows: RowSource, start: int, costs: Tensor, coefficients: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the slacks and the class sum of a shard, whose rows should score 1 or more."""
    costs, coefficients = upload(costs, rows.device), upload(coefficients, rows.device)
    weights, target = coefficients[:-1], 1 - coefficients[-1]
    slacks, class_sum = torch.empty_like(costs), torch.zeros_like(weights)
    for part, block in cache.blocks(rows, start):
        own = torch.sub(target, block.times(weights), out=slacks[part])
        class_sum += block.weighted_sum(own.relu().mul_(costs[part]))
    on_host = torch.cat([slacks, class_sum]).cpu()  # one wait for a GPU, in place of two
    return on_host[: len(costs)], on_host[len(costs) :]


class Passes:
    def __init__(
        self,
        spread: SpreadRows,
        pair: tuple[int, int],
        factor: Factor,
        cache_bytes: int,
        on_gap: Callable[[float], None],
    ) -> None:
        first, second = (spread.of_class[own] for own in pair)
        self.positions, self.first_rows = np.r_[first, second], first.stop - first.start
        self.n_rows, self.width = len(self.positions), len(factor)
        self._rows, self._workers = spread.rows[self.positions], spread.workers
        self._factor, self._on_gap = factor, on_gap
        self._shards = [(side, shard) for side in (0, 1) for shard in spread.shards[pair[side]]]
        self._cache = self._workers.place(_BlockCache(factor, cache_bytes))

    def basis_gram(self) -> Tensor:
        return self._factor.basis_gram().flatten()

    def report(self, relative_gap: Tensor) -> None:
        self._on_gap(float(relative_gap))

    def set_costs(self, costs: Tensor) -> None:
        """Sets the costs of the pair's rows, and starts a new solve."""
        sizes = [shard.positions.stop - shard.positions.start for _, shard in self._shards]
        self._costs = costs
        self._shard_costs = [self._workers.place(own.clone()) for own in costs.split(sizes)]
        self._present: _Pass | None = None

    def probe(self, coefficients: Tensor) -> Tensor:
        """Returns every row's slack under the coefficients."""
        self._probed = self._pass(coefficients)
        return self._probed.slacks

    def move(self, length: Tensor) -> Tensor:
        """Moves by `length` times the way to the last probe, and returns the class sums there."""
        start, end = self._present, self._probed
        self._present = end if start is None else self._between(start, end, float(length))
        return self._present.class_sums.flatten()

    def products(self, row_weights: Tensor) -> Tensor:
        """Returns [width + 1, width]: the weighted sum of φφ', and below it that of φ."""
        moments = row_weights.new_zeros(self.width + 1, self.width, device=self._rows.device)
        for sign in (1, -1):  # products are taken of rows times the square root of their weight
            rows = np.flatnonzero(sign * row_weights > 0)
            for block, own in self._blocks(rows, row_weights[rows].abs(), _PRODUCT_ROWS):
                moments[:-1].add_(block.weighted_products(own), alpha=sign)
                moments[-1].add_(block.weighted_sum(own), alpha=sign)
        return moments.cpu().flatten()

    def squares(self, row_weights: Tensor) -> Tensor:
        """Returns [2, width]: the weighted sum of φ's squared entries, and below it that of φ."""
        moments = row_weights.new_zeros(2, self.width, device=self._rows.device)
        rows = np.flatnonzero(row_weights > 0)
        for block, own in self._blocks(rows, row_weights[rows]):
            moments[0] += block.weighted_squares(own)
            moments[1] += block.weighted_sum(own)
        return moments.cpu().flatten()

    def _blocks(
        self, rows: np.ndarray, weights: Tensor, size: int | None = None
    ) -> Iterator[tuple[Block, Tensor]]:
        """Computes the listed rows in blocks, and yields each with its share of their weights."""
        size = size or self._factor.rows_per_block(self._rows)
        for at in range(0, len(rows), size):
            block = self._factor.block(self._rows[rows[at : at + size]])
            yield block, upload(weights[at : at + size], self._rows.device)

    def _pass(self, coefficients: Tensor) -> _Pass:
        signed = coefficients, -coefficients
        calls = [
            (self._cache, shard.rows, shard.positions.start, costs, signed[side])
            for (side, shard), costs in zip(self._shards, self._shard_costs, strict=True)
        ]
        slacks, shard_sums = zip(*self._workers.map(_pass_over_shard, calls), strict=True)
        class_sums = coefficients.new_zeros(2, self.width)
        for (side, _), shard_sum in zip(self._shards, shard_sums, strict=True):
            class_sums[side] += shard_sum
        return _Pass(coefficients, torch.cat(slacks), class_sums)

    def _between(self, start: _Pass, end: _Pass, length: float) -> _Pass:
        """Returns the pass on the line through two others. Its sums are linear along that line, but
        for the rows that cross their margin, so only those are read."""
        point = _Pass(*(a.lerp(b, length) for a, b in zip(start, end, strict=True)))
        was_active = start.slacks > 0
        crosses = (was_active != (end.slacks > 0)) | (was_active != (point.slacks > 0))
        rows = np.flatnonzero(crosses & (self._costs > 0))
        if len(rows) > _MOST_CROSSING_SHARE * len(self._rows) / self._workers.count:
            return self._pass(point.coefficients)
        for side, own_rows in enumerate(np.split(rows, [rows.searchsorted(self.first_rows)])):
            before, after, actual = (each.slacks[own_rows].relu() for each in (start, end, point))
            errors = (actual - before.lerp(after, length)) * self._costs[own_rows]
            for block, own in self._blocks(own_rows, errors):
                point.class_sums[side] += block.weighted_sum(own).cpu()
        return point
