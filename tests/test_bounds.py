import math

import pytest
import torch

from vcfast import Exact, Gaussian, Polynomial, SoftmaxAdam, radius_margin


def two_segments(rows, columns):
    """Classes on [-1.5, -1] and [1, 1.5] along one axis: R = 1.5, D = 2, and the ratio is 2.25."""
    x = torch.zeros(rows, columns, dtype=torch.float64)
    half = torch.linspace(1, 1.5, rows // 2)
    x[:, 0] = torch.cat([-half, half])
    return x, x[:, 0] > 0


def test_worked_by_hand():
    result = radius_margin(*two_segments(2000, 10))
    assert result.vc_dimension == 4
    # 4 (4 (ln 1000 + 1) - ln 0.0125) / 2000
    assert result.error_bound() == pytest.approx(0.0720261, abs=1e-7)
    assert result.error_bound(0.99) > result.error_bound(0.5)


def test_feature_dimension_caps_the_vc_dimension():
    assert radius_margin(*two_segments(100, 1)).vc_dimension == 2
    x = torch.tensor([[-9.0], [-0.1], [0.1], [9.0]]).double().repeat(5, 1)
    assert radius_margin(x, x[:, 0] > 0, kernel=Polynomial(2)).vc_dimension == 3 + 1


def test_vacuous_on_real_data(cancer_arrays):
    result = radius_margin(*cancer_arrays, kernel=Gaussian(1 / 256), solver=Exact(1e-2))
    assert result.vc_dimension == 569
    assert 1 < result.error_bound() < math.inf


def test_no_bound_without_proof_of_a_margin(cancer_arrays):
    assert radius_margin([[0], [0], [1]], [0, 1, 1]).error_bound() == math.inf
    early = radius_margin(*cancer_arrays, kernel=Gaussian(1 / 32), solver=SoftmaxAdam(5))
    assert (early.vc_dimension, early.error_bound()) == (569, math.inf)


def test_refusals():
    with pytest.raises(ValueError, match="hard margin"):
        radius_margin(*two_segments(10, 2), ridge=1).error_bound()
    with pytest.raises(ValueError, match="confidence"):
        radius_margin(*two_segments(10, 2)).error_bound(95)
