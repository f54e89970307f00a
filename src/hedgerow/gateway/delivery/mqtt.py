"""Records over MQTT. One leaves the queue only when the broker has accepted it."""

from hedgerow.gateway.delivery.broker import Broker, Publisher
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.store.queues import Queued


class MqttSink(Sink):
    """Every record goes to the one topic in the URL, so no flow has a say in it."""

    name = "mqtt"

    def __init__(self, broker: Broker) -> None:
        self._topic, self._publisher = broker.topic, Publisher[int](broker, "records")

    def send(self, oldest: list[Queued]) -> list[int]:
        return self._publisher.offer((number, self._topic, record) for number, record in oldest)

    def close(self) -> None:
        self._publisher.close()
