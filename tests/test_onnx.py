"""Exported files give, in onnxruntime, the answers of the estimators."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import vcfast.onnx
from vcfast import Gaussian, HullClassifier, KernelSelector, Laplacian, Linear, Polynomial
from vcfast._sklearn.export import scores

ROOT = Path(__file__).parents[1]
PLAIN = {"zipmap": False}
NAMES = ["rbf", "laplacian", "linear", "poly"]
every_kernel = pytest.mark.parametrize("kernel", NAMES)
either_storage = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])


def sample(classes=3, rows=90, columns=5, seed=0):
    """Returns overlapping classes, with enough zeros that a sparse fit stays sparse."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % classes
    x = (
        rng.normal(size=(rows, columns))
        + np.random.default_rng(9).normal(size=(classes, columns))[y]
    )
    return x * (rng.random(x.shape) < 0.35), y


def with_zero_columns(x):
    return np.c_[x, np.zeros_like(x), np.zeros_like(x)]


def serve(exported, x):
    """Returns the outputs by name."""
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    runner = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    feed = {name: x[[name]].to_numpy() for name in x} if isinstance(x, pd.DataFrame) else {"X": x}
    return dict(zip((o.name for o in runner.get_outputs()), runner.run(None, feed), strict=True))


def decisions(model, x):
    found = model.decision_function(x)
    return found if found.ndim == 2 else np.c_[-found, found]


def assert_agrees(model, x, tol=1e-8, **arguments):
    exported = to_onnx(model, x[:1], options=PLAIN, **arguments)
    label, by_class = serve(exported, x).values()
    expected = model.predict_proba(x) if hasattr(model, "predict_proba") else decisions(model, x)
    assert label.tolist() == model.predict(x).tolist()
    np.testing.assert_allclose(by_class, expected, rtol=tol, atol=tol)
    return exported


@every_kernel
@either_storage
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("probability", [False, True])
def test_kernels(kernel, store, classes, probability):
    x, y = sample(classes)
    model = HullClassifier(kernel, probability=probability).fit(store(x), y)
    assert_agrees(model, sample(classes, seed=1)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_input_types(dtype):
    x, y = sample()
    x = (10 * x).astype(dtype)
    exported = assert_agrees(HullClassifier().fit(x, y), x, 1e-5)
    assert serve(exported, x)["probabilities"].dtype == (dtype if dtype is np.float64 else "f4")


@every_kernel
def test_batch_sizes(kernel, monkeypatch):
    x, y = sample()
    model = HullClassifier(kernel, probability=True).fit(x, y)
    monkeypatch.setattr(scores, "rows_per_block", lambda model: 8)
    exported = to_onnx(model, x[:1], options=PLAIN)
    for rows in (0, 1, 8, 9, 83):
        label, probabilities = serve(exported, x[:rows]).values()
        assert label.tolist() == model.predict(x)[:rows].tolist()
        assert probabilities == pytest.approx(model.predict_proba(x)[:rows])


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["b", "ñandú", "猫"]),
        np.array(["b", "a b", "a_b"], object),
        np.array([9, -3, 2**40]),
        np.array([9, 3], np.uint8),
        np.array([True, False]),
        np.array([2.0, -1.0, 7.0]),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels(labels):
    x, y = sample(len(labels))
    model = HullClassifier(probability=True).fit(x, labels[y])
    predicted, expected = model.predict(x).tolist(), model.predict_proba(x)

    zipped = serve(to_onnx(model, x[:1]), x)
    assert zipped["output_label"].tolist() == predicted
    rows = [[row[label] for label in model.classes_] for row in zipped["output_probability"]]
    assert np.array(rows) == pytest.approx(expected)

    label, *columns = serve(to_onnx(model, x[:1], options={"zipmap": "columns"}), x).values()
    assert label.tolist() == predicted
    assert np.stack(columns, 1) == pytest.approx(expected)

    listed = serve(to_onnx(model, x[:1], options={**PLAIN, "output_class_labels": True}), x)
    assert listed["label"].tolist() == predicted
    assert listed["class_labels"].tolist() == model.classes_.tolist()


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_raw_scores_and_class_numbers(in_pipeline):
    x, y = sample()
    model = HullClassifier(probability=True)
    model = (make_pipeline(model) if in_pipeline else model).fit(x, y + 5)
    raw = "hullclassifier__raw_scores" if in_pipeline else "raw_scores"
    found = serve(to_onnx(model, x[:1], options={**PLAIN, raw: True, "nocl": True}), x)
    assert found["label"].tolist() == (model.predict(x) - 5).tolist()
    assert found["probabilities"] == pytest.approx(model.decision_function(x))


