"""Registers Python functions as torch operators that work under autograd, torch.func and compile.

torch passes an operator's values by position. Here they get their names back: a function is called
with keywords, returns a NamedTuple of tensors, and its rules see both as attributes.

An operator has one rule for derivatives, `backward`, which is made of torch's operations and other
operators. So it can be differentiated in its turn, and its transpose serves forward mode.
"""

import inspect
import sys
from collections.abc import Callable
from itertools import compress
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active as is_transformed
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.utils._python_dispatch import is_in_torch_dispatch_mode

from .batching import on_each, on_stack

Outputs = TypeVar("Outputs", bound=tuple[Tensor, ...])
Backward = Callable[[Any, set[str], Any], dict[str, Tensor]]

_PLAIN = {Tensor, torch.nn.Parameter, bool, int, float, list, type(None)}
_LIBRARY = torch.library.Library("vcfast", "DEF")
# That of `is_grads_batched` and gradcheck, which is older than torch.func's.
_OLD_VMAP: Any = torch._C._parse_dispatch_key("VmapMode")


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def may_be_differentiated() -> bool:
    """Returns whether anyone can ask for the derivative of what a backward pass computes now."""
    return torch.is_grad_enabled() or in_forward_mode() or is_transformed()


def define(
    name: str,
    function: Callable[..., Outputs],
    fake: Callable[[Any], Outputs],
    backward: Backward | None = None,
    *,
    waits: bool,
    differentiable: int = 1,
    is_batched: bool = True,
) -> Callable[..., Outputs]:
    """Defines an operator, and returns the way to call it.

    Args:
        fake: `fake(inputs)` makes empty outputs.
        backward: `backward(upstream, needed, saved)` returns gradients by the input's name.
            `needed` names the inputs that need one, and `saved` has the inputs and the outputs that
            are not differentiable.
        waits: Whether it waits for the device, which keeps it out of torch.compile's CUDA graphs.
        differentiable: So many first outputs are. With several, `upstream` is a tuple, in which
            None stands for zeros.
        is_batched: Whether all tensors, in and out, may have any leading axes, the same for each.
            Otherwise `vmap` is a loop.
    """
    operator = _Operator(name, function, fake, waits)
    rules = _Rules(operator, backward, differentiable if backward else 0)

    def vmap(info: Any, axes: tuple[Any, ...], *inputs: Any) -> tuple[Any, int]:
        over = on_stack if is_batched else on_each
        return over(apply, inputs, axes, info.batch_size), 0

    transformable = type(
        f"vcfast_{name}",
        (torch.autograd.Function,),
        {
            "forward": staticmethod(operator.run),
            "setup_context": staticmethod(rules.save),
            "backward": staticmethod(rules.pull_back),
            "jvp": staticmethod(rules.push_forward),
            "vmap": staticmethod(vmap),
        },
    ).apply  # type: ignore[attr-defined]

    # A Function with setup_context binds its arguments on every call, which takes as long as a
    # small operator. So outside torch.func, forward saves the context itself.
    def forward(ctx: Any, *inputs: Any) -> Any:
        rules.save(ctx, inputs, output := operator.run(*inputs), in_forward_mode())
        return output

    quick = type(
        f"vcfast_{name}",
        (torch.autograd.Function,),
        {
            "forward": staticmethod(forward),
            "backward": staticmethod(rules.pull_back),
            "jvp": staticmethod(rules.push_forward),
        },
    ).apply  # type: ignore[attr-defined]

    def apply(*inputs: Any) -> Any:
        if is_transformed():
            return transformable(*inputs)
        is_recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*inputs)
        return (quick if is_recorded or in_forward_mode() else operator.run)(*inputs)

    # The compiler sees only the operator, so the dispatcher must lead to the same rules. Its graphs
    # enter forward mode unseen by `in_forward_mode`.
    _LIBRARY.impl(name, transformable, "Autograd")
    _LIBRARY.impl(name, apply, "FuncTorchDynamicLayerFrontMode")

    # After a graph break the compiler would take up the frames inside. This imports it when called.
    apply_uncompiled = torch._disable_dynamo(apply)

    def call(*leading: Any, **named: Any) -> Outputs:
        inputs = [*leading, *map(named.pop, operator.inputs[len(leading) :])] if named else leading
        if is_compiling():
            results = operator.dispatched(*inputs)
        else:
            results = (apply_uncompiled if "torch._dynamo" in sys.modules else apply)(*inputs)
        return operator.outputs(*_as_tuple(results))

    return call


def _as_tuple(results: Any) -> tuple[Any, ...]:
    """torch's operators return a lone tensor bare."""
    return results if isinstance(results, tuple) else (results,)


