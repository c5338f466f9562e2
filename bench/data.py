"""Reads and writes the data folder that docs/development/measurements.md describes."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

SMALL_ROWS = 1000
MOST_TEST_ROWS = 10_000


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


def table_names(paths: dict[str, Path], least_rows: int) -> list[str]:
    return [name for name, path in paths.items() if len(np.load(path)["y"]) >= least_rows]


def fingerprint(path: Path) -> int:
    """Keeps the records of one file from passing for those of another with the same name."""
    return zlib.crc32(b"".join(array.tobytes() for array in np.load(path).values()))


def seeds_for(path: Path, small_seeds: int) -> range:
    """A small table is split several times, and a large one once."""
    return range(small_seeds if len(np.load(path)["y"]) <= SMALL_ROWS else 1)


def split_table(path: Path, seed: int, max_rows: int = 0) -> Split:
    """Stratified, 80 to 20, with at most `max_rows` training rows unless that is 0."""
    table = np.load(path)
    x, x_test, y, y_test = train_test_split(
        table["X"], table["y"], test_size=0.2, stratify=table["y"], random_state=seed
    )
    if 0 < max_rows < len(y):
        x, _, y, _ = train_test_split(x, y, train_size=max_rows, stratify=y, random_state=seed)
    return Split(x, x_test, y, y_test)


def frame_paths(folder: Path) -> dict[str, Path]:
    files = sorted((folder / "frames").glob("*.csv.gz"))
    return {path.name.split(".")[0]: path for path in files}


def read_frame(path: Path) -> tuple[Any, Any]:
    import pandas as pd  # which only the frames need

    frame = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False)
    return frame.drop(columns="target"), frame.target.astype(str)


def split_frame(path: Path, seed: int, rows: int) -> list[Any]:
    """Trains on four fifths, up to `rows`, and tests on the rest."""
    X, y = read_frame(path)
    rows = min(rows, len(y) * 4 // 5)
    tested = min(len(y) - rows, MOST_TEST_ROWS)
    return train_test_split(X, y, train_size=rows, test_size=tested, stratify=y, random_state=seed)


def with_rare_class(split: Split, seed: int, share: float = 0.03) -> Split:
    """Sets the largest class against all others, which it cuts to that share of its rows."""
    random, parts = np.random.default_rng(seed), []
    labels, counts = np.unique(split.y, return_counts=True)
    for x, y in ((split.x, split.y), (split.x_test, split.y_test)):
        is_other = np.asarray(y != labels[counts.argmax()])
        is_kept = ~is_other | (random.random(len(y)) < share * (~is_other).sum() / is_other.sum())
        parts += [x[is_kept], is_other[is_kept]]
    return Split(parts[0], parts[2], parts[1], parts[3])


def with_units(split: Split, seed: int) -> Split:
    """Gives each column a unit between 0.01 and 100."""
    units = np.float32(10 ** np.random.default_rng(seed).uniform(-2, 2, split.x.shape[1]))
    return split._replace(x=split.x * units, x_test=split.x_test * units)


def with_noise(split: Split, seed: int) -> Split:
    """Adds as many columns of noise, and gives each column a unit."""
    random = np.random.default_rng(seed)
    x, x_test = (np.float32(np.c_[x, random.normal(size=x.shape)]) for x in split[:2])
    return with_units(split._replace(x=x, x_test=x_test), seed)


def write_table(path: Path, x: np.ndarray, labels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    y = np.unique(labels, return_inverse=True)[1]
    np.savez_compressed(path, X=scale(x.astype(np.float64)).astype(np.float32), y=y)


def write_images(path: Path, x: np.ndarray, y: np.ndarray, test_images: int) -> None:
    """The last `test_images` are the test set."""
    path.parent.mkdir(parents=True, exist_ok=True)
    (X_train, X_test), (y_train, y_test) = (
        np.split(part.astype(np.uint8), [-test_images]) for part in (x, y)
    )
    np.savez_compressed(path, X_train=X_train, y_train=y_train, X_test=X_test, y_test=y_test)


def write_stand_ins(folder: Path) -> Path:
    """A small data folder from the sets that come with scikit-learn, for the quick modes."""
    x, y = load_breast_cancer(return_X_y=True)
    write_table(folder / "paper" / "cancer.npz", x[::3], y[::3])
    # Rounding makes equal rows with opposite labels.
    write_table(folder / "paper" / "cancer-rounded.npz", x[::3, :2].round(), y[::3])
    digits = load_digits()
    images = np.kron(digits.images * 15, np.ones((3, 3)))
    write_images(folder / "images" / "mnist.npz", images, digits.target, 500)
    write_images(folder / "images" / "cifar10.npz", np.stack([images] * 3, -1), digits.target, 500)
    return folder