def test_scores_are_not_zipped():
    x, y = sample()
    assert list(serve(to_onnx(HullClassifier().fit(x, y), x[:1]), x)) == ["label", "probabilities"]


def test_a_tie_goes_to_the_first_class():
    x = np.array([[-1.0], [1.0]])
    assert_agrees(HullClassifier("linear").fit(x, [4, 7]), np.zeros((1, 1)))


def test_probabilities_of_huge_scores():
    x, y = sample(4)
    assert_agrees(HullClassifier("poly", probability=True).fit(x, y), 1e3 * x)


@pytest.mark.parametrize("opset", [13, 17, 18, 21])
@either_storage
def test_opsets(opset, store):
    x, y = sample()
    model = HullClassifier("laplacian", probability=True).fit(store(x), y)
    exported = assert_agrees(model, x, target_opset=opset)
    assert {(o.domain, o.version) for o in exported.opset_import} == {("", opset)}


def test_data_frames():
    x, y = sample()
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1].astype("f4"), "c": (9 * x[:, 2]).astype(int)})
    assert_agrees(HullClassifier().fit(frame, y), frame)

    frame = pd.DataFrame(x[:, :2].astype("f4"), columns=["a", "b"])
    frame["c"] = np.where(x[:, 2] > 0, "up", "down")
    encode = make_column_transformer((StandardScaler(), ["a", "b"]), (OneHotEncoder(), ["c"]))
    selector = KernelSelector([Gaussian(0.5), Linear()], [1, 4], probability=True)
    assert_agrees(make_pipeline(encode, selector).fit(frame, y), frame, 1e-5)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"C": [1, 2]}, cv=2),
        lambda model: VotingClassifier([("a", model)], voting="soft", flatten_transform=False),
    ],
    ids=["search", "voting"],
)
@pytest.mark.parametrize("labels", [[0, 1, 2], ["a", "b", "c"]])
def test_inside_other_estimators(wrap, labels):
    x, y = sample()
    x = x.astype("f4")
    assert_agrees(wrap(HullClassifier(probability=True)).fit(x, np.array(labels)[y]), x, 1e-5)


AWKWARD = {
    "shift": lambda x: x + 1e6,
    "float32 shift": lambda x: (x + 1e4).astype("f4"),
    "huge column": lambda x: np.c_[x, np.full(len(x), 1e15)],
    "large units": lambda x: x * 1e6,
    "small units": lambda x: x * 1e-6,
}


@pytest.mark.parametrize("kernel", NAMES[:3])
@either_storage
@pytest.mark.parametrize("change", AWKWARD)
def test_awkward_features(kernel, store, change):
    (x, y), new = sample(), sample(seed=1)[0]
    x, new = (with_zero_columns(AWKWARD[change](rows)) for rows in (x, new))
    C = 1 / x[:, 0].var() if kernel == "linear" else 1.0
    model = HullClassifier(kernel, float(C)).fit(store(x), y)
    assert sparse.issparse(model._model.expansion.vectors) == (store is sparse.csr_array)
    assert_agrees(model, new, 1e-4 if x.dtype == "f4" else 1e-8)


@pytest.mark.parametrize("kernel", [Gaussian(0.3), Laplacian(0.3)])
@either_storage
def test_clusters_far_apart(kernel, store):
    (x, y), new = sample(), sample(seed=1)[0]
    x[:30, :2] += 1e8
    new[:30, :2] += 1e8
    x, new = with_zero_columns(x), with_zero_columns(new)
    assert_agrees(HullClassifier(kernel).fit(store(x), y), new)


