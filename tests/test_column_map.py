import pickle
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from tests.helpers import noisy_table
from vcfast import ColumnMap, Exact, HullClassifier

PLACES = np.linspace(-4, 4, 33)
RANKED = ColumnMap(np.arange(1, 7), np.tile([PLACES, np.tanh(PLACES)], (6, 1, 1)))


def test_transform_by_hand():
    assert ColumnMap([2, 0.5]).transform([[1, 4], [3, -2]]).tolist() == [[2, 2], [6, -1]]
    knots = np.array([[np.arange(33), np.arange(33) ** 2]])
    assert ColumnMap([10], knots).transform([[-5], [2.5], [99]]).tolist() == [[0], [65], [10240]]


def test_it_is_a_frozen_value():
    scales = np.array([1.0, 2.0])
    columns = ColumnMap(scales, names=["a", "b"])
    scales[0] = 5
    assert columns == ColumnMap([1, 2], names=("a", "b")) != ColumnMap([1, 3], names=("a", "b"))
    for original in (columns, RANKED):
        for copy in (
            pickle.loads(pickle.dumps(original)),
            clone(HullClassifier(columns=original)).columns,
        ):
            assert (copy, hash(copy)) == (original, hash(original))
            with pytest.raises(ValueError, match="read-only"):
                copy.scales[0] = 0
    with pytest.raises(FrozenInstanceError):
        columns.scales = scales


def test_it_prints_every_column():
    lines = str(ColumnMap([0.5, 1200], names=["age", "income"])).splitlines()
    assert [line.split() for line in lines[1:]] == [
        ["column", "scale"],
        ["age", "0.5"],
        ["income", "1.2e+03"],
    ]
    assert len(str(ColumnMap(np.ones(1000))).splitlines()) == 2 + 1000
    assert repr(RANKED) == "ColumnMap(6 columns, ranked and scaled)"


@given(
    st.sampled_from(["rbf", "laplacian", "linear", "poly"]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_a_classifier_with_a_map_is_one_on_the_mapped_rows(
    kernel, has_ranks, is_sparse, probability
):
    X, y = noisy_table(80, classes=3)
    X = sparse.csr_array(X * (X > 0.5)) if is_sparse else X
    columns = RANKED if has_ranks else ColumnMap(RANKED.scales / 4)
    plain = HullClassifier(kernel, solver=Exact(1e-10), probability=probability)
    mapped = clone(plain).set_params(columns=columns).fit(X, y)
    expected = plain.fit(columns.transform(X), y).decision_function(columns.transform(X))
    assert mapped.decision_function(X) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("rows", [100, 500], ids=["dual", "weight vector"])
def test_linear_coefficients_are_in_the_users_units(small_is_large, rows):
    X, y = noisy_table(rows)
    model = HullClassifier("linear", columns=ColumnMap(np.arange(1, 7) / 4)).fit(X + 9, y)
    assert X @ model.coef_[0] + model.intercept_[0] == pytest.approx(model.decision_function(X))
    assert not hasattr(HullClassifier("linear", columns=RANKED).fit(X, y), "coef_")


def test_other_columns_are_refused():
    X, y = noisy_table(30)
    frame = pd.DataFrame(X, columns=[*"abcdef"])
    columns = ColumnMap(np.ones(6), names=frame.columns)
    for use in (columns.transform, lambda X: HullClassifier(columns=columns).fit(X, y)):
        with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
            use(frame.rename(columns={"b": "z"}))
        with pytest.raises(ValueError, match="X has 5 columns, but the ColumnMap has 6"):
            use(X[:, :5])
    assert np.array_equal(columns.transform(pd.DataFrame(X)), X)  # numbers are no names
    assert np.array_equal(columns.transform(frame[[*"acbdef"]]), X)
    with pytest.raises(ValueError, match="precomputed kernel has no columns"):
        HullClassifier("precomputed", columns=columns).fit(np.eye(6), y[:6])
    with pytest.raises(TypeError, match="columns must be a ColumnMap"):
        HullClassifier(columns=[1] * 6).fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan],), "scales contains NaN"),
        (([[1, 2]],), "scales must be 1-D"),
        (([1], np.zeros((2, 2, 33))), "knots must have shape"),
        (([1], [[-PLACES, PLACES]]), "rising order"),
        (([1], None, ["a", "b"]), "2 names for 1 scales"),
    ],
)
def test_bad_maps(arguments, message):
    with pytest.raises(ValueError, match=message):
        ColumnMap(*arguments)


@pytest.mark.parametrize("count", [2, 3, 100])
def test_any_number_of_knots(count):
    random = np.random.default_rng(0)
    knots, X = np.sort(random.normal(size=(2, 2, count))), random.normal(size=(50, 2))
    expected = np.stack([np.interp(X[:, j], *knots[j]) for j in range(2)], 1)
    np.testing.assert_allclose(ColumnMap([1, 1], knots).transform(X), expected, atol=1e-12)
