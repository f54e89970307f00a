"""Made-up flows and events, as the rows that a sequential model judges."""

from typing import Any

import numpy as np
import polars as pl

from hedgerow.core.arrays import Floats
from hedgerow.readers.events import DNS_PORT, as_events

Host = tuple[Any, Any]  # its address and its hardware address: each one value, or one for each row


def _column(value: Any) -> pl.Expr:
    return pl.lit(pl.Series(value) if isinstance(value, list | np.ndarray | pl.Series) else value)


def rows(times: Floats, client: Host, server: Host, service: str, **more: Any) -> pl.DataFrame:
    """One row for each time. The client's port follows from the time, so a flow's events match."""
    proto, _, port = service.partition("/")
    ends = {
        "id.orig_h": client[0],
        "id.orig_p": 32_768 + (times * 1e3).astype(np.int64) % 28_000,
        "id.resp_h": server[0],
        "id.resp_p": int(port or 0),
        "orig_mac": client[1],
        "resp_mac": server[1],
        "proto": proto,
    }
    table = pl.DataFrame({"ts": np.round(times, 6)})
    return as_events(table.with_columns(**{n: _column(v) for n, v in (ends | more).items()}))


def flows(
    times: Floats,
    client: Host,
    server: Host,
    service: str,
    sent: Any,
    received: Any,
    duration: Any = 0.3,
) -> pl.DataFrame:
    """A flow that received nothing was not answered."""
    sizes = {"orig_ip_bytes": sent, "resp_ip_bytes": received, "duration": duration}
    table = rows(times, client, server, service, **sizes)
    is_answered = pl.col("resp_ip_bytes") > 0
    return table.with_columns(
        pl.col("orig_ip_bytes", "resp_ip_bytes").round(),
        orig_pkts=(pl.col("orig_ip_bytes") / 1_000).ceil(),
        resp_pkts=(pl.col("resp_ip_bytes") / 1_000).ceil(),
        coarse_state=pl.when(is_answered).then(pl.lit("answered")).otherwise(pl.lit("unanswered")),
    )


def look_ups(
    times: Floats, client: Host, resolver: Host, name: Any, address: Any = None
) -> pl.DataFrame:
    """Each one's flow and question, and its answer if there is an `address`."""
    ends = (times, client, resolver, f"udp/{DNS_PORT}")
    question = rows(*ends, event="question", name=name, count=1)
    length = question["name"].str.len_bytes()
    parts = [flows(*ends, 46 + length, 62 + length, 0.02), question]
    if address is not None:
        parts.append(rows(*ends, event="answer", name=name, address=address, count=1))
    return pl.concat(parts)
