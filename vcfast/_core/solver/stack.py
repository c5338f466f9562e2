"""Independent problems of one size, with rows, labels and a gamma of their own."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..inputs import require_classes, require_ridges
from ..matrix import KernelSpec, kernel_matrix, relative_stack, upload
from .classes import Classes
from .problem import Problem
from .routes import problems_at_once
from .settings import Solver
from .stored import MatrixStack


class SortedStack:
    """Sorts each problem's rows by class, as the solver wants them. Without labels there is one."""

    def __init__(
        self, kernel: KernelSpec, x: Tensor, ridges: Tensor, labels: Tensor | None, n_classes: int
    ) -> None:
        self.kernel, self.x, self.order = kernel, x.contiguous(), None
        is_left_out = require_ridges(ridges)
        if labels is None:
            self.codes = np.zeros(ridges.shape, np.int64)
            starts = np.full((len(x), 2), (0, x.shape[1]))
        else:
            self.codes, order, starts = require_classes(labels, n_classes, is_left_out)
            if (order[:, 1:] < order[:, :-1]).any():  # sorted rows need no copy
                self.order = upload(order, x.device)
        both = upload(np.append(starts, starts.shape[1] - 1), x.device)
        self.classes = Classes(both[:-1].view(starts.shape), both[-1])
        self.ridges = ridges.contiguous() if self.order is None else ridges.gather(1, self.order)

    def sorted(self, tables: Tensor) -> Tensor:
        """Takes [problems, tables, rows] from the rows' given order to the solver's."""
        if self.order is None:
            return tables.contiguous()
        return tables.gather(2, self.order.unsqueeze(1).expand(tables.shape))

    def unsorted(self, tables: Tensor) -> Tensor:
        if self.order is None:
            return tables.contiguous()
        positions = self.order.unsqueeze(1).expand(tables.shape)
        return tables.new_empty(tables.shape).scatter_(2, positions, tables)

    def parts(self, solver: Solver) -> Iterator[tuple[slice, Problem]]:
        """Yields all problems in turn, as many at once as one native call should take."""
        problems, rows, _ = self.x.shape
        at_once = problems_at_once(problems, rows, self.x, solver)
        if at_once >= problems:
            matrices = _stored(self.kernel, self.x, self.order)
            yield slice(None), Problem(matrices, self.classes, self.ridges, solver)
        elif at_once:
            for at in (slice(begin, begin + at_once) for begin in range(0, problems, at_once)):
                yield (
                    at,
                    Problem(_stored(*self._rows(at)), self._classes(at), self.ridges[at], solver),
                )
        else:
            yield from ((slice(at, at + 1), self.single(at, solver)) for at in range(problems))

    def single(self, at: int, solver: Solver) -> Problem:
        matrix = kernel_matrix(*self._rows(at))
        return Problem(matrix, self._classes(at), self.ridges[at : at + 1], solver)

    def _rows(self, at: int | slice) -> tuple[KernelSpec, Tensor, Tensor | None]:
        return (
            self.kernel.of_problems(at),
            self.x[at],
            None if self.order is None else self.order[at],
        )

    def _classes(self, at: int | slice) -> Classes:
        return self.classes._replace(starts=self.classes.starts[at])


def _stored(kernel: KernelSpec, x: Tensor, order: Tensor | None) -> MatrixStack:
    if order is not None:
        firsts = torch.arange(0, order.numel(), order.shape[1], device=x.device).unsqueeze(1)
        # Selecting whole rows of the flattened stack is quicker than `gather`.
        x = x.flatten(0, 1).index_select(0, (order + firsts).view(-1)).view(x.shape)
        if kernel.is_precomputed:
            x = x.gather(2, order.unsqueeze(1).expand(x.shape))
    matrix_of = torch.arange(len(x), device=x.device) if len(x) > 1 else None
    return MatrixStack(relative_stack(kernel, x), matrix_of)


def signed(tables: Tensor, codes: Tensor | None = None) -> Tensor:
    """Takes the solver's weights to those of operators/forms.py. Over two tables need `codes`."""
    if tables.shape[1] <= 2:  # each table has the other class's weights
        return tables.diff(dim=1) if tables.shape[1] == 2 else tables
    assert codes is not None
    rivals = torch.arange(tables.shape[1], device=tables.device)[:, None]
    return tables * (rivals - codes.unsqueeze(1)).sign()


def unsigned(weights: Tensor, n_classes: int) -> Tensor:
    """The way back from `signed`."""
    return torch.cat([-weights, weights], 1).relu_() if n_classes == 2 else weights.abs()
