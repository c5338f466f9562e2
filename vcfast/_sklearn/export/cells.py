"""Takes a table's columns, each [rows, 1], to encoded columns, as `ColumnMap` does.

A cell that `predict` would refuse becomes infinite, so that its row gets no label.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import numpy_helper

from ..columns.encoders import (
    CategoryEncoder,
    DateEncoder,
    DurationEncoder,
    Encoder,
    NumberEncoder,
    QuantityEncoder,
)
from ..data.cells import MISSING
from ..spelling.numbers import PLAIN, escaped
from ..spelling.times import is_iso
from ..spelling.words import BOOLEANS, LONGEST_VALUE, MISSING_WORDS
from . import calendar, strings
from .graph import DOUBLE, FLOAT, INT64, Graph

# onnxruntime takes `str` of whatever it is fed, so a missing value may arrive as one of these.
_FED_MISSING = ("nan", "None", "<NA>", "NaT")
# RE2 bounds the size of a pattern, so one has at most this many levels.
_LEVELS_PER_PATTERN = 200
_NOT_FOUND = -1.0


class Input(NamedTuple):
    name: str
    """Of the value in the graph."""
    dtype: np.dtype
    column: Any
    """The name or the number of the user's column."""

    @property
    def is_string(self) -> bool:
        return self.dtype.kind == "O"


def unit_of(encoder: Encoder, is_string: bool) -> str:
    """Returns what the graph says of an input."""
    if isinstance(encoder, DateEncoder):
        zone = {True: ", with a time zone", False: ", without a time zone", None: ""}
        return f"text in ISO 8601{zone[encoder.has_zone]}" if is_string else "seconds since 1970"
    if is_string:
        return "text, as in the fit"
    return "seconds" if isinstance(encoder, DurationEncoder) else "number, in the unit of the fit"


def encoded_columns(g: Graph, inputs: list[Input | None], encoders: Sequence[Encoder]) -> str:
    """Returns the encoded columns. A column that is unused has no input."""
    shape = g("Shape", next(x for x in inputs if x).name)
    zeros = g("ConstantOfShape", shape, value=numpy_helper.from_array(np.zeros(1)))
    numbers, flags, target_encodings = [], [], []
    for x, encoder in zip(inputs, encoders, strict=True):
        values, flag = zeros, zeros
        if x and x.is_string:
            values, flag = _read_strings(g, x, encoder)
        elif x and isinstance(encoder, CategoryEncoder):
            values = _codes_of_numbers(g, x.name, encoder, x.dtype.kind in "iu")
        elif x:
            values = g("Cast", x.name, to=DOUBLE)
        if isinstance(encoder, DateEncoder):
            values = calendar.refusing_far_years(g, values)
        is_missing = g("IsNaN", values)
        numbers.append(g("Where", is_missing, encoder.fill, values))
        if encoder.n_flags:
            is_own = g("Equal", flag, np.arange(float(encoder.n_flags)))
            flags.append(g("Where", g("And", is_missing, is_own), encoder.flag_height, 0.0))
        for name, of_levels in encoder.target_encodings.items():
            if isinstance(encoder, DateEncoder):
                levels = calendar.step_in_cycle(g, values, name)
            else:
                levels = g("Where", g("IsInf", g("Cast", values, to=FLOAT)), 0.0, values)
            levels = g("Cast", g("Squeeze", levels, [1]), to=INT64)
            target_encodings.append(g("Gather", of_levels, levels))
    return g("Concat", *numbers, *flags, *target_encodings, axis=1)


def _read_strings(g: Graph, x: Input, encoder: Encoder) -> list[Any]:
    """Returns what `Encoder.transform` does, and which flag each NaN has."""
    # StringSplit gives no parts for an empty batch, so one row is added here and removed below.
    text = g("Concat", x.name, strings.constant("0")[None], axis=0)
    if isinstance(encoder, CategoryEncoder):
        _require_distinct_from_missing(x, encoder)
        return [g("Slice", _codes_of_strings(g, text, encoder), [0], [-1]), 0.0]
    assert isinstance(encoder, QuantityEncoder)
    return [g("Slice", result, [0], [-1]) for result in _quantities(g, text, x, encoder)]


def _quantities(g: Graph, text: str, x: Input, encoder: QuantityEncoder) -> tuple[str, str]:
    if g.opset < strings.STRING_OPSET:
        raise ValueError(
            f"reading a {encoder.kind} from strings needs a target_opset of at least 20"
        )
    text, booleans = strings.stripped(g, text), {}
    if isinstance(encoder, NumberEncoder):
        values = strings.numbers(g, text, encoder.notation)
        booleans = _table(BOOLEANS, encoder.parse)
    elif not isinstance(encoder, DateEncoder):
        values = strings.durations(g, text)
    elif encoder.is_iso:
        values = strings.dates(g, text, encoder.has_zone)
    else:
        raise ValueError(
            f"the dates in column {x.column!r} are not written as 2024-03-01 is, as a graph needs; "
            "parse them before the fit, or declare that input as doubles: seconds since 1970"
        )
    words = [*MISSING_WORDS, *_FED_MISSING, *(encoder.missing_words or ()), *encoder.words]
    flag = _look_up(g, text, "strings", _table(words, encoder.flag_of), _NOT_FOUND)
    others = g(
        "Where", g("Less", flag, 0.0), _look_up(g, text, "strings", booleans, np.inf), np.nan
    )
    return g("Where", g("IsNaN", values), others, values), flag


