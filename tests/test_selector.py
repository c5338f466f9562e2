import math
import warnings
from itertools import combinations

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, make_classification, make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests import reference
from tests.helpers import blobs, noisy_table, real_devices
from vcfast import (
    Exact,
    Gaussian,
    HullClassifier,
    KernelSelector,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    SoftmaxAdam,
    enclosing_ball,
    hull_distance,
    pairwise_hull_distances,
    radius_margin,
)
from vcfast._sklearn.data.validation import prepare

pytestmark = pytest.mark.filterwarnings("error:the best", "error:the data is noisy")
GAUSSIANS = [Gaussian(2.0**power) for power in range(-6, 9)]


@pytest.fixture
def moons():
    return make_moons(200, noise=0.25, random_state=0)


def expected_failures(estimator):
    reason = "the check compares to 1e-7, which the default tol of 1e-4 does not give"
    if estimator.solver:
        return {}
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@parametrize_with_checks(
    [
        HullClassifier(),
        HullClassifier(solver=Exact(1e-12)),
        KernelSelector(),
        KernelSelector(solver=Exact(1e-12)),
        HullClassifier("linear", probability=True),
        KernelSelector(probability=True),
        KernelSelector("rbf"),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kernel", "C", "errors"),
    [
        (Gaussian(1 / 32), 16, 12),
        (Gaussian(1 / 32), 1, 14),
        (Polynomial(2, 1 / 30, 1), 1, 11),
        (Linear(), 1, 14),
    ],
    ids=str,
)
def test_reference_span_errors(backend, cancer_arrays, kernel, C, errors):
    selector = KernelSelector([kernel], [C], refit=False, device=backend).fit(*cancer_arrays)
    assert 1 - selector.best_score_ == pytest.approx(errors / 569)


@pytest.mark.parametrize(("rows", "classes"), [(5, 2), (18, 2), (34, 2), (75, 2), (90, 4)])
def test_span_is_the_formula(backend, dtype, rows, classes):
    x, y = blobs(rows, 3, classes, shift=0.7)
    kernel, solver = Gaussian(0.4), Exact(1e-8)
    flagged = torch.zeros(rows, dtype=torch.bool)
    for a, b in combinations(range(classes), 2):
        pair = ((y == a) | (y == b)).nonzero()[:, 0]
        hulls = hull_distance(x[pair], y[pair], kernel=kernel, ridge=0.125, solver=solver)
        support, weights = pair[hulls.weights > 0], hulls.weights[hulls.weights > 0]
        matrix = reference.with_ridge(reference.gram(kernel, x[support]), 0.125)
        bordered = torch.nn.functional.pad(matrix, (0, 1, 0, 1), value=1)
        bordered[-1, -1] = 0
        flagged[support] |= 2 * weights / hulls.distance_sq / bordered.inverse().diag()[:-1] > 1
    selector = KernelSelector([kernel], [8], solver=solver, refit=False, device=backend)
    assert 1 - selector.fit(x.to(dtype), y).best_score_ == pytest.approx(flagged.sum() / rows)


@pytest.mark.parametrize("solver", [None, SoftmaxAdam(10)], ids=["exact", "adam"])
def test_ratio_grid_scores_every_candidate_of_every_family(backend, solver):
    x, y = make_moons(50, noise=0.1, random_state=0)
    kernels = [Gaussian(0.5), Laplacian(1), Linear(), Gaussian(4), Polynomial(3)]
    options = {"criterion": "radius_margin", "search": "grid", "solver": solver, "device": backend}
    selector = KernelSelector(kernels, [1, 8], **options).fit(x, y)
    results = pd.DataFrame(selector.results_)
    expected = [
        radius_margin(x, y, kernel=p["kernel"], ridge=1 / p["C"], solver=solver).ratio.item()
        for p in results["params"]
    ]
    assert (len(results), set(results["status"]), set(results["n_rows"])) == (10, {"scored"}, {50})
    assert results["criterion"].tolist() == pytest.approx(expected, rel=1e-4)
    assert selector.best_params_ == results["params"][np.argmin(expected)]
    assert results["rank"][np.argmin(expected)] == 1


def test_ratio_of_several_classes_is_the_mean_over_pairs():
    x, y = load_iris(return_X_y=True)
    options = {"kernel": Gaussian(1), "ridge": 0.5}
    distances = pairwise_hull_distances(x, y, **options).distance_sq[[0, 0, 1], [1, 2, 2]]
    expected = (4 * enclosing_ball(x, **options).radius_sq / distances).mean().item()
    selector = KernelSelector([Gaussian(1)], [2], criterion="radius_margin").fit(x, y)
    assert -selector.best_score_ == pytest.approx(expected, rel=1e-5)


def test_guided_ratio_finds_the_grids_choice_in_a_dense_range():
    x, y = make_moons(150, noise=0.12, random_state=0)
    kernels = [Gaussian(gamma) for gamma in np.linspace(1e-5, 100, 400)]
    guided = KernelSelector(kernels, [math.inf], criterion="radius_margin").fit(x, y)
    grid = clone(guided).set_params(search="grid").fit(x, y)
    assert guided.best_params_ == grid.best_params_
    counts = pd.Series(guided.results_["status"]).value_counts()
    assert counts["skipped"] > 350
    assert counts["dropped"] > 0


def test_guided_scores_few_and_is_near_the_grid(moons):
    guided, grid = (
        KernelSelector("rbf").fit(*moons),
        KernelSelector("rbf", search="grid").fit(*moons),
    )
    assert (guided.results_["status"] == "scored").sum() < 30
    assert set(grid.results_["status"]) == {"scored"}
    least, found = (np.nanmin(each.results_["criterion"]) for each in (grid, guided))
    assert least - 1e-3 <= found <= least + 0.02
    assert guided.score(*make_moons(2000, noise=0.25, random_state=1)) > 0.92
    refitted = HullClassifier(**guided.best_params_).fit(*moons)
    assert np.array_equal(guided.decision_function(moons[0]), refitted.decision_function(moons[0]))


def test_large_data_is_searched_on_growing_subsets():
    x, y = make_moons(3000, noise=0.3, random_state=0)
    selector = KernelSelector().fit(x, y)
    assert any(0 < rows < 1500 for rows in selector.results_["n_rows"])
    assert selector.results_["n_rows"][selector.results_["rank"].argmin()] == 3000
    assert clone(selector).fit(x, y).best_params_ == selector.best_params_

    assert KernelSelector(max_support=300).fit(x, y).results_["n_rows"].max() < 1500


@pytest.mark.parametrize(
    ("options", "rows"), [({}, 2048), ({"max_support": 300}, 300), ({"max_support": None}, 4200)]
)
def test_max_support_limits_the_rows_of_a_grid(options, rows):
    x, y = make_moons(4200, noise=0.1, random_state=0)
    selector = KernelSelector([Gaussian(2)], [16], search="grid", refit=False, **options)
    assert selector.fit(x, y).results_["n_rows"].tolist() == [rows]


@pytest.mark.parametrize("labels", [["b", "a"], [True, False], [9, -3]], ids=str)
def test_any_labels_and_a_frame(moons, labels):
    x, y = moons
    frame, named = pd.DataFrame(x, columns=["u", "v"]), np.array(labels)[1 - y]
    plain, selector = KernelSelector().fit(x, y), KernelSelector().fit(frame, named)
    assert selector.best_params_ == plain.best_params_
    assert np.array_equal(selector.predict(frame), np.array(labels)[1 - plain.predict(x)])
    assert selector.best_estimator_.feature_names_in_.tolist() == ["u", "v"]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x * 1e6,
        lambda x: x * 1e-6,
        lambda x: x * 1e30,
        lambda x: x + 1e6,
        lambda x: np.c_[x, np.full(len(x), 7e8)],
        sparse.csr_array,
    ],
)
@pytest.mark.parametrize("model", [KernelSelector(), HullClassifier()], ids=["selector", "alone"])
def test_units_do_not_matter(cancer_arrays, change, model):
    x, y = cancer_arrays
    expected = clone(model).fit(x[::2], y[::2]).predict(x)
    assert np.array_equal(clone(model).fit(change(x[::2]), y[::2]).predict(change(x)), expected)


