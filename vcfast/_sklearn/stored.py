"""What the estimators store, and the migration of what earlier releases stored.

A pickle holds plain arrays and public objects only, since those outlive any change inside.
"""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._core.native import build_info
from .columns.column_map import ColumnMap, IdentityMap, map_of_model
from .held_out_rows import HeldOutRows
from .model.calibration import Calibration
from .model.expansion import Expansion
from .model.model import Model, Sample
from .model.public_layout import from_offset_table, from_svc_order, to_offset_table, to_svc_order

State = dict[str, Any]

_FORMAT = 5  # that of 0.5.0; earlier ones have no number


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
        state["_held_out"] = held_out.plain()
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
        state["_held_out"] = HeldOutRows(None, *held_out)
    return state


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