def _require_distinct_from_missing(x: Input, encoder: CategoryEncoder) -> None:
    for word in _FED_MISSING:
        if encoder.code_of(word) != encoder.code_of(MISSING):
            raise ValueError(
                f"column {x.column!r} has both missing values and the level {word!r}, which "
                "onnxruntime would take for one another; rename that level before the fit"
            )


def _codes_of_strings(g: Graph, text: str, encoder: CategoryEncoder) -> str:
    """Returns what `CategoryEncoder.code_of` does. A graph cannot change a string's case, so a
    level in a rare mix of cases is refused."""
    unknown = encoder.unknown_code
    table = _table([*encoder.levels, *MISSING_WORDS, *_FED_MISSING, *BOOLEANS], encoder.code_of)
    if g.opset < strings.STRING_OPSET:
        return _look_up(g, text, "strings", table, unknown)
    codes, text = _look_up(g, text, "strings", table, _NOT_FOUND), strings.stripped(g, text)
    is_open = g("Less", codes, 0.0)
    # What was found needs no further look, and "" is quick to tell from every pattern.
    text = g("Where", is_open, text, strings.constant(""))
    others = g.constant(float(unknown))
    if _numeric_keys(encoder):
        numbers = strings.numbers(g, text, PLAIN)
        if any(map(is_iso, encoder.levels)):
            numbers = g("Where", g("IsNaN", numbers), strings.dates(g, text, None), numbers)
        if any(":" in level for level in encoder.levels):
            numbers = g("Where", g("IsNaN", numbers), strings.durations(g, text), numbers)
        others = g("Where", g("IsNaN", numbers), others, _codes_of_numbers(g, numbers, encoder))
    keys = [key for key in encoder.codes_by_key if isinstance(key, str) and key]
    patterns = [escaped(key).replace(" ", r"[\s\pZ]+") for key in keys if len(key) <= LONGEST_VALUE]
    for start in range(0, len(patterns), _LEVELS_PER_PATTERN):
        pattern = (
            rf"(?i)[\s\pZ]*(?:{'|'.join(patterns[start : start + _LEVELS_PER_PATTERN])})[\s\pZ]*"
        )
        others = g("Where", strings.matches(g, text, pattern), np.inf, others)
    with_spaces = {word: encoder.code_of(f" {word} ") for word in table}
    padded = _look_up(g, text, "strings", with_spaces, _NOT_FOUND)
    return g("Where", is_open, g("Where", g("Less", padded, 0.0), others, padded), codes)


def _codes_of_numbers(
    g: Graph, x: str, encoder: CategoryEncoder, are_integers: bool = False
) -> str:
    keys, unknown, doubles = _numeric_keys(encoder), encoder.unknown_code, g("Cast", x, to=DOUBLE)
    whole = {
        int(key): encoder.code_of(str(int(key)))
        for key in keys
        if key % 1 == 0 and abs(key) < 2**63
    }
    if are_integers:
        return _look_up(g, g("Cast", x, to=INT64), "int64s", whole, unknown)
    is_whole = g(
        "And", g("Equal", g("Floor", doubles), doubles), g("Less", g("Abs", doubles), 2.0**63)
    )
    integers = g("Cast", g("Where", is_whole, doubles, 0.0), to=INT64)
    fractions = {key: encoder.codes_by_key[key] for key in keys if key % 1}
    codes = g(
        "Where",
        is_whole,
        _look_up(g, integers, "int64s", whole, unknown),
        _look_up(g, g("Cast", x, to=FLOAT), "floats", fractions, unknown),
    )
    return g("Where", g("IsNaN", doubles), float(encoder.code_of(MISSING)), codes)


def _numeric_keys(encoder: CategoryEncoder) -> list[float]:
    return [key for key in encoder.codes_by_key if isinstance(key, int | float)]


def _table(words: Iterable[str], value_of: Callable[[str], Any]) -> dict[str, float]:
    """Returns the value of each of the words' usual spellings, if it has one."""
    table = {
        spelling: value_of(spelling) for word in sorted(words) for spelling in _spellings(word)
    }
    return {word: value for word, value in table.items() if value is not None}


def _spellings(word: str) -> Iterator[str]:
    yield word
    word = word.strip()
    yield from (word, word.lower(), word.upper(), word.capitalize(), word.title())
    yield from (unicodedata.normalize(form, word) for form in ("NFC", "NFD"))
    if len(word) <= LONGEST_VALUE and not word[:1].isalpha():  # whole numbers become floats
        yield re.sub(r"\.0\b", "", word)
        yield re.sub(r"(?<![\d.])\d+(?![\d.])", r"\g<0>.0", word)


def _look_up(g: Graph, x: str, key_type: str, table: dict, default: float) -> str:
    if not table:
        return g.constant(float(default))
    attributes = {f"keys_{key_type}": [*table], "values_floats": [*map(float, table.values())]}
    domain = {"op_domain": "ai.onnx.ml", "op_version": 2}
    found = g("LabelEncoder", x, default_float=float(default), **attributes, **domain)
    return g("Cast", found, to=DOUBLE)
