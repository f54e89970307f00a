"""The service's side: how many flows of each class lie behind many randomised codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats, Ints
from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.flows.dataset import Flows
from hedgerow.flows.values import as_text
from hedgerow.sharing.coder import Coder
from hedgerow.sharing.codes import EPSILON, RECORD, holds_codes, read_codes, read_epsilons
from hedgerow.sharing.randomised_response import RandomisedResponse

_RISK = 0.05  # that an interval misses, and that a comparison finds any rise where there is none


def _received(codes: Flows, coder: Coder, epsilon: float) -> pl.DataFrame:
    """How many `records` hold each `symbol` at each epsilon. One that came twice counts once."""
    if not holds_codes(codes):
        raise InputError("Counting takes the codes that `encode` wrote, and these are not codes.")
    every = pl.concat(
        pl.DataFrame(
            {
                # Without an id, a record cannot be told from another.
                RECORD: (ids := as_text(batch.columns([RECORD]).to_series())).hash(),
                "has_id": ids.is_not_null(),
                "symbol": read_codes(batch, coder)[:, 0],
                EPSILON: read_epsilons(batch, epsilon),
            }
        )
        for batch in codes.batches()
    )
    once = every.filter(pl.col(RECORD).is_first_distinct() | ~pl.col("has_id"))
    if not once.height:
        raise InputError("There are no codes to count.")
    if repeats := every.height - once.height:
        log.warning(f"{repeats:,} records were given more than once, and count once.")
    return once.group_by("symbol", EPSILON).len("records").sort(EPSILON, "symbol")


@dataclass(frozen=True)
class Estimate:
    """Each array has one entry for each class."""

    records: int
    flows: Floats  # unbiased, and so at times below 0
    noise: Floats  # the variance of `flows`, for these very flows
    spread: Floats  # its variance, if other flows had been drawn from the same traffic

    @classmethod
    def of(
        cls, received: pl.DataFrame, mechanism: RandomisedResponse, class_of: Ints, classes: int
    ) -> Self:
        """`class_of` is each symbol's class. Each epsilon's records are estimated on their own."""
        symbols = np.bincount(class_of, minlength=classes)
        flows, noise, spread = np.zeros((3, classes))
        for (epsilon,), part in received.group_by(EPSILON, maintain_order=True):
            used, count = replace(mechanism, epsilon=epsilon), part["records"].to_numpy()
            sent, total = np.bincount(class_of[part["symbol"]], count, classes), count.sum()
            # The chance that a record names the class, if its flow is not of it, and if it is.
            wrongly, rightly = used.sent_share(0, symbols), used.sent_share(1, symbols)
            gain = used.signal
            flows += (own := (sent - total * wrongly) / gain)
            own = own.clip(0, total)
            noise += (
                own * rightly * (1 - rightly) + (total - own) * wrongly * (1 - wrongly)
            ) / gain**2
            share = (sent + 1) / (total + 2)  # so that a class which nobody named is not certain
            spread += total * share * (1 - share) / gain**2
        return cls(int(received["records"].sum()), flows, noise, spread)

    def table(self) -> dict[str, Floats]:
        reach = NormalDist().inv_cdf(1 - _RISK / 2) * np.sqrt(self.noise)
        return {
            "flows": self.flows,
            "low": np.round(self.flows - reach).clip(0, self.records).astype(np.int64),
            "high": np.round(self.flows + reach).clip(0, self.records).astype(np.int64),
            "share": self.flows / self.records,
        }

    def against(self, before: "Estimate") -> dict[str, np.ndarray]:
        """A one-sided test of each class's share, with the risk divided among the classes."""
        was = before.flows / before.records
        error = np.sqrt(self.spread / self.records**2 + before.spread / before.records**2)
        needed = NormalDist().inv_cdf(1 - _RISK / len(was)) * error
        return {"share_before": was, "risen": self.flows / self.records - was > needed}


def count_classes(
    coder: Coder, class_of: Ints, names: Sequence[str], codes: Flows, before: Flows | None
) -> pl.DataFrame:
    mechanism = coder.mechanism
    assert mechanism

    def estimate(given: Flows) -> Estimate:
        received = _received(given, coder, mechanism.epsilon)
        return Estimate.of(received, mechanism, class_of, len(names))

    now = estimate(codes)
    compared = {} if before is None else now.against(estimate(before))
    return pl.DataFrame({"class": names, **now.table(), **compared})
