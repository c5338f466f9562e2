"""Fits on a bounded basis, and on the linear kernel's weight vector, against outside solvers."""

import math
import pickle
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss

from tests import reference
from tests.helpers import every_kernel, noisy_table
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector, Linear, Polynomial, SoftmaxAdam
from vcfast._core.solver import Budget, Program, primal
from vcfast._core.solver.primal_memory import bytes_needed
from vcfast._core.workers import Workers
from vcfast._sklearn.data.validation import prepare
from vcfast._sklearn.model.planner import Planner
from vcfast._sklearn.model.primal import Primal

TIGHT = Exact(1e-10)


def spanned_features(kernel, X, basis):
    """The rows' coordinates in the span of the basis rows' differences, with the fit's jitter."""
    X, basis = torch.tensor(X).double(), torch.tensor(basis).double()
    centring = torch.eye(len(basis)).double() - 1 / len(basis)
    lengths, axes = torch.linalg.eigh(centring @ reference.gram(kernel, basis) @ centring)
    lengths += primal.JITTER[torch.float64] * lengths.mean()
    return (reference.gram(kernel, X, basis) @ centring @ axes / lengths.sqrt()).numpy()


def squared_hinge(features, signs, costs):
    """Returns the weights and the constant, by SciPy's least squares."""
    design = np.c_[features, np.ones(len(features))] * signs[:, None]

    def residuals(w):
        return np.r_[w[:-1], np.sqrt(costs) * np.maximum(1 - design @ w, 0)]

    def slopes(w):
        return np.r_[np.eye(len(w))[:-1], -design * (np.sqrt(costs) * (design @ w < 1))[:, None]]

    found = optimize.least_squares(residuals, 0 * design[0], slopes, ftol=1e-15, xtol=1e-15).x
    return found[:-1], found[-1]


def pair_scores(model, X):
    """By the documented formula, in SVC's order of pairs."""
    K = reference.gram(
        model.kernel_, *(torch.tensor(x).double() for x in (X, model.support_vectors_))
    )
    own = np.arange(len(model.classes_)).repeat(model.n_support_)
    for constant, (a, b) in zip(model.intercept_, combinations(range(own[-1] + 1), 2), strict=True):
        weights = model.dual_coef_[b - 1] * (own == a) + model.dual_coef_[a] * (own == b)
        yield (a, b), K.numpy() @ weights + constant


@every_kernel
@pytest.mark.parametrize("classes", [2, 3])
def test_it_is_the_squared_hinge_on_the_basis(backend, kernel, classes):
    X, y = noisy_table(200, classes)
    weights, class_weight = np.random.default_rng(0).uniform(0.2, 3, 200), {0: 2, 1: 1, 2: 0.5}
    options = {"solver": TIGHT, "max_basis": 24, "class_weight": class_weight, "device": backend}
    model = HullClassifier(kernel, 2, **options).fit(X, y, weights)
    assert not model.exact_
    assert np.array_equal(model.support_vectors_, X[model.support_])
    assert len(model.support_) == 24
    for (a, b), scores in pair_scores(model, X):
        rows, basis = np.isin(y, (a, b)), model.support_[np.isin(y[model.support_], (a, b))]
        features, signs = spanned_features(kernel, X, X[basis]), np.where(y == a, 1, -1)
        costs = 2 * weights * np.array([*class_weight.values()])[y]
        w, constant = squared_hinge(features[rows], signs[rows], costs[rows])
        expected = (features @ w + constant) * (-1 if classes == 2 else 1)
        np.testing.assert_allclose(scores, expected, atol=2e-4)
        if classes == 2:
            np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-4)


