"""The bare selector's choice: good in any units, right in `predict`, repeatable and reusable."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from tests.helpers import blobs, noisy_table
from tests.test_automatic import hidden_signal, skewed
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector, Linear

pytestmark = pytest.mark.heavy


def assert_same_results(found, expected):
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(s.results_) for s in (found, expected)), check_exact=True
    )


def test_none_and_auto_are_the_default():
    X, y = skewed(300)
    for kernels in (None, "auto"):
        assert_same_results(KernelSelector(kernels).fit(X, y), KernelSelector().fit(X, y))
    assert set(KernelSelector("rbf").fit(X, y).best_params_) == {"kernel", "C"}


@settings(max_examples=8)
@given(st.lists(st.integers(-6, 6), min_size=6, max_size=6))
def test_each_column_may_have_its_own_unit(powers):
    (X, y), units = noisy_table(3400), 10.0 ** np.array(powers)
    plain = KernelSelector("rbf").fit(X[:400], y[:400]).score(X[400:], y[400:])
    assert (
        KernelSelector().fit(X[:400] * units, y[:400]).score(X[400:] * units, y[400:])
        > plain - 0.02
    )


@pytest.mark.parametrize(
    "table", [load_wine(return_X_y=True, as_frame=True), skewed(900)], ids=["wine", "skewed"]
)
def test_the_choice_can_be_used_again(table):
    X, later, y, y_later = train_test_split(*table, test_size=0.4, random_state=0)
    selector = KernelSelector().fit(X, y)
    assert set(selector.best_params_) == {"kernel", "C", "columns"}
    assert selector.results_["params"][selector.results_["rank"].argmin()] == selector.best_params_
    unfitted = KernelSelector(refit=False).fit(X, y)
    assert np.array_equal(unfitted.feature_scales_, selector.best_params_["columns"].scales)
    for model in (
        clone(selector.best_estimator_),
        *(HullClassifier(**s.best_params_) for s in (selector, unfitted)),
    ):
        assert np.array_equal(
            model.fit(X, y).decision_function(later), selector.decision_function(later)
        )
        assert model.fit(later, y_later).score(X, y) > 0.88


@pytest.mark.parametrize("classes", [2, 3])
def test_a_clone_finds_nearly_the_same_probabilities(classes):
    (X, y), (later, _) = (hidden_signal(n, 3, n, classes) for n in (700, 2000))
    selector = KernelSelector(probability=True).fit(X, y)
    again = clone(selector.best_estimator_).fit(X, y)
    assert abs(again.predict_proba(later) - selector.predict_proba(later)).mean() < 0.01
    assert np.mean(again.predict(later) == selector.predict(later)) > 0.99


@pytest.mark.filterwarnings("ignore:the chosen model never predicts")
def test_probabilities_of_a_rare_class_are_as_good_as_by_their_own_metric():
    aucs = []
    for seed in range(12):  # the AUC of one varies by 0.03
        random = np.random.default_rng(seed)
        y = random.random(9000) < 0.05
        X = random.normal(0.35 * y[:, None], 1, (9000, 10))
        bare, named = (
            KernelSelector(scoring=scoring, probability=True)
            .fit(X[:1000], y[:1000])
            .predict_proba(X[1000:])
            for scoring in (None, "neg_log_loss")
        )
        aucs.append([roc_auc_score(y[1000:], found[:, 1]) for found in (bare, named)])
    bare, named = np.mean(aucs, 0)
    assert bare > max(named - 0.01, 0.73)  # the best possible is 0.78


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_a_ranking_metric_leaves_the_offset_to_the_held_out_scores(scoring):
    """At so small a C every score leans to the larger class, though they rank perfectly."""
    y = np.arange(4000) % 5 == 0
    X = np.random.default_rng(0).normal(4 * y[:, None], 1, (4000, 3))
    assert HullClassifier(Gaussian(0.02), 1e-3).fit(X[:400], y[:400]).score(X, y) == 0.8
    selector = KernelSelector([Gaussian(0.02)], [1e-3], scoring=scoring).fit(X[:400], y[:400])
    refits = clone(selector.best_estimator_), HullClassifier(**selector.best_params_)
    for model in (selector, *(each.fit(X[400:2000], y[400:2000]) for each in refits)):
        assert np.array_equal(model.predict(X), model.decision_function(X) > 0)
        assert np.mean(model.predict(X) == y) > 0.99


def test_a_choice_by_probabilities_keeps_its_offsets():
    y = np.arange(2000) % 5 == 0
    X = np.random.default_rng(0).normal(4 * y[:, None], 1, (2000, 3))
    selector = KernelSelector([Gaussian(0.02)], [1e-3], probability=True).fit(X[:400], y[:400])
    assert HullClassifier(**selector.best_params_).fit(X[:400], y[:400]).score(X, y) > 0.99


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("scoring", "classes"), [("roc_auc", 2), ("roc_auc_ovr", 3)])
def test_predict_is_as_good_after_a_ranking_metric(scoring, classes, seed):
    random = np.random.default_rng(seed)
    y = np.minimum(random.geometric(0.7, 3000) - 1, classes - 1)
    X = random.normal(3.5 * np.eye(8)[y], 1)
    ranked, bare = (KernelSelector(scoring=s).fit(X[:400], y[:400]) for s in (scoring, None))
    assert np.mean(ranked.predict(X) == y) > bare.score(X, y) - 0.01


def test_offsets_stay_if_they_are_right_or_the_metric_judged_them():
    X, y = noisy_table(400, shares=[0.8])
    for C, scoring in [(4, "roc_auc"), (1e-3, "f1")]:
        assert (
            "offsets"
            not in KernelSelector([Gaussian(0.1)], [C], scoring=scoring).fit(X, y).best_params_
        )
    with pytest.raises(ValueError, match="offsets must be 'margin' or 'held_out'"):
        HullClassifier(offsets=True).fit(X, y)


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("weight", [1, 6])
@pytest.mark.parametrize("estimator", [HullClassifier, KernelSelector])
def test_predict_is_the_likeliest_class_after_its_weight(estimator, classes, weight):
    X, y = (part.numpy() for part in blobs(3000, 5, classes, shift=0.7))
    model = estimator("rbf", probability=True, class_weight={1: weight}).fit(X[:500], y[:500])
    likeliest = (model.predict_proba(X) * np.where(np.arange(classes) == 1, weight, 1)).argmax(1)
    scores = model.decision_function(X)
    assert np.array_equal(model.predict(X), likeliest)
    assert np.array_equal(scores > 0 if classes == 2 else scores.argmax(1), likeliest)
    assert model.predict_proba(X).mean(0) == pytest.approx(np.bincount(y[:500]) / 500, abs=0.03)


@pytest.mark.parametrize("options", [{}, {"cv": 3}, {"max_basis": 100}], ids=str)
def test_all_candidates_of_a_stage_are_judged_on_the_same_rows(options):
    (X, y), seen = hidden_signal(3000, 2), set()

    def accuracy(model, rows, labels):
        seen.add(rows[:, 0].tobytes())
        return np.mean(model.predict(rows) == labels)

    selector = KernelSelector(scoring=accuracy, refit=False, **options).fit(X, y)
    assert "learned" in selector.results_["scales"][selector.results_["rank"].argmin()]
    # One set of rows for each fold of each of the two stages.
    assert len(seen) == {"{}": 2, "{'cv': 3}": 6, "{'max_basis': 100}": 6}[str(options)]


@pytest.mark.parametrize("options", [{}, {"cv": 3}], ids=str)
def test_free_memory_and_jobs_change_nothing(set_constants, options):
    # A solve then takes several calls, as a large one does.
    set_constants(_ENTRIES_PER_CALL=2_000_000)
    X, y = skewed(1200)
    selector = KernelSelector(refit=False, **options)
    expected = clone(selector).fit(X, y)
    with parallel_config("threading"):
        assert_same_results(clone(selector).set_params(n_jobs=3).fit(X, y), expected)
    set_constants(free_bytes=lambda: 3 * 4 * 1200**2)
    assert_same_results(selector.fit(X, y), expected)
    set_constants(free_bytes=lambda: 4 * 1200**2)
    with pytest.raises(MemoryError, match=r"smaller Exact\(memory=\.\.\.\) searches on fewer rows"):
        selector.fit(X, y)
    assert selector.set_params(solver=Exact(memory=4 * 1200**2)).fit(X, y).best_score_ > 0.85


def test_random_state_reaches_every_draw(small_is_large, monkeypatch):
    seeds, generator, (X, y) = [], np.random.default_rng, skewed(1500)
    monkeypatch.setattr(
        np.random, "default_rng", lambda seed: seeds.append(seed) or generator(seed)
    )
    found = []
    for state in (1, 2, 1):
        selector = KernelSelector(probability=True, random_state=state).fit(X, y)
        clone(selector.best_estimator_).fit(X, y)
        found.append((set(seeds), selector.best_params_))
        seeds.clear()
    assert found[0] == found[2]
    assert found[0][0].isdisjoint(found[1][0])


def test_text_gets_the_linear_kernel_and_no_warning(small_is_large):
    random = np.random.default_rng(0)
    y = random.integers(2, size=4000)
    words = np.c_[random.integers(10**5, size=(4000, 5)), 300 * y + random.integers(300, size=4000)]
    X = sparse.csr_array((np.ones(words.size), words.ravel(), 6 * np.arange(4001)), (4000, 10**5))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        selector = KernelSelector().fit(X[:3500], y[:3500])
    assert selector.best_params_["kernel"] == Linear()
    assert selector.score(X[3500:], y[3500:]) > 0.97


def test_fitted_arrays_cannot_be_edited_in_place():
    model = HullClassifier(probability=True).fit(*noisy_table(40))
    for name in ("support_vectors_", "multipliers_", "offsets_", "probability_biases_"):
        with pytest.raises(ValueError, match="read-only"):
            getattr(model, name)[0] = 0
