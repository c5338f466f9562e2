"""Outside truth for the tests and the benchmarks: plain-torch twins and general QP solvers."""

from itertools import combinations

import numpy as np
import torch
from scipy import sparse

from vcfast import Gaussian, Laplacian, Linear, Polynomial, Precomputed

KERNELS = [Linear(), Gaussian(0.3), Laplacian(0.2), Polynomial(3, 0.2, 0.5)]


def kernel_name(kernel):
    return type(kernel).__name__


def gram(kernel, x, z=None):
    z = x if z is None else z
    match kernel:
        case Precomputed():
            return x
        case Gaussian(gamma):
            return torch.exp(-gamma * (x[:, None] - z).square().sum(-1))
        case Laplacian(gamma):
            return torch.exp(-gamma * (x[:, None] - z).abs().sum(-1))
        case Polynomial(degree, gamma, coef0):
            return (gamma * x @ z.T + coef0) ** degree
    return x @ z.T


def gaussian_gram_by_product(x, gamma, z=None):
    """The fastest plain torch: one addmm, then in-place passes."""
    z = x if z is None else z
    exponents = torch.addmm(-gamma * x.square().sum(1, keepdim=True), x, z.T, alpha=2 * gamma)
    return exponents.sub_(gamma * z.square().sum(1)).exp_()


def with_ridge(matrix, ridge):
    return matrix + ridge * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)


def signed_softmax(labels, logits):
    second = labels == labels.max()
    return logits.masked_fill(second, -torch.inf).softmax(0) - logits.masked_fill(
        ~second, -torch.inf
    ).softmax(0)


def simplex_quadratic(matrix, labels, logits):
    u = signed_softmax(labels, logits)
    return u @ (matrix @ u)


def radius_objective(matrix, logits):
    weights = logits.softmax(0)
    products = matrix @ weights
    return (matrix.diagonal() - 2 * products + weights @ products).max(0).values


def adam(objective, like, steps, lr=1e-3):
    """The paper's loop. Returns the final logits, and the values before and after each step."""
    logits = like.new_zeros(len(like), requires_grad=True)
    optimizer = torch.optim.Adam([logits], lr=lr)
    values = []
    for _ in range(steps):
        optimizer.zero_grad()
        values.append(objective(logits))
        values[-1].backward()
        optimizer.step()
    return logits.detach(), torch.stack([*values, objective(logits)]).detach()


def paper_loss(embeddings, labels, steps=100):
    """Equation 14 as the paper computes it: Adam on one pair of classes after another."""
    rows = torch.nn.functional.normalize(embeddings)
    distances = []
    for a, b in combinations(labels.unique(), 2):
        members = (labels == a) | (labels == b)
        matrix, y = rows[members] @ rows[members].T, labels[members]
        fixed = matrix.detach()
        logits, _ = adam(lambda logits: simplex_quadratic(fixed, y, logits), fixed, steps)  # noqa: B023
        distances.append(simplex_quadratic(matrix, y, logits))
    return -torch.stack(distances).mean()


def by_clarabel(quadratic, linear, sides, tol=None):
    """The w >= 0 that minimises w' quadratic w + linear' w, with a sum of 1 on each side."""
    import clarabel

    n = len(linear)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    if tol is not None:
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    solution = clarabel.DefaultSolver(
        sparse.csc_matrix(np.triu(2 * quadratic)),
        linear,
        sparse.vstack([sparse.csr_matrix(sides), -sparse.eye(n)]).tocsc(),
        np.r_[np.ones(len(sides)), np.zeros(n)],
        [clarabel.ZeroConeT(len(sides)), clarabel.NonnegativeConeT(n)],
        settings,
    ).solve()
    assert "Solved" in str(solution.status)
    return np.array(solution.x)


def by_central_path(quadratic, linear, sides):
    """The same by Newton steps on the optimality conditions, so that a machine without Clarabel
    skips no test. test_exact.py holds the two to each other."""
    scale, n = np.abs(quadratic).max() or 1.0, len(linear)
    hessian, linear, corner = 2 * quadratic / scale, linear / scale, np.zeros((len(sides),) * 2)
    weights, slacks = (1 / sides.sum(1)) @ sides, np.ones(n)
    while (gap := weights @ slacks) > 1e-13:
        barrier = 0.2 * gap / n / weights
        system = np.block([[hessian + np.diag(slacks / weights), sides.T], [sides, corner]])
        residuals = np.r_[barrier - hessian @ weights - linear, 1 - sides @ weights]
        step = np.linalg.solve(system, residuals)[:n]
        slack_step = barrier - slacks - slacks / weights * step
        length = 0.99 / max(0.99, (-step / weights).max(), (-slack_step / slacks).max())
        weights, slacks = weights + length * step, slacks + length * slack_step
    return weights


