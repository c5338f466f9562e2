"""Metrics, groups and probabilities against GridSearchCV: python -m bench.metrics --data FOLDER

Results are appended to a file, and a later run does only what is missing from it.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np
import torch
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.svm import SVC

from bench import measure
from bench.data import SMALL_ROWS, Split, seeds_for, split_table, table_paths
from bench.measure import format_ratio, markdown_table, mean_and_error
from bench.records import Record, Records
from bench.selection import CORES, FOLDS, GRID
from vcfast import KernelSelector

TEST_METRICS = {
    "roc_auc": "roc_auc",
    "average_precision": "average_precision",
    "groups": "accuracy",
    "probabilities": "neg_log_loss",
}
RARE_SHARE = 0.1
GROUP_ROWS, GROUP_NOISE = 4, 0.1
CPU = torch.device("cpu")


def suits(task: str, path: Path) -> bool:
    counts = np.bincount(np.load(path)["y"])
    if task == "average_precision":
        return counts.min() < RARE_SHARE * counts.sum()
    return task != "roc_auc" or len(counts) == 2


def rare_against_rest(split: Split) -> Split:
    """The positive class is the largest of the rare ones."""
    shares = np.bincount(split.y) / len(split.y)
    rare = np.where(shares < RARE_SHARE, shares, 0).argmax()
    return split._replace(
        y=(split.y == rare).astype(int), y_test=(split.y_test == rare).astype(int)
    )


def measured_repeatedly(split: Split) -> tuple[Split, np.ndarray]:
    """Each training row becomes a group of noisy copies."""
    groups = np.arange(len(split.y)).repeat(GROUP_ROWS)
    noise = np.random.default_rng(0).normal(0, GROUP_NOISE, split.x[groups].shape)
    return split._replace(x=np.float32(split.x[groups] + noise), y=split.y[groups]), groups


def fit(task: str, method: str, split: Split, **groups: np.ndarray) -> Any:
    options: dict[str, Any] = {"cv": GroupKFold(FOLDS)} if task == "groups" else {}
    options["scoring"] = task if task == TEST_METRICS[task] else None
    if method == "vcfast":
        model = KernelSelector("rbf", probability=task == "probabilities", **options)
        return model.fit(split.x, split.y, **groups)
    search = GridSearchCV(SVC(), GRID, n_jobs=CORES, **options).fit(split.x, split.y, **groups)
    if task != "probabilities":
        return search
    # Each fold must hold a row of every class.
    folds = int(np.clip(np.bincount(split.y).min(), 2, FOLDS))
    return CalibratedClassifierCV(search.best_estimator_, cv=folds).fit(split.x, split.y)


def fit_and_test(run: Record, paths: dict[str, Path]) -> Record:
    task, groups = run["task"], {}
    rows = SMALL_ROWS // GROUP_ROWS if task == "groups" else SMALL_ROWS
    split = split_table(paths[run["set"]], run["seed"], rows)
    if task == "groups":
        split, groups["groups"] = measured_repeatedly(split)
    if task == "average_precision":
        split = rare_against_rest(split)
    if task == "probabilities":  # the peer cannot calibrate a class of one row
        common = np.flatnonzero(np.bincount(split.y) > 1)
        train, test = np.isin(split.y, common), np.isin(split.y_test, common)
        split = Split(split.x[train], split.x_test[test], split.y[train], split.y_test[test])

    model, seconds = measure.timed(lambda: fit(task, run["method"], split, **groups), CPU)
    result = {"seconds": seconds, "classes": len(model.classes_)}
    if task == "probabilities":
        probabilities = model.predict_proba(split.x_test)
        result["test"] = -log_loss(split.y_test, probabilities, labels=model.classes_)
    else:
        result["test"] = get_scorer(TEST_METRICS[task])(model, split.x_test, split.y_test)
        result["claimed"] = model.best_score_
    if task == "probabilities" and run["method"] == "vcfast":
        fits = {
            str(option): partial(KernelSelector("rbf", probability=option).fit, split.x, split.y)
            for option in (False, True)
        }
        times = measure.quantiles(fits, CPU, budget=0.3)
        result["cost"] = times["True"][1] / times["False"][1]
    return result


def means_by_set(records: list[Record], method: str, field: str) -> np.ndarray:
    names = sorted({record["set"] for record in records})
    ours = [record for record in records if record["method"] == method]
    return np.array([fmean(r[field] for r in ours if r["set"] == name) for name in names])


def summarise(records: list[Record]) -> str:
    parts: dict[str, list[Record]] = {}
    for r in records:
        classes = ", two classes" if r["classes"] == 2 else ", more classes"
        parts.setdefault(r["task"] + classes * (r["task"] == "probabilities"), []).append(r)
    rows, notes = [], []
    for title, part in parts.items():
        ours, grid = (partial(means_by_set, part, method) for method in ("vcfast", "grid"))
        gains, first = ours("test") - grid("test"), [r for r in part if r["seed"] == 0]
        speed_ups = means_by_set(first, "grid", "seconds") / means_by_set(
            first, "vcfast", "seconds"
        )
        rows.append(
            [
                f"{title} ({len(gains)} sets)",
                f"{ours('test').mean():.3f} / {grid('test').mean():.3f}",
                mean_and_error(gains.tolist(), "+.4f"),
                f"{gains.min():+.3f}",
                format_ratio(geometric_mean(speed_ups)),
            ]
        )
        if title.startswith("probabilities"):
            notes.append(
                f"{title}: the fit takes {geometric_mean(ours('cost')):.2f}x as long, and "
                f"at most {ours('cost').max():.2f}x"
            )
            continue
        for name, means in (("vcfast", ours), ("grid", grid)):
            excess = 100 * (means("claimed") - means("test"))
            notes.append(
                f"{title}, {name}: best_score_ is {excess.mean():+.1f} points from the test "
                f"score, or {abs(excess).mean():.1f} in size"
            )
    header = ["Task", "Test score, ours / grid's", "Gain", "Worst set", "Speed-up, first split"]
    return "\n".join([markdown_table(header, rows), "", *notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TEST_METRICS, default=list(TEST_METRICS))
    parser.add_argument("--seeds", type=int, default=3, help="for sets of up to 1,000 rows")
    parser.add_argument("--out", type=Path, default="bench/results/metrics.jsonl")
    arguments = parser.parse_args()

    torch.set_num_threads(CORES)
    warnings.simplefilter("ignore", UserWarning)
    paths = table_paths(arguments.data, "paper", "tabular")
    paths.pop("trains", None)  # it has 10 rows
    splits = [
        {"task": task, "set": name, "seed": seed}
        for task in arguments.tasks
        for name, path in paths.items()
        if suits(task, path)
        for seed in seeds_for(path, arguments.seeds)
    ]
    records, found = Records(arguments.out), []
    x, y = np.random.default_rng(0).random((100, 2)), np.arange(100) % 2
    for method in ("grid", "vcfast"):
        fit("probabilities", method, Split(x, x, y, y))  # loads modules and starts workers
        runs = [{**split, "method": method} for split in splits]
        found += records.complete(runs, partial(fit_and_test, paths=paths), method)
    print(summarise(found))


if __name__ == "__main__":
    main()
