"""Does VCLoss help? python -m bench.losses --data FOLDER [PART ...]

A method with several settings gets, on each task, the one that is best on the validation rows.
Text and CIFAR-10 need transformers. Results are appended to a file, and a later run does only what
is missing from it.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pytorch_metric_learning.losses import SupConLoss
from torch import Tensor

import vcfast
from bench.loss_tasks import COARSE_CLASSES, TASKS, Labels, Loss, rows_of, train
from bench.measure import markdown_table, mean_and_error
from bench.records import Record, Records

WEIGHT = 0.1  # beside cross-entropy, as in the README


class Setting(NamedTuple):
    loss: Loss | None
    rate_factor: float = 1.0


class Part(NamedTuple):
    methods: dict[str, list[Setting]]
    """The first is the peer, and the last is ours."""
    labels: Labels = "true"
    metrics: tuple[str, ...] = ("accuracy",)
    with_head: bool = False
    least_classes: int = 2


def _weighted(loss: Loss, embeddings: Tensor, labels: Tensor) -> Tensor:
    return WEIGHT * loss(embeddings, labels)


_RATE_FACTORS = (1 / 3, 1, 3)
_OURS = {"No target": vcfast.VCLoss(target_distance_sq=None)}
_OURS["VCLoss()"] = vcfast.VCLoss()
_ALONE = {
    "SupCon": [Setting(SupConLoss(temperature)) for temperature in (0.05, 0.1, 0.2, 0.4)],
    **{name: [Setting(loss)] for name, loss in _OURS.items()},
}
_BESIDE = {
    name: [Setting(loss and partial(_weighted, loss), factor) for factor in _RATE_FACTORS]
    for name, loss in {"Cross-entropy": None, **_OURS}.items()
}
PARTS = {
    "alone": Part(_ALONE, metrics=("accuracy", "MAP@R")),
    "wrong": Part(_ALONE, "wrong"),
    "coarse": Part(_ALONE, "coarse", least_classes=2 * COARSE_CLASSES),
    "unseen": Part(_ALONE, "some classes", ("AUROC",), least_classes=2 * COARSE_CLASSES),
    "beside": Part(_BESIDE, with_head=True),
}


def work(run: Record, data: Path) -> Record:
    part = PARTS[run["part"]]
    loss, rate_factor = part.methods[run["method"]][run["setting"]]
    return train(run["task"], data, run["seed"], loss, part.with_head, part.labels, rate_factor)


def compare(name: str, metric: str, arguments: argparse.Namespace, records: Records) -> str:
    part, seeds, data = PARTS[name], arguments.seeds, arguments.data
    tasks = [
        task for task in arguments.tasks if rows_of(task, data).y.max() + 1 >= part.least_classes
    ]

    def scores(method: str) -> np.ndarray:
        """Returns [task, seed]."""
        runs = [
            {"part": name, "method": method, "task": task, "setting": setting, "seed": seed}
            for task, setting, seed in product(tasks, range(len(part.methods[method])), seeds)
        ]
        done = records.complete(runs, partial(work, data=data), method, jobs=-1)
        found = np.reshape([run[metric] for run in done], (len(tasks), -1, len(seeds), 2))
        validation, test = found[..., 0], found[..., 1]
        return test[np.arange(len(tasks)), validation.mean(2).argmax(1)]

    found = np.stack([*map(scores, part.methods)], 1)
    table = [
        [task, *(f"{mean:.1f}" for mean in own.mean(1)), mean_and_error(own[-1] - own[0], "+.1f")]
        for task, own in zip([*tasks, "Mean"], [*found, found.mean(0)], strict=True)
    ]
    return markdown_table(["Task", *part.methods, "Gain"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 13))
    parser.add_argument("--out", type=Path, default="bench/results/losses.jsonl")
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        for metric in PARTS[name].metrics:
            table = compare(name, metric, arguments, Records(arguments.out))
            print(f"\n{name}: {metric}\n\n{table}", flush=True)


if __name__ == "__main__":
    main()
