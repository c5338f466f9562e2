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


class Search(NamedTuple):
    results: dict[str, Any]
    column: str
    """The column of the results that is drawn."""
    label: str


def plot_selection(
    search: Search,
    first_losses: dict[str, float],
    importances: dict[str, float],
    reliability: np.ndarray | None,
) -> "Axes":
    """Leaves out the panels that have nothing to show, and returns that of the choice."""
    from matplotlib import pyplot  # optional

    panels: list[Any] = [(draw_choice, search)]
    if len(first_losses) > 1:
        panels.append((_draw_families, first_losses))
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


def _draw_families(ax: "Axes", losses: dict[str, float]) -> None:
    names = sorted(losses, key=losses.__getitem__, reverse=True)
    ax.plot([losses[name] for name in names], names, "o")
    ax.grid(axis="y", color="0.9")
    ax.locator_params(axis="x", nbins=5)
    ax.set(title="Families and column maps", xlabel="criterion on the same rows (lower is better)")
    ax.margins(0.1)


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
    """Draws the score over gamma and C, for the family and the column map that were chosen."""
    results, column, label = search
    best = results["rank"].argmin()
    shown = results["scales"] == results["scales"][best]
    shown &= [
        family_of(each) == family_of(results["param_kernel"][best])
        for each in results["param_kernel"]
    ]
    kernel, gammas, Cs = results["param_kernel"][best], results["param_gamma"], results["param_C"]
    values = results[column]
    scored = shown & np.isfinite(values)
    final = scored & (results["n_rows"] == results["n_rows"][best])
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
        # The worst candidates would otherwise use up the whole range of colours.
        low, high = np.quantile(values[scored], (0.4, 1) if column == "score" else (0, 0.6))
        colours: dict[str, Any] = {"vmin": low, "vmax": high, "marker": "s"}
        squares = ax.scatter(x[final], y[final], 300, values[final], **colours)
        if (early := scored & ~final).any():
            ax.scatter(x[early], y[early], 60, values[early], label="on fewer rows", **colours)
        if (rest := shown & ~scored).any():
            ax.scatter(x[rest], y[rest], 8, "lightgrey", label="no score")
        ax.figure.colorbar(
            squares, ax=ax, label=label, extend="min" if column == "score" else "max"
        )
        ax.set_yticks(range(len(C_values)), C_labels)
        ax.set(xscale="log", xlabel="γ", ylabel="C", ymargin=0.1)
    ax.scatter(
        x[best], y[best], 200, "red", marker="*", edgecolors="white", label="choice", zorder=3
    )
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, frameon=False)
    gamma = f", γ = {gammas[best]:.3g}" if hasattr(kernel, "gamma") else ""
    ax.set_title(f"{type(kernel).__name__}{gamma}, C = {Cs[best]:.4g}")
    return ax
