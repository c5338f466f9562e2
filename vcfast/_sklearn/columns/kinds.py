"""The kinds of column. Each reads its cells as one number a row, with NaN for a gap."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .. import thresholds
from ..data.cells import GAP, Cells
from ..data.rows import COLUMN_SAMPLE_ROWS, DISTANCE_SAMPLE_ROWS

NUMBER = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?\s*"
ISO_DATE = (
    r"(\d{4}-(?:0[1-9]|1[0-2])-[0-3]\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)"
    r"(?:Z|([-+]\d\d):(\d\d))?"
)
_HOUR, _DAY, _YEAR = 3600, 86_400, 31_556_952
CYCLES = {"hour": (_HOUR, 24), "weekday": (_DAY, 7), "month": (_YEAR / 12, 12)}
"""The seconds in each step, and the steps."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    """As it stands, one that is left out: it is empty, or numbers the rows."""

    kind: ClassVar[str] = "unused"
    fill: float = 0.0
    """What stands in a gap."""
    flag: float = 0.0
    """The height of one more feature, which marks the gaps, or 0 if there is none."""
    means: dict[str, np.ndarray] = field(default_factory=dict)
    """For some of its `groupings`, [group, feature]: how each group's labels lean."""

    @property
    def indicators(self) -> int:
        """Is how many features take the place of its number, each marking one value."""
        return 0

    @property
    def came_as_strings(self) -> bool:
        return False

    def read(self, cells: Cells) -> np.ndarray:
        return np.zeros(len(cells.values))

    def groupings(self, values: np.ndarray) -> dict[str, tuple[np.ndarray, int]]:
        """Returns ways to group the rows: each row's group, and their count, which stands for
        none."""
        return {}

    def extended(self, cells: Cells) -> "Column":
        """Returns the column with the levels that new training rows bring."""
        return self

    def with_means(self, means: dict[str, np.ndarray]) -> "Column":
        return replace(self, means=means)

    def __str__(self) -> str:
        extras = ["gaps"] * bool(self.flag) + [f"{name} means" for name in self.means]
        return ", ".join([self.kind, *extras])


