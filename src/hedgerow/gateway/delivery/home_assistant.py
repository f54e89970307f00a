"""A problem sensor in Home Assistant for each device, by its MQTT discovery.

Nothing is queued: the retained messages mirror the state file, and are sent again on reconnecting.
"""

import hashlib
import json
import time

from hedgerow.gateway.delivery.broker import Broker, Publisher
from hedgerow.gateway.state import StateFile
from hedgerow.gateway.store.history import WAITING
from hedgerow.gateway.words.directory import DeviceNames
from hedgerow.gateway.words.status import Status
from hedgerow.incidents.alerts import SEVERITIES
from hedgerow.version import __version__

DISCOVERY_PREFIX = "homeassistant"
_REFRESH_SECONDS, _SOONEST_SECONDS = 60, 1
_ANNOUNCED = "home assistant"


class HomeAssistant:
    def __init__(self, broker: Broker) -> None:
        # Beside the records' topic and not below it, so that its subscribers get only records.
        self._base = f"{broker.topic}-status"
        self._online = f"{self._base}/online"
        self._publisher = Publisher[tuple[str, str]](broker, "sensors", (self._online, "offline"))
        self._wanted: dict[str, str] = {}
        self._unsent: dict[str, str] = {}
        self._connections, self._refreshed, self._is_stale = 0, -float("inf"), True

    def _sensor(self, device: str, name: str, is_on: bool, **attributes: object) -> dict[str, str]:
        """Only a hash of the device's id enters a topic."""
        key = "hedgerow_" + hashlib.sha256(f"{self._base} {device}".encode()).hexdigest()[:16]
        topic = f"{self._base}/{key}"
        config = {
            "name": "Problem",
            "unique_id": key,
            "device_class": "problem",
            "state_topic": topic,
            "json_attributes_topic": f"{topic}/attributes",
            "availability_topic": self._online,
            "device": {"identifiers": [key], "name": name},
            "origin": {"name": "Hedgerow", "sw_version": __version__},
        }
        return {
            f"{DISCOVERY_PREFIX}/binary_sensor/{key}/config": json.dumps(config),
            topic: "ON" if is_on else "OFF",
            f"{topic}/attributes": json.dumps(attributes),
        }

    def _messages(self, state: StateFile) -> dict[str, str]:
        status, directory = Status.of(state), DeviceNames(state)
        is_on = bool(status.waiting or status.blindness)
        messages = self._sensor("", "Hedgerow", is_on, summary=status.headline)
        waiting = state.history.tally(WAITING, "device")
        for device in directory.devices.values():
            # A passing phone, or a forged address, would leave an entity behind.
            if device.is_known or directory.given_name(device.id):
                count, worst = waiting.get(device.id, (0, 0))
                messages |= self._sensor(
                    device.id,
                    directory.name(device.id),
                    count > 0,
                    incidents=count,
                    severity=SEVERITIES[worst] if count else None,
                    address=device.address,
                )
        return messages | {self._online: "online"}

    def _refresh(self, state: StateFile) -> None:
        wanted, announced = self._messages(state), state.db.fact(_ANNOUNCED, [])
        gone = [topic for topic in announced if topic not in wanted]
        # An empty retained message removes an entity. It is remembered until it has gone out.
        topics = [
            *wanted,
            *(one for one in gone if self._wanted.get(one) != "" or one in self._unsent),
        ]
        if topics != announced:
            state.db.set_fact(_ANNOUNCED, topics)
        wanted |= dict.fromkeys(gone, "")
        self._unsent |= {
            topic: text for topic, text in wanted.items() if self._wanted.get(topic) != text
        }
        self._wanted, self._refreshed, self._is_stale = wanted, time.monotonic(), False

    def pump(self, state: StateFile, has_changed: bool = False) -> None:
        self._is_stale |= has_changed
        wait = _SOONEST_SECONDS if self._is_stale else _REFRESH_SECONDS
        if time.monotonic() - self._refreshed >= wait:
            self._refresh(state)
        if self._connections != self._publisher.connections:  # the broker may have forgotten
            self._connections, self._unsent = self._publisher.connections, dict(self._wanted)
        messages = ((pair, *pair) for pair in self._unsent.items())
        for topic, payload in self._publisher.offer(messages, retain=True):
            if self._unsent.get(topic) == payload:
                del self._unsent[topic]

    def drain(self, state: StateFile, patience: float) -> None:
        self._refresh(state)
        until = time.monotonic() + patience
        while self._unsent and time.monotonic() < until:
            self.pump(state)
            time.sleep(0.01)

    def close(self) -> None:
        self._publisher.close()
