"""The differentiable matrix of a kernel's values."""

from typing import Any, NamedTuple

from torch import Tensor

from ..inputs import require_finite, require_gamma
from ..matrix import Gradients, KernelSpec, features, gram_gradient
from .batching import takes_stack
from .library import define
from .twins import as_gradient_of, fake_gradients, kernel_of, plain_gram


class _Values(NamedTuple):
    matrix: Tensor


def _fake(inputs: Any) -> _Values:
    x, z = inputs.x, inputs.x if inputs.z is None else inputs.z
    return _Values(x.new_empty(*x.shape[:-1], z.shape[-2]))


@takes_stack(_fake, or_single=True)
def _gram(x: Tensor, z: Tensor | None, gamma: Tensor, formula: list[float]) -> _Values:
    require_gamma(gamma)
    require_finite(x, "x")
    if z is not None:
        require_finite(z, "z")
    x = x.contiguous()
    z = x if z is None else z.contiguous()
    kernel = KernelSpec.from_formula(gamma.contiguous(), formula)
    compute = features.gram if x.ndim == 2 else features.gram_stack
    return _Values(compute(kernel, x, z, features.centre_of(kernel, z, x.shape[-2])))


@takes_stack(fake_gradients, or_single=True)
def _gram_backward(
    x: Tensor, z: Tensor | None, gamma: Tensor, formula: list[float], upstream: Tensor
) -> Gradients:
    """Holds z fixed. Without a z, x stands on both sides."""
    kernel, is_square = KernelSpec.from_formula(gamma.contiguous(), formula), z is None
    by_row = gram_gradient(kernel, x, x if z is None else z, upstream, is_square)
    grad_gamma = by_row.gamma.sum(-1)
    return Gradients(by_row.x, grad_gamma.mul_(0.5) if is_square else grad_gamma)


def _weighted_entries(inputs: Any) -> Tensor:
    return inputs.upstream * plain_gram(kernel_of(inputs), inputs.x, inputs.z)


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    kernel, found = (saved.gamma, saved.formula), {}
    if "z" in needed:
        found["z"], found["gamma"] = gram_backward(saved.z, saved.x, *kernel, upstream.mT)
    if "x" in needed or not found:
        found["x"], found["gamma"] = gram_backward(saved.x, saved.z, *kernel, upstream)
    return found


gram_backward = define(
    "gram_backward",
    _gram_backward,
    fake_gradients,
    as_gradient_of(_weighted_entries, Gradients._fields),
    waits=False,
    differentiable=2,
)
gram = define("gram", _gram, _fake, _backward, waits=True)
