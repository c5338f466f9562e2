"""Shapley values against the sum over all subsets, and what scikit-learn and shap make of them."""

import itertools
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_selection import RFE, SelectFromModel

from vcfast import Gaussian, HullClassifier, KernelSelector, Laplacian
from vcfast._sklearn import explanation


@pytest.fixture(autouse=True)
def _without_shap(request, monkeypatch):
    """It takes seconds to import."""
    if "shap_" not in request.node.name:
        monkeypatch.setattr(explanation, "find_spec", lambda name: None)


def by_subsets(score, row, background):
    """An absent column takes each of the background's values, independently of the others."""
    count = len(row)
    columns = [
        np.unique(np.array(column, str), return_index=True, return_counts=True)
        for column in background.T
    ]

    def worth(present):
        options = [
            [(row[j], 1)]
            if j in present
            else list(zip(background[at, j], n / n.sum(), strict=True))
            for j, (_, at, n) in enumerate(columns)
        ]
        rows = np.array(list(itertools.product(*options)), object)
        return float(score(rows[..., 0]) @ rows[..., 1].prod(1))

    subsets = (s for size in range(count + 1) for s in itertools.combinations(range(count), size))
    worths, values = {frozenset(s): worth(s) for s in subsets}, np.zeros(count)
    for present, value in worths.items():
        for j in set(range(count)) - present:
            values[j] += (
                (worths[present | {j}] - value) / count / math.comb(count - 1, len(present))
            )
    return values, worths[frozenset()]


def coarse(rows=60, classes=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.choice([0, 0, 0, 0, -1, 0.5, 2], (rows, 5))
    return X, np.argsort(
        np.argsort(X[:, 0] * X[:, 1] + X[:, 2] + random.random(rows))
    ) * classes // rows


@pytest.mark.parametrize("max_basis", [None, 20])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_values_are_the_sum_over_all_subsets(backend, kernel, store, max_basis):
    X, y = coarse()
    model = HullClassifier(kernel, 4, max_basis=max_basis).fit(store(X), y)
    found = model.set_params(device=backend).explain(store(new := X[:2] + 0.1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model, "device", None)
        for at, row in enumerate(new):
            values, base = by_subsets(lambda x: model.decision_function(x.astype(float)), row, X)
            assert found.values[at] == pytest.approx(values, abs=1e-9)
            assert found.base_values[at] == pytest.approx(base, abs=1e-9)
    assert np.array_equal(found.data, new)
    assert found.feature_names == ["x0", "x1", "x2", "x3", "x4"]


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_a_tables_values_are_in_its_own_columns(kernel):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "ward": random.choice([*"abc"], 80),
            "dose": random.choice([1, 2, 5, np.nan], 80),
            "smokes": random.choice(["yes", "no"], 80),
        }
    )
    y = (X.ward == "a") ^ X.dose.isna() | (random.random(80) < 0.1)
    model = KernelSelector(kernel, probability=True, class_weight="balanced").fit(X, y)
    found = model.explain(X[:3][["dose", "smokes", "ward"]])
    assert found.feature_names == list(X)
    for at in range(3):
        values, base = by_subsets(model.decision_function, X.to_numpy()[at], X.to_numpy())
        assert found.values[at] == pytest.approx(values, abs=1e-9)
        assert found.base_values[at] == pytest.approx(base, abs=1e-9)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes_explain_the_winner_against_the_runner_up(kernel):
    X, y = coarse(classes=4)
    model = HullClassifier(kernel).fit(X, y)
    found, order = model.explain(X), (-model.decision_function(X)).argsort(kind="stable")
    for at, (first, second) in enumerate(order[:, :2]):
        values = model.kernel_(X[at : at + 1], model.support_vectors_).numpy()[0]
        own = np.arange(4).repeat(model.n_support_)
        low, high = sorted([first, second])
        dual = model.dual_coef_[high - 1] * (own == low) + model.dual_coef_[low] * (own == high)
        score = (
            dual @ values
            + model.intercept_[list(itertools.combinations(range(4), 2)).index((low, high))]
        )
        total = found.values[at].sum() + found.base_values[at]
        assert total == pytest.approx(score if first == low else -score, abs=1e-9)


@given(st.integers(1, 120), st.floats(0.01, 30), st.sampled_from([Gaussian, Laplacian]))
def test_values_add_up_at_any_width(columns, narrowness, family):
    random = np.random.default_rng(columns)
    X, y = random.normal(size=(40, columns)), np.arange(40) % 2
    model = HullClassifier(family(narrowness / columns), 10).fit(X, y)
    rows = np.r_[X[:3], X[:3] + 0.1, X[:1] * 1e3]
    found = model.explain(rows)
    total = found.values.sum(1) + found.base_values
    assert total == pytest.approx(model.decision_function(rows), abs=1e-6)


def test_a_weight_vector_is_explained(small_is_large):
    X, y = signal_in_two()
    model = HullClassifier("linear").fit(X, y)
    assert len(model.support_) == 0
    assert model.explain(X).values == pytest.approx(model.coef_ * (X - X.mean(0)))


def signal_in_two(rows=500):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 6))
    return X, X[:, 1] * X[:, 4] + 0.1 * random.normal(size=rows) > 0


@pytest.mark.heavy
def test_importances_ignore_units_and_serve_feature_selection():
    X, y = signal_in_two()
    units = 10.0 ** np.arange(6)
    model = KernelSelector().fit(X * units, y)
    assert model.feature_importances_ == pytest.approx(abs(model.explain(X * units).values).mean(0))
    assert np.array_equal(
        pickle.loads(pickle.dumps(model)).feature_importances_, model.feature_importances_
    )
    for selector in (
        SelectFromModel(KernelSelector()),
        RFE(HullClassifier(), n_features_to_select=2),
    ):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 4]


def test_other_kernels_and_older_models_are_refused(set_constants):
    X, y = coarse()
    stored = pickle.loads((Path(__file__).parent / "stored" / "0.4.0.pickle").read_bytes())
    set_constants(_MOST_EXPLAINED_VALUES=10)
    for model, rows, message in [
        (HullClassifier("poly").fit(X, y), X, "Gaussian, Laplacian or linear kernel, not Poly"),
        (HullClassifier("precomputed").fit(X @ X.T, y), X @ X.T, "not Precomputed"),
        (stored["estimators"][0][0], stored["x"], "kept no rows to compare with"),
        (HullClassifier().fit(X, y), X, "the limit is 10"),
    ]:
        with pytest.raises((ValueError, MemoryError), match=message):
            model.explain(rows)
        assert not hasattr(model, "feature_importances_")


@pytest.mark.heavy
def test_shap_plots_take_the_result():
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    visits = pd.read_csv(Path(__file__).parents[1] / "examples" / "visits.csv")
    X = visits.drop(columns=["patient", "outcome"])
    found = KernelSelector().fit(X, visits.outcome).explain(X[:50])
    for plot, shown in [("waterfall", found[0]), ("beeswarm", found), ("bar", found)]:
        getattr(shap.plots, plot)(shown, show=False)
        labels = [text.get_text() for ax in pyplot.gcf().axes for text in ax.get_yticklabels()]
        assert any("ward" in label for label in labels)
        pyplot.close()
    shap.plots.scatter(found[:, "age"], show=False)
    assert pyplot.gcf().axes[0].get_xlabel() == "age"
