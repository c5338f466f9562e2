"""Each operation of csrc/operations.h on CUDA against the CPU back end, at the kernels' edges.

The sizes lie on both sides of each tile, warp and size class. Between them, the tests that are not
heavy reach every kernel, so tools/gpu_check.py runs them under compute-sanitizer.
"""

import copy
import functools
import itertools
import math
from types import SimpleNamespace

import pytest
import torch

from vcfast import _native

pytestmark = pytest.mark.parametrize("backend", ["emulated", "cuda"], indirect=True)

SQUARED_DISTANCE, MANHATTAN, DOT, STORED = _native._Measure
IDENTITY, MINUS_HALF, DECAY, RELATIVE_DECAY, POWER = _native._Profile
BALL, HULLS = _native.Program
RUNNING, CONVERGED, STOPPED, NOT_FINITE, INDEFINITE = _native.Status
HAS_NON_FINITE, ASYMMETRIC, NEGATIVE_MINOR = _native.GramFault
UNWRITTEN = -7

KERNELS = {
    "gaussian": (SQUARED_DISTANCE, DECAY),
    "laplacian": (MANHATTAN, DECAY),
    "polynomial": (DOT, POWER),
    "relative": (SQUARED_DISTANCE, RELATIVE_DECAY),
    "linear": (SQUARED_DISTANCE, MINUS_HALF),
    "distance": (MANHATTAN, IDENTITY),
    "stored": (STORED, IDENTITY),
}
# Rows of x, rows of z, width. A tile has 64 x 64 entries, and stages 16 features at a time.
SHAPES = [(1, 1, 1), (63, 65, 15), (64, 64, 16), (65, 63, 17), (3, 700, 33), (600, 130, 2)]
EMPTY_SHAPES = [(0, 5, 3), (5, 0, 3), (5, 4, 0)]
# Rows in each class: pairs for a thread, a warp, a small block and a large one.
CLASS_SIZES = [[1, 1], [1, 2], [16, 16], [16, 17], [256, 256], [256, 257], [1, 1, 31, 2, 40, 1]]


def mapped(value, change):
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, tuple):
        return tuple(mapped(item, change) for item in value)
    if isinstance(value, SimpleNamespace):
        return SimpleNamespace(**{name: mapped(item, change) for name, item in vars(value).items()})
    return value


def run_on_copies(queue, device, operation, *arguments):
    """Returns the copies, as the operation left them. Arguments that are one tensor stay one."""
    copies = mapped(arguments, functools.cache(lambda given: given.to(device, copy=True)))
    passed = list(copies)
    if operation == "gradient":
        passed[3] = passed[3].data_ptr()  # the coefficients, which may have any strides
    getattr(queue, operation)(*passed)
    return mapped(copies, torch.Tensor.cpu)


# Made before the `backend` fixture can send CPU tensors to the emulator.
on_cpu = functools.partial(run_on_copies, _native._queue(torch.device("cpu")), "cpu")


@pytest.fixture
def run(backend):
    device = torch.empty(0, device=backend).device  # with its index
    return functools.partial(run_on_copies, _native._queue(device), device)


def blank(*shape, dtype=torch.float64):
    return torch.full(shape, UNWRITTEN, dtype=dtype)


def kernel(name, gamma=0.05):
    return (*KERNELS[name], torch.tensor(gamma, dtype=torch.float64), 0.5, 3)


def classes(sizes, spare=0):
    starts = [0, *itertools.accumulate(sizes), *[UNWRITTEN] * spare]
    return torch.tensor(starts), torch.tensor(len(sizes))


def assert_close(found, expected, dtype):
    """To round-off at the scale of the largest entry."""
    tolerance = 0
    if expected.is_floating_point() and expected.numel():
        tolerance = 100 * torch.finfo(dtype).eps * expected.nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def compare(run, dtype, operation, *arguments):
    """Every tensor ends as it does on the CPU, including the entries that neither may write."""
    found, expected = run(operation, *arguments), on_cpu(operation, *arguments)
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(ours, torch.Tensor):
            assert_close(ours, theirs, dtype)
    return found


@pytest.mark.parametrize("name", [name for name in KERNELS if name != "stored"])
def test_gram(run, dtype, name):
    for m, n, width in SHAPES + EMPTY_SHAPES:
        x, z = torch.randn(m, width, dtype=dtype), torch.randn(n, width, dtype=dtype)
        compare(run, dtype, "gram", kernel(name), x, z, blank(m, n, dtype=dtype))


@pytest.mark.parametrize(("rows", "width"), [(64, 32), (65, 31), (65, 32), (400, 40)])
def test_gram_of_x_with_itself_is_symmetric(run, dtype, rows, width):
    x = torch.randn(rows, width, dtype=dtype)
    out = compare(run, dtype, "gram", kernel("gaussian"), x, x, blank(rows, rows, dtype=dtype))[-1]
    assert torch.equal(out, out.T)


