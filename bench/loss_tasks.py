"""Small training tasks on tables, text and images, and one run of a loss on one of them."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

import vcfast
from bench.encoder import MODEL
from bench.networks import Images as Rows
from bench.networks import lenet, load_images

NEIGHBOURS, JUDGED_ROWS = 5, 3000
WRONG_SHARE, SEEN_SHARE, COARSE_CLASSES, MIXUP_ALPHA = 0.2, 0.6, 3, 0.4
Labels = Literal["true", "wrong", "coarse", "some classes", "mixup"]
"""What training sees. After coarse labels, the true ones judge the embedding."""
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
    labels: Labels = "true",
    rate_factor: float = 1.0,
) -> dict[str, list[float]]:
    """Returns scores in percent, each on the validation rows and on the test rows."""
    task, rows = TASKS[name], rows_of(name, data)
    torch.manual_seed(seed)
    order, classes = torch.randperm(len(rows.y)), int(rows.y.max()) + 1
    (x, y), others = rows.rows(order[: task.rows]), rows.rows(order[task.rows :][: 2 * JUDGED_ROWS])
    is_wrong = torch.rand(y.shape) < (WRONG_SHARE if labels == "wrong" else 0)
    y = (y + torch.randint(1, classes, y.shape) * is_wrong) % classes
    shuffled = torch.randperm(classes)
    is_seen = shuffled < (SEEN_SHARE if labels == "some classes" else 1) * classes
    x, y = x[is_seen[y]], y[is_seen[y]]
    taught = shuffled[y] % COARSE_CLASSES if labels == "coarse" else y

    body = task.network(x.shape[1:])
    head = vcfast.VCHead(body(x[:1]).shape[1], classes)
    parameters = [*body.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(parameters, rate_factor * task.rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, task.steps)
    for _ in range(task.steps if loss or with_head else 0):
        batch = torch.randperm(len(y))[: task.batch]
        inputs, targets = _distorted(x[batch]) if task.augments else x[batch], taught[batch]
        if labels == "mixup":
            inputs, targets = _mixed(inputs, nn.functional.one_hot(targets, classes).float())
        features = body(inputs)
        terms = [loss(features, targets)] if loss else []
        terms += [nn.functional.cross_entropy(head(features), targets)] if with_head else []
        optimizer.zero_grad()
        torch.stack(terms).sum().backward()
        optimizer.step()
        schedule.step()

    with torch.no_grad():
        known, new = (torch.cat([*map(body, part.split(500))]) for part in (x, others.x))
        by_head = head(new).argmax(1) if with_head else None
    halves = slice(0, None, 2), slice(1, None, 2)
    cosines = nn.functional.normalize(new) @ nn.functional.normalize(known).T
    if labels == "some classes":
        closeness, truth = cosines.topk(NEIGHBOURS).values.mean(1), is_seen[others.y]
        return {"AUROC": [100 * roc_auc_score(truth[own], closeness[own]) for own in halves]}
    by_row = {"accuracy": (_votes(cosines, y, classes) if by_head is None else by_head) == others.y}
    if labels == "true" and not with_head:
        by_row["MAP@R"] = _average_precisions(cosines, y, others.y)
    return {
        metric: [100 * values[own].float().mean().item() for own in halves]
        for metric, values in by_row.items()
    }


def _mixed(inputs: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
    share = torch.distributions.Beta(MIXUP_ALPHA, MIXUP_ALPHA).sample()
    return inputs.lerp(inputs.roll(1, 0), share), probabilities.lerp(
        probabilities.roll(1, 0), share
    )


def _votes(cosines: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Returns the commonest class among the neighbours. The nearer one breaks a tie."""
    nearest = labels[cosines.topk(NEIGHBOURS).indices]
    votes = torch.linspace(1.01, 1, NEIGHBOURS).expand(nearest.shape)
    return torch.zeros(len(cosines), classes).scatter_add_(1, nearest, votes).argmax(1)


def _average_precisions(cosines: Tensor, labels: Tensor, truth: Tensor) -> Tensor:
    """Returns each query's average precision at R, the number of training rows of its class."""
    relevant = labels.bincount(minlength=int(truth.max()) + 1)[truth]
    ranks = torch.arange(1, int(relevant.max()) + 1)
    hits = (labels[cosines.topk(len(ranks)).indices] == truth[:, None]) & (
        ranks <= relevant[:, None]
    )
    return (hits * hits.cumsum(1) / ranks).sum(1) / relevant.clamp_min(1)
