"""Each flow as its device saw it: which service, with whom, in which role, and how it went."""

import polars as pl

from hedgerow.flows.addresses import Networks, describe
from hedgerow.flows.clock import LATEST_TIME
from hedgerow.flows.portable import KINDS
from hedgerow.readers.conn import EARLIER, EPHEMERAL_FROM
from hedgerow.readers.events import CONTEXT, INTERIM

REQUIRED = ("id.orig_h", "id.resp_h", "id.resp_p", "proto")
OPTIONAL = ("ts", "id.orig_p", "duration", "orig_ip_bytes", "resp_ip_bytes", "coarse_state")
NTP = "udp/123"
_SERVER_PORTS = [1883, 1900, 3702, 5353, 5355, 5683, 8883]  # beside those below 1024
_UPKEEP_PORTS = [53, 67, 68, 123, 137, 138, 546, 547, 1900, 3702, 5353, 5355]
_ICMP_ERRORS = [1, 3, 11]  # IPv6's unreachable, IPv4's, and time exceeded
_MOST_BYTES = 1e18  # so that sums stay finite
_NAMING_LEAD = 10.0  # seconds

_col = pl.col


def _complete(flows: pl.DataFrame) -> pl.DataFrame:
    types = {
        name: pl.Float64() if kind == "number" else pl.String() for name, kind in KINDS.items()
    }
    return flows.with_columns(
        pl.lit(None, dtype).alias(name)
        for name, dtype in (types | CONTEXT).items()
        if name not in flows.columns
    )


def judging_time(flows: pl.DataFrame) -> pl.Series:
    """What to sort by. A TLS name comes just after its flow's start, and is needed before it."""
    rows = _complete(flows)
    is_naming = rows["event"].is_in(["answer", "tls", "lease"]).fill_null(False)
    return rows["ts"].fill_null(0) - _NAMING_LEAD * is_naming


def _service(port: pl.Expr) -> pl.Expr:
    proto = _col("proto").fill_null("-")
    has_ports = proto.is_in(["tcp", "udp"])
    return pl.when(has_ports).then(pl.format("{}/{}", proto, port)).otherwise(proto)


def observe(flows: pl.DataFrame, local: Networks) -> pl.DataFrame:
    """One row for each flow or event, from those portable columns that are at hand.

    A flow's device is its originator if that is local, or else its responder if that is. With
    neither, `ours` is false and the device is the originator. `serves` is the device's role.
    `upkeep` marks the chatter that any device makes now and then, which is never news by itself.
    `traffic` marks flows and their pieces, and `is_first` those that open a conversation.
    """
    flows = _complete(flows)
    ends = describe(pl.concat([flows["id.orig_h"], flows["id.resp_h"]]), local)
    table = flows.hstack(ends.head(flows.height).select(pl.all().name.prefix("from_"))).hstack(
        ends.tail(flows.height).select(pl.all().name.prefix("to_"))
    )
    inbound = ~_col("from_local") & _col("to_local") & ~_col("to_group")

    def side(outward: str, inward: str) -> pl.Expr:
        return pl.when("turned").then(inward).otherwise(outward)

    source, target = (
        _col(name).cast(pl.Int32, strict=False).fill_null(0) for name in ("id.orig_p", "id.resp_p")
    )
    # A sensor that misses a request takes the reply for a flow of its own, from the server.
    is_reply = (target >= EPHEMERAL_FROM) & (
        source.is_between(1, 1023) | source.is_in(_SERVER_PORTS)
    )
    # Small network stacks ask for names and the time from any port above 1023.
    is_late_answer = (_col("proto") == "udp") & source.is_in([53, 123]) & (target > 1023)
    is_reply |= is_late_answer.fill_null(False) & ~target.is_in(_SERVER_PORTS)
    traffic = _col("event").fill_null(INTERIM) == INTERIM
    is_first = traffic & _col("since").is_null() & (_col(EARLIER).fill_null(0) == 0)
    failed = _col("coarse_state").str.to_lowercase().ne("answered").fill_null(False)
    is_one_way = _col("to_group") | (is_reply & _col("from_local") & _col("to_local"))
    # If the client then goes on from the same port, the whole conversation is the wrong way round.
    is_backwards = is_one_way & (_col("proto") == "udp") & (_col("resp_ip_bytes") > 0)
    is_icmp, nearby = _col("proto") == "icmp", _col("peer_local")
    upkeep = (
        (nearby & (is_icmp | _col("reply") | _col("port").is_in(_UPKEEP_PORTS)))
        | (is_icmp & source.is_in(_ICMP_ERRORS))
        | _col("to_group")
        | (_col("inbound") & _col("failed"))  # the internet's background of probes
    )
    return (
        table.lazy()
        .with_columns(
            inbound=inbound,
            turned=inbound | (is_backwards & ~_col("to_group")).fill_null(False),
            reply=is_reply,
            failed=failed & ~is_one_way,
        )
        .with_columns(
            port=pl.when("reply").then(source).otherwise(target),
            peer_local=side("to_local", "from_local"),
        )
        .select(
            "inbound",
            "failed",
            "port",
            "peer_local",
            *("event", "name", "function", "register", "quantity", "count"),
            answer="address",
            traffic=traffic,
            is_first=is_first,
            mac=side("orig_mac", "resp_mac"),
            peer_mac=side("resp_mac", "orig_mac"),
            to_group="to_group",
            source_port=source,
            time=_col("ts").clip(0, LATEST_TIME),
            earlier=_col(EARLIER).fill_null(0),
            ours=_col("from_local") | _col("inbound"),
            device=side("from_address", "to_address"),
            peer=side("to_address", "from_address"),
            network=side("to_network", "from_network"),
            serves=_col("turned") ^ _col("reply"),
            service=_service(_col("port")),
            upkeep=upkeep.fill_null(False),
            sent=side("orig_ip_bytes", "resp_ip_bytes").fill_null(0).clip(0, _MOST_BYTES),
            received=side("resp_ip_bytes", "orig_ip_bytes").fill_null(0).clip(0, _MOST_BYTES),
            duration=_col("duration").fill_null(0).clip(0, LATEST_TIME),
        )
        .collect()
    )