def test_decay(run, dtype):
    gammas = torch.tensor([1e-9, 0.3, 1e9], dtype=torch.float64)
    distances = torch.rand(70, 70, dtype=dtype)
    compare(run, dtype, "decay", distances, gammas, blank(3, 70, 70, dtype=dtype))


@pytest.mark.parametrize("columns", [0, 1, 2, 17])
@pytest.mark.parametrize("name", ["gaussian", "polynomial", "stored"])
def test_product(run, dtype, name, columns):
    for m, n, width in SHAPES + EMPTY_SHAPES:
        x = torch.randn(m, n if name == "stored" else width, dtype=dtype)
        x[-1:] = x[:1]
        z, weights = torch.randn(n, width, dtype=dtype), torch.rand(n, columns, dtype=dtype)
        out = compare(run, dtype, "product", kernel(name), x, z, weights, blank(m, columns))[-1]
        assert torch.equal(out[-1:], out[:1])


@pytest.mark.parametrize("layout", ["rows", "columns", "one row", "plus transpose"])
@pytest.mark.parametrize("name", ["gaussian", "laplacian", "polynomial"])
def test_gradient(run, dtype, name, layout):
    for m, n, width in SHAPES + EMPTY_SHAPES:
        add_transpose = layout == "plus transpose"
        x = torch.randn(min(m, 130) if add_transpose else m, width, dtype=dtype)
        z = x if add_transpose else torch.randn(n, width, dtype=dtype)
        m, n = len(x), len(z)
        strides = {"columns": (1, m), "one row": (0, 1)}.get(layout, (n, 1))
        coefficients = torch.rand(n if layout == "one row" else m * n, dtype=dtype)
        outputs = blank(m, width, dtype=dtype), blank(m)
        arguments = kernel(name), x, z, coefficients, *strides, add_transpose, *outputs
        compare(run, dtype, "gradient", *arguments)


@pytest.mark.parametrize(("gamma", "far"), [(1e300, 1.0), (1.0, 1e30)])
def test_an_entry_that_underflows_adds_no_gradient(run, dtype, gamma, far):
    x, ones = torch.tensor([[0.0], [far]], dtype=dtype), torch.ones(4, dtype=dtype)
    arguments = x, x, ones, 2, 1, True, blank(2, 1, dtype=dtype), blank(2)
    *_, by_x, by_gamma = run("gradient", kernel("gaussian", gamma), *arguments)
    assert by_x.eq(0).all()
    assert by_gamma.eq(0).all()


@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
@pytest.mark.parametrize("name", ["relative", "linear", "polynomial", "stored"])
def test_objective(run, dtype, name, program):
    for rows, width in [(2, 1), (5, 0), (32, 33), (33, 300), (513, 3)]:
        x = torch.randn(rows, width, dtype=dtype)
        sides = torch.arange(rows) % 3 == 1 if program == HULLS else None
        logits = 1000 + torch.randn(rows, dtype=dtype)
        outputs = blank(dtype=dtype), blank(rows, dtype=dtype), blank(rows, dtype=dtype)
        arguments = x @ x.T if name == "stored" else x, sides, logits, 0.25, *outputs
        compare(run, dtype, "objective", kernel(name), *arguments)


@pytest.mark.parametrize("place", [(0, 0), (63, 64), (64, 63), (129, 5), (129, 129)])
def test_check_gram_finds_one_bad_entry(run, dtype, place):
    def faults(matrix):
        return run("check_gram", matrix, blank(dtype=torch.int32))[-1].item()

    sound = torch.eye(130, dtype=dtype)
    assert faults(sound) == faults(sound[:0, :0]) == 0
    on_diagonal = place[0] == place[1]
    for entry, fault in [(0.5, 0), (-2.0, NEGATIVE_MINOR), (math.inf, None), (math.nan, None)]:
        matrix = sound.clone()
        matrix[place] = entry
        if fault is None:
            assert faults(matrix) & HAS_NON_FINITE
        else:
            assert faults(matrix) == fault | (0 if on_diagonal else ASYMMETRIC)


@pytest.mark.parametrize("count", [0, 1, 97])
def test_submatrix(run, dtype, count):
    matrix, rows = torch.randn(50, 50, dtype=dtype), torch.randint(50, (count,))
    compare(run, dtype, "submatrix", matrix, rows, blank(count, count, dtype=dtype))


