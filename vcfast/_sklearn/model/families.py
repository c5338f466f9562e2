"""Kernels by scikit-learn's names, scaled to the data."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._core import native
from ..._core.inputs import check_choice
from ..._core.kernels import (
    Gaussian,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    check_kernel,
    spec_of,
)
from ..._core.matrix import kernel_matrix
from ..data.dataset import Dataset
from ..data.rows import DISTANCE_SAMPLE_ROWS, Rows

# A default gamma ignores outliers, which are at most this share of the rows...
_OUTLIER_SHARE = 0.05
# ...and lie this many times as far out as all the others. One such row would decide gamma alone.
_OUTLIER_FACTOR = 100

FAMILIES: dict[str, Kernel] = {
    "rbf": Gaussian(1.0),
    "laplacian": Laplacian(1.0),
    "linear": Linear(),
    "poly": Polynomial(),
    "precomputed": Precomputed(),
}


def kernel_or_name(kernel: Any, name: str) -> Kernel | str:
    """Returns a kernel with gamma as a float, so that fitted state holds no tensor, or a name."""
    if isinstance(kernel, str):
        check_choice(kernel, f"as a string, {name}", tuple(FAMILIES))
        return str(kernel)
    gamma = getattr(check_kernel(kernel, name), "gamma", None)
    return replace(kernel, gamma=gamma.item()) if isinstance(gamma, Tensor) else kernel


def is_precomputed(kernel: Any) -> bool:
    return isinstance(FAMILIES.get(kernel) if isinstance(kernel, str) else kernel, Precomputed)


def scaled_to(data: Dataset, family: Any) -> Kernel:
    """Returns the family's kernel with gamma scaled to the data. Far outliers do not count.

    1 / gamma is the mean distance from a row to the rows' mean, as the kernel measures distance, or
    for the polynomial kernel the rows' mean squared length.
    """
    if not hasattr(family, "gamma"):
        return family
    rows, weights = replace(data.rows, dtype=np.float64), data.sample_weights
    if family._ignores_shifts:  # a constant column is then exactly zero
        rows = rows.centred()
    while True:
        measures = _measures(rows, shares := weights / weights.sum(), family)
        order = measures.argsort()
        usual = measures[order][shares[order].cumsum() <= 1 - _OUTLIER_SHARE]
        limit = _OUTLIER_FACTOR * usual[-1] if len(usual) and usual[-1] > 0 else np.inf
        kept = np.where(measures > limit, 0, weights)
        # A class that lies far out is no outlier.
        is_class = 2 * np.bincount(data.codes, kept) < np.bincount(data.codes, data.sample_weights)
        if np.array_equal(kept := np.where(is_class[data.codes], weights, kept), weights):
            break
        weights = kept
    spread = float(np.einsum("i,i", shares, measures))
    return replace(family, gamma=1 / spread if spread > 0 else 1.0)


def _measures(rows: Rows, shares: np.ndarray, family: Kernel) -> np.ndarray:
    size, means = np.abs if isinstance(family, Laplacian) else np.square, np.zeros(rows.columns)
    for part, X in rows.blocks() if family._ignores_shifts else ():
        # numpy's own product would start threads that compete with torch's.
        means += shares[part] @ X if rows.is_sparse else np.einsum("i,ij->j", shares[part], X)

    def of_block(X: Any) -> np.ndarray:
        if not rows.is_sparse:
            return size(X - means).sum(1)
        X.data = size(X.data - means[X.indices]) - size(means[X.indices])  # less what a zero adds
        return X.sum(1) + size(means).sum()

    return np.concatenate([of_block(X) for _, X in rows.blocks()])


def family_of(kernel: Any) -> Kernel:
    """Returns a value that is equal for kernels that differ in gamma only."""
    return replace(kernel, gamma=1.0) if hasattr(kernel, "gamma") else kernel


def distance_quantiles(family: Kernel, data: Dataset) -> list[float]:
    """Returns the 1st, 50th and 99th percentile of the kernel's distances that are not 0."""
    measured = family if isinstance(family, Laplacian) else Gaussian(1.0)
    sample = data.subset(DISTANCE_SAMPLE_ROWS).rows
    # So few rows are not worth a wait for a device.
    rows = replace(sample, dtype=np.float64, device=torch.device("cpu")).on_device()
    matrix, found = kernel_matrix(spec_of(measured, rows.device), rows).measures(), np.ones(3)
    shares = np.array([0.01, 0.5, 0.99])
    native.run_on_host("Quantiles", matrix.dtype, distances=matrix, shares=shares, out=found)
    return found.tolist()
