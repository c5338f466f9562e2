"""One encoder for each kind of column."""

from dataclasses import astuple, dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..data.cells import MISSING, Column
from ..data.rows import COLUMN_SAMPLE_ROWS
from ..spelling.levels import LevelKey, level_key
from ..spelling.numbers import PLAIN, Notation
from ..spelling.times import parse_date, parse_duration
from ..spelling.words import BOOLEANS, means_missing

# The height of the flag for missing values, in standard deviations of its column. Without a flag, a
# row that was filled with the median would be nearer to all others than a row with a value is.
FLAG_HEIGHT = 1.0
# The height of a one-hot column, in standard deviations of a number. Two levels then differ by
# about as much as two numbers do.
ONE_HOT_HEIGHT = 0.5
# Each one-hot column adds to the cost of every distance, so rarer levels share one.
MOST_ONE_HOT_LEVELS = 32
# With fewer recurring levels, the one-hot columns already tell the kernel all there is to know.
_LEAST_TARGET_ENCODED_LEVELS = 12

# The models of 0.5.0 divide the mean year into equal months.
_EQUAL_MONTH = "twelfth of a year"
EVEN_CYCLES = {"hour": (3600, 24), "weekday": (86_400, 7), _EQUAL_MONTH: (31_556_952 / 12, 12)}
"""For each cycle of a date but the month, the seconds in a step and the number of steps."""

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
    """The height of the encoded columns that flag missing values, or 0 if there are none."""
    target_encodings: dict[str, np.ndarray] = field(default_factory=dict)
    """For those of `level_counts` that predict the labels, the encodings: [level, contrast]."""

    def transform(self, column: Column) -> np.ndarray:
        """Returns one number for each row, which is NaN where `fill` should stand."""
        raise NotImplementedError

    def flags(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Returns [rows, n_flags], which tell why each of the transformed `values` is NaN."""
        raise NotImplementedError

    @property
    def n_flags(self) -> int:
        return 0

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
        stored: dict[str, Any] = {"kind": self.kind}
        for name in (each.name for each in fields(self)):
            value = getattr(self, name)
            stored[_STORED_KEYS.get(name, name)] = astuple(value) if name == "notation" else value
        return stored

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """A hashable value that is equal for equal encoders."""
        tables = tuple((name, table.tobytes()) for name, table in self.target_encodings.items())
        return tuple((self.as_dict() | {_STORED_KEYS["target_encodings"]: tables}).values())

    def __str__(self) -> str:
        parts = [self.kind, *self._details()]
        if self.target_encodings:
            parts.append(f"target encoding by {' and '.join(self.target_encodings)}")
        return ", ".join(parts)

    def _details(self) -> list[str]:
        return []


class UnusedEncoder(Encoder):
    """Gives zeros for a column that is empty or identifies the rows."""

    kind = "unused"

    def transform(self, column: Column) -> np.ndarray:
        return np.zeros(len(column.values))


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantityEncoder(Encoder):
    """Keeps numbers or seconds as they are, and parses strings that spell them."""

    accepts: ClassVar[tuple[str, ...]] = ("numbers", "whole numbers", "durations")
    missing_words: tuple[str, ...] | None = None
    """If the column came as strings, those that stood for a missing value, such as "?"."""
    words: tuple[str, ...] = ()
    """Other strings that spell no value, such as "<18". Each has a flag of its own."""

    def parse(self, word: str) -> float:
        """Returns the value that a string spells, or NaN if it spells none of this kind."""
        raise NotImplementedError

    def fitted(self, values: np.ndarray) -> "QuantityEncoder":
        """Returns the encoder with a fill and flags that suit a column's transformed values."""
        present = values[~np.isnan(values)]
        sample = present[:: len(present) // COLUMN_SAMPLE_ROWS + 1]
        median = float(np.median(sample))
        spread = float((sample - median).std()) or 1
        flag_height = FLAG_HEIGHT * spread if len(present) < len(values) else 0.0
        return replace(self, fill=median, flag_height=flag_height)

    def transform(self, column: Column) -> np.ndarray:
        if column.holds not in self.accepts:
            strings = column.as_strings()
            values = [self._value_of(word, column) for word in strings.levels]
            return np.array(values)[strings.values]
        if np.isinf(column.values).any():
            raise ValueError(f"column {column.name!r} of X contains infinity")
        return column.values.astype(float, copy=False)

    def flags(self, column: Column, values: np.ndarray) -> np.ndarray:
        flags = np.zeros((len(values), self.n_flags))
        rows = np.flatnonzero(np.isnan(values))
        if self.words and column.holds not in self.accepts:
            strings = column.as_strings()
            levels, of_rows = np.unique(strings.values[rows], return_inverse=True)
            own = np.array([self.flag_of(strings.levels[at]) for at in levels], int)
            flags[rows, own[of_rows]] = self.flag_height
        else:
            flags[rows, 0] = self.flag_height
        return flags

    def flag_of(self, word: str) -> int | None:
        """Returns 0 for a missing value, a number from 1 on for one of `words`, and else None."""
        if means_missing(word) or word in (self.missing_words or ()):
            return 0
        if word in self.words:
            return self.words.index(word) + 1
        keys = [*map(level_key, self.words)]
        return keys.index(key) + 1 if (key := level_key(word)) in keys else None

    @property
    def n_flags(self) -> int:
        return 1 + len(self.words) if self.flag_height else 0

    @property
    def came_as_strings(self) -> bool:
        return self.missing_words is not None

    def _value_of(self, word: str, column: Column) -> float:
        value = self.parse(word)
        if value != value and self.flag_of(word) is None:
            raise ValueError(
                f"column {column.name!r} of X holds {column.holds}, but the fit had {self.kind}s, "
                f"and {word[:40]!r} {self._fault_of(word)}"
            )
        return value

    def _fault_of(self, word: str) -> str:
        return "is none, or is written in another way"

    def _details(self) -> list[str]:
        if self.words:
            return [f"with flags for {', '.join(map(repr, self.words))}"]
        return ["missing values"] if self.flag_height else []


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberEncoder(QuantityEncoder):
    kind = "number"
    notation: Notation = PLAIN

    def transform(self, column: Column) -> np.ndarray:
        has_bare_points = self.notation == Notation(decimal_mark=",", group_mark=".")
        if has_bare_points and column.holds == "numbers" and not column.is_empty:
            raise ValueError(
                f"column {column.name!r} of X holds floats, but in the fit a point marked "
                "thousands, so 1.234 may mean 1234; read the column as strings, or convert it "
                "in the fit too"
            )
        return super().transform(column)

    def parse(self, word: str) -> float:
        number = self.notation.parse(word)
        return BOOLEANS.get(word.strip().lower(), number) if number != number else number

    def _details(self) -> list[str]:
        example = self.notation.spell(1234.5).replace("00000", "")
        return ([] if self.notation == PLAIN else [f"as in {example!r}"]) + super()._details()


class DurationEncoder(QuantityEncoder):
    """Gives the seconds of a duration, or of a time of day."""

    kind = "duration"

    def parse(self, word: str) -> float:
        return parse_duration(word)


@dataclass(frozen=True, eq=False, kw_only=True)
class DateEncoder(QuantityEncoder):
    """Gives seconds since 1970. The hour, weekday and month may each get a target encoding."""

    kind = "date"
    accepts = ("dates",)
    day_first: bool | None = None
    """The order in dates such as "1/2/2024", or None if the fit had none that show it."""
    has_zone: bool | None = None
    """Whether times must have a zone or must lack one. With None, those without count as UTC."""
    is_iso: bool = True
    """Whether all strings of the fit were in ISO 8601."""

    def parse(self, word: str) -> float:
        time = parse_date(word, self.day_first)
        return time.seconds if self.has_zone in (time.has_zone, None) else np.nan

    def transform(self, column: Column) -> np.ndarray:
        has_other_zone = column.holds == "dates" and self.has_zone not in (column.has_zone, None)
        if has_other_zone and not column.is_empty:
            raise ValueError(f"a time in column {column.name!r} of X {self._fault_of_zone}")
        return super().transform(column)

    @property
    def level_counts(self) -> dict[str, int]:
        return {"hour": 24, "weekday": 7, "month": 12}

    def level_codes(self, name: str, values: np.ndarray) -> np.ndarray:
        seconds = np.nan_to_num(values)
        if name == "month":
            times = np.floor(seconds).astype("datetime64[s]")
            steps, count = times.astype("datetime64[M]").astype(int), 12
        else:
            step, count = EVEN_CYCLES[name]
            steps = np.floor(seconds / step).astype(int)
        return np.where(np.isnan(values), count, steps % count)

    @property
    def _fault_of_zone(self) -> str:
        if self.has_zone:
            return "has no time zone, but the fit's times had one; give it its zone"
        return "has a time zone, but the fit's times had none; convert it to theirs, and drop it"

    def _fault_of(self, word: str) -> str:
        if not np.isnan(parse_date(word, self.day_first).seconds):
            return self._fault_of_zone
        if self.day_first is None and not np.isnan(parse_date(word, True).seconds):
            return "may have the day or the month first; parse the column first"
        return super()._fault_of(word)

    def _details(self) -> list[str]:
        order = {None: [], True: ["day first"], False: ["month first"]}[self.day_first]
        return order + super()._details()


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
        n_frequent = min(recurring, MOST_ONE_HOT_LEVELS)
        return cls(levels=levels, n_frequent=n_frequent, is_numbered=is_numbered)

    def transform(self, column: Column) -> np.ndarray:
        strings = column.as_strings()
        return np.array([*map(self.code_of, strings.levels)], float)[strings.values]

    def code_of(self, word: str) -> float:
        """Returns the code of the level that is spelled so, or else of the first with its value."""
        if (code := self._codes.get(word)) is not None:
            return code
        return self.codes_by_key.get(level_key(word), self.unknown_code)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def codes_by_key(self) -> dict[LevelKey, int]:
        codes = {level_key(level): code for level, code in reversed(self._codes.items())}
        if MISSING in self._codes:  # before the words that also mean it
            codes[level_key(MISSING)] = self._codes[MISSING]
        return codes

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
        kept = replace(self, levels=self.levels[: self.n_frequent], target_encodings={})
        found = _levels_by_frequency(column.as_strings())
        were_rare = {*self.levels[self.n_frequent :]}
        rare = (w for w in found if w in were_rare or kept.code_of(w) == kept.unknown_code)
        return replace(kept, levels=(*kept.levels, *rare))

    def pruned(self) -> Encoder:
        """A rare spelling stays if, without it, its rows would match a frequent level."""
        if self.target_encodings or len(self.levels) == self.n_frequent:
            return self
        frequent = replace(self, levels=self.levels[: self.n_frequent])
        rare = self.levels[self.n_frequent :]
        twins = (level for level in rare if level_key(level) in frequent.codes_by_key)
        return replace(self, levels=(*frequent.levels, *twins))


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


_KINDS = {
    encoder.kind: encoder
    for encoder in (
        UnusedEncoder,
        NumberEncoder,
        DurationEncoder,
        DateEncoder,
        CategoryEncoder,
        BinaryEncoder,
    )
}


def encoder_from_dict(stored: dict[str, Any]) -> Encoder:
    """Returns the encoder that `Encoder.as_dict` described, in this release or an earlier one."""
    names = {key: name for name, key in _STORED_KEYS.items()}
    values = {names.get(key, key): stored[key] for key in stored.keys() - {"kind"}}
    if "notation" in values:
        values["notation"] = Notation(*values["notation"])
    if stored["kind"] == "date" and "has_zone" not in stored:
        tables = values["target_encodings"].items()
        values["target_encodings"] = {_EQUAL_MONTH if k == "month" else k: v for k, v in tables}
    return _KINDS[stored["kind"]](**values)


def _levels_by_frequency(strings: Column) -> tuple[str, ...]:
    """Returns the levels, the most frequent first. Ties go by the alphabet."""
    negated_counts = (-np.bincount(strings.values)).tolist()
    return tuple(level for _, level in sorted(zip(negated_counts, strings.levels, strict=True)))