def make_batch(program, sizes, dtype, *, candidates=1, spare=1, ridge=0.5, **fields):
    """Gaussian matrices of classes that lie a little apart, and two rows that have no class."""
    rows, capacity = sum(sizes) + 2, len(sizes) + spare
    x = torch.randn(rows, 3, dtype=torch.float64)
    x[:-2, 0] += 3 * torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    distances_sq = (x[:, None] - x).square().sum(-1)
    tables, slots = (1, 1) if program == BALL else (capacity, math.comb(capacity, 2))
    defaults = {
        "program": program,
        "matrices": torch.stack([torch.exp(-gamma * distances_sq) for gamma in (0.02, 0.1)]),
        "matrix_of": torch.arange(candidates) % 2,
        "ridges": ridge * (1 + torch.rand(candidates, rows, dtype=torch.float64)),
        "classes": classes(sizes, spare),
        "weights": blank(candidates, tables, rows),
        "values": blank(candidates, slots),
        "gaps": blank(candidates, slots),
        "n_iter": torch.zeros(candidates, slots, dtype=torch.int64),
        "status": torch.zeros(candidates, slots, dtype=torch.int32),
        "history": None,
        "max_iter": 10**6,
        "steps": 10**6,
    }
    batch = SimpleNamespace(**defaults | fields)
    batch.matrices = batch.matrices.to(dtype)
    return batch


def solve_exact(run, batch, tol=1e-5, piece_gap=0.0, linear=None, warm=False):
    return run("solve_exact", batch, tol, piece_gap, linear, warm)[0]


def assert_same_optimum(found, **options):
    """The values agree with the CPU's within the gaps, and belong to the weights returned."""
    fresh = copy.deepcopy(found)
    fresh.status.zero_()
    fresh.steps = 10**6
    fresh.history = None
    expected = solve_exact(on_cpu, fresh, **options)
    solved = expected.status == CONVERGED
    assert torch.equal(found.status, expected.status)
    assert torch.equal(found.weights == UNWRITTEN, expected.weights == UNWRITTEN)
    slack = found.gaps + expected.gaps + 1e-13
    assert ((found.values - expected.values).abs() <= slack)[solved].all()

    fresh.steps = 0
    appraised = solve_exact(on_cpu, fresh, **options | {"warm": True})
    torch.testing.assert_close(found.values, appraised.values, rtol=0, atol=1e-12)
    torch.testing.assert_close(found.gaps, appraised.gaps, rtol=0, atol=1e-12)


