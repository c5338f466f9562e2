"""HullClassifier beside the fastest SVC: python -m bench.classifier --data FOLDER [PART ...]

The part `tables` needs scikit-learn-intelex, and `text` needs pandas.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import SVC

import vcfast
from bench import measure
from bench.data import Split, split_table, table_paths
from bench.measure import format_ratio, format_seconds

CPU = torch.device("cpu")
TEST_ROWS = 10_000
TABLES = {  # the file, and the training rows
    "adult": ("tabular/adult", 30_000),
    "magic": ("paper/magic", 15_216),
    "letter": ("tabular/letter", 16_000),
    "MNIST": ("images/mnist", 10_000),
    "flights": ("large/flights", 30_000),
}


class Task(NamedTuple):
    name: str
    split: Split
    gamma: float
    peer: type
    turns: int


def _table(data: Path, name: str) -> Split:
    file, rows = TABLES[name]
    table = np.load(data / f"{file}.npz")
    if "X" in table:
        x, y = table["X"], table["y"]
    else:
        x, y = (np.concatenate([table[f"{a}_train"], table[f"{a}_test"]]) for a in "Xy")
        x = x.reshape(len(x), -1) / np.float32(255)
    train, test = np.split(np.random.default_rng(0).permutation(len(y))[: rows + TEST_ROWS], [rows])
    return Split(x[train], x[test], y[train], y[test])


def _scaled_gamma(split: Split) -> float:
    return 1 / float(split.x.var(0).sum())


def tables(data: Path) -> Iterator[Task]:
    from sklearnex.svm import SVC as IntelSVC

    for name in TABLES:
        split = _table(data, name)
        yield Task(name, split, _scaled_gamma(split), IntelSVC, turns=3)
    split = _clusters(classes=100, rows=40_000, columns=384, noise=6)
    yield Task("100 classes", split, _scaled_gamma(split), IntelSVC, turns=1)


def _clusters(classes: int, rows: int, columns: int, noise: float) -> Split:
    random, y = np.random.default_rng(0), np.arange(rows + rows // 25) % classes
    centres = random.normal(size=(classes, columns))
    x = (centres[y] + noise * random.normal(size=(len(y), columns))).astype(np.float32)
    return Split(x[:rows], x[rows:], y[:rows], y[rows:])


def many_classes(_: Path) -> Iterator[Task]:
    split = _clusters(classes=1000, rows=5000, columns=32, noise=0.5)
    yield Task("1,000 classes", split, _scaled_gamma(split), SVC, turns=3)


def text(data: Path) -> Iterator[Task]:
    import pandas as pd

    train, test = (pd.read_csv(data / f"text/banking77-{part}.csv") for part in ("train", "test"))
    words = TfidfVectorizer(ngram_range=(1, 2), dtype=np.float32).fit(train.iloc[:, 0])
    x, x_test = (words.transform(part.iloc[:, 0]) for part in (train, test))
    yield Task("Banking77", Split(x, x_test, train.iloc[:, 1], test.iloc[:, 1]), 1.0, SVC, turns=1)


def _measure(model: Any, split: Split) -> tuple[float, float, float, int]:
    """Returns the seconds to fit and to predict, the accuracy, and the bytes that the fit added."""
    fit = partial(measure.seconds, partial(model.fit, split.x, split.y), CPU)
    to_fit, added = measure.added_bytes(fit, CPU)
    predicted, to_predict = measure.timed(partial(model.predict, split.x_test), CPU)
    return to_fit, to_predict, float(np.mean(predicted == split.y_test)), added


def compare(task: Task) -> tuple[list[str], float]:
    """Returns a row of the table, from medians over turns, and the fit's speed-up."""
    models = vcfast.HullClassifier(vcfast.Gaussian(task.gamma)), task.peer(gamma=task.gamma)
    turns = [[_measure(model, task.split) for model in models] for _ in range(task.turns)]
    (fit, predict, accuracy, added), (peer_fit, peer_predict, peer_accuracy, _) = np.median(
        turns, 0
    )
    row = [
        "{}, {:,} × {:,}".format(task.name, *task.split.x.shape),
        "SVC" if task.peer is SVC else "intelex",
        f"{format_seconds(fit)} / {format_seconds(peer_fit)}",
        format_ratio(peer_fit / fit),
        format_ratio(peer_predict / predict),
        f"{accuracy:.1%} / {peer_accuracy:.1%}",
        f"{added / 1e6:,.0f}",
    ]
    return row, peer_fit / fit


