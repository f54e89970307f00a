"""Fitted LightGBM and XGBoost boosters, as objects or in their own file formats."""

import json
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.fitted import GivenModel, already_fitted
from hedgerow.adapters.inputs import Inputs, readable_columns, within_float32
from hedgerow.adapters.libraries import is_instance
from hedgerow.adapters.scorer import ForeignModel, from_logits
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.flows.dataset import Flows
from hedgerow.readers.names import by_key, column_key
from hedgerow.trees import Forest
from hedgerow.trees.importers.xgboost import best_rounds


def is_booster(given: object) -> bool:
    return is_instance(given, "lightgbm", "Booster") or is_instance(given, "xgboost", "Booster")


def _lightgbm_codes(
    booster: Any, names: Sequence[str], flows: Flows
) -> dict[int, Sequence[object]]:
    """LightGBM keeps pandas' category lists in column order, but not which columns they are."""
    listings = booster.pandas_categorical or []
    kinds = readable_columns(flows)
    known = by_key(kinds)
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column")
    places = [
        index
        for index, name in enumerate(names)
        if kinds.get(known.get(column_key(name), "")) == "category" or index in (declared or ())
    ]
    if listings and len(listings) != len(places):
        raise InputError(
            "Cannot match the LightGBM model's categories to the columns; wrap it in a function."
        )
    return dict(zip(places, listings, strict=False))


def _xgboost_codes(learner: dict[str, Any]) -> dict[int, Sequence[object]]:
    """XGBoost 3.1 and later store each column's categories: numbers, or UTF-8 with offsets."""
    trees = learner["gradient_booster"]
    model = trees.get("gbtree", trees).get("model", {})
    codes: dict[int, Sequence[object]] = {}
    for index, entry in enumerate(model.get("cats", {}).get("enc", [])):
        if "offsets" in entry and entry["values"]:
            text = bytes(value % 256 for value in entry["values"])
            codes[index] = [text[start:end].decode() for start, end in pairwise(entry["offsets"])]
        elif entry["values"]:
            codes[index] = entry["values"]
    return codes


def _learner(booster: Any) -> dict[str, Any]:
    learner: dict[str, Any] = json.loads(booster.save_raw("json"))["learner"]
    return learner


def inputs_of(booster: Any, given: GivenModel) -> Inputs:
    if is_instance(booster, "lightgbm", "Booster"):
        names = given.names(booster.feature_name())
        codes = _lightgbm_codes(booster, names, given.flows)
    else:
        names = given.names(booster.feature_names or range(booster.num_features()))
        codes = _xgboost_codes(_learner(booster))
    return Inputs.of(names, given.flows, given.name, codes)


def _xgboost_predictor(booster: Any) -> Callable[[Floats], Floats]:
    import xgboost

    gives_margins = _learner(booster)["objective"]["name"] in ("multi:softmax", "binary:logitraw")

    def predict(matrix: Floats) -> Floats:
        table = xgboost.DMatrix(
            within_float32(matrix),
            feature_names=booster.feature_names,
            feature_types=booster.feature_types,
            enable_categorical=True,
        )
        scores: Floats = booster.predict(table, output_margin=gives_margins)
        return from_logits(scores) if gives_margins else scores

    return predict


def from_booster(booster: Any, given: GivenModel) -> Candidate:
    """As its `predict` does, LightGBM's stops at the best round, and XGBoost's uses them all."""
    inputs, is_xgboost = inputs_of(booster, given), is_instance(booster, "xgboost", "Booster")
    predict = _xgboost_predictor(booster) if is_xgboost else booster.predict
    read = Forest.from_xgboost if is_xgboost else Forest.from_lightgbm
    model = ForeignModel(
        given.name,
        tuple(inputs.needs),
        lambda frame: predict(inputs(frame)),
        trees=lambda _flows: inputs.view(read(booster)),
        in_float32=is_xgboost,
    )
    about = f"Your {'XGBoost' if is_xgboost else 'LightGBM'} model"
    return already_fitted(given, about, inputs.needs, lambda _flows: model)


def read_lightgbm_file(path: Path) -> Any:
    import lightgbm

    text = path.read_text(errors="replace")
    try:
        if "end of trees" not in text:  # LightGBM aborts the process on a file that is cut short
            raise ValueError
        return lightgbm.Booster(model_str=text)
    except (lightgbm.basic.LightGBMError, ValueError):
        raise InputError(f"{path.name} is not a whole LightGBM model.") from None


def read_xgboost_file(path: Path) -> Any:
    """A file that a scikit-learn wrapper saved predicts as that wrapper does."""
    try:
        import xgboost
    except ImportError:
        raise InputError(f"Reading {path.name} needs XGBoost: pip install xgboost.") from None
    try:
        booster = xgboost.Booster(model_file=bytearray(path.read_bytes()))
    except xgboost.core.XGBoostError:
        raise InputError(f"{path.name} is not an XGBoost model in JSON or UBJSON.") from None
    return best_rounds(booster) if booster.attr("scikit_learn") else booster
