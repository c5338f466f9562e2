"""Checks what users pass to an estimator, and turns training rows into a `Dataset`."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_non_negative, validate_data
from torch import Tensor

from ..._core.inputs import as_matrix, check_supported, require_samples
from ..._core.matrix import upload
from .cells import is_missing, names_of, read_columns
from .dataset import FLOAT32_FEATURES, Dataset
from .rows import DISTANCE_SAMPLE_ROWS, Rows, shifted, working_type

# Time and memory grow as the square of the classes. So more labels than this, most of them on one
# row, are refused as an id or a quantity.
_MOST_SINGLETON_CLASSES = 1000
# The limit is this if no label recurs, or if they are numbers that do not count up from 0 or 1.
_MOST_UNLIKELY_CLASSES = 500
# A fit with probabilities holds rows out later, from a copy of X if that has at most so many bytes.
_MOST_COPIED_BYTES = 2**27
# The square of a smaller difference underflows, even in float64.
_LEAST_SPREAD = 1e-154
# For up to so many numbers, scikit-learn's checks take much of the time of a prediction.
_FEW_NUMBERS = 2**18

# X keeps any of these types, since a copy in float64 could take eight times the memory.
_TYPES = [np.float64, np.float32, np.float16, bool, *map(np.dtype, np.typecodes["AllInteger"])]
_FEATURE_CHECKS = {"accept_sparse": "csr", "dtype": _TYPES}
_NUMBERS_ONLY = (
    "this estimator takes only numbers. KernelSelector takes a table as it is, and so does "
    "HullClassifier with a ColumnMap that the selector chose for such a table."
)


def on_host(values: Any) -> Any:
    """Returns a tensor as an array or a sparse matrix, and anything else as it is."""
    if not isinstance(values, Tensor):
        return values
    values = values.detach().cpu()
    if values.is_floating_point() and values.dtype != torch.float64:
        values = values.float()
    if values.layout == torch.strided:
        return values.numpy(force=True)
    entries = values.to_sparse_coo().coalesce()
    if entries.ndim != 2 or entries.dense_dim():
        return entries.to_dense().numpy()
    return sparse.csr_array((entries.values().numpy(), entries.indices().numpy()), entries.shape)


def is_small_and_finite(X: Any, width: int) -> bool:
    """Returns whether X is a small array of floats that would pass `checked_numbers` unchanged."""
    return (
        type(X) is np.ndarray
        and X.dtype in (np.float64, np.float32)
        and X.shape[1:] == (width,)
        and 0 < X.size <= _FEW_NUMBERS
        and bool(np.isfinite(X).all())
    )


def checked_numbers(X: Any, estimator: Any, allows_missing: bool) -> Any:
    """Returns new rows as an array or a CSR matrix. If there is a fitted `estimator`, scikit-learn
    also compares the columns' number and names with those of its fit."""
    checks = {"ensure_all_finite": "allow-nan" if allows_missing else True, **_FEATURE_CHECKS}
    advice = "the map takes only numbers" if estimator is None else "the fit had numbers"
    with _naming_the_column(X, allows_missing, advice):
        try:
            if estimator is None:
                return check_array(X, input_name="X", **checks)
            return validate_data(estimator, X, reset=False, **checks)
        except TypeError:  # scikit-learn cannot convert pandas' NA among objects
            table = read_columns(X)
            if table is None or not all(column.holds_numbers for column in table):
                raise
            return check_array(np.stack([column.values for column in table], 1), **checks)


@contextmanager
def _naming_the_column(X: Any, allows_missing: bool, advice: str) -> Iterator[None]:
    """Replaces an error of scikit-learn's by one that names the column at fault, if one is."""
    try:
        yield
    except (ValueError, TypeError) as error:
        for name, holds, values, *_ in read_columns(X) or []:
            if holds in ("strings", "dates"):
                raise ValueError(f"column {name!r} of X holds {holds}, but {advice}") from error
            if np.isinf(values).any():
                raise ValueError(f"column {name!r} of X contains infinity") from error
            if not allows_missing and np.isnan(values).any():
                raise ValueError(f"column {name!r} of X contains NaN, but {advice}") from error
        raise


def check_C(C: Any, name: str) -> float:
    if not isinstance(C, Real) or not 0 < float(C) <= math.inf:
        raise ValueError(f"{name} must be a positive number, or inf for the hard margin, not {C!r}")
    return float(C)


def require_present(y: Any, name: str) -> None:
    """Refuses a missing label among strings, which would break a sort or become the class "nan"."""
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.dtype != object or labels.ndim == 0:
        return
    for row, label in enumerate(labels.ravel()):
        if is_missing(label):
            raise ValueError(f"the label in row {row} of {name} is missing: it is {label!r}")


def _require_classes(y: np.ndarray) -> None:
    """Refuses an id or a quantity. scikit-learn takes any strings or whole numbers for classes."""
    is_numeric = y.dtype.kind in "iuf"
    counts = np.unique(y, return_counts=True)[1] if is_numeric else [*Counter(y.tolist()).values()]
    are_codes = not is_numeric or (y.min() >= 0 and y.max() <= len(counts))
    most = _MOST_SINGLETON_CLASSES if are_codes and len(counts) < len(y) else _MOST_UNLIKELY_CLASSES
    if len(counts) > most and np.median(counts) < 2:
        raise ValueError(
            f"the target y looks continuous, or like an id: it has {len(counts):,} different "
            f"values in {len(y):,} rows. This is a classifier, and takes at most {most:,} "
            "such classes if most have one row."
        )
    # This check is slow, and among integers finds fault only with mostly distinct labels.
    if y.dtype.kind not in "iu" or 2 * len(counts) > len(y):
        check_classification_targets(y)


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    if sample_weight is None or isinstance(sample_weight, Real):
        sample_weight = np.full(rows, 1.0 if sample_weight is None else sample_weight)
    name = "sample_weight"
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name=name)
    if weights.shape != (rows,):
        raise ValueError(f"{name} must have the shape {(rows,)}, not {weights.shape}")
    check_non_negative(weights, name)
    if not weights.any():
        raise ValueError(f"{name} must not be zero for every row")
    return weights


