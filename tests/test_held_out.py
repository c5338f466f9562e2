"""Metrics, folds and groups, against classifiers that really were fitted without the rows."""

import math
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import make_classification, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import fbeta_score, get_scorer, log_loss, make_scorer, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.helpers import noisy_table
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector, Precomputed
from vcfast._sklearn.evaluation.named_metrics import Truth, named_metric

TIGHT = Exact(1e-9)
KERNEL = Gaussian(0.1)


def one_candidate(C=2, **options):
    return KernelSelector([KERNEL], [C], solver=TIGHT, **options)


def recorded(selector, method, X, y, **options):
    """Returns what the held-out classifier answers, in the order of X's rows."""
    found = {}

    def record(model, rows, _):
        found.update(zip(rows[:, 0], getattr(model, method)(rows), strict=True))
        return 0.0

    selector.set_params(scoring=record).fit(X, y, **options)
    return np.array([found[key] for key in X[:, 0]])


@pytest.mark.parametrize("classes", [2, 4])
def test_left_out_predictions_are_those_of_refits(backend, classes):
    X, y = noisy_table(60, classes)
    # At so small a C every row is a support vector, so the span is exact.
    refits = cross_val_predict(HullClassifier(KERNEL, 0.3, solver=TIGHT), X, y, cv=LeaveOneOut())
    assert np.array_equal(recorded(one_candidate(0.3, device=backend), "predict", X, y), refits)


def test_left_out_scores_are_close_to_those_of_refits():
    X, y = noisy_table(120)
    model = HullClassifier(KERNEL, 2, solver=TIGHT)
    refits = cross_val_predict(model, X, y, cv=LeaveOneOut(), method="decision_function")
    errors = abs(recorded(one_candidate(), "decision_function", X, y) - refits)
    assert errors.mean() < 0.02 < 0.1 < abs(model.fit(X, y).decision_function(X) - refits).mean()


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_leaving_a_row_out_does_not_leak_its_label(class_weight):
    X, y = noisy_table(600, shares=[0.9])
    options = {"scoring": "roc_auc", "class_weight": class_weight}
    cautious = KernelSelector([KERNEL], [1e-4], **options).fit(X[:300], y[:300])
    auc = roc_auc_score(y[300:], cautious.decision_function(X[300:]))
    assert cautious.best_score_ == pytest.approx(auc, abs=0.1)
    # So narrow a kernel gives every new row the same score.
    assert KernelSelector([Gaussian(1e4)], [16], **options).fit(X, y).best_score_ <= 0.5


@pytest.mark.filterwarnings("ignore:the chosen model never")
@pytest.mark.parametrize(
    "model",
    [
        HullClassifier(Gaussian(0.5), 64, probability=True),
        KernelSelector([Gaussian(0.5)], [64], probability=True),
        KernelSelector(probability=True),
        KernelSelector(scoring="roc_auc", class_weight="balanced", probability=True),
    ],
    ids=["classifier", "one candidate", "default", "by AUC"],
)
def test_a_rare_class_in_noise_is_not_found(model):
    """The span gives 0.85 here. By chance the AUC has a standard deviation of 0.05."""
    random = np.random.default_rng(0)
    X, y = random.normal(size=(2000, 5)), np.arange(2000) % 50 == 0
    assert roc_auc_score(y, clone(model).fit(X, y).held_out_proba_[:, 1]) < 0.65


def test_nor_is_one_among_several_for_a_metric_that_minds_it():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1500, 5)), random.choice(3, 1500, p=[0.6, 0.38, 0.02])
    selector = KernelSelector([Gaussian(0.5)], [64], scoring="roc_auc_ovr", probability=True)
    assert selector.fit(X, y).best_score_ < 0.56


@pytest.mark.filterwarnings("ignore:the chosen model never")
@pytest.mark.parametrize("scoring", [None, "roc_auc", "f1", "neg_log_loss"])
@pytest.mark.parametrize("rare", [2, 3, 7])
def test_a_rare_class_may_have_fewer_rows_than_there_are_folds(rare, scoring):
    X, y = np.random.default_rng(rare).normal(size=(150, 3)), np.arange(150) < rare
    X[y] += 6
    selector = KernelSelector(scoring=scoring, probability=True).fit(X, y * 1)
    assert np.array_equal(selector.predict(X), y)
    assert roc_auc_score(y, selector.held_out_proba_[:, 1]) == 1


