"""Listening for the page, on loopback unless there is a password."""

import gc
import os
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from hedgerow.core.errors import InputError, listed
from hedgerow.core.progress import log
from hedgerow.gateway.endpoints import is_loopback
from hedgerow.gateway.web.app import create_app

PASSWORD, SHORTEST_PASSWORD = "HEDGEROW_PASSWORD", 8
_CONNECTIONS = 200


@dataclass(frozen=True)
class ServeOptions:
    host: str
    port: int
    password_file: Path | None = None
    host_names: Sequence[str] = ()
    certificate: Path | None = None


def _password(options: ServeOptions) -> str | None:
    password = os.environ.get(PASSWORD) or None
    if options.password_file:
        with options.password_file.open(encoding="utf-8-sig", errors="replace") as stream:
            password = stream.readline(1_024).rstrip("\r\n")
    if password is not None and len(password) < SHORTEST_PASSWORD:
        raise InputError(f"The password must have at least {SHORTEST_PASSWORD} characters.")
    if not password and (options.host_names or not is_loopback(options.host)):
        raise InputError(
            "Anyone who can reach the page could allow an attack, so beyond loopback it needs a "
            f"password; give --password-file FILE, or set {PASSWORD}."
        )
    return password


def listen(options: ServeOptions) -> socket.socket:
    _password(options)  # before anything can connect
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except (OSError, TypeError, UnicodeError) as error:
        cause = (
            os.strerror(code) if (code := getattr(error, "errno", 0) or 0) > 0 else "bad address"
        )
        raise InputError(
            f"Cannot serve on {listed([options.host])} port {options.port}: {cause}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each page waits 40 ms
    return listener


def serve(state: Path, options: ServeOptions, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C."""
    names, is_private = list(options.host_names), is_loopback(options.host)
    if not is_private:
        own = socket.gethostname()
        names += [options.host, own, f"{own.partition('.')[0]}.local"]
    config = uvicorn.Config(
        create_app(state, _password(options), names),
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        limit_concurrency=_CONNECTIONS,
        timeout_graceful_shutdown=2,
        ssl_certfile=options.certificate,
    )
    try:
        config.load()
    except (OSError, ssl.SSLError) as error:
        raise InputError(f"Cannot use the PEM file of --tls-cert: {error.strerror}.") from None
    if not is_private and not options.certificate:
        log.warning("The password crosses the network unencrypted; see --tls-cert.")
    host = f"[{options.host}]" if ":" in options.host else options.host
    scheme = "https" if options.certificate else "http"
    log.info(f"The page is at {scheme}://{host}:{listener.getsockname()[1]}/")
    gc.freeze()  # or a full collection, over all that was imported, now and then delays a page
    with suppress(
        KeyboardInterrupt, SystemExit
    ):  # Uvicorn raises the signal again once it has stopped
        uvicorn.Server(config).run([listener])
