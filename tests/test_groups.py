"""Rows that belong together are held out together, and all other rows count as independent."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import NearestNeighbors

from vcfast import HullClassifier, KernelSelector

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings("error", "ignore:the chosen model never"),
]


def told_of_oversampling():
    return pytest.warns(UserWarning, match="rows seem to come from an oversampler")


def told_of_copies():
    return pytest.warns(UserWarning, match=r"held out in [\d,]+ groups of near copies")


def searched_rows(selector):
    return selector.results_["n_rows"].max()


def coverage(model, X, y):
    return model.predict_set(X)[np.arange(len(y)), y * 1].mean()


def noisy(rows, columns=8, seed=0, threshold=1.1):
    """By default three rows in ten are positive, and the best AUC is about 0.8."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, columns))
    return X, X[:, 0] + X[:, 1] + random.logistic(size=rows) > threshold


def jittered(X, noise):
    return np.random.default_rng(0).normal(X, noise)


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
    with told_of_oversampling():
        selector = KernelSelector(scoring="roc_auc").fit(store(more), labels)
    weighted = KernelSelector(scoring="roc_auc", class_weight="balanced").fit(store(X), y)
    tested = roc_auc_score(y_test, selector.decision_function(store(X_test)))
    assert tested > weighted.score(store(X_test), y_test) - 0.025
    assert selector.best_score_ == pytest.approx(weighted.best_score_, abs=0.025)


@pytest.mark.parametrize("kernels", ["auto", "rbf"])
@pytest.mark.parametrize(("copies", "noise"), [(2, 1e-6), (3, 0.08), (12, 0.05), (25, 0.01)])
def test_tight_copies_are_as_with_groups(copies, noise, kernels):
    (X, y), test = noisy(300), noisy(4000, seed=1)
    groups = np.random.default_rng(0).permutation(300 * copies) % 300
    with told_of_copies():
        selector = KernelSelector(kernels).fit(jittered(X[groups], noise), y[groups])
    clean = KernelSelector(kernels).fit(X, y)
    assert searched_rows(selector) == 300 * copies
    assert selector.score(*test) > clean.score(*test) - 0.025
    assert selector.best_score_ == pytest.approx(clean.best_score_, abs=0.05)


@pytest.mark.parametrize("copies", [2, 4])
def test_loose_copies_are_independent_unless_groups_says_otherwise(copies):
    (X, y), test, groups = noisy(300), noisy(4000, seed=1), np.arange(300 * copies) % 300
    near = jittered(X[groups], 0.2)
    with pytest.warns(UserWarning, match="count as independent.*as groups"):
        assert searched_rows(KernelSelector().fit(near, y[groups])) == 300 * copies
    selector = KernelSelector().fit(near, y[groups], groups=groups)
    assert selector.score(*test) > KernelSelector().fit(X, y).score(*test) - 0.025
    assert selector.best_score_ == pytest.approx(selector.score(*test), abs=0.05)


def with_noise_levels(X, levels, seed=0):
    codes = np.random.default_rng(seed).integers(levels, size=len(X))
    return pd.DataFrame(X).add_prefix("x").assign(level=np.char.add("level ", codes.astype(str)))


def test_no_label_leaks_between_copies_through_a_target_encoding():
    (X, y), (X_test, y_test), rows = noisy(400), noisy(4000, seed=1), np.arange(1600) % 400
    table, test = with_noise_levels(X, 200).iloc[rows], with_noise_levels(X_test, 200, seed=1)
    table.iloc[:, :-1] = jittered(X[rows], 0.01)
    with told_of_copies():
        selector = KernelSelector(probability=True).fit(table, y[rows])
        without = KernelSelector(probability=True).fit(table.iloc[:, :-1], y[rows])
        refitted = HullClassifier(**selector.best_params_, probability=True).fit(table, y[rows])
    assert selector.best_score_ == pytest.approx(without.best_score_, abs=0.02)
    for model in (selector, refitted):
        assert model.score(test, y_test) > without.score(test.iloc[:, :-1], y_test) - 0.02
        assert coverage(model, test, y_test) == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize(
    "model", [KernelSelector(max_support=100), KernelSelector(), HullClassifier(C=4)], ids=repr
)
def test_copies_are_held_out_together_in_probabilities_and_sets(model):
    def curved(rows, seed):
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows, 4))
        return X, X[:, 0] ** 2 + X[:, 1] + 0.4 * random.logistic(size=rows) > 1

    (X, y), (X_test, y_test), rows = curved(400, 0), curved(4000, 1), np.arange(2000) % 400
    with told_of_copies():
        model.set_params(probability=True).fit(jittered(X[rows], 0.01), y[rows])
    tested = log_loss(y_test, model.predict_proba(X_test))
    assert log_loss(y[rows], model.held_out_proba_) == pytest.approx(tested, abs=0.05)
    assert coverage(model, X_test, y_test) == pytest.approx(0.9, abs=0.035)


