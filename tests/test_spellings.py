"""A value means the same in any spelling, and a column that is lost or in doubt gets a message."""

import datetime
import io
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tables import DATES, NUMBERS, amounts, fit_on, instants, read
from vcfast import HullClassifier, KernelSelector

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings(
        "error:.*column",
        "error::RuntimeWarning",
        "ignore:(nothing could|the chosen|.* classes have one)",
    ),
]
RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(3, size=300)


def seconds_of(times):
    return (times - pd.Timestamp(0)).total_seconds().to_numpy()


@pytest.mark.parametrize("spell", NUMBERS.values(), ids=NUMBERS)
def test_numbers(spell):
    assert read([*map(spell, amounts(300))]) == pytest.approx(amounts(300), abs=1e-9)


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        (["999", "1,234", "12,500"], [999, 1234, 12_500]),
        (["1,234", "1,234,567"], [1234, 1_234_567]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["$1,234", "$45,678"], [1234, 45_678]),
        (["$1.459", "$1.389"], [1.459, 1.389]),
        (["999 €", "1.250 €"], [999, 1250]),
        (["₹1,23,456", "₹12"], [123_456, 12]),
        (["08:30:00", "23:59:00", "0:00:01.5"], [30_600, 86_340, 1.5]),
        (["12:05 AM", "12:05 PM", "1:00pm"], [300, 43_500, 46_800]),
        (["2 days 01:00:00", "-1 days +23:00:00", "-0:30:00"], [176_400, -3600, -1800]),
        (["1.5e-176", "1.71E+000"], [1.5e-176, 1.71]),
        (["1970-01-01 00:00:01,500", "1970-01-02 00:00:00,250"], [1.5, 86_400.25]),
    ],
    ids=str,
)
def test_numbers_by_hand(words, numbers):
    assert read(words) == pytest.approx(numbers)


@pytest.mark.parametrize("spell", DATES.values(), ids=DATES)
def test_dates(spell):
    times = instants(300)
    assert read([*map(spell, times)]) == pytest.approx(seconds_of(times), abs=1e-3)


@pytest.mark.parametrize(
    "form",
    ["%Y/%m/%d", "%d %b %Y", "%d.%m.%Y", " %Y-%m-%d", "%m/%d/%y", "%d-%b-%y", "%A, %B %d, %Y"],
)
def test_days(form):
    days = instants(300).normalize()
    assert read(days.strftime(form)) == pytest.approx(seconds_of(days), abs=1e-3)


@pytest.mark.parametrize("form", ["%Y-%m", "%b-%Y", "%m/%Y", "%Y-%m-%d"])
def test_months_are_the_calendars(form):
    months = pd.date_range("1900-01-01", "2099-12-01", freq="MS")
    X, y = pd.DataFrame({"t": months.strftime(form)}), months.month.isin([2, 7, 12])
    model = KernelSelector("rbf").fit(X, y)
    assert model.score(X, y) == 1
    last_seconds = months[1:] - pd.Timedelta(seconds=1)
    assert model.score(pd.DataFrame({"t": last_seconds}), y[:-1]) == 1