@pytest.mark.parametrize(
    ("scoring", "classes"),
    [
        ("roc_auc", 2),
        ("average_precision", 2),
        ("neg_brier_score", 2),
        (make_scorer(fbeta_score, beta=2), 2),
        ("f1_macro", 3),
        ("balanced_accuracy", 3),
        ("neg_log_loss", 3),
        ("roc_auc_ovr", 3),
        ("top_k_accuracy", 3),
    ],
    ids=str,
)
def test_best_score_foretells_the_test_score(scoring, classes):
    X, y = noisy_table(3000, classes)
    selector = KernelSelector(scoring=scoring, probability=True).fit(X[:600], y[:600])
    tested = get_scorer(scoring)(selector, X[600:], y[600:])
    assert selector.best_score_ == pytest.approx(tested, abs=0.06)
    results = selector.results_
    assert selector.best_score_ == np.nanmax(results["score"]) == -np.nanmin(results["criterion"])
    assert results["params"][np.nanargmin(results["rank"])] == selector.best_params_


class Answering(ClassifierMixin, BaseEstimator):
    """Its X is the rows' probabilities, and then their predicted classes."""

    def __init__(self, classes_):
        self.classes_ = classes_

    def predict(self, X):
        return X[:, -1].astype(int)

    def predict_proba(self, X):
        return X[:, :-1]

    def decision_function(self, X):
        return X[:, 1]


