"""Small training tasks on tables, text and images, and one run of a loss on one of them."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

import vcfast
from bench.encoder import MODEL
from bench.networks import Images as Rows
from bench.networks import lenet, load_images

NEIGHBOURS, JUDGED_ROWS = 5, 3000
Loss = Callable[[Tensor, Tensor], Tensor]


class Task(NamedTuple):
    load: Callable[[Path], Rows]
    network: Callable[[torch.Size], nn.Module]
    rows: int
    """For training. Of the others, half validate and half test."""
    steps: int = 300
    batch: int = 256
    rate: float = 3e-3
    augments: bool = False


def _table(name: str, data: Path) -> Rows:
    file = np.load(next(data.glob(f"*/{name}.npz")))
    return Rows(torch.tensor(file["X"]), torch.tensor(file["y"]))


def _images(name: str, data: Path) -> Rows:
    return Rows(*map(torch.cat, zip(*load_images(data / "images" / f"{name}.npz"), strict=True)))


def _kept(path: Path, compute: Callable[[], Tensor]) -> Tensor:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            torch.save(compute(), path)
    return torch.load(path)


def _cifar_features(data: Path) -> Rows:
    images, labels = _images("cifar10", data)

    def compute() -> Tensor:
        from transformers import AutoModel

        resnet = AutoModel.from_pretrained("microsoft/resnet-18").eval()
        parts = (nn.functional.interpolate(p, 128, mode="bilinear") for p in images.split(50))
        return torch.cat([resnet((part - 0.45) / 0.225).pooler_output.flatten(1) for part in parts])

    return Rows(_kept(Path("bench/results/cifar10-resnet18.pt"), compute), labels)


def banking(data: Path, about: str | None = None) -> Rows:
    """The label is the intent, or whether its name says what it is `about`."""
    import pandas as pd

    table = pd.concat(map(pd.read_csv, sorted(data.glob("text/banking77-*.csv"))))
    table = table.sort_values("text", key=lambda texts: texts.str.len(), kind="stable")

    def compute() -> Tensor:
        from transformers import AutoModel, AutoTokenizer

        tokenize, encoder = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
        sums = []
        for texts in np.array_split(table.text.to_numpy(), 100):
            batch = tokenize([*texts], padding=True, truncation=True, return_tensors="pt")
            sums.append((encoder(**batch)[0] * batch.attention_mask[..., None]).sum(1))
        return nn.functional.normalize(torch.cat(sums))

    labels = table.category.str.contains(about) if about else table.category
    embeddings = _kept(Path("bench/results/banking77-minilm.pt"), compute)
    return Rows(embeddings, torch.tensor(labels.factorize(sort=True)[0]))


def _many_classes(_: Path) -> Rows:
    """A class is a point in 16 of 64 dimensions, and the others are noise."""
    random, labels = torch.Generator().manual_seed(0), torch.arange(14_000) % 1000
    rows = torch.randn(len(labels), 64, generator=random)
    rows[:, :16] = torch.randn(1000, 16, generator=random)[labels] + 0.5 * rows[:, :16]
    return Rows(rows, labels)


def _hidden_layer(width: int, shape: torch.Size) -> nn.Module:
    return nn.Sequential(nn.Linear(shape[0], 128), nn.ReLU(), nn.Linear(128, width))


def _identity(shape: torch.Size) -> nn.Module:
    layer = nn.Linear(shape[0], shape[0], bias=False)
    nn.init.eye_(layer.weight)
    return layer


def _on_table(name: str, width: int, batch: int = 256) -> Task:
    return Task(partial(_table, name), partial(_hidden_layer, width), 2000, batch=batch)


_on_text = partial(Task, network=_identity, steps=150, rate=2e-3)

TASKS = {
    "magic": _on_table("magic", 128),
    "phoneme": _on_table("phoneme", 3),
    "spambase": _on_table("spambase", 16, batch=1000)._replace(steps=100),
    "waveform": _on_table("waveform", 16, batch=32),
    "satimage": _on_table("satimage", 16),
    "pendigits": _on_table("pendigits", 4),
    "letter": _on_table("letter", 32),
    "generated, 1,000 classes": Task(_many_classes, partial(_hidden_layer, 64), 8000, 200, 512),
    "Banking77, 10 rows a class": _on_text(banking, rows=770),
    "Banking77, 100 rows a class": _on_text(banking, rows=7700, batch=128),
    "Banking77, card or not": _on_text(partial(banking, about="card"), rows=2000, batch=128),
    "MNIST, 10 a class": Task(partial(_images, "mnist"), lenet, 100, 100, 100),
    "MNIST, 40, augmented": Task(partial(_images, "mnist"), lenet, 400, 300, 64, 3e-3, True),
    "CIFAR-10, 50 a class": Task(_cifar_features, partial(_hidden_layer, 128), 500, 150, 100, 1e-3),
}


@cache
def rows_of(name: str, data: Path) -> Rows:
    return TASKS[name].load(data)


def _distorted(images: Tensor) -> Tensor:
    """Takes each image through a small random affine map."""
    maps = torch.eye(2, 3) + 0.15 * (2 * torch.rand(len(images), 2, 3) - 1)
    grid = nn.functional.affine_grid(maps, list(images.shape), align_corners=False)
    return nn.functional.grid_sample(images, grid, align_corners=False)


def train(
    name: str,
    data: Path,
    seed: int,
    loss: Loss | None,
    with_head: bool = False,
    wrong: float = 0.0,
    rate_factor: float = 1.0,
) -> dict[str, float]:
    """Returns accuracies in percent: by the head, or else by the nearest training rows. A share of
    the training labels is `wrong`."""
    task, rows = TASKS[name], rows_of(name, data)
    torch.manual_seed(seed)
    order, classes = torch.randperm(len(rows.y)), int(rows.y.max()) + 1
    (x, y), others = rows.rows(order[: task.rows]), rows.rows(order[task.rows :][: 2 * JUDGED_ROWS])
    y = (y + torch.randint(1, classes, y.shape) * (torch.rand(y.shape) < wrong)) % classes
    body = task.network(x.shape[1:])
    head = vcfast.VCHead(body(x[:1]).shape[1], classes)
    parameters = [*body.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters, rate_factor * task.rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, task.steps)
    for _ in range(task.steps if loss or with_head else 0):
        batch = torch.randperm(len(y))[: task.batch]
        features = body(_distorted(x[batch]) if task.augments else x[batch])
        terms = [loss(features, y[batch])] if loss else []
        terms += [nn.functional.cross_entropy(head(features), y[batch])] if with_head else []
        optimizer.zero_grad()
        torch.stack(terms).sum().backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        known, new = (torch.cat([*map(body, part.split(500))]) for part in (x, others.x))
        scores = head(new) if with_head else _votes(known, y, new, classes)
    hits = 100.0 * (scores.argmax(1) == others.y)
    return {"validation": hits[::2].mean().item(), "test": hits[1::2].mean().item()}


def _votes(known: Tensor, labels: Tensor, new: Tensor, classes: int) -> Tensor:
    """Counts the neighbours by cosine. The nearer one breaks a tie."""
    nearest = labels[(new @ nn.functional.normalize(known).T).topk(NEIGHBOURS).indices]
    votes = torch.linspace(1.01, 1, NEIGHBOURS).expand(nearest.shape)
    return torch.zeros(len(new), classes).scatter_add_(1, nearest, votes)
