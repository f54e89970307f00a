"""Scoring batches on a Dask cluster. This process reads them, so workers need no shared disk."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from hedgerow.core.cluster import map_in_order
from hedgerow.core.progress import log
from hedgerow.flows.dataset import Flows
from hedgerow.model.contract import Model
from hedgerow.model.unjudged import counting_unjudged
from hedgerow.sharing.codes import holds_codes


def score_on_cluster(
    model: Model, flows: Flows, address: str, *, explain: bool
) -> Iterator[pl.DataFrame]:
    if model.is_sequential or holds_codes(flows):
        why = "this model needs its flows in order" if model.is_sequential else "codes are quick"
        log.warning(f"Scoring here, and not on the cluster: {why}.")
        return model.score_batches(flows, explain=explain)
    identifiers = model.schema.identifiers(flows)
    score = partial(model.score_batch, identifiers=identifiers, state=None, explain=explain)
    return counting_unjudged(map_in_order(address, score, model.read_batches(flows)))
