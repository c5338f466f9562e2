"""Registers Python functions as torch operators, with fake-tensor and autograd rules.

torch passes an operator's values by position. Here they get their names back: a function is called
with keywords, returns a NamedTuple of tensors, and its rules see both as attributes.
"""

import inspect
from collections.abc import Callable
from itertools import compress
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from ..matrix import Gradients

Outputs = TypeVar("Outputs", bound=tuple[Tensor, ...])
Backward = Callable[[Tensor, set[str], Any], dict[str, Tensor]]

_PLAIN = {Tensor, torch.nn.Parameter, bool, int, float, list, type(None)}
_LIBRARY = torch.library.Library("vcfast", "DEF")


class _Operator:
    def __init__(
        self, name: str, function: Callable[..., Any], fake: Callable[[Any], Any], waits: bool
    ) -> None:
        signature = inspect.signature(function)
        self.inputs, self.outputs = list(signature.parameters), signature.return_annotation
        self.constants = [
            name
            for name, parameter in signature.parameters.items()
            if parameter.annotation not in (Tensor, Tensor | None)
        ]
        count = len(self.outputs._fields)

        def flat(*inputs: Any) -> Any:
            return self._flatten(function(*inputs))

        def flat_fake(*inputs: Any) -> Any:
            return self._flatten(
                fake(SimpleNamespace(**dict(zip(self.inputs, inputs, strict=True))))
            )

        returns = Tensor if count == 1 else tuple[(Tensor,) * count]  # type: ignore[misc]
        flat.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
        tags = [torch.Tag.cudagraph_unsafe] if waits else []
        _LIBRARY.define(name + torch.library.infer_schema(flat, mutates_args=()), tags=tags)
        _LIBRARY.impl(name, flat, "CompositeExplicitAutograd")
        torch.library.register_fake(f"vcfast::{name}", flat_fake, lib=_LIBRARY)
        self.direct, self.dispatched = flat, getattr(torch.ops.vcfast, name).default

    @staticmethod
    def _flatten(outputs: tuple[Tensor, ...]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def named(self, results: Any) -> Any:
        return self.outputs(*results) if isinstance(results, tuple) else self.outputs(results)


def define(
    name: str, function: Callable[..., Outputs], fake: Callable[[Any], Outputs], *, waits: bool
) -> Callable[..., Outputs]:
    """Defines an operator. `fake(inputs)` makes empty outputs.

    One that `waits` for the device, to read a value, is kept out of torch.compile's CUDA graphs.
    """
    operator = _Operator(name, function, fake, waits)
    return lambda **named: operator.named(operator.dispatched(*map(named.pop, operator.inputs)))


def define_differentiable(
    name: str,
    function: Callable[..., Outputs],
    fake: Callable[[Any], Outputs],
    backward: Backward,
    *,
    waits: bool,
) -> Callable[..., Outputs]:
    """Defines an operator whose first output has a gradient.

    `backward(upstream, needed, saved)` returns gradients by the input's name. `needed` names the
    inputs that need one, and `saved` has the inputs and the other outputs.
    """
    operator = _Operator(name, function, fake, waits)
    input_names = operator.inputs
    saved_names = [*input_names, *operator.outputs._fields[1:]]
    constant_places = {name: saved_names.index(name) for name in operator.constants}
    tensor_names = [name for name in saved_names if name not in constant_places]
    tensor_places = [saved_names.index(name) for name in tensor_names]

    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        other_outputs = output[1:] if isinstance(output, tuple) else ()
        ctx.mark_non_differentiable(*other_outputs)
        values = (*inputs, *other_outputs)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*[values[at] for at in tensor_places])
        ctx.constants = {name: values[at] for name, at in constant_places.items()}

    def pull_back(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return (None,) * len(input_names)
        needed, tensors = set(compress(input_names, ctx.needs_input_grad)), ctx.saved_tensors
        saved = SimpleNamespace(**dict(zip(tensor_names, tensors, strict=True)), **ctx.constants)
        if not torch.is_grad_enabled():
            return tuple(map(backward(upstream, needed, saved).get, input_names))
        with torch.no_grad():
            gradients = backward(upstream, needed, saved)
        sources = [t for t in (upstream, *tensors) if t is not None]
        gradients = {name: _Final.apply(g, *sources) for name, g in gradients.items()}
        return tuple(map(gradients.get, input_names))

    torch.library.register_autograd(
        operator.dispatched, pull_back, setup_context=save, lib=_LIBRARY
    )

    def run(*inputs: Any) -> Any:
        # Fake tensors, wrappers and tracers have no storage to read, and must see the call.
        is_plain = not is_in_torch_dispatch_mode() and _PLAIN.issuperset(map(type, inputs))
        return (operator.direct if is_plain else operator.dispatched)(*inputs)

    # In eager mode an autograd.Function skips two trips through the dispatcher. torch.func needs
    # one with a separate setup_context.
    class Transformable(torch.autograd.Function):
        forward = staticmethod(run)
        setup_context = staticmethod(save)
        backward = staticmethod(pull_back)

    # A Function with setup_context binds its arguments on every call, which takes as long as a
    # small loss. So outside torch.func, forward saves the context itself.
    class Quick(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Any) -> Any:
            save(ctx, inputs, output := run(*inputs))
            return output

        backward = staticmethod(pull_back)

    def call(*leading: Any, **named: Any) -> Outputs:
        inputs = (
            [*leading, *(named[name] for name in input_names[len(leading) :])] if named else leading
        )
        if is_compiling():
            return operator.named(operator.dispatched(*inputs))
        is_transformed = torch._C._are_functorch_transforms_active()
        return operator.named((Transformable if is_transformed else Quick).apply(*inputs))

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


def fake_gradients(inputs: Any) -> Gradients:
    return Gradients(inputs.x.new_empty(inputs.x.shape), torch.empty_like(inputs.gamma))
