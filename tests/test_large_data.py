"""What large data asks of the estimators: a search at size, bounded memory, and a cluster."""

import os
import signal
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score

from tests.helpers import noisy_table, real_devices
from vcfast import Exact, Gaussian, HullClassifier, KernelSelector
from vcfast._core import memory, native
from vcfast._core.solver import Budget, passes
from vcfast._sklearn.data import rows

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("small_is_large")]


def checkerboard(count, seed=0, cells=4):
    """A few hundred rows show nothing of the pattern, and a tenth of the labels are wrong."""
    random = np.random.default_rng(seed)
    X = random.uniform(0, cells, (count, 2))
    return X, (X.astype(int).sum(1) % 2) ^ (random.random(count) < 0.1)


@real_devices
@pytest.mark.parametrize("scoring", [None, "roc_auc", "f1", "neg_log_loss"])
def test_the_score_is_that_of_the_fitted_size(backend, scoring):
    selector = KernelSelector(scoring=scoring, probability=True, max_basis=150, device=backend)
    selector.fit(*checkerboard(12_000))
    test = checkerboard(12_000, seed=1)
    assert not selector.exact_
    assert selector.results_["n_rows"][selector.results_["rank"].argmin()] == 12_000
    assert selector.best_score_ == pytest.approx(selector.score(*test), abs=0.02)
    assert (selector.predict(test[0]) == test[1]).mean() > 0.85
    assert log_loss(test[1], selector.predict_proba(test[0])) < 0.43


def test_the_choice_is_fitted_as_a_classifier_would_be():
    X, y = noisy_table(1500, 3)
    selector = KernelSelector(random_state=3).fit(X, y)
    again = clone(selector.best_estimator_).fit(X, y)
    assert np.array_equal(again.decision_function(X), selector.decision_function(X))
    assert not hasattr(KernelSelector(refit=False).fit(X, y), "exact_")


@pytest.mark.parametrize("search", ["guided", "grid"])
def test_folds_score_as_refitting_does(search):
    X, y = noisy_table(1500, 3)
    folds, weights = KFold(3, shuffle=True, random_state=0), np.ones(1500)
    selector = KernelSelector("linear", [0.001], cv=folds, search=search).fit(X, y, weights)
    exact = HullClassifier("linear", 0.001, max_basis=None)
    assert selector.best_score_ == pytest.approx(
        cross_val_score(exact, X, y, cv=folds).mean(), abs=0.005
    )


def test_groups_are_held_out_whole():
    random, groups = np.random.default_rng(0), np.arange(3000) % 30
    X = 5 * random.normal(size=(30, 4))[groups] + random.normal(size=(3000, 4)) / 10
    y = random.permutation(30)[groups] % 2  # it says nothing of a new group
    assert KernelSelector(max_basis=60).fit(X, y, groups=groups).best_score_ < 0.8


def test_a_class_that_a_fold_lacks_is_never_predicted_there():
    X, y = noisy_table(1200)
    X[:100], y[:100] = X[:100] + 50, 2
    split = [(np.arange(100, 1200), np.arange(100))]
    with pytest.warns(UserWarning, match="never predicts class 2"):
        assert KernelSelector([Gaussian(0.1)], [1], cv=split).fit(X, y).best_score_ == 0


def test_very_many_groups_are_bundled(set_constants):
    set_constants(_MOST_GROUPS=20)
    X, y = checkerboard(200)
    copied = np.arange(1000) % 200
    selector = KernelSelector([Gaussian(1e4)], [100], max_basis=None)
    assert selector.fit(X[copied], y[copied], groups=copied.astype(str)).best_score_ < 0.7


def test_families_compete_at_size():
    X, y = checkerboard(3000, cells=2)
    selector = KernelSelector(["linear", "rbf", "poly"]).fit(X, y)
    final = pd.DataFrame(selector.results_).query("n_rows == 3000")
    assert len({type(kernel) for kernel in final.param_kernel}) == 3
    assert selector.score(*checkerboard(3000, 1, cells=2)) > 0.85


def test_text_with_a_million_columns():
    random = np.random.default_rng(0)
    y = random.integers(3, size=3000)
    words = np.c_[random.integers(10**6, size=(3000, 5)), 100 * y + random.integers(100, size=3000)]
    X = sparse.csr_array(
        (np.ones(words.size, int), words.ravel(), 6 * np.arange(3001)), (3000, 10**6)
    )
    selector = KernelSelector("linear", [0.1, 1], probability=True).fit(X[:2500], y[:2500])
    assert selector.exact_
    assert len(selector.best_estimator_.support_) == 0
    assert selector.score(X[2500:], y[2500:]) > 0.97


