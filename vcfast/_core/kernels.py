"""Kernels, in scikit-learn's spelling."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from .inputs import as_matrices, check_count, check_device, check_number, common_batch, filled
from .matrix import KernelSpec
from .native import Measure, Profile
from .operators.gram import gram
from .values import Value


class Kernel(Value):
    """The base of the five kernels. The native code knows no others, so users cannot add one."""

    _measure: ClassVar[int]
    _profile: ClassVar[int]
    _ignores_shifts: ClassVar[bool] = True  # its ball and hulls do not depend on the origin

    def _feature_dimension(self, columns: int) -> float:
        return math.inf

    def __call__(self, x: Any, z: Any = None) -> Tensor:
        """Returns the differentiable matrix of k(x_i, z_j).

        Args:
            x: [..., m, columns], with a row for each sample.
            z: [..., n, columns], by default x. Leading dimensions broadcast.
        """
        x = as_matrices(x, "x")
        if z is not None:
            z = check_device(as_matrices(z, "z"), "z", x)
            if z.shape[-1] != x.shape[-1]:
                raise ValueError(f"x has {x.shape[-1]} columns, but z has {z.shape[-1]}")
            dtype = torch.promote_types(x.dtype, z.dtype)
            x, z = x.to(dtype), z.to(dtype)
            if x.shape[:-2] != z.shape[:-2]:
                batch = common_batch(x=x.shape[:-2], z=z.shape[:-2])
                x, z = x.expand(*batch, -1, -1), z.expand(*batch, -1, -1)
        spec = spec_of(self, x.device, x.shape[:-2])
        return gram(x, z, spec.gamma, spec.formula).matrix


def _hash_set_fields(kernel: Any) -> int:
    # torch 2.11 hashes a kernel that is made in a compiled function before it has its gamma.
    return hash(tuple(vars(kernel).values()))


def _check_gamma(gamma: float | Tensor) -> None:
    # A tensor's value changes as it is learned, so operators check it when they use it.
    if not isinstance(gamma, Tensor):
        check_number(gamma, "gamma", positive=True)
    elif gamma.numel() != 1:
        raise ValueError(f"gamma must be one number, but has shape {[*gamma.shape]}")


@dataclass(frozen=True)
class Linear(Kernel):
    """The linear kernel is k(x, z) = x·z."""

    _measure, _profile = int(Measure.DOT), int(Profile.IDENTITY)

    def _feature_dimension(self, columns: int) -> float:
        return columns


@dataclass(frozen=True)
class Gaussian(Kernel):
    """The Gaussian kernel is k(x, z) = exp(-gamma ‖x - z‖²).

    Args:
        gamma: A positive number; larger is narrower. A tensor receives gradients.
    """

    _measure, _profile = int(Measure.SQUARED_DISTANCE), int(Profile.DECAY)
    gamma: float | Tensor
    __hash__ = _hash_set_fields

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)


@dataclass(frozen=True)
class Laplacian(Kernel):
    """The Laplacian kernel is k(x, z) = exp(-gamma ‖x - z‖₁).

    Args:
        gamma: A positive number; larger is narrower. A tensor receives gradients.
    """

    _measure, _profile = int(Measure.MANHATTAN), int(Profile.DECAY)
    gamma: float | Tensor
    __hash__ = _hash_set_fields

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """The polynomial kernel is k(x, z) = (gamma x·z + coef0)^degree.

    Args:
        degree: An integer of at least 1.
        gamma: A positive number. A tensor receives gradients.
        coef0: At least 0, or else the kernel would not be positive semi-definite.
    """

    _measure, _profile = int(Measure.DOT), int(Profile.POWER)
    _ignores_shifts = False
    degree: int = 3
    gamma: float | Tensor = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        check_count(self.degree, "degree", 1)
        _check_gamma(self.gamma)
        check_number(self.coef0, "coef0")

    def _feature_dimension(self, columns: int) -> float:
        variables = columns + (self.coef0 > 0)
        return math.comb(variables + self.degree - 1, self.degree)  # the number of monomials


@dataclass(frozen=True)
class Precomputed(Kernel):
    """Says that x is the Gram matrix itself."""

    _measure, _profile = int(Measure.STORED), int(Profile.IDENTITY)

    def __call__(self, x: Any, z: Any = None) -> Tensor:
        """Returns x as a tensor.

        Args:
            x: The Gram matrix.
            z: It must be None.
        """
        if z is not None:
            raise ValueError("with Precomputed(), x is the Gram matrix and z must be None")
        return as_matrices(x, "x")


_LINEAR = Linear()


def check_kernel(kernel: Any, name: str = "kernel") -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"{name} must be vcfast's Linear(), Gaussian(gamma), Laplacian(gamma), Polynomial() "
            f"or Precomputed(), not {kernel!r}"
        )
    return kernel


def kernel_or_linear(kernel: Any) -> Kernel:
    return _LINEAR if kernel is None else check_kernel(kernel)


def spec_of(kernel: Kernel, device: torch.device, batch: tuple[int, ...] = ()) -> KernelSpec:
    gamma = getattr(kernel, "gamma", 1.0)
    if isinstance(gamma, Tensor):
        gamma = gamma.reshape(()).to(device, torch.float64)
        gamma = gamma.expand(batch) if batch else gamma
    else:
        gamma = filled(batch, float(gamma), device)
    coef0, degree = getattr(kernel, "coef0", 0.0), getattr(kernel, "degree", 1)
    return KernelSpec(gamma, kernel._measure, kernel._profile, float(coef0), int(degree))
