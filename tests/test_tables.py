"""Tables as they come: strings, categoricals, dates, missing values and ids, from any library."""

import datetime
import decimal
import io
import pickle
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skl2onnx import to_onnx
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import vcfast.onnx
from vcfast import ColumnMap, HullClassifier, KernelSelector
from vcfast._sklearn.columns.tables import has_target_encoding, read_training_rows, target_encoded
from vcfast._sklearn.columns.target_encoding import Targets, fit_target_encoding
from vcfast._sklearn.grouping.splitter import Splitter

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.filterwarnings(
        "error", "ignore::DeprecationWarning:skl2onnx", "ignore::PendingDeprecationWarning"
    ),
]
EFFECTS = np.random.default_rng(9).normal(size=1000)


def visits(rows, seed=0):
    """Returns a frame, its labels, and their true logits."""
    random = np.random.default_rng(seed)
    age, ward = random.normal(50, 12, rows).round(1), random.choice([*"abcd"], rows)
    area, is_missing = random.integers(40, size=rows), random.random(rows) < 0.2
    when = pd.to_datetime(1.6e9 + random.integers(3e7, size=rows), unit="s")
    logits = (age - 50) / 12 + 1.5 * (ward == "b") + EFFECTS[area] + 1.5 * is_missing
    logits += 2.0 * (when.day_of_week >= 5) - 1.2
    frame = {
        "age": age,
        "ward name": np.where(random.random(rows) < 0.05, None, ward),
        "area": [f"Z{number}" for number in area],
        "pressure": np.where(is_missing, np.nan, random.normal(130, 15, rows).round()),
        "when": when,
        "smokes": random.choice(["yes", "no"], rows),
        "insured": random.random(rows) < 0.5,
    }
    return pd.DataFrame(frame), logits + random.logistic(size=rows) > 0, logits


@cache
def fitted():
    return KernelSelector(probability=True).fit(*visits(1000)[:2])


def auc(model, X, y):
    return roc_auc_score(y, model.decision_function(X))


def test_every_kind_of_column_counts():
    X, y, logits = visits(4000, seed=1)
    assert auc(fitted(), X, y) > roc_auc_score(y, logits) - 0.035
    assert fitted().best_score_ == pytest.approx(fitted().score(X, y), abs=0.035)
    assert fitted().feature_scales_.shape == (7,)
    assert fitted().feature_names_in_.tolist() == list(X)
    shown = [
        line.split("  ")[-1].strip() for line in str(fitted().best_params_["columns"]).split("\n")
    ]
    assert shown[2:] == [
        "number",
        "category",
        "category, target encoding by level",
        "number, missing values",
        "date, target encoding by weekday",
        "binary",
        "number",
    ]


def through_csv(read_csv):
    return lambda X: read_csv(io.BytesIO(X.to_csv(index=False).encode()))


FORMS = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "nullable": lambda X: X.convert_dtypes(),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda X: X.astype({"ward name": "category", "area": "category"}),
    "objects": lambda X: X.astype(object),
    "array": lambda X: X.to_numpy(),
    "time zone": lambda X: X.assign(
        when=X.when.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    ),
    "offsets": lambda X: FORMS["time zone"](X).astype({"when": str}),
    "question marks": lambda X: X.assign(pressure=X.pressure.astype(object).fillna("?").map(str)),
    "decimals": lambda X: X.assign(age=[decimal.Decimal(str(age)) for age in X.age]),
    "pandas csv": through_csv(pd.read_csv),
    "polars csv": through_csv(pl.read_csv),
    "arrow csv": through_csv(pyarrow.csv.read_csv),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_model(form):
    (X, y, _), new = visits(1000), visits(200, seed=1)[0]
    model = KernelSelector(probability=True).fit(form(X), y)
    assert model.predict_proba(form(new)) == pytest.approx(fitted().predict_proba(new), abs=1e-9)


def test_the_choice_can_be_refitted_and_stored():
    (X, y, _), new = visits(1000), visits(200, seed=1)[0]
    plain = KernelSelector().fit(X, y)
    expected = plain.decision_function(new)
    stored = pickle.dumps(plain)
    assert b"vcfast._" not in stored
    assert pickle.loads(stored).best_params_ == plain.best_params_
    refits = HullClassifier(**plain.best_params_), clone(plain.best_estimator_)
    for model in (pickle.loads(stored), *(refit.fit(X, y) for refit in refits)):
        assert model.decision_function(new) == pytest.approx(expected, abs=1e-9)