@pytest.mark.parametrize(
    ("kernels", "dtype", "order"),
    [("rbf", np.int8, "C"), ("rbf", np.float32, "F"), ("linear", np.float32, "C")],
)
def test_a_mapped_file_is_never_copied_whole(
    tmp_path, monkeypatch, set_constants, kernels, dtype, order
):
    X, y = noisy_table(6000)
    X = np.tile((10 * X).astype(np.int8), 20).astype(dtype, order)
    np.save(tmp_path / "X.npy", X)
    mapped, fetched, on_host = np.load(tmp_path / "X.npy", mmap_mode="r"), [], rows.Rows.on_host
    set_constants(VALUES_PER_BLOCK=20_000, _BLOCK_VALUES=20_000)
    set_constants(SCORES_PER_BLOCK=50_000, PILOT_ROWS=500, _PRODUCT_ROWS=200)
    monkeypatch.setattr("vcfast._core.solver.primal.spare_bytes", lambda *_, **__: 0)
    selector = KernelSelector(kernels, probability=True)
    expected = clone(selector).fit(X.astype(np.result_type(dtype, 1.0)), y).predict_proba(X[:50])
    monkeypatch.setattr(rows.Rows, "on_host", lambda r: fetched.append(len(r)) or on_host(r))
    tracemalloc.start()
    selector.fit(mapped, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert max(fetched) <= len(X) / 4
    assert peak < 4 * X.size
    assert np.array_equal(selector.predict_proba(X[:50]), expected)


def test_kept_blocks_stay_within_the_budget(monkeypatch, set_constants):
    caches, start = [], passes._BlockCache.__init__
    monkeypatch.setattr(
        passes._BlockCache, "__init__", lambda s, *a: caches.append(s) or start(s, *a)
    )
    set_constants(_BLOCK_VALUES=20_000)
    HullClassifier(solver=Exact(memory=2**26 + 2**23), max_basis=200).fit(*noisy_table(8000))
    assert 2**21 < sum(block.nbytes for block in caches[0].kept.values()) < 2**23 - 6 * 8 * 200**2


@pytest.mark.parametrize("estimator", [HullClassifier, KernelSelector])
def test_a_fit_beyond_the_budget_is_refused_at_once(monkeypatch, set_constants, estimator):
    X, y = noisy_table(1000)
    small = Exact(memory=2**20)
    assert estimator(solver=small).fit(X, y).exact_  # which is affordable at this size
    set_constants(AFFORDABLE_ROWS=999)
    monkeypatch.setattr("vcfast._core.solver.Problem.solve", None)
    for max_basis, needed in (("auto", 64), (900, 102)):
        with pytest.raises(MemoryError, match=f"needs {needed} MiB.*budget is 1 MiB"):
            estimator(solver=small, max_basis=max_basis).fit(X, y)


def test_only_one_pairs_basis_counts_against_the_budget():
    X, y = checkerboard(1200)[0], np.arange(1200) % 6
    assert not HullClassifier(solver=Exact(memory=80 * 2**20), max_basis=1000).fit(X, y).exact_


@pytest.mark.parametrize("estimator", [HullClassifier, KernelSelector])
@pytest.mark.parametrize(("free", "max_basis"), [(2**25, 100), (2**16, None)])
def test_a_fit_beyond_the_container_is_refused_at_once(
    monkeypatch, set_constants, estimator, free, max_basis
):
    set_constants(free_bytes=lambda: free)
    monkeypatch.setattr("vcfast._core.solver.Problem.solve", None)
    with pytest.raises(MemoryError, match=r"needs \d+ MiB more memory.*machine or container"):
        estimator(max_basis=max_basis).fit(*noisy_table(1000))


def test_the_budget_shrinks_to_what_is_free(monkeypatch, set_constants):
    set_constants(free_bytes=lambda: 10**9)
    assert Budget(2**31, torch.device("cpu")).usable() == 7 * 10**8
    assert Budget(10**6, torch.device("cpu")).usable() == 10**6
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (6 * 10**7, 10**10))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 5 * 10**7)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 10**7)
    assert Budget(2**31, torch.device("cuda")).usable() == 7 * 10**7


