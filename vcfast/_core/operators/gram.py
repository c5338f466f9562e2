"""The differentiable matrix of a kernel's values."""

from typing import Any, NamedTuple

from torch import Tensor

from ..inputs import require_finite, require_gamma
from ..matrix import Gradients, KernelSpec, features
from .library import define, define_differentiable, fake_gradients


class _Values(NamedTuple):
    matrix: Tensor


def _gram(x: Tensor, z: Tensor | None, gamma: Tensor, formula: list[float]) -> _Values:
    require_gamma(gamma)
    require_finite(x, "x")
    if z is not None:
        require_finite(z, "z")
    x = x.contiguous()
    z = x if z is None else z.contiguous()
    kernel = KernelSpec.from_formula(gamma, formula)
    return _Values(features.gram(kernel, x, z, features.centre_of(z, len(x))))


def _fake(inputs: Any) -> _Values:
    x, z = inputs.x, inputs.x if inputs.z is None else inputs.z
    return _Values(x.new_empty(x.shape[0], z.shape[0]))


def _gram_backward(
    x: Tensor, z: Tensor | None, gamma: Tensor, formula: list[float], upstream: Tensor
) -> Gradients:
    """Holds z fixed. Without a z, x stands on both sides."""
    kernel, is_square = KernelSpec.from_formula(gamma, formula), z is None
    by_row = features.gram_gradient(kernel, x, x if z is None else z, upstream, is_square)
    return Gradients(by_row.x, by_row.gamma.sum() / (2 if is_square else 1))


def _backward(upstream: Tensor, needed: set[str], saved: Any) -> dict[str, Tensor]:
    kernel, found = {"gamma": saved.gamma, "formula": saved.formula}, {}
    if "z" in needed:
        found["z"], found["gamma"] = _one_side(x=saved.z, z=saved.x, upstream=upstream.T, **kernel)
    if "x" in needed or not found:
        found["x"], found["gamma"] = _one_side(x=saved.x, z=saved.z, upstream=upstream, **kernel)
    return found


_one_side = define("gram_backward", _gram_backward, fake_gradients, waits=False)
gram = define_differentiable("gram", _gram, _fake, _backward, waits=True)
