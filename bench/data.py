"""Reads the data folder that docs/benchmarks.md describes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split


class Split(NamedTuple):
    x: np.ndarray
    x_test: np.ndarray
    y: np.ndarray
    y_test: np.ndarray


def table_paths(folder: Path, *groups: str) -> dict[str, Path]:
    """By name, from the smallest file up."""
    paths = [path for group in groups for path in (folder / group).glob("*.npz")]
    if not paths:
        raise FileNotFoundError(f"no .npz files in {folder} under {' or '.join(groups)}")
    return {path.stem: path for path in sorted(paths, key=lambda path: path.stat().st_size)}


def split_table(path: Path, seed: int, max_rows: int = 0) -> Split:
    """Stratified, 80 to 20, with at most `max_rows` training rows unless that is 0."""
    table = np.load(path)
    x, x_test, y, y_test = train_test_split(
        table["X"], table["y"], test_size=0.2, stratify=table["y"], random_state=seed
    )
    if 0 < max_rows < len(y):
        x, _, y, _ = train_test_split(x, y, train_size=max_rows, stratify=y, random_state=seed)
    return Split(x, x_test, y, y_test)
