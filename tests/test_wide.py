"""Wide rows take the product form, and must keep the precision of differences."""

import pytest
import torch

import vcfast
from tests import reference
from vcfast import Gaussian


@pytest.fixture(autouse=True)
def _small_matrices_too(monkeypatch):
    monkeypatch.setattr("vcfast._core.matrix.features._LEAST_PRODUCT_WORK", 0)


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


def test_a_row_scores_the_same_alone(backend):
    x, y = embeddings("mostly zeros").numpy(), torch.arange(150).numpy() % 2
    model = vcfast.HullClassifier(device=backend).fit(x, y)
    assert model.decision_function(x[7:8]) == pytest.approx(
        model.decision_function(x)[7], abs=1e-14
    )
