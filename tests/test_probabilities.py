import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logsumexp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel

from tests.helpers import blobs, noisy_table
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector
from vcfast._sklearn.data.validation import prepare
from vcfast._sklearn.evaluation.held_out import HeldOut
from vcfast._sklearn.evaluation.log_loss import calibrate
from vcfast._sklearn.model.calibration import Calibration

both = pytest.mark.parametrize(
    "model",
    [HullClassifier(probability=True), KernelSelector(probability=True)],
    ids=["alone", "selector"],
)


def logistic(rows, shift=0.0, seed=0):
    """Returns rows, labels and the true probabilities."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    truth = expit(1.5 * X[:, 0] - X[:, 1] + shift)
    return X, (random.random(rows) < truth).astype(int), truth


@pytest.mark.parametrize("classes", [2, 5])
def test_the_calibration_is_the_least_log_loss(classes):
    random, n = np.random.default_rng(0), 300
    y = np.sort(random.integers(classes, size=n))
    merits = 0.6 * np.eye(classes)[y].T + random.normal(0, 0.4, (classes, n))
    merits[0] += 0.3
    second, first = np.tril_indices(classes, -1)
    table, smoothing = np.zeros((classes, classes, n)), 2 / (n + 2)
    table[first, second] = merits[first] - merits[second] + random.normal(0, 0.1, (len(first), n))
    table = table - table.swapaxes(0, 1)
    targets = (1 - smoothing) * np.eye(classes)[y].T + smoothing / classes

    def loss(point):
        slope, biases = point[0], point[1:]
        exponents = -(slope * table + biases[:, None, None] - biases[:, None])
        penalty = biases @ biases if classes > 2 else 0
        return penalty - (targets * log_softmax(-logsumexp(exponents, 1), 0)).sum()

    data = prepare(HullClassifier(), np.zeros((n, 1)), y, None)
    found = calibrate(HeldOut(data, np.arange(n), table[y, :, np.arange(n)].T, None, []))
    assert loss(np.r_[found.slope, found.biases]) < minimize(loss, np.ones(classes + 1)).fun + 0.02


@pytest.mark.parametrize(
    "model",
    [
        HullClassifier(Gaussian(0.05), 1),
        HullClassifier(Gaussian(0.05), 1e-3),
        HullClassifier("linear", class_weight="balanced"),
        HullClassifier(Gaussian(0.05), 0.01, solver=Exact(memory=8 * 400**2)),
        KernelSelector(),
        KernelSelector(scoring="roc_auc"),
        KernelSelector(cv=5),
        KernelSelector(criterion="radius_margin"),
    ],
    ids=repr,
)
def test_they_are_close_to_the_true_probabilities(model):
    X, y, _ = logistic(1500, shift=-2)
    X_test, _, truth = logistic(2000, shift=-2, seed=1)
    found = clone(model).set_params(probability=True).fit(X, y).predict_proba(X_test)
    assert abs(found[:, 1] - truth).mean() < 0.045


@pytest.mark.parametrize("memory", [2**31, 8 * 300**2], ids=["all rows", "a sample"])
@pytest.mark.parametrize("gamma", [1, 1e4])
def test_a_model_that_memorises_noise_is_not_confident(gamma, memory):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1600, 8)), (random.random(1600) < 0.3).astype(int)
    model = HullClassifier(Gaussian(gamma), 100, probability=True, solver=Exact(memory=memory))
    found = model.fit(X[:800], y[:800]).predict_proba(X[800:])
    assert log_loss(y[800:], found) < 0.63  # the classes' shares give 0.61
    assert model.probability_slope_ >= 0


@both
@pytest.mark.parametrize("classes", [2, 3, 30])
def test_they_sum_to_one_and_agree_with_predict(model, classes):
    X, y = (part.numpy() for part in blobs(3000, 12, classes, shift=1.0))
    names = np.char.add("class ", y.astype(str))
    model = clone(model).fit(X[:600], names[:600])
    found = model.predict_proba(X[600:])
    assert found.sum(1) == pytest.approx(1)
    assert np.exp(model.predict_log_proba(X[600:])) == pytest.approx(found)
    assert model.predict_proba(X[600:601]) == pytest.approx(found[:1], rel=1e-12)
    assert np.array_equal(model.classes_[found.argmax(1)], model.predict(X[600:]))
    accuracy = model.score(X[600:], names[600:])
    assert found.max(1).mean() == pytest.approx(accuracy, abs=0.04)
    plain = clone(model).set_params(probability=False).fit(X[:600], names[:600])
    assert accuracy > plain.score(X[600:], names[600:]) - 0.01


@both
def test_copies_and_the_weights_unit_change_nothing(model):
    X, y = noisy_table(200, classes=3)
    model = clone(model).set_params(solver=Exact(1e-9))
    expected = model.fit(X, y).predict_proba(X)
    if isinstance(model, HullClassifier):
        model.set_params(C=0.5)
    assert model.fit(np.r_[X, X], np.r_[y, y]).predict_proba(X) == pytest.approx(expected, abs=1e-4)
    assert model.fit(X, y, np.full(200, 2)).predict_proba(X) == pytest.approx(expected, abs=1e-4)


def test_every_form_of_the_data_gives_the_same(backend):
    X, y = noisy_table(60, classes=3)
    X[:, 1:] = np.maximum(X[:, 1:] - 0.5, 0)
    model = HullClassifier(Gaussian(0.2), probability=True, solver=Exact(1e-9))
    expected = model.fit(X, y).predict_proba(X)
    model.set_params(device=backend)
    for kernel, form in [
        (model.kernel, sparse.csr_array(X)),
        ("precomputed", rbf_kernel(X, gamma=0.2)),
    ]:
        found = model.set_params(kernel=kernel).fit(form, y).predict_proba(form)
        assert found == pytest.approx(expected, abs=1e-4)


@both
@pytest.mark.parametrize("sizes", [[1, 1], [1, 1, 1], [1, 30], [2, 2], [1, 20, 20]], ids=str)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tiny_classes_get_sane_probabilities(model, sizes):
    y = np.arange(len(sizes)).repeat(sizes)
    X = 5 * np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.3, (len(y), 3))
    found = clone(model).fit(X, y).predict_proba(X)
    assert 0 < found.min() < found.max() < 1
    assert np.array_equal(found.argmax(1), y)


def test_logarithms_stay_finite_far_from_the_boundary():
    X, y, _ = logistic(100)
    logs = HullClassifier("linear", probability=True).fit(X, y).predict_log_proba(1e4 * X)
    assert -np.inf < logs.min() < -1000


@both
def test_they_exist_only_when_asked_for(model):
    X, y, _ = logistic(50)
    with pytest.raises(NotFittedError):
        model.predict_proba(X)
    plain = clone(model).fit(X, y).set_params(probability=False).fit(X, y)
    assert not hasattr(plain, "predict_proba")
    assert not hasattr(plain, "predict_log_proba")
    with pytest.raises(NotFittedError, match="fit again"):
        plain.set_params(probability=True).predict_proba(X)


@pytest.mark.parametrize(("classes", "rows"), [(2, 1), (3, 9), (40, 17)])
def test_coupling_follows_its_formula(classes, rows):
    random = np.random.default_rng(classes)
    scores = random.normal(size=(rows, classes * (classes - 1) // 2)) * 10.0 ** random.integers(
        -1, 4, (rows, 1)
    )
    table, biases = np.zeros((rows, classes, classes)), random.normal(size=classes)
    second, first = np.tril_indices(classes, -1)
    table[:, first, second], table[:, second, first] = scores, -scores
    logits = -logsumexp(-(1.5 * table + biases[:, None] - biases), 2)
    found = Calibration(1.5, biases).log_probabilities(scores)
    np.testing.assert_allclose(found, log_softmax(logits, 1), rtol=1e-12, atol=1e-11)
    scores[0, 0] = np.inf
    assert np.isnan(Calibration(1.5, biases).log_probabilities(scores)[0]).all()
