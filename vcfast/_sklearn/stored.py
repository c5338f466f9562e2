"""What the estimators store, and the migration of what earlier releases stored.

A pickle holds plain arrays and public objects only, since those outlive any change inside.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._core.kernels import Precomputed
from .._core.matrix import upload
from .._core.native import build_info
from .columns.column_map import ColumnMap, IdentityMap, map_of_model
from .data.dataset import Dataset
from .data.rows import Rows, working_type
from .evaluation.conformal import Conformal
from .evaluation.training_rows import FinalFit, TrainingRows
from .grouping.splitter import Splitter
from .held_out_rows import HeldOutRows
from .model.calibration import Calibration
from .model.expansion import Expansion
from .model.model import Candidate, Model, Sample
from .model.planner import Planner
from .model.public_layout import from_offset_table, from_svc_order, to_offset_table, to_svc_order

State = dict[str, Any]

_FORMAT = 6  # that of 0.6.0; those before 0.5.0 have no number
_DATA_FIELDS = ("index", "y", "sample_weights", "weights", "sizes", "classes", "names", "seed")


def saved(state: State) -> State:
    state = state | {"_format": _FORMAT}
    if (model := state.get("_model")) is not None:
        state["_model"] = {
            "classes": model.classes,
            "n_features": model.n_features,
            "columns": None if isinstance(model.columns, IdentityMap) else model.columns,
            "kernel": model.kernel,
            "expansion": _saved_expansion(model.expansion),
            "calibration": model.calibration and asdict(model.calibration),
            "decides_by_votes": model.decides_by_votes,
            "fills": None if model.columns.encodings else model.columns._fills,
            "sample": model.sample and (_plain(model.sample.rows), model.sample.weights),
        }
    if (held_out := state.get("_held_out")) is not None:
        state["_held_out"] = _saved_held_out(held_out)
    return state


def loaded(state: State, defaults: State) -> State:
    """`defaults` are for parameters that are newer than the state."""
    state = defaults | state
    if (number := state.pop("_format", None)) is None:
        (_migrate_selector if "kernels" in state else _migrate_classifier)(state)
    elif number > _FORMAT:
        raise ValueError(
            "this estimator was stored by a later release of vcfast; upgrade to load it"
        )
    if "results_" in state and "_deficits" not in state:
        _migrate_plot(state)
    if not _is_present(state["device"]):
        state["device"] = None
    if (model := state.get("_model")) is not None:
        expansion = _loaded_expansion(model["expansion"], model["n_features"])
        calibration = model["calibration"] and Calibration(**model["calibration"])
        if sample := model.get("sample"):
            sample = Sample(_rows(sample[0], model["n_features"]), sample[1])
        names, fills = state.get("feature_names_in_"), model.get("fills")
        state["_model"] = Model(
            model["classes"],
            model["n_features"],
            map_of_model(model["columns"], model["n_features"], names, fills),
            model["kernel"],
            expansion,
            calibration,
            model["decides_by_votes"],
            sample,
        )
    if (held_out := state.get("_held_out")) is not None:
        state["_held_out"] = _loaded_held_out(state["_model"], state["device"], *held_out)
    return state


def _saved_held_out(held_out: HeldOutRows) -> tuple[Any, ...]:
    """Storing starts no fit. Rows that still need one are stored for it, unless they are many."""
    conformal, rows = tuple(held_out.conformal()), held_out.rows
    if rows is None:
        return conformal, held_out.found, None
    if not rows.can_be_stored:
        return conformal, None, None
    fit, data = rows.fit, rows.fit.data
    unfinished = {
        "X": _plain(data.rows.X),
        "data": {name: getattr(data, name) for name in _DATA_FIELDS},
        "splitter": vars(rows.splitter),
        "candidate": tuple(fit.candidate),
        "max_basis": fit.planner.max_basis,
        "solver": None if fit.planner.is_default_solver else fit.planner.solver,
        "hull_weights": None if fit.hull_weights is None else fit.hull_weights.numpy(force=True),
        "calibration": asdict(rows.calibration),
    }
    return conformal, held_out.found, unfinished


def _loaded_held_out(
    model: Model, device: Any, conformal: Any, found: Any, unfinished: State | None = None
) -> HeldOutRows:
    if unfinished is None:
        return HeldOutRows(None, found=found, thresholds=Conformal(*conformal))
    device = torch.empty(0, device=device or "cpu").device
    X, candidate = _rows(unfinished["X"], model.n_features), Candidate(*unfinished["candidate"])
    rows = Rows(X, unfinished["data"]["index"], device, working_type(X), candidate.columns)
    gram = upload(X, device) if isinstance(model.kernel, Precomputed) else None
    weights = unfinished["hull_weights"]
    fit = FinalFit(
        Dataset(rows=rows, gram=gram, **unfinished["data"]),
        candidate,
        Planner.of(unfinished["max_basis"], unfinished["solver"], device),
        None if weights is None else upload(np.array(weights), device),
    )
    splitter, calibration = (
        Splitter(**unfinished["splitter"]),
        Calibration(**unfinished["calibration"]),
    )
    kept = TrainingRows(fit, splitter, model, calibration)
    return HeldOutRows(kept, found=found, thresholds=Conformal(*conformal))


def _saved_expansion(expansion: Expansion) -> State:
    parts = vars(expansion) | {"offsets": to_offset_table(expansion.offsets)}
    if expansion.normals is not None:
        parts["normals"] = to_svc_order(expansion.normals)
    return {name: _plain(value) for name, value in parts.items()}


def _loaded_expansion(plain: State, columns: int) -> Expansion:
    parts = {name: _rows(value, columns) for name, value in plain.items()}
    parts["offsets"] = from_offset_table(parts["offsets"])
    if parts["normals"] is not None:
        parts["normals"] = from_svc_order(parts["normals"])
    return Expansion(**parts)


def _is_present(device: Any) -> bool:
    """A model that was fitted on a GPU predicts on the CPU where it finds none."""
    if not str(device).startswith("cuda"):
        return True
    return build_info()["cuda"] and (torch.device(device).index or 0) < torch.cuda.device_count()


def _plain(rows: Any) -> Any:
    return (rows.data, rows.indices, rows.indptr) if sparse.issparse(rows) else rows


def _rows(plain: Any, columns: int) -> Any:
    if not isinstance(plain, tuple):
        return plain
    rows = sparse.csr_array(plain, shape=(len(plain[2]) - 1, columns))
    rows.check_format()
    return rows


def _take_columns(state: State) -> ColumnMap | None:
    scales, knots = state.pop("feature_scales_", None), state.pop("feature_knots_", None)
    return None if scales is None else ColumnMap(scales, knots, state.get("feature_names_in_"))


def _migrate_classifier(state: State) -> None:
    """Up to 0.4.0 the model was loose attributes, and voted even if it had probabilities."""
    if "offsets_" not in state:
        return
    slope, biases = state.pop("probability_slope_", None), state.pop("probability_biases_", None)
    state["columns"] = _take_columns(state)
    state["_model"] = {
        "classes": state.pop("classes_"),
        "n_features": state["n_features_in_"],
        "columns": state["columns"],
        "kernel": state.pop("kernel_"),
        "expansion": {
            "support": state.pop("support_"),
            "vectors": state.pop("support_vectors_"),
            "sizes": state.pop("n_support_"),
            "multipliers": state.pop("multipliers_"),
            "offsets": state.pop("offsets_"),
            "normals": state.pop("coef_", None),
            "is_exact": state.pop("exact_", True),
        },
        "calibration": None if slope is None else {"slope": slope, "biases": biases},
        "decides_by_votes": True,
    }


def _migrate_selector(state: State) -> None:
    """Up to 0.4.0, None meant "rbf", and the choice lacked its column map."""
    if state["kernels"] is None:
        state["kernels"] = "rbf"
    if (results := state.get("results_")) is None:
        return
    criterion, is_error_rate = state.pop("best_criterion_"), state["criterion"] == "span"
    state.setdefault("best_score_", is_error_rate - criterion)
    missing = {
        "scales": np.full(len(results["rank"]), "none"),
        "score": is_error_rate - results["criterion"],
    }
    state["results_"] = missing | results
    # Only the classifier kept the knots, so after refit=False the scales are all there is.
    columns = _take_columns(state)
    if columns := state["best_estimator_"].columns if "best_estimator_" in state else columns:
        state["best_params_"] = state["best_params_"] | {"columns": columns}
        results["params"][results["rank"].argmin()] = state["best_params_"].copy()


def _migrate_plot(state: State) -> None:
    """0.5.0 kept each grid's criterion in the first stage alone, and earlier releases none."""
    results, criteria = state["results_"], state.pop("_first_criteria", {})
    rows, best = results["n_rows"], results["rank"].argmin()
    state["_n_finalists"] = int((rows == rows[best]).sum())
    # The criteria do not tell which grid was chosen, unless there was only that stage.
    is_one_stage = rows[rows > 0].min() == rows[best]
    least = min(criteria.values(), default=0)
    deficits = {name: (value - least, int(rows[best])) for name, value in criteria.items()}
    state["_deficits"] = deficits if is_one_stage else {}
