"""Large data beside its peers: python -m bench.large --data FOLDER [PART ...]

The part `peers` needs scikit-learn-intelex, and `text` needs pandas.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from bench import classifier, measure
from bench.data import Split, split_table, table_paths
from vcfast import Exact, HullClassifier, KernelSelector

CPU, BASIS = torch.device("cpu"), 2000
WRONG_LABELS = 0.1
Row = list[str]


def generated(rows: int) -> Split:
    """A curved boundary in six of ten columns. The Bayes error is the share of wrong labels."""
    random, tested = np.random.default_rng(0), 100_000
    x = random.normal(size=(tested + rows, 10)).astype(np.float32)
    inside = np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2] + np.cos(x[:, 3] + x[:, 4]) > x[:, 5] ** 2 / 2
    y = inside ^ (np.random.default_rng(1).random(len(x)) < WRONG_LABELS)
    return Split(x[tested:], x[:tested], y[tested:], y[:tested])


def table(data: Path, name: str) -> Split:
    return split_table(table_paths(data, "paper", "tabular", "large")[name], seed=0)


def run(task: str, name: str, model: Any, split: Split, metric: str = "accuracy") -> Row:
    fit = partial(measure.seconds, partial(model.fit, split.x, split.y), CPU)
    seconds, added = measure.added_bytes(fit, CPU)
    score = get_scorer(metric)(model, split.x_test, split.y_test)
    shown = f"AUC {score:.3f}" if metric == "roc_auc" else f"{100 * (1 - score):.2f}%"
    kept = len(getattr(getattr(model, "best_estimator_", model), "support_", [])) or ""
    task = "{}, {:,} × {:,}".format(task, *split.x.shape)
    return [task, name, shown, measure.format_seconds(seconds), f"{added / 2**20:,.0f}", f"{kept}"]


def growth(_: Path) -> Iterator[Row]:
    for rows in (100_000, 1_000_000):
        split = generated(rows)
        selector = KernelSelector()
        yield run("generated", "`KernelSelector()`", selector, split)
        yield run("generated", "its final fit", clone(selector.best_estimator_), split)
        yield run(
            "generated", "boosted trees", HistGradientBoostingClassifier(random_state=0), split
        )
    small = clone(selector.best_estimator_).set_params(solver=Exact(memory=2**29))
    yield run("generated", "the final fit in 512 MiB", small, split)


def nystroem(split: Split, width: float, C: float) -> Any:
    gamma = width / float(split.x.var(0).sum())
    features = Nystroem(gamma=gamma, n_components=BASIS, random_state=0)
    # LIBLINEAR's own tolerance. At scikit-learn's, one fit to flights takes over seven minutes.
    return make_pipeline(features, LinearSVC(C=C, tol=0.01))


def flights(data: Path) -> Iterator[Row]:
    split = table(data, "flights")
    by_auc = partial(run, "flights", split=split, metric="roc_auc")
    yield by_auc('`KernelSelector("rbf")`, by AUC', KernelSelector("rbf", scoring="roc_auc"))
    yield by_auc("`KernelSelector()`, by AUC", KernelSelector(scoring="roc_auc"))
    for width, C in ((0.5, 1), (1, 1), (0.5, 16)):
        yield by_auc(f"Nystroem, γ × {width}, C = {C}", nystroem(split, width, C))
    yield by_auc("boosted trees", HistGradientBoostingClassifier(random_state=0))


def peers(data: Path) -> Iterator[Row]:
    from sklearnex.svm import SVC

    for name in ("adult", "shuttle"):
        split = table(data, name)
        yield run(name, "`KernelSelector()`", KernelSelector(), split)
        yield run(name, "Nystroem, γ × 1, C = 1", nystroem(split, 1, 1), split)
        yield run(name, "intelex `SVC()`", SVC(), split)
        yield run(name, "boosted trees", HistGradientBoostingClassifier(random_state=0), split)


def forced(data: Path) -> Iterator[Row]:
    for name in ("adult", "magic", "letter"):
        split = table(data, name)
        chosen = KernelSelector("rbf", refit=False).fit(split.x, split.y).best_params_
        size = round(BASIS * (len(np.unique(split.y)) / 2) ** 0.5)
        for max_basis in (None, size):
            model = HullClassifier(**chosen, max_basis=max_basis)
            yield run(name, f"`max_basis={max_basis}`", model, split)


def text(data: Path) -> Iterator[Row]:
    split = next(classifier.text(data)).split
    grid = GridSearchCV(LinearSVC(), {"C": 4.0 ** np.arange(-1, 5)}, n_jobs=2)
    yield run("Banking77", '`KernelSelector("linear")`', KernelSelector("linear"), split)
    yield run("Banking77", "`KernelSelector()`", KernelSelector(), split)
    yield run("Banking77", "`GridSearchCV(LinearSVC())`, 6 values", grid, split)


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    part.__name__: part for part in (growth, flights, peers, forced, text)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(2)
    warnings.filterwarnings("ignore", category=ConvergenceWarning, module="sklearn")
    print(measure.markdown_table(["Data", "Method", "Test", "Time", "MiB", "Rows kept"], []))
    for part in arguments.parts or PARTS:
        for row in PARTS[part](arguments.data):
            print(measure.markdown_row(row), flush=True)


if __name__ == "__main__":
    main()
