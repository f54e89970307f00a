"""A model as its service meets it. If its codes are randomised, so are its verdicts."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.model.contract import Model
from hedgerow.model.scorer import Facts, Scorer
from hedgerow.sharing.randomised_response import RandomisedResponse


def mechanism_of(model: Model) -> RandomisedResponse | None:
    return coder.mechanism if (coder := model.coder()) else None


@dataclass(frozen=True)
class _Randomised(Scorer):
    inner: Scorer
    rng: np.random.Generator

    @property
    def class_count(self) -> int | None:
        return self.inner.class_count

    def assess(self, frame: pl.DataFrame) -> tuple[Floats, Floats]:
        coder = self.inner.coder()
        assert coder and coder.mechanism
        return coder.assess_code(coder.mechanism(coder.code(frame), self.rng))

    def margin(self, frame: pl.DataFrame) -> Floats:
        return self.assess(frame)[0]

    def facts(self) -> Facts:
        return self.inner.facts()


def as_deployed(model: Model, rng: np.random.Generator) -> Model:
    """It judges flows as `encode` and then `score` would, with new noise each time."""
    if not mechanism_of(model):
        return model
    return model.with_heads(
        [replace(one, scorer=_Randomised(one.scorer, rng)) for one in model.heads]
    )


def deployed_alert_rate(model: Model, rate: float) -> float:
    """How often the service alerts on flows whose true symbols alert at this rate."""
    if not (mechanism := mechanism_of(model)):
        return rate
    alerting = model.judge_codes(np.arange(mechanism.symbols)[:, None]).alert
    return mechanism.sent_share(rate, int(alerting.sum()))


def deployed_rates(model: Model, rates: dict[str, float]) -> dict[str, float]:
    """Metrics of the true symbols, with the noise added to each `fpr`, `recall` and `fnr`."""
    if not mechanism_of(model):
        return rates

    def deployed(name: str, rate: float) -> float:
        if name.startswith("fnr"):
            return 1 - deployed_alert_rate(model, 1 - rate)
        return deployed_alert_rate(model, rate) if name.startswith(("fpr", "recall")) else rate

    return {name: deployed(name, rate) for name, rate in rates.items()}
