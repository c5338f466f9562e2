"""Higher derivatives, which come from the fused operators' twins in plain torch, in float64."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..matrix import Gradients, KernelSpec
from ..native import Measure, Profile
from .library import Backward


def kernel_of(inputs: Any) -> KernelSpec:
    return KernelSpec.from_formula(inputs.gamma, inputs.formula)


def fake_gradients(inputs: Any) -> Gradients:
    return Gradients(inputs.x.new_empty(inputs.x.shape), inputs.gamma.new_empty(inputs.gamma.shape))


def plain_gram(kernel: KernelSpec, x: Tensor, z: Tensor | None = None) -> Tensor:
    x, z = x.double(), (x if z is None else z).double()
    if kernel.is_precomputed:
        return x
    if kernel.measure == Measure.DOT:
        measures = x @ z.mT
    elif kernel.measure == Measure.MANHATTAN:
        measures = (x.unsqueeze(-2) - z.unsqueeze(-3)).abs().sum(-1)
    else:
        centre = z.detach().mean(-2, keepdim=True)
        x, z = x - centre, z - centre
        measures = (
            x.square().sum(-1, keepdim=True) + z.square().sum(-1).unsqueeze(-2) - 2 * x @ z.mT
        )
    gamma = kernel.gamma[..., None, None]
    match kernel.profile:
        case Profile.DECAY:
            return torch.exp(-gamma * measures)
        case Profile.RELATIVE_DECAY:
            return torch.expm1(-gamma * measures)
        case Profile.POWER:
            return (gamma * measures + kernel.coef0) ** kernel.degree
        case Profile.MINUS_HALF:
            return -measures / 2
    return measures


def as_gradient_of(twin: Callable[[Any], Tensor], outputs: tuple[str, ...]) -> Backward:
    """Returns the backward rule of an operator whose outputs are the gradients of `twin(inputs)`,
    summed over the batch, with respect to the inputs of the same names."""

    def backward(upstream: Any, needed: set[str], saved: Any) -> dict[str, Tensor]:
        pairs = zip(outputs, upstream, strict=True)
        directions = {name: direction for name, direction in pairs if direction is not None}

        def along_directions(varied: dict[str, Tensor]) -> Tensor:
            inputs = vars(saved) | varied
            gradients = torch.func.grad(lambda own: twin(SimpleNamespace(**inputs | own)).sum())(
                {name: inputs[name] for name in directions}
            )
            terms = [(gradients[name] * direction).sum() for name, direction in directions.items()]
            return sum(terms[1:], terms[0])

        return torch.func.grad(along_directions)(
            {name: vars(saved)[name] for name in sorted(needed)}
        )

    return backward
