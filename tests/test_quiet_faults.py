"""Inputs and settings under which a default could be wrong, and not say so."""

import threading
from contextlib import contextmanager

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut

import vcfast
from tests.helpers import blobs, noisy_table
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector
from vcfast._core import native

pytestmark = pytest.mark.heavy
X_ALL, Y_ALL = noisy_table(2400)
X, y, X_TEST, Y_TEST = X_ALL[:400], Y_ALL[:400], X_ALL[400:], Y_ALL[400:]
MODELS = [HullClassifier(), HullClassifier("laplacian"), KernelSelector(), KernelSelector("poly")]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_one_odd_cell(model):
    odd = X.copy()
    odd[3, 1] = 1e4
    expected = clone(model).fit(X, y).score(X_TEST, Y_TEST)
    assert clone(model).fit(odd, y).score(X_TEST, Y_TEST) > expected - 0.02


@pytest.mark.parametrize(("rows", "value"), [(1, 1e30), (8, -999)])
def test_odd_cells_from_the_first_row_on(rows, value):
    odd = np.float32(X)
    odd[:rows, 1] = value
    assert HullClassifier().fit(odd, y).score(X_TEST, Y_TEST) > 0.79


def test_a_pooled_correlation_of_random_labels():
    selector = KernelSelector(
        [Gaussian(0.1)], [0.01], scoring="matthews_corrcoef", cv=LeaveOneGroupOut()
    )
    selector.fit(X, np.arange(400) % 2, groups=np.arange(400) % 6)
    assert abs(selector.best_score_) < 0.15


@pytest.mark.parametrize("unit", [1e-20, 1e-30, 1e20])
@pytest.mark.parametrize("model", [*MODELS, KernelSelector("linear")], ids=repr)
def test_float32_in_an_odd_unit(model, unit):
    expected = clone(model).fit(X, y).predict(X_TEST)
    found = clone(model).fit(np.float32(unit * X), y).predict(np.float32(unit * X_TEST))
    assert np.mean(found == expected) > 0.98


def test_a_unit_that_no_float_can_square():
    with pytest.raises(ValueError, match="underflows; scale it up"):
        KernelSelector().fit(1e-200 * X, y)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_mixed_units_at_any_width(store):
    random, found = np.random.default_rng(0), []
    z = random.normal(size=(1200, 3))
    labels = z[:, 0] + z[:, 1] + random.normal(0, 0.4, 1200) > 0
    numbers = np.c_[45 + 12 * z[:, 0], np.exp(10 + 0.8 * z[:, 1]), 1.6e9 + 3e7 * z[:, 2]]
    for width in (1024, 1025):
        flags = np.eye(width - 3)[random.integers(width - 3, size=(4, 1200))].max(0)
        table = store(np.c_[numbers, flags])
        found.append(
            KernelSelector().fit(table[:600], labels[:600]).score(table[600:], labels[600:])
        )
    assert min(found) > 0.86


@pytest.mark.filterwarnings("ignore:many rows nearly repeat")
@pytest.mark.parametrize("affordable", [1000, 10_000])
def test_more_detail_than_a_basis_holds(small_is_large, set_constants, affordable):
    set_constants(AFFORDABLE_ROWS=affordable)
    random = np.random.default_rng(0)
    centres, labels = random.normal(size=(200, 10)), random.integers(2, size=200)
    train, test = random.integers(200, size=(2, 1500))
    rows, new = (random.normal(centres[own], 0.02) for own in (train, test))
    selector = KernelSelector(probability=True).fit(rows, labels[train])
    for model in (selector, HullClassifier(**selector.best_params_).fit(rows, labels[train])):
        assert model.score(new, labels[test]) > 0.97
        assert model.exact_ == (affordable > 1500)
    assert np.median(selector.predict_proba(new).max(1)) > 0.95


@pytest.mark.parametrize("C", [1e-3, 1, 100])
@pytest.mark.parametrize("cv", [LeaveOneOut(), LeaveOneGroupOut()], ids=str)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_a_pooled_auc_of_random_labels(cv, C):
    selector, found = KernelSelector([Gaussian(0.1)], [C], scoring="roc_auc", cv=cv), []
    for seed in range(6 if isinstance(cv, LeaveOneOut) else 40):
        labels = np.random.default_rng(seed).random(80) < 0.5
        found.append(
            selector.fit(X[:80], labels, groups=2 * (np.arange(80) % 4) + labels).best_score_
        )
    assert np.mean(found) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("scoring", "least"), [("matthews_corrcoef", 0.5), ("f1", 0.75)])
