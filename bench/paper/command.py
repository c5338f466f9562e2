"""The options and the output that the three experiments share."""

import argparse
import csv
from pathlib import Path

import torch

from bench.data import write_stand_ins
from bench.measure import describe_machine


def parse(
    parser: argparse.ArgumentParser, quick: dict[str, object], needs_data: bool = True
) -> argparse.Namespace:
    """`quick` is the defaults under --quick."""
    parser.add_argument("--data", type=Path, help="the folder that bench.fetch writes")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default="bench/results/paper", help="a folder")
    parser.add_argument(
        "--quick", action="store_true", help="a small run; without --data, on stand-in data"
    )
    if parser.parse_args().quick:
        parser.set_defaults(out="bench/results/quick", **quick)
    arguments = parser.parse_args()
    if arguments.data is None and needs_data:
        if not arguments.quick:
            parser.error("give --data FOLDER or --quick; python -m bench.fetch makes the folder")
        arguments.data = write_stand_ins(arguments.out / "stand-ins")
    arguments.out.mkdir(parents=True, exist_ok=True)
    return arguments


def reported(folder: Path, experiment: str) -> list[dict[str, str]]:
    """The rows of the paper's own table, if the folder has them."""
    path = folder / f"reported-{experiment}.csv"
    if not path.exists():
        print(f"There is no {path}, so the paper's figures are left out; see docs/paper.md.")
        return []
    return list(csv.DictReader(path.read_text().splitlines()))


def publish(arguments: argparse.Namespace, experiment: str, *paragraphs: str) -> None:
    machine = ", ".join(f"{k}: {v}" for k, v in describe_machine(arguments.device).items())
    text = "\n\n".join([*paragraphs, machine]) + "\n"
    (arguments.out / f"{experiment}.md").write_text(text)
    print(text)
