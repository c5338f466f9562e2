"""The only module that touches the compiled one: layout, device, stream and thread count.

The operations, and the layout of their arguments, are described in csrc/operations.h.
"""

import os
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from functools import cache, partial
from typing import Any, Literal, NamedTuple

import torch  # before _C, which then shares torch's OpenMP threads
from torch import Tensor

from . import _C
from ._version import __version__

_Measure = IntEnum("_Measure", "SQUARED_DISTANCE MANHATTAN DOT STORED", start=0)
_Profile = IntEnum("_Profile", "IDENTITY MINUS_HALF DECAY RELATIVE_DECAY POWER", start=0)
Program = IntEnum("Program", "BALL HULLS", start=0)
Status = IntEnum("Status", "RUNNING CONVERGED STOPPED NOT_FINITE INDEFINITE", start=0)
GramFault = IntFlag("GramFault", "NOT_FINITE ASYMMETRIC NEGATIVE_MINOR")

# "value" is the kernel itself; "relative" is the equivalent with a zero diagonal that the solvers
# use (csrc/common/kernel.h); "measure" is what the kernel is a function of.
Form = Literal["value", "relative", "measure"]

_FAMILIES = {  # measure, profile of the value, profile of the relative form
    "linear": (_Measure.DOT, _Profile.IDENTITY, _Profile.MINUS_HALF),
    "gaussian": (_Measure.SQUARED_DISTANCE, _Profile.DECAY, _Profile.RELATIVE_DECAY),
    "laplacian": (_Measure.MANHATTAN, _Profile.DECAY, _Profile.RELATIVE_DECAY),
    "polynomial": (_Measure.DOT, _Profile.POWER, _Profile.POWER),
    "precomputed": (_Measure.STORED, _Profile.IDENTITY, _Profile.IDENTITY),
}


class KernelSpec(NamedTuple):
    """A kernel as operators take it: `gamma` is a float64 scalar on the data's device."""

    gamma: Tensor
    family: str
    coef0: float
    degree: int


class Classes(NamedTuple):
    """Where each class starts among rows sorted by class, and how many classes there are."""

    starts: Tensor
    size: Tensor

    @property
    def capacity(self) -> int:
        return self.starts.shape[0] - 1


class Grouping(NamedTuple):
    order: Tensor
    classes: Classes
    rows: Tensor
    lengths: Tensor


class Verdict(NamedTuple):
    status: int
    value: float
    gap: float


@dataclass
class Batch:
    """`Batch` of csrc/common/program.h. Its tensors are contiguous."""

    program: int
    matrices: Tensor
    ridges: Tensor
    classes: Classes
    weights: Tensor
    values: Tensor
    max_iter: int = 0
    steps: int = 0
    matrix_of: Tensor | None = None
    gaps: Tensor | None = None
    n_iter: Tensor | None = None
    status: Tensor | None = None
    history: Tensor | None = None


MACHINE_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_INSTRUCTION_SET = next(iter(_C.backends))


def build_info() -> dict[str, Any]:
    """The version, the CPU instruction set in use, and the CUDA architectures that were built."""
    return {
        "version": __version__,
        "instruction_set": _INSTRUCTION_SET,
        "cuda": "cuda" in _C.backends,
        "cuda_architectures": _C.cuda_architectures.split(),
    }


@cache
def _guard_forks() -> None:
    """OpenMP's threads do not survive a fork: a child that waits for them, in our code or in the
    torch operations around it, hangs. Until we have started any, children are left alone."""
    os.register_at_fork(after_in_child=partial(torch.set_num_threads, 1))


