"""What the estimators offer gives the same answers on the CUDA back end as on the CPU."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

from tests.helpers import noisy_table
from vcfast import Exact, HullClassifier, KernelSelector

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.parametrize("backend", ["emulated", "cuda"], indirect=True),
    pytest.mark.filterwarnings("ignore:the best"),
]
PRECISE = {"solver": Exact(1e-9), "probability": True}


def on_both(model, backend, *data, **options):
    return [clone(model).set_params(device=on).fit(*data, **options) for on in (backend, "cpu")]


def assert_same_answers(ours, theirs, X):
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    np.testing.assert_allclose(ours.held_out_proba_, theirs.held_out_proba_, atol=1e-3)
    for by_class in (False, True):
        sets = [model.predict_set(X, 0.8, by_class=by_class) for model in (ours, theirs)]
        assert np.mean(sets[0] == sets[1]) > 0.98  # a training row may lie on the threshold


def test_a_table(backend):
    visits = pd.read_csv(Path(__file__).parents[1] / "examples" / "visits.csv")[:120]
    X = visits.drop(columns=["patient", "outcome"])
    ours, theirs = on_both(KernelSelector(Cs=[1], **PRECISE), backend, X, visits.outcome)
    assert_same_answers(ours, theirs, X)
    np.testing.assert_allclose(ours.explain(X[:3]).values, theirs.explain(X[:3]).values, atol=1e-3)


@pytest.mark.parametrize(
    ("classes", "shares", "options"),
    [(2, None, {}), (3, None, {}), (2, [0.99], {}), (3, None, {"max_basis": 30})],
    ids=["two", "three", "rare", "basis"],
)
def test_probabilities_and_pickles(backend, classes, shares, options, monkeypatch):
    X, y = noisy_table(120, classes, shares)
    ours, theirs = on_both(HullClassifier(**PRECISE, **options), backend, X, y)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert_same_answers(pickle.loads(pickle.dumps(ours)), theirs, X)  # held out without the card
    assert_same_answers(ours, theirs, X)


@pytest.mark.parametrize("kind", ["cv", "groups"])
def test_every_argument_may_be_on_the_card(backend, kind):
    X, y = noisy_table(60)
    model, groups = KernelSelector("linear", **PRECISE), np.arange(60) // 4
    splits = [(np.flatnonzero(groups % 2 != at), np.flatnonzero(groups % 2 == at)) for at in (0, 1)]

    def fitted(device, held):
        cv = [(held(train), held(test)) for train, test in splits] if kind == "cv" else None
        options = {"groups": held(groups)} if kind == "groups" else {}
        own = clone(model).set_params(device=device, cv=cv)
        return own.fit(held(X), held(y), held(1.0 + groups % 3), **options)

    ours = fitted(backend, lambda array: torch.tensor(array, device=backend))
    assert_same_answers(ours, fitted("cpu", np.asarray), X)
    assert (ours.predict(torch.tensor(X, device=backend)) == ours.predict(X)).all()


def test_a_fit_on_a_basis_needs_the_hosts_memory_too(backend, set_constants):
    set_constants(free_bytes=lambda: 2**20)
    with pytest.raises(MemoryError, match="this machine or container"):
        HullClassifier(max_basis=30, device=backend).fit(*noisy_table(100))
