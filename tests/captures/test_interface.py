"""Capturing what a test sends to its own socket on loopback."""

import os
import socket
import sys
from contextlib import closing

import polars as pl
import pytest
from captures.support import hello
from gateway.support import eventually

from hedgerow.gateway.sources.live import LiveCapture

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid(), reason="capturing needs CAP_NET_RAW"
)


def test_every_packet_counts_once_and_a_supervised_model_gets_totals():
    with (
        closing(LiveCapture("lo", 1, with_context=False)) as capture,
        socket.socket(type=socket.SOCK_DGRAM) as server,
        socket.socket(type=socket.SOCK_DGRAM) as device,
    ):
        server.bind(("127.0.0.1", 0))
        ours, records = pl.col("id.resp_p") == server.getsockname()[1], []
        for _ in range(2_000):
            device.sendto(bytes(972), server.getsockname())

        def two_records():
            device.sendto(b"", server.getsockname())
            for batch in capture.read() or ():
                records.extend(batch.frame.filter(ours).to_dicts())
            return records[1:]

        eventually(two_records)
    last = records[-1]
    assert last["orig_ip_bytes"] == 2_000 * 972 + 28 * last["orig_pkts"]
    assert last["earlier_bytes"] == records[-2]["orig_ip_bytes"]


def test_context_comes_while_its_session_lasts():
    with (
        closing(LiveCapture("lo", 60, with_context=True)) as capture,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as device,
    ):
        device.sendall(hello("live.test"))
        assert eventually(
            lambda: any(
                batch.events is not None and "live.test" in batch.events["name"]
                for batch in capture.read() or ()
            )
        )
