"""Outside truth for the tests and the benchmarks: plain-torch twins and a general QP solver."""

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


def _minimise_on_simplices(quadratic, linear, sides, tol):
    """The w that minimises w' quadratic w + linear' w, by Clarabel's interior-point method."""
    import clarabel  # absent from offline GPU machines, where the other twins still serve

    n = len(linear)
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    if tol is not None:
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    solution = clarabel.DefaultSolver(
        sparse.csc_matrix(np.triu(2 * quadratic)),
        linear,
        sparse.vstack([sparse.csr_matrix(np.array(sides, float)), -sparse.eye(n)]).tocsc(),
        np.r_[np.ones(len(sides)), np.zeros(n)],
        [clarabel.ZeroConeT(len(sides)), clarabel.NonnegativeConeT(n)],
        settings,
    ).solve()
    assert "Solved" in str(solution.status)
    return np.array(solution.x)


def radius_sq(matrix, tol=1e-11):
    """Differentiable, with the weights held fixed; and so is distance_sq."""
    fixed = matrix.detach().double().cpu().numpy()
    weights = _minimise_on_simplices(fixed, -fixed.diagonal(), [np.ones(len(fixed))], tol)
    weights = matrix.new_tensor(weights)
    return weights @ matrix.diagonal() - weights @ matrix @ weights


def distance_sq(matrix, labels, tol=1e-11):
    fixed = matrix.detach().double().cpu().numpy()
    signs = np.where((labels == labels.max()).cpu(), 1.0, -1.0)
    quadratic = fixed * np.outer(signs, signs)
    weights = _minimise_on_simplices(quadratic, 0 * signs, [signs > 0, signs < 0], tol)
    u = matrix.new_tensor(signs * weights)
    return u @ matrix @ u


def vc_loss(x, labels, objective="margin", *, normalize=True, kernel=None, ridge=0.0):
    matrix = gram(kernel, torch.nn.functional.normalize(x) if normalize else x)
    matrix = with_ridge(matrix, ridge)
    pairs = [(labels == a) | (labels == b) for a, b in combinations(labels.unique(), 2)]
    distances = torch.stack([distance_sq(matrix[p][:, p], labels[p]) for p in pairs])
    if objective == "closest":
        classes = range(len(labels.unique()))
        rivals = [[a in pair for pair in combinations(classes, 2)] for a in classes]
        return torch.stack([(-distances[own] / 0.2).logsumexp(0) for own in rivals]).mean()
    return (
        -distances.mean() if objective == "margin" else (4 * radius_sq(matrix) / distances).mean()
    )


def spans_sq(matrix):
    """Each row's squared distance to the affine hull of the others, from the diagonal of the
    inverse with a border of ones. The matrix may have leading axes."""
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix.double()))
    sums = inverse.sum(-1)
    return 1 / (inverse.diagonal(dim1=-2, dim2=-1) - sums.square() / sums.sum(-1, keepdim=True))