def test_no_label_leaks_from_oversampled_rows_through_a_target_encoding():
    (X, y), (X_test, y_test) = noisy(2000, threshold=3), noisy(4000, seed=1, threshold=3)
    table, test = with_noise_levels(X, 800), with_noise_levels(X_test, 800, seed=1)
    more, labels = smote(X, y)
    nearest = NearestNeighbors(n_neighbors=1).fit(X[y]).kneighbors(more[2000:])[1][:, 0]
    levels = [*table.level, *table.level[y].iloc[nearest]]  # as SMOTENC takes them from neighbours
    more, options = (
        with_noise_levels(more, 1).assign(level=levels),
        {"scoring": "balanced_accuracy"},
    )
    with told_of_oversampling():
        selector = KernelSelector(**options).fit(more, labels)
    weighted = KernelSelector(class_weight="balanced", **options).fit(X, y)
    assert searched_rows(selector) == 2000
    assert selector.score(test, y_test) > weighted.score(X_test, y_test) - 0.02
    assert selector.best_score_ == pytest.approx(weighted.best_score_, abs=0.025)


def test_natural_clusters_are_independent_rows():
    def sales(rows, seed):
        effects, random = np.random.default_rng(0).normal(size=(30, 4)), np.random.default_rng(seed)
        store, product, x = (
            random.integers(30, size=rows),
            random.integers(4, size=rows),
            random.normal(size=rows),
        )
        table = pd.DataFrame({"store": store.astype(str), "product": product.astype(str), "x": x})
        table = table.astype({"store": "category"})
        return table, 3 * effects[store, product] + x + random.logistic(size=rows) > 0

    test, folds = sales(4000, 9), StratifiedKFold(5, shuffle=True, random_state=0)
    scores = []
    for seed in range(1, 9):
        selector, shuffled = (KernelSelector(cv=cv).fit(*sales(350, seed)) for cv in (None, folds))
        assert searched_rows(selector) == 350
        scores.append([selector.score(*test), shuffled.score(*test)])
    by_default, by_folds = np.mean(scores, 0)
    assert by_default > by_folds - 0.01


def test_a_heavy_row_does_not_hide_near_copies():
    (X, y), rows = noisy(300), np.arange(1200) % 300
    near = np.random.default_rng(0).normal(X[rows], 0.01)
    weights = np.where(np.arange(1200) == 0, 2000, 1)
    with told_of_copies():
        selector = KernelSelector().fit(near, y[rows], weights)
    assert selector.score(*noisy(4000, seed=1)) > 0.72


@pytest.mark.parametrize("kernels", ["auto", "rbf"])
@pytest.mark.parametrize(("most", "noise"), [(3, 0.01), (6, 0.05), (12, 0.05)])
def test_copies_of_varying_number(most, noise, kernels):
    (X, y), test, random = noisy(400), noisy(4000, seed=1), np.random.default_rng(0)
    rows = random.permutation(np.arange(400).repeat(random.integers(1, most + 1, 400)))
    with told_of_copies():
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
    with told_of_oversampling():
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
    with told_of_copies():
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
        (lattice * [1, 1, 1, 0.01], lattice[:, 0] > 1),
        (on_lines, on_lines.sum(1) + random.normal(size=600) > 4),
        [part[:600] for part in load_digits(return_X_y=True)],
    ]:
        assert searched_rows(KernelSelector("rbf", max_support=None, refit=False).fit(X, y)) == len(
            y
        )
