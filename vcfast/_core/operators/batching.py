"""Leading axes as a batch: for `vmap`, and for functions that take a stack of problems."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from types import SimpleNamespace
from typing import Any, TypeVar

import torch
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def on_stack(
    call: Callable[..., Any], inputs: Sequence[Any], axes: Sequence[Any], size: int
) -> Any:
    """`vmap` of a batched operator is one call, with one more leading axis."""

    def stacked(value: Any, axis: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return value.expand(size, *value.shape) if axis is None else value.movedim(axis, 0)

    return call(*map(stacked, inputs, axes))


def on_each(call: Callable[..., Any], inputs: Sequence[Any], axes: Sequence[Any], size: int) -> Any:
    """`vmap` of any other operator is a loop."""
    places = [*zip(inputs, axes, strict=True)]
    results = [
        call(
            *(value.select(axis, at) if isinstance(axis, int) else value for value, axis in places)
        )
        for at in range(size)
    ]
    if isinstance(results[0], Tensor):
        return torch.stack(results)
    return tuple(map(torch.stack, zip(*results, strict=True)))


def takes_stack(
    fake: Callable[[Any], Any], *, or_single: bool = False
) -> Callable[[Function], Function]:
    """Gives any leading axes to a function whose tensors have exactly one, or with `or_single` at
    most one. Its argument `gamma` has no other axes. `fake` gives the results of an empty batch."""

    def decorate(function: Any) -> Any:
        names = list(inspect.signature(function).parameters)
        gamma_at = names.index("gamma")

        @wraps(function)
        def with_any_axes(*inputs: Any) -> Any:
            batch, size = inputs[gamma_at].shape, inputs[gamma_at].numel()
            if size == 0:
                return fake(SimpleNamespace(**dict(zip(names, inputs, strict=True))))
            if len(batch) == 1 or (or_single and not batch):
                return function(*inputs)
            flat = (
                value.reshape(size, *value.shape[len(batch) :])
                if isinstance(value, Tensor)
                else value
                for value in inputs
            )
            results = function(*flat)
            # Autograd would refuse a change in place to a view, unless it is detached.
            return results._make(part.view(batch + part.shape[1:]).detach() for part in results)

        return with_any_axes

    return decorate
