"""One encoder for each kind of column, and the choice of a column's kind."""

import re
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..data.cells import MISSING, Column
from ..data.rows import COLUMN_SAMPLE_ROWS

# The height of the flag for missing values, in standard deviations of its column. Without a flag, a
# row that was filled with the median would be nearer to all others than a row with a value is.
FLAG_HEIGHT = 1.0
# The height of a one-hot column, in standard deviations of a number. Two levels then differ by
# about as much as two numbers do.
ONE_HOT_HEIGHT = 0.5
# Each one-hot column adds to the cost of every distance, so rarer levels share one.
_MOST_ONE_HOT_LEVELS = 32
# With fewer recurring levels, the one-hot columns already tell the kernel all there is to know.
_LEAST_TARGET_ENCODED_LEVELS = 12
# Strings that spell fewer distinct numbers, such as grades, serve better as a category.
_LEAST_SPELLED_NUMBERS = 12
# A file has only a few ways to write a missing value, such as "?". With more, the column is text.
_MOST_MISSING_WORDS = 3
# Whole numbers are an id if none repeats where measurements would be expected to repeat this often.
# Chance gives that once in 20,000 columns.
_LEAST_EXPECTED_REPEATS = 10
# Most columns repeat a value within so many rows, which spares sorting them whole.
_FIRST_ROWS = 256

_HOUR, _DAY, _YEAR = 3600, 86_400, 31_556_952
CYCLES = {"hour": (_HOUR, 24), "weekday": (_DAY, 7), "month": (_YEAR / 12, 12)}
"""For each cycle of a date, the seconds in a step and the number of steps."""