def test_linear_pairs_far_apart():
    x, y = sample(4)
    far = x + 1e6 * (y >= 2)[:, None]
    model = HullClassifier("linear").fit(far, y)
    # `predict` loses digits here, so the reference takes differences.
    values = -((far[:, None] - model.support_vectors_) ** 2).sum(2) / 2
    starts = model.n_support_.cumsum() - model.n_support_
    sums = np.add.reduceat(values[:, None] * model.multipliers_, starts, axis=2)
    table = sums.transpose(0, 2, 1) - sums + model.offsets_
    expected = (np.sign(table).sum(2) + 3) / 2 + table.sum(2) / (3 * (abs(table.sum(2)) + 1))
    found = serve(to_onnx(model, far[:1]), far)["probabilities"]
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("kernel", "C"), [(Gaussian(1e-12), 1e12), (Gaussian(0.2), 1e8), (Laplacian(1e-12), 1e12)]
)
def test_large_C(kernel, C):
    x, y = sample(rows=45, columns=12)
    assert_agrees(HullClassifier(kernel, C).fit(x, y), sample(columns=12, seed=1)[0])


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes(kernel):
    x, y = sample(77, 231, 40)
    model = HullClassifier(kernel, probability=True).fit(x, y)
    assert assert_agrees(model, x[:20]).ByteSize() < 3 * model.multipliers_.nbytes


def test_a_linear_file_holds_no_support_vectors():
    x, y = sample(rows=2000)
    assert assert_agrees(HullClassifier("linear").fit(x, y), x).ByteSize() < 10_000


@every_kernel
@pytest.mark.parametrize("store", [sparse.csr_matrix, sparse.coo_matrix])
def test_a_sparse_matrix_is_as_a_sparse_array(kernel, store):
    x, y = sample()
    model = HullClassifier(kernel).fit(store(x), y)
    assert_agrees(model, x)
    assert model.intercept_ == pytest.approx(HullClassifier(kernel).fit(x, y).intercept_, abs=1e-2)


@pytest.mark.parametrize("kernel", [Gaussian(0.1), Laplacian(0.1), Linear(), Polynomial()])
def test_sparse_vectors_stay_sparse(kernel):
    rng, rows = np.random.default_rng(0), np.arange(3000) // 10
    x = sparse.csr_array((rng.random(3000), (rows, rng.integers(0, 400, 3000) * 50)), (300, 20_000))
    model = HullClassifier(kernel).fit(x, np.arange(300) % 12)
    assert assert_agrees(model, x[:10].toarray()).ByteSize() < 400_000


@every_kernel
@either_storage
@pytest.mark.parametrize("classes", [2, 3])
def test_a_basis_and_a_weight_vector(small_is_large, kernel, store, classes):
    x, y = sample(classes, rows=900)
    x = with_zero_columns(x)
    model = HullClassifier(kernel, probability=True).fit(store(x), y)
    assert len(model.support_) < 80
    assert_agrees(model, x)


@either_storage
def test_scaled_columns(store):
    x, y = sample(rows=300)
    x = with_zero_columns(x * [1, 1000, 1, 0.001, 1])
    model = KernelSelector("auto", probability=True).fit(store(x), y)
    assert np.ptp(model.feature_scales_) > 0
    assert_agrees(model, x)


