"""Draws a search: a panel for each family and column map, and one for the columns' scales."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._model.families import family_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS_ACROSS, _PANEL_INCHES = 3, (5.6, 4.6)
_MOST_NAMED_COLUMNS = 30


def plot_search(
    results: dict[str, Any], column: str, label: str, scales: dict[str, float], ax: "Axes | None"
) -> "Axes":
    """Returns the panel of the choice, which is all that a given `ax` gets."""
    from matplotlib import pyplot  # optional

    panel_of = list(zip(map(family_of, results["param_kernel"]), results["scales"], strict=True))
    panels = list(dict.fromkeys(panel_of[at] for at in results["rank"].argsort(kind="stable")))
    if ax is None:
        count = len(panels) + bool(scales)
        across, down = min(count, _PANELS_ACROSS), -(-count // _PANELS_ACROSS)
        size = None if count == 1 else np.multiply(_PANEL_INCHES, (across, down))
        figure = pyplot.figure(figsize=size, layout="constrained")
        axes = [figure.add_subplot(down, across, at + 1) for at in range(count)]
    else:
        axes, panels = [ax], panels[:1]
    for own, panel in zip(axes, panels, strict=False):
        shown = np.array([each == panel for each in panel_of])
        _draw_grid(own, results, shown, column, label)
        if len(set(panel_of)) > 1:  # some may have been dropped early
            scaled = "" if panel[1] == "none" else f", scales: {panel[1]}"
            own.set_title(f"{own.get_title()}\n{results['n_rows'][shown].max():,} rows{scaled}")
    if len(axes) > len(panels):
        _draw_scales(axes[-1], scales)
    return axes[0]


def _draw_scales(ax: "Axes", scales: dict[str, float]) -> None:
    ax.bar(range(len(scales)), list(scales.values()), log=True)
    ax.set(xlabel="column", title="feature_scales_")
    if len(scales) <= _MOST_NAMED_COLUMNS:
        ax.set_xticks(range(len(scales)), list(scales), rotation=90)


def _draw_grid(
    ax: "Axes", results: dict[str, Any], shown: np.ndarray, column: str, label: str
) -> None:
    best = np.flatnonzero(shown)[results["rank"][shown].argmin()]
    kernel, gammas, Cs = results["param_kernel"][best], results["param_gamma"], results["param_C"]
    values = results[column]
    scored = shown & np.isfinite(values)
    if not scored.any():
        ax.set_title(f"{type(kernel).__name__}, no score")
        return
    final = scored & (results["n_rows"] == results["n_rows"][best])
    C_values = np.unique(Cs[shown])
    C_places, C_labels = np.searchsorted(C_values, Cs), [f"{C:.4g}" for C in C_values]

    if len(C_values) == 1 and hasattr(kernel, "gamma"):
        x, y = gammas, values
        ax.plot(x[final], y[final], ".-")
        ax.set(xscale="log", xlabel="γ", ylabel=label)
    elif len(np.unique(gammas[shown])) == 1:
        x, y = C_places, values
        ax.plot(x[final], y[final], ".-")
        ax.set_xticks(range(len(C_values)), C_labels, rotation=45)
        ax.set(xlabel="C", ylabel=label)
    else:
        x, y = gammas, C_places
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
    face, name = ("red", "choice") if results["rank"][best] == 1 else ("grey", "its best")
    ax.scatter(x[best], y[best], 200, face, marker="*", edgecolors="white", label=name, zorder=3)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=3, frameon=False)
    gamma = f", γ = {gammas[best]:.3g}" if hasattr(kernel, "gamma") else ""
    ax.set_title(f"{type(kernel).__name__}{gamma}, C = {Cs[best]:.4g}")
