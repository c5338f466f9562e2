"""Reads a table's columns, each [rows, 1], into the slots that `Encodings` gives.

A cell that `predict` would refuse becomes infinite, so that its row gets no label.
"""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, numpy_helper

from ..columns.encodings import Encodings
from ..columns.kinds import CYCLES, Category, Column, Date, Number
from ..data.cells import GAP
from .graph import DOUBLE, FLOAT, Graph

_GAPS = (GAP, "nan", "None", "<NA>", "NaT")  # onnxruntime takes `str` of whatever it is fed
_STRING_OPSET = 20


class Input(NamedTuple):
    name: str
    is_string: bool


def slots(g: Graph, inputs: list[Input | None], encodings: Encodings) -> str:
    """A column that is unused needs no input."""
    shape = g("Shape", next(x for x in inputs if x).name)
    zeros = g("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1)))
    filled, flags, means = [], [], []
    for x, own in zip(inputs, encodings, strict=True):
        values = _values(g, x, own) if x and type(own) is not Column else zeros
        filled.append(g("Where", is_gap := g("IsNaN", values), own.fill, values))
        if own.flag:
            flags.append(g("Where", is_gap, own.flag, 0.0))
        for name, table in own.means.items():
            groups = _steps(g, values, *CYCLES[name]) if isinstance(own, Date) else values
            groups = g("Cast", g("Squeeze", groups, [1]), to=TensorProto.INT64)
            means.append(g("Gather", table, groups))
    return g("Concat", *filled, *flags, *means, axis=1)


def _values(g: Graph, x: Input, own: Column) -> str:
    if isinstance(own, Category):
        return _codes(g, x, own)
    if not x.is_string:
        return g("Cast", x.name, to=DOUBLE)
    assert isinstance(own, Number)
    if g.opset < _STRING_OPSET:
        raise ValueError(f"reading a {own.kind} from strings needs a target_opset of at least 20")
    is_date, is_value = isinstance(own, Date), g("RegexFullMatch", x.name, pattern=own.pattern)
    text = g("Where", is_value, x.name, _strings("1970-01-01" if is_date else "0"))
    words = dict.fromkeys([*_GAPS, *(own.gap_words or ())], np.nan)
    words |= {} if is_date else {"False": 0, "True": 1}
    values = _seconds(g, text) if is_date else g("Cast", text, to=DOUBLE)
    return g("Where", is_value, values, _look_up(g, x.name, "strings", words, np.inf))


def _codes(g: Graph, x: Input, own: Category) -> str:
    codes = {level: code for code, level in enumerate(own.levels)}
    of_gap = codes.get(GAP, own.new_code)
    if x.is_string:
        if own.is_numbered:  # a float prints with a point
            codes |= {str(float(level)): code for level, code in codes.items() if level != GAP}
        return _look_up(g, x.name, "strings", dict.fromkeys(_GAPS, of_gap) | codes, own.new_code)
    numbers = {float(level): code for level, code in codes.items() if level != GAP}
    if all(map(float.is_integer, numbers)):
        keys, whole = g("Cast", x.name, to=TensorProto.INT64), [*map(int, numbers)]
        found = _look_up(
            g, keys, "int64s", dict(zip(whole, numbers.values(), strict=True)), own.new_code
        )
    else:
        found = _look_up(g, g("Cast", x.name, to=FLOAT), "floats", numbers, own.new_code)
    return g("Where", g("IsNaN", g("Cast", x.name, to=DOUBLE)), float(of_gap), found)


def _look_up(g: Graph, x: str, keys: str, table: dict, default: float) -> str:
    attributes = {f"keys_{keys}": [*table], "values_floats": [*map(float, table.values())]}
    domain = {"op_domain": "ai.onnx.ml", "op_version": 2}
    found = g("LabelEncoder", x, default_float=float(default), **attributes, **domain)
    return g("Cast", found, to=DOUBLE)


def _steps(g: Graph, seconds: str, step: float, count: int) -> str:
    steps = _floor(g, seconds, step)
    within = g("Sub", steps, g("Mul", _floor(g, steps, count), float(count)))
    return g("Where", g("IsNaN", within), float(count), within)


def _seconds(g: Graph, text: str) -> str:
    """Parses ISO 8601. A part that the text lacks is read from a default that is put after it."""

    def parts(text: str, delimiter: str, count: int, default: str) -> list[str]:
        padded = g("StringConcat", text, _strings((delimiter + default) * (count - 1)))
        found = g.several("StringSplit", 2, padded, delimiter=delimiter)[0]
        return [g("Gather", found, at, axis=2) for at in range(count)]

    def clock(text: str) -> str:
        numbers = (g("Cast", part, to=DOUBLE) for part in parts(text, ":", 3, "0"))
        return g(
            "Sum", *(g("Mul", n, s) for n, s in zip(numbers, (3600.0, 60.0, 1.0), strict=True))
        )

    text = g("Concat", text, _strings("1970-01-01")[None], axis=0)  # no rows would give no parts
    text, ahead = parts(parts(text, "Z", 2, "0")[0], "+", 2, "0")
    year, month, text, behind = parts(text, "-", 4, "0")
    text, after_t = parts(text, "T", 2, "0")
    day, after_space = parts(text, " ", 2, "0")
    days = _days(g, *(g("Cast", part, to=DOUBLE) for part in (year, month, day)))
    clocks = *map(clock, (after_t, after_space, behind)), g("Neg", clock(ahead))
    return g("Slice", g("Sum", g("Mul", days, 86_400.0), *clocks), [0], [-1])


def _days(g: Graph, year: str, month: str, day: str) -> str:
    """Counts from 1970. Years that start in March have their leap day last."""
    months = g("Add", g("Mul", year, 12.0), g("Sub", month, 3.0))
    year = _floor(g, months, 12)
    month = g("Sub", months, g("Mul", year, 12.0))
    leaps = _floor(g, year, 4), g("Neg", _floor(g, year, 100)), _floor(g, year, 400)
    before_month = _floor(g, g("Add", g("Mul", month, 153.0), 2.0), 5)
    return g("Sum", g("Mul", year, 365.0), *leaps, before_month, day, -719_469.0)


def _floor(g: Graph, x: str, divisor: float) -> str:
    return g("Floor", g("Div", x, float(divisor)))


def _strings(text: str) -> np.ndarray:
    return np.array([text], object)