def test_transform_gives_what_the_kernel_sees():
    X, y, _ = visits(400)
    X = X.drop(columns=["area", "when"])  # a fit gives its rows target encodings of their own
    selector = KernelSelector().fit(X, y)
    params = selector.best_params_.copy()
    numbers = params.pop("columns").transform(X)
    scores = HullClassifier(**params).fit(numbers, y).decision_function(numbers)
    assert scores == pytest.approx(selector.decision_function(X), abs=1e-3)


def test_a_category_adds_its_scale_when_two_levels_differ():
    X = pd.DataFrame({"c": [*"abcd"] * 10, "x": np.arange(40.0)})
    columns = KernelSelector("laplacian").fit(X, X.x > 20).best_params_["columns"]
    rows = columns.transform(pd.DataFrame({"c": ["a", "a", "b", "new", None], "x": 1.0}))
    assert columns.scales[1] == 1
    assert abs(rows - rows[0]).sum(1) == pytest.approx(columns.scales[0] * np.r_[0, 0, 2, 2, 2])


def test_a_missing_value_is_not_nearer_to_everything():
    values = np.random.default_rng(0).lognormal(size=(400, 1))
    values[:40] = np.nan
    columns = KernelSelector("rbf").fit(values, ~(values[:, 0] < 1)).best_params_["columns"]
    rows = columns.transform(values)
    distances_sq = np.square(rows[:, None] - rows[40:]).sum(2)
    assert distances_sq[:40].mean() >= distances_sq[40:].mean()


def test_ids_constants_and_empty_columns_do_no_harm():
    (X, y, _), new = visits(1000), visits(200, seed=1)[0]

    def cluttered(X, numbers):
        return X.assign(row=numbers, key=[f"k{n}" for n in numbers], empty=np.nan, site="A")

    in_sorted_file = y.argsort().argsort()
    with pytest.warns(
        UserWarning, match="(?s)'row' looks like an id.*'key' .*'empty' is"
    ) as caught:
        model = KernelSelector(probability=True).fit(cluttered(X, in_sorted_file), y)
    assert len(caught) == 1
    found = model.predict_proba(cluttered(new, np.arange(1000, 1200)))
    assert abs(found - fitted().predict_proba(new)).mean() < 0.03
    assert model.best_score_ == pytest.approx(fitted().best_score_, abs=0.02)


def postcodes(rows, seed, strength):
    random = np.random.default_rng(seed)
    code, x = random.integers(300, size=rows), random.normal(size=rows)
    logits = x + strength * EFFECTS[code]
    frame = pd.DataFrame({"x": x, "postcode": [f"{number:05}" for number in code]})
    return frame, logits + random.logistic(size=rows) > 0, logits


@pytest.mark.parametrize(("strength", "behind"), [(0, 0.01), (2, 0.06)])
def test_many_levels_count_and_do_not_flatter(strength, behind):
    model = KernelSelector(scoring="roc_auc").fit(*postcodes(3000, 0, strength)[:2])
    X, y, logits = postcodes(10_000, 1, strength)
    assert auc(model, X, y) > roc_auc_score(y, logits) - behind
    assert model.best_score_ < auc(model, X, y) + 0.02


def test_a_refit_learns_the_target_encoding_again():
    X, y, _ = postcodes(3000, 0, 2)
    refit = HullClassifier(**KernelSelector().fit(X, y).best_params_)
    renamed = X.assign(postcode="new " + X.postcode)
    scores = [cross_val_score(refit, each, y, cv=3).mean() for each in (X, renamed)]
    assert scores[1] == pytest.approx(scores[0], abs=0.02)
    assert scores[1] > 0.73


@pytest.mark.parametrize("held_out", ["groups", "future"])
def test_target_encodings_do_not_cross_the_folds(held_out):
    random, patient = np.random.default_rng(0), np.arange(1200) // 8
    X = pd.DataFrame({"x": random.normal(size=1200), "patient": pd.Categorical(patient)})
    y = (random.random(150) < 0.5)[patient]
    cv, groups = (None, patient) if held_out == "groups" else (TimeSeriesSplit(4), None)
    selector = KernelSelector(scoring="roc_auc", cv=cv).fit(X, y, groups=groups)
    assert selector.best_score_ < 0.62
    assert selector.best_params_["C"] < 1000  # scores below guessing lead the search nowhere