@pytest.mark.parametrize("sizes", CLASS_SIZES, ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_exact(run, dtype, program, sizes):
    batch = make_batch(program, sizes, dtype, candidates=2, ridge=0.05)
    found = solve_exact(run, batch)
    assert found.status[:, 0].eq(CONVERGED).all()
    assert_same_optimum(found)


@pytest.mark.parametrize("sizes", [[], [1], [5]], ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_exact_with_fewer_than_two_classes(run, dtype, program, sizes):
    assert_same_optimum(solve_exact(run, make_batch(program, sizes, dtype, spare=2)))


@pytest.mark.parametrize("sizes", [[1, 3, 2] * 24 + [33, 1, 35], [150, 20, 20] * 4], ids=len)
def test_solve_exact_with_more_problems_than_teams(run, sizes):
    """A block then reuses its shared memory, for problems of very different sizes."""
    batch = make_batch(HULLS, sizes, torch.float32, spare=30)
    found = solve_exact(run, batch, tol=1e-2)
    assert_same_optimum(found, tol=1e-2)
    # The solver recovers from many a race, and only its path shows that there was one.
    assert torch.equal(solve_exact(run, batch, tol=1e-2).weights, found.weights)


@pytest.mark.heavy
@pytest.mark.parametrize("sizes", [[1100, 30], [2300, 5, 600], [4300, 4300]], ids=str)
def test_solve_exact_beyond_shared_memory(run, backend, sizes):
    """The emulator's holds about 2,200 rows, and an H100's about 8,100."""
    if sum(sizes) > 3000 and backend.type == "cpu":
        pytest.skip("needed only on a real device")
    batch = make_batch(HULLS, sizes, torch.float32, candidates=2, ridge=0.1)
    assert_same_optimum(solve_exact(run, batch, tol=1e-2), tol=1e-2)


@pytest.mark.parametrize("sizes", [[9, 9], [30, 30]], ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_exact_in_several_calls(run, dtype, program, sizes):
    batch = make_batch(program, sizes, dtype, spare=0, steps=5, max_iter=8, history=blank(6))
    first = solve_exact(run, batch)
    assert (first.status.item(), first.n_iter.item()) == (RUNNING, 5)
    assert first.history[-1] == first.values.item()
    assert (first.history.diff() * (1 if program == BALL else -1) > 0).all()

    second = solve_exact(run, first, warm=True)
    assert (second.status.item(), second.n_iter.item()) == (STOPPED, 8)
    assert second.history[0] == first.values.item()
    assert torch.equal(solve_exact(run, second, warm=True).weights, second.weights)


@pytest.mark.parametrize("totals", [(0.3, 0.6), (0.0, 0.6)], ids=str)
@pytest.mark.parametrize("size", [1, 9, 30])
def test_solve_exact_on_a_piece_of_a_program(run, dtype, size, totals):
    batch = make_batch(HULLS, [size, size], dtype, spare=0)
    batch.weights[0, 1, :size], batch.weights[0, 0, size:-2] = totals[0] / size, totals[1] / size
    linear = torch.randn(2 * size + 2, dtype=torch.float64)
    options = {"tol": 0.0, "piece_gap": 1e-5, "linear": linear, "warm": True}
    found = solve_exact(run, batch, **options)
    assert_same_optimum(found, **options)
    assert found.weights[0, 1, :size].sum().item() == pytest.approx(totals[0])


def solve_adam(run, batch, tol=0.0):
    state = [torch.zeros_like(batch.weights) for _ in range(3)]
    return run("solve_adam", batch, 0.05, tol, *state)


@pytest.mark.parametrize("sizes", CLASS_SIZES, ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_adam(run, dtype, program, sizes):
    batch = make_batch(program, sizes, dtype, candidates=2, max_iter=4)
    found, expected = solve_adam(run, batch)[0], solve_adam(on_cpu, batch)[0]
    for name in ["weights", "values", "gaps", "n_iter", "status"]:
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), rtol=0, atol=1e-7)


@pytest.mark.parametrize("entry", [math.nan, math.inf])
@pytest.mark.parametrize("size", [1, 9, 30])
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solvers_stop_at_an_entry_that_is_not_finite(run, dtype, program, size, entry):
    batch = make_batch(program, [size, size], dtype, spare=0)
    batch.matrices[:, -3, :] = batch.matrices[:, :, -3] = entry
    for found in [solve_exact(run, batch), solve_adam(run, batch)[0]]:
        assert (found.status.item(), found.n_iter.item()) == (NOT_FINITE, 0)
        assert found.values.isnan().all()


@pytest.mark.parametrize("size", [1, 9, 30])
def test_solve_exact_reports_an_indefinite_matrix(run, dtype, size):
    batch = make_batch(HULLS, [size, size], dtype, spare=0, ridge=0.0)
    batch.matrices.neg_()
    assert solve_exact(run, batch).status.item() == INDEFINITE


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("capacity", [None, 3])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (33, 32), (150, 33)])
def test_grouping_and_the_way_back(run, dtype, rows, width, capacity, normalize):
    x, labels = torch.randn(rows, width, dtype=dtype), torch.randint(-3, 5, (rows,)) * 2**40
    x[::7] = 0
    seed = torch.tensor(12345) if capacity else None
    order, count = blank(rows, dtype=torch.int64), blank(dtype=torch.int64)
    starts = blank((capacity or rows) + 1, dtype=torch.int64)
    outputs = order, starts, count, blank(rows, width, dtype=dtype), blank(rows)
    *_, order, starts, count, grouped, lengths = compare(
        run, dtype, "group_rows", x, labels, 0, seed, normalize, *outputs
    )

    kept = grouped[: starts[count]]
    arguments = lengths, order, (starts, count), normalize, blank(rows, width, dtype=dtype)
    compare(run, dtype, "ungroup_gradient", kept, torch.randn_like(kept), *arguments)


@pytest.mark.parametrize("length", [1.0, math.inf])
@pytest.mark.parametrize("ratio", [False, True])
@pytest.mark.parametrize("count", [0, 1, 2, 100])
def test_loss_value(run, dtype, count, ratio, length):
    distances_sq = torch.rand(math.comb(count + 2, 2), dtype=torch.float64) + 0.5
    distances_sq[1::5] = 0
    lengths = torch.ones(3 * count, dtype=torch.float64)
    lengths[-1:] = length
    radius_sq = torch.ones(1, dtype=torch.float64) if ratio else None
    arguments = classes([3] * count, 2), lengths, distances_sq, radius_sq, blank(dtype=dtype)
    compare(run, dtype, "loss_value", *arguments)


@pytest.mark.parametrize("with_ball", [False, True])
@pytest.mark.parametrize("sizes", [[], [4], [16, 17, 1], [2, 3] * 35], ids=len)
def test_gram_gradient(run, dtype, sizes, with_ball):
    batch = solve_exact(on_cpu, make_batch(HULLS, sizes, dtype, spare=2))
    weights = batch.weights[0].where(batch.weights[0] != UNWRITTEN, math.nan)
    rows = weights.shape[1]
    ball = torch.rand(rows, dtype=torch.float64), torch.ones(1, dtype=torch.float64)
    arguments = weights, torch.randn_like(batch.values[0]), *(ball if with_ball else (None, None))
    out = blank(rows, rows, dtype=dtype)
    compare(run, dtype, "gram_gradient", batch.classes, *arguments, out)
