"""What a fit on few rows claims, and what new rows get: python -m bench.few_rows --data FOLDER"""

import argparse
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bench.data import Split, table_paths
from bench.measure import markdown_row, markdown_table
from vcfast import KernelSelector

TEST_ROWS = 600
Draw = Callable[[np.random.Generator], Split]


def clouds(
    classes: int, rows: int, width: int, spread: float, random: np.random.Generator
) -> Split:
    centres = random.normal(size=(classes, width)) * spread
    y, y_test = (np.arange(classes).repeat(count) for count in (rows, TEST_ROWS // classes))
    return Split(random.normal(centres[y]), random.normal(centres[y_test]), y, y_test)


def table(path: Path, rows: int, random: np.random.Generator) -> Split:
    """Takes `rows` of each class to train on, and equally many of each to test on."""
    X, y = (np.load(path)[name] for name in "Xy")
    by_class = [random.permutation(np.flatnonzero(y == label)) for label in np.unique(y)]
    end = min(*map(len, by_class), rows + TEST_ROWS // len(by_class))
    train, test = (
        np.concatenate([own[part] for own in by_class]) for part in np.s_[:rows, rows:end]
    )
    return Split(X[train], X[test], y[train], y[test])


def figures(draw: Draw, seed: int) -> list[float]:
    X, X_test, y, y_test = draw(np.random.default_rng(seed))
    model = KernelSelector(probability=True).fit(X, y)
    covered = model.predict_set(X_test)[np.arange(len(y_test)), y_test].mean()
    return [covered, model.best_score_, model.score(X_test, y_test)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    paths = table_paths(parser.parse_args().data, "tabular")
    draws: dict[str, tuple[Draw, int]] = {
        "Generated, 50 classes of 3 rows": (partial(clouds, 50, 3, 16, 1), 10),
        "Generated, 50 classes of 5 rows": (partial(clouds, 50, 5, 16, 1), 10),
        "letter, 26 classes of 3 rows": (partial(table, paths["letter"], 3), 20),
        "pendigits, 10 classes of 3 rows": (partial(table, paths["pendigits"], 3), 50),
        "Generated, 2 classes of 10 rows": (partial(clouds, 2, 10, 20, 0.2), 200),
        "australian, 2 classes of 10 rows": (partial(table, paths["australian"], 10), 200),
        "german, 2 classes of 25 rows": (partial(table, paths["german"], 25), 100),
    }
    warnings.simplefilter("ignore")
    print(markdown_table(["Training rows", "90% sets cover", "`best_score_`", "Test accuracy"], []))
    for name, (draw, fits) in draws.items():
        means = np.mean([figures(draw, seed) for seed in range(1000, 1000 + fits)], 0)
        print(markdown_row([name, *(f"{mean:.3f}" for mean in means)]), flush=True)


if __name__ == "__main__":
    main()