def _bare(results: tuple[Any, ...]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class _Operator:
    """A function as the dispatcher knows it, without derivatives."""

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
            return _bare(function(*inputs))

        def flat_fake(*inputs: Any) -> Any:
            return _bare(fake(SimpleNamespace(**dict(zip(self.inputs, inputs, strict=True)))))

        returns = Tensor if count == 1 else tuple[(Tensor,) * count]  # type: ignore[misc]
        flat.__signature__ = signature.replace(return_annotation=returns)  # type: ignore[attr-defined]
        tags = [torch.Tag.cudagraph_unsafe] if waits else []
        _LIBRARY.define(name + torch.library.infer_schema(flat, mutates_args=()), tags=tags)
        _LIBRARY.impl(name, flat, "CompositeExplicitAutograd")
        torch.library.register_fake(f"vcfast::{name}", flat_fake, lib=_LIBRARY)
        self.direct, self.dispatched = flat, getattr(torch.ops.vcfast, name).default

    def run(self, *inputs: Any) -> Any:
        # Fake tensors, wrappers and tracers have no storage to read, and must see the call.
        if (
            _PLAIN.issuperset(map(type, inputs))
            and not is_in_torch_dispatch_mode()
            and not torch._C._dispatch_tls_is_dispatch_key_included(_OLD_VMAP)
        ):
            return self.direct(*inputs)
        with torch._C._AutoDispatchBelowAutograd():
            return self.dispatched(*inputs)


class _Rules:
    """The methods of an operator's `autograd.Function`."""

    def __init__(self, operator: _Operator, backward: Backward | None, differentiable: int) -> None:
        self.backward: Any = backward
        self.differentiable, self.input_names = differentiable, operator.inputs
        self.other_outputs = len(operator.outputs._fields) - differentiable
        names = [*operator.inputs, *operator.outputs._fields[differentiable:]]
        self.constant_places = {name: names.index(name) for name in operator.constants}
        self.tensor_names = [name for name in names if name not in self.constant_places]
        self.tensor_places = [names.index(name) for name in self.tensor_names]

    def save(
        self, ctx: Any, inputs: tuple[Any, ...], output: Any, for_forward: bool = True
    ) -> None:
        outputs = _as_tuple(output)
        ctx.mark_non_differentiable(*outputs[self.differentiable :])
        ctx.set_materialize_grads(False)
        values = (*inputs, *outputs[self.differentiable :])
        tensors = [values[at] for at in self.tensor_places]
        ctx.save_for_backward(*tensors)
        ctx.constants = {name: values[at] for name, at in self.constant_places.items()}
        if for_forward:
            ctx.save_for_forward(*tensors)
            ctx.outputs = [
                (own.shape, own.dtype, own.device) for own in outputs[: self.differentiable]
            ]

    def _named(self, ctx: Any, tensors: Any) -> SimpleNamespace:
        return SimpleNamespace(
            **dict(zip(self.tensor_names, tensors, strict=True)), **ctx.constants
        )

    def pull_back(self, ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        upstream = upstream[: self.differentiable]
        if all(part is None for part in upstream):
            return (None,) * len(self.input_names)
        needed = set(compress(self.input_names, ctx.needs_input_grad))
        found = self.backward(_bare(upstream), needed, self._named(ctx, ctx.saved_tensors))
        return tuple(map(found.get, self.input_names))

    def push_forward(self, ctx: Any, *tangents: Any) -> Any:
        """The backward rule is linear in `upstream`, so its own backward pass is its transpose."""
        given = {
            name: tangent
            for name, tangent in zip(self.input_names, tangents, strict=True)
            if isinstance(tangent, Tensor)
        }
        if not self.differentiable:
            return _bare((None,) * self.other_outputs)
        # torch turns forward mode off here, which would make an outer `jvp` of this one zero.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [t if t is None else _primal(t) for t in ctx.saved_tensors]

            def along_tangents(*upstream: Tensor) -> Tensor:
                found = self.backward(_bare(upstream), set(given), self._named(ctx, primals))
                terms = ((found[name] * given[name]).sum() for name in given if name in found)
                return sum(terms, upstream[0].new_zeros(()))

            every = tuple(range(self.differentiable))
            zeros = (torch.zeros(shape, dtype=dtype, device=on) for shape, dtype, on in ctx.outputs)
            results = torch.func.grad(along_tangents, every)(*zeros)
        return _bare((*results, *(None,) * self.other_outputs))


def _primal(tensor: Tensor) -> Tensor:
    return forward_ad.unpack_dual(tensor, level=0).primal if tensor.is_floating_point() else tensor
