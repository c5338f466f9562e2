"""Each operation of csrc/operations.h on CUDA against the CPU back end, at the kernels' edges.

The sizes lie on both sides of each tile, warp and size class. Between them, the tests that are not
heavy reach every kernel, so tools/gpu_check.py runs them under compute-sanitizer.
"""

import copy
import functools
import math
from types import SimpleNamespace

import pytest
import torch

from tests.helpers import assert_near, round_off
from tests.operations import (
    KERNELS,
    UNWRITTEN,
    blank,
    classes,
    kernel,
    make_batch,
    make_large_problem,
    on_cpu,
    operands,
    run_on_copies,
    selection,
    subproblem,
)
from vcfast._core import native
from vcfast._core.matrix import RowSums

pytestmark = pytest.mark.parametrize("backend", ["emulated", "cuda"], indirect=True)

every_form = pytest.mark.parametrize("form", ["direct", "product", "sparse"])

BALL, HULLS = native.Program.BALL, native.Program.HULLS
Status, GramFault = native.Status, native.GramFault

# Rows of x, rows of z, width. A tile has 64 x 64 entries, and stages 16 features at a time.
SHAPES = [(1, 1, 1), (63, 65, 15), (64, 64, 16), (65, 63, 17), (3, 700, 33), (600, 130, 2)]
EMPTY_SHAPES = [(0, 5, 3), (5, 0, 3), (5, 4, 0)]
# Rows in each class: pairs for a warp, a small block and a large one.
CLASS_SIZES = [[1, 1], [1, 2], [16, 17], [80, 80], [80, 81], [30, 1251], [1, 1, 31, 2, 140, 20]]


@pytest.fixture
def run(backend):
    device = torch.empty(0, device=backend).device  # with its index
    return functools.partial(run_on_copies, native._queue(device), device)


def assert_close(found, expected, dtype):
    """To round-off at the scale of the largest entry."""
    tolerance = 0
    if expected.is_floating_point() and expected.numel():
        tolerance = 100 * torch.finfo(dtype).eps * expected.nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance, equal_nan=True)


def compare(run, dtype, operation, **arguments):
    """Every tensor ends as it does on the CPU, including the entries that neither may write."""
    found, expected = run(operation, dtype, **arguments), on_cpu(operation, dtype, **arguments)
    assert_all_close(found, expected, dtype)
    return found


def assert_all_close(found, expected, dtype):
    for name, ours in vars(found).items():
        if isinstance(ours, torch.Tensor):
            assert_close(ours, getattr(expected, name), dtype)
        elif isinstance(ours, SimpleNamespace):
            assert_all_close(ours, getattr(expected, name), dtype)


@every_form
@pytest.mark.parametrize("name", [name for name in KERNELS if name != "stored"])
def test_gram(run, dtype, name, form):
    for m, n, width in SHAPES + EMPTY_SHAPES:
        x, z = torch.randn(m, width, dtype=dtype), torch.randn(n, width, dtype=dtype)
        out = blank(m, n, dtype=dtype)
        compare(
            run,
            dtype,
            "Gram",
            **operands(name, form, x, z),
            out=out,
            has_products=False,
            unneeded=None,
        )


@pytest.mark.parametrize("name", ["gaussian", "linear", "laplacian"])
def test_gram_from_given_products(run, dtype, name):
    for m, n, width in SHAPES:
        x, z = torch.randn(m, width, dtype=dtype), torch.randn(n, width, dtype=dtype)
        z[-1] = x[0]
        given = operands(name, "product", x, z)
        products = (x - given["centre"]) @ (z - given["centre"]).T
        out = compare(
            run, dtype, "Gram", **given, out=products, has_products=True, unneeded=None
        ).out
        assert out[0, -1] == (name != "linear")


@every_form
@pytest.mark.parametrize(("rows", "width"), [(64, 32), (65, 31), (65, 32), (400, 40)])
def test_gram_of_x_with_itself_is_symmetric(run, dtype, rows, width, form):
    x, out = torch.randn(rows, width, dtype=dtype), blank(rows, rows, dtype=dtype)
    given = operands("gaussian", form, x, x)
    out = compare(run, dtype, "Gram", **given, out=out, has_products=False, unneeded=None).out
    assert torch.equal(out, out.T)
    assert out.diagonal().eq(1).all()