def cores(data: Path) -> None:
    for name in ("adult", "flights"):
        split, seconds = _table(data, name), {1: [], 2: []}
        model = vcfast.HullClassifier(vcfast.Gaussian(_scaled_gamma(split)))
        for threads in [1, 2] * 3:
            torch.set_num_threads(threads)
            seconds[threads].append(measure.seconds(partial(model.fit, split.x, split.y), CPU))
        print(f"{name}, two cores against one: {median(seconds[1]) / median(seconds[2]):.2f}×")


def budget(_: Path) -> None:
    x, y = (
        np.random.default_rng(0).normal(size=(5000, 20)).astype(np.float32),
        np.arange(5000) % 100,
    )
    whole = 4 * len(x) ** 2
    budgets = {
        "enough": whole,
        "a byte short": whole - 1,
        "a tenth": whole // 10,
        "a hundredth": whole // 100,
    }
    works = {
        name: partial(vcfast.HullClassifier(solver=vcfast.Exact(memory=memory)).fit, x, y)
        for name, memory in budgets.items()
    }
    times = measure.quantiles(works, CPU, 3.0)
    for name, (_, seconds, _) in times.items():
        print(f"100 classes, memory {name}: {seconds / times['enough'][1]:.1f}× the time")


def rounding(data: Path) -> None:
    """Exact fits whose kernel matrix overflows the cache, with and without its 16-bit form."""
    paths = table_paths(data, "tabular", "large")
    for name, rows, C in product(("flights", "adult"), (30_000,), (1, 16)):
        split = split_table(paths[name], 0, rows)
        fit = partial(vcfast.HullClassifier(C=C).fit, split.x, split.y)
        rounded, exact = [], []
        for _ in range(2):
            rounded.append(measure.seconds(fit, CPU))
            with mock.patch("vcfast._core.solver.rounding_cache._OVERFLOW_SHARE", 1e18):
                exact.append(measure.seconds(fit, CPU))
        print(f"{name}, {rows:,} rows, C = {C}: {min(rounded) / min(exact):.2f} of the time")


def pairs(_: Path) -> None:
    """Many classes on a basis, with small pairs solved together and in turn."""
    random = np.random.default_rng(0)
    for classes, rows, basis in ((40, 300, 800), (12, 4500, 1200), (8, 4500, 1800)):
        y = np.arange(classes).repeat(rows)
        x = np.float32(
            0.8 * random.normal(size=(classes, 16))[y] + random.normal(size=(len(y), 16))
        )
        fit = partial(vcfast.HullClassifier(max_basis=basis).fit, x, y.astype(str))
        together = min(measure.seconds(fit, CPU) for _ in range(2))
        with mock.patch("vcfast._core.solver.small_pairs._WIDEST", 0):
            in_turn = measure.seconds(fit, CPU)
        print(
            f"{classes} classes of {rows} rows, basis {basis}: {format_seconds(together)}, "
            f"{format_ratio(in_turn / together)} as fast as pair after pair"
        )


def main() -> None:
    comparisons = {part.__name__: part for part in (tables, many_classes, text)}
    others = {part.__name__: part for part in (cores, budget, rounding, pairs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(comparisons | others)}; by default all"
    )
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()

    torch.set_num_threads(2)
    print(measure.describe_machine(CPU))
    header = [
        "Data",
        "Peer",
        "Fit, ours / peer's",
        "Fit",
        "Predict",
        "Accuracy, ours / peer's",
        "MB",
    ]
    for part in arguments.parts or comparisons | others:
        if part in others:
            others[part](arguments.data)
            continue
        rows, speed_ups = zip(*map(compare, comparisons[part](arguments.data)), strict=True)
        print(measure.markdown_table(header, list(rows)))
        print(f"Geometric mean: {format_ratio(geometric_mean(speed_ups))}", flush=True)


if __name__ == "__main__":
    main()