@given(st.integers(0, 2**32 - 1), st.integers(2, 5))
@settings(max_examples=10, derandomize=True, deadline=None)
def test_a_rows_target_encoding_is_the_mean_of_the_rows_before_it(seed, classes):
    random = np.random.default_rng(seed)
    levels, order = random.integers(7, size=300), random.integers(100, size=300)
    codes = np.where(random.random(300) < 0.8, levels % classes, random.integers(classes, size=300))
    targets = Targets.of(codes, random.uniform(1, 2, 300), order)
    of_levels, of_rows = fit_target_encoding(levels, 6, targets)
    sees = (levels[:, None] == levels) & (order[:, None] > order) & (levels < 6)
    sums, counts = (sees * targets.weights) @ targets.values, sees @ targets.weights
    by_hand = [sums / (counts[:, None] + prior) for prior in (1, 3, 9, 27, 81)]
    assert any(np.allclose(of_rows / of_rows.std(), means / means.std()) for means in by_hand)
    assert not of_levels[6].any()


def test_rows_without_weight_are_encoded_as_new_rows():
    X, y, _ = visits(1000)
    is_unused = np.arange(1000) % 5 == 0
    model = KernelSelector("rbf", probability=True).fit(X, y, sample_weight=~is_unused)
    assert "target encoding" in str(model.best_params_["columns"])
    assert model.held_out_proba_[is_unused] == pytest.approx(model.predict_proba(X[is_unused]))


def read(X, y, columns=None):
    return read_training_rows(KernelSelector(), X, y, None, columns=columns, drops_ids=True)


@pytest.mark.parametrize("is_refit", [False, True])
def test_rows_have_features_before_any_label_is_used(is_refit):
    X, y, _ = visits(300)
    columns = fitted().best_params_["columns"] if is_refit else None
    data, other = read(X, y, columns), read(X, np.roll(y, 1), columns)
    assert has_target_encoding(data)
    assert data.rows.on_host() == pytest.approx(other.rows.column_map.transform(X)[data.index])


def test_a_label_without_weight_reaches_no_target_encoding():
    X, y, _ = postcodes(3000, 0, 2)
    has_weight = np.arange(3000) % 3 == 0
    found, flipped = (
        KernelSelector("rbf", probability=True).fit(X, labels, has_weight)
        for labels in (y, np.where(has_weight, y, ~y))
    )
    assert np.array_equal(found.predict_proba(X), flipped.predict_proba(X))
    assert found.held_out_proba_[~has_weight] == pytest.approx(found.predict_proba(X[~has_weight]))


def test_rows_are_not_copied_for_no_target_encoding():
    X, y, _ = postcodes(1000, 0, 0)
    data = read(X, y)
    assert target_encoded(data, Splitter(np.arange(1000))).rows.X is data.rows.X
    for few_levels in (X[["x"]], X.assign(postcode=X.postcode.str[-1])):
        data = read(few_levels, y)
        assert not has_target_encoding(data)
        assert target_encoded(data, Splitter(np.arange(1000))) is data


def test_a_refit_takes_missing_numbers_that_its_map_never_saw():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=[*"ab"])
    y, columns = X.a > 0, ColumnMap([2, 1])
    X.loc[y, "a"] = np.nan
    model = HullClassifier(columns=columns).fit(X, y)
    assert model.score(X[[*"ba"]], y) > 0.97
    assert (model.n_features_in_, model.feature_scales_.tolist()) == (2, [2, 1])


def test_a_fit_leaves_the_users_map_as_it_was():
    X, columns = np.random.default_rng(0).normal(size=(50, 2)), ColumnMap([2, 1])
    model = HullClassifier(columns=columns).fit(X, X[:, 0] > 0)
    assert model.predict([[3, np.nan]])
    with pytest.raises(ValueError, match="column 1 of X contains NaN"):
        columns.transform([[3, np.nan]])


def test_columns_are_matched_by_name():
    X = visits(50, seed=1)[0]
    expected = fitted().predict_proba(X)
    for other in (X[X.columns[::-1]], X.assign(extra="x"), pl.from_pandas(X), X.to_numpy()):
        assert fitted().predict_proba(other) == pytest.approx(expected, abs=1e-12)
    alone = np.vstack([fitted().predict_proba(X[at : at + 1]) for at in range(50)])
    assert alone == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("column", ["age", "ward name", "area", "when", "smokes", "insured"])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_new_missing_value_gets_a_sensible_answer(column, missing):
    X, y, _ = visits(2000, seed=1)
    with pytest.warns(UserWarning, match=f"column '{column}' has only missing values"):
        found = fitted().predict_proba(X.assign(**{column: missing}))[:, 1]
    assert roc_auc_score(y, found) > 0.74
    assert found.mean() == pytest.approx(y.mean(), abs=0.1)


