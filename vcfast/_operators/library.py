"""Registers Python functions as torch operators, with fake-tensor and autograd rules."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

_LIBRARY = torch.library.Library("vcfast", "DEF")


def define(function: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    """An operator named after `function`. `fake` makes empty outputs of the right shapes."""
    name = function.__name__.lstrip("_")
    _LIBRARY.define(name + torch.library.infer_schema(function, mutates_args=()))
    _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(f"vcfast::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.vcfast, name).default


def define_differentiable(
    function: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[..., tuple[Tensor | None, ...]],
) -> Callable[..., Any]:
    """An operator whose first output has a gradient.

    `backward(upstream, needed, *inputs, *other_outputs)` returns gradients for the leading inputs.
    """
    operator = define(function, fake)

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        other_outputs = output[1:] if isinstance(output, tuple) else ()
        ctx.mark_non_differentiable(*other_outputs)
        ctx.set_materialize_grads(False)
        values = (*inputs, *other_outputs)
        ctx.save_for_backward(*[v if isinstance(v, Tensor) else None for v in values])
        ctx.constants = [None if isinstance(v, Tensor) else v for v in values]

    def pull_back(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        needed = ctx.needs_input_grad
        if upstream is None:
            return (None,) * len(needed)
        saved = ctx.saved_tensors
        values = [c if t is None else t for t, c in zip(saved, ctx.constants, strict=True)]
        with torch.no_grad():
            gradients = backward(upstream, needed, *values)
        if torch.is_grad_enabled():
            sources = [t for t in (upstream, *saved) if t is not None]
            gradients = tuple(g if g is None else _Final.apply(g, *sources) for g in gradients)
        return gradients + (None,) * (len(needed) - len(gradients))

    torch.library.register_autograd(operator, pull_back, setup_context=save, lib=_LIBRARY)

    def run(*inputs: Any) -> Any:
        return function(*inputs)

    # Function.apply works out the signature on every call, which takes as long as a small loss.
    run.__signature__ = inspect.signature(run)  # type: ignore[attr-defined]

    # In eager mode a Function skips two trips through the dispatcher, and serves torch.func.grad.
    class Eager(torch.autograd.Function):
        forward = staticmethod(run)
        setup_context = staticmethod(save)
        backward = staticmethod(pull_back)

    def call(*inputs: Any) -> Any:
        return operator(*inputs) if is_compiling() else Eager.apply(*inputs)

    return call


class _Final(torch.autograd.Function):
    """Ties a gradient to what it depends on, so that differentiating it fails and is not zero."""

    @staticmethod
    def forward(gradient: Tensor, *sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """There is nothing to save."""

    @staticmethod
    def backward(ctx: Any, *upstream: Any) -> Any:
        raise RuntimeError("vcfast's operators have first derivatives only, not second derivatives")