@pytest.mark.parametrize(
    "name", ["balanced_accuracy", "f1", "f1_macro", "neg_log_loss", "roc_auc", "average_precision"]
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_named_metrics_are_scikit_learns(name):
    compared = 0
    for seed in range(24):
        random, k = np.random.default_rng(seed), 2 + seed % 3
        # Scores tie, and some classes are never predicted, or never true.
        y, said = (random.integers(k - (seed % own == 0), size=25) for own in (5, 4))
        chances = random.integers(1, 4, (25, k)) / 1.0
        X = np.c_[chances / chances.sum(1, keepdims=True), said]
        weights = random.uniform(0.1, 9, 25) if seed % 2 else None
        model = Answering(np.arange(k))
        try:
            expected = get_scorer(name)(model, X, y, sample_weight=weights)
        except ValueError:
            continue
        if np.ptp(y) > 0 and (metric := named_metric(name, model.classes_)):
            answers = SimpleNamespace(codes=said, probabilities=X[:, :-1], decisions=X[:, 1])
            truth = Truth(np.arange(25), y, np.ones(25) if weights is None else weights)
            assert metric(answers, truth) == pytest.approx(expected), seed
            compared += 1
    assert compared >= 3


@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("name", ["f1_macro", "neg_log_loss", "roc_auc_ovr"])
def test_a_name_and_its_scorer_rank_alike_from_stored_matrices_or_models(name, cv, set_constants):
    X, y = noisy_table(200, 4)
    options = {
        "kernels": [Gaussian(0.05), Gaussian(0.4)],
        "Cs": [0.5, 4],
        "search": "grid",
        "cv": cv,
    }
    named = KernelSelector(scoring=name, **options).fit(X, y)
    set_constants(VALUES_PER_BLOCK=1000)  # too few to keep the scores of all pairs
    called = KernelSelector(scoring=get_scorer(name), **options).fit(X, y)
    np.testing.assert_allclose(named.results_["score"], called.results_["score"], atol=1e-6)


def test_accuracy_ranks_if_it_is_named():
    selector = KernelSelector(scoring="accuracy").fit(*noisy_table(200))
    results = selector.results_
    assert selector.best_score_ == np.nanmax(results["score"])
    assert np.array_equal(results["score"], 1 - results["criterion"], equal_nan=True)


def test_by_default_the_log_loss_of_refits_ranks_and_accuracy_is_the_score():
    (X, y), cv = noisy_table(200), KFold(4)
    options = {"search": "grid", "cv": cv, "solver": TIGHT, "probability": True}
    selector = KernelSelector([Gaussian(0.02), Gaussian(0.2)], [0.1, 3], **options).fit(X, y)
    results = pd.DataFrame(selector.results_)
    for params, criterion, score in zip(
        results.params, results.criterion, results.score, strict=True
    ):
        model = HullClassifier(**params, solver=TIGHT)
        scores = cross_val_predict(model, X, y, cv=cv, method="decision_function")[:, None]
        # Platt's smoothed targets, as weights on both labels.
        shares = 1 / 202 + y * 200 / 202
        both, labels, weights = (
            np.r_[scores, scores],
            np.repeat([1, 0], 200),
            np.r_[shares, 1 - shares],
        )
        platt = LogisticRegression(C=1e9, tol=1e-10).fit(both, labels, weights)
        expected = log_loss(labels, platt.predict_proba(both), sample_weight=weights)
        assert criterion == pytest.approx(expected, abs=5e-4)
        assert score == pytest.approx(platt.score(scores, y), abs=0.011)
    best = results.loc[results.criterion.idxmin()]
    assert (selector.best_params_, selector.best_score_) == (best.params, best.score)


def test_a_scorer_sees_the_users_labels_and_rows():
    X, y = noisy_table(200)
    names = np.array(["sick", "well"])[y]
    by_name = make_scorer(fbeta_score, beta=2, pos_label="sick")
    by_code = make_scorer(fbeta_score, beta=2, pos_label=0)
    scores = [
        KernelSelector(scoring=s).fit(X, t).best_score_ for s, t in [(by_name, names), (by_code, y)]
    ]
    assert scores[0] == scores[1]
    mean = KernelSelector(scoring=lambda model, rows, _: rows[:, 0].mean()).fit(X + 50, y)
    assert mean.best_score_ == pytest.approx(X[:, 0].mean() + 50)


def test_a_scorer_sees_a_frame_as_one_and_also_serves_score():
    X, y = noisy_table(100)
    frame = pd.DataFrame(X, index=np.arange(100)[::-1]).add_prefix("c")

    def by_amount(model, rows, labels):
        return np.average(model.predict(rows) == labels, weights=rows["c0"].abs())

    selector = one_candidate(scoring=by_amount, cv=3).fit(frame, y)
    model = HullClassifier(KERNEL, 2, solver=TIGHT)
    expected = cross_val_score(model, frame, y, cv=3, scoring=by_amount).mean()
    assert selector.best_score_ == pytest.approx(expected)
    assert selector.score(frame, y) == by_amount(model.fit(frame, y), frame, y)


def test_small_folds_and_small_groups():
    X, y = noisy_table(1500)
    split = [(np.arange(1490), np.arange(1490, 1500))]
    results = KernelSelector(cv=split, scoring="roc_auc", refit=False).fit(X, y).results_
    assert set(results["n_rows"]) == {0, 1500}
    groups = pd.DataFrame({"source": list("abcdefgh")})
    assert (
        KernelSelector()
        .fit(np.arange(8)[:, None] // 4, np.arange(8) // 4, groups=groups)
        .best_score_
        == 1
    )


def test_scorers_on_threads_leave_the_warning_filters_alone():
    filters = list(warnings.filters)
    KernelSelector(scoring="f1", n_jobs=4, search="grid").fit(*noisy_table(60))
    assert warnings.filters == filters


def test_a_scorer_may_use_autograd():
    def slope(model, rows, _):
        scores = torch.tensor(model.decision_function(rows), requires_grad=True)
        scores.mean().backward()
        return scores.grad.sum().item()

    assert one_candidate(scoring=slope).fit(*noisy_table(60)).best_score_ == pytest.approx(1)


def test_weights_reach_a_scorer_whether_or_not_it_takes_them():
    X, y = noisy_table(150)
    weights = 1 + np.arange(150) % 3

    def unweighted(model, rows, labels):
        return np.mean(model.predict(rows) == labels)

    scorings = [None, get_scorer("accuracy"), unweighted]
    scores = [one_candidate(scoring=s).fit(X, y, weights).best_score_ for s in scorings]
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-9)


@pytest.mark.parametrize("scoring", [None, "f1_macro", "matthews_corrcoef"])
@pytest.mark.parametrize(
    "cv",
    [
        3,
        KFold(4),
        TimeSeriesSplit(3),
        ShuffleSplit(2, test_size=0.3, random_state=0),
        GroupKFold(3),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_folds_score_as_cross_val_score(cv, scoring):
    X, y = noisy_table(120, classes=3)
    y[-2:] = 3  # a class that some folds do not train on
    groups = {"groups": np.arange(120) // 7} if isinstance(cv, GroupKFold) else {}
    model = HullClassifier(KERNEL, 2, solver=TIGHT)
    expected = cross_val_score(model, X, y, cv=cv, scoring=scoring, **groups).mean()
    selector = one_candidate(cv=cv, scoring=scoring).fit(X, y, **groups)
    assert selector.best_score_ == pytest.approx(expected, abs=1e-9)


def test_out_of_fold_scores_are_those_of_refits(backend):
    X, y = noisy_table(50, classes=3)
    weights, cv = np.arange(50) % 4, KFold(3)
    model, kept = HullClassifier(KERNEL, 2, solver=TIGHT), weights > 0
    options = {"method": "decision_function", "params": {"sample_weight": weights}}
    expected = cross_val_predict(model, X, y, cv=cv, **options)
    found = {}

    def record(model, rows, labels, sample_weight=None):
        found.update(zip(rows[:, 0], model.decision_function(rows), strict=True))
        return 0.0

    one_candidate(cv=cv, scoring=record, device=backend).fit(X, y, weights)
    assert np.array([found[key] for key in X[kept, 0]]) == pytest.approx(expected[kept], abs=1e-6)


def test_every_candidate_of_a_search_has_its_cross_validated_score():
    X, y = noisy_table(150)
    kernels, options = [Gaussian(g) for g in (0.01, 0.1, 1)], {"cv": 3, "scoring": "roc_auc"}
    results = (
        KernelSelector(kernels, [1, 30], search="grid", solver=TIGHT, **options).fit(X, y).results_
    )
    models = [HullClassifier(**params, solver=TIGHT) for params in results["params"]]
    assert results["score"] == pytest.approx(
        [cross_val_score(m, X, y, **options).mean() for m in models]
    )


def test_splits_may_be_listed_and_repeat_rows_and_the_kernel_be_precomputed():
    X, y = noisy_table(90)
    splits = [(np.r_[0:60, 0:20], np.arange(60, 90))]
    expected = cross_val_score(
        HullClassifier(KERNEL, 2, solver=TIGHT), X, y, cv=splits, scoring="roc_auc"
    )
    selector = KernelSelector(
        [Precomputed()], [2], cv=iter(splits), scoring="roc_auc", solver=TIGHT
    )
    assert selector.fit(rbf_kernel(X, gamma=0.1), y).best_score_ == pytest.approx(expected[0])


def test_a_metric_that_no_single_fold_defines_is_pooled():
    X, y = noisy_table(80)
    groups, cv = 2 * (np.arange(80) % 5) + y, LeaveOneGroupOut()
    model = HullClassifier(KERNEL, 2, solver=TIGHT)
    scores = np.empty(80)
    for train, test in cv.split(X, y, groups):  # each fold's scores are measured from their mean
        found = model.fit(X[train], y[train]).decision_function(X)
        scores[test] = found[test] - found.mean()
    selector = one_candidate(cv=cv, scoring="roc_auc").fit(X, y, groups=groups)
    assert selector.best_score_ == pytest.approx(roc_auc_score(y, scores))


@pytest.mark.parametrize("group", [-1, 6])
def test_learned_scales_are_pooled_whichever_half_has_the_fold_of_one_class(group):
    X, y = noisy_table(400)
    groups = np.where((y == 0) & (np.arange(400) < 30), group, np.arange(400) % 6)
    found = KernelSelector(cv=LeaveOneGroupOut(), scoring="roc_auc").fit(X, y, groups=groups)
    is_learned = np.char.endswith(found.results_["scales"], "learned")
    best = np.nanmax(found.results_["score"][is_learned])
    assert best == pytest.approx(KernelSelector(scoring="roc_auc").fit(X, y).best_score_, abs=0.03)


def test_a_named_metric_that_takes_no_weights_counts_copies():
    X, y = noisy_table(90, 3)
    X, y = np.r_[X, X[:9]], np.r_[y, y[:9]]
    selector = one_candidate(scoring="roc_auc_ovo", probability=True).fit(X, y)
    expected = roc_auc_score(y, selector.held_out_proba_, multi_class="ovo")
    assert selector.best_score_ == pytest.approx(expected)


@pytest.mark.parametrize("cv", [None, 4, GroupKFold(5)], ids=str)
@pytest.mark.filterwarnings("error")
def test_groups_keep_near_copies_together(cv):
    X, y = noisy_table(2400)
    groups = np.tile(np.arange(400), 4)
    copies = X[groups] + np.random.default_rng(0).normal(0, 0.01, (1600, X.shape[1]))
    names = np.char.add("patient ", groups.astype(str))
    selector = KernelSelector(cv=cv).fit(copies, y[groups], groups=names)
    tested = selector.score(X[400:], y[400:])
    assert tested > KernelSelector().fit(X[:400], y[:400]).score(X[400:], y[400:]) - 0.02
    assert selector.best_score_ == pytest.approx(tested, abs=0.05)


def test_groups_are_routed_through_a_pipeline():
    X, y = noisy_table(120)
    groups, selector = np.arange(120) // 4, KernelSelector(cv=GroupKFold(3))
    expected = clone(selector).fit(StandardScaler().fit_transform(X), y, groups=groups).best_score_
    pipeline = make_pipeline(StandardScaler(), selector)
    assert clone(pipeline).fit(X, y, kernelselector__groups=groups)[-1].best_score_ == expected
    with sklearn.config_context(enable_metadata_routing=True):
        assert clone(pipeline).fit(X, y, groups=groups)[-1].best_score_ == expected
        nested = cross_val_score(pipeline, X, y, cv=GroupKFold(2), params={"groups": groups})
    assert np.isfinite(nested).all()


def test_folds_keep_to_the_budget_on_subsets():
    X, y = make_moons(1500, noise=0.25, random_state=0)
    selector = KernelSelector(cv=3, solver=Exact(memory=2 * 4 * 700**2)).fit(X, y)
    assert 500 < selector.results_["n_rows"].max() <= 700
    assert selector.best_score_ == pytest.approx(selector.score(X, y), abs=0.03)


def test_subsets_keep_the_rows_of_a_rare_class_for_its_metric(set_constants):
    set_constants(RARE_SHARE=0)  # so that a scorer sees a whole subset
    X, y = make_classification(12_000, 6, weights=[0.996], flip_y=0, class_sep=0.8, random_state=0)
    counts = []

    def auc(model, rows, labels, sample_weight=None):
        counts.append(labels.sum())
        assert np.average(labels, weights=sample_weight) == pytest.approx(y.mean())
        return roc_auc_score(labels, model.decision_function(rows))

    KernelSelector(scoring=auc, max_support=1000, refit=False).fit(X, y)
    assert min(counts) == y.sum()


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"scoring": "auc"}, {}, "'auc' is not a valid scoring value"),
        ({"scoring": ["f1", "roc_auc"]}, {}, "scoring must be one metric"),
        ({"scoring": "roc_auc"}, {}, "multi_class must be"),
        ({"scoring": lambda *_: math.nan}, {}, "scoring gives NaN"),
        ({"scoring": lambda model, X, y: model.score(X + 1, y)}, {}, "the very X"),
        ({"criterion": "radius_margin", "scoring": "f1_macro"}, {}, "takes no scoring or cv"),
        ({"criterion": "radius_margin", "cv": 3}, {}, "takes no scoring or cv"),
        ({"cv": GroupKFold(3)}, {}, "'groups' parameter should not be None"),
        ({"cv": [(np.arange(2, 60), [0, 1])], "scoring": "neg_log_loss"}, {}, "tests the classes"),
        ({"cv": []}, {}, "cv gave no split"),
        ({"cv": [([0], [1, 2])]}, {}, "training rows are all of one class"),
        ({}, {"groups": np.zeros(60)}, "at least two different values"),
        ({}, {"groups": ["a", "b", None] * 20}, "row 2 of groups is missing"),
        ({}, {"groups": np.arange(59)}, "inconsistent numbers of samples"),
        ({"probability": "sigmoid"}, {}, "probability must be True or False"),
    ],
)
def test_refusals(options, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KernelSelector(**options).fit(*noisy_table(60, classes=3), **arguments)