@given(st.integers(0, 2**16), st.sampled_from([0.1, 3, 1000]), st.sampled_from([0, 1, 2, 4, None]))
def test_the_duality_gap_is_true(seed, C, max_iter):
    random, kernel = np.random.default_rng(seed), Gaussian(0.3)
    X, y = random.normal(size=(60, 3)), np.arange(60) % 2
    X[:, 0] += y * random.uniform(0, 4)
    data = prepare(HullClassifier(), X, y, None)
    basis = data.subset(12)
    problem = Primal(data, basis, kernel, Workers(None)).problem(
        kernel, np.full((1, 60), C, float), Exact(max_iter=max_iter)
    )
    solved = problem.solve(Program.HULLS)
    value, gap = solved.values.item(), solved.gaps.item()
    if max_iter == 0:
        assert gap > 1e-4 * value
        return
    features = torch.tensor(spanned_features(kernel, X, X[basis.index]))
    truth = reference.distance_sq(
        reference.with_ridge(features @ features.T, 1 / C), torch.tensor(y)
    )
    assert (value - gap) * (1 - 1e-6) <= truth <= value * (1 + 1e-6)
    assert max_iter or gap <= 1e-4 * value


def test_running_out_of_passes_warns():
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        HullClassifier(C=100, solver=Exact(max_iter=1), max_basis=50).fit(*noisy_table(300))


def test_blocks_that_do_not_fit_the_budget_change_nothing(set_constants):
    X, y = noisy_table(3000)
    expected = HullClassifier(C=4, solver=TIGHT, max_basis=40).fit(X, y).decision_function(X)
    set_constants(_BLOCK_VALUES=5000)
    solver = Exact(1e-10, memory=bytes_needed(3000, 40, has_basis=True) + 200_000)
    found = HullClassifier(C=4, solver=solver, max_basis=40).fit(X, y).decision_function(X)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_far_from_the_origin_and_sparse(small_is_large, backend, kernel, store):
    X, y = noisy_table(700)
    X = np.c_[X.round(3), np.zeros((700, 12))]
    model = HullClassifier(kernel, solver=TIGHT, device=backend)
    expected = clone(model).fit(X, y).decision_function(X)
    X[:, 0] += 1e7
    np.testing.assert_allclose(
        model.fit(store(X), y).decision_function(store(X)), expected, atol=1e-3
    )
    np.testing.assert_allclose(model.decision_function(X[:1]), expected[:1], atol=1e-3)


def test_float32_predicts_as_float64_does_though_the_weights_are_large():
    X, y = noisy_table(4000)
    X = X.astype(np.float32)
    model = HullClassifier(Gaussian(0.002), 4096, max_basis=300).fit(X, y)
    precise = model.decision_function(X.astype(np.float64))
    gain = np.linalg.norm(model.multipliers_)
    assert gain > 1e5
    # What is left is the rounding of the kernel's values, which are under a quarter here.
    bound = gain * np.finfo(np.float32).eps / 4
    np.testing.assert_allclose(model.decision_function(X), precise, atol=bound, rtol=0)


def test_rare_classes_get_their_share_and_no_row_comes_twice():
    X, y = noisy_table(3000, 3, [0.97, 0.025, 0.005])
    model = HullClassifier(max_basis=120).fit(np.r_[X, X], np.r_[y, y])
    assert model.n_support_.sum() == len(np.unique(model.support_ % 3000)) == 120
    assert model.n_support_.min() >= 10


def test_a_few_distinct_rows_give_the_exact_classifier():
    random = np.random.default_rng(0)
    X = random.integers(3, size=(2000, 2)).astype(float)
    y = random.random(2000) < 0.2 + 0.3 * X[:, 0]
    bounded, exact = (
        HullClassifier(solver=TIGHT, max_basis=m, probability=True).fit(X, y) for m in (50, None)
    )
    assert (bounded.exact_, len(bounded.support_)) == (True, 18)
    np.testing.assert_allclose(bounded.decision_function(X), exact.decision_function(X), atol=1e-4)
    np.testing.assert_allclose(bounded.predict_proba(X), exact.predict_proba(X), atol=0.01)


