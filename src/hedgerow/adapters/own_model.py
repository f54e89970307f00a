"""What users can tell an audit of a fitted model that does not say it itself."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class OwnModel:
    """A fitted model or a model file, with names for its classes and its inputs, in its order.

    >>> import lightgbm
    >>> flows = hedgerow.read_flows("flows.csv").to_frame()
    >>> columns = ["duration", "orig_bytes", "resp_bytes"]
    >>> inputs, is_benign = flows[columns].to_numpy(), flows["label"] == "Benign"
    >>> model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(inputs, is_benign)
    >>> mine = hedgerow.OwnModel(model, classes=["attack", "benign"], columns=columns)
    >>> hedgerow.audit(flows, detectors=mine, quick=True, require="fpr<=0.1").passed
    True
    """

    model: Any
    _: KW_ONLY
    classes: Sequence[object] = ()
    columns: Sequence[str] = ()