def _class_weights(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, sample_weights: np.ndarray
) -> np.ndarray:
    """Returns each class's weight. scikit-learn's function mistakes the label "1" for a number."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return sample_weights.sum() / len(classes) / np.bincount(codes, sample_weights)
    given, labels = {} if class_weight is None else class_weight, classes.tolist()
    if not isinstance(given, Mapping):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    # A fold may lack a class that the dict names.
    if (unknown := given.keys() - labels) and (missing := [c for c in labels if c not in given]):
        raise ValueError(f"class_weight names {[*unknown]}, which y lacks, and not {missing}")
    weights = np.array([given.get(label, 1) for label in labels], float)
    if not np.all((weights > 0) & np.isfinite(weights)):
        raise ValueError(f"class_weight must be positive and finite, not {weights.tolist()}")
    return weights


def _in_range(X: Any) -> Any:
    """Returns X in a type that can hold its squared distances, or refuses it if none can."""
    if X.dtype.kind != "f":
        return X
    sample = X[:: max(X.shape[0] // DISTANCE_SAMPLE_ROWS, 1)]
    offsets = abs(shifted(sample.astype(np.float64), sample[:1]))
    if not (spread := float(offsets.max())):
        return X
    if spread < _LEAST_SPREAD:
        raise ValueError(f"X varies by only {spread:.1g}, whose square underflows; scale it up")
    if float(np.median(offsets.sum(1))) > 1 / _LEAST_SPREAD:
        raise ValueError(f"X varies by {spread:.1g}, whose square overflows; scale it down")
    least, most = FLOAT32_FEATURES
    return X if least < spread < most else X.astype(np.float64, copy=False)


def prepare(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    numbers: np.ndarray | None = None,
) -> Dataset:
    """Validates the arguments of a fit, and returns the rows that have weight, sorted by class.

    Args:
        estimator: The one that is fitted, on which the columns' number and names are recorded.
        X: The user's rows.
        y: Their labels.
        sample_weight: Their weights, or None.
        numbers: If X is a table, a finite number for each of its cells. X then gives only names.
    """
    X, y, sample_weight = map(on_host, (X, y, sample_weight))
    require_present(y, "y")
    names, is_a_file, owns_rows = names_of(X), isinstance(X, np.memmap), numbers is not None
    if numbers is None:
        with _naming_the_column(X, allows_missing=False, advice=_NUMBERS_ONLY):
            X, y = validate_data(estimator, X, y, **_FEATURE_CHECKS)
        is_small = (X.data if sparse.issparse(X) else X).nbytes <= _MOST_COPIED_BYTES
        if estimator.probability and is_small and not is_a_file:
            X, owns_rows = X.copy(), True
    else:
        X, y = validate_data(estimator, numbers, y, **_FEATURE_CHECKS)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)
    _require_classes(y)
    sample_weights = _checked_weights(sample_weight, len(y))
    index = np.flatnonzero(sample_weights)
    classes, codes = np.unique(y[index], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y must have at least two classes with positive weight, but has {len(classes)} class"
        )
    class_weights = _class_weights(estimator.class_weight, classes, codes, sample_weights[index])
    by_class = np.argsort(codes, kind="stable")
    index, codes = index[by_class], codes[by_class]

    device, gram = _device_of(estimator), None
    if estimator._is_precomputed():
        gram = as_matrix(X.astype(working_type(X), copy=False), "X")
        X, gram = gram.numpy(), upload(gram, device)
        require_samples(gram, is_precomputed=True, name="X")
    else:
        X = _in_range(_checked_sparse(X) if sparse.issparse(X) else X)
    return Dataset(
        rows=Rows(X, index, device, working_type(X)),
        index=index,
        y=y.copy(),
        sample_weights=sample_weights[index],
        weights=sample_weights[index] * class_weights[codes],
        sizes=np.bincount(codes).tolist(),
        classes=classes,
        names=names,
        gram=gram,
        owns_rows=owns_rows,
        seed=_seed_of(estimator.random_state),
    )


def _device_of(estimator: Any) -> torch.device:
    """Returns the estimator's device. A GPU gets its number, which "cuda" alone leaves open."""
    device = torch.device("cpu" if estimator.device is None else estimator.device)
    return torch.empty(0, device=check_supported(device, "this estimator")).device


def _checked_sparse(X: Any) -> Any:
    """Returns sparse rows as a CSR array with valid indices, or as a dense one if half full."""
    # check_format may change its object, so it gets a new one that shares the user's values.
    X = sparse.csr_array(X)
    X.check_format()
    # From half full on, dense rows take no more memory, and are several times faster.
    if 2 * X.nnz >= math.prod(X.shape):
        return as_matrix(X.astype(working_type(X), copy=False), "X").numpy()
    return X


def _seed_of(random_state: Any) -> int:
    """Returns the seed of every draw in a fit."""
    if isinstance(random_state, int):
        return _cached_seed(random_state)
    return _drawn_seed(random_state)


def _drawn_seed(random_state: Any) -> int:
    return check_random_state(random_state).randint(2**31 - 1)


# Seeding a generator takes as long as solving a small candidate.
_cached_seed = lru_cache(_drawn_seed)
