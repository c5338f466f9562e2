"""The one test by which the estimators tell a gain from chance."""

import math

import numpy as np

# Chance exceeds this many standard errors once in 20 times.
LIKELY = 1.64
# Chance exceeds this many standard errors once in 160 times.
CLEAR = 2.5


def is_significant(gains: np.ndarray, standard_errors: float = CLEAR) -> bool:
    """Returns whether independent paired differences add up to more than chance would give."""
    return bool(gains.sum() > standard_errors * math.sqrt(np.square(gains).sum()))
