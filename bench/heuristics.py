"""What each rule of the search buys: python -m bench.heuristics --data FOLDER

Each rule is switched off in turn. The splits of the arrays go through them as given, in random
units, and with noise columns. Frames are taken as given.
"""

import argparse
from functools import partial
from itertools import cycle, product
from math import inf
from pathlib import Path
from statistics import geometric_mean

from bench import measure
from bench.data import frame_paths, table_names, table_paths
from bench.records import Record, Records
from bench.selector_fit import differences, fit, ratios

ARRAY_FORMS = "as given", "in random units", "with noise columns"
WITHOUT: dict[str, Record] = {
    "nothing": {},
    "standardising": {"columns.proposals._UNEQUAL_SCALES": inf},
    "skipping it for equal spreads": {"columns.proposals._UNEQUAL_SCALES": 1},
    "ranks": {"columns.proposals._ranked": lambda *_: []},
    "skipping them without skew": {"columns.ranks._SKEWED_CORRELATION": 2},
    "learned scales": {"columns.proposals._LEAST_ARD_ROWS": inf},
    "their square roots": {"columns.proposals._ARD_POWERS": {"learned": 1}},
    "the scales themselves": {"columns.proposals._ARD_POWERS": {"half learned": 0.5}},
    "target encoding": {"columns.target_encoding.is_significant": lambda *_: False},
    "its test of significance": {"columns.target_encoding.is_significant": lambda *_: True},
    "flags for missing values": {"columns.encoders.FLAG_HEIGHT": 0},
    "dropping ids": {"columns.kinds.is_id": lambda _: False},
    "rows that recur by chance": {"grouping.recurring._occurrences_by_chance": lambda *_: None},
    "folds for a rare class": {"data.dataset.RARE_SHARE": 0},
    "the penalty on biases": {"evaluation.log_loss._BIAS_PENALTY": 1e-6},
    "the scan of a plateau": {"evaluation.judge._WEAK_SHARE": inf},
    "distrust of a weak leader": {"evaluation.judge._INFORMATIVE_GAIN": -inf},
    "starts at a second scale": {"search.grid._MOST_OTHER_STARTS": 0},
    "a first stage on fewer rows": {"search.stages._FIRST_STAGE_ROWS": inf},
    "dropping a grid at its start": {"search.pattern_search._START_ERRORS": inf},
    "the least gain of a move": {"search.pattern_search._LEAST_GAIN": 0},
    "warm starts": {"search.pattern_search._KEPT_STARTS": 0},
    "the looser tolerance": {"selector.RANKING_TOL": 1e-4},
    "ranking in float32": {"data.dataset.FLOAT32_FEATURES": (0, 0)},
}


def work(run: Record, paths: dict[str, Path]) -> Record:
    return fit(run, paths[run["set"]], {"probability": True}, WITHOUT[run["without"]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--rows", type=int, default=2000, help="for training, at most")
    parser.add_argument("--without", nargs="+", choices=WITHOUT, default=list(WITHOUT)[1:])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default="bench/results/heuristics.jsonl")
    arguments = parser.parse_args()
    arrays = table_paths(arguments.data, "paper", "tabular")
    frames = {f"{name} (frame)": path for name, path in frame_paths(arguments.data).items()}
    seeds, variants = range(arguments.splits), ["nothing", *arguments.without]
    splits = [
        *product(table_names(arrays, 50), zip(seeds, cycle(ARRAY_FORMS))),
        *product(frames, zip(seeds, cycle(["as given"]))),
    ]
    # The variants take turns, so that a drift in the machine's speed meets them alike.
    runs = [
        {"set": name, "seed": seed, "form": form, "rows": arguments.rows, "without": without}
        for (name, (seed, form)), without in product(splits, variants)
    ]
    records, table = Records(arguments.out), []
    done = records.complete(runs, partial(work, paths=arrays | frames), "rules", arguments.jobs)
    for at, without in list(enumerate(variants))[1:]:
        both = done[at :: len(variants)], done[:: len(variants)]
        errors, log_losses = differences(*both, "error"), 100 * (ratios(*both, "log loss") - 1)
        cells = [measure.mean_and_error(errors, "+.2f"), f"{errors.max():+.1f}"]
        cells += [measure.mean_and_error(log_losses, "+.1f")]
        table.append([without, *cells, f"{geometric_mean(ratios(*both, 'seconds')):.2f}"])
    header = ["Without", "Test error, points", "Worst table", "Log loss, %", "Time"]
    print(measure.markdown_table(header, table))


if __name__ == "__main__":
    main()
