"""Turns what users pass into tensors, and says what is wrong with it.

The `as_` functions look at types and shapes only, so torch.compile can trace them. The `require_`
functions read values, and run inside operators.
"""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import native
from .memory import MACHINE_BYTES
from .native import GramFault


def as_real(values: Any, name: str) -> Tensor:
    """Returns float64 for float64 and for numpy's integers, and float32 for everything else."""
    if not isinstance(values, Tensor):
        array = _made_dense(values, name) if hasattr(values, "toarray") else np.asarray(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
        dtype = np.float32 if array.dtype in (np.float16, np.float32) else np.float64
        return torch.from_numpy(np.require(array, dtype, ["C", "W", "A"]))
    check_supported(values.device, name)
    if values.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {values.dtype}")
    if values.layout != torch.strided:
        values = values.to_dense()
    return (values if values.dtype == torch.float64 else values.float()).resolve_neg()


def _made_dense(sparse: Any, name: str) -> np.ndarray:
    needed = math.prod(sparse.shape) * max(sparse.dtype.itemsize, 4)
    if needed > MACHINE_BYTES / 6:  # a solve makes several copies
        raise MemoryError(
            f"{name} is made dense here, and would take {needed / 2**30:.1f} GiB, over a sixth of "
            "this machine's memory; only the estimators keep sparse features sparse"
        )
    return sparse.toarray()


def as_matrix(values: Any, name: str) -> Tensor:
    matrix = as_real(values, name)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be 2-D, one row a sample, but has shape {[*matrix.shape]}")
    return matrix


def as_samples(values: Any) -> Tensor:
    x = as_matrix(values, "x")
    if x.shape[0] == 0:
        raise ValueError("x must have at least one row")
    return x


def as_per_row(values: Any, name: str, x: Tensor) -> Tensor:
    """Returns one real number for each row of x."""
    tensor = as_real(values, name)
    return check_per_row(tensor if isinstance(values, Tensor) else tensor.to(x.device), name, x)


def as_labels(labels: Any, x: Tensor) -> Tensor:
    """Returns numbers that sort as the labels do."""
    if not isinstance(labels, Tensor):
        try:
            classes, codes = np.unique(np.asarray(labels), return_inverse=True)
        except TypeError as error:
            raise TypeError(f"labels must be of one type, with none missing: {error}") from None
        if (classes != classes).any():
            raise ValueError("labels contains NaN")
        labels = torch.from_numpy(codes).to(x.device)
    return check_per_row(labels.detach(), "labels", x)


def check_per_row(tensor: Tensor, name: str, x: Tensor) -> Tensor:
    if tensor.ndim != 1 or tensor.shape[0] != x.shape[0]:
        raise ValueError(
            f"{name} must be 1-D, of length {x.shape[0]} (one entry for each row), "
            f"but has shape {[*tensor.shape]}"
        )
    return check_device(tensor, name, x)


def check_supported(device: torch.device, name: str) -> torch.device:
    """Comes before any float64 is made there, which MPS would refuse with words of its own."""
    if device.type not in ("cpu", "cuda", "meta"):
        raise ValueError(f"vcfast runs on the CPU and on CUDA, but {name} is on {device}")
    return device


def check_device(tensor: Tensor, name: str, x: Tensor) -> Tensor:
    if tensor.device != x.device:
        raise ValueError(f"{name} is on device {tensor.device}, but the data is on {x.device}")
    return tensor


def check_number(value: Any, name: str, *, positive: bool = False) -> float:
    if not isinstance(value, (float, Real)):  # the first is far quicker to test
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    number = float(value)
    if not 0 <= number < math.inf or (positive and number == 0):
        wanted = "positive" if positive else "at least 0"
        raise ValueError(f"{name} must be finite and {wanted}, not {value}")
    return number


def check_count(value: Any, name: str, least: int) -> int:
    if not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def check_choice(value: Any, name: str, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_square(matrix: Tensor, name: str) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"with Precomputed(), {name} must be a square Gram matrix, not {[*matrix.shape]}"
        )


def require_finite(tensor: Tensor, name: str) -> None:
    if tensor.numel() and not all(math.isfinite(end) for end in torch.aminmax(tensor.detach())):
        raise ValueError(f"{name} contains NaN or infinity; every value must be finite")


def require_gamma(gamma: Tensor) -> None:
    check_number(gamma.item(), "gamma", positive=True)


def require_samples(x: Tensor, is_precomputed: bool, name: str = "x") -> None:
    if not is_precomputed:
        return require_finite(x, name)
    check_square(x, name)
    found = x.new_empty((), dtype=torch.int32)
    native.run("CheckGram", x, matrix=x.contiguous(), faults=found)
    faults = int(found)
    if faults & GramFault.NOT_FINITE:
        require_finite(x, name)
    if faults:
        cause = "it is not symmetric" if faults & GramFault.ASYMMETRIC else "a minor is negative"
        raise ValueError(f"the Gram matrix {name} must be positive semi-definite, but {cause}")


def require_classes(labels: Tensor, expected: int) -> Tensor:
    """Returns each row's class, counted from 0 in the labels' sorted order."""
    if labels.is_floating_point():
        require_finite(labels, "labels")
    classes, codes = torch.unique(labels, return_inverse=True)
    if (found := classes.shape[0]) != expected:
        hint = "; pairwise_hull_distances takes more" if found > expected else ""
        have = "only one class" if found == 1 else f"{found} classes"
        raise ValueError(f"labels must have two classes, but has {have}{hint}")
    return codes