@pytest.mark.parametrize("name", ["relative", "polynomial"])
def test_apply_profile(run, dtype, name):
    measures, out = torch.rand(70, 70, dtype=dtype), blank(3, 70, 70, dtype=dtype)
    gammas = kernel(name, [1e-9, 0.3, 1e9])
    compare(run, dtype, "ApplyProfile", kernel=gammas, measures=measures, out=out)


@every_form
@pytest.mark.parametrize("operation", ["Product", "PreciseProduct"])
@pytest.mark.parametrize("name", ["gaussian", "polynomial"])
def test_product(run, dtype, name, operation, form):
    for m, n, width in SHAPES + EMPTY_SHAPES:
        x, z = torch.randn(m, width, dtype=dtype), torch.randn(n, width, dtype=dtype)
        x[-1:] = x[:1]
        weights = torch.rand(n, dtype=dtype if operation == "Product" else torch.float64)
        weights[60:200] = 0
        arguments = operands(name, form, x, z)
        out = compare(run, dtype, operation, **arguments, weights=weights, out=blank(m)).out
        assert torch.equal(out[-1:], out[:1])


@pytest.mark.parametrize("sums", [None, 0, 1, 3, 50])
@pytest.mark.parametrize(("count", "columns"), [(0, 5), (3, 0), (16, 256), (17, 1), (300, 700)])
def test_combine_rows(run, dtype, count, columns, sums):
    matrix, rows = torch.randn(40, columns, dtype=dtype), torch.randint(1, 40, (count,))
    weights = torch.rand(count, dtype=torch.float64)
    starts = None if sums is None else torch.randint(count + 1, (sums + 1,)).sort().values
    bounds = [0, count] if starts is None else starts.tolist()
    rows[::5], weights[::5] = 0, 0
    terms = weights[:, None] * matrix[rows]
    matrix[0] = math.nan
    arguments = {"matrix": matrix, "rows": rows, "weights": weights, "starts": starts}
    out = compare(run, dtype, "CombineRows", **arguments, out=blank(len(bounds) - 1, columns)).out
    for found, begin, end in zip(out.cpu(), bounds, bounds[1:], strict=False):
        torch.testing.assert_close(found, terms[begin:end].sum(0))


