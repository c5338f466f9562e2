"""A file of results, a JSON object a line, that lets a long run stop and go on."""

import json
from pathlib import Path
from typing import Any


class Records:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path
        self.all: list[dict[str, Any]] = [*map(json.loads, path.read_text().splitlines())]

    def find(self, key: dict[str, Any]) -> dict[str, Any]:
        """The record that has the key's fields, or an empty one."""
        return next((record for record in self.all if key.items() <= record.items()), {})

    def add(self, record: dict[str, Any]) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(record) + "\n")
        self.all.append(record)
