"""Someone else's PyTorch module: one matrix in, and logits or probabilities out."""

import copy
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from hedgerow.adapters.candidate import Candidate
from hedgerow.adapters.fitted import GivenModel, already_fitted
from hedgerow.adapters.inputs import Inputs
from hedgerow.adapters.scorer import ForeignModel, are_probabilities, from_logits, run_users_code
from hedgerow.core.arrays import Floats
from hedgerow.core.errors import InputError, listed

_BATCH_ROWS = 4_096
# As autograd names them.
_RESHAPES = ("Squeeze", "Unsqueeze", "View", "UnsafeView", "Reshape", "Select", "Slice", "Clone")
_LINEAR = ("Addmm", "Mm", "Mv", "AddBackward", "Convolution")


def _as_tensor(module: Any, matrix: Floats) -> Any:
    import torch

    kind = next((one.dtype for one in module.parameters()), torch.float32)
    return torch.tensor(np.ascontiguousarray(matrix), dtype=kind)


def _outputs(module: Any, matrix: Floats) -> Floats:
    import torch

    with torch.no_grad():
        parts = _as_tensor(module, matrix).split(_BATCH_ROWS)
        # A module that squeezes its output drops the rows' axis from a batch of one.
        return torch.cat([module(part).reshape(len(part), -1) for part in parts]).double().numpy()


def _ends_in_a_linear_layer(module: Any, matrix: Floats) -> bool:
    step = module(_as_tensor(module, matrix[:2]).requires_grad_()).grad_fn
    while step is not None and step.name().startswith(_RESHAPES):
        step = step.next_functions[0][0]
    return step is not None and step.name().startswith(_LINEAR)


def _as_foreign_model(name: str, module: Any, inputs: Inputs, flows: pl.DataFrame) -> ForeignModel:
    def gives_logits(frame: pl.DataFrame) -> bool:
        """A network with little to say may keep its logits between 0 and 1, so look at both."""
        matrix = inputs(frame)
        is_outside = not are_probabilities(_outputs(module, matrix))
        return is_outside or _ends_in_a_linear_layer(module, matrix)

    def outputs(frame: pl.DataFrame) -> Floats:
        found = _outputs(module, inputs(frame))
        if are_logits:
            return from_logits(found)
        # A sigmoid for each class need not add up to 1.
        return (
            found if found.shape[1] == 1 else found / found.sum(axis=1, keepdims=True).clip(1e-30)
        )

    try:
        are_logits = run_users_code(name, gives_logits, flows)
    except InputError as error:
        raise InputError(
            f"{error} It was given {len(inputs.each)} inputs, from {listed(inputs.needs, 5)}; to "
            "name others, pass hedgerow.OwnModel(module, columns=[...])."
        ) from error
    note = (
        f"It was given {listed(inputs.needs, 5)}, in that order, and its outputs were read as "
        f"{'logits' if are_logits else 'probabilities'}."
    )
    return ForeignModel(name, tuple(inputs.needs), outputs, notes=(note,))


def from_module(given: GivenModel) -> Candidate:
    """A copy runs on the CPU, in evaluation mode, so that the user's own is left as it is."""
    module = run_users_code(given.name, copy.deepcopy, given.own.model).cpu().eval()
    numbers = [name for name, kind in given.flows.features.items() if kind == "number"]
    inputs = Inputs.of(given.own.columns or numbers, given.flows, given.name)
    describe = partial(_as_foreign_model, given.name, module, inputs)
    return already_fitted(given, "Your PyTorch module", inputs.needs, describe)