def test_folds_of_one_class(scoring, least):
    selector = KernelSelector("rbf", scoring=scoring, cv=LeaveOneGroupOut())
    selector.fit(X, y, groups=2 * (np.arange(400) % 4) + y)
    assert selector.score(X_TEST, Y_TEST) > least
    assert selector.best_score_ == pytest.approx(selector.score(X_TEST, Y_TEST), abs=0.07)


@contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


SETTINGS = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "float64": lambda: default_dtype(torch.float64),
    "bfloat16": lambda: default_dtype(torch.bfloat16),
    "meta": lambda: torch.device("meta"),
}


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_the_callers_settings_change_nothing(setting):
    rows, (x, labels) = np.float32(X), blobs(140, 5, dtype=torch.float32)

    def answers():
        models = (KernelSelector(probability=True, max_basis=size) for size in ("auto", 50))
        found = [model.fit(rows, y).predict_proba(rows) for model in models]
        for solver in (None, Exact(memory=2**16), vcfast.SoftmaxAdam(5)):
            options = {"kernel": Gaussian(0.2), "solver": solver}
            found += [
                vcfast.radius_margin(x, labels, ridge=0.1, **options).ratio,
                vcfast.pairwise_hull_distances(rows, y, ridge=0.1, **options).distance_sq,
                vcfast.vc_loss(x, labels, max_classes=2, **options),
            ]
        return [*found, Gaussian(0.2)(rows), vcfast.vc_loss(x, labels)]

    expected = answers()
    with setting():
        found = answers()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_joblibs_configured_jobs_run_at_once(monkeypatch):
    threads, run = set(), native.run
    monkeypatch.setattr(
        native, "run", lambda *a, **k: threads.add(threading.get_ident()) or run(*a, **k)
    )
    with joblib.parallel_config(n_jobs=4):
        KernelSelector("rbf").fit(X, y)
    assert len(threads - {threading.get_ident()}) > 1


def test_a_scorer_gets_the_users_own_rows():
    frame = pd.DataFrame(X, index=[f"row {number}" for number in range(400)])
    labels = pd.Series(y, frame.index, name="outcome")

    def scorer(estimator, rows, truth):
        pd.testing.assert_series_equal(truth, labels[rows.index])
        return np.mean(estimator.predict(rows) == truth)

    expected = KernelSelector("rbf", scoring="accuracy").fit(X, y).best_score_
    found = KernelSelector("rbf", scoring=scorer).fit(frame, labels).best_score_
    assert found == pytest.approx(expected, abs=0.02)


def test_class_weights_of_labels_that_are_digits():
    expected = HullClassifier(class_weight={0: 3}).fit(X, y).decision_function(X)
    digits = np.array(["1", "2"])[y]
    found = HullClassifier(class_weight={"1": 3}).fit(X, digits).decision_function(X)
    assert np.array_equal(found, expected)
    with pytest.raises(ValueError, match=r"class_weight names \[1\], which y lacks"):
        HullClassifier(class_weight={1: 3}).fit(X, digits)


@pytest.mark.parametrize("model", [HullClassifier(), KernelSelector()], ids=repr)
def test_a_measurement_is_not_taken_for_classes_in_silence(model, recwarn):
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 3))
    rings = (10 + 2.5 * rows[:, 0] + random.normal(0, 1.5, 600)).round().clip(4, 16).astype(int)
    with pytest.warns(UserWarning, match="y looks like a measurement") as caught:
        clone(model).fit(rows, rings)
    assert not any("class_weight" in str(each.message) for each in caught)
    clone(model).fit(rows, random.permutation(17)[rings])
    assert not any("measurement" in str(each.message) for each in recwarn)


def test_the_search_keeps_its_tables_within_the_budget(monkeypatch):
    batches, run, budget = [], native.run, 2**25

    def counted(operation, like, **arguments):
        if operation == "SolveExact":
            batches.append(arguments["batch"].weights.nbytes)
        run(operation, like, **arguments)

    monkeypatch.setattr(native, "run", counted)
    rows, labels = blobs(1500, 8, classes=100)
    KernelSelector("rbf", solver=Exact(1e-2, memory=budget), refit=False).fit(rows, labels)
    assert 28 * max(batches) <= budget


def test_a_budget_without_a_row_for_each_class_is_refused():
    rows, labels = blobs(1200, 3, classes=400)
    with pytest.raises(MemoryError, match="one row for each of 400 classes; raise Exact"):
        KernelSelector(solver=Exact(memory=2**16)).fit(rows, labels)


@pytest.mark.parametrize("estimator", [KernelSelector, HullClassifier])
def test_features_whose_squares_overflow_are_refused(estimator):
    X = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.raises(ValueError, match="whose square overflows; scale it down"):
        estimator().fit(1e160 * X, X[:, 0] > 0)
