import math
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC, LinearSVC

from tests import reference
from tests.helpers import blobs, every_kernel, noisy_table
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector, Linear, Precomputed, SoftmaxAdam

TIGHT = Exact(tol=1e-12)


@pytest.fixture
def wine():
    x, y = load_wine(return_X_y=True)
    return scale(x)[::2], y[::2]


@pytest.mark.heavy
def test_reference_values(backend, cancer_arrays):
    x, y = cancer_arrays
    scores = HullClassifier(Gaussian(1 / 32), device=backend).fit(x, y).decision_function(x[:3])
    assert scores == pytest.approx([-0.8811, -1.3555, -1.8906], abs=2e-4)


@every_kernel
def test_is_libsvm_on_the_ridged_matrix(backend, wine, kernel):
    x, y = wine
    weights, x_new = 1 + np.arange(len(y)) % 3, x[::3] + 0.5
    model = HullClassifier(kernel, 2, solver=TIGHT, device=backend).fit(x, y, weights)
    matrix = reference.gram(kernel, *map(torch.tensor, (np.r_[x, x_new], x))).numpy()
    svc = SVC(kernel="precomputed", C=1e12, tol=1e-9, break_ties=True)
    svc.fit(matrix[: len(x)] + np.diag(1 / (2 * weights)), y)
    expected = svc.decision_function(matrix[len(x) :])
    assert model.decision_function(x_new) == pytest.approx(expected, abs=1e-5)
    assert sorted(model.support_) == sorted(svc.support_)


def test_is_the_squared_hinge(wine):
    x, y = wine[0], wine[1] == 1
    ours = HullClassifier(Linear(), 0.5, solver=TIGHT).fit(x, y)
    # LinearSVC has C where we have C / 2, and penalises the intercept unless it is scaled up.
    theirs = LinearSVC(C=0.25, intercept_scaling=1e3, tol=1e-12, dual=False).fit(x, y)
    assert ours.decision_function(x) == pytest.approx(theirs.decision_function(x), abs=1e-4)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_sample_weights_drop_and_repeat_rows(wine, class_weight):
    x, y = wine
    counts = np.arange(len(y)) % 3
    model = HullClassifier(solver=TIGHT, class_weight=class_weight)
    weighted = clone(model).fit(x, y, counts)
    repeated = model.fit(x.repeat(counts, 0), y.repeat(counts))
    assert weighted.kernel_.gamma == pytest.approx(repeated.kernel_.gamma, rel=1e-12)
    assert weighted.decision_function(x) == pytest.approx(repeated.decision_function(x), abs=1e-9)


def test_a_class_without_weight_is_dropped(wine):
    x, y = wine
    assert HullClassifier().fit(x, y, y != 1).classes_.tolist() == [0, 2]


def test_precomputed(backend, wine):
    x, y = wine
    matrix, weights = rbf_kernel(x, gamma=0.1), np.arange(len(y)) % 4
    ours = HullClassifier(Precomputed(), solver=TIGHT, device=backend).fit(matrix, y, weights)
    expected = HullClassifier(Gaussian(0.1), solver=TIGHT).fit(x, y, weights).decision_function(x)
    assert ours.decision_function(matrix[:9]) == pytest.approx(expected[:9], abs=1e-9)
    assert cross_val_score(ours, matrix, y, cv=2).min() > 0.9


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_sparse_is_as_dense_and_a_row_scores_the_same_alone(wine, index_type):
    x, y = np.maximum(wine[0], 0), wine[1]
    csr = sparse.csr_array(x)
    csr.indices, csr.indptr = csr.indices.astype(index_type), csr.indptr.astype(index_type)
    model = HullClassifier(solver=Exact(1e-13)).fit(csr, y)
    expected = HullClassifier(solver=Exact(1e-13)).fit(x, y).decision_function(x)
    scores = model.decision_function(csr)
    assert scores == pytest.approx(expected, abs=1e-11)
    assert np.array_equal(model.decision_function(csr[[7]]), scores[[7]])


def test_prediction_in_batches(wine, set_constants):
    x, y = wine
    expected = HullClassifier().fit(x, y).decision_function(x)
    set_constants(SCORES_PER_BLOCK=200)
    assert np.array_equal(HullClassifier().fit(x, y).decision_function(x), expected)


def test_nested_parameters_replace_the_kernel(wine):
    kernel = Gaussian(1)
    model = HullClassifier(kernel).set_params(kernel__gamma=2, solver__tol=0.01)
    assert (kernel, model.kernel, model.solver) == (Gaussian(1), Gaussian(2), Exact(0.01))
    assert model.get_params()["kernel__gamma"] == 2
    with pytest.raises(ValueError, match="Invalid parameter for kernel"):
        model.set_params(kernel__degree=2)
    pipeline = make_pipeline(StandardScaler(), HullClassifier())
    search = GridSearchCV(pipeline, {"hullclassifier__kernel__gamma": [0.05, 50]}, cv=2)
    assert search.fit(*wine).best_estimator_[-1].kernel_ == Gaussian(0.05)


