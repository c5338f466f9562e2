"""Gives warnings, at the line of the user's call."""

import inspect
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
# A message names this many columns that share a fault, and counts the rest.
_NAMED_COLUMNS = 20


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


def about_columns(faults: Iterable[tuple[Any, str]]) -> str:
    """Returns a line for each fault, given the columns' names, each with a fault or with ""."""
    names_by_fault: dict[str, list[str]] = {}
    for name, fault in faults:
        if fault:
            names_by_fault.setdefault(fault, []).append(repr(name))
    lines = []
    for fault, names in names_by_fault.items():
        subject = "column" if len(names) == 1 else "each of the columns"
        rest = f" and {len(names) - _NAMED_COLUMNS} more" if names[_NAMED_COLUMNS:] else ""
        lines.append(f"{subject} {', '.join(names[:_NAMED_COLUMNS])}{rest} {fault}")
    return "\n".join(lines)
