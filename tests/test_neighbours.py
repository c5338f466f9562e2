"""Order statistics of distances, against a sort."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

from vcfast import HullClassifier
from vcfast._sklearn.data.neighbours import least_of
from vcfast._sklearn.data.validation import prepare
from vcfast._sklearn.model.families import FAMILIES, distance_quantiles

pytestmark = pytest.mark.heavy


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
