"""Packets to flow records with NFStream, as a program: `meter.py SOURCE [INTERIM_SECONDS]`.

NFStream forks, pins its host to a core and imports pandas, so it is kept in a process of its own.
Records go to stdout in Zeek's TSV form. The program ends when its stdin is closed.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

IDLE_SECONDS = 60
FIELDS = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration"
FIELDS += " orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes coarse_state"
_PROTOCOLS = {6: "tcp", 17: "udp", 1: "icmp", 58: "icmp"}
_CUT_WHILE_ACTIVE = 1  # NFStream's expiration_id; a later piece of the flow is sure to follow

End = tuple[str, int]


@dataclass
class Flow:
    originator: End
    responder: End
    proto: str
    first_ms: int
    last_ms: int
    totals: dict[End, list[int]]  # packets and IP bytes, by sender
    rejected: bool

    @classmethod
    def opened_by(cls, piece: Any) -> "Flow":
        ends = [(piece.src_ip, piece.src_port), (piece.dst_ip, piece.dst_port)]
        proto = _PROTOCOLS.get(piece.protocol, "unknown_transport")
        opening = piece.src2dst_syn_packets and piece.src2dst_ack_packets < piece.src2dst_packets
        if proto == "tcp" and not opening and piece.src_port < piece.dst_port:
            ends.reverse()  # joined midstream, so the lower port is taken to be the server's
        rejected = bool(opening and piece.dst2src_rst_packets and not piece.dst2src_syn_packets)
        start = piece.bidirectional_first_seen_ms
        return cls(ends[0], ends[1], proto, start, start, {end: [0, 0] for end in ends}, rejected)

    def add(self, piece: Any) -> None:
        self.last_ms = piece.bidirectional_last_seen_ms
        self.rejected &= not (piece.src2dst_syn_packets and piece.dst2src_syn_packets)
        for end, packets, size in (
            ((piece.src_ip, piece.src_port), piece.src2dst_packets, piece.src2dst_bytes),
            ((piece.dst_ip, piece.dst_port), piece.dst2src_packets, piece.dst2src_bytes),
        ):
            self.totals[end][0] += packets
            self.totals[end][1] += size

    def cells(self) -> list[object]:
        sent = self.totals[self.originator]
        received = self.totals[self.responder] if self.responder != self.originator else [0, 0]
        state = "rejected" if self.rejected else "answered" if received[0] else "unanswered"
        start, duration = self.first_ms / 1000, (self.last_ms - self.first_ms) / 1000
        ends = (*self.originator, *self.responder)
        return [start, *ends, self.proto, duration, *sent, *received, state]


def records(pieces: Iterable[Any], *, interim: bool) -> Iterator[list[object]]:
    """Joins the pieces of long flows. An interim record holds a flow's totals so far,
    and ends with the bytes that its earlier records held.
    """
    unfinished: dict[object, Flow] = {}
    for piece in pieces:
        ends = frozenset([(piece.src_ip, piece.src_port), (piece.dst_ip, piece.dst_port)])
        key = (ends, piece.protocol, piece.vlan_id)
        flow = unfinished.pop(key, None) or Flow.opened_by(piece)
        earlier_bytes = sum(size for _, size in flow.totals.values())
        flow.add(piece)
        if goes_on := piece.expiration_id == _CUT_WHILE_ACTIVE:
            unfinished[key] = flow
        if interim:
            yield [*flow.cells(), earlier_bytes]
        elif not goes_on:
            yield flow.cells()


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    os.killpg(os.getpid(), signal.SIGKILL)  # the group that this leads holds NFStream's worker


def _end_if_worker_crashed(*_: object) -> None:
    """NFStream would wait for it for ever."""
    with suppress(ChildProcessError):
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended and ended.si_status not in (0, signal.SIGTERM):
            sys.exit(f"NFStream's worker ended with status {ended.si_status}")


def main(source: str, interim_seconds: str = "") -> None:
    out = os.fdopen(os.dup(1), "w", buffering=1 if interim_seconds else -1)
    os.dup2(2, 1)  # NFStream prints its warnings
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from nfstream import NFStreamer

    pieces = NFStreamer(
        source,
        accounting_mode=1,  # IP bytes
        idle_timeout=IDLE_SECONDS,
        active_timeout=int(interim_seconds or 1800),
        statistical_analysis=True,  # for the TCP flags
        decode_tunnels=False,
        n_dissections=0,
        n_meters=1,
    )
    signal.signal(signal.SIGCHLD, _end_if_worker_crashed)
    interim_fields = ["earlier_bytes"] if interim_seconds else []
    with out:
        print("#fields", *FIELDS.split(), *interim_fields, sep="\t", file=out)
        for cells in records(pieces, interim=bool(interim_seconds)):
            print(*cells, sep="\t", file=out)


if __name__ == "__main__":
    main(*sys.argv[1:])
