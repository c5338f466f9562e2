"""The default selection: the choice of family, learned scales, and scores that stay true."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from joblib import parallel_config
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit

from tests import reference
from tests.helpers import real_devices
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector, Laplacian
from vcfast._core import native
from vcfast._sklearn.columns.proposals import learned
from vcfast._sklearn.columns.ranks import Ranks
from vcfast._sklearn.data.rows import dense
from vcfast._sklearn.data.validation import prepare
from vcfast._sklearn.grouping.splitter import Splitter

pytestmark = pytest.mark.heavy


def hidden_signal(rows, noise_columns=18, seed=0, classes=2):
    """The first two columns decide the class, but for a twentieth of the rows."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 2 + noise_columns))
    y = np.digitize(np.sin(2 * X[:, 0]) + X[:, 1] ** 2, [0.6, 2][: classes - 1])
    return X, np.where(random.random(rows) < 0.05, (y + 1) % classes, y)


def chosen_scaling(selector):
    return selector.results_["scales"][selector.results_["rank"].argmin()]


@pytest.mark.parametrize("rows", [1, 30, 127, 128])
@pytest.mark.parametrize(("family", "power"), [(Gaussian(1.0), 2), (Laplacian(1.0), 1)])
def test_the_gradient_is_that_of_the_evidence(backend, dtype, family, power, rows):
    x, codes, owners = (torch.randn(rows, 5) / 3).double(), torch.arange(rows) % 3, [0, 1, 2, 3, 1]
    logs = torch.tensor([0.2, -0.4, 0, 0, 0.1, 0.3, -1], dtype=torch.float64, requires_grad=True)
    signal, noise = logs[-2:].exp()
    matrix = signal * reference.gram(family, x * ((logs[owners] + logs[4]) / power).exp())
    matrix = matrix + (noise + 1e-3 * signal.detach()) * torch.eye(rows)
    targets = torch.eye(3).double()[codes]
    targets = (targets - targets.mean(0)) / 0.8
    evidence = (matrix.logdet() + (targets * (matrix.inverse() @ targets)).sum()) / 2
    (min(max(rows - 1, 1), 2) ** 0.5 * evidence + logs[:4].square().sum() / 8).backward()
    native.run_on_host(
        "LearnScales",
        dtype,
        measure=native.Measure.MANHATTAN if power == 1 else native.Measure.SQUARED_DISTANCE,
        x=x.to(dtype),
        owners=np.array(owners),
        codes=codes,
        chances=np.ones(rows),
        unit=0.8,
        starts=np.array([0, rows]),
        steps=1,
        seed=0,
        logs=logs.detach()[None].clone(),
        gradients=(found := torch.empty(1, 7, dtype=torch.float64)),
    )
    torch.testing.assert_close(found[0], logs.grad, rtol=1e-3, atol=1e-3)


@real_devices
@pytest.mark.parametrize("classes", [2, 3])
def test_noise_and_units_stop_mattering(backend, classes):
    units = 10 ** np.random.default_rng(1).uniform(-3, 3, 20)
    (X, y), (X_test, y_test) = (hidden_signal(n, seed=n, classes=classes) for n in (900, 4000))
    selector = KernelSelector(probability=True, device=backend).fit(X * units, y)
    oracle = KernelSelector("rbf", probability=True).fit(X[:, :2], y)
    worths, accuracy = selector.feature_scales_ * units, selector.score(X_test * units, y_test)
    assert chosen_scaling(selector) == "learned"
    assert worths[2:].max() < 0.4 * worths[:2].min()
    assert accuracy > oracle.score(X_test[:, :2], y_test) - 0.04
    assert selector.best_score_ == pytest.approx(accuracy, abs=0.04)
    ours, least = selector.predict_proba(X_test * units), oracle.predict_proba(X_test[:, :2])
    assert log_loss(y_test, ours) < log_loss(y_test, least) + 0.1


@pytest.mark.parametrize("options", [{}, {"scoring": "roc_auc"}, {"cv": 4}])
def test_learning_does_not_flatter_the_score_on_wide_noise(options):
    scores = []
    for seed in range(4):
        X, y = np.random.default_rng(seed).normal(size=(200, 150)), np.arange(200) % 2
        results = pd.DataFrame(KernelSelector(**options).fit(X, y).results_)
        scores.append(results[results.scales.str.contains("learned")].score.median())
    assert np.mean(scores) < 0.56


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(400) % 40},
        {"cv": TimeSeriesSplit(3)},
        {"cv": PredefinedSplit(np.arange(400) % 4 // 3 - 1)},
    ],
)
def test_no_row_or_group_that_shapes_scales_scores_them(options):
    data, groups = prepare(KernelSelector(), *hidden_signal(400), None), options.get("groups")
    sources = np.arange(400) if groups is None else groups
    splitter = Splitter.of_users(data, options.get("cv"), groups) if options else Splitter(sources)
    halves = splitter.halves(data)
    cross_fits = learned(data, Gaussian(1.0), None, halves)[0].cross_fits
    for (_, shaping), (_, is_scored) in zip(halves, cross_fits, strict=True):
        assert is_scored.sum() >= 100
        assert not set(sources[data.index[shaping]]) & set(sources[is_scored])


