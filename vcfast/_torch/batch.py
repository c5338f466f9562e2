"""Turns a batch, in the shapes that training code holds it in, into rows and their labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._core.inputs import as_real, check_device

_CHANNELS_FIRST = "the features must come last: if they come first, pass embeddings.movedim(1, -1)"


def rows_and_labels(embeddings: Any, labels: Any) -> tuple[Tensor, Tensor]:
    """Returns [rows, width], and int64 [rows] or class probabilities [rows, classes].

    Each token, pixel or view of a sample becomes a row.
    """
    x = as_real(embeddings, "embeddings")
    labels = _as_labels(labels, x)
    if (
        x.ndim == 2
        and labels.ndim == 1
        and labels.dtype == torch.int64
        and labels.size(0) == x.size(0)
    ):
        return x, labels
    if x.ndim < 2:
        raise ValueError(f"embeddings must be [..., width], but has shape {[*x.shape]}")
    if x.ndim > 2 and x.shape[-1] == 1:
        raise ValueError(
            f"embeddings has shape {[*x.shape]}, and so a width of 1; {_CHANNELS_FIRST}, or after "
            "pooling embeddings.flatten(1)"
        )
    are_probabilities = labels.is_floating_point()
    if not are_probabilities and labels.shape[1:] in ((1,), (*x.shape[1:-1], 1)):
        labels = labels[..., 0]
    classes = labels.shape[-1:] if are_probabilities else ()
    labelled = labels.shape[: labels.ndim - len(classes)]
    if x.ndim == 3 and labelled == x.shape[:1]:  # views share their sample's label
        labels = labels[:, None].expand(*x.shape[:2], *classes)
    elif labelled != x.shape[:-1] or classes in ((0,), (1,)):
        raise _mismatch(x, labels)
    return x.flatten(0, -2), labels.flatten(0, x.ndim - 2)


def mined_labels(x: Tensor, labels: Any, mined: Sequence[Tensor], ignore_index: int) -> Tensor:
    """Returns the labels, with no class for the samples that a miner did not name."""
    labels = _as_labels(labels, x)
    is_named = labels.new_zeros(len(labels), dtype=torch.bool).index_fill_(
        0, torch.cat([*mined]), True
    )
    is_named = is_named.view(-1, *[1] * (labels.ndim - 1))
    return labels.where(is_named, 0 if labels.is_floating_point() else ignore_index)


def _as_labels(labels: Any, x: Tensor) -> Tensor:
    """Returns int64, or floats in float32 or float64."""
    if not isinstance(labels, Tensor):
        array = np.asarray(labels)
        if array.dtype.kind not in "biuf":
            raise TypeError(f"labels must be integer class labels, not {array.dtype}")
        are_floats = array.dtype.kind == "f" and array.size
        labels = torch.tensor(array.astype(float if are_floats else np.int64), device=x.device)
    if labels.dtype != torch.int64:
        is_real = labels.is_floating_point() or labels.is_complex()
        labels = as_real(labels.detach(), "labels") if is_real else labels.long()
    return check_device(labels, "labels", x)


def _mismatch(x: Tensor, labels: Tensor) -> Exception:
    """Returns the error for labels that do not fit, with the likeliest remedy."""
    shapes = f"embeddings has shape {[*x.shape]}, and labels {[*labels.shape]}"
    rows, others = x.shape[:-1], (x.shape[0], *x.shape[2:])
    if labels.is_floating_point() and (labels.shape in (rows, (*rows, 1)) or labels.ndim < 2):
        return TypeError(
            f"labels must be integer class labels, or a probability for each class, not one "
            f"{labels.dtype} for each row"
        )
    if x.ndim > 2 and others in (labels.shape, (*labels.shape[:1], *labels.shape[2:])):
        if labels.ndim == x.ndim:
            return ValueError(f"{shapes}; {_CHANNELS_FIRST}, and labels.movedim(1, -1)")
        return ValueError(f"{shapes}; {_CHANNELS_FIRST}")
    if not labels.is_floating_point() and labels.shape[:-1] == rows:
        return ValueError(
            f"{shapes}, which must be integer class labels, one for each row. For one-hot labels "
            "pass labels.float(). For multi-hot ones, add up a loss for each column, as "
            "sum(loss(embeddings, column) for column in labels.unbind(-1))"
        )
    return ValueError(f"{shapes}; labels must have shape {[*rows]}, one for each row of features")
