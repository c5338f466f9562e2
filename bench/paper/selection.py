"""The paper's Tables 2 and 3, choosing SVC's γ: python -m bench.paper.selection --data FOLDER

Every chooser scores all 25 candidates on all training rows. Cross-validation has as many
processes as vcfast has threads, and stays on the CPU whatever the device.
"""

import argparse
import math
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.svm import SVC

import vcfast
from bench import measure
from bench.data import Split, fingerprint, seeds_for, split_table, table_paths
from bench.paper.command import parse, publish
from bench.paper.selection_tables import CROSS_VALIDATION, PAPERS_SOLVER, Outcomes, tables
from bench.records import Record, Records
from bench.selection import FOLDS, GAMMAS

HARD_MARGIN = "Hard margin"
# Room for magic's distances and two kernel matrices, so that two cores have a candidate each.
EXACT = vcfast.Exact(memory=3 * 2**30)
SELECTORS = {
    PAPERS_SOLVER: {"Cs": [math.inf], "criterion": "radius_margin", "solver": vcfast.SoftmaxAdam()},
    HARD_MARGIN: {"Cs": [math.inf], "criterion": "radius_margin", "solver": EXACT},
    "Ridge 1": {"Cs": [1], "criterion": "radius_margin", "solver": EXACT},
    "Span": {"Cs": [1], "criterion": "span", "solver": EXACT, "max_support": None},
}
CHOOSERS = [CROSS_VALIDATION, *SELECTORS]
WARM_UP_ROWS = 600  # which reach the CUDA kernels for large problems
make_svc = partial(SVC, cache_size=1000)  # the default 200 MB would slow the baseline


def contradicts_itself(split: Split) -> bool:
    """Whether equal training rows have opposite labels."""
    return len(np.unique(np.c_[split.x, split.y], axis=0)) > len(np.unique(split.x, axis=0))


def choose_gamma(chooser: str, split: Split, seed: int, device: torch.device) -> float | None:
    """None if the hard margin is infinite."""
    if chooser == CROSS_VALIDATION:
        folds = StratifiedKFold(min(FOLDS, *np.bincount(split.y)), shuffle=True, random_state=seed)
        jobs = torch.get_num_threads()
        search = GridSearchCV(make_svc(), {"gamma": GAMMAS}, cv=folds, refit=False, n_jobs=jobs)
        return search.fit(split.x, split.y).best_params_["gamma"]
    kernels = [vcfast.Gaussian(gamma) for gamma in GAMMAS]
    selector = vcfast.KernelSelector(
        kernels, search="grid", refit=False, device=device, **SELECTORS[chooser]
    )
    try:
        selector.fit(split.x, split.y)
    except ValueError:
        if chooser == HARD_MARGIN and contradicts_itself(split):
            return None
        raise
    if selector.results_["n_rows"].min() < len(split.y):
        raise RuntimeError(f"{len(split.y)} rows are more than the solver's memory lets it score")
    return selector.best_params_["kernel"].gamma


def choose(run: Record, paths: dict[str, Path], device: torch.device) -> Record:
    split = split_table(paths[run["set"]], run["seed"])
    work = partial(choose_gamma, run["chooser"], split, run["seed"], device)
    gamma, seconds = measure.timed(work, device)
    return {"gamma": gamma, "seconds": seconds / len(GAMMAS)}


def errors_by_gamma(run: Record, paths: dict[str, Path]) -> Record:
    split = split_table(paths[run["set"]], run["seed"])
    spread = Parallel(torch.get_num_threads(), prefer="threads")
    models = spread(delayed(make_svc(gamma=gamma).fit)(split.x, split.y) for gamma in GAMMAS)
    scores = spread(delayed(model.score)(split.x_test, split.y_test) for model in models)
    return {"rows": len(split.y), "errors": [100 * (1 - score) for score in scores]}


def judge(choice: Record, errors: list[float]) -> Record:
    """Equal errors share a rank, and the next error has the next rank."""
    if choice["gamma"] is None:
        return choice
    error = errors[GAMMAS.index(choice["gamma"])]
    return {**choice, "error": error, "rank": sorted(set(errors)).index(error) + 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", help="by default all in the folder's paper/")
    parser.add_argument("--seeds", type=int, default=5, help="for sets of up to 1,000 rows")
    parser.add_argument("--max-rows", type=float, default=math.inf, help="leaves out larger sets")
    arguments = parse(parser, {"seeds": 1, "max_rows": 300})
    warnings.filterwarnings("ignore", "the best gamma|the data is noisy")  # the tables show both

    paths = table_paths(arguments.data, "paper")
    sizes = {name: len(np.load(paths[name])["y"]) for name in arguments.sets or paths}
    names = sorted((name for name in sizes if sizes[name] <= arguments.max_rows), key=sizes.get)
    files = {name: fingerprint(paths[name]) for name in names}
    splits = [
        {"set": name, "data": files[name], "seed": seed}
        for name in names
        for seed in seeds_for(paths[name], arguments.seeds)
    ]
    records = Records(arguments.out / "selection.jsonl")
    runs = [{**split, "chooser": None} for split in splits]
    tested = records.complete(runs, partial(errors_by_gamma, paths=paths), "Test errors")

    # Loads modules and kernels and starts workers, which no timing should include.
    x, y = make_moons(WARM_UP_ROWS, noise=0.1, random_state=0)
    warm_up = Split(np.float32(x), x[:0], y, y[:0])
    outcomes: Outcomes = {name: {chooser: [] for chooser in CHOOSERS} for name in names}
    work = partial(choose, paths=paths, device=arguments.device)
    timed_on = measure.hardware(arguments.device)
    for chooser in CHOOSERS:
        choose_gamma(chooser, warm_up, 0, arguments.device)
        runs = [{**split, "chooser": chooser, "hardware": timed_on} for split in splits]
        choices = records.complete(runs, work, chooser)
        for choice, test in zip(choices, tested, strict=True):
            outcomes[test["set"]][chooser].append({**test, **judge(choice, test["errors"])})

    publish(arguments, "selection", *tables(outcomes, arguments.data))


if __name__ == "__main__":
    main()