@pytest.mark.parametrize(
    ("words", "doubt"),
    [
        (
            [f"{a},{b}" for a in range(1, 9) for b in (234, 567)],
            "decimals or thousands.*thousands=",
        ),
        ([f"{a}/{b}/2024" for a in range(1, 9) for b in (1, 2)], "day or month.*to_datetime"),
        ([f"{a}/1/2024" for a in range(1, 13)], "day or month"),
        ([f"{a}/2/2024" for a in range(1, 20)] + ["2/25/2024"], "both '13/2/2024' and '2/25/2024'"),
        ([f"24/03/{a:02}" for a in range(1, 30)], "year may come first"),
        ([f"25/03/{a:02}" for a in range(40, 90)], "years of two digits"),
        ([f"2024-03-01 10:{a:02} EST" for a in range(40)], "could not be read as numbers or dates"),
        ([f"{a}. März {b}" for a in range(1, 20) for b in (2023, 2024)], "could not be read"),
        ([f"{a}.5{b}" for a in range(20) for b in ("K", "M")], "could not be read"),
        ([f"{a}" for a in range(18, 60)], "strings of digits.*convert them to numbers"),
        ([f"{a}.5" for a in range(40)] + ["1.2.3"], "but for '1.2.3'"),
        ([f"2023-02-{a}" for a in range(10, 29)] + ["2023-02-30"], "but for '2023-02-30'"),
        (["2024-01-01T10:00Z", "2024-01-02T10:00"], "with and without a zone"),
        ([f"{a}.5K" for a in range(40)] + [f"{a}" for a in range(900, 920)], "could not be read"),
        ([f"{a}.50-" for a in range(40)] + ["10.50"], "but for '10.50'"),
        ([f"{a}:07" for a in range(40, 60)] + ["1:03:51"], "may be hours or minutes"),
        ([f"25-Jun-{a:02}" for a in range(1, 30)], "year may come first"),
        ([f"2025-06-{a:02} {b}:00-{b + 1}:00" for a in range(1, 20) for b in (9, 15)], "could not"),
        ([f"Jun {a}-{a + b}, 2025" for a in range(1, 20) for b in (2, 3)], "could not be read"),
        ([f"{a:03}.1" for a in range(80, 130)], "could not be read"),
        ([f"2.{a}" for a in range(20)], "so '2.1', '2.10' are equal"),
        ([None], "is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_doubt_names_the_column(words, doubt):
    with pytest.warns(UserWarning, match=f"^column 'c' .*{doubt}") as caught:
        fit_on(words * 20)
    assert sum("column" in str(each.message) for each in caught) == 1


@pytest.mark.parametrize(
    "words",
    [
        [f"{a:05}" for a in range(0, 3000, 50)],
        [f"{a:05}" for a in range(0, 3000, 50)] + ["N/A"],
        [f"P{a}" for a in range(60)],
        [f"1.{a}.{b}" for a in range(1, 5) for b in range(10, 15)],
        ["18-24", "25-34", "35-44"],
        ["May", "June", "July"],
        [f"{a}-{(a + 1) % 100:02}" for a in range(2005, 2020)],
        ["1", "2", "3"],
        pd.Categorical([f"{a}.5" for a in range(40)]),
    ],
    ids=lambda value: str([*value][:2]),
)
def test_codes_are_a_category_without_a_warning(words):
    model = fit_on(pd.Series(words).repeat(5).reset_index(drop=True))
    assert model.best_params_["columns"].encodings[0].kind == "category"


BANDS = pd.cut(np.array([10, 40, 80])[CODES], [0, 18, 65, 99])
SAME_LEVELS = {
    "bands": (BANDS, BANDS.astype(str)),
    "bands in Arrow": (BANDS, pa.array(pd.Series(BANDS))),
    "booleans": (pd.Categorical(CODES > 0), CODES > 0),
    "boolean words": (np.where(CODES > 0, "TRUE", "FALSE"), CODES > 0),
    "float32": (pd.Categorical((CODES + 1) / 7), np.float32((CODES + 1) / 7)),
    "from float32": (pd.Categorical(np.float32(CODES / 10)), CODES / 10),
    "bytes": (np.array([b"a", b"b", b"c"], object)[CODES], np.array([*"abc"])[CODES]),
    "a point": (pd.Categorical(CODES), [f"{code}.0" for code in CODES]),
    "leading zeros": ([f"00{code}" for code in CODES], CODES),
    "long integers": (pd.Categorical(2**60 + CODES), 2**60 + CODES),
    "case": (
        np.array(["Male", "Female", "Été"])[CODES],
        np.array([" male", "FEMALE ", "ÉTÉ"])[CODES],
    ),
    "missing": (np.array(["a", "b", "None"])[CODES], np.array(["a", "b", None])[CODES]),
    "days": (
        pd.Categorical([f"2024-01-1{c}" for c in CODES]),
        np.datetime64("2024-01-10", "s") + 86_400 * CODES,
    ),
}


@pytest.mark.parametrize(("fitted", "new"), SAME_LEVELS.values(), ids=SAME_LEVELS)
def test_levels_are_matched_by_value(fitted, new):
    def table(cells):
        return pa.table({"c": cells}) if isinstance(cells, pa.Array) else pd.DataFrame({"c": cells})

    y = pd.factorize(pd.Series(fitted))[0]
    for second in (new, fitted):
        assert KernelSelector().fit(table(fitted), y).score(table(second), y) == 1


@pytest.mark.parametrize(
    "levels", [BANDS, pd.Categorical(2**60 + CODES)], ids=["bands", "integers"]
)
def test_a_missing_value_changes_no_other_row(levels):
    whole = pd.DataFrame({"c": levels})
    with_gap = whole.copy()
    with_gap.loc[0, "c"] = np.nan
    for first, second in [(whole, with_gap), (with_gap, whole)]:
        assert KernelSelector().fit(first, CODES).score(second[1:], CODES[1:]) == 1
        assert np.array_equal(KernelSelector().fit(first, CODES).predict(second)[1:], CODES[1:])


@pytest.mark.parametrize("count", [1, 20])
def test_two_spellings_of_the_fit_stay_apart(count):
    words = ["Male"] * 50 + ["Female"] * 50 + ["male"] * count
    columns = fit_on(words).best_params_["columns"]
    rows = columns.transform(pd.DataFrame({"c": ["Male", "MALE", "male"], "x": 0.0}))
    assert np.array_equal(rows[0], rows[1])
    assert not np.array_equal(rows[0], rows[2])


def test_words_among_numbers_stay_distinct():
    ages = RANDOM.integers(10, 75, size=2000)
    X = pd.DataFrame({"age": np.select([ages < 18, ages > 64], ["<18", "65+"], ages.astype(str))})
    model = KernelSelector().fit(X[:1000], ages[:1000] > 40)
    assert model.score(X[1000:], ages[1000:] > 40) > 0.99
    assert "number, with flags for '65+', '<18'" in str(model.best_params_["columns"])

    names = np.array([*map(str, range(1, 23)), "X", "Y"])[drawn := RANDOM.integers(24, size=600)]
    X = pd.DataFrame({"chromosome": names, "x": RANDOM.normal(size=600)})
    assert KernelSelector().fit(X[:400], drawn[:400] % 2).score(X[400:], drawn[400:] % 2) == 1


@pytest.mark.parametrize("as_text", [False, True])
def test_a_zone_on_one_side_only_is_refused(as_text):
    naive = instants(100)
    both = [pd.DataFrame({"t": times}) for times in (naive, naive.tz_localize("Asia/Tokyo"))]
    for fitted, new in (both, both[::-1]):
        model = KernelSelector().fit(fitted, naive.hour < 12)
        with pytest.raises(ValueError, match=r"column 't' of X .*time zone"):
            model.predict(new.astype(str) if as_text else new)


def test_new_dates_follow_the_order_that_the_fit_proved():
    days = instants(300).normalize()
    new, third_of_april = pd.DataFrame({"c": ["03/04/2024"], "x": 0.0}), pd.Timestamp("2024-04-03")
    model = fit_on(days.strftime("%d/%m/%Y"))
    assert model.decision_function(new) == model.decision_function(new.assign(c=third_of_april))
    with pytest.raises(ValueError, match=r"column 'c'.*'03/04/2024' may have the day or the month"):
        fit_on(days).predict(new)


def test_a_float_is_refused_where_a_point_marked_thousands():
    model = fit_on([f"{number:,}".replace(",", ".") for number in range(0, 2_000_000, 12_345)])
    with pytest.raises(ValueError, match=r"column 'c' of X holds floats.*may mean 1234"):
        model.predict(pd.read_csv(io.StringIO("c,x\n76.586,0")))


def test_long_integers_keep_their_digits_beside_a_missing_value():
    model = KernelSelector().fit(pd.DataFrame({"c": pd.Categorical(2**60 + CODES)}), CODES)
    new = pd.DataFrame({"c": pd.array([2**60 + 2, 2**60 + 1, None], "Int64")})
    assert model.predict(new)[:2].tolist() == [2, 1]


def test_short_durations_and_far_dates():
    nanoseconds = RANDOM.integers(1000, size=50)
    assert read(pd.to_timedelta(nanoseconds, unit="ns")) == pytest.approx(nanoseconds / 1e9)
    days = [datetime.date(2024, 1, 1), datetime.date(9999, 12, 31), None] * 10
    expected = fit_on(days).best_params_["columns"].transform(pd.DataFrame({"c": days, "x": 0.0}))
    for make in (pa.table, pl.DataFrame):
        X = make({"c": days, "x": [0.0] * 30})
        assert np.array_equal(fit_on(days).best_params_["columns"].transform(X), expected)


def sorted_by_label(rows, seed):
    random = np.random.default_rng(seed)
    x = random.normal(size=rows)
    y = x + random.normal(size=rows) > 0
    return x[y.argsort(kind="stable")], np.sort(y)


IDS = {
    "clean": lambda n: n,
    "one repeat": lambda n: np.where(n == 5, 4, n),
    "many repeats": lambda n: np.where(n % 20 == 5, n - 1, n),
    "one missing": lambda n: np.where(n == 5, np.nan, n),
    "nullable": lambda n: pd.array(np.where(n == 5, None, n), "Int64"),
    "steps of 100": lambda n: 10**9 + 100 * n,
    "one far": lambda n: np.where(n == 5, 10**9, n),
    "objects": lambda n: n.astype(object),
    "digits and NA": lambda n: np.where(n == 5, "NA", n.astype(str)),
    "strings": lambda n: [f"id{max(number, 1)}" for number in n],
}


@pytest.mark.parametrize("make", IDS.values(), ids=IDS)
def test_an_id_gives_no_label_away(make):
    (x, y), (new, truth) = sorted_by_label(400, 0), sorted_by_label(2000, 1)
    with pytest.warns(UserWarning, match="column 'key' .* an id") as caught:
        model = KernelSelector().fit(pd.DataFrame({"x": x, "key": make(np.arange(400))}), y)
    assert sum("column" in str(each.message) for each in caught) == 1
    accuracy = model.score(pd.DataFrame({"x": new, "key": make(np.arange(400, 2400))}), truth)
    assert accuracy > 0.72
    assert model.best_score_ == pytest.approx(accuracy, abs=0.06)


def test_years_get_a_remedy_that_works():
    X = pd.DataFrame({"year": RANDOM.permutation(120) + 1900, "x": RANDOM.normal(size=120)})
    with pytest.warns(UserWarning, match="column 'year' .* give it as floats"):
        KernelSelector().fit(X, X.year > 1960)
    assert KernelSelector().fit(X.astype(float), X.year > 1960).best_score_ > 0.97


@given(st.integers(0, 2**32 - 1), st.integers(30, 3000), st.floats(0, 7))
def test_measurements_are_no_id(seed, rows, digits):
    values = (np.random.default_rng(seed).lognormal(size=rows) * 10**digits).astype(int)
    X = pd.DataFrame({"c": values, "x": np.arange(rows) % 2})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        KernelSelector(Cs=[1], max_support=20, refit=False).fit(X, X.x)
    assert not [each for each in caught if "an id" in str(each.message)]


def test_free_text_alone_is_refused():
    texts = [f"I would like to ask about order {max(number, 3)}" for number in range(300)]
    with pytest.raises(ValueError, match=r"no column to learn from: column 'text' .*free text"):
        KernelSelector().fit(pd.DataFrame({"text": texts}), CODES)


@pytest.mark.parametrize("kind", [float, "category"])
def test_names_that_are_numbers_or_repeat(kind):
    X = pd.DataFrame({"a": CODES, 7: RANDOM.normal(size=300), "b": 1.0}).astype({"a": kind})
    model = KernelSelector().fit(X, CODES)
    assert model.feature_names_in_.tolist() == ["a", "7", "b"]
    assert (
        model.score(X[[7, "b", "a"]], CODES)
        == model.score(X.assign(more=0).rename(columns={"more": 3}), CODES)
        == 1
    )
    for use in (model.predict, lambda X: HullClassifier().fit(X, CODES)):
        with pytest.raises(ValueError, match=r"several columns named \['a'\]"):
            use(X.rename(columns={"b": "a"}))


@pytest.mark.parametrize("model", [KernelSelector(), HullClassifier()], ids=str)
@pytest.mark.parametrize("kind", [str, object, int])
def test_an_id_is_no_target(model, kind):
    y = np.arange(10_000).astype(int if kind is int else str).astype(kind)
    with pytest.raises(ValueError, match="like an id: it has 10,000 different values"):
        model.fit(RANDOM.normal(size=(10_000, 2)), y)


@pytest.mark.parametrize(
    "cell", ["1" * 10**6 + "x", "1," * 10**6, "2024-" * 10**6, "1 " * 10**6], ids=len
)
def test_a_long_cell_is_a_word(cell):
    """A parser that took the square of its length would not return."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for others in (amounts(50).astype(str), instants(50).astype(str), ["a", "b"] * 25):
            model = fit_on([cell, *others])
            assert len(model.predict(pd.DataFrame({"c": [cell], "x": 0.0}))) == 1


def drawn_frame(random, rows):
    """Returns a column of every kind, each with missing values or without."""
    times = instants(rows, random.integers(1000))
    columns = {
        "number": amounts(rows, random.integers(1000)),
        "count": pd.array(random.integers(5, size=rows), "Int64"),
        "flag": pd.array(random.random(rows) < 0.5, "boolean"),
        "money": [NUMBERS["dollars"](value) for value in amounts(rows)],
        "comma": [NUMBERS["decimal comma"](value) for value in amounts(rows)],
        "age": random.choice(["<18", *map(str, range(18, 65)), "65+"], rows),
        "ticket": random.choice(
            ["007", "113803", "PC 17599", "1E3", "2.50", "true", "08:30"], rows
        ),
        "grade": pd.Categorical(random.choice([1, 2, 3], rows)),
        "share": pd.Categorical(random.choice([0.1, 0.25, 2.0], rows)),
        "ward": pd.Categorical(random.choice(["a", "b ", "C"], rows)),
        "time": times,
        "zoned": times.tz_localize("UTC").tz_convert("America/St_Johns"),
        "day": times.date,
        "written": times.strftime("%d %b %Y"),
        "clock": times.strftime("%H:%M:%S"),
        "wait": times - times.min(),
    }
    frame = pd.DataFrame(columns)
    return frame.mask(random.random(frame.shape) < random.choice([0, 0.1], frame.shape[1]))


def csv_of(X):
    return io.BytesIO(X.to_csv(index=False).encode())


ROUTES = [
    lambda X: X,
    lambda X: X.astype(object),
    lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    lambda X: pd.read_parquet(io.BytesIO(X.to_parquet())),
    lambda X: pl.read_parquet(io.BytesIO(X.to_parquet())),
    pa.Table.from_pandas,
    pl.from_pandas,
    lambda X: pd.read_csv(csv_of(X)),
    lambda X: pd.read_csv(csv_of(X), dtype=str, keep_default_na=False),
    lambda X: pl.read_csv(csv_of(X), try_parse_dates=True),
    lambda X: pyarrow.csv.read_csv(csv_of(X)),
]


@given(st.integers(0, 2**32 - 1))
@settings(max_examples=4)
def test_a_frame_keeps_its_predictions_on_every_route(seed):
    random = np.random.default_rng(seed)
    X = drawn_frame(random, 600)
    model = KernelSelector("laplacian", [1]).fit(X, random.integers(2, size=600))
    model, new = pickle.loads(pickle.dumps(model)), X[:40]
    expected = model.decision_function(new)
    for route in ROUTES:
        assert model.decision_function(route(new)) == pytest.approx(expected, abs=1e-9)
        for row in random.integers(40, size=5):
            alone = model.decision_function(route(new[row : row + 1]))
            assert alone == pytest.approx(expected[row], abs=1e-9)
