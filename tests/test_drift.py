"""A batch that no longer looks like the fit's gets one warning, and no other batch does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vcfast import Gaussian, HullClassifier, KernelSelector

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings("error:.*(unlike in the fit|another unit)"),
]


def patients(rows, seed):
    random = np.random.default_rng(seed)
    columns = {
        "fever": random.normal(37.5, 1, rows),
        "income": random.lognormal(10, 2, rows),
        "change": random.normal(size=rows),
        "claims": random.exponential(500, rows) * (random.random(rows) < 0.4),
        "rare": random.random(rows) < 0.01,
        "tails": random.standard_cauchy(rows),
        "ward": random.choice([*"abcd"], rows),
        "smokes": random.choice(["yes", "no"], rows),
        "area": [f"Z{number}" for number in random.integers(200, size=rows)],
        "seldom": np.where(random.random(rows) < 0.02, random.normal(size=rows), np.nan),
        "when": pd.to_datetime(random.integers(3e7, size=rows), unit="s"),
    }
    return pd.DataFrame(columns), columns["change"] + random.normal(size=rows) > 0


def fitted(X, y):
    return KernelSelector([Gaussian(1e-9)], [1]).fit(X, y)


@pytest.mark.parametrize(
    ("column", "change", "fault"),
    [
        ("ward", lambda c: "ward " + c, "new levels"),
        ("ward", lambda c: 3, "new levels"),
        ("smokes", lambda c: c == "yes", "new levels"),
        ("area", lambda c: c + "x", "new levels"),
        ("ward", lambda c: None, "missing values"),
        ("income", lambda c: np.nan, "missing values"),
        ("when", lambda c: pd.NaT, "missing values"),
        ("income", lambda c: c * 1000, "another unit"),
        ("income", lambda c: c / 1000, "another unit"),
        ("change", lambda c: c / 1000, "another unit"),
        ("claims", lambda c: c * 1000, "another unit"),
        ("when", lambda c: c + pd.DateOffset(years=54), "another unit"),
        ("tails", lambda c: c * 1000, "another unit"),
        ("fever", lambda c: c * 1.8 + 32, "another unit"),
    ],
)
def test_a_changed_column_is_named(column, change, fault):
    model, new = pickle.loads(pickle.dumps(fitted(*patients(1000, 0)))), patients(100, 1)[0]
    new[column] = change(new[column])
    with pytest.warns(UserWarning, match=f"^column '{column}' has .*{fault}[^\n]*$") as caught:
        model.predict(new)
    assert [each.filename for each in caught] == [__file__]
    model.predict(new[:1])


def test_plain_numbers_are_checked_too():
    X, y = patients(300, 0)
    X = X[["fever", "income", "change"]]
    with pytest.warns(UserWarning, match="^each of the columns 0, 2 has values far"):
        HullClassifier().fit(X.to_numpy(), y).predict(X.to_numpy() * [1000, 1, 1000])
    with pytest.warns(UserWarning, match="^column 'income' has only missing"):
        fitted(X, y).predict(X.assign(income=np.nan))


@given(st.integers(0, 2**32 - 1), st.sampled_from([40, 200, 1000]))
@settings(max_examples=15)
def test_rows_like_the_fits_give_no_warning(seed, rows):
    model, new = fitted(*patients(rows, seed)), patients(2000, seed + 1)[0]
    new["when"] += pd.Timedelta(days=3000)
    for size in (16, 16, 30, 100, 2000):
        assert len(model.predict(new.sample(size, random_state=size))) == size
