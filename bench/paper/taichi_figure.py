"""The panels of the paper's Figure 2."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.svm import SVC

import vcfast
from bench.paper.taichi_data import Taichi


def draw(
    path: Path,
    gammas: np.ndarray,
    criteria: dict[str, np.ndarray],
    errors: np.ndarray,
    samples: tuple[np.ndarray, np.ndarray],
    test: Taichi,
    chosen: float,
) -> None:
    figure = Figure(figsize=(10, 8), layout="constrained")
    sweep, boundary, ball, hulls = figure.subplots(2, 2).flat
    _draw_sweep(sweep, gammas, criteria, errors, chosen)
    _draw_boundary(boundary, samples, test, chosen)
    _draw_convergence(ball, hulls, samples, chosen)
    figure.savefig(path, dpi=90)


def _draw_sweep(
    axes: Axes,
    gammas: np.ndarray,
    criteria: dict[str, np.ndarray],
    errors: np.ndarray,
    chosen: float,
) -> None:
    for (name, values), style in zip(criteria.items(), ("-", "-", "--"), strict=False):
        axes.plot(gammas, values, style, label=name)
    axes.axvline(chosen, color="grey", linewidth=0.8)
    axes.set(xlabel="γ", ylabel="4R²/D²", title="The criterion and SVC's test error")
    axes.set_ylim(0, 2 * np.median(criteria["Exact"]))  # wide kernels reach infinity
    beside = axes.twinx()
    beside.plot(gammas, errors, ":", color="black", label="Test error")
    beside.set(ylabel="Test error, %", ylim=(0, 5))
    handles = [*axes.get_legend_handles_labels()[0], *beside.lines]
    beside.legend(handles=handles, loc="upper center")


def _draw_boundary(
    axes: Axes, samples: tuple[np.ndarray, np.ndarray], test: Taichi, gamma: float
) -> None:
    x, y = samples
    scores = np.ma.array(test.scores(SVC(gamma=gamma).fit(x, y)), mask=~test.inside)
    axes.contourf(test.axis, test.axis, scores.T, [-np.inf, 0, np.inf], colors=["0.9", "0.65"])
    axes.scatter(*x.T, 6, np.where(y, "black", "white"), edgecolors="black", linewidths=0.3)
    axes.set(aspect="equal", title=f"SVC's boundary at γ = {gamma:.2f}")


def _draw_convergence(
    ball: Axes, hulls: Axes, samples: tuple[np.ndarray, np.ndarray], gamma: float
) -> None:
    solvers = {
        "Exact": vcfast.Exact(history=True),
        "SoftmaxAdam(10_000)": vcfast.SoftmaxAdam(10_000, history=True),
    }
    solve = partial(vcfast.radius_margin, *samples, kernel=vcfast.Gaussian(gamma))
    optimum = solve(solver=vcfast.Exact(1e-9))
    radius_sq, distance_sq = optimum.ball.radius_sq, optimum.hulls.distance_sq
    for name, solver in solvers.items():
        found = solve(solver=solver)
        ball.plot(abs(found.ball.history / radius_sq - 1), label=name)
        hulls.plot(abs(found.hulls.history / distance_sq - 1), label=name)
    ball.set_title(f"The ball: R² = {radius_sq:.5f}")
    hulls.set_title(f"The hulls: D² = {distance_sq:.6f}")
    for axes in ball, hulls:
        axes.axvline(300, color="grey", linewidth=0.8, label="300 steps")
        axes.set(xscale="symlog", xlim=0, xlabel="Step")
        axes.set(yscale="log", ylabel="Relative distance from the optimum")
        axes.legend(loc="lower left")
