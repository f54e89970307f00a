"""Which addresses are the farm's own, which are group addresses, and what network each is in."""

import ipaddress
import socket
from collections.abc import Sequence

import numpy as np
import polars as pl

from hedgerow.core.arrays import Bools
from hedgerow.core.errors import InputError, listed

PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16")
PRIVATE_V6 = ("fc00::/7", "fe80::/10")
MAX_NETWORKS = 256
_MAPPED = bytes(10) + b"\xff\xff"  # IPv4 is held as ::ffff:a.b.c.d
_NO_ADDRESS = b"\x01" + bytes(15)  # in the discard prefix, 100::/64

Packed = np.ndarray  # (addresses, 2): the high and low 64 bits


def _bytes(text: str | None) -> bytes:
    try:
        if text and ":" in text:
            return socket.inet_pton(socket.AF_INET6, text)
        return _MAPPED + socket.inet_pton(socket.AF_INET, text or "")
    except (OSError, ValueError):
        return _NO_ADDRESS


def is_address(text: str | None) -> bool:
    return _bytes(text) != _NO_ADDRESS


def canonical(text: str) -> str:
    """One spelling for each address: Suricata writes IPv6 in full, and Zeek does not."""
    if ":" not in text or (raw := _bytes(text)) == _NO_ADDRESS:
        return text
    if raw.startswith(_MAPPED):
        return socket.inet_ntop(socket.AF_INET, raw[12:])
    return socket.inet_ntop(socket.AF_INET6, raw)


def pack(addresses: pl.Series) -> Packed:
    raw = b"".join(map(_bytes, addresses.to_list()))
    return np.frombuffer(raw, ">u8").astype(np.uint64).reshape(-1, 2)


class Networks:
    """A set of address ranges, tested against many addresses at once."""

    def __init__(self, ranges: Sequence[str]) -> None:
        if len(ranges) > MAX_NETWORKS:
            raise InputError(f"{len(ranges):,} networks were given; the limit is {MAX_NETWORKS}.")
        self.ranges: list[str] = []
        self._masked: list[tuple[Packed, Packed]] = []
        for text in ranges:
            try:
                network = ipaddress.ip_network(text.strip(), strict=False)
            except ValueError:
                raise InputError(
                    f"{listed([text])} is not an address or a network such as 192.168.1.0/24."
                ) from None
            mask = network.netmask.packed.rjust(16, b"\xff")
            start = pack(pl.Series([str(network.network_address)]))[0]
            self._masked.append((np.frombuffer(mask, ">u8").astype(np.uint64), start))
            self.ranges.append(str(network))

    def hold(self, packed: Packed) -> Bools:
        inside = np.zeros(len(packed), bool)
        for mask, start in self._masked:
            inside |= (packed[:, 0] & mask[0] == start[0]) & (packed[:, 1] & mask[1] == start[1])
        return inside


def local_networks(given: str | Sequence[str]) -> Networks:
    """The private ranges, unless others are given, singly or between commas."""
    items = [given] if isinstance(given, str) else given
    return Networks([part for item in items for part in item.split(",")] or PRIVATE + PRIVATE_V6)


_GROUPS = Networks(["224.0.0.0/4", "255.255.255.255", "ff00::/8"])
_IPV4 = Networks(["0.0.0.0/0"])


def describe(addresses: pl.Series, local: Networks) -> pl.DataFrame:
    """For each row: `address` in one spelling, `local`, `group`, and `network`.

    The network of an outside host is its /24, or its /48. Any other address is its own.
    """
    distinct = addresses.fill_null("-").unique()
    packed = pack(distinct)
    names, networks = distinct, distinct.str.replace(r"\.\d+$", ".0/24")
    if len(six := distinct.str.contains(":", literal=True).arg_true()):
        spelt = [canonical(text) for text in distinct.gather(six)]
        prefixes = [
            socket.inet_ntop(socket.AF_INET6, _bytes(text)[:6] + bytes(10)) + "/48"
            if ":" in text
            else text.rpartition(".")[0] + ".0/24"
            for text in spelt
        ]
        names, networks = distinct.clone().scatter(six, spelt), networks.scatter(six, prefixes)
    inside = pl.Series(local.hold(packed))
    # Masks are not known here, so a local address that ends in .255 may be a broadcast.
    broadcast = inside & pl.Series(_IPV4.hold(packed) & (packed[:, 1] & 255 == 255))
    group = broadcast | pl.Series(_GROUPS.hold(packed))
    table = pl.DataFrame(
        {
            "given": distinct,
            "address": names,
            "local": inside,
            "group": group,
            "network": names.zip_with(inside | group, networks),
        }
    )
    rows = addresses.fill_null("-").to_frame("given")
    return rows.join(table, on="given", how="left", maintain_order="left").drop("given")
