"""Networks up to their embedding, and the images that they train on."""

from collections.abc import Callable
from functools import partial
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
    if pool.y.bincount().min() <= per_class:
        raise ValueError(f"drawing {per_class} images a class would leave none for validation")
    order = torch.randperm(len(pool.y), generator=torch.Generator().manual_seed(seed))
    chosen = torch.zeros_like(pool.y, dtype=torch.bool)
    for label in pool.y.unique():
        chosen[order[pool.y[order] == label][:per_class]] = True
    return pool.rows(chosen), pool.rows(~chosen)


def fcnet3(shape: torch.Size) -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(shape.numel(), 1024),
        nn.ReLU(),
        nn.Linear(1024, 512),
        nn.ReLU(),
        nn.Linear(512, 256),
    )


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


def _from_timm(name: str, shape: torch.Size, **options: int) -> nn.Module:
    import timm  # optional

    untrained = timm.create_model(name, in_chans=shape[0], num_classes=0, **options)
    return untrained.to(memory_format=torch.channels_last)


def vit_base(shape: torch.Size) -> nn.Module:
    """On the images as they are, cut into 4 × 4 patches."""
    return _from_timm("vit_base_patch16_224", shape, img_size=shape[-1], patch_size=shape[-1] // 4)


NETWORKS: dict[str, Callable[[torch.Size], nn.Module]] = {
    "fcnet3": fcnet3,
    "lenet": lenet,
    "resnet18": partial(_from_timm, "resnet18"),
    "resnet50": partial(_from_timm, "resnet50"),
    "vit-base": vit_base,
}
