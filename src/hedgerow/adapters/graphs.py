"""Someone else's ONNX model: one matrix in, or one input for each column."""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.inputs import Inputs, locate, offered
from hedgerow.adapters.scorer import NO_TREES, FunctionScorer, already_fitted
from hedgerow.core.errors import InputError
from hedgerow.core.threads import thread_count
from hedgerow.flows.dataset import Flows
from hedgerow.flows.labels import is_benign_word
from hedgerow.flows.layout import matching

_TYPES = {"tensor(double)": np.float64, "tensor(int64)": np.int64, "tensor(int32)": np.int32}


@cache
def _session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = thread_count(), 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _tensor(values: np.ndarray, slot: Any) -> np.ndarray:
    if slot.type != "tensor(string)":
        values = values.clip(-3e38, 3e38).astype(_TYPES.get(slot.type, np.float32))
    return values[:, None] if values.ndim < len(slot.shape) else values


def _scores(graph: bytes, feeds: dict[str, np.ndarray]) -> Any:
    """The last output, which is where exporters put the probabilities."""
    found = _session(graph).run(None, feeds)[-1]
    if not isinstance(found, list):
        return found
    benign = [key for key in found[0] if key == 0 or is_benign_word(str(key))]
    if not benign:
        raise InputError("Cannot tell which of the ONNX model's classes is benign.")
    return np.clip([1 - sum(row[key] for key in benign) for row in found], 0, 1)


def from_file(path: Path, flows: Flows) -> Candidate:
    graph = path.read_bytes()
    try:
        slots = _session(graph).get_inputs()
    except Exception:  # ONNX Runtime's errors share no narrower class
        raise InputError(
            f"{path.name} is not a Hedgerow, LightGBM, XGBoost or ONNX model."
        ) from None
    names = [slot.name for slot in slots]
    if len(slots) == 1 and not matching(names, offered(flows)):
        width = slots[0].shape[-1] if isinstance(slots[0].shape[-1], int) else len(flows.features)
        inputs = Inputs.of([f"x{index}" for index in range(width)], flows, path.name)
        needs = inputs.needs

        def arrays(frame: pl.DataFrame) -> list[np.ndarray]:
            return [inputs(frame)]
    else:
        found = locate(names, flows, path.name)
        needs = {column: offered(flows)[column] for column in found.values()}

        def arrays(frame: pl.DataFrame) -> list[np.ndarray]:
            filled = frame.with_columns(pl.col(pl.String).fill_null(""))
            return [filled[found[name]].to_numpy() for name in names]

    def predict(frame: pl.DataFrame) -> Any:
        pairs = zip(_session(graph).get_inputs(), arrays(frame), strict=True)
        return _scores(graph, {slot.name: _tensor(values, slot) for slot, values in pairs})

    scorer = FunctionScorer(
        path.stem, predict, tuple(needs), (f"{NO_TREES} ONNX graphs are only run, not read.",)
    )
    return already_fitted(path.stem, "Your ONNX model", lambda _job: scorer, needs)
