"""The meter's records in the portable columns."""

import socket

import numpy as np
import polars as pl

from hedgerow.readers.captures.headers import ICMP, ICMP_6, TCP, UDP
from hedgerow.readers.conn import COUNTS, EARLIER, OTHER_PROTOCOL, RST, SYN
from hedgerow.readers.events import MACS

_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP_6: "icmp"}


def _addresses(high: np.ndarray, low: np.ndarray) -> pl.Series:
    distinct, places = np.unique(low & 0xFFFFFFFF, return_inverse=True)
    octets = [pl.lit(pl.Series(distinct >> shift & 255)) for shift in (24, 16, 8, 0)]
    texts = pl.select(pl.concat_str(octets, separator=".")).to_series().gather(places)
    six = np.flatnonzero((high != 0) | (low >> 32 != 0xFFFF))
    packed = np.column_stack([high[six], low[six]]).astype(">i8").view("V16").ravel().tolist()
    spelt = {raw: socket.inet_ntop(socket.AF_INET6, raw) for raw in set(packed)}
    return texts.scatter(six, [spelt[raw] for raw in packed]) if packed else texts


def _hardware_addresses(numbers: np.ndarray) -> pl.Series:
    distinct, places = np.unique(numbers, return_inverse=True)
    is_unicast = (distinct != 0) & (distinct >> 40 & 1 == 0)
    texts = [
        number.to_bytes(6).hex(":") if is_own else None
        for number, is_own in zip(distinct.tolist(), is_unicast.tolist(), strict=True)
    ]
    return pl.Series(values=texts, dtype=pl.String).gather(places)


def ends(records: np.ndarray) -> pl.DataFrame:
    """Of packets, or of flows."""
    protocols = pl.Series(records["protocol"].copy())
    return pl.DataFrame(
        {
            "id.orig_h": _addresses(records["source_high"], records["source_low"]),
            "id.orig_p": records["source_port"].astype(np.int64),
            "id.resp_h": _addresses(records["target_high"], records["target_low"]),
            "id.resp_p": records["target_port"].astype(np.int64),
            "proto": protocols.replace_strict(
                _PROTOCOLS, default=OTHER_PROTOCOL, return_dtype=pl.String
            ),
        }
    )


def _measures(flows: np.ndarray, prefix: str) -> pl.DataFrame:
    first, packets, size = (flows[prefix + name] for name in ("first", "packets", "bytes"))
    counts = (packets[:, 0], size[:, 0], packets[:, 1], size[:, 1])
    table = pl.DataFrame({"ts": first.copy(), "duration": flows["last"] - first})
    return table.select(pl.all().round(6)).with_columns(
        pl.Series(name, values.astype(float)) for name, values in zip(COUNTS, counts, strict=True)
    )


def whole_flows(flows: np.ndarray) -> pl.DataFrame:
    """Each flow's totals so far."""
    is_refused = flows["saw_syn"] & (flows["flags"][:, 1] & (SYN | RST) == RST)
    states = np.where(is_refused, 2, flows["packets"][:, 1] > 0)
    totals = _measures(flows, "")
    return totals.select("ts").with_columns(
        *ends(flows),
        *totals.drop("ts"),
        coarse_state=pl.Series(["unanswered", "answered", "rejected"]).gather(states),
    )


def latest_pieces(flows: np.ndarray) -> pl.DataFrame:
    """What each flow has done since its last interim record."""
    began = pl.Series(np.where(flows["continues"], flows["began"], np.nan), nan_to_null=True)
    return _measures(flows, "piece_").with_columns(since=began.round(6))


def hardware(flows: np.ndarray) -> list[pl.Series]:
    sides = zip(MACS, ("source_mac", "target_mac"), strict=True)
    return [_hardware_addresses(flows[field]).alias(name) for name, field in sides]


def earlier_bytes(flows: np.ndarray) -> pl.Series:
    return pl.Series(EARLIER, (flows["bytes"] - flows["piece_bytes"]).sum(axis=1), pl.Float64)
