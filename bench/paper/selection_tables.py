"""Tables 2 and 3, with the paper's figures in parentheses."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean, geometric_mean

from bench.measure import format_ratio, format_seconds, markdown_table, mean_and_error
from bench.paper.command import reported
from bench.records import Record

CROSS_VALIDATION, PAPERS_SOLVER = "Cross-validation", "Paper's solver"

Outcomes = dict[str, dict[str, list[Record]]]
"""By set and by chooser, one for each split. One without a "rank" found no finite criterion."""


def _papers_outcomes(folder: Path) -> Outcomes:
    columns = {
        CROSS_VALIDATION: ("cv_mean_rank", "cv_ms"),
        PAPERS_SOLVER: ("paper_rank", "paper_ms"),
    }
    return {
        row["set"]: {
            chooser: [{"rank": float(row[rank]), "seconds": float(row[milliseconds]) / 1000}]
            for chooser, (rank, milliseconds) in columns.items()
        }
        for row in reported(folder, "selection")
    }


def _mean(field: str, splits: list[Record]) -> float:
    return fmean(split[field] for split in splits)


def _rank_and_error(splits: list[Record]) -> str:
    ranked = [split for split in splits if "rank" in split]
    if not ranked:
        return "infinite"
    text = f"{_mean('rank', ranked):.1f}"
    if "error" in ranked[0]:
        text += f", {_mean('error', ranked):.1f}%"
    if len(ranked) < len(splits):
        text += f"; infinite in {len(splits) - len(ranked)} of {len(splits)}"
    return text


def _time(splits: list[Record]) -> str:
    return format_seconds(_mean("seconds", splits))


def _by_set(ours: Outcomes, papers: Outcomes, describe: Callable[[list[Record]], str]) -> str:
    def entry(name: str, chooser: str) -> str:
        text, theirs = describe(ours[name][chooser]), papers.get(name, {}).get(chooser)
        return f"{text} ({describe(theirs)})" if theirs else text

    rows = [
        [name, found[CROSS_VALIDATION][0]["rows"], *(entry(name, chooser) for chooser in found)]
        for name, found in ours.items()
    ]
    return markdown_table(["Set", "Rows", *next(iter(ours.values()))], rows)


def _beside_baseline(outcomes: Outcomes, chooser: str) -> list[tuple[list[Record], list[Record]]]:
    """For each set, the splits where the chooser has a rank, and cross-validation on those."""
    sets = []
    for found in outcomes.values():
        ranked = [at for at, split in enumerate(found.get(chooser, [])) if "rank" in split]
        if ranked:
            sets.append(tuple([found[c][at] for at in ranked] for c in (chooser, CROSS_VALIDATION)))
    return sets


def _rank_and_speed_up(sets: list[tuple[list[Record], list[Record]]]) -> tuple[str, str]:
    rank = fmean(_mean("rank", splits) for splits, _ in sets)
    speed_up = geometric_mean(_mean("seconds", b) / _mean("seconds", a) for a, b in sets)
    return f"{rank:.2f}", format_ratio(speed_up)


def _summary(ours: Outcomes, papers: Outcomes) -> str:
    rows = []
    for chooser in next(iter(ours.values())):
        if sets := _beside_baseline(ours, chooser):
            figures = _rank_and_speed_up(sets)
            if theirs := _beside_baseline(papers, chooser):
                pairs = zip(figures, _rank_and_speed_up(theirs), strict=True)
                figures = [f"{our} ({their})" for our, their in pairs]
            excess = [_mean("error", a) - _mean("error", b) for a, b in sets]
            rows.append([chooser, len(sets), *figures, mean_and_error(excess, "+.1f")])
    header = ["Chooser", "Sets", "Mean rank", "Speed-up", "Test error minus cross-validation's"]
    return markdown_table(header, rows)


def tables(ours: Outcomes, folder: Path) -> list[str]:
    papers = {name: found for name, found in _papers_outcomes(folder).items() if name in ours}
    return [
        "Means over sets. Figures in parentheses are the paper's.",
        _summary(ours, papers),
        "Rank and test error. Infinite means that equal training rows have opposite labels.",
        _by_set(ours, papers, _rank_and_error),
        "Time for a candidate.",
        _by_set(ours, papers, _time),
    ]
