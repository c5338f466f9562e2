"""Turns what users pass to an estimator into a `Dataset`."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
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
from .. import thresholds
from .cells import by_name, cells_of, is_missing, names_of
from .dataset import Dataset
from .rows import DISTANCE_SAMPLE_ROWS, Rows, shifted, working_type

# Other types are converted a block at a time, since a copy could take eight times the memory.
_TYPES = [np.float64, np.float32, np.float16, bool, *map(np.dtype, np.typecodes["AllInteger"])]
_FEATURE_CHECKS = {"accept_sparse": "csr", "dtype": _TYPES}
_FEW_NUMBERS = 2**18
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


def new_rows(estimator: Any, X: Any, fills: np.ndarray | None) -> Any:
    """Validates numbers to predict on, and fills their gaps if it can. For a few, the checks would
    take longer than the prediction, so an array that plainly passes them is spared."""
    is_plain = (
        type(X) is np.ndarray
        and X.dtype in (np.float64, np.float32)
        and X.shape[1:] == (estimator.n_features_in_,)
        and not hasattr(estimator, "feature_names_in_")
    )
    if is_plain and 0 < X.size <= _FEW_NUMBERS and np.isfinite(X).all():
        return X
    X = by_name(on_host(X), getattr(estimator, "feature_names_in_", None))
    finite = "allow-nan" if fills is not None and not sparse.issparse(X) else True
    with naming_the_column(X, may_have_gaps=finite is not True, advice="the fit had numbers"):
        checks = {"ensure_all_finite": finite, **_FEATURE_CHECKS}
        try:
            X = validate_data(estimator, X, reset=False, **checks)
        except TypeError:  # which scikit-learn gives for pandas' NA among objects
            table = cells_of(X) or []
            if [c.holds.endswith("numbers") for c in table] != [True] * estimator.n_features_in_:
                raise
            X = check_array(np.stack([cells.values for cells in table], 1), **checks)
    if finite is not True and fills is not None and (gaps := np.isnan(X)).any():
        return np.where(gaps, fills.astype(working_type(X)), X)
    return X


@contextmanager
def naming_the_column(X: Any, may_have_gaps: bool, advice: str) -> Iterator[None]:
    """scikit-learn's errors do not say which column is at fault."""
    try:
        yield
    except (ValueError, TypeError) as error:
        for name, holds, values, _ in cells_of(X) or []:
            if holds in ("strings", "dates"):
                raise ValueError(f"column {name!r} of X holds {holds}, but {advice}") from error
            if np.isinf(values).any():
                raise ValueError(f"column {name!r} of X contains infinity") from error
            if not may_have_gaps and np.isnan(values).any():
                raise ValueError(f"column {name!r} of X contains NaN, but {advice}") from error
        raise


def check_C(C: Any, name: str) -> float:
    if not isinstance(C, Real) or not 0 < float(C) <= math.inf:
        raise ValueError(f"{name} must be a positive number, or inf for the hard margin, not {C!r}")
    return float(C)


def require_present(y: Any, name: str) -> None:
    """A missing label among strings would fail obscurely in a sort, or become the class "nan"."""
    labels = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
    if labels.dtype != object or labels.ndim == 0:
        return
    for row, label in enumerate(labels.ravel()):
        if is_missing(label):
            raise ValueError(f"the label in row {row} of {name} is missing: it is {label!r}")


def _require_classes(y: np.ndarray, most_lone_codes: float) -> None:
    """scikit-learn takes any whole numbers for classes, prices included."""
    if y.dtype.kind not in "iuf":
        return check_classification_targets(y)
    values, counts = np.unique(y, return_counts=True)
    are_codes = values[0] >= 0 and values[-1] <= len(values)
    if (
        len(values) > (most_lone_codes if are_codes else thresholds.MOST_LONE_NUMBERS)
        and np.median(counts) < 2
    ):
        raise ValueError(
            f"the target y looks continuous: it has {len(values)} different numbers in {len(y)} "
            "rows. This is a classifier; if they are classes, pass them as strings."
        )
    if y.dtype.kind == "f" or 2 * len(values) > len(y):  # it is slow, and else finds nothing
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
    """scikit-learn's own function takes a label such as "1" for a number."""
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
    """Widens float32 features whose squares would underflow or overflow."""
    sample = X[:: max(X.shape[0] // DISTANCE_SAMPLE_ROWS, 1)]
    if X.dtype.kind != "f":
        return X
    offsets = abs(shifted(sample.astype(np.float64), sample[:1]))
    if not (spread := float(offsets.max())):
        return X
    if spread < thresholds.LEAST_SPREAD:
        raise ValueError(f"X varies by only {spread:.1g}, whose square underflows; scale it up")
    if float(np.median(offsets.sum(1))) > 1 / thresholds.LEAST_SPREAD:
        raise ValueError(f"X varies by {spread:.1g}, whose square overflows; scale it down")
    least, most = thresholds.FLOAT32_FEATURES
    return X if least < spread < most else X.astype(np.float64, copy=False)


def prepare(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    most_lone_codes: float = math.inf,
    numbers: np.ndarray | None = None,
) -> Dataset:
    """Drops rows of weight 0, and records the features' number and names on the estimator.

    `most_lone_codes` limits labels that count up from 0 or 1 and mostly have one row each. If X is
    a table that has been read already, `numbers` take its place.
    """
    X, y, sample_weight = map(on_host, (X, y, sample_weight))
    require_present(y, "y")
    names = names_of(X)
    with naming_the_column(X, False, _NUMBERS_ONLY) if numbers is None else nullcontext():
        X, y = validate_data(estimator, X if numbers is None else numbers, y, **_FEATURE_CHECKS)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)
    _require_classes(y, most_lone_codes)
    sample_weights = _checked_weights(sample_weight, len(y))
    index = np.flatnonzero(sample_weights)
    classes, codes = np.unique(y[index], return_inverse=True)
    if len(classes) < 2:
        raise ValueError(
            f"y must have at least two classes with positive weight, but has {len(classes)} class"
        )
    sample_weights = sample_weights[index]
    by_class = _class_weights(estimator.class_weight, classes, codes, sample_weights)
    weights = sample_weights * by_class[codes]

    device = torch.device("cpu" if estimator.device is None else estimator.device)
    device = torch.empty(0, device=check_supported(device, "this estimator")).device  # which card
    dtype, gram = working_type(X), None
    if estimator._is_precomputed():
        gram = as_matrix(X.astype(dtype, copy=False), "X")
        X, gram = gram.numpy(), upload(gram, device)
        require_samples(gram, is_precomputed=True, name="X")
    elif sparse.issparse(X):
        X = sparse.csr_array(X)  # the check may change its object, and a matrix's * is a product
        X.check_format()
        # From half full on, dense rows take no more memory, and are several times faster.
        if 2 * X.nnz >= math.prod(X.shape):
            X = as_matrix(X.astype(dtype, copy=False), "X").numpy()
    X = X if gram is not None else _in_range(X)
    order = np.argsort(codes, kind="stable")
    index, own, total = index[order], sample_weights[order], weights[order]
    rows, sizes = Rows(X, index, device, working_type(X)), np.bincount(codes).tolist()
    seed = (_kept_seed if isinstance(estimator.random_state, int) else _seed)(
        estimator.random_state
    )
    return Dataset(rows, index, y, own, total, sizes, classes, names, gram, seed)


def _seed(random_state: Any) -> int:
    return check_random_state(random_state).randint(2**31 - 1)


_kept_seed = lru_cache(_seed)  # seeding takes as long as a small candidate
