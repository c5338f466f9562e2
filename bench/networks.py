"""A small network up to its embedding, and the images that it trains on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Images(NamedTuple):
    x: Tensor
    y: Tensor

    def rows(self, index: Tensor) -> "Images":
        return Images(self.x[index], self.y[index])


def load_images(path: Path) -> tuple[Images, Images]:
    """The training pool and the test set, channels first and within [0, 1]."""
    file = np.load(path)

    def part(name: str) -> Images:
        x = torch.tensor(file[f"X_{name}"]) / 255
        x = x[:, None] if x.ndim == 3 else x.permute(0, 3, 1, 2)
        return Images(x, torch.tensor(file[f"y_{name}"]).long())

    return part("train"), part("test")


def draw(pool: Images, per_class: int, seed: int) -> tuple[Images, Images]:
    """`per_class` random images of each class, and the rest of the pool."""
    order = torch.randperm(len(pool.y), generator=torch.Generator().manual_seed(seed))
    chosen = torch.zeros_like(pool.y, dtype=torch.bool)
    for label in pool.y.unique():
        chosen[order[pool.y[order] == label][:per_class]] = True
    return pool.rows(chosen), pool.rows(~chosen)


def lenet(shape: torch.Size) -> nn.Sequential:
    side = (shape[-1] - 12) // 4
    return nn.Sequential(
        nn.Conv2d(shape[0], 6, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * side**2, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
    ).to(memory_format=torch.channels_last)