@pytest.mark.parametrize("kernels", ["auto", "rbf"])
def test_a_missing_value_after_a_fit_on_plain_numbers_is_the_median(kernels):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(201, 3)), columns=[*"abc"])
    model = KernelSelector(kernels).fit(X, X.a + X.b > 0)
    expected = model.decision_function(X.assign(b=X.b.median()))
    for other in (model, pickle.loads(pickle.dumps(model))):
        with pytest.warns(UserWarning, match="column 'b' has only missing values"):
            assert other.decision_function(X.assign(b=np.nan)[[*"cba"]]) == pytest.approx(expected)
    assert served(model, X, X.assign(b=np.nan))[:, 1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="column 'c' of X holds strings"):
        model.predict(X.assign(c="high"))
    with pytest.raises(ValueError, match="column 'a' of X contains infinity"):
        model.predict(X.assign(a=np.inf))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="area"), r"lacks the columns \['area'\]"),
        (lambda X: X.assign(age="old"), "column 'age' of X holds strings.*'old' is none"),
        (lambda X: X.assign(when=2.5), "column 'when' of X holds numbers.*had dates"),
        (lambda X: X.assign(when="3/4/2020"), "column 'when' of X holds strings"),
        (lambda X: X.assign(age=X.when), "column 'age' of X holds dates"),
        (lambda X: X.assign(pressure=np.inf), "column 'pressure' of X contains infinity"),
        (lambda X: X[:0], "at least one row"),
    ],
)
def test_bad_rows_name_the_column(change, message):
    with pytest.raises(ValueError, match=message):
        fitted().predict(change(visits(20)[0]))


def test_bad_training_cells_name_the_column():
    X, y, _ = visits(50)
    with pytest.raises(TypeError, match="column 'tags' of X holds an unhashable type: 'list'"):
        KernelSelector().fit(X.assign(tags=[["a"]] * 50), y)
    for columns in (list(X), ["age"]):
        with pytest.raises(ValueError, match="column 'age' of X contains infinity"):
            KernelSelector().fit(X[columns].assign(age=np.inf), y)
    for columns in (None, ColumnMap(np.ones(7))):
        with pytest.raises(ValueError, match=r"'ward name' of X holds strings.*KernelSelector"):
            HullClassifier(columns=columns).fit(X, y)
    with pytest.raises(ValueError, match=r"'pressure' of X contains NaN.*KernelSelector"):
        HullClassifier().fit(X[["age", "pressure"]], y)


@pytest.mark.parametrize(
    "options",
    [{"kernels": name} for name in ("rbf", "laplacian", "linear", "poly")]
    + [{"max_basis": 100}, {"criterion": "radius_margin", "Cs": [0.1]}, {"cv": 3}, {"n_jobs": 2}],
    ids=str,
)
def test_every_search_takes_a_table(options):
    (X, y, _), (new, y_new, _) = visits(500), visits(1000, seed=1)
    X, new = (x.assign(age=x.age / 12, pressure=x.pressure / 15) for x in (X, new))
    model = KernelSelector(**options).fit(X, y)
    assert auc(model, new, y_new) > 0.75
    assert served(model, None, new)[:, 1] == pytest.approx(model.decision_function(new), abs=1e-6)


def test_a_large_linear_fit_takes_a_table(small_is_large):
    (X, y, _), (new, y_new, _) = visits(1500), visits(1000, seed=1)
    model = KernelSelector("linear").fit(X, y)
    assert len(model.best_estimator_.support_) == 0
    assert auc(model, new, y_new) > 0.75
    assert served(model, None, new)[:, 1] == pytest.approx(model.decision_function(new), abs=1e-6)


def served(model, example, X, output=1):
    """Exports by an example frame, or else by the model's own types, and feeds X's columns."""
    types = vcfast.onnx.input_types(model) if example is None else None
    exported = to_onnx(model, example, initial_types=types, options={"zipmap": False})
    session, feeds = onnxruntime.InferenceSession(exported.SerializeToString()), {}
    for wanted in session.get_inputs():
        column = X[next(name for name in X if name.replace(" ", "_") == wanted.name)]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        kind = {"tensor(double)": float, "tensor(string)": object}.get(wanted.type)
        feeds[wanted.name] = column.to_numpy(kind)[:, None]
    return session.run(None, feeds)[output]


