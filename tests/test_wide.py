"""Wide rows are measured from a centre, and must keep the precision of differences."""

import pytest
import torch

import vcfast
from tests import reference
from vcfast import Gaussian, Laplacian
from vcfast._core.kernels import spec_of
from vcfast._core.matrix import centre_of, is_gpu
from vcfast._core.matrix.features import gram


@pytest.fixture(autouse=True)
def _small_matrices_too(monkeypatch):
    monkeypatch.setattr("vcfast._core.matrix.features._LEAST_CENTRED_WORK", 0)


def embeddings(kind, rows=150, columns=200):
    x = torch.randn(rows, columns)
    match kind:
        case "far from the origin":
            return x + 1e4
        case "far clusters":
            return x + 1e4 * (torch.arange(rows) % 3)[:, None]
        case "near duplicates":
            return x[torch.arange(rows) % 20] + 1e-3 * x
        case "an outlier":
            x[0] = 1e18
        case "mostly zeros":
            return (x - 1.5).relu()
    return x


@pytest.mark.parametrize(
    "kind",
    [
        "plain",
        "far from the origin",
        "far clusters",
        "near duplicates",
        "an outlier",
        "mostly zeros",
    ],
)
def test_every_entry_keeps_its_digits(backend, kind):
    x = embeddings(kind).to(backend)
    for gamma in (1 / 200, 1e3):  # on the scale of the rows, and on that of near duplicates
        expected = reference.gram(Gaussian(gamma), x.double())
        square, wide = (vcfast.gaussian_gram(x, z, gamma=gamma) for z in (None, x[:70].clone()))
        assert (square - expected).abs().max() < 2e-6
        assert (wide - expected[:, :70]).abs().max() < 2e-6
        assert torch.equal(square, square.T)
        assert square.diagonal().eq(1).all()


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_a_row_scores_the_same_alone(backend, kernel):
    x, y = embeddings("mostly zeros").numpy(), torch.arange(150).numpy() % 2
    model = vcfast.HullClassifier(kernel=kernel, device=backend).fit(x, y)
    for rows in (slice(7, 8), slice(7, 20)):
        among_all = model.decision_function(x)[rows]
        assert model.decision_function(x[rows]) == pytest.approx(among_all, abs=1e-14)


def mostly_common_values(kind, dtype):
    """Nine values in ten equal their column's median, and the others lie on both sides of it."""
    x = torch.randn(150, 203, dtype=dtype) * (torch.rand(150, 203) < 0.1)
    match kind:
        case "shifted columns":
            return x + 100 * torch.randn(203, dtype=dtype)
        case "near duplicates":
            x = x[torch.arange(150) % 20]
            return x * (1 + 1e-3 * torch.randn_like(x))
        case "an outlier":
            x[0] = 1e18
        case "rows at the medians":
            x[4:13] = 0
    return x


@pytest.mark.parametrize(
    "kind", ["plain", "shifted columns", "near duplicates", "an outlier", "rows at the medians"]
)
def test_manhattan_distances_from_the_medians_keep_their_digits(backend, dtype, kind):
    x = mostly_common_values(kind, dtype).to(backend)
    for kernel in (Laplacian(1 / 30), Laplacian(30.0)):
        centre = centre_of(spec_of(kernel, x.device), x, len(x))
        assert (centre is None) == is_gpu(x.device)
        expected, square = reference.gram(kernel, x.double()), kernel(x)
        tolerance = 10 * torch.finfo(dtype).eps
        assert (square - expected).abs().max() < tolerance
        assert (kernel(x[:71].clone(), x) - expected[:71]).abs().max() < tolerance
        assert torch.equal(square, square.T)
        assert square.diagonal().eq(1).all()


def test_manhattan_distances_pass_nan_on(backend):
    x = mostly_common_values("plain", torch.float32).to(backend)
    x[1, 7] = torch.nan
    matrix = gram(spec_of(Laplacian(1.0), x.device), x, x, torch.zeros_like(x[0]))
    is_touched = torch.arange(150, device=backend) == 1
    assert torch.equal(matrix.isnan(), is_touched[:, None] | is_touched)


def test_rows_of_distinct_values_take_plain_differences():
    x = torch.randn(150, 200)
    assert centre_of(spec_of(Laplacian(1.0), x.device), x, len(x)) is None
