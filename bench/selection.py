"""KernelSelector against GridSearchCV: python -m bench.selection --data FOLDER

Results are appended to a file, and a later run does only what is missing from it.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    ParameterGrid,
    StratifiedKFold,
)
from sklearn.svm import SVC

import vcfast
from bench import measure
from bench.data import SMALL_ROWS, Split, seeds_for, split_table, table_paths
from bench.measure import format_ratio, markdown_table, mean_and_error
from bench.records import Record, Records

GAMMAS = [2.0**power for power in range(8, -17, -1)]
GRID = {"gamma": GAMMAS, "C": [0.25, 1, 4, 16, 64, 256]}
CORES, FOLDS = 2, 5
LARGE_ROWS = 4000
SAMPLED_CANDIDATES = 10


def _intelex() -> GridSearchCV:
    from sklearnex.svm import SVC as IntelSVC

    return GridSearchCV(IntelSVC(), GRID, cv=FOLDS, n_jobs=CORES)


def _torchkm() -> Any:
    """It searches C itself, at a gamma that it estimates. Two classes only."""
    from torchkm.estimators import TorchKMSVC

    return TorchKMSVC(cv=FOLDS, device="cpu", random_state=0)


MODELS: dict[str, Callable[[], Any]] = {
    "vcfast": lambda: vcfast.KernelSelector("rbf"),
    "grid": lambda: GridSearchCV(SVC(), GRID, cv=FOLDS, n_jobs=CORES),
    "halving": lambda: HalvingGridSearchCV(SVC(), GRID, cv=FOLDS, n_jobs=CORES, random_state=0),
    "untuned": SVC,
    "intelex": _intelex,
    "torchkm": _torchkm,
}
METHODS = [*MODELS, "grid_estimate"]


def _one_fold(parameters: dict[str, float], split: Split) -> float:
    start = time.perf_counter()
    train, test = next(StratifiedKFold(FOLDS).split(split.x, split.y))
    SVC(**parameters).fit(split.x[train], split.y[train]).predict(split.x[test])
    return time.perf_counter() - start


def estimate_grid_seconds(split: Split) -> float:
    """From one fold of a sample of candidates, spread evenly over the grid from a random start."""
    candidates = sorted(ParameterGrid(GRID), key=lambda parameters: parameters["gamma"])
    stride = len(candidates) // SAMPLED_CANDIDATES
    offsets = np.random.default_rng(0).integers(stride, size=SAMPLED_CANDIDATES)
    sample = [candidates[i * stride + offset] for i, offset in enumerate(offsets)]
    times = Parallel(CORES)(delayed(_one_fold)(parameters, split) for parameters in sample)
    return float(np.mean(times)) * len(candidates) * FOLDS / CORES


def fit_and_test(run: Record, paths: dict[str, Path], max_rows: int) -> Record:
    method, split = run["method"], split_table(paths[run["set"]], run["seed"], max_rows)
    result: Record = {"test_rows": len(split.y_test)}
    if method == "grid_estimate":
        return {**result, "seconds": estimate_grid_seconds(split), "error": None}
    model, cpu = MODELS[method](), torch.device("cpu")

    def fit() -> float:
        return measure.seconds(lambda: model.fit(split.x, split.y), cpu)

    if method == "vcfast" and len(split.y) > LARGE_ROWS:
        result["seconds"], result["added_bytes"] = measure.added_bytes(fit, cpu)
    else:
        result["seconds"] = fit()
    return {**result, "error": 100 * float(np.mean(model.predict(split.x_test) != split.y_test))}


def by_set(records: list[Record]) -> dict[tuple[str, int], dict[str, dict[str, float]]]:
    """Mean error and time over the seeds, by set and training rows, and then by method."""
    table: dict[tuple[str, int], dict[str, dict[str, Any]]] = {}
    for r in sorted(records, key=lambda r: (r["train_rows"], r["set"])):
        entry = table.setdefault((r["set"], r["train_rows"]), {}).setdefault(r["method"], {})
        for field in ("error", "seconds", "test_rows"):
            if r[field] is not None:
                entry.setdefault(field, []).append(r[field])
    return {
        key: {m: {field: fmean(v) for field, v in entry.items()} for m, entry in methods.items()}
        for key, methods in table.items()
    }


def summarise(records: list[Record]) -> str:
    """A set that was run at several sizes counts once: at its largest for the error, and at its
    smallest within the range for the time, which is the least favourable to vcfast."""
    rows = []
    for method in (m for m in MODELS if m != "grid" and any(r["method"] == m for r in records)):
        seeds = {(r["set"], r["seed"]) for r in records if r["method"] == method}
        paired = by_set([r for r in records if (r["set"], r["seed"]) in seeds])
        excess, tested, small, large = {}, {}, {}, {}
        for (name, train_rows), methods in paired.items():
            ours, grid = methods.get(method, {}), methods.get("grid", {})
            if "error" in ours and "error" in grid:
                excess[name] = ours["error"] - grid["error"]
                if grid["test_rows"] >= 1000:
                    tested[name] = excess[name]
            baseline = {**methods.get("grid_estimate", {}), **grid}.get("seconds")
            if baseline and "seconds" in ours and not SMALL_ROWS < train_rows < LARGE_ROWS:
                ratios = small if train_rows <= SMALL_ROWS else large
                ratios.setdefault(name, baseline / ours["seconds"])
        values = list(excess.values())
        worst = max(tested, key=lambda name: tested[name], default=None)
        rows.append(
            [
                method,
                f"{mean_and_error(values, '+.2f')} ({len(values)} sets)" if values else "",
                f"{tested[worst]:+.2f} ({worst})" if worst else "",
                *(
                    f"{format_ratio(geometric_mean(r.values()))} ({len(r)} sets)" if r else ""
                    for r in (small, large)
                ),
            ]
        )
    header = [
        "Method",
        "Test error minus the grid's, points",
        "Worst set with 1,000 test rows or more",
        "Speed-up, to 1,000 rows",
        "Speed-up, from 4,000 rows",
    ]
    return markdown_table(header, rows)


def list_sets(records: list[Record]) -> str:
    def cell(entry: dict[str, float]) -> str:
        parts = [f"{entry['error']:.2f}%"] if "error" in entry else []
        parts += [measure.format_seconds(entry["seconds"])] if "seconds" in entry else []
        return ", ".join(parts)

    present = [m for m in METHODS if any(r["method"] == m for r in records)]
    rows = [
        [*key, *(cell(methods.get(m, {})) for m in present)]
        for key, methods in by_set(records).items()
    ]
    return markdown_table(["Set", "Rows", *present], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", help="by default all but trains, which has 10 rows")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS[:4])
    parser.add_argument("--max-rows", type=int, default=LARGE_ROWS, help="of training; 0 for all")
    parser.add_argument("--seeds", type=int, default=5, help="for sets of up to 1,000 rows")
    parser.add_argument("--out", type=Path, default="bench/results/selection.jsonl")
    arguments = parser.parse_args()

    torch.set_num_threads(CORES)
    warnings.filterwarnings("ignore", "The least populated class")
    paths = table_paths(arguments.data, "paper", "tabular")
    names = arguments.sets or [name for name in paths if name != "trains"]
    rows = {name: len(split_table(paths[name], 0, arguments.max_rows).y) for name in names}
    splits = [
        {"set": name, "seed": seed, "train_rows": rows[name]}
        for name in names
        for seed in seeds_for(paths[name], arguments.seeds)
    ]
    work = partial(fit_and_test, paths=paths, max_rows=arguments.max_rows)
    records = Records(arguments.out)
    for method in arguments.methods:
        if method in MODELS:  # loads modules and starts workers, which no timing should include
            MODELS[method]().fit(np.random.default_rng(0).random((100, 2)), np.arange(100) % 2)
        records.complete([{**split, "method": method} for split in splits], work, method)

    chosen = [r for r in records.all if r["set"] in names]
    print(list_sets(chosen), summarise(chosen), sep="\n\n")


if __name__ == "__main__":
    main()
