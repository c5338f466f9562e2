"""The paper's Figure 2, choosing among 2,000 Gaussians: python -m bench.paper.taichi

The points are generated, unless --data names a folder with taichi.npz. That file also has the
authors' published ratios to compare with.
"""

import argparse
import math
import warnings
from functools import partial

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.svm import SVC

import vcfast
from bench import measure
from bench.data import fingerprint
from bench.paper.command import parse, publish
from bench.paper.taichi_data import Taichi
from bench.paper.taichi_figure import draw
from bench.records import Record, Records

GAMMAS = np.linspace(1e-5, 200, 2000)
PAPERS_GAMMA, PAPERS_RATIO = 19.21, 541.99
COMPARED_FROM_GAMMA = 15  # below it the authors' 10,000 steps had not converged
PART_SIZE = 100  # SVCs in a record, spread evenly over the candidates
CHOOSERS = {
    "Exact, guided": {"search": "guided"},
    "Exact": {"search": "grid"},
    "SoftmaxAdam, 300 steps": {"search": "grid", "solver": vcfast.SoftmaxAdam()},
}

Samples = tuple[np.ndarray, np.ndarray]


def choose(run: Record, samples: Samples, gammas: np.ndarray, device: torch.device) -> Record:
    selector = vcfast.KernelSelector(
        [vcfast.Gaussian(gamma) for gamma in gammas],
        [math.inf],
        criterion="radius_margin",
        refit=False,
        device=device,
        **CHOOSERS[run["chooser"]],
    )
    seconds = measure.seconds(lambda: selector.fit(*samples), device)
    return {
        "seconds": seconds,
        "gamma": selector.best_params_["kernel"].gamma,
        "ratio": -selector.best_score_,
        "tried": np.count_nonzero(selector.results_["n_rows"]).item(),
        "criteria": selector.results_["criterion"].tolist(),
    }


def fit_and_test(run: Record, samples: Samples, gammas: np.ndarray, test: Taichi) -> Record:
    """One part of the SVCs, on as many cores as vcfast has."""
    models = [SVC(gamma=gamma) for gamma in gammas[run["part"] :: run["of"]]]
    spread = Parallel(torch.get_num_threads(), prefer="threads")
    fits = [delayed(model.fit)(*samples) for model in models]
    seconds = measure.seconds(lambda: spread(fits), torch.device("cpu"))
    return {"seconds": seconds, "errors": [test.error(model) for model in models]}


def choices_table(choices: list[Record], gammas: np.ndarray, errors: np.ndarray) -> str:
    def row(name: str, gamma: float, ratio: float, tried: int, time: str) -> list[object]:
        error = errors[abs(gammas - gamma).argmin()]
        return [name, f"{gamma:.4g}", f"{ratio:.2f}", f"{error:.3f}", tried, time]

    rows = [row("The paper", PAPERS_GAMMA, PAPERS_RATIO, len(GAMMAS), "")]
    rows += [
        row(c["chooser"], c["gamma"], c["ratio"], c["tried"], measure.format_seconds(c["seconds"]))
        for c in choices
    ]
    header = ["Chooser", "γ", "4R²/D²", "Our SVC's test error, %", "Candidates tried", "Time"]
    return measure.markdown_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stride", type=int, default=1, help="takes every so many candidates")
    arguments = parse(parser, {"stride": 96}, needs_data=False)
    warnings.filterwarnings("ignore", "the best gamma")  # the table shows it

    gammas, test = GAMMAS[:: arguments.stride], Taichi.of(100)
    path = arguments.data and arguments.data / "taichi.npz"
    authors = np.load(path) if path and path.exists() else None
    samples = (authors["X"], authors["y"] > 0) if authors else Taichi.of(5).samples()
    shared = {
        "data": authors and fingerprint(path),
        "hardware": measure.hardware(arguments.device),
        "stride": arguments.stride,
    }
    records = Records(arguments.out / "taichi.jsonl")

    for name in CHOOSERS:  # loads modules and kernels, which no timing should include
        choose({"chooser": name}, samples, np.array([PAPERS_GAMMA]), arguments.device)
    runs = [{**shared, "chooser": name} for name in CHOOSERS]
    work = partial(choose, samples=samples, gammas=gammas, device=arguments.device)
    choices = records.complete(runs, work, "Choosers")
    count = -(-len(gammas) // PART_SIZE)
    runs = [{**shared, "part": part, "of": count} for part in range(count)]
    work = partial(fit_and_test, samples=samples, gammas=gammas, test=test)
    parts = records.complete(runs, work, "SVCs")
    errors = np.empty(len(gammas))
    for part in parts:
        errors[part["part"] :: count] = part["errors"]

    sweeps = {c["chooser"]: c for c in choices if CHOOSERS[c["chooser"]]["search"] == "grid"}
    criteria = {name: np.array(sweep["criteria"]) for name, sweep in sweeps.items()}
    fit_seconds = sum(part["seconds"] for part in parts) / len(gammas)
    findings = [
        f"The least test error is {errors.min():.3f}%, at γ = {gammas[errors.argmin()]:.4g}.",
        f"Fitting 100 of the SVCs takes {measure.format_seconds(100 * fit_seconds)}.",
    ]
    if authors:
        criteria["Published"] = authors["published_ratio"][authors["gamma"].argsort()][
            :: arguments.stride
        ]
        deviations = abs(criteria["Exact"] / criteria["Published"] - 1)
        findings.append(
            f"From γ = {COMPARED_FROM_GAMMA} up, the exact ratio is within "
            f"{deviations[gammas >= COMPARED_FROM_GAMMA].max():.3%} of the published one."
        )
    chosen = sweeps["Exact"]["gamma"]
    draw(arguments.out / "taichi.png", gammas, criteria, errors, samples, test, chosen)
    table = choices_table(choices, gammas, errors)
    publish(arguments, "taichi", table, "\n".join(findings), "![Figure 2](taichi.png)")


if __name__ == "__main__":
    main()
