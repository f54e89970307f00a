"""Fitted LightGBM and XGBoost models, as objects or in their own file formats."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.inputs import Inputs, offered
from hedgerow.adapters.libraries import is_instance
from hedgerow.adapters.scorer import FunctionScorer, already_fitted, with_trees
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.detectors.job import Job
from hedgerow.flows.dataset import Flows
from hedgerow.model.scorer import Scorer
from hedgerow.readers.names import by_key, column_key
from hedgerow.trees import Forest


def _candidate(
    name: str,
    library: str,
    inputs: Inputs,
    predict: Callable[[Floats], Floats],
    read: Callable[[], Forest],
) -> Candidate:
    def scores(matrix: Floats) -> Floats:
        if (found := predict(matrix)).ndim == 2 and found.shape[1] > 2:
            raise InputError(
                f"{name} has {found.shape[1]} classes and does not say which is benign; "
                "wrap it in a function that returns the chance of an attack."
            )
        return found

    def make(job: Job) -> Scorer:
        plain = FunctionScorer(name, lambda frame: scores(inputs(frame)), tuple(inputs.needs))
        return with_trees(plain, lambda: inputs.view(read()), job.roles.fit.frame)

    return already_fitted(name, f"Your {library} model", make, inputs.needs)


def _lightgbm_codes(booster: Any, flows: Flows) -> dict[int, Sequence[object]]:
    """LightGBM keeps pandas' category lists in column order, but not which columns they are."""
    listings = booster.pandas_categorical or []
    kinds, known = offered(flows), by_key(offered(flows))
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column")
    places = [
        index
        for index, name in enumerate(booster.feature_name())
        if kinds.get(known.get(column_key(name), "")) == "category" or index in (declared or ())
    ]
    if listings and len(listings) != len(places):
        raise InputError(
            "Cannot match the LightGBM model's categories to the columns; wrap it in a function."
        )
    return dict(zip(places, listings, strict=False))


def _from_lightgbm(booster: Any, name: str, flows: Flows) -> Candidate:
    inputs = Inputs.of(booster.feature_name(), flows, name, _lightgbm_codes(booster, flows))
    return _candidate(
        name, "LightGBM", inputs, booster.predict, lambda: Forest.from_lightgbm(booster)
    )


def _xgboost_codes(booster: Any) -> dict[int, Sequence[object]]:
    """XGBoost 3.1 and later store each column's categories: numbers, or UTF-8 with offsets."""
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"].get("model", {})
    codes: dict[int, Sequence[object]] = {}
    for index, entry in enumerate(model.get("cats", {}).get("enc", [])):
        if "offsets" in entry and entry["values"]:
            text = bytes(value % 256 for value in entry["values"])
            codes[index] = [text[start:end].decode() for start, end in pairwise(entry["offsets"])]
        elif entry["values"]:
            codes[index] = entry["values"]
    return codes


def _from_xgboost(booster: Any, name: str, flows: Flows) -> Candidate:
    import xgboost

    if (best := booster.attr("best_iteration")) is not None:
        booster = booster[: int(best) + 1]
    names = booster.feature_names or [f"f{index}" for index in range(booster.num_features())]

    def predict(matrix: Floats) -> Floats:
        table = xgboost.DMatrix(
            matrix.clip(-3e38, 3e38),
            feature_names=booster.feature_names,
            feature_types=booster.feature_types,
            enable_categorical=True,
        )
        scores: Floats = booster.predict(table)
        return scores

    inputs = Inputs.of(names, flows, name, _xgboost_codes(booster))
    return _candidate(name, "XGBoost", inputs, predict, lambda: Forest.from_xgboost(booster))


def from_object(given: Any, name: str, flows: Flows) -> Candidate | None:
    """None unless it is a fitted booster whose positive class is plainly the attack."""
    is_lightgbm = is_instance(given, "lightgbm", "Booster", "LGBMModel")
    if not is_lightgbm and not is_instance(given, "xgboost", "Booster", "XGBModel"):
        return None
    if hasattr(given, "fit"):
        if not given.__sklearn_is_fitted__() or list(getattr(given, "classes_", ())) != [0, 1]:
            return None
        given = given.booster_ if is_lightgbm else given.get_booster()
    return (_from_lightgbm if is_lightgbm else _from_xgboost)(given, name, flows)


def from_lightgbm_file(path: Path, flows: Flows) -> Candidate:
    import lightgbm

    text = path.read_text(errors="replace")
    try:
        if "end of trees" not in text:  # LightGBM aborts the process on a file that is cut short
            raise ValueError
        booster = lightgbm.Booster(model_str=text)
    except (lightgbm.basic.LightGBMError, ValueError):
        raise InputError(f"{path.name} is not a whole LightGBM model.") from None
    return _from_lightgbm(booster, path.stem, flows)


def from_xgboost_file(path: Path, flows: Flows) -> Candidate:
    try:
        import xgboost
    except ImportError:
        raise InputError(f"Reading {path.name} needs XGBoost: pip install xgboost.") from None
    try:
        booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
    except xgboost.core.XGBoostError:
        raise InputError(f"{path.name} is not an XGBoost model in JSON or UBJSON.") from None
    return _from_xgboost(booster, path.stem, flows)
