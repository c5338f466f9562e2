"""Joins the batches of all ranks, for a loss that every rank then computes in full."""

import torch
import torch.distributed as dist
from torch import Tensor


def gather_batches(
    x: Tensor, labels: Tensor, seed: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns all ranks' rows and labels in rank order, and the first rank's seed."""
    if not (dist.is_available() and dist.is_initialized()):
        return x, labels, seed
    ranks = dist.get_world_size()
    header = torch.tensor([x.shape[0], 0 if seed is None else int(seed)], device=x.device)
    headers = _gather_rows(header[None], [1] * ranks)
    sizes = [int(rank_header[0, 0]) for rank_header in headers]

    parts = _gather_rows(x.detach(), sizes)
    # Each rank's gradient covers its own rows only, and DistributedDataParallel takes the mean of
    # them where the sum is wanted. This keeps the rows' values and scales their gradient.
    parts[dist.get_rank()] = x.detach() + ranks * (x - x.detach())
    shared_seed = None if seed is None else headers[0][0, 1]
    return torch.cat(parts), torch.cat(_gather_rows(labels, sizes)), shared_seed


def _gather_rows(own: Tensor, sizes: list[int]) -> list[Tensor]:
    padded = own.new_zeros(max(*sizes, 1), *own.shape[1:])  # all_gather needs equal shapes
    padded[: own.shape[0]] = own
    parts = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(parts, padded)
    return [part[:size] for part, size in zip(parts, sizes, strict=True)]
