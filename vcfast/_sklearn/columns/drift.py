"""Notices the columns in which a batch of new rows no longer looks like the training rows."""

import math

import numpy as np

from ..data.cells import MISSING
from .column_map import ColumnMap
from .encoders import CategoryEncoder, DateEncoder, Encoder

# Fewer rows than this prove nothing, and are not checked.
LEAST_ROWS = 16
# So many evenly spaced rows stand for a batch, so that the check's time does not grow with it.
_PROBED_ROWS = 256
# A column without one known value is reported if chance would give that less often than this.
_CHANCE = 1e-6
# A value is of another size if it is this many times the usual one, or as many times smaller...
_SIZE_FACTOR = 30
# ...and more extreme than all but this share of the training values.
_TAIL_SHARE = 0.05
# A column is reported if this share of its values is too large, or too small.
_ODD_SHARE = 0.75
# New dates are often later than the fit's, so they may lie so many seconds outside them: 20 years.
_DATE_ALLOWANCE = 20 * 365 * 86_400

_BLANK = "has only missing values or new levels, unlike in the fit"
_OTHER_UNIT = "has values far from those of the fit, as if in another unit"


class DriftCheck:
    def __init__(self, columns: ColumnMap, sample: np.ndarray, support: np.ndarray) -> None:
        """Takes the encoded columns of a sample of the training rows, and of the support vectors,
        which include the rare classes."""
        count, self.n_sampled = len(columns.scales), len(sample)
        values, support = sample[:, :count].astype(float), support[:, :count]
        self.blank_codes = np.full((2, count), np.nan)
        is_quantity, is_date = np.ones(count, bool), np.zeros(count, bool)
        for index, encoder in enumerate(columns.encodings or ()):
            values[:, index] = _known_values(encoder, columns._unfilled(sample, index))
            is_quantity[index] = not isinstance(encoder, CategoryEncoder | DateEncoder)
            is_date[index] = isinstance(encoder, DateEncoder)
            if isinstance(encoder, CategoryEncoder):
                self.blank_codes[:, index] = encoder.unknown_code, encoder.code_of(MISSING)
        self.n_known = (~np.isnan(values)).sum(0)

        # Zeros say nothing of a unit. They are sorted to the end, with the missing values.
        sizes = np.sort(np.where(values == 0, np.nan, abs(values)), 0)
        n_sizes = (sizes > 0).sum(0)
        positions = np.outer([_TAIL_SHARE, 0.5, 1 - _TAIL_SHARE], n_sizes).astype(int)
        small, usual, large = np.take_along_axis(sizes, positions, 0)
        is_checked = is_quantity & (n_sizes >= LEAST_ROWS)
        self.least_size = np.where(is_checked, np.minimum(small, usual / _SIZE_FACTOR), 0)
        self.most_size = np.where(is_checked, np.maximum(large, usual * _SIZE_FACTOR), np.inf)

        # A unit may also differ by a shift, as degrees do. So values must stay near the range.
        least, most = (
            extreme.reduce([extreme.reduce(rows, 0) for rows in (values, support) if len(rows)])
            for extreme in (np.fmin, np.fmax)
        )
        allowance = np.where(is_checked & (most > least), most - least, np.inf)
        allowance[is_date] = np.maximum(most - least, _DATE_ALLOWANCE)[is_date]
        self.least, self.most = least - allowance, most + allowance

    def faults(self, values: np.ndarray) -> dict[int, str]:
        """Takes a number or a code for each cell, and returns what is wrong, by column."""
        probed = values[:: math.ceil(len(values) / _PROBED_ROWS)].astype(float)
        sizes = abs(probed)
        is_large = (sizes > self.most_size) | (probed > self.most)
        is_small = (sizes < self.least_size) | (probed < self.least)
        is_counted = sizes > 0
        n_odd = ((is_large | is_small) & is_counted).sum(0)
        is_other_unit = n_odd >= _ODD_SHARE * np.maximum(is_counted.sum(0), LEAST_ROWS)
        found = dict.fromkeys(np.flatnonzero(is_other_unit).tolist(), _OTHER_UNIT)

        # If the sample and the batch were alike, each known value could be in either. This is the
        # chance that all would then fall into the sample.
        log_chances = self.n_known * math.log(self.n_sampled / (self.n_sampled + len(values)))
        is_suspect = self._is_blank(values[:1], slice(None))[0] & (log_chances < math.log(_CHANCE))
        if len(suspects := np.flatnonzero(is_suspect)):
            is_blank = self._is_blank(values[:, suspects], suspects).all(0)
            found |= dict.fromkeys(suspects[is_blank].tolist(), _BLANK)
        return found

    def _is_blank(self, values: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        unknown, missing = self.blank_codes[:, columns]
        return np.isnan(values) | (values == unknown) | (values == missing)


def _known_values(encoder: Encoder, values: np.ndarray) -> np.ndarray:
    """Returns a sample's values, with NaN for the levels that a new row might not find known."""
    if not isinstance(encoder, CategoryEncoder):
        return values
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    does_recur = (values < encoder.n_frequent) | (counts[positions] > 1)
    is_known = does_recur & (values < len(encoder.levels)) & (values != encoder.code_of(MISSING))
    return np.where(is_known, values, np.nan)
