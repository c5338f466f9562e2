"""Rows that were made from others neither flatter the score nor favour a kernel that memorises."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from vcfast import HullClassifier, KernelSelector
from vcfast._columns.proposals import comparable
from vcfast._data.copies import merged
from vcfast._data.sources import independent_rows
from vcfast._data.validation import prepare

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("error")]


def noisy(rows, columns=8, seed=0):
    """Three rows in ten are positive, and the best AUC is about 0.8."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] + X[:, 1] + random.logistic(size=rows) > 1.1


def smote(X, y):
    """Evens the classes out, with rows between a positive one and one of its five nearest."""
    random, rare = np.random.default_rng(0), X[y]
    nearest = NearestNeighbors(n_neighbors=5).fit(rare).kneighbors(return_distance=False)
    first = random.integers(len(rare), size=len(y) - 2 * len(rare))
    second = nearest[first, random.integers(5, size=len(first))]
    made = rare[first] + random.random((len(first), 1)) * (rare[second] - rare[first])
    return np.r_[X, made], np.r_[y, np.ones(len(made), bool)]


@pytest.mark.parametrize(
    "store",
    [
        np.asarray,
        np.float32,
        lambda X: X * 10.0 ** np.arange(X.shape[1]),
        sparse.csr_array,
        lambda X: X.round(4),
    ],
    ids=["float64", "float32", "units", "sparse", "rounded"],
)
@pytest.mark.parametrize("columns", [3, 20])
def test_interpolated_rows_count_as_weight(columns, store):
    (X, y), (X_test, y_test) = noisy(400, columns), noisy(4000, columns, seed=1)
    X, X_test = (np.c_[x, np.zeros((len(x), 2 * columns))] for x in (X, X_test))
    more, labels = smote(X, y)
    selector = KernelSelector(scoring="roc_auc").fit(store(more), labels)
    weighted = KernelSelector(scoring="roc_auc", class_weight="balanced").fit(store(X), y)
    tested = roc_auc_score(y_test, selector.decision_function(store(X_test)))
    assert tested > weighted.score(store(X_test), y_test) - 0.025
    assert selector.best_score_ == pytest.approx(weighted.best_score_, abs=0.025)


@pytest.mark.parametrize("kernels", ["auto", "rbf"])
@pytest.mark.parametrize(
    ("copies", "noise"), [(2, 1e-6), (3, 0.2), (3, 0.3), (12, 0.05), (12, 0.25), (25, 0.01)]
)
def test_near_copies_are_as_with_groups(copies, noise, kernels):
    (X, y), test = noisy(300), noisy(4000, seed=1)
    groups = np.random.default_rng(0).permutation(300 * copies) % 300
    near = np.random.default_rng(0).normal(X[groups], noise)
    selector = KernelSelector(kernels).fit(near, y[groups])
    clean = KernelSelector(kernels).fit(X, y)
    assert selector.score(*test) > clean.score(*test) - 0.025
    assert selector.best_score_ == pytest.approx(clean.best_score_, abs=0.05)


def test_a_heavy_row_does_not_hide_near_copies():
    (X, y), rows = noisy(300), np.arange(1200) % 300
    near = np.random.default_rng(0).normal(X[rows], 0.01)
    weights = np.where(np.arange(1200) == 0, 2000, 1)
    selector = KernelSelector().fit(near, y[rows], weights)
    assert selector.score(*noisy(4000, seed=1)) > 0.72


@pytest.mark.parametrize(("are_equal", "trend"), [(True, 0), (False, 0), (False, 1)])
def test_clusters_that_only_memorising_can_label(are_equal, trend):
    random = np.random.default_rng(0)
    centres = random.normal(size=(300, 10))
    labels = trend * centres[:, 0] + random.normal(size=300) > 0
    train, test = random.integers(300, size=(2, 2000))
    train = np.arange(1800) % 300 if are_equal else train
    with pytest.warns(UserWarning, match="rows nearly repeat.*groups"):
        selector = KernelSelector().fit(random.normal(centres[train], 0.02), labels[train])
    assert selector.score(random.normal(centres[test], 0.02), labels[test]) > 0.98


def test_independent_rows_are_all_searched():
    random, lattice = np.random.default_rng(0), np.indices((5, 5, 5, 4)).reshape(4, -1).T
    on_lines = np.c_[random.normal(size=600), random.integers(3, size=(600, 2))]
    moons = make_moons(600, noise=0.3, random_state=0)
    amounts, has_price = random.lognormal(size=500), np.arange(500) % 2
    prices = np.where(has_price, random.choice([2, 3, 5], 500), random.uniform(1, 6, 500))
    few_shot = np.arange(300) % 60
    for X, y in [
        (np.c_[amounts, amounts * prices], has_price),
        (random.normal(random.normal(size=(60, 20))[few_shot], 0.5), few_shot),
        noisy(500),
        (random.normal(size=(3000, 2)), np.arange(3000) < 25),
        moons,
        (moons[0][:, 1:], moons[1]),
        (lattice, lattice.sum(1) > 9),
        (on_lines, on_lines.sum(1) + random.normal(size=600) > 4),
        [part[:600] for part in load_digits(return_X_y=True)],
    ]:
        data = merged(prepare(HullClassifier(), X, y, None))
        rows, has_copies = independent_rows(data, comparable(data))
        assert rows is data
        assert not has_copies
