"""Table 4, with the paper's figures in parentheses, and the gains that it shows."""

from pathlib import Path

import numpy as np

from bench.measure import markdown_table, mean_and_error
from bench.paper.command import reported

METHODS = {
    "plain": "Plain",
    "unit": "Unit length only",
    "deeplda": "DeepLDA",
    "vc": "Paper's loss",
    "exact": "Exact loss",
}
GAINS = [("unit", "plain"), ("vc", "plain"), ("vc", "unit"), ("exact", "unit")]

Cell = tuple[str, str, int]  # set, network, images a class
Accuracies = dict[int, float]  # by seed


def _accuracy_table(
    ours: dict[Cell, dict[str, Accuracies]], paper: dict[tuple[Cell, str], float]
) -> str:
    def entry(cell: Cell, method: str) -> str:
        accuracies = list(ours[cell][method].values())
        text = mean_and_error(accuracies, ".1f") if accuracies else "not run"
        return f"{text} ({paper[cell, method]:.1f})" if (cell, method) in paper else text

    rows = [
        [*cell, max(map(len, ours[cell].values())), *(entry(cell, method) for method in METHODS)]
        for cell in ours
    ]
    return markdown_table(["Set", "Network", "A class", "Seeds", *METHODS.values()], rows)


def _gain_table(
    ours: dict[Cell, dict[str, Accuracies]], paper: dict[tuple[Cell, str], float]
) -> str:
    rows = []
    for better, base in GAINS:
        gains = {
            cell: np.mean([found[better][seed] - found[base][seed] for seed in found[base]])
            for cell, found in ours.items()
            if found[better] and found[base]
        }
        if gains:
            known = [c for c in gains if (c, better) in paper and (c, base) in paper]
            claimed = [paper[cell, better] - paper[cell, base] for cell in known]
            rows.append(
                [
                    f"{METHODS[better]} over {METHODS[base].lower()}",
                    mean_and_error(list(gains.values()), "+.1f"),
                    f"{sum(gain > 0 for gain in gains.values())} of {len(gains)}",
                    mean_and_error(claimed, "+.1f") if claimed else "",
                ]
            )
    return markdown_table(["Gain", "Points", "Rows that gain", "The paper, on these rows"], rows)


def tables(ours: dict[Cell, dict[str, Accuracies]], folder: Path) -> list[str]:
    paper = {
        ((row["data"], row["network"], int(column)), row["method"]): float(row[column])
        for row in reported(folder, "boosting")
        for column in filter(str.isdigit, row)
    }
    return [
        "Test accuracy in percent, with its standard error over seeds. Figures in parentheses "
        "are the paper's.",
        _accuracy_table(ours, paper),
        "Gains, with their standard error over the rows above.",
        _gain_table(ours, paper),
    ]
