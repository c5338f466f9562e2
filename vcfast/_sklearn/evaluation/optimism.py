"""How much a search flatters its winner on few rows, by the bootstrap of Tsamardinos, Greasidou and
Borboudakis (2018). Each resample chooses again, and the rows that it lacks score that choice."""

import numpy as np

from .held_out import HeldOut
from .judge import Judge

# From this many rows on, the winner's score is flattered by under half of its standard error.
FEW_ROWS = 100
# A resample seldom chooses any but this many of the best candidates.
_CONTENDERS = 12
# So many resamples give the optimism to about a point.
_RESAMPLES = 32


def optimism(judge: Judge, held_outs: list[HeldOut]) -> float:
    """Returns what to subtract from the score of the first of the candidates, which go by rank."""
    count, held_outs = len(judge.rows), held_outs[:_CONTENDERS]
    if len(held_outs) < 2 or (judge.scorer and not judge.scorer.named):
        return 0.0
    draws = judge.data.random().multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    criteria, scores = judge.on_resamples(held_outs, draws, draws == 0)
    gains = scores[0] - scores[criteria.argmin(0), np.arange(_RESAMPLES)]
    gains = gains[np.isfinite(gains)]  # a metric may be undefined on the few rows that are left
    return max(float(gains.mean()), 0.0) if len(gains) else 0.0
