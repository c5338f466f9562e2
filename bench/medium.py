"""10,000 to 100,000 rows, beside CatBoost: python -m bench.medium --data FOLDER

Both give probabilities, and take turns on two cores. The peer needs catboost. Results are appended
to a file, and a later run does only what is missing.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import log_loss

from bench import measure
from bench.data import Split, frame_paths, split_frame, split_table, table_paths, with_rare_class
from bench.frames import BASELINE, CORES, METHODS
from bench.records import Record, Records

TABLES = [  # the most training rows, and whether the table is also cut to a rare class
    ("magic", 30_000, True),
    ("letter", 30_000, False),
    ("adult", 10_000, False),
    ("adult", 30_000, True),
    ("shuttle", 30_000, True),
    ("flights", 10_000, False),
    ("flights", 30_000, True),
    ("flights", 100_000, True),
    ("adult (frame)", 30_000, True),
    ("minneapolis_stops (frame)", 30_000, False),
    ("us_vote_2016 (frame)", 30_000, False),
]
RARE_SHARES = 0.05, 0.01


def split_of(run: Record, folder: Path) -> Split:
    if (name := run["set"].removesuffix(" (frame)")) != run["set"]:
        split = Split(*split_frame(frame_paths(folder)[name], run["seed"], run["rows"]))
    else:
        path = table_paths(folder, "paper", "tabular", "large")[name]
        split = split_table(path, run["seed"], run["rows"])
    return with_rare_class(split, run["seed"], run["rare"]) if run["rare"] else split


def fit(run: Record, folder: Path) -> Record:
    X, X_test, y, y_test = split_of(run, folder)
    model, encode = METHODS[run["method"]](pd.DataFrame(X))
    X, X_test = (encode(x) if isinstance(x, pd.DataFrame) else x for x in (X, X_test))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        seconds = measure.seconds(partial(model.fit, X, y), torch.device("cpu"))
        is_class = np.asarray(y_test)[:, None] == np.array(model.classes_, object)
        loss = log_loss(is_class, model.predict_proba(X_test))
    return {"n": len(y), "seconds": seconds, "log loss": loss}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=7)
    parser.add_argument("--out", type=Path, default="bench/results/medium.jsonl")
    arguments = parser.parse_args()
    torch.set_num_threads(CORES)
    runs = [
        {"set": name, "rows": rows, "rare": rare, "seed": arguments.seed, "method": method}
        for name, rows, is_cut in TABLES
        for rare in ([0, *RARE_SHARES] if is_cut else [0])
        for method in ("KernelSelector", BASELINE)
    ]
    done = Records(arguments.out).complete(runs, partial(fit, folder=arguments.data), "medium")
    table, speeds = [], []
    for ours, theirs in zip(done[::2], done[1::2], strict=True):
        speeds.append(theirs["seconds"] / ours["seconds"])
        name = ours["set"] + (f", a class of {ours['rare']:.0%}" if ours["rare"] else "")
        losses = f"{ours['log loss']:.4f} / {theirs['log loss']:.4f}"
        time = measure.format_seconds(ours["seconds"])
        table.append([name, f"{ours['n']:,}", time, measure.format_ratio(speeds[-1]), losses])
    table.append(["Geometric mean", "", "", measure.format_ratio(geometric_mean(speeds)), ""])
    header = ["Table", "Rows", "Our time", "Speed", "Log loss, ours / CatBoost's"]
    print(measure.markdown_table(header, table))


if __name__ == "__main__":
    main()