@dataclass(frozen=True, eq=False, kw_only=True)
class Number(Column):
    kind = "number"
    pattern: ClassVar[str] = NUMBER
    accepts: ClassVar[tuple[str, ...]] = (
        "numbers",
        "whole numbers",
        "numbered levels",
        "durations",
    )
    gap_words: tuple[str, ...] | None = None
    """If it came as strings, those that stand for a gap, such as "?"."""

    @property
    def came_as_strings(self) -> bool:
        return self.gap_words is not None

    @staticmethod
    def parse(match: re.Match[str]) -> float:
        return float(match[0])

    @classmethod
    def learned(cls, cells: Cells, gap_words: tuple[str, ...] | None = None) -> Column:
        values = (column := cls(gap_words=gap_words)).read(cells)
        present = values[~np.isnan(values)]
        sample = present[:: len(present) // COLUMN_SAMPLE_ROWS + 1]
        fill = float(np.median(sample))
        # A gap at the median would be nearer to everything than a value is.
        flag = thresholds.GAP_SPREADS * (float((sample - fill).std()) or 1)
        return replace(column, fill=fill, flag=flag * (len(present) < len(values)))

    def read(self, cells: Cells) -> np.ndarray:
        if cells.holds == "strings":
            return np.array([self._value(word, cells) for word in cells.levels])[cells.values]
        if cells.holds not in self.accepts and not cells.is_empty:
            raise _changed(cells, f"{self.kind}s")
        if np.isinf(cells.values).any():
            raise ValueError(f"column {cells.name!r} of X contains infinity")
        return cells.values.astype(float, copy=False)

    def _value(self, word: str, cells: Cells) -> float:
        if word == GAP or word in (self.gap_words or ()):
            return np.nan
        if np.isnan(value := _parsed(word, self.pattern, self.parse)):
            raise _changed(cells, f"{self.kind}s, and {word!r} is none")
        return value


@dataclass(frozen=True, eq=False, kw_only=True)
class Date(Number):
    kind, pattern, accepts = "date", ISO_DATE, ("dates",)

    @staticmethod
    def parse(match: re.Match[str]) -> float:
        hours, minutes = match[2] or "+0", match[3] or "0"
        offset = int(hours) * _HOUR + int(hours[0] + minutes) * 60
        return np.datetime64(match[1], "us").astype(int) / 1e6 - offset

    def groupings(self, values: np.ndarray) -> dict[str, tuple[np.ndarray, int]]:
        return {
            name: (np.nan_to_num(np.floor(values / step) % count, nan=count).astype(int), count)
            for name, (step, count) in CYCLES.items()
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Category(Column):
    kind = "category"
    levels: tuple[str, ...]
    """The most frequent come first. A gap is one of them."""
    shown: int
    """So many have an indicator each. All others share one."""
    is_numbered: bool = False

    @classmethod
    def learned(cls, cells: Cells) -> Column:
        is_numbered, cells = cells.holds != "strings", cells.as_strings()
        levels, recurring = _by_frequency(cells), int((np.bincount(cells.values) > 1).sum())
        if len(levels) == 2:
            return Binary(levels=tuple(sorted(levels)), shown=2, is_numbered=is_numbered)
        shown = min(recurring, thresholds.MOST_INDICATORS)
        return cls(levels=levels, shown=shown, is_numbered=is_numbered) if shown else Column()

    @property
    def indicators(self) -> int:
        return self.shown + 1

    @property
    def came_as_strings(self) -> bool:
        return not self.is_numbered

    @property
    def new_code(self) -> float:
        return len(self.levels)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def read(self, cells: Cells) -> np.ndarray:
        is_expected = cells.holds == "strings" or (self.is_numbered and cells.holds != "dates")
        given, cells = cells, cells.as_strings()
        # A few rows of a mixed column may all be numbers.
        if not (is_expected or all(word == GAP or word in self._codes for word in cells.levels)):
            raise _changed(given, "strings")
        codes = [self._codes.get(level, self.new_code) for level in cells.levels]
        return np.array(codes, float)[cells.values]

    def groupings(self, values: np.ndarray) -> dict[str, tuple[np.ndarray, int]]:
        has_many = self.shown >= thresholds.LEAST_AVERAGED_LEVELS
        return {"level": (values.astype(int), len(self.levels))} if has_many else {}

    def extended(self, cells: Cells) -> Column:
        levels = dict.fromkeys([*self.levels[: self.shown], *_by_frequency(cells.as_strings())])
        return replace(self, levels=tuple(levels))

    def with_means(self, means: dict[str, np.ndarray]) -> Column:
        return replace(self, means=means, levels=self.levels[: None if means else self.shown])


@dataclass(frozen=True, eq=False, kw_only=True)
class Binary(Category):
    """It is read as a boolean is. A third level lies halfway."""

    kind = "binary"

    @property
    def indicators(self) -> int:
        return 0

    @property
    def new_code(self) -> float:
        return 0.5

    def extended(self, cells: Cells) -> Column:
        return self


KINDS = {kind.kind: kind for kind in (Column, Number, Date, Category, Binary)}


def column_of(cells: Cells, drops_ids: bool) -> Column:
    if cells.is_empty or (drops_ids and is_id(cells)):
        return Column()
    if cells.holds == "strings":
        for kind in (Date, Number):
            if (gap_words := _gap_words(cells, kind)) is not None:
                return kind.learned(cells, gap_words)
    if cells.holds in ("strings", "numbered levels"):
        return Category.learned(cells)
    return (Date if cells.holds == "dates" else Number).learned(cells)


def is_id(cells: Cells) -> bool:
    """Whole numbers that never repeat, though measurements in their range would, number the rows.
    If the file was sorted by its labels, they give those away on held-out rows too."""
    values, first = cells.values, cells.values[:DISTANCE_SAMPLE_ROWS]
    if cells.holds != "whole numbers" or len(np.unique(first)) < len(first):
        return False
    repeats = len(values) ** 2 / 2 / (float(values.max()) - float(values.min()) + 1)
    return repeats > thresholds.ID_REPEATS and len(np.unique(values)) == len(values)


def _gap_words(cells: Cells, kind: type[Number]) -> tuple[str, ...] | None:
    """Returns the few strings that are no values of a kind, or None if the column is not of it."""
    words = []
    for word in cells.levels:
        if word != GAP and np.isnan(_parsed(word, kind.pattern, kind.parse)):
            words.append(word)
            if len(words) > thresholds.MOST_GAP_WORDS:
                return None
    values = len(cells.levels) - len(words) - (GAP in cells.levels)
    if kind is Number:
        # Digits that are strings for no other reason are codes, such as postcodes.
        are_codes = not words and all(word.isdigit() or word == GAP for word in cells.levels)
        if are_codes or values < thresholds.LEAST_AVERAGED_LEVELS:
            return None
    return tuple(sorted(words)) if values > len(words) else None


def _parsed(word: str, pattern: str, parse: Callable[[re.Match[str]], float]) -> float:
    try:
        return parse(match) if (match := re.fullmatch(pattern, word, re.ASCII)) else np.nan
    except ValueError:  # such as the 30th of February
        return np.nan


def _by_frequency(cells: Cells) -> tuple[str, ...]:
    counts = np.bincount(cells.values).tolist()
    return tuple(level for _, level in sorted(zip([-c for c in counts], cells.levels, strict=True)))


def _changed(cells: Cells, fitted: Any) -> ValueError:
    return ValueError(f"column {cells.name!r} of X holds {cells.holds}, but the fit had {fitted}")
