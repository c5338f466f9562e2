"""Draws how the families compare, how gamma and C matter, which columns do, and the calibration."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .model.families import family_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANEL_INCHES = 5.8, 4.4
# A panel has room for this many bars...
_MOST_COLUMNS = 12
# ...with names of this length.
_MOST_LETTERS = 24
# The colours span at least this share of the best score, since smaller differences are noise.
_LEAST_RANGE = 0.03


class Search(NamedTuple):
    results: dict[str, Any]
    column: str
    """The column of the results that is drawn."""
    label: str
    n_finalists: int
    """How many candidates were scored on the rows of the last stage."""
    deficits: dict[str, tuple[float, int]]
    """Each grid's distance behind the chosen one, which is the first, and the rows it was on."""


def plot_selection(
    search: Search,
    importances: dict[str, float],
    reliability: np.ndarray | None,
) -> "Axes":
    """Leaves out the panels that have nothing to show, and returns that of the choice."""
    from matplotlib import pyplot  # optional

    panels: list[Any] = [(draw_choice, search)]
    if len(search.deficits) > 1:
        panels.append((_draw_families, search))
    if importances:
        panels.append((_draw_importances, importances))
    if reliability is not None:
        panels.append((_draw_calibration, reliability))
    across, down = min(len(panels), 2), (len(panels) + 1) // 2
    figure = pyplot.figure(figsize=np.multiply(_PANEL_INCHES, (across, down)), layout="constrained")
    axes = [figure.add_subplot(down, across, at + 1) for at in range(len(panels))]
    for ax, (draw, shown) in zip(axes, panels, strict=True):
        draw(ax, shown)
    return axes[0]


def _draw_families(ax: "Axes", search: Search) -> None:
    """Each grid is compared with the chosen one on the last rows that both were scored on."""
    chosen, *others = search.deficits.items()
    others.sort(key=lambda item: (item[1][1], -item[1][0]))
    names, results = zip(*others, chosen, strict=True)
    deficits, rows = zip(*results, strict=True)
    ax.axvline(0, color="0.7")
    ax.plot(deficits[:-1], range(len(others)), "o")
    _mark_choice(ax, 0, len(others))
    ax.set_yticks(range(len(names)), names)
    ax.secondary_yaxis("right").set_yticks(range(len(names)), [f"{n:,} rows" for n in rows])
    ax.grid(axis="y", color="0.9")
    ax.locator_params(axis="x", nbins=5)
    ax.set(title="Families and column maps", xlabel=f"{search.label}: worse than the choice by")
    ax.margins(0.1)


def _mark_choice(ax: "Axes", x: float, y: float) -> None:
    ax.scatter(x, y, 200, "red", marker="*", edgecolors="white", label="choice", zorder=3)


def _draw_importances(ax: "Axes", importances: dict[str, float]) -> None:
    names = sorted(importances, key=importances.__getitem__)[-_MOST_COLUMNS:]
    labels = [name[: _MOST_LETTERS - 1] + "…" if name[_MOST_LETTERS:] else name for name in names]
    labels = [label.replace("$", r"\$") for label in labels]  # or they would be formulas
    ax.barh(range(len(names)), [importances[name] for name in names], tick_label=labels)
    some = (
        f": the first {len(names)} of {len(importances)}" if len(names) < len(importances) else ""
    )
    ax.set(title=f"Columns that matter{some}", xlabel="mean absolute Shapley value")


def _draw_calibration(ax: "Axes", reliability: np.ndarray) -> None:
    ends = reliability.min(), reliability.max()
    ax.plot(ends, ends, color="0.7", label="calibrated")
    ax.plot(*reliability, "o-", label="held-out rows")
    ax.set(title="Probabilities", xlabel="predicted probability", ylabel="share that came true")
    ax.legend(frameon=False)


def draw_choice(ax: "Axes", search: Search) -> "Axes":
    """Draws the score over gamma and C, for the family and the column map that were chosen.

    Only the last stage's scores are drawn, since those on fewer rows cannot be compared with them.
    """
    results, column, label, n_finalists, _ = search
    best = results["rank"].argmin()
    shown = results["scales"] == results["scales"][best]
    shown &= [
        family_of(each) == family_of(results["param_kernel"][best])
        for each in results["param_kernel"]
    ]
    kernel, gammas, Cs = results["param_kernel"][best], results["param_gamma"], results["param_C"]
    values = results[column]
    scored = shown & np.isfinite(values)
    final = scored & (results["rank"] <= n_finalists)
    C_values = np.unique(Cs[shown])
    C_positions, C_labels = np.searchsorted(C_values, Cs), [f"{C:.4g}" for C in C_values]

    if len(C_values) == 1 and hasattr(kernel, "gamma"):
        x, y = gammas, values
        ax.plot(x[final], y[final], ".-")
        ax.set(xscale="log", xlabel="γ", ylabel=label)
    elif len(np.unique(gammas[shown])) == 1:
        x, y = C_positions, values
        ax.plot(x[final], y[final], ".-")
        ax.set_xticks(range(len(C_values)), C_labels, rotation=45)
        ax.set(xlabel="C", ylabel=label)
    else:
        x, y = gammas, C_positions
        # The worst candidates must not use up the colours, and near ties must look alike.
        sign = -1 if column == "score" else 1
        least, usual = np.quantile(sign * values[final], (0, 0.6))
        low, high = sorted(sign * np.array([least, max(usual, least + _LEAST_RANGE * abs(least))]))
        colours: dict[str, Any] = {
            "vmin": low,
            "vmax": high,
            "cmap": "viridis_r" if sign > 0 else "viridis",
        }
        squares = ax.scatter(x[final], y[final], 300, values[final], marker="s", **colours)
        if (early := scored & ~final).any():
            ax.scatter(x[early], y[early], 40, "grey", marker="x", label="left at an earlier stage")
        if (rest := shown & ~scored).any():
            ax.scatter(x[rest], y[rest], 8, "lightgrey", label="no score")
        ax.figure.colorbar(squares, ax=ax, label=label, extend="max" if sign > 0 else "min")
        ax.set_yticks(range(len(C_values)), C_labels)
        ax.set(xscale="log", xlabel="γ", ylabel="C", ymargin=0.1)
    _mark_choice(ax, x[best], y[best])
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, frameon=False)
    gamma = f", γ = {gammas[best]:.3g}" if hasattr(kernel, "gamma") else ""
    ax.set_title(
        f"{type(kernel).__name__}{gamma}, C = {Cs[best]:.4g}, on {results['n_rows'][best]:,} rows"
    )
    return ax