def test_containers_of_both_versions_count_what_all_processes_hold(tmp_path, set_constants):
    files = {
        "cgroup": "5:cpu:/a\n4:memory:/seen/only/by/the/host\n0::/pod/app\n",
        "memory/memory.limit_in_bytes": "3000\n",
        "pod/app/memory.max": "max\n",
        "pod/memory.max": "2000\n",
        "memory/memory.stat": "rss 1\nshmem 1\ntotal_cache 900\ntotal_rss 2400\ntotal_shmem 100\n",
        "pod/memory.stat": "anon 1000\nfile 900\nshmem 200\nanon_thp 64\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    limits = list(memory._container_limits(tmp_path / "cgroup", tmp_path))
    assert [limit for limit, _ in limits] == [3000, 2000]
    for own, free in [(limits[:1], 500), (limits[1:], 800), (limits, 500)]:
        set_constants(_LIMITS=own)
        assert memory.free_bytes() == free
    assert list(memory._container_limits(tmp_path / "none", tmp_path)) == []


@pytest.mark.parametrize(("max_basis", "shown"), [(60, "pair 1 of 1, gap"), (None, "gap")])
def test_progress_goes_on_through_the_final_fit(monkeypatch, max_basis, shown):
    states = []
    monkeypatch.setattr("tqdm.auto.tqdm.set_postfix_str", lambda _, s, **__: states.append(s))
    solver = Exact(memory=2**31 if max_basis else 2**22)  # too little to store the exact matrix
    KernelSelector(max_basis=max_basis, solver=solver, verbose=1).fit(*noisy_table(900))
    assert states[-1].startswith(f"final fit, {shown}")


def test_ctrl_c_in_the_final_fit_leaves_the_estimator_as_it_was(monkeypatch):
    X, y = noisy_table(900)
    model, run = HullClassifier().fit(X[:100], y[:100]), native.run
    before = model.decision_function(X)

    def interrupted(operation, like, **arguments):
        if operation == "MultiplyRows":
            signal.default_int_handler(signal.SIGINT, None)
        run(operation, like, **arguments)

    monkeypatch.setattr(native, "run", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.exact_
    assert np.array_equal(model.decision_function(X), before)


@pytest.mark.parametrize("backend_name", ["threading", "loky"])
def test_jobs_share_the_rows(backend_name):
    X, y = noisy_table(900, 3)
    selector = KernelSelector([Gaussian(0.1), "linear"], [0.1, 1], solver=Exact(1e-9))
    expected = clone(selector).fit(X, y).decision_function(X)
    with joblib.parallel_config(backend=backend_name, n_jobs=2):
        np.testing.assert_allclose(selector.fit(X, y).decision_function(X), expected, atol=1e-4)


def test_a_cluster_gets_the_rows_once_and_may_lose_a_worker(monkeypatch):
    distributed = pytest.importorskip("distributed")
    X, y = noisy_table(3000)
    model = HullClassifier(C=4, solver=Exact(1e-9), max_basis=80)
    expected, selector = clone(model).fit(X, y).decision_function(X), KernelSelector()
    chosen = clone(selector).fit(X, y).best_score_
    sent, reduce, probe, done = [], rows.Rows.__reduce__, passes.Passes.probe, []
    monkeypatch.setattr(rows.Rows, "__reduce__", lambda r: sent.append(len(r)) or reduce(r))
    cluster = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(threads_per_worker=1, **cluster) as client:
        with joblib.parallel_config(backend="dask"):
            assert selector.fit(X, y).best_score_ == pytest.approx(chosen, abs=0.003)
        processes = list(client.run(os.getpid).values())

        def losing_a_worker(self, coefficients):
            done.append(len(sent))
            if len(done) == 3:
                os.kill(processes[0], signal.SIGKILL)
            return probe(self, coefficients)

        monkeypatch.setattr(passes.Passes, "probe", losing_a_worker)
        sent.clear()
        with joblib.parallel_config(backend="dask"), distributed.get_task_stream(client) as stream:
            model.fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
    # To the scheduler, from there to a worker, and at most once more after the loss.
    assert 3000 <= sum(sent) <= 3 * 3000
    assert len(stream.data) > 2 * len(done) > 8


def test_no_fold_starts_from_one_that_saw_its_test_rows(set_constants):
    set_constants(_ROUGH_GAIN=0.3)  # so that a start would show
    X, y = sparse.random_array((1500, 20_000), density=0.001, rng=0), np.arange(1500) % 2
    assert KernelSelector("linear", [10], cv=5).fit(X, y).best_score_ < 0.56


@pytest.mark.parametrize("kernels", ["rbf", "auto"])
@pytest.mark.parametrize("groups", [None, np.arange(1000) // 20])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scorers_meet_every_class_however_rare(set_constants, kernels, groups):
    set_constants(_ROWS_TO_COMPARE=1)
    X, y = noisy_table(1000)
    y[:2], y[500] = 2, 3
    selector = KernelSelector(kernels, scoring="neg_log_loss").fit(X, y, groups=groups)
    assert -0.7 < selector.best_score_ < -0.2


def test_a_weight_vector_is_scored_in_full_precision():
    X, y = noisy_table(1500)
    X[:, 0], scores = y + X[:, 0] / 10, []
    for offset in (0, 1e9):
        results = pd.DataFrame(KernelSelector("auto").fit(X + offset, y).results_)
        scores.append(results[results.param_gamma.isna()].score.max())
    assert scores == pytest.approx([1, 1], abs=0.01)
