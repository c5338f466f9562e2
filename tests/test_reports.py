"""What a fit reports is true, also on few rows, and a fitted model is finished."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline

from tests.helpers import noisy_table
from vcfast import HullClassifier, KernelSelector, Linear
from vcfast._core.solver import Problem

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:the chosen model never")]


def clouds(seed, classes, rows, columns, spread):
    """Returns `rows` training rows a class, and 600 test rows."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(classes, columns)) * spread
    y, truth = (np.arange(classes).repeat(count) for count in (rows, 600 // classes))
    return random.normal(centres[y]), y, random.normal(centres[truth]), truth


@pytest.mark.parametrize(
    ("shape", "fits"), [((50, 3, 16, 1), 6), ((50, 5, 16, 1), 4), ((2, 10, 10, 0.3), 100)], ids=str
)
def test_few_rows_cover_and_claim_what_they_get(shape, fits):
    found = []
    for X, y, new, truth in (clouds(seed, *shape) for seed in range(fits)):
        model = KernelSelector(probability=True).fit(X, y)
        covered = model.predict_set(new)[np.arange(len(new)), truth].mean()
        found.append([covered, model.best_score_ - model.score(new, truth)])
    covered, overclaimed = np.mean(found, 0)
    assert 0.89 <= covered < 0.94
    assert abs(overclaimed) < 0.035


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
def test_a_named_metric_is_not_flattered_by_the_choice(scoring):
    claims = [
        KernelSelector(scoring=scoring).fit(*clouds(seed, 2, 10, 5, 0)[:2]).best_score_
        for seed in range(60)
    ]
    assert np.mean(claims) < 0.56  # the labels are noise


@pytest.mark.parametrize("options", [{}, {"class_weight": "balanced"}, {"cv": 5}], ids=str)
def test_sets_by_class_cover_a_rare_class(options):
    def loans(rows, seed):
        random = np.random.default_rng(seed)
        y = (random.random(rows) < 0.05).astype(int)
        return random.normal(size=(rows, 4)) + 0.5 * y[:, None], y

    (new, truth), covered = loans(20_000, 9), []
    for seed in range(4):
        model = KernelSelector("rbf", probability=True, **options).fit(*loans(2000, seed))
        sets = model.predict_set(new, by_class=True)
        covered.append([sets[truth == label, label].mean() for label in (0, 1)])
    assert np.mean(covered, 0) == pytest.approx([0.9, 0.9], abs=0.03)
    assert model.predict_set(new)[truth == 1, 1].mean() < 0.3
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_set(new, by_class=True), sets)


def test_thresholds_by_class_by_hand():
    X, y = noisy_table(200)
    y[:5] = 2
    model = HullClassifier(probability=True).fit(X, y)
    sets = model.predict_set(X, 0.9, by_class=True)
    for label in (0, 1):
        own = np.sort(model.held_out_proba_[y == label, label])[::-1]
        threshold = own[int(np.ceil(0.9 * (len(own) + 1))) - 1]
        assert np.array_equal(sets[:, label], model.predict_proba(X)[:, label] >= threshold)
    assert sets[:, 2].all()  # five rows cannot rule their class out


SEGMENTS = "1110111 0010010 1011101 1011011 0111010 1101011 1101111 1010010 1111111 1111011"


def test_binary_columns_predict_well_after_a_ranking_metric():
    shapes, losses, overclaims = np.array([[*word] for word in SEGMENTS.split()]) == "1", [], []
    for seed in range(24, 48):
        random = np.random.default_rng(seed)
        digits = random.integers(10, size=3000)
        X = shapes[digits] ^ (random.random((3000, 7)) < 0.1)
        y = random.permutation(10)[digits] < random.integers(1, 6)
        plain, ranked = (KernelSelector(scoring=s).fit(X[:150], y[:150]) for s in (None, "roc_auc"))
        losses.append(plain.score(X, y) - np.mean(ranked.predict(X) == y))
        overclaims.append(plain.best_score_ - plain.score(X, y))
    assert max(losses) < 0.05
    assert abs(np.mean(overclaims)) < 0.025


@pytest.mark.parametrize("is_linear", [True, False])
def test_feature_selection_keeps_the_informative_columns(is_linear):
    random = np.random.default_rng(10)
    X = random.normal(size=(300, 6))
    y = X[:, 0] + (X[:, 1] if is_linear else X[:, 1] ** 2 - 1) > random.logistic(0, 0.3, 300)
    X *= [1e4, 1e3, 1, 0.1, 0.01, 0.01]
    model = KernelSelector().fit(X, y)
    assert (model.best_params_["kernel"] == Linear()) == is_linear
    assert hasattr(model.best_estimator_, "coef_") == is_linear
    for selection in (SelectFromModel(model), RFE(model, n_features_to_select=2)):
        assert selection.fit(X, y).get_support(indices=True).tolist() == [0, 1]


UNFINISHED = {
    "subset": KernelSelector(max_support=60),
    "the past": KernelSelector("rbf", cv=TimeSeriesSplit(3)),
    "basis": HullClassifier(max_basis=100),
    "precomputed": KernelSelector("precomputed", max_support=60),
    "sparse": HullClassifier(),
    "table": KernelSelector(max_support=60),
    "finished": KernelSelector(),
}


@pytest.mark.parametrize("name", UNFINISHED)
def test_a_fitted_model_is_finished(name, set_constants, monkeypatch):
    set_constants(_ROWS_TO_CALIBRATE=100, _MOST_SUPPORT_TO_CALIBRATE=50)
    X, y = noisy_table(600, classes=3)
    if name == "precomputed":
        X = X @ X.T
    elif name == "sparse":
        X = sparse.csr_array(X * (X > 0.5))
    elif name == "table":
        X = pd.DataFrame(X).add_prefix("x").assign(kind=[*"abc"] * 200)
    model, new = clone(UNFINISHED[name]).set_params(probability=True), X.copy()
    twin = clone(model).fit(new, y.copy())
    model.fit(X, y)
    if name == "table":
        X.iloc[:, :2] = 0.0
    else:
        (X.data if name == "sparse" else X)[:] = 0
    y[:] = 0

    with monkeypatch.context() as patched:
        patched.setattr(Problem, "solve", None)
        patched.setattr("vcfast._sklearn.evaluation.training_rows.hold_out", None)
        with monkeypatch.context() as shown:
            shown.setattr(sparse.csr_array, "toarray", None)
            shown.setattr("vcfast._sklearn.base.shapley_values", None)
            assert "held_out_proba_" in dir(model)
            assert type(model).__name__ in make_pipeline(model)._repr_html_()
        stored = pickle.dumps(model)
        copies = [model, pickle.loads(stored), copy.deepcopy(model)]
        for each in copies:
            assert np.array_equal(each.predict_set(new), twin.predict_set(new))
    assert b"vcfast._" not in stored
    for each in copies:
        assert each.held_out_proba_ == pytest.approx(twin.held_out_proba_, abs=1e-9)
    assert len(pickle.dumps(model)) <= len(stored)


def test_rows_too_large_to_copy_keep_the_sets(set_constants):
    set_constants(_MOST_COPIED_BYTES=0, _ROWS_TO_CALIBRATE=100, _MOST_SUPPORT_TO_CALIBRATE=50)
    X, y = noisy_table(600)
    new = X.copy()
    model, twin = (HullClassifier(probability=True).fit(rows, y) for rows in (X, new))
    X[7, 1] += 1
    loaded = pickle.loads(pickle.dumps(model))
    for each in (model, loaded):
        assert np.array_equal(each.predict_set(new), twin.predict_set(new))
    assert np.isfinite(twin.held_out_proba_).all()
    with pytest.raises(RuntimeError, match="X was changed after the fit"):
        _ = model.held_out_proba_
    with pytest.raises(AttributeError, match="Read it before you store"):
        _ = loaded.held_out_proba_


def test_explanations_name_their_classes_and_add_up():
    X, codes = noisy_table(200, classes=3)
    model = KernelSelector(probability=True).fit(X, np.array([*"cab"])[codes])
    found, decisions = model.explain(X[:30]), model.decision_function(X[:30])
    assert np.array_equal(found.compared_classes[:, 0], model.predict(X[:30]))
    own, rival = np.take_along_axis(
        decisions, model.classes_.searchsorted(found.compared_classes), 1
    ).T
    assert found.values.sum(1) + found.base_values == pytest.approx(own - rival)
    assert np.corrcoef(found.values.sum(1), own - rival)[0, 1] > 0.8
    assert HullClassifier().fit(X, codes > 0).explain(X[:1]).compared_classes.tolist() == [[1, 0]]


def test_shap_plots_every_kind_of_column():
    shap, pyplot = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    X, y = noisy_table(100, classes=3)
    times = pd.to_datetime(1.6e9 + 1e7 * X[:, 0], unit="s")
    columns = {"when": times, "day": times.date, "wait": times - times[0], "x": X[:, 2]}
    X = pd.DataFrame(columns | {"ward": np.where(X[:, 1] > 0, "a", "b"), "paid": X[:, 3] > 0})
    X = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    found = KernelSelector().fit(X, y).explain(X)
    for name in X:
        shap.plots.scatter(found[:, name], color=found, show=False)
        assert pyplot.gcf().axes[0].get_xlabel() == name
        pyplot.close()
    shap.plots.beeswarm(found, show=False)
    pyplot.close()
    row = X.day.notna().argmax()
    shap.plots.waterfall(found[int(row)], show=False)
    assert f"{X.day[row]} = day" in [
        text.get_text() for text in pyplot.gcf().axes[0].get_yticklabels()
    ]
    pyplot.close()


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_the_plot_compares_only_scores_on_the_same_rows(scoring, set_constants):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    set_constants(_FIRST_STAGE_ROWS=100)
    X, y = noisy_table(1200)
    model = KernelSelector(scoring=scoring).fit(X, y ^ (X[:, 4] * X[:, 5] > 0.5))
    results = pd.DataFrame(model.results_).query("status == 'scored'")
    assert results.n_rows.nunique() > 1
    choice, families, *_ = pickle.loads(pickle.dumps(model)).plot().figure.axes
    last = results[results.n_rows == results.n_rows.max()]
    coloured = [each.get_array() for each in choice.collections if each.get_array() is not None]
    assert set(np.concatenate(coloured)) <= set(last.score if scoring else last.criterion)
    names = [text.get_text() for text in families.get_yticklabels()]
    assert names[-1].startswith(type(model.best_params_["kernel"]).__name__)
    assert families.collections[-1].get_offsets().tolist() == [[0, len(names) - 1]]
    pyplot.close("all")
