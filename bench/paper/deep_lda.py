"""DeepLDA (Dorfer, Kelz and Widmer, 2016), the paper's baseline."""

import torch
from torch import Tensor, nn

_RIDGE = 1e-3
_BAND = 1.0  # eigenvalues farther than this above the least are left alone


def _discriminants(features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The classes' centre, their offsets from it, and (S_w + ridge·I)⁻¹ times those offsets."""
    features = features.double()  # S_w is singular but for the ridge
    members = nn.functional.one_hot(labels).double()
    means = members.T @ features / members.sum(0)[:, None]
    residuals = features - means[labels]
    within = residuals.T @ residuals / (len(features) - len(means))
    within = within + _RIDGE * torch.eye(len(within), device=within.device)
    centre = means.mean(0)
    offsets = means - centre
    return centre, offsets, torch.linalg.solve(within, offsets.T)


def deep_lda_loss(features: Tensor, labels: Tensor) -> Tensor:
    """Minus the mean of the weakest eigenvalues of S_b v = λ (S_w + ridge·I) v."""
    _, offsets, directions = _discriminants(features, labels)
    # S_b is offsetsᵀ offsets / classes, so this small matrix has all the nonzero eigenvalues.
    eigenvalues = torch.linalg.eigvalsh(offsets @ directions / len(offsets))[1:]
    return -eigenvalues[eigenvalues < eigenvalues[0] + _BAND].mean()


def lda_scores(features: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """Each query's score for each class, by the discriminants of the labelled features."""
    centre, offsets, directions = _discriminants(features, labels)
    return (queries - centre) @ directions - (offsets @ directions).diagonal() / 2