@either_storage
def test_ranked_columns(store):
    x, y = sample(rows=300)
    x = with_zero_columns(np.sinh(4 * x))
    model = KernelSelector("auto").fit(store(x), y)
    assert hasattr(model.best_estimator_, "feature_knots_")
    exported = assert_agrees(model, np.r_[x, 3 * x])
    assert np.isnan(serve(exported, x[:1] + np.r_[np.inf, np.zeros(14)])["probabilities"]).all()


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/stored/*.pickle")), ids=lambda p: p.stem)
def test_older_pickles(path):
    stored = pickle.loads(path.read_bytes())
    for estimator, _ in stored["estimators"]:
        assert_agrees(estimator, stored["x"])


def test_columns_are_matched_by_name():
    x, y = sample()
    frame = pd.DataFrame(x, columns=[*"abcde"]).assign(b=np.int16(5 * x[:, 1]), c=x[:, 2] > 0)
    model, other = HullClassifier().fit(frame, y), frame[[*"edcba"]]
    session = onnxruntime.InferenceSession(to_onnx(model, other[:1]).SerializeToString())
    labels = session.run(None, {name: other[[name]].to_numpy() for name in other})[0]
    assert np.array_equal(labels, model.predict(frame))
    with pytest.raises(ValueError, match=r"lacks the fitted columns \['a'\]"):
        to_onnx(model, frame[:1].rename(columns={"a": "z"}))
    scaled = make_pipeline(StandardScaler(), HullClassifier()).fit(frame[[*"ade"]], y)
    with pytest.raises(ValueError, match="pipeline was fitted on the columns"):
        to_onnx(scaled, frame[[*"eda"]][:1])
    mixed = frame[[*"bad"]].astype({"b": np.int64})
    with pytest.raises(ValueError, match="would round the columns"):
        to_onnx(scaled.fit(mixed, y), mixed[:1])


def test_small_integers():
    x, y = sample()
    x = np.int16(10 * x)
    assert_agrees(HullClassifier().fit(x, y), x, 1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("labels", [np.arange(3), np.array([*"abc"])], ids=["numbers", "strings"])
@every_kernel
def test_a_row_that_predict_refuses_gets_no_label(kernel, labels, bad):
    x, y = sample()
    model = HullClassifier(kernel).fit(x, labels[y])
    x[1, 2] = bad
    found = serve(to_onnx(model, x[:1]), x)
    assert found["label"][1] not in labels.tolist()
    assert np.isnan(found["probabilities"][1]).all()
    assert np.array_equal(found["label"][2:], model.predict(x[2:]))


def test_errors():
    x, y = sample()
    for unfitted in (HullClassifier(), KernelSelector()):
        with pytest.raises(NotFittedError):
            to_onnx(unfitted, x[:1])
    with pytest.raises(ValueError, match="refit=False"):
        to_onnx(KernelSelector([Linear()], [1], refit=False).fit(x, y), x[:1])
    with pytest.raises(ValueError, match="precomputed"):
        to_onnx(HullClassifier("precomputed").fit(x @ x.T, y), x[:1] @ x.T)
    model = HullClassifier(probability=True).fit(x, y)
    with pytest.raises(ValueError, match="at least 13, not 12"):
        to_onnx(model, x[:1], target_opset=12)
    with pytest.raises(ValueError, match="4 columns, but the fit had 5"):
        to_onnx(model, x[:1, :4])
    with pytest.raises(ValueError, match="matrix of numbers"):
        to_onnx(model, x[:1].astype(str))
    with pytest.raises(ValueError, match="needs zipmap=False"):
        to_onnx(model, x[:1], options={"output_class_labels": True})


def run_without(modules, script, *arguments):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n{script}"
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


SERVER = """
import numpy as np, onnxruntime
for stem in sys.argv[1:]:
    runner = onnxruntime.InferenceSession(stem + ".onnx")
    np.savez(stem, *runner.run(None, {"X": np.load(stem + ".npy")}))
"""


def test_serving_needs_only_onnxruntime(tmp_path):
    (x, y), expected = sample(), {}
    for kernel, shift in [*((name, 0) for name in NAMES), *((name, 1e6) for name in NAMES[:3])]:
        stem, rows = tmp_path / f"{kernel}{int(shift)}", x + shift
        model = HullClassifier(kernel, probability=True).fit(rows, y)
        onnx.save(to_onnx(model, rows[:1], options=PLAIN), f"{stem}.onnx")
        np.save(stem, rows)
        expected[stem] = model.predict(rows), model.predict_proba(rows)
    done = run_without(["torch", "sklearn", "vcfast", "skl2onnx", "onnx"], SERVER, *expected)
    assert done.returncode == 0, done.stderr
    for stem, (labels, probabilities) in expected.items():
        with np.load(f"{stem}.npz") as served:
            assert served["arr_0"].tolist() == labels.tolist()
            assert served["arr_1"] == pytest.approx(probabilities, abs=1e-8)


def test_skl2onnx_is_optional():
    done = run_without(["skl2onnx", "onnx"], "import vcfast; print('imported'); import vcfast.onnx")
    assert done.stdout.strip() == "imported"
    assert done.stderr.strip().endswith('pip install "vcfast[onnx]"')


def test_the_modules_public_names():
    assert [name for name in vars(vcfast.onnx) if not name.startswith("_")] == ["input_types"]
