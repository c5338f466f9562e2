"""The strings that spell no value, and what all parsers share."""

from collections.abc import Callable, Iterable

import numpy as np

# No number or date is spelled with more characters. Skipping longer cells bounds a parser's time.
LONGEST_VALUE = 64
# Beside its values a column may hold so many other words, such as "<18". With more, it is text.
MOST_WORDS = 8

MISSING_WORDS = frozenset(
    ["", "?", ".", "-", "--", "–", "—", "#n/a", "<na>", "n/a", "na", "nan", "nat", "none", "null"]
)
"""How files write a missing value, in lower case."""
BOOLEANS = {"false": 0.0, "true": 1.0}


class AmbiguousError(ValueError):
    """A column's strings can be read in two ways. The message says so, and gives the remedy."""


def means_missing(word: str) -> bool:
    return word.strip().lower() in MISSING_WORDS


def parse_most(parse: Callable[[str], float], words: Iterable[str]) -> np.ndarray | None:
    """Returns each word's value or NaN, or None unless all but a few words have one."""
    values, failures = [], 0
    for word in words:
        values.append(value := parse(word))
        failures += value != value
        if failures > MOST_WORDS:
            return None
    return np.array(values) if 2 * failures < len(values) else None
