"""The classifier that tunes itself."""

import math
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
import torch
from sklearn.metrics import get_scorer
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._core.inputs import check_choice, check_count
from .._core.kernels import Kernel
from .._core.solver import Exact, Solver
from .._core.workers import Workers
from . import advice, thresholds
from .base import KernelEstimator
from .classifier import HullClassifier
from .columns.column_map import ColumnMap
from .columns.proposals import comparable
from .columns.tables import Table
from .data.copies import merged
from .data.dataset import Dataset
from .data.sources import Sources, sources_of
from .data.splitter import Splitter
from .data.validation import check_C, on_host, prepare
from .evaluation.criterion import StoredCriterion
from .evaluation.evaluator import Evaluator
from .evaluation.folds import Folds
from .evaluation.log_loss import calibrate
from .evaluation.metrics import Metric
from .evaluation.ratio import Ratio
from .evaluation.span import Span
from .model.families import FAMILIES, is_precomputed, kernel_or_name
from .model.model import Model
from .plot import Search, draw_choice, plot_selection
from .report import Progress, name_of, params_of, progress, results_of
from .search.automatic import AUTOMATIC_FAMILIES, automatic_grids
from .search.grid import Grid, grids_of
from .search.halving import Entry, SuccessiveHalving

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class KernelSelector(KernelEstimator):
    """Chooses the column map, kernel and C of a `HullClassifier`, and then predicts with it.

    Args:
        kernels: "auto", or None, tries "rbf", "laplacian" and "linear", on columns that are as
            given, standardised, ranked, or scaled by ARD. Otherwise the candidates, which keep
            numbers as given: kernels of any families, or names. A name, which is one of those
            three, "poly" or "precomputed", stands for a range that is scaled to the data and grows
            when the best is on its edge.
        Cs: The candidates for C, where inf is the hard margin. By default powers of 4 from 1/4
            to 256, over the usual sample weight, which grow likewise.
        scoring: The metric: a name or a scorer, as in scikit-learn. By default the held-out log
            loss chooses, and scores are accuracies.
        cv: A splitter, a number of folds or a list of splits. By default each row is left out in
            turn, which takes one fit. With groups or a rare class, five stratified folds are.
        probability: Whether to offer `predict_proba`, calibrated on the held-out scores.
        max_basis: As for `HullClassifier`. If the fit will use a basis, the search ends on one.
        criterion: "span" judges by held-out scores. "radius_margin" is 4R²/D², and holds none out.
        search: "guided" descends, on growing subsets of large data. "grid" tries every candidate.
        solver: For the search and the fit. By default Exact(), which is loosened for ranking
            the default candidates.
        max_support: Spans cost the cube of the support vectors in a pair of classes, so the search
            uses only as many rows as give about this many. None sets no such limit.
        class_weight: A dict by label, or "balanced". It weighs the fit and the default metric.
        refit: Whether to fit `best_estimator_` on all rows.
        random_state: Seeds every draw: subsets, folds, ARD's batches and the basis.
        device: Where to compute, such as "cuda".
        n_jobs: Spreads candidates, and the rows of a large fit, through joblib. One job already
            uses all of torch's threads.
        verbose: Shows a progress bar.

    Attributes:
        best_params_: The choice, for `HullClassifier(**best_params_)`: "kernel", "C", "columns" if
            those are mapped, and "offsets" if held-out scores set those.
        best_score_: Its held-out score, in the metric's units; higher is better.
        best_estimator_: The `HullClassifier` fitted with it.
        results_: Columns with a row for each candidate, for `pandas.DataFrame`.
    """

    __module__ = "vcfast"
    __metadata_request__fit: ClassVar = {"groups": True}  # as a splitter of groups does

    def __init__(
        self,
        kernels: Collection[Kernel | str] | str | None = "auto",
        Cs: Collection[float] | None = None,
        *,
        scoring: str | Callable[..., float] | None = None,
        cv: Any = None,
        probability: bool = False,
        max_basis: int | Literal["auto"] | None = "auto",
        criterion: Literal["span", "radius_margin"] = "span",
        search: Literal["guided", "grid"] = "guided",
        solver: Solver | None = None,
        max_support: int | None = thresholds.MAX_SUPPORT,
        class_weight: dict[Any, float] | str | None = None,
        refit: bool = True,
        random_state: int | np.random.RandomState | None = 0,
        device: str | torch.device | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernels = kernels
        self.Cs = Cs
        self.scoring = scoring
        self.cv = cv
        self.probability = probability
        self.max_basis = max_basis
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
        kernels = [self.kernels] if isinstance(self.kernels, str) else self.kernels
        return isinstance(kernels, Collection) and any(map(is_precomputed, kernels))

    def _is_automatic(self) -> bool:
        return self.kernels is None or (isinstance(self.kernels, str) and self.kernels == "auto")

    def _fitted_model(self) -> Model:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_._fitted_model()

    def _classifier(self) -> HullClassifier:
        return self.best_estimator_

    def _fitted_columns(self) -> ColumnMap | None:
        check_is_fitted(self, "best_params_")
        return self.best_params_.get("columns")

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> "KernelSelector":
        """Searches the candidates, fits the best if `refit`, and returns the estimator.

        After an error or Ctrl-C the estimator is as it was.

        Args:
            X: A frame or an array, with any strings, dates and gaps; or sparse features; or the
                Gram matrix with Precomputed().
            y: A class label for each row.
            sample_weight: A weight for each row, which multiplies C and weighs the metric. Rows of
                weight 0 are dropped.
            groups: For each row its source, such as a patient. A group is held out as a whole.
        """
        with self._all_or_nothing(), progress(self.verbose) as shown:
            kernels, Cs = self._checked_candidates()
            data, splitter = self._read(on_host(X), y, sample_weight, on_host(groups))
            distinct, planner = merged(data), self._planner()
            for kernel in kernels:  # a fit that cannot be done is refused before the search
                family = FAMILIES[kernel] if isinstance(kernel, str) else kernel
                planner.may_be_primal(data, family, max(Cs or [1.0]))

            def search_on(rows: Dataset, distinct: Dataset) -> tuple[SuccessiveHalving, Entry]:
                evaluator = self._evaluator(rows, splitter, X, y, kernels)
                search = SuccessiveHalving(evaluator, self.search == "grid", shown.scored)
                grids = self._grids(search, kernels, Cs, distinct)
                return search, search.run(shown.expecting(grids) if search.is_exhaustive else grids)

            is_by_span = self.criterion == "span" and not splitter.splits
            sources = sources_of(distinct, comparable(distinct)) if is_by_span else None
            if sources is None:
                search, winner = search_on(data, distinct)
            else:
                search, winner = search_on(sources.data, sources.data)
                if sources.data is not distinct and not _beats_guessing(winner):
                    search, winner = search_on(distinct, distinct)
                    sources = Sources(distinct, may_recur=True)
            self._record(winner, search, data)
            if sources is None or advice.on_holding_out(sources.data):
                advice.on_the_choice(winner, search.evaluator)
            if sources and sources.may_recur:
                advice.on_near_copies(are_held_out_together=sources.data is not distinct)
            if splitter.splits and groups is None:
                advice.on_the_folds(data, distinct, splitter)
            self.__dict__.pop("best_estimator_", None)
            if self.refit:
                self._refit(data, winner, search.evaluator, shown)
        return self

    def _checked_candidates(self) -> tuple[list[Kernel | str], list[float] | None]:
        check_choice(self.criterion, "criterion", ("span", "radius_margin"))
        check_choice(self.search, "search", ("guided", "grid"))
        self._check_flags("refit", "probability")
        if self.max_support is not None:
            check_count(self.max_support, "max_support", thresholds.LEAST_MAX_SUPPORT)
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(
                f"scoring must be one metric, by name or as a scorer, not {self.scoring!r}"
            )
        if self.criterion == "radius_margin" and not (self.scoring is None and self.cv is None):
            raise ValueError(
                "criterion='radius_margin' holds no rows out, so it takes no scoring or cv"
            )
        given = AUTOMATIC_FAMILIES if self._is_automatic() else self.kernels
        kernels = _as_list([given] if isinstance(given, str) else given, "kernels", kernel_or_name)
        if self._is_precomputed() and not all(map(is_precomputed, kernels)):
            raise ValueError("Precomputed() cannot be mixed with other kernels: X is its matrix")
        return kernels, None if self.Cs is None else _as_list(self.Cs, "Cs", check_C)

    def _read(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> tuple[Dataset, Splitter]:
        table = None if self._is_precomputed() else Table.learned(X, self._is_automatic())
        numbers = table.filled() if table else None
        data = prepare(self, X, y, sample_weight, thresholds.MOST_LONE_CODES, numbers)
        splitter = Splitter.of(self.cv, groups, data) if self.criterion == "span" else Splitter()
        if self.criterion != "span" and groups is not None:
            advice.warn("criterion='radius_margin' holds no rows out, and ignores groups")
        return table.encode(data, splitter, None) if table else data, splitter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self._is_precomputed()
        return tags

    def _grids(
        self,
        search: SuccessiveHalving,
        kernels: list[Kernel | str],
        Cs: list[float] | None,
        distinct: Dataset,
    ) -> Iterable[Grid]:
        if search.evaluator.criterion is Span and not distinct.can_hold_out:
            grid = grids_of(["rbf"] if self._is_automatic() else kernels, Cs, distinct)[0]
            return [grid.only((grid.gammas.centre, grid.large_C))]
        if self._is_automatic():
            return automatic_grids(search, Cs, distinct)
        return grids_of(kernels, Cs, distinct)

    def _evaluator(
        self, searched: Dataset, splitter: Splitter, X: Any, y: Any, kernels: list[Kernel | str]
    ) -> Evaluator:
        # These candidates are well conditioned, so rough arithmetic serves to rank them.
        are_tame = self._is_automatic() or set(kernels) <= {"rbf", "laplacian"}
        is_rough, planner = are_tame and self.Cs is None, self._planner()
        favours_rare = self.scoring not in (None, "accuracy")
        is_by_folds = splitter.splits or searched.misleads_the_span(favours_rare)
        criterion: type[StoredCriterion] = Folds if is_by_folds else Span
        solver = planner.solver
        if self.criterion == "radius_margin":
            criterion = Ratio
        elif is_rough and self.solver is None:
            solver = Exact(thresholds.RANKING_TOL)
        return Evaluator(
            searched.in_float32() if is_rough else searched,
            criterion,
            splitter,
            partial(Metric, self.scoring, X, y, is_calibrated=bool(self.probability)),
            favours_rare,
            solver,
            self.max_support or math.inf,
            planner,
            Workers(self.n_jobs),
        )

    def _record(self, winner: Entry, search: SuccessiveHalving, data: Dataset) -> None:
        if winner.result.loss == math.inf:
            raise ValueError(
                "every candidate's criterion is infinite: no kernel separates the classes, as "
                "happens when equal rows have different labels. Use a finite C, such as Cs=[1]. "
                "If you did, the kernels' values are too large: scale the features."
            )
        self.classes_, self.best_score_ = data.classes, winner.result.score
        self.results_ = results_of(search.entries, copies=len(data) / len(search.evaluator.data))
        self._first_criteria = {
            name_of(grid): value
            for grid, value in search.first_criteria.items()
            if value < math.inf
        }
        self.best_params_ = params_of(winner.candidate)
        held_out = winner.result.held_out
        if self.probability or (held_out and winner.stage.metric.gains_by_offsets(held_out)):
            self.best_params_["offsets"] = "held_out"
            self.results_["params"][self.results_["rank"].argmin()] = self.best_params_.copy()

    def _refit(self, data: Dataset, winner: Entry, evaluator: Evaluator, shown: Progress) -> None:
        shared = ("solver", "class_weight", "probability", "max_basis", "random_state", "device")
        best = HullClassifier(**self.best_params_, **{name: getattr(self, name) for name in shared})
        for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
            setattr(best, name, getattr(self, name))
        # Scores on a subset are those of another classifier, but only folds respect the groups.
        stage = winner.stage
        serves = (
            len(stage.data) == len(evaluator.data) or stage.basis_share or evaluator.splitter.splits
        )
        held_out = winner.result.held_out if serves else None
        shown.fitting(f"{len(data)} rows")
        data = data.mapped(winner.candidate.columns)
        best._fit(data, evaluator.workers, held_out, shown.fitting, evaluator.splitter)
        self.best_estimator_ = best._filling_gaps(data)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the metric that `scoring` names, as a grid search does, or else the accuracy.

        Args:
            X: The features, or with Precomputed() the kernel's values against the training rows.
            y: The true labels.
            sample_weight: A weight for each row.
        """
        if self.scoring is None:
            return super().score(X, y, sample_weight)
        weights = {} if sample_weight is None else {"sample_weight": on_host(sample_weight)}
        return get_scorer(self.scoring)(self, X, on_host(y), **weights)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the score over gamma and C, how the families compare, which columns matter, and how
        well any probabilities are calibrated. Returns the first of those axes.

        Args:
            ax: The matplotlib axes to draw the first alone on. By default a new figure.
        """
        check_is_fitted(self, "results_")
        name = getattr(self.scoring, "__name__", self.scoring)
        search = Search(self.results_, "score", f"held-out {name}")
        if self.scoring is None:
            is_ratio = self.criterion == "radius_margin"
            search = Search(
                self.results_, "criterion", "4R²/D²" if is_ratio else "held-out log loss"
            )
        if ax is not None:
            return draw_choice(ax, search)
        importances, reliability = {}, None
        with suppress(AttributeError):  # the model has none to show
            importances = dict(zip(self._column_names(), self.feature_importances_, strict=True))
        with suppress(AttributeError):
            reliability = self._held_out_rows().conformal().reliability
        return plot_selection(
            search, getattr(self, "_first_criteria", {}), importances, reliability
        )


def _beats_guessing(winner: Entry) -> bool:
    if (held_out := winner.result.held_out) is None:
        return False
    _, loss, of_guessing = calibrate(held_out)
    least = (
        thresholds.LEAST_SOURCE_GAIN / len(held_out.rows) + thresholds.SOURCE_SHARE * of_guessing
    )
    return of_guessing - loss > least


def _as_list(values: Any, name: str, check: Any) -> list[Any]:
    if not (np.iterable(values) and isinstance(values, Collection) and len(values)):
        raise ValueError(f"{name} must be a list with at least one entry, not {values!r}")
    return [check(value, f"each of {name}") for value in values]
