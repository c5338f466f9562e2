"""The only module that touches the compiled one. It picks the back end, the stream and the threads.

csrc/operations.h describes the operations, and csrc/bridge/read.h checks their arguments.
"""

import math
import os
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import torch  # before _C, which then shares torch's OpenMP threads
from torch import Tensor

from .. import _C
from .._version import __version__
from .memory import MACHINE_BYTES

Measure, Profile, Program, Status = _C.Measure, _C.Profile, _C.Program, _C.Status
GramFault, LossObjective = _C.GramFault, _C.LossObjective
MOST_STEPS_PER_ROW, WIDE_COLUMNS = _C.MOST_STEPS_PER_ROW, _C.WIDE_COLUMNS
MOST_SHAPLEY_NODES, ROUNDED_STEP = _C.MOST_SHAPLEY_NODES, _C.ROUNDED_STEP

_CPU = torch.device("cpu")
# torch keeps pinned memory for reuse, so larger uploads, which take long anyway, are not pinned.
_MOST_PINNED_BYTES = 2**25
_INSTRUCTION_SET = next(iter(_C.backends))


class Placed(Protocol):
    @property
    def dtype(self) -> torch.dtype: ...
    @property
    def device(self) -> torch.device: ...


def run(operation: str, like: Placed, /, **arguments: object) -> None:
    """Runs an operation on the device of `like`, and with its dtype as T."""
    _queue(like.device).run(operation, like.dtype, **arguments)


def run_on_host(operation: str, dtype: torch.dtype, /, **arguments: object) -> None:
    """Runs an operation that only the CPU has. Arrays are read and written where they lie."""
    for name, value in arguments.items():
        if isinstance(value, np.ndarray):
            arguments[name] = torch.from_numpy(value)
    _cpu_queue(_INSTRUCTION_SET, torch.get_num_threads()).run(operation, dtype, **arguments)


def build_info() -> dict[str, Any]:
    """Returns the version, the CPU instruction set in use, and the CUDA architectures built."""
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


@cache
def _cpu_queue(instruction_set: str, threads: int) -> _C.Queue:
    _guard_forks()
    return _C.Queue(_C.backends[instruction_set], threads, _CPU, 0, None)


def _queue(device: torch.device) -> _C.Queue:
    if device == _CPU:
        return _cpu_queue(_INSTRUCTION_SET, torch.get_num_threads())
    if device.type != "cuda":
        raise ValueError(f"vcfast runs on the CPU and on CUDA, but the input is on {device}")
    if "cuda" not in _C.backends:
        raise RuntimeError(
            "the input is on a CUDA device, but vcfast was built without CUDA, because "
            f"{_C.cuda_absent_because}\nWith an nvcc that works, rebuild from the source folder: "
            "pip install --force-reinstall --no-deps --no-cache-dir ."
        )
    stream = torch.cuda.current_stream(device).cuda_stream
    allocate = partial(torch.empty, dtype=torch.uint8, device=device)
    return _C.Queue(_C.backends["cuda"], 1, device, stream, allocate)


def is_gpu(device: torch.device) -> bool:
    """Returns whether launches must be wide, and Python must wait to look at a result."""
    return device.type != "cpu"


def multiprocessors(gpu: torch.device) -> int:
    return torch.cuda.get_device_properties(gpu).multi_processor_count


def upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Returns the values on a device. On the CPU it makes no copy. It waits for a GPU only if the
    values are too large to pin."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    if device.type == "cuda" and tensor.is_cpu and tensor.nbytes <= _MOST_PINNED_BYTES:
        tensor = tensor.pin_memory()  # a copy from pageable memory may wait for the stream
    return tensor.to(device, non_blocking=is_gpu(device))  # a copy to the host must be waited for


def download(*tensors: Any) -> list[np.ndarray]:
    """Waits for a device once."""
    if not is_gpu(tensors[0].device):
        return [tensor.numpy() for tensor in tensors]
    joined = torch.cat([tensor.flatten().double() for tensor in tensors]).cpu()
    parts = joined.split([tensor.numel() for tensor in tensors])
    return [part.view(t.shape).to(t.dtype).numpy() for part, t in zip(parts, tensors, strict=True)]


def new_matrix(like: Placed, *shape: int) -> Tensor:
    """Refuses a matrix larger than memory. The system would grant it, and then end the process."""
    needed = math.prod(shape) * like.dtype.itemsize
    if needed > MACHINE_BYTES and like.device.type == "cpu":
        size = " x ".join(map(str, shape))
        raise MemoryError(
            f"a {size} matrix of {like.dtype} needs {needed / 2**30:.1f} GiB, "
            f"and this machine has {MACHINE_BYTES / 2**30:.1f} GiB"
        )
    return torch.empty(shape, dtype=like.dtype, device=like.device)


def rounds_products(a: Tensor) -> bool:
    """Returns whether the user has let torch multiply such matrices in TF32."""
    is_allowed = torch.backends.cuda.matmul.fp32_precision == "tf32"
    return is_allowed and is_gpu(a.device) and a.dtype == torch.float32


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Returns a @ b in the operands' dtype, as autocast leaves a call with `out` alone."""
    if rounds_products(a):
        # Gradients are small differences of such products, and TF32 would round them away.
        return (a.double() @ b.double()).to(a.dtype)
    return (torch.mm if a.ndim == 2 else torch.bmm)(
        a, b, out=a.new_empty(*a.shape[:-1], b.shape[-1])
    )
