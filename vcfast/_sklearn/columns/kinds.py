"""Decides what kind each training column is, and what the user should know about that."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..data.cells import MISSING, Column
from ..spelling import times
from ..spelling.numbers import PLAIN, notation_of
from ..spelling.words import LONGEST_VALUE, AmbiguousError, means_missing, parse_most
from .encoders import (
    MOST_ONE_HOT_LEVELS,
    CategoryEncoder,
    DateEncoder,
    DurationEncoder,
    Encoder,
    NumberEncoder,
    QuantityEncoder,
    UnusedEncoder,
)

# Strings that spell fewer distinct numbers, such as grades, serve better as a category.
_LEAST_SPELLED_NUMBERS = 12
# A category tells the kernel next to nothing if the levels of this share of its rows never recur.
_UNIQUE_SHARE = 0.8
# Sort a measurement's values, and neighbours differ by any one step at most twice as often as they
# are equal. A column is an id if some step occurs this many times as often as equal neighbours...
_STEPS_PER_REPEAT = 5
# ...and this many times more, which chance gives once in 10,000 columns.
_LEAST_STEPS = 25
# Most columns repeat many values within so many rows, which spares sorting them whole.
_FIRST_ROWS = 256
# Two-digit years that span more seconds than half a century may be in the wrong one.
_HALF_A_CENTURY = 50 * 365 * 86_400
# So many levels show whether a category's strings resemble values.
_SAMPLE_WORDS = 100
_LIKE_A_VALUE = re.compile(
    rf"^\W*\d+\D|\d[.,]\d|^[^\w\s]\d|(?<!\d)(?:19|20)\d\d(?!\d)|{times.MONTH_NAME}.*\d",
    re.IGNORECASE,
)


class Reading(NamedTuple):
    encoder: Encoder
    doubt: str = ""
    """Why the column is unused or may be misread, as a sentence that follows its name."""
    is_lost: bool = False
    """Whether it gives the kernel nothing, or next to nothing."""


_EMPTY = Reading(UnusedEncoder(), "is empty, and is not used", True)
_ID = Reading(
    UnusedEncoder(),
    "looks like an id, since its whole numbers hardly repeat, and is not used; if it is a quantity "
    "such as a year, give it as floats without missing values",
    True,
)


def read_as(column: Column, drops_ids: bool) -> Reading:
    """Decides a column's kind, and fits its encoder."""
    if column.is_empty:
        return _EMPTY
    if column.is_categorical:
        return _as_category(column)
    if column.holds == "strings":
        try:
            return _read_strings(column, drops_ids)
        except AmbiguousError as error:
            return _as_category(column, f"is read as a category, since it {error}")
    if drops_ids and is_id(column):
        return _ID
    encoder: QuantityEncoder = NumberEncoder()
    if column.holds == "dates":
        encoder = DateEncoder(has_zone=column.has_zone)
    elif column.holds == "durations":
        encoder = DurationEncoder()
    return Reading(encoder.fitted(encoder.transform(column)))


def is_id(column: Column) -> bool:
    """Returns whether whole numbers hardly repeat, although measurements that lie so close would.

    In a file that was sorted by its labels, such a column gives them away, even on held-out rows.
    Floats count only beside missing values, which turn a column of integers into floats.
    """
    if not column.holds_numbers:
        return False
    values = column.values[~np.isnan(column.values)]
    if column.holds == "numbers" and len(values) == len(column.values):
        return False
    first = values[:_FIRST_ROWS]
    if 2 * len(np.unique(first)) <= len(first) or (np.floor(values) != values).any():
        return False
    steps, counts = np.unique(np.diff(np.sort(values)), return_counts=True)
    most_steps, repeats = counts[steps > 0].max(initial=0), counts[steps == 0].sum()
    return bool(most_steps >= _LEAST_STEPS + _STEPS_PER_REPEAT * repeats)


def _read_strings(column: Column, drops_ids: bool) -> Reading:
    words = [word for word in column.levels if not means_missing(word)]
    markers = tuple(sorted({*column.levels} - {*words, MISSING}))
    are_grades = len(words) < _LEAST_SPELLED_NUMBERS and 2 * len(words) <= len(column.values)
    if not (encoder := _quantity_spelled_by(words, may_be_numbers=not are_grades)):
        return _as_category(column, _doubt_about_levels(words))
    are_digits = all(word.isdecimal() for word in words)
    # A reader keeps digits as strings if it meets a "?", or if it is told that they are codes.
    if are_digits and (not markers or _has_leading_zeros(words)):
        return _as_category(column, _doubt_about_digits(words))
    if isinstance(encoder, NumberEncoder) and _has_leading_zeros(words):  # as "038.1" has
        return _as_category(column, _doubt_about_levels(words))
    if (parsed := parse_most(encoder.parse, words)) is None:
        return _as_category(column, _doubt_about_levels(words))
    others = tuple(sorted(words[at] for at in np.flatnonzero(np.isnan(parsed))))
    if len(others) > 1 and len(words) <= MOST_ONE_HOT_LEVELS:  # as chromosomes with X and Y are
        return _as_category(column)

    value_of = dict(zip(words, parsed, strict=True))
    values = np.array([value_of.get(level, np.nan) for level in column.levels])[column.values]
    if drops_ids and are_digits and is_id(Column(column.name, "whole numbers", values)):
        return _ID
    encoder, doubt = replace(encoder, missing_words=markers, words=others).fitted(values), ""
    if isinstance(encoder, DateEncoder):
        encoder, doubt = _with_form_of(encoder, [w for w in words if w not in others], values)
    elif twins := _equal_decimals(value_of):
        doubt = (
            f"is read as numbers, so {_shown(twins)} are equal; if they are codes, convert the "
            "column to a categorical"
        )
    if misspelled := [w for w in others if re.search(r"\d", w) and not re.search("[<>≤≥+]", w)]:
        doubt = (
            f"is read as {encoder.kind}s, but for {_shown(misspelled)}, which count as levels of "
            "their own; correct any that are misspelled"
        )
    return Reading(encoder, doubt)


