"""Rows that were made from others neither flatter the score nor favour a kernel that memorises."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from vcfast import HullClassifier, KernelSelector
from vcfast._sklearn.columns.proposals import comparable
from vcfast._sklearn.data.copies import merged
from vcfast._sklearn.data.neighbours import least_of
from vcfast._sklearn.data.sources import sources_of
from vcfast._sklearn.data.validation import prepare
from vcfast._sklearn.model.families import FAMILIES, distance_quantiles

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


@pytest.mark.parametrize("kernels", ["auto", "rbf"])
@pytest.mark.parametrize(("most", "noise"), [(6, 0.05), (6, 0.2), (6, 0.3), (12, 0.3)])
def test_copies_of_varying_number(most, noise, kernels):
    (X, y), test, random = noisy(400), noisy(4000, seed=1), np.random.default_rng(0)
    rows = random.permutation(np.arange(400).repeat(random.integers(1, most + 1, 400)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "many rows nearly repeat, and the search held")
        selector = KernelSelector(kernels).fit(random.normal(X[rows], noise), y[rows])
    assert selector.score(*test) > KernelSelector(kernels).fit(X, y).score(*test) - 0.03
    assert selector.best_score_ == pytest.approx(selector.score(*test), abs=0.06)


@pytest.mark.parametrize("make", ["truncated", "categories", "smoothed"])
def test_appended_rows_that_no_segment_shows(make):
    (X, y), (X_test, y_test) = noisy(400), noisy(4000, seed=1)
    X, X_test = (np.trunc(4 * x + 20) for x in (X, X_test))
    more, labels = smote(X, y)
    random, made = np.random.default_rng(0), slice(400, None)
    if make == "smoothed":
        more[made] = random.normal(random.choice(X[y], len(more) - 400), 1)
    more = np.trunc(more)
    if make == "categories":
        more, X_test = (np.c_[x, x[:, :3] // 6] for x in (more, X_test))
    selector = KernelSelector(scoring="roc_auc").fit(more, labels)
    assert selector.score(X_test, y_test) > 0.74
    assert selector.best_score_ == pytest.approx(selector.score(X_test, y_test), abs=0.05)


def test_folds_that_test_interpolated_rows_get_a_warning():
    with pytest.warns(UserWarning, match="made from others.*leave cv out"):
        KernelSelector("rbf", cv=5).fit(*smote(*noisy(400)))


def test_only_the_user_knows_whether_clusters_recur():
    random = np.random.default_rng(0)
    centres = random.normal(size=(300, 10))
    labels = centres[:, 0] + random.normal(size=300) > 0
    train, test = random.integers(300, size=(2, 2000))
    X, y = random.normal(centres[train], 0.02), labels[train]
    with pytest.warns(UserWarning, match="held those out together.*cv=5"):
        assert KernelSelector().fit(X, y).best_score_ < 0.8
    with pytest.warns(UserWarning, match="leaves its near copies behind"):
        selector = KernelSelector(cv=5).fit(X, y)
    assert selector.score(random.normal(centres[test], 0.02), labels[test]) > 0.98


@pytest.mark.parametrize("are_equal", [True, False])
def test_clusters_that_only_memorising_can_label(are_equal):
    random = np.random.default_rng(0)
    centres = random.normal(size=(300, 10))
    labels = random.normal(size=300) > 0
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
        [part[np.lexsort([noisy(500)[1], np.arange(500) // 250])] for part in noisy(500)],
        (random.normal(size=(3000, 2)), np.arange(3000) < 25),
        moons,
        (moons[0][:, 1:], moons[1]),
        (lattice, lattice.sum(1) > 9),
        (on_lines, on_lines.sum(1) + random.normal(size=600) > 4),
        [part[:600] for part in load_digits(return_X_y=True)],
    ]:
        data = merged(prepare(HullClassifier(), X, y, None))
        rows, has_copies = sources_of(data, comparable(data))
        assert rows is data
        assert not has_copies


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(
    st.integers(0, 2**16), st.integers(1, 1500), st.integers(1, 300), st.sampled_from([3, 10**6])
)
def test_the_least_distances_are_those_of_a_stable_sort(dtype, seed, size, count, levels):
    random, count = np.random.default_rng(seed), min(count, size)
    distances = random.integers(levels, size=(3, size)).astype(dtype)
    distances[random.random(distances.shape) < 0.1] = np.nan if seed % 2 else np.inf
    least, columns = least_of(distances, count)
    order = distances.argsort(kind="stable")[:, :count]
    is_found = np.isfinite(expected := np.take_along_axis(distances, order, 1))
    assert np.array_equal(least, np.where(is_found, expected, np.inf))
    assert np.array_equal(columns, order * is_found)


@pytest.mark.parametrize(("family", "metric"), [("rbf", "sqeuclidean"), ("laplacian", "cityblock")])
@given(st.integers(0, 2**16), st.integers(4, 200), st.sampled_from([1, 2, 10**6]))
def test_the_quantiles_of_distances_are_those_of_a_sort(family, metric, seed, size, levels):
    x = np.random.default_rng(seed).integers(levels, size=(size, 3)) * 2.0 ** (seed % 200 - 100)
    data = prepare(HullClassifier(), x, np.arange(size) % 2, None)
    distances = found[found > 0] if (found := pdist(x, metric)).any() else [1]
    expected = np.quantile(distances, [0.01, 0.5, 0.99], method="lower")
    assert distance_quantiles(FAMILIES[family], data) == expected.tolist()
