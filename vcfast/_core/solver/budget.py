"""The memory that a fit may take."""

from typing import NamedTuple

import torch

from ..memory import MACHINE_BYTES, free_bytes
from .settings import LEAST_MEMORY

# Work may use this share of the free memory. The rest is for the allocator and the caller.
USABLE_SHARE = 0.7


class Budget(NamedTuple):
    limit: int
    """The solver's `memory`. Decisions go by this alone, so that they do not depend on what happens
    to be free."""
    device: torch.device

    def of_host(self) -> "Budget":
        return self._replace(device=torch.device("cpu"))

    def usable(self) -> int:
        """Returns the bytes that may be held now for speed: the limit, or less if few are free.
        A fit on a card has parts on the host, so both count."""
        free = min(budget._free_and_total()[0] for budget in {self, self.of_host()})
        return min(self.limit, max(int(USABLE_SHARE * free), LEAST_MEMORY))

    def require_free(self, needed: float, rows: int, remedy: str) -> None:
        """Raises a MemoryError unless a fit to that many rows can have the bytes that it needs."""
        free, total = self._free_and_total()
        if needed > free:
            owner = "card" if self.device.type == "cuda" else "machine or container"
            raise MemoryError(
                f"this fit to {rows:,} rows needs {needed / 2**20:,.0f} MiB more memory, and "
                f"{max(free, 0) / 2**20:,.0f} are free of the {total / 2**20:,.0f} that this "
                f"{owner} has. {remedy}"
            )

    def _free_and_total(self) -> tuple[int, int]:
        if self.device.type != "cuda":
            return free_bytes(), MACHINE_BYTES
        free, total = torch.cuda.mem_get_info(self.device)
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return free + cached, total
