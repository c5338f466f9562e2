"""Takes a table as it comes: with strings, dates, gaps and ids."""

from dataclasses import replace
from typing import Any

import numpy as np

from .. import thresholds
from ..data.cells import Cells, cells_of
from ..data.copies import hashes_of
from ..data.dataset import Dataset
from ..data.splitter import Splitter
from .column_map import ColumnMap
from .encodings import Encodings
from .kinds import column_of, is_id
from .level_means import Labels, level_means


class Table:
    """The user's training rows, read as far as that needs no labels."""

    def __init__(self, encodings: Encodings, cells: list[Cells]) -> None:
        self.encodings, self.values = encodings, encodings.values(cells)

    @classmethod
    def learned(cls, X: Any, drops_ids: bool) -> "Table | None":
        """Returns None if X is plain numbers, which need no encoding."""
        if isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and not np.isnan(X.sum()):
            return None
        if (table := cells_of(X)) is None:
            return None
        drops_ids = drops_ids and not all(map(is_id, table))

        def is_plain(cells: Cells) -> bool:
            is_complete = cells.holds.endswith("numbers") and not np.isnan(cells.values).any()
            return is_complete and not (drops_ids and is_id(cells))

        if all(map(is_plain, table)):
            return None
        return cls(Encodings(column_of(cells, drops_ids) for cells in table), table)

    @classmethod
    def under(cls, columns: ColumnMap, X: Any) -> "Table | None":
        if columns.encodings is None:
            # New training rows may have gaps where those of the map had none.
            found = cls.learned(X, drops_ids=False)
            if found is None or any(own.kind != "number" for own in found.encodings):
                return None
            columns._check_columns(len(found.encodings))
            return found
        pairs = zip(columns.encodings, table := columns._cells_of(X), strict=True)
        return cls(Encodings(own.extended(cells) for own, cells in pairs), table)

    def filled(self) -> np.ndarray:
        return self.encodings.filled(self.values)

    def encode(self, data: Dataset, splitter: Splitter, columns: ColumnMap | None) -> Dataset:
        """Learns the level means from a dataset of the `filled` rows. Returns it with their slots,
        under `columns`, or else under a map that keeps the numbers' units."""
        values = self.values[data.index]
        units = _spreads(data.rows.X[data.index], self.encodings)
        labels = Labels.of(data.codes, data.sample_weights, _turns(data, splitter))
        encodings, means = [], []
        for own, column, unit in zip(self.encodings, values.T, units, strict=True):
            tables, unit = {}, unit * thresholds.LEVEL_MEAN_SPREADS
            for name, (groups, count) in own.groupings(column).items():
                if found := level_means(groups, count, labels):
                    tables[name] = unit * found[0]
                    means.append(np.zeros((len(self.values), found[1].shape[1])))
                    means[-1][data.index] = unit * found[1]
            encodings.append(own.with_means(tables))
        fitted = Encodings(encodings)
        if columns is None:
            columns = ColumnMap(_scales_as_given(units, fitted), None, data.names)
        X, columns = fitted.slots(self.values, means), replace(columns, encodings=fitted)
        return replace(data, rows=replace(data.rows, X=X, column_map=columns))


def _spreads(filled: np.ndarray, encodings: Encodings) -> np.ndarray:
    return np.where(encodings.coded, 1 / thresholds.INDICATOR_SPREADS, (filled - filled[0]).std(0))


def _scales_as_given(spreads: np.ndarray, encodings: Encodings) -> np.ndarray:
    """A column that has no unit of its own gets the spread of the usual number."""
    is_number = np.array([own.kind == "number" for own in encodings])
    usual = np.median(spreads[varies]) if (varies := is_number & (spreads > 0)).any() else 1
    spreads = np.where([own.kind == "binary" for own in encodings], 0.5, spreads)
    return np.where(is_number | (spreads == 0), 1, usual / np.where(spreads > 0, spreads, 1))


def _turns(data: Dataset, splitter: Splitter) -> np.ndarray:
    """Orders the rows by their hashes, so that copies are level, and the order of the file does not
    matter. But those of a test fold come together, after the rows that no fold tests."""
    turns = np.unique(hashes_of(data.rows), return_inverse=True)[1] - len(data)
    for number, (_, test) in reversed([*enumerate(splitter.splits)]):
        turns[np.isin(data.index, test)] = number
    return turns
