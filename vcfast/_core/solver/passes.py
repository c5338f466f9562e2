"""A pass over one pair's rows: their margins under a classifier, and what those add up to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..matrix import Block, Factor, RowSource, SpreadRows, upload

_MOST_CROSSING_SHARE = 0.2  # their blocks are computed, where those of a pass may be kept


class Sums(NamedTuple):
    """A row's multiplier is its cost times how far its margin falls short of 1."""

    shortfalls: Tensor
    """[rows], negative beyond the margin."""
    pulls: Tensor
    """[2, width]: each side's rows of Φ, times their multipliers."""
    totals: Tensor
    """[2]: of each side's multipliers."""
    losses: Tensor
    """[2]: of the multipliers times the shortfalls."""


class _Blocks:
    """Keeps the first blocks that come, since every pass takes them in the same order. Each worker
    has a copy, with the whole room."""

    def __init__(self, factor: Factor, room: int) -> None:
        self.factor, self.room, self.kept = factor, room, dict[int, Block]()

    def of(self, rows: RowSource, start: int) -> Iterator[tuple[slice, Block]]:
        size = self.factor.rows_a_block(rows)
        for at in range(0, len(rows), size):
            block = self.kept.get(start + at)
            if block is None:
                block = self.factor.block(rows[at : at + size])
                if block.nbytes <= self.room:
                    self.kept[start + at], self.room = block, self.room - block.nbytes
            yield slice(at, at + size), block


@torch.inference_mode()
def _pass_over_shard(
    blocks: _Blocks, rows: RowSource, start: int, costs: Tensor, place: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the shortfalls and the pull."""
    costs, place = upload(costs, rows.device), upload(place, rows.device)
    weights, rest = place[:-1], 1 - place[-1]
    shortfalls, pull = torch.empty_like(costs), torch.zeros_like(weights)
    for part, block in blocks.of(rows, start):
        short = torch.sub(rest, block.times(weights), out=shortfalls[part])
        pull += block.weighted_sum(short.relu().mul_(costs[part]))
    on_host = torch.cat([shortfalls, pull]).cpu()  # in one wait
    return on_host[: len(costs)], on_host[len(costs) :]


class Passes:
    def __init__(
        self, spread: SpreadRows, pair: tuple[int, int], factor: Factor, room: int
    ) -> None:
        self.factor, self.workers = factor, spread.workers
        self._sides = [spread.shards[own] for own in pair]
        self._blocks = self.workers.place(_Blocks(factor, room))
        first, second = (spread.of_class[own] for own in pair)
        self.positions, self._first_size = np.r_[first, second], first.stop - first.start
        self.rows = spread.rows[self.positions]

    def set_costs(self, costs: Tensor) -> None:
        """`costs` are those of the pair's rows."""
        sizes = [s.positions.stop - s.positions.start for side in self._sides for s in side]
        self.costs, self._placed = (
            costs,
            [self.workers.place(c.clone()) for c in costs.split(sizes)],
        )

    def at(self, place: Tensor) -> Sums:
        """`place` is the weights followed by the constant."""
        first, second = self._sides
        signed = [(shard, place) for shard in first] + [(shard, -place) for shard in second]
        calls = [
            (self._blocks, shard.rows, shard.positions.start, costs, own)
            for (shard, own), costs in zip(signed, self._placed, strict=True)
        ]
        shortfalls, pulls = zip(*self.workers.map(_pass_over_shard, calls), strict=True)
        by_side = torch.stack(
            [side.sum(0) for side in torch.stack(pulls).tensor_split([len(first)])]
        )
        return self._sums(torch.cat(shortfalls), by_side)

    def between(self, start: Sums, end: Sums, length: float) -> Sums | None:
        """Returns the sums on the line through two passes, unless a third would be cheaper.

        They are linear along it, but for the rows that cross their margin.
        """
        shortfalls = start.shortfalls.lerp(end.shortfalls, length)
        was_short = start.shortfalls > 0
        crosses = (was_short != (end.shortfalls > 0)) | (was_short != (shortfalls > 0))
        crossing = (crosses & (self.costs > 0)).nonzero()[:, 0]
        if len(crossing) > _MOST_CROSSING_SHARE * len(shortfalls) / self.workers.count:
            return None
        assumed = start.shortfalls[crossing].relu().lerp(end.shortfalls[crossing].relu(), length)
        missing = (shortfalls[crossing].relu() - assumed) * self.costs[crossing]
        pulls, size = start.pulls.lerp(end.pulls, length), self.factor.rows_a_block(self.rows)
        for at in range(0, len(crossing), size):
            rows = crossing[at : at + size]
            block, is_second = self.factor.block(self.rows[rows.numpy()]), rows >= self._first_size
            sides = missing[at : at + size] * torch.stack([~is_second, is_second])
            pulls += torch.stack([*map(block.weighted_sum, upload(sides, self.rows.device))]).cpu()
        return self._sums(shortfalls, pulls)

    def by_side(self, by_row: Tensor) -> tuple[Tensor, ...]:
        return by_row.tensor_split([self._first_size])

    def _sums(self, shortfalls: Tensor, pulls: Tensor) -> Sums:
        multipliers = shortfalls.relu().mul_(self.costs)
        totals, losses = (
            torch.stack([side.sum() for side in self.by_side(terms)])
            for terms in (multipliers, multipliers * shortfalls)
        )
        return Sums(shortfalls, self.factor.constrained(pulls), totals, losses)
