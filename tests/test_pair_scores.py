"""The scores of the pairs of classes, against sums that are written out pair by pair."""

import pickle
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.special import log_softmax, logsumexp

from tests import reference
from tests.helpers import noisy_table
from vcfast import Gaussian, HullClassifier, Linear, Precomputed
from vcfast._sklearn.data.validation import prepare
from vcfast._sklearn.model import pairs
from vcfast._sklearn.model.calibration import Calibration
from vcfast._sklearn.model.model import Model
from vcfast._sklearn.model.predictor import pair_scores


def in_solver_order(classes):
    return [(a, b) for b in range(classes) for a in range(b)]


def written_out(values, codes, multipliers, offsets):
    """Returns [rows, pairs]."""
    weights = [
        multipliers[b] * (codes == a) - multipliers[a] * (codes == b)
        for a, b in in_solver_order(len(multipliers))
    ]
    return values.astype(float) @ np.array(weights).T + offsets


def as_table(scores, classes):
    """Returns [row, a, b]."""
    table = np.zeros((len(scores), classes, classes))
    for column, (a, b) in zip(scores.T, in_solver_order(classes), strict=True):
        table[:, a, b], table[:, b, a] = column, -column
    return table


@pytest.mark.parametrize("rows", [1, 2, 61, 127])
@pytest.mark.parametrize("sizes", [[1, 1], [64, 0, 150, 13], [5] * 7, [0, 0, 0]], ids=str)
def test_pair_scores_are_the_sums(backend, dtype, rows, sizes):
    k, codes = len(sizes), np.arange(len(sizes)).repeat(sizes)
    values = torch.randn(rows, len(codes), dtype=dtype)
    multipliers = torch.randn(k, len(codes)).double() * (torch.rand(k, len(codes)) < 0.5)
    offsets = torch.randn(k * (k - 1) // 2).double()
    expected = written_out(values.numpy(), codes, multipliers.numpy(), offsets.numpy())
    arguments = values, torch.tensor([0, *sizes]).cumsum(0), multipliers, offsets
    found = pair_scores(*(part.to(backend) for part in arguments))
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-12)


@pytest.mark.parametrize("kernel", [Gaussian(0.3), Linear(), Precomputed()], ids=str)
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("classes", [2, 6])
def test_a_class_may_have_no_support_vectors(backend, kernel, store, classes):
    X, y = noisy_table(60, classes)
    rows = torch.tensor(X)
    values = -(torch.cdist(rows, rows).numpy() ** 2) / 2
    if kernel != Linear():
        values = reference.gram(Gaussian(0.3), rows, rows).numpy() - (kernel != Precomputed())
    given = values if kernel == Precomputed() else store(X)
    data = prepare(HullClassifier(kernel, device=backend), given, y, None)
    random = np.random.default_rng(0)
    multipliers = random.random((classes, 60))
    multipliers /= np.array([np.bincount(data.codes, row)[data.codes] for row in multipliers])
    multipliers[data.codes, np.arange(60)] = multipliers[1] = multipliers[:, data.codes == 1] = 0
    offsets = random.normal(size=classes * (classes - 1) // 2)
    model, positions = Model.of(data, kernel, multipliers, offsets), np.arange(60)

    expected = written_out(values[data.index][:, data.index], data.codes, multipliers, offsets)
    found = np.vstack([scores for _, scores in model.scores_of(data, positions)])
    np.testing.assert_allclose(found, expected, atol=1e-10)
    margins = as_table(expected, classes)[positions, data.codes].T
    np.testing.assert_allclose(model.margins(data, positions), margins, atol=1e-10)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("classes", [2, 3, 6])
def test_what_follows_from_the_scores(classes, order):
    random, rows = np.random.default_rng(0), np.arange(20)
    scores = np.array(random.normal(size=(20, classes * (classes - 1) // 2)), order=order)
    scores.flags.writeable = False
    table = as_table(scores, classes)

    total = table.sum(2)
    votes = (table > 0).sum(2) + total / (3 * (abs(total) + 1))
    np.testing.assert_allclose(pairs.decisions(scores), votes if classes > 2 else table[:, 1, 0])

    biases = random.normal(size=classes)
    expected = log_softmax(-logsumexp(-(1.5 * table + biases[:, None] - biases), 2), 1)
    np.testing.assert_allclose(Calibration(1.5, biases).log_probabilities(scores), expected)

    codes, margins = random.integers(classes, size=20), random.normal(size=(classes, 20))
    margins[codes, rows] = 0
    table[rows, codes], table[rows, :, codes] = margins.T, -margins.T
    assert np.array_equal(as_table(pairs.with_margins(scores, codes, margins), classes), table)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("max_basis", [None, "auto"], ids=["dual", "primal"])
def test_public_arrays_and_pickles_keep_svcs_order(small_is_large, classes, store, max_basis):
    X, y = noisy_table(600, classes)
    model = HullClassifier("linear", max_basis=max_basis).fit(store(X), y)
    assert (len(model.support_) == 0) == (max_basis == "auto")
    for index, (a, b) in enumerate(combinations(range(classes), 2)):
        rows, sign = np.isin(y, (a, b)), 1 if classes == 2 else -1
        alone = HullClassifier("linear", max_basis=None).fit(X[rows], y[rows])
        assert model.coef_[index] == pytest.approx(sign * alone.coef_[0], abs=0.01)
        assert model.intercept_[index] == pytest.approx(sign * alone.intercept_[0], abs=0.01)

    stored = model.__getstate__()["_model"]["expansion"]
    assert np.array_equal(stored["offsets"], model.offsets_)
    if max_basis == "auto" and store is np.asarray:
        assert np.array_equal(stored["normals"], model.coef_)
    loaded = pickle.loads(pickle.dumps(model))
    assert np.array_equal(loaded.decision_function(store(X)), model.decision_function(store(X)))