def test_scales_are_not_learned_from_the_future():
    data = prepare(KernelSelector(), *hidden_signal(900), None)
    halves = Splitter.of_users(data, TimeSeriesSplit(), None).halves(data)
    assert len(halves) == 2
    for scored, shaping in halves:
        is_tested = data.index >= 150  # the first 150 never are
        assert data.index[shaping].max() < data.index[scored & is_tested].min()


def test_the_classifier_is_an_ordinary_one_on_scaled_columns():
    X, y = hidden_signal(600)
    selector = KernelSelector().fit(X, y)
    model, scales = pickle.loads(pickle.dumps(selector)).best_estimator_, selector.feature_scales_
    plain = HullClassifier(model.kernel, model.C).fit(X * scales, y)
    np.testing.assert_allclose(model.decision_function(X), plain.decision_function(X * scales))
    assert np.array_equal(model.feature_scales_, scales)
    assert np.array_equal(model.support_vectors_, X[model.support_])
    assert np.array_equal(clone(selector).fit(X, y).feature_scales_, scales)
    for refitted in (model.set_params(columns=None), selector.set_params(kernels="rbf")):
        assert np.array_equal(refitted.fit(X, y).feature_scales_, np.ones(20))


def skewed(rows, seed=0):
    """Three columns that span many powers of ten, and three that are mostly zero."""
    X, y = hidden_signal(rows, 4, seed)
    return np.c_[np.exp(4 * X[:, :3]), np.exp(X[:, 3:]) * (X[:, 3:] > 1.2)], y


def as_the_kernel_sees(X, model):
    columns = [np.interp(x, *knots) for x, knots in zip(X.T, model.feature_knots_, strict=True)]
    return np.column_stack(columns) * model.feature_scales_


@given(arrays(float, (70, 3), elements=st.floats(-1e6, 1e6, width=32)))
def test_ranks_are_an_interpolation_that_keeps_order_and_zeros(X):
    ranks = Ranks.fit(X[:50])
    found, tol = ranks(X), 1e-9 * np.ptp(X)
    for x, own, column in zip(X.T, ranks.knots, found.T, strict=True):
        np.testing.assert_allclose(column, np.interp(x, *own), atol=tol)
        assert (np.diff(column[x.argsort()]) >= -tol).all()
    np.testing.assert_allclose(ranks(sparse.csr_array(X)).toarray(), found, atol=tol)


def test_ranks_by_hand():
    """The mid-ranks are 1/8, 3/8, 5/8 and 7/8, so the steps are equal."""
    column = np.array([[0.0], [1], [10], [1000]])
    expected = np.arange(4) * column.std() / np.arange(4).std()
    np.testing.assert_allclose(Ranks.fit(column)(column)[:, 0], expected)


@real_devices
@pytest.mark.parametrize("store", [np.asarray, lambda X: sparse.csr_array(np.c_[X, 0 * X])])
def test_skewed_columns_become_ranks(backend, store):
    (X, y), (X_test, y_test) = skewed(700), skewed(3000, seed=1)
    selector = KernelSelector(device=backend).fit(store(X), y)
    model, accuracy = selector.best_estimator_, selector.score(store(X_test), y_test)
    assert chosen_scaling(selector).startswith("ranks")
    assert accuracy > max(0.88, KernelSelector("rbf").fit(X, y).score(X_test, y_test) + 0.1)
    assert selector.best_score_ == pytest.approx(accuracy, abs=0.04)

    seen, seen_test = (as_the_kernel_sees(dense(store(rows)), model) for rows in (X, X_test))
    plain = HullClassifier(model.kernel, model.C).fit(seen, y)
    expected = plain.decision_function(seen_test)
    np.testing.assert_allclose(model.decision_function(store(X_test)), expected, atol=0.02)
    assert not hasattr(model.set_params(columns=None).fit(store(X), y), "feature_knots_")


def test_ranks_of_sparse_entries_that_are_stored_in_two_parts():
    X, y = skewed(400)
    X = sparse.csr_array(np.c_[X, 0 * X])
    parts = sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape)
    ours, expected = (KernelSelector().fit(rows, y) for rows in (parts.copy(), X))
    assert chosen_scaling(ours).startswith("ranks")
    np.testing.assert_allclose(ours.decision_function(parts), expected.decision_function(X))


def test_ranks_tame_a_code_for_missing_values():
    """No classifier can tell a tenth of the rows, so the best accuracy is 0.95."""
    random = np.random.default_rng(0)
    X = random.normal(size=(4000, 5))
    y, X = X[:, 0] * X[:, 1] > 0, np.where(random.random(X.shape) < 0.05, -999, X)
    selector = KernelSelector().fit(X[:900], y[:900])
    assert chosen_scaling(selector).startswith("ranks")
    assert selector.score(X[900:], y[900:]) > 0.915


