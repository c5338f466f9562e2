"""The classifier that tunes itself."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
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
from . import advice
from .base import KernelEstimator
from .classifier import HullClassifier
from .columns.column_map import ColumnMap
from .columns.tables import read_training_rows, target_encoded
from .data.copies import merged
from .data.dataset import Dataset
from .data.validation import check_C, on_host
from .evaluation.judge import Scoring
from .evaluation.log_loss import beats_guessing
from .evaluation.training_rows import stands_for
from .grouping.labels import Copies, Groups
from .grouping.splitter import Splitter
from .messages import warn
from .model.families import FAMILIES, is_precomputed, kernel_or_name
from .model.model import Model
from .model.planner import RANKING_TOL
from .plot import Search, draw_choice, plot_selection
from .progress import Progress, progress_bar
from .search.results import Results, params_of
from .search.selection import AUTOMATIC_FAMILIES, select
from .search.stages import Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Under this many support vectors, a subset could not keep a few rows of each class.
_LEAST_MAX_SUPPORT = 20


class KernelSelector(KernelEstimator):
    """Chooses the column map, kernel and C of a `HullClassifier`, and then predicts with it.

    Args:
        kernels: "auto", or None, tries "rbf", "laplacian" and "linear", on columns that are as
            given, standardised, ranked, or scaled by ARD. Otherwise the candidates, which keep
            numbers as given: kernels of any families, or names. A name, which is one of those
            three, "poly" or "precomputed", stands for a range that is scaled to the data and grows
            when the best is on its edge.
        Cs: The candidates for C, where inf is the hard margin. By default powers of 4 from 1/4
            to 256, which grow likewise. They are divided by the usual sample weight, and for
            "linear" by the median squared distance.
        scoring: The metric: a name or a scorer, as in scikit-learn. By default the held-out log
            loss chooses, and scores are accuracies.
        cv: A splitter, a number of folds or a list of splits. By default each row is left out in
            turn, which takes one fit. With groups, with a rare class, or on a Nyström basis,
            stratified fifths of the rows are held out instead.
        probability: Whether to offer `predict_proba`, calibrated on the held-out scores.
        max_basis: As for `HullClassifier`. If the fit will use a basis, the search ends on one.
        criterion: "span" judges by held-out scores. "radius_margin" is 4R²/D², and holds none out.
        search: "guided" descends, on growing subsets of large data. "grid" tries every candidate.
        solver: For the search and the fit. By default as for `HullClassifier`, and loosened for
            ranking the default candidates.
        max_support: Spans cost the cube of the support vectors in a pair of classes, so the search
            uses only as many rows as give about this many. None sets no such limit, and
            neither do `cv`, groups or "radius_margin".
        class_weight: A dict by label, or "balanced". It weighs the fit and the default metric.
        refit: Whether to fit `best_estimator_` after the search.
        random_state: Seeds every draw: subsets, folds, ARD's batches and the basis.
        device: Where to compute, such as "cuda".
        n_jobs: Spreads candidates, and the rows of a large fit, through joblib. One job already
            uses all of torch's threads.
        verbose: Shows a progress bar.

    Attributes:
        best_params_: The choice, for `HullClassifier(**best_params_)`: "kernel", "C", "columns" if
            those are mapped, and "offsets" if held-out scores set those.
        best_score_: Its held-out score, in the metric's units; higher is better. On under 100 rows
            it is lowered by what the choice itself gained.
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
        max_support: int | None = 2048,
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

    @property
    def coef_(self) -> np.ndarray:
        """The linear kernel's weights, if the search kept the columns in their units."""
        # SelectFromModel and RFE would rank the columns by these, and so by their units.
        if self._fitted_columns() is not None:
            raise AttributeError(
                "the search mapped the columns, so weights do not show which matter; use "
                "feature_importances_, or best_estimator_.coef_"
            )
        return super().coef_

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> "KernelSelector":
        """Searches the candidates, fits the best if `refit`, and returns the estimator.

        After an error or Ctrl-C the estimator is as it was.

        Args:
            X: A frame or an array, with any strings, dates and missing values; or sparse features;
                or the Gram matrix with Precomputed().
            y: A class label for each row.
            sample_weight: A weight for each row, which multiplies C and weighs the metric. Rows of
                weight 0 are dropped.
            groups: For each row its source, such as a patient. A group is held out as a whole.
                By default, only exact and tight copies form groups.
        """
        with self._all_or_nothing(), progress_bar(self.verbose) as progress:
            kernels, Cs = self._checked_candidates()
            data = read_training_rows(
                self, X, y, sample_weight, columns=None, drops_ids=self._is_automatic()
            )
            for kernel in kernels or AUTOMATIC_FAMILIES:  # refuses at once what cannot be fitted
                family = FAMILIES[kernel] if isinstance(kernel, str) else kernel
                self._planner(data.device).may_be_primal(data, family, max(Cs or [1.0]))
            splitter, found = self._splitter(data, on_host(groups))
            data = target_encoded(splitter.without_oversampled(data), splitter)
            scoring = Scoring(self.scoring, X, y, bool(self.probability))

            plan, results = self._search(data, splitter, scoring, kernels, Cs, progress)
            # If holding out whole groups of near copies is no better than guessing, the model can
            # serve only rows that repeat the training rows. Then search again without those groups.
            is_grouped = found is not None and found.copies is Copies.TIGHT
            if is_grouped and not beats_guessing(results.best_held_out, splitter.groups):
                splitter, is_grouped = Splitter(Groups.of_equal_rows(data).labels), False
                plan, results = self._search(data, splitter, scoring, kernels, Cs, progress)

            self._record(results, data)
            if found is not None:
                advice.on_groups(found, are_held_out_together=is_grouped)
            if plan.uses_span:
                advice.on_single_rows(plan.data)
            if not plan.uses_span or plan.data.can_hold_out:
                advice.on_the_choice(results.best(), results.best_held_out, plan.data)
            self.__dict__.pop("best_estimator_", None)
            if self.refit:
                self._refit(data, plan, results, progress)
        return self

    def _checked_candidates(self) -> tuple[list[Kernel | str] | None, list[float] | None]:
        """Checks the parameters, and returns the kernels and Cs, with None for the defaults."""
        check_choice(self.criterion, "criterion", ("span", "radius_margin"))
        check_choice(self.search, "search", ("guided", "grid"))
        self._check_flags("refit", "probability")
        if self.max_support is not None:
            check_count(self.max_support, "max_support", _LEAST_MAX_SUPPORT)
        if not (self.scoring is None or isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(
                f"scoring must be one metric, by name or as a scorer, not {self.scoring!r}"
            )
        if self.criterion == "radius_margin" and not (self.scoring is None and self.cv is None):
            raise ValueError(
                "criterion='radius_margin' holds no rows out, so it takes no scoring or cv"
            )
        Cs = None if self.Cs is None else _as_list(self.Cs, "Cs", check_C)
        if self._is_automatic():
            return None, Cs
        given = [self.kernels] if isinstance(self.kernels, str) else self.kernels
        kernels = _as_list(given, "kernels", kernel_or_name)
        if self._is_precomputed() and not all(map(is_precomputed, kernels)):
            raise ValueError("Precomputed() cannot be mixed with other kernels: X is its matrix")
        return kernels, Cs

    def _splitter(self, data: Dataset, groups: Any) -> tuple[Splitter, Groups | None]:
        """Returns how rows are held out, and the groups if those come from the data."""
        if self.criterion == "radius_margin":
            if groups is not None:
                warn("criterion='radius_margin' holds no rows out, and ignores groups")
            return Splitter(Groups.of_equal_rows(data).labels), None
        if self.cv is None and groups is None:
            found = Groups.found_in(data)
            return Splitter.of_groups(data, found), found
        splitter = Splitter.of_users(data, self.cv, groups)
        if groups is None:
            advice.on_the_splits(data, Groups.found_in(data), splitter)
        return splitter, None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self._is_precomputed()
        return tags

    def _search(
        self,
        data: Dataset,
        splitter: Splitter,
        scoring: Scoring,
        kernels: list[Kernel | str] | None,
        Cs: list[float] | None,
        progress: Progress,
    ) -> tuple[Plan, Results]:
        by_ratio, planner = self.criterion == "radius_margin", self._planner(data.device)
        rows = data if by_ratio else splitter.rows_to_hold_out(data)
        # The default candidates are well conditioned, so rough arithmetic serves to rank them.
        is_rough = Cs is None and set(kernels or []) <= {"rbf", "laplacian"}
        is_loosened = is_rough and self.solver is None and not by_ratio
        plan = Plan(
            rows.in_float32() if is_rough else rows,
            splitter,
            scoring,
            by_ratio=by_ratio,
            is_exhaustive=self.search == "grid",
            solver=Exact(RANKING_TOL) if is_loosened else planner.solver,
            max_support=self.max_support or math.inf,
            planner=planner,
            workers=Workers(self.n_jobs),
        )
        # Grids are scaled to merged rows, so that a row given twice acts as a weight of 2. `rows`
        # are merged already, except under the ratio or the user's cv or groups.
        distinct = merged(rows) if by_ratio or splitter.is_users else rows
        return plan, select(plan, distinct, kernels, Cs, progress)

    def _record(self, results: Results, data: Dataset) -> None:
        best, held_out = results.best(), results.best_held_out
        if best.loss == math.inf:
            raise ValueError(
                "every candidate's criterion is infinite: no kernel separates the classes, as "
                "happens when equal rows have different labels. Use a finite C, such as Cs=[1]. "
                "If you did, the kernels' values are too large: scale the features."
            )
        self.classes_, self.best_score_ = data.classes, best.score - results.optimism()
        self.results_ = results.as_columns()
        self._deficits, self._n_finalists = results.deficits(), results.n_finalists()
        self.best_params_ = params_of(best.candidate)
        if self.probability or (held_out and best.stage.judge.prefers_held_out_offsets(held_out)):
            self.best_params_["offsets"] = "held_out"
            self.results_["params"][self.results_["rank"].argmin()] = self.best_params_.copy()

    def _refit(self, data: Dataset, plan: Plan, results: Results, progress: Progress) -> None:
        shared = ("solver", "class_weight", "probability", "max_basis", "random_state", "device")
        best = HullClassifier(**self.best_params_, **{name: getattr(self, name) for name in shared})
        for name in {"n_features_in_", "feature_names_in_"} & set(vars(self)):
            setattr(best, name, getattr(self, name))
        stage, splitter, held_out = results.best().stage, plan.splitter, results.best_held_out
        progress.fitting(f"{len(data)} rows")
        data = data.mapped(results.best().candidate.columns)
        fit = best._solve(data, plan.workers, fills_missing=True, on_progress=progress.fitting)
        if best._is_calibrated():
            is_smaller = len(stage.data) < len(plan.data) and not (
                stage.basis_share or splitter.splits
            )
            if (
                held_out is None
                or fit.outgrew_basis
                or (is_smaller and not stands_for(held_out, best._model, data))
            ):
                held_out = fit.for_calibration(splitter, plan.workers)
            best._calibrate(fit, splitter, held_out, is_chosen=len(results.rows) > 1)
        self.best_estimator_ = best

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
        column, label = "score", f"held-out {getattr(self.scoring, '__name__', self.scoring)}"
        if self.scoring is None:
            is_ratio = self.criterion == "radius_margin"
            column, label = "criterion", "4R²/D²" if is_ratio else "held-out log loss"
        search = Search(self.results_, column, label, self._n_finalists, self._deficits)
        if ax is not None:
            return draw_choice(ax, search)
        importances, reliability = {}, None
        with suppress(AttributeError):  # the model has none to show
            importances = dict(zip(self._column_names(), self.feature_importances_, strict=True))
        with suppress(AttributeError):
            reliability = self._held_out_rows().conformal().reliability
        return plot_selection(search, importances, reliability)


def _as_list(values: Any, name: str, check: Any) -> list[Any]:
    if not (np.iterable(values) and isinstance(values, Collection) and len(values)):
        raise ValueError(f"{name} must be a list with at least one entry, not {values!r}")
    return [check(value, f"each of {name}") for value in values]