def test_frame_and_string_labels(wine):
    x, y = pd.DataFrame(wine[0]).add_prefix("f"), np.array(["red", "white", "rosé"])[wine[1]]
    model = HullClassifier(C=math.inf).fit(x, y)
    assert model.predict(x).tolist() == y.tolist()
    assert model.feature_names_in_.tolist() == list(x)


def test_the_papers_solver_without_steps_is_the_nearest_mean(wine):
    x, y = wine
    model = HullClassifier(Linear(), math.inf, solver=SoftmaxAdam(0)).fit(x + 1e6, y)
    means = np.stack([x[y == c].mean(0) for c in range(3)])
    assert np.array_equal(model.predict(x + 1e6), ((x[:, None] - means) ** 2).sum(2).argmin(1))


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"C": math.inf}, [0, 1, 0], "overlap .* finite C"),
        ({"C": 0}, [0, 1, 0], "C must be a positive number"),
        ({}, [1, 1, 1], "at least two classes"),
        ({"class_weight": {0: 0}}, [0, 1, 0], "class_weight must be positive"),
        ({"kernel": Precomputed()}, [0, 1, 0], "square Gram matrix"),
    ],
)
def test_refusals(options, y, message):
    with pytest.raises(ValueError, match=message):
        HullClassifier(**options).fit([[0], [0], [1]], y)


def test_a_ridge_lost_in_round_off_is_named():
    with pytest.raises(ValueError, match=r"lost in torch\.float32 round-off; scale the features"):
        HullClassifier(Linear()).fit(np.float32([[0], [1e5], [2e5]]), [0, 1, 0])


@pytest.mark.parametrize(
    "estimator", [HullClassifier(C=math.inf), KernelSelector(Cs=[math.inf])], ids=repr
)
def test_a_failed_fit_changes_nothing(wine, estimator):
    impossible = np.zeros((6, 40)), np.arange(6) % 2
    with pytest.raises(ValueError, match=r"overlap|no kernel separates"):
        estimator.fit(*impossible)
    with pytest.raises(NotFittedError):
        estimator.predict(wine[0])
    before = pickle.dumps(estimator.fit(*wine))
    with pytest.raises(ValueError, match=r"overlap|no kernel separates"):
        estimator.fit(*impossible)
    assert pickle.dumps(estimator) == before


@pytest.mark.parametrize(
    "name", ["classes_", "support_", "support_vectors_", "n_support_", "multipliers_", "offsets_"]
)
@pytest.mark.parametrize("part", [np.s_[:-1], np.s_[..., :-1]], ids=["rows", "columns"])
def test_a_shortened_array_is_an_error(wine, name, part):
    model = HullClassifier().fit(*wine)

    def shorten_and_predict():
        setattr(model, name, getattr(model, name)[part])
        pickle.loads(pickle.dumps(model)).predict(wine[0])

    with pytest.raises(ValueError, match="the fitted state is damaged"):
        shorten_and_predict()


@pytest.mark.parametrize("rows_each", [1, 3, 12])
def test_many_classes_score_as_their_pairs_alone(backend, rows_each):
    x, y = (part.numpy() for part in blobs(9 * rows_each, 4, classes=9))
    options = {"kernel": Gaussian(0.2), "solver": Exact(1e-10), "device": backend}
    weights = 1 + np.arange(len(y)) % 4
    model = HullClassifier(**options).fit(x, y, weights)
    for a, b in [(0, 1), (2, 8), (5, 6)]:
        rows = (y == a) | (y == b)
        pair = HullClassifier(**options).fit(x[rows], y[rows], weights[rows])
        assert model.offsets_[a, b] == pytest.approx(pair.offsets_[0, 1], abs=1e-8)


@pytest.mark.parametrize("store", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"kernel": "poly"}, {"max_basis": 60}], ids=str)
def test_the_knockout_gives_the_vote(backend, store, options):
    """On noise, many rows have no class that wins all of its pairs."""
    random = np.random.default_rng(0)
    X, new = (random.normal(size=(240, 6)) * (random.random((240, 6)) < 0.4) for _ in range(2))
    model = HullClassifier(device=backend, **options).fit(store(X), np.arange(240) % 9)
    votes = model.decision_function(store(new))
    assert 0 < np.mean(votes.max(1) > 7.5) < 1
    assert np.array_equal(model.predict(store(new)), votes.argmax(1))


@pytest.mark.heavy
def test_a_large_fit_stops_early_unless_it_is_given_a_solver():
    X, y = noisy_table(6000)
    rough, precise, given = (
        HullClassifier(solver=own).fit(X, y).decision_function(X[:1000])
        for own in (None, Exact(), Exact(1e-2))
    )
    assert np.array_equal(rough, given)
    assert 0 < abs(rough - precise).max() < 0.02
