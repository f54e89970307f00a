"""Network addresses as the command line gives them."""

import ipaddress
from urllib.parse import urlsplit

from hedgerow.core.errors import InputError, listed


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def host_and_port(address: str, option: str, default_port: int | None) -> tuple[str, int]:
    """The host is loopback unless one is named."""
    try:
        parts = urlsplit(f"//{address}")
        port = parts.port or default_port
        if port and not (parts.path or parts.username or parts.query):
            host = parts.hostname or "127.0.0.1"
            host.encode("idna")
            return host, port
    except ValueError:
        pass
    raise InputError(f"{option} takes HOST:PORT, not {listed([address])}.")
