"""Each training row's held-out probabilities, and the prediction sets that follow from them."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

from vcfast import Gaussian, HullClassifier, KernelSelector

pytestmark = pytest.mark.heavy


def sample(rows, classes=2, seed=0, noise=0.7):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    merits = X[:, 0] + X[:, 1] ** 2 - 1 + noise * random.normal(size=rows)
    return X, np.digitize(merits, {2: [0], 3: [-0.8, 0.5]}[classes])


@pytest.mark.parametrize("classes", [2, 3])
def test_they_are_those_of_leaving_each_row_out(classes):
    X, y = sample(120, classes)
    model = HullClassifier(Gaussian(0.3), 4, probability=True).fit(X, y)
    plain, expected = HullClassifier(Gaussian(0.3), 4).fit(X, y), []
    for row in range(len(X)):
        other = HullClassifier(Gaussian(0.3), 4, probability=True)
        other.fit(np.delete(X, row, 0), np.delete(y, row))
        bare = HullClassifier(Gaussian(0.3), 4).fit(np.delete(X, row, 0), np.delete(y, row))
        other.offsets_ = bare.offsets_ + model.offsets_ - plain.offsets_  # the same calibration
        other.probability_slope_ = model.probability_slope_
        expected.append(other.predict_proba(X[row : row + 1])[0])
    distance = abs(model.held_out_proba_ - expected).mean()
    assert distance < min(0.02, abs(model.predict_proba(X) - expected).mean() / 3)


ROUTES = {
    "search": KernelSelector(),
    "search on a subset": KernelSelector(max_support=60),
    "folds": KernelSelector(cv=3),
    "the past": KernelSelector("rbf", cv=TimeSeriesSplit(3)),
    "basis": KernelSelector("rbf", max_basis=150),
    "ratio": KernelSelector("rbf", [1], criterion="radius_margin"),
    "classifier": HullClassifier(Gaussian(1.0), 16),
    "classifier on a basis": HullClassifier(Gaussian(1.0), 16, max_basis=200),
}


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("route", ROUTES)
def test_every_row_has_them_and_none_has_seen_itself(route, classes, set_constants):
    set_constants(_ROWS_TO_COMPARE=200, _ROWS_TO_CALIBRATE=200)
    (X, y), test = sample(900, classes), sample(6000, classes, seed=1)
    model = ROUTES[route].set_params(probability=True).fit(X, y)
    found = model.held_out_proba_
    assert found.sum(1) == pytest.approx(np.ones(900))
    assert log_loss(y, found) == pytest.approx(
        log_loss(test[1], model.predict_proba(test[0])), abs=0.06
    )
    assert np.array_equal(pickle.loads(pickle.dumps(model)).held_out_proba_, found)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_copies_and_rows_without_weight_keep_their_places(store):
    X, y = sample(300)
    X, rows = X * (abs(X) > 0.8), np.random.default_rng(0).integers(300, size=700)
    weights = np.arange(700) % 50 > 0
    model = KernelSelector("rbf", probability=True).fit(store(X[rows]), y[rows], weights)
    found, firsts = model.held_out_proba_, {}
    for at in np.flatnonzero(weights):
        assert np.array_equal(found[at], firsts.setdefault(rows[at], found[at]))
    assert found[~weights] == pytest.approx(model.predict_proba(store(X[rows][~weights])))
    assert roc_auc_score(y[rows], found[:, 1]) > 0.8


def test_they_give_the_best_score_and_find_wrong_labels():
    X, y = sample(800, noise=0.1)
    is_flipped = np.random.default_rng(1).random(800) < 0.05
    model = KernelSelector(probability=True).fit(X, y := y ^ is_flipped)
    assert np.mean(model.held_out_proba_.argmax(1) == y) == pytest.approx(model.best_score_)
    assert average_precision_score(is_flipped, -model.held_out_proba_[np.arange(800), y]) > 0.85


def patients(count, seed):
    random, patient = np.random.default_rng(seed), np.arange(6 * count) // 6
    X, y = sample(count, seed=seed)
    return random.normal(X[patient], 0.05), y[patient], patient


def test_sets_follow_groups():
    (X, y, groups), (new, truth, _) = patients(300, 0), patients(2000, 1)
    model = KernelSelector(probability=True).fit(X, y, groups=groups)
    assert model.predict_set(new)[np.arange(len(new)), truth].mean() == pytest.approx(0.9, abs=0.04)
    assert np.mean(model.held_out_proba_.argmax(1) == y) < model.score(new, truth) + 0.05


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"cv": 5}], ids=str)
def test_sets_cover(classes, options):
    new, truth = sample(10_000, classes, seed=1)
    model = KernelSelector(probability=True, **options).fit(*sample(1000, classes))
    sets = [model.predict_set(new, coverage) for coverage in (0.5, 0.9, 0.99)]
    covered = [each[np.arange(len(new)), truth].mean() for each in sets]
    assert covered == pytest.approx([0.5, 0.9, 0.99], abs=0.035)
    assert (np.diff(np.array(sets, int), axis=0) >= 0).all()
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_set(new), sets[1])


def test_too_few_rows_for_a_coverage_give_every_class():
    model = HullClassifier(probability=True).fit(X := sample(19)[0], np.arange(19) % 2)
    truths = np.sort(model.held_out_proba_[np.arange(19), np.arange(19) % 2])
    assert np.array_equal(model.predict_set(X, 0.9), model.predict_proba(X) >= truths[1])
    assert model.predict_set(X, 0.96).all()


def test_what_cannot_be_given_is_refused(small_is_large, set_constants):
    set_constants(_ROWS_TO_CALIBRATE=100, _MOST_SUPPORT_TO_CALIBRATE=50)
    X, y = sample(400)
    model = HullClassifier().fit(X, y)
    assert not hasattr(model, "held_out_proba_")
    assert not hasattr(model, "predict_set")
    with pytest.raises(NotFittedError, match="fit again with probability=True"):
        _ = model.set_params(probability=True).held_out_proba_
    for coverage in (0, 1, 90, "high"):
        with pytest.raises(ValueError, match="coverage must be a number between 0 and 1"):
            model.fit(X, y).predict_set(X, coverage)
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded.predict_set(X), model.predict_set(X))
    with pytest.raises(AttributeError, match="Read it before you store"):
        _ = loaded.held_out_proba_


@pytest.mark.parametrize("model", [KernelSelector(), HullClassifier()], ids=str)
def test_a_constant_column_tells_nothing(model):
    model.set_params(probability=True).fit(X := np.zeros((90, 1)), np.arange(90) % 3 == 0)
    for found in (model.predict_proba(X), model.held_out_proba_):
        assert found[:, 1] == pytest.approx(1 / 3, abs=0.02)
    assert getattr(model, "best_score_", 2 / 3) == pytest.approx(2 / 3)


@pytest.mark.parametrize("seed", range(6))
def test_sets_cover_rows_that_tie(seed):
    random = np.random.default_rng(seed)
    X = random.integers(2, size=(10_500, 1))
    y = (random.random(len(X)) < np.array([0.15, 0.7])[X[:, 0]]).astype(int)
    sets = KernelSelector(probability=True).fit(X[:500], y[:500]).predict_set(X)
    assert sets[np.arange(len(X)), y].mean() > 0.88
