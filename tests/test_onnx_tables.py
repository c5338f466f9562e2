"""An exported graph reads a table as `predict` does, or the export or the row is refused."""

import datetime
import decimal
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType

import vcfast.onnx
from tests.tables import DATES, ISO_DATES, NUMBERS, amounts, fit_on, frame_of, instants, served
from vcfast import HullClassifier, KernelSelector
from vcfast._sklearn.export import scores

pytestmark = pytest.mark.heavy
NO_LABEL = np.iinfo(np.int64).min
TIMES, CODES = instants(120), np.arange(120) % 3
WAITS = (TIMES - TIMES[0]).as_unit("us")
COLUMNS = {
    **{name: [*map(spell, amounts(120))] for name, spell in NUMBERS.items()},
    **{name: [*map(spell, TIMES)] for name, spell in ISO_DATES.items()},
    **{f"datetime in {unit}": TIMES.as_unit(unit) for unit in ("s", "us", "ns")},
    "zoned": TIMES.tz_localize("UTC").tz_convert("Asia/Kolkata"),
    "date objects": TIMES.date,
    "time objects": TIMES.time,
    "clocks": TIMES.strftime("%H:%M:%S"),
    "half days": TIMES.strftime("%I:%M %p"),
    "durations": WAITS,
    "written durations": WAITS.astype(str),
    "decimals": [decimal.Decimal(str(value)) for value in amounts(120)],
    "nullable": pd.array(CODES, "Int64"),
    "booleans": pd.array(CODES > 0, "boolean"),
    "words": np.array(["<18", "65+", "?", *map(str, range(18, 65))])[np.arange(120) % 50],
    "bands": pd.cut(CODES, [-1, 0, 1, 2]),
    "mixed": np.array([1, "a", 0.5], object)[CODES],
    "near 1e8": pd.Categorical(1e8 + CODES),
    "bytes": np.array([b"a", b"b", b"c"], object)[CODES],
    "fractions": pd.Categorical(CODES / 7),
}


def assert_agrees(model, X, **options):
    assert served(model, X, **options)[1][:, 1] == pytest.approx(
        model.decision_function(X), abs=1e-7
    )


@pytest.mark.parametrize("cells", COLUMNS.values(), ids=COLUMNS)
def test_the_manuals_recipe_is_right(cells):
    X = frame_of(cells)
    X["c"] = X["c"].mask(X.index == 3)
    assert_agrees(fit_on(X["c"]), X)


def as_fed(column, unit):
    return column.to_numpy(object if unit.startswith("text") else float)[:, None]


@pytest.mark.parametrize(
    ("cells", "new"),
    [
        (["Male", "Female", "New York"], [" Male", "MALE", "female ", "new york", "x", None, "NA"]),
        (["1", "02", "a", "True"], ["1.0", "01", "2", "2e0", "2.7", " 1 ", "true", "b"]),
        (pd.Categorical([1, 2, 3]), [2, 2.7, 1e30, np.nan, -2]),
        (pd.Categorical([0.1, 2, 3.5]), [0.1, float(np.float32(0.1)), 2, 2.7]),
        (["08:00", "2024-01-01 00:00:00", "Zürich"], ["8:00:00", "2024-01-01", "Zu\u0308rich"]),
        (["None", "a", "b"], ["None", None, np.nan, "a"]),
    ],
    ids=str,
)
def test_other_spellings_and_new_levels(cells, new):
    assert_agrees(fit_on(pd.Series(cells).repeat(20).array), frame_of(new), feed=as_fed)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("ISO", "2023-02-30"),
        ("ISO", "2100-02-29"),
        ("ISO", "2023-04-00"),
        ("ISO", "2023-04-01 25:00"),
        ("ISO", "2023-04-01T10:00Z"),
        ("UTC", "2023-04-01T10:00"),
        ("plain", "1,234"),
        ("dollars", "$1,23"),
        ("dollars", "€5"),
        ("words", "old"),
        ("clocks", "8:61"),
    ],
)
def test_a_cell_that_predict_refuses_gets_no_label(name, cell):
    model, X = fit_on(COLUMNS[name]), frame_of([cell, COLUMNS[name][0]])
    with pytest.raises(ValueError, match="column 'c' of X"):
        model.predict(X)
    assert served(model, X)[0].tolist() == [NO_LABEL, model.predict(X[1:])[0]]


def test_a_level_in_a_rare_mix_of_cases_gets_no_wrong_label():
    assert served(fit_on(["ab c", "d", "e"] * 20), frame_of(["aB  C"]))[0] == NO_LABEL


def test_the_graph_states_units_and_refuses_microseconds():
    model = fit_on(TIMES)
    exported = to_onnx(model, initial_types=[(name, DoubleTensorType([None, 1])) for name in "cx"])
    units = [x.doc_string for x in exported.graph.input]
    assert units == ["seconds since 1970", "number, in the unit of the fit"]
    assert (served(model, frame_of(TIMES.as_unit("us")), as_fed)[0] == NO_LABEL).all()


@given(st.lists(st.datetimes(), min_size=50))
@settings(max_examples=3)
@pytest.mark.filterwarnings("ignore:column")
def test_the_calendar(dates):
    months = pd.date_range("1990-01-01", "2029-12-01", freq="MS")
    model = KernelSelector("linear").fit(frame_of(months.astype(str)), months.month % 3 == 0)
    assert "target encoding by month" in str(model.best_params_["columns"])
    firsts = [date.replace(day=1, hour=0, minute=0, second=0, microsecond=0) for date in dates]
    lasts = [date - datetime.timedelta(seconds=date.month > 1) for date in firsts]
    assert_agrees(model, frame_of([date.isoformat() for date in dates + firsts + lasts]))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["None", None, "a"] * 20, "column 'c' has both missing values and the level 'None'"),
        ([*map(DATES["German"], TIMES)], "column 'c' are not written as 2024-03-01"),
        (pd.Categorical([0.1, 0.1 + 1e-12, 2] * 20), "read column 'c' otherwise"),
    ],
    ids=["None", "dates", "close levels"],
)
def test_refused_exports(cells, message):
    with pytest.raises(ValueError, match=message):
        served(fit_on(cells), frame_of(cells))


@pytest.mark.parametrize("name", ["near 1e8", "datetime in s"])
def test_an_input_too_coarse_for_its_column_is_refused(name):
    types = [(column, FloatTensorType([None, 1])) for column in "cx"]
    with pytest.raises(ValueError, match=r"read column 'c' otherwise.*float32"):
        to_onnx(fit_on(COLUMNS[name]), initial_types=types)


def test_scores_that_differ_are_refused(monkeypatch):
    X, right = frame_of(amounts(50)).to_numpy(), scores.pair_table
    monkeypatch.setattr(scores, "pair_table", lambda g, *more: g("Mul", right(g, *more), 1.1))
    with pytest.raises(ValueError, match="would differ from predict's"):
        to_onnx(HullClassifier().fit(X, CODES[:50]), X[:1])


def test_a_model_of_0_5_0_keeps_its_months():
    stored = pickle.loads(
        (Path(__file__).parent / "stored/tables/0.5.0-months.pickle").read_bytes()
    )
    X = pd.DataFrame(stored["x"])
    for model in (stored["selector"], pickle.loads(pickle.dumps(stored["selector"]))):
        assert model.decision_function(X) == pytest.approx(stored["scores"], abs=1e-9)
        assert_agrees(model, X)
    assert vcfast.onnx.input_types(model)[0][1].doc_string == "text in ISO 8601"
