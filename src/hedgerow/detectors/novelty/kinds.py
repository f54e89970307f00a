"""What `novelty` reports. A flow that raises several kinds is put down to the first."""

from dataclasses import dataclass

ABUSED = {"tcp/23": "Telnet", "tcp/2323": "Telnet", "tcp/6667": "IRC", "tcp/5555": "ADB"}
LOGINS = [f"tcp/{port}" for port in (21, 22, 23, 445, 2323, 3389, 5900)]
MODBUS = "tcp/502"
_OVERNIGHT = 25  # quiet hours, so that what happens daily is one incident


@dataclass(frozen=True)
class Kind:
    severity: str
    also: tuple[str, ...] = ()  # the kinds under which the same behaviour would come back
    apart: str | None = None  # another of these gets an incident of its own
    lingers: float = 1  # how many times the usual quiet it takes to close its incident
    joins: str | None = None  # a burst and the hour around it are one incident


KINDS = {
    "new-write": Kind("critical", apart="peer_id"),
    "dns-tunnel": Kind("high", lingers=_OVERNIGHT),
    "brute-force": Kind("high", ("rate", "flood"), apart="service"),
    "fan-out": Kind("high", ("scan",), joins="scan"),
    "scan": Kind("high", ("fan-out",), lingers=_OVERNIGHT, joins="fan-out"),
    "rate": Kind("medium", ("flood", "brute-force"), joins="flood"),
    "flood": Kind("medium", ("rate",), apart="service", joins="rate"),
    "leak": Kind("high", ("size",), apart="service", lingers=_OVERNIGHT),
    "new-device": Kind("low", lingers=_OVERNIGHT),
    "new-service": Kind("medium", apart="service"),
    "beacon": Kind("high", ("new-peer",), apart="peer_id", lingers=_OVERNIGHT),
    "new-peer": Kind("medium", ("beacon",), apart="peer_id"),
    "new-command": Kind("medium", apart="peer_id"),
    "new-topic": Kind("medium", apart="detail"),
    "failures": Kind("medium"),
    "size": Kind("medium", ("leak",), apart="service"),
    "silence": Kind("medium", lingers=30 * 24),  # it is closed when the device is heard
}
SILENCE = "silence"
FLOW_KINDS = [kind for kind in KINDS if kind != SILENCE]
