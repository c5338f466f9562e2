"""How often do hulls overlap early in training? python -m bench.overlap

A small network trains on scikit-learn's digits, in batches of 256. The table gives the share of
class pairs whose hulls overlap in a batch, as the mean over seeds.
"""

from itertools import product

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

import vcfast
from bench.measure import markdown_table

LOOKS = (0, 10, 50, 200)
SEEDS = 3


def share_touching(features: Tensor, labels: Tensor, ridge: float) -> float:
    rows = nn.functional.normalize(features.detach())
    distances_sq = vcfast.pairwise_hull_distances(rows, labels, ridge=ridge).distance_sq
    pairs = torch.triu_indices(*distances_sq.shape, 1).unbind()
    return (distances_sq[pairs] == 0).double().mean().item()


def train(width: int, ridge: float, with_cross_entropy: bool, seed: int) -> list[float]:
    """The share of pairs without a gradient at the start, and then of overlaps at each look."""
    images, digits = load_digits(return_X_y=True)
    x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(digits)
    torch.manual_seed(seed)
    body = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, width))
    head, vc_loss = vcfast.VCHead(width, 10), vcfast.VCLoss(ridge=ridge)
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], 3e-3)
    shares = []
    for step in range(LOOKS[-1] + 1):
        batch = torch.randperm(len(y))[:256]
        features, labels = body(x[batch]), y[batch]
        if step == 0:
            shares.append(share_touching(features, labels, ridge))
        if step in LOOKS:
            shares.append(share_touching(features, labels, 0))
        loss = vc_loss(features, labels)
        if with_cross_entropy:
            loss = loss + nn.functional.cross_entropy(head(features), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return shares


def main() -> None:
    rows = []
    for width, with_cross_entropy, ridge in product((2, 8, 32), (False, True), (0, 0.1, 1)):
        shares = np.mean([train(width, ridge, with_cross_entropy, s) for s in range(SEEDS)], 0)
        loss = "with cross-entropy" if with_cross_entropy else "alone"
        rows.append([width, loss, ridge, *(f"{share:.0%}" for share in shares)])
    header = ["Width", "VCLoss", "Ridge", "No gradient at step 0"]
    print(markdown_table(header + [f"Overlap at {step}" for step in LOOKS], rows))


if __name__ == "__main__":
    main()
