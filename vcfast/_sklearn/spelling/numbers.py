"""Numbers with separators, currencies and units, such as "$1,234.50" and "12,5 %"."""

import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .words import LONGEST_VALUE, AmbiguousError, parse_most

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_MINUS = "\N{MINUS SIGN}"
# Beside the point and the comma, these separate thousands.
_OTHER_GROUP_MARKS = "'\N{RIGHT SINGLE QUOTATION MARK}" + _SPACES
# Other letters before digits make a code, such as "P017".
_CURRENCY_CODES = {"AUD", "CAD", "CHF", "CNY", "EUR", "GBP", "INR", "JPY", "USD"}
# Amounts after these signs are written with a decimal point.
_DECIMAL_POINT_CURRENCIES = {"$", "£", "¥", "₹"}
# So many strings show a column's currency, unit and separators.
_SAMPLE_WORDS = 200
_PARTS = re.compile(rf"[-+{_MINUS}(]?(\D*?)[-+{_MINUS}(]?([.,]?\d(?:.*\d)?)(\D*?)\)?", re.ASCII)


@dataclass(frozen=True)
class Notation:
    """How one column writes its numbers. By default as Python does.

    An exported graph reads them by the same `pattern` and `replacements`.
    """

    prefix: str = ""
    suffix: str = ""
    decimal_mark: str = "."
    group_mark: str = ""

    @cached_property
    def pattern(self) -> str:
        """Matches the whole of a number. It is valid both in Python and in RE2."""
        point, space, whole = escaped(self.decimal_mark), f"[{_SPACES}]?", r"\d{1,40}"
        if group := escaped(self.group_mark):  # India groups by two digits, but for the last three
            whole = rf"(?:[1-9]\d{{0,2}}(?:{group}\d{{2,3}}){{0,4}}{group}\d{{3}}|{whole})"
        number = rf"(?:{whole}(?:{point}\d{{0,40}})?|{point}\d{{1,40}})"
        if not (self.prefix or self.suffix):
            number += r"(?:[eE](?:-[0-2]?\d?\d|\+?[01]?\d?\d))?"
        if self == PLAIN:
            return f"[-+]?{number}"
        prefix, sign = f"(?:{escaped(self.prefix)}{space})?", f"[-+{_MINUS}]"
        # Where only some numbers have a unit such as "K", it changes their meaning.
        is_optional = self.suffix in ("", "%") or _is_currency(self.suffix)
        number = f"(?:{number}(?:{space}{escaped(self.suffix)}){'?' * is_optional}|0)"
        signed = f"{sign}?{prefix}{number}|{prefix}{sign}{number}"
        in_brackets = rf"\({prefix}{number}\)|{prefix}\({number}\)"  # as accountants write a loss
        return f"{signed}|{in_brackets}"

    @cached_property
    def replacements(self) -> dict[str, str]:
        """Applied in this order, these take a match of `pattern` to a string that `float` reads."""
        if self == PLAIN:
            return {}
        dropped = filter(None, [self.prefix, self.suffix, self.group_mark, ")", *_SPACES])
        comma = {",": "."} if self.decimal_mark == "," else {}
        return dict.fromkeys(dropped, "") | {"(": "-", _MINUS: "-"} | comma

    def parse(self, word: str) -> float:
        """Returns the number that a string spells, or NaN."""
        word = word.strip()
        if len(word) > LONGEST_VALUE or not self._compiled.fullmatch(word):
            return math.nan
        for old, new in self.replacements.items():
            word = word.replace(old, new)
        return float(word)

    def spell(self, number: float) -> str:
        digits = f"{number:_.6f}".replace(".", self.decimal_mark).replace("_", self.group_mark)
        return self.prefix + digits + self.suffix

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.ASCII)


PLAIN = Notation()


def notation_of(words: list[str]) -> Notation | None:
    """Returns the notation that reads most of a column's distinct strings, or None if they are not
    numbers. Raises an `AmbiguousError` if two read them equally well, and differently."""
    plain = parse_most(PLAIN.parse, words)
    if plain is not None and not np.isnan(plain).any():
        return PLAIN
    readings = {} if plain is None else {PLAIN: plain}
    for notation in _likely_notations(words):
        if (values := parse_most(notation.parse, words)) is not None:
            readings[notation] = values
    if not readings:
        return None
    fewest = min(np.isnan(values).sum() for values in readings.values())
    first, *others = (each for each in readings if np.isnan(readings[each]).sum() == fewest)
    if first == PLAIN:  # "1.234" is then what `read_csv` and Python take it for
        return PLAIN
    for other in others:
        if len(differing := np.flatnonzero(abs(readings[first] - readings[other]) > 0)):
            return _decimals_or_thousands(first, other, words, words[differing[0]])
    return first


def _likely_notations(words: list[str]) -> list[Notation]:
    """Returns notations with the words' usual currency or unit. Decimal points come first."""
    sample = (word.strip() for word in words[:: len(words) // _SAMPLE_WORDS + 1])
    matches = [_PARTS.fullmatch(word) for word in sample if len(word) <= LONGEST_VALUE]
    if not (parts := [match.groups() for match in matches if match]):
        return []
    affixes = Counter((before.strip(), after.strip()) for before, _, after in parts)
    prefix, suffix = affixes.most_common(1)[0][0]
    if prefix and not _is_currency(prefix):
        return []
    digits = "".join(own for _, own, _ in parts)
    marks = [mark for mark in _OTHER_GROUP_MARKS if mark in digits]
    pairs = [
        (".", ","),
        (",", "." if "." in digits else ""),
        *((point, mark) for point in ".," for mark in marks),
    ]
    return [Notation(prefix, suffix, *pair) for pair in pairs]


def _is_currency(affix: str) -> bool:
    return affix in _CURRENCY_CODES or unicodedata.category(affix[-1]) == "Sc"


def _decimals_or_thousands(
    first: Notation, second: Notation, words: list[str], example: str
) -> Notation:
    """Decides on a mark that always has three digits after it, as in "1,234"."""
    mark = "," if "," in example else "."
    as_decimals, as_thousands = (first, second) if first.decimal_mark == mark else (second, first)
    numbers = [word for word in words if not math.isnan(as_thousands.parse(word))]
    # Whoever writes decimals either drops the last zero of "1,250" or pads "7" to "7,000".
    has_last_zero = any(re.search(rf"[{mark}]\d\d0", word) for word in numbers)
    if has_last_zero and any(mark not in word for word in numbers):
        return as_thousands
    if first.prefix in _DECIMAL_POINT_CURRENCIES:
        return as_decimals if mark == "." else as_thousands
    raise AmbiguousError(
        f"has numbers such as {example!r}, where {mark!r} may mark decimals or thousands; convert "
        "them first, as read_csv does with decimal= or thousands="
    )


def escaped(text: str) -> str:
    """Returns a pattern for the text. `re.escape` escapes more characters than RE2 allows."""
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)
