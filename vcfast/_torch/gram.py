"""The Gaussian Gram matrix as a function."""

from typing import Any

from torch import Tensor

from .._core.kernels import Gaussian


def gaussian_gram(x: Any, z: Any = None, *, gamma: float | Tensor) -> Tensor:
    """Returns exp(-gamma ‖x_i - z_j‖²) from one fused pass, with gradients.

    The distances are right however far the data is from the origin.

    Args:
        x: [..., m, columns], with a row for each sample.
        z: [..., n, columns], by default x. Leading dimensions broadcast.
        gamma: A positive number. A tensor receives gradients.
    """
    return Gaussian(gamma)(x, z)
