"""The selector's progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tqdm.auto import tqdm


@dataclass(frozen=True)
class Progress:
    bar: Any = None
    """Without a bar, nothing is shown."""

    def expect(self, candidates: int) -> None:
        if self.bar is not None:
            self.bar.total = self.bar.n + candidates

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


@contextmanager
def progress_bar(verbose: int) -> Iterator[Progress]:
    if not verbose:
        yield Progress()
        return
    with tqdm(desc="KernelSelector", unit=" candidates", miniters=0) as bar:
        yield Progress(bar)