def _quantity_spelled_by(words: list[str], may_be_numbers: bool) -> QuantityEncoder | None:
    """Returns an unfitted encoder for the kind of value that the distinct strings spell, if any."""
    if may_be_numbers:
        if parse_most(times.parse_duration, words) is not None:
            times.require_one_clock(words)
            return DurationEncoder()
        if (notation := notation_of(words)) is not None:
            return NumberEncoder(notation=notation)
    if times.may_be_dates(words) and parse_most(PLAIN.parse, words) is None:
        return DateEncoder(day_first=times.day_first_of(words))
    return None


def _equal_decimals(value_of: dict[str, float]) -> list[str]:
    """Returns two strings such as "2.1" and "2.10", if there are any."""
    padded = (word for word in value_of if word[-1] == "0" and "." in word[:-2])
    return next(([word[:-1], word] for word in padded if word[:-1] in value_of), [])


def _with_form_of(
    encoder: DateEncoder, dates: list[str], values: np.ndarray
) -> tuple[DateEncoder, str]:
    """Returns the encoder with the zone and spelling of its dates, and any doubt about those."""
    zones = {times.parse_date(word, encoder.day_first).has_zone for word in dates}
    has_zone = zones.pop() if len(zones) == 1 else None
    encoder = replace(encoder, has_zone=has_zone, is_iso=all(map(times.is_iso, dates)))
    if has_zone is None:
        return encoder, "has times with and without a zone, and those without are taken for UTC"
    if times.has_short_year(dates[0]) and np.nanmax(values) - np.nanmin(values) > _HALF_A_CENTURY:
        return encoder, (
            "has years of two digits, which are taken for 1969 to 2068; if some are earlier, "
            "write all four digits"
        )
    return encoder, ""


def _as_category(column: Column, doubt: str = "") -> Reading:
    strings, encoder = column.as_strings(), CategoryEncoder.fit(column)
    counts = np.bincount(strings.values)[[level != MISSING for level in strings.levels]]
    is_lost = isinstance(encoder, UnusedEncoder) or (
        len(counts) > MOST_ONE_HOT_LEVELS and (counts == 1).sum() > _UNIQUE_SHARE * counts.sum()
    )
    if is_lost and not doubt:
        doubt = (
            "has a new value in most rows, as an id or free text does, and is of little use; "
            "drop it, or turn it into numbers, such as an embedding"
        )
    return Reading(encoder, doubt, is_lost)


def _has_leading_zeros(words: list[str]) -> bool:
    return any(word[0] == "0" and word[1:2].isdecimal() for word in words)


def _doubt_about_digits(words: list[str]) -> str:
    """A leading zero proves that digits are a code, and a few levels lose nothing as a category."""
    if len(words) < _LEAST_SPELLED_NUMBERS or _has_leading_zeros(words):
        return ""
    return (
        "has strings of digits, which are read as a category; convert them to numbers if they are "
        "quantities, or to a categorical if they are codes"
    )


def _doubt_about_levels(words: list[str]) -> str:
    """Returns a doubt if many levels resemble numbers or dates, which would have an order."""
    if len(words) <= MOST_ONE_HOT_LEVELS:
        return ""
    sample = [word[:LONGEST_VALUE] for word in words[:: len(words) // _SAMPLE_WORDS + 1]]
    others = [word for word in sample if np.isnan(PLAIN.parse(word))]
    n_like_values = len(sample) - len(others) + sum(bool(_LIKE_A_VALUE.search(w)) for w in others)
    if 2 * n_like_values <= len(sample):
        return ""
    return (
        f"is read as a category, since strings such as {_shown((others or sample)[:2])} could not "
        "be read as numbers or dates of one spelling; convert them if they are such, or to a "
        "categorical if they are codes"
    )


def _shown(words: list[str]) -> str:
    return ", ".join(repr(word[:LONGEST_VALUE]) for word in words)
