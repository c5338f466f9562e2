"""The calendar, as a table of the months of 400 years, after which it repeats."""

import numpy as np

from ..columns.encoders import EVEN_CYCLES
from .graph import INT64, Graph

_MONTHS = 4800
_FIRST_DAYS = np.arange(_MONTHS + 2).astype("datetime64[M]").astype("datetime64[D]").astype(float)
"""The days from 1970 to the start of each month."""
_DAYS = _FIRST_DAYS[_MONTHS]
_FIRST_SECOND, _END_SECOND = np.array(["0001", "10000"], "datetime64[s]").astype(float)


def divided(g: Graph, x: str, divisor: float) -> tuple[str, str]:
    """Returns Python's `divmod`."""
    quotient = g("Floor", g("Div", x, float(divisor)))
    return quotient, g("Sub", x, g("Mul", quotient, float(divisor)))


def days(g: Graph, year: str, month: str, day: str) -> str:
    """Returns the days since 1970, or NaN if the month has no such day."""
    months = g("Add", g("Mul", g("Sub", year, 1970.0), 12.0), g("Sub", month, 1.0))
    cycles, month = divided(g, months, _MONTHS)
    first, following = _month_and_next(g, month)
    day = g("Add", first, g("Sub", day, 1.0))
    exists = g("And", g("GreaterOrEqual", day, first), g("Less", day, following))
    return g("Where", exists, g("Add", g("Mul", cycles, _DAYS), day), np.nan)


def refusing_far_years(g: Graph, seconds: str) -> str:
    """Makes times outside the years 1 to 9999 infinite. They are in a smaller unit than seconds."""
    is_far = g("Or", g("Less", seconds, _FIRST_SECOND), g("Greater", seconds, _END_SECOND))
    return g("Where", is_far, np.inf, seconds)


def step_in_cycle(g: Graph, seconds: str, name: str) -> str:
    """Returns what `DateEncoder.level_codes` does."""
    is_unknown = g("IsNaN", g("Mul", seconds, 0.0))
    seconds = g("Where", is_unknown, 0.0, seconds)
    if name == "month":
        steps, count = _months(g, divided(g, seconds, 86_400)[0]), 12
    else:
        step, count = EVEN_CYCLES[name]
        steps = divided(g, seconds, step)[0]
    return g("Where", is_unknown, float(count), divided(g, steps, count)[1])


def _months(g: Graph, days: str) -> str:
    """Returns the month of the cycle. By the mean month's length it is off by one at most."""
    day = divided(g, days, _DAYS)[1]
    guess = divided(g, day, _DAYS / _MONTHS)[0]
    first, following = _month_and_next(g, guess)
    is_later, is_earlier = g("GreaterOrEqual", day, following), g("Less", day, first)
    return g("Add", guess, g("Sub", g.cast(is_later, float), g.cast(is_earlier, float)))


def _month_and_next(g: Graph, month: str) -> tuple[str, str]:
    table, index = g.constant(_FIRST_DAYS), g("Cast", month, to=INT64)
    return g("Gather", table, index), g("Gather", table, g("Add", index, 1))