def _queue(device: torch.device) -> _C.Queue:
    if device.type == "cpu":
        _guard_forks()
        return _C.Queue(_C.backends[_INSTRUCTION_SET], torch.get_num_threads(), 0, 0, None)
    if device.type != "cuda":
        raise ValueError(f"vcfast runs on the CPU and on CUDA, but the input is on {device}")
    if "cuda" not in _C.backends:
        raise RuntimeError(
            "the input is on a CUDA device, but vcfast was built without CUDA. Put nvcc on PATH "
            "and rebuild from the source folder: "
            "pip install --force-reinstall --no-deps --no-cache-dir ."
        )
    stream = torch.cuda.current_stream(device).cuda_stream
    allocate = partial(torch.empty, dtype=torch.uint8, device=device)
    return _C.Queue(_C.backends["cuda"], 1, device.index, stream, allocate)


def reads_are_free(device: torch.device) -> bool:
    """Whether Python can look at a result without waiting for a device."""
    return device.type == "cpu"


def _describe(kernel: KernelSpec, form: Form) -> tuple[int, int, Tensor, float, int]:
    measure, value, relative = _FAMILIES[kernel.family]
    profile = {"value": value, "relative": relative, "measure": _Profile.IDENTITY}[form]
    if profile == _Profile.MINUS_HALF:
        measure = _Measure.SQUARED_DISTANCE
    return measure, profile, kernel.gamma, kernel.coef0, kernel.degree


def new_matrix(like: Tensor, rows: int, columns: int) -> Tensor:
    """The system would grant more than it has, and end the process once that was written to."""
    needed = rows * columns * like.itemsize
    if like.is_cpu and needed > MACHINE_BYTES:
        raise MemoryError(
            f"a {rows} x {columns} matrix of {like.dtype} needs {needed / 2**30:.1f} GiB, "
            f"and this machine has {MACHINE_BYTES / 2**30:.1f} GiB"
        )
    return like.new_empty(rows, columns)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b in the operands' dtype: autocast leaves a call with `out` alone."""
    if a.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
        # Gradients are small differences of such products, and TF32 would round them away.
        return (a.double() @ b.double()).to(a.dtype)
    return torch.mm(a, b, out=a.new_empty(a.shape[0], b.shape[1]))


def gram(
    kernel: KernelSpec, form: Form, x: Tensor, z: Tensor | None = None, out: Tensor | None = None
) -> Tensor:
    x = x.contiguous()
    z = x if z is None else z.contiguous()
    out = new_matrix(x, x.shape[0], z.shape[0]) if out is None else out
    _queue(x.device).gram(_describe(kernel, form), x, z, out)
    return out


def decay(distances: Tensor, gammas: Tensor, out: Tensor) -> Tensor:
    _queue(distances.device).decay(distances.contiguous(), gammas.contiguous(), out)
    return out


def product(kernel: KernelSpec, x: Tensor, z: Tensor, weights: Tensor) -> Tensor:
    """The relative form of K(x, z), times `weights`, in float64."""
    out = x.new_empty(x.shape[0], weights.shape[1], dtype=torch.float64)
    _queue(x.device).product(
        _describe(kernel, "relative"),
        x.contiguous(),
        z.contiguous(),
        weights.to(x.dtype).contiguous(),
        out,
    )
    return out


def gradient(
    kernel: KernelSpec, x: Tensor, z: Tensor, coefficients: Tensor, add_transpose: bool
) -> tuple[Tensor, Tensor]:
    """`coefficients` is read through its strides, so an expanded or transposed one is no copy."""
    by_x = x.new_empty(x.shape)
    by_gamma = x.new_empty(x.shape[0], dtype=torch.float64)
    coefficients = coefficients.to(x.dtype).resolve_neg()
    _queue(x.device).gradient(
        _describe(kernel, "value"),
        x.contiguous(),
        z.contiguous(),
        coefficients.data_ptr(),
        coefficients.stride(0),
        coefficients.stride(1),
        add_transpose,
        by_x,
        by_gamma,
    )
    return by_x, by_gamma


