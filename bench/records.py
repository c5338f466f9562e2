"""A file of results, a JSON object a line, that lets a long run stop and go on."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed
from tqdm import tqdm

Record = dict[str, Any]


class Records:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        self.all: list[Record] = [*map(json.loads, path.read_text().splitlines())]

    def matching(self, **fields: Any) -> list[Record]:
        return [record for record in self.all if fields.items() <= record.items()]

    def complete(
        self, runs: list[Record], work: Callable[[Record], Record], title: str, jobs: int = 1
    ) -> list[Record]:
        """The record of each run: its own fields, and those that `work` returns for it."""
        missing = [run for run in runs if not self.matching(**run)]
        spread = Parallel(jobs, return_as="generator_unordered")
        finished = spread(delayed(_with_result)(run, work) for run in missing)
        for record in tqdm(finished, title, len(runs), initial=len(runs) - len(missing)):
            with self.path.open("a") as file:
                file.write(json.dumps(record) + "\n")
            self.all.append(record)
        return [self.matching(**run)[0] for run in runs]


def _with_result(run: Record, work: Callable[[Record], Record]) -> Record:
    return {**run, **work(run)}
