"""Sparse features give the results of dense ones, and are never made dense."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import vcfast
from tests.helpers import every_kernel
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector, Laplacian, Precomputed


def words(rows=120, columns=60, classes=3, dtype=np.float64):
    random = np.random.default_rng(0)
    y = np.arange(rows) % classes
    x = random.normal(size=(rows, columns)) * (random.random((rows, columns)) < 0.1)
    x[np.arange(rows), y] += 1
    x[5], x[7] = 0, x[7 - classes]
    return x.astype(dtype), y


@every_kernel
@pytest.mark.parametrize("memory", [2**31, 2**16], ids=["stored", "unstored"])
def test_as_dense(backend, kernel, memory):
    x, y = words(150)
    options = {"solver": Exact(1e-10, memory=memory), "device": backend}
    dense, ours = (HullClassifier(kernel, **options).fit(X, y) for X in (x, sparse.csr_array(x)))
    expected = dense.decision_function(x)
    for model in (ours, dense):
        for X in (x, sparse.csc_matrix(x)):
            assert model.decision_function(X) == pytest.approx(expected, abs=1e-8)
    assert np.array_equal(ours.support_vectors_, x[ours.support_])


def test_the_selector_chooses_as_on_dense_rows():
    x, y = words(300)
    x[:, 10] += 1e6  # a full column far from the origin
    dense, ours = (KernelSelector().fit(X, y) for X in (x, sparse.coo_array(x)))
    assert ours.best_params_["kernel"].gamma == pytest.approx(dense.best_params_["kernel"].gamma)
    assert ours.best_params_["C"] == dense.best_params_["C"]
    assert np.array_equal(ours.predict(x), dense.predict(x))


@pytest.mark.parametrize("family", [Gaussian, Laplacian])
def test_near_rows_far_from_the_origin(family):
    x, y = words(dtype=np.float32)
    x[:, 20:23] = 1e5
    exact = HullClassifier(family(0.2), solver=Exact(1e-8))
    expected = exact.fit(x.astype(float), y).decision_function(x.astype(float))
    X = sparse.csr_array(x)
    assert exact.fit(X, y).decision_function(X) == pytest.approx(expected, abs=1e-4)


def test_unsorted_and_repeated_columns_are_read_and_left_alone():
    x, y = words()
    tidy = sparse.csr_array(x)
    order = np.concatenate(
        [np.r_[a:b, a:b][::-1] for a, b in zip(tidy.indptr, tidy.indptr[1:], strict=False)]
    )
    messy = sparse.csr_array((tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), x.shape)
    indices = messy.indices.copy()
    found, expected = (HullClassifier().fit(X, y).decision_function(X) for X in (messy, tidy))
    assert found == pytest.approx(expected, abs=1e-9)
    assert np.array_equal(messy.indices, indices)


@pytest.mark.parametrize("estimator", [HullClassifier(), KernelSelector()], ids=repr)
def test_millions_of_columns(estimator):
    x, y = words(3000, classes=2)
    narrow = sparse.csr_array(x)
    X = sparse.csr_array((narrow.data, narrow.indices * 100_000, narrow.indptr), (len(x), 10**7))
    stored = pickle.dumps(estimator.fit(X, y))
    assert len(stored) < 10**6
    assert b"scipy" not in stored
    assert pickle.loads(stored).score(X, y) > 0.9


def test_what_must_be_made_dense_is_refused_if_it_is_too_large():
    with pytest.raises(MemoryError, match=r"x is made dense here, and would take 7450\.6 GiB"):
        vcfast.enclosing_ball(sparse.csr_array((1000, 10**9)))


def test_a_sparse_gram_matrix():
    x, y = words()
    gram = x @ x.T
    model = HullClassifier(Precomputed())
    expected = model.fit(gram, y).decision_function(gram)
    X = sparse.csr_array(gram)
    assert np.array_equal(model.fit(X, y).decision_function(X), expected)


def test_a_linear_model_ignores_a_large_value_in_a_column_without_weight():
    x, y = words(dtype=np.float32)
    x[:, 30] = 0
    model = HullClassifier(vcfast.Linear()).fit(sparse.csr_array(x), y)
    expected = model.decision_function(x)
    x[:, 30] = 1e4
    assert model.decision_function(x) == pytest.approx(expected, abs=1e-4)
