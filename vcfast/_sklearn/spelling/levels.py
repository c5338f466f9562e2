"""Tells which spellings of a level mean the same."""

import math
import re
import unicodedata

import numpy as np

from .numbers import PLAIN
from .times import is_iso, parse_date, parse_duration
from .words import BOOLEANS, LONGEST_VALUE, MISSING_WORDS

_INTERVAL = re.compile(r"[(\[]([^,]+),([^,]+)[)\]]")

LevelKey = str | float | tuple["LevelKey", ...]


def level_key(word: str) -> LevelKey:
    """Returns what stays of a level when a file or a library spells it again.

    Case and spaces do not count. "1", "01", "1.0" and "True" are one number. A time counts by its
    seconds, an interval by its ends, and every way to write a missing value is "".
    """
    if word.startswith("b'") and word.endswith("'"):  # as `str` spells bytes
        word = word[2:-1]
    word = " ".join(unicodedata.normalize("NFC", word).split())
    if (folded := word.lower()) in MISSING_WORDS:
        return ""
    if len(word) > LONGEST_VALUE or word[0].isalpha():
        return BOOLEANS.get(folded, folded)
    if re.fullmatch(r"[-+]?\d+", word):
        return int(word)  # which keeps all digits, and equals the same float
    if not math.isnan(number := PLAIN.parse(word)):
        return number_key(number)
    if interval := _INTERVAL.fullmatch(word):
        return tuple(map(level_key, interval.groups()))
    seconds = parse_date(word, None).seconds if is_iso(word) else parse_duration(word)
    return folded if math.isnan(seconds) else number_key(seconds)


def number_key(number: float) -> float:
    """Rounds a fraction as float32 does, since either precision may carry it. Whole numbers stay
    apart, and so do fractions that float32 would round to one."""
    if number.is_integer():
        return number
    single = float(np.float32(number))
    return number if single.is_integer() else single
