"""What `watch` counts, and serving it to Prometheus. No label holds text from a flow."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)

from hedgerow.core.errors import InputError
from hedgerow.gateway.endpoints import host_and_port


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "hedgerow", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, "hedgerow", registry=registry)

        self.flows = counter("flows", "Flows read.")
        self.malformed = counter("malformed_lines", "Lines skipped because they could not be read.")
        self.skipped_packets = counter("skipped_packets", "Packets not understood, or dropped.")
        self.unjudged = counter("unjudged", "Flows that gave the model nothing to judge by.")
        self.alerts = counter("alerts", "Flows that alerted, allowed ones included.")
        self.allowed = counter("allowed", "Alerts that the allow-list let pass.")
        self.incidents = counter("incidents", "Incidents opened.", "kind")
        self.open_incidents = gauge("open_incidents", "Incidents that are open now.")
        self.last_flow = gauge("last_flow_timestamp_seconds", "When the latest flow was read.")
        self.drift = gauge("drift_ratio", "Share of recent flows that are unlike training.")
        self.reloads = counter("reloads", "Reloads on SIGHUP.", "result")
        self.delivered = counter("delivered", "Records delivered.", "sink")
        self.queued = gauge("queued_records", "Records waiting to be delivered.", "sink")
        self.dropped = counter("dropped", "Records lost because the queue was full.", "sink")
        start_at_zero(self.reloads, ("done", "failed"))


def start_at_zero(counter: Counter, labels: Iterable[str]) -> None:
    """Prometheus sees no increase in a series that first appears with the value 1."""
    for label in labels:
        counter.labels(label)


def total(metric: Counter | Gauge) -> int:
    """Over all of its labels."""
    return int(sum(sample.value for family in metric.collect() for sample in family.samples))


@contextmanager
def serving(metrics: Metrics, address: str) -> Iterator[None]:
    """`address` is a port, which is then open on loopback only, or HOST:PORT."""
    given = f":{address}" if address.isdecimal() else address
    host, port = host_and_port(given, "--metrics", None)
    try:
        server, _ = start_http_server(port, host, metrics.registry)
    except OSError as error:
        raise InputError(f"Cannot serve metrics on {host} port {port}: {error.strerror}.") from None
    ProcessCollector(registry=metrics.registry)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
