"""Registers Python functions as torch operators, with fake-tensor and autograd rules.

torch passes an operator's values by position. Here they get their names back: a function is called
with keywords, returns a NamedTuple of tensors, and its rules see both as attributes.
"""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from .._matrix import Gradients

Outputs = TypeVar("Outputs", bound=tuple[Tensor, ...])
Backward = Callable[[Tensor, set[str], Any], dict[str, Tensor]]

_LIBRARY = torch.library.Library("vcfast", "DEF")


class _Operator:
    def __init__(self, function: Callable[..., Any], fake: Callable[[Any], Any]) -> None:
        signature, name = inspect.signature(function), function.__name__.lstrip("_")
        self.inputs, self.outputs = list(signature.parameters), signature.return_annotation
        count = len(self.outputs._fields)

        def flat(*inputs: Any) -> Any:
            return self._flatten(function(*inputs))

        def flat_fake(*inputs: Any) -> Any:
            return self._flatten(
                fake(SimpleNamespace(**dict(zip(self.inputs, inputs, strict=True))))
            )

        returns = Tensor if count == 1 else tuple[(Tensor,) * count]  # type: ignore[misc]
        flat.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
        _LIBRARY.define(name + torch.library.infer_schema(flat, mutates_args=()))
        _LIBRARY.impl(name, flat, "CompositeExplicitAutograd")
        torch.library.register_fake(f"vcfast::{name}", flat_fake, lib=_LIBRARY)
        self.direct, self.dispatched = flat, getattr(torch.ops.vcfast, name).default

    @staticmethod
    def _flatten(outputs: tuple[Tensor, ...]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def named(self, results: Any) -> Any:
        return self.outputs(*results) if isinstance(results, tuple) else self.outputs(results)


def define(
    function: Callable[..., Outputs], fake: Callable[[Any], Outputs]
) -> Callable[..., Outputs]:
    """Defines an operator named after `function`. `fake(inputs)` makes empty outputs."""
    operator = _Operator(function, fake)
    return lambda **named: operator.named(operator.dispatched(*map(named.pop, operator.inputs)))


def define_differentiable(
    function: Callable[..., Outputs], fake: Callable[[Any], Outputs], backward: Backward
) -> Callable[..., Outputs]:
    """Defines an operator whose first output has a gradient.

    `backward(upstream, needed, saved)` returns gradients by the input's name. `needed` names the
    inputs that need one, and `saved` has the inputs and the other outputs.
    """
    operator = _Operator(function, fake)
    input_names = operator.inputs
    saved_names = [*input_names, *operator.outputs._fields[1:]]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        other_outputs = output[1:] if isinstance(output, tuple) else ()
        ctx.mark_non_differentiable(*other_outputs)
        ctx.set_materialize_grads(False)
        values = (*inputs, *other_outputs)
        ctx.save_for_backward(*[v if isinstance(v, Tensor) else None for v in values])
        ctx.constants = [None if isinstance(v, Tensor) else v for v in values]

    def pull_back(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return (None,) * len(input_names)
        needed = {n for n, needs in zip(input_names, ctx.needs_input_grad, strict=True) if needs}
        tensors = ctx.saved_tensors
        values = zip(saved_names, tensors, ctx.constants, strict=True)
        saved = SimpleNamespace(**{name: c if t is None else t for name, t, c in values})
        with torch.no_grad():
            gradients = backward(upstream, needed, saved)
        if torch.is_grad_enabled():
            sources = [t for t in (upstream, *tensors) if t is not None]
            gradients = {name: _Final.apply(g, *sources) for name, g in gradients.items()}
        return tuple(map(gradients.get, input_names))

    torch.library.register_autograd(
        operator.dispatched, pull_back, setup_context=save, lib=_LIBRARY
    )

    def run(*inputs: Any) -> Any:
        # Fake tensors, wrappers and tracers have no storage to read, and must see the call.
        is_plain = not is_in_torch_dispatch_mode() and not any(map(_is_subclass, inputs))
        return (operator.direct if is_plain else operator.dispatched)(*inputs)

    # Function.apply works out the signature on every call, which takes as long as a small loss.
    run.__signature__ = inspect.signature(run)  # type: ignore[attr-defined]

    # In eager mode a Function skips two trips through the dispatcher, and serves torch.func.grad.
    class Eager(torch.autograd.Function):
        forward = staticmethod(run)
        setup_context = staticmethod(save)
        backward = staticmethod(pull_back)

    def call(**named: Any) -> Outputs:
        inputs = [named[name] for name in input_names]
        results = operator.dispatched(*inputs) if is_compiling() else Eager.apply(*inputs)
        return operator.named(results)

    return call


def _is_subclass(value: Any) -> bool:
    return type(value) is not Tensor and isinstance(value, Tensor)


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


def fake_gradients(inputs: Any) -> Gradients:
    return Gradients(inputs.x.new_empty(inputs.x.shape), torch.empty_like(inputs.gamma))
