"""The paper's first experiment, whose wide kernels make the hardest problems that we know."""

import math

import numpy as np
import pytest
import torch

from bench.paper.taichi_data import Taichi
from tests.helpers import real_devices
from vcfast import Exact, Gaussian, KernelSelector, hull_distance, radius_margin

GAMMAS = np.linspace(1e-5, 200, 2000)
pytestmark = real_devices


@pytest.fixture
def taichi(backend):
    return tuple(torch.tensor(part, device=backend) for part in Taichi.of(5).samples())


def test_the_best_of_2000_candidates(backend, taichi):
    best, *neighbours = (
        radius_margin(*taichi, kernel=Gaussian(gamma), solver=Exact(1e-7)).ratio.item()
        for gamma in GAMMAS[[192, 191, 193]]
    )
    assert (best, min(neighbours)) == pytest.approx((542.2156, 542.2237), abs=1e-4)
    kernels = [Gaussian(gamma) for gamma in GAMMAS]
    selector = KernelSelector(kernels, [math.inf], criterion="radius_margin", device=backend)
    selector.fit(*(part.cpu() for part in taichi))
    assert selector.best_params_["kernel"].gamma == pytest.approx(19.20961384)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("gamma", [0.5, 0.05])
def test_wide_kernels_end_with_a_true_gap(taichi, dtype, gamma):
    x, y = taichi
    hulls = hull_distance(x.to(dtype), y, kernel=Gaussian(gamma))
    signs = 2.0 * y - 1
    u = signs * hulls.weights.double()
    gradient = signs * (torch.exp(-gamma * torch.cdist(x, x).square()) @ u)
    upper = (gradient @ u.abs()).item()
    lower = max(2 * (gradient[y].min() + gradient[~y].min()).item() - upper, 0)
    slack = torch.finfo(dtype).eps * (1 if dtype == torch.float32 else 1000)
    assert hulls.distance_sq - hulls.gap - slack <= lower
    assert upper <= hulls.distance_sq + hulls.gap + slack
    assert hulls.gap < 1e-6
