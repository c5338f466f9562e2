"""VCHead against nn.Linear, at the optimisers' usual rates: python -m bench.head"""

from functools import partial
from itertools import product

import torch
from torch import nn

import vcfast
from bench.measure import markdown_table

OPTIMISERS = {
    "SGD, 0.1": partial(torch.optim.SGD, lr=0.1),
    "SGD, 0.01 with momentum": partial(torch.optim.SGD, lr=0.01, momentum=0.9),
    "Adam, 0.001": partial(torch.optim.Adam, lr=1e-3),
}
SHAPES = [(2, 16), (10, 64), (10, 512), (100, 16), (100, 64), (1000, 64), (1000, 256), (10_000, 64)]
STEPS, BATCH = 300, 256


def accuracy(make_head: type, classes: int, width: int, optimiser: str, has_body: bool) -> float:
    """Rows are their class's centre plus noise of the same size."""
    torch.manual_seed(0)
    centres = torch.randn(classes, width)
    body = [nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)] * has_body
    model = nn.Sequential(*body, make_head(width, classes))
    step, generator = OPTIMISERS[optimiser](model.parameters()), torch.Generator().manual_seed(1)

    def draw(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.randint(classes, (rows,), generator=generator)
        return centres[labels] + torch.randn(rows, width, generator=generator), labels

    for x, labels in map(draw, [BATCH] * STEPS):
        step.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        step.step()
    x, labels = draw(4000)
    return 100 * (model(x).argmax(1) == labels).double().mean().item()


def main() -> None:
    rows = []
    for has_body, (classes, width) in product((False, True), SHAPES):
        pairs = (
            [accuracy(head, classes, width, name, has_body) for head in (vcfast.VCHead, nn.Linear)]
            for name in OPTIMISERS
        )
        cells = [f"{ours:.1f} / {plain:.1f}" for ours, plain in pairs]
        rows.append([f"{classes:,}", width, "yes" if has_body else "no", *cells])
    print(markdown_table(["Classes", "Width", "Two layers below", *OPTIMISERS], rows))


if __name__ == "__main__":
    main()
