"""Turns a batch, in the shapes that training code holds it in, into rows and their labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.inputs import as_real, check_per_row


def rows_and_labels(embeddings: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Each view of a sample becomes a row."""
    x = as_real(embeddings, "embeddings")
    if x.ndim == 2:
        return x, _as_class_labels(labels, x)
    if x.ndim != 3:
        raise ValueError(
            f"embeddings must be 2-D, one row a sample, or [batch, views, width], but has shape "
            f"{[*x.shape]}"
        )
    return x.flatten(0, 1), _as_class_labels(labels, x)[:, None].expand(x.shape[:2]).flatten()


def mined_labels(x: Tensor, labels: Any, mined: Sequence[Tensor], ignore_index: int) -> Tensor:
    """Returns the labels, with `ignore_index` for the samples that a miner did not name."""
    labels = _as_class_labels(labels, x)
    is_named = torch.zeros_like(labels, dtype=torch.bool).index_fill_(0, torch.cat([*mined]), True)
    return labels.where(is_named, ignore_index)


def _as_class_labels(labels: Any, x: Tensor) -> Tensor:
    if not isinstance(labels, Tensor):
        array = np.asarray(labels)
        if array.size and array.dtype.kind not in "biu":
            raise TypeError(f"labels must be integer class labels, not {array.dtype}")
        labels = torch.tensor(array.astype(np.int64), device=x.device)
    if labels.dtype != torch.int64:
        if labels.is_floating_point() or labels.is_complex():
            raise TypeError(f"labels must be integer class labels, not {labels.dtype}")
        labels = labels.long()
    if labels.ndim != 1:
        if labels.shape[1:] != (1,):
            raise ValueError(
                f"labels must be integer class labels, one for each row, but has shape "
                f"{[*labels.shape]}; for one-hot labels pass labels.argmax(1)"
            )
        labels = labels[:, 0]
    return check_per_row(labels, "labels", x)
