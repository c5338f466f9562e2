"""One timed fit of a selector. It imports vcfast late, so that a worker can choose the checkout."""

import sys
import time
import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from bench.data import split_table, with_noise, with_units
from bench.records import Record

FORMS = {
    "as given": lambda split, seed: split,
    "in random units": with_units,
    "with noise columns": with_noise,
}


def use_checkout(path: Path) -> None:
    sys.path.insert(0, str(path))
    from vcfast import KernelSelector

    KernelSelector("auto").fit(np.eye(200)[:, :4].cumsum(0), np.arange(200) % 2)  # warms up


def fit(run: Record, path: Path, options: Record, thresholds: Record | None = None) -> Record:
    import vcfast

    split = FORMS[run["form"]](split_table(path, run["seed"], run["rows"]), run["seed"])
    model: Any = vcfast.KernelSelector(**options)
    with (
        warnings.catch_warnings(),
        mock.patch.dict(vars(vcfast._thresholds) if thresholds else {}, thresholds or {}),
    ):
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        model.fit(split.x, split.y)
        seconds = time.perf_counter() - start
    return {"error": 100 * np.mean(model.predict(split.x_test) != split.y_test), "seconds": seconds}


def paired(runs: list[Record], baselines: list[Record]) -> tuple[np.ndarray, np.ndarray]:
    """Returns for each set the mean difference in error, and the ratio of the times."""
    sets = np.unique([run["set"] for run in runs], return_inverse=True)[1]
    ours, theirs = (
        np.array([np.bincount(sets, [run[name] for run in side]) for name in ("error", "seconds")])
        for side in (runs, baselines)
    )
    return (ours[0] - theirs[0]) / np.bincount(sets), ours[1] / theirs[1]
