"""The selector against another checkout's: python -m bench.checkouts --data FOLDER --other PATH

The other checkout's extension must be built in place. The two take turns, in a process each.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from joblib.externals.loky import ProcessPoolExecutor

from bench import measure
from bench.data import frame_paths, read_frame, table_names, table_paths
from bench.records import Record, Records
from bench.selector_fit import differences, fit, ratios, use_checkout


class Work(NamedTuple):
    options: Record
    folders: tuple[str, ...] = ("paper", "tabular")
    least_rows: int = 50
    """Smaller tables are passed over."""
    rows: int = 1500
    """The most training rows."""
    form: str = "as given"
    seeds: int = 5


_PROBABILITY = {"probability": True}
WORKS = {
    "default": Work({}),
    "default, in random units": Work({}, form="in random units"),
    "probabilities": Work(_PROBABILITY),
    "rbf": Work({"kernels": "rbf"}),
    "frames": Work(_PROBABILITY, ("frames",), rows=2000),
    "10,000 rows": Work(_PROBABILITY, ("paper", "tabular", "frames"), 8000, 10_000, seeds=2),
    "a rare class": Work(
        _PROBABILITY, ("paper", "tabular", "frames"), 4000, 10_000, "with a rare class", 2
    ),
    "large": Work(_PROBABILITY, ("tabular", "large"), 40_000, 100_000, seeds=3),
}
HEADER = ["Work", "Tables", "Error, points", "Log loss", "Time to fit", "Time to predict"]


def paths_for(work: Work, folder: Path) -> dict[str, Path]:
    paths = {}
    if arrays := [name for name in work.folders if name != "frames"]:
        tables = table_paths(folder, *arrays)
        paths = {name: tables[name] for name in table_names(tables, work.least_rows)}
    for name, path in frame_paths(folder).items() if "frames" in work.folders else ():
        if len(read_frame(path)[1]) >= work.least_rows:
            paths[f"{name} (frame)"] = path
    return paths


def compared(ours: list[Record], theirs: list[Record]) -> list[str]:
    errors, log_loss = differences(ours, theirs, "error"), ""
    if "log loss" in ours[0]:
        log_loss = measure.mean_and_error(differences(ours, theirs, "log loss"), "+.4f")
    times = (ratios(ours, theirs, field) for field in ("seconds", "seconds to predict"))
    cells = [f"{len(errors)}", measure.mean_and_error(errors, "+.2f"), log_loss]
    return [*cells, *(f"{geometric_mean(each):.2f}" for each in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--first-seed", type=int, default=10)
    parser.add_argument("--out", type=Path, default="bench/results/checkouts.jsonl")
    arguments = parser.parse_args()
    records = Records(arguments.out)
    workers = [
        ProcessPoolExecutor(1, initializer=use_checkout, initargs=(path.resolve(),))
        for path in (Path(__file__).parents[1], arguments.other)
    ]

    def fit_on_its_side(run: Record) -> Record:
        options = WORKS[run["work"]].options
        return workers[run["side"]].submit(fit, run, paths[run["set"]], options).result()

    print(measure.markdown_table(HEADER, []))
    for name in arguments.works:
        paths = paths_for(work := WORKS[name], arguments.data)
        seeds = range(arguments.first_seed, arguments.first_seed + work.seeds)
        shared = {"work": name, "form": work.form, "rows": work.rows}
        runs = [
            shared | {"set": table, "seed": seed, "side": side}
            for table, seed, side in product(paths, seeds, range(2))
        ]
        done = records.complete(runs, fit_on_its_side, name)
        print(measure.markdown_row([name, *compared(done[::2], done[1::2])]), flush=True)


if __name__ == "__main__":
    main()
