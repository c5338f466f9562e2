"""Kernels, in scikit-learn's spelling."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ._inputs import as_matrix, check_count, check_device, check_number
from ._native import KernelSpec
from ._operators.gram import gram
from ._values import Value


class Kernel(Value):
    """What the five kernels share. The native code knows no others, so this is not for users."""

    _family: ClassVar[str]

    def __call__(self, x: Any, z: Any = None) -> Tensor:
        """The differentiable matrix of k(x_i, z_j); z defaults to x."""
        x = as_matrix(x, "x")
        if z is not None:
            z = check_device(as_matrix(z, "z"), "z", x)
            if z.shape[1] != x.shape[1]:
                raise ValueError(f"x has {x.shape[1]} columns, but z has {z.shape[1]}")
            dtype = torch.promote_types(x.dtype, z.dtype)
            x, z = x.to(dtype), z.to(dtype)
        return gram(x, z, *spec_of(self, x.device))


def _hash_set_fields(kernel: Any) -> int:
    """torch 2.11 hashes a kernel that is made in a compiled function before it has its gamma."""
    return hash(tuple(vars(kernel).values()))


def _check_gamma(gamma: float | Tensor) -> None:
    # A tensor's value changes as it is learned, so operators check it when they use it.
    if not isinstance(gamma, Tensor):
        check_number(gamma, "gamma", positive=True)
    elif gamma.numel() != 1:
        raise ValueError(f"gamma must be one number, but has shape {[*gamma.shape]}")


@dataclass(frozen=True)
class Linear(Kernel):
    """k(x, z) = x·z."""

    _family = "linear"


@dataclass(frozen=True)
class Gaussian(Kernel):
    """k(x, z) = exp(-gamma ‖x - z‖²). A tensor `gamma` receives gradients."""

    _family = "gaussian"
    gamma: float | Tensor
    __hash__ = _hash_set_fields

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)


@dataclass(frozen=True)
class Laplacian(Kernel):
    """k(x, z) = exp(-gamma ‖x - z‖₁). A tensor `gamma` receives gradients."""

    _family = "laplacian"
    gamma: float | Tensor
    __hash__ = _hash_set_fields

    def __post_init__(self) -> None:
        _check_gamma(self.gamma)


@dataclass(frozen=True)
class Polynomial(Kernel):
    """k(x, z) = (gamma x·z + coef0)^degree. A tensor `gamma` receives gradients.

    A negative `coef0` is refused, since the kernel would not be positive semi-definite.
    """

    _family = "polynomial"
    degree: int = 3
    gamma: float | Tensor = 1.0
    coef0: float = 1.0

    def __post_init__(self) -> None:
        check_count(self.degree, "degree", 1)
        _check_gamma(self.gamma)
        check_number(self.coef0, "coef0")


@dataclass(frozen=True)
class Precomputed(Kernel):
    """x is the Gram matrix itself."""

    _family = "precomputed"

    def __call__(self, x: Any, z: Any = None) -> Tensor:
        if z is not None:
            raise ValueError("with Precomputed(), x is the Gram matrix and z must be None")
        return as_matrix(x, "x")


def check_kernel(kernel: Any, name: str = "kernel") -> Kernel:
    if not isinstance(kernel, Kernel):
        raise TypeError(
            f"{name} must be vcfast's Linear(), Gaussian(gamma), Laplacian(gamma), Polynomial() "
            f"or Precomputed(), not {kernel!r}"
        )
    return kernel


def spec_of(kernel: Kernel | None, device: torch.device) -> KernelSpec:
    """None stands for Linear()."""
    family = "linear" if kernel is None else check_kernel(kernel)._family
    gamma = getattr(kernel, "gamma", 1.0)
    if isinstance(gamma, Tensor):
        gamma = gamma.reshape(()).to(device, torch.float64)
    else:
        gamma = torch.full((), float(gamma), dtype=torch.float64, device=device)
    coef0, degree = getattr(kernel, "coef0", 0.0), getattr(kernel, "degree", 1)
    return KernelSpec(gamma, family, float(coef0), int(degree))


def gaussian_gram(x: Any, z: Any = None, *, gamma: float | Tensor) -> Tensor:
    """exp(-gamma ‖x_i - z_j‖²) in one fused pass, with gradients to x, z and a tensor gamma.

    Distances come from differences, so they are right however far the data is from the origin.
    """
    return Gaussian(gamma)(x, z)
