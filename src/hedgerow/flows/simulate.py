"""A simulated farm's flows in Zeek's columns. They show the tool at work, and back no claim."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hedgerow.core.quantities import DAY

_START, _SECONDS = 1_717_200_000.0, 7 * DAY
_GATEWAY, _BROKER = "10.20.0.1", "10.20.0.2"
_SENSORS = tuple(f"10.20.1.{host}" for host in range(10, 34))
_PUMPS = tuple(f"10.20.2.{host}" for host in range(10, 16))
_CAMERAS = tuple(f"10.20.3.{host}" for host in range(10, 14))
_EVERYONE = _SENSORS + _PUMPS + _CAMERAS
_INFECTED = (_CAMERAS[0], _SENSORS[3])
# Outside hosts come from the ranges that are reserved for documentation.
_CLOUD, _INTRUDER = ("198.51.100.20", "198.51.100.21"), ("203.0.113.66",)


@dataclass(frozen=True)
class _Traffic:
    """Sizes and durations are log-normal: a median, and the spread of its logarithm."""

    name: str
    share: float
    senders: tuple[str, ...]
    receivers: tuple[str, ...]
    ports: tuple[int, ...]
    proto: str
    service: str
    duration: tuple[float, float]
    sent: tuple[float, float]
    received: tuple[float, float]
    unanswered: float = 0.02  # farm links drop, so benign flows fail too
    attack: bool = False


# fmt: off
_TRAFFIC = (
    _Traffic("sensor", 30, _SENSORS, (_BROKER,), (1883,), "tcp", "mqtt", (0.35, 0.8), (180, 0.4), (24, 0.4)),
    _Traffic("irrigation", 14, (_GATEWAY,), _PUMPS, (502,), "tcp", "modbus", (0.09, 0.7), (36, 0.5), (70, 0.6)),
    _Traffic("soil probe", 12, _SENSORS, (_GATEWAY,), (5683,), "udp", "coap", (0.05, 0.9), (58, 0.4), (22, 0.5)),
    _Traffic("camera", 6, _CAMERAS, _CLOUD, (443,), "tcp", "ssl", (40, 1.2), (900_000, 1.6), (5_000, 0.8)),
    _Traffic("check-in", 6, _EVERYONE, _CLOUD, (443,), "tcp", "ssl", (1.1, 0.7), (1_100, 0.5), (4_200, 0.5)),
    _Traffic("update", 2, _EVERYONE, _CLOUD, (80,), "tcp", "http", (6, 1.1), (420, 0.5), (1_500_000, 1.8)),
    _Traffic("lookup", 5, _EVERYONE, (_GATEWAY,), (53,), "udp", "dns", (0.02, 0.9), (40, 0.2), (90, 0.4)),
    _Traffic("maintenance", 1, (_GATEWAY,), _EVERYONE, (22,), "tcp", "ssh", (9, 1.4), (3_400, 0.8), (6_000, 1.1)),
    _Traffic("scan", 8, _INFECTED, _EVERYONE, (22, 23, 80, 502, 1883, 8080), "tcp", "-", (0.02, 1.2), (2, 1.0), (8, 1.5), 0.7, True),
    _Traffic("flood", 7, _INFECTED, (_BROKER,), (1883,), "tcp", "mqtt", (0.06, 0.9), (520, 0.7), (10, 0.6), 0.15, True),
    _Traffic("brute-force", 5, _INTRUDER, _EVERYONE, (22,), "tcp", "ssh", (2.6, 0.5), (1_500, 0.25), (2_100, 0.25), 0.03, True),
    _Traffic("beacon", 4, _INFECTED, _INTRUDER, (443,), "tcp", "ssl", (0.6, 0.6), (520, 0.35), (2_300, 0.5), 0.02, True),
)
# fmt: on


def _flows(traffic: _Traffic, count: int, rng: np.random.Generator) -> pl.DataFrame:
    def sized(median: float, spread: float) -> np.ndarray:
        return rng.lognormal(np.log(median), spread, count)

    tcp = traffic.proto == "tcp"
    answered = rng.random(count) >= traffic.unanswered
    refused = tcp & ~answered & (rng.random(count) < (0.6 if traffic.attack else 0.2))
    sent = np.round(sized(*traffic.sent)).astype(int) * (answered | (not tcp))
    received = np.round(sized(*traffic.received)).astype(int) * answered
    overhead = (3 + rng.poisson(1.5, count)) * tcp
    retries = rng.poisson(0.3 if traffic.attack else 1.8, count) * tcp * ~refused
    sent_packets = 1 + np.where(answered, overhead + sent // 1_400 + received // 2_800, retries)
    received_packets = np.where(answered, 1 + 2 * tcp + received // 1_400 + sent // 2_800, refused)
    silence = retries * sized(1.0, 0.1) + refused * sized(0.002, 0.8)
    closing = np.where(tcp & (rng.random(count) < 0.06 + 0.1 * traffic.attack), "RSTO", "SF")
    header = 52 if tcp else 28
    return pl.DataFrame(
        {
            "ts": np.round(_START + _SECONDS * rng.random(count), 6),
            "id.orig_h": rng.choice(traffic.senders, count),
            "id.orig_p": rng.integers(32_768, 61_000, count),
            "id.resp_h": rng.choice(traffic.receivers, count),
            "id.resp_p": rng.choice(traffic.ports, count),
            "proto": [traffic.proto] * count,
            "service": np.where(answered & (rng.random(count) < 0.95), traffic.service, "-"),
            "duration": np.round(np.where(answered, sized(*traffic.duration), silence), 6),
            "orig_bytes": sent,
            "resp_bytes": received,
            "conn_state": np.where(answered, closing, np.where(refused, "REJ", "S0")),
            "orig_pkts": sent_packets,
            "orig_ip_bytes": sent + header * sent_packets,
            "resp_pkts": received_packets,
            "resp_ip_bytes": received + header * received_packets,
            "simulated": [True] * count,
            "label": ["Malicious" if traffic.attack else "Benign"] * count,
            "detailed-label": [traffic.name if traffic.attack else "-"] * count,
        }
    )


def simulate_farm(rows: int = 12_000, seed: int = 0) -> pl.DataFrame:
    """A week of labelled flows in time order, the same for the same seed."""
    rng = np.random.default_rng(seed)
    shares = np.array([traffic.share for traffic in _TRAFFIC])
    counts = rng.multinomial(rows, shares / shares.sum())
    parts = [
        _flows(kind, count, rng) for kind, count in zip(_TRAFFIC, counts, strict=True) if count
    ]
    flows = pl.concat(parts).sort("ts")
    return flows.insert_column(
        1, pl.select(uid=pl.format("Csim{}", pl.int_range(rows))).to_series()
    )
