"""Dates, times of day and durations. The standard library and dateutil know the calendar."""

import math
import re
from contextlib import suppress
from datetime import datetime, timezone
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from dateutil import parser

from .words import LONGEST_VALUE, AmbiguousError, parse_most

ISO_DAY = r"\d{4}-(?:0[1-9]|1[0-2])-[0-3]\d"
ISO_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,9})?)?"
ISO_ZONE = r"Z|UTC|[-+](?:0\d|1[0-4])(?::?[0-5]\d)?"
DURATION = r"(?:(-?\d{1,9}) days?,? \+?|(-))?(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d{1,9})?))?"
"""As clocks, Python and pandas write one. These four patterns are valid in RE2 as well."""

_ISO = re.compile(rf" *({ISO_DAY})(?:[T ]({ISO_CLOCK}))? ?({ISO_ZONE})? *", re.ASCII)
_CLOCK = re.compile(rf"{DURATION}(?: ?([ap])\.?m\.?)?", re.ASCII | re.IGNORECASE)
_CLOCK_IN_DATE = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?", re.IGNORECASE)
_NUMERIC_DAY = re.compile(r"(?<!\d)(\d\d?)[-/. ]+(\d\d?)[-/. ]+(\d{4}|\d\d)(?![\d:])")
MONTH_NAME = r"(?<![a-z])(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SHORT_DAY = re.compile(r"(\d\d)[-/. ](0?\d|1[0-2]|[a-z]{3})[-/. ](\d\d)(?![\d:])", re.IGNORECASE)
# dateutil finds a date in almost any code, so it gets only strings with one of these.
_DATE_SIGNS = re.compile(
    rf"(?<!\d)(?:1[6-9]\d\d|2[01]\d\d|9999)(?!\d)|{MONTH_NAME}|^\d{{8}}T"
    r"|^\d\d?([-/])\d\d?\1\d\d(?!\d)|^\d\d\.\d\d\.\d\d(?![\d.])",
    re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1)
_DAY, _LARGEST_OFFSET = 86_400, 14 * 3600
# So many strings show whether a column holds dates.
_SAMPLE_WORDS = 32


class Time(NamedTuple):
    seconds: float = math.nan
    """Since 1970. NaN stands for a string that is no date."""
    has_zone: bool = False


class _FixedCenturies(parser.parserinfo):
    def convertyear(self, year: int, century_specified: bool = False) -> int:
        """Follows POSIX. dateutil's own rule moves with today's date, and so would predictions."""
        return year if year >= 100 or century_specified else 1969 + (year - 69) % 100


_PARSER = parser.parser(_FixedCenturies())


def parse_duration(word: str) -> float:
    """Returns the seconds of a duration or a time of day, or NaN."""
    if len(word := word.strip()) > LONGEST_VALUE or not (match := _CLOCK.fullmatch(word)):
        return math.nan
    days, minus, hours, minutes, seconds, half = match.groups(default="")
    if half and int(hours) > 12:
        return math.nan
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    clock = 3600 * hour + 60 * int(minutes) + float(seconds or 0)
    return _DAY * int(days or 0) + (-clock if minus else clock)


def is_iso(word: str) -> bool:
    return _ISO.fullmatch(word) is not None


def parse_date(word: str, day_first: bool | None) -> Time:
    """Reads a date, with any time and zone. If `day_first` is None, it takes "13/1/2024" and
    "1/13/2024", but not "1/2/2024"."""
    if len(word := word.strip()) > LONGEST_VALUE:
        return Time()
    if match := _ISO.fullmatch(word):
        day, clock, zone = match.groups(default="")
        word = f"{day}T{clock or '00:00'}{'+00:00' if zone.isalpha() else zone}"
        # There may be no such day, and Python 3.10 leaves some zones and fractions to dateutil.
        with suppress(ValueError):
            return _time_of(datetime.fromisoformat(word))
    elif not _DATE_SIGNS.search(word):
        return Time()
    # dateutil is slow. Without their clocks, many times are the same day, which is parsed once.
    found = _CLOCK_IN_DATE.search(word)
    seconds = parse_duration(found[0].replace(",", ".")) if found else 0.0
    word = _CLOCK_IN_DATE.sub("00:00", word, count=1)
    days = {_parse_day(word, order) for order in (False, True) if day_first in (order, None)}
    if len(midnights := [_time_of(day) for day in days if day]) != 1 or not seconds <= _DAY:
        return Time()
    return Time(midnights[0].seconds + seconds, midnights[0].has_zone)


