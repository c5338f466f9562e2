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
from bench.loss_tasks import TASKS, Loss, rows_of, train
from bench.measure import markdown_table, mean_and_error
from bench.records import Record, Records

WEIGHT = 0.1  # beside cross-entropy, as in the README


class Setting(NamedTuple):
    loss: Loss | None
    rate_factor: float = 1.0


class Part(NamedTuple):
    methods: dict[str, list[Setting]]
    """The last is ours, and the one before it the peer."""
    with_head: bool = False
    wrong: float = 0.0


def _weighted(embeddings: Tensor, labels: Tensor) -> Tensor:
    return WEIGHT * vcfast.vc_loss(embeddings, labels)


_RATE_FACTORS = (1 / 3, 1, 3)
_ALONE = {
    "No training": [Setting(None)],
    "SupCon": [Setting(SupConLoss(temperature)) for temperature in (0.05, 0.1, 0.2, 0.4)],
    "VCLoss()": [Setting(vcfast.VCLoss())],
}
_BESIDE = {
    "Cross-entropy": [Setting(None, factor) for factor in _RATE_FACTORS],
    "With VCLoss()": [Setting(_weighted, factor) for factor in _RATE_FACTORS],
}
PARTS = {"alone": Part(_ALONE), "wrong": Part(_ALONE, wrong=0.2), "beside": Part(_BESIDE, True)}


def work(run: Record, data: Path) -> Record:
    methods, with_head, wrong = PARTS[run["part"]]
    loss, rate_factor = methods[run["method"]][run["setting"]]
    return train(run["task"], data, run["seed"], loss, with_head, wrong, rate_factor)


def compare(part: str, arguments: argparse.Namespace, records: Records) -> str:
    methods, tasks, seeds = PARTS[part].methods, arguments.tasks, arguments.seeds

    def accuracies(method: str) -> np.ndarray:
        """Returns [task, seed]."""
        runs = [
            {"part": part, "method": method, "task": task, "setting": setting, "seed": seed}
            for task, setting, seed in product(tasks, range(len(methods[method])), seeds)
        ]
        done = records.complete(runs, partial(work, data=arguments.data), method, jobs=-1)
        validation, test = (
            np.reshape([run[rows] for run in done], (len(tasks), -1, len(seeds)))
            for rows in ("validation", "test")
        )
        return test[np.arange(len(tasks)), validation.mean(2).argmax(1)]

    found = np.stack([*map(accuracies, methods)], 1)
    table = [
        [name, *(f"{mean:.1f}" for mean in own.mean(1)), mean_and_error(own[-1] - own[-2], "+.1f")]
        for name, own in zip([*tasks, "Mean"], [*found, found.mean(0)], strict=True)
    ]
    return markdown_table(["Task", *methods, "Gain"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 15))
    parser.add_argument("--out", type=Path, default="bench/results/losses.jsonl")
    arguments = parser.parse_args()
    for task in arguments.tasks:  # once, before the workers need its features
        rows_of(task, arguments.data)
    for part in arguments.parts or PARTS:
        print(f"\n{part}\n\n{compare(part, arguments, Records(arguments.out))}", flush=True)


if __name__ == "__main__":
    main()
