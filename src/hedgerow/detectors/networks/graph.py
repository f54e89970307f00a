"""An exported network, run by ONNX Runtime. It may come from a stranger's model file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError
from hedgerow.core.threads import parallel_map
from hedgerow.detectors.networks.vetting import vet
from hedgerow.model.manifest import InMembers, Members
from hedgerow.trees.tables import row_blocks

# Vector code and its scalar tail round differently. With whole vectors there is no tail, so a
# row's result is the same to the bit in any batch.
ROW_MULTIPLE = 16
_ONLY_FATAL = 4


def whole_vectors(rows: int) -> int:
    return max(1, -(-rows // ROW_MULTIPLE)) * ROW_MULTIPLE


def by_blocks(work: Callable[[Floats], Floats], x: Floats, most: int = 1024) -> Floats:
    """`work` on blocks of rows that stay in cache, shared among the threads."""
    blocks = row_blocks(len(x), multiple=ROW_MULTIPLE, most=most) or [slice(0)]
    return np.concatenate(parallel_map(work, [x[rows] for rows in blocks]))


@dataclass(frozen=True)
class OnnxGraph:
    """Maps (rows, inputs) to (rows, `width`) in float32, on the calling thread."""

    onnx: bytes = field(repr=False)
    width: int

    def __post_init__(self) -> None:
        vet(self.onnx)

    def __reduce__(self) -> tuple[type, tuple[bytes, int]]:
        return OnnxGraph, (self.onnx, self.width)

    @cached_property
    def _session(self) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _ONLY_FATAL
        options.enable_mem_pattern = False  # it would keep a plan for every batch size
        options.add_session_config_entry("session.load_model_format", "ONNX")
        return onnxruntime.InferenceSession(
            self.onnx, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )

    def __call__(self, x: Floats) -> Floats:
        rows = len(x)
        if rows != whole_vectors(rows):
            x = np.concatenate([x, np.zeros((whole_vectors(rows) - rows, x.shape[1]), x.dtype)])
        try:
            (y,) = self._session.run(None, {"x": np.ascontiguousarray(x, np.float32)})
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise InputError("A network in the model cannot be run.") from error
        if y.shape != (len(x), self.width) or y.dtype != np.float32:
            raise InputError("A network in the model gives output of the wrong shape.")
        result: Floats = y[:rows]
        return result


def _load_graph(members: Members, name: object) -> bytes:
    vet(graph := members.content(name))
    return graph


StoredGraph = Annotated[
    bytes, InMembers(_load_graph, lambda members, graph: members.add(graph, "onnx"))
]


def finite(values: Floats) -> Floats:
    """Inputs are bounded, so only a damaged network overflows."""
    if not np.isfinite(values).all():
        raise InputError("A network in the model gives values that are not finite.")
    return values
