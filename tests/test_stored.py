"""What each release stored opens and gives the answers that it gave then."""

import pickle
from pathlib import Path

import pytest
import torch
from sklearn.base import clone
from torch import nn

import vcfast

FOLDER = Path(__file__).parent / "stored"
RELEASES = sorted(path.stem for path in FOLDER.glob("*.pickle"))


@pytest.mark.parametrize("release", RELEASES)
def test_pickles(release):
    stored = pickle.loads((FOLDER / f"{release}.pickle").read_bytes())
    x, y = stored["x"], stored["y"]
    for (estimator, _), found in zip(
        stored["estimators"], stored.get("probabilities", []), strict=False
    ):
        assert estimator.predict_proba(x) == pytest.approx(found, abs=1e-9)
    for estimator, scores in stored["estimators"]:
        if isinstance(estimator, vcfast.KernelSelector):
            results = estimator.results_
            assert estimator.best_score_ == results["score"][results["rank"].argmin()]
        assert estimator.decision_function(x) == pytest.approx(scores, abs=1e-9)
        assert estimator.exact_ == (estimator.max_basis == "auto")
        assert estimator.feature_scales_.shape == x.shape[1:]
        assert clone(estimator).get_params() == estimator.get_params()
        assert estimator.fit(x, y).score(x, y) > 0.8
    loss, value = stored["loss"]
    assert loss(torch.tensor(x), y).item() == pytest.approx(value, rel=1e-4)


@pytest.mark.parametrize("release", RELEASES)
def test_a_migrated_estimator_can_be_stored_again(release):
    stored = pickle.loads((FOLDER / f"{release}.pickle").read_bytes())
    for estimator, scores in stored["estimators"]:
        again = pickle.loads(pickle.dumps(estimator))
        assert again.decision_function(stored["x"]) == pytest.approx(scores, abs=1e-9)


@pytest.mark.parametrize("release", ["0.4.0-basis-and-scales", "0.4.0-ranks"])
def test_an_older_choice_gains_its_column_map(release):
    stored = pickle.loads((FOLDER / f"{release}.pickle").read_bytes())
    selector, scores = stored["estimators"][0]
    assert selector.results_["params"][selector.results_["rank"].argmin()] == selector.best_params_
    for model in (vcfast.HullClassifier(**selector.best_params_), clone(selector.best_estimator_)):
        model.set_params(probability=False).fit(stored["x"], stored["y"])
        assert model.decision_function(stored["x"]) == pytest.approx(scores, abs=1e-3)


def test_an_older_selector_keeps_its_default_family():
    older = vcfast.KernelSelector.__new__(vcfast.KernelSelector)
    older.__setstate__({"kernels": None, "Cs": None, "criterion": "span"})
    assert older.get_params() == vcfast.KernelSelector("rbf").get_params()
    assert pickle.loads(pickle.dumps(vcfast.KernelSelector(None))).kernels is None


def test_a_later_format_is_refused():
    state = vcfast.HullClassifier().__getstate__() | {"_format": 99}
    with pytest.raises(ValueError, match="stored by a later release"):
        vcfast.HullClassifier().__setstate__(state)


@pytest.mark.parametrize("release", [name for name in RELEASES if "-" not in name])
def test_state_dicts(release):
    stored = torch.load(FOLDER / f"{release}.pt")
    loss = vcfast.VCLoss(kernel=vcfast.Gaussian(nn.Parameter(torch.ones(()))))
    model = nn.ModuleDict({"head": vcfast.VCHead(4, 3), "loss": loss})
    model.load_state_dict(stored["state"])
    torch.testing.assert_close(model["head"](stored["x"]), stored["logits"])
    assert loss.gamma == 0.5


def test_a_pickled_head_from_before_it_had_a_scale():
    stored = torch.load(FOLDER / "0.3.0-head.pt", weights_only=False)
    torch.testing.assert_close(stored["head"](stored["x"]), stored["logits"])
    vcfast.VCHead(4, 3).load_state_dict(stored["head"].state_dict())
    stored["head"].reset_parameters()
    assert stored["head"].scale == 1


def test_pickles_name_no_private_module():
    x, y = torch.eye(4).numpy(), [0, 1, 0, 1]
    selector = vcfast.KernelSelector(solver=vcfast.Exact(), probability=True).fit(x, y)
    mapped = vcfast.HullClassifier(columns=vcfast.ColumnMap([1, 2, 3, 4])).fit(x, y)
    everything = selector, mapped, vcfast.VCLoss(kernel=vcfast.Linear()), vcfast.VCHead(2, 2)
    assert b"vcfast._" not in pickle.dumps((everything, vcfast.vc_loss))


def test_functions_that_were_pickled_under_private_names():
    assert pickle.loads(b"cvcfast._loss\nvc_loss\n.") is vcfast.vc_loss
    assert pickle.loads(b"cvcfast._programs\nhull_distance\n.") is vcfast.hull_distance


@pytest.mark.parametrize("device", ["cuda", torch.device("cuda", 1)])
def test_a_model_from_a_gpu_predicts_without_one(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    x, y = torch.eye(6).numpy(), [0, 1] * 3
    selector = vcfast.KernelSelector().fit(x, y)
    expected = selector.decision_function(x)
    for model in (selector, selector.best_estimator_):
        with pytest.raises(ValueError, match="mps"):  # so it reaches prediction
            model.set_params(device="mps").predict(x)
        loaded = pickle.loads(pickle.dumps(model.set_params(device=device)))
        assert loaded.decision_function(x) == pytest.approx(expected)


def test_a_model_whose_held_out_probabilities_were_never_read():
    stored = pickle.loads((FOLDER / "tables" / "0.6.0-unread.pickle").read_bytes())
    assert stored["selector"].held_out_proba_[::20] == pytest.approx(stored["held_out"], abs=1e-2)


@pytest.mark.parametrize("release", ["0.5.0", "0.6.0"])
def test_a_table(release):
    stored = pickle.loads((FOLDER / "tables" / f"{release}.pickle").read_bytes())
    model, x = stored["selector"], stored["x"]
    assert model.predict_proba(x) == pytest.approx(stored["probabilities"], abs=1e-9)
    assert model.explain(x[:2]).values == pytest.approx(stored["values"], abs=1e-7)
    assert (model.predict_set(x) == stored["sets"]).all()
    if release != "0.5.0":
        assert (model.predict_set(x, by_class=True) == stored["sets by class"]).all()
    assert model.held_out_proba_ == pytest.approx(stored["held_out"])
    assert (
        vcfast.HullClassifier(**model.best_params_).fit(x, stored["y"]).score(x, stored["y"]) > 0.7
    )