def radius_sq(matrix, minimise=by_central_path):
    """Differentiable, with the weights held fixed; and so is distance_sq."""
    fixed = matrix.detach().double().cpu().numpy()
    weights = matrix.new_tensor(minimise(fixed, -fixed.diagonal(), np.ones((1, len(fixed)))))
    return weights @ matrix.diagonal() - weights @ matrix @ weights


def distance_sq(matrix, labels, minimise=by_central_path):
    fixed = matrix.detach().double().cpu().numpy()
    signs = np.where((labels == labels.max()).cpu(), 1.0, -1.0)
    sides = np.array([signs > 0, signs < 0], float)
    u = matrix.new_tensor(signs * minimise(fixed * np.outer(signs, signs), 0 * signs, sides))
    return u @ matrix @ u


def supcon_loss(x, labels, temperature=0.1):
    """Khosla et al.'s supervised contrastive loss, with no wait for the device."""
    rows, is_self = torch.nn.functional.normalize(x), torch.eye(len(x), device=x.device).bool()
    logs = (rows @ rows.T / temperature).masked_fill(is_self, -1e9).log_softmax(1)
    positives = (labels[:, None] == labels) & ~is_self
    counts = positives.sum(1)
    return -((logs * positives).sum(1) / counts.clamp_min(1)).sum() / (counts > 0).sum()


TARGET, TEMPERATURE, RIDGE_PER_ROW = 0.75, 0.2, 0.01


def vc_loss(x, labels, objective="closest", *, normalize=True, kernel=None, ridge=None):
    matrix = gram(kernel, torch.nn.functional.normalize(x) if normalize else x)
    bias, is_same = 0, (labels[:, None] == labels).to(x.dtype)
    if ridge is None and objective == "closest":
        sizes = labels.unique(return_counts=True)[1].to(x.dtype)
        scatter = matrix.trace() - (matrix * is_same / is_same.sum(1)).sum()
        bias = 2 * scatter / max(len(x) - len(sizes), 1) * (1 / sizes).mean() + 2 * RIDGE_PER_ROW
        ridge = RIDGE_PER_ROW * is_same.sum(1)
    matrix = with_ridge(matrix, 0 if ridge is None else ridge)
    pairs = [(labels == a) | (labels == b) for a, b in combinations(labels.unique(), 2)]
    distances = torch.stack([distance_sq(matrix[p][:, p], labels[p]) for p in pairs])
    if objective == "closest":
        classes = range(len(labels.unique()))
        rivals = [[a in pair for pair in combinations(classes, 2)] for a in classes]
        shortfalls = (TARGET + bias - distances) / TEMPERATURE
        pressures = torch.stack([shortfalls[own].logsumexp(0) for own in rivals])
        return torch.logaddexp(pressures, torch.zeros_like(pressures)).mean()
    return (
        -distances.mean() if objective == "margin" else (4 * radius_sq(matrix) / distances).mean()
    )


def spans_sq(matrix):
    """Each row's squared distance to the affine hull of the others, from the diagonal of the
    inverse with a border of ones. The matrix may have leading axes."""
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix.double()))
    sums = inverse.sum(-1)
    return 1 / (inverse.diagonal(dim1=-2, dim2=-1) - sums.square() / sums.sum(-1, keepdim=True))


def weights_on_support(matrix, support, labels=None):
    """The weights that meet the optimality conditions on the rows of `support`. Unlike those of the
    solvers above, they are differentiable. Without labels they are the ball's."""
    own = matrix[support][:, support]
    if labels is None:
        sides, right = own.new_ones(1, len(own)), own.diagonal() / 2
    else:
        signs = torch.where(labels == labels.max(), 1, -1)[support]
        own, sides, right = (
            own * signs * signs[:, None],
            torch.stack([signs > 0, signs < 0]),
            0 * signs,
        )
    sides, corner = sides.to(own), own.new_zeros(len(sides), len(sides))
    system = torch.cat([torch.cat([own, sides.T], 1), torch.cat([sides, corner], 1)])
    solved = torch.linalg.solve(system, torch.cat([right, own.new_ones(len(sides))]))
    return matrix.new_zeros(len(matrix)).masked_scatter(support, solved[: len(own)])