def test_rows_that_the_kernel_cannot_tell_apart_give_the_constant_of_least_loss():
    X, y = np.ones((100, 2)), np.arange(100) < 25
    X[:, 0] = 1e-30 * np.arange(100)
    scores = HullClassifier(Gaussian(1e-300), max_basis=10).fit(X, y).decision_function(X)
    np.testing.assert_allclose(scores, -0.5, atol=1e-6)


def test_auto_stays_exact_while_that_is_quick(small_is_large):
    X, y = noisy_table(900)
    assert HullClassifier().fit(X[:300], y[:300]).exact_
    assert HullClassifier(C=100).fit(X + 30 * y[:, None], y).exact_  # it has few support vectors
    for options in ({"max_basis": None}, {"max_basis": 900}, {"solver": SoftmaxAdam(5)}):
        assert HullClassifier(**options).fit(X, y).exact_
    assert HullClassifier("precomputed").fit(X @ X.T, y).exact_
    model = HullClassifier().fit(X, y)
    assert (model.exact_, len(model.support_)) == (False, 60)
    assert np.array_equal(model.support_, clone(model).fit(X, y).support_)
    assert not np.array_equal(model.support_, HullClassifier(random_state=1).fit(X, y).support_)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("columns", [0, 30, 5000])  # dense, sparse, and too wide for a Hessian
def test_the_linear_kernel_keeps_a_weight_vector(small_is_large, backend, classes, columns):
    X, y = noisy_table(500, classes)
    if columns:
        noise = sparse.random_array((500, columns), density=12 / columns / 3, rng=0)
        X = sparse.hstack([sparse.csr_array(np.maximum(X, 0)), noise, noise], "csr")
    names = np.array(["d", "c", "b", "a"])[y]
    model = HullClassifier("linear", 2, solver=TIGHT, device=backend).fit(X, names)
    exact = HullClassifier("linear", 2, solver=TIGHT, max_basis=None).fit(X, names)
    assert model.exact_
    assert model.support_vectors_.shape == (0, X.shape[1])
    np.testing.assert_allclose(model.coef_, exact.coef_, atol=1e-3)
    np.testing.assert_allclose(model.intercept_, exact.intercept_, atol=1e-3)
    for rows in (X, sparse.csr_array(X).toarray(), sparse.csr_array(X)[:1]):
        loaded = pickle.loads(pickle.dumps(model))
        np.testing.assert_allclose(
            loaded.decision_function(rows), exact.decision_function(rows), atol=2e-3
        )


@pytest.mark.filterwarnings("error")
def test_words_beside_numbers_in_large_units(small_is_large):
    X, y = noisy_table(2000)
    words = sparse.random_array((2000, 4000), density=0.002, rng=0)
    rows = sparse.hstack([X * 10.0 ** np.arange(-1, 5), words], "csr")
    assert HullClassifier("linear", solver=Exact(max_iter=300)).fit(rows, y).score(rows, y) > 0.9


def test_a_later_fit_forgets_the_weight_vector(small_is_large):
    X, y = noisy_table(500)
    model = HullClassifier("linear").fit(X, y)
    assert SelectFromModel(model, prefit=True).get_support().any()
    expected = HullClassifier("linear").fit(X[:100], y[:100]).decision_function(X)
    assert np.array_equal(model.fit(X[:100], y[:100]).decision_function(X), expected)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_as_good_as_an_exact_fits(small_is_large, kernel, classes):
    X, y = noisy_table(4000, classes)
    ours, exact = (
        log_loss(y[2000:], model.fit(X[:2000], y[:2000]).predict_proba(X[2000:]))
        for model in (HullClassifier(kernel, probability=True, max_basis=m) for m in ("auto", None))
    )
    assert ours < exact + 0.04


