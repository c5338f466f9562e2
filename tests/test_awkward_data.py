"""Data on which a selector could choose badly and say nothing. Any other warning is an error."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from tests.helpers import noisy_table
from vcfast import Gaussian, HullClassifier, KernelSelector

pytestmark = pytest.mark.filterwarnings("error", "ignore:The number of unique classes")
X_ALL, Y_ALL = noisy_table(2300, shares=[0.65])
X, y, X_TEST, Y_TEST = X_ALL[:300], Y_ALL[:300], X_ALL[300:], Y_ALL[300:]


def assert_same_model(found, expected, X_test=X_TEST):
    assert found.best_score_ == pytest.approx(expected.best_score_)
    scores = expected.decision_function(X_test)
    assert found.decision_function(X_test) == pytest.approx(scores, abs=5e-3)


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
@pytest.mark.parametrize(
    "counts",
    [np.full(300, 2), np.full(300, 7), 1 + y, 1 + 9 * y, np.random.default_rng(0).poisson(2, 300)],
    ids=["twice", "seven times", "one class twice", "one class ten times", "bootstrap"],
)
def test_copies_are_weights(counts, scoring):
    rows = np.r_[np.flatnonzero(counts), np.arange(300).repeat(np.maximum(counts - 1, 0))]
    copied = KernelSelector(scoring=scoring).fit(X[rows], y[rows])
    assert_same_model(copied, KernelSelector(scoring=scoring).fit(X, y, counts))
    assert copied.best_score_ < 0.93


@pytest.mark.parametrize("form", ["sparse", "precomputed", "signed zeros", "a grid"])
def test_doubled_data_of_every_form_is_as_the_plain(form):
    rows, kernels = np.maximum(X - 0.3, 0), "precomputed" if form == "precomputed" else None
    if form == "a grid":
        rows = np.indices((3, 4, 5, 5)).reshape(4, -1).T[np.lexsort(X.T).argsort()] / 2
    labels = (rows[:, 0] + rows[:, 1] > 1) ^ (np.arange(300) % 7 == 0)
    twice = np.r_[rows, np.where(rows == 0, -0.0, rows) if form == "signed zeros" else rows]
    make = {"sparse": sparse.csr_array, "precomputed": rbf_kernel}.get(form, np.asarray)
    plain = KernelSelector(kernels).fit(make(rows), labels)
    doubled = KernelSelector(kernels).fit(make(twice), np.r_[labels, labels])
    assert doubled.best_score_ == pytest.approx(plain.best_score_)
    assert 2 * doubled.best_params_["C"] == plain.best_params_["C"]


@pytest.mark.parametrize("search", ["guided", "grid"])
@pytest.mark.parametrize("noise", [0, 0.15])
@pytest.mark.parametrize("columns", [3, 6])
def test_rows_that_recur_by_chance_are_learned_by_heart(columns, noise, search):
    random = np.random.default_rng(0)
    bits = random.integers(2, size=(900, columns))
    parity = bits.sum(1) % 2
    labels = parity ^ (random.random(900) < noise)
    selector = KernelSelector(search=search).fit(bits, labels)
    assert selector.score(bits, parity) > 0.97
    assert selector.best_score_ == pytest.approx(1 - noise, abs=0.04)
    assert selector.best_params_["C"] <= 256


@pytest.mark.parametrize("search", ["guided", "grid"])
def test_ties_do_not_lead_to_a_huge_C(search):
    random = np.random.default_rng(0)
    bits = random.integers(2, size=(800, 3))
    labels = bits[:, 0] ^ (random.random(800) < 0.2)
    assert KernelSelector(search=search).fit(bits, labels).best_params_["C"] <= 16


@pytest.mark.parametrize("resampling", ["oversampled", "bootstrap"])
def test_copies_of_coarse_rows_are_not_taken_for_chance(resampling):
    random = np.random.default_rng(0)
    bits = random.integers(2, size=(3000, 10))
    labels = ((bits - 0.5) @ np.linspace(1, -1, 10) + random.logistic(size=3000) > 1) * 1
    extra = random.choice(np.flatnonzero(labels[:600]), 300)
    rows = np.r_[:600, extra] if resampling == "oversampled" else random.integers(600, size=1800)
    selector = KernelSelector(scoring="roc_auc").fit(bits[rows], labels[rows])
    tested = selector.score(bits[600:], labels[600:])
    assert tested > 0.69
    assert selector.best_score_ == pytest.approx(tested, abs=0.06)


@pytest.mark.parametrize("row", range(4))
@pytest.mark.parametrize("as_weight", [False, True])
def test_one_heavy_row_decides_nothing(row, as_weight):
    counts = np.where(np.arange(300) == row, 2000, 1)
    data = (X, y, counts) if as_weight else (X.repeat(counts, 0), y.repeat(counts))
    selector = KernelSelector().fit(*data)
    assert selector.score(X_TEST, Y_TEST) > KernelSelector().fit(X, y).score(X_TEST, Y_TEST) - 0.03
    assert selector.best_score_ == pytest.approx((2000 + 0.83 * 300) / 2300, abs=0.01)


@pytest.mark.parametrize("tiny", [1e-6, 1e-12])
def test_a_row_with_next_to_no_weight_is_as_none(backend, tiny):
    last = np.flatnonzero(y[:80])[-1]
    labels, weights = y[:80], np.ones(80)
    rows = X[:80].astype(np.float32)
    rows[last] = rows[labels == 0].mean(0)  # so that it is a support vector
    selector = KernelSelector([Gaussian(0.1)], [1], probability=True, device=backend)
    weights[last] = 0
    expected = selector.fit(rows, labels, weights).best_score_, selector.predict_proba(rows)
    weights[last] = tiny
    assert selector.fit(rows, labels, weights).best_score_ == pytest.approx(expected[0], abs=1e-5)
    assert selector.predict_proba(rows) == pytest.approx(expected[1], abs=0.01)


def test_many_classes_of_one_row_beside_large_ones():
    digits, labels = load_digits(return_X_y=True)
    rows = np.concatenate([np.flatnonzero(labels == c)[: 1 if c < 5 else 20] for c in range(10)])
    with pytest.warns(UserWarning, match="5 of the 10 classes have one row"):
        KernelSelector().fit(digits[rows], labels[rows])


def test_a_table_of_frequencies_is_as_its_rows():
    cells = np.indices((2, 2, 2, 2)).reshape(4, -1).T
    bits, labels = cells[:, :3], cells[:, 3]
    counts = np.where(bits.sum(1) % 2 == labels, 40, 1 + bits[:, 0])
    selector = KernelSelector().fit(bits, labels, counts)
    assert_same_model(
        selector, KernelSelector().fit(bits.repeat(counts, 0), labels.repeat(counts)), bits
    )
    assert selector.score(bits, bits.sum(1) % 2) == 1


@pytest.mark.parametrize(("copies", "noise"), [(2, 1e-6), (4, 0.01), (12, 0.05), (25, 0.01)])
def test_folds_that_part_near_copies_are_a_warning(copies, noise):
    rows = np.tile(np.arange(150), copies)
    near = X[rows] + np.random.default_rng(0).normal(0, noise, X[rows].shape)
    with pytest.warns(UserWarning, match="rows nearly repeat.*groups") as caught:
        KernelSelector(cv=5).fit(near, y[rows])
    assert caught[0].filename == __file__


def test_plain_data_of_few_columns_gets_no_warning():
    moons, labels = make_moons(600, noise=0.3, random_state=0)
    for columns in (moons, moons[:, 1:], moons.round(1)):
        assert KernelSelector().fit(columns, labels).best_score_ > 0.75
    assert KernelSelector(cv=3).fit((2 * moons).round(), labels).best_score_ > 0.75


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"scoring": "neg_log_loss"}], ids=str)
@pytest.mark.parametrize("unit", [1e-6, 1e8])
def test_the_weights_unit_does_not_matter(unit, options):
    weights = 1 + np.arange(300) % 3
    selector = KernelSelector(**options).fit(X, y, unit * weights)
    assert_same_model(selector, KernelSelector(**options).fit(X, y, weights))
    plain = KernelSelector(**options).fit(X, y)
    assert_same_model(selector.fit(X, y, np.full(300, unit)), plain)
    refitted = HullClassifier(**selector.best_params_).fit(X, y, np.full(300, unit))
    assert np.array_equal(refitted.predict(X_TEST), plain.predict(X_TEST))
    assert_same_model(selector.set_params(class_weight={0: unit, 1: unit}).fit(X, y), plain)


@pytest.mark.parametrize("search", ["guided", "grid"])
@pytest.mark.parametrize("rows", [np.arange(10), np.arange(12), np.arange(30) % 10], ids=len)
def test_one_row_a_class(rows, search):
    digits, labels = load_digits(return_X_y=True)
    with pytest.warns(UserWarning, match="nothing could be held out"):
        selector = KernelSelector(search=search).fit(digits[rows], labels[rows])
    untuned = SVC().fit(digits[:10], labels[:10]).score(digits[1000:], labels[1000:])
    assert selector.score(digits[1000:], labels[1000:]) > untuned - 0.05


@pytest.mark.parametrize("kernels", ["rbf", "laplacian"])
@pytest.mark.parametrize(("spread", "rows"), [(1e-3, 400), (1e-12, 400), (0.05, 2000)])
def test_one_tight_cluster(spread, rows, kernels):
    random = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2], [rows, 50, 50])
    centres, spreads = np.array([[0], [3], [-3]])[labels], np.array([[spread], [1], [1]])[labels]
    train, test = random.normal(centres, spreads, (2, len(labels), 5))
    assert KernelSelector(kernels).fit(train, labels).score(test, labels) == 1


def test_a_rare_class():
    random = np.random.default_rng(0)
    labels = (random.random(9000) < 0.02).astype(int)
    table = random.normal(0.3 * labels[:, None], 1, (9000, 10))
    train, test = np.s_[:1500], np.s_[1500:]
    with pytest.warns(UserWarning, match="never predicts class 1 .*scoring='roc_auc'"):
        KernelSelector().fit(table[train], labels[train])
    selector = KernelSelector(scoring="roc_auc").fit(table[train], labels[train])
    auc = roc_auc_score(labels[test], selector.decision_function(table[test]))
    peer = SVC(class_weight="balanced").fit(table[train], labels[train])
    assert auc > roc_auc_score(labels[test], peer.decision_function(table[test])) - 0.01


@pytest.mark.parametrize("model", [HullClassifier(), KernelSelector()], ids=repr)
@pytest.mark.parametrize("dtype", [int, float])
def test_prices_are_not_classes(model, dtype):
    random = np.random.default_rng(0)
    prices = random.lognormal(12, 0.5, 3000).round().astype(dtype)
    with pytest.raises(ValueError, match="target y looks continuous"):
        model.fit(random.random((3000, 3)), prices)


def test_hundreds_of_classes_of_one_row():
    rows, labels = np.random.default_rng(0).normal(size=(300, 20)), 1000 + 7 * np.arange(300)
    with pytest.warns(UserWarning, match="nothing could be held out"):
        assert KernelSelector().fit(rows, labels).score(rows + 0.1, labels) == 1
    with pytest.raises(ValueError, match="target y looks continuous"):
        KernelSelector().fit(rows.repeat(5, 0), np.arange(1500))
