"""Wrong labels, prediction sets and explanations: python -m bench.diagnostics --data FOLDER

The peers need catboost, cleanlab and mapie, and the embeddings transformers. On those the peers'
classifier is logistic regression. Results are appended to a file, and a later run does only what is
missing from it.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, train_test_split

from bench import frames, measure
from bench.data import read_frame, split_frame
from bench.loss_tasks import banking
from bench.measure import format_ratio, format_seconds, mean_and_error
from bench.records import Record, Records
from vcfast import KernelSelector

CPU, EMBEDDINGS = torch.device("cpu"), "Banking77"
ROWS, EXPLAINED_TRAINING_ROWS, EXPLAINED_ROWS = 2000, 3000, 500
FLIPPED_SHARE, COVERAGE = 0.05, 0.9
# CatBoost takes from ten seconds to many minutes on each of these.
SLOW = ["anneal", "lending", "portal", "soybean", "splice", "youth"]


def _split(data: Path, name: str, rows: int) -> tuple[Any, Any, np.ndarray, np.ndarray]:
    if name == EMBEDDINGS:
        x, y = (part.numpy() for part in banking(data))
        return train_test_split(x, y, train_size=2 * rows, stratify=y, random_state=0)
    X, X_test, y, y_test = split_frame(data / "frames" / f"{name}.csv.gz", 0, rows)
    classes = np.unique(y)
    return X, X_test, classes.searchsorted(y), classes.searchsorted(y_test)


def _peer(X: Any) -> tuple[Any, Any]:
    if isinstance(X, pd.DataFrame):
        return frames.catboost(X)
    return LogisticRegression(C=100, max_iter=1000), lambda X: X


def wrong_labels(X: Any, _: Any, y: np.ndarray, __: Any, is_ours: bool) -> Record:
    from cleanlab.rank import get_label_quality_scores

    random, k = np.random.default_rng(0), y.max() + 1
    is_flipped = random.random(len(y)) < FLIPPED_SHARE
    y = (y + is_flipped * random.integers(1, k, len(y))) % k

    def held_out() -> np.ndarray:
        if is_ours:
            return KernelSelector(probability=True).fit(X, y).held_out_proba_
        found = np.empty((len(y), k))
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
            model, encode = _peer(X)
            train_rows, test_rows = (encode(X).take(rows, axis=0) for rows in (train, test))
            found[test] = model.fit(train_rows, y[train]).predict_proba(test_rows)
        return found

    found, seconds = measure.timed(held_out, CPU)
    doubts = -get_label_quality_scores(y, found)
    return {"figure": average_precision_score(is_flipped, doubts), "seconds": seconds}


class _Probabilities(ClassifierMixin, BaseEstimator):
    """Takes probabilities for rows, since MAPIE would try CatBoost on numbers for categories."""

    def fit(self, _: Any, y: np.ndarray) -> "_Probabilities":
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X.argmax(1)


def sets(X: Any, X_test: Any, y: np.ndarray, y_test: np.ndarray, is_ours: bool) -> Record:
    if is_ours:
        found = KernelSelector(probability=True).fit(X, y).predict_set(X_test, COVERAGE)
    else:
        from mapie.classification import SplitConformalClassifier

        model, encode = _peer(X)
        X, aside, y, y_aside = train_test_split(encode(X), y, stratify=y, random_state=0)
        aside, tested = map(model.fit(X, y).predict_proba, (aside, encode(X_test)))
        conformal = SplitConformalClassifier(_Probabilities().fit(X, y), COVERAGE)
        found = conformal.conformalize(aside, y_aside).predict_set(tested)[1][..., 0]
    covered = found[np.arange(len(y_test)), y_test].mean()
    return {"figure": found.sum(1).mean(), "coverage": 100 * covered, "tested": len(y_test)}


def explanations(X: Any, X_test: Any, y: np.ndarray, _: Any, is_ours: bool) -> Record:
    """The time includes what either prepares on its first call."""
    rows = X_test[:EXPLAINED_ROWS]
    if is_ours:
        import shap  # noqa: F401  (which no timing should include)

        work = partial(KernelSelector().fit(X, y).explain, rows)
    else:
        from catboost import Pool

        model, encode = _peer(X)
        pool = Pool(encode(rows), cat_features=model.get_param("cat_features"))
        work = partial(model.fit(encode(X), y).get_feature_importance, pool, type="ShapValues")
    return {"seconds": measure.seconds(work, CPU) / len(rows)}


PARTS = {part.__name__: part for part in (wrong_labels, sets, explanations)}


def _run(run: Record, data: Path) -> Record:
    rows = EXPLAINED_TRAINING_ROWS if run["part"] == "explanations" else ROWS
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return PARTS[run["part"]](*_split(data, run["set"], rows), run["is_ours"])


def summary(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    said = [f"{len(ours)} sets"]
    if "figure" in ours:
        gain = mean_and_error(ours.figure - theirs.figure, "+.3f") if len(ours) > 1 else ""
        said.append(f"{ours.figure.mean():.3f} against {theirs.figure.mean():.3f} {gain}")
    if "coverage" in ours:
        least = ours.loc[ours.coverage.idxmin()]
        said.append(f"coverage {ours.coverage.mean():.1f}% against {theirs.coverage.mean():.1f}%")
        said.append(f"least {least.coverage:.1f}% of {least.tested} rows ({least['set']})")
    if "seconds" in ours:
        times = (format_seconds(geometric_mean(side.seconds)) for side in (ours, theirs))
        said.append("{} against {}".format(*times))
        said.append(format_ratio(geometric_mean(theirs.seconds / ours.seconds)))
    return ", ".join(said)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default="bench/results/diagnostics.jsonl")
    arguments = parser.parse_args()
    torch.set_num_threads(frames.CORES)
    files = sorted((arguments.data / "frames").glob("*.csv.gz"))
    sizes = {path.name.split(".")[0]: len(read_frame(path)[1]) for path in files}
    tables = [name for name in sizes if name.split("_")[0] not in SLOW]
    large = [name for name in tables if 0.8 * sizes[name] >= EXPLAINED_TRAINING_ROWS]
    records, work = Records(arguments.out), partial(_run, data=arguments.data)
    for part in arguments.parts or PARTS:
        for names in [large] if part == "explanations" else [tables, [EMBEDDINGS]]:
            runs = [
                {"part": part, "set": n, "is_ours": own} for n in names for own in (True, False)
            ]
            done = records.complete(runs, work, part)
            print(part, summary(pd.DataFrame(done[::2]), pd.DataFrame(done[1::2])), sep=": ")


if __name__ == "__main__":
    main()
