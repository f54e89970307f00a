"""A connection to an MQTT broker, which says of each message whether the broker accepted it."""

import os
import secrets
import ssl
import sys
import time
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Generic, Self, TypeVar
from urllib.parse import unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.gateway.endpoints import host_and_port, is_loopback

DEFAULT_TOPIC = "hedgerow/incidents"
USERNAME, PASSWORD = "HEDGEROW_MQTT_USERNAME", "HEDGEROW_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_IN_FLIGHT = 200
_RETRY_SECONDS = 5.0

Key = TypeVar("Key", bound=Hashable)


def _credentials(path: Path | None) -> tuple[str | None, str | None]:
    if path is None:
        return os.environ.get(USERNAME), os.environ.get(PASSWORD)
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        username, colon, password = stream.readline(4096).rstrip("\r\n").partition(":")
    if not (username and colon):
        raise InputError(f"{path.name} must hold one line, USERNAME:PASSWORD.")
    return username, password


def _tls(authority: Path | None, certificate: Path | None) -> ssl.SSLContext:
    """The broker's certificate and name are always checked."""
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, password="")
    except OSError as error:
        raise InputError(
            f"Cannot use the PEM file of --mqtt-ca or --mqtt-cert: {error.strerror or error}."
        ) from None
    return context


@dataclass(frozen=True, repr=False)
class Broker:
    host: str
    port: int
    topic: str
    tls: ssl.SSLContext | None
    username: str | None
    password: str | None

    @classmethod
    def at(
        cls,
        url: str,
        credentials: Path | None = None,
        authority: Path | None = None,
        certificate: Path | None = None,
    ) -> Self:
        if "@" in url:
            raise InputError(
                "Other users can read a command line, so --mqtt takes no credentials; "
                f"use --mqtt-credentials FILE, or {USERNAME} and {PASSWORD}."
            )
        scheme, _, rest = url.partition("://")
        if scheme not in _PORTS:
            raise InputError("--mqtt takes mqtt://HOST[:PORT][/TOPIC], or mqtts:// for TLS.")
        address, _, topic = rest.partition("/")
        host, port = host_and_port(address, "--mqtt", _PORTS[scheme])
        topic = unquote(topic).rstrip("/") or DEFAULT_TOPIC
        if not topic.isprintable() or {"+", "#"} & set(topic) or topic[0] == "$":
            raise InputError("The topic in --mqtt cannot hold + or #, or begin with $.")
        if scheme == "mqtt" and (authority or certificate):
            raise InputError("--mqtt-ca and --mqtt-cert need an mqtts:// URL.")
        tls = _tls(authority, certificate) if scheme == "mqtts" else None
        username, password = _credentials(credentials)
        if username and not tls and not is_loopback(host):
            log.warning("The MQTT password crosses the network unencrypted; use mqtts://.")
        return cls(host, port, topic, tls, username, password)


class Publisher(Generic[Key]):
    """Publishes at QoS 1. It speaks MQTT 5, as 3.1.1 acknowledges even a publish that it denies.

    `will` is a topic and a payload, which the broker retains when the connection ends.
    """

    def __init__(self, broker: Broker, what: str, will: tuple[str, str] | None = None) -> None:
        self._broker, self._what, self._will = broker, what, will
        self._sent: dict[int, Key] = {}  # by the message's id
        self._answers: SimpleQueue[tuple[int, ReasonCode]] = SimpleQueue()
        self._trouble, self._retry_at, self._in_flight = "", 0.0, _IN_FLIGHT
        self._lacks_version_5 = False
        self.connections = 0
        self._client = self._connect(MQTTProtocolVersion.MQTTv5)

    def _connect(self, version: MQTTProtocolVersion) -> Client:
        broker, name = self._broker, f"hedgerow-{secrets.token_hex(6)}"
        client = Client(CallbackAPIVersion.VERSION2, name, protocol=version)
        if broker.tls:
            client.tls_set_context(broker.tls)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        if self._will:
            client.will_set(*self._will, qos=1, retain=True)
        client.on_publish = lambda _client, _data, sent, why, _: self._answers.put((sent, why))
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.max_inflight_messages_set(_IN_FLIGHT)
        client.reconnect_delay_set(1, 8)
        client.connect_async(broker.host, broker.port, keepalive=30)
        client.loop_start()
        return client

    def _note(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning(
                f"The MQTT broker {trouble}; {self._what} wait."
                if trouble
                else f"The MQTT broker is back for {self._what}."
            )
        self._trouble = trouble

    def _on_connect(self, client: Client, _data: Any, _flags: Any, why: Any, terms: Any) -> None:
        if why == "Unsupported protocol version" and client.protocol == MQTTProtocolVersion.MQTTv5:
            self._lacks_version_5 = True
        elif why.is_failure:
            self._note(f"refused the connection ({why})")
        else:
            self._in_flight = min(_IN_FLIGHT, getattr(terms, "ReceiveMaximum", _IN_FLIGHT))
            self.connections += 1
            self._note("")

    def _on_connect_fail(self, _client: Any, _data: Any) -> None:
        self._note(f"cannot be reached ({sys.exception()})")  # paho calls this as it handles it

    def _accepted(self) -> list[Key]:
        accepted = []
        while not self._answers.empty():
            message, why = self._answers.get()
            key = self._sent.pop(message, None)
            if why.is_failure:
                self._note(f"denied a publish ({why})")
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            elif key is not None:
                accepted.append(key)
        if accepted and time.monotonic() >= self._retry_at:
            self._note("")
        return accepted

    def offer(self, messages: Iterable[tuple[Key, str, str]], *, retain: bool = False) -> list[Key]:
        """Takes keys, topics and payloads. Offer each again, until its key is returned."""
        if self._lacks_version_5:
            log.warning("The MQTT broker lacks MQTT 5, so it cannot say if it denies a publish.")
            self.close()
            self._lacks_version_5 = False
            self._client = self._connect(MQTTProtocolVersion.MQTTv311)
        pending = set(self._sent.values())  # paho sends these again if the link drops
        accepted = self._accepted()
        if self._client.is_connected() and time.monotonic() >= self._retry_at:
            for key, topic, payload in messages:
                if len(self._sent) >= self._in_flight:
                    break
                if key not in pending:
                    self._sent[self._client.publish(topic, payload, 1, retain).mid] = key
        return accepted

    def close(self) -> None:
        if self._will and self._client.is_connected():  # a clean goodbye cancels the will
            self._client.publish(*self._will, retain=True)
        self._client.disconnect()
        self._client.loop_stop()
