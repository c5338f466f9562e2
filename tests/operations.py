"""Arguments for the operations of csrc/operations.h, and a way to run them on copies."""

import functools
import itertools
import math
from types import SimpleNamespace

import torch

from vcfast._core import native
from vcfast._core.native import Measure, Profile, Program

UNWRITTEN = -7
KERNELS = {
    "gaussian": (Measure.SQUARED_DISTANCE, Profile.DECAY),
    "laplacian": (Measure.MANHATTAN, Profile.DECAY),
    "polynomial": (Measure.DOT, Profile.POWER),
    "relative": (Measure.SQUARED_DISTANCE, Profile.RELATIVE_DECAY),
    "linear": (Measure.SQUARED_DISTANCE, Profile.MINUS_HALF),
    "distance": (Measure.MANHATTAN, Profile.IDENTITY),
    "stored": (Measure.STORED, Profile.IDENTITY),
}


def mapped(value, change):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{name: mapped(item, change) for name, item in vars(value).items()})
    return value


def run_on_copies(queue, device, operation, dtype, **arguments):
    """Returns the copies, as the operation left them. Arguments that are one tensor stay one."""

    @functools.cache
    def copied(given):
        if 0 in given.stride() and given.numel():  # an expanded row stays one
            return given[0].to(device, copy=True).expand(given.shape)
        return given.to(device, copy=True)

    copies = mapped(SimpleNamespace(**arguments), copied)
    queue.run(operation, dtype, **vars(copies))
    return mapped(copies, torch.Tensor.cpu)


on_cpu = functools.partial(run_on_copies, native._queue(torch.device("cpu")), "cpu")


def blank(*shape, dtype=torch.float64):
    return torch.full(shape, UNWRITTEN, dtype=dtype)


def kernel(name, gamma=0.05):
    measure, profile = KERNELS[name]
    gamma = torch.tensor(gamma, dtype=torch.float64)
    return SimpleNamespace(measure=measure, profile=profile, gamma=gamma, coef0=0.5, degree=3)


def as_sparse(x):
    ends = x.count_nonzero(1).cumsum(0)
    features, begins = x.nonzero()[:, 1].int(), ends - x.count_nonzero(1)
    return SimpleNamespace(
        values=x[x != 0], features=features, begins=begins, ends=ends, columns=x.shape[1]
    )


def operands(name, form, x, z):
    """`form` is "direct", "product" or "sparse"."""
    centre = torch.full(x.shape[1:], 0.25, dtype=x.dtype) if form == "product" else None
    if form == "sparse":
        sparse_x = as_sparse(x.relu())
        x, z = sparse_x, sparse_x if z is x else as_sparse(z.relu())
    return {"kernel": kernel(name), "x": x, "z": z, "centre": centre}


def classes(sizes, spare=0):
    starts = [0, *itertools.accumulate(sizes), *[UNWRITTEN] * spare]
    return SimpleNamespace(starts=torch.tensor(starts), n_classes=torch.tensor(len(sizes)))


def make_batch(program, sizes, dtype, *, candidates=1, spare=1, ridge=0.5, **fields):
    """Gaussian matrices of classes that lie a little apart, and two rows that have no class."""
    rows, capacity = sum(sizes) + 2, len(sizes) + spare
    x = torch.randn(rows, 3, dtype=torch.float64)
    x[:-2, 0] += 3 * torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    distances_sq = (x[:, None] - x).square().sum(-1)
    tables, slots = (1, 1) if program == Program.BALL else (capacity, math.comb(capacity, 2))
    defaults = {
        "program": program,
        "matrices": torch.stack([torch.exp(-gamma * distances_sq) for gamma in (0.02, 0.1)]),
        "matrix_of": torch.arange(candidates) % 2,
        "ridges": ridge * (1 + torch.rand(candidates, rows, dtype=torch.float64)),
        "classes": classes(sizes, spare),
        "weights": blank(candidates, tables, rows),
        "values": blank(candidates, slots),
        "gaps": blank(candidates, slots),
        "offsets": blank(candidates, slots),
        "n_iter": torch.zeros(candidates, slots, dtype=torch.int64),
        "status": torch.zeros(candidates, slots, dtype=torch.int32),
        "history": None,
        "max_iter": 10**6,
        "steps": 10**6,
    }
    batch = SimpleNamespace(**defaults | fields)
    batch.matrices = batch.matrices.to(dtype)
    return batch


def make_large_problem(sizes, dtype):
    """A ball or a pair of hulls, with weight on about half of the rows, and its matrix."""
    rows = sum(sizes)
    x = torch.randn(rows, 3, dtype=torch.float64)
    matrix = torch.exp(-0.3 * torch.cdist(x, x).square()).to(dtype)
    sides = [torch.randn(size, dtype=torch.float64).relu() for size in sizes]
    for side in sides:
        side[0] = 1
    weights = torch.cat([side / side.sum() for side in sides])
    signed = weights.where(torch.arange(rows) < sizes[0], -weights)
    problem = SimpleNamespace(
        ridges=0.1 + torch.rand(rows, dtype=torch.float64),
        first_size=sizes[0],
        diagonal=matrix.diagonal().double().contiguous(),
        pivot_row=matrix[0].double(),
        products=matrix.double() @ signed,
        weights=weights,
        gradient=blank(rows),
        value=blank(),
        gap=blank(),
        offset=blank(),
        n_iter=torch.tensor(5),
        status=torch.tensor(0, dtype=torch.int32),
        max_iter=10**6,
    )
    return on_cpu("TakeGap", dtype, problem=problem, tol=0.0, is_adam=False).problem, matrix


def selection(problem, set_sizes):
    """The arguments of SelectWorkingSet."""
    rows, support = blank(sum(set_sizes), dtype=torch.int64), blank(dtype=torch.int64)
    return {
        "problem": problem,
        "working_set": SimpleNamespace(rows=rows, first_size=set_sizes[0], support=support),
        "recent_violations": torch.rand_like(problem.weights).mul(0.1).sub(0.05).relu(),
    }


def subproblem(problem, matrix, set_sizes):
    """The arguments of SolveWorkingSet."""
    chosen = on_cpu("SelectWorkingSet", matrix.dtype, **selection(problem, set_sizes)).working_set
    return {
        "problem": problem,
        "working_set": chosen,
        "block": matrix[chosen.rows][:, chosen.rows].contiguous(),
        "changes": blank(len(chosen.rows)),
        "history": blank(native.MOST_STEPS_PER_ROW * len(chosen.rows)),
    }