@pytest.mark.parametrize("criterion", ["span", "radius_margin"])
@pytest.mark.parametrize("search", ["guided", "grid"])
def test_equal_rows_with_opposite_labels(criterion, search):
    x, y = make_moons(40, noise=0.1, random_state=0)
    x, y = np.r_[x, x[:3]], np.r_[y, 1 - y[:3]]
    assert KernelSelector(criterion=criterion, search=search).fit(x, y).score(x, y) > 0.8
    hard = KernelSelector(GAUSSIANS[6:], [math.inf], criterion=criterion, search=search)
    with pytest.raises(ValueError, match=r"infinite.*finite C"):
        hard.fit(x, y)


def test_the_hard_margin_on_noisy_data_is_explained():
    x, y = make_moons(100, noise=0.5, random_state=0)
    with pytest.warns(UserWarning, match="the data is noisy.*narrow kernels"):
        KernelSelector([Gaussian(50)], [math.inf]).fit(x, y)


def test_an_unfinished_solve_is_charged_for_its_errors(backend, moons):
    x, y = moons
    for solver in (Exact(max_iter=3), SoftmaxAdam(5)):
        selector = KernelSelector([Gaussian(0.5)], [1], solver=solver, device=backend)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            selector.fit(x, y)
        training_error = 1 - selector.score(x, y)
        assert 0.1 < training_error <= 1 - selector.best_score_ + 1e-9 < training_error + 0.05


