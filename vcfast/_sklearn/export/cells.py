"""Takes a table's columns, each [rows, 1], to encoded columns, as `ColumnMap` does.

A cell that `predict` would refuse becomes infinite, so that its row gets no label.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from ..columns.encoders import (
    CYCLES,
    CategoryEncoder,
    DateEncoder,
    Encoder,
    NumberEncoder,
    UnusedEncoder,
)
from ..data.cells import MISSING
from .graph import DOUBLE, FLOAT, Graph

# onnxruntime takes `str` of whatever it is fed, so a missing value arrives as one of these.
_MISSING_WORDS = (MISSING, "nan", "None", "<NA>", "NaT")
# The first opset that can match and split strings.
_STRING_OPSET = 20
# From the first of March of the year 0 to 1970, plus one since a month's days count from 1.
_DAYS_BEFORE_1970 = 719_469.0


class Input(NamedTuple):
    name: str
    is_string: bool


def encoded_columns(g: Graph, inputs: list[Input | None], encoders: Sequence[Encoder]) -> str:
    """Returns the encoded columns. A column that is unused needs no input."""
    shape = g("Shape", next(x for x in inputs if x).name)
    zeros = g("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1)))
    numbers, flags, target_encodings = [], [], []
    for x, encoder in zip(inputs, encoders, strict=True):
        values = zeros
        if x and not isinstance(encoder, UnusedEncoder):
            values = _transform(g, x, encoder)
        is_missing = g("IsNaN", values)
        numbers.append(g("Where", is_missing, encoder.fill, values))
        if encoder.flag_height:
            flags.append(g("Where", is_missing, encoder.flag_height, 0.0))
        for name, of_levels in encoder.target_encodings.items():
            is_date = isinstance(encoder, DateEncoder)
            levels = _step_in_cycle(g, values, *CYCLES[name]) if is_date else values
            levels = g("Cast", g("Squeeze", levels, [1]), to=TensorProto.INT64)
            target_encodings.append(g("Gather", of_levels, levels))
    return g("Concat", *numbers, *flags, *target_encodings, axis=1)


def _transform(g: Graph, x: Input, encoder: Encoder) -> str:
    """Returns what `Encoder.transform` does: a number for each row, with NaN for a missing one."""
    if isinstance(encoder, CategoryEncoder):
        return (_codes_of_strings if x.is_string else _codes_of_numbers)(g, x.name, encoder)
    assert isinstance(encoder, NumberEncoder)
    return _parse(g, x.name, encoder) if x.is_string else g("Cast", x.name, to=DOUBLE)


def _parse(g: Graph, strings: str, encoder: NumberEncoder) -> str:
    if g.opset < _STRING_OPSET:
        raise ValueError(
            f"reading a {encoder.kind} from strings needs a target_opset of at least 20"
        )
    is_date = isinstance(encoder, DateEncoder)
    is_value = g("RegexFullMatch", strings, pattern=encoder.pattern)
    # One string that cannot be parsed would fail the whole batch, so it is replaced first.
    text = g("Where", is_value, strings, _strings("1970-01-01" if is_date else "0"))
    values = _seconds(g, text) if is_date else g("Cast", text, to=DOUBLE)
    words = dict.fromkeys([*_MISSING_WORDS, *(encoder.missing_words or ())], np.nan)
    if not is_date:
        words |= {"False": 0, "True": 1}
    return g("Where", is_value, values, _look_up(g, strings, "strings", words, np.inf))


def _codes_of_strings(g: Graph, strings: str, encoder: CategoryEncoder) -> str:
    missing_code = encoder.codes.get(MISSING, encoder.unknown_code)
    codes = dict.fromkeys(_MISSING_WORDS, missing_code) | encoder.codes
    if encoder.is_numbered:  # the level 1 may arrive as "1.0"
        codes |= {str(number): code for number, code in _codes_by_number(encoder).items()}
    return _look_up(g, strings, "strings", codes, encoder.unknown_code)


def _codes_of_numbers(g: Graph, numbers: str, encoder: CategoryEncoder) -> str:
    codes, unknown = _codes_by_number(encoder), encoder.unknown_code
    if all(map(float.is_integer, codes)):
        whole = {int(number): code for number, code in codes.items()}
        found = _look_up(g, g("Cast", numbers, to=TensorProto.INT64), "int64s", whole, unknown)
    else:
        found = _look_up(g, g("Cast", numbers, to=FLOAT), "floats", codes, unknown)
    is_missing = g("IsNaN", g("Cast", numbers, to=DOUBLE))
    return g("Where", is_missing, float(encoder.codes.get(MISSING, unknown)), found)


def _codes_by_number(encoder: CategoryEncoder) -> dict[float, int]:
    return {float(level): code for level, code in encoder.codes.items() if level != MISSING}


def _look_up(g: Graph, x: str, key_type: str, table: dict, default: float) -> str:
    attributes = {f"keys_{key_type}": [*table], "values_floats": [*map(float, table.values())]}
    domain = {"op_domain": "ai.onnx.ml", "op_version": 2}
    found = g("LabelEncoder", x, default_float=float(default), **attributes, **domain)
    return g("Cast", found, to=DOUBLE)


def _step_in_cycle(g: Graph, seconds: str, step: float, count: int) -> str:
    """Returns what `DateEncoder.level_codes` does."""
    steps = _floor(g, seconds, step)
    within = g("Sub", steps, g("Mul", _floor(g, steps, count), float(count)))
    return g("Where", g("IsNaN", within), float(count), within)


def _seconds(g: Graph, text: str) -> str:
    """Returns the seconds since 1970 of dates in ISO 8601."""

    def parts(text: str, delimiter: str, count: int) -> list[str]:
        """Splits the text into `count` parts. Those that it lacks are "0"."""
        padded = g("StringConcat", text, _strings((delimiter + "0") * (count - 1)))
        found = g.several("StringSplit", 2, padded, delimiter=delimiter)[0]
        return [g("Gather", found, at, axis=2) for at in range(count)]

    def clock(text: str) -> str:
        numbers = (g("Cast", part, to=DOUBLE) for part in parts(text, ":", 3))
        return g(
            "Sum", *(g("Mul", n, s) for n, s in zip(numbers, (3600.0, 60.0, 1.0), strict=True))
        )

    # StringSplit gives no parts for an empty batch, so one row is added here and removed below.
    text = g("Concat", text, _strings("1970-01-01")[None], axis=0)
    text, ahead_of_utc = parts(parts(text, "Z", 2)[0], "+", 2)
    year, month, text, behind_utc = parts(text, "-", 4)
    text, after_t = parts(text, "T", 2)
    day, after_space = parts(text, " ", 2)
    days = _days(g, *(g("Cast", part, to=DOUBLE) for part in (year, month, day)))
    clocks = *map(clock, (after_t, after_space, behind_utc)), g("Neg", clock(ahead_of_utc))
    return g("Slice", g("Sum", g("Mul", days, 86_400.0), *clocks), [0], [-1])


def _days(g: Graph, year: str, month: str, day: str) -> str:
    """Returns the days since 1970."""
    # Years are counted from March, which puts the leap day last.
    months = g("Add", g("Mul", year, 12.0), g("Sub", month, 3.0))
    year = _floor(g, months, 12)
    month = g("Sub", months, g("Mul", year, 12.0))
    leaps = _floor(g, year, 4), g("Neg", _floor(g, year, 100)), _floor(g, year, 400)
    before_month = _floor(g, g("Add", g("Mul", month, 153.0), 2.0), 5)
    return g("Sum", g("Mul", year, 365.0), *leaps, before_month, day, -_DAYS_BEFORE_1970)


def _floor(g: Graph, x: str, divisor: float) -> str:
    return g("Floor", g("Div", x, float(divisor)))


def _strings(text: str) -> np.ndarray:
    return np.array([text], object)
