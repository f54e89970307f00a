"""The portable columns, worked out from those of Argus, CICFlowMeter, NFStream and NetFlow."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import polars as pl

from hedgerow.flows.exporter_records import ExporterRecords
from hedgerow.readers.batch import Batch
from hedgerow.readers.conn import (
    ETHERNET_BYTES,
    RST,
    SYN,
    VLAN_TAG_BYTES,
    coarse_state,
    has_flag,
    is_refusal,
)
from hedgerow.readers.names import column_key

REPLY_FLAGS = "reply_flags"  # pairing adds it to nfdump's records

Columns = dict[str, pl.Series | None]


def _state(reply: pl.Series | None, refused: pl.Series | bool) -> pl.Series | None:
    return None if reply is None else pl.select(coarse_state(reply, refused)).to_series()


def _scaled(values: pl.Series | None, unit: float) -> pl.Series | None:
    return None if values is None else values * unit


def _ip_bytes(
    frames: pl.Series | None, packets: pl.Series | None, link: float | pl.Series = ETHERNET_BYTES
) -> pl.Series | None:
    """IP bytes, from the bytes of whole frames."""
    return None if frames is None or packets is None else (frames - packets * link).clip(0).round()


def _argus_port(records: ExporterRecords, name: str) -> pl.Series | None:
    """ra writes well-known ports by name unless it is given -n. An unknown name stays as it is."""
    if (text := records.text(name)) is None:
        return None
    numbers = {}
    for service in text.filter(text.str.contains("^[A-Za-z]")).unique():
        with suppress(OSError, ValueError):
            numbers[service] = str(socket.getservbyname(service.lower()))
    return (text.replace(numbers) if numbers else text).fill_null("0")


def _difference(whole: pl.Series | None, part: pl.Series | None) -> pl.Series | None:
    return None if whole is None or part is None else whole - part


def _argus_ports(
    records: ExporterRecords, proto: pl.Series | None
) -> tuple[pl.Series | None, pl.Series | None]:
    """For ICMP, the type and code, which Argus packs into the first port as 256 * code + type."""
    source, target = _argus_port(records, "sport"), _argus_port(records, "dport")
    if source is None or target is None or proto is None or not (proto == "icmp").any():
        return source, target
    hexadecimal = source.str.extract(r"^0x(\w{1,4})$").str.to_integer(base=16, strict=False)
    packed = hexadecimal.fill_null(source.cast(pl.Int64, strict=False))
    is_icmp = (proto == "icmp").fill_null(False) & packed.is_not_null()
    kind, code = (part.cast(pl.String) for part in (packed % 256, packed // 256))
    return kind.zip_with(is_icmp, source), code.zip_with(is_icmp, target)


def _argus(records: ExporterRecords) -> Columns:
    packets, size = records.number("pkts"), records.number("bytes")
    sent, sent_packets = records.number("sbytes"), records.number("spkts")
    reply = records.number("dbytes") if records.spelling("dbytes") else _difference(size, sent)
    reply_packets = (
        records.number("dpkts") if records.spelling("dpkts") else _difference(packets, sent_packets)
    )
    counts = sent_packets, reply_packets
    if sent_packets is None and packets is not None and sent is not None and reply is not None:
        # A binetflow file has only the total, so link headers are shared out by size.
        share = (sent / (sent + reply)).fill_nan(0)
        counts = packets * share, packets * (1 - share)
    if packets is None:
        packets = records.filled(sent_packets) + records.filled(reply_packets)
    state, answer = records.text("state"), reply if reply_packets is None else reply_packets
    proto = records.protocol("proto")
    refused: pl.Series | bool = False
    if state is not None and answer is not None:
        # With -Z b the state is each side's flags. Without, RST also ends whole conversations.
        state = state.str.to_uppercase()
        refused = state.str.contains(r"^\w*S\w*_[^S]*R[^S]*$") | ((state == "RST") & (packets == 2))
        refused &= (answer > 0) & (proto == "tcp")
    source_port, target_port = _argus_ports(records, proto)
    return {
        "ts": records.time("stime"),
        "id.orig_h": records.text("saddr"),
        "id.orig_p": source_port,
        "id.resp_h": records.text("daddr"),
        "id.resp_p": target_port,
        "proto": proto,
        "duration": records.number("dur"),
        "orig_pkts": sent_packets,
        "orig_ip_bytes": _ip_bytes(sent, counts[0]),
        "resp_pkts": reply_packets,
        "resp_ip_bytes": _ip_bytes(reply, counts[1]),
        "coarse_state": _state(answer, refused),
    }


def _nfstream(records: ExporterRecords) -> Columns:
    link = ETHERNET_BYTES + VLAN_TAG_BYTES * records.filled(records.number("vlan_id")).sign()
    sent, reply = records.number("src2dst_packets"), records.number("dst2src_packets")
    syn, reset, accepted = (
        records.filled(records.number(f"{name}_packets")) > 0
        for name in ("src2dst_syn", "dst2src_rst", "dst2src_syn")
    )
    return {
        "ts": _scaled(records.number("bidirectional_first_seen_ms", "src2dst_first_seen_ms"), 1e-3),
        "id.orig_h": records.text("src_ip"),
        "id.orig_p": records.text("src_port"),
        "id.resp_h": records.text("dst_ip"),
        "id.resp_p": records.text("dst_port"),
        "proto": records.protocol("protocol"),
        "duration": _scaled(records.number("bidirectional_duration_ms"), 1e-3),
        "orig_pkts": sent,
        "orig_ip_bytes": _ip_bytes(records.number("src2dst_bytes"), sent, link),
        "resp_pkts": reply,
        "resp_ip_bytes": _ip_bytes(records.number("dst2src_bytes"), reply, link),
        "coarse_state": _state(reply, syn & reset & ~accepted),
    }


def _cic_ip_bytes(records: ExporterRecords, side: str, proto: pl.Series | None) -> pl.Series | None:
    """CICFlowMeter counts payloads, and apart from them the TCP or UDP headers."""
    payload, packets = records.number(f"TotLen_{side}_Pkts"), records.number(f"Tot_{side}_Pkts")
    if payload is None or packets is None:
        return None
    least = packets * (20 if proto is None else 8 + 12 * proto.eq_missing("tcp").cast(int))
    headers = records.filled(records.number(f"{side}_Header_Len"))
    # That count overflows in the published sets.
    headers = headers.zip_with(
        ((headers >= least) & (headers <= 60 * packets)).fill_null(False), least
    )
    address = records.text("Src IP")
    is_v6 = 0 if address is None else address.str.contains(":").fill_null(False).cast(int)
    return payload + headers + packets * (20 + 20 * is_v6)


def _cicflowmeter(records: ExporterRecords) -> Columns:
    proto, reply = records.protocol("Protocol"), records.number("Tot_Bwd_Pkts")
    syn, reset, payload = (
        records.filled(records.number(name))
        for name in ("SYN_Flag_Cnt", "RST_Flag_Cnt", "TotLen_Bwd_Pkts")
    )
    is_exchange = (records.filled(records.number("Tot_Fwd_Pkts")) == 1) & (payload == 0)
    refused = is_exchange & (syn == 1) & (reset > 0) & (records.filled(reply) == 1)
    return {
        "ts": records.time("Timestamp", day_first=True),
        "id.orig_h": records.text("Src IP"),
        "id.orig_p": records.text("Src Port"),
        "id.resp_h": records.text("Dst IP"),
        "id.resp_p": records.text("Dst Port"),
        "proto": proto,
        "duration": _scaled(records.number("Flow_Duration"), 1e-6),
        "orig_pkts": records.number("Tot_Fwd_Pkts"),
        "orig_ip_bytes": _cic_ip_bytes(records, "Fwd", proto),
        "resp_pkts": reply,
        "resp_ip_bytes": _cic_ip_bytes(records, "Bwd", proto),
        "coarse_state": _state(reply, refused),
    }


def nfdump_ports(records: ExporterRecords, proto: pl.Series) -> tuple[pl.Series, pl.Series]:
    """For ICMP, the type and code, which nfdump gives as 256 * type + code or as `type.code`."""
    source, target = (
        records.filled(None) if (port := records.number(name)) is None else port
        for name in ("sp", "dp")
    )
    is_icmp, text = (proto == "icmp").fill_null(False), records.text("dp")
    if text is None or not is_icmp.any():
        return source, target
    parts = text.str.extract_groups(r"^(\d{1,3})\.(\d{1,3})$").struct.unnest().cast(pl.Float64)
    kind, code = parts["1"].fill_null(target // 256), parts["2"].fill_null(target % 256)
    return kind.zip_with(is_icmp, source), code.zip_with(is_icmp, target)


def nfdump_duration(records: ExporterRecords) -> pl.Series | None:
    if records.spelling("td"):
        return records.number("td")
    start, end = records.time("ts"), records.time("te")
    if start is None or end is None or pl.String in (start.dtype, end.dtype):
        return None
    return (end - start).round(6)


def _nfdump(records: ExporterRecords) -> Columns:
    proto = records.protocol("pr")
    assert proto is not None  # the profile is recognised by it
    ports = nfdump_ports(records, proto) if records.spelling("dp") else (None, None)
    reply, reply_bytes = (records.filled(records.number(name)) for name in ("opkt", "obyt"))
    flags, reply_flags = records.flags("flg"), records.flags(REPLY_FLAGS)
    # A two-way record has one set of flags. A bare reset is 40 bytes, and a SYN-ACK is more.
    only_resets = (
        has_flag(flags, SYN) & has_flag(flags, RST) & (reply > 0) & (reply_bytes <= 40 * reply)
    )
    return {
        "ts": records.time("ts"),
        "id.orig_h": records.text("sa"),
        "id.orig_p": ports[0],
        "id.resp_h": records.text("da"),
        "id.resp_p": ports[1],
        "proto": proto,
        "duration": nfdump_duration(records),
        "orig_pkts": records.number("ipkt"),
        "orig_ip_bytes": records.number("ibyt"),
        "resp_pkts": reply,
        "resp_ip_bytes": reply_bytes,
        "coarse_state": _state(reply, is_refusal(flags, reply_flags) | only_resets),
    }


def _netflow(records: ExporterRecords) -> Columns:
    reply = records.number("OUT_PKTS")
    refused = is_refusal(records.flags("CLIENT_TCP_FLAGS"), records.flags("SERVER_TCP_FLAGS"))
    return {
        "ts": _scaled(records.number("FLOW_START_MILLISECONDS"), 1e-3),
        "id.orig_h": records.text("IPV4_SRC_ADDR"),
        "id.orig_p": records.text("L4_SRC_PORT"),
        "id.resp_h": records.text("IPV4_DST_ADDR"),
        "id.resp_p": records.text("L4_DST_PORT"),
        "proto": records.protocol("PROTOCOL"),
        "duration": _scaled(records.number("FLOW_DURATION_MILLISECONDS"), 1e-3),
        "orig_pkts": records.number("IN_PKTS"),
        "orig_ip_bytes": records.number("IN_BYTES"),
        "resp_pkts": reply,
        "resp_ip_bytes": records.number("OUT_BYTES"),
        "coarse_state": _state(reply, refused),
    }


# By the name of the exporter's profile.
EXPORTERS: dict[str, Callable[[ExporterRecords], Columns]] = {
    "argus": _argus,
    "cicflowmeter": _cicflowmeter,
    "netflow": _netflow,
    "nfdump": _nfdump,
    "nfstream": _nfstream,
}


def is_export(batch: Batch) -> bool:
    return ExporterRecords(batch).exporter in EXPORTERS


def with_portable(batch: Batch) -> Batch:
    """An exporter's batch with the portable columns beside its own. Any other batch as it is."""
    if "coarse_state" in batch.frame.columns or not is_export(batch):
        return batch
    records = ExporterRecords(batch)
    made = EXPORTERS[records.exporter](records)
    columns = {
        name: values.round(6) if values.dtype.is_float() else values
        for name, values in made.items()
        if values is not None
    }
    keys = set(map(column_key, columns))
    others = [name for name in batch.frame.columns if column_key(name) not in keys]
    return replace(batch, frame=pl.DataFrame(columns).hstack(batch.frame.select(others)))