@pytest.mark.parametrize("criterion", ["span", "radius_margin"])
def test_a_candidate_that_overflows_loses(backend, moons, criterion):
    selector = KernelSelector([Polynomial(9), Gaussian(1e-6)], [1], criterion=criterion)
    selector.set_params(device=backend).fit(np.float32(1e3 * moons[0]), moons[1])
    assert selector.best_params_["kernel"] == Gaussian(1e-6)


def test_a_candidate_with_too_much_support_is_dropped(moons):
    results = (
        KernelSelector([Gaussian(2), Gaussian(1e5)], [4], max_support=100).fit(*moons).results_
    )
    assert results["status"].tolist() == ["scored", "dropped"]


@pytest.mark.parametrize("search", ["guided", "grid"])
@pytest.mark.parametrize("max_support", [20, 100])
def test_a_small_max_support_still_chooses_on_pure_noise(search, max_support):
    x = np.random.default_rng(0).random((900, 3))
    selector = KernelSelector(search=search, max_support=max_support).fit(x, np.arange(900) % 2)
    assert 0.3 < selector.best_score_ < 0.9
    assert selector.results_["n_rows"].max() <= 3 * max_support


def test_a_subset_with_too_much_support_leaves_the_choice_to_the_last_one():
    options = {"n_informative": 3, "n_redundant": 0, "weights": [0.9], "flip_y": 0.2}
    x, y = make_classification(1500, 4, random_state=17, **options)
    selector = KernelSelector([Linear()], max_support=40).fit(x, y)
    assert selector.results_["n_rows"].max() < 100
    assert selector.score(x, y) > 0.8


def test_a_subset_keeps_each_class_its_share_of_the_weight():
    y = np.arange(20_000) < 10
    data = prepare(KernelSelector(class_weight="balanced"), y[:, None], y, None)
    subset = data.subset(1000)
    assert subset.sizes == [999, 5]
    assert np.bincount(subset.codes, subset.weights) == pytest.approx([500, 500])


def test_tiny_classes_and_constant_data():
    x, y = load_iris(return_X_y=True)
    y[[0, 1]], y[50] = 3, 4
    assert KernelSelector().fit(x, y).score(x, y) > 0.9
    assert KernelSelector().fit(np.ones((6, 2)), [0, 1, 1, 1, 1, 0]).predict([[1, 1]]) == 1


def test_class_weights_reach_the_criterion_and_the_fit():
    x, y = make_classification(4000, 5, weights=[0.95], class_sep=0.6, random_state=1)
    plain, balanced = (
        KernelSelector("rbf", class_weight=w).fit(x[:600], y[:600]) for w in (None, "balanced")
    )
    scores = [balanced_accuracy_score(y[600:], s.predict(x[600:])) for s in (plain, balanced)]
    rare = x[600:][y[600:] == 1]
    assert balanced.predict(rare).mean() > plain.predict(rare).mean() + 0.1
    assert balanced.best_score_ == pytest.approx(scores[1], abs=0.1)
    assert 1 - balanced.best_score_ > 2 * (1 - plain.best_score_)


@pytest.mark.parametrize("search", ["guided", "grid"])
def test_the_default_range_grows_and_the_users_warns(search):
    x = np.linspace(0, 1, 480)[:, None]
    y = np.arange(480) // 8 % 2  # stripes that only a kernel far narrower than usual can follow
    selector = KernelSelector("rbf", search=search).fit(x, y)
    assert np.nanmax(selector.results_["param_gamma"]) > 1.5 * 2**8 / np.median((x - x.T) ** 2)
    assert selector.score(x, y) > 0.95
    with pytest.warns(UserWarning, match="best gamma, 2000, is on the edge"):
        KernelSelector([Gaussian(g) for g in (500, 1000, 2000)], [1], search=search).fit(x, y)


