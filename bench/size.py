"""Time and memory on large inputs: python -m bench.size [--data FOLDER] [PART ...]"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sklearn.svm import SVC

import vcfast
from bench import measure
from bench.measure import Work
from bench.micro_cases import gradient_of

Works = Iterator[tuple[str, Work]]


def objectives(device: torch.device, _: Path | None) -> Works:
    x, logits = torch.randn(100_000, 10, device=device), torch.randn(100_000, device=device)
    kernel, labels = vcfast.Gaussian(0.1), x[:, 0] > 0

    def quadratic(x: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        return vcfast.simplex_quadratic(x, labels, logits, kernel=kernel)

    radius = partial(vcfast.radius_objective, kernel=kernel)
    yield "simplex_quadratic with gradients, n = 100,000, d = 10", gradient_of(quadratic, x, logits)
    yield "radius_objective with gradients, n = 100,000, d = 10", gradient_of(radius, x, logits)


def loss(device: torch.device, _: Path | None) -> Works:
    from pytorch_metric_learning.losses import SupConLoss

    for rows, classes in ((10_240, 100), (10_240, 10_000)):
        x = torch.randn(rows, 256, device=device)
        labels = torch.randint(classes, (rows,), device=device)
        for function in (vcfast.VCLoss(), SupConLoss()):
            name = f"{type(function).__name__}, {rows:,} × 256, {classes:,} classes"
            yield name, gradient_of(partial(function, labels=labels), x)


def pixels(device: torch.device, _: Path | None) -> Works:
    for rows in (26_000, 260_000):
        x, labels = torch.randn(rows, 64, device=device), torch.randint(10, (rows,), device=device)
        step = gradient_of(partial(vcfast.VCLoss(), labels=labels), x)
        step()
        name = f"20 steps of VCLoss, {rows:,} × 64 ({x.nbytes / 1e6:.0f} MB), 10 classes"
        yield name, partial(_repeated, step, 20)


def _repeated(work: Work, times: int) -> None:
    for _ in range(times):
        work()


def _adult(data: Path | None) -> tuple[np.ndarray, np.ndarray]:
    if data is None:
        raise SystemExit("the adult parts need --data")
    table = np.load(data / "tabular" / "adult.npz")
    return table["X"], table["y"]


def adult(device: torch.device, data: Path | None) -> Works:
    x, y = (torch.tensor(array, device=device) for array in _adult(data))
    solve = partial(vcfast.hull_distance, x, y, kernel=vcfast.Gaussian(1 / 108), ridge=1)
    yield "hull_distance, adult, 48,842 × 108", lambda: print(solve())


def adult_svc(_: torch.device, data: Path | None) -> Works:
    yield "SVC.fit, adult, 48,842 × 108", partial(SVC(gamma=1 / 108).fit, *_adult(data))


def main() -> None:
    parts = {part.__name__: part for part in (objectives, loss, pixels, adult, adult_svc)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()

    torch.set_num_threads(2)
    torch.manual_seed(0)
    device, rows = arguments.device, []
    for part in arguments.parts or parts:
        for name, work in parts[part](device, arguments.data):
            seconds, added = measure.added_bytes(partial(measure.seconds, work, device), device)
            rows.append([name, measure.format_seconds(seconds), f"{added / 1e6:,.0f}"])
    print(measure.describe_machine(device))
    print(measure.markdown_table(["Work", "Time", "Peak MB added"], rows))


if __name__ == "__main__":
    main()