@pytest.mark.parametrize("sums", [1, 4])
@pytest.mark.parametrize("part", [slice(0, 1), slice(3, 70), slice(95, 100)], ids=str)
def test_combine_rows_reads_some_columns_of_a_wider_matrix(backend, dtype, part, sums):
    wide = torch.full((20, 100), math.nan, dtype=dtype, device=backend)
    wide[:, part] = torch.randn_like(wide[:, part])
    rows, weights = torch.arange(20, device=backend), torch.rand(20, device=backend).double()
    found = RowSums(rows, weights, torch.arange(0, 21, 20 // sums, device=backend)).of(
        wide[:, part]
    )
    torch.testing.assert_close(
        found, (weights[:, None] * wide[:, part]).unflatten(0, (sums, -1)).sum(1)
    )
    with pytest.raises(ValueError, match="has rows that are not contiguous"):
        RowSums(rows, weights).of(wide[:, ::2])


@pytest.mark.parametrize("form", ["direct", "sparse"])
def test_multiply_rows(run, dtype, form):
    for rows, width in [(1, 1), (7, 31), (9, 33), (300, 130), (0, 3), (5, 0)]:
        x = torch.randn(rows, width, dtype=dtype).relu()
        arguments = {
            "x": operands("gaussian", form, x, x)["x"],
            "weights": torch.randn(width).double(),
        }
        out = compare(run, dtype, "MultiplyRows", **arguments, out=blank(rows)).out
        torch.testing.assert_close(out.cpu(), x.double() @ arguments["weights"])


@pytest.mark.parametrize("layout", ["rows", "columns", "one row", "plus transpose"])
@pytest.mark.parametrize("name", ["gaussian", "laplacian", "polynomial"])
def test_gradient(run, dtype, name, layout):
    for m, n, width in SHAPES + EMPTY_SHAPES:
        add_transpose = layout == "plus transpose"
        x = torch.randn(min(m, 130) if add_transpose else m, width, dtype=dtype)
        z = x if add_transpose else torch.randn(n, width, dtype=dtype)
        m, n = len(x), len(z)
        strides = {"columns": (1, m), "one row": (0, 1)}.get(layout, (n, 1))
        coefficients = torch.rand(m * n, dtype=dtype).as_strided((m, n), strides)
        inputs = {"x": x, "z": z, "coefficients": coefficients, "add_transpose": add_transpose}
        outputs = {"grad_x": blank(m, width, dtype=dtype), "grad_gamma": blank(m)}
        compare(run, dtype, "Gradient", kernel=kernel(name), **inputs, **outputs)


@pytest.mark.parametrize(("gamma", "far"), [(1e300, 1.0), (1.0, 1e30)])
def test_an_entry_that_underflows_adds_no_gradient(run, dtype, gamma, far):
    x, ones = torch.tensor([[0.0], [far]], dtype=dtype), torch.ones(2, 2, dtype=dtype)
    inputs = {"x": x, "z": x, "coefficients": ones, "add_transpose": True}
    outputs = {"grad_x": blank(2, 1, dtype=dtype), "grad_gamma": blank(2)}
    found = run("Gradient", dtype, kernel=kernel("gaussian", gamma), **inputs, **outputs)
    assert found.grad_x.eq(0).all()
    assert found.grad_gamma.eq(0).all()


@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
@pytest.mark.parametrize("name", ["relative", "linear", "polynomial", "stored"])
def test_objective(run, dtype, name, program):
    for rows, width in [(2, 1), (5, 0), (32, 33), (33, 300), (513, 3)]:
        x = torch.randn(rows, width, dtype=dtype)
        compare(
            run,
            dtype,
            "Objective",
            kernel=kernel(name),
            x=x @ x.T if name == "stored" else x,
            on_second_side=torch.arange(rows) % 3 == 1 if program == HULLS else None,
            logits=1000 + torch.randn(rows, dtype=dtype),
            ridge=0.25,
            value=blank(dtype=dtype),
            grad_logits=blank(rows, dtype=dtype),
            coefficients=blank(rows, dtype=dtype),
        )


@pytest.mark.parametrize("place", [(0, 0), (63, 64), (64, 63), (129, 5), (129, 129)])
def test_check_gram_finds_one_bad_entry(run, dtype, place):
    def faults(matrix):
        return run(
            "CheckGram", dtype, matrix=matrix[None], faults=blank(1, dtype=torch.int32)
        ).faults.item()

    sound = torch.eye(130, dtype=dtype)
    assert faults(sound) == faults(sound[:0, :0]) == 0
    on_diagonal = place[0] == place[1]
    for entry, fault in [
        (0.5, 0),
        (-2.0, GramFault.NEGATIVE_MINOR),
        (math.inf, None),
        (math.nan, None),
    ]:
        matrix = sound.clone()
        matrix[place] = entry
        if fault is None:
            assert faults(matrix) & GramFault.NOT_FINITE
        else:
            assert faults(matrix) == fault | (0 if on_diagonal else GramFault.ASYMMETRIC)


@pytest.mark.parametrize("count", [0, 1, 97])
def test_submatrix(run, dtype, count):
    matrix, rows = torch.randn(50, 50, dtype=dtype), torch.randint(50, (count,))
    arguments = {"matrix": matrix, "rows": rows, "out": blank(count, count, dtype=dtype)}
    for narrow_out in (None, blank(count, count, dtype=torch.float32)):
        compare(run, dtype, "Submatrix", **arguments, narrow_out=narrow_out)


def solve_exact(run, batch, tol=1e-5, warm=False):
    return run(
        "SolveExact", batch.matrices.dtype, batch=batch, tol=tol, warm=warm, is_second=None
    ).batch


def assert_same_optimum(found, **options):
    """The values agree with the CPU's within the gaps, and belong to the weights returned."""
    fresh = copy.deepcopy(found)
    fresh.status.zero_()
    fresh.steps = 10**6
    fresh.history = None
    expected = solve_exact(on_cpu, fresh, **options)
    solved = expected.status == Status.CONVERGED
    assert torch.equal(found.status, expected.status)
    assert torch.equal(found.weights == UNWRITTEN, expected.weights == UNWRITTEN)
    slack = found.gaps + expected.gaps + 1e-13
    assert ((found.values - expected.values).abs() <= slack)[solved].all()

    fresh.steps = 0
    judged = solve_exact(on_cpu, fresh, **options | {"warm": True})
    for name in ["values", "gaps", "offsets"]:
        torch.testing.assert_close(getattr(found, name), getattr(judged, name), rtol=0, atol=1e-12)


@pytest.mark.parametrize("sizes", CLASS_SIZES, ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_exact(run, dtype, program, sizes):
    batch = make_batch(program, sizes, dtype, candidates=2, ridge=0.05)
    found = solve_exact(run, batch)
    assert found.status[:, 0].eq(Status.CONVERGED).all()
    assert_same_optimum(found)


@pytest.mark.parametrize("sizes", [[], [1], [5]], ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_exact_with_fewer_than_two_classes(run, dtype, program, sizes):
    assert_same_optimum(solve_exact(run, make_batch(program, sizes, dtype, spare=2)))


@pytest.mark.parametrize("sizes", [[1, 3, 2] * 42 + [33, 1, 135], [150, 20, 20] * 4], ids=len)
def test_solve_exact_with_more_problems_than_teams(run, sizes):
    """A block then reuses its shared memory, for problems of very different sizes. From 129
    classes on, the smallest have a thread each."""
    batch = make_batch(HULLS, sizes, torch.float32, spare=30)
    found = solve_exact(run, batch, tol=1e-2)
    assert_same_optimum(found, tol=1e-2)
    # The solver recovers from many a race, and only its path shows that there was one.
    assert torch.equal(solve_exact(run, batch, tol=1e-2).weights, found.weights)


@pytest.mark.heavy
def test_solve_exact_beyond_shared_memory(run, backend):
    """The emulator's holds about 1,900 rows, and an H100's about 7,100."""
    for sizes in [[1300, 30], [2300, 5, 600], *[[4300, 4300]] * (backend.type == "cuda")]:
        batch = make_batch(HULLS, sizes, torch.float32, candidates=2, ridge=0.1)
        assert_same_optimum(solve_exact(run, batch, tol=1e-2), tol=1e-2)


@pytest.mark.parametrize("sizes", [[9, 9], [30, 30]], ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_exact_in_several_calls(run, dtype, program, sizes):
    batch = make_batch(program, sizes, dtype, spare=0, steps=5, max_iter=8, history=blank(6))
    first = solve_exact(run, batch)
    assert (first.status.item(), first.n_iter.item()) == (Status.RUNNING, 5)
    assert first.history[-1] == first.values.item()
    assert (first.history.diff() * (1 if program == BALL else -1) > 0).all()

    second = solve_exact(run, first, warm=True)
    assert (second.status.item(), second.n_iter.item()) == (Status.STOPPED, 8)
    assert second.history[0] == first.values.item()
    assert torch.equal(solve_exact(run, second, warm=True).weights, second.weights)


# The sides' sizes in the problem and in its working set. A block has 512 threads.
every_large_problem = pytest.mark.parametrize(
    ("sizes", "set_sizes"),
    [
        ([2], [2]),
        ([600], [100]),
        ([1, 40], [1, 9]),
        ([33, 31], [33, 31]),
        ([1100, 530], [513, 200]),
    ],
    ids=str,
)


@every_large_problem
@pytest.mark.parametrize("is_adam", [False, True])
def test_take_gap(run, dtype, sizes, set_sizes, is_adam):
    problem, _ = make_large_problem(sizes, dtype)
    problem.gradient.fill_(UNWRITTEN)
    arguments = {"problem": problem, "tol": 1e-4, "is_adam": is_adam}
    found, expected = (on("TakeGap", dtype, **arguments) for on in (run, on_cpu))
    assert_all_close(found, expected, torch.float64)
    problem.products[-1] = math.nan
    assert run("TakeGap", dtype, **arguments).problem.status == Status.NOT_FINITE


@every_large_problem
@pytest.mark.parametrize("has_ties", [False, True])
def test_select_working_set(run, sizes, set_sizes, has_ties):
    problem, _ = make_large_problem(sizes, torch.float64)
    if has_ties:
        problem.gradient[problem.weights == 0] = 9
        problem.gradient[1::3], problem.weights[1::3] = 9, 0
    compare(run, torch.float64, "SelectWorkingSet", **selection(problem, set_sizes))


def assert_takes_true_steps(run, dtype, sizes, set_sizes):
    problem, matrix = make_large_problem(sizes, dtype)
    arguments = subproblem(problem, matrix, set_sizes)
    found = run("SolveWorkingSet", dtype, **arguments)
    moved, rows = found.problem, found.working_set.rows
    signs = torch.where(torch.arange(sum(sizes)) < sizes[0], 1, -1)
    changes = torch.zeros_like(moved.weights).index_copy(0, rows, found.changes)
    assert torch.equal(changes, signs * (moved.weights - problem.weights))
    assert moved.weights.min() >= 0
    assert [side.sum() for side in moved.weights.split(sizes)] == pytest.approx([1] * len(sizes))

    moved.products += matrix.double() @ changes
    value = on_cpu("TakeGap", dtype, problem=moved, tol=0.0, is_adam=False).problem.value
    history = torch.cat([problem.value[None], found.history[: moved.n_iter - problem.n_iter]])
    assert history[-1].item() == pytest.approx(value.item(), rel=1e-5)
    assert (history.diff() * (1 if len(sizes) == 1 else -1)).min() > 0

    problem.status.fill_(Status.CONVERGED)
    assert compare(run, dtype, "SolveWorkingSet", **arguments).changes.eq(0).all()


@every_large_problem
def test_solve_working_set(run, dtype, sizes, set_sizes):
    assert_takes_true_steps(run, dtype, sizes, set_sizes)


@pytest.mark.heavy
def test_solve_working_set_beyond_shared_memory(run):
    assert_takes_true_steps(run, torch.float64, [1000, 900], [900, 900])


@pytest.mark.parametrize(
    "sizes", [[1, 1], [32, 32], [33, 32], [70, 3, 61], [140, 130], [2, 3] * 6], ids=str
)
def test_span(run, dtype, sizes):
    batch = make_batch(HULLS, sizes, dtype, candidates=2)
    batch.weights.fill_(1)
    batch.weights[1, :, 3::5] = 0
    for most_support in (max(sizes), sum(sorted(sizes)[-2:])):
        out = torch.zeros_like(batch.weights)
        found = compare(
            run, dtype, "Span", batch=batch, most_support=most_support, wanted=None, out=out
        )
    assert found.out[0, 1, 0] > 0
    wanted = torch.rand(sum(sizes) + 2) < 0.4
    some = on_cpu("Span", dtype, batch=batch, most_support=most_support, wanted=wanted, out=out)
    torch.testing.assert_close(some.out[..., wanted], found.out[..., wanted], rtol=1e-3, atol=0)


@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
@pytest.mark.parametrize("sizes", [[1, 2], [32, 32], [33, 32], [70, 3, 61], [140, 130]], ids=str)
def test_solve_on_support(run, dtype, sizes, program):
    batch = make_batch(program, sizes, dtype, candidates=2)
    batch.weights.fill_(1)
    batch.weights[1, :, 3::5] = 0
    arguments = {"right": torch.randn_like(batch.weights), "out": torch.zeros_like(batch.weights)}
    arguments |= {"most_support": sum(sizes), "pivot_shares": torch.ones_like(batch.values)}
    compare(run, dtype, "SolveOnSupport", batch=batch, **arguments)


@pytest.mark.parametrize("name", ["gaussian", "laplacian", "polynomial"])
def test_stacks(run, dtype, name):
    for m, n, width in [(1, 1, 1), (65, 65, 33), (3, 200, 5)]:
        x = torch.randn(3, m, width, dtype=dtype)
        given = {"x": x, "z": x if m == n else torch.randn(3, n, width, dtype=dtype)}
        given["kernel"] = kernel(name, [0.05, 0.01, 0.02])
        compare(run, dtype, "Gram", **given, centre=None, out=blank(3, m, n, dtype=dtype))
        given |= {"coefficients": torch.rand(3, n, m, dtype=dtype).mT, "add_transpose": m == n}
        outputs = {"grad_x": blank(3, m, width, dtype=dtype), "grad_gamma": blank(3, m)}
        compare(run, dtype, "Gradient", **given, **outputs)


def test_check_gram_judges_each_of_a_stack_by_its_own_scale(run, dtype):
    stack = torch.eye(70, dtype=dtype) * torch.tensor([1e9, 1, 1]).view(3, 1, 1)
    stack[:2, 69, 0] = 0.5
    found = run("CheckGram", dtype, matrix=stack, faults=blank(3, dtype=torch.int32)).faults
    assert found.tolist() == [0, GramFault.ASYMMETRIC, 0]


@pytest.mark.parametrize("left_out", ["none", "all", "some"])
@pytest.mark.parametrize("sizes", [[1, 1], [33, 32], [70, 3, 61], [2, 3] * 6], ids=str)
def test_margins(run, dtype, sizes, left_out):
    batch = make_batch(HULLS, sizes, dtype, candidates=2)
    batch.weights.uniform_()[1, :, 3::5] = 0
    batch.values.uniform_(1, 2)
    rows, is_some = sum(sizes) + 2, left_out == "some"
    compare(
        run,
        dtype,
        "Margins",
        batch=batch,
        offsets=torch.randn_like(batch.values),
        spans_sq=None if left_out == "none" else 2 * batch.weights.sqrt(),
        wanted=torch.rand(rows) < 0.5 if is_some else None,
        left_out_shares=(2 * torch.rand(rows).double()).clamp(max=1) if is_some else None,
        shifts=torch.zeros_like(batch.weights),
        margins=torch.zeros_like(batch.weights),
        supports=torch.zeros_like(batch.n_iter),
    )


@pytest.mark.parametrize(
    ("rows", "sizes"),
    [(1, [1, 1]), (3, [31, 33, 0, 2]), (2, [200, 65]), (70, [3] * 7), (0, [2, 2]), (2, [0, 0])],
)
def test_predict(run, dtype, rows, sizes):
    k, values = len(sizes), torch.randn(rows, sum(sizes), dtype=dtype)
    predict = functools.partial(
        compare,
        run,
        dtype,
        "Predict",
        kernel_values=values,
        class_starts=torch.tensor([0, *sizes]).cumsum(0),
        multipliers=torch.randn(k, sum(sizes)).double().relu_(),
        offsets=torch.randn(math.comb(k, 2)).double(),
        rivals=None,
        winners=None,
    )
    predict(kernel_values=values.T.contiguous(), scores=blank(math.comb(k, 2), rows))
    own, rivals = torch.randint(k, (rows,)), torch.randint(k, (3 * rows,))
    predict(own_classes=own, rivals=rivals, scores=blank(rows, 3))
    predict(winners=torch.full((rows,), 99))


@pytest.mark.parametrize("name", ["gaussian", "laplacian"])
@pytest.mark.parametrize(
    ("rows", "sizes", "nodes"),
    [(1, [1, 1], 1), (3, [31, 33, 2], 5), (2, [200, 65], 12), (0, [2, 2], 2)],
)
def test_shapley(run, dtype, name, rows, sizes, nodes):
    k, count, own = len(sizes), sum(sizes), torch.arange(rows) % len(sizes)
    vectors = torch.randn(7, count, dtype=dtype)
    absent = torch.rand(4, count, dtype=dtype)
    vectors[0, 0], absent[0, 0] = 1e4, 0  # a factor that is zero at every node
    compare(
        run,
        dtype,
        "Shapley",
        kernel=kernel(name, 0.3),
        x=torch.randn(rows, 7, dtype=dtype),
        pairs=torch.stack([own, (own + 1) % k], 1).flatten(),
        feature_starts=torch.tensor([0, 1, 4, 5, 7]),
        starts=torch.tensor([0, *sizes]).cumsum(0),
        vectors=vectors,
        absent=absent,
        multipliers=torch.rand(k, count, dtype=dtype).relu_(),
        abscissas=torch.rand(nodes, dtype=dtype) / 2 + 0.25,
        weights=torch.rand(nodes, dtype=dtype),
        out=blank(rows, 4),
    )


def solve_adam(run, batch, tol=0.0):
    state = {name: torch.zeros_like(batch.weights) for name in ("logits", "means", "squares")}
    return run("SolveAdam", batch.matrices.dtype, batch=batch, lr=0.05, tol=tol, **state).batch


@pytest.mark.parametrize("sizes", CLASS_SIZES, ids=str)
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solve_adam(run, dtype, program, sizes):
    batch = make_batch(program, sizes, dtype, candidates=2, max_iter=4)
    found, expected = solve_adam(run, batch), solve_adam(on_cpu, batch)
    for name in ["weights", "values", "gaps", "offsets", "n_iter", "status"]:
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), rtol=0, atol=1e-7)


@pytest.mark.parametrize("entry", [math.nan, math.inf])
@pytest.mark.parametrize("size", [1, 9, 30])
@pytest.mark.parametrize("program", [BALL, HULLS], ids=["ball", "hulls"])
def test_solvers_stop_at_an_entry_that_is_not_finite(run, dtype, program, size, entry):
    batch = make_batch(program, [size, size], dtype, spare=0)
    batch.matrices[:, -3, :] = batch.matrices[:, :, -3] = entry
    for found in [solve_exact(run, batch), solve_adam(run, batch)]:
        assert (found.status.item(), found.n_iter.item()) == (Status.NOT_FINITE, 0)
        assert found.values.isnan().all()


@pytest.mark.parametrize("size", [1, 9, 30])
def test_solve_exact_reports_an_indefinite_matrix(run, dtype, size):
    batch = make_batch(HULLS, [size, size], dtype, spare=0, ridge=0.0)
    batch.matrices.neg_()
    assert solve_exact(run, batch).status.item() == Status.INDEFINITE


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("capacity", [None, 3])
@pytest.mark.parametrize(("rows", "width"), [(1, 1), (33, 32), (150, 33)])
def test_grouping_and_the_way_back(run, dtype, rows, width, capacity, normalize):
    x, labels = torch.randn(rows, width, dtype=dtype), torch.randint(-3, 5, (rows,)) * 2**40
    x[::7] = 0
    seed = torch.tensor(12345) if capacity else None
    found = compare(
        run,
        dtype,
        "GroupRows",
        x=x,
        labels=labels,
        ignore_index=0,
        seed=seed,
        normalize=normalize,
        order=blank(rows, dtype=torch.int64),
        starts=blank(min(capacity or rows, rows) + 1, dtype=torch.int64),
        n_classes=blank(dtype=torch.int64),
        grouped=blank(rows, width, dtype=dtype),
        lengths=blank(rows),
        ridge=0.5,
        ridge_per_class_row=0.25,
        ridges=blank(1, rows),
    )
    kept = found.grouped[: found.starts[found.n_classes]]
    compare(
        run,
        dtype,
        "UngroupGradient",
        grouped=kept,
        grad_grouped=torch.randn_like(kept),
        lengths=found.lengths,
        order=found.order,
        classes=SimpleNamespace(starts=found.starts, n_classes=found.n_classes),
        normalize=normalize,
        grad_x=blank(rows, width, dtype=dtype),
    )


@pytest.mark.parametrize("length", [1.0, math.inf])
@pytest.mark.parametrize("objective", native.LossObjective, ids=lambda objective: objective.name)
@pytest.mark.parametrize("count", [0, 1, 2, 100])
@pytest.mark.parametrize("target", [None, 0.5])
def test_loss_value(run, dtype, count, objective, length, target):
    distances_sq = torch.rand(1, math.comb(count + 2, 2), dtype=torch.float64) + 0.5
    distances_sq[:, 1::5] = 0
    lengths = torch.ones(3 * count, dtype=torch.float64)
    lengths[-1:] = length
    compare(
        run,
        dtype,
        "LossValue",
        classes=classes([3] * count, 2),
        lengths=lengths,
        distances_sq=distances_sq,
        radius_sq=torch.ones(1, 1, dtype=torch.float64),
        objective=int(objective),
        temperature=0.2,
        target=target,
        ridge_share=0.1,
        loss=blank(dtype=dtype),
        offset=blank(),
        scatters=torch.rand(3 * count, dtype=torch.float64) if target else None,
        grad_scatter=blank() if objective.name == "CLOSEST" else None,
        matrix=torch.rand(3 * count, 3 * count, dtype=dtype),
    )


@pytest.mark.parametrize(("rows", "width"), [(0, 3), (3, 0), (1, 1), (13, 17), (65, 40), (300, 9)])
def test_linear_gradient(run, dtype, rows, width):
    x, factors = torch.randn(rows, width, dtype=dtype), torch.rand(rows, rows, dtype=dtype)
    coefficients = (factors + factors.T).sum(1).diag() - factors - factors.T
    arguments = {"x": x, "coefficients": coefficients, "grad_x": blank(rows, width, dtype=dtype)}
    found = compare(run, dtype, "LinearGradient", **arguments).grad_x
    assert_near(found.cpu(), 2 * coefficients @ x, round_off(dtype))


@pytest.mark.parametrize("with_ball", [False, True])
@pytest.mark.parametrize("sizes", [[], [4], [16, 17, 1], [2, 3] * 35], ids=len)
def test_gram_gradient(run, dtype, sizes, with_ball):
    batch = solve_exact(on_cpu, make_batch(HULLS, sizes, dtype, spare=2))
    rows = batch.weights.shape[2]
    compare(
        run,
        dtype,
        "GramGradient",
        classes=batch.classes,
        weights=batch.weights.where(batch.weights != UNWRITTEN, math.nan),
        grad_distance_sq=torch.randn_like(batch.values),
        ball_weights=torch.rand(1, 1, rows, dtype=torch.float64) if with_ball else None,
        grad_radius_sq=torch.ones(1, 1, dtype=torch.float64),
        grad_scatter=None if with_ball else torch.tensor(0.3, dtype=torch.float64),
        out=blank(rows, rows, dtype=dtype),
    )


LOSS_STEP = {
    "ignore_index": -1,
    "normalize": True,
    "ridge": 0.01,
    "ridge_per_class_row": 0.02,
    "temperature": 0.2,
    "target": 1.5,
    "ridge_share": 0.04,
    "tol": 1e-12,
}


@pytest.mark.parametrize("objective", native.LossObjective, ids=lambda objective: objective.name)
@pytest.mark.parametrize(("rows", "width", "count"), [(1, 1, 1), (41, 130, 4), (70, 40, 50)])
@pytest.mark.parametrize("seed", [None, 5])
def test_loss_step(run, rows, width, count, objective, seed):
    dtype = torch.float64
    arguments = {
        "x": torch.randn(rows, width, dtype=dtype),
        "labels": torch.randint(-1, count, (rows,)),
        "seed": seed and torch.tensor(seed),
        "capacity": min(rows, 3) if seed else rows,
        "objective": int(objective),
        "max_iter": 10**5,
        "loss": blank(),
        **LOSS_STEP,
    }
    for grad_x in (None, blank(rows, width)):
        found, expected = (
            on("LossStep", dtype, **arguments, grad_x=grad_x) for on in (run, on_cpu)
        )
        torch.testing.assert_close(vars(found), vars(expected), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("sizes", "width"),
    [
        ([], 3),
        ([5], 2),
        ([1, 2, 4, 7] * 3, 40),
        ([130, 3, 9], 5),
        ([70, 60], 70),
        ([300, 1, 20], 33),
    ],
    ids=["no class", "one class", "threads and warps", "rows", "a block's matrix", "chunks"],
)
@pytest.mark.parametrize("source", ["labels", "order", "order, no matrix"])
def test_ridged_loss(run, sizes, width, source):
    """Two rows are left out."""
    rows, dtype = sum(sizes) + 2, torch.float64
    order, labels = torch.randperm(rows), torch.full((rows,), -1)
    labels[order[:-2]] = torch.repeat_interleave(torch.tensor(sizes, dtype=torch.int64))
    x = torch.randn(rows, width, dtype=dtype) + 2 * labels[:, None].sin()
    arguments = LOSS_STEP | {"tol": 1e-7, "max_iter": 60, "ridge_per_class_row": 0.3, "x": x}
    arguments |= {"objective": int(native.LossObjective.CLOSEST), "with_scatter": True}
    if source == "labels":
        arguments |= {"labels": labels, "seed": None, "capacity": rows, "order": None}
    else:
        arguments |= {"order": order, "classes": classes(sizes, 1), "may_store": source == "order"}
        arguments |= {"distances_sq": blank(math.comb(len(sizes) + 1, 2)), "offset": blank()}
    found, expected = (
        vars(on("RidgedLoss", dtype, **arguments, loss=blank(), grad_x=blank(rows, width)))
        for on in (run, on_cpu)
    )
    for name in found.keys() & {"loss", "grad_x", "distances_sq", "offset"}:
        assert_near(found[name].cpu(), expected[name], 2e-5)
