"""The search on many rows does less work, and finds what the full work would."""

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics.pairwise import rbf_kernel

from vcfast import Exact, Gaussian, KernelSelector, Laplacian, Linear, Polynomial, Precomputed
from vcfast._core import native
from vcfast._sklearn.evaluation.screening import ScreeningFitter
from vcfast._sklearn.evaluation.training_rows import FinalFit

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:the (best|chosen)")]


def spy_on(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or function(*args))
    return calls


def bands(rows, edges, noise=0.0, seed=0):
    random = np.random.default_rng(seed)
    X = random.uniform(-1, 1, (rows, 2))
    position = X[:, 0] + 0.2 * np.sin(3 * X[:, 1]) + noise * random.normal(size=rows)
    return X, np.digitize(position, edges)


@pytest.mark.parametrize("edges", [[0], [-0.4, 0.4], [0.9]], ids=["two", "three", "rare"])
@pytest.mark.parametrize(
    "kernel", [Gaussian(2.0), Laplacian(0.5), Linear(), Polynomial(), Precomputed()], ids=repr
)
def test_screening_gives_the_scores_of_the_whole_matrix(kernel, edges, set_constants, monkeypatch):
    X, y = bands(1500, edges, noise=0.02)
    X = rbf_kernel(X, gamma=2.0) if kernel == Precomputed() else X
    weights = np.random.default_rng(1).uniform(0.5, 2, len(y))
    calls, found = spy_on(monkeypatch, ScreeningFitter, "solve"), []
    for least_rows in (np.inf, 0):
        set_constants(_LEAST_SCREENED_ROWS=least_rows, _MOST_SCREENED_SHARE=1, _LEAST_JOINING=5)
        assert not calls
        model = KernelSelector([kernel], Cs=[20, 80], solver=Exact(1e-8), probability=True)
        found.append(model.fit(X, y, weights))
    assert calls
    whole, screened = found
    np.testing.assert_allclose(screened.results_["score"], whole.results_["score"], atol=1e-3)
    np.testing.assert_allclose(screened.results_["criterion"], whole.results_["criterion"], 5e-3)
    assert abs(screened.held_out_proba_ - whole.held_out_proba_).mean() < 1e-3


def test_screened_folds_of_one_class_are_comparable(set_constants):
    X, y, scores = np.random.default_rng(0).normal(size=(1500, 2)), np.arange(1500) < 3, []
    for least_rows in (np.inf, 0):
        set_constants(_LEAST_SCREENED_ROWS=least_rows, _MOST_SCREENED_SHARE=1)
        model = KernelSelector([Gaussian(0.5)], [1], scoring="roc_auc", solver=Exact(1e-8))
        scores.append(model.set_params(refit=False).fit(X, y).best_score_)
    assert scores[1] == pytest.approx(scores[0], abs=1e-3)


@pytest.mark.parametrize(("noise", "second_fits"), [(0.5, 0), (0, 1)])
def test_probabilities_need_a_second_fit_only_where_more_rows_still_help(
    noise, second_fits, monkeypatch
):
    calls = spy_on(monkeypatch, FinalFit, "for_calibration")
    model = KernelSelector("laplacian", Cs=[1], probability=True, max_support=400)
    model.fit(*bands(6000, [0], noise))
    assert model.results_["n_rows"].max() < 3000
    assert len(calls) == second_fits
    X, y = bands(5000, [0], noise, seed=1)
    assert model.predict_set(X)[np.arange(len(y)), y].mean() == pytest.approx(0.9, abs=0.04)


def test_of_two_families_that_tie_on_wide_rows_the_cheaper_wins():
    chosen = []
    for seed in range(3):
        random, y = np.random.default_rng(seed), np.arange(2400) % 4
        X = random.normal(size=(2400, 160)) + 0.25 * random.normal(size=(4, 160))[y]
        model = KernelSelector(["laplacian", "rbf"], refit=False).fit(X.astype(np.float32), y)
        chosen.append(type(model.best_params_["kernel"]))
    assert chosen == [Gaussian] * 3


@pytest.mark.parametrize(("k", "tail", "signal"), [(60, 0, 3), (31, 1, 1), (32, 1, 1), (75, 1, 1)])
def test_many_classes_are_calibrated_as_a_general_optimiser_does_it(k, tail, signal):
    random, n, shares = np.random.default_rng(0), 600, np.arange(1.0, k + 1) ** -tail
    codes = random.choice(k, n, p=shares / shares.sum())
    scores = random.normal(size=(k, n)) + signal * np.eye(k)[:, codes] + np.log(shares)[:, None]
    scores /= 8 if tail else 1  # so that the slope lies far from its start
    margins, targets = scores[codes, np.arange(n)] - scores, np.eye(k)[:, codes].copy()

    def loss(point):
        logs = log_softmax(point[1:, None] - point[0] * margins, axis=0)
        return -(targets * logs).sum() + point[1:] @ point[1:]

    points, losses = np.r_[3.0, np.zeros(k)][None], np.empty(1)
    best = minimize(loss, points[0])
    arguments = {"targets": targets, "weights": np.ones(n), "penalty": 2.0, "is_fitted": True}
    native.run_on_host(
        "Calibrate", torch.float64, margins=margins[None], points=points, losses=losses, **arguments
    )
    assert losses[0] == pytest.approx(best.fun, rel=2e-3)
    assert loss(points[0]) == pytest.approx(best.fun, rel=2e-3)
