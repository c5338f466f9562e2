"""Splits the pairs of many classes into groups, each of which is a problem of its own."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..matrix import FeatureMatrix
from ..native import Program, new_matrix, upload
from .classes import Classes, pair_index, pairs_of
from .routes import Route
from .solution import Solution
from .stored import MatrixStack

if TYPE_CHECKING:
    from .problem import Problem

# The CPU solves all pairs of smaller classes in vector lanes, whether they are wanted or not.
_LEAST_CLASS_ROWS = 81


class Group(NamedTuple):
    problem: "Problem"
    is_wanted: Tensor
    """Marks the pairs that are this group's to solve."""
    pairs: Tensor
    """The index in the whole problem of each of the group's pairs."""
    weights_at: tuple[Tensor, Tensor]
    """The index in the whole problem's weights of the group's weights."""
    unneeded: Tensor | None
    """As in `Gram`: the entries that no wanted pair has."""


def class_groups(
    sizes: list[int], route_of: Callable[[int, int], Route]
) -> Iterator[tuple[range, range]]:
    """Covers each pair of classes once, by groups that are one pair or can be stored.

    A group is the pairs within one range of classes, given twice, or those between two ranges.
    Ranges are halved only as far as needed, so the work grows gradually as the budget shrinks.
    """
    starts = [0, *accumulate(sizes)]

    def rows(classes: range) -> int:
        return starts[classes.stop] - starts[classes.start]

    def halves(classes: range) -> tuple[range, range]:
        return classes[: len(classes) // 2], classes[len(classes) // 2 :]

    waiting = [(range(len(sizes)),) * 2]
    while waiting:
        first, second = waiting.pop()
        members = {first, second}
        n_classes = sum(map(len, members))
        if n_classes <= 2 or route_of(sum(map(rows, members)), n_classes) is Route.STORED:
            if n_classes > 1:
                yield first, second
        elif first == second:
            low, high = halves(first)
            waiting += [(low, low), (high, high), (low, high)]
        elif len(second) == 1 or (len(first) > 1 and rows(first) > rows(second)):
            waiting += [(half, second) for half in halves(first)]
        else:
            waiting += [(first, half) for half in halves(second)]


def groups_of(problem: "Problem") -> Iterator[Group]:
    sizes, starts = problem.classes.sizes(), problem.classes.starts.tolist()
    device = problem.ridges.device
    for low, high in class_groups(sizes, problem.route_of):
        ranges = [low] if low == high else [low, high]
        members = [c for classes in ranges for c in classes]
        rows = torch.cat(
            [torch.arange(starts[r.start], starts[r.stop], device=device) for r in ranges]
        )
        classes = Classes.of_sizes([sizes[c] for c in members], device)
        matrix, ridges = problem.single_matrix[rows], problem.ridges[:, rows]
        numbers = rows.new_tensor(members)
        first, second = (numbers[side] for side in pairs_of(len(members), device))
        yield Group(
            replace(problem, matrix=matrix, classes=classes, ridges=ridges),
            is_wanted=(first < low.stop) & (second >= high.start),
            pairs=pair_index(first, second),
            weights_at=(numbers[:, None], rows),
            unneeded=_within_ranges([sizes[r.start : r.stop] for r in ranges], device),
        )


def _within_ranges(sizes: list[list[int]], device: torch.device) -> Tensor | None:
    """Returns [rows, 2]: for each row, the start and the end of the rows whose entries with it no
    wanted pair reads. Returns None for a single range, or if a class is small."""
    if len(sizes) == 1 or min(both := sizes[0] + sizes[1]) < _LEAST_CLASS_ROWS:
        return None
    begins = np.repeat([0, sum(sizes[0])], [*map(len, sizes)])
    return upload(np.c_[begins, np.cumsum(both) - both].repeat(both, 0), device)


def solve_by_groups(problem: "Problem") -> Solution:
    whole = Solution.blank(Program.HULLS, problem.classes.capacity, problem.ridges, reports=True)
    done, buffer = 0, None
    for part, is_wanted, pairs, weights_at, unneeded in groups_of(problem):
        done += int(is_wanted.sum())
        problem.on_progress(f"pair {done} of {whole.values.numel()}")
        matrix = part.matrix
        if isinstance(matrix, FeatureMatrix) and part.is_stored_as_it_is(Program.HULLS):
            # Fresh pages cost more than filling them, so the groups share one buffer.
            if buffer is None or len(buffer) < len(matrix) ** 2:
                buffer = None  # frees the old one first
                buffer = new_matrix(matrix, len(matrix), len(matrix)).flatten()
            out = buffer[: len(matrix) ** 2].view(len(matrix), -1)
            part.matrix = MatrixStack(matrix.block(out, unneeded)[None])
        else:
            buffer = None
        solved = part.solve(Program.HULLS, is_wanted=is_wanted)
        for name in ("values", "gaps", "offsets", "n_iter", "status"):
            found = getattr(solved, name).to(pairs.device)
            getattr(whole, name)[0, pairs[is_wanted]] = found[0, is_wanted]
        is_new, before = is_wanted[part.classes.pair_indices()], whole.weights[0][weights_at]
        whole.weights[0][weights_at] = solved.weights[0].where(is_new, before)
    return whole._replace(status=whole.status.cpu())
