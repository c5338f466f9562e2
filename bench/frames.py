"""KernelSelector() on raw tables, beside its peers: python -m bench.frames --data FOLDER

Every method gets the frame as `read_csv` returns it, and is at its defaults. The peers need
catboost and skrub. Results are appended to a file, and a later run does only what is missing.
"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from bench import measure
from bench.data import frame_paths, read_frame, split_frame
from bench.measure import format_ratio, mean_and_error
from bench.records import Record, Records

CORES, BASELINE, SMALL_ROWS = 2, "CatBoost", 2000
_MOST_TREE_LEVELS = 255


def _strings(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def vcfast(X: pd.DataFrame) -> tuple[Any, Callable[..., Any]]:
    from vcfast import KernelSelector

    return KernelSelector(probability=True), lambda X: X


def catboost(X: pd.DataFrame) -> tuple[Any, Callable[..., Any]]:
    """It must be told which columns are strings, and refuses their missing values."""
    from catboost import CatBoostClassifier

    quiet = {"thread_count": CORES, "verbose": 0, "allow_writing_files": False}
    filled = dict.fromkeys(_strings(X), "")
    return CatBoostClassifier(cat_features=_strings(X), **quiet), lambda X: X.fillna(filled)


def boosting(X: pd.DataFrame) -> tuple[Any, Callable[..., Any]]:
    """It takes categoricals of a limited number of levels, and no empty column."""
    levels = {name: X[name].value_counts().index[:_MOST_TREE_LEVELS] for name in _strings(X)}
    used = X.columns[X.nunique() > 0]

    def encode(X: pd.DataFrame) -> pd.DataFrame:
        known = {name: X[name].where(X[name].isin(own)) for name, own in levels.items()}
        types = {name: pd.CategoricalDtype(own) for name, own in levels.items()}
        return X.assign(**known).astype(types)[used]

    return HistGradientBoostingClassifier(random_state=0), encode


def logistic(X: pd.DataFrame) -> tuple[Any, Callable[..., Any]]:
    from skrub import tabular_pipeline

    return tabular_pipeline(LogisticRegression()), lambda X: X


METHODS = {
    "KernelSelector": vcfast,
    BASELINE: catboost,
    "HistGradientBoosting": boosting,
    "skrub, logistic": logistic,
}


def scores(y: pd.Series, probabilities: np.ndarray, classes: np.ndarray) -> Record:
    is_class = y.to_numpy()[:, None] == classes
    aucs = [
        roc_auc_score(a, p) for a, p in zip(is_class.T, probabilities.T, strict=True) if a.any()
    ]
    return {
        "log loss": log_loss(is_class, probabilities),
        "auc": 100 * np.mean(aucs),
        "error": 100 * np.mean(classes[probabilities.argmax(1)] != y),
    }


def fit(run: Record, paths: dict[str, Path]) -> Record:
    X, X_test, y, y_test = split_frame(paths[run["set"]], run["seed"], run["rows"])
    model, encode = METHODS[run["method"]](X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds = measure.seconds(partial(model.fit, encode(X), y), torch.device("cpu"))
        probabilities = model.predict_proba(encode(X_test))
    return {"seconds": seconds, **scores(y_test, probabilities, np.array(model.classes_, object))}


def against(ours: list[Record], theirs: list[Record]) -> list[str]:
    """Takes means over each table's splits, and then over tables. Times are the first split's."""
    ours, theirs = (pd.DataFrame(runs).drop(columns="method") for runs in (ours, theirs))
    mean, their_mean = (runs.groupby("set").mean() for runs in (ours, theirs))
    change = 100 * (mean["log loss"] / their_mean["log loss"] - 1)
    speeds = (theirs.seconds / ours.seconds)[ours.seed == 0]
    return [
        f"{mean_and_error(change, '+.1f')} ({change.median():+.1f})",
        *(mean_and_error(mean[name] - their_mean[name], "+.2f") for name in ("auc", "error")),
        f"{(change < 0).sum()}",
        format_ratio(geometric_mean(speeds)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--rows", type=int, nargs="+", default=[SMALL_ROWS, 10_000])
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument(
        "--without", nargs="*", default=["soybean"], help="CatBoost is slow on that"
    )
    parser.add_argument("--out", type=Path, default="bench/results/frames.jsonl")
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    paths, records = frame_paths(arguments.data), Records(arguments.out)
    methods = list(dict.fromkeys([BASELINE, *arguments.methods]))
    for rows in arguments.rows:
        least = 0 if rows <= SMALL_ROWS else 2.5 * SMALL_ROWS
        sets = [name for name, path in paths.items() if len(read_frame(path)[1]) > least]
        sets = [name for name in sets if name not in arguments.without]
        runs = [
            {"rows": rows, "seed": seed, "set": name, "method": method}
            for seed in range(arguments.splits)
            for name in sets
            for method in methods
        ]
        done = records.complete(runs, partial(fit, paths=paths), f"{rows} rows")
        step = len(methods)
        table = [[methods[at], *against(done[at::step], done[::step])] for at in range(1, step)]
        header = ["Log loss, % (median)", "AUC, points", "Error, points", "Tables won", "Speed"]
        print(f"\nUp to {rows} rows: {len(sets)} tables, {arguments.splits} splits\n")
        print(measure.markdown_table([f"Against {BASELINE}", *header], table))


if __name__ == "__main__":
    main()
