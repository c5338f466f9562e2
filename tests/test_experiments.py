"""The paper's experiments in their quick modes, and the parts that their figures rest on."""

import pkgutil
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import torch
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import SVC

from bench import fetch, heuristics
from bench.data import write_stand_ins, write_table
from bench.networks import load_images
from bench.paper import boosting, selection
from bench.paper.deep_lda import deep_lda_loss, lda_scores
from bench.paper.taichi_data import Taichi
from bench.records import Records
from tests.helpers import real_devices


@pytest.fixture
def run(monkeypatch):
    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module.__name__, *map(str, arguments)])
        module.main()

    return run


def rows_of(page, *first_cells):
    rows = [line[2:-2].split(" | ") for line in page.read_text().splitlines()]
    count = len(first_cells)
    return [row[count:] for row in rows if row[:count] == list(first_cells)]


@real_devices
def test_taichi(backend, run, tmp_path):
    pytest.importorskip("matplotlib")
    from bench.paper import taichi

    run(taichi, "--quick", "--device", backend, "--data", tmp_path, "--out", tmp_path)
    page = tmp_path / "taichi.md"
    for chooser in ("Exact", "Exact, guided"):
        [(gamma, ratio, error, *_)] = rows_of(page, chooser)
        assert (gamma, float(ratio)) == ("19.21", pytest.approx(541.99, rel=2e-3))
        assert float(error) < 2
    assert rows_of(page, "SoftmaxAdam, 300 steps")[0][0] == "1e-05"
    assert (tmp_path / "taichi.png").stat().st_size > 20_000


def test_the_taichi_sets_have_the_papers_sizes():
    assert np.bincount(Taichi.of(5).samples()[1]).tolist() == [629, 628]
    assert np.bincount(Taichi.of(100).samples()[1]).tolist() == [251_313, 251_312]


@pytest.mark.parametrize("gamma", [0.1, 20, 200])
def test_scores_on_the_lattice_are_the_svcs(gamma):
    model, test = SVC(gamma=gamma).fit(*Taichi.of(3).samples()), Taichi.of(7)
    x, y = test.samples()
    assert test.scores(model)[test.inside] == pytest.approx(model.decision_function(x), abs=1e-9)
    assert test.error(model) == pytest.approx(100 * (1 - model.score(x, y)))


@real_devices
def test_selection(backend, run, tmp_path):
    data = write_stand_ins(tmp_path / "data")
    (data / "reported-selection.csv").write_text(
        "set,train_rows,cv_mean_rank,paper_rank,cv_ms,paper_ms\ncancer,152,7.5,9,40,5\n"
    )
    run(selection, "--quick", "--device", backend, "--data", data, "--out", tmp_path)
    page = tmp_path / "selection.md"
    ranks, times = rows_of(page, "cancer", "152")
    assert [cell.partition(" (")[2] for cell in ranks] == ["7.5)", "9.0)", "", "", ""]
    assert times[0].endswith("(40 ms)")
    assert rows_of(page, "Paper's solver", "2")[0][1].endswith("(8×)")
    assert float(ranks[4].split(", ")[1].rstrip("%")) < 10
    contradictory = rows_of(page, "cancer-rounded", "152")[0]
    assert [cell == "infinite" for cell in contradictory] == [False, False, True, False, False]


