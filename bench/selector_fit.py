"""One timed fit of a selector. It imports vcfast late, so that a worker can choose the checkout."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sklearn.metrics import log_loss

from bench.data import (
    MOST_TEST_ROWS,
    Split,
    split_frame,
    split_table,
    with_noise,
    with_rare_class,
    with_units,
)
from bench.records import Record

FORMS = {
    "as given": lambda split, seed: split,
    "in random units": with_units,
    "with noise columns": with_noise,
    "with a rare class": with_rare_class,
}


def use_checkout(path: Path) -> None:
    sys.path.insert(0, str(path))
    from vcfast import KernelSelector

    KernelSelector("auto").fit(np.eye(200)[:, :4].cumsum(0), np.arange(200) % 2)  # warms up


@lru_cache(maxsize=1)
def _split(path: Path, seed: int, rows: int, form: str) -> Split:
    read = split_table if path.suffix == ".npz" else split_frame
    x, x_test, y, y_test = FORMS[form](Split(*read(path, seed, rows)), seed)
    return Split(x, x_test[:MOST_TEST_ROWS], y, y_test[:MOST_TEST_ROWS])


@contextmanager
def _patched(constants: Record) -> Iterator[None]:
    """Sets constants, which are named by their path under vcfast._sklearn."""
    with ExitStack() as stack:
        for name, value in constants.items():
            stack.enter_context(mock.patch(f"vcfast._sklearn.{name}", value))
        yield


def fit(run: Record, path: Path, options: Record, constants: Record | None = None) -> Record:
    import vcfast

    split = _split(path, run["seed"], run["rows"], run["form"])
    model: Any = vcfast.KernelSelector(**options)
    with warnings.catch_warnings(), _patched(constants or {}):
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        model.fit(split.x, split.y)
        fitted = time.perf_counter()
    predicted = model.predict(split.x_test)
    found = {"seconds": fitted - start, "seconds to predict": time.perf_counter() - fitted}
    if model.probability:
        is_known = np.isin(split.y_test, model.classes_)  # a subset may lack a very rare class
        probabilities = model.predict_proba(split.x_test[is_known])
        found["log loss"] = log_loss(split.y_test[is_known], probabilities, labels=model.classes_)
    return found | {"error": 100 * np.mean(predicted != split.y_test)}


def by_table(runs: list[Record], field: str) -> np.ndarray:
    """Returns each table's mean over its splits."""
    tables = np.unique([run["set"] for run in runs], return_inverse=True)[1]
    return np.bincount(tables, [run[field] for run in runs]) / np.bincount(tables)


def differences(runs: list[Record], baselines: list[Record], field: str) -> np.ndarray:
    return by_table(runs, field) - by_table(baselines, field)


def ratios(runs: list[Record], baselines: list[Record], field: str) -> np.ndarray:
    return by_table(runs, field) / by_table(baselines, field)
