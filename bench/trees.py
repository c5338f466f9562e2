"""KernelSelector() beside boosted trees: python -m bench.trees --data FOLDER [PART ...]

The peers need catboost and xrfm. Results are appended to a file, and a later run does only what is
missing from it.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from bench import measure
from bench.data import split_table, table_names, table_paths, with_noise
from bench.measure import format_ratio, mean_and_error
from bench.records import Record, Records
from vcfast import KernelSelector

CPU, CORES, BASELINE = torch.device("cpu"), 2, "CatBoost"


class Part(NamedTuple):
    least_rows: int
    """In the table."""
    most_rows: int
    """For training."""
    splits: int
    is_spoiled: bool = False


PARTS = {
    "small": Part(50, 1500, 3),
    "large": Part(2500, 10_000, 1),
    "spoiled": Part(2500, 2000, 1, is_spoiled=True),
}


def catboost() -> Any:
    from catboost import CatBoostClassifier

    return CatBoostClassifier(thread_count=CORES, verbose=0, allow_writing_files=False)


class Xrfm:
    """It needs rows to stop on, and gets a fifth."""

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        from xrfm import xRFM

        stops = np.random.default_rng(0).permutation(len(y)) % 5 == 0
        self.model = xRFM(device="cpu", verbose=False)
        self.model.fit(x[~stops], y[~stops], x[stops], y[stops])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.model.predict(x)


METHODS: dict[str, Callable[[], Any]] = {
    "default": KernelSelector,
    "rbf": partial(KernelSelector, "rbf"),
    BASELINE: catboost,
    "HistGradientBoosting": partial(HistGradientBoostingClassifier, random_state=0),
    "forest": partial(RandomForestClassifier, n_jobs=CORES, random_state=0),
    "xRFM": Xrfm,
}


def fit(run: Record, paths: dict[str, Path]) -> Record:
    part = PARTS[run["part"]]
    split = split_table(paths[run["set"]], run["seed"], part.most_rows)
    split = with_noise(split, run["seed"]) if part.is_spoiled else split
    model = METHODS[run["method"]]()
    seconds = measure.seconds(partial(model.fit, split.x, split.y), CPU)
    error = 100 * np.mean(np.ravel(model.predict(split.x_test)) != split.y_test)
    best_score = model.best_score_ if isinstance(model, KernelSelector) else None
    return {"error": error, "seconds": seconds, "best_score": best_score}


def compare(name: str, arguments: argparse.Namespace, records: Records) -> list[list[str]]:
    part, paths = PARTS[name], table_paths(arguments.data, "paper", "tabular")
    sets = table_names(paths, part.least_rows)
    seeds = range(min(part.splits, arguments.splits))
    methods = list(dict.fromkeys([BASELINE, *arguments.methods]))
    # The methods take turns, so that a drift in the machine's speed meets them alike.
    runs = [
        {"part": name, "method": method, "set": each, "seed": seed}
        for each, seed, method in product(sets, seeds, methods)
    ]
    done = records.complete(runs, partial(fit, paths=paths), name)
    table = np.array([[run["error"], run["seconds"]] for run in done])
    by_method = table.reshape(len(sets), len(seeds), len(methods), 2).mean(1).transpose(1, 2, 0)
    found = dict(zip(methods, by_method, strict=True))

    def row(method: str) -> list[str]:
        (errors, seconds), (baseline, its_seconds) = found[method], found[BASELINE]
        behind = errors - baseline
        return [
            f"{method}",
            f"{errors.mean():.2f}",
            mean_and_error(behind, "+.2f"),
            f"{behind.max():+.2f} ({sets[behind.argmax()]})",
            format_ratio(geometric_mean(its_seconds / seconds)),
        ]

    print(f"\n{name}: {len(sets)} sets, {len(seeds)} splits\n")
    return [*map(row, found)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--splits", type=int, default=3, help="at most")
    parser.add_argument("--out", type=Path, default="bench/results/trees.jsonl")
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    header = ["Method", "Test error, %", "Minus CatBoost's", "Worst set", "Speed-up"]
    for name in arguments.parts or PARTS:
        print(measure.markdown_table(header, compare(name, arguments, Records(arguments.out))))


if __name__ == "__main__":
    main()
