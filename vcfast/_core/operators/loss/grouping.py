"""A batch's rows sorted by label on the device, and the way back for their gradient."""

import torch
from torch import Tensor

from ... import native
from ...solver import Classes


class Grouping:
    """`GroupRows` of csrc/operations.h. Without a seed, `capacity` is the number of rows."""

    def __init__(
        self,
        x: Tensor,
        labels: Tensor,
        ignore_index: int,
        capacity: int,
        seed: Tensor | None,
        normalize: bool,
        ridge: float,
        ridge_per_class_row: float,
    ) -> None:
        n, self.normalize = x.shape[0], normalize
        self.classes = Classes(labels.new_empty(capacity + 1), labels.new_empty(()))
        self.order, self.rows = labels.new_empty(n), x.new_empty(x.shape)
        self.lengths = x.new_empty(n, dtype=torch.float64)
        self.ridges = self.lengths.new_empty(1, n)
        native.run(
            "GroupRows",
            x,
            x=x.contiguous(),
            labels=labels.contiguous(),
            ignore_index=ignore_index,
            seed=seed,
            normalize=normalize,
            order=self.order,
            starts=self.classes.starts,
            n_classes=self.classes.n_classes,
            grouped=self.rows,
            lengths=self.lengths,
            ridge=ridge,
            ridge_per_class_row=ridge_per_class_row,
            ridges=self.ridges,
        )

    def trim(self) -> None:
        """Drops the padding for classes and rows that are not there. It waits for the device."""
        starts, n_classes = self.classes
        self.classes = Classes(starts[: int(n_classes) + 1], n_classes)
        self.rows = self.rows[: int(self.classes.starts[-1])]
        self.ridges = self.ridges[:, : self.rows.shape[0]]

    def ungroup_gradient(self, grad_rows: Tensor) -> Tensor:
        grad_x = self.rows.new_empty(self.order.shape[0], self.rows.shape[1])
        native.run(
            "UngroupGradient",
            grad_x,
            grouped=self.rows,
            grad_grouped=grad_rows.contiguous(),
            lengths=self.lengths,
            order=self.order,
            classes=self.classes,
            normalize=self.normalize,
            grad_x=grad_x,
        )
        return grad_x