def test_a_basis_for_text_warns():
    X = sparse.random_array((200, 1000), density=0.02, rng=0)
    with pytest.warns(UserWarning, match="basis of 20 rows.*1,000 sparse columns.*'linear'"):
        HullClassifier(max_basis=20).fit(X, np.arange(200) % 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"max_basis": bad}, "max_basis must be") for bad in (0, 1, -5, 2.5, True, "all", [9])),
        ({"max_basis": 2}, "under a row for each of 3 classes"),
        ({"max_basis": 9, "C": math.inf}, "a finite C"),
        ({"max_basis": 9, "solver": SoftmaxAdam()}, "the Exact solver"),
        ({"max_basis": 9, "kernel": "precomputed"}, "in place of a precomputed"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        HullClassifier(**options).fit(np.eye(30), np.arange(30) % 3)


@pytest.mark.parametrize("kernel", [Linear(), "poly"])
def test_overflow_is_an_error(kernel):
    X, y = noisy_table(200)
    kernel = HullClassifier(kernel).fit(X, y).kernel_
    with pytest.raises(ValueError, match="overflow"):
        HullClassifier(kernel, max_basis=20).fit(1e200 * X, y)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("kernel", "C"), [(Gaussian(0.1), 1), (Gaussian(1), 3000), (Linear(), 50)])
def test_small_pairs_solved_together_equal_those_solved_in_turn(
    small_is_large, set_constants, kernel, C, dtype
):
    random, y = np.random.default_rng(0), np.arange(6).repeat([900, 400, 200, 60, 5, 1])
    X = (2 * random.normal(size=(6, 4))[y] + random.normal(size=(len(y), 4))).astype(dtype)

    def scores(widest, memory=2**31):
        set_constants(_WIDEST=widest)
        options = {
            "solver": Exact(1e-10, memory=memory),
            "max_basis": "auto" if kernel == Linear() else 60,
        }
        model = HullClassifier(kernel, C, **options).fit(X, y, 1 + y % 3)
        return np.vstack([scores for _, scores in model._model.scores(X, None)])

    in_turn, for_a_few_classes = scores(0), bytes_needed(len(y), 60, has_basis=True) + 2**20
    for found in (scores(1000), scores(15), scores(1000, for_a_few_classes)):
        np.testing.assert_allclose(found, in_turn, atol=2e-3 * abs(in_turn).max())


def test_folds_on_a_basis_score_alike_together_and_in_turn(set_constants):
    X, y = noisy_table(900, 5)
    selector = KernelSelector([Gaussian(0.1)], [0.3, 3, 30], max_basis=50, search="grid", cv=3)
    together = selector.fit(X, y).best_score_, np.nanmin(selector.results_["criterion"])
    set_constants(_WIDEST=0)
    in_turn = selector.fit(X, y).best_score_, np.nanmin(selector.results_["criterion"])
    assert together == pytest.approx(in_turn, abs=0.005)


def test_a_long_tail_of_classes_stays_exact_where_a_basis_would_take_longer(monkeypatch):
    def is_primal(sizes):
        y = np.arange(len(sizes)).repeat(sizes)
        data = prepare(HullClassifier(), np.zeros((len(y), 1)), y, None)
        return Planner("auto", Exact(), Budget(2**31, data.device)).is_primal(data, Gaussian(1), 1)

    monkeypatch.setattr(Planner, "_pilot", lambda *_: SimpleNamespace(exact_work=lambda: 8e9))
    assert not is_primal(12000 // np.arange(1, 201))
    assert is_primal([45000, 45000])


@pytest.mark.parametrize("classes", [3, 8])
def test_margins_are_the_own_classs_scores(backend, classes):
    X, y = noisy_table(150, classes)
    model = HullClassifier(device=backend).fit(X, y)
    data, expected = prepare(model, X, y, None), np.zeros((classes, 150))
    for (a, b), scores in pair_scores(model, X):
        expected[b, y == a], expected[a, y == b] = scores[y == a], -scores[y == b]
    found = model._model.margins(data, np.arange(150))
    np.testing.assert_allclose(found, expected[:, data.index], atol=1e-8)


def test_an_ill_conditioned_pair_of_many_classes_converges():
    X, y = load_iris(return_X_y=True)
    assert HullClassifier(Polynomial(degree=3), 1e3, max_basis=30).fit(X, y).score(X, y) > 0.97
