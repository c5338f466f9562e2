"""Chooses a kernel and C without cross-validation."""

import math
import warnings
from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._functions.kernels import Kernel, Linear, Precomputed
from .._inputs import check_choice, check_count
from .._selection.lattice import Lattice, make_lattices
from .._selection.report import plot_results, progress, results_of
from .._selection.scoring import Rules
from .._selection.search import Search
from .._selection.training_set import TrainingSet, check_C, prepare
from .._solver import Exact, Solver, check_solver
from .base import KernelEstimator
from .classifier import HullClassifier, plain_kernel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Enough to rank the default candidates by their spans: a count is then off by a row or so.
_RANKING_SOLVER = Exact(tol=1e-2)
# Data is called noisy when this share of rows has a nearest neighbour of another class.
_NOISY_SHARE = 0.1
_NOISE_ROWS = 2000
_MAX_SUPPORT = 4096
_LEAST_SUPPORT = 20  # a subset keeps a few rows of each class


def _refits(selector: "KernelSelector") -> bool:
    if not selector.refit:
        raise AttributeError("with refit=False there is no classifier; use best_params_")
    return True


class KernelSelector(KernelEstimator):
    """Chooses the kernel and C of a `HullClassifier`, and then predicts with it.

    Args:
        kernels: The candidates, of any families. By default Gaussians around 1 over the median
            squared distance, in a range that grows when the best is on its edge.
        Cs: The candidates for C, where inf is the hard margin. By default powers of 4 from 1/4
            to 256, which grow likewise.
        criterion: "span" estimates the leave-one-out error rate. "radius_margin" is 4R²/D².
        search: "guided" walks downhill, on growing subsets of large data. "grid" scores all.
        solver: For the search and the fit. By default Exact(), which is loosened for ranking
            the default candidates.
        max_support: Spans cost the cube of the support vectors in a pair of classes, so the search
            uses only as many rows as give about this many. None sets no such limit.
        class_weight: A dict by label, or "balanced". It weighs the criterion as well as the fit.
        refit: Whether to fit `best_estimator_` on all rows.
        random_state: Draws the subsets.
        device: Where to compute, such as "cuda".
        n_jobs: Spreads candidates through joblib. One job already uses all of torch's threads.
        verbose: Shows a progress bar.

    Attributes:
        best_params_: {"kernel": ..., "C": ...}.
        best_criterion_: Their criterion; lower is better.
        best_estimator_: The `HullClassifier` fitted with them.
        results_: Columns with a row for each candidate, for `pandas.DataFrame`.
    """

    __module__ = "vcfast"
    max_support: int | None = _MAX_SUPPORT  # for pickles from 0.1.0, which lack it

    def __init__(
        self,
        kernels: Collection[Kernel] | None = None,
        Cs: Collection[float] | None = None,
        *,
        criterion: Literal["span", "radius_margin"] = "span",
        search: Literal["guided", "grid"] = "guided",
        solver: Solver | None = None,
        max_support: int | None = _MAX_SUPPORT,
        class_weight: dict[Any, float] | str | None = None,
        refit: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        device: str | torch.device | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernels = kernels
        self.Cs = Cs
        self.criterion = criterion
        self.search = search
        self.solver = solver
        self.max_support = max_support
        self.class_weight = class_weight
        self.refit = refit
        self.random_state = random_state
        self.device = device
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _is_precomputed(self) -> bool:
        return isinstance(self.kernels, Collection) and Precomputed() in self.kernels

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "KernelSelector":
        """Searches the candidates, fits the best if `refit`, and returns the estimator.

        After an error or Ctrl-C the estimator is as it was.

        Args:
            X: The features, dense or sparse, or the Gram matrix with Precomputed().
            y: A class label for each row.
            sample_weight: A weight for each row, which multiplies C. Rows of weight 0 are dropped.
        """
        with self._all_or_nothing():
            self._fit(X, y, sample_weight)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        check_choice(self.criterion, "criterion", ("span", "radius_margin"))
        check_choice(self.search, "search", ("guided", "grid"))
        check_choice(self.refit or False, "refit", (True, False))
        if self.max_support is not None:
            check_count(self.max_support, "max_support", _LEAST_SUPPORT)
        kernels = _as_list(self.kernels, "kernels", plain_kernel)
        Cs = _as_list(self.Cs, "Cs", check_C)
        if self._is_precomputed() and len(set(kernels or ())) > 1:
            raise ValueError("Precomputed() cannot be mixed with other kernels: X is its matrix")
        data = prepare(self, X, y, sample_weight, self._is_precomputed())

        self._choose(data, kernels, Cs)
        self.classes_ = data.classes
        self.__dict__.pop("best_estimator_", None)
        if self.refit:
            best = HullClassifier(
                **self.best_params_,
                solver=self.solver,
                class_weight=self.class_weight,
                device=self.device,
            )
            for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
                setattr(best, name, getattr(self, name))
            self.best_estimator_ = best._fit(data)

    def _choose(
        self, data: TrainingSet, kernels: list[Kernel] | None, Cs: list[float] | None
    ) -> None:
        solver, lattices = check_solver(self.solver), make_lattices(kernels, Cs, data)
        if kernels is None and Cs is None:
            data = _narrowed(data, lattices[0])
            if self.solver is None and self.criterion == "span":
                solver = _RANKING_SOLVER
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        total = sum(len(lattice.window()) for lattice in lattices)
        with progress(self.verbose, total if self.search == "grid" else None) as on_scored:
            rules = Rules(self.criterion, solver, self.max_support or math.inf)
            search = Search(lattices, rules, self.n_jobs, on_scored)
            (search.grid if self.search == "grid" else search.guided)(data, seed)

        lattice, point = search.best()
        kernel, C = lattice.candidate(point)
        criterion = search.scores[lattice][point].criterion
        if criterion == math.inf:
            raise ValueError(
                "every candidate's criterion is infinite: no kernel separates the classes, as "
                "happens when equal rows have different labels. Use a finite C, such as Cs=[1]. "
                "If you did, the kernels' values are too large: scale the features."
            )
        self.best_params_: dict[str, Any] = {"kernel": kernel, "C": C}
        self.best_criterion_ = criterion
        self.results_ = results_of(search.scores)

        for name, axis, at in (("gamma", lattice.gammas, point[0]), ("C", lattice.Cs, point[1])):
            if axis.is_users_edge(at):
                message = f"the best {name}, {axis.values[at]:g}, is on the edge of the given range"
                warnings.warn(f"{message}; a better one may lie beyond it", stacklevel=4)
        if math.isinf(C) and (noise := _noise_share(data, kernel, seed)) > _NOISY_SHARE:
            warnings.warn(
                f"the data is noisy: {noise:.0%} of rows have a nearest neighbour of another "
                "class. The hard margin (C=inf) must separate those too, so it favours narrow "
                "kernels that overfit. Use a finite C, or leave Cs at its default.",
                stacklevel=4,
            )

    @available_if(_refits)
    def predict(self, X: Any) -> np.ndarray:
        """Returns a class label for each row of X.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.predict(X)

    @available_if(_refits)
    def decision_function(self, X: Any) -> np.ndarray:
        """Returns scores for the rows of X.

        For two classes a row has one, which is positive for `classes_[1]` and ±1 on the margins.
        For more it has each class's votes, plus a fraction that breaks ties by the pairs' scores.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
        """
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_.decision_function(X)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the criterion over gamma and C for the chosen family, and returns the axes.

        Args:
            ax: The matplotlib axes to draw on. By default a new figure is made.
        """
        check_is_fitted(self, "results_")
        label = "estimated leave-one-out error" if self.criterion == "span" else "4R²/D²"
        return plot_results(self.results_, label, ax)


def _as_list(values: Any, name: str, check: Any) -> list[Any] | None:
    if values is None:
        return None
    if not (np.iterable(values) and isinstance(values, Collection) and len(values)):
        raise ValueError(f"{name} must be a list with at least one entry, not {values!r}")
    return [check(value, f"each of {name}") for value in values]


def _narrowed(data: TrainingSet, lattice: Lattice) -> TrainingSet:
    """Centres the data and rounds it to float32, unless its units lie outside that range. The
    default candidates are well conditioned, so this serves to rank them."""
    X = data.centred_X()
    fits = abs(X).max() < 1e12 and lattice.gammas.values[-1] < 1e30
    return data.with_features(X.astype(np.float32 if fits else np.float64, copy=False))


def _noise_share(data: TrainingSet, kernel: Kernel, seed: int) -> float:
    sample = data.subset(_NOISE_ROWS, seed)
    matrix = sample.matrix(kernel if isinstance(kernel, Precomputed) else Linear()).block()
    distances_sq = matrix.diagonal() - 2 * matrix  # up to a constant in each row
    nearest = distances_sq.fill_diagonal_(math.inf).argmin(1)
    labels = sample.sorted_classes().of_rows()
    return (labels[nearest] != labels).double().mean().item()
