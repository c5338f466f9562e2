"""The selector against another checkout's: python -m bench.checkouts --data FOLDER --other PATH

The other checkout's extension must be built in place. The two take turns, in a process each.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import geometric_mean

from joblib.externals.loky import ProcessPoolExecutor

from bench import measure
from bench.data import table_names, table_paths
from bench.records import Record, Records
from bench.selector_fit import fit, paired, use_checkout

# This checkout's scoring, and the other's. Releases differ in what None stands for.
SCORINGS = {
    "bare": (None, None),
    "accuracy": ("accuracy", "accuracy"),
    "log loss": (None, "neg_log_loss"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--other", type=Path, required=True)
    parser.add_argument("--kernels", nargs="+", default=["auto", "rbf"])
    parser.add_argument("--scorings", nargs="+", choices=SCORINGS, default=list(SCORINGS))
    parser.add_argument("--forms", nargs="+", default=["as given", "in random units"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 15))
    parser.add_argument("--least-rows", type=int, default=50, help="in a table")
    parser.add_argument("--rows", type=int, default=1500, help="for training, at most")
    parser.add_argument("--out", type=Path, default="bench/results/checkouts.jsonl")
    arguments = parser.parse_args()
    paths, records = table_paths(arguments.data, "paper", "tabular"), Records(arguments.out)
    workers = [
        ProcessPoolExecutor(1, initializer=use_checkout, initargs=(path.resolve(),))
        for path in (Path(__file__).parents[1], arguments.other)
    ]

    def work(run: Record) -> Record:
        options = {"kernels": run["kernels"], "scoring": SCORINGS[run["scoring"]][run["side"]]}
        return workers[run["side"]].submit(fit, run, paths[run["set"]], options).result()

    table, sets = [], table_names(paths, arguments.least_rows)
    for kernels, scoring, form in product(arguments.kernels, arguments.scorings, arguments.forms):
        shared = {"kernels": kernels, "scoring": scoring, "form": form, "rows": arguments.rows}
        runs = [
            shared | {"set": name, "seed": seed, "side": side}
            for name, seed, side in product(sets, arguments.seeds, range(2))
        ]
        done = records.complete(runs, work, f"{kernels}, {scoring}, {form}")
        errors, times = paired(done[::2], done[1::2])
        cells = measure.mean_and_error(errors, "+.2f"), f"{geometric_mean(times):.2f}"
        table.append([kernels, scoring, form, *cells])
    header = ["`kernels`", "Chosen by", "Columns", "Error minus theirs, points", "Time over theirs"]
    print(measure.markdown_table(header, table))


if __name__ == "__main__":
    main()