def test_precomputed(moons):
    x, y = moons
    matrix = rbf_kernel(x, gamma=2)
    ours, expected = KernelSelector([Precomputed()]).fit(matrix, y), KernelSelector([Gaussian(2)])
    assert np.array_equal(ours.predict(matrix), expected.fit(x, y).predict(x))


def test_jobs_and_a_dask_cluster_agree(moons):
    distributed = pytest.importorskip("distributed")
    selector = KernelSelector(search="grid")
    expected = clone(selector).fit(*moons).results_["criterion"]
    assert np.array_equal(selector.set_params(n_jobs=2).fit(*moons).results_["criterion"], expected)
    cluster = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(threads_per_worker=1, **cluster) as client:
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
            assert np.array_equal(selector.fit(*moons).results_["criterion"], expected)
        assert len(stream.data) > 2


def test_calibration_gives_probabilities(moons):
    probabilities = (
        CalibratedClassifierCV(KernelSelector(), cv=3).fit(*moons).predict_proba(moons[0])
    )
    assert np.mean((probabilities[:, 1] - moons[1]) ** 2) < 0.08


def test_without_refit(moons):
    selector = KernelSelector().fit(*moons).set_params(refit=False).fit(*moons)
    assert not hasattr(selector, "best_estimator_")
    assert not hasattr(selector, "predict")


def test_progress(moons, capsys):
    KernelSelector().fit(*moons)
    assert capsys.readouterr().err == ""
    KernelSelector([Linear()], [1, 2], search="grid", verbose=1).fit(*moons)
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("kernels", "Cs", "axis"), [("rbf", None, "γ"), ("rbf", [1], "γ"), ([Linear()], None, "C")]
)
def test_plot(moons, kernels, Cs, axis):
    from matplotlib.figure import Figure

    selector = KernelSelector(kernels, Cs).fit(*moons)
    ax = selector.plot(Figure().subplots())
    assert (ax.get_xlabel(), ax.collections[-1].get_label()) == (axis, "choice")
    assert f"C = {selector.best_params_['C']:g}" in ax.get_title()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "cv"}, "criterion must be 'span' or 'radius_margin'"),
        ({"search": "random"}, "search must be"),
        ({"kernels": []}, "kernels must be a list"),
        ({"kernels": Gaussian(1)}, "kernels must be a list"),
        ({"kernels": [len]}, "each of kernels must be vcfast's"),
        ({"kernels": "sigmoid"}, "as a string, each of kernels must be 'rbf' or"),
        ({"kernels": [Precomputed(), Linear()]}, "cannot be mixed"),
        ({"max_support": 19}, "max_support must be.*20"),
        ({"Cs": [1, math.nan]}, "each of Cs must be a positive number"),
    ],
)
def test_refusals(moons, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KernelSelector(**options).fit(*moons)


@pytest.mark.parametrize("missing", [None, math.nan, pd.NA])
@pytest.mark.parametrize("holder", [list, pd.Series, lambda y: pd.Series(y, dtype="category")])
@pytest.mark.parametrize("estimator", [HullClassifier(), KernelSelector()], ids=repr)
def test_a_missing_label_names_its_row(estimator, holder, missing):
    with pytest.raises(ValueError, match="the label in row 3 of y is missing"):
        estimator.fit(np.eye(6), holder(["a", "b", "a", missing, "b", "a"]))


def test_refit_does_not_name_a_metric(moons):
    with pytest.raises(ValueError, match="refit must be True or False, not 'auc'"):
        KernelSelector(refit="auc").fit(*moons)


@real_devices
def test_threads_in_deterministic_mode(backend):
    X, y = noisy_table(400, 3)
    options = {"scoring": "roc_auc_ovr", "probability": True, "device": backend}
    torch.use_deterministic_algorithms(True)
    try:
        threaded = KernelSelector(n_jobs=3, **options).fit(X, y)
    finally:
        torch.use_deterministic_algorithms(False)
    plain = KernelSelector(**options).fit(X, y)
    np.testing.assert_allclose(threaded.predict_proba(X), plain.predict_proba(X), atol=1e-3)
