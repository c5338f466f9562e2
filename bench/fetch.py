"""Makes the data folder from OpenML: python -m bench.fetch FOLDER

Files that are there already are kept.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.datasets import fetch_openml
from tqdm import tqdm

from bench.data import write_images, write_table

# Our name, and OpenML's for its version 1.
TABLES = {
    "paper/breast-cancer-wisc": "breast-w",
    "paper/breast-cancer-wisc-diag": "wdbc",
    "paper/credit-approval": "credit-approval",
    "paper/haberman-survival": "haberman",
    "paper/heart-hungarian": "heart-h",
    "paper/hill-valley": "hill-valley",
    "paper/ilpd-indian-liver": "ilpd",
    "paper/magic": "MagicTelescope",
    "paper/molec-biol-promoter": "molecular-biology_promoters",
    "paper/monks-2": "monks-problems-2",
    "paper/parkinsons": "parkinsons",
    "paper/planning": "planning-relax",
    "paper/ringnorm": "ringnorm",
    "paper/spect": "SPECT",
    "paper/trains": "trains",
    "tabular/phoneme": "phoneme",
}
# With the shape of a row, channels first. Both sets end with their test images.
IMAGES = {"images/mnist": ("mnist_784", (28, 28)), "images/cifar10": ("CIFAR_10", (3, 32, 32))}
TEST_IMAGES, POOL_PER_CLASS = 10_000, 200


def fetch_table(name: str, path: Path) -> None:
    """Categories become their positions, and a missing value its column's mean."""
    frame, labels = fetch_openml(name, version=1, as_frame=True, return_X_y=True)
    for column in frame.select_dtypes("category"):
        frame = frame.assign(**{column: frame[column].cat.codes.replace(-1, np.nan)})
    write_table(path, frame.fillna(frame.mean()).fillna(0).to_numpy(), labels.to_numpy())


def fetch_images(name: str, shape: tuple[int, ...], path: Path) -> None:
    x, labels = fetch_openml(name, version=1, as_frame=False, return_X_y=True)
    x, y = x.reshape(-1, *shape), labels.astype(int)
    pool = [np.flatnonzero(y[:-TEST_IMAGES] == label)[:POOL_PER_CLASS] for label in np.unique(y)]
    kept = np.r_[np.concatenate(pool), -TEST_IMAGES:0]
    x = np.moveaxis(x[kept], 1, -1) if len(shape) == 3 else x[kept]
    write_images(path, x, y[kept], TEST_IMAGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for name in tqdm([*TABLES, *IMAGES], "OpenML"):
        path = folder / f"{name}.npz"
        if path.exists():
            continue
        if name in TABLES:
            fetch_table(TABLES[name], path)
        else:
            fetch_images(*IMAGES[name], path)


if __name__ == "__main__":
    main()
