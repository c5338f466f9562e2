"""Shows a search to people: a progress bar and a table."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from .evaluation.metrics import Result
from .model.model import Candidate
from .search.grid import Grid, Point
from .search.halving import Entry

_SKIPPED = Result(math.nan, math.nan, math.nan)


class Progress:
    """It shows nothing until it is given a bar."""

    bar: Any = None

    def scored(self, candidates: int, rows: int) -> None:
        if self.bar is None:
            return
        self.bar.set_postfix_str(f"on {rows} rows", refresh=False)
        if self.bar.total:  # a default range may have grown
            self.bar.total = max(self.bar.total, self.bar.n + candidates)
        self.bar.update(candidates)

    def fitting(self, state: str) -> None:
        if self.bar is not None:
            self.bar.set_postfix_str(f"final fit, {state}", refresh=False)
            self.bar.update(0)

    def expecting(self, grids: Iterable[Grid]) -> Iterator[Grid]:
        """Yields the grids, and counts all of their candidates as to come."""
        for grid in grids:
            if self.bar is not None:
                self.bar.total = self.bar.n + len(grid.window())
            yield grid


@contextmanager
def progress(verbose: int) -> Iterator[Progress]:
    shown = Progress()
    with (
        tqdm(desc="KernelSelector", unit=" candidates", miniters=0)
        if verbose
        else nullcontext() as shown.bar
    ):
        yield shown


def name_of(grid: Grid) -> str:
    """Names a family and its column map."""
    degree = f" of degree {grid.family.degree}" if hasattr(grid.family, "degree") else ""
    columns = "" if grid.proposal.name == "none" else f", {grid.proposal.name}"
    return f"{type(grid.family).__name__}{degree}{columns}"


def params_of(candidate: Candidate) -> dict[str, Any]:
    columns, kernel, C = candidate
    return {"kernel": kernel, "C": C} | ({} if columns is None else {"columns": columns})


def results_of(entries: dict[Grid, dict[Point, Entry]], copies: float) -> dict[str, Any]:
    """Lists each candidate that was on offer or was tried. A searched row stands for `copies`."""
    places = [
        (grid, p) for grid, tried in entries.items() for p in sorted({*grid.window(), *tried})
    ]
    candidates = [grid.candidate(point) for grid, point in places]
    found = [entries[grid].get(point) for grid, point in places]
    results = [entry.result if entry else _SKIPPED for entry in found]
    status = np.array(
        ["dropped" if r.is_dropped else "scored" if r.rows else "skipped" for r in results]
    )
    is_scored = status == "scored"
    ranks = sorted((entry.rank, at) for at, entry in enumerate(found) if entry and is_scored[at])
    rank = np.full(len(found), len(ranks) + 1)
    rank[[at for _, at in ranks]] = np.arange(1, len(ranks) + 1)
    return {
        "params": [*map(params_of, candidates)],
        "param_kernel": np.array([candidate.kernel for candidate in candidates], dtype=object),
        "param_gamma": np.array([getattr(c.kernel, "gamma", math.nan) for c in candidates]),
        "param_C": np.array([candidate.C for candidate in candidates]),
        "scales": np.array([grid.proposal.name for grid, _ in places]),
        "score": np.where(is_scored, [result.score for result in results], math.nan),
        "criterion": np.where(is_scored, [result.criterion for result in results], math.nan),
        "rank": rank,
        "n_rows": np.array([round(result.rows * copies) for result in results]),
        "status": status,
    }