def objective(
    kernel: KernelSpec, x: Tensor, on_second_side: Tensor | None, logits: Tensor, ridge: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The value, its gradient to the logits, and the u of value = u' K u."""
    outputs = x.new_empty(()), x.new_empty(x.shape[0]), x.new_empty(x.shape[0])
    _queue(x.device).objective(
        _describe(kernel, "relative"),
        x.contiguous(),
        on_second_side,
        logits.contiguous(),
        ridge,
        *outputs,
    )
    return outputs


def gram_faults(matrix: Tensor) -> int:
    faults = matrix.new_empty((), dtype=torch.int32)
    _queue(matrix.device).check_gram(matrix.contiguous(), faults)
    return int(faults)


def submatrix(matrix: Tensor, rows: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    out = new_matrix(matrix.new_empty(0, dtype=dtype), rows.shape[0], rows.shape[0])
    _queue(matrix.device).submatrix(matrix.contiguous(), rows.contiguous(), out)
    return out


def solve_exact(
    batch: Batch, tol: float, warm: bool, piece_gap: float = 0.0, linear: Tensor | None = None
) -> None:
    _queue(batch.matrices.device).solve_exact(batch, tol, piece_gap, linear, warm)


def solve_adam(batch: Batch, lr: float, tol: float, state: Tensor) -> None:
    """`state` stacks the logits and Adam's two moments."""
    _queue(batch.matrices.device).solve_adam(batch, lr, tol, *state.unbind())


def span(batch: Batch) -> Tensor:
    """On the CPU only."""
    out = torch.zeros_like(batch.weights)
    _queue(out.device).span(batch, out)
    return out


def judge(program: int, dtype: torch.dtype, tol: float, evaluation: list[float]) -> Verdict:
    return Verdict(*_C.judge(program, dtype == torch.float64, tol, evaluation))


def judge_adam(
    program: int,
    dtype: torch.dtype,
    tol: float,
    evaluation: list[float],
    previous: float,
    is_last_step: bool,
) -> Verdict:
    is_double = dtype == torch.float64
    return Verdict(*_C.judge_adam(program, is_double, tol, evaluation, previous, is_last_step))


def group_rows(
    x: Tensor,
    labels: Tensor,
    ignore_index: int,
    capacity: int,
    seed: Tensor | None,
    normalize: bool,
) -> Grouping:
    n = x.shape[0]
    order, starts, count = labels.new_empty(n), labels.new_empty(capacity + 1), labels.new_empty(())
    rows, lengths = x.new_empty(x.shape), x.new_empty(n, dtype=torch.float64)
    _queue(x.device).group_rows(
        x.contiguous(),
        labels.contiguous(),
        ignore_index,
        seed,
        normalize,
        order,
        starts,
        count,
        rows,
        lengths,
    )
    return Grouping(order, Classes(starts, count), rows, lengths)


def ungroup_gradient(grouping: Grouping, by_rows: Tensor, normalize: bool) -> Tensor:
    order, classes, rows, lengths = grouping
    by_x = rows.new_empty(order.shape[0], rows.shape[1])
    _queue(rows.device).ungroup_gradient(
        rows, by_rows.contiguous(), lengths, order, classes, normalize, by_x
    )
    return by_x


def loss_value(grouping: Grouping, distances_sq: Tensor, radius_sq: Tensor | None) -> Tensor:
    """Overwrites each D² and R² with the loss's derivative with respect to it."""
    loss = grouping.rows.new_empty(())
    _queue(loss.device).loss_value(
        grouping.classes, grouping.lengths, distances_sq, radius_sq, loss
    )
    return loss


def gram_gradient(
    classes: Classes,
    weights: Tensor,
    by_distance_sq: Tensor,
    out: Tensor,
    ball_weights: Tensor | None = None,
    by_radius_sq: Tensor | None = None,
) -> Tensor:
    _queue(out.device).gram_gradient(
        classes, weights.contiguous(), by_distance_sq.contiguous(), ball_weights, by_radius_sq, out
    )
    return out
