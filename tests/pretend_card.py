"""The emulator's device: host memory that says it is on cuda:0, under torch's rules for devices.

A storage carries the mark, so views share it. Python's calls to torch are checked, also inside the
backward passes that are written in Python. torch's own derivative formulas are trusted.
"""

from contextlib import contextmanager
from unittest import mock

import torch
from torch import Tensor
from torch._C import _functorch
from torch._ops import HigherOrderOperator, OpOverload
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("cuda", 0)
FREE_BYTES = 2**35

# Other functions take a host tensor without axes as a number.
_TAKE_NO_HOST_SCALAR = {"cat", "stack", "gather", "index_select", "scatter_add_", "index_add_"}
# These copy from their other tensor, or read only its shape or its type.
_TAKE_ANY_DEVICE = {"copy_", "__set__", "view_as", "expand_as", "reshape_as", "result_type"}
_TAKE_ANY_DEVICE |= {"is_same_size", "_has_compatible_shallow_copy_type"}
_DEVICE_FIELDS = {"device": CARD, "is_cuda": True, "is_cpu": False}


def _storage(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    if _functorch.is_legacy_batchedtensor(tensor):
        return None
    if tensor.layout != torch.strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return tensor.untyped_storage()


def _has_mark(tensor, name):
    with torch._C.DisableTorchFunction():
        storage = _storage(tensor)
    # A gradient that is batched by the older vmap hides its storage, and comes from the card.
    return name == "is_on_card" if storage is None else hasattr(storage, name)


def is_on_card(tensor):
    return _has_mark(tensor, "is_on_card")


def _tensors_in(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _marked(values, name="is_on_card"):
    with torch._C.DisableTorchFunction():
        for storage in map(_storage, _tensors_in(values)):
            if storage is not None:
                setattr(storage, name, True)
    return values


def _is_card(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _refuse_mixture(name):
    raise RuntimeError(
        f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu"
    )


def _read_field(function, tensor):
    field = getattr(function.__self__, "__name__", "")
    if not is_on_card(tensor):
        return function(tensor)
    return _DEVICE_FIELDS[field] if field in _DEVICE_FIELDS else _marked(function(tensor))


def _moved(name, tensor, arguments, named):
    """Does `to`, `cpu`, `cuda` and `type_as`. A move between the devices is a copy."""
    device, dtype, copy = name, None, named.pop("copy", False)
    if arguments and isinstance(arguments[0], Tensor):
        device, dtype = CARD if is_on_card(arguments[0]) else "cpu", arguments[0].dtype
    elif name == "to":
        device, dtype = torch._C._nn._parse_to(*arguments, **named)[:2]
    ends_on_card = is_on_card(tensor) if device is None else _is_card(device)
    moved = tensor.to(
        "cpu" if ends_on_card else device,
        dtype,
        copy=copy or ends_on_card != is_on_card(tensor),
        memory_format=named.get("memory_format", torch.preserve_format),
    )
    return _marked(moved) if ends_on_card else moved


def _made_on(device, function, arguments, named):
    made = function(*arguments, **named | {"device": "cpu" if _is_card(device) else device})
    if function.__name__ in ("as_tensor", "asarray") and is_on_card(made) != _is_card(device):
        made = made.clone()  # it may share its argument's memory
    return _marked(made) if _is_card(device) else made


def _check_indexing(name, tensor, index, value=None):
    """A tensor on the card takes the host's indices, but not the other way round."""
    indices = [own for own in _tensors_in(index) if own.ndim]
    if not is_on_card(tensor) and any(map(is_on_card, indices)):
        _refuse_mixture(name)
    is_scattered = indices and isinstance(value, Tensor) and value.ndim
    if is_scattered and is_on_card(value) != is_on_card(tensor):
        _refuse_mixture(name)


def _check_operands(name, tensors, out):
    is_in_place = name.endswith("_") and not name.endswith("__")
    written = _tensors_in(out) or tensors[:is_in_place]
    on_host = [tensor for tensor in tensors if not is_on_card(tensor)]
    if not all(map(is_on_card, written)) or any(
        tensor.ndim or name in _TAKE_NO_HOST_SCALAR for tensor in on_host
    ):
        _refuse_mixture(name)


class _Card(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), named=None):
        named, name = dict(named or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return _read_field(function, *arguments)
        if name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, arguments[0], arguments[1:], named)
        if name == "pin_memory":
            return _marked(arguments[0].clone(), "is_pinned_for_card")
        if name == "is_pinned":
            return _has_mark(arguments[0], "is_pinned_for_card")
        if named.get("device") is not None and name != "_parse_to":
            return _made_on(named["device"], function, arguments, named)
        tensors = _tensors_in((arguments, named))
        if not any(map(is_on_card, tensors)):
            return function(*arguments, **named)

        for tensor in filter(is_on_card, tensors):
            if tensor.grad_fn is not None:
                tensor.grad_fn.metadata["is_on_card"] = True
        if name in ("numpy", "__array__") and not named.get("force"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("backward", "grad") or isinstance(function, HigherOrderOperator | OpOverload):
            with self:  # these call back into Python, for which torch would set the mode aside
                result = torch.overrides.redispatch_function(function, types, arguments, named)
            return _placed_like(arguments[1], result) if name == "grad" else result
        if name in ("__getitem__", "__setitem__"):
            _check_indexing(name, *arguments)
        elif name not in _TAKE_ANY_DEVICE:
            _check_operands(name, tensors, named.get("out"))
        result = function(*arguments, **named)
        follows_first = name in _TAKE_ANY_DEVICE or name == "__getitem__"
        return result if follows_first and not is_on_card(tensors[0]) else _marked(result)


def _placed_like(inputs, gradients):
    return tuple(
        own if own is None else _moved("cuda" if is_on_card(like) else "cpu", own, (), {})
        for like, own in zip(_tensors_in(inputs), gradients, strict=True)
    )


def _is_of_card(node):
    """Under nested transforms, Python never sees the outputs of the inner nodes."""
    return node.metadata.get("is_on_card") or any(map(is_on_card, _tensors_in(node.saved_tensors)))


def _marked_forward_mode(node, *tangents, run=BackwardCFunction.apply_jvp):
    return run(node, *_marked(tangents) if _is_of_card(node) else tangents)


def _checked_backward(node, *upstream, run=BackwardCFunction.apply):
    """torch's own formulas lose the mark, so the gradient of a card's tensor gets it again."""
    if not _is_of_card(node):
        return run(node, *upstream)
    gradients = run(node, *_marked(upstream))
    if any(own.ndim and not is_on_card(own) for own in _tensors_in(gradients)):
        _refuse_mixture(f"a gradient of {node.name()}")
    return gradients


class HostQueue:
    """Refuses the card's tensors, which would reach it if a call escaped the mode."""

    def __init__(self, queue):
        self._queue = queue

    def run(self, operation, dtype, **arguments):
        assert not any(map(is_on_card, _tensors_in(arguments))), f"{operation} ran on the host"
        self._queue.run(operation, dtype, **arguments)


@contextmanager
def pretend_card():
    """Within this, tensors can be made on CARD and moved to it."""
    memory = {
        "mem_get_info": lambda device: (FREE_BYTES, FREE_BYTES),
        "memory_reserved": lambda device: 0,
        "memory_allocated": lambda device: 0,
    }
    with (
        mock.patch.multiple(torch.cuda, **memory),
        mock.patch.multiple(
            BackwardCFunction, apply=_checked_backward, apply_jvp=_marked_forward_mode
        ),
        _Card(),
    ):
        yield CARD
