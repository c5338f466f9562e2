"""Turns what users pass into tensors, and says what is wrong with it.

The `as_` functions look at types and shapes only, so torch.compile can trace them. The `require_`
functions read values, and run inside operators.
"""

import math
from collections.abc import Sequence
from functools import reduce
from numbers import Integral, Real
from operator import or_
from typing import Any, NamedTuple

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


def as_matrices(values: Any, name: str) -> Tensor:
    """Returns a matrix, which may have leading dimensions."""
    matrix = as_real(values, name)
    if matrix.ndim < 2:
        raise ValueError(
            f"{name} must be 2-D, one row a sample, or a batch of such matrices, but has shape "
            f"{[*matrix.shape]}"
        )
    return matrix


def as_samples(values: Any) -> Tensor:
    x = as_matrices(values, "x")
    if x.shape[-2] == 0:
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
        labels = torch.from_numpy(codes.reshape(np.shape(labels))).to(x.device)
    return check_per_row(labels.detach(), "labels", x)


def check_per_row(tensor: Tensor, name: str, x: Tensor) -> Tensor:
    if tensor.ndim == 0 or tensor.shape[-1] != x.shape[-2]:
        raise ValueError(
            f"{name} must be 1-D, of length {x.shape[-2]} (one entry for each row), or a batch of "
            f"such vectors, but has shape {[*tensor.shape]}"
        )
    return check_device(tensor, name, x)


def common_batch(**shapes: Sequence[int]) -> tuple[int, ...]:
    """Returns what some arguments' leading dimensions broadcast to."""
    sizes = [1] * max(map(len, shapes.values()))
    for shape in shapes.values():
        for axis in range(-len(shape), 0):
            if sizes[axis] == 1:
                sizes[axis] = shape[axis]
            elif shape[axis] != 1 and shape[axis] != sizes[axis]:
                found = ", ".join(f"{name} has {[*own]}" for name, own in shapes.items())
                raise ValueError(f"the leading (batch) dimensions do not broadcast: {found}")
    return tuple(sizes)


def broadcast(x: Tensor, **per_row: Tensor | None) -> list[Any]:
    """Returns x and the vectors with the same leading dimensions. None stays None."""
    shapes = {name: own.shape[:-1] for name, own in per_row.items() if own is not None}
    if all(shape == x.shape[:-2] for shape in shapes.values()):
        return [x, *per_row.values()]
    batch = common_batch(x=x.shape[:-2], **shapes)
    vectors = (own if own is None else own.expand(*batch, -1) for own in per_row.values())
    return [x.expand(*batch, -1, -1), *vectors]


def filled(shape: Sequence[int], number: float, device: torch.device) -> Tensor:
    """Returns a number as a float64 tensor."""
    if torch.compiler.is_compiling():  # it would compile `full` anew for each number
        return torch.ones(shape, dtype=torch.float64, device=device) * number
    return torch.full(shape, number, dtype=torch.float64, device=device)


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
    if matrix.shape[-2] != matrix.shape[-1]:
        raise ValueError(
            f"with Precomputed(), {name} must be a square Gram matrix, not {[*matrix.shape]}"
        )


def require_finite(tensor: Tensor, name: str) -> None:
    if tensor.numel() and not all(math.isfinite(end) for end in torch.aminmax(tensor.detach())):
        raise ValueError(f"{name} contains NaN or infinity; every value must be finite")


def require_gamma(gamma: Tensor) -> None:
    for end in [gamma] if gamma.numel() == 1 else gamma.aminmax():
        check_number(end.item(), "gamma", positive=True)


def require_ridges(ridges: Tensor) -> np.ndarray | None:
    """Returns which rows of [problems, rows] are left out, if any is."""
    if (greatest := ridges.max().item()) < math.inf:
        return None
    if math.isnan(greatest):
        raise ValueError("sample_weight must be finite and at least 0")
    is_left_out = ridges.isinf().cpu().numpy()
    if is_left_out.all(1).any():
        raise ValueError("sample_weight must leave each problem a row, but one has only zeros")
    return is_left_out


def require_samples(x: Tensor, is_precomputed: bool, name: str = "x") -> None:
    if not is_precomputed:
        return require_finite(x, name)
    check_square(x, name)
    stack = x.contiguous() if x.ndim == 3 else x.contiguous()[None]
    found = x.new_empty(len(stack), dtype=torch.int32)
    native.run("CheckGram", x, matrix=stack, faults=found)
    faults = reduce(or_, found.tolist())
    if faults & GramFault.NOT_FINITE:
        require_finite(x, name)
    if faults:
        cause = "it is not symmetric" if faults & GramFault.ASYMMETRIC else "a minor is negative"
        raise ValueError(f"the Gram matrix {name} must be positive semi-definite, but {cause}")


class SortedLabels(NamedTuple):
    codes: np.ndarray
    """Each row's class, counted from 0 in the labels' sorted order."""
    order: np.ndarray
    """The rows, sorted stably by class."""
    starts: np.ndarray
    """Where each class starts in that order, and where the last one ends."""


def require_classes(
    labels: Tensor, expected: int, is_left_out: np.ndarray | None = None
) -> SortedLabels:
    """Sorts [problems, rows] on the host. A row that is left out joins any class."""
    values = (labels.double() if labels.is_floating_point() else labels).cpu().numpy()
    problems = np.arange(len(values))[:, None]
    if is_left_out is not None:
        values = np.where(is_left_out, values[problems, is_left_out.argmin(1)[:, None]], values)
    if labels.is_floating_point() and not np.isfinite(values).all():
        raise ValueError("labels contains NaN or infinity; every value must be finite")
    order = values.argsort(1, kind="stable")
    in_order, is_bound = values[problems, order], np.ones((len(values), values.shape[1] + 1), bool)
    is_bound[:, 1:-1] = in_order[:, 1:] != in_order[:, :-1]
    ranks = is_bound[:, :-1].cumsum(1) - 1
    if (is_wrong := ranks[:, -1] != expected - 1).any():
        at = int(is_wrong.argmax())
        raise ValueError(
            _other_classes(ranks[at, -1] + 1, expected, at, len(values), is_left_out is not None)
        )
    codes = np.empty_like(ranks)
    codes[problems, order] = ranks
    return SortedLabels(codes, order, is_bound.nonzero()[1].reshape(len(values), -1))


def _other_classes(found: int, expected: int, at: int, problems: int, is_weighted: bool) -> str:
    wanted = "two classes" if expected == 2 else f"{expected} classes, as the first problem has"
    where = f" in problem {at} of the batch" * (problems > 1)
    where += " among the rows with a sample_weight" * is_weighted
    have = "only one class" if found == 1 else f"{found} classes"
    hint = "; pairwise_hull_distances takes more" * bool(found > expected == 2)
    return f"labels must have {wanted}, but has {have}{where}{hint}"
