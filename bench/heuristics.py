"""What each rule of the search buys: python -m bench.heuristics --data FOLDER

Each rule is switched off in turn, through vcfast/_thresholds.py. The splits go through the tables
as given, in random units, and with noise columns.
"""

import argparse
from functools import partial
from itertools import cycle, product
from math import inf
from pathlib import Path
from statistics import geometric_mean

from bench import measure
from bench.data import table_names, table_paths
from bench.records import Record, Records
from bench.selector_fit import FORMS, fit, paired

WITHOUT: dict[str, Record] = {
    "nothing": {},
    "standardising": {"UNEQUAL_SPREADS": inf},
    "ranks": {"SKEWED_CORRELATION": -1},
    "ARD": {"LEAST_ARD_ROWS": inf},
    "ARD's roots": {"ARD_POWERS": {"learned": 1}},
    "ARD's full scales": {"ARD_POWERS": {"half learned": 0.5}},
    "the scan of a plateau": {"WEAK_SHARE": inf},
    "a first stage on fewer rows": {"FIRST_ROWS": inf},
    "dropping a grid at its start": {"START_ERRORS": inf},
    "the least gain of a move": {"LEAST_GAIN": 0},
    "the looser tolerance": {"RANKING_TOL": 1e-4},
}


def work(run: Record, paths: dict[str, Path]) -> Record:
    return fit(run, paths[run["set"]], {}, WITHOUT[run["without"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=6)
    parser.add_argument("--rows", type=int, default=1500, help="for training, at most")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default="bench/results/heuristics.jsonl")
    arguments = parser.parse_args()
    paths = table_paths(arguments.data, "paper", "tabular")
    splits = list(zip(range(arguments.splits), cycle(FORMS)))
    # The variants take turns, so that a drift in the machine's speed meets them alike.
    runs = [
        {"set": name, "seed": seed, "form": form, "rows": arguments.rows, "without": without}
        for name, (seed, form), without in product(table_names(paths, 50), splits, WITHOUT)
    ]
    records = Records(arguments.out)
    done, table = records.complete(runs, partial(work, paths=paths), "rules", arguments.jobs), []
    for at, without in list(enumerate(WITHOUT))[1:]:
        errors, times = paired(done[at :: len(WITHOUT)], done[:: len(WITHOUT)])
        cells = measure.mean_and_error(errors, "+.2f"), f"{errors.max():+.1f}"
        table.append([without, *cells, f"{geometric_mean(times):.2f}"])
    print(measure.markdown_table(["Without", "Test error, points", "Worst set", "Time"], table))


if __name__ == "__main__":
    main()
