"""Columns in many spellings, and the manual's way to serve a model of a table."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
from skl2onnx import to_onnx

import vcfast.onnx
from vcfast import Gaussian, KernelSelector


def _with_marks(value, group, decimal):
    return f"{value:_.2f}".replace(".", decimal).replace("_", group)


NUMBERS = {
    "plain": str,
    "exponent": "{:.9e}".format,
    "padded": "{:12.2f} ".format,
    "dollars": lambda x: f"{'-' * int(x < 0)}${abs(x):,.2f}",
    "sign after dollar": "${:.2f}".format,
    "brackets": lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
    "currency code": "USD {:,.2f}".format,
    "percent": "{:.2f}%".format,
    "unit": "{:.2f} kg".format,
    "thousands": "{:,.2f}".format,
    "decimal comma": lambda x: _with_marks(x, "", ","),
    "euros": lambda x: _with_marks(x, ".", ",") + " €",
    "spaces": lambda x: _with_marks(x, "\N{NARROW NO-BREAK SPACE}", ","),
    "apostrophes": lambda x: _with_marks(x, "'", "."),
    "minus sign": lambda x: f"{x:.2f}".replace("-", "\N{MINUS SIGN}"),
}


def _ahead(hours, form):
    return lambda time: (time + pd.Timedelta(hours=hours)).strftime(form)


ISO_DATES = {
    "ISO": str,
    "T and Z": _ahead(0, "%Y-%m-%dT%H:%M:%S.000Z"),
    "+00": _ahead(0, "%Y-%m-%d %H:%M:%S+00"),
    "+0200": _ahead(2, "%Y-%m-%dT%H:%M:%S+0200"),
    "-03:30": _ahead(-3.5, "%Y-%m-%d %H:%M:%S -03:30"),
    "UTC": _ahead(0, " %Y-%m-%d %H:%M:%S UTC"),
}
DATES = ISO_DATES | {
    "compact": _ahead(0, "%Y%m%dT%H%M%SZ"),
    "American": _ahead(0, "%m/%d/%Y %I:%M:%S %p"),
    "German": _ahead(0, "%d.%m.%Y %H:%M:%S"),
    "short year": _ahead(0, "%d/%m/%y %H:%M:%S"),
    "e-mail": _ahead(-5, "%a, %d %b %Y %H:%M:%S -0500"),
    "JavaScript": _ahead(1, "%a %b %d %Y %H:%M:%S GMT+0100"),
    "C": _ahead(0, "%a %b %d %H:%M:%S %Y"),
}


def amounts(rows, seed=0):
    random = np.random.default_rng(seed)
    return (random.lognormal(6, 3, rows) * random.choice([1, 1, -1], rows)).round(2)


def instants(rows, seed=0):
    return pd.to_datetime(
        1_700_000_000 + np.random.default_rng(seed).integers(6e7, size=rows), unit="s"
    )


def frame_of(cells):
    return pd.DataFrame({"c": cells, "x": np.random.default_rng(1).normal(size=len(cells))})


def fit_on(cells):
    """Fits one candidate on the column "c", beside a number "x" that decides the label."""
    X = frame_of(cells)
    return KernelSelector([Gaussian(1.0)], [1]).fit(X, X.x > X.x.median())


def read(cells):
    """Returns the numbers that a fit reads in a column."""
    X = frame_of(cells)
    columns = (
        KernelSelector([Gaussian(1.0)], [1]).fit(X, np.arange(len(X)) % 2).best_params_["columns"]
    )
    return columns.transform(X)[:, 0] / columns.scales[0]


def _manuals_feed():
    manual = (Path(__file__).parents[1] / "docs" / "classifier.md").read_text()
    scope = {"pd": pd}
    exec(re.search(r"^def feed\(.*?\n\n", manual, re.DOTALL | re.MULTILINE)[0], scope)
    return scope["feed"]


def served(model, X, feed=None, **options):
    """Exports a model as the manual does, and returns the outputs for X."""
    types, feed = vcfast.onnx.input_types(model), feed or _manuals_feed()
    exported = to_onnx(model, initial_types=types, options={"zipmap": False}, **options)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    inputs = zip(session.get_inputs(), types, strict=True)
    return session.run(None, {x.name: feed(X[name], kind.doc_string) for x, (name, kind) in inputs})
