"""What the microbenchmarks run: each piece of vcfast, its fastest peers, and its floor."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, clone
from sklearn.datasets import load_breast_cancer
from sklearn.preprocessing import scale
from sklearn.svm import SVC
from torch import Tensor

import vcfast
from bench.measure import Work
from tests import reference
from tests.helpers import noisy_table
from vcfast._core.solver import Classes, MatrixStack, Problem, Solution
from vcfast._core.solver.span import spans_sq

EXP = 11  # multiply-adds in one float32 exponential


@dataclass
class Case:
    name: str
    ours: Work
    peers: dict[str, Work]
    truth: Work  # what `ours` must return
    tolerance: float = 1e-3  # relative to the largest entry
    compared: Callable[[Any], Tensor] = lambda result: result
    # The floor is the longer of the times that these take at the machine's measured rates.
    multiply_adds: float = 0
    bytes_moved: float = 0


@dataclass
class Settings:
    device: torch.device
    quick: bool


def gradient_of(function: Callable[..., Tensor], *inputs: Tensor) -> Work:
    """Forward and backward; returns the gradient to the first input."""
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    return lambda: torch.autograd.grad(function(*leaves), leaves)[0]


def gram_cases(settings: Settings) -> Iterator[Case]:
    n = 4096
    for d in (10, 64, 256):
        x = torch.randn(n, d, device=settings.device)
        yield Case(
            f"gaussian_gram, n = {n}, d = {d}",
            partial(vcfast.gaussian_gram, x, gamma=1 / d),
            {"addmm + exp_": partial(reference.gaussian_gram_by_product, x, 1 / d)},
            partial(reference.gram, vcfast.Gaussian(1 / d), x[-8:].double(), x.double()),
            1e-5,
            lambda matrix: matrix[-8:],
            multiply_adds=n * n / 2 * (d + EXP),
            bytes_moved=4 * n * n,
        )


def wide_gram_cases(settings: Settings) -> Iterator[Case]:
    n = 4096
    for d, is_square in product((384, 768, 1536), (False, True)):
        x, other = torch.randn(2, n, d, device=settings.device)
        z = x if is_square else other
        yield Case(
            f"gaussian_gram, n = {n}, d = {d}" + ("" if is_square else ", two sets of rows"),
            partial(vcfast.gaussian_gram, x, None if is_square else z, gamma=1 / d),
            {"addmm + exp_": partial(reference.gaussian_gram_by_product, x, 1 / d, z)},
            partial(reference.gram, vcfast.Gaussian(1 / d), x[-4:].double(), z.double()),
            1e-5,
            lambda matrix: matrix[-4:],
            multiply_adds=n * n / (1 + is_square) * (d + EXP),
        )


def other_gram_cases(settings: Settings) -> Iterator[Case]:
    n, d = 4096, 64
    x = torch.randn(n, d, device=settings.device) / d**0.5
    for kernel, name, plain in (
        (vcfast.Linear(), "mm", lambda: x @ x.T),
        (vcfast.Polynomial(), "addmm + pow_", lambda: torch.addmm(x.new_ones(()), x, x.T).pow_(3)),
        (vcfast.Laplacian(1), "cdist + exp_", lambda: torch.cdist(x, x, p=1).neg_().exp_()),
    ):
        yield Case(
            f"{type(kernel).__name__} Gram matrix, n = {n}, d = {d}",
            partial(kernel, x),
            {name: plain},
            partial(reference.gram, kernel, x[-8:].double(), x.double()),
            1e-5,
            lambda matrix: matrix[-8:],
            multiply_adds=n * n / 2 * d,
            bytes_moved=4 * n * n,
        )


def span_cases(settings: Settings) -> Iterator[Case]:
    """Shows why the spans have a factorisation of their own. It reaches into private modules."""
    for candidates, n in ((6, 500), (1, 4000)):
        x = torch.randn(n, 10, device=settings.device)
        matrices = torch.stack([vcfast.gaussian_gram(x, gamma=2.0**-i) for i in range(candidates)])
        ridges = x.new_ones(candidates, n, dtype=torch.float64)
        stack = MatrixStack(matrices, torch.arange(candidates, device=x.device))
        problem = Problem(stack, Classes.of_sizes([n // 2] * 2, x.device), ridges, vcfast.Exact())
        hulls = Solution(ridges[:, :1].clone(), torch.stack([ridges] * 2, 1))
        plain = partial(reference.spans_sq, matrices + torch.eye(n, device=x.device))
        yield Case(
            f"Spans, {candidates} × {n} support vectors",
            partial(spans_sq, problem, hulls, n),
            {"torch.linalg, float64": plain},
            plain,
            compared=lambda tables: tables.sum(1),
            multiply_adds=candidates * n**3 / 3,
        )


def _plain_gram(x: Tensor, gamma: float) -> Tensor:
    """One product makes the whole exponent, which leaves autograd the fewest passes."""
    length_sq, ones = x.square().sum(1, keepdim=True), torch.ones_like(x[:, :1])
    return (
        gamma * torch.cat([2 * x, -length_sq, -ones], 1) @ torch.cat([x, ones, length_sq], 1).T
    ).exp()


def objective_cases(settings: Settings) -> Iterator[Case]:
    n, d, gamma = 2048 if settings.quick else 8192, 10, 0.1
    x, logits = torch.randn(n, d, device=settings.device), torch.randn(n, device=settings.device)
    labels, kernel = (x[:, 0] > 0).long(), vcfast.Gaussian(gamma)

    def plain_radius(x: Tensor, logits: Tensor) -> Tensor:
        weights = logits.softmax(0)
        products = _plain_gram(x, gamma) @ weights
        return (1 - 2 * products + weights @ products).max()

    for name, ours, plain in (
        (
            "simplex_quadratic",
            lambda x, logits: vcfast.simplex_quadratic(x, labels, logits, kernel=kernel),
            lambda x, logits: reference.simplex_quadratic(_plain_gram(x, gamma), labels, logits),
        ),
        ("radius_objective", partial(vcfast.radius_objective, kernel=kernel), plain_radius),
    ):
        peers = {"torch": gradient_of(plain, x, logits)}
        if not settings.quick:
            peers["compiled torch"] = gradient_of(torch.compile(plain), x, logits)
        yield Case(
            f"{name} with gradients, n = {n}, d = {d}",
            gradient_of(ours, x, logits),
            peers,
            peers["torch"],
            multiply_adds=n * n * (3 * d + 2 * EXP + 3),
        )


def adam_cases(settings: Settings) -> Iterator[Case]:
    n, steps = 100, 300
    x = torch.randn(n, 10, device=settings.device)
    labels, kernel = (x[:, 0] > 0).long(), vcfast.Gaussian(0.1)
    solver = vcfast.SoftmaxAdam(steps)

    def plain() -> Tensor:
        objective = partial(reference.simplex_quadratic, _plain_gram(x, 0.1), labels)
        return reference.adam(objective, x, steps)[1][-1]

    yield Case(
        f"SoftmaxAdam, {steps} steps, n = {n}",
        lambda: vcfast.hull_distance(x, labels, kernel=kernel, solver=solver).distance_sq,
        {"torch.optim.Adam": plain},
        plain,
        multiply_adds=steps * n * (n + 3 * EXP),
    )


def program_cases(settings: Settings) -> Iterator[Case]:
    features, classes = load_breast_cancer(return_X_y=True)
    x = torch.tensor(scale(features), dtype=torch.float32, device=settings.device)
    labels, kernel = torch.tensor(classes, device=settings.device), vcfast.Gaussian(1 / 32)
    matrix = reference.gram(kernel, x.double())
    solved = vcfast.radius_margin(x, labels, kernel=kernel)

    def ratio(minimise: Callable[..., np.ndarray] = reference.by_central_path) -> Tensor:
        radius_sq = reference.radius_sq(matrix, minimise)
        return 4 * radius_sq / reference.distance_sq(matrix, labels, minimise)

    peers: dict[str, Work] = {"interior points in numpy": ratio}
    if find_spec("clarabel"):
        peers["Clarabel"] = partial(ratio, reference.by_clarabel)
    yield Case(
        "radius_margin, breast cancer",
        lambda: vcfast.radius_margin(x, labels, kernel=kernel).ratio,
        peers,
        ratio,
        multiply_adds=len(x) ** 2 * (30 + EXP) / 2,
        bytes_moved=8 * len(x) * (solved.ball.n_iter + solved.hulls.n_iter),
    )


def small_program_cases(settings: Settings) -> Iterator[Case]:
    x, kernel = torch.randn(20, 8, device=settings.device), vcfast.Gaussian(0.1)
    labels = torch.arange(20, device=settings.device) % 2

    def plain(x: Tensor) -> Tensor:
        matrix = reference.with_ridge(reference.gram(kernel, x), 0.1)
        return 4 * reference.radius_sq(matrix) / reference.distance_sq(matrix, labels)

    yield Case(
        "radius_margin with its gradient, 20 rows, which is all overhead",
        gradient_of(lambda x: vcfast.radius_margin(x, labels, kernel=kernel, ridge=0.1).ratio, x),
        {"interior points in numpy": gradient_of(plain, x)},
        gradient_of(plain, x.double()),
        multiply_adds=20 * 20 * 3 * (8 + EXP),
    )


def libsvm_cases(settings: Settings) -> Iterator[Case]:
    features, labels = noisy_table(4000)
    for dtype in (torch.float32, torch.float64):
        x = torch.tensor(features, dtype=dtype, device=settings.device)
        matrix = reference.with_ridge(vcfast.gaussian_gram(x, gamma=0.5), 0.25)
        solve = partial(vcfast.hull_distance, matrix, labels, kernel=vcfast.Precomputed())

        def libsvm(matrix: np.ndarray = matrix.double().cpu().numpy()) -> Tensor:  # noqa: B008
            # At the optimum the multipliers sum to |w|², and the hulls are 2 / |w| apart.
            svc = SVC(kernel="precomputed", C=1e10).fit(matrix, labels)
            return torch.tensor(4 / np.abs(svc.dual_coef_).sum())

        yield Case(
            f"hull_distance, stored, n = 4000, {str(dtype).removeprefix('torch.')}",
            lambda solve=solve: solve().distance_sq,
            {"LIBSVM": libsvm},
            libsvm,
            bytes_moved=matrix.nbytes + 2 * matrix[0].nbytes * solve().n_iter,
        )


def _pulled_back(function: Callable[[Tensor], Tensor], x: Tensor, upstream: Tensor) -> Work:
    leaf = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(function(leaf), leaf, upstream.to(x.dtype))[0]


def _by_cdist(x: Tensor) -> Tensor:
    return torch.cdist(x, x).square().mul(-1 / x.shape[-1]).exp()


def _weights_by_qpth(x: Tensor, labels: Tensor, ridge: float) -> Tensor:
    from qpth.qp import QPFunction

    signed, identity = x * (2 * labels - 1)[..., None], torch.eye(x.shape[1]).to(x)
    sides = torch.stack([labels, 1 - labels], 1).to(x)
    zeros, solve = x.new_zeros(x.shape[1]), QPFunction(verbose=-1, check_Q_spd=False)
    return solve(
        signed @ signed.mT + ridge * identity, zeros, -identity, zeros, sides, x.new_ones(2)
    )


def _weights_one_by_one(x: Tensor, labels: Tensor, ridge: float) -> Tensor:
    """By the optimality conditions, on the rows to which a tight solve gives weight."""
    supports = vcfast.hull_distance(x, labels, ridge=ridge, solver=vcfast.Exact(1e-12)).weights > 0
    matrices = (reference.with_ridge(own @ own.T, ridge) for own in x)
    return torch.stack([*map(reference.weights_on_support, matrices, supports, labels)])


def batch_cases(settings: Settings) -> Iterator[Case]:
    d, ridge = 64, 0.1
    for shape in ((64, d), (256, 32, d), (8, 1000, d)):
        x, n = torch.randn(shape, device=settings.device), shape[-2]
        upstream = torch.randn(*shape[:-1], n, device=settings.device)
        yield Case(
            f"gaussian_gram with its gradient, {' × '.join(map(str, shape))}",
            _pulled_back(partial(vcfast.gaussian_gram, gamma=1 / d), x, upstream),
            {"cdist + exp": _pulled_back(_by_cdist, x, upstream)},
            _pulled_back(_by_cdist, x.double(), upstream),
            multiply_adds=upstream.numel() * (2.5 * d + 2 * EXP),
        )
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # with more, the batched LU factorisation that qpth calls may fail
    for problems, n in ((256, 10), (64, 100), (4, 500)):
        x, upstream = (torch.randn(problems, n, *own, device=settings.device) for own in ([d], []))
        labels = torch.rand_like(upstream).argsort() % 2
        x = torch.nn.functional.normalize(x + labels[..., None] / 4, dim=-1)  # as embeddings are
        given: dict[str, Any] = {"labels": labels, "ridge": ridge}
        peers = {
            "a loop in torch": _pulled_back(partial(_weights_one_by_one, **given), x, upstream)
        }
        if find_spec("qpth"):
            peers = {"qpth": _pulled_back(partial(_weights_by_qpth, **given), x, upstream)}
        yield Case(
            f"hull_distance with the weights' gradient, {problems} × {n} × {d}, one core",
            _pulled_back(
                lambda x, given=given: vcfast.hull_distance(x, **given).weights, x, upstream
            ),
            peers,
            _pulled_back(partial(_weights_one_by_one, **given), x.double(), upstream),
            multiply_adds=problems * n * n * d / 2,
        )
    torch.set_num_threads(threads)


def _loss_in_float64(x: Tensor, labels: Tensor, objective: str = "closest") -> Tensor:
    """By the outside solver where the pairs are few and small, and else by SMO on the CPU."""
    if len(labels.unique()) <= 10 and len(x) < 1000:
        return gradient_of(lambda x: reference.vc_loss(x, labels, objective), x.double())()
    linear = vcfast.Polynomial(1, coef0=0)  # which takes none of the linear kernel's short cuts
    loss = vcfast.VCLoss(objective, kernel=linear, solver=vcfast.Exact(1e-10, max_iter=10**7))
    return gradient_of(lambda x: loss(x, labels.cpu()), x.double().cpu())()


def loss_cases(settings: Settings) -> Iterator[Case]:
    shapes = [(100, 10, 256), (600, 10, 256), (256, 100, 128), (1024, 100, 256), (1024, 1000, 256)]
    shapes += [(256, 64, 384)] + [(8192, 10, 64)] * (not settings.quick)
    for n, classes, d in shapes:
        x = torch.randn(n, d, device=settings.device)
        labels = torch.randint(classes, (n,), device=settings.device)
        losses = {"VCLoss": vcfast.VCLoss(), "SupCon in plain torch": reference.supcon_loss}
        if find_spec("pytorch_metric_learning"):
            from pytorch_metric_learning.losses import SupConLoss

            losses["SupConLoss"] = SupConLoss()
        works = {
            name: gradient_of(partial(loss, labels=labels), x) for name, loss in losses.items()
        }
        case = partial(
            Case,
            ours=works.pop("VCLoss"),
            truth=partial(_loss_in_float64, x, labels),
            tolerance=1e-2,
            multiply_adds=n * d * (min(n // 2, 2 * classes) + min(n, 2 * classes)),
        )
        yield case(f"VCLoss, {n} × {d}, {classes} classes", peers=works)
        if n == 100 and not settings.quick:
            paper = gradient_of(partial(reference.paper_loss, labels=labels), x)
            name = f"VCLoss, {n} × {d}, {classes} classes, the paper's objective"
            yield case(
                name,
                ours=gradient_of(partial(vcfast.VCLoss("margin"), labels=labels), x),
                truth=partial(_loss_in_float64, x, labels, "margin"),
                peers={"the paper's loop": paper},
            )

    x, labels = (
        torch.randn(8, 8, device=settings.device),
        torch.arange(8, device=settings.device) % 4,
    )
    yield Case(
        "VCLoss, 8 × 8, which is all overhead",
        ours=gradient_of(partial(vcfast.VCLoss(), labels=labels), x),
        peers={
            "cross_entropy": gradient_of(
                partial(torch.nn.functional.cross_entropy, target=labels), x
            )
        },
        truth=partial(_loss_in_float64, x, labels),
        tolerance=1e-2,
        multiply_adds=2 * 8**3,
    )


def _fit_case(
    name: str, model: BaseEstimator, rows: int, classes: int, device: torch.device
) -> Case:
    """The same fit on the CPU is both the peer and the truth."""
    X, y = noisy_table(rows + 1000, classes)
    X = X.astype(np.float32)

    def fit_on(device: torch.device) -> BaseEstimator:
        return clone(model).set_params(device=device).fit(X[:rows], y[:rows])

    on_cpu = partial(fit_on, torch.device("cpu"))

    def accuracy(fitted: BaseEstimator) -> Tensor:
        return torch.tensor(fitted.score(X[rows:], y[rows:]))

    return Case(
        f"{name}, {rows:,} rows, {classes} classes",
        partial(fit_on, device),
        {f"vcfast on {torch.get_num_threads()} CPU threads": on_cpu},
        lambda: accuracy(on_cpu()),
        tolerance=0.02,
        compared=accuracy,
        bytes_moved=4 * rows**2,
    )


def estimator_cases(settings: Settings) -> Iterator[Case]:
    """bench.selection and bench.classifier have the CPU's peers."""
    if settings.device.type == "cpu":
        return
    for rows, classes in ((1000, 2), (4000, 2), (4000, 8)):
        yield _fit_case(
            "KernelSelector", vcfast.KernelSelector("rbf"), rows, classes, settings.device
        )
    for rows in (4000, 20_000):
        yield _fit_case("HullClassifier", vcfast.HullClassifier(), rows, 2, settings.device)


GROUPS = {
    "gram": gram_cases,
    "wide": wide_gram_cases,
    "kernels": other_gram_cases,
    "span": span_cases,
    "objectives": objective_cases,
    "adam": adam_cases,
    "programs": program_cases,
    "small": small_program_cases,
    "libsvm": libsvm_cases,
    "batches": batch_cases,
    "loss": loss_cases,
    "estimators": estimator_cases,
}