def test_ranks_carry_over_to_a_basis_on_other_processes(small_is_large):
    selector = KernelSelector(probability=True, max_basis=100, n_jobs=2)
    with parallel_config("loky"):
        selector.fit(*skewed(5000))
    assert not selector.exact_
    assert chosen_scaling(selector).startswith("ranks")
    assert selector.score(*skewed(3000, seed=1)) > 0.9


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_ranks_keep_a_flag_that_their_sample_lacks(set_constants, store):
    set_constants(COLUMN_SAMPLE_ROWS=100)
    X, y = skewed(700)
    flags = np.eye(700)[:, :12]
    model = KernelSelector().fit(store(np.c_[X, flags]), y).best_estimator_
    assert (np.ptp(model.feature_knots_[:, 1], axis=1) > 0).all()


def test_ranks_do_not_depend_on_the_unit():
    X, normal = skewed(300)[0], hidden_signal(300)[0] + 1e9
    assert not Ranks.fit(normal).is_any_column_skewed(normal)
    for unit in (1e-200, 1e200):
        ranks = Ranks.fit(X * unit)
        assert ranks.is_any_column_skewed(X * unit)
        np.testing.assert_allclose(ranks.knots / unit, Ranks.fit(X).knots, atol=1e-9)


def test_sparse_rows_give_the_same_choice():
    X, y = hidden_signal(500)
    X[:, 2:] *= X[:, 2:] > 0.8
    selector = KernelSelector(solver=Exact(1e-5))  # the default may miscount by a row
    ours, expected = (clone(selector).fit(rows, y) for rows in (sparse.csr_array(X), X))
    assert ours.best_score_ == expected.best_score_
    np.testing.assert_allclose(ours.feature_scales_, expected.feature_scales_, rtol=1e-3)
    assert np.array_equal(ours.predict(sparse.csr_array(X)), expected.predict(X))


def test_scales_carry_over_to_a_basis(small_is_large):
    selector = KernelSelector(probability=True, max_basis=100).fit(*hidden_signal(6000))
    accuracy = selector.score(*hidden_signal(6000, seed=1))
    assert (selector.exact_, chosen_scaling(selector)) == (False, "learned")
    assert selector.best_score_ == pytest.approx(accuracy, abs=0.03)
    assert accuracy > 0.88


def test_only_the_leaders_see_all_of_many_rows():
    results = pd.DataFrame(KernelSelector().fit(*hidden_signal(3000, 4)).results_)
    results["family"] = [type(kernel).__name__ for kernel in results.param_kernel]
    rows = results.groupby(["family", "scales"]).n_rows.max()
    assert set(results.family) == {"Gaussian", "Laplacian", "Linear"}
    leaders = rows[rows == 3000].index.get_level_values("scales")
    assert 1 <= len(leaders) <= 3
    assert leaders.str.contains("learned").all()


@pytest.mark.parametrize(
    "options", [{"search": "grid"}, {"criterion": "radius_margin"}, {"Cs": [1]}, {"n_jobs": 2}]
)
def test_with_other_options(options):
    X, y = hidden_signal(200, 1)
    assert KernelSelector(**options).fit(X * [1, 100, 1], y).score(X * [1, 100, 1], y) > 0.85


@pytest.mark.parametrize("rows", [4, 120])
@pytest.mark.parametrize("columns", [[0], [0, 1], [1, 1], [0, 2]])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_constant_and_extreme_columns(rows, columns):
    y = np.arange(rows) % 2
    X = np.c_[y + np.linspace(0, 0.1, rows), np.full(rows, 0.1), np.cos(np.arange(rows)) * 1e25]
    selector = KernelSelector().fit(X[:, columns], y)
    assert np.isfinite(selector.feature_scales_).all()
    assert selector.score(X[:, columns], y) == (1 if 0 in columns else 0.5)


def test_the_plot_answers_four_questions():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, y = hidden_signal(400, noise_columns=18)
    frame = pd.DataFrame(X).add_prefix("column ")
    choice = KernelSelector(probability=True).fit(frame, y).plot()
    _, families, columns, calibration, _colour_bar = choice.figure.axes
    assert choice.get_xlabel() == "γ"
    assert {"Gaussian", "Laplacian", "Linear"} < {t.get_text() for t in families.get_yticklabels()}
    assert columns.get_title() == "Columns that matter: the first 12 of 20"
    assert {t.get_text() for t in columns.get_yticklabels()[-2:]} == {"column 0", "column 1"}
    assert abs(np.diff(calibration.lines[1].get_xydata())).mean() < 0.08
    assert len(KernelSelector("poly", refit=False).fit(X, y).plot().figure.axes) == 2
    pyplot.close("all")


def test_both_curved_families_reach_the_basis_under_the_best_map():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 10))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=3000) > 0
    results = KernelSelector(max_basis=100).fit(X, y).results_
    kernels = zip(results["param_kernel"], results["scales"], results["n_rows"], strict=True)
    on_basis = {type(kernel): scales for kernel, scales, rows in kernels if rows > 1000}
    assert "learned" in on_basis[Gaussian]
    assert on_basis[Gaussian] == on_basis[Laplacian]