@pytest.mark.parametrize("form", ["pandas csv", "offsets", "question marks", "categorical"])
def test_the_exported_file_takes_the_frames_own_columns(form):
    (X, y, _), new = visits(1000), visits(300, seed=1)[0]
    X, new = (FORMS[form](x.assign(code=np.arange(len(x)) % 5, row=x.index)) for x in (X, new))
    X["code"] = X["code"].astype("category")
    new = new.astype({"area": object, "smokes": object})
    new.loc[:9, ["area", "smokes", "code"]] = "new", "new", 7
    new.loc[10:19, ["area", "age", "when"]] = None
    with pytest.warns(UserWarning, match="column 'row' looks like an id"):
        model = KernelSelector(probability=True).fit(X, y)
    examples = [None, X.dropna()[:1]] if form == "pandas csv" else [None]
    for example in examples:
        assert served(model, example, new) == pytest.approx(model.predict_proba(new), abs=1e-6)


@given(
    st.lists(
        st.datetimes(datetime.datetime(1600, 1, 1), datetime.datetime(2400, 1, 1)), min_size=30
    )
)
@settings(max_examples=3, derandomize=True, deadline=None)
def test_dates_are_parsed_as_python_does(dates):
    zone = datetime.timezone(-datetime.timedelta(hours=3, minutes=30))
    spellings = (lambda d: f"{d} UTC", lambda d: f"{d}+00", lambda d: d.isoformat() + "Z")
    spellings += (lambda d: d.replace(tzinfo=datetime.timezone.utc).astimezone(zone).isoformat(),)
    texts = pd.DataFrame({"t": [spellings[at % 4](date) for at, date in enumerate(dates)]})
    days = pd.DataFrame({"t": [f"{year}-02-28T00:00Z" for year in range(1600, 2400, 10)]})
    texts, days = (frame.assign(x=0.0) for frame in (texts, days))  # so that outputs are doubles
    model = KernelSelector("linear").fit(days, np.arange(80) > 30)
    in_utc = pl.Series(dates).dt.replace_time_zone("UTC")
    expected = model.decision_function(pl.DataFrame({"t": in_utc, "x": 0.0}))
    assert model.decision_function(texts) == pytest.approx(expected, abs=1e-12)
    assert served(model, None, texts)[:, 1] == pytest.approx(expected, abs=1e-9)


def test_a_cell_that_predict_refuses_gets_no_label():
    X, y, _ = visits(300)
    X = X.astype({"when": str})
    labels = served(KernelSelector().fit(X, y), None, X[:2].assign(when=["soon", X.when[1]]), 0)
    assert labels[0] == np.iinfo(np.int64).min
    assert labels[1] in (0, 1)


def test_an_exported_file_takes_no_rows():
    X, y, _ = visits(200)
    X = X.astype({"when": str})
    assert served(KernelSelector().fit(X, y), None, X[:0]).shape == (0, 2)


def test_durations_and_times_are_seconds():
    seconds = np.random.default_rng(0).integers(86_400, size=200)
    spans, y = pl.DataFrame({"t": pd.to_timedelta(seconds, unit="s").as_unit("us")}), seconds > 3e4
    times = pl.DataFrame({"t": [datetime.time(s // 3600, s // 60 % 60, s % 60) for s in seconds]})
    model = KernelSelector().fit(spans, y)
    for X in (spans.cast(pl.Duration("ms")), spans.to_pandas(), times, spans.to_arrow()):
        assert model.decision_function(X) == pytest.approx(model.decision_function(spans))
    assert model.score(times, y) > 0.97


@pytest.mark.parametrize("levels", [[1, "a", 0.1], [2**60, 2**60 + 1, 2**60 + 2]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_row_alone_has_the_level_that_it_had_among_all(levels, dtype):
    X = pd.DataFrame({"c": pd.Series(levels * 20, dtype=dtype)})
    model = KernelSelector().fit(X, np.arange(60) % 3)
    assert [model.predict(X[at : at + 1])[0] for at in range(3)] == [0, 1, 2]


def test_other_ways_to_hold_rows():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), columns=[*"ab"])
    model, with_missing = KernelSelector().fit(X, X.a > 0), X.astype(object)
    with_missing.loc[0, "b"] = pd.NA
    assert np.array_equal(
        model.predict(with_missing), model.predict(with_missing.astype("Float64"))
    )
    with pytest.raises(TypeError, match="lazy frame; collect it"):
        model.predict(pl.from_pandas(X).lazy())
    assert fitted().explain(pa.Table.from_pandas(visits(3)[0])).data.shape == (3, 7)
