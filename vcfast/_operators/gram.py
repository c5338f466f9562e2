"""The differentiable Gram matrix."""

from torch import Tensor

from .. import _native
from .._inputs import require_finite, require_gamma
from .._native import KernelSpec
from .kernel_gradients import gram_backward
from .library import define_differentiable


def _gram(
    x: Tensor, z: Tensor | None, gamma: Tensor, family: str, coef0: float, degree: int
) -> Tensor:
    kernel = KernelSpec(gamma, family, coef0, degree)
    require_gamma(kernel)
    require_finite(x, "x")
    if z is not None:
        require_finite(z, "z")
    return _native.gram(kernel, "value", x, z)


def _fake(x: Tensor, z: Tensor | None, *_: object) -> Tensor:
    return x.new_empty(x.shape[0], (x if z is None else z).shape[0])


def _backward(
    upstream: Tensor, needed: tuple[bool, ...], x: Tensor, z: Tensor | None, *kernel: object
) -> tuple[Tensor | None, ...]:
    by_x = by_z = None
    if z is not None and needed[1]:
        by_z, by_gamma = gram_backward(z, *kernel, x, upstream.T)
    if needed[0] or by_z is None:
        by_x, by_gamma = gram_backward(x, *kernel, z, upstream)
    return by_x, by_z, by_gamma


gram = define_differentiable(_gram, _fake, _backward)
