"""Whether rows of clean tables get grouped: python -m bench.grouping --data FOLDER

Each table is read in the order of its file: whole, and cut to its first rows and to random rows.
None should be grouped beyond its exact copies.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets

from bench import measure
from bench.data import frame_paths, read_frame, table_paths
from vcfast import KernelSelector
from vcfast._sklearn.columns.tables import read_training_rows
from vcfast._sklearn.grouping.labels import Copies, Groups

SIZES = (100, 300, 1000, 3000)
FINDINGS = ("Tight copies", "Oversampled rows", "A warning of loose copies")


def clean_tables(folder: Path) -> Iterator[tuple[str, Any, np.ndarray]]:
    for name, path in table_paths(folder, "paper", "tabular", "large").items():
        yield name, np.load(path)["X"], np.load(path)["y"]
    for name, path in frame_paths(folder).items():
        X, y = read_frame(path)
        yield f"{name} (frame)", X, y.to_numpy()
    for name in ("iris", "wine", "breast_cancer", "digits"):
        yield f"{name} (scikit-learn)", *getattr(datasets, f"load_{name}")(return_X_y=True)


def cuts(rows: int) -> Iterator[tuple[str, np.ndarray]]:
    yield "Whole", np.arange(rows)
    for size in (size for size in SIZES if size < rows):
        yield "The first 100 to 3,000", np.arange(size)
        yield "100 to 3,000 at random", np.sort(np.random.default_rng(0).permutation(rows)[:size])


def findings(X: Any, y: np.ndarray) -> list[str]:
    data = read_training_rows(KernelSelector(), X, y, None, columns=None, drops_ids=True)
    _, copies, n_oversampled = Groups.found_in(data)
    found = copies is Copies.TIGHT, n_oversampled > 0, copies is Copies.PERHAPS_LOOSE
    return [name for name, is_found in zip(FINDINGS, found, strict=True) if is_found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    counts: dict[str, Counter[str]] = {}
    for name, X, y in clean_tables(parser.parse_args().data):
        for cut, rows in cuts(len(y)):
            if len(np.unique(y[rows])) > 1:
                found = findings(X.take(rows, 0), y[rows])
                counts.setdefault(cut, Counter()).update(["Tables", *found])
                for finding in found:
                    print(f"{finding}: {name}, {len(rows):,} rows ({cut.lower()})")
    header = ["Tables", *FINDINGS]
    table = [[cut, *(own[name] for name in header)] for cut, own in counts.items()]
    print(measure.markdown_table(["Rows", *header], table))


if __name__ == "__main__":
    main()
