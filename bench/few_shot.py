"""Losses that fine-tune a text encoder on few rows: python -m bench.few_shot --data FOLDER

Every loss gets six settings. The best on validation rows is then trained on other seeds, which all
losses share, and only those runs see the test rows. It needs transformers and pandas. Results are
appended to a file, and a later run does only what is missing from it.
"""

import argparse
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from pytorch_metric_learning import losses
from torch import Tensor, nn

import vcfast
from bench.encoder import Encoder, frozen_states
from bench.measure import markdown_table, mean_and_error
from bench.records import Record, Records

CLASSES, METRICS = 77, ("accuracy", "MAP@R")
STEPS, BATCH_CLASSES, BATCH_ROWS_A_CLASS = 40, 24, 4
VALIDATION_ROWS_A_CLASS, TUNING_SEED = 20, 0
RATES, HEAD_RATE = (1.5e-4, 4e-4), 3e-3


class Task(NamedTuple):
    rows_a_class: int
    trained: int
    """It counts classes. With fewer than all, the others are the ones to retrieve."""
    tuned_on: str


TASKS = {
    "5 rows a class": Task(5, CLASSES, "5 rows a class"),
    "10 rows a class": Task(10, CLASSES, "5 rows a class"),
    "unseen classes": Task(10, 40, "unseen classes"),
}


class CrossEntropy(nn.Module):
    def __init__(self, means: Tensor, scale: float) -> None:
        super().__init__()
        self.weight, self.scale = nn.Parameter(means.clone()), scale

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        cosines = nn.functional.normalize(embeddings) @ nn.functional.normalize(self.weight).T
        return nn.functional.cross_entropy(self.scale * cosines, labels)


class WithCrossEntropy(nn.Module):
    def __init__(self, means: Tensor, weight: float) -> None:
        super().__init__()
        self.head, self.weight = CrossEntropy(means, 10), weight

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return self.head(embeddings, labels) + self.weight * vcfast.vc_loss(
            embeddings, labels, target_distance_sq=None
        )


def arcface(means: Tensor, scale: float) -> nn.Module:
    loss = losses.ArcFaceLoss(*means.shape, scale=scale)
    loss.W.data = means.T.clone()
    return loss


# Each is made from the classes' first means, at which a head starts, and one of three values.
PEERS: dict[str, tuple[Callable[[Tensor, float], nn.Module], tuple[float, ...]]] = {
    "cross-entropy": (CrossEntropy, (5, 10, 20)),
    "SupCon": (lambda _, t: losses.SupConLoss(t), (0.05, 0.1, 0.2)),
    "multi-similarity": (lambda _, beta: losses.MultiSimilarityLoss(beta=beta), (10, 25, 50)),
    "ArcFace": (arcface, (8, 16, 32)),
}
LOSSES = PEERS | {
    "VCLoss": (lambda _, t: vcfast.VCLoss(temperature=t, target_distance_sq=None), (0.1, 0.2, 0.3)),
    "cross-entropy and VCLoss": (WithCrossEntropy, (0.1, 0.3, 1)),
}


def load(data: Path, scratch: Path) -> tuple[list[Tensor], np.ndarray, np.ndarray]:
    """Returns the rows' states, their labels, and which are test rows."""
    train, test = (pd.read_csv(data / f"text/banking77-{part}.csv") for part in ("train", "test"))
    table = pd.concat([train, test])
    states = frozen_states(table.text.tolist(), scratch / "banking77-states.pt")
    return states, table.category.factorize(sort=True)[0], np.arange(len(table)) >= len(train)


def map_at_r(embeddings: Tensor, labels: Tensor) -> float:
    """The mean precision over each row's R nearest, where its class has R other rows."""
    others = labels.bincount()[labels] - 1
    nearest = (embeddings @ embeddings.T).fill_diagonal_(-2).topk(int(others.max())).indices
    ranks = torch.arange(1, nearest.shape[1] + 1)
    hits = (labels[nearest] == labels[:, None]) & (ranks <= others[:, None])
    return ((hits * hits.cumsum(1) / ranks).sum(1) / others).mean().item()


