"""Someone else's ONNX model: one matrix in, or one input for each column."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.classes import class_key
from hedgerow.adapters.fitted import GivenModel, already_fitted
from hedgerow.adapters.inputs import Inputs, kinds_of, locate, readable_columns, within_float32
from hedgerow.adapters.scorer import (
    NO_TREES,
    ForeignModel,
    are_probabilities,
    from_logits,
    run_users_code,
)
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.core.threads import thread_count
from hedgerow.flows.labels import is_benign_word
from hedgerow.flows.layout import matching

_TYPES = {"tensor(double)": np.float64, "tensor(int64)": np.int64, "tensor(int32)": np.int32}
_LABELS = ("tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)")
_NOTES = (f"{NO_TREES} ONNX graphs are only run, not read.",)


@cache
def _session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count(), 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _tensor(values: np.ndarray, slot: Any) -> np.ndarray:
    if slot.type != "tensor(string)":
        values = within_float32(values.astype(float)).astype(_TYPES.get(slot.type, np.float32))
    return values[:, None] if values.ndim < len(slot.shape) else values


def _table(output: Any) -> Floats:
    """scikit-learn's exporter gives a dict of the classes' probabilities for each row."""
    return np.array([list(row.values()) for row in output] if isinstance(output, list) else output)


def _labels_shown(probabilities: Floats, predicted: np.ndarray) -> list[object]:
    """A tensor does not name its classes, so each gets the label of the flows that it suits."""
    count = max(2, probabilities.reshape(len(predicted), -1).shape[1])
    if probabilities.size == len(predicted):
        probabilities = np.column_stack([1 - probabilities, probabilities])
    places = {
        label: int(probabilities[predicted == label].mean(axis=0).argmax())
        for label in np.unique(predicted)
    }
    if count == len(places) == 2:  # whatever its threshold, they are in the order of their scores
        return sorted(places, key=lambda label: probabilities[predicted == label, 1].mean())
    if all(class_key(label) == str(place) for label, place in places.items()):
        return list(range(count))
    has_benign = count > 2 or any(is_benign_word(str(label)) for label in places)
    by_place = {place: label for label, place in places.items()}
    return [by_place.get(i, f"output {i}" if has_benign else "benign") for i in range(count)]


def _as_foreign_model(
    name: str,
    graph: bytes,
    columns: tuple[str, ...],
    arrays: Callable[[pl.DataFrame], list[np.ndarray]],
    flows: pl.DataFrame,
) -> ForeignModel:
    """Exporters put the label first, if there is one, and the scores last."""

    def run(frame: pl.DataFrame) -> Any:
        pairs = zip(_session(graph).get_inputs(), arrays(frame), strict=True)
        return _session(graph).run(None, {slot.name: _tensor(one, slot) for slot, one in pairs})

    def outputs(frame: pl.DataFrame) -> Floats:
        return as_probabilities(_table(run(frame)[-1]))

    shown, slots = run_users_code(name, run, flows), _session(graph).get_outputs()
    scores = _table(shown[-1])
    if slots[-1].type in _LABELS and not set(map(class_key, np.unique(scores))) <= {"0", "1"}:
        raise InputError(f"{name} gives only labels; export it with its probabilities.")
    as_probabilities: Any = np.asarray if are_probabilities(scores) else from_logits
    model = ForeignModel(name, columns, outputs, notes=_NOTES)
    if isinstance(shown[-1], list):
        model = replace(model, labels=list(shown[-1][0]))
    if len(slots) == 1 or slots[0].type not in _LABELS:
        return model
    labels = model.labels or _labels_shown(as_probabilities(scores), shown[0].ravel())
    keys = np.array(list(map(class_key, labels)))

    def predict(frame: pl.DataFrame) -> np.ndarray:
        """A label that none of those flows had is that of the likeliest output."""
        given = np.array([class_key(label) for label in run(frame)[0].ravel()])
        if (is_known := np.isin(given, keys)).all():
            return given
        return np.where(is_known, given, keys[model.probabilities(frame).argmax(axis=1)])

    return replace(model, labels=labels, predict=predict)


def from_file(path: Path, given: GivenModel) -> Candidate:
    graph, flows, name = path.read_bytes(), given.flows, given.name
    try:
        slots = _session(graph).get_inputs()
    except Exception:  # ONNX Runtime's errors share no narrower class
        raise InputError(
            f"{path.name} is not a Hedgerow, LightGBM, XGBoost or ONNX model."
        ) from None
    names = [slot.name for slot in slots]
    if len(slots) == 1 and not matching(names, readable_columns(flows)):
        width = slots[0].shape[-1]
        width = width if isinstance(width, int) else len(given.own.columns or flows.features)
        inputs = Inputs.of(given.names(range(width)), flows, path.name)
        needs = inputs.needs

        def arrays(frame: pl.DataFrame) -> list[np.ndarray]:
            return [inputs(frame)]
    else:
        found = list(locate(given.names(names), flows, path.name).values())
        needs = kinds_of(found, flows)

        def arrays(frame: pl.DataFrame) -> list[np.ndarray]:
            filled = frame.with_columns(pl.col(pl.String).fill_null(""))
            return [filled[column].to_numpy() for column in found]

    def describe(rows: pl.DataFrame) -> ForeignModel:
        return _as_foreign_model(name, graph, tuple(needs), arrays, rows)

    return already_fitted(given, "Your ONNX model", needs, describe)