def day_first_of(words: list[str]) -> bool | None:
    """Returns the order that a column's distinct strings prove, or None if they need none. Raises
    an `AmbiguousError` if they are dates that prove neither order, or both."""
    _require_year_last(words)
    matches = [*filter(None, map(_numeric_day, words))]
    if not matches:
        return None
    first, second, _ = np.array([match.groups() for match in matches], int).T
    proves_day, proves_month = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
    if proves_day.any() and proves_month.any():
        examples = (matches[proves.argmax()].string for proves in (proves_day, proves_month))
        raise _ambiguous("has both {!r} and {!r}".format(*examples))
    if proves_day.any() or proves_month.any():
        return bool(proves_day.any())
    if (differs := first != second).any():
        example = matches[differs.argmax()].string
        raise _ambiguous(f"has dates such as {example!r}, whose day or month may come first")
    return None


def may_be_dates(words: list[str]) -> bool:
    """Returns whether a column's distinct strings are dates, with either the day or month first."""

    def seconds(word: str) -> float:
        found = parse_date(word, False).seconds
        return parse_date(word, True).seconds if math.isnan(found) else found

    return parse_most(seconds, words[:: len(words) // _SAMPLE_WORDS + 1]) is not None


def require_one_clock(words: list[str]) -> None:
    """Refuses durations of which only some have three parts."""
    by_colons = {word.count(":"): word for word in words}
    if {1, 2} <= by_colons.keys():
        raise AmbiguousError(
            f"has both {by_colons[2]!r} and {by_colons[1]!r}, which may be hours or minutes; write "
            "all with hours, minutes and seconds"
        )


def has_short_year(word: str) -> bool:
    return not re.search(r"\d{4}", _CLOCK_IN_DATE.split(word)[0])


def _numeric_day(word: str) -> re.Match[str] | None:
    """Finds a day and a month in digits, with the year after them."""
    return None if len(word) > LONGEST_VALUE or is_iso(word) else _NUMERIC_DAY.search(word)


def _require_year_last(words: list[str]) -> None:
    """Refuses dates such as "24/03/17" if they would span fewer years with the year first."""
    if matches := [*filter(None, map(_SHORT_DAY.match, words))]:
        first, last = np.array([match.group(1, 3) for match in matches], int).T
        may_be_days = 1 <= last.min() <= last.max() <= 31
        if may_be_days and 2 * len(matches) > len(words) and np.ptp(first) < np.ptp(last):
            raise _ambiguous(f"has dates such as {matches[0].string!r}, whose year may come first")


def _ambiguous(problem: str) -> AmbiguousError:
    return AmbiguousError(f"{problem}; parse it first, as pandas.to_datetime does with format=")


@lru_cache(maxsize=2**16)
def _parse_day(word: str, day_first: bool) -> datetime | None:
    """Returns a date that states at least its year and month, in the given order."""
    numeric = _numeric_day(word)
    if day_first and not numeric:  # dateutil would take "2024/03/01" for the third of January
        return _parse_day(word, False)
    word = re.sub(r"(GMT|UTC)(?=[-+])", "", word)  # dateutil would reverse the sign after these
    parse = partial(_PARSER.parse, word, dayfirst=day_first, tzinfos=_known_offset)
    try:
        date = parse(default=datetime(1, 1, 1))
        lacks_month = date.month == 1 and parse(default=datetime(1, 3, 1)).month == 3
        date.utcoffset()
    except (ValueError, ArithmeticError):
        return None
    # If the order does not fit, dateutil tries another.
    is_reordered = numeric and int(numeric[1]) != (date.day if day_first else date.month)
    # The clock was taken out, so dateutil has made any time of day from other digits.
    has_stray_digits = (date.hour or date.minute) and not re.match(r"\d{8}T", word)
    return None if date.year == 1 or lacks_month or is_reordered or has_stray_digits else date


def _known_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"a name such as {name} stands for several time zones")
    if abs(offset or 0) > _LARGEST_OFFSET:
        raise ValueError("no zone has that offset, so it is the end of a span of time")
    return offset


def _time_of(date: datetime) -> Time:
    has_zone = date.tzinfo is not None
    epoch = _EPOCH.replace(tzinfo=timezone.utc) if has_zone else _EPOCH
    return Time((date - epoch).total_seconds(), has_zone)