# The keys under which pickles hold an encoder's fields, where they differ from the fields' names.
_STORED_KEYS = {
    "flag_height": "flag",
    "target_encodings": "means",
    "missing_words": "gap_words",
    "n_frequent": "shown",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder:
    """What a `ColumnMap` has learned about one of the user's columns."""

    kind: ClassVar[str]
    fill: float = 0.0
    """The number that stands in for a missing value."""
    flag_height: float = 0.0
    """The height of an encoded column that flags missing values, or 0 if there is none."""
    target_encodings: dict[str, np.ndarray] = field(default_factory=dict)
    """For those of `level_counts` that predict the labels, the encodings: [level, contrast]."""

    def transform(self, column: Column) -> np.ndarray:
        """Returns one number for each row, which is NaN where `fill` should stand."""
        raise NotImplementedError

    @property
    def one_hot_width(self) -> int:
        """How many one-hot columns replace the number among the features."""
        return 0

    @property
    def came_as_strings(self) -> bool:
        return False

    @property
    def level_counts(self) -> dict[str, int]:
        """The target encodings that the column could get, each with its number of levels."""
        return {}

    def level_codes(self, name: str, values: np.ndarray) -> np.ndarray:
        """Returns the level of each transformed value in the target encoding `name`. A value that
        has none gets the number of levels."""
        raise NotImplementedError

    def for_refit(self, column: Column) -> "Encoder":
        """Returns the encoder for other training rows, without what it learned from labels."""
        return replace(self, target_encodings={})

    def pruned(self) -> "Encoder":
        """Returns the encoder without the levels that no feature tells apart."""
        return self

    def as_dict(self) -> dict[str, Any]:
        """Returns the form that pickles hold, which names no private class."""
        names = [each.name for each in fields(self)]
        stored = {_STORED_KEYS.get(name, name): getattr(self, name) for name in names}
        return {"kind": self.kind} | stored

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """A hashable value that is equal for equal encoders."""
        tables = tuple((name, table.tobytes()) for name, table in self.target_encodings.items())
        return tuple((self.as_dict() | {_STORED_KEYS["target_encodings"]: tables}).values())

    def __str__(self) -> str:
        parts = [self.kind]
        if self.flag_height:
            parts.append("missing values")
        if self.target_encodings:
            parts.append(f"target encoding by {' and '.join(self.target_encodings)}")
        return ", ".join(parts)


class UnusedEncoder(Encoder):
    """Gives zeros for a column that is empty or identifies the rows."""

    kind = "unused"

    def transform(self, column: Column) -> np.ndarray:
        return np.zeros(len(column.values))


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberEncoder(Encoder):
    """Keeps numbers as they are, and parses strings that spell them."""

    kind = "number"
    pattern: ClassVar[str] = r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?\s*"
    accepts: ClassVar[tuple[str, ...]] = (
        "numbers",
        "whole numbers",
        "numbered levels",
        "durations",
    )
    missing_words: tuple[str, ...] | None = None
    """If the column came as strings, those that stand for a missing value, such as "?"."""

    @classmethod
    def fit(cls, column: Column, missing_words: tuple[str, ...] | None = None) -> Encoder:
        values = cls(missing_words=missing_words).transform(column)
        present = values[~np.isnan(values)]
        sample = present[:: len(present) // COLUMN_SAMPLE_ROWS + 1]
        median = float(np.median(sample))
        spread = float((sample - median).std()) or 1
        flag_height = FLAG_HEIGHT * spread if len(present) < len(values) else 0.0
        return cls(fill=median, flag_height=flag_height, missing_words=missing_words)

    def transform(self, column: Column) -> np.ndarray:
        if column.holds == "strings":
            numbers = [self._number_of(word, column) for word in column.levels]
            return np.array(numbers)[column.values]
        if column.holds not in self.accepts and not column.is_empty:
            raise _type_changed(column, f"{self.kind}s")
        if np.isinf(column.values).any():
            raise ValueError(f"column {column.name!r} of X contains infinity")
        return column.values.astype(float, copy=False)

    @property
    def came_as_strings(self) -> bool:
        return self.missing_words is not None

    @classmethod
    def parse(cls, word: str) -> float:
        """Returns the value that a string spells, or NaN if it spells none of this kind."""
        match = re.fullmatch(cls.pattern, word, re.ASCII)
        return cls._value_of(match) if match else np.nan

    @staticmethod
    def _value_of(match: re.Match[str]) -> float:
        return float(match[0])

    def _number_of(self, word: str, column: Column) -> float:
        if word == MISSING or word in (self.missing_words or ()):
            return np.nan
        if np.isnan(number := self.parse(word)):
            raise _type_changed(column, f"{self.kind}s, and {word!r} is none")
        return number


class DateEncoder(NumberEncoder):
    """Gives seconds since 1970. The hour, weekday and month may each get a target encoding."""

    kind = "date"
    pattern = (
        r"(\d{4}-(?:0[1-9]|1[0-2])-[0-3]\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)"
        r"(?:Z|([-+]\d\d):(\d\d))?"
    )
    accepts = ("dates",)

    @property
    def level_counts(self) -> dict[str, int]:
        return {name: count for name, (_, count) in CYCLES.items()}

    def level_codes(self, name: str, values: np.ndarray) -> np.ndarray:
        step, count = CYCLES[name]
        return np.nan_to_num(np.floor(values / step) % count, nan=count).astype(int)

    @staticmethod
    def _value_of(match: re.Match[str]) -> float:
        hours, minutes = match[2] or "+0", match[3] or "0"
        sign = hours[0]
        offset = int(hours) * _HOUR + int(sign + minutes) * 60
        try:
            return np.datetime64(match[1], "us").astype(int) / 1e6 - offset
        except ValueError:  # no such day, as the 30th of February
            return np.nan


@dataclass(frozen=True, eq=False, kw_only=True)
class CategoryEncoder(Encoder):
    """Gives each level a code, which becomes one-hot columns and may get a target encoding."""

    kind = "category"
    levels: tuple[str, ...]
    """The most frequent come first. A missing value is a level like any other."""
    n_frequent: int
    """How many levels have a one-hot column of their own. All others share one more."""
    is_numbered: bool = False
    """Whether the levels came as numbers."""

    @classmethod
    def fit(cls, column: Column) -> Encoder:
        """Returns a binary encoder for two levels, and an unused one if no level recurs."""
        strings, is_numbered = column.as_strings(), column.holds != "strings"
        levels = _levels_by_frequency(strings)
        if len(levels) == 2:
            levels = tuple(sorted(levels))
            return BinaryEncoder(levels=levels, n_frequent=2, is_numbered=is_numbered)
        recurring = int((np.bincount(strings.values) > 1).sum())
        if not recurring:
            return UnusedEncoder()
        n_frequent = min(recurring, _MOST_ONE_HOT_LEVELS)
        return cls(levels=levels, n_frequent=n_frequent, is_numbered=is_numbered)

    def transform(self, column: Column) -> np.ndarray:
        strings = column.as_strings()
        has_same_type = column.holds == "strings" or (self.is_numbered and column.holds != "dates")
        # A few rows of a column that mixes strings and numbers may all be numbers.
        are_known = (level == MISSING or level in self.codes for level in strings.levels)
        if not (has_same_type or all(are_known)):
            raise _type_changed(column, "strings")
        codes = [self.codes.get(level, self.unknown_code) for level in strings.levels]
        return np.array(codes, float)[strings.values]

    @cached_property
    def codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @property
    def unknown_code(self) -> float:
        return len(self.levels)

    @property
    def one_hot_width(self) -> int:
        return self.n_frequent + 1

    @property
    def came_as_strings(self) -> bool:
        return not self.is_numbered

    @property
    def level_counts(self) -> dict[str, int]:
        has_many = self.n_frequent >= _LEAST_TARGET_ENCODED_LEVELS
        return {"level": len(self.levels)} if has_many else {}

    def level_codes(self, name: str, values: np.ndarray) -> np.ndarray:
        return values.astype(int)

    def for_refit(self, column: Column) -> Encoder:
        """Keeps the levels that have one-hot columns, and takes the others from `column`."""
        frequent, found = self.levels[: self.n_frequent], _levels_by_frequency(column.as_strings())
        return replace(self, levels=tuple(dict.fromkeys(frequent + found)), target_encodings={})

    def pruned(self) -> Encoder:
        if self.target_encodings:
            return self
        return replace(self, levels=self.levels[: self.n_frequent])


class BinaryEncoder(CategoryEncoder):
    """Gives 0 or 1 for two levels, as a boolean would. Any other level lies halfway."""

    kind = "binary"

    @property
    def unknown_code(self) -> float:
        return 0.5

    @property
    def one_hot_width(self) -> int:
        return 0

    def for_refit(self, column: Column) -> Encoder:
        return self


_ENCODERS = UnusedEncoder, NumberEncoder, DateEncoder, CategoryEncoder, BinaryEncoder


def encoder_from_dict(stored: dict[str, Any]) -> Encoder:
    """Returns the encoder that `Encoder.as_dict` described."""
    encoder = {each.kind: each for each in _ENCODERS}[stored["kind"]]
    names = {key: name for name, key in _STORED_KEYS.items()}
    return encoder(**{names.get(key, key): stored[key] for key in stored.keys() - {"kind"}})


def fit_encoder(column: Column, drops_ids: bool) -> Encoder:
    """Decides a column's kind, and returns its encoder."""
    if column.is_empty or (drops_ids and is_id(column)):
        return UnusedEncoder()
    if column.holds == "strings":
        for encoder in (DateEncoder, NumberEncoder):
            if (missing_words := _missing_words(column, encoder)) is not None:
                return encoder.fit(column, missing_words)
    if column.holds in ("strings", "numbered levels"):
        return CategoryEncoder.fit(column)
    return DateEncoder.fit(column) if column.holds == "dates" else NumberEncoder.fit(column)


def is_id(column: Column) -> bool:
    """Returns whether whole numbers never repeat, although measurements in their range would.

    In a file that was sorted by its labels, such a column gives them away, even on held-out rows.
    """
    values = column.values
    if column.holds != "whole numbers" or _has_repeats(values[:_FIRST_ROWS]):
        return False
    expected_repeats = len(values) ** 2 / 2 / (float(values.max()) - float(values.min()) + 1)
    return expected_repeats > _LEAST_EXPECTED_REPEATS and not _has_repeats(values)


def _has_repeats(values: np.ndarray) -> bool:
    return len(np.unique(values)) < len(values)


def _missing_words(column: Column, encoder: type[NumberEncoder]) -> tuple[str, ...] | None:
    """Returns the few strings that `encoder` cannot parse, or None if the column is not of its
    kind."""
    present, unparsed = [word for word in column.levels if word != MISSING], []
    for word in present:
        if np.isnan(encoder.parse(word)):
            unparsed.append(word)
            if len(unparsed) > _MOST_MISSING_WORDS:
                return None
    n_parsed = len(present) - len(unparsed)
    if encoder is NumberEncoder:
        # Digits that are strings for no other reason are codes, such as postcodes.
        are_codes = not unparsed and all(word.isdigit() for word in present)
        if are_codes or n_parsed < _LEAST_SPELLED_NUMBERS:
            return None
    return tuple(sorted(unparsed)) if n_parsed > len(unparsed) else None


def _levels_by_frequency(strings: Column) -> tuple[str, ...]:
    """Returns the levels, the most frequent first. Ties go by the alphabet."""
    negated_counts = (-np.bincount(strings.values)).tolist()
    return tuple(level for _, level in sorted(zip(negated_counts, strings.levels, strict=True)))


def _type_changed(column: Column, fitted: str) -> ValueError:
    return ValueError(f"column {column.name!r} of X holds {column.holds}, but the fit had {fitted}")
