"""MQTT at QoS 1. A record leaves the queue only when the broker has acknowledged it."""

import os
import secrets
import ssl
import sys
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from urllib.parse import unquote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from hedgerow.core.errors import InputError
from hedgerow.core.progress import log
from hedgerow.gateway.delivery.sinks import Sink
from hedgerow.gateway.endpoints import host_and_port
from hedgerow.gateway.state import Queued

DEFAULT_TOPIC = "hedgerow/incidents"
USERNAME, PASSWORD = "HEDGEROW_MQTT_USERNAME", "HEDGEROW_MQTT_PASSWORD"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
_IN_FLIGHT = 200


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


class MqttSink(Sink):
    """Every record goes to the one topic in the URL, so no flow has a say in it."""

    name = "mqtt"

    def __init__(
        self, url: str, credentials: Path | None, authority: Path | None, certificate: Path | None
    ) -> None:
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
        self._topic = unquote(topic).rstrip("/") or DEFAULT_TOPIC
        if not self._topic.isprintable() or {"+", "#"} & set(self._topic) or self._topic[0] == "$":
            raise InputError("The topic in --mqtt cannot hold + or #, or begin with $.")
        self._client = Client(CallbackAPIVersion.VERSION2, f"hedgerow-{secrets.token_hex(6)}")
        if scheme == "mqtts":
            self._client.tls_set_context(_tls(authority, certificate))
        elif authority or certificate:
            raise InputError("--mqtt-ca and --mqtt-cert need an mqtts:// URL.")
        username, password = _credentials(credentials)
        if username:
            self._client.username_pw_set(username, password)
            if scheme == "mqtt" and host not in ("127.0.0.1", "::1", "localhost"):
                log.warning("The MQTT password crosses the network unencrypted; use mqtts://.")
        self._sent: dict[int, int] = {}  # from the message's id to the record's number
        self._acknowledged: SimpleQueue[int] = SimpleQueue()
        self._trouble = ""
        self._start(host, port)

    def _start(self, host: str, port: int) -> None:
        client = self._client
        client.on_publish = lambda _client, _data, message, *_: self._acknowledged.put(message)
        client.on_connect = self._on_connect
        client.on_connect_fail = self._on_connect_fail
        client.max_inflight_messages_set(_IN_FLIGHT)
        client.reconnect_delay_set(1, 8)
        client.connect_async(host, port, keepalive=30)
        client.loop_start()

    def _note(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning(
                f"The MQTT broker {trouble}; records wait in the queue."
                if trouble
                else "The MQTT broker is back."
            )
        self._trouble = trouble

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        self._note(f"refused the connection ({reason})" if reason.is_failure else "")

    def _on_connect_fail(self, _client: Any, _data: Any) -> None:
        self._note(f"cannot be reached ({sys.exception()})")  # paho calls this as it handles it

    def send(self, oldest: list[Queued]) -> list[int]:
        """Paho sends again what was in flight when the link dropped."""
        pending, arrived = set(self._sent.values()), []
        while not self._acknowledged.empty():
            if number := self._sent.pop(self._acknowledged.get(), None):
                arrived.append(number)
        for number, record in oldest if self._client.is_connected() else ():
            if number not in pending and len(self._sent) < _IN_FLIGHT:
                self._sent[self._client.publish(self._topic, record, qos=1).mid] = number
        return arrived

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()