def test_other_data_under_the_same_name_is_run_again(run, tmp_path):
    for rows in (20, 30):
        write_table(tmp_path / "paper" / "set.npz", np.eye(rows), np.arange(rows) % 2)
        run(selection, "--quick", "--data", tmp_path, "--out", tmp_path)
        assert rows_of(tmp_path / "selection.md", "set")[0][0] == str(rows * 4 // 5)


def test_equal_errors_share_a_rank():
    errors = [5.0, 3.0, 3.0, 4.0]
    ranks = [selection.judge({"gamma": g}, errors)["rank"] for g in selection.GAMMAS[:4]]
    assert ranks == [3, 1, 1, 2]


@real_devices
def test_boosting(backend, run, tmp_path):
    run(boosting, "--quick", "--device", backend, "--out", tmp_path)
    page = tmp_path / "boosting.md"
    [(seeds, *accuracies)] = rows_of(page, "mnist", "fcnet3", "10")
    assert seeds == "1"
    assert len(set(accuracies)) > 2
    assert min(map(float, accuracies)) > 70
    assert rows_of(page, "mnist", "lenet", "10")[0][0] == "1"
    assert rows_of(page, "cifar10", "vit-base", "60") == [["0", *["not run"] * 5]]


def test_training_is_seeded(tmp_path):
    run = {"set": "cifar10", "network": "lenet", "per_class": 10, "method": "exact"}
    run |= {"lr": 5e-3, "weight": 0.1, "epochs": 5}
    data, cpu = write_stand_ins(tmp_path), torch.device("cpu")
    first, other, again = (boosting.train({**run, "seed": s}, data, cpu) for s in (0, 1, 0))
    assert first == again != other


def test_a_setting_is_chosen_without_the_test_set(tmp_path):
    records, cell = Records(tmp_path / "runs"), {"set": "s", "network": "n", "per_class": 10}
    results = {(1, 0): (60, 99), (2, 0): (70, 50), (1, 1): (100, 100)}  # seed 1 is unfinished
    records.all = [
        {**cell, "lr": lr, "seed": seed, "validation": validation, "test": test}
        for (lr, seed), (validation, test) in results.items()
    ]
    assert boosting.best_setting(records, cell, [{"lr": 1}, {"lr": 2}]) == {0: 50}


def test_deep_lda_against_scipy_and_scikit_learn():
    x, y = load_iris(return_X_y=True)
    x = 100 * x  # which makes the ridge negligible
    within = np.mean([np.cov(x[y == label].T) for label in range(3)], 0)
    between = np.cov(np.array([x[y == label].mean(0) for label in range(3)]).T, bias=True)
    weaker, stronger = scipy.linalg.eigvalsh(between, within)[-2:]
    assert stronger > weaker + 1
    features, labels = torch.tensor(x), torch.tensor(y)
    assert deep_lda_loss(features, labels).item() == pytest.approx(-weaker, rel=1e-4)
    expected = LinearDiscriminantAnalysis().fit(x, y).predict(x + 20)
    assert lda_scores(features, labels, features + 20).argmax(1).tolist() == expected.tolist()


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path):
    runs, done = [{"n": n} for n in range(4)], []

    def work(run):
        done.append(run["n"])
        if done == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"square": run["n"] ** 2}

    with pytest.raises(KeyboardInterrupt):
        Records(tmp_path / "runs").complete(runs, work, "")
    records = Records(tmp_path / "runs").complete(runs[::-1], work, "")
    assert done == [0, 1, 2, 3, 2]
    assert [record["square"] for record in records] == [9, 4, 1, 0]


def test_the_data_folder_from_a_mock_of_openml(run, tmp_path, monkeypatch):
    def fetch_openml(name, as_frame, **options):
        if not as_frame:
            pixels = 784 if name == "mnist_784" else 3072
            x = np.arange(12)[:, None] + np.arange(pixels) // 1024 * 100  # by row and channel
            return x, np.array(["0", "1"] * 6, dtype=object)
        columns = {"size": [1, np.nan, 3], "kind": pd.Categorical(["b", None, "a"]), "none": np.nan}
        return pd.DataFrame(columns), pd.Series(["+", "-", "+"], dtype="category")

    monkeypatch.setattr(fetch, "fetch_openml", fetch_openml)
    monkeypatch.setattr(fetch, "TEST_IMAGES", 4)
    monkeypatch.setattr(fetch, "POOL_PER_CLASS", 3)
    run(fetch, tmp_path)
    assert len(list(tmp_path.glob("paper/*.npz"))) == 15
    table = np.load(tmp_path / "paper" / "magic.npz")
    assert table["X"] == pytest.approx(1.5**0.5 * np.array([[-1, 1, 0], [0, 0, 0], [1, -1, 0]]))
    assert table["y"].tolist() == [0, 1, 0]
    pool, test = load_images(tmp_path / "images" / "cifar10.npz")
    assert pool.y.tolist() == [0, 0, 0, 1, 1, 1]
    assert (255 * test.x[0]).mean((1, 2)).tolist() == pytest.approx([8, 108, 208])
    assert load_images(tmp_path / "images" / "mnist.npz")[1].x.shape == (4, 1, 28, 28)


@pytest.mark.parametrize("rule", list(heuristics.WITHOUT)[1:])
def test_each_rule_that_the_benchmark_switches_off_exists(rule):
    for name, replacement in heuristics.WITHOUT[rule].items():
        assert pkgutil.resolve_name(f"vcfast._sklearn.{name}") != replacement