def train(run: Record, data: Path, scratch: Path) -> Record:
    task, seed, (states, labels, is_test) = TASKS[run["task"]], run["seed"], load(data, scratch)
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    classes = random.permutation(CLASSES)
    pool = [random.permutation(np.flatnonzero((labels == c) & ~is_test)) for c in classes]
    shots = np.stack([rows[: task.rows_a_class] for rows in pool])
    encoder = Encoder()

    @torch.no_grad()
    def embed(rows: np.ndarray) -> Tensor:
        order = torch.tensor([len(states[row]) for row in rows]).argsort()
        parts = [encoder.eval()([states[rows[at]] for at in part]) for part in order.split(128)]
        return nn.functional.normalize(torch.cat(parts))[order.argsort()]

    def means_of(rows: np.ndarray) -> Tensor:
        return nn.functional.normalize(embed(rows.ravel()).view(*rows.shape, -1).mean(1))

    if run["loss"] in LOSSES:
        loss = LOSSES[run["loss"]][0](means_of(shots[: task.trained]), run["value"])
        groups = [{"params": encoder.parameters()}, {"params": loss.parameters(), "lr": HEAD_RATE}]
        optimizer = torch.optim.AdamW(groups, run["rate"], fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        encoder.train()
        for _ in range(STEPS):
            chosen = random.permutation(task.trained)[:BATCH_CLASSES]
            rows = random.permuted(shots[chosen], axis=1)[:, :BATCH_ROWS_A_CLASS].ravel()
            targets = torch.tensor(chosen.repeat(BATCH_ROWS_A_CLASS))
            optimizer.zero_grad()
            loss(encoder([states[row] for row in rows]), targets).backward()
            optimizer.step()
            schedule.step()

    judged = slice(task.trained % CLASSES, None)
    if seed == TUNING_SEED:
        by_class = [rows[task.rows_a_class :][:VALIDATION_ROWS_A_CLASS] for rows in pool[judged]]
    else:
        by_class = [np.flatnonzero((labels == c) & is_test) for c in classes[judged]]
    embeddings = embed(np.concatenate(by_class))
    truth = torch.repeat_interleave(torch.tensor([len(rows) for rows in by_class]))
    accuracy = ((embeddings @ means_of(shots[judged]).T).argmax(1) == truth).double().mean().item()
    return {"accuracy": 100 * accuracy, "MAP@R": 100 * map_at_r(embeddings, truth)}


def compare(name: str, arguments: argparse.Namespace, records: Records) -> list[list[str]]:
    work = partial(train, data=arguments.data, scratch=arguments.out.parent)
    metric = "accuracy" if TASKS[name].trained == CLASSES else "MAP@R"

    def scores(task: str, choices: list[tuple[str, float, float]], seeds: range) -> np.ndarray:
        """Returns [choice, seed, metric]."""
        runs = [
            {"task": task, "loss": loss, "value": value, "rate": rate, "seed": seed}
            for seed, (loss, value, rate) in product(seeds, choices)
        ]
        found = [[r[m] for m in METRICS] for r in records.complete(runs, work, task, jobs=-1)]
        return np.reshape(found, (len(seeds), len(choices), -1)).swapaxes(0, 1)

    choices = [(loss, *both) for loss in LOSSES for both in product(LOSSES[loss][1], RATES)]
    validated = scores(TASKS[name].tuned_on, choices, range(TUNING_SEED, TUNING_SEED + 1))
    by_loss = validated[:, 0, METRICS.index(metric)].reshape(len(LOSSES), -1)
    best = [choices[i * len(row) + row.argmax()] for i, row in enumerate(by_loss)]
    best.insert(0, ("no training", 0, 0))
    tested = scores(name, best, range(TUNING_SEED + 1, TUNING_SEED + 1 + arguments.seeds))
    peers = tested[[loss in PEERS for loss, _, _ in best]]
    leaders = peers[peers.mean(1).argmax(0), :, [0, 1]].T  # the best peer by each metric
    return [
        [
            loss,
            f"{value:g}, {rate:g}" if rate else "",
            *(
                cell
                for own, gains in zip(found.T, (found - leaders).T, strict=True)
                for cell in (f"{own.mean():.1f}", mean_and_error(gains, "+.1f") * bool(gains.any()))
            ),
        ]
        for (loss, value, rate), found in zip(best, tested, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default="bench/results/few_shot.jsonl")
    arguments = parser.parse_args()
    records = Records(arguments.out)
    load(arguments.data, arguments.out.parent)  # once, before the workers need it
    header = [
        "Loss",
        "Value, rate",
        "Accuracy",
        "Over the best peer",
        "MAP@R",
        "Over the best peer",
    ]
    for name in arguments.tasks:
        print(
            f"\n{name}\n\n{markdown_table(header, compare(name, arguments, records))}", flush=True
        )


if __name__ == "__main__":
    main()
