"""Matches, splits and parses columns of strings, each [rows, 1] with at least one row."""

import numpy as np

from ..spelling import times
from ..spelling.numbers import Notation
from . import calendar
from .graph import DOUBLE, Graph

# The first opset that can match and split strings.
STRING_OPSET = 20
# A number has at most so many separators of thousands, and spaces beside its currency and unit.
_MOST_SEPARATORS = 7
_HALF_DAY = r"(?: ?[{}]\.?[mM]\.?)"


def constant(text: str) -> np.ndarray:
    return np.array([text], object)


def matches(g: Graph, text: str, pattern: str) -> str:
    return g("RegexFullMatch", text, pattern=pattern)


def stripped(g: Graph, text: str) -> str:
    return g("Gather", g.several("StringSplit", 2, text, maxsplit=0)[0], 0, axis=2)


def numbers(g: Graph, text: str, notation: Notation) -> str:
    """Returns what `Notation.parse` does."""
    is_number, text = _matching(g, text, notation.pattern, "0")
    for old, new in notation.replacements.items():
        first, *others = _parts(
            g, text, old, _MOST_SEPARATORS + 1 if old == notation.group_mark else 3
        )
        if new:  # such a character occurs once at most
            joined = g("StringConcat", g("StringConcat", first, constant(new)), others[0])
            text = g("Where", matches(g, text, f".*[{old}].*"), joined, text)
            continue
        text = first
        for part in others:
            text = g("StringConcat", text, part)
    return g("Where", is_number, g("Cast", text, to=DOUBLE), np.nan)


def dates(g: Graph, text: str, has_zone: bool | None) -> str:
    """Returns the seconds since 1970 of dates in ISO 8601, and NaN for other strings."""
    zone = {True: f" ?(?:{times.ISO_ZONE})", False: "", None: f"(?: ?(?:{times.ISO_ZONE}))?"}
    pattern = f"{times.ISO_DAY}(?:[T ]{times.ISO_CLOCK})?{zone[has_zone]}"
    is_date, text = _matching(g, text, pattern, "1970-01-01")
    for name_of_utc in ("Z", "UTC"):
        text = _parts(g, text, name_of_utc, 1)[0]
    text, ahead_of_utc = _parts(g, text, "+", 2)
    year, month, text, behind_utc = _parts(g, text, "-", 4)
    text, after_t = _parts(g, text, "T", 2)
    day, after_space = _parts(g, text, " ", 2)
    days = calendar.days(g, *(_digits(g, part) for part in (year, month, day)))
    clocks = _clock(g, _parts(g, after_t, " ", 1)[0]), _clock(g, after_space)
    offset = g("Sub", _offset(g, behind_utc), _offset(g, ahead_of_utc))
    return g("Where", is_date, g("Sum", g("Mul", days, 86_400.0), *clocks, offset), np.nan)


def durations(g: Graph, text: str) -> str:
    """Returns what `parse_duration` does."""
    pattern = rf"{times.DURATION}|(?:0?\d|1[0-2]):[0-5]\d(?::[0-5]\d)?{_HALF_DAY.format('aApP')}"
    is_duration, text = _matching(g, text, pattern, "0:00")
    first, _, third = _parts(g, text, " ", 3)
    has_days = matches(g, text, ".*day.*")
    days = g("Cast", g("Where", has_days, first, constant("0")), to=DOUBLE)
    clock = g("Where", has_days, third, first)
    for letter in "aApP":
        clock = _parts(g, clock, letter, 1)[0]
    before_sign, after_sign = _parts(g, clock, "-", 2)
    clock = g("StringConcat", *_parts(g, before_sign, "+", 2))
    seconds = g("Sub", _clock(g, clock), _clock(g, after_sign))
    for letters, start in (("aA", 0.0), ("pP", 43_200.0)):
        in_half_day = g("Add", g("Mod", seconds, 43_200.0, fmod=1), start)
        seconds = g(
            "Where", matches(g, text, ".*" + _HALF_DAY.format(letters)), in_half_day, seconds
        )
    return g("Where", is_duration, g("Add", g("Mul", days, 86_400.0), seconds), np.nan)


def _matching(g: Graph, text: str, pattern: str, stand_in: str) -> tuple[str, str]:
    """Marks the strings that match, and replaces the others, one of which would fail a batch."""
    does_match = matches(g, text, pattern)
    return does_match, g("Where", does_match, text, constant(stand_in))


def _parts(g: Graph, text: str, delimiter: str, count: int) -> list[str]:
    """Returns the text's first `count` parts. Those that it lacks are empty."""
    padded = g("StringConcat", text, constant(delimiter * count))
    found = g.several("StringSplit", 2, padded, delimiter=delimiter)[0]
    return [g("Gather", found, at, axis=2) for at in range(count)]


def _digits(g: Graph, text: str) -> str:
    """Returns unsigned numbers, and 0 for an empty string."""
    return g("Cast", g("StringConcat", constant("0"), text), to=DOUBLE)


def _clock(g: Graph, text: str) -> str:
    units = zip(_parts(g, text, ":", 3), (3600.0, 60.0, 1.0), strict=True)
    return g("Sum", *(g("Mul", _digits(g, part), seconds) for part, seconds in units))


def _offset(g: Graph, text: str) -> str:
    """Returns the seconds in "02", "02:30" or "0230"."""
    digits = g("StringConcat", *_parts(g, text, ":", 2))
    number = _digits(g, digits)
    number = g("Where", matches(g, digits, r"\d\d"), g("Mul", number, 100.0), number)
    hours, minutes = calendar.divided(g, number, 100)
    return g("Add", g("Mul", hours, 3600.0), g("Mul", minutes, 60.0))
